//! Superimposition of landmarks, and the thin-plate spline.

mod gpa;
mod planar;
mod polyline;
mod rotation;
mod spline;

pub use gpa::{GpaOptions, Superimposition, align_to, gpa, mirrored_specimens};
pub use polyline::{Polyline, resample_polylines};
pub use rotation::{fit_rotation, mean_shape, standardize};
pub use spline::{Spline, bending_energy_matrix};
