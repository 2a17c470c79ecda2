//! The correlation between the first pair of partial least squares scores.

use std::ops::Range;

use ndarray::{Array2, ArrayView2};

use super::block::Block;
use super::lanczos::{dot, leading_eigenvector};
use super::pairs;
use crate::Result;
use crate::linalg::aligned::padded;
use crate::resample::{Draw, Schedule, run_each};
use crate::runtime::Control;

/// What the products with vectors cost in all, in passes of a matrix product over as many entries.
const SEARCH_COST: usize = 300;

/// A block, and the order in which to take its rows.
pub(super) type Ordered<'a> = (&'a Block, &'a [u32]);

fn blank(length: usize) -> Vec<f64> {
    vec![0.0; padded(length)]
}

fn scores(block: &Block, axis: &[f64]) -> Vec<f64> {
    let mut scores = blank(block.rows);
    block.times(axis, &mut scores);
    scores
}

/// `out = xᵀy vector`, without that matrix.
fn across((x, x_rows): Ordered<'_>, (y, y_rows): Ordered<'_>, vector: &[f64], out: &mut [f64]) {
    let (scores, mut moved) = (scores(y, vector), blank(x.rows));
    x_rows.iter().zip(y_rows).for_each(|(&a, &b)| moved[a as usize] = scores[b as usize]);
    x.transposed_times(None, &mut moved, out);
}

/// The leading singular value of `xᵀy − expected`, over the lengths of its two sets of scores.
///
/// `cross` is scratch memory, which grows as needed.
pub(super) fn correlation(
    x: Ordered<'_>,
    y: Ordered<'_>,
    expected: Option<ArrayView2<'_, f64>>,
    cross: &mut Block,
) -> f64 {
    let (n, p, q) = (x.0.rows, x.0.columns, y.0.columns);
    let mut left = blank(p);
    let right;
    if expected.is_none() && SEARCH_COST * n * (p + q) < p * q * (n + SEARCH_COST / 2) {
        right = leading_eigenvector(q, |vector, out| {
            across(x, y, vector, &mut left);
            across(y, x, &left, out);
        });
        across(x, y, &right, &mut left);
    } else {
        cross.set_cross(x.0, x.1, y.0, y.1);
        if let Some(expected) = expected {
            cross.view_mut().scaled_add(-1.0, &expected);
        }
        right = leading_eigenvector(q, |v, out| cross.transposed_times(Some(v), &mut left, out));
        cross.times(&right, &mut left);
    }
    let (first, second) = (scores(x.0, &left), scores(y.0, &right));
    let lengths = dot(&first, &first).sqrt() * dot(&second, &second).sqrt();
    if lengths > 0.0 { dot(&left, &left) / lengths } else { 0.0 }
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
    range: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let blocks: Vec<Block> = blocks.iter().copied().map(Block::new).collect();
    let unmoved: Vec<u32> = (0..schedule.rows() as u32).collect();
    let evaluate = |draw: &Draw, cross: &mut Block, out: &mut [f64]| {
        for (out, (a, b)) in out.iter_mut().zip(pairs(blocks.len())) {
            control.check()?;
            *out = correlation((&blocks[a], &draw.rows), (&blocks[b], &unmoved), None, cross);
        }
        Ok(())
    };
    run_each(schedule, range, pairs(blocks.len()).count(), || Block::zeros(0, 0), evaluate, control)
}
