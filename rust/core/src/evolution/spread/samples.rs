//! The disparity of one group, in bootstrap samples and in subsamples.

use std::ops::Range;

use ndarray::{Array2, ArrayView2};

use crate::Result;
use crate::linalg::dot;
use crate::linalg::small::add_scaled;
use crate::resample::{Draw, Schedule, run_each};
use crate::runtime::Control;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Metric {
    /// The sum of variances, which is the mean over pairs of half their squared distance.
    Variance,
    /// The mean over pairs of an entry in a square matrix, which is given in place of the data.
    Pairs,
    /// The sum of ranges.
    Range,
}

/// For each bootstrap sample, the mean over its pairs and the jackknife's standard error.
///
/// A row is never paired with a copy of itself, which would bias the mean by far more than its
/// standard error when there are many variables. The range is no mean, and counts as the variance.
///
/// # Errors
/// Cancellation.
pub fn bootstrap_disparity(
    values: ArrayView2<'_, f64>,
    metric: Metric,
    schedule: &Schedule,
    range: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let (values, n) = (values.as_standard_layout(), values.nrows() as f64);
    let rows: Vec<&[f64]> = values.as_slice().unwrap_or_default().chunks(values.ncols()).collect();
    let squares: Vec<f64> = rows.iter().map(|row| dot(row, row)).collect();
    let estimate = |draw: &Draw, (): &mut (), out: &mut [f64]| {
        let (mut counts, mut sum) = (vec![0.0; rows.len()], vec![0.0; values.ncols()]);
        draw.rows.iter().for_each(|&row| counts[row as usize] += 1.0);
        let drawn: Vec<usize> = (0..rows.len()).filter(|&i| counts[i] > 0.0).collect();
        drawn.iter().for_each(|&i| add_scaled(&mut sum, counts[i], rows[i]));
        let all_squares = dot(&counts, &squares);
        let with_others = |&i: &usize| match metric {
            Metric::Pairs => (counts[i], sum[i]),
            _ => (counts[i], (n * squares[i] + all_squares) / 2.0 - dot(rows[i], &sum)),
        };
        let sums: Vec<(f64, f64)> = drawn.iter().map(with_others).collect();
        let (total, pairs) =
            (sums.iter().map(|(w, x)| w * x).sum::<f64>(), n * n - dot(&counts, &counts));
        out[0] = total / pairs;
        let change = |&(w, x): &(f64, f64)| {
            w * ((total - 2.0 * x) / (pairs - 2.0 * (n - w)) - out[0]).powi(2)
        };
        out[1] = (sums.iter().map(change).sum::<f64>() * (n - 1.0) / n).sqrt();
        Ok(())
    };
    run_each(schedule, range, 2, || (), estimate, control)
}

/// For each permutation, the disparity of its first `sizes` rows. These ascend from 2 or more.
///
/// # Errors
/// Cancellation.
pub fn rarefied_disparity(
    values: ArrayView2<'_, f64>,
    metric: Metric,
    sizes: &[usize],
    schedule: &Schedule,
    range: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let (values, width) = (values.as_standard_layout(), values.ncols());
    let rows: Vec<&[f64]> = values.as_slice().unwrap_or_default().chunks(width).collect();
    let curve = |draw: &Draw, (): &mut (), out: &mut [f64]| {
        let (mut low, mut high) = (vec![f64::INFINITY; width], vec![f64::NEG_INFINITY; width]);
        let (mut sum, mut total, mut taken) = (vec![0.0; width], 0.0, 0);
        for (out, &size) in out.iter_mut().zip(sizes) {
            for &i in &draw.rows[std::mem::replace(&mut taken, size)..size] {
                let row = rows[i as usize];
                match metric {
                    Metric::Variance => total += dot(row, row),
                    Metric::Pairs => total += 2.0 * sum[i as usize],
                    Metric::Range => {
                        low.iter_mut().zip(row).for_each(|(low, x)| *low = low.min(*x));
                        high.iter_mut().zip(row).for_each(|(high, x)| *high = high.max(*x));
                    }
                }
                add_scaled(&mut sum, 1.0, row);
            }
            let n = size as f64;
            *out = match metric {
                Metric::Variance => (total - dot(&sum, &sum) / n).max(0.0) / (n - 1.0),
                Metric::Pairs => total / (n * (n - 1.0)),
                Metric::Range => high.iter().zip(&low).map(|(high, low)| high - low).sum(),
            };
        }
        Ok(())
    };
    run_each(schedule, range, sizes.len(), || (), curve, control)
}
