//! The linear algebra of a model: factorise, solve, log determinant and traces.
//!
//! [`arrow`] serves fixed terms, [`spectral`] one dense covariance, and `dense` Gaussian models with
//! more effects than cells. The others implement `Solver`, on which the Laplace approximation rests.

pub mod arrow;
pub(crate) mod dense;
pub mod forest;
pub mod sparse;
pub mod spectral;

use crate::Result;
use crate::family::MEAN;

/// One value a row, for each predictor that holds latent effects, or for each pair of those.
pub(crate) type ByRow = Vec<Vec<f64>>;

/// The place of a pair of such predictors: the lower triangle, row by row.
pub(crate) fn pair_of(a: usize, b: usize) -> usize {
    a.max(b) * (a.max(b) + 1) / 2 + a.min(b)
}

/// The coefficients `u` that are integrated out. They add `M u` to the predictors, have the prior
/// precision `Q`, and the information `A = MᵀWM + Q`.
pub(crate) trait Solver {
    /// The predictors that hold latent effects, the mean's first.
    fn slots(&self) -> &[usize] {
        &[MEAN]
    }

    /// `M u`.
    fn times(&self, u: &[f64]) -> ByRow;

    /// `Mᵀ x`, less its part along any constraints.
    fn gather(&self, x: &[Vec<f64>]) -> Vec<f64>;

    /// `uᵀQu`, and `Q u` less its part along any constraints.
    fn penalise(&self, u: &[f64]) -> (f64, Vec<f64>);

    /// Factorises `A`, and tells whether it is positive definite.
    fn factor(&mut self, weights: &[Vec<f64>]) -> Result<bool>;

    /// `A⁻¹ x`.
    fn solve(&self, x: &[f64]) -> Vec<f64>;

    /// `log|A| − log|Q|`, and the diagonal of `M A⁻¹ Mᵀ`.
    fn integrate(&mut self) -> Result<(f64, ByRow)>;
}
