//! How species spread through a morphospace: disparity, its course in time, and convergence.

mod convergence;
mod histories;
mod samples;
mod through_time;

pub use convergence::Convergence;
pub use histories::{Block, Histories};
pub use samples::{Metric, bootstrap_disparity, rarefied_disparity};
pub use through_time::disparity_curves;
