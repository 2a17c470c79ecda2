//! Every regression model: one specification, and solvers that are chosen from it.
//!
//! A [`Model`] has a family, a [`Design`] for each of its predictors, any [`RandomEffects`], and
//! any [`Penalties`] on the mean's coefficients. [`fit`] integrates the random and penalised
//! coefficients out by Laplace's approximation, and maximises what is left.
//!
//! | The model has | Solver | Search |
//! | --- | --- | --- |
//! | Fixed terms alone | Arrow | The mode |
//! | Random terms, and Gaussian noise | Sparse; spectral for one dense term; dense for few cells | Average information |
//! | Gaussian noise that is correlated | Sparse, on whitened cross-products | Average information |
//! | Random terms otherwise, with any smooths | Sparse | Quasi-Newton |
//! | Smooths alone | Forest | Newton, with the exact Hessian |
//!
//! # Example
//!
//! ```no_run
#![doc = include_str!("../../examples/fit_models.rs")]
//! ```

mod conditional;
mod design;
mod edge;
mod factors;
pub mod gaussian;
mod laplace;
mod marginal;
mod mode;
mod quadrature;
pub mod smoothing;
pub mod solver;
mod specification;
mod strip;
mod term;

#[cfg(test)]
mod tests;

pub use conditional::Conditional;
pub use design::{Block, Design};
pub use solver::arrow::null_space;
pub use solver::forest::{Forest, Penalties};
pub use specification::{Fit, Model, NullVector, Smoothness, Start, fit};
pub use strip::Strip;
pub use term::{RandomEffects, SINGULAR, Term};
