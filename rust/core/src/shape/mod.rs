//! Superimposition of landmarks, and the thin-plate spline.

mod average;
mod gpa;
mod matching;
mod measures;
mod medians;
mod missing;
mod outliers;
mod planar;
mod polyline;
mod resistant;
mod rotation;
mod slide;
mod spline;
mod weighted;

pub use average::mean_specimens;
pub use gpa::{GpaOptions, Superimposition, align_to, gpa, mirrored_specimens};
pub use matching::{Matched, Mirrors, Path, match_curves};
pub use measures::landmark_distances;
pub use missing::{Mirroring, estimate_by_mirroring, estimate_by_regression, estimate_by_spline};
pub use outliers::{Cause, Screening, screen};
pub use polyline::{Anchored, Polyline, anchor_polyline, resample_polylines};
pub use resistant::{ResistantFit, resistant_fit, resistant_gpa};
pub use rotation::{fit_rotation, standardize};
pub use slide::{Carrier, Criterion, Passes, Slid, SlideOptions, Sliders, slide, tangent_passes};
pub use spline::{Spline, bending_energy_matrix};
pub use weighted::{Covariance, Gauge, Structure, WeightedFit, Weights, weighted_gpa};
