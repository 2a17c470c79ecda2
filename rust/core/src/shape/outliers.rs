//! Screening of specimens for errors of digitising.

use std::array::from_fn;

use ndarray::{Array2, Array3, ArrayView3, s};
use rayon::prelude::*;

use super::gpa::{GpaOptions, align_to, gpa};
use super::point::{Point, as_matrix, cross_products, dot, minus, plus, points, squared_distance};
use super::rotation::{Similarity, agreement, best_turn, standardize};
use crate::Result;
use crate::runtime::Control;

/// Squared displacement, over the landmark's median one, from which it is astray.
const ASTRAY: f64 = 50.0;
/// The same for the sum of two swapped landmarks, where the repair itself is further evidence.
const SWAPPED: f64 = 25.0;
/// A cause must leave no more than this share of the error that it is to explain.
const UNEXPLAINED: f64 = 0.25;
/// For a specimen that is an outlier anyway, this many times less evidence names the cause.
const LENIENCY: f64 = 4.0;
/// Specimens that are alike to this distance have no outliers among them.
const ROUNDING: f64 = 1e-7;
/// The worst-fitting landmarks that are tried as one of a swapped pair.
const SUSPECTS: usize = 4;
/// The specimens' worth of weight that all landmarks' variance has in that of each.
const POOLED: f64 = 5.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Mirrored,
    Swapped(usize, usize),
    Astray(usize),
}

#[derive(Debug, Clone)]
pub struct Screening {
    /// The landmark-wise median shape, at unit size.
    pub median: Array2<f64>,
    /// The specimens, superimposed on it.
    pub coords: Array3<f64>,
    /// The upper quartile of the distances from the median, plus 1.5 interquartile ranges.
    pub threshold: f64,
    pub causes: Vec<Option<Cause>>,
}

fn quantile(values: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.collect();
    let place = share * (values.len() - 1) as f64;
    let (_, &mut low, above) = values.select_nth_unstable_by(place as usize, f64::total_cmp);
    low + place.fract() * (above.iter().copied().reduce(f64::min).unwrap_or(low) - low)
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

struct Norm {
    shape: Vec<Point>,
    /// The usual squared displacement of each landmark.
    variances: Vec<f64>,
    dimensions: usize,
}

impl Norm {
    /// Each landmark's squared displacement over its usual one, fitting by all but `left_out`.
    fn surprises(&self, shape: &[Point], left_out: Option<usize>) -> Vec<f64> {
        let others = |points: &[Point]| -> Vec<Point> {
            (0..points.len()).filter(|&j| Some(j) != left_out).map(|j| points[j]).collect()
        };
        let fit = Similarity::fit(&others(shape), &others(&self.shape), self.dimensions);
        let surprise =
            |j: usize| squared_distance(fit.apply(shape[j]), self.shape[j]) / self.variances[j];
        (0..shape.len()).map(surprise).collect()
    }

    /// Swapping two landmarks, or leaving one out, changes the cross-products by one outer product.
    fn diagnose(&self, shape: &[Point], leniency: f64) -> Option<Cause> {
        let (p, products) = (shape.len(), cross_products(shape, &self.shape));
        let fit_without = |factor: f64, x: Point, m: Point| {
            let changed = from_fn(|i| plus(products[i], -factor * x[i], m));
            agreement(&best_turn(&changed, self.dimensions), &changed)
        };
        let unexplained = UNEXPLAINED * leniency.sqrt();
        let before = self.surprises(shape, None);
        let mut suspects: Vec<usize> = (0..p).collect();
        suspects.sort_by(|&a, &b| before[b].total_cmp(&before[a]));

        let swaps =
            suspects.iter().take(SUSPECTS).filter(|&&a| 2.0 * before[a] > SWAPPED / leniency);
        let swaps =
            swaps.flat_map(|&a| (0..p).filter(move |&b| b != a).map(move |b| (a.min(b), a.max(b))));
        let fits = swaps.map(|(a, b)| {
            (fit_without(1.0, minus(shape[a], shape[b]), minus(self.shape[a], self.shape[b])), a, b)
        });
        if let Some((_, a, b)) = fits.max_by(|a, b| a.0.total_cmp(&b.0)) {
            let mut swapped = shape.to_vec();
            swapped.swap(a, b);
            let after = self.surprises(&swapped, None);
            let error = |of: &[f64]| of[a] * self.variances[a] + of[b] * self.variances[b];
            let both_gain = after[a] < before[a] && after[b] < before[b];
            if before[a] + before[b] > SWAPPED / leniency
                && both_gain
                && error(&after) < unexplained * error(&before)
            {
                return Some(Cause::Swapped(a, b));
            }
        }

        let factor = p as f64 / (p - 1) as f64;
        let fits = (0..p).map(|j| {
            let [x, m] = [shape[j], self.shape[j]];
            let squares = (1.0 - factor * dot(x, x)) * (1.0 - factor * dot(m, m));
            (fit_without(factor, x, m) / squares.max(1e-30).sqrt(), j)
        });
        // A wild landmark spoils the fit of all; a slight one shows only against its own variance.
        let wild = fits.max_by(|a, b| a.0.total_cmp(&b.0))?.1;
        [wild, suspects[0]].into_iter().find_map(|j| {
            let mut rest = self.surprises(shape, Some(j));
            let own = rest.swap_remove(j);
            (own > ASTRAY / leniency && rest.iter().all(|&x| x < unexplained * own))
                .then_some(Cause::Astray(j))
        })
    }
}

/// Compare each specimen with the median shape, and look for one error that explains the difference.
///
/// # Errors
/// As [`gpa`].
pub fn screen(coords: ArrayView3<'_, f64>, control: &Control) -> Result<Screening> {
    let options = GpaOptions { project: false, ..Default::default() };
    let mut fit = gpa(coords, options, control)?;
    let (mirrored, (n, p, k)) = (fit.mirrored.clone(), coords.dim());
    let mut upright = coords.to_owned();
    if !mirrored.is_empty() {
        mirrored.iter().for_each(|&i| upright.slice_mut(s![i, .., 0]).mapv_inplace(|x| -x));
        fit = gpa(upright.view(), options, control)?;
    }
    for _ in 0..3 {
        let middle =
            |(j, a): (usize, usize)| median(fit.coords.slice(s![.., j, a]).iter().copied());
        let shape = standardize(Array2::from_shape_fn((p, k), middle).view()).0;
        fit = align_to(upright.view(), shape.view(), false, control)?;
    }
    let (shape, specimens): (_, Vec<_>) =
        (points(fit.reference.view()), fit.coords.outer_iter().map(points).collect());
    let own: Vec<f64> = (0..p)
        .map(|j| median(specimens.iter().map(|x| squared_distance(x[j], shape[j]))))
        .collect();
    let pooled = (own.iter().sum::<f64>() / p as f64).max(1e-16);
    let variances =
        own.iter().map(|x| (n as f64 * x + POOLED * pooled) / (n as f64 + POOLED)).collect();
    let distance = |x: &Vec<Point>| {
        x.iter().zip(&shape).map(|(&x, &m)| squared_distance(x, m)).sum::<f64>().sqrt()
    };
    let distances: Vec<f64> = specimens.iter().map(distance).collect();
    let [lower, upper] = [0.25, 0.75].map(|share| quantile(distances.iter().copied(), share));
    let threshold = (upper + 1.5 * (upper - lower)).max(ROUNDING);
    let norm = Norm { shape, variances, dimensions: k };
    let causes = specimens.par_iter().enumerate().map(|(i, shape)| {
        control.check()?;
        let leniency = if distances[i] > threshold { LENIENCY } else { 1.0 };
        let found = || (p > k + 1).then(|| norm.diagnose(shape, leniency)).flatten();
        Ok(if mirrored.binary_search(&i).is_ok() { Some(Cause::Mirrored) } else { found() })
    });
    let causes = causes.collect::<Result<_>>()?;
    let coords = align_to(coords, fit.reference.view(), false, control)?.coords;
    Ok(Screening { median: as_matrix(&norm.shape, k), coords, threshold, causes })
}
