//! multiDA (Romanes, Ormerod and Yang 2018): each feature weighs the partitions of the classes.
//!
//! The data are reduced once to [`Moments`]. The weighted sum of a feature's log densities over all
//! partitions is one quadratic for each class, so prediction does not depend on their number.

mod candidates;
mod lattice;
mod moments;
mod noise;
mod quadrature;
mod search;

pub use candidates::Candidates;
pub use moments::{Moments, distances, moments};
pub use noise::{Noise, VarianceRatios, variance_ratios};
pub use search::{Search, Verdicts};
