//! The thin-plate spline (Bookstein 1989).

use std::array::from_fn;

use ndarray::parallel::prelude::*;
use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use super::rotation::{fit_rotation, standardize};
use crate::geometry::point::{Point, coincident_pairs, dot, plus, point, points, squared_distance};
use crate::linalg::{add_product, matmul, positive_inverse, solve, svd};
use crate::runtime::{Control, vectorised};
use crate::{Error, Result};

/// An axis this short, as a share of the longest, counts as absent.
const FLAT: f64 = 1e-7;
/// Each square matrix of this many landmarks takes 0.8 GB.
const MAX_KNOTS: usize = 10_000;
/// The points that are warped together.
const RUN: usize = 32;

/// `r² log r` in two dimensions and `−r` in three: the signs that make energies positive.
#[inline(always)]
fn kernel(a: Point, b: Point, dimensions: usize) -> f64 {
    let square = squared_distance(a, b);
    match dimensions {
        2 => 0.5 * square * square.max(f64::MIN_POSITIVE).ln(),
        _ => -square.sqrt(),
    }
}

/// The weighted sum of the kernels at each point. Both are stored axis by axis, which suits SIMD.
#[inline(always)]
fn bend<const K: usize>(
    knots: &[Point],
    weights: &[Point],
    [x, y, z]: &[[f64; RUN]; 3],
) -> [[f64; RUN]; 3] {
    let mut sums = [[0.0; RUN]; 3];
    for (&knot, weight) in knots.iter().zip(weights) {
        for i in 0..RUN {
            let value = kernel(knot, [x[i], y[i], z[i]], K);
            for a in 0..K {
                sums[a][i] += value * weight[a];
            }
        }
    }
    sums
}

/// The functions that a spline on some landmarks combines: a kernel at each, and the affine ones.
#[derive(Debug, Clone)]
struct Basis {
    knots: Vec<Point>,
    /// The directions in which the landmarks spread, each divided by that spread.
    axes: Vec<Point>,
    dimensions: usize,
}

impl Basis {
    /// `shape` is centred and near unit size.
    fn new(shape: ArrayView2<'_, f64>) -> Result<Self> {
        let (count, dimensions) = shape.dim();
        if count < 2 || !(2..=3).contains(&dimensions) || shape.iter().any(|x| !x.is_finite()) {
            return Err(Error::Input(
                "a thin-plate spline needs finite coordinates of 2 or more landmarks, in 2 or 3 \
                 dimensions"
                    .into(),
            ));
        }
        if count > MAX_KNOTS {
            return Err(Error::Input(format!(
                "a thin-plate spline takes at most {MAX_KNOTS} landmarks, got {count}; use fewer"
            )));
        }
        let knots = points(shape);
        if let Some((a, b)) = coincident_pairs(&knots).next() {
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

    fn affine_count(&self) -> usize {
        1 + self.axes.len()
    }

    /// The affine functions at a point. Over the knots they are orthonormal.
    fn affine(&self, at: Point) -> impl Iterator<Item = f64> {
        let constant = (self.knots.len() as f64).sqrt().recip();
        std::iter::once(constant).chain(self.axes.iter().map(move |&axis| dot(axis, at)))
    }

    fn values(&self, at: Point) -> impl Iterator<Item = f64> {
        self.knots.iter().map(move |&knot| kernel(knot, at, self.dimensions)).chain(self.affine(at))
    }

    /// The coefficients of the splines that take the values in each column at the knots.
    fn interpolate(&self, values: ArrayView2<'_, f64>) -> Array2<f64> {
        let (p, size) = (self.knots.len(), self.knots.len() + self.affine_count());
        let mut system = Array2::zeros((size, size));
        for (i, &knot) in self.knots.iter().enumerate() {
            system.row_mut(i).iter_mut().zip(self.values(knot)).for_each(|(x, value)| *x = value);
            (p..size).for_each(|j| system[[j, i]] = system[[i, j]]);
        }
        let mut padded = Array2::zeros((size, values.ncols()));
        padded.slice_mut(s![..p, ..]).assign(&values);
        solve(system.view(), padded.view())
    }
}

/// Refuse a reference, centred and at unit size, on which no spline can be built.
pub(super) fn check_reference(shape: ArrayView2<'_, f64>) -> Result<()> {
    Basis::new(shape).map(drop)
}

/// Bending energy, in the form that needs no inverse.
pub(super) struct Bending {
    /// `Q`: orthonormal columns for the affine deformations, which cost nothing.
    pub affine: Array2<f64>,
    /// `B⁺ + QQᵀ`, which is positive definite: the kernel matrix with its affine part replaced.
    pub compliance: Array2<f64>,
}

impl Bending {
    /// `shape` is centred and near unit size.
    pub fn new(shape: ArrayView2<'_, f64>) -> Result<Self> {
        let basis = Basis::new(shape)?;
        let (knots, p, m) = (&basis.knots, shape.nrows(), basis.affine_count());
        let values: Vec<f64> = knots.iter().flat_map(|&knot| basis.affine(knot)).collect();
        let affine = Array2::from_shape_fn((p, m), |(i, j)| values[i * m + j]);
        let entry = |(i, j): (usize, usize)| kernel(knots[i], knots[j], basis.dimensions);
        let mut compliance = Array2::from_shape_fn((p, p), entry);
        let across = matmul(compliance.view(), affine.view());
        let within = matmul(affine.t(), across.view()) + Array2::<f64>::eye(m);
        let half = across - 0.5 * matmul(affine.view(), within.view());
        add_product(compliance.view_mut(), -1.0, half.view(), affine.t());
        add_product(compliance.view_mut(), -1.0, affine.view(), half.t());
        Ok(Self { affine, compliance })
    }

    /// The bending-energy matrix `B`.
    pub fn energy(&self, control: &Control) -> Result<Array2<f64>> {
        let mut energy = invert(self.compliance.view(), control)?;
        add_product(energy.view_mut(), -1.0, self.affine.view(), self.affine.t());
        Ok(energy)
    }
}

/// The error for a matrix of the spline that has no Cholesky factor at this landmark.
pub(super) fn too_close(landmark: usize) -> Error {
    Error::Input(format!(
        "landmark {landmark} all but coincides with another in the reference shape, and a \
         thin-plate spline cannot part them; drop it"
    ))
}

/// The inverse of a positive definite matrix with one row a landmark.
pub(super) fn invert(matrix: ArrayView2<'_, f64>, control: &Control) -> Result<Array2<f64>> {
    control.check()?;
    positive_inverse(matrix).map_err(|error| match error {
        Error::NotPositiveDefinite { row } => too_close(row),
        other => other,
    })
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
        let affine = &weights[self.basis.knots.len()..];
        let blocks = out.axis_chunks_iter_mut(Axis(0), RUN).into_par_iter();
        blocks.zip(local.axis_chunks_iter(Axis(0), RUN)).try_for_each(|(mut out, local)| {
            let mut at = [[0.0; RUN]; 3];
            local.indexed_iter().for_each(|((i, a), &x)| at[a][i] = x);
            let bent = vectorised(
                #[inline(always)]
                || match self.basis.dimensions {
                    2 => bend::<2>(&self.basis.knots, &weights, &at),
                    _ => bend::<3>(&self.basis.knots, &weights, &at),
                },
            );
            for (i, out) in out.outer_iter_mut().enumerate() {
                let terms = self.basis.affine(from_fn(|a| at[a][i])).zip(affine);
                let shift = terms.fold(from_fn(|a| bent[a][i]), |sum, (x, &w)| plus(sum, x, w));
                out.into_iter().zip(shift).for_each(|(x, shift)| *x += shift);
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
pub fn bending_energy_matrix(
    reference: ArrayView2<'_, f64>,
    control: &Control,
) -> Result<Array2<f64>> {
    let (knots, size) = standardize(reference);
    let energy = Bending::new(knots.view())?.energy(control)?;
    Ok(energy / if reference.ncols() == 2 { size * size } else { size })
}
