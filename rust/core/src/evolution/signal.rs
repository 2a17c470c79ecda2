//! Below, `Z` is the data centred on their ordinary mean, and `R` the residuals from the GLS mean.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2};

use crate::Result;
use crate::linalg::{cholesky, gram, solve_lower, sum_of_squares};
use crate::resample::{Draw, Schedule, run_each};
use crate::runtime::Control;
use crate::tree::{Contrasts, Covariance};

/// `tr(RᵀR) / tr(RᵀC⁻¹R)` for each permutation of `Z`: Blomberg's K, before it is scaled.
///
/// # Errors
/// Those of [`Contrasts::new`], or cancellation.
pub fn signal_ratios(
    covariance: &Covariance,
    centered: ArrayView2<'_, f64>,
    schedule: &Schedule,
    range: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let contrasts = Contrasts::new(covariance, centered)?;
    let (total, n) = (sum_of_squares(centered), centered.nrows() as f64);
    let ratio = |draw: &Draw, (): &mut (), out: &mut [f64]| {
        let (mean, squares) = contrasts.squares(&draw.rows);
        out[0] = (total + n * mean.iter().map(|x| x * x).sum::<f64>()) / squares;
        Ok(())
    };
    run_each(schedule, range, 1, || (), ratio, control)
}

/// For each permutation of a `Z` with orthonormal columns, and with `G = RᵀC⁻¹R`: the trace and the
/// log determinant of `G⁻¹`, and then those of `G⁻¹RᵀR`. A singular `G` gives infinities.
///
/// # Errors
/// As [`signal_ratios`].
pub fn signal_matrices(
    covariance: &Covariance,
    orthonormal: ArrayView2<'_, f64>,
    schedule: &Schedule,
    range: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let contrasts = Contrasts::new(covariance, orthonormal)?;
    let (n, identity) = (orthonormal.nrows() as f64, Array2::eye(orthonormal.ncols()));
    let summaries = |draw: &Draw, workspace: &mut Array2<f64>, out: &mut [f64]| {
        let (mean, filled) = contrasts.fill(&draw.rows, workspace);
        let Ok(lower) = cholesky(gram(filled.t()).view()) else {
            out.fill(f64::INFINITY);
            return Ok(());
        };
        let inverse = solve_lower(lower.view(), identity.view());
        let trace = sum_of_squares(inverse.view());
        let log_determinant = -2.0 * lower.diag().iter().map(|x| x.ln()).sum::<f64>();
        // RᵀR = I + n mean meanᵀ.
        let mean = Array1::from(mean);
        let spread = inverse.dot(&mean);
        let more = (n * spread.dot(&spread), (n * mean.dot(&mean)).ln_1p());
        out.copy_from_slice(&[trace, log_determinant, trace + more.0, log_determinant + more.1]);
        Ok(())
    };
    run_each(schedule, range, 4, || contrasts.workspace(), summaries, control)
}
