//! Screening of specimens for errors of digitising.

use std::array::from_fn;

use ndarray::{Array2, Array3, ArrayView3, s};
use rayon::prelude::*;

use super::gpa::{GpaOptions, align_to, gpa};
use super::medians::{median, median_shape, quantile};
use super::rotation::{Similarity, agreement, best_turn, standardize};
use crate::Result;
use crate::geometry::point::{
    Point, Turn, as_matrix, cross_products, dot, minus, plus, points, squared_distance,
};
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

struct Norm {
    shape: Vec<Point>,
    /// The usual squared displacement of each landmark.
    variances: Vec<f64>,
    dimensions: usize,
}

/// One specimen under examination.
struct Case<'a> {
    shape: &'a [Point],
    products: Turn,
    /// Each landmark's surprise as it stands, and the landmarks from the most surprising.
    before: Vec<f64>,
    worst: Vec<usize>,
    leniency: f64,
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

    /// The inner product with the norm at the best rotation, once `products` lose `factor xᵀm`.
    ///
    /// That is all that swapping two landmarks, or leaving one out, does to them.
    fn fit_without(&self, products: &Turn, factor: f64, x: Point, m: Point) -> f64 {
        let changed = from_fn(|i| plus(products[i], -factor * x[i], m));
        agreement(&best_turn(&changed, self.dimensions), &changed)
    }

    /// The swap that repairs the specimen, if one does, and the surprise that it leaves.
    fn swap(&self, case: &Case<'_>) -> Option<(Cause, f64)> {
        let Case { shape, products, before, worst, leniency } = case;
        let suspects =
            worst.iter().take(SUSPECTS).filter(|&&a| 2.0 * before[a] > SWAPPED / leniency);
        let pairs = suspects.flat_map(|&a| {
            (0..shape.len()).filter(move |&b| b != a).map(move |b| (a.min(b), a.max(b)))
        });
        let fits = pairs.map(|(a, b)| {
            let [x, m] = [*shape, &self.shape].map(|points| minus(points[a], points[b]));
            (self.fit_without(products, 1.0, x, m), a, b)
        });
        let (_, a, b) = fits.max_by(|a, b| a.0.total_cmp(&b.0))?;
        let mut swapped = shape.to_vec();
        swapped.swap(a, b);
        let after = self.surprises(&swapped, None);
        let error = |of: &[f64]| of[a] * self.variances[a] + of[b] * self.variances[b];
        let repairs = before[a] + before[b] > SWAPPED / leniency
            && [a, b].iter().all(|&j| after[j] < before[j])
            && error(&after) < UNEXPLAINED * leniency.sqrt() * error(before);
        repairs.then(|| (Cause::Swapped(a, b), after.iter().sum()))
    }

    /// The landmark that alone is out of place, if one is, and the surprise of the others.
    fn astray(&self, case: &Case<'_>) -> Option<(Cause, f64)> {
        let Case { shape, products, worst, leniency, .. } = case;
        let factor = shape.len() as f64 / (shape.len() - 1) as f64;
        let fits = shape.iter().zip(&self.shape).map(|(&x, &m)| {
            let squares = (1.0 - factor * dot(x, x)) * (1.0 - factor * dot(m, m));
            self.fit_without(products, factor, x, m) / squares.max(1e-30).sqrt()
        });
        // A wild landmark spoils the fit of all; a slight one shows only against its own variance.
        let wild = fits.enumerate().max_by(|a, b| a.1.total_cmp(&b.1))?.0;
        [wild, worst[0]].into_iter().find_map(|j| {
            let mut rest = self.surprises(shape, Some(j));
            let own = rest.swap_remove(j);
            let alone = rest.iter().all(|&x| x < UNEXPLAINED * leniency.sqrt() * own);
            (own > ASTRAY / leniency && alone).then(|| (Cause::Astray(j), rest.iter().sum()))
        })
    }

    fn diagnose(&self, shape: &[Point], leniency: f64) -> Option<Cause> {
        let (products, before) = (cross_products(shape, &self.shape), self.surprises(shape, None));
        let mut worst: Vec<usize> = (0..shape.len()).collect();
        worst.sort_by(|&a, &b| before[b].total_cmp(&before[a]));
        let case = Case { shape, products, before, worst, leniency };
        let causes = self.swap(&case).into_iter().chain(self.astray(&case));
        causes.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(cause, _)| cause)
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
        let shape = standardize(median_shape(fit.coords.view()).view()).0;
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
