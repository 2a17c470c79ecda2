//! Estimates of `θ`, and what follows from them.

use std::f64::consts::TAU;
use std::ops::Range;

use ndarray::{Array1, Array2, Array3, Axis};
use rayon::prelude::*;

use super::profile::{Profile, System, row, row_mut};
use super::{Model, Responses, SINGULAR, add_scaled};
use crate::optimize::{Minimum, Objective, Search, accelerate, minimize};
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
pub struct Fit {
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

impl Profile<'_> {
    fn search(&mut self, start: &[f64], method: Method, control: &Control) -> Result<Minimum> {
        let (mut theta, mut trace) = (start.to_vec(), Vec::new());
        match method {
            Method::Em => return accelerate(|x| self.em_step(x), start, 1e-10, 5000, control),
            Method::Fixed => {
                let value = self.deviance(start)?;
                return Ok(Minimum { x: theta, value, trace: vec![value], converged: true });
            }
            Method::Newton => {}
        }
        for _ in 0..30 {
            let (deviance, next) = self.em_step(&theta)?;
            let far = theta.iter().zip(&next).any(|(a, b)| (a - b).abs() > 0.1 + 0.2 * a.abs());
            trace.push(deviance);
            theta = next;
            if !far {
                break;
            }
        }
        let bounds = &self.system.model.bounds;
        let search = Search { bounds, tolerance: 1e-12, ..Search::default() };
        let mut minimum = minimize(self, &theta, &search, control)?;
        minimum.trace.splice(..0, trace);
        Ok(minimum)
    }

    /// Put on the boundary what has all but reached it, and solve there.
    fn settle(&mut self, minimum: &Minimum) -> Result<(Vec<f64>, f64)> {
        let theta = self.system.model.effects.canonical(&minimum.x);
        let zeroed: Vec<f64> =
            theta.iter().map(|&x| if x.abs() < SINGULAR { 0.0 } else { x }).collect();
        if self.system.model.effects.is_singular(&theta) {
            let deviance = self.deviance(&zeroed)?;
            if deviance <= minimum.value + 1e-9 {
                return Ok((zeroed, deviance));
            }
        }
        Ok((theta.clone(), self.deviance(&theta)?))
    }
}

impl System<'_> {
    fn covariance(&self) -> Array2<f64> {
        self.root.t().dot(&self.root)
    }
}

impl Model<'_> {
    /// Estimate one `θ` for all of `responses`.
    ///
    /// # Errors
    /// Cancellation, or a deviance that does not exist at `start`.
    pub fn fit(
        &self,
        responses: &Responses,
        start: &[f64],
        method: Method,
        control: &Control,
    ) -> Result<Fit> {
        let (count, total) = (responses.squares.len(), responses.squares.sum());
        let mut profile = Profile::new(self, responses, control);
        let (theta, trace, converged) = if total == 0.0 {
            let theta = vec![0.0; start.len()];
            profile.deviance(&theta)?;
            (theta, vec![0.0], true)
        } else {
            let mut minimum = profile.search(start, method, control)?;
            let (theta, deviance) = profile.settle(&minimum)?;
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
        Ok(Fit {
            theta,
            trace: trace.into_iter().map(|deviance| deviance + constant).collect(),
            converged,
            fixed,
            random,
            variances: profile.solutions.iter().map(|y| y.squares.max(0.0) / divisor).collect(),
            covariance: system.covariance(),
        })
    }

    /// [`Model::fit`] for each set of responses, in parallel.
    ///
    /// # Errors
    /// As [`Model::fit`].
    pub fn fit_each(
        &self,
        responses: &Responses,
        sets: &[Range<usize>],
        start: &[f64],
        method: Method,
        control: &Control,
    ) -> Result<Vec<Fit>> {
        control.expect(sets.len());
        let fit = |set: &Range<usize>| {
            let fit = self.fit(&responses.select(set.clone()), start, method, control);
            control.advance(1);
            fit
        };
        sets.par_iter().map(fit).collect()
    }

    /// # Errors
    /// Cancellation.
    pub fn sensitivity(
        &self,
        responses: &Responses,
        theta: &[f64],
        control: &Control,
    ) -> Result<Sensitivity> {
        let (count, fixed) = (theta.len(), self.fixed.nrows());
        let mut hessian = Array2::zeros((count, count));
        let mut slopes = Array3::zeros((count, fixed, fixed));
        let [mut low, mut high] = [(); 2].map(|()| Profile::new(self, responses, control));
        for i in 0..count {
            let step = 1e-4 * (0.1 + theta[i].abs());
            let beside = |profile: &mut Profile<'_>, step: f64| {
                let (mut x, mut gradient) = (theta.to_vec(), vec![0.0; count]);
                x[i] += step;
                profile.evaluate(&x, &mut gradient)?;
                Result::Ok((
                    Array1::from(gradient),
                    profile.system.covariance() * profile.variance(),
                ))
            };
            let (below, above) =
                rayon::join(|| beside(&mut low, -step), || beside(&mut high, step));
            let (below, above) = (below?, above?);
            hessian.row_mut(i).assign(&((above.0 - below.0) / (2.0 * step)));
            slopes.index_axis_mut(Axis(0), i).assign(&((above.1 - below.1) / (2.0 * step)));
        }
        let hessian = (&hessian + &hessian.t()) / 2.0;
        Ok(Sensitivity { hessian, slopes })
    }
}
