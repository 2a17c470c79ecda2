//! Whitening: for a covariance `C` among the rows, a `W` with `WᵀW = C⁻¹`.

use ndarray::{Array2, ArrayView2, Axis};

use crate::linalg::{cholesky, gram, stoppable_eigen};
use crate::runtime::Control;
use crate::{Error, Result};

/// A row whose variance is explained by the others to within this share repeats them.
const SINGULAR: f64 = 1e-12;

/// The lower Cholesky factor `L`, which whitens as `L⁻¹`.
///
/// # Errors
/// [`Error::NotPositiveDefinite`], also where only rounding keeps the matrix from being singular.
pub fn cholesky_root(covariance: ArrayView2<'_, f64>, control: &Control) -> Result<Array2<f64>> {
    control.check()?;
    let lower = cholesky(covariance)?;
    let repeats = |&row: &usize| lower[[row, row]].powi(2) <= SINGULAR * covariance[[row, row]];
    match (0..lower.nrows()).find(repeats) {
        Some(row) => Err(Error::NotPositiveDefinite { row }),
        None => Ok(lower),
    }
}

/// `C^(-1/2)`: the only whitening that follows the rows when they are reordered.
///
/// # Errors
/// [`Error::NotPositiveDefinite`].
pub fn symmetric_root(covariance: ArrayView2<'_, f64>, control: &Control) -> Result<Array2<f64>> {
    let eigen = stoppable_eigen(covariance, control)?;
    if let Some(row) = eigen.values.iter().position(|&value| value <= 0.0) {
        return Err(Error::NotPositiveDefinite { row });
    }
    let half = eigen.vectors * eigen.values.mapv(|value| value.powf(-0.25)).insert_axis(Axis(0));
    Ok(gram(half.view()))
}
