//! Regression by maximum likelihood, with a linear predictor for any parameter of a family.

mod arrow;
mod basis;
mod design;
mod fit;
mod kernel;
mod sweep;

pub use design::{Coded, Design};
pub use fit::{Fit, Model, Settings, fit, null_space};
