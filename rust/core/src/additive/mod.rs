//! The bases of smooths, and the checks and tests of an additive model.

mod gower;
mod neighbours;
mod splines;
mod tail;
mod thin_plate;

pub use gower::gower_distances;
pub use neighbours::neighbour_differences;
pub use splines::b_splines;
pub use tail::weighted_tail;
pub use thin_plate::Radial;
