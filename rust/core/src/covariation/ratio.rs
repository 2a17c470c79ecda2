//! The covariance ratio (Adams 2016). A unit is a landmark, or else a single variable.

use std::f64::consts::FRAC_PI_2;
use std::ops::Range;

use ndarray::parallel::prelude::*;
use ndarray::{Array2, ArrayView2, ArrayView3, Axis, s};

use super::real::{Real, lower_gram};
use super::{columns, pairs, spans};
use crate::Result;
use crate::linalg::matmul;
use crate::resample::{Draw, Schedule, run_each};
use crate::runtime::{Control, vectorised};

const ANGLES: usize = 1800;
const UNITS_AT_ONCE: usize = 32;
/// With more units, their matrix of squares would be too large to keep.
const MAX_UNITS_SQUARED: usize = 4000;

/// Each pair's ratio, from the sums of squared covariances in the lower triangle of `squares`.
pub(super) fn ratios(squares: ArrayView2<'_, f64>, out: &mut [f64]) {
    for (out, (a, b)) in out.iter_mut().zip(pairs(squares.nrows())) {
        *out = (squares[[b, a]] / (squares[[a, a]].sqrt() * squares[[b, b]].sqrt())).sqrt();
    }
}

/// The sum of squared cross-products between each two units of `width` columns, variances left out.
pub(super) fn unit_squares(
    data: ArrayView2<'_, f64>,
    width: usize,
    control: &Control,
) -> Result<Array2<f64>> {
    let units = data.ncols() / width;
    let mut squares = Array2::zeros((units, units));
    let bands = squares.axis_chunks_iter_mut(Axis(0), UNITS_AT_ONCE).into_par_iter();
    bands.enumerate().try_for_each(|(number, mut band)| {
        let first = number * UNITS_AT_ONCE * width;
        let end = first + band.nrows() * width;
        let mut products = matmul(columns(data, &(first..end)).t(), columns(data, &(0..end)));
        products.slice_mut(s![.., first..]).diag_mut().fill(0.0);
        for (row, products) in products.outer_iter().enumerate() {
            let blocks = products.as_slice().expect("rows are contiguous").chunks_exact(width);
            for (sum, block) in band.row_mut(row / width).iter_mut().zip(blocks) {
                *sum += block.iter().map(|x| x * x).sum::<f64>();
            }
        }
        control.check()
    })?;
    for a in 0..units {
        for b in 0..a {
            squares[[b, a]] = squares[[a, b]];
        }
    }
    Ok(squares)
}

/// The sums of `squares` from each module to each unit, and from each module to each module.
pub(super) fn module_sums(
    squares: ArrayView2<'_, f64>,
    labels: &[usize],
    count: usize,
) -> (Array2<f64>, Array2<f64>) {
    let mut to_units = Array2::zeros((count, labels.len()));
    for (row, &label) in squares.outer_iter().zip(labels) {
        to_units.row_mut(label).zip_mut_with(&row, |sum, x| *sum += x);
    }
    let mut sums = Array2::zeros((count, count));
    for (mut sums, to_units) in sums.outer_iter_mut().zip(to_units.outer_iter()) {
        to_units.iter().zip(labels).for_each(|(x, &label)| sums[label] += x);
    }
    (to_units, sums)
}

/// Sums of squared cross-products within and between modules that stand side by side.
pub(super) struct ModuleSquares<T> {
    products: Vec<Array2<T>>,
}

/// The inner product, summed in double precision.
#[inline(always)]
fn wide_dot<T: Real>(a: &[T], b: &[T]) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        (0..8).for_each(|i| sums[i] += (a[i] * b[i]).into());
    }
    a_rest.iter().zip(b_rest).map(|(&a, &b)| (a * b).into()).chain(sums).sum()
}

/// The sum of the squares of the columns' sums of squares.
fn squared_variances<T: Real>(data: ArrayView2<'_, T>) -> f64 {
    if data.strides()[0] != 1 {
        let variances = data.fold_axis(Axis(0), 0.0, |sum, &x| sum + (x * x).into());
        return variances.dot(&variances);
    }
    data.columns().into_iter().map(|column| column.dot(&column).into().powi(2)).sum()
}

impl<T: Real> ModuleSquares<T> {
    pub fn new() -> Self {
        Self { products: Vec::new() }
    }

    fn scratch(&mut self, count: usize, size: usize) -> &mut [Array2<T>] {
        if self.products.len() != count || self.products[0].nrows() != size {
            self.products = vec![Array2::zeros((size, size)); count];
        }
        &mut self.products
    }

    /// The lower triangle of the sums, variances left out, for `dataᵀ data − expected`, where
    /// `expected` is a scale and a matrix.
    pub fn of(
        &mut self,
        data: ArrayView2<'_, T>,
        spans: &[Range<usize>],
        expected: Option<(f64, ArrayView2<'_, f64>)>,
    ) -> Array2<f64> {
        let mut squares = Array2::zeros((spans.len(), spans.len()));
        let lower = || (0..spans.len()).flat_map(|b| (0..=b).map(move |a| (b, a)));
        // Twice the lower triangle stands for the whole, and the upper one stays zero.
        if expected.is_none() && data.nrows() * 5 < data.ncols() * 4 {
            // ‖AᵀB‖² is also the inner product of AAᵀ and BBᵀ, which are smaller here.
            let grams = self.scratch(spans.len(), data.nrows());
            for (gram, span) in grams.iter_mut().zip(spans) {
                lower_gram(gram.view_mut(), columns(data, span));
                gram.diag_mut().mapv_inplace(|x| x * T::of(std::f64::consts::FRAC_1_SQRT_2));
            }
            for (b, a) in lower() {
                let [x, y] = [a, b].map(|k| grams[k].as_slice().expect("scratch is contiguous"));
                squares[[b, a]] = 2.0
                    * vectorised(
                        #[inline(always)]
                        || wide_dot(x, y),
                    );
            }
            for (a, span) in spans.iter().enumerate() {
                squares[[a, a]] =
                    (squares[[a, a]] - squared_variances(columns(data, span))).max(0.0);
            }
            return squares;
        }
        let products = &mut self.scratch(1, data.ncols())[0];
        lower_gram(products.view_mut(), data.t());
        for (b, a) in lower() {
            for i in spans[b].clone() {
                let within = spans[a].start..spans[a].end.min(i);
                let row = &mut products.row_mut(i).into_slice().expect("rows are contiguous")
                    [within.clone()];
                if let Some((scale, pattern)) = expected {
                    let terms = row.iter_mut().zip(pattern.slice(s![i, within]));
                    terms.for_each(|(x, pattern)| *x -= T::of(scale * pattern));
                }
                squares[[b, a]] += if a == b { 2.0 } else { 1.0 } * wide_dot(row, row);
            }
        }
        squares
    }
}

/// The columns of `data` gathered by module, and where each module then lies.
fn side_by_side(
    data: ArrayView2<'_, f64>,
    labels: &[usize],
    count: usize,
) -> (Array2<f64>, Vec<Range<usize>>) {
    let width = data.ncols() / labels.len();
    let mut order: Vec<usize> = (0..data.ncols()).collect();
    order.sort_by_key(|column| labels[column / width]);
    let mut widths = vec![0; count];
    labels.iter().for_each(|&label| widths[label] += width);
    (Array2::from_shape_fn(data.dim(), |(i, j)| data[[i, order[j]]]), spans(&widths))
}

pub(super) fn module_count(labels: &[usize]) -> usize {
    labels.iter().max().map_or(0, |last| last + 1)
}

/// Each pair's ratio for each of the partitions that `relabel` draws.
pub(super) fn relabelled_ratios(
    data: ArrayView2<'_, f64>,
    labels: &[usize],
    relabel: impl Fn(&Draw) -> Vec<usize> + Sync,
    schedule: &Schedule,
    range: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let (count, width) = (module_count(labels), data.ncols() / labels.len());
    let kept = labels.len() <= MAX_UNITS_SQUARED || labels.len() <= data.nrows();
    let units = kept.then(|| unit_squares(data, width, control)).transpose()?;
    let evaluate = |draw: &Draw, modules: &mut ModuleSquares<f64>, out: &mut [f64]| {
        let labels = relabel(draw);
        let squares = match &units {
            Some(units) => module_sums(units.view(), &labels, count).1,
            None => {
                let (sorted, spans) = side_by_side(data, &labels, count);
                modules.of(sorted.view(), &spans, None)
            }
        };
        ratios(squares.view(), out);
        Ok(())
    };
    run_each(schedule, range, pairs(count).count(), ModuleSquares::new, evaluate, control)
}

/// Each pair's ratio as the schedule shuffles the units' `labels`, which count from 0.
///
/// # Errors
/// Cancellation.
pub fn shuffled_ratios(
    data: ArrayView2<'_, f64>,
    labels: &[usize],
    schedule: &Schedule,
    range: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let shuffle = |draw: &Draw| draw.rows.iter().map(|&unit| labels[unit as usize]).collect();
    relabelled_ratios(data, labels, shuffle, schedule, range, control)
}

/// Each pair's ratio as the schedule resamples the specimens.
///
/// # Errors
/// Cancellation.
pub fn bootstrap_ratios(
    data: ArrayView2<'_, f64>,
    labels: &[usize],
    schedule: &Schedule,
    range: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let count = module_count(labels);
    let (data, spans) = side_by_side(data, labels, count);
    let workspace = || (Array2::zeros(data.dim()), ModuleSquares::new());
    type Workspace = (Array2<f64>, ModuleSquares<f64>);
    let evaluate = |draw: &Draw, (sample, modules): &mut Workspace, out: &mut [f64]| {
        let mut copies = ndarray::Array1::zeros(data.nrows());
        draw.rows.iter().for_each(|&row| copies[row as usize] += 1.0);
        let mean = copies.dot(&data) / data.nrows() as f64;
        // A specimen that is drawn several times enters once, with a weight.
        let drawn = data.outer_iter().zip(&copies).filter(|&(_, &copies)| copies > 0.0);
        let mut distinct = 0;
        for ((row, copies), out) in drawn.zip(sample.outer_iter_mut()) {
            let weight = f64::sqrt(*copies);
            ndarray::Zip::from(out).and(row).and(&mean).for_each(|o, x, m| *o = weight * (x - m));
            distinct += 1;
        }
        ratios(modules.of(sample.slice(s![..distinct, ..]), &spans, None).view(), out);
        Ok(())
    };
    run_each(schedule, range, pairs(count).count(), workspace, evaluate, control)
}

/// The clockwise turn in the first two dimensions, of 0°, 0.05°, ..., 89.95°, at which the mean
/// ratio is nearest its average over those turns.
///
/// Only the variances that the ratio leaves out change with the angle.
pub fn typical_angle(deviations: ArrayView3<'_, f64>, labels: &[usize]) -> f64 {
    let (n, landmarks, dimensions) = deviations.dim();
    let count = module_count(labels);
    let flat = deviations.to_shape((n, landmarks * dimensions)).expect("the size is the same");
    let (sorted, spans) = side_by_side(flat.view(), labels, count);
    let unturned = ModuleSquares::new().of(sorted.view(), &spans, None);
    // Turning by θ makes a covariance xy cos 2θ − (xx − yy)/2 sin 2θ, and it counts twice.
    let mut waves = vec![(0.0, 0.0); count];
    for (landmark, &label) in deviations.axis_iter(Axis(1)).zip(labels) {
        let (x, y) = (landmark.column(0), landmark.column(1));
        let (xy, gap) = (x.dot(&y), (x.dot(&x) - y.dot(&y)) / 2.0);
        waves[label].0 += 2.0 * (gap * gap - xy * xy);
        waves[label].1 -= 4.0 * gap * xy;
    }
    let angle = |step: usize| FRAC_PI_2 * step as f64 / ANGLES as f64;
    let (mut squares, mut each) = (unturned.clone(), vec![0.0; pairs(count).count()]);
    let mut total_at = |step| {
        let (sine, cosine) = libm::sincos(2.0 * angle(step));
        for (a, wave) in waves.iter().enumerate() {
            squares[[a, a]] = unturned[[a, a]] + sine * (wave.0 * sine + wave.1 * cosine);
        }
        ratios(squares.view(), &mut each);
        each.iter().sum()
    };
    let totals: Vec<f64> = (0..ANGLES).map(&mut total_at).collect();
    let average = totals.iter().sum::<f64>() / ANGLES as f64;
    let gap = |step: &usize| (totals[*step] - average).abs();
    angle((0..ANGLES).min_by(|a, b| gap(a).total_cmp(&gap(b))).unwrap_or(0))
}
