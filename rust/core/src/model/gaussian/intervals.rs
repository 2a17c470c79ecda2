//! Profile-likelihood limits for variances, correlations and shares of variance.
//!
//! A quadratic penalty pulls the quantity towards a target. Wherever the pull ends is a point of
//! the profile, so no quantity needs a parameterisation of its own.

use ndarray::{Array1, Array3, ArrayView1, Axis};
use rayon::prelude::*;

use super::{Gaussian, ResponseSums};
use crate::optimize::{Search, minimize};
use crate::runtime::Control;
use crate::{Error, Result};

/// `a / √(bc)`, for three quadratic forms in `θ` with a 1 appended.
#[derive(Debug, Clone)]
pub struct Quantity {
    pub forms: Array3<f64>,
    /// Whether it is also multiplied by the residual variance, as a share of its estimate.
    pub absolute: bool,
    pub range: [f64; 2],
    /// Roughly its standard error, or less.
    pub scale: f64,
}

impl Quantity {
    /// The value and the gradient at `x`, which is `θ` and the log of that share.
    fn at(&self, x: &[f64]) -> (f64, Array1<f64>) {
        let last = x.len() - 1;
        let mut padded = ArrayView1::from(x).to_owned();
        padded[last] = 1.0;
        let half = |i| self.forms.index_axis(Axis(0), i).dot(&padded);
        let halves = [0, 1, 2].map(half);
        let [a, b, c] = [0, 1, 2].map(|i| halves[i].dot(&padded));
        let factor = if self.absolute { x[last].exp() } else { 1.0 } / (b * c).sqrt();
        let mut gradient = (&halves[0] * 2.0 - (&halves[1] / b + &halves[2] / c) * a) * factor;
        gradient[last] = if self.absolute { a * factor } else { 0.0 };
        (a * factor, gradient)
    }
}

/// A point of the profile: the pull that led there, the quantity, and the root of the deviance's
/// rise less its critical value.
#[derive(Clone, Copy)]
struct Reached {
    pull: f64,
    value: f64,
    excess: f64,
}

impl Gaussian<'_> {
    /// The deviance of one response, but for a constant, at a residual variance that is not
    /// profiled out; and its derivatives in `theta` and in the log of that variance.
    ///
    /// # Errors
    /// Cancellation.
    pub fn deviance(
        &self,
        responses: &ResponseSums,
        theta: &[f64],
        variance: f64,
        control: &Control,
    ) -> Result<(f64, Vec<f64>)> {
        self.rotated(responses, control, |model, responses| {
            let mut profile = model.profiled(responses, control)?;
            if theta.len() != self.bounds.len() || !profile.exists_at(theta)? {
                return Ok((f64::INFINITY, vec![0.0; theta.len() + 1]));
            }
            let (misfit, mut gradient) = (profile.squares() / variance, profile.slopes(variance)?);
            gradient.push(self.divisor() - misfit);
            Ok((profile.log_det() + self.divisor() * variance.ln() + misfit, gradient))
        })
    }

    /// For each quantity, where the deviance has risen by `critical²` on either side of `theta`.
    ///
    /// # Errors
    /// Cancellation, or a `theta` at which the model does not exist.
    pub fn limits(
        &self,
        responses: &ResponseSums,
        theta: &[f64],
        quantities: &[Quantity],
        critical: f64,
        control: &Control,
    ) -> Result<Vec<f64>> {
        self.rotated(responses, control, |model, responses| {
            let limit = |i: usize| {
                model.limit(responses, theta, &quantities[i / 2], i % 2, critical, control)
            };
            (0..2 * quantities.len()).into_par_iter().map(limit).collect()
        })
    }

    fn limit(
        &self,
        responses: &ResponseSums,
        theta: &[f64],
        quantity: &Quantity,
        side: usize,
        critical: f64,
        control: &Control,
    ) -> Result<f64> {
        let mut profile = self.profiled(responses, control)?;
        if !profile.exists_at(theta)? {
            return Err(Error::NoConvergence("mixed model"));
        }
        let (squares, log_det) = (profile.squares(), profile.log_det());
        let variance = squares / self.divisor();
        let mut inner: Vec<f64> = theta.iter().copied().chain([0.0]).collect();
        let (estimate, last, end) = (quantity.at(&inner).0, theta.len(), quantity.range[side]);
        let at_end = |value: f64| (value - end).abs() < 1e-7 * quantity.scale;
        if at_end(estimate) {
            return Ok(end);
        }
        let mut reach = |pull: f64| {
            let target = estimate + (2.0 * side as f64 - 1.0) * pull * quantity.scale;
            let penalty = |value: f64| ((value - target) / quantity.scale).powi(2);
            let mut pulled = |x: &[f64], gradient: &mut [f64]| {
                if !profile.exists_at(&x[..last])? {
                    return Ok(f64::INFINITY);
                }
                let misfit = profile.squares() / squares * (-x[last]).exp();
                gradient[..last].copy_from_slice(&profile.slopes(variance * x[last].exp())?);
                gradient[last] = self.divisor() * (1.0 - misfit);
                let (value, slopes) = quantity.at(x);
                let force = 2.0 * (value - target) / quantity.scale.powi(2);
                gradient.iter_mut().zip(&slopes).for_each(|(sum, slope)| *sum += force * slope);
                let rise = profile.log_det() - log_det + self.divisor() * (x[last] + misfit - 1.0);
                Ok(rise + penalty(value))
            };
            let search = Search { bounds: &self.bounds, tolerance: 1e-10, ..Search::default() };
            let minimum = minimize(&mut pulled, &inner, &search, control)?;
            let value = quantity.at(&minimum.x).0;
            let excess = (minimum.value - penalty(value)).max(0.0).sqrt() - critical;
            if excess < 0.0 {
                inner = minimum.x;
            }
            Result::Ok(Reached { pull, value, excess })
        };
        let mut inside = Reached { pull: 0.0, value: estimate, excess: -critical };
        let mut outside = reach(2.0 * critical)?;
        while outside.excess < 0.0 {
            if at_end(outside.value) || outside.pull > 1e9 {
                return Ok(end);
            }
            (inside, outside) = (outside, reach(2.0 * outside.pull)?);
        }
        // False position, which halves the weight of an end that stays put (the Illinois rule).
        let (mut kept, mut latest) = (inside, outside);
        for _ in 0..60 {
            if latest.excess.abs() < 1e-6 {
                break;
            }
            let share = latest.excess / (latest.excess - kept.excess);
            let next = reach(latest.pull + share * (kept.pull - latest.pull))?;
            if next.excess * latest.excess < 0.0 {
                kept = latest;
            } else {
                kept.excess /= 2.0;
            }
            latest = next;
        }
        Ok(latest.value)
    }
}
