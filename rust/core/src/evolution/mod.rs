//! The evolution of traits along a tree: its models, their shifts, and null distributions.

pub mod continuous;
pub mod discrete;
mod rates;
pub mod shifts;
mod signal;
pub mod spread;

pub use rates::{permuted_rates, simulated_group_rates, simulated_module_rates};
pub use signal::{signal_matrices, signal_ratios};
