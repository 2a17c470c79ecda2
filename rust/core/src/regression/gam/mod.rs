//! Additive models, with smoothing parameters chosen by the Laplace marginal likelihood
//! (Wood 2011).
//!
//! The caller turns each smooth so that its penalties are diagonal. The exception is one factor
//! whose levels have a few coefficients each, penalised along a tree or not linked at all. Those
//! are eliminated from the tips to the root, in time linear in the number of levels.
//!
//! Coefficients are the free ones, and then those of each node of that forest in turn.

mod criterion;
mod cross;
mod design;
mod elimination;
mod fit;
mod forest;
mod laplace;
mod least_squares;
mod penalties;
mod posterior;
mod prior;
mod scan;
mod small;
mod strip;
mod traces;

pub use cross::Cross;
pub use design::{Block, Design};
pub use fit::{Fit, Model, Parameter, fit};
pub use forest::Forest;
pub use penalties::Penalties;
pub use posterior::Posterior;
pub use prior::Prior;
pub use strip::Strip;
pub use traces::Traces;
