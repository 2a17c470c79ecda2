//! On which side of a thin bone each point belongs.
//!
//! A point that was carried over from a template often starts within the bone, or beyond it, and is
//! then closest to the wrong surface. So the specimens vote. Where they are not unanimous, or their
//! points lie between the surfaces, the neighbouring points weigh in, and so does which side is open.

use ndarray::parallel::prelude::*;
use ndarray::{ArrayView2, ArrayView3};

use super::Carrier;
use super::specimen::{Standardised, far};
use crate::geometry::point::{
    Neighbours, Point, cross_products, dot, plus, points, scaled, turned,
};
use crate::geometry::{Hit, Search, Surface};
use crate::runtime::Control;
use crate::shape::rotation::{best_turn, singular_frames};
use crate::{Error, Result};

const NEIGHBOURS: usize = 8;
/// The weights of the neighbours and of openness, for a point whose own vote is tied.
const NEIGHBOURLY: f64 = 3.0;
const OPEN: f64 = 1.0;
/// Neighbours pass on what they have learnt this often.
const ROUNDS: usize = 20;

/// What one specimen says of one point. A point far from the mesh says nothing.
#[derive(Default, Clone, Copy)]
struct Vote {
    /// Of the closest face, in the frame of the reference.
    normal: Point,
    /// 1 on that face, and 0 halfway between it and one that faces the other way.
    confidence: f64,
    /// 1 if only that face looks into the open, and -1 if only the other does.
    openness: f64,
}

fn vote(surface: &Surface, at: Point, within: f64) -> Option<Vote> {
    let own = surface.search(at, Search { within, ..Search::default() })?;
    let facing = Some((scaled(own.normal, -1.0), 0.5));
    let other = surface.search(at, Search { facing, within: own.distance + within, start: None });
    let is_open = |hit: Hit| {
        let from = plus(hit.point, 1e-6 * within, hit.normal);
        f64::from(surface.cast(from, hit.normal, Search::default()).is_none())
    };
    Some(Vote {
        normal: own.normal,
        confidence: other.map_or(1.0, |other| (1.0 - own.distance / other.distance).max(0.0)),
        openness: other.map_or(0.0, |other| is_open(own) - is_open(other)),
    })
}

fn votes(
    raw: ArrayView2<'_, f64>,
    carrier: &Carrier<'_>,
    reference: &[Point],
) -> Result<Vec<Vote>> {
    let Some(mesh) = carrier.mesh else { return Ok(vec![Vote::default(); reference.len()]) };
    let shape = Standardised::new(raw)?;
    let surface = shape.surface(mesh)?;
    let turn = best_turn(&cross_products(&shape.points, reference), 3);
    let each = shape.points.iter().map(|&at| vote(&surface, at, far(reference.len())));
    let turned = |own: Vote| Vote { normal: turned(own.normal, &turn), ..own };
    Ok(each.map(|own| own.map(turned).unwrap_or_default()).collect())
}

/// For each landmark, the direction in which its surface faces, in the frame of the reference.
pub(super) fn sides(
    coords: ArrayView3<'_, f64>,
    reference: ArrayView2<'_, f64>,
    carriers: &[Carrier<'_>],
    control: &Control,
) -> Result<Vec<Point>> {
    let reference = points(reference);
    control.expect(carriers.len());
    let specimens = coords.outer_iter().into_par_iter().zip(carriers).with_max_len(1).enumerate();
    let ballots = specimens.map(|(specimen, (raw, carrier))| {
        control.check()?;
        control.advance(1);
        let blame = |error: Error| Error::Specimen { specimen, problem: error.to_string() };
        votes(raw, carrier, &reference).map_err(blame)
    });
    let ballots = ballots.collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?;

    // Each point's normals lie about one axis, and the question is which way along it.
    let tally = |j: usize| {
        let normals: Vec<Point> = ballots.iter().map(|ballot| ballot[j].normal).collect();
        let axis = singular_frames(&cross_products(&normals, &normals)).0[0];
        let total: f64 = normals.iter().map(|&normal| dot(normal, axis).abs()).sum();
        let mean = |of: fn(&Vote) -> f64| {
            ballots.iter().map(|x| of(&x[j]) * dot(x[j].normal, axis)).sum::<f64>() / total
        };
        match total > 0.0 {
            true => (axis, mean(|vote| vote.confidence), mean(|vote| vote.openness)),
            false => ([0.0; 3], 0.0, 0.0),
        }
    };
    let tallies: Vec<(Point, f64, f64)> = (0..reference.len()).map(tally).collect();
    let neighbours = Neighbours::new(&reference);
    let near: Vec<_> =
        (0..reference.len()).map(|j| neighbours.nearest(j, NEIGHBOURS + 1)).collect();
    let mut sides: Vec<Point> = tallies.iter().map(|&(axis, own, _)| scaled(axis, own)).collect();
    for _ in 0..ROUNDS {
        let revised = tallies.iter().zip(&near).map(|(&(axis, own, openness), near)| {
            let around: f64 = near[1..].iter().map(|&k| dot(axis, sides[k])).sum();
            let advice = NEIGHBOURLY * around / NEIGHBOURS as f64 + OPEN * openness;
            scaled(axis, (own + (1.0 - own.abs()) * advice).clamp(-1.0, 1.0))
        });
        sides = revised.collect();
    }
    Ok(sides)
}
