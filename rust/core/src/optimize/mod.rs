//! Minimisation.

mod descent;
mod scalar;

pub use descent::{Minimum, minimize};
pub use scalar::minimize_scalar;
