//! A covariance that is given as a matrix, such as a kinship.

use std::sync::{Arc, OnceLock};

use ndarray::{Array2, ArrayView2};

use super::{FLOOR, Precision, Structure};
use crate::Result;
use crate::linalg::{cholesky, gram, solve_lower, symmetric_eigen};

/// It may be singular. Only a solver that needs the inverse has it computed.
#[derive(Debug)]
pub struct Dense {
    covariance: Array2<f64>,
    precision: OnceLock<Arc<Precision>>,
}

impl Dense {
    /// `covariance` is positive semidefinite but for rounding, with a diagonal near one.
    pub fn new(covariance: Array2<f64>) -> Self {
        Self { covariance, precision: OnceLock::new() }
    }

    /// An `R` with `R Rᵀ` the inverse, and the inverse's log determinant.
    fn inverse_root(&self) -> Result<(Array2<f64>, f64)> {
        let unit = Array2::<f64>::eye(self.nodes());
        if cholesky((&self.covariance - &unit * FLOOR).view()).is_ok() {
            let lower = cholesky(self.covariance.view())?;
            let log_det = -2.0 * lower.diag().mapv(f64::ln).sum();
            return Ok((solve_lower(lower.view(), unit.view()).reversed_axes(), log_det));
        }
        let eigen = symmetric_eigen(self.covariance.view())?;
        let values = eigen.values.mapv(|value| value.max(FLOOR));
        Ok((eigen.vectors / values.mapv(f64::sqrt), -values.mapv(f64::ln).sum()))
    }
}

impl Structure for Dense {
    fn nodes(&self) -> usize {
        self.covariance.nrows()
    }

    fn precision(&self, _: &[f64]) -> Result<Arc<Precision>> {
        if let Some(known) = self.precision.get() {
            return Ok(Arc::clone(known));
        }
        let (root, log_det) = self.inverse_root()?;
        let inverse = gram(root.view());
        let lower = inverse.indexed_iter().filter(|((i, j), _)| i <= j);
        let entries = lower.map(|((j, i), &value)| (i as u32, j as u32, value)).collect();
        Ok(Arc::clone(self.precision.get_or_init(|| Arc::new(Precision { entries, log_det }))))
    }

    fn dense(&self) -> Option<ArrayView2<'_, f64>> {
        Some(self.covariance.view())
    }
}
