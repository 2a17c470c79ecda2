//! The null distribution of multivariate statistics whose error covariance has a ridge.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, s};

use super::Groupings;
use super::panels::Panels;
use super::refit::{PermutedProduct, Workspace};
use crate::linalg::{gram, matmul, symmetric_eigenvalues};
use crate::resample::{Draw, Schedule, run_each};
use crate::runtime::Control;
use crate::{Error, Result};

/// The rows' precision `J = κ (YYᵀ + κI)⁻¹`, written as `I − VVᵀ + FFᵀ`.
///
/// For a term's orthonormal basis `W`, the roots of `(E + κI)⁻¹H` are those of `(WᵀJW)⁻¹`, less 1.
/// So a draw only rearranges `J`, and the variables are never seen again.
#[derive(Debug, Clone, Copy)]
pub struct RowPrecision<'a> {
    /// `V`, and then the `added` columns of `F`.
    pub factors: ArrayView2<'a, f64>,
    pub added: usize,
    /// The diagonal that `J` is expected to have.
    pub diagonal: ArrayView1<'a, f64>,
    /// What multiplies a draw's departure from that diagonal. The null model has taken some of it.
    pub stretch: f64,
}

/// For each draw: Pillai's trace, `-log` of Wilks' lambda, Roy's root and the Hotelling-Lawley trace.
/// `term` is `Wᵀ`.
///
/// # Errors
/// The sizes disagree, or cancellation.
pub fn penalised_manova(
    term: ArrayView2<'_, f64>,
    precision: RowPrecision<'_>,
    groupings: Groupings<'_>,
    schedule: &Schedule,
    draws: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let RowPrecision { factors, added, diagonal, stretch } = precision;
    let (n, width) = factors.dim();
    if [term.ncols(), diagonal.len(), groupings.ncols(), schedule.rows()] != [n; 4] || added > width
    {
        return Err(Error::Input(
            "the term, the factors and the draws differ in their rows".into(),
        ));
    }
    let product = PermutedProduct::new(term, Panels::of(factors, control)?, groupings);
    let own = gram(term);
    // Flips leave the diagonal where it is.
    let in_place = matmul((&term * &diagonal).view(), term.t());
    let evaluate = |draw: &Draw, workspace: &mut Workspace, out: &mut [f64]| {
        let effects = product.of(draw, workspace);
        let (taken, given) = (s![.., ..width - added], s![.., width - added..]);
        let mut left = &own - gram(effects.slice(taken)) + gram(effects.slice(given));
        if draw.number > 0 {
            let expected = match schedule.flips() {
                true => in_place.clone(),
                false => {
                    let moved: Array1<f64> =
                        draw.rows.iter().map(|&i| diagonal[i as usize]).collect();
                    matmul((&term * &moved).view(), term.t())
                }
            };
            left = left * stretch + expected * (1.0 - stretch);
        }
        for share in symmetric_eigenvalues(left.view())? {
            let root = share.clamp(1e-13, 1.0).recip() - 1.0;
            out[0] += root / (1.0 + root);
            out[1] += root.ln_1p();
            out[2] = out[2].max(root);
            out[3] += root;
        }
        Ok(())
    };
    run_each(schedule, draws, 4, || product.workspace(), evaluate, control)
}
