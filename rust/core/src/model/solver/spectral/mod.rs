//! The spectral solver, for one term whose levels have a dense covariance.
//!
//! [`fit`](crate::model::fit) rotates such a term into independent effects, if no other spoils that.
//! The rest of this module serves REML for one trait or several, with any cell missing.
//!
//! The model is `Y = XB + ZU + ZP + E`, with `vec U ~ N(0, Σu ⊗ G)`, `vec E ~ N(0, Σe ⊗ I)` and, if
//! wanted, permanent effects `vec P ~ N(0, Σp ⊗ I)`. One eigendecomposition of `G` turns the records
//! into independent contrasts. Among lines of `k` records, contrast `i` has the covariance
//! `dᵢ Σu + k Σp + Σe`; within lines it has `Σe`. A canonical transformation of the traits then makes
//! every entry independent, so the likelihood of `n` lines and `t` traits costs `O(n t²)`.
//!
//! Whatever spoils that form is an unknown with a flat prior, which is absorbed: a missing cell, the
//! mean of the records that a line lacks of `k`, or a fixed effect that varies within lines.
//! The levels of further random terms are unknowns too, with the prior `N(0, Σₖ)`.
//!
//! ```
//! use ndarray::{Array2, array};
//! use phenokit_core::model::solver::spectral::{Records, gblup};
//! use phenokit_core::runtime::Control;
//!
//! // Three families of full siblings, the last of whom has no record.
//! let related = |(i, j): (usize, usize)| f64::from(u8::from(i == j) + u8::from(i / 3 == j / 3));
//! let kinship = Array2::from_shape_fn((9, 9), related) / 2.0;
//! let height = array![[3.1], [2.2], [3.9], [4.0], [5.6], [f64::NAN], [4.4], [3.0]];
//! let intercept = Array2::ones((8, 1));
//! let records = Records {
//!     kinship: kinship.view(),
//!     lines: &[0, 1, 2, 3, 4, 5, 6, 7],
//!     design: intercept.view(),
//!     values: height.view(),
//!     traits: &["height".into()],
//!     permanent: false,
//!     terms: &[],
//! };
//! let fit = gblup(&records, &Control::default())?;
//! assert!(fit.converged && fit.predictions.means[[5, 0]] > fit.predictions.means[[0, 0]]);
//! # Ok::<(), phenokit_core::Error>(())
//! ```

mod banded;
pub(crate) mod canonical;
mod decomposition;
mod fixed;
mod likelihood;
mod limits;
mod problem;
mod quadrature;
mod reml;
pub(crate) mod rotation;
#[cfg(test)]
mod tests;

use ndarray::{Array2, ArrayView2};

pub use banded::Banded;
pub use decomposition::Decomposition;
pub use limits::{Group, Ratio, stabilised_limits};
pub use problem::Problem;
pub use reml::Reml;

use crate::model::Term;
use crate::runtime::Control;
use crate::{Error, Result};

/// One row a record.
#[derive(Debug, Clone, Copy)]
pub struct Records<'a> {
    /// `G`, which may be singular, and may have lines without records.
    pub kinship: ArrayView2<'a, f64>,
    /// Each record's row of `kinship`.
    pub lines: &'a [usize],
    /// Of full rank, though not necessarily on the records of one trait.
    pub design: ArrayView2<'a, f64>,
    /// One column a trait, with NaN where it was not recorded.
    pub values: ArrayView2<'a, f64>,
    /// The traits' names, for messages.
    pub traits: &'a [String],
    /// Whether a line's records share an effect that its relatives do not.
    pub permanent: bool,
    /// Further random terms, each with one effect a level and independent levels.
    pub terms: &'a [Term],
}

impl Records<'_> {
    /// The number of all those terms' levels.
    fn levels(&self) -> usize {
        self.terms.iter().map(|term| term.levels).sum()
    }
}

/// One column a trait. The rows are the kinship's lines, the fixed effects, and the levels of any
/// further terms.
#[derive(Debug, Clone)]
pub struct Predictions {
    pub means: Array2<f64>,
    /// Prediction error variances; NaN for a fixed effect that a trait's records do not determine.
    pub variances: Array2<f64>,
}

/// Fit by REML. For more than one use of the same records, see [`Problem`].
///
/// # Errors
/// The kinship is indefinite; or as [`Decomposition::new`] and [`Problem::new`].
pub fn gblup(records: &Records<'_>, control: &Control) -> Result<Reml> {
    let basis = Decomposition::new(records, control)?;
    let rounding = 1e-6 * (records.kinship.nrows() as f64).sqrt() * basis.unit;
    if !basis.is_definite(records.kinship, rounding) {
        return Err(Error::Input("kinship is indefinite; check its entries".into()));
    }
    Problem::new(&basis, records)?.reml(control)
}

/// The entries of a lower triangle, row by row.
pub(crate) fn lower_entries(size: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
    (0..size).flat_map(|row| (0..=row).map(move |column| (row, column)))
}
