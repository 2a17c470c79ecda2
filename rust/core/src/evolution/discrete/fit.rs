//! Rates of change by maximum likelihood, with profile limits.
//!
//! A rate is `unit sinh² x`. That is a square near zero, so that a rate which vanishes is an
//! ordinary minimum, and exponential where rates are large.

use ndarray::Array2;
use rayon::prelude::*;

use super::Chain;
use crate::Result;
use crate::optimize::{Minimum, Objective, Search, crossing, minimize};
use crate::posterior::Stream;
use crate::runtime::Control;

/// The fastest rate, in changes on a branch of average length.
const FASTEST: f64 = 50.0;
/// Searches start from several points, and from more with few nodes for each parameter.
const STARTS: [usize; 2] = [3, 10];
const NODES_PER_PARAMETER: usize = 100;

/// Which entries of the rate matrix share a parameter.
#[derive(Debug, Clone)]
pub struct RateModel<'a> {
    chain: Chain<'a>,
    /// Each entry's parameter, or none where there is no change.
    pattern: &'a [Option<usize>],
    count: usize,
    unit: f64,
    fastest: f64,
    /// The information of a whole history, with which a search starts.
    information: Option<Vec<f64>>,
    is_fresh: bool,
}

impl Objective for RateModel<'_> {
    const LONGEST_STEP: f64 = 1.0;

    fn evaluate(&mut self, x: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let rates: Vec<f64> = x.iter().map(|&x| self.rate(x)).collect();
        let value = self.chain.log_likelihood(&self.matrix(&rates))?;
        let (slopes, k) = (self.chain.gradient(), self.chain.states);
        let mut information = vec![1e-3; self.count];
        gradient.fill(0.0);
        for (entry, parameter) in self.pattern.iter().enumerate() {
            if let &Some(j) = parameter {
                let time = slopes[entry / k * (k + 1)];
                gradient[j] -= (slopes[entry] - time) * self.unit * (2.0 * x[j]).sinh();
                information[j] += 2.0 * self.unit * time.abs();
            }
        }
        self.information = std::mem::take(&mut self.is_fresh).then_some(information);
        Ok(-value)
    }

    fn curvature(&mut self) -> Option<Array2<f64>> {
        self.information.take().map(|diagonal| Array2::from_diag(&ndarray::arr1(&diagonal)))
    }
}

impl<'a> RateModel<'a> {
    /// # Errors
    /// No rates can give the tips their states, or cancellation.
    pub fn new(chain: Chain<'a>, pattern: &'a [Option<usize>], control: &Control) -> Result<Self> {
        let total: f64 = chain.tree.lengths()[1..].iter().sum();
        let typical = (chain.tree.nodes() - 1) as f64 / total / (chain.states - 1) as f64;
        let count = pattern.iter().flatten().max().map_or(0, |last| last + 1);
        let (unit, fastest) = (typical, FASTEST * typical);
        let mut model =
            Self { chain, pattern, count, unit, fastest, information: None, is_fresh: true };
        // The unit is near the best common rate, from one change in the tree to one a branch.
        let (mut rate, mut best) = (typical, f64::NEG_INFINITY);
        while rate * total > 0.1 {
            control.check()?;
            let value = model.chain.possible(&model.matrix(&vec![rate; count]))?;
            if value > best {
                (best, model.unit) = (value, rate);
            } else if value < best - 20.0 {
                break;
            }
            rate /= 2.5;
        }
        Ok(model)
    }

    fn rate(&self, x: f64) -> f64 {
        self.unit * x.sinh().powi(2)
    }

    fn place(&self, rate: f64) -> f64 {
        (rate / self.unit).sqrt().asinh()
    }

    /// The matrix of these parameters, with zeros on its diagonal.
    pub fn matrix(&self, rates: &[f64]) -> Vec<f64> {
        self.pattern.iter().map(|parameter| parameter.map_or(0.0, |j| rates[j])).collect()
    }

    fn search(&mut self, start: &[f64], held: Option<usize>, control: &Control) -> Result<Minimum> {
        let most = self.place(self.fastest);
        let bound = |j| if held == Some(j) { (start[j], start[j]) } else { (-most, most) };
        let bounds: Vec<_> = (0..self.count).map(bound).collect();
        let tolerance = if held.is_some() { 1e-6 } else { 1e-10 };
        self.is_fresh = true;
        minimize(self, start, &Search { bounds: &bounds, tolerance, ..Search::default() }, control)
    }

    /// The best rates, and whether their search converged.
    ///
    /// # Errors
    /// Cancellation.
    pub fn fit(&self, control: &Control) -> Result<(Vec<f64>, bool)> {
        let starts =
            STARTS[usize::from(self.chain.tree.nodes() < NODES_PER_PARAMETER * self.count)];
        let from = |number: usize| {
            let mut random = Stream::new(0, number);
            let spread = if number == 0 { 0.0 } else { 0.8 };
            let start: Vec<f64> =
                (0..self.count).map(|_| (spread * random.normal()).exp().asinh()).collect();
            self.clone().search(&start, None, control)
        };
        let found: Vec<Minimum> = (0..starts).into_par_iter().map(from).collect::<Result<_>>()?;
        let best =
            found.iter().fold(&found[0], |a, b| if b.value < a.value - 1e-7 { b } else { a });
        let rate = |&x: &f64| if x.abs() < 1e-4 { 0.0 } else { self.rate(x) };
        Ok((best.x.iter().map(rate).collect(), best.converged))
    }

    /// For each of the best `rates`, the two at which the profile log likelihood is lower by `drop`.
    ///
    /// # Errors
    /// Cancellation.
    pub fn limits(&self, rates: &[f64], drop: f64, control: &Control) -> Result<Array2<f64>> {
        let peak = self.clone().chain.possible(&self.matrix(rates))?;
        let limit = |task: usize| {
            let (j, is_upper, mut model) = (task / 2, task % 2 == 1, self.clone());
            let fall = |x: f64| {
                // A rate of exactly zero has no slope, and would stay there.
                let mut start: Vec<f64> =
                    rates.iter().map(|&rate| self.place(rate).max(0.2)).collect();
                start[j] = x.max(1e-6);
                Ok(peak + model.search(&start, Some(j), control)?.value)
            };
            let end = if is_upper { self.place(self.fastest) } else { 0.0 };
            let x = crossing(fall, (self.place(rates[j]), end), drop)?;
            Ok(if is_upper && x == end { f64::INFINITY } else { self.rate(x) })
        };
        let found: Vec<f64> =
            (0..2 * self.count).into_par_iter().map(limit).collect::<Result<_>>()?;
        Ok(Array2::from_shape_fn((self.count, 2), |(j, side)| found[2 * j + side]))
    }
}
