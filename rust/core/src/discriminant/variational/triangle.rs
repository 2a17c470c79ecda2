//! Cholesky factors of small matrices, in place. Every row and column of the model needs its own, so
//! a general routine's allocations would cost more than the arithmetic.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor as llt;
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{MatMut, MatRef, Par};
use ndarray::{Array2, ArrayView2};

/// From this size on, faer's kernels repay the cost of calling them.
const BLOCKED_FROM: usize = 12;

#[inline(always)]
fn subtract_multiple(target: &mut [f64], multiple: f64, source: &[f64]) {
    target.iter_mut().zip(source).for_each(|(target, source)| *target -= multiple * source);
}

/// Overwrite the upper triangle of the row-major `a` with the U of `a = UᵀU`, and give `ln det a`,
/// which is not finite unless `a` is positive definite.
pub(super) fn factor(a: &mut [f64], size: usize) -> f64 {
    if size >= BLOCKED_FROM {
        let lower = MatMut::from_column_major_slice_mut(a, size, size);
        let scratch = llt::cholesky_in_place_scratch::<f64>(size, Par::Seq, Default::default());
        let mut buffer = MemBuffer::new(scratch);
        let stack = MemStack::new(&mut buffer);
        if llt::cholesky_in_place(lower, Default::default(), Par::Seq, stack, Default::default())
            .is_err()
        {
            return f64::NAN;
        }
    } else {
        for k in 0..size {
            let (done, rest) = a.split_at_mut((k + 1) * size);
            let row = &mut done[k * size..];
            let inverse = row[k].sqrt().recip();
            row[k..].iter_mut().for_each(|x| *x *= inverse);
            for (i, target) in (k + 1..).zip(rest.chunks_exact_mut(size)) {
                subtract_multiple(&mut target[i..], row[i], &row[i..]);
            }
        }
    }
    2.0 * a.iter().step_by(size + 1).map(|x| x.ln()).sum::<f64>()
}

/// `b ← U⁻ᵀ b`, for a row-major `b` with `size` rows.
pub(super) fn forward(upper: &[f64], size: usize, b: &mut [f64]) {
    let Some(width) = b.len().checked_div(size).filter(|&width| width > 0) else { return };
    if size >= BLOCKED_FROM {
        let lower = MatRef::from_column_major_slice(upper, size, size);
        let b = MatMut::from_row_major_slice_mut(b, size, width);
        return solve_lower_triangular_in_place(lower, b, Par::Seq);
    }
    for k in 0..size {
        let (done, rest) = b.split_at_mut((k + 1) * width);
        let (row, inverse) = (&mut done[k * width..], upper[k * size + k].recip());
        row.iter_mut().for_each(|x| *x *= inverse);
        for (i, target) in (k + 1..).zip(rest.chunks_exact_mut(width)) {
            subtract_multiple(target, upper[k * size + i], row);
        }
    }
}

/// `b ← (UᵀU)⁻¹ b`, for a vector.
pub(super) fn solve(upper: &[f64], b: &mut [f64]) {
    let size = b.len();
    for k in 0..size {
        b[k] /= upper[k * size + k];
        let found = b[k];
        subtract_multiple(&mut b[k + 1..], found, &upper[k * size + k + 1..]);
    }
    for k in (0..size).rev() {
        b[k] = (b[k] - dot(&b[k + 1..], &upper[k * size + k + 1..])) / upper[k * size + k];
    }
}

/// `U⁻ᵀ`, whose Gram matrix `RᵀR` is the inverse of `UᵀU`.
pub(super) fn inverse_root(upper: &[f64], size: usize) -> Array2<f64> {
    let mut root = Array2::eye(size);
    forward(upper, size, flat(&mut root));
    root
}

/// Over the length of the shorter.
#[inline(always)]
pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The entries of a matrix that was made row-major.
pub(super) fn flat(a: &mut Array2<f64>) -> &mut [f64] {
    a.as_slice_mut().expect("the matrix is row-major")
}

/// A row-major copy.
pub(super) fn row_major(a: ArrayView2<'_, f64>) -> Array2<f64> {
    a.as_standard_layout().into_owned()
}
