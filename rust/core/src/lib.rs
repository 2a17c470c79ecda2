//! The mathematics of phenokit: statistics for high-dimensional phenotypes.
//!
//! Rows are specimens, and coordinates are `(specimens, landmarks, dimensions)`. Parallel work runs
//! on the current rayon pool, and no result depends on that pool's size.
//!
//! Long calls take a [`runtime::Control`], through which another thread can follow or cancel them.
//! Bad input gives an [`Error`].
//!
//! # Example
//!
//! `cargo run --release --example align_and_test` aligns shapes with [`shape::gpa`], and tests them
//! with [`rrpp::anova`]:
//!
//! ```no_run
#![doc = include_str!("../examples/align_and_test.rs")]
//! ```

pub mod additive;
pub mod covariation;
pub mod discriminant;
mod error;
pub mod evolution;
pub mod family;
pub mod genomics;
pub mod geometry;
pub mod io;
pub mod latent;
pub mod linalg;
pub mod model;
pub mod network;
pub mod optimize;
pub mod ordination;
pub mod outline;
pub mod posterior;
pub mod resample;
pub mod rrpp;
pub mod runtime;
pub mod scan;
pub mod shape;
pub mod structure;
pub mod surface;
pub mod tree;

pub use error::{Error, Result};
