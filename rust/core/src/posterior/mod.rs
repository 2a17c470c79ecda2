//! What all samplers share: random streams, the running of chains, and their diagnostics.

mod chains;
mod diagnostics;
mod effective;
mod random;

pub use chains::{Sampler, Sampling, run_chains};
pub use diagnostics::{SUMMARY_COLUMNS, summarise};
pub use random::Stream;
