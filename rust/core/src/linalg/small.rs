//! Row-major square matrices of a few rows, in the caller's own slices.
//!
//! A sampler factorises millions of these, where a library's setup would cost more than the sums.

use std::ops::{Neg, Sub};

use ndarray::{Array1, Array2};

use crate::{Error, Result};

/// A number, or a vector of numbers that hold the same entry of several matrices.
pub trait Entry: Copy + Default + Sub<Output = Self> + Neg<Output = Self> {
    fn dot(a: &[Self], b: &[Self]) -> Self;
    fn add_scaled(out: &mut [Self], scale: Self, x: &[Self]);
    /// What a Cholesky factor's diagonal holds for this pivot, if it can be one.
    fn diagonal(self) -> Option<Self>;
    /// Divide by the root of the pivot that gave `diagonal`.
    fn over(self, diagonal: Self) -> Self;
}

impl Entry for f64 {
    #[inline(always)]
    fn dot(a: &[f64], b: &[f64]) -> f64 {
        super::dot(a, b)
    }

    #[inline(always)]
    fn add_scaled(out: &mut [f64], scale: f64, x: &[f64]) {
        add_scaled(out, scale, x);
    }

    #[inline(always)]
    fn diagonal(self) -> Option<f64> {
        (self > 0.0 && self.is_finite()).then(|| self.sqrt())
    }

    #[inline(always)]
    fn over(self, diagonal: f64) -> f64 {
        self / diagonal
    }
}

/// `out += scale x`.
#[inline(always)]
pub fn add_scaled(out: &mut [f64], scale: f64, x: &[f64]) {
    out.iter_mut().zip(x).for_each(|(out, x)| *out += scale * x);
}

/// Scale to unit length, and give the length that was.
#[inline(always)]
pub fn normalize(vector: &mut [f64]) -> f64 {
    let length = super::dot(vector, vector).sqrt();
    let scale = length.recip();
    vector.iter_mut().for_each(|x| *x *= scale);
    length
}

/// The positions above the diagonal of a square matrix, row by row.
pub fn pairs(size: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..size).flat_map(move |a| (a + 1..size).map(move |b| (a, b)))
}

/// Replace `a` by the lower triangular `L` with `L Lᵀ = a`. Only its lower triangle is read.
///
/// # Errors
/// [`Error::NotPositiveDefinite`].
#[inline(always)]
pub fn cholesky<T: Entry>(a: &mut [T], size: usize) -> Result<()> {
    for i in 0..size {
        let (above, row) = a[..(i + 1) * size].split_at_mut(i * size);
        for (j, earlier) in above.chunks_exact(size).enumerate() {
            row[j] = (row[j] - T::dot(&row[..j], earlier)).over(earlier[j]);
        }
        let Some(diagonal) = (row[i] - T::dot(&row[..i], row)).diagonal() else {
            return Err(Error::NotPositiveDefinite { row: i });
        };
        row[i] = diagonal;
        row[i + 1..].fill(T::default());
    }
    Ok(())
}

/// Replace `b` by `L⁻¹ b`.
#[inline(always)]
pub fn solve_lower<T: Entry>(lower: &[T], b: &mut [T]) {
    let size = b.len();
    for i in 0..size {
        b[i] = (b[i] - T::dot(&b[..i], &lower[i * size..])).over(lower[i * size + i]);
    }
}

/// Replace `b` by `L⁻ᵀ b`.
#[inline(always)]
pub fn solve_transposed<T: Entry>(lower: &[T], b: &mut [T]) {
    let size = b.len();
    for i in (0..size).rev() {
        let solved = b[i].over(lower[i * size + i]);
        b[i] = solved;
        T::add_scaled(&mut b[..i], -solved, &lower[i * size..]);
    }
}

/// `a⁻¹ b` if `a`, of any size, is positive definite. Only its upper triangle is read.
pub fn solve_positive(a: Array2<f64>, mut b: Array1<f64>) -> Option<Array1<f64>> {
    let mut lower = a.t().as_standard_layout().into_owned();
    match b.len() {
        size @ ..=40 => cholesky(lower.as_slice_mut()?, size).ok()?,
        _ => lower = super::cholesky(lower.view()).ok()?,
    }
    solve_lower(lower.as_slice()?, b.as_slice_mut()?);
    solve_transposed(lower.as_slice()?, b.as_slice_mut()?);
    Some(b)
}

/// `out = (L Lᵀ)⁻¹`.
pub fn inverse_from_factor(lower: &[f64], size: usize, out: &mut [f64]) {
    for i in 0..size {
        let row = &mut out[i * size..][..size];
        row.fill(0.0);
        row[i] = 1.0;
        solve_lower(lower, row);
        solve_transposed(lower, row);
    }
}

/// `ln |L Lᵀ|`.
pub fn log_determinant(lower: &[f64], size: usize) -> f64 {
    2.0 * (0..size).map(|i| lower[i * size + i].ln()).sum::<f64>()
}
