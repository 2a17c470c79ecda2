//! Null distributions of phylogenetic signal and of evolutionary rates.

pub mod continuous;
mod rates;
mod signal;

pub use rates::{permuted_rates, simulated_group_rates, simulated_module_rates};
pub use signal::{signal_matrices, signal_ratios};
