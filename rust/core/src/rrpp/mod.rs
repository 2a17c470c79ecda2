//! Linear models of many variables, tested by permuting the residuals of a null model.
//!
//! A fit is kept as an orthonormal basis `Q` of the design, effects `QᵀY` and residuals `E`. Every
//! smaller model is then a subspace in the coordinates of `Q`, and refitting to permuted data needs
//! only one product, `QᵀΠE`. Whitening, if any, comes before all this.
//!
//! The tests here take the rows to be alike in dispersion. Those of [`studentised`] do not.

mod anova;
mod cells;
mod distances;
mod explained;
mod kernel;
mod manova;
mod model;
mod narrow;
mod norms;
mod operator;
mod panels;
mod penalised;
mod plan;
mod products;
mod refit;
pub mod studentised;
mod sweep;
mod trajectory;

pub use anova::anova;
pub use cells::Groupings;
pub use distances::principal_coordinates;
pub use explained::{explained, explained_roots};
pub use manova::manova;
pub use model::{Fit, Hypothesis, Model, least_squares, span};
pub use penalised::{RowPrecision, penalised_manova};
pub use products::quadratic_forms;
pub use refit::{Measure, Vectors, refit};
