//! The bases of smooths, and the checks and tests of an additive model.

mod gower;
mod kernels;
mod margin;
mod neighbours;
mod radial;
mod smooth;
mod splines;
mod tail;

pub use gower::gower_distances;
pub use kernels::Kernel;
pub use margin::{DiagonalMargin, Margin};
pub use neighbours::neighbour_differences;
pub use radial::RadialBasis;
pub use smooth::Smooth;
pub use splines::{Splines, even_knots, quantile_knots};
pub use tail::weighted_tail;
