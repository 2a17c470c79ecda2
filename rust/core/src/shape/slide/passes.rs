//! The classical procedure: passes of sliding along tangents, with the mean renewed after each.
//!
//! It does not converge. It is here so that analyses published with geomorph can be reproduced.

use faer::Mat;
use ndarray::{Array2, Array3, ArrayView3, Axis};
use rayon::prelude::*;

use super::metric::{Direction, Restricted, apply, gather, normals, spread};
use super::patch::local_axes;
use super::sliders::{Role, Sliders};
use super::{Criterion, SlideOptions};
use crate::geometry::point::{
    IDENTITY, Neighbours, Point, as_matrix, centroid, cross_products, distance, dot, minus, plus,
    points, scaled, turned, unit,
};
use crate::linalg::{from_faer, matmul, svd};
use crate::runtime::Control;
use crate::shape::gpa::{GpaOptions, check_dimensions, principal_axes, project};
use crate::shape::planar::inner;
use crate::shape::rotation::{best_turn, standardize};
use crate::shape::spline::Bending;
use crate::{Error, Result};

/// Landmarks whose principal axes give a surface point's tangents, its own included.
const SUPPORT: usize = 5;

#[derive(Debug, Clone)]
pub struct Passes {
    pub coords: Array3<f64>,
    /// How far each landmark slid, in the units of the coordinates.
    pub distances: Array2<f64>,
    /// The first specimen, the reference of each pass, and the last mean.
    pub references: Array3<f64>,
    pub converged: bool,
}

struct Specimen {
    points: Vec<Point>,
    /// As digitised, but turned with `points`.
    start: Vec<Point>,
    size: f64,
}

impl Specimen {
    fn turn_to(&mut self, reference: &[Point], dimensions: usize) {
        let turn = best_turn(&cross_products(&self.points, reference), dimensions);
        self.points.iter_mut().chain(&mut self.start).for_each(|x| *x = turned(*x, &turn));
    }

    fn tangents(&self, sliders: &Sliders) -> Vec<Direction> {
        let (points, neighbours) = (&self.points, Neighbours::new(&self.points));
        let mut tangents = Vec::new();
        for (j, role) in sliders.roles.iter().enumerate() {
            match *role {
                Role::Fixed => {}
                Role::Curve([a, b]) => {
                    tangents.extend(unit(minus(points[b], points[a])).map(|x| (j, x)))
                }
                Role::Surface => {
                    let [first, second, _] = local_axes(points, &neighbours.nearest(j, SUPPORT));
                    tangents.extend([(j, first), (j, second)]);
                }
            }
        }
        tangents
    }

    fn slide(
        &mut self,
        reference: &[Point],
        sliders: &Sliders,
        bending: Option<&Bending>,
    ) -> Result<()> {
        let (tangents, count) = (self.tangents(sliders), reference.len());
        let mut excess: Vec<Point> =
            self.points.iter().zip(reference).map(|(&x, &m)| minus(x, m)).collect();
        if let Some(bending) = bending {
            let normals = normals(&tangents, count, sliders.dimensions);
            let smoothest = interpolate(bending, &normals, &excess, sliders.dimensions)?;
            excess.iter_mut().zip(smoothest).for_each(|(x, kept)| *x = minus(*x, kept));
        }
        let moves = spread(&tangents, &gather(&tangents, &excess), count);
        self.points.iter_mut().zip(moves).for_each(|(x, step)| *x = minus(*x, step));
        Ok(())
    }
}

/// The field of least bending energy that agrees with `field` along the `normals`.
fn interpolate(
    bending: &Bending,
    normals: &[Direction],
    field: &[Point],
    dimensions: usize,
) -> Result<Vec<Point>> {
    let Bending { affine, compliance } = bending;
    let (factor, free) = (Restricted::new(compliance, normals)?, affine.ncols() * dimensions);
    let mut columns = Mat::from_fn(normals.len(), free + 1, |row, column| match normals[row] {
        (j, normal) if column == free => dot(normal, field[j]),
        (j, normal) => affine[[j, column / dimensions]] * normal[column % dimensions],
    });
    factor.forward(columns.as_mut());
    let columns = from_faer(columns.as_ref());
    let (design, values) = columns.view().split_at(Axis(1), free);
    // An affine change that the normals cannot see is left out.
    let parts = svd(design)?;
    let inverse = parts.values.mapv(|x| if x > 1e-9 * parts.values[0] { 1.0 / x } else { 0.0 });
    let weights = matmul((parts.right * inverse).view(), matmul(parts.left.t(), values).view());
    let rest = (&values - matmul(design, weights.view())).into_iter().collect();
    let mut smoothest = apply(compliance, &spread(normals, &factor.backward(rest), field.len()));
    for ((j, term), value) in affine.indexed_iter() {
        (0..dimensions)
            .for_each(|a| smoothest[j][a] += value * weights[[term * dimensions + a, 0]]);
    }
    Ok(smoothest)
}

fn mean(specimens: &[Specimen]) -> Vec<Point> {
    let mut mean = vec![[0.0; 3]; specimens[0].points.len()];
    for specimen in specimens {
        mean.iter_mut()
            .zip(&specimen.points)
            .for_each(|(m, &x)| *m = plus(*m, 1.0 / specimens.len() as f64, x));
    }
    mean
}

/// Superimpose and slide as geomorph's `gpagen` does.
///
/// It stops when `n‖mean‖²` changes by at most `tolerance`. Given the `references` of an earlier
/// run, it takes new specimens through that run's passes instead.
///
/// # Errors
/// Landmarks coincide.
pub fn tangent_passes(
    coords: ArrayView3<'_, f64>,
    sliders: &Sliders,
    references: Option<ArrayView3<'_, f64>>,
    options: SlideOptions,
    finish: GpaOptions,
    control: &Control,
) -> Result<Passes> {
    check_dimensions(coords)?;
    sliders.check_fit(&coords.shape()[1..])?;
    let (n, p, k) = coords.dim();
    let mut given = Vec::new();
    for reference in references.iter().flat_map(|all| all.outer_iter()) {
        sliders.check_fit(reference.shape())?;
        given.push(points(reference));
    }
    let mut specimens = Vec::with_capacity(n);
    for (specimen, raw) in coords.outer_iter().enumerate() {
        let (shape, size) = standardize(raw);
        let points = points(shape.view());
        sliders.check_apart(&points).map_err(|problem| Error::Specimen { specimen, problem })?;
        specimens.push(Specimen { start: points.clone(), points, size });
    }
    let first = given.first().unwrap_or(&specimens[0].points).clone();
    specimens.iter_mut().for_each(|specimen| specimen.turn_to(&first, k));

    let passes =
        if given.is_empty() { options.max_iterations } else { given.len().saturating_sub(2) };
    control.expect(passes.saturating_mul(n));
    let (mut used, mut centre, mut converged) = (vec![first], mean(&specimens), false);
    let fit = |mean: &[Point]| n as f64 * inner(mean.as_flattened(), mean.as_flattened());
    let mut agreement = fit(&centre);
    while used.len() <= passes && !converged {
        let size = standardize(as_matrix(&centre, k).view()).1;
        let own = || {
            centre
                .iter()
                .map(|&x| scaled(x, if used.len() > 1 { 1.0 / size } else { 1.0 }))
                .collect()
        };
        let reference: Vec<Point> = given.get(used.len()).cloned().unwrap_or_else(own);
        let shape = standardize(as_matrix(&reference, k).view()).0;
        let bending =
            (options.criterion == Criterion::BendingEnergy).then(|| Bending::new(shape.view()));
        let bending = bending.transpose()?;
        specimens.par_iter_mut().try_for_each(|specimen| {
            specimen.slide(&reference, sliders, bending.as_ref())?;
            control.advance(1);
            control.check()
        })?;
        let before = std::mem::replace(&mut agreement, fit(&mean(&specimens)));
        converged = given.is_empty() && (agreement - before).abs() <= options.tolerance;
        specimens.iter_mut().for_each(|specimen| specimen.turn_to(&reference, k));
        centre = mean(&specimens);
        used.push(reference);
    }
    used.push(given.last().cloned().unwrap_or(centre));

    let last = &used[used.len() - 1];
    let offset = centroid(last);
    let pole: Vec<Point> = last.iter().map(|&x| minus(x, offset)).collect();
    let size = inner(pole.as_flattened(), pole.as_flattened()).sqrt();
    let axes = principal_axes(&cross_products(&pole, &pole), &IDENTITY, k);
    let turn = if finish.principal_axes { axes } else { IDENTITY };
    let pole: Vec<Point> = pole.iter().map(|&x| turned(scaled(x, 1.0 / size), &turn)).collect();
    let slid = |(i, j): (usize, usize)| {
        specimens[i].size * distance(specimens[i].points[j], specimens[i].start[j])
    };
    let distances = Array2::from_shape_fn((n, p), slid);
    for Specimen { points, .. } in &mut specimens {
        points.iter_mut().for_each(|x| *x = turned(*x, &turn));
        if finish.project {
            project(points.as_flattened_mut(), pole.as_flattened());
        }
    }
    Ok(Passes {
        coords: Array3::from_shape_fn((n, p, k), |(i, j, a)| specimens[i].points[j][a]),
        distances,
        references: Array3::from_shape_fn((used.len(), p, k), |(i, j, a)| used[i][j][a]),
        converged,
    })
}
