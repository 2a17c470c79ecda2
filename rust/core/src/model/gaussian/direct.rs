//! The Gaussian likelihood through the [dense solver](crate::model::solver::dense).
//!
//! Its search is over `σ` and `σθ`, so that the residual variance too can reach zero.

use std::f64::consts::TAU;

use ndarray::{Array1, Array2, Array3, ArrayView1, ArrayView2, Axis, concatenate, s};

use super::fit::Sensitivity;
use super::profile::Profiled;
use super::{Combinations, GaussianFit, Method};
use crate::linalg::{add_product, cholesky, matmul, solve_lower};
use crate::model::solver::dense::{Cells, Inverse};
use crate::model::{RandomEffects, SINGULAR};
use crate::optimize::{Minimum, Objective, Search, minimize};
use crate::runtime::{Control, memory};
use crate::{Error, Result};

const OUTSIDE: Error = Error::NoConvergence("mixed model");
/// With more effects than this in dense terms, an evaluation is too dear to spend on digits beyond
/// a thousandth of a standard error.
const MANY_EFFECTS: usize = 2000;
const PREDICTIONS_AT_ONCE: usize = 512;

/// All that follows from one `V`.
struct State<'a> {
    /// `θ`, and then `σ²`.
    point: Vec<f64>,
    inverse: Inverse<'a>,
    /// `Rᵀ`, for which `RᵀXᵀV⁻¹XR = I`; and `V⁻¹XR`.
    root: Array2<f64>,
    spread: Array2<f64>,
    /// The coefficients of `XR`, `PY`, and the diagonal of `YᵀPY`.
    along: Array2<f64>,
    residuals: Array2<f64>,
    squares: Array1<f64>,
    log_det: f64,
}

pub(super) struct Direct<'a> {
    design: (&'a RandomEffects, &'a Cells),
    basis: ArrayView2<'a, f64>,
    /// `X` and `Y`, as [`Cells::reduce`] gives them.
    x: Array2<f64>,
    y: Array2<f64>,
    reml: bool,
    control: &'a Control,
    state: Option<State<'a>>,
    /// The `σ`, and the traces, of the search's last evaluation.
    slopes: (f64, Vec<Array2<f64>>, f64),
}

impl<'a> Direct<'a> {
    /// `basis` is `Xᵀ`, with orthonormal rows.
    pub fn new(
        design: (&'a RandomEffects, &'a Cells),
        basis: ArrayView2<'a, f64>,
        y: ArrayView2<'_, f64>,
        reml: bool,
        control: &'a Control,
    ) -> Self {
        let both = design.1.reduce(concatenate![Axis(1), basis.t(), y].view());
        let (x, y) = both.view().split_at(Axis(1), basis.nrows());
        let (x, y, slopes) = (x.to_owned(), y.to_owned(), Default::default());
        Self { design, basis, x, y, reml, control, state: None, slopes }
    }

    fn divisor(&self) -> f64 {
        (self.design.0.rows() - if self.reml { self.x.ncols() } else { 0 }) as f64
    }

    fn state(&self) -> &State<'a> {
        self.state.as_ref().expect("the last point was inside")
    }

    /// Whether the model exists there.
    fn update(&mut self, theta: &[f64], noise: f64) -> Result<bool> {
        let point = [theta, &[noise]].concat();
        if self.state.as_ref().is_some_and(|state| state.point == point) {
            return Ok(true);
        }
        self.state = None;
        let Some(inverse) = Inverse::new(self.design, theta, noise, self.control)? else {
            return Ok(false);
        };
        let (solved, mut root) = (inverse.solve(self.x.view()), Array2::eye(self.x.ncols()));
        if !root.is_empty() {
            let Ok(lower) = cholesky(matmul(self.x.t(), solved.view()).view()) else {
                return Ok(false);
            };
            root = solve_lower(lower.view(), root.view());
        }
        let spread = matmul(solved.view(), root.t());
        let (along, mut residuals) =
            (matmul(spread.t(), self.y.view()), inverse.solve(self.y.view()));
        add_product(residuals.view_mut(), -1.0, spread.view(), along.view());
        let squares = (&residuals * &self.y).sum_axis(Axis(0));
        let volume = if self.reml { root.diag().mapv(f64::ln).sum() } else { 0.0 };
        let log_det = inverse.log_det - 2.0 * volume;
        self.state =
            Some(State { point, inverse, root, spread, along, residuals, squares, log_det });
        Ok(true)
    }

    fn at(&mut self, theta: &[f64]) -> Result<&State<'a>> {
        let fits = theta.len() == self.design.0.parameters();
        if fits && self.update(theta, 1.0)? { Ok(self.state()) } else { Err(OUTSIDE) }
    }

    /// The deviance's derivatives in each covariance, where `V` is multiplied by `variance`.
    fn traces(&self, variance: f64) -> (Vec<Array2<f64>>, f64) {
        let State { inverse, spread, residuals, .. } = self.state();
        let fixed = spread.slice(s![.., ..if self.reml { spread.ncols() } else { 0 }]);
        let responses = residuals / (variance * residuals.ncols() as f64).sqrt();
        inverse.traces(concatenate![Axis(1), fixed, responses].view())
    }

    /// The deviance at the last point, with `V` multiplied by the best number.
    fn profiled(&self) -> f64 {
        let (state, divisor) = (self.state(), self.divisor());
        let squares = state.squares.sum() / state.squares.len() as f64;
        state.log_det + divisor * (1.0 + (TAU * squares / divisor).ln())
    }

    /// `σ²` stays above rounding. Without contrasts within cells, that of a singular `K` counts.
    fn noise(&self, sd: f64) -> f64 {
        sd * sd + if self.design.1.within() > 0 { 1e-13 } else { 1e-9 }
    }

    fn move_to(&mut self, x: &[f64]) -> Result<bool> {
        self.update(&x[..x.len() - 1], self.noise(x[x.len() - 1]))
    }

    /// Leaves the state at the minimum, with what has all but reached zero put there.
    fn search(&mut self, start: &[f64]) -> Result<Minimum> {
        let (effects, control) = (self.design.0, self.control);
        let mut starts = vec![start.to_vec()];
        if effects.has_factors() {
            let state = self.at(&effects.without_loadings(start))?;
            let predicted = state.inverse.effects(state.residuals.column(0));
            starts = effects.principal_starts(start, &predicted)?;
        }
        let dense = (0..effects.terms().len()).filter(|&g| effects.terms()[g].dense().is_some());
        let is_dear = dense.map(|g| effects.range(g).len()).sum::<usize>() > MANY_EFFECTS;
        let search = Search { tolerance: if is_dear { 1e-6 } else { 1e-12 }, ..Search::default() };
        let mut best: Option<Minimum> = None;
        for start in starts {
            let found = minimize(self, &[&start[..], &[1.0]].concat(), &search, control)?;
            if best.as_ref().is_none_or(|best| found.value < best.value - 1e-6) {
                best = Some(found);
            }
        }
        let best = best.ok_or(OUTSIDE)?;
        let least = SINGULAR.max(search.tolerance.sqrt());
        let zeroed: Vec<f64> =
            best.x.iter().map(|&x| if x.abs() < least { 0.0 } else { x }).collect();
        let is_level = zeroed != best.x
            && self.move_to(&zeroed)?
            && self.state().log_det + self.squares() <= best.value + search.tolerance.max(1e-9);
        if is_level || self.move_to(&best.x)? { Ok(best) } else { Err(OUTSIDE) }
    }

    /// A search is for one response.
    pub fn fit(mut self, start: &[f64], method: Method) -> Result<GaussianFit> {
        let (effects, divisor) = (self.design.0, self.divisor());
        let (mut unit, mut trace, mut converged) = (1.0, vec![], true);
        if method == Method::Fixed {
            self.at(start)?;
        } else {
            // In this unit, the start has about the variance of the response.
            let added = |(&(g, i, _), x): (&(usize, usize, usize), &f64)| {
                let values =
                    effects.terms()[g].values[i..].iter().step_by(effects.terms()[g].width());
                values.map(|value| (x * value).powi(2)).sum::<f64>() / effects.rows() as f64
            };
            let expected = 1.0 + effects.free.iter().zip(start).map(added).sum::<f64>();
            unit = (self.y.mapv(|y| y * y).sum() / divisor / expected).sqrt();
            self.y /= unit;
            Minimum { trace, converged, .. } = self.search(start)?;
            trace.pop();
            trace.iter_mut().for_each(|value| *value += divisor * TAU.ln());
        }
        trace.push(self.profiled());
        let State { point, inverse, root, along, residuals, squares, .. } = self.state();
        let (theta, noise) = (&point[..point.len() - 1], point[point.len() - 1]);
        let mut random = memory::zeros((residuals.ncols(), effects.size()));
        for (mut out, own) in random.rows_mut().into_iter().zip(residuals.columns()) {
            out.scaled_add(unit, &Array1::from(inverse.effects(own)));
        }
        let relative: Vec<f64> = theta.iter().map(|x| x / noise.sqrt()).collect();
        Ok(GaussianFit {
            theta: effects.canonical(&relative),
            trace: trace.iter().map(|value| value + 2.0 * divisor * unit.ln()).collect(),
            converged,
            fixed: matmul(along.t(), root.view()) * unit,
            random,
            variances: squares.iter().map(|x| x.max(0.0) * noise * unit * unit / divisor).collect(),
            covariance: self.covariance() / noise,
        })
    }

    /// The derivative of `V` in each entry of `θ`, times a vector.
    fn changed(&self, vector: ArrayView1<'_, f64>) -> Array2<f64> {
        self.state().inverse.working(vector).slice_move(s![.., ..-1])
    }

    /// `P` times some columns.
    fn apart(&self, columns: ArrayView2<'_, f64>) -> Array2<f64> {
        let State { inverse, spread, .. } = self.state();
        let mut out = inverse.solve(columns);
        add_product(out.view_mut(), -1.0, spread.view(), matmul(spread.t(), columns).view());
        out
    }

    /// Adds what the curvature of `ΛΛᵀ` in `θ` gives to a Hessian.
    fn add_bend(&self, traces: &[Array2<f64>], hessian: &mut Array2<f64>) {
        let free = &self.design.0.free;
        for (k, &(g, a, column)) in free.iter().enumerate() {
            let shared = free.iter().enumerate().filter(|(_, at)| (at.0, at.2) == (g, column));
            shared.for_each(|(l, at)| hessian[[k, l]] += 2.0 * traces[g][[a, at.1]]);
        }
    }

    /// For one response, without differences, if [`Inverse::paired_traces`] serves.
    pub fn sensitivity(&mut self, theta: &[f64]) -> Result<Option<Sensitivity>> {
        if !self.exists_at(theta)? || self.squares() <= 0.0 {
            return Ok(None);
        }
        let State { inverse, root, spread, residuals, .. } = self.state();
        let Some(traces) = inverse.paired_traces(self.control)? else { return Ok(None) };
        let (divisor, count, fixed) = (self.divisor(), theta.len(), spread.ncols());
        let (variance, working) = (self.squares() / divisor, self.changed(residuals.column(0)));
        // How fast the log of the best residual variance falls.
        let falls = matmul(working.t(), residuals.view()) / self.squares();
        let average = matmul(working.t(), self.apart(working.view()).view());
        let mut hessian = average * (2.0 / variance) - traces - divisor * &falls * falls.t();
        self.add_bend(&self.traces(variance).0, &mut hessian);
        let mut slopes = Array3::zeros((count, fixed, fixed));
        for (column, mut out) in spread.columns().into_iter().zip(slopes.axis_iter_mut(Axis(1))) {
            self.control.check()?;
            let moved = self.changed(column);
            let along = matmul(moved.t(), spread.view());
            if self.reml {
                // The restricted traces are of `P`, which is `V⁻¹` less the square of `spread`.
                add_product(hessian.view_mut(), 2.0, moved.t(), inverse.solve(moved.view()).view());
                add_product(hessian.view_mut(), -1.0, along.view(), along.t());
            }
            out.assign(&along);
        }
        for (mut slope, fall) in slopes.outer_iter_mut().zip(&falls) {
            slope.diag_mut().mapv_inplace(|x| x - fall);
            let turned = matmul(root.t(), matmul(slope.view(), root.view()).view());
            slope.assign(&(turned * variance));
        }
        Ok(Some(Sensitivity { hessian: (&hessian + &hessian.t()) / 2.0, slopes }))
    }

    /// The derivatives of one response's `β` and then of its effects, with a row for each of `θ`.
    pub fn estimate_slopes(&mut self, theta: &[f64]) -> Result<Array2<f64>> {
        self.at(theta)?;
        let State { inverse, root, spread, residuals, .. } = self.state();
        let moved = -self.changed(residuals.column(0));
        let fixed = matmul(matmul(moved.t(), spread.view()).view(), root.view());
        let random = inverse.effect_slopes(residuals.column(0), self.apart(moved.view()).view());
        Ok(concatenate![Axis(1), fixed, random])
    }

    /// `(PY)ᵀ` on the rows.
    pub fn residuals(&mut self, theta: &[f64], y: ArrayView2<'_, f64>) -> Result<Array2<f64>> {
        let (cells, basis) = (self.design.1, self.basis);
        let State { inverse, root, .. } = self.at(theta)?;
        let solve = |columns: ArrayView2<'_, f64>| {
            let (sums, mut left) = cells.split(columns);
            cells.add_to_rows(1.0, &inverse.solve(sums.view()), &mut left);
            left
        };
        let (mut out, spread) = (solve(y), solve(matmul(basis.t(), root.t()).view()));
        add_product(out.view_mut(), -1.0, spread.view(), matmul(spread.t(), y).view());
        Ok(out.reversed_axes())
    }

    /// As [`Gaussian::prediction_variances`](super::Gaussian::prediction_variances).
    pub fn prediction_variances(
        &mut self,
        theta: &[f64],
        x: ArrayView2<'_, f64>,
        z: &Combinations,
    ) -> Result<Vec<f64>> {
        let (control, mut variances) = (self.control, Vec::with_capacity(x.nrows()));
        let State { inverse, root, spread, .. } = self.at(theta)?;
        for x in x.axis_chunks_iter(Axis(0), PREDICTIONS_AT_ONCE) {
            control.check()?;
            let (first, mut shared) = (variances.len(), Array2::zeros((x.nrows(), spread.nrows())));
            for (i, mut row) in (first..).zip(shared.rows_mut()) {
                variances.push(inverse.relate(z.of(i), row.as_slice_mut().expect("it is new")));
            }
            let known = (inverse.solve(shared.t()) * shared.t()).sum_axis(Axis(0));
            let fixed = matmul(x, root.t()) - matmul(shared.view(), spread.view());
            for ((out, known), fixed) in variances[first..].iter_mut().zip(known).zip(fixed.rows())
            {
                *out = (*out - known).max(0.0) + fixed.dot(&fixed);
            }
        }
        Ok(variances)
    }
}

impl Objective for Direct<'_> {
    fn evaluate(&mut self, x: &[f64], gradient: &mut [f64]) -> Result<f64> {
        if !self.move_to(x)? {
            return Ok(f64::INFINITY);
        }
        let ((traces, of_noise), last) = (self.traces(1.0), x.len() - 1);
        gradient[..last].copy_from_slice(&self.state().inverse.chained(&traces));
        gradient[last] = 2.0 * x[last] * of_noise;
        self.slopes = (x[last], traces, of_noise);
        Ok(self.state().log_det + self.squares())
    }

    /// The average information, plus the exact term from the curvature of `V` in the parameters.
    fn curvature(&mut self) -> Option<Array2<f64>> {
        let (State { inverse, spread, residuals, .. }, free) =
            (self.state.as_ref()?, &self.design.0.free);
        let ((sd, traces, of_noise), last) = (&self.slopes, free.len());
        let mut working = inverse.working(residuals.column(0));
        working.column_mut(last).mapv_inplace(|x| 2.0 * sd * x);
        let fixed = matmul(spread.t(), working.view());
        let mut curvature = matmul(working.t(), inverse.solve(working.view()).view());
        add_product(curvature.view_mut(), -1.0, fixed.t(), fixed.view());
        self.add_bend(traces, &mut curvature);
        curvature[[last, last]] += 2.0 * of_noise;
        Some(curvature)
    }
}

impl Profiled for Direct<'_> {
    fn exists_at(&mut self, theta: &[f64]) -> Result<bool> {
        self.update(theta, 1.0)
    }

    fn slopes(&mut self, variance: f64) -> Result<Vec<f64>> {
        Ok(self.state().inverse.chained(&self.traces(variance).0))
    }

    fn squares(&self) -> f64 {
        self.state().squares.sum()
    }

    fn log_det(&self) -> f64 {
        self.state().log_det
    }

    fn covariance(&self) -> Array2<f64> {
        matmul(self.state().root.t(), self.state().root.view())
    }
}
