//! The covariances among and within species, from records with missing cells.
//!
//! A few EM steps find their scale. Quasi-Newton steps then move a lower triangular `M` from the
//! identity, where a covariance is `L M Mᵀ Lᵀ` and `L` is the Cholesky factor that EM reached.

use std::ops::Range as Draws;

use ndarray::{Array2, Axis};
use rayon::prelude::*;

use super::messages::{Covariances, Messages, Predictions, Records};
use super::process::{Parameters, Process};
use super::range::Range;
use super::search::least;
use crate::linalg::{cholesky, gram, matmul};
use crate::optimize::{Objective, Search, crossing, hessian, minimize};
use crate::posterior::Stream;
use crate::runtime::{Control, memory};
use crate::tree::Model;
use crate::{Error, Result};

const EM_STEPS: usize = 6;
const DIFFERENCE: f64 = 1e-4;
/// Under a stronger pull, the precision of a fossil of age 1 would overflow.
const STRONGEST_PULL: f64 = 100.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Within {
    None,
    Diagonal,
    Full,
}

/// Traits of about unit variance, and their model.
pub struct Gaps<'a> {
    pub process: &'a Process,
    pub records: Records<'a>,
    pub within: Within,
    pub restricted: bool,
    /// The transform's parameter, if it is not to be estimated.
    pub fixed: Option<f64>,
    pub control: &'a Control,
}

#[derive(Debug, Clone)]
pub struct Estimates {
    pub value: f64,
    /// Lower triangular factors of the rate matrix and of the covariance within species.
    pub roots: [Array2<f64>; 2],
    pub deviance: f64,
    pub converged: bool,
}

impl<'a> Gaps<'a> {
    fn range(&self) -> Range {
        let mut range = self.process.range();
        if self.process.model == Some(Model::OrnsteinUhlenbeck) {
            let age = self.process.tree.oldest_tip_age();
            range.grid.retain(|value| value * age < 1.01 * STRONGEST_PULL);
        }
        range
    }

    fn check(&self) -> Result<()> {
        let (Records { tips, values, design }, nodes) = (self.records, self.process.tree.nodes());
        let p = values.ncols();
        memory::require(&[2, nodes + tips.len(), p, 1 + p + p * design.ncols()]);
        let sound = [values.nrows(), design.nrows()] == [tips.len(); 2]
            && tips.iter().all(|&tip| tip < self.process.tips.len())
            && p * design.ncols() > 0;
        if sound { Ok(()) } else { Err(Error::Input("each row needs a tip and a design".into())) }
    }

    /// Call `then` with the messages. The first root is of the covariance after the time `unit`.
    fn with_messages<T>(
        &self,
        (value, unit): (f64, f64),
        roots: &[Array2<f64>; 2],
        then: impl FnOnce(&Messages<'_>) -> T,
    ) -> Result<T> {
        self.control.check()?;
        let at = Parameters { value, error: 0.0, rates: vec![unit.recip()] };
        let (lengths, scales) = self.process.branches(&at)?;
        let flat = |matrix: &Array2<f64>| matrix.iter().copied().collect::<Vec<f64>>();
        let [rate, within] = [0, 1].map(|i| flat(&gram(roots[i].view())));
        let within = (self.within != Within::None).then_some(&within[..]);
        let (lengths, scales, root) = (&lengths[..], &scales[..], &flat(&roots[0])[..]);
        let model = Covariances { lengths, scales, root, rate: &rate, within };
        let Records { tips, values, design } = self.records;
        let records = Records { tips, values: values.view(), design: design.view() };
        Ok(then(&Messages::new(self.process, records, model, self.restricted)?))
    }

    fn slopes(&self, at: (f64, f64), roots: &[Array2<f64>; 2]) -> Result<(f64, [Array2<f64>; 2])> {
        let p = self.records.values.ncols();
        let square = |x: Vec<f64>| Array2::from_shape_fn((p, p), |(i, j)| x[i * p + j]);
        self.with_messages(at, roots, |x| (x.deviance, x.slopes(self.restricted).map(square)))
    }

    /// EM steps at one value of the transform. Gives the deviance before the last.
    fn expect(&self, value: f64, roots: &mut [Array2<f64>; 2], steps: usize) -> Result<f64> {
        let counts = [self.process.tree.nodes() - 1, self.records.tips.len()];
        let mut deviance = f64::INFINITY;
        for _ in 0..steps {
            let slopes;
            (deviance, slopes) = self.slopes((value, self.process.typical(value)), roots)?;
            for (i, slope) in slopes.iter().enumerate() {
                let old = gram(roots[i].view());
                let step = matmul(matmul(old.view(), slope.view()).view(), old.view());
                let mut new = old - step / counts[i] as f64;
                if i == 1 && self.within == Within::Diagonal {
                    new = Array2::from_diag(&new.diag());
                }
                roots[i] = cholesky(new.view())?;
            }
        }
        Ok(deviance)
    }

    /// The entries of the factors that are parameters, as (matrix, row, column).
    pub fn entries(&self) -> Vec<(usize, usize, usize)> {
        let p = self.records.values.ncols();
        let all = (0..2).flat_map(|m| (0..p).flat_map(move |i| (0..=i).map(move |j| (m, i, j))));
        let free = |&(m, i, j): &(usize, usize, usize)| match self.within {
            Within::None => m == 0,
            Within::Diagonal => m == 0 || i == j,
            Within::Full => true,
        };
        all.filter(free).collect()
    }

    fn around(
        &self,
        roots: [Array2<f64>; 2],
        value: f64,
        free: bool,
    ) -> (Relative<'_, 'a>, Vec<f64>) {
        let (entries, range) = (self.entries(), self.range());
        let mut x: Vec<f64> = entries.iter().map(|&(_, i, j)| f64::from(i == j)).collect();
        x.extend(free.then(|| range.coordinate(value)));
        let fixed = (!free).then_some(value);
        (Relative { gaps: self, roots, entries, range, fixed, unit: None, bend: None }, x)
    }

    /// The nearest minimum. The first root is, and stays, that of a tip's covariance.
    fn descend(&self, roots: [Array2<f64>; 2], value: f64, free: bool) -> Result<Estimates> {
        let (mut objective, start) = self.around(roots, value, free);
        let bounds = objective.bounds();
        let search = Search { bounds: &bounds, tolerance: 1e-8, ..Search::default() };
        let found = minimize(&mut objective, &start, &search, self.control)?;
        let (value, roots) = objective.at(&found.x);
        Ok(Estimates { value, roots, deviance: found.value, converged: found.converged })
    }

    fn is_free(&self) -> bool {
        self.fixed.is_none() && self.process.model.is_some()
    }

    /// # Errors
    /// The data do not determine the covariances, or cancellation.
    pub fn fit(&self) -> Result<Estimates> {
        self.check()?;
        let identity = Array2::<f64>::eye(self.records.values.ncols());
        let mut roots = [identity.clone(), identity * 0.4];
        let mut value = self.fixed.unwrap_or(0.0);
        if self.is_free() {
            let grid = self.range().grid;
            let tried = |&value: &f64| self.expect(value, &mut roots.clone(), 4).unwrap_or(1e100);
            value = grid[least(&grid.par_iter().map(tried).collect::<Vec<f64>>())];
        }
        self.expect(value, &mut roots, EM_STEPS)?;
        let mut found = self.descend(roots, value, self.is_free())?;
        found.roots[0] /= self.process.typical(found.value).sqrt();
        Ok(found)
    }

    /// # Errors
    /// As [`Gaps::fit`].
    pub fn predictions(&self, estimates: &Estimates) -> Result<Predictions> {
        self.check()?;
        self.at(estimates, |messages| messages.predictions())
    }

    fn at<T>(&self, estimates: &Estimates, then: impl FnOnce(&Messages<'_>) -> T) -> Result<T> {
        let unit = self.process.typical(estimates.value);
        let roots = [&estimates.roots[0] * unit.sqrt(), estimates.roots[1].clone()];
        self.with_messages((estimates.value, unit), &roots, then)
    }

    /// One row a draw, holding all rows of the data with their gaps filled.
    ///
    /// # Errors
    /// As [`Gaps::fit`].
    pub fn draws(
        &self,
        estimates: &Estimates,
        seed: u64,
        draws: Draws<usize>,
    ) -> Result<Array2<f64>> {
        self.check()?;
        let mut out = memory::zeros((draws.len(), self.records.values.len()));
        self.at(estimates, |messages| {
            out.axis_iter_mut(Axis(0)).into_par_iter().zip(draws).try_for_each(|(out, number)| {
                messages.draw(&mut Stream::new(seed, number), out.into_slice().unwrap_or_default());
                self.control.check()
            })
        })??;
        Ok(out)
    }

    /// The deviance's Hessian in the [`Gaps::entries`] of `M` about the estimates, and last in the
    /// transform if that was estimated inside its range.
    ///
    /// # Errors
    /// As [`Gaps::fit`].
    pub fn hessian(&self, estimates: &Estimates) -> Result<Array2<f64>> {
        self.check()?;
        let (low, high) = self.range().ends();
        let free = self.is_free() && low < estimates.value && estimates.value < high;
        let unit = self.process.typical(estimates.value);
        let roots = [&estimates.roots[0] * unit.sqrt(), estimates.roots[1].clone()];
        let (mut objective, x) = self.around(roots, estimates.value, free);
        objective.unit = Some(unit);
        let bounds = objective.bounds();
        hessian(&mut objective, &x, &Search { bounds: &bounds, ..Search::default() }, self.control)
    }

    /// The transform's values between which the profile deviance rises by less than `height`.
    ///
    /// # Errors
    /// As [`Gaps::fit`].
    pub fn limits(&self, estimates: &Estimates, height: f64) -> Result<[f64; 2]> {
        self.check()?;
        let range = self.range();
        let limit = |end: f64| {
            let mut roots = estimates.roots.clone();
            roots[0] *= self.process.typical(estimates.value).sqrt();
            let rise = |x: f64| match self.descend(roots.clone(), range.value(x), false) {
                Err(Error::NoConvergence(_)) => Ok(f64::INFINITY),
                found => found.map(|found| found.deviance - estimates.deviance),
            };
            crossing(rise, (range.coordinate(estimates.value), end), height).map(|x| range.value(x))
        };
        let (lower, upper) = rayon::join(|| limit(range.bounds().0), || limit(range.bounds().1));
        Ok([lower?, upper?])
    }
}

/// The deviance as a function of the entries of `M`, and last of the transform unless it is fixed.
struct Relative<'a, 'b> {
    gaps: &'a Gaps<'b>,
    roots: [Array2<f64>; 2],
    entries: Vec<(usize, usize, usize)>,
    range: Range,
    fixed: Option<f64>,
    /// The time that the first covariance is for, if not a tip's under each transform.
    unit: Option<f64>,
    /// The second derivative in the transform; infinite once the search has been given a curvature.
    bend: Option<f64>,
}

impl Relative<'_, '_> {
    fn bounds(&self) -> Vec<(f64, f64)> {
        let mut bounds = vec![(f64::NEG_INFINITY, f64::INFINITY); self.entries.len()];
        bounds.extend(self.fixed.is_none().then(|| self.range.bounds()));
        bounds
    }

    fn at(&self, x: &[f64]) -> (f64, [Array2<f64>; 2]) {
        let mut factors = [0, 1].map(|_| Array2::eye(self.roots[0].nrows()));
        self.entries.iter().zip(x).for_each(|(&(m, i, j), &x)| factors[m][[i, j]] = x);
        let value = self.fixed.unwrap_or_else(|| self.range.value(x[x.len() - 1]));
        (value, [0, 1].map(|m| matmul(self.roots[m].view(), factors[m].view())))
    }

    fn with_slopes(&mut self, x: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let ((value, roots), gaps) = (self.at(x), self.gaps);
        let timed = |value: f64| (value, self.unit.unwrap_or_else(|| gaps.process.typical(value)));
        let (deviance, slopes) = gaps.slopes(timed(value), &roots)?;
        let slopes = [0, 1]
            .map(|m| matmul(self.roots[m].t(), matmul(slopes[m].view(), roots[m].view()).view()));
        for (slope, &(m, i, j)) in gradient.iter_mut().zip(&self.entries) {
            *slope = 2.0 * slopes[m][[i, j]];
        }
        if self.fixed.is_none() {
            let ((low, high), last) = (self.range.bounds(), x.len() - 1);
            let [a, b] = match x[last] {
                x if x - DIFFERENCE <= low => [DIFFERENCE, 2.0 * DIFFERENCE],
                x if x + DIFFERENCE >= high => [-DIFFERENCE, -2.0 * DIFFERENCE],
                _ => [DIFFERENCE, -DIFFERENCE],
            };
            let slope = |step: f64| {
                let at = timed(self.range.value(x[last] + step));
                gaps.with_messages(at, &roots, |messages| (messages.deviance - deviance) / step)
            };
            let first = slope(a)?;
            let bend = 2.0 * (first - slope(b)?) / (a - b);
            gradient[last] = first - a * bend / 2.0;
            self.bend.get_or_insert(bend);
        }
        Ok(deviance)
    }
}

impl Objective for Relative<'_, '_> {
    fn evaluate(&mut self, x: &[f64], gradient: &mut [f64]) -> Result<f64> {
        match self.with_slopes(x, gradient) {
            Err(Error::NotPositiveDefinite { .. }) => Ok(f64::INFINITY),
            found => found,
        }
    }

    /// At the start, about the information of complete data. The search learns the rest.
    fn curvature(&mut self) -> Option<Array2<f64>> {
        let bend = self.bend.replace(f64::INFINITY).unwrap_or(1.0);
        let (species, rows) = (self.gaps.process.tips.len(), self.gaps.records.tips.len());
        let counts = [species.min(rows), rows.saturating_sub(species).max(rows / 10).max(1)];
        let information =
            |&(m, i, j): &(usize, usize, usize)| counts[m] as f64 * if i == j { 3.0 } else { 1.4 };
        let last = self.fixed.is_none().then_some(bend.abs().max(1.0));
        let diagonal: ndarray::Array1<f64> =
            self.entries.iter().map(information).chain(last).collect();
        bend.is_finite().then(|| Array2::from_diag(&diagonal))
    }
}
