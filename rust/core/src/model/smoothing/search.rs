//! The search for smoothing parameters, whatever the likelihood.

use std::sync::Arc;

use ndarray::{Array1, Array2, s};

use super::scan::Scan;
use crate::model::laplace::Pinned;
use crate::model::solver::forest::{Cross, Integral, Penalties};
use crate::optimize::{Objective, Search, minimize};
use crate::runtime::Control;
use crate::{Error, Result};

/// The bounds of a smoothing parameter's coordinate: λ from 1e-17 to 1e8 times its ceiling.
const RANGE: (f64, f64) = (1e-4, 20.0);
/// What another optimum must gain to replace the one at hand.
const MATERIAL: f64 = 1e-3;
/// The most searches from other starts, beside one for each smoothing parameter.
const RESTARTS: usize = 4;

/// Twice the negative log likelihood near some coefficients, as a quadratic in them.
#[derive(Debug, Clone)]
pub struct Local {
    pub cross: Arc<Cross>,
    /// In the units of `cross`.
    pub lambdas: Vec<f64>,
    /// What divides both.
    pub scale: f64,
    /// Where a dispersion would follow the fit, the degrees of freedom that it rests on.
    pub df: Option<f64>,
}

/// The negative log marginal likelihood, in each log λ and then the family's parameters.
#[derive(Clone)]
pub(crate) struct Evaluation {
    pub at: Vec<f64>,
    pub value: f64,
    pub gradient: Array1<f64>,
    pub hessian: Array2<f64>,
    pub coefficients: Array1<f64>,
    /// The derivative of the coefficients in each parameter, one a column.
    pub sensitivity: Array2<f64>,
    pub local: Local,
    pub pinned: Vec<Pinned>,
}

pub(crate) trait Criterion {
    /// [`Error::NotPositiveDefinite`] and [`Error::NoConvergence`] mark an infeasible point, from
    /// which the search backtracks.
    fn evaluate(&mut self, at: &[f64]) -> Result<Evaluation>;
}

/// One λ = `ceiling / sinh² x`, where the ceiling is the λ that halves the smoothest component.
///
/// Below the ceiling, x is log λ in other units. Above it the criterion is linear in 1 / λ, so an
/// infinite λ is an ordinary minimum at x = 0, which Newton's method reaches in a few steps.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Smoothing {
    pub ceiling: f64,
    /// The λ that halves the roughest component.
    pub floor: f64,
    pub start: f64,
    pub fixed: bool,
}

impl Smoothing {
    /// Unless λ is given, start where the penalty halves its coefficients on average.
    pub fn new(penalties: &Penalties, j: usize, cross: &Cross, (given, free): (f64, bool)) -> Self {
        if !free {
            return Self { ceiling: given, floor: given, start: given, fixed: true };
        }
        let (forest, k) = (&penalties.forest, penalties.channels());
        let free = cross.free.diag().into_iter().zip(penalties.diagonal.row(j));
        let grouped = (0..cross.blocks.nrows()).map(|i| {
            let (node, channel) = (i / k, i % k);
            let branch = penalties.branch[[j, channel]] * forest.stiffness[node];
            (cross.blocks[[i, channel]], penalties.ridge[[j, channel]] + branch)
        });
        let halving: Vec<f64> = (free.map(|(&data, &strength)| (data, strength)).chain(grouped))
            .filter(|&(data, strength)| data > 0.0 && strength > 0.0)
            .map(|(data, strength)| data / strength)
            .collect();
        let Some(most) = halving.iter().copied().reduce(f64::max) else {
            return Self { ceiling: 1.0, floor: 1.0, start: 1.0, fixed: true };
        };
        let kept = |lambda: f64| halving.iter().map(|x| x / (x + lambda)).sum::<f64>();
        let mut start = most;
        while kept(start) < 0.5 * halving.len() as f64 && start > 1e-14 * most {
            start /= 2.0;
        }
        // A tree of height 1 is slackest where whole clades move together.
        let whole = |i: usize| penalties.branch[[j, i]] > 0.0;
        let channel_total = |i: usize| cross.blocks.slice(s![i..;k, i]).sum();
        let clades =
            (0..k).filter(|&i| whole(i)).map(|i| channel_total(i) / penalties.branch[[j, i]]);
        let floor = halving.iter().copied().fold(start, f64::min).max(1e-14 * most);
        let ceiling = clades.fold(most, f64::max);
        let start = if given.is_nan() { start } else { given.min(ceiling / RANGE.0.powi(2)) };
        Self { ceiling, floor, start, fixed: false }
    }

    pub fn log_lambda(&self, x: f64) -> f64 {
        self.ceiling.ln() - 2.0 * x.sinh().ln()
    }

    /// The derivative of log λ.
    pub fn slope(x: f64) -> f64 {
        -2.0 / x.tanh()
    }

    pub fn bounds(&self) -> (f64, f64) {
        if self.fixed { (self.coordinate(), self.coordinate()) } else { RANGE }
    }

    pub fn coordinate(&self) -> f64 {
        (self.ceiling / self.start).sqrt().asinh()
    }
}

struct Coordinates<'a, C> {
    criterion: &'a mut C,
    smoothing: &'a [Smoothing],
    last: Option<(Evaluation, Array2<f64>)>,
}

impl<C> Coordinates<'_, C> {
    fn parameters(&self, x: &[f64]) -> Vec<f64> {
        (0..x.len()).map(|j| self.smoothing.get(j).map_or(x[j], |it| it.log_lambda(x[j]))).collect()
    }
}

impl<C: Criterion> Objective for Coordinates<'_, C> {
    const EXACT_CURVATURE: bool = true;
    const LONGEST_STEP: f64 = 2.0;

    fn evaluate(&mut self, x: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let found = match self.criterion.evaluate(&self.parameters(x)) {
            Err(Error::NotPositiveDefinite { .. } | Error::NoConvergence(_)) => {
                return Ok(f64::INFINITY);
            }
            found => found?,
        };
        let m = self.smoothing.len();
        let slope = |j: usize| if j < m { Smoothing::slope(x[j]) } else { 1.0 };
        let shape = found.hessian.dim();
        let mut hessian =
            Array2::from_shape_fn(shape, |(i, j)| found.hessian[[i, j]] * slope(i) * slope(j));
        (0..m).for_each(|j| hessian[[j, j]] += 2.0 * found.gradient[j] / x[j].sinh().powi(2));
        (0..x.len()).for_each(|j| gradient[j] = found.gradient[j] * slope(j));
        Ok(self.last.insert((found, hessian)).0.value)
    }

    fn curvature(&mut self) -> Option<Array2<f64>> {
        self.last.as_ref().map(|(_, hessian)| hessian.clone())
    }

    fn has_corners(&self) -> bool {
        self.last.as_ref().is_some_and(|(found, _)| !found.pinned.is_empty())
    }
}

pub(crate) struct Optimum {
    pub evaluation: Evaluation,
    /// Whether each parameter is fixed or at a bound.
    pub bounded: Vec<bool>,
    pub iterations: usize,
    pub converged: bool,
}

/// The optimum nearest the start. `others` holds the start and the bounds of each of the family's parameters.
pub(crate) fn search(
    criterion: &mut impl Criterion,
    smoothing: &[Smoothing],
    others: &[(f64, (f64, f64))],
    tolerance: f64,
    control: &Control,
) -> Result<Optimum> {
    let own = smoothing.iter().map(|it| (it.coordinate(), it.bounds()));
    let (start, bounds): (Vec<f64>, Vec<_>) = own.chain(others.iter().copied()).unzip();
    let mut objective = Coordinates { criterion, smoothing, last: None };
    let settings = Search { bounds: &bounds, tolerance, max_iterations: 200 };
    let minimum = minimize(&mut objective, &start, &settings, control)?;
    let at = objective.parameters(&minimum.x);
    let evaluation = match objective.last {
        Some((last, _)) if last.at == at => last,
        _ => criterion.evaluate(&at)?,
    };
    let bounded = minimum.x.iter().zip(&bounds).map(|(x, (low, high))| x <= low || x >= high);
    let (iterations, converged) = (minimum.trace.len() - 1, minimum.converged);
    Ok(Optimum { evaluation, bounded: bounded.collect(), iterations, converged })
}

/// As [`search`], and then, from a `cold` start, again from wherever a [`Scan`] suggests a lower optimum.
pub(crate) fn search_widely(
    criterion: &mut impl Criterion,
    integral: Integral<'_>,
    smoothing: &[Smoothing],
    others: &[(f64, (f64, f64))],
    cold: bool,
) -> Result<Optimum> {
    let tolerance = super::TOLERANCE;
    let scan = |best: &Optimum| match (Scan { integral, from: &best.evaluation }).starts(smoothing)
    {
        Err(Error::NotPositiveDefinite { .. }) => Ok(vec![].into_iter()),
        starts => starts.map(Vec::into_iter),
    };
    let mut best = search(criterion, smoothing, others, tolerance, integral.control)?;
    if !cold {
        return Ok(best);
    }
    let mut starts = scan(&best)?;
    for _ in 0..RESTARTS + smoothing.len() {
        let Some(at) = starts.next() else { break };
        let (own, rest) = at.split_at(smoothing.len());
        let moved = |(it, x): (&Smoothing, &f64)| match it.fixed {
            true => *it,
            false => Smoothing { start: x.exp(), ..*it },
        };
        let moved: Vec<_> = smoothing.iter().zip(own).map(moved).collect();
        let others: Vec<_> = rest.iter().zip(others).map(|(&x, it)| (x, it.1)).collect();
        let found = match search(criterion, &moved, &others, tolerance, integral.control) {
            Err(Error::NotPositiveDefinite { .. } | Error::NoConvergence(_)) => continue,
            found => found?,
        };
        if found.converged && found.evaluation.value < best.evaluation.value - MATERIAL {
            best = Optimum { iterations: best.iterations + found.iterations, ..found };
            starts = scan(&best)?;
        }
    }
    Ok(best)
}
