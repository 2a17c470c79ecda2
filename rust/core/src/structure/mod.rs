//! The covariance among a term's levels.
//!
//! A new kind implements [`Structure`], and then works in every model. A term without one has
//! independent levels.

pub mod correlation;
mod dense;
mod pedigree;
mod phylogeny;
pub mod whiten;

use std::fmt::Debug;
use std::sync::Arc;

use ndarray::ArrayView2;

use crate::Result;

pub use dense::Dense;
pub use pedigree::{Parents, Pedigree, inbreeding, parents_first};
pub use phylogeny::{Evolution, Phylogeny};

/// Variances below this share of the mean variance are raised to it, which lets a singular
/// covariance be inverted.
const FLOOR: f64 = 1e-7;

/// An inverse covariance, or its derivative in a parameter.
#[derive(Debug, Clone)]
pub struct Precision {
    /// Row, column and value, for one triangle. Repeated entries add up.
    pub entries: Vec<(u32, u32, f64)>,
    pub log_det: f64,
}

/// A parameter of a structure, on a scale near one.
#[derive(Debug, Clone)]
pub struct Parameter {
    /// A search is run from each, since the likelihood may have several maxima.
    pub starts: Vec<f64>,
    pub bounds: (f64, f64),
}

/// A covariance whose variances are near one. Its nodes are the term's levels, and then any latent
/// ones that keep the inverse sparse.
pub trait Structure: Debug + Send + Sync {
    fn nodes(&self) -> usize;

    fn parameters(&self) -> Vec<Parameter> {
        vec![]
    }

    /// It has the same entries, in the same order, whatever the parameters.
    ///
    /// # Errors
    /// The covariance cannot be inverted.
    fn precision(&self, parameters: &[f64]) -> Result<Arc<Precision>>;

    /// The derivative of the precision in parameter `k`; by default, from central differences.
    ///
    /// # Errors
    /// As [`Structure::precision`].
    fn derivative(&self, parameters: &[f64], k: usize) -> Result<Precision> {
        let (low, high) = self.parameters()[k].bounds;
        let beside = |step: f64| {
            let mut moved = parameters.to_vec();
            moved[k] = (moved[k] + step).clamp(low, high);
            Result::Ok((moved[k], self.precision(&moved)?))
        };
        let ((from, below), (to, above)) = (beside(-1e-6)?, beside(1e-6)?);
        let pairs = above.entries.iter().zip(&below.entries);
        Ok(Precision {
            entries: pairs.map(|(a, b)| (a.0, a.1, (a.2 - b.2) / (to - from))).collect(),
            log_det: (above.log_det - below.log_det) / (to - from),
        })
    }

    /// Whether its nodes are best eliminated in their order. If not, the solver finds one.
    fn is_ordered(&self) -> bool {
        true
    }

    /// The covariance itself, if it is fixed and has no sparse inverse.
    fn dense(&self) -> Option<ArrayView2<'_, f64>> {
        None
    }
}
