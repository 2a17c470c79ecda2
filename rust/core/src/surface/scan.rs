//! A mesh, made ready for registration.

use super::cloud::{Cloud, cumulative_areas, samples};
use super::similarity::Similarity;
use crate::geometry::Triangles;
use crate::geometry::point::dot;
use crate::{Error, Result};

/// Samples that find a mesh's frame and its loose parts.
const SURVEY: usize = 6000;
/// Samples for each square whose side is the finest spacing.
const SAMPLING: f64 = 10.0;
/// A connected part with less than this share of the largest one's area is loose.
const LOOSE: f64 = 0.25;
/// Loose parts beyond this distance are left out.
const FURTHEST: f64 = 100.0;

/// Surfels at halving spacings, in the principal frame of the mesh without its loose parts.
#[derive(Clone)]
pub(super) struct Scan {
    /// From the mesh's own coordinates.
    pub frame: Similarity,
    /// One for each stage of the registration, from coarse to fine.
    pub clouds: Vec<Cloud>,
    /// The coarse surfels of all large parts, and then of each if there are a few.
    pub bodies: Vec<Cloud>,
    /// What a face's normal is multiplied by to look outwards.
    pub outwards: f64,
}

impl Scan {
    /// # Errors
    /// The mesh has no area.
    pub fn new(mesh: &Triangles, stages: usize) -> Result<Self> {
        let cumulative = cumulative_areas(mesh);
        let area = cumulative.last().copied().filter(|area| area.is_normal()).ok_or_else(|| {
            Error::Input("the mesh has no triangles; give a surface, not a cloud of points".into())
        })?;
        let survey: Vec<_> = samples(mesh, &cumulative, SURVEY).collect();
        let first = Similarity::principal(survey.iter().map(|point| (point.at, 1.0)))?;
        let whole = area * first.scale * first.scale;
        let patches = survey.iter().map(|point| (first.carry(point), whole / SURVEY as f64));
        let mut bodies = bodies(&Cloud::merged(patches, (whole / 400.0).sqrt()));
        let second = bodies[0].principal_frame()?;
        bodies.iter_mut().for_each(|body| *body = body.moved(&second));

        let frame = first.then(&second);
        let area = area * frame.scale * frame.scale;
        // A twelfth of the size, unless that gives too few surfels or too many.
        let coarsest = (1.0_f64 / 12.0).clamp((area / 600.0).sqrt(), (area / 200.0).sqrt());
        let finest = coarsest / f64::from(1 << (stages - 1));
        let count = (SAMPLING * area / (finest * finest)) as usize;
        let patches = samples(mesh, &cumulative, count)
            .map(|point| (frame.carry(&point), area / count as f64))
            .filter(|(point, _)| dot(point.at, point.at) < FURTHEST * FURTHEST);
        let mut clouds = vec![Cloud::merged(patches, finest)];
        while clouds.len() < stages {
            clouds.insert(0, Cloud::merged(clouds[0].patches(), 2.0 * clouds[0].spacing));
        }
        let volume: f64 = bodies[0].patches().map(|(it, area)| area * dot(it.at, it.normal)).sum();
        let scan = Self { frame, clouds, bodies, outwards: 1.0 };
        Ok(if volume < 0.0 { scan.turned_inside_out() } else { scan })
    }

    pub fn turned_inside_out(mut self) -> Self {
        self.clouds.iter_mut().chain(&mut self.bodies).for_each(Cloud::turn_inside_out);
        Self { outwards: -self.outwards, ..self }
    }

    /// In the mesh's own units.
    pub fn area(&self) -> f64 {
        self.clouds[0].area() / (self.frame.scale * self.frame.scale)
    }
}

fn bodies(cloud: &Cloud) -> Vec<Cloud> {
    let (part, mut areas) = (cloud.parts(), vec![0.0; cloud.len()]);
    part.iter().zip(&cloud.areas).for_each(|(&part, area)| areas[part] += area);
    let least = LOOSE * areas.iter().copied().fold(0.0, f64::max);
    let large: Vec<usize> = (0..areas.len()).filter(|&part| areas[part] >= least).collect();
    let mut bodies = vec![cloud.filtered(|i| areas[part[i]] >= least)];
    if (2..=6).contains(&large.len()) {
        bodies.extend(large.iter().map(|&own| cloud.filtered(|i| part[i] == own)));
    }
    bodies
}
