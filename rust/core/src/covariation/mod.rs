//! Integration and modularity.
//!
//! Data are centred, with one row a specimen. Pairs of modules run 0-1, 0-2, ..., 1-2, ...

mod block;
mod lanczos;
mod nulls;
mod partitions;
mod pls;
mod ratio;
mod spatial;

pub use nulls::{Measure, NullModel, simulate};
pub use partitions::{best_partition, contiguous_ratios, partition_scores};
pub use pls::permuted_correlations;
pub use ratio::{bootstrap_ratios, shuffled_ratios, typical_angle};
pub use spatial::{Coordinates, SpatialFit, fit_spatial};

use std::ops::Range;

use ndarray::{ArrayView2, Axis, Slice};

use crate::linalg::small::pairs;

/// The columns of each module, when modules of these widths stand side by side.
fn spans(widths: &[usize]) -> Vec<Range<usize>> {
    let after = |end: &mut usize, width: &usize| Some(std::mem::replace(end, *end + width)..*end);
    widths.iter().scan(0, after).collect()
}

fn columns<'a>(mut data: ArrayView2<'a, f64>, span: &Range<usize>) -> ArrayView2<'a, f64> {
    data.slice_axis_inplace(Axis(1), Slice::from(span.clone()));
    data
}
