//! Profile-likelihood limits for variances, correlations and shares of variance.
//!
//! A quadratic penalty pulls the quantity towards a target. Wherever the pull ends is a point of
//! the profile, so no quantity needs a parameterisation of its own.

use ndarray::{Array1, Array2, Array3, ArrayView1, Axis};
use rayon::prelude::*;

use super::profile::Profiled;
use super::{Gaussian, ResponseSums};
use crate::optimize::{Objective, Search, hessian, minimize};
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

/// The deviance's rise from the estimates, in `θ` and the log of the residual variance's share.
struct Rise<'a> {
    profile: Box<dyn Profiled + 'a>,
    divisor: f64,
    /// At the estimates.
    squares: f64,
    log_det: f64,
}

impl Objective for Rise<'_> {
    fn evaluate(&mut self, x: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let (last, Self { profile, divisor, squares, log_det }) = (x.len() - 1, self);
        if !profile.exists_at(&x[..last])? {
            return Ok(f64::INFINITY);
        }
        let misfit = profile.squares() / *squares * (-x[last]).exp();
        gradient[..last].copy_from_slice(&profile.slopes(*squares / *divisor * x[last].exp())?);
        gradient[last] = *divisor * (1.0 - misfit);
        Ok(profile.log_det() - *log_det + *divisor * (x[last] + misfit - 1.0))
    }
}

/// The rise, plus the penalty that pulls a quantity towards a target.
struct Pulled<'a, 'b> {
    rise: &'a mut Rise<'b>,
    quantity: &'a Quantity,
    target: f64,
    /// The curvature that the search starts from, in place of taking differences.
    first: Option<Array2<f64>>,
}

impl Pulled<'_, '_> {
    fn penalty(&self, value: f64) -> f64 {
        ((value - self.target) / self.quantity.scale).powi(2)
    }
}

impl Objective for Pulled<'_, '_> {
    fn evaluate(&mut self, x: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let (rise, (value, slopes)) = (self.rise.evaluate(x, gradient)?, self.quantity.at(x));
        let force = 2.0 * (value - self.target) / self.quantity.scale.powi(2);
        gradient.iter_mut().zip(&slopes).for_each(|(sum, slope)| *sum += force * slope);
        Ok(rise + self.penalty(value))
    }

    fn curvature(&mut self) -> Option<Array2<f64>> {
        self.first.take()
    }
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
        control.expect(2 * quantities.len());
        self.rotated(responses, control, |model, responses| {
            let rise = || {
                let mut profile = model.profiled(responses, control)?;
                if !profile.exists_at(theta)? {
                    return Err(Error::NoConvergence("mixed model"));
                }
                let (squares, log_det) = (profile.squares(), profile.log_det());
                Ok(Rise { profile, divisor: model.divisor(), squares, log_det })
            };
            let start: Vec<f64> = theta.iter().copied().chain([0.0]).collect();
            let search = Search { bounds: &model.bounds, tolerance: 1e-10, ..Search::default() };
            let curvature = hessian(&mut rise()?, &start, &search, control)?;
            let limit = |i: usize| {
                let (from, wanted) = ((&start[..], &curvature), (&quantities[i / 2], i % 2));
                let limit = model.limit(rise()?, from, wanted, critical, &search, control);
                control.advance(1);
                limit
            };
            (0..2 * quantities.len()).into_par_iter().map(limit).collect()
        })
    }

    fn limit(
        &self,
        mut rise: Rise<'_>,
        (start, curvature): (&[f64], &Array2<f64>),
        (quantity, side): (&Quantity, usize),
        critical: f64,
        search: &Search<'_>,
        control: &Control,
    ) -> Result<f64> {
        let (estimate, end) = (quantity.at(start).0, quantity.range[side]);
        let at_end = |value: f64| (value - end).abs() < 1e-7 * quantity.scale;
        if at_end(estimate) {
            return Ok(end);
        }
        // Pulls and distances from the estimate are in this unit.
        let unit = (2.0 * side as f64 - 1.0) * quantity.scale;
        let (mut inside, mut outside, mut pull) = (0.0, f64::INFINITY, 2.0 * critical);
        let (mut x, mut value, mut missed) = (start.to_vec(), estimate, f64::INFINITY);
        for _ in 0..100 {
            // Only differences show the negative curvature that leads away from a variance of zero.
            let regular = !self.effects.is_singular(&x[..x.len() - 1]);
            let slopes = (quantity.at(&x).1 / quantity.scale).insert_axis(Axis(1));
            let first = regular.then(|| curvature + 2.0 * &slopes * slopes.t());
            let target = estimate + pull * unit;
            let mut pulled = Pulled { rise: &mut rise, quantity, target, first };
            let minimum = minimize(&mut pulled, &x, search, control)?;
            value = quantity.at(&minimum.x).0;
            let root = (minimum.value - pulled.penalty(value)).max(0.0).sqrt();
            // The force that holds the quantity there is the profile's slope.
            let (distance, miss) = ((value - estimate) / unit, root - critical);
            let slope = (pull - distance) / root;
            let gap = -miss / slope;
            if miss.abs() < 1e-6 || (miss.abs() < 1e-4 && gap.abs() < 1e-4) {
                let [low, high] = quantity.range;
                return Ok(
                    if gap.abs() < 1e-4 { value + gap * unit } else { value }.clamp(low, high)
                );
            }
            if miss < 0.0 && outside.is_infinite() && (at_end(value) || pull > 1e9) {
                return Ok(end);
            }
            (inside, outside) = if miss < 0.0 { (pull, outside) } else { (inside, pull) };
            if miss < 0.1 {
                x = minimum.x;
            }
            // Newton's step while that converges, and else doubling or bisection.
            let newton = distance + gap + critical * slope;
            let is_sound = miss.abs() < missed / 2.0 && inside < newton && newton < outside;
            let next = if is_sound { newton } else { (inside + outside) / 2.0 };
            (pull, missed) = (next.min(2.0 * pull), miss.abs());
        }
        Ok(value)
    }
}
