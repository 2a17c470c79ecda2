//! The one driver of every permutation test, bootstrap and simulated null.
//!
//! A [`Schedule`] numbers the draws: draw 0 is the observed arrangement, and draw `i` depends on
//! the seed and `i` alone. [`run`] evaluates a [`Statistic`] on a range of them.

mod driver;
mod envelope;
mod r_stream;
mod schedule;
mod summary;

pub use driver::{MAX_VALUES, Statistic, run, run_each};
pub use envelope::curve_p_values;
pub use r_stream::RStream;
pub use schedule::{Draw, Generator, Schedule, Scheme};
pub(crate) use schedule::{below, shuffle, stream};
pub use summary::{EffectSize, Transform, adjusted_p_values, effect_sizes, p_values};
