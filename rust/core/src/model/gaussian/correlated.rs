//! The deviance of a Gaussian model with a [`Residual`](super::Residual).
//!
//! At given parameters of the residuals' covariance `C`, the cross-products in the metric `C⁻¹`
//! make an ordinary [`Gaussian`]. A penalty on `β` counts as further rows, whose response is zero.

use ndarray::{Array1, Array2, ArrayView2, Axis, aview1, concatenate, s};

use super::profile::{Profile, row, row_mut};
use super::residual::Covariance;
use super::{Gaussian, ResponseSums};
use crate::linalg::{cholesky, dot, matmul, solve_lower};
use crate::model::RandomEffects;
use crate::model::solver::sparse::penalised::Moments;
use crate::runtime::Control;
use crate::{Error, Result};

pub(super) const OUTSIDE: Error = Error::NoConvergence("mixed model");

/// The precision `Σ λⱼ Sⱼ` of the first coefficients, for given `λ`.
#[derive(Debug, Clone, Default)]
pub(super) struct Prior {
    /// The coefficients on which the penalties are diagonal, from those that are estimated.
    pub basis: Array2<f64>,
    /// Each `λⱼ Sⱼ` there, one a row.
    pub strengths: Array2<f64>,
}

/// How much of an evaluation is wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Depth {
    Value,
    Gradient,
    Curvature,
}

#[derive(Clone)]
pub(super) struct Correlated<'a> {
    pub effects: &'a RandomEffects,
    /// `[X Y]`, row-major.
    columns: Array2<f64>,
    pub fixed: usize,
    /// So many of the first coefficients are integrated out.
    integrated: usize,
    pub control: &'a Control,
}

/// The ordinary model at some parameters, whose fixed columns are `X turnᵀ`.
pub(super) struct Reduced<'a> {
    pub model: Gaussian<'a>,
    pub responses: ResponseSums,
    pub covariance: Covariance<'a>,
    pub turn: Array2<f64>,
    /// The responses' coordinates on those columns, one a column.
    along: Array2<f64>,
    /// The prior's covariance.
    spread: Array2<f64>,
    pub log_det: f64,
}

/// A model at some parameters. The derivatives are in `θ`, and then in each log λ.
#[derive(Debug, Clone, Default)]
pub(super) struct State {
    pub log_det: f64,
    /// Each response's penalised sum of squares.
    pub squares: Vec<f64>,
    /// The residual variance at which the derivatives are.
    pub variance: f64,
    pub gradient: Vec<f64>,
    pub curvature: Option<Array2<f64>>,
    /// `β` and `b`, one row a response.
    pub fixed: Array2<f64>,
    pub random: Array2<f64>,
    /// The covariance of `β` is `rootᵀ root`, for a residual variance of one. `b` falls by each row
    /// of `following` as `β` moves by that of `root`.
    pub root: Array2<f64>,
    pub following: Array2<f64>,
}

impl Gaussian<'_> {
    /// The model with these responses, one a column, if it has a residual structure.
    pub(super) fn correlated<'b>(
        &'b self,
        y: Option<ArrayView2<'_, f64>>,
        control: &'b Control,
    ) -> Option<Correlated<'b>> {
        let x = self.basis.as_ref().filter(|_| self.effects.residual.is_some())?.t();
        let y = y.map_or(x.slice_move(s![.., ..0]), |y| y.reborrow());
        Some(Correlated::new(self.effects, (x, y), self.integrated, control))
    }
}

impl<'a> Correlated<'a> {
    pub fn new(
        effects: &'a RandomEffects,
        (x, y): (ArrayView2<'_, f64>, ArrayView2<'_, f64>),
        integrated: usize,
        control: &'a Control,
    ) -> Self {
        let mut columns = Array2::zeros((x.nrows(), x.ncols() + y.ncols()));
        columns.slice_mut(s![.., ..x.ncols()]).assign(&x);
        columns.slice_mut(s![.., x.ncols()..]).assign(&y);
        Self { effects, columns, fixed: x.ncols(), integrated, control }
    }

    fn x(&self) -> ArrayView2<'_, f64> {
        self.columns.slice(s![.., ..self.fixed])
    }

    pub fn reduced(
        &self,
        theta: &[f64],
        prior: &Prior,
        depth: Depth,
    ) -> Result<Option<Reduced<'a>>> {
        let Self { effects, fixed: p, integrated, control, .. } = *self;
        if theta.len() != effects.parameters() {
            return Err(Error::Input("the parameters do not match the effects".into()));
        }
        let Some(covariance) = Covariance::at(effects, theta, None, depth > Depth::Value, control)?
        else {
            return Ok(None);
        };
        let solved = covariance.solve(self.columns.clone());
        let (mut products, sums) =
            (matmul(self.x().t(), solved.view()), effects.gather_columns(solved.view()));
        let penalised = prior.basis.ncols();
        let strengths = prior.strengths.sum_axis(Axis(0)).insert_axis(Axis(1));
        let precision = matmul(prior.basis.t(), (&prior.basis * &strengths).view());
        products.slice_mut(s![..penalised, ..penalised]).scaled_add(1.0, &precision);
        let (Ok(lower), Ok(of_prior)) =
            (cholesky(products.slice(s![.., ..p])), cholesky(precision.view()))
        else {
            return Ok(None);
        };
        let inverse =
            |lower: &Array2<f64>| solve_lower(lower.view(), Array2::eye(lower.nrows()).view());
        let (turn, spread) = (inverse(&lower), inverse(&of_prior));
        let along = matmul(turn.view(), products.slice(s![.., p..]));
        let fixed = matmul(turn.view(), sums.slice(s![..p, ..]));
        let square = |j: usize| {
            self.columns.column(p + j).dot(&solved.column(p + j))
                - along.column(j).dot(&along.column(j))
        };
        let responses = ResponseSums {
            sums: &sums.slice(s![p.., ..]) - matmul(along.t(), fixed.view()),
            squares: Array1::from_shape_fn(along.ncols(), square),
            rows: None,
        };
        let log = |pivot: &f64| 2.0 * pivot.ln();
        let volume = lower.diag().iter().take(integrated).map(log).sum::<f64>();
        let log_det = covariance.log_det + volume - of_prior.diag().iter().map(log).sum::<f64>();
        let model = Gaussian {
            effects,
            cross: covariance.cross_products(control)?,
            fixed,
            rows: effects.rows() + penalised,
            integrated,
            bounds: effects.bounds(|_| f64::INFINITY),
            basis: None,
        };
        let spread = matmul(spread.t(), spread.view());
        Ok(Some(Reduced { model, responses, covariance, turn, along, spread, log_det }))
    }

    /// `y − Xβ − Zb` for each row of `β` and `b`, one a column. `responses` has the first columns'
    /// `y`; the others have none.
    fn left(
        &self,
        responses: usize,
        fixed: ArrayView2<'_, f64>,
        random: ArrayView2<'_, f64>,
    ) -> Array2<f64> {
        let mut fitted = matmul(fixed, self.x().t());
        for (j, b) in random.outer_iter().enumerate() {
            self.effects.add_predictor(&b.to_vec(), row_mut(&mut fitted, j));
        }
        let mut left = Array2::zeros((fitted.ncols(), fitted.nrows()));
        left.slice_mut(s![.., ..responses])
            .assign(&self.columns.slice(s![.., self.fixed..self.fixed + responses]));
        left - fitted.t()
    }

    /// `PY`.
    pub fn projected(&self, theta: &[f64]) -> Result<Array2<f64>> {
        let prior = Prior::default();
        let reduced = self.reduced(theta, &prior, Depth::Value)?.ok_or(OUTSIDE)?;
        let state = self.solved(&reduced, theta, &prior, None, Depth::Value)?.ok_or(OUTSIDE)?;
        let left = self.left(state.fixed.nrows(), state.fixed.view(), state.random.view());
        Ok(reduced.covariance.solve(left))
    }

    /// `None` where the model does not exist. The `variance` is by default the best one.
    pub fn at(
        &self,
        theta: &[f64],
        prior: &Prior,
        variance: Option<f64>,
        depth: Depth,
    ) -> Result<Option<State>> {
        match self.reduced(theta, prior, depth)? {
            Some(reduced) => self.solved(&reduced, theta, prior, variance, depth),
            None => Ok(None),
        }
    }

    pub fn solved(
        &self,
        reduced: &Reduced<'_>,
        theta: &[f64],
        prior: &Prior,
        variance: Option<f64>,
        depth: Depth,
    ) -> Result<Option<State>> {
        let (effects, count) = (self.effects, reduced.along.ncols());
        let mut profile = Profile::new(&reduced.model, &reduced.responses, self.control)?;
        let exists = profile.deviance(theta)?.is_finite();
        let system = &profile.system;
        if !system.log_det.is_finite() || (depth > Depth::Value && !exists) {
            return Ok(None);
        }
        let root = matmul(system.root.view(), reduced.turn.view());
        let of = |(j, i): (usize, usize)| profile.solutions[j].fixed[i];
        let beyond = Array2::from_shape_fn((count, self.fixed), of);
        let (mut following, mut random) =
            (system.solved.clone(), Array2::zeros((count, effects.size())));
        (0..self.fixed).for_each(|j| effects.scale(&system.lambda, row_mut(&mut following, j)));
        for (j, solution) in profile.solutions.iter().enumerate() {
            row_mut(&mut random, j).copy_from_slice(&solution.u);
            effects.scale(&system.lambda, row_mut(&mut random, j));
        }
        let mut state = State {
            log_det: reduced.log_det + system.log_det,
            squares: profile.solutions.iter().map(|solution| solution.squares).collect(),
            variance: variance.unwrap_or_else(|| profile.variance()),
            fixed: matmul(reduced.along.t(), reduced.turn.view())
                + matmul(beyond.view(), root.view()),
            random,
            root,
            following,
            ..State::default()
        };
        if depth > Depth::Value {
            let left = self.differentiate(reduced, &mut profile, prior, &mut state)?;
            if depth == Depth::Curvature {
                state.curvature =
                    self.information(reduced, &profile, prior, &state, &left, variance.is_none())?;
            }
        }
        Ok(Some(state))
    }

    /// Sets the gradient, and gives the residuals.
    fn differentiate(
        &self,
        reduced: &Reduced<'_>,
        profile: &mut Profile<'_>,
        prior: &Prior,
        state: &mut State,
    ) -> Result<Array2<f64>> {
        let (count, covariance) = (state.squares.len(), &reduced.covariance);
        state.gradient = profile.gradient(state.variance)?;
        let mut inverse = Moments::default();
        profile.system.penalised.read_inverse(&mut inverse);
        let moments = self.effects.scale_moments(&profile.system.lambda, &inverse);
        let mut slopes = covariance.of_effects(&moments, true, self.control)?;
        let integrated = s![..self.integrated, ..];
        let mut fixed = concatenate![Axis(0), state.fixed, state.root.slice(integrated)];
        let random = concatenate![Axis(0), state.random, -&state.following.slice(integrated)];
        let mut columns = self.left(count, fixed.view(), random.view());
        let (left, scale) =
            (columns.slice(s![.., ..count]).to_owned(), (state.variance * count as f64).powf(-0.5));
        columns.slice_mut(s![.., ..count]).mapv_inplace(|x| x * scale);
        covariance.add(&mut slopes, columns, None, true);
        state.gradient.extend(covariance.gradient(slopes));

        fixed.slice_mut(s![..count, ..]).mapv_inplace(|x| x * scale);
        let moved = matmul(prior.basis.view(), fixed.slice(s![.., ..prior.basis.ncols()]).t());
        let before = matmul(prior.basis.view(), reduced.spread.view()) * &prior.basis;
        let excess = moved.pow2().sum_axis(Axis(1)) - before.sum_axis(Axis(1));
        state.gradient.extend(prior.strengths.dot(&excess));
        Ok(left)
    }

    /// The average information, with the exact term from the curvature of `ΛΛᵀ`. A term's structure
    /// has no such columns. If the variance is `profiled`, it follows the other parameters.
    fn information(
        &self,
        reduced: &Reduced<'_>,
        profile: &Profile<'_>,
        prior: &Prior,
        state: &State,
        left: &Array2<f64>,
        profiled: bool,
    ) -> Result<Option<Array2<f64>>> {
        let (effects, system, size) = (self.effects, &profile.system, state.gradient.len());
        let entries = effects.free.len();
        if effects.structure_range(effects.terms().len()).start > entries {
            return Ok(None);
        }
        let (inverse, penalised) = (profile.inverse_lambda(), prior.basis.ncols());
        let (mut total, mut scores) = (Array2::zeros((size, size)), Array1::<f64>::zeros(size));
        for (j, solution) in profile.solutions.iter().enumerate() {
            self.control.check()?;
            // The derivative of `V` in each parameter, times `Py`.
            let (e, mut working) =
                (left.slice(s![.., j..=j]).to_owned(), Array2::zeros((effects.rows(), size)));
            let of_terms = profile.directions(solution, &inverse);
            let none = Array2::zeros((entries, self.fixed));
            working
                .slice_mut(s![.., ..entries])
                .scaled_add(-1.0, &self.left(0, none.view(), of_terms.view()));
            working
                .slice_mut(s![.., entries..effects.parameters()])
                .assign(&reduced.covariance.directions(&e));
            let pulls = &prior.strengths * &prior.basis.dot(&state.fixed.slice(s![j, ..penalised]));
            let moves = matmul(reduced.spread.view(), matmul(prior.basis.t(), pulls.t()).view());
            let moved = matmul(self.columns.slice(s![.., ..penalised]), moves.view());
            working.slice_mut(s![.., effects.parameters()..]).scaled_add(-1.0, &moved);

            let solved = reduced.covariance.solve(working.clone());
            total += &matmul(working.t(), solved.view());
            scores += &matmul(e.t(), solved.view()).row(0);
            let mut sums = effects.gather_columns(solved.view());
            let along = matmul(matmul(solved.t(), self.x()).view(), state.root.t());
            let (mut fixed, mut u) = (along.clone(), sums.clone());
            for i in 0..size {
                system.solve(
                    &mut row(&sums, i).to_vec(),
                    row_mut(&mut fixed, i),
                    row_mut(&mut u, i),
                );
                effects.scale_transposed(&system.lambda, row_mut(&mut sums, i));
            }
            let explained =
                |(i, k)| dot(row(&sums, i), row(&u, k)) + dot(row(&along, i), row(&fixed, k));
            total -= &Array2::from_shape_fn((size, size), explained);
        }
        let (squares, scale) =
            (aview1(&state.squares).sum(), state.variance * state.squares.len() as f64);
        Ok(Some(Array2::from_shape_fn((size, size), |(i, k)| {
            let followed = f64::from(profiled) * scores[i] * scores[k] / squares;
            let bend = if i.max(k) < entries { profile.bend(i, k, &inverse) } else { 0.0 };
            ((total[[i, k]] + total[[k, i]]) / 2.0 - followed) / scale + bend
        })))
    }
}
