//! Gower's distance among species, for traits of mixed types.

use ndarray::ArrayView2;
use rayon::prelude::*;

use crate::Result;
use crate::runtime::{Control, memory, vectorised};

/// For each pair of rows, in condensed order, the mean difference over the columns that both have.
///
/// A column counts as a share of its range or, where that is zero, as a match or a mismatch. A
/// missing cell is NaN, and so is the distance of a pair with nothing in common.
///
/// # Errors
/// Cancellation.
pub fn gower_distances(
    traits: ArrayView2<'_, f64>,
    ranges: &[f64],
    control: &Control,
) -> Result<Vec<f64>> {
    let n = traits.nrows();
    let columns: Vec<Vec<f64>> = traits.columns().into_iter().map(|x| x.to_vec()).collect();
    memory::require(&[n, n / 2]);
    let mut out = vec![0.0; n * n.saturating_sub(1) / 2];
    let mut rest = &mut out[..];
    let rows: Vec<_> = (1..n).filter_map(|i| rest.split_off_mut(..n - i)).collect();
    rows.into_par_iter().enumerate().with_min_len(64).try_for_each(|(i, totals)| {
        let mut counts = vec![0.0; totals.len()];
        vectorised(
            #[inline(always)]
            || {
                for (column, &range) in columns.iter().zip(ranges) {
                    let (own, sums) = (column[i], totals.iter_mut().zip(&mut counts));
                    for ((total, count), other) in sums.zip(&column[i + 1..]) {
                        let gap = (own - other).abs();
                        *total += if gap > 0.0 { (gap / range).min(1.0) } else { 0.0 };
                        *count += if gap.is_nan() { 0.0 } else { 1.0 };
                    }
                }
                totals.iter_mut().zip(&counts).for_each(|(total, count)| *total /= count);
            },
        );
        control.check()
    })?;
    Ok(out)
}
