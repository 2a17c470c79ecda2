//! The Gaussian deviance as a function of `θ` alone, with its derivatives and its EM step.
//!
//! Several responses share `θ` and one residual variance, which makes the result the same however
//! they are rotated. Values are for one response on average.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2, s};
use rayon::prelude::*;

use super::direct::Direct;
use super::search::Followed;
use super::system::System;
use crate::linalg::dot;
use crate::linalg::{cholesky, sum_of_squares};
use crate::model::solver::sparse::lanes::by_size;
use crate::model::solver::sparse::penalised::{CrossProducts, Moments};
use crate::model::term::{Lambda, RandomEffects, Term, runs};
use crate::optimize::{Objective, solve_positive};
use crate::runtime::Control;
use crate::{Error, Result};

/// The most that a level's mean may vary, relative to what its residuals add.
const LARGEST_RATIO: f64 = 1e12;

/// The cross-products of a design. Rows are already weighted, and `X` has orthonormal columns.
#[derive(Debug, Clone)]
pub struct Gaussian<'a> {
    pub(crate) effects: &'a RandomEffects,
    pub(crate) cross: CrossProducts,
    /// `XᵀZ`.
    pub(crate) fixed: Array2<f64>,
    /// `Xᵀ` itself, for a solver that needs the rows.
    pub(super) basis: Option<Array2<f64>>,
    pub(super) rows: usize,
    /// So many of the first fixed effects are integrated out: all under REML.
    pub(super) integrated: usize,
    /// Beyond these, rounding hides the residuals.
    pub(crate) bounds: Vec<(f64, f64)>,
}

/// The cross-products of responses that are orthogonal to `X`.
#[derive(Debug, Clone)]
pub struct ResponseSums {
    /// `YᵀZ`.
    pub sums: Array2<f64>,
    pub squares: Array1<f64>,
    /// `Y` itself, for a solver that needs the rows.
    pub(super) rows: Option<Array2<f64>>,
}

impl ResponseSums {
    /// # Errors
    /// The rows are not those of `effects`.
    pub fn new(effects: &RandomEffects, residuals: ArrayView2<'_, f64>) -> Result<Self> {
        check_rows(effects, residuals.nrows())?;
        let squares = || match residuals.ncols() {
            1 => Array1::from_elem(1, sum_of_squares(residuals)),
            columns => residuals.outer_iter().fold(Array1::zeros(columns), |mut sums, row| {
                sums.zip_mut_with(&row, |sum, value| *sum += value * value);
                sums
            }),
        };
        let (sums, squares) = rayon::join(|| effects.gather_columns(residuals), squares);
        Ok(Self { sums, squares, rows: effects.needs_rows().then(|| residuals.to_owned()) })
    }

    pub fn select(&self, columns: Range<usize>) -> Self {
        let sums = self.sums.slice(s![columns.clone(), ..]).to_owned();
        let rows = self.rows.as_ref().map(|rows| rows.slice(s![.., columns.clone()]).to_owned());
        Self { sums, squares: self.squares.slice(s![columns]).to_owned(), rows }
    }
}

pub(crate) fn check_rows(effects: &RandomEffects, rows: usize) -> Result<()> {
    match rows == effects.rows() {
        true => Ok(()),
        false => Err(Error::Input("the random effects and the data differ in their rows".into())),
    }
}

impl<'a> Gaussian<'a> {
    /// `basis` is `Xᵀ`.
    ///
    /// # Errors
    /// The rows are not those of `effects`.
    pub fn new(effects: &'a RandomEffects, basis: ArrayView2<'_, f64>, reml: bool) -> Result<Self> {
        check_rows(effects, basis.ncols())?;
        let (cross, fixed) = (effects.cross_products(None), effects.gather_columns(basis.t()));
        let rows = effects.rows();
        let each = |term: &Term| (rows as f64 / term.levels as f64).max(1.0);
        let bounds = effects.bounds(|term| (LARGEST_RATIO / each(term)).sqrt());
        let integrated = if reml { basis.nrows() } else { 0 };
        let basis = effects.needs_rows().then(|| basis.to_owned());
        Ok(Self { effects, cross, fixed, basis, rows, integrated, bounds })
    }

    /// The model of some responses, or of none, in the dense solver if that serves it.
    pub(super) fn direct<'b>(
        &'b self,
        responses: Option<&ResponseSums>,
        control: &'b Control,
    ) -> Option<Direct<'b>> {
        // Products without `X` go with the sparse solver's conditional variances, and must share
        // the floor that it puts under a singular kinship.
        let basis = self.basis.as_ref().filter(|basis| basis.nrows() > 0)?.view();
        let none = Array2::zeros((self.rows, 0));
        let y = responses.map_or(Some(&none), |it| it.rows.as_ref())?.view();
        Some(Direct::new(
            (self.effects, self.effects.cells()?),
            basis,
            y,
            self.integrated > 0,
            control,
        ))
    }

    /// The likelihood, by the solver that suits it.
    pub(super) fn profiled<'b>(
        &'b self,
        responses: &'b ResponseSums,
        control: &'b Control,
    ) -> Result<Box<dyn Profiled + 'b>> {
        if let Some(model) = self.correlated(responses.rows.as_ref().map(|y| y.view()), control) {
            return Ok(Box::new(Followed { model, last: None }));
        }
        Ok(match self.direct(Some(responses), control) {
            Some(direct) => Box::new(direct),
            None => Box::new(Profile::new(self, responses, control)?),
        })
    }

    /// Work on the spectral form of the model if it has one, and else on the model itself.
    pub(crate) fn rotated<T>(
        &self,
        responses: &ResponseSums,
        control: &Control,
        work: impl FnOnce(&Gaussian<'_>, &ResponseSums) -> Result<T>,
    ) -> Result<T> {
        let Some(rotation) = self.effects.rotation(control)? else { return work(self, responses) };
        let effects = &rotation.effects;
        let (cross, fixed) = (effects.cross_products(None), rotation.products(self.fixed.view()));
        let (sums, squares) = (rotation.products(responses.sums.view()), responses.squares.clone());
        let model =
            Gaussian { effects, cross, fixed, basis: None, bounds: self.bounds.clone(), ..*self };
        work(&model, &ResponseSums { sums, squares, rows: None })
    }

    /// The model's own effects, from those that [`Gaussian::rotated`] worked on, one set a row.
    pub(crate) fn unrotated(&self, effects: Array2<f64>, control: &Control) -> Result<Array2<f64>> {
        Ok(match self.effects.rotation(control)? {
            Some(rotation) => rotation.own_effects(effects.view()),
            None => effects,
        })
    }

    /// For differences in each entry of `theta`; zero for a structure's parameter at a bound.
    pub(crate) fn steps(&self, theta: &[f64]) -> Vec<f64> {
        let step = |(i, (x, (low, high))): (usize, (&f64, &(f64, f64)))| {
            let step = 1e-4 * (0.1 + x.abs());
            step * f64::from(i < self.effects.free.len() || (low + step..high - step).contains(x))
        };
        theta.iter().zip(&self.bounds).enumerate().map(step).collect()
    }

    /// What the penalised sum of squares is divided by.
    pub(crate) fn divisor(&self) -> f64 {
        self.rows as f64 - self.integrated as f64
    }
}

pub(crate) fn row(matrix: &Array2<f64>, i: usize) -> &[f64] {
    &matrix.as_slice().expect("it is row-major")[i * matrix.ncols()..][..matrix.ncols()]
}

pub(crate) fn row_mut(matrix: &mut Array2<f64>, i: usize) -> &mut [f64] {
    let width = matrix.ncols();
    &mut matrix.as_slice_mut().expect("it is row-major")[i * width..][..width]
}

/// One response's solution: see [`System::solve`].
#[derive(Debug, Clone)]
pub(crate) struct Solution {
    pub sums: Vec<f64>,
    pub fixed: Vec<f64>,
    pub u: Vec<f64>,
    /// The penalised sum of squares.
    pub squares: f64,
}

pub(crate) struct Profile<'a> {
    pub system: System<'a>,
    pub solutions: Vec<Solution>,
    responses: &'a ResponseSums,
    control: &'a Control,
    moments: Moments,
    /// The matrix of the expected sum of squares, and the gradient, in all entries of `Λ`.
    form: Array2<f64>,
    gradient: Vec<f64>,
}

impl<'a> Profile<'a> {
    pub fn new(
        model: &'a Gaussian<'a>,
        responses: &'a ResponseSums,
        control: &'a Control,
    ) -> Result<Self> {
        let (sums, fixed) = (vec![0.0; model.effects.size()], vec![0.0; model.fixed.nrows()]);
        let blank = Solution { u: sums.clone(), sums, fixed, squares: 0.0 };
        Ok(Self {
            system: System::new(model, control)?,
            solutions: vec![blank; responses.squares.len()],
            responses,
            control,
            moments: Moments::default(),
            form: Array2::zeros((0, 0)),
            gradient: Vec::new(),
        })
    }

    fn effects(&self) -> &'a RandomEffects {
        self.system.model.effects
    }

    pub fn squares(&self) -> f64 {
        self.solutions.iter().map(|solution| solution.squares).sum()
    }

    /// The best residual variance at the last `θ`.
    pub fn variance(&self) -> f64 {
        self.squares() / self.solutions.len() as f64 / self.system.model.divisor()
    }

    /// Solve at `theta`, and give the deviance less its constant terms.
    pub fn deviance(&mut self, theta: &[f64]) -> Result<f64> {
        if !self.system.update(theta, self.control)? {
            return Ok(f64::INFINITY);
        }
        let (system, responses, control) = (&self.system, self.responses, self.control);
        let solve = |(j, Solution { sums, fixed, u, squares }): (usize, &mut Solution)| {
            sums.copy_from_slice(row(&responses.sums, j));
            fixed.fill(0.0);
            *squares = responses.squares[j] - system.solve(sums, fixed, u);
            control.check()
        };
        match self.solutions.as_mut_slice() {
            [only] => solve((0, only))?,
            many => many.par_iter_mut().enumerate().with_min_len(16).try_for_each(solve)?,
        }
        // Relative to the total, so that units cannot change what counts as rounding.
        let share = self.squares() / responses.squares.sum();
        Ok(if share > 0.0 {
            system.log_det + system.model.divisor() * share.ln()
        } else {
            f64::INFINITY
        })
    }

    /// The gradient at the last `θ`, for a residual variance that is held at `variance`.
    pub fn gradient(&mut self, variance: f64) -> Result<Vec<f64>> {
        let (effects, model) = (self.effects(), self.system.model);
        self.system.penalised.invert(&mut self.moments, self.control)?;
        let System { sums, solved, lambda, .. } = &self.system;
        let scale = 1.0 / (variance * self.solutions.len() as f64);
        let fixed = (0..model.integrated).map(|j| (1.0, row(sums, j), row(solved, j)));
        let responses = self.solutions.iter().map(|y| (scale, &y.sums[..], &y.u[..]));
        self.gradient.clear();
        self.gradient.resize(lambda.0.len(), 0.0);
        let mut products = vec![];
        for (scale, sums, u) in fixed.chain(responses) {
            products.push((scale, u, u));
            self.control.check()?;
            effects.add_outer(&mut self.moments, scale, u);
            effects.add_bilinear(&mut self.gradient, -2.0 * scale, sums, u);
        }
        self.form = effects.quadratic_form(&model.cross, &self.moments);
        for (i, slope) in self.gradient.iter_mut().enumerate() {
            *slope += 2.0 * dot(row(&self.form, i), &lambda.0);
        }
        Ok([effects.entries(&self.gradient), self.system.penalised.structure_slopes(&products)?]
            .concat())
    }

    /// The deviance at `theta`, and where one step of parameter-expanded EM leads.
    ///
    /// The step regresses the response on the expected `u` for a new `Λ`, frees the covariance of
    /// `u`, and folds that back into `Λ`.
    pub fn em_step(&mut self, theta: &[f64]) -> Result<(f64, Vec<f64>)> {
        let (effects, deviance) = (self.effects(), self.deviance(theta)?);
        if !deviance.is_finite() {
            return Ok((deviance, theta.to_vec()));
        }
        let gradient =
            self.gradient(self.variance())?.into_iter().take(effects.free.len()).collect();
        let places: Vec<usize> = effects.free.iter().map(|&at| effects.place(at)).collect();
        let size = (places.len(), places.len());
        let form = Array2::from_shape_fn(size, |(i, j)| self.form[[places[i], places[j]]]);
        let step = solve_positive(form, gradient).unwrap_or_else(|| Array1::zeros(theta.len()));
        let regressed: Vec<f64> = theta.iter().zip(&step).map(|(x, step)| x - step / 2.0).collect();
        let (old, mut new) = (&self.system.lambda.0, effects.lambda(&regressed).0);
        for (g, grouping) in effects.terms().iter().enumerate() {
            for term in runs(grouping) {
                let (k, levels) = (term.len(), grouping.levels as f64);
                let at = |i, j| effects.place((g, term.start + i, term.start + j));
                let second = Array2::from_shape_fn((k, k), |(i, j)| {
                    let along: f64 = (0..k).map(|a| old[at(a, i)] * self.gradient[at(a, j)]).sum();
                    f64::from(i == j) - along / (2.0 * levels)
                });
                let Ok(root) = cholesky(second.view()) else { continue };
                for (i, j) in (0..k).flat_map(|i| (0..=i).map(move |j| (i, j))) {
                    new[at(i, j)] = (j..=i).map(|a| new[at(i, a)] * root[[a, j]]).sum();
                }
            }
        }
        let held = theta[places.len()..].iter().copied();
        let bounded = effects.entries(&new).into_iter().chain(held).zip(&self.system.model.bounds);
        let next: Vec<f64> = bounded.map(|(x, &(low, high))| x.clamp(low, high)).collect();
        Ok((deviance, if next.iter().all(|x| x.is_finite()) { next } else { theta.to_vec() }))
    }

    /// `Λ⁻¹`, laid out like `Λ`.
    pub fn inverse_lambda(&self) -> Lambda {
        let (effects, lambda) = (self.effects(), &self.system.lambda.0);
        let mut inverse = vec![0.0; lambda.len()];
        for &(g, i, j) in &effects.free {
            let at = |i, j| effects.place((g, i, j));
            let known: f64 = (j..i).map(|a| lambda[at(i, a)] * inverse[at(a, j)]).sum();
            inverse[at(i, j)] = (f64::from(i == j) - known) / lambda[at(i, i)];
        }
        Lambda(inverse)
    }

    /// For one response and each entry of `Λ`, a row `wᵢ`. `Zwᵢ` is the derivative of `V` in `θᵢ`,
    /// times `Py`.
    pub fn directions(&self, solution: &Solution, inverse: &Lambda) -> Array2<f64> {
        let (effects, lambda) = (self.effects(), &self.system.lambda);
        let count = effects.free.len();
        let mut unscaled = solution.u.clone();
        effects.scale_transposed(inverse, &mut unscaled);
        let mut directions = Array2::zeros((count, effects.size()));
        for (index, &(g, i, j)) in effects.free.iter().enumerate() {
            let (range, k) = (effects.range(g), effects.terms()[g].width());
            let w = &mut row_mut(&mut directions, index)[range.clone()];
            let (u, unscaled) = (&solution.u[range.clone()], &unscaled[range]);
            let block = &lambda.0[effects.blocks[g].clone()];
            by_size!(k, |k| {
                let levels = u.chunks_exact(k).zip(unscaled.chunks_exact(k));
                for (w, (u, unscaled)) in w.chunks_exact_mut(k).zip(levels) {
                    (0..k).for_each(|a| w[a] = block[a * k + j] * unscaled[i]);
                    w[i] += u[j];
                }
            });
        }
        directions
    }

    /// What the curvature of `ΛΛᵀ` in two of its entries adds to the Hessian.
    pub fn bend(&self, i: usize, j: usize, inverse: &Lambda) -> f64 {
        let effects = self.effects();
        let ((g, a, column), (other, b, other_column)) = (effects.free[i], effects.free[j]);
        let (at, (a, b)) = (|i, j| effects.place((g, i, j)), (a.max(b), a.min(b)));
        let shared = (g, column) == (other, other_column);
        let columns = b..if shared { effects.terms()[g].width() } else { b };
        columns.map(|c| self.gradient[at(a, c)] * inverse.0[at(c, b)]).sum()
    }

    /// For one response, `wᵢᵀZᵀPZwⱼ` for all `i` and `j`, then `wᵢᵀZᵀPy` in a last row.
    fn information(&self, solution: &Solution, inverse: &Lambda) -> Array2<f64> {
        let (effects, System { model, lambda, .. }) = (self.effects(), &self.system);
        let (count, directions) = (effects.parameters(), self.directions(solution, inverse));
        let mut out = Array2::zeros((count + 1, count));
        let mut b = solution.u.clone();
        effects.scale(lambda, &mut b);
        let products: Vec<Vec<f64>> =
            (0..count).map(|i| effects.multiply(&model.cross, row(&directions, i))).collect();
        // `wⱼᵀZᵀ` times the residuals of a fit.
        let along =
            |j, sums: &[f64], b: &[f64]| dot(sums, row(&directions, j)) - dot(b, &products[j]);
        for i in 0..count {
            out[[count, i]] = along(i, &solution.sums, &b);
            let (sums, b) = self.system.fit_effects(row(&directions, i), products[i].clone());
            for j in 0..=i {
                out[[i, j]] = along(j, &sums, &b);
                out[[j, i]] = out[[i, j]];
            }
        }
        out
    }
}

/// What any solver knows of the likelihood, at the last `θ` at which it existed.
pub(super) trait Profiled: Send {
    fn exists_at(&mut self, theta: &[f64]) -> Result<bool>;
    /// As [`Profile::gradient`].
    fn slopes(&mut self, variance: f64) -> Result<Vec<f64>>;
    fn squares(&self) -> f64;
    fn log_det(&self) -> f64;
    /// Of `β`, for a residual variance of one.
    fn covariance(&self) -> Array2<f64>;
}

impl Objective for Profile<'_> {
    fn evaluate(&mut self, theta: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let deviance = self.deviance(theta)?;
        if deviance.is_finite() {
            gradient.copy_from_slice(&self.gradient(self.variance())?);
        }
        Ok(deviance)
    }

    /// The average information, plus the exact term from the curvature of `ΛΛᵀ` in `θ`.
    fn curvature(&mut self) -> Option<Array2<f64>> {
        let (effects, inverse) = (self.effects(), self.inverse_lambda());
        // A structure's parameters have no such columns, and the search learns their curvature.
        let count = Some(effects.parameters()).filter(|_| effects.structured.is_empty())?;
        let sum = |solutions: &[Solution]| {
            let running = solutions.iter().take_while(|_| self.control.check().is_ok());
            running.map(|solution| self.information(solution, &inverse)).reduce(|a, b| a + b)
        };
        let total = match self.solutions.len() {
            1 => sum(&self.solutions)?,
            _ => {
                let parts: Vec<_> = self.solutions.par_chunks(16).map(sum).collect();
                parts.into_iter().flatten().reduce(|a, b| a + b)?
            }
        };
        let (squares, divisor) = (self.squares(), self.system.model.divisor());
        Some(Array2::from_shape_fn((count, count), |(i, j)| {
            let profiled = total[[i, j]] - total[[count, i]] * total[[count, j]] / squares;
            divisor / squares * profiled + self.bend(i, j, &inverse)
        }))
    }
}
