//! The mathematics of phenokit: statistics for high-dimensional phenotypes.
//!
//! Rows are specimens, and coordinates are `(specimens, landmarks, dimensions)`. Parallel work runs
//! on the current rayon pool, and no result depends on that pool's size.

pub mod covariation;
pub mod discriminant;
mod error;
pub mod family;
pub mod io;
pub mod linalg;
pub mod mixed;
pub mod optimize;
pub mod ordination;
pub mod phylo;
pub mod posterior;
pub mod regression;
pub mod resample;
pub mod rrpp;
pub mod runtime;
pub mod shape;
pub mod tree;
pub mod whiten;

pub use error::{Error, Result};
