//! One model for each of many traits, fitted in the same passes over the tree.
//!
//! The weights of contrasts depend on the parameter, not on the trait. So all traits are contrasted
//! at Chebyshev points of the parameter's range, and each one's deviance is interpolated.

use std::f64::consts::{PI, TAU};

use ndarray::{Array1, Array2, ArrayView2, Axis, s};
use rayon::prelude::*;

use super::process::{Parameters, Process};
use super::range::Range;
use super::search::least;
use crate::optimize::{crossing, minimize_scalar};
use crate::runtime::Control;
use crate::{Error, Result};

const POINTS: usize = 48;
/// Where the interpolated deviance errs by more, the exact one is searched.
const ACCURACY: f64 = 1e-4;

/// For each trait (column), the deviance, the rate and the root (rows).
fn scores(process: &Process, value: f64, traits: ArrayView2<'_, f64>, reml: bool) -> Array2<f64> {
    let stretched = process.stretched(value);
    let variances =
        process.variances(&stretched, &Parameters { value, error: 0.0, rates: vec![1.0] });
    let (n, p) = traits.dim();
    let mut rows = Array2::ones((n, p + 1));
    rows.slice_mut(s![.., 1..]).assign(&traits);
    let log_determinant = process.contrast(&variances, &stretched.scales, &mut rows);
    let (mut squares, mut products) = (vec![0.0; p + 1], vec![0.0; p + 1]);
    for row in rows.as_slice().unwrap_or_default().chunks_exact(p + 1) {
        for ((square, product), x) in squares.iter_mut().zip(&mut products).zip(row) {
            (*square, *product) = (*square + x * x, *product + x * row[0]);
        }
    }
    let (counted, information) = if reml { (n - 1, squares[0].ln()) } else { (n, 0.0) };
    let mut scores = Array2::zeros((3, p));
    for (j, mut column) in (1..).zip(scores.columns_mut()) {
        let root = products[j] / squares[0];
        let rate = (squares[j] - root * products[j]) / counted as f64;
        let deviance = counted as f64 * ((TAU * rate).ln() + 1.0) + log_determinant + information;
        column[0] = if deviance.is_finite() { deviance } else { 1e100 };
        (column[1], column[2]) = (rate, root);
    }
    scores
}

/// The barycentric formula, for Chebyshev points of the first kind.
fn interpolate(points: &[f64], weights: &[f64], values: &[f64], x: f64) -> f64 {
    let (mut above, mut below) = (0.0, 0.0);
    for ((&point, weight), &value) in points.iter().zip(weights).zip(values) {
        if point == x {
            return value;
        }
        let share = weight / (x - point);
        (above, below) = (above + share * value, below + share);
    }
    above / below
}

/// For each of the `traits`, which are centred columns in the order of the tips, a row: the
/// deviance, the rate, the root, the parameter, and the limits at which the deviance has risen by
/// `height`. A `fixed` parameter has no limits.
///
/// # Errors
/// The rows are not the tips, or cancellation.
pub fn fit_each_trait(
    process: &Process,
    fixed: Option<f64>,
    traits: ArrayView2<'_, f64>,
    reml: bool,
    height: f64,
    control: &Control,
) -> Result<Array2<f64>> {
    if traits.nrows() != process.tips.len() || process.rates() > 1 {
        return Err(Error::Input("each tip of the tree needs exactly one row".into()));
    }
    if process.model.is_none() || fixed.is_some() {
        let mut fits = Array2::from_elem((traits.ncols(), 6), f64::NAN);
        let value = fixed.unwrap_or(f64::NAN);
        fits.slice_mut(s![.., ..3]).assign(&scores(process, value, traits, reml).t());
        fits.column_mut(3).fill(value);
        return Ok(fits);
    }
    // A short range is interpolated better, so only the traits that reach its end get the whole.
    let (whole, usual) = (process.range(), process.range().usual());
    let mut fits = fit_within(process, &usual, traits, reml, height, control)?;
    let beyond: Vec<usize> =
        (0..fits.nrows()).filter(|&j| fits[[j, 5]] >= usual.ends().1).collect();
    if whole.ends() != usual.ends() && !beyond.is_empty() {
        let traits = traits.select(Axis(1), &beyond);
        let again = fit_within(process, &whole, traits.view(), reml, height, control)?;
        beyond.iter().zip(again.rows()).for_each(|(&j, fit)| fits.row_mut(j).assign(&fit));
    }
    Ok(fits)
}

fn fit_within(
    process: &Process,
    range: &Range,
    traits: ArrayView2<'_, f64>,
    reml: bool,
    height: f64,
    control: &Control,
) -> Result<Array2<f64>> {
    let mut fits = Array2::from_elem((traits.ncols(), 6), f64::NAN);
    let (low, high) = range.bounds();
    // These points avoid the ends, where tips at zero distance can make the covariance singular.
    let angles = (0..POINTS).map(|i| PI * (i as f64 + 0.5) / POINTS as f64);
    let points: Vec<f64> =
        angles.clone().map(|angle| low + (high - low) * (1.0 - angle.cos()) / 2.0).collect();
    let signs = [1.0, -1.0].into_iter().cycle();
    let weights: Vec<f64> = angles.zip(signs).map(|(angle, sign)| sign * angle.sin()).collect();
    let places = [&[low], &points[..], &[high]].concat();
    let of_all = |&x: &f64| control.check().map(|()| scores(process, range.value(x), traits, reml));
    let known: Vec<Array2<f64>> = places.par_iter().map(of_all).collect::<Result<_>>()?;

    let rows = fits.axis_iter_mut(Axis(0)).into_par_iter().enumerate();
    rows.try_for_each(|(j, mut fit)| {
        control.check()?;
        let values: Vec<f64> = known.iter().map(|scores| scores[[0, j]]).collect();
        let smooth = |x: f64| interpolate(&points, &weights, &values[1..=POINTS], x);
        let exact = |x: f64| -> Array1<f64> {
            scores(process, range.value(x), traits.slice(s![.., j..=j]), reml).remove_axis(Axis(1))
        };
        let best = least(&values);
        let bracket = (places[best.saturating_sub(1)], places[(best + 1).min(POINTS + 1)]);
        let (mut x, mut found) = (places[best], known[best].column(j).to_owned());
        let mut inner = minimize_scalar(smooth, bracket, 1e-8);
        let mut accurate = (smooth(x) - found[0]).abs() < ACCURACY;
        if !accurate || smooth(inner) < found[0] - 1e-9 {
            let mut trial = exact(inner);
            accurate &= (smooth(inner) - trial[0]).abs() < ACCURACY;
            if !accurate {
                inner = minimize_scalar(|x| exact(x)[0], bracket, 1e-6);
                trial = exact(inner);
            }
            if trial[0] < found[0] - 1e-9 {
                (x, found) = (inner, trial);
            }
        }
        let rise = |x: f64| Ok(if accurate { smooth(x) } else { exact(x)[0] } - found[0]);
        // A plateau at an end may lie beyond a ridge.
        let limit = |end: f64, at_end: f64| match at_end - found[0] < height {
            true => Ok(end),
            false => crossing(rise, (x, end), height),
        };
        let limits = [limit(low, values[0])?, limit(high, values[POINTS + 1])?];
        fit.slice_mut(s![..3]).assign(&found);
        [fit[3], fit[4], fit[5]] = [x, limits[0], limits[1]].map(|x| range.value(x));
        Ok(())
    })?;
    Ok(fits)
}
