//! The correlation between the first pair of partial least squares scores.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayViewMut1, Axis, s};

use super::lanczos::leading_eigenvector;
use super::pairs;
use crate::Result;
use crate::linalg::product_into;
use crate::resample::{Draw, Schedule, run_each};
use crate::runtime::Control;

/// What the products with vectors cost in all, in passes of a matrix product over as many entries.
const SEARCH_COST: usize = 180;

fn multiply(out: ArrayViewMut1<'_, f64>, matrix: ArrayView2<'_, f64>, vector: ArrayView1<'_, f64>) {
    product_into(out.insert_axis(Axis(1)), matrix, vector.insert_axis(Axis(1)));
}

fn times(matrix: ArrayView2<'_, f64>, vector: ArrayView1<'_, f64>) -> Array1<f64> {
    let mut out = Array1::zeros(matrix.nrows());
    multiply(out.view_mut(), matrix, vector);
    out
}

/// The leading singular value of `xᵀy − expected`, over the lengths of its two sets of scores.
///
/// `cross` is scratch memory, which grows as needed.
pub(super) fn correlation(
    x: ArrayView2<'_, f64>,
    y: ArrayView2<'_, f64>,
    expected: Option<ArrayView2<'_, f64>>,
    cross: &mut Array2<f64>,
) -> f64 {
    let (n, p, q) = (x.nrows(), x.ncols(), y.ncols());
    if q > p {
        return correlation(y.view(), x.view(), expected.as_ref().map(|e| e.t()), cross);
    }
    let (left, right);
    if expected.is_none() && SEARCH_COST * n * (p + q) < p * q * (n + SEARCH_COST) {
        let across = |v: ArrayView1<'_, f64>| times(x.t(), times(y, v).view());
        right = leading_eigenvector(q, |v, out| {
            multiply(out, y.t(), times(x, across(v).view()).view());
        });
        left = across(right.view());
    } else {
        if cross.nrows() < p || cross.ncols() < q {
            *cross = Array2::zeros((p.max(cross.nrows()), q.max(cross.ncols())));
        }
        let mut cross = cross.slice_mut(s![..p, ..q]);
        product_into(cross.view_mut(), x.t(), y);
        if let Some(expected) = expected {
            cross -= &expected;
        }
        let mut between = Array1::zeros(p);
        right = leading_eigenvector(q, |v, out| {
            multiply(between.view_mut(), cross.view(), v);
            multiply(out, cross.t(), between.view());
        });
        left = times(cross.view(), right.view());
    }
    let (first, second) = (times(x, left.view()), times(y, right.view()));
    let lengths = first.dot(&first).sqrt() * second.dot(&second).sqrt();
    if lengths > 0.0 { left.dot(&left) / lengths } else { 0.0 }
}

/// The correlation for each pair of blocks, with the rows of its first block rearranged.
///
/// The entries of the blocks should be of order one.
///
/// # Errors
/// Cancellation.
pub fn permuted_correlations(
    blocks: &[ArrayView2<'_, f64>],
    schedule: &Schedule,
    range: std::ops::Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let workspace = || {
        let moved = blocks[..blocks.len() - 1].iter().map(|block| Array2::zeros(block.dim()));
        (moved.collect(), Array2::zeros((0, 0)))
    };
    type Workspace = (Vec<Array2<f64>>, Array2<f64>);
    let evaluate = |draw: &Draw, (moved, cross): &mut Workspace, out: &mut [f64]| {
        for (moved, block) in moved.iter_mut().zip(blocks) {
            for (mut row, &from) in moved.outer_iter_mut().zip(&draw.rows) {
                row.assign(&block.row(from as usize));
            }
        }
        for (out, (a, b)) in out.iter_mut().zip(pairs(blocks.len())) {
            control.check()?;
            *out = correlation(moved[a].view(), blocks[b], None, cross);
        }
        Ok(())
    };
    run_each(schedule, range, pairs(blocks.len()).count(), workspace, evaluate, control)
}
