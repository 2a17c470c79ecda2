//! Ornstein-Uhlenbeck evolution with one α, from a root at its optimum, with given shifts.
//!
//! Let `d = exp(−α (1 − depth))`. The tips' values times their `d` are Brownian on a transformed
//! tree, whatever their ages. In those terms the root's optimum has the column `d`, and a shift at
//! the start of a branch has, for the tips below, their `d` less that of the branch's parent.

use ndarray::{Array2, ArrayView2, s};

use crate::Result;
use crate::linalg::{cholesky, gram, matmul, solve, sum_of_squares};
use crate::optimize::{Search, crossing, minimize, minimize_scalar};
use crate::runtime::Control;
use crate::tree::{Model, Pruning, Root, Tree};

const LEAST_LOG_PULL: f64 = -5.0;
/// The error is `ERROR_UNIT (eˣ − 1)` times the variance that evolution gives a living tip.
const ERROR_UNIT: f64 = 0.01;
const MOST_ERROR: f64 = 8.0;
const IMPOSSIBLE: f64 = 1e100;

/// Data whose optima may shift.
pub struct Optima<'a> {
    pub(super) tree: &'a Tree,
    pub(super) values: Array2<f64>,
    noise: &'a [f64],
    /// Whether the variables covary freely, or are independent with one variance.
    covarying: bool,
    tips: Vec<usize>,
    sizes: Vec<usize>,
    depths: Vec<f64>,
}

pub(super) struct Process<'a> {
    pub pruning: Pruning<'a>,
    pub decay: Vec<f64>,
    /// The error's variance, as a multiple of the rate.
    error: f64,
}

#[derive(Debug, Clone)]
pub struct OptimumFit {
    /// `log α` and the error's parameter.
    pub x: [f64; 2],
    /// α and its limits, which may be zero and infinite.
    pub alpha: [f64; 3],
    /// The error's variance, as a multiple of the rate.
    pub error: f64,
    pub deviance: f64,
    /// The root's optimum, and then each shift.
    pub coefficients: Array2<f64>,
    /// The covariance among those rows at rate 1, and each variable's whitened residual squares.
    pub unscaled: Array2<f64>,
    pub squares: Vec<f64>,
}

impl<'a> Optima<'a> {
    pub fn new(
        tree: &'a Tree,
        values: ArrayView2<'_, f64>,
        noise: &'a [f64],
        covarying: bool,
    ) -> Self {
        let (tips, sizes, depths) = (tree.tips(), tree.clade_sizes(), tree.depths());
        Self { tree, values: values.to_owned(), noise, covarying, tips, sizes, depths }
    }

    pub(super) fn bounds(&self) -> [(f64, f64); 2] {
        let pulls = (LEAST_LOG_PULL, self.tree.strongest_pull().ln());
        [pulls, (0.0, if self.noise.iter().any(|&x| x > 0.0) { MOST_ERROR } else { 0.0 })]
    }

    pub(super) fn process(&self, x: [f64; 2]) -> Process<'a> {
        let alpha = x[0].exp();
        let error = ERROR_UNIT * x[1].exp_m1() * -(-2.0 * alpha).exp_m1() / (2.0 * alpha);
        let decay: Vec<f64> =
            self.depths.iter().map(|depth| (alpha * (depth - 1.0)).exp()).collect();
        let mut lengths = Model::OrnsteinUhlenbeck.apply(self.tree, alpha).0.lengths().to_vec();
        self.tips.iter().for_each(|&i| lengths[i] += error * self.noise[i] * decay[i].powi(2));
        Process { pruning: Pruning::new(self.tree, lengths), decay, error }
    }

    /// What a branch's column takes from `d`. Node 0 stands for the root's optimum.
    pub(super) fn offset(&self, process: &Process<'_>, node: usize) -> f64 {
        if node == 0 { 0.0 } else { process.decay[self.tree.parents()[node]] }
    }

    /// A buffer with the columns of these branches, and then perhaps the data.
    pub(super) fn columns(
        &self,
        process: &Process<'_>,
        branches: &[usize],
        data: bool,
    ) -> Vec<f64> {
        let width = branches.len() + if data { self.values.ncols() } else { 0 };
        let mut rows = vec![0.0; self.tree.nodes() * width];
        for (column, &top) in branches.iter().enumerate() {
            let offset = self.offset(process, top);
            (top..top + self.sizes[top])
                .for_each(|i| rows[i * width + column] = process.decay[i] - offset);
        }
        for (&tip, values) in self.tips.iter().zip(self.values.rows()).filter(|_| data) {
            let row = &mut rows[tip * width..][branches.len()..width];
            row.iter_mut().zip(values).for_each(|(out, value)| *out = process.decay[tip] * value);
        }
        rows
    }

    /// The design and the data, whitened. Some rows are zero.
    pub(super) fn whitened(&self, process: &Process<'_>, branches: &[usize]) -> Array2<f64> {
        let mut means = self.columns(process, branches, true);
        let mut rows = Array2::zeros((self.tree.nodes(), means.len() / self.tree.nodes()));
        let width = rows.ncols();
        process.pruning.rise(&mut means, rows.as_slice_mut().unwrap_or_default(), width);
        rows
    }

    /// Minus twice the log likelihood, given the log determinant of the residuals' cross-products.
    pub(super) fn deviance_of(&self, process: &Process<'_>, scatter: f64) -> f64 {
        let (n, p) = (self.values.nrows() as f64, self.values.ncols() as f64);
        let scales: f64 = self.tips.iter().map(|&tip| process.decay[tip].ln()).sum();
        let tree = process.pruning.log_determinant(Root::Zero) - 2.0 * scales;
        p * tree + n * scatter + n * p * (1.0 + (std::f64::consts::TAU / n).ln())
    }

    fn regression(whitened: &Array2<f64>, rank: usize) -> (Array2<f64>, Array2<f64>, Array2<f64>) {
        let (design, data) = (whitened.slice(s![.., ..rank]), whitened.slice(s![.., rank..]));
        let products = gram(design.t());
        let coefficients = solve(products.view(), matmul(design.t(), data).view());
        let residuals = &data - &matmul(design, coefficients.view());
        (products, coefficients, residuals)
    }

    pub(super) fn deviance(&self, shifts: &[usize], x: [f64; 2]) -> f64 {
        let (process, rank) = (self.process(x), shifts.len() + 1);
        let whitened = self.whitened(&process, &[&[0], shifts].concat());
        let scatter = if self.covarying {
            let Ok(lower) = cholesky(gram(whitened.t()).view()) else { return IMPOSSIBLE };
            2.0 * lower.diag().iter().skip(rank).map(|x| x.ln()).sum::<f64>()
        } else {
            let p = self.values.ncols() as f64;
            p * (sum_of_squares(Self::regression(&whitened, rank).2.view()) / p).ln()
        };
        Some(self.deviance_of(&process, scatter)).filter(|x| x.is_finite()).unwrap_or(IMPOSSIBLE)
    }

    /// The best parameters near `start`, and their deviance.
    pub(super) fn optimum(
        &self,
        shifts: &[usize],
        start: [f64; 2],
        control: &Control,
    ) -> Result<([f64; 2], f64)> {
        const STEP: f64 = 1e-4;
        let (bounds, p) = (self.bounds(), self.values.ncols() as f64);
        let mut objective = |x: &[f64], gradient: &mut [f64]| {
            let at = |a: f64, b: f64| self.deviance(shifts, [x[0] + a, x[1] + b]) / p;
            let value = at(0.0, 0.0);
            gradient[0] = (at(STEP, 0.0) - at(-STEP, 0.0)) / (2.0 * STEP);
            // The error cannot be negative, so its difference is one-sided, and of second order.
            let has_error = bounds[1].1 > 0.0;
            gradient[1] = if has_error {
                (4.0 * at(0.0, STEP) - at(0.0, 2.0 * STEP) - 3.0 * value) / (2.0 * STEP)
            } else {
                0.0
            };
            Ok(value)
        };
        let search = Search { bounds: &bounds, tolerance: 1e-7, max_iterations: 60 };
        let found = minimize(&mut objective, &start, &search, control)?;
        Ok(([found.x[0], found.x[1]], found.value * p))
    }

    /// The fall in deviance when `node` joins `shifts`, with α and the error fitted without it.
    ///
    /// # Errors
    /// Cancellation.
    pub fn gain(
        &self,
        shifts: &[usize],
        node: usize,
        start: [f64; 2],
        control: &Control,
    ) -> Result<f64> {
        // A pull and an error mimic each other, so there may be a peak for each.
        let most = self.bounds()[1].1;
        let errors = (0..=MOST_ERROR as u8).map(|x| f64::from(x).min(most));
        let grid = errors.flat_map(|error| [-2.0, 1.0, start[0]].map(|pull| [pull, error]));
        let tried = grid.map(|x| (x, self.deviance(shifts, x)));
        let start = tried.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(start, |best| best.0);
        let (x, deviance) = self.optimum(shifts, start, control)?;
        Ok(deviance - self.deviance(&[shifts, &[node]].concat(), x))
    }

    /// Everything about one set of shifts. α's limits are where the profile deviance rises by `rise`.
    ///
    /// # Errors
    /// Cancellation.
    pub fn fit(
        &self,
        shifts: &[usize],
        start: [f64; 2],
        rise: f64,
        control: &Control,
    ) -> Result<OptimumFit> {
        let ((x, deviance), [pulls, errors]) =
            (self.optimum(shifts, start, control)?, self.bounds());
        let profile = |pull: f64| {
            control.check()?;
            let at = |error: f64| self.deviance(shifts, [pull, error]);
            let least = if errors.1 > 0.0 {
                at(minimize_scalar(at, errors, 0.01)).min(at(0.0))
            } else {
                at(0.0)
            };
            Ok(least - deviance)
        };
        let limit = |end: f64, beyond: f64| {
            crossing(profile, (x[0], end), rise).map(|at| if at == end { beyond } else { at.exp() })
        };
        let (lower, upper) = (limit(pulls.0, 0.0)?, limit(pulls.1, f64::INFINITY)?);
        let process = self.process(x);
        let whitened = self.whitened(&process, &[&[0], shifts].concat());
        let (products, coefficients, residuals) = Self::regression(&whitened, shifts.len() + 1);
        Ok(OptimumFit {
            x,
            alpha: [x[0].exp(), lower, upper],
            error: process.error,
            deviance,
            coefficients,
            unscaled: crate::linalg::inverse(products.view()),
            squares: residuals.columns().into_iter().map(|column| column.dot(&column)).collect(),
        })
    }
}
