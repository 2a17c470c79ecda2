//! The parameters of a process that maximise a likelihood, and their profile intervals.

use ndarray::{Array2, ArrayView2, s};
use rayon::prelude::*;

use super::likelihood::{Criterion, Restriction, Score};
use super::process::{Parameters, Process, Stretched, TipError};
use super::range::Range;
use crate::linalg::orthonormalize;
use crate::optimize::{Objective, Search, crossing, minimize, minimize_scalar};
use crate::runtime::Control;
use crate::tree::Model;
use crate::{Error, Result};

/// The places among the coordinates. The logarithms of the rates follow.
const VALUE: usize = 0;
const ERROR: usize = 1;
const RATES: usize = 2;
/// How far the logarithm of a rate may move.
const LOG_RATE_REACH: f64 = 20.0;
const DIFFERENCE: f64 = 1e-3;
/// Stronger pulls are not tried if the last usual one adds this much deviance for each variable.
const HOPELESS: f64 = 20.0;
/// Likelihoods of fewer values are not worth a thread.
const SERIAL_VALUES: usize = 20_000;

/// A linear model on a tree. Both matrices have one row a tip, in the tree's order.
pub struct Profile<'a> {
    pub process: &'a Process,
    /// Of full rank. With optima it must span the constant, and the regimes' weights join it.
    pub design: ArrayView2<'a, f64>,
    pub response: ArrayView2<'a, f64>,
    pub criterion: &'a Criterion,
    /// The transform's parameter, if it is not to be estimated.
    pub fixed: Option<f64>,
    /// How many of the criterion's variables inform their mean variance.
    pub scale_weight: f64,
    pub control: &'a Control,
}

#[derive(Debug, Clone)]
pub struct Fit {
    pub parameters: Parameters,
    pub score: Score,
    pub converged: bool,
    /// Under an estimated pull, how much the deviance rises at the strongest; otherwise NaN.
    pub rise_without_signal: f64,
}

/// Coordinates in which a deviance is nearly quadratic.
struct Space {
    range: Range,
    /// The error below which its coordinate is linear, and above which it is logarithmic.
    small_error: f64,
    bounds: Vec<(f64, f64)>,
    /// Whether the rates are the variables' own, rather than relative to one that is profiled out.
    absolute: bool,
}

impl Space {
    fn around(process: &Process, parameters: &Parameters, absolute: bool) -> Self {
        let variance = process.typical(parameters.value) * process.mean_rate(parameters);
        let small_error = 1e-4 * (variance + parameters.error);
        let range = process.range();
        let mut bounds = vec![range.bounds(), (0.0, LOG_RATE_REACH)];
        let logs = parameters.rates.iter().map(|rate| rate.ln());
        bounds.extend(logs.map(|log| (log - LOG_RATE_REACH, log + LOG_RATE_REACH)));
        Self { range, small_error, bounds, absolute }
    }

    fn coordinates(&self, parameters: &Parameters) -> Vec<f64> {
        let error = (parameters.error / self.small_error).ln_1p();
        let rates = parameters.rates.iter().map(|rate| rate.ln());
        [self.range.coordinate(parameters.value), error].into_iter().chain(rates).collect()
    }

    fn parameters(&self, x: &[f64], fixed: Option<f64>) -> Parameters {
        Parameters {
            value: fixed.unwrap_or_else(|| self.range.value(x[VALUE])),
            error: self.small_error * x[ERROR].exp_m1(),
            rates: x[RATES..].iter().map(|log| log.exp()).collect(),
        }
    }
}

impl<'a> Profile<'a> {
    fn known_errors(&self) -> bool {
        matches!(self.process.error, TipError::Known(_))
    }

    /// The design, the weights of all optima but the root's, and the response.
    fn rows(&self, stretched: &Stretched) -> (Array2<f64>, usize) {
        let (fixed, optima) = (self.design.ncols(), stretched.weights.ncols());
        let rank = fixed + optima.saturating_sub(1);
        let mut rows = Array2::zeros((self.design.nrows(), rank + self.response.ncols()));
        rows.slice_mut(s![.., ..fixed]).assign(&self.design);
        rows.slice_mut(s![.., rank..]).assign(&self.response);
        let others = (0..optima).filter(|&state| state != self.process.regimes.states[0]);
        for (column, state) in (fixed..).zip(others) {
            rows.column_mut(column).assign(&stretched.weights.column(state));
        }
        // Weights vanish with the pull. Only as an orthonormal basis does that not reward REML.
        if optima > 0 && self.criterion.restriction == Restriction::Design {
            let basis = orthonormalize(rows.slice(s![.., ..rank]).t(), |_| 0.0).vectors;
            rows.slice_mut(s![.., ..basis.nrows()]).assign(&basis.t());
        }
        (rows, rank)
    }

    fn score_on(&self, stretched: &Stretched, at: &Parameters, absolute: bool) -> Result<Score> {
        let (mut rows, rank) = self.rows(stretched);
        let variances = self.process.variances(stretched, at);
        let log_determinant = self.process.contrast(&variances, &stretched.scales, &mut rows);
        let mut score = self.criterion.score(rows, rank, log_determinant)?;
        if absolute {
            let excess = score.variance - 1.0 - score.variance.ln();
            score.deviance += score.counted * self.scale_weight * excess;
        }
        Ok(score)
    }

    /// Infinite where the likelihood is undefined, as tips at zero distance make it for some values.
    /// Neighbours that share a transform share its cost.
    fn deviances(&self, points: &[Parameters], absolute: bool) -> Result<Vec<f64>> {
        let of_run = |run: &[Parameters]| -> Result<Vec<f64>> {
            let stretched = self.process.stretched(run[0].value);
            let deviance = |at| {
                self.control.check()?;
                let score = self.score_on(&stretched, at, absolute);
                Ok(score.map_or(f64::INFINITY, |score| score.deviance))
            };
            run.iter().map(deviance).collect()
        };
        let runs: Vec<_> = points.chunk_by(|a, b| a.value == b.value).collect();
        let found: Result<Vec<_>> = match self.response.len() < SERIAL_VALUES {
            true => runs.into_iter().map(of_run).collect(),
            false => runs.into_par_iter().map(of_run).collect(),
        };
        Ok(found?.concat())
    }

    /// The coordinates that a search moves.
    fn free(&self, absolute: bool) -> Vec<usize> {
        let value = (self.process.model.is_some() && self.fixed.is_none()).then_some(VALUE);
        let error = (self.process.error == TipError::Estimated).then_some(ERROR);
        let rates = RATES + usize::from(!absolute)..RATES + self.process.rates();
        value.into_iter().chain(error).chain(rates).collect()
    }

    /// Move the `free` coordinates of `x` to a minimum. Gives its deviance, and whether it is one.
    fn descend(&self, space: &Space, x: &mut [f64], free: &[usize]) -> Result<(f64, bool)> {
        let here = self.deviances(&[space.parameters(x, self.fixed)], space.absolute)?[0];
        if free.is_empty() || !here.is_finite() {
            return Ok((here, true));
        }
        let bounds: Vec<_> = free.iter().map(|&i| space.bounds[i]).collect();
        let start: Vec<f64> = free.iter().map(|&i| x[i]).collect();
        let mut objective =
            Differenced { profile: self, space, free, x: x.to_vec(), hessian: None };
        let search = Search { bounds: &bounds, tolerance: 1e-8, max_iterations: 100 };
        match minimize(&mut objective, &start, &search, self.control) {
            Ok(found) => {
                free.iter().zip(found.x).for_each(|(&i, value)| x[i] = value);
                Ok((found.value, found.converged))
            }
            Err(Error::NoConvergence(_)) => Ok((here, false)),
            Err(error) => Err(error),
        }
    }

    /// For each value of the transform, some errors or rates that may be near the best.
    fn starts(&self, values: &[f64]) -> Result<Vec<Parameters>> {
        let mut variance = 1.0;
        if self.known_errors() {
            let (rows, rank) = self.rows(&self.process.stretched(1.0 / self.process.height));
            variance = self.criterion.score(rows, rank, 0.0)?.variance;
        }
        let at = |value: f64| {
            let typical = self.process.typical(value);
            let pairs = match self.process.error {
                TipError::None => vec![(0.0, 1.0)],
                TipError::Estimated => [0.01, 0.3].map(|share| (share * typical, 1.0)).to_vec(),
                TipError::Known(_) => [0.1, 1.0].map(|x| (0.0, x * variance / typical)).to_vec(),
            };
            let rates = move |rate| vec![rate; self.process.rates()];
            pairs.into_iter().map(move |(error, x)| Parameters { value, error, rates: rates(x) })
        };
        Ok(values.iter().copied().flat_map(at).collect())
    }

    /// The best value by Brent's method, between the neighbours of the best on the grid.
    fn refined(&self, range: &Range, deviances: &[f64], best: usize) -> f64 {
        let objective = |x: f64| {
            let at = Parameters { value: x / range.unit, error: 0.0, rates: vec![1.0] };
            self.deviances(&[at], false).map_or(1e100, |found| found[0].min(1e100))
        };
        let grid = &range.grid;
        let (below, above) = (grid[best.saturating_sub(1)], grid[(best + 1).min(grid.len() - 1)]);
        let found = minimize_scalar(objective, (below * range.unit, above * range.unit), 1e-7);
        if objective(found) < deviances[best] - self.rounding() {
            found / range.unit
        } else {
            grid[best]
        }
    }

    fn rounding(&self) -> f64 {
        1e-9 * self.criterion.variables as f64
    }

    fn check(&self) -> Result<()> {
        if [self.design.nrows(), self.response.nrows()] == [self.process.tips.len(); 2] {
            return Ok(());
        }
        Err(Error::Input("each tip of the tree needs exactly one row".into()))
    }

    /// The estimates, with rates and error in the variables' own units.
    ///
    /// # Errors
    /// No parameters give a likelihood, or cancellation.
    pub fn fit(&self) -> Result<Fit> {
        self.check()?;
        let (range, absolute) = (self.process.range(), self.known_errors());
        let (usual, free) = (range.usual().grid, self.free(absolute));
        let stronger = &range.grid[usual.len()..];
        let mut starts = self.starts(&self.fixed.map_or(usual, |value| vec![value]))?;
        let mut deviances = self.deviances(&starts, absolute)?;
        let rise = deviances[deviances.len() - 1] - deviances[least(&deviances)];
        let hopeless = free == [VALUE] && rise > HOPELESS * self.criterion.variables as f64;
        if self.fixed.is_none() && !hopeless && !stronger.is_empty() {
            let more = self.starts(stronger)?;
            deviances.extend(self.deviances(&more, absolute)?);
            starts.extend(more);
        }
        // There may be several minima, or one at an end.
        let best = least(&deviances);
        let mut found = starts[best].clone();
        let (mut converged, mut rise_without_signal) = (true, f64::NAN);
        let pulled = self.process.model == Some(Model::OrnsteinUhlenbeck) && self.fixed.is_none();
        if free == [VALUE] {
            // On a star tree every value fits alike, and rounding must not choose among them.
            let level = deviances.iter().all(|x| x - deviances[best] < self.rounding());
            found.value =
                if level { range.neutral() } else { self.refined(&range, &deviances, best) };
            rise_without_signal = deviances[deviances.len() - 1];
        } else if !free.is_empty() {
            let space = Space::around(self.process, &found, absolute);
            let mut x = space.coordinates(&found);
            converged = self.descend(&space, &mut x, &free)?.1;
            found = space.parameters(&x, self.fixed);
            if pulled {
                // With no signal left, an estimated error is only more of the same.
                let last = starts.len() - 2.min(starts.len() / range.grid.len());
                let mut x = space.coordinates(&starts[last + least(&deviances[last..])]);
                let rates: Vec<usize> = free.iter().copied().filter(|&i| i >= RATES).collect();
                rise_without_signal = self.descend(&space, &mut x, &rates)?.0;
            }
        }
        self.control.check()?;
        let score = self.score_on(&self.process.stretched(found.value), &found, absolute)?;
        if !absolute {
            found.error *= score.variance;
            found.rates.iter_mut().for_each(|rate| *rate *= score.variance);
        }
        rise_without_signal = if pulled { rise_without_signal - score.deviance } else { f64::NAN };
        Ok(Fit { parameters: found, score, converged, rise_without_signal })
    }

    /// The deviance, less its least, as a function of one coordinate when the others are at their best.
    fn rise<'s>(
        &'s self,
        space: &'s Space,
        estimates: &Parameters,
        held: usize,
    ) -> Result<impl FnMut(f64) -> Result<f64> + use<'s, 'a>> {
        let free: Vec<usize> =
            self.free(space.absolute).into_iter().filter(|&i| i != held).collect();
        let lowest = self.deviances(std::slice::from_ref(estimates), space.absolute)?[0];
        let mut visited = vec![space.coordinates(estimates)];
        Ok(move |at: f64| {
            let gaps: Vec<f64> = visited.iter().map(|x| (x[held] - at).abs()).collect();
            let mut x = visited[least(&gaps)].clone();
            x[held] = at;
            let deviance = self.descend(space, &mut x, &free)?.0;
            visited.push(x);
            Ok(deviance - lowest)
        })
    }

    /// The lower and the upper limits, between which the profile deviance rises by less than
    /// `height`. A parameter that was not estimated has its own value.
    ///
    /// # Errors
    /// The estimates are not of this model, or cancellation.
    pub fn limits(&self, estimates: &Parameters, height: f64) -> Result<[Parameters; 2]> {
        self.check().and(self.process.check(estimates))?;
        let space = Space::around(self.process, estimates, true);
        let relative = Space::around(self.process, estimates, self.known_errors());
        let centre = space.coordinates(estimates);
        let limit = |upper: bool| -> Result<Parameters> {
            let mut limits = centre.clone();
            for i in self.free(true) {
                let end = if upper { space.bounds[i].1 } else { space.bounds[i].0 };
                let rise = self.rise(if i == VALUE { &relative } else { &space }, estimates, i)?;
                limits[i] = crossing(rise, (centre[i], end), height)?;
                if limits[i] == end && i != VALUE && (upper || i != ERROR) {
                    limits[i] = if upper { f64::INFINITY } else { f64::NEG_INFINITY };
                }
            }
            Ok(space.parameters(&limits, self.fixed))
        };
        let (lower, upper) = rayon::join(|| limit(false), || limit(true));
        Ok([lower?, upper?])
    }

    /// How far the profile deviance is above its least at these values of the transform.
    ///
    /// # Errors
    /// As [`Profile::limits`].
    pub fn curve(&self, estimates: &Parameters, values: &[f64]) -> Result<Vec<f64>> {
        self.check().and(self.process.check(estimates))?;
        let space = Space::around(self.process, estimates, self.known_errors());
        let mut rise = self.rise(&space, estimates, VALUE)?;
        values.iter().map(|&value| rise(space.range.coordinate(value))).collect()
    }
}

pub(super) fn least(values: &[f64]) -> usize {
    (0..values.len()).min_by(|&a, &b| values[a].total_cmp(&values[b])).unwrap_or(0)
}

/// A deviance with its derivatives from differences, which at a bound are taken on one side.
struct Differenced<'a, 'b> {
    profile: &'a Profile<'b>,
    space: &'a Space,
    free: &'a [usize],
    x: Vec<f64>,
    hessian: Option<Array2<f64>>,
}

impl Objective for Differenced<'_, '_> {
    const EXACT_CURVATURE: bool = true;
    const LONGEST_STEP: f64 = 3.0;

    fn evaluate(&mut self, x: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let (space, size) = (self.space, x.len());
        self.free.iter().zip(x).for_each(|(&i, &value)| self.x[i] = value);
        let offsets = |&i: &usize| match space.bounds[i] {
            (low, _) if self.x[i] - DIFFERENCE <= low => [DIFFERENCE, 2.0 * DIFFERENCE],
            (_, high) if self.x[i] + DIFFERENCE >= high => [-DIFFERENCE, -2.0 * DIFFERENCE],
            _ => [DIFFERENCE, -DIFFERENCE],
        };
        let offsets: Vec<[f64; 2]> = self.free.iter().map(offsets).collect();
        let moved = |moves: &[(usize, usize)]| {
            let mut x = self.x.clone();
            moves.iter().for_each(|&(j, side)| x[self.free[j]] += offsets[j][side]);
            space.parameters(&x, self.profile.fixed)
        };
        // The transform is the first coordinate, so this order changes it only twice.
        let mut points = vec![moved(&[])];
        for j in (0..size).rev() {
            points.extend([moved(&[(j, 1)]), moved(&[(j, 0)])]);
            points.extend((j + 1..size).map(|k| moved(&[(j, 0), (k, 0)])));
        }
        let found = self.profile.deviances(&points, space.absolute)?;
        let mut rises = found[1..].iter().map(|value| value - found[0]);
        let mut next = || rises.next().unwrap_or(f64::NAN);
        let (mut hessian, mut first) = (Array2::zeros((size, size)), vec![0.0; size]);
        for j in (0..size).rev() {
            let ([a, b], second) = (offsets[j], next());
            first[j] = next();
            hessian[[j, j]] = 2.0 * (first[j] / a - second / b) / (a - b);
            gradient[j] = first[j] / a - a * hessian[[j, j]] / 2.0;
            for k in j + 1..size {
                hessian[[j, k]] = (next() - first[j] - first[k]) / (a * offsets[k][0]);
                hessian[[k, j]] = hessian[[j, k]];
            }
        }
        self.hessian = Some(hessian);
        Ok(found[0])
    }

    fn curvature(&mut self) -> Option<Array2<f64>> {
        self.hessian.clone()
    }
}
