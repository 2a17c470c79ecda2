//! Models of continuous traits on a tree: their likelihoods, estimates and intervals.

mod each_trait;
mod gaps;
mod likelihood;
mod messages;
mod penalised;
mod process;
mod range;
mod search;

pub use each_trait::fit_each_trait;
pub use gaps::{Estimates, Gaps, Within};
pub use likelihood::{Criterion, Restriction, Scatter, Score};
pub use messages::{Predictions, Records};
pub use penalised::{Shrinkage, cross_validate};
pub use process::{Parameters, Process, Regimes, TipError};
pub use search::{Fit, Profile};
