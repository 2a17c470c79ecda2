//! The thin-plate spline (Bookstein 1989).

use std::array::from_fn;

use ndarray::parallel::prelude::*;
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, s};

use super::rotation::{Point, dot, fit_rotation, standardize};
use crate::linalg::{matmul, solve, svd};
use crate::runtime::Control;
use crate::{Error, Result};

/// Landmarks this close, as a share of centroid size, count as one.
const COINCIDENT: f64 = 1e-9;
/// An axis this short, as a share of the longest, counts as absent.
const FLAT: f64 = 1e-7;

pub(super) fn point(row: ArrayView1<'_, f64>) -> Point {
    from_fn(|a| row.get(a).copied().unwrap_or(0.0))
}

pub(super) fn points(shape: ArrayView2<'_, f64>) -> Vec<Point> {
    shape.outer_iter().map(point).collect()
}

#[inline(always)]
pub(super) fn minus(a: Point, b: Point) -> Point {
    [a[0] - b[0], a[1] - b[1], a[2] - b[2]]
}

#[inline(always)]
pub(super) fn squared_distance(a: Point, b: Point) -> f64 {
    dot(minus(a, b), minus(a, b))
}

/// `r² log r` in two dimensions and `−r` in three: the signs that make energies positive.
#[inline(always)]
pub(super) fn kernel(a: Point, b: Point, dimensions: usize) -> f64 {
    match squared_distance(a, b) {
        0.0 => 0.0,
        square if dimensions == 2 => 0.5 * square * square.ln(),
        square => -square.sqrt(),
    }
}

/// Two landmarks at one place, in a configuration of the given centroid size.
pub(super) fn coincident_pair(points: &[Point], size: f64) -> Option<(usize, usize)> {
    let limit = COINCIDENT * size;
    // Along a skew direction, few landmarks share a value even on a regular grid.
    let keys: Vec<f64> = points.iter().map(|&x| dot(x, [0.7313, 0.5477, 0.4059])).collect();
    let mut order: Vec<usize> = (0..points.len()).collect();
    order.sort_by(|&i, &j| keys[i].total_cmp(&keys[j]));
    order.iter().enumerate().find_map(|(at, &i)| {
        let mut near = order[at + 1..].iter().take_while(|&&j| keys[j] - keys[i] <= limit);
        let twin = near.find(|&&j| squared_distance(points[i], points[j]) <= limit * limit);
        twin.map(|&j| (i.min(j), i.max(j)))
    })
}

/// The functions that a spline on some landmarks combines: a kernel at each, and the affine ones.
#[derive(Debug, Clone)]
pub(super) struct Basis {
    pub knots: Vec<Point>,
    /// The directions in which the landmarks spread, each divided by that spread.
    axes: Vec<Point>,
    pub dimensions: usize,
}

impl Basis {
    /// `shape` is centred and near unit size.
    pub fn new(shape: ArrayView2<'_, f64>) -> Result<Self> {
        let (count, dimensions) = shape.dim();
        if count < 2 || !(2..=3).contains(&dimensions) || shape.iter().any(|x| !x.is_finite()) {
            return Err(Error::Input(
                "a thin-plate spline needs finite coordinates of 2 or more landmarks, in 2 or 3 \
                 dimensions"
                    .into(),
            ));
        }
        let knots = points(shape);
        if let Some((a, b)) = coincident_pair(&knots, 1.0) {
            return Err(Error::Input(format!(
                "landmarks {a} and {b} coincide in the reference shape, and a thin-plate spline \
                 cannot part them; drop one of them"
            )));
        }
        let parts = svd(shape)?;
        let spread = parts.values.iter().zip(parts.right.columns());
        let spread = spread.filter(|(value, _)| **value > FLAT * parts.values[0]);
        let axes: Vec<Point> = spread.map(|(value, axis)| point(axis).map(|x| x / value)).collect();
        if axes.len() + 1 < dimensions {
            return Err(Error::Input(
                "the landmarks lie on one line, which leaves a spline in three dimensions free to \
                 spin; add a landmark off that line"
                    .into(),
            ));
        }
        Ok(Self { knots, axes, dimensions })
    }

    pub fn affine_count(&self) -> usize {
        1 + self.axes.len()
    }

    /// The affine functions at a point. Over the knots they are orthonormal.
    pub fn affine(&self, at: Point) -> impl Iterator<Item = f64> {
        let constant = (self.knots.len() as f64).sqrt().recip();
        std::iter::once(constant).chain(self.axes.iter().map(move |&axis| dot(axis, at)))
    }

    fn values(&self, at: Point) -> impl Iterator<Item = f64> {
        self.knots.iter().map(move |&knot| kernel(knot, at, self.dimensions)).chain(self.affine(at))
    }

    /// `[[K, Q], [Qᵀ, 0]]`.
    pub fn system(&self) -> Array2<f64> {
        let size = self.knots.len() + self.affine_count();
        let mut system = Array2::zeros((size, size));
        for (i, &knot) in self.knots.iter().enumerate() {
            for (j, value) in self.values(knot).enumerate() {
                system[[i, j]] = value;
                if j >= self.knots.len() {
                    system[[j, i]] = value;
                }
            }
        }
        system
    }

    /// The coefficients of the splines that take the values in each column at the knots.
    pub fn interpolate(&self, values: ArrayView2<'_, f64>) -> Array2<f64> {
        let mut padded = Array2::zeros((self.knots.len() + self.affine_count(), values.ncols()));
        padded.slice_mut(s![..self.knots.len(), ..]).assign(&values);
        solve(self.system().view(), padded.view())
    }
}

/// The smoothest map that takes each landmark of a reference to its place in a target.
///
/// Where the reference is flat, what lies off it follows the best similarity transform.
#[derive(Debug, Clone)]
pub struct Spline {
    basis: Basis,
    from: Array1<f64>,
    size: f64,
    to: Array1<f64>,
    similarity: Array2<f64>,
    coefficients: Array2<f64>,
}

impl Spline {
    /// # Errors
    /// The shapes differ in landmarks or are not finite, or reference landmarks coincide.
    pub fn fit(reference: ArrayView2<'_, f64>, target: ArrayView2<'_, f64>) -> Result<Self> {
        if reference.dim() != target.dim() || target.iter().any(|x| !x.is_finite()) {
            return Err(Error::Input("the target needs a finite place for each landmark".into()));
        }
        let (knots, size) = standardize(reference);
        let basis = Basis::new(knots.view())?;
        let [from, to] =
            [reference.view(), target.view()].map(|x| x.sum_axis(Axis(0)) / x.nrows() as f64);
        let centred = &target - &to;
        let turn = fit_rotation(knots.view(), centred.view(), false)?;
        let similarity = (matmul(knots.view(), turn.view()) * &centred).sum() * turn;
        let coefficients =
            basis.interpolate((centred - matmul(knots.view(), similarity.view())).view());
        Ok(Self { basis, from, size, to, similarity, coefficients })
    }

    /// Where each point, one a row, is taken.
    ///
    /// # Errors
    /// The points have another dimension, or the work was cancelled.
    pub fn apply(&self, points: ArrayView2<'_, f64>, control: &Control) -> Result<Array2<f64>> {
        if points.ncols() != self.basis.dimensions {
            return Err(Error::Input("the points and the landmarks differ in dimension".into()));
        }
        let local = (&points - &self.from) / self.size;
        let mut out = matmul(local.view(), self.similarity.view()) + &self.to;
        let weights = self::points(self.coefficients.view());
        let blocks = out.axis_chunks_iter_mut(Axis(0), 256).into_par_iter();
        blocks.zip(local.axis_chunks_iter(Axis(0), 256)).try_for_each(|(mut out, local)| {
            for (mut out, at) in out.outer_iter_mut().zip(local.outer_iter()) {
                let terms = self.basis.values(point(at)).zip(&weights);
                let shift =
                    terms.fold([0.0; 3], |sum, (value, w)| from_fn(|a| sum[a] + value * w[a]));
                out.iter_mut().zip(shift).for_each(|(x, shift)| *x += shift);
            }
            control.check()
        })?;
        Ok(out)
    }
}

/// The matrix `B` for which `tr(YᵀBY)` is the bending energy of the spline from `reference` to `Y`.
///
/// # Errors
/// As [`Spline::fit`].
pub fn bending_energy_matrix(reference: ArrayView2<'_, f64>) -> Result<Array2<f64>> {
    let (p, k) = reference.dim();
    let (knots, size) = standardize(reference);
    let inverse = Basis::new(knots.view())?.interpolate(Array2::eye(p).view());
    let block = inverse.slice(s![..p, ..]);
    Ok((&block + &block.t()) / (2.0 * if k == 2 { size * size } else { size }))
}
