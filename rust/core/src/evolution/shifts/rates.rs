//! One rate for each regime, and error at the tips, by REML.
//!
//! The likelihood takes the variables as independent with one variance. Its estimating equations
//! hold whatever their covariance, and whatever that of the error. Deviances are for one dimension.

use ndarray::{Array2, ArrayView2, Axis};
use rayon::prelude::*;

use crate::Result;
use crate::linalg::dot;
use crate::optimize::{Objective, Search, minimize};
use crate::runtime::{Control, vectorised};
use crate::tree::{Pruning, Root, Tree};

/// Columns that go through the tree together.
const BLOCK: usize = 32;
/// The range of a log rate, about that of Brownian motion.
const REACH: f64 = 14.0;
/// A small share of the variance that a branch of average length adds.
const SWAMPED: f64 = 0.05;

pub(super) struct Problem<'a> {
    pub tree: &'a Tree,
    pub noise: &'a [f64],
    blocks: Vec<Vec<f64>>,
    /// What squares are multiplied by, so that rates are near 1.
    scale: f64,
    /// The error is `error_unit (eˣ − 1)`, which can reach zero.
    error_unit: f64,
}

/// A pass at given rates, with each node's squared contrast and squared slope.
pub(super) struct Pass<'a> {
    pub pruning: Pruning<'a>,
    pub contrasts: Vec<f64>,
    pub slopes: Vec<f64>,
}

/// The nodes whose branches start regimes 1, 2, ..., and the estimates.
#[derive(Debug, Clone)]
pub(super) struct Regimes {
    pub shifts: Vec<usize>,
    pub of_node: Vec<usize>,
    /// Each regime's log rate, and then the error's parameter.
    pub x: Vec<f64>,
    pub deviance: f64,
}

impl Regimes {
    pub fn rates(&self) -> Vec<f64> {
        let rates: Vec<f64> = self.x.iter().map(|x| x.exp()).collect();
        self.of_node.iter().map(|&regime| rates[regime]).collect()
    }
}

pub(super) fn regime_of_nodes(tree: &Tree, shifts: &[usize]) -> Vec<usize> {
    let mut regimes = vec![0; tree.nodes()];
    shifts.iter().zip(1..).for_each(|(&node, regime)| regimes[node] = regime);
    for (node, parent) in tree.branches() {
        if regimes[node] == 0 {
            regimes[node] = regimes[parent];
        }
    }
    regimes
}

impl<'a> Problem<'a> {
    pub fn new(tree: &'a Tree, values: ArrayView2<'_, f64>, noise: &'a [f64]) -> Self {
        let blocks = values.axis_chunks_iter(Axis(1), BLOCK).map(|x| tree.at_tips(x)).collect();
        let total: f64 = tree.lengths()[1..].iter().sum();
        let error_unit = if noise.iter().any(|&x| x > 0.0) {
            SWAMPED * total / tree.nodes() as f64
        } else {
            0.0
        };
        let mut problem = Self { tree, noise, blocks, scale: 1.0, error_unit };
        let pass = problem.pass(&vec![1.0; tree.nodes()], problem.error(&[1.0]));
        problem.scale = (values.nrows() - 1) as f64 / pass.contrasts.iter().sum::<f64>();
        problem
    }

    /// The error's variance at these parameters.
    pub fn error(&self, x: &[f64]) -> f64 {
        self.error_unit * x[x.len() - 1].exp_m1()
    }

    /// How far error swamps a rate. A regime whose tips differ less than the common error would
    /// have a rate of zero, so the deviance gains `ln(1 + this)`: at most one contrast's worth.
    pub fn swamping(&self, rate: f64, error: f64) -> f64 {
        if error > 0.0 { SWAMPED.powi(2) * error / (rate * self.error_unit) } else { 0.0 }
    }

    pub fn pass(&self, rates: &[f64], error: f64) -> Pass<'a> {
        let (nodes, lengths) = (self.tree.nodes(), self.tree.lengths());
        let length = |node: usize| lengths[node] * rates[node] + error * self.noise[node];
        let pruning = Pruning::new(self.tree, (0..nodes).map(length).collect());
        let sums = |(means, rows): &mut (Vec<f64>, Vec<f64>), block: &Vec<f64>| {
            let width = block.len() / nodes;
            means.clone_from(block);
            rows.resize(block.len(), 0.0);
            vectorised(
                #[inline(always)]
                || {
                    let mut squares = vec![[0.0; 2]; nodes];
                    pruning.rise(means, rows, width);
                    for (out, row) in squares.iter_mut().zip(rows.chunks_exact(width)).skip(1) {
                        out[0] = dot(row, row);
                    }
                    pruning.fall(Root::Unknown, means, rows, width);
                    for (out, row) in squares.iter_mut().zip(rows.chunks_exact(width)) {
                        out[1] = dot(row, row);
                    }
                    squares
                },
            )
        };
        let parts: Vec<_> =
            self.blocks.par_iter().with_min_len(4).map_init(Default::default, sums).collect();
        let total = |kind: usize| {
            (0..nodes)
                .map(|node| self.scale * parts.iter().map(|x| x[node][kind]).sum::<f64>())
                .collect()
        };
        Pass { contrasts: total(0), slopes: total(1), pruning }
    }

    /// The expected Hessian of the deviance, as if a contrast had only its ancestor's regime.
    pub fn information(&self, regimes: &Regimes, pruning: &Pruning<'_>) -> Array2<f64> {
        let (last, error) = (regimes.x.len() - 1, self.error(&regimes.x));
        let (mut information, by_error) =
            (Array2::eye(last + 1) * 1e-6, pruning.sensitivities(self.noise));
        for node in pruning.contrasted() {
            let regime = regimes.of_node[self.tree.parents()[node]];
            let (a, b) = (1.0 - error * by_error[node], (error + self.error_unit) * by_error[node]);
            information[[regime, regime]] += a * a;
            information[[regime, last]] += a * b;
            information[[last, regime]] += a * b;
            information[[last, last]] += b * b;
        }
        information
    }

    /// The fit with these shifts, starting from the rates of another fit.
    pub fn fit(
        &self,
        shifts: Vec<usize>,
        from: Option<&Regimes>,
        control: &Control,
    ) -> Result<Regimes> {
        let (of_node, last) = (regime_of_nodes(self.tree, &shifts), shifts.len() + 1);
        let (mut x, mut counts) = (vec![0.0; last + 1], vec![0.0; last]);
        x[last] = from.map_or(1.0, |from| from.x[from.x.len() - 1]);
        for (node, &regime) in of_node.iter().enumerate() {
            counts[regime] += 1.0;
            x[regime] +=
                (from.map_or(0.0, |from| from.x[from.of_node[node]]) - x[regime]) / counts[regime];
        }
        let mut bounds = vec![(-REACH, REACH); last];
        bounds.push((0.0, if self.error_unit > 0.0 { 2.0 * REACH } else { 0.0 }));
        let regimes = Regimes { shifts, of_node, x: x.clone(), deviance: 0.0 };
        let mut objective = Deviance { problem: self, regimes, pruning: None };
        let search = Search { bounds: &bounds, tolerance: 1e-7, max_iterations: 100 };
        let found = minimize(&mut objective, &x, &search, control)?;
        Ok(Regimes { x: found.x, deviance: found.value, ..objective.regimes })
    }
}

struct Deviance<'a> {
    problem: &'a Problem<'a>,
    regimes: Regimes,
    pruning: Option<Pruning<'a>>,
}

impl Objective for Deviance<'_> {
    const LONGEST_STEP: f64 = 1.5;

    fn evaluate(&mut self, x: &[f64], gradient: &mut [f64]) -> Result<f64> {
        self.regimes.x.copy_from_slice(x);
        let (problem, rates, error) = (self.problem, self.regimes.rates(), self.problem.error(x));
        let pass = problem.pass(&rates, error);
        gradient.fill(0.0);
        for (node, precision) in
            pass.pruning.precisions(Root::Unknown).into_iter().enumerate().skip(1)
        {
            let slope = precision - pass.slopes[node];
            gradient[self.regimes.of_node[node]] +=
                slope * problem.tree.lengths()[node] * rates[node];
            gradient[x.len() - 1] += slope * problem.noise[node] * (error + problem.error_unit);
        }
        let mut value =
            pass.pruning.log_determinant(Root::Unknown) + pass.contrasts.iter().sum::<f64>();
        for (regime, rate) in x[..x.len() - 1].iter().map(|x| x.exp()).enumerate() {
            let swamping = problem.swamping(rate, error);
            value += swamping.ln_1p();
            gradient[regime] -= swamping / (1.0 + swamping);
            gradient[x.len() - 1] +=
                problem.swamping(rate, error + problem.error_unit) / (1.0 + swamping);
        }
        self.pruning = Some(pass.pruning);
        Ok(value)
    }

    fn curvature(&mut self) -> Option<Array2<f64>> {
        Some(self.problem.information(&self.regimes, self.pruning.as_ref()?))
    }
}
