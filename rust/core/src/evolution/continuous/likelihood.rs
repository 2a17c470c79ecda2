//! The likelihood of a linear model's whitened rows, with the traits' covariance profiled out.

use std::f64::consts::TAU;

use ndarray::{Array2, Axis, s};

use super::penalised::{FITTED_EXACTLY, cross_validate};
use crate::linalg::{add_product, cholesky, gram, matmul, orthonormalize, sum_of_squares};
use crate::{Error, Result};

/// What is assumed of the covariance among the variables.
#[derive(Debug, Clone)]
pub enum Scatter {
    /// Nothing. The columns times a matrix `B` are the variables, and `metric` is `B Bᵀ`.
    Covarying { metric: Array2<f64> },
    /// They are independent, with one variance.
    Pooled,
    /// It is shrunk towards that by cross-validation; if `standardised`, only its correlations are.
    Penalised { standardised: bool },
}

/// What the likelihood is free of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Restriction {
    /// Nothing: maximum likelihood.
    None,
    /// The design's first column. Models with different predictors stay comparable.
    Mean,
    /// The whole design: REML.
    Design,
}

#[derive(Debug, Clone)]
pub struct Criterion {
    pub scatter: Scatter,
    pub restriction: Restriction,
    /// How many variables the response has. Its columns may be a rotation of them to fewer.
    pub variables: usize,
}

#[derive(Debug, Clone, Copy)]
pub struct Score {
    /// Minus twice the log likelihood.
    pub deviance: f64,
    /// The mean variance of a variable in a whitened row.
    pub variance: f64,
    /// How many rows the likelihood counts.
    pub counted: f64,
    /// How many times more a difference of deviances varies than χ² would. Variables that covary in
    /// ways that the model lacks count too often.
    pub dispersion: f64,
    /// γ, or NaN without a penalty.
    pub shrinkage: f64,
}

/// Squared lengths that are χ² have a variance of twice their mean.
fn overdispersion(distances: &[f64]) -> f64 {
    let count = distances.len() as f64;
    let mean = distances.iter().sum::<f64>() / count;
    let variance = distances.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / (count - 1.0);
    (variance / (2.0 * mean)).max(1.0)
}

impl Criterion {
    /// The score of whitened `rows`, whose first `rank` columns are the design, given `log |C|`.
    ///
    /// # Errors
    /// The design or the residuals' covariance is singular, or nothing is left to estimate it.
    pub fn score(&self, mut rows: Array2<f64>, rank: usize, log_determinant: f64) -> Result<Score> {
        let (n, p) = (rows.nrows(), self.variables as f64);
        let singular = || Error::Input("the model leaves the likelihood undefined".into());
        if !log_determinant.is_finite() || rank == 0 || rank >= n.min(rows.ncols()) {
            return Err(singular());
        }
        let (design, mut left) = rows.multi_slice_mut((s![.., ..rank], s![.., rank..]));
        let basis = orthonormalize(design.t(), |_| 0.0).vectors;
        if basis.nrows() < rank {
            return Err(singular());
        }
        let effects = matmul(basis.view(), left.view());
        add_product(left.view_mut(), -1.0, basis.t(), effects.view());
        let freed = match self.restriction {
            Restriction::None => 0,
            Restriction::Mean => 1,
            Restriction::Design => rank,
        };
        let lengths = (0..freed).map(|j| basis.row(j).dot(&design.column(j)).abs());
        let information = 2.0 * lengths.map(f64::ln).sum::<f64>();
        let counted = (n - freed) as f64;
        let leverage = || basis.pow2().sum_axis(Axis(0));
        let (mut dispersion, mut shrinkage) = (1.0, f64::NAN);
        let (variance, scatter) = match &self.scatter {
            Scatter::Covarying { metric } => {
                let covariance = gram(left.t()) / counted;
                let lower = cholesky(covariance.view())?;
                let volume = 2.0 * lower.diag().iter().map(|x| x.ln()).sum::<f64>();
                ((covariance * metric).sum() / p, counted * (volume + p))
            }
            Scatter::Pooled => {
                let squares = left.map_axis(Axis(1), |row| row.dot(&row));
                let variance = squares.sum() / (counted * p);
                let rows = squares.iter().zip(leverage()).filter(|(_, h)| 1.0 - h > FITTED_EXACTLY);
                let distances: Vec<f64> = rows.map(|(x, h)| x / (variance * (1.0 - h))).collect();
                dispersion = overdispersion(&distances);
                (variance, counted * p * (variance.ln() + 1.0))
            }
            &Scatter::Penalised { standardised } => {
                let variance = sum_of_squares(left.view()) / ((n - rank) as f64 * p);
                let mut volume = 0.0;
                if standardised {
                    let spreads = (left.pow2().sum_axis(Axis(0)) / (n - rank) as f64).sqrt();
                    volume = 2.0 * spreads.ln().sum();
                    left /= &spreads;
                }
                let found =
                    cross_validate(left.view(), leverage().view(), self.variables, counted)?;
                (dispersion, shrinkage) = (overdispersion(&found.distances), found.gamma);
                (variance, counted * (volume + found.log_determinant) + found.squares)
            }
        };
        let deviance = scatter + p * (counted * TAU.ln() + log_determinant + information);
        let score = Score { deviance, variance, counted, dispersion, shrinkage };
        if deviance.is_finite() { Ok(score) } else { Err(singular()) }
    }
}
