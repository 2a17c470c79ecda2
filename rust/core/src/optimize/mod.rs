//! Minimisation: in one variable, by Newton steps for tens of parameters, and by [`descent`] for
//! more.

pub mod descent;
mod fixed_point;
mod newton;
mod scalar;

pub use fixed_point::accelerate;
pub use newton::{Minimum, Objective, Search, hessian, minimize};
pub use scalar::{crossing, minimize_scalar};

pub(crate) use crate::linalg::small::solve_positive;
