//! The classical multivariate statistics, from the eigenvalues of `E⁻¹H` in each permutation.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2, Axis, Zip};

use super::panels::Panels;
use super::refit::{PermutedProduct, Workspace};
use super::studentised::FITTED_EXACTLY;
use super::{Hypothesis, Model};
use crate::linalg::{
    add_product, cholesky, gram, matmul, orthonormalize, solve_lower, symmetric_eigenvalues,
};
use crate::resample::{Draw, Schedule, run_each};
use crate::runtime::Control;
use crate::{Error, Result};

/// Keeps `E` invertible where a permutation of discrete data happens to fit exactly.
pub(super) const RIDGE: f64 = 1e-13;

/// The Cholesky factor of `I - a aᵀ`.
fn unexplained(a: ArrayView2<'_, f64>) -> Result<Array2<f64>> {
    let mut left = -gram(a);
    left.diag_mut().mapv_inplace(|x| 1.0 + RIDGE + x);
    cholesky(left.view())
}

/// From the effects of variables whose total cross-products are the identity.
fn eigenvalues(effects: ArrayView2<'_, f64>, term: ArrayView2<'_, f64>) -> Result<Array1<f64>> {
    let (rank, variables) = effects.dim();
    if variables < rank {
        let root = solve_lower(unexplained(effects.t())?.view(), matmul(term, effects).t());
        let smaller = if root.nrows() < root.ncols() { root.view() } else { root.t() };
        return symmetric_eigenvalues(gram(smaller).view());
    }
    // By Woodbury's identity, on a matrix only as large as the design.
    let root = solve_lower(unexplained(effects)?.view(), term.t());
    Ok(symmetric_eigenvalues(gram(root.t()).view())? - 1.0)
}

/// The statistics of [`manova`], from the eigenvalues of `E⁻¹H`.
pub(super) fn add_statistics(roots: Array1<f64>, out: &mut [f64]) {
    for root in roots.into_iter().filter(|&root| root > 10.0 * RIDGE) {
        out[0] += root / (1.0 + root);
        out[1] += root.ln_1p();
        out[2] = out[2].max(root);
        out[3] += root;
    }
}

fn inner_product(a: ArrayView2<'_, f64>, b: ArrayView2<'_, f64>) -> f64 {
    Zip::from(a).and(b).fold(0.0, |sum, a, b| sum + a * b)
}

/// The dispersion of the rows that inform a test, `Σ aᵢ‖Nᵢ‖²`, where `aᵢ = ‖Wᵢ‖² / (1 - ‖Q₀ᵢ‖²)`.
///
/// `N = ΠX - Q₀C` is what the null model `Q₀` leaves of a draw of the orthonormal residuals `X`.
/// The statistics whiten `N` afresh, by `NᵀN = I - CᵀC`, and so must whatever studentises them.
struct Dispersion<'a> {
    /// `Xᵀ`.
    white: ArrayView2<'a, f64>,
    weights: Array1<f64>,
    /// `Q₀ᵀ diag(a) Π X`.
    product: PermutedProduct<'a>,
    /// `Q₀ᵀ diag(a) Q₀`.
    null_products: Array2<f64>,
    /// `Xᵀ diag(a) X`, which flips leave as it is.
    own_products: Array2<f64>,
    /// `‖Xᵢ‖²`.
    leverage: Array1<f64>,
}

impl<'a> Dispersion<'a> {
    fn new(
        model: &Model<'_>,
        hypothesis: &Hypothesis,
        white: ArrayView2<'a, f64>,
        control: &Control,
    ) -> Result<Self> {
        let leverage = |basis: ArrayView2<'_, f64>| basis.pow2().sum_axis(Axis(0));
        let null = matmul(hypothesis.null_model(), model.basis);
        let left = leverage(null.view()).mapv(|leverage| (1.0 - leverage).max(FITTED_EXACTLY));
        let weights = leverage(matmul(hypothesis.term(), model.basis).view()) / left;
        let (weighted, panels) = (&null * &weights, Panels::of(white.t(), control)?);
        Ok(Self {
            product: PermutedProduct::new(weighted.view(), panels, model.groupings),
            null_products: matmul(weighted.view(), null.t()),
            own_products: matmul((&white * &weights).view(), white.t()),
            leverage: leverage(white),
            weights,
            white,
        })
    }

    /// Before and after `N` is whitened, from the null model's `effects` `C`.
    fn of(
        &self,
        draw: &Draw,
        effects: ArrayView2<'_, f64>,
        workspace: &mut Workspace,
    ) -> Result<[f64; 2]> {
        let (rank, variables) = effects.dim();
        // The inverse of `NᵀN` is `GᵀG`, plus the identity where Woodbury's is the smaller root.
        let woodbury = rank < variables;
        let root = match woodbury {
            true => solve_lower(unexplained(effects)?.view(), effects),
            false => solve_lower(unexplained(effects.t())?.view(), Array2::eye(variables).view()),
        };
        let (plain, whitened) = if draw.flipped.is_empty() {
            let squares = matmul(root.view(), self.white).pow2().sum_axis(Axis(0));
            let weighted = |values: &Array1<f64>| -> f64 {
                self.weights.iter().zip(&draw.rows).map(|(a, &i)| a * values[i as usize]).sum()
            };
            (weighted(&self.leverage), weighted(&squares))
        } else {
            let products = matmul(root.view(), self.own_products.view());
            (self.own_products.diag().sum(), inner_product(products.view(), root.view()))
        };
        let mut fitted = matmul(self.null_products.view(), effects);
        fitted.scaled_add(-2.0, &self.product.of(draw, workspace));
        let plain = plain + inner_product(effects, fitted.view());
        let [effects, fitted] = [effects.view(), fitted.view()].map(|x| matmul(x, root.t()));
        let whitened = whitened + inner_product(effects.view(), fitted.view());
        Ok([plain, if woodbury { plain + whitened } else { whitened }])
    }
}

/// For each draw: Pillai's trace, `-log` of Wilks' lambda, Roy's root and the Hotelling-Lawley trace.
///
/// `studentised` adds the dispersion of the rows that inform the test, before and after the draw's
/// null residuals are whitened. That needs a null model with at least one column.
///
/// # Errors
/// More variables than residual degrees of freedom, dependent variables, or cancellation.
pub fn manova(
    model: &Model<'_>,
    hypothesis: &Hypothesis,
    studentised: bool,
    schedule: &Schedule,
    draws: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    model.check(schedule)?;
    let (n, variables) = model.residuals.dim();
    let left_over = Model::left_over(model.beyond(hypothesis.null_model()).view(), model.effects);
    let mut residuals = model.residuals.t().as_standard_layout().into_owned();
    add_product(residuals.view_mut(), 1.0, left_over.t(), model.basis);
    let lengths: Vec<f64> = residuals.outer_iter().map(|row| row.dot(&row).sqrt()).collect();
    let white = orthonormalize(residuals.view(), |variable| 1e-10 * lengths[variable]).vectors;
    if white.nrows() < variables || variables + model.basis.nrows() > n {
        return Err(Error::Input(
            "the residuals' covariance is singular; use fewer components".into(),
        ));
    }
    let panels = Panels::of(white.t(), control)?;
    let product = PermutedProduct::new(model.basis, panels, model.groupings);
    let null = hypothesis.null_model();
    let dispersion = studentised.then(|| Dispersion::new(model, hypothesis, white.view(), control));
    let dispersion = dispersion.transpose()?;
    let workspace = || (product.workspace(), dispersion.as_ref().map(|x| x.product.workspace()));
    let evaluate = |draw: &Draw, (own, other): &mut (_, Option<Workspace>), out: &mut [f64]| {
        let effects = product.of(draw, own);
        if let Some((dispersion, workspace)) = dispersion.as_ref().zip(other.as_mut()) {
            let fitted = matmul(null, effects.view());
            out[4..].copy_from_slice(&dispersion.of(draw, fitted.view(), workspace)?);
        }
        add_statistics(eigenvalues(effects.view(), hypothesis.term())?, out);
        Ok(())
    };
    run_each(schedule, draws, if studentised { 6 } else { 4 }, workspace, evaluate, control)
}
