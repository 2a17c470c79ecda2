//! Markov models of a discrete character (Pagel 1994), and histories drawn from them.

mod chain;
mod fit;
mod maps;

pub use chain::{Chain, Summary};
pub use fit::RateModel;
pub use maps::Map;
