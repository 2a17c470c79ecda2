//! The leave-one-out likelihood of a covariance that is shrunk towards a multiple of the identity
//! (Clavel, Aristide and Morlon 2019), from one eigendecomposition.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2};

use super::process::LogProduct;
use crate::Result;
use crate::linalg::{dot, gram, matmul, symmetric_eigen};
use crate::optimize::minimize_scalar;

/// A row whose leverage is nearer to 1 has no residual to predict.
pub(super) const FITTED_EXACTLY: f64 = 1e-8;
/// The range of logit γ.
const LOGITS: (f64, f64) = (-20.0, 14.0);

/// The covariance `(1 − γ) EᵀE / ν + γ t I` that predicts rows best, where `t` is the mean variance.
#[derive(Debug, Clone)]
pub struct Shrinkage {
    pub gamma: f64,
    /// The mean log determinant of the covariances that leave one row out.
    pub log_determinant: f64,
    /// The sum of the rows' squared Mahalanobis lengths, each under the covariance of the others.
    pub squares: f64,
    /// Those lengths, each divided by one less its leverage.
    pub distances: Vec<f64>,
}

struct Spectrum {
    values: Array1<f64>,
    /// The squared principal scores of the rows that have a residual, and one less their leverage.
    scores: Array2<f64>,
    left: Vec<f64>,
    freedom: f64,
    variables: f64,
}

impl Spectrum {
    fn at(&self, logit: f64) -> Shrinkage {
        let gamma = 1.0 / (1.0 + (-logit).exp());
        let ridge = gamma * self.values.sum() / (self.freedom * self.variables);
        let weight = (1.0 - gamma) / (self.freedom - 1.0);
        let (mut whole, mut lost) = (LogProduct::default(), LogProduct::default());
        let shrunk = self.values.iter().map(|value| weight * value + ridge);
        let inverse: Vec<f64> =
            shrunk.inspect(|x| whole.times(x / ridge)).map(f64::recip).collect();
        let (mut squares, mut distances) = (0.0, Vec::with_capacity(self.left.len()));
        for (row, left) in self.scores.outer_iter().zip(&self.left) {
            // By Sherman and Morrison, leaving the row out multiplies the determinant by `kept`.
            let length = dot(row.to_slice().expect("rows are contiguous"), &inverse);
            let kept = (1.0 - weight * length / left).max(0.0);
            lost.times(kept);
            squares += length / kept;
            distances.push(length / (kept * left));
        }
        let log_determinant =
            self.variables * ridge.ln() + whole.log() + lost.log() / self.left.len() as f64;
        Shrinkage { gamma, log_determinant, squares, distances }
    }
}

/// Choose γ for whitened residuals of so many `variables`, which may have been rotated to fewer
/// columns. The likelihood counts `counted` rows.
///
/// # Errors
/// The residuals are not finite.
pub fn cross_validate(
    residuals: ArrayView2<'_, f64>,
    leverage: ArrayView1<'_, f64>,
    variables: usize,
    counted: f64,
) -> Result<Shrinkage> {
    let (n, width) = residuals.dim();
    let mut eigen =
        symmetric_eigen(gram(if width < n { residuals.t() } else { residuals }).view())?;
    eigen.values.mapv_inplace(|value| value.max(0.0));
    let scores = match width < n {
        true => matmul(residuals, eigen.vectors.view()).pow2(),
        false => eigen.vectors.pow2() * &eigen.values,
    };
    let rows: Vec<usize> = (0..n).filter(|&i| 1.0 - leverage[i] > FITTED_EXACTLY).collect();
    let spectrum = Spectrum {
        scores: Array2::from_shape_fn((rows.len(), scores.ncols()), |(i, k)| scores[[rows[i], k]]),
        left: rows.iter().map(|&i| 1.0 - leverage[i]).collect(),
        values: eigen.values,
        freedom: n as f64 - leverage.sum(),
        variables: variables as f64,
    };
    let deviance = |logit: f64| {
        let found = spectrum.at(logit);
        let deviance = counted * found.log_determinant + found.squares;
        if deviance.is_finite() { deviance } else { 1e100 * (1.0 + LOGITS.1 - logit) }
    };
    Ok(spectrum.at(minimize_scalar(deviance, LOGITS, 1e-6)))
}
