//! The search for the variances of a model with a [`Residual`](super::Residual), with the residual
//! variance profiled out.

use std::f64::consts::TAU;

use ndarray::Array2;

use super::correlated::{Correlated, Depth, OUTSIDE, Prior, Reduced, State};
use super::fit::settled;
use super::profile::{Profile, Profiled};
use super::{Gaussian, GaussianFit, Method, ResponseSums};
use crate::Result;
use crate::optimize::{Minimum, Objective, Search, minimize};
use crate::runtime::Control;

/// Once a step gains less, the search does better to learn the curvature from its own steps.
const SHORT_STEP: f64 = 0.3;
/// So few rows can give the likelihood several peaks, and are searched from every start.
const FEW_ROWS: usize = 250;

/// A deviance with its gradient and, if that was asked for, its curvature.
pub(super) type Expansion = (f64, Vec<f64>, Option<Array2<f64>>);

struct Deviance<F> {
    at: F,
    best: f64,
    depth: Depth,
    curvature: Option<Array2<f64>>,
}

impl<F: FnMut(&[f64], Depth) -> Result<Option<Expansion>>> Objective for Deviance<F> {
    const LONGEST_STEP: f64 = 1.5;

    fn evaluate(&mut self, x: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let Some((value, slopes, curvature)) = (self.at)(x, self.depth)? else {
            return Ok(f64::INFINITY);
        };
        gradient.copy_from_slice(&slopes);
        if (0.0..SHORT_STEP).contains(&(self.best - value)) {
            self.depth = Depth::Gradient;
        }
        (self.best, self.curvature) = (self.best.min(value), curvature);
        Ok(value)
    }

    fn curvature(&mut self) -> Option<Array2<f64>> {
        self.curvature.take()
    }
}

/// By average information, and then by quasi-Newton steps.
pub(super) fn descend(
    at: impl FnMut(&[f64], Depth) -> Result<Option<Expansion>>,
    start: &[f64],
    bounds: &[(f64, f64)],
    control: &Control,
) -> Result<Minimum> {
    let mut deviance =
        Deviance { at, best: f64::INFINITY, depth: Depth::Curvature, curvature: None };
    minimize(
        &mut deviance,
        start,
        &Search { bounds, tolerance: 1e-9, max_iterations: 300 },
        control,
    )
}

impl Correlated<'_> {
    /// Where the searches start, with the best residual variance there: at the likeliest of the
    /// structures' starts, with `Λ` after some steps of EM.
    pub fn starts(&self, theta: &[f64], prior: &Prior) -> Result<Vec<(Vec<f64>, f64)>> {
        let mut best = (f64::INFINITY, vec![]);
        for start in self.effects.alternatives(theta) {
            let Some(reduced) = self.reduced(&start, prior, Depth::Value)? else { continue };
            let mut profile = Profile::new(&reduced.model, &reduced.responses, self.control)?;
            let (entries, mut found) = (self.effects.free.len(), (f64::INFINITY, vec![]));
            let mut starts = profile.starts(&start, Method::Newton)?;
            starts.retain(|it| it[entries..] == start[entries..]);
            for start in starts {
                let theta = if entries == 0 { start } else { profile.warm_up(&start)?.0 };
                if profile.exists_at(&theta)? {
                    let misfit = reduced.model.divisor() * profile.squares().ln();
                    found.0 = found.0.min(reduced.log_det + profile.system.log_det + misfit);
                    found.1.push((theta, profile.variance()));
                }
            }
            if self.effects.rows() <= FEW_ROWS {
                best.1.extend(found.1);
            } else if found.0 < best.0 {
                best = found;
            }
        }
        Ok(best.1)
    }
}

/// The lowest of some minima.
pub(super) fn lowest(minima: impl Iterator<Item = Result<Minimum>>) -> Result<Minimum> {
    let minima = minima.collect::<Result<Vec<_>>>()?.into_iter();
    minima
        .reduce(|best, next| if next.value < best.value - 1e-6 { next } else { best })
        .ok_or(OUTSIDE)
}

/// A model, and the last `θ` at which it existed.
pub(super) struct Followed<'a> {
    pub model: Correlated<'a>,
    pub last: Option<(Vec<f64>, Reduced<'a>, State)>,
}

impl Followed<'_> {
    fn state(&self) -> &State {
        &self.last.as_ref().expect("it has existed").2
    }
}

impl Profiled for Followed<'_> {
    fn exists_at(&mut self, theta: &[f64]) -> Result<bool> {
        let prior = Prior::default();
        self.last = None;
        if let Some(reduced) = self.model.reduced(theta, &prior, Depth::Gradient)? {
            let state = self.model.solved(&reduced, theta, &prior, None, Depth::Value)?;
            self.last =
                state.filter(|it| it.variance > 0.0).map(|it| (theta.to_vec(), reduced, it));
        }
        Ok(self.last.is_some())
    }

    fn slopes(&mut self, variance: f64) -> Result<Vec<f64>> {
        let (theta, reduced, _) = self.last.as_ref().ok_or(OUTSIDE)?;
        let state = self.model.solved(
            reduced,
            theta,
            &Prior::default(),
            Some(variance),
            Depth::Gradient,
        )?;
        Ok(state.ok_or(OUTSIDE)?.gradient)
    }

    fn squares(&self) -> f64 {
        self.state().squares.iter().sum()
    }

    fn log_det(&self) -> f64 {
        self.state().log_det
    }

    fn covariance(&self) -> Array2<f64> {
        self.state().root.t().dot(&self.state().root)
    }
}

impl Gaussian<'_> {
    /// [`Gaussian::fit`], for its `model`.
    pub(super) fn fit_correlated(
        &self,
        model: &Correlated<'_>,
        responses: &ResponseSums,
        start: &[f64],
        method: Method,
    ) -> Result<GaussianFit> {
        let (prior, divisor, total) = (Prior::default(), self.divisor(), responses.squares.sum());
        let deviance = |state: &State| {
            state.log_det + divisor * (state.squares.iter().sum::<f64>() / total).ln()
        };
        let (mut theta, mut trace, mut converged) = (start.to_vec(), vec![0.0], true);
        if method != Method::Fixed && total > 0.0 {
            let at = |theta: &[f64], depth| {
                let state = model.at(theta, &prior, None, depth)?;
                Ok(state.map(|it| (deviance(&it), it.gradient, it.curvature)))
            };
            let starts = model.starts(start, &prior)?;
            let minimum = lowest(
                starts.iter().map(|(start, _)| descend(at, start, &self.bounds, model.control)),
            )?;
            let value =
                |theta: &[f64]| Ok(at(theta, Depth::Value)?.map_or(f64::INFINITY, |it| it.0));
            theta = settled(self.effects, &minimum, value)?;
            (trace, converged) = (minimum.trace, minimum.converged);
        }
        let state = model.at(&theta, &prior, None, Depth::Value)?.ok_or(OUTSIDE)?;
        trace.pop();
        trace.push(deviance(&state));
        let constant = divisor * (1.0 + (TAU * total / state.squares.len() as f64 / divisor).ln());
        Ok(GaussianFit {
            theta,
            trace: trace.into_iter().map(|deviance| deviance + constant).collect(),
            converged,
            variances: state.squares.iter().map(|squares| squares.max(0.0) / divisor).collect(),
            covariance: state.root.t().dot(&state.root),
            fixed: state.fixed,
            random: state.random,
        })
    }
}
