//! The surface around a landmark, as far as its neighbours reveal it.

use std::array::from_fn;

use ndarray::{Array2, s};

use crate::geometry::point::{Point, Turn, centroid, cross_products, distance, dot, minus, plus};
use crate::linalg::solve;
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
        let (mut normal, mut right) = (Array2::zeros((TERMS, TERMS)), Array2::zeros((TERMS, 1)));
        let mut squares = 0.0;
        for &j in near {
            let [u, v, height] = axes.map(|axis| dot(axis, minus(points[j], origin)) / spacing);
            let (row, weight) = (terms(u, v), 1.0 / (1.0 + u * u + v * v + height * height));
            normal.indexed_iter_mut().for_each(|((a, b), x)| *x += weight * row[a] * row[b]);
            right.iter_mut().zip(row).for_each(|(x, term)| *x += weight * term * height);
            squares += weight * height * height;
        }
        let fit = |ridge: f64| {
            let mut normal = normal.clone();
            normal.diag_mut().slice_mut(s![1..]).mapv_inplace(|x| x + 1e-6);
            normal.diag_mut().slice_mut(s![3..]).mapv_inplace(|x| x + ridge);
            let solution = solve(normal.view(), right.view());
            ((squares - (&solution * &right).sum()).max(0.0), solution)
        };
        // Sliding would exploit noise that passed for curvature, so curvature must earn its place.
        let ((flat_error, flat), (error, curved)) = (fit(1e12), fit(1e-4));
        let evidence = (flat_error - error) / 3.0 * near.len().saturating_sub(TERMS) as f64 / error;
        let kept = if evidence > CHANCE { 1.0 - CHANCE / evidence } else { 0.0 };
        let solution = (1.0 - kept) * flat + kept * curved;
        Self { origin, axes, coefficients: from_fn(|a| solution[[a + 1, 0]]), spacing }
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
