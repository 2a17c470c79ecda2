//! The check of a basis's size: are the residuals of neighbouring rows alike?

use std::ops::Range;

use ndarray::Array2;

use crate::Result;
use crate::resample::{Draw, Schedule, run_each};
use crate::runtime::Control;

/// For each draw, and each list of pairs of rows, the mean squared difference within its pairs.
///
/// # Errors
/// Those of the driver.
pub fn neighbour_differences(
    residuals: &[f64],
    pairs: &[&[i64]],
    schedule: &Schedule,
    range: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let evaluate = |draw: &Draw, moved: &mut Vec<f64>, out: &mut [f64]| {
        moved.clear();
        moved.extend(draw.rows.iter().map(|&row| residuals[row as usize]));
        for (out, pairs) in out.iter_mut().zip(pairs) {
            let pairs = pairs.as_chunks::<2>().0;
            let squares =
                pairs.iter().map(|&[a, b]| (moved[a as usize] - moved[b as usize]).powi(2));
            *out = squares.sum::<f64>() / pairs.len() as f64;
        }
        Ok(())
    };
    run_each(schedule, range, pairs.len(), Vec::new, evaluate, control)
}
