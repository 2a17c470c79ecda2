//! P and Z. Each column of `values` is one test, with the observed value in row 0.

use ndarray::{ArrayView1, ArrayView2};
use rayon::prelude::*;

use crate::Result;
use crate::optimize::minimize_scalar;
use crate::runtime::Control;

/// Values that agree this closely are taken for the same arrangement, rounded differently.
const TIE_TOLERANCE: f64 = 1e-10;

/// What makes a null distribution normal before the observed value is standardised in it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transform {
    BoxCox,
    Log,
}

/// `z` is `deviation / spread`, both on the scale of the Box-Cox transform with `lambda`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct EffectSize {
    pub z: f64,
    pub deviation: f64,
    pub spread: f64,
    pub lambda: f64,
}

fn is_undefined(values: ArrayView1<'_, f64>) -> bool {
    values.len() < 2 || values.iter().any(|x| x.is_nan())
}

fn tie_margin(values: ArrayView1<'_, f64>) -> f64 {
    // An observed value near 0 carries the rounding error of a typical one.
    let mut sizes: Vec<f64> = values.iter().map(|x| x.abs()).collect();
    let (_, median, _) = sizes.select_nth_unstable_by(values.len() / 2, f64::total_cmp);
    let margin = TIE_TOLERANCE * values[0].abs().max(*median);
    if margin.is_finite() { margin } else { 0.0 }
}

fn share_at_least(values: ArrayView1<'_, f64>, threshold: f64) -> f64 {
    values.iter().filter(|&&x| x >= threshold).count() as f64 / values.len() as f64
}

fn mean_and_deviation(values: &[f64]) -> (f64, f64) {
    let n = values.len() as f64;
    let mean = values.iter().sum::<f64>() / n;
    (mean, (values.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / n).sqrt())
}

/// The share of all values, the observed included, that reach the observed. Ties count in full.
pub fn p_values(values: ArrayView2<'_, f64>) -> Vec<f64> {
    let p = |test: ArrayView1<'_, f64>| match is_undefined(test) {
        true => f64::NAN,
        false => share_at_least(test, test[0] - tie_margin(test)),
    };
    values.columns().into_iter().map(p).collect()
}

/// P values that hold the error rate of the whole family.
///
/// Each observed value is compared with the largest in each draw, after every test has been
/// standardised, so that a noisy test does not set the bar for the precise ones.
pub fn adjusted_p_values(values: ArrayView2<'_, f64>) -> Vec<f64> {
    let mut maxima = ndarray::Array1::from_elem(values.nrows(), f64::NEG_INFINITY);
    let mut thresholds = Vec::new();
    for test in values.columns() {
        if is_undefined(test) {
            thresholds.push(f64::NAN);
            continue;
        }
        let (mean, deviation) = mean_and_deviation(&test.to_vec());
        let margin = tie_margin(test);
        if deviation <= margin {
            thresholds.push(f64::NEG_INFINITY);
            continue;
        }
        maxima.zip_mut_with(&test, |maximum, x| *maximum = maximum.max((x - mean) / deviation));
        thresholds.push((test[0] - margin - mean) / deviation);
    }
    let p = |bar: f64| if bar.is_nan() { bar } else { share_at_least(maxima.view(), bar) };
    thresholds.into_iter().map(p).collect()
}

fn box_cox(logs: &[f64], lambda: f64, out: &mut Vec<f64>) {
    out.clear();
    if lambda.abs() < 1e-9 {
        out.extend(logs);
    } else if lambda.abs() < 1e-3 {
        out.extend(logs.iter().map(|x| (lambda * x).exp_m1() / lambda));
    } else {
        out.extend(logs.iter().map(|x| ((lambda * x).exp() - 1.0) / lambda));
    }
}

fn effect_size(values: ArrayView1<'_, f64>, transform: Transform) -> EffectSize {
    let nan = f64::NAN;
    if is_undefined(values) {
        return EffectSize { z: nan, deviation: nan, spread: nan, lambda: nan };
    }
    let margin = tie_margin(values);
    if values.iter().all(|x| (x - values[0]).abs() <= margin) {
        return EffectSize { z: 0.0, deviation: 0.0, spread: 0.0, lambda: nan };
    }
    let least = values.fold(f64::INFINITY, |least, &x| least.min(x));
    let positive = |x: f64| if least <= 0.0 { x - least + 1e-4 } else { x };
    let mut logs: Vec<f64> = values.iter().map(|&x| positive(x).ln()).collect();
    let (log_scale, log_spread) = mean_and_deviation(&logs[1..]);
    logs.iter_mut().for_each(|x| *x -= log_scale);

    let mut transformed = Vec::with_capacity(logs.len());
    let mut lambda = 0.0;
    if transform == Transform::BoxCox && log_spread > TIE_TOLERANCE {
        let log_deviation = |lambda| {
            box_cox(&logs[1..], lambda, &mut transformed);
            mean_and_deviation(&transformed).1.min(f64::MAX).ln()
        };
        lambda = minimize_scalar(log_deviation, (-5.0, 5.0), 2f64.powi(-13));
    }
    let used = if lambda.abs() < 1e-3 { 0.0 } else { lambda };
    box_cox(&logs, used, &mut transformed);
    let (mean, spread) = mean_and_deviation(&transformed);
    let (deviation, scale) = (transformed[0] - mean, (used * log_scale).exp());
    EffectSize {
        z: deviation / spread,
        deviation: deviation * scale,
        spread: spread * scale,
        lambda,
    }
}

/// Each observed value as a standard deviate of all its test's values.
///
/// # Errors
/// Cancellation.
pub fn effect_sizes(
    values: ArrayView2<'_, f64>,
    transform: Transform,
    control: &Control,
) -> Result<Vec<EffectSize>> {
    let tests = (0..values.ncols()).into_par_iter();
    tests
        .map(|test| control.check().map(|()| effect_size(values.column(test), transform)))
        .collect()
}
