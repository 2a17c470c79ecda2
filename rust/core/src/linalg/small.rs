//! Row-major square matrices of a few rows, in the caller's own slices.
//!
//! A sampler factorises millions of these, where a library's setup would cost more than the sums.

use crate::linalg::dot;
use crate::{Error, Result};

/// `out += scale x`.
#[inline(always)]
pub fn add_scaled(out: &mut [f64], scale: f64, x: &[f64]) {
    out.iter_mut().zip(x).for_each(|(out, x)| *out += scale * x);
}

/// Replace `a` by the lower triangular `L` with `L Lᵀ = a`. Only its lower triangle is read.
///
/// # Errors
/// [`Error::NotPositiveDefinite`].
pub fn cholesky(a: &mut [f64], size: usize) -> Result<()> {
    for i in 0..size {
        let (above, row) = a[..(i + 1) * size].split_at_mut(i * size);
        for (j, earlier) in above.chunks_exact(size).enumerate() {
            row[j] = (row[j] - dot(&row[..j], earlier)) / earlier[j];
        }
        let pivot = row[i] - dot(&row[..i], row);
        if !(pivot > 0.0 && pivot.is_finite()) {
            return Err(Error::NotPositiveDefinite { row: i });
        }
        row[i] = pivot.sqrt();
        row[i + 1..].fill(0.0);
    }
    Ok(())
}

/// Replace `b` by `L⁻¹ b`.
pub fn solve_lower(lower: &[f64], b: &mut [f64]) {
    let size = b.len();
    for i in 0..size {
        b[i] = (b[i] - dot(&b[..i], &lower[i * size..])) / lower[i * size + i];
    }
}

/// Replace `b` by `L⁻ᵀ b`.
pub fn solve_transposed(lower: &[f64], b: &mut [f64]) {
    let size = b.len();
    for i in (0..size).rev() {
        b[i] /= lower[i * size + i];
        let solved = b[i];
        add_scaled(&mut b[..i], -solved, &lower[i * size..]);
    }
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
