//! The products of a block of markers with a null model, in single precision.

use faer::Accum::{Add, Replace};
use ndarray::parallel::prelude::*;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};

use super::multiply;
use crate::runtime::{Control, memory, vectorised};
use crate::{Error, Result};

/// Markers that one thread takes at once.
const TILE: usize = 256;
/// The rows of [`Projected::summaries`].
pub const SUMMARIES: usize = 11;

/// Each matrix has one column an individual, but for `weights`.
pub struct Projection<'a> {
    /// Orthonormal rows that span the fixed effects, and so the constant.
    pub fixed: ArrayView2<'a, f32>,
    /// The first rows of `rotation`, which a marker's moments are taken without.
    pub leading: usize,
    /// Each individual's residual standard deviation, relative to the others'.
    pub spreads: &'a [f32],
    /// Some of the kinship's eigenvectors, which are orthogonal to `fixed`.
    pub rotation: ArrayView2<'a, f32>,
    pub residuals: ArrayView2<'a, f32>,
    /// For a marker's square along each eigenvector, and last for the sum of its other squares.
    pub weights: ArrayView2<'a, f32>,
    /// Close relatives, and a weight for each pair.
    pub pairs: &'a [[u32; 2]],
    pub excess: &'a [f32],
    pub ploidy: f64,
}

/// One column a marker.
pub struct Projected {
    /// The mean, the number of calls, whether any is out of range, and the sums of squares about
    /// the mean and about the fixed effects. Then, without the leading eigenvectors too: the mean
    /// of the squared spreads, weighted by the marker's squares; and the sums of the third, fourth
    /// and sixth powers of the marker times the spreads, at unit length. Last, over both orders of
    /// each pair: the weighted sum of the marker's products, and that of their squares at unit length.
    pub summaries: Array2<f64>,
    pub scores: Array2<f32>,
    pub variances: Array2<f32>,
    /// If wanted: the rotated markers or, without a rotation, their residuals.
    pub markers: Array2<f32>,
}

struct Workspace {
    values: Array2<f32>,
    rotated: Array2<f32>,
    fitted: Array2<f32>,
}

/// Fill `out` with the counts less their mean, and 0 for a missing call.
#[inline(always)]
fn centre<T: Copy + Into<f64>>(
    counts: ArrayView2<'_, T>,
    ploidy: f64,
    out: &mut [f32],
) -> [[f64; TILE]; 4] {
    let [mut means, mut called, mut outside, mut squares] = [[0.0; TILE]; 4];
    for (row, out) in counts.outer_iter().zip(out.as_chunks_mut::<TILE>().0) {
        let row = row.to_slice().expect("contiguous rows");
        for (k, &x) in row.iter().enumerate().take(TILE) {
            let x: f64 = x.into();
            means[k] += if x.is_nan() { 0.0 } else { x };
            called[k] += if x.is_nan() { 0.0 } else { 1.0 };
            outside[k] += if (x < 0.0) | (x > ploidy) { 1.0 } else { 0.0 };
            out[k] = x as f32;
        }
        out[row.len()..].fill(0.0);
    }
    (0..TILE).for_each(|k| means[k] /= called[k].max(1.0));
    for row in out.as_chunks_mut::<TILE>().0 {
        for k in 0..TILE {
            let x = if row[k].is_nan() { 0.0 } else { f64::from(row[k]) - means[k] };
            squares[k] += x * x;
            row[k] = x as f32;
        }
    }
    [means, called, outside, squares]
}

#[inline(always)]
fn sums_of_squares(values: &[f32]) -> [f64; TILE] {
    let mut sums = [0.0; TILE];
    for row in values.as_chunks::<TILE>().0 {
        (0..TILE).for_each(|k| sums[k] += f64::from(row[k] * row[k]));
    }
    sums
}

#[inline(always)]
fn moments(values: &[f32], spreads: &[f32]) -> [[f64; TILE]; 4] {
    let [mut plain, mut second, mut third, mut fourth, mut sixth] = [[0f32; TILE]; 5];
    for (row, spread) in values.as_chunks::<TILE>().0.iter().zip(spreads) {
        for k in 0..TILE {
            // Powers of rounding errors would be subnormal, and slow.
            let x = if row[k].abs() < 1e-5 { 0.0 } else { row[k] };
            let y = x * spread;
            let (square, cube) = (y * y, y * y * y);
            plain[k] += x * x;
            second[k] += square;
            third[k] += cube;
            fourth[k] += square * square;
            sixth[k] += cube * cube;
        }
    }
    let mut found = [[1.0; TILE], [0.0; TILE], [0.0; TILE], [0.0; TILE]];
    for k in (0..TILE).filter(|&k| second[k] > 0.0) {
        let length = f64::from(second[k]).sqrt();
        found[0][k] = f64::from(second[k] / plain[k]);
        found[1][k] = f64::from(third[k]) / length.powi(3);
        found[2][k] = f64::from(fourth[k]) / length.powi(4);
        found[3][k] = f64::from(sixth[k]) / length.powi(6);
    }
    found
}

#[inline(always)]
fn pair_sums(values: &[f32], pairs: &[[u32; 2]], weights: &[f32]) -> [[f64; TILE]; 2] {
    let (rows, [mut weighted, mut squared]) = (values.as_chunks::<TILE>().0, [[0f32; TILE]; 2]);
    for (pair, weight) in pairs.iter().zip(weights) {
        let [first, second] = pair.map(|row| &rows[row as usize]);
        for k in 0..TILE {
            let product = first[k] * second[k];
            weighted[k] += weight * product;
            squared[k] += product * product;
        }
    }
    let lengths = if pairs.is_empty() { [1.0; TILE] } else { sums_of_squares(values) };
    let unit = |k: usize| 2.0 * f64::from(squared[k]) / lengths[k].powi(2).max(1e-30);
    [weighted.map(|sum| 2.0 * f64::from(sum)), std::array::from_fn(unit)]
}

fn cells(matrix: &mut Array2<f32>) -> &mut [f32] {
    matrix.as_slice_mut().expect("row-major")
}

impl Projection<'_> {
    /// `counts` has one contiguous row an individual, and NaN for a missing call.
    ///
    /// # Errors
    /// The matrices are misshapen, or the work is cancelled.
    pub fn of<T: Copy + Into<f64> + Sync>(
        &self,
        counts: ArrayView2<'_, T>,
        keep: bool,
        control: &Control,
    ) -> Result<Projected> {
        let ((n, count), axes) = (counts.dim(), self.rotation.nrows());
        let widths = [self.fixed.ncols(), self.rotation.ncols(), self.residuals.ncols()];
        if widths != [n; 3]
            || self.spreads.len() != n
            || self.weights.ncols() != axes + 1
            || self.leading > axes
            || self.pairs.as_flattened().iter().any(|&row| row as usize >= n)
        {
            return Err(Error::Input("the markers and the null model differ in size".into()));
        }
        let kept = if axes > 0 { axes } else { n };
        let mut out = Projected {
            summaries: memory::zeros((SUMMARIES, count)),
            scores: Array2::zeros((self.residuals.nrows(), count)),
            variances: Array2::zeros((self.weights.nrows(), count)),
            markers: Array2::zeros((if keep { kept } else { 0 }, count)),
        };
        let tiles: Vec<_> = (counts.axis_chunks_iter(Axis(1), TILE))
            .zip(out.summaries.axis_chunks_iter_mut(Axis(1), TILE))
            .zip(out.scores.axis_chunks_iter_mut(Axis(1), TILE))
            .zip(out.variances.axis_chunks_iter_mut(Axis(1), TILE))
            .zip(out.markers.axis_chunks_iter_mut(Axis(1), TILE))
            .collect();
        let workspace = || Workspace {
            values: Array2::zeros((n, TILE)),
            rotated: Array2::zeros((axes + 1, TILE)),
            fitted: Array2::zeros((self.fixed.nrows(), TILE)),
        };
        tiles.into_par_iter().try_for_each_init(workspace, |work, tile| {
            let ((((counts, summaries), scores), variances), markers) = tile;
            self.tile(counts, work, summaries, [scores, variances, markers]);
            control.check()
        })?;
        Ok(out)
    }

    fn tile<T: Copy + Into<f64>>(
        &self,
        counts: ArrayView2<'_, T>,
        Workspace { values, rotated, fitted }: &mut Workspace,
        mut summaries: ArrayViewMut2<'_, f64>,
        [scores, variances, mut markers]: [ArrayViewMut2<'_, f32>; 3],
    ) {
        let (width, axes) = (counts.ncols(), self.rotation.nrows());
        let tallies = vectorised(
            #[inline(always)]
            || centre(counts, self.ploidy, cells(values)),
        );
        if self.fixed.nrows() > 1 {
            multiply(fitted.view_mut(), Replace, 1.0, self.fixed, values.view());
            multiply(values.view_mut(), Add, -1.0, self.fixed.t(), fitted.view());
        }
        let own = values.slice(s![.., ..width]);
        multiply(scores, Replace, 1.0, self.residuals, own);
        multiply(rotated.slice_mut(s![..axes, ..width]), Replace, 1.0, self.rotation, own);
        if !markers.is_empty() {
            markers.assign(&if axes > 0 { rotated.slice(s![..axes, ..width]) } else { own });
        }
        let (squares, explained) = vectorised(
            #[inline(always)]
            || (sums_of_squares(cells(values)), sums_of_squares(&cells(rotated)[..axes * TILE])),
        );
        if self.leading > 0 {
            let vectors = self.rotation.slice(s![..self.leading, ..]);
            let along = rotated.slice(s![..self.leading, ..width]);
            multiply(values.slice_mut(s![.., ..width]), Add, -1.0, vectors.t(), along);
        }
        let (moments, pairs) = vectorised(
            #[inline(always)]
            || {
                (
                    moments(cells(values), self.spreads),
                    pair_sums(cells(values), self.pairs, self.excess),
                )
            },
        );
        let (along, rest) = cells(rotated).split_at_mut(axes * TILE);
        along.iter_mut().for_each(|x| *x *= *x);
        (0..TILE).for_each(|k| rest[k] = (squares[k] - explained[k]).max(0.0) as f32);
        multiply(variances, Replace, 1.0, self.weights, rotated.slice(s![.., ..width]));
        let rows = tallies.iter().chain([&squares]).chain(&moments).chain(&pairs);
        for (mut out, row) in summaries.outer_iter_mut().zip(rows) {
            out.iter_mut().zip(row).for_each(|(out, x)| *out = *x);
        }
    }
}
