//! The surface around a landmark, as far as its neighbours reveal it.

use std::array::from_fn;

use crate::geometry::point::{Point, Turn, centroid, cross_products, distance, dot, minus, plus};
use crate::linalg::small::{add_scaled, cholesky, solve_lower, solve_transposed};
use crate::shape::rotation::singular_frames;

/// Landmarks that a patch is fitted to, its own included.
pub(super) const SUPPORT: usize = 12;

/// The principal axes of some landmarks; the last is the normal of their plane.
pub(super) fn local_axes(points: &[Point], near: &[usize]) -> Turn {
    let mut near: Vec<Point> = near.iter().map(|&j| points[j]).collect();
    let centre = centroid(&near);
    near.iter_mut().for_each(|x| *x = minus(*x, centre));
    singular_frames(&cross_products(&near, &near)).0
}

/// About the distance between landmarks here; `near` runs from one of them outwards.
///
/// All of `near` count, so that a chance cluster does not shrink it.
pub(super) fn spacing(points: &[Point], near: &[usize]) -> f64 {
    let total: f64 = near.iter().map(|&j| distance(points[j], points[near[0]])).sum();
    0.75 * total / (near.len() - 1) as f64
}

/// A quadratic height above a plane, through one landmark.
pub(super) struct Patch {
    origin: Point,
    axes: Turn,
    /// Of u, v, u², √2 uv and v², in units of `spacing`.
    coefficients: [f64; 5],
    pub spacing: f64,
}

const TERMS: usize = 6;
/// The F ratio for curvature that noise passes in one patch of a hundred.
const CHANCE: f64 = 10.0;

fn terms(u: f64, v: f64) -> [f64; TERMS] {
    [1.0, u, v, u * u, std::f64::consts::SQRT_2 * u * v, v * v]
}

impl Patch {
    /// `near` runs from the landmark itself outwards.
    pub fn fit(points: &[Point], near: &[usize]) -> Self {
        let (origin, axes, spacing) =
            (points[near[0]], local_axes(points, near), spacing(points, near));
        let (mut normal, mut right) = ([[0.0; TERMS]; TERMS], [0.0; TERMS]);
        let mut squares = 0.0;
        for &j in near {
            let [u, v, height] = axes.map(|axis| dot(axis, minus(points[j], origin)) / spacing);
            let (row, weight) = (terms(u, v), 1.0 / (1.0 + u * u + v * v + height * height));
            normal.iter_mut().zip(row).for_each(|(sum, x)| add_scaled(sum, weight * x, &row));
            add_scaled(&mut right, weight * height, &row);
            squares += weight * height * height;
        }
        let fit = |ridge: f64| {
            let (mut normal, mut solution) = (normal, right);
            (1..TERMS).for_each(|a| normal[a][a] += 1e-6 + if a >= 3 { ridge } else { 0.0 });
            if cholesky(normal.as_flattened_mut(), TERMS).is_err() {
                return (squares, [0.0; TERMS]);
            }
            solve_lower(normal.as_flattened(), &mut solution);
            let explained: f64 = solution.iter().map(|x| x * x).sum();
            solve_transposed(normal.as_flattened(), &mut solution);
            ((squares - explained).max(0.0), solution)
        };
        // Sliding would exploit noise that passed for curvature, so curvature must earn its place.
        let ((flat_error, flat), (error, curved)) = (fit(1e12), fit(1e-4));
        let evidence = (flat_error - error) / 3.0 * near.len().saturating_sub(TERMS) as f64 / error;
        let kept = if evidence > CHANCE { 1.0 - CHANCE / evidence } else { 0.0 };
        let coefficients = from_fn(|a| (1.0 - kept) * flat[a + 1] + kept * curved[a + 1]);
        Self { origin, axes, coefficients, spacing }
    }

    /// The point above `(u, v)`, and its derivatives.
    pub fn at(&self, u: f64, v: f64) -> (Point, [Point; 2]) {
        let ([first, second, normal], c) = (self.axes, self.coefficients);
        let (x, y, mixed) = (u / self.spacing, v / self.spacing, std::f64::consts::SQRT_2 * c[3]);
        let height: f64 = terms(x, y)[1..].iter().zip(c).map(|(term, c)| term * c).sum();
        let point =
            plus(plus(plus(self.origin, u, first), v, second), height * self.spacing, normal);
        let slopes = [c[0] + 2.0 * c[2] * x + mixed * y, c[1] + 2.0 * c[4] * y + mixed * x];
        (point, [plus(first, slopes[0], normal), plus(second, slopes[1], normal)])
    }
}
