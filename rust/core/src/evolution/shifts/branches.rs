//! A rate for every branch: that of its regime, times a factor of its own that is shrunk towards 1.

use ndarray::{Array2, ArrayView2};
use rayon::prelude::*;

use super::rates::{Problem, Regimes, regime_of_nodes};
use super::scan::Scan;
use super::tip_counts;
use crate::Result;
use crate::family::special::normal_quantile;
use crate::linalg::{dot, positive_inverse};
use crate::optimize::minimize_scalar;
use crate::runtime::{Control, memory};
use crate::tree::{Root, Tree};

/// Points in the grid of a branch's log factor, which is densest near zero.
const GRID: usize = 128;
/// One branch in a hundred is taken to have a log factor of this wide SD.
const RARE: (f64, f64) = (0.01, 2.0);
const SPREADS: (f64, f64) = (0.03, 1.6);
const ROUNDS: usize = 16;

#[derive(Debug, Clone, Copy)]
pub struct RateSearch {
    /// The effective number of independent variables.
    pub dimensions: f64,
    pub min_tips: usize,
    pub max_shifts: usize,
    /// One less the chance of a false shift, and the coverage of limits.
    pub confidence: f64,
    pub permutations: usize,
    pub seed: u64,
}

/// Rates and the error share one arbitrary unit.
#[derive(Debug, Clone)]
pub struct BranchRates {
    /// The node of each shift, which starts regime 1, 2, ..., and its P when it was found.
    pub shifts: Vec<(usize, f64)>,
    pub regime_of_node: Vec<usize>,
    pub log_rates: Vec<f64>,
    pub log_rate_covariance: Array2<f64>,
    /// For each node: the rate of its branch; and given the regime's rate, its variance and limits.
    pub branches: Array2<f64>,
    pub error: f64,
    /// The SD of the branches' log factors.
    pub spread: f64,
}

/// # Errors
/// Cancellation.
pub fn branch_rates(
    tree: &Tree,
    values: ArrayView2<'_, f64>,
    noise: &[f64],
    search: RateSearch,
    control: &Control,
) -> Result<BranchRates> {
    let problem = Problem::new(tree, values, noise);
    let finder = Finder { problem: &problem, search, tips: tip_counts(tree), control };
    let (mut regimes, mut chances) = (problem.fit(Vec::new(), None, control)?, Vec::new());
    while regimes.shifts.len() < search.max_shifts {
        let scan = Scan::new(&problem, &regimes, search.min_tips - 1, search.dimensions);
        let found = scan.test(search.permutations, search.seed, control)?;
        let Some((node, p)) = found.filter(|(_, p)| *p <= 1.0 - search.confidence + 1e-12) else {
            break;
        };
        let larger =
            problem.fit([&regimes.shifts[..], &[node]].concat(), Some(&regimes), control)?;
        regimes = finder.relocated(larger, chances.len())?;
        chances.push(p);
    }
    // Later shifts may explain an earlier one, or show that it lies a node away.
    let needed = normal_quantile((1.0 - search.confidence) / 10.0).powi(2);
    for shift in (0..chances.len().saturating_sub(1)).rev() {
        let mut fewer = regimes.shifts.clone();
        fewer.remove(shift);
        let smaller = problem.fit(fewer, Some(&regimes), control)?;
        if (smaller.deviance - regimes.deviance) * finder.dispersion(&regimes).0.recip() < needed {
            regimes = smaller;
            chances.remove(shift);
        } else {
            regimes = finder.relocated(regimes, shift)?;
        }
    }
    let (dispersion, information) = finder.dispersion(&regimes);
    let (branches, error, spread) = finder.shrunk(&regimes)?;
    let count = chances.len() + 1;
    // An error of zero is on its bound, where it takes nothing from the rates.
    let free = count + usize::from(problem.error(&regimes.x) > 0.0);
    let inverse = positive_inverse(information.slice(ndarray::s![..free, ..free]))?;
    Ok(BranchRates {
        shifts: regimes.shifts.iter().copied().zip(chances).collect(),
        log_rates: regimes.x[..count].to_vec(),
        log_rate_covariance: &inverse.slice(ndarray::s![..count, ..count]) * (2.0 * dispersion),
        regime_of_node: regimes.of_node,
        branches,
        error,
        spread,
    })
}

struct Finder<'a> {
    problem: &'a Problem<'a>,
    search: RateSearch,
    tips: Vec<usize>,
    control: &'a Control,
}

impl Finder<'_> {
    /// Half the variance of a squared contrast, at least that of normal changes; and the information.
    fn dispersion(&self, regimes: &Regimes) -> (f64, Array2<f64>) {
        let pass = self.problem.pass(&regimes.rates(), self.problem.error(&regimes.x));
        let squares: f64 =
            pass.pruning.contrasted().map(|x| (pass.contrasts[x] - 1.0).powi(2)).sum();
        let freedom = self.tips[0].saturating_sub(regimes.x.len()).max(1);
        let dispersion = (squares / freedom as f64 / 2.0).max(self.search.dimensions.recip());
        (dispersion, self.problem.information(regimes, &pass.pruning))
    }

    fn is_allowed(&self, shifts: &[usize]) -> bool {
        let tree = self.problem.tree;
        let (of_node, mut contrasts) = (regime_of_nodes(tree, shifts), vec![0; shifts.len() + 1]);
        for (regime, children) in of_node.into_iter().zip(tree.child_counts()) {
            contrasts[regime] += children.saturating_sub(1);
        }
        contrasts.iter().all(|&count| count + 1 >= self.search.min_tips)
    }

    /// Move one shift to its parent, sister or child while the likelihood gains. Of two clades that
    /// fit alike, as the root's do, the smaller has the shift.
    fn relocated(&self, mut regimes: Regimes, shift: usize) -> Result<Regimes> {
        let (parents, mut tried) = (self.problem.tree.parents(), regimes.shifts.clone());
        loop {
            let at = regimes.shifts[shift];
            let is_near =
                |x: usize| x == parents[at] || parents[x] == at || parents[x] == parents[at];
            for node in
                (1..parents.len()).filter(|&x| is_near(x) && self.tips[x] >= self.search.min_tips)
            {
                let mut shifts = regimes.shifts.clone();
                shifts[shift] = node;
                if tried.contains(&node) || !self.is_allowed(&shifts) {
                    continue;
                }
                tried.push(node);
                let moved = self.problem.fit(shifts, Some(&regimes), self.control)?;
                let margin =
                    if self.tips[node] < self.tips[regimes.shifts[shift]] { 1e-4 } else { -1e-4 };
                if moved.deviance < regimes.deviance + margin {
                    regimes = moved;
                }
            }
            if regimes.shifts[shift] == at {
                return Ok(regimes);
            }
        }
    }

    /// Each branch's posterior, with the others at their posterior means; the error; and the spread
    /// of the prior, which maximises the product of the branches' marginal likelihoods.
    fn shrunk(&self, regimes: &Regimes) -> Result<(Array2<f64>, f64, f64)> {
        let (problem, grid, lengths) = (self.problem, Grid::new(), self.problem.tree.lengths());
        let (mut typical, mut error) = (regimes.rates(), problem.error(&regimes.x));
        let (mut factors, mut spread) = (vec![1.0; lengths.len()], 0.0);
        let mut likelihoods: Array2<f64> = memory::zeros((lengths.len(), GRID));
        let likelihoods = likelihoods.as_slice_mut().unwrap_or_default();
        for round in 1..=ROUNDS {
            self.control.check()?;
            let rates: Vec<f64> = typical.iter().zip(&factors).map(|(a, b)| a * b).collect();
            let pass = problem.pass(&rates, error);
            let precisions = pass.pruning.precisions(Root::Unknown);
            likelihoods.par_chunks_mut(GRID).enumerate().with_min_len(256).for_each(
                |(node, out)| {
                    // The branch's share of the variance of its own change, as the other tips see it.
                    let share = if node > 0 {
                        (lengths[node] * rates[node] * precisions[node]).min(1.0)
                    } else {
                        0.0
                    };
                    let square =
                        if share > 1e-12 { pass.slopes[node] / precisions[node] } else { 1.0 };
                    grid.likelihood(share, square, factors[node], self.search.dimensions, out);
                },
            );
            let misfit = |spread: f64| {
                let prior = grid.prior(spread);
                -likelihoods.chunks(GRID).map(|row| dot(row, &prior).ln()).sum::<f64>()
            };
            spread = minimize_scalar(misfit, SPREADS, 1e-3);
            if round == ROUNDS {
                break;
            }
            let prior = grid.prior(spread);
            let weighted: Vec<f64> = prior.iter().zip(&grid.factors).map(|(a, b)| a * b).collect();
            // Observed and expected squares, for each regime and then for the error.
            let mut balance = vec![[1e-12; 2]; regimes.x.len()];
            for (node, row) in likelihoods.chunks(GRID).enumerate().skip(1) {
                // Sisters share their evidence, and would overshoot together with whole steps.
                factors[node] = (factors[node] * dot(row, &weighted) / dot(row, &prior)).sqrt();
                for (side, square) in [pass.slopes[node], precisions[node]].into_iter().enumerate()
                {
                    balance[regimes.of_node[node]][side] += lengths[node] * rates[node] * square;
                    balance[regimes.x.len() - 1][side] += problem.noise[node] * square;
                }
            }
            for (regime, &top) in [0].iter().chain(&regimes.shifts).enumerate() {
                let swamping = problem.swamping(typical[top], error);
                balance[regime][0] += swamping / (1.0 + swamping);
            }
            let steps: Vec<f64> = balance.iter().map(|[seen, due]| (seen / due).sqrt()).collect();
            typical
                .iter_mut()
                .zip(&regimes.of_node)
                .for_each(|(rate, &regime)| *rate *= steps[regime]);
            error *= steps[steps.len() - 1];
        }
        let prior = grid.prior(spread);
        let summary = |(row, rate): (&[f64], f64)| {
            let [mean, variance, lower, upper] = grid.summary(row, &prior, self.search.confidence);
            [rate * mean, rate * rate * variance, rate * lower, rate * upper]
        };
        let rows: Vec<[f64; 4]> = likelihoods.chunks(GRID).zip(typical).map(summary).collect();
        Ok((Array2::from(rows), error, spread))
    }
}

struct Grid {
    /// The bounds of the cells, as log factors.
    edges: Vec<f64>,
    factors: Vec<f64>,
}

impl Grid {
    fn new() -> Self {
        let at = |step: f64| 0.15 * (9.4 * (step / GRID as f64 - 0.5)).sinh();
        let edges = (0..=GRID).map(|step| at(step as f64)).collect();
        Self { edges, factors: (0..GRID).map(|step| at(step as f64 + 0.5).exp()).collect() }
    }

    /// A mixture of two lognormal distributions of mean 1.
    fn prior(&self, spread: f64) -> Vec<f64> {
        let density = |x: f64, sd: f64| (-(x / sd + sd / 2.0).powi(2) / 2.0).exp() / sd;
        let mass = |cell: &[f64]| {
            let x = (cell[0] + cell[1]) / 2.0;
            (cell[1] - cell[0])
                * ((1.0 - RARE.0) * density(x, spread) + RARE.0 * density(x, RARE.1))
        };
        self.edges.windows(2).map(mass).collect()
    }

    /// The likelihood of each factor, scaled to a maximum of 1.
    fn likelihood(&self, share: f64, square: f64, current: f64, dimensions: f64, out: &mut [f64]) {
        for (out, factor) in out.iter_mut().zip(&self.factors) {
            let variance = 1.0 - share + share * factor / current;
            *out = -dimensions / 2.0 * (variance.ln() + square / variance);
        }
        let peak = out.iter().fold(f64::NEG_INFINITY, |most, x| x.max(most));
        out.iter_mut().for_each(|x| *x = if *x > peak - 60.0 { (*x - peak).exp() } else { 0.0 });
    }

    /// The posterior's mean, variance and central limits.
    fn summary(&self, likelihood: &[f64], prior: &[f64], confidence: f64) -> [f64; 4] {
        let total = dot(likelihood, prior);
        let masses = || likelihood.iter().zip(prior).map(|(a, b)| a * b / total);
        let mean: f64 = masses().zip(&self.factors).map(|(mass, x)| mass * x).sum();
        let variance = masses().zip(&self.factors).map(|(mass, x)| mass * (x - mean).powi(2)).sum();
        let quantile = |mut left: f64| {
            for (mass, cell) in masses().zip(self.edges.windows(2)) {
                if mass >= left {
                    return (cell[0] + (cell[1] - cell[0]) * left / mass).exp();
                }
                left -= mass;
            }
            self.edges[GRID].exp()
        };
        [mean, variance, quantile((1.0 - confidence) / 2.0), quantile((1.0 + confidence) / 2.0)]
    }
}
