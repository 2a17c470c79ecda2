//! Integration and modularity.
//!
//! Data are centred, with one row a specimen. Pairs of modules run 0-1, 0-2, ..., 1-2, ...

mod between;
mod block;
mod composite;
mod covariance;
mod decay;
mod krylov;
mod lanczos;
mod neighbours;
mod nulls;
mod partitions;
mod pls;
mod ratio;
mod real;
mod shrinkage;
mod solver;
mod spatial;
mod vecchia;

pub use between::between_eigenpairs;
pub use covariance::{Covariance, Parameters};
pub use decay::Layout;
pub use neighbours::neighbourhoods;
pub use nulls::{Measure, Module, NullModel, Statistic, simulate};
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

fn columns<'a, T>(mut data: ArrayView2<'a, T>, span: &Range<usize>) -> ArrayView2<'a, T> {
    data.slice_axis_inplace(Axis(1), Slice::from(span.clone()));
    data
}
