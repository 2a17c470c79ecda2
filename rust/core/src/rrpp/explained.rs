//! Sums of squares for factors with so many levels that a design matrix would be the main cost.

use std::ops::Range;

use ndarray::{Array2, ArrayView2};

use super::Groupings;
use super::cells::members;
use crate::resample::{Draw, Schedule, run_each};
use crate::runtime::{Control, vectorised};
use crate::{Error, Result};

const LANES: usize = 8;

/// The squared length of a weighted sum of rows. `sum` is scratch, padded to whole lanes.
#[inline(always)]
fn squared_sum<'a>(rows: impl Iterator<Item = (f64, &'a [f64])>, sum: &mut [f64]) -> f64 {
    sum.fill(0.0);
    for (weight, row) in rows {
        sum.iter_mut().zip(row).for_each(|(sum, x)| *sum += weight * x);
    }
    let mut squares = [0.0; LANES];
    for chunk in sum.as_chunks::<LANES>().0 {
        squares.iter_mut().zip(chunk).for_each(|(square, x)| *square += x * x);
    }
    squares.iter().sum()
}

/// In each draw, the sum of squares about zero that each grouping's means explain, and then that
/// which each unit-length row of `vectors` explains.
///
/// # Errors
/// The inputs differ in their number of rows, or the work is cancelled.
pub fn explained(
    values: ArrayView2<'_, f64>,
    groupings: Groupings<'_>,
    vectors: ArrayView2<'_, f64>,
    schedule: &Schedule,
    draws: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let (n, p) = values.dim();
    if [groupings.ncols(), vectors.ncols(), schedule.rows()] != [n; 3] {
        return Err(Error::Input("the values and their design differ in their rows".into()));
    }
    let values = values.as_standard_layout();
    let values = values.as_slice().expect("the layout is standard");
    let groupings: Vec<_> =
        groupings.outer_iter().map(|codes| members(n, |row| codes[row])).collect();
    let evaluate = |draw: &Draw, sum: &mut Vec<f64>, out: &mut [f64]| {
        let row = |i: usize| &values[draw.rows[i] as usize * p..][..p];
        let (by_grouping, by_vector) = out.split_at_mut(groupings.len());
        vectorised(
            #[inline(always)]
            || {
                for (out, groups) in by_grouping.iter_mut().zip(&groupings) {
                    *out = 0.0;
                    for group in groups {
                        let rows = group.iter().map(|&i| (1.0, row(i)));
                        *out += squared_sum(rows, sum) / group.len() as f64;
                    }
                }
                for (out, vector) in by_vector.iter_mut().zip(vectors.outer_iter()) {
                    *out = squared_sum((0..n).map(|i| (vector[i], row(i))), sum);
                }
            },
        );
        Ok(())
    };
    let (width, scratch) = (groupings.len() + vectors.nrows(), p.next_multiple_of(LANES));
    run_each(schedule, draws, width, || vec![0.0; scratch], evaluate, control)
}
