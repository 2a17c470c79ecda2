//! The two passes over the data: to fit, and to predict.

use ndarray::parallel::prelude::*;
use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use crate::Result;
use crate::runtime::{Control, vectorised};

const COLUMNS: usize = 1024;
const ROWS: usize = 16;
const LANES: usize = 8;
/// A spread below this share of a feature's size is rounding.
const ROUNDING: f64 = 1e-15;

/// One row a feature. The classes' figures are in standard deviations from the feature's mean.
#[derive(Debug, Clone)]
pub struct Moments {
    pub center: Array1<f64>,
    /// The standard deviation: zero for a constant, and NaN if a value is not finite.
    pub scale: Array1<f64>,
    pub means: Array2<f64>,
    /// Sums of squared deviations from the class's mean.
    pub squares: Array2<f64>,
}

/// Visit the rows of a strip of columns as slices, whatever its layout.
#[inline(always)]
fn for_each_row(strip: ArrayView2<'_, f64>, mut visit: impl FnMut(usize, &[f64])) {
    let in_place = strip.ncols() == 1 || strip.strides()[1] == 1;
    // The padding keeps the copied rows from all falling in one set of the cache.
    let (width, stride) = (strip.ncols(), strip.ncols() + LANES);
    let mut copy = vec![0.0; if in_place { 0 } else { ROWS * stride }];
    for (chunk, rows) in strip.axis_chunks_iter(Axis(0), ROWS).enumerate() {
        if !in_place {
            for j in 0..width {
                (0..rows.nrows()).for_each(|i| copy[i * stride + j] = rows[[i, j]]);
            }
        }
        for (i, row) in rows.outer_iter().enumerate() {
            let own = row.to_slice().filter(|_| in_place);
            visit(chunk * ROWS + i, own.unwrap_or_else(|| &copy[i * stride..][..width]));
        }
    }
}

/// `classes` gives each row's class, and every class from 0 to the last has a row.
///
/// # Errors
/// Cancellation.
pub fn moments(data: ArrayView2<'_, f64>, classes: &[usize], control: &Control) -> Result<Moments> {
    let (p, k) = (data.ncols(), classes.iter().max().map_or(0, |last| last + 1));
    let (mut counts, mut first) = (vec![0.0; k], vec![0; k]);
    for (row, &class) in classes.iter().enumerate().rev() {
        counts[class] += 1.0;
        first[class] = row;
    }
    let mut packed = Array2::zeros((p, 2 * k + 2));
    let strips = packed.axis_chunks_iter_mut(Axis(0), COLUMNS).into_par_iter();
    strips.zip(data.axis_chunks_iter(Axis(1), COLUMNS)).try_for_each(|(mut out, strip)| {
        control.check()?;
        // Deviations from one of the class's own rows cancel little, and ties give exactly zero.
        let origins = Array2::from_shape_fn((k, strip.ncols()), |(c, j)| strip[[first[c], j]]);
        let sizes = origins.fold_axis(Axis(0), 0.0, |size: &f64, x| size.max(x.abs()));
        let units = sizes.mapv(|size| if size.is_normal() { 1.0 / size } else { 1.0 }).to_vec();
        let (width, origins) = (units.len(), origins.into_raw_vec_and_offset().0);
        let (mut sums, mut squares) = (vec![0.0; k * width], vec![0.0; k * width]);
        vectorised(
            #[inline(always)]
            || {
                for_each_row(
                    strip,
                    #[inline(always)]
                    |i, row| {
                        let at = classes[i] * width..(classes[i] + 1) * width;
                        let totals = sums[at.clone()].iter_mut().zip(&mut squares[at.clone()]);
                        let values = row.iter().zip(&origins[at]).zip(&units);
                        for ((sum, square), ((x, origin), unit)) in totals.zip(values) {
                            let deviation = (x - origin) * unit;
                            *sum += deviation;
                            *square += deviation * deviation;
                        }
                    },
                );
            },
        );
        for (j, mut feature) in out.outer_iter_mut().enumerate() {
            let feature = feature.as_slice_mut().expect("the row is contiguous");
            for (c, count) in counts.iter().enumerate() {
                let at = c * width + j;
                let shift = sums[at] / count;
                feature[c] = (origins[at] - origins[j]) * units[j] + shift;
                feature[k + c] = squares[at] - sums[at] * shift;
            }
            let (mean, spread) = standardise(&mut feature[..2 * k], &counts);
            feature[2 * k] = origins[j] + mean / units[j];
            feature[2 * k + 1] = spread / units[j];
        }
        Ok(())
    })?;
    Ok(Moments {
        center: packed.column(2 * k).to_owned(),
        scale: packed.column(2 * k + 1).to_owned(),
        means: packed.slice(s![.., ..k]).to_owned(),
        squares: packed.slice(s![.., k..2 * k]).to_owned(),
    })
}

/// Rescale the classes' means and sums of squares, and give the overall mean and spread.
fn standardise(feature: &mut [f64], counts: &[f64]) -> (f64, f64) {
    let (means, squares) = feature.split_at_mut(counts.len());
    let n: f64 = counts.iter().sum();
    let mean = means.iter().zip(counts).map(|(m, count)| m * count).sum::<f64>() / n;
    let between: f64 = means.iter().zip(counts).map(|(m, count)| count * (m - mean).powi(2)).sum();
    let spread = ((between + squares.iter().sum::<f64>()) / (n - 1.0)).sqrt();
    let unit = if spread > ROUNDING { 1.0 / spread } else { 0.0 };
    means.iter_mut().for_each(|m| *m = (*m - mean) * unit);
    squares.iter_mut().for_each(|square| *square = square.max(0.0) * unit * unit);
    (mean, if spread.is_finite() { spread * f64::from(unit > 0.0) } else { f64::NAN })
}

/// `Σⱼ ((xᵢⱼ − centerₖⱼ) rootₖⱼ)²` for each row i and class k. Both tables are row-major.
///
/// # Errors
/// Cancellation.
pub fn distances(
    data: ArrayView2<'_, f64>,
    centers: &[f64],
    roots: &[f64],
    control: &Control,
) -> Result<Array2<f64>> {
    let p = data.ncols();
    let mut out = Array2::zeros((data.nrows(), centers.len() / p));
    let chunks = out.axis_chunks_iter_mut(Axis(0), ROWS).into_par_iter();
    chunks.zip(data.axis_chunks_iter(Axis(0), ROWS)).try_for_each(|(mut out, rows)| {
        for (number, strip) in rows.axis_chunks_iter(Axis(1), COLUMNS).enumerate() {
            control.check()?;
            vectorised(
                #[inline(always)]
                || {
                    for_each_row(
                        strip,
                        #[inline(always)]
                        |i, row| {
                            for k in 0..out.ncols() {
                                let start = k * p + number * COLUMNS;
                                out[[i, k]] += distance(row, &centers[start..], &roots[start..]);
                            }
                        },
                    );
                },
            );
        }
        Ok(())
    })?;
    Ok(out)
}

#[inline(always)]
fn distance(row: &[f64], centers: &[f64], roots: &[f64]) -> f64 {
    let (whole, rest) = row.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    let tables = centers.as_chunks::<LANES>().0.iter().zip(roots.as_chunks::<LANES>().0);
    for (x, (center, root)) in whole.iter().zip(tables) {
        for lane in 0..LANES {
            sums[lane] += ((x[lane] - center[lane]) * root[lane]).powi(2);
        }
    }
    let last = rest.iter().zip(row.len() - rest.len()..);
    last.fold(sums.iter().sum(), |sum, (x, j)| sum + ((x - centers[j]) * roots[j]).powi(2))
}
