//! Estimates of `θ`, and what follows from them.

use std::f64::consts::TAU;
use std::ops::Range;

use ndarray::{Array1, Array2, Array3, Axis};
use rayon::prelude::*;

use super::direct::Direct;
use super::profile::{Profile, Profiled, row, row_mut};
use super::system::System;
use super::{Gaussian, ResponseSums};
use crate::linalg::small::add_scaled;
use crate::model::{RandomEffects, SINGULAR};
use crate::optimize::{Minimum, Search, accelerate, minimize};
use crate::runtime::{Control, memory};
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// EM until `θ` has about the right size, and then Newton steps.
    Newton,
    /// Accelerated EM alone.
    Em,
    /// `θ` stays at its start.
    Fixed,
}

/// The fit of some responses that share `θ`.
#[derive(Debug, Clone)]
pub struct GaussianFit {
    pub theta: Vec<f64>,
    /// The deviance of one response on average, at the start and after each iteration.
    pub trace: Vec<f64>,
    pub converged: bool,
    /// `β` and `b = Λu`, with one row a response.
    pub fixed: Array2<f64>,
    pub random: Array2<f64>,
    /// Each response's residual variance.
    pub variances: Vec<f64>,
    /// The covariance of `β` for a residual variance of one.
    pub covariance: Array2<f64>,
}

/// What Satterthwaite's degrees of freedom need.
#[derive(Debug, Clone)]
pub struct Sensitivity {
    /// Of the deviance in `θ`, with the residual variance at its best for each `θ`.
    pub hessian: Array2<f64>,
    /// The derivative of the covariance of `β` in each parameter, along that same path.
    pub slopes: Array3<f64>,
}

/// The minimum, with what has all but reached the boundary put on it.
pub(super) fn settled(
    effects: &RandomEffects,
    minimum: &Minimum,
    deviance: impl FnOnce(&[f64]) -> Result<f64>,
) -> Result<Vec<f64>> {
    let theta = effects.canonical(&minimum.x);
    let mut zeroed = theta.clone();
    let entries = zeroed.iter_mut().take(effects.free.len());
    entries.filter(|x| x.abs() < SINGULAR).for_each(|x| *x = 0.0);
    let is_level = effects.is_singular(&theta) && deviance(&zeroed)? <= minimum.value + 1e-9;
    Ok(if is_level { zeroed } else { theta })
}

impl Profile<'_> {
    /// EM until `θ` has about the right size. Gives the deviance before each step, too.
    pub fn warm_up(&mut self, start: &[f64]) -> Result<(Vec<f64>, Vec<f64>)> {
        let (mut theta, mut trace) = (start.to_vec(), Vec::new());
        for _ in 0..30 {
            let (deviance, next) = self.em_step(&theta)?;
            let far = theta.iter().zip(&next).any(|(a, b)| (a - b).abs() > 0.1 + 0.2 * a.abs());
            trace.push(deviance);
            theta = next;
            if !far {
                break;
            }
        }
        Ok((theta, trace))
    }

    fn search(&mut self, start: &[f64], method: Method, control: &Control) -> Result<Minimum> {
        match method {
            Method::Em if self.system.model.effects.structured.is_empty() => {
                return accelerate(|x| self.em_step(x), start, 1e-10, 5000, control);
            }
            Method::Fixed => {
                let value = self.deviance(start)?;
                return Ok(Minimum {
                    x: start.to_vec(),
                    value,
                    trace: vec![value],
                    converged: true,
                });
            }
            _ => {}
        }
        let ((theta, trace), bounds) = (self.warm_up(start)?, &self.system.model.bounds);
        let search = Search { bounds, tolerance: 1e-12, ..Search::default() };
        let mut minimum = minimize(self, &theta, &search, control)?;
        minimum.trace.splice(..0, trace);
        Ok(minimum)
    }

    /// Where the searches start.
    pub fn starts(&mut self, start: &[f64], method: Method) -> Result<Vec<Vec<f64>>> {
        let (effects, mut starts) = (self.system.model.effects, vec![start.to_vec()]);
        if method == Method::Fixed {
            return Ok(starts);
        }
        if effects.has_factors() && self.exists_at(&effects.without_loadings(start))? {
            let mut predicted = self.solutions[0].u.clone();
            effects.scale(&self.system.lambda, &mut predicted);
            starts = effects.principal_starts(start, &predicted)?;
        }
        Ok(starts.iter().flat_map(|start| effects.alternatives(start)).collect())
    }
}

impl System<'_> {
    fn covariance(&self) -> Array2<f64> {
        self.root.t().dot(&self.root)
    }
}

impl Profiled for Profile<'_> {
    fn exists_at(&mut self, theta: &[f64]) -> Result<bool> {
        Ok(self.deviance(theta)?.is_finite())
    }

    fn slopes(&mut self, variance: f64) -> Result<Vec<f64>> {
        self.gradient(variance)
    }

    fn squares(&self) -> f64 {
        Profile::squares(self)
    }

    fn log_det(&self) -> f64 {
        self.system.log_det
    }

    fn covariance(&self) -> Array2<f64> {
        self.system.covariance()
    }
}

impl Gaussian<'_> {
    /// Estimate one `θ` for all of `responses`.
    pub(super) fn fit(
        &self,
        responses: &ResponseSums,
        start: &[f64],
        method: Method,
        control: &Control,
    ) -> Result<GaussianFit> {
        if let Some(model) = self.correlated(responses.rows.as_ref().map(|y| y.view()), control) {
            return self.fit_correlated(&model, responses, start, method);
        }
        let (count, total) = (responses.squares.len(), responses.squares.sum());
        if total > 0.0
            && (method == Method::Fixed || (method == Method::Newton && count == 1))
            && let Some(direct) = self.direct(Some(responses), control)
        {
            return direct.fit(start, method);
        }
        let mut profile = Profile::new(self, responses, control)?;
        let (theta, trace, converged) = if total == 0.0 {
            let mut theta = start.to_vec();
            theta[..self.effects.free.len()].fill(0.0);
            profile.deviance(&theta)?;
            (theta, vec![0.0], true)
        } else {
            let starts = profile.starts(start, method)?;
            let mut minimum = profile.search(&starts[0], method, control)?;
            for other in &starts[1..] {
                let found = profile.search(other, method, control)?;
                minimum = if found.value < minimum.value - 1e-6 { found } else { minimum };
            }
            let theta = settled(self.effects, &minimum, |theta| profile.deviance(theta))?;
            let deviance = profile.deviance(&theta)?;
            if !deviance.is_finite() {
                return Err(Error::NoConvergence("mixed model"));
            }
            minimum.trace.pop();
            minimum.trace.push(deviance);
            (theta, minimum.trace, minimum.converged)
        };
        let (system, divisor) = (&profile.system, self.divisor());
        let constant = divisor * (1.0 + (TAU * total / count as f64 / divisor).ln());
        let mut fixed = Array2::zeros((count, self.fixed.nrows()));
        let mut random = memory::zeros((count, self.effects.size()));
        for (j, solution) in profile.solutions.iter().enumerate() {
            for (i, &coefficient) in solution.fixed.iter().enumerate() {
                add_scaled(row_mut(&mut fixed, j), coefficient, row(&system.root, i));
            }
            row_mut(&mut random, j).copy_from_slice(&solution.u);
            self.effects.scale(&system.lambda, row_mut(&mut random, j));
        }
        Ok(GaussianFit {
            theta,
            trace: trace.into_iter().map(|deviance| deviance + constant).collect(),
            converged,
            fixed,
            random,
            variances: profile.solutions.iter().map(|y| y.squares.max(0.0) / divisor).collect(),
            covariance: system.covariance(),
        })
    }

    /// Estimate one `θ` for each set of responses, in parallel.
    ///
    /// # Errors
    /// Cancellation, or a deviance that does not exist at `start`.
    pub fn fit_each(
        &self,
        responses: &ResponseSums,
        sets: &[Range<usize>],
        start: &[f64],
        method: Method,
        control: &Control,
    ) -> Result<Vec<GaussianFit>> {
        control.expect(sets.len());
        self.rotated(responses, control, |model, responses| {
            let fit = |set: &Range<usize>| {
                let fit = model.fit(&responses.select(set.clone()), start, method, control)?;
                control.advance(1);
                Ok(GaussianFit { random: self.unrotated(fit.random, control)?, ..fit })
            };
            sets.par_iter().map(fit).collect()
        })
    }

    /// For each response, at its own `θ`.
    ///
    /// # Errors
    /// Cancellation.
    pub fn sensitivities(
        &self,
        responses: &ResponseSums,
        thetas: &[Vec<f64>],
        control: &Control,
    ) -> Result<Vec<Sensitivity>> {
        self.rotated(responses, control, |model, all| {
            let one = |j: usize| model.sensitivity(&all.select(j..j + 1), &thetas[j], control);
            (0..thetas.len()).into_par_iter().map(one).collect()
        })
    }

    /// The derivatives of one response's `β` and then of its effects, with a row for each of `θ`.
    /// Only the dense solver has them; for the others, fitting again is cheap.
    ///
    /// # Errors
    /// Cancellation, or a `theta` at which the model does not exist.
    pub fn estimate_slopes(
        &self,
        responses: &ResponseSums,
        theta: &[f64],
        control: &Control,
    ) -> Result<Option<Array2<f64>>> {
        self.rotated(responses, control, |model, responses| {
            let direct = model.uncorrelated_direct(responses, control);
            direct.map(|mut direct| direct.estimate_slopes(theta)).transpose()
        })
    }

    fn uncorrelated_direct<'b>(
        &'b self,
        responses: &ResponseSums,
        control: &'b Control,
    ) -> Option<Direct<'b>> {
        self.effects.residual.is_none().then(|| self.direct(Some(responses), control)).flatten()
    }

    fn sensitivity(
        &self,
        responses: &ResponseSums,
        theta: &[f64],
        control: &Control,
    ) -> Result<Sensitivity> {
        if let Some(mut direct) = self.uncorrelated_direct(responses, control)
            && let Some(exact) = direct.sensitivity(theta)?
        {
            return Ok(exact);
        }
        let (count, fixed) = (theta.len(), self.fixed.nrows());
        control.expect(count);
        let mut hessian = Array2::zeros((count, count));
        let mut slopes = Array3::zeros((count, fixed, fixed));
        let [low, high] = [(); 2].map(|()| self.profiled(responses, control));
        let (mut low, mut high, steps) = (low?, high?, self.steps(theta));
        for (i, &step) in steps.iter().enumerate().filter(|&(_, &step)| step > 0.0) {
            let beside = |profile: &mut dyn Profiled, step: f64| {
                let mut x = theta.to_vec();
                x[i] += step;
                if !profile.exists_at(&x)? {
                    return Result::Ok((Array1::zeros(count), Array2::zeros((fixed, fixed))));
                }
                let variance = profile.squares() / self.divisor();
                Ok((profile.slopes(variance)?.into(), profile.covariance() * variance))
            };
            let (below, above) =
                rayon::join(|| beside(&mut *low, -step), || beside(&mut *high, step));
            let (below, above) = (below?, above?);
            control.advance(1);
            hessian.row_mut(i).assign(&((above.0 - below.0) / (2.0 * step)));
            slopes.index_axis_mut(Axis(0), i).assign(&((above.1 - below.1) / (2.0 * step)));
        }
        hessian *= &steps.iter().map(|&step| f64::from(step > 0.0)).collect::<Array1<_>>();
        let hessian = (&hessian + &hessian.t()) / 2.0;
        Ok(Sensitivity { hessian, slopes })
    }
}
