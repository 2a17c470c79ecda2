//! Closed outlines in the plane: tracing them in images, and elliptic Fourier analysis.

mod fourier;
mod normalize;
mod pixels;
mod trace;

pub use fourier::{Series, elliptic_fourier};
pub use normalize::{LEADING, Normalization, Normalized, normalize};
pub use trace::{Silhouette, Traced, tone_counts};
