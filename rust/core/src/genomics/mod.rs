//! Relationship matrices, and the posterior of a GBLUP.
//!
//! The model, and its fit by REML, are in [`crate::model::solver::spectral`].

mod density;
mod directions;
mod hamiltonian;
mod hard_calls;
mod pedigree;
mod relationship;
mod sampler;
mod unknowns;

pub use density::{InverseWishart, Prior};
pub use directions::direction_means;
pub use pedigree::pedigree_relationship;
pub use relationship::{Added, Counts, Markers, add_markers, mirror, select_lines};
pub use sampler::sample;
