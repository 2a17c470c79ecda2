//! A step in each column's parameters, at fixed q: a regression on the classes and the scores.

use ndarray::parallel::prelude::*;
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayViewMut2, Axis, Zip, s};

use super::cell::Cell;
use super::triangle::{self, dot, flat, row_major};
use super::{Fit, Model, Parameters, Posterior, Priors, Sample};
use crate::Result;
use crate::linalg::{add_product, matmul, symmetric_eigen};
use crate::runtime::Control;

const COLUMNS: usize = 8;
const MAX_HALVINGS: usize = 30;
/// Keeps a step finite where neither data nor prior says anything.
pub(super) const RIDGE: f64 = 1e-9;
/// No log of a precision or of r, and no logit, goes further from zero.
const DISPERSION_LIMIT: f64 = 18.0;
/// The longest step in a discrete column's parameter.
const STRIDE: f64 = 2.0;

pub(super) struct Regression<'a> {
    pub model: &'a Model,
    pub priors: &'a Priors,
    pub sample: Sample<'a>,
    posterior: &'a Posterior,
    /// Indicators of the classes, then the scores.
    design: Array2<f64>,
    weighted: Array2<f64>,
    /// The expected cross-products of the design.
    pub moments: Array2<f64>,
}

/// The new table of parameters, and the objective's gradient at the old one.
pub(super) struct Step {
    pub table: Array2<f64>,
    pub gradient: Array2<f64>,
}

fn square(flat: ArrayView1<'_, f64>, size: usize) -> Array2<f64> {
    Array2::from_shape_fn((size, size), |(i, j)| flat[i * size + j])
}

/// The solution of `matrix x = vector`, or zero if the matrix is not positive definite.
pub(super) fn solved(mut matrix: Array2<f64>, vector: ArrayView1<'_, f64>) -> Array1<f64> {
    let mut x = vector.to_vec();
    if triangle::factor(flat(&mut matrix), x.len()).is_finite() {
        triangle::solve(flat(&mut matrix), &mut x);
    } else {
        x.fill(0.0);
    }
    x.into()
}

impl<'a> Regression<'a> {
    pub fn new<'b: 'a>(fit: &Fit<'b>, posterior: &'a Posterior) -> Self {
        let Fit { model, priors, sample: Sample { values, classes, weights } } = *fit;
        let sample = Sample { values: values.reborrow(), classes, weights };
        let (k, size) = (model.classes, model.dimensions());
        let weights = ArrayView1::from(sample.weights);
        let mut design = Array2::zeros((weights.len(), k + size));
        sample.classes.iter().enumerate().for_each(|(i, &class)| design[[i, class]] = 1.0);
        design.slice_mut(s![.., k..]).assign(&posterior.means);
        let weighted = &design * &weights.insert_axis(Axis(1));
        let mut moments = matmul(weighted.t(), design.view());
        let spread = match posterior.covariances.nrows() {
            1 => &posterior.covariances * weights.sum(),
            _ => matmul(weights.insert_axis(Axis(0)), posterior.covariances.view()),
        };
        moments.slice_mut(s![k.., k..]).scaled_add(1.0, &square(spread.row(0), size));
        Self { model, priors, sample, posterior, design, weighted, moments }
    }

    pub fn step(&self, parameters: &Parameters, control: &Control) -> Result<Step> {
        let mut table = parameters.table.clone();
        let mut gradient = Array2::zeros(table.dim());
        let (gaussian, mut discrete) = table.view_mut().split_at(Axis(0), self.model.gaussians);
        let (first, mut rest) = gradient.view_mut().split_at(Axis(0), self.model.gaussians);
        let chunks = discrete.axis_chunks_iter_mut(Axis(0), COLUMNS).into_par_iter();
        let chunks = chunks.zip(rest.axis_chunks_iter_mut(Axis(0), COLUMNS)).enumerate();
        let (one, other) = rayon::join(
            || self.gaussian(gaussian, first, control),
            || {
                chunks.try_for_each(|(chunk, (table, gradient))| {
                    self.discrete(self.model.gaussians + chunk * COLUMNS, table, gradient, control)
                })
            },
        );
        one.and(other).map(|()| Step { table, gradient })
    }

    /// The prior's gradient in a column's means and loadings, and its precisions.
    fn pulls(&self, column: usize, row: ArrayView1<'_, f64>) -> (Array1<f64>, Array1<f64>) {
        let normal = |slot: usize| self.priors.normal(self.model, column, slot);
        let precisions = Array1::from_shape_fn(self.model.free(), |slot| normal(slot).1);
        let pull = |slot: usize| precisions[slot] * (normal(slot).0 - row[slot]);
        (Array1::from_shape_fn(precisions.len(), pull), precisions)
    }

    /// The exact maximum in the means and loadings, and then in the variance.
    fn gaussian(
        &self,
        mut table: ArrayViewMut2<'_, f64>,
        mut gradient: ArrayViewMut2<'_, f64>,
        control: &Control,
    ) -> Result<()> {
        if table.is_empty() {
            return Ok(());
        }
        let (k, free, last) = (self.model.classes, self.model.free(), table.ncols() - 1);
        let residuals = self.posterior.residuals.view();
        let products = matmul(residuals.t(), self.weighted.view());
        let mut squares = Array1::zeros(table.nrows());
        let mut missing = vec![vec![]; table.nrows()];
        for (i, (row, weight)) in residuals.outer_iter().zip(self.sample.weights).enumerate() {
            squares.zip_mut_with(&row, |sum: &mut f64, x| *sum += weight * x * x);
            let values = missing.iter_mut().zip(self.sample.values.row(i));
            values.filter(|(_, x)| x.is_nan()).for_each(|(rows, _)| rows.push(i));
        }
        // `scores` holds the products of the design with the residuals from the whole predictor.
        let loadings = table.slice(s![.., k..last]);
        let mut scores = products.clone();
        add_product(scores.view_mut(), -1.0, loadings, self.moments.slice(s![k.., ..]));
        let precisions = self.pulls(0, table.row(0)).1;
        // Complete columns differ only in how much the prior counts, so one basis serves them all.
        let shrunk = precisions.iter().all(|&x| x > 0.0);
        let roots = precisions.mapv(|x| if shrunk { (precisions[0] / x).sqrt() } else { 1.0 });
        let roots = roots.insert_axis(Axis(1));
        let balanced = &self.moments.slice(s![..free, ..free]) * &roots * roots.t();
        let eigen = symmetric_eigen(balanced.view())?;
        let basis = eigen.vectors * roots;
        let mut targets = scores.slice(s![.., ..free]).to_owned();
        for (j, (mut target, row)) in targets.outer_iter_mut().zip(table.outer_iter()).enumerate() {
            target.scaled_add((-row[last]).exp(), &self.pulls(j, row).0);
        }
        let mut along = matmul(targets.view(), basis.view());
        for (mut along, row) in along.outer_iter_mut().zip(table.outer_iter()) {
            let ridge = precisions[0] * (-row[last]).exp() + RIDGE;
            along.zip_mut_with(&eigen.values, |x, value| *x /= value.max(0.0) + ridge);
        }
        let mut changes = matmul(along.view(), basis.t());
        let rows: f64 = self.sample.weights.iter().sum();
        Zip::indexed(table.rows_mut())
            .and(gradient.rows_mut())
            .and(changes.rows_mut())
            .and(scores.rows_mut())
            .and(targets.rows_mut())
            .par_for_each(|j, mut row, mut gradient, mut change, mut score, mut target| {
                if control.check().is_err() {
                    return;
                }
                let (variance, mut rows) = ((-row[last]).exp(), rows);
                let loadings = row.slice(s![k..last]);
                if !missing[j].is_empty() {
                    let absent = self.moments_of(&missing[j]);
                    rows -= absent.diag().iter().take(k).sum::<f64>();
                    let restored = loadings.dot(&absent.slice(s![k.., ..]));
                    score += &restored;
                    target += &restored.slice(s![..free]);
                    let mut own = row_major((&self.moments - &absent).slice(s![..free, ..free]));
                    own.diag_mut().zip_mut_with(&precisions, |x, p| *x += p * variance + RIDGE);
                    change.assign(&solved(own, target.view()));
                }
                let explained = |(x, slot): (&f64, usize)| x * (products[[j, slot]] + score[slot]);
                let before = squares[j] - loadings.iter().zip(k..).map(explained).sum::<f64>();
                let gain = |slot: usize| {
                    let held = (precisions[slot] * variance + RIDGE) * change[slot];
                    change[slot] * (2.0 * score[slot] - target[slot] + held)
                };
                let after = before - (0..free).map(gain).sum::<f64>();
                gradient.slice_mut(s![..free]).scaled_add(variance.recip(), &target);
                gradient[last] = 0.5 * (rows - before / variance)
                    + self.priors.dispersion(self.model, j, row[last])[1];
                row.slice_mut(s![..free]).scaled_add(1.0, &change);
                let pull = self.priors.dispersion_rows;
                let variance = (after.max(0.0) + pull * self.priors.dispersions[j]) / (rows + pull);
                row[last] = (-variance.ln()).clamp(-DISPERSION_LIMIT, DISPERSION_LIMIT);
            });
        control.check()
    }

    /// The share of some rows in `moments`.
    fn moments_of(&self, rows: &[usize]) -> Array2<f64> {
        let (k, size) = (self.model.classes, self.model.dimensions());
        let [weighted, design] = [&self.weighted, &self.design].map(|x| x.select(Axis(0), rows));
        let (mut moments, mut spread) =
            (matmul(weighted.t(), design.view()), Array1::zeros(size * size));
        rows.iter().for_each(|&i| {
            spread.scaled_add(self.sample.weights[i], &self.posterior.covariance(i))
        });
        moments.slice_mut(s![k.., k..]).scaled_add(1.0, &square(spread.view(), size));
        moments
    }

    /// The mean and the variance of the predictor, one row for each column of `table`.
    fn predictors(&self, table: ArrayView2<'_, f64>) -> (Array2<f64>, Array2<f64>) {
        let (k, size) = (self.model.classes, self.model.dimensions());
        let mut outer = Array2::zeros((table.nrows(), size * size));
        for (j, out) in flat(&mut outer).chunks_exact_mut((size * size).max(1)).enumerate() {
            let loadings = table.slice(s![j, k..k + size]).to_vec();
            for (out, a) in out.chunks_exact_mut(size).zip(&loadings) {
                out.iter_mut().zip(&loadings).for_each(|(out, b)| *out = a * b);
            }
        }
        let etas = matmul(table.slice(s![.., ..k + size]), self.design.t());
        (etas, matmul(outer.view(), self.posterior.covariances.t()))
    }

    /// Each observed cell of a column: its row, its weight and its value.
    fn observed(&self, column: usize) -> impl Iterator<Item = (usize, f64, f64)> {
        let cells = self.sample.values.index_axis_move(Axis(1), column).into_iter().enumerate();
        cells.filter(|(_, y)| !y.is_nan()).map(|(i, &y)| (i, self.sample.weights[i], y))
    }

    /// A Newton step for the columns from `first` on, halved until it gains.
    fn discrete(
        &self,
        first: usize,
        mut table: ArrayViewMut2<'_, f64>,
        mut gradient: ArrayViewMut2<'_, f64>,
        control: &Control,
    ) -> Result<()> {
        let (model, count, last) = (self.model, table.nrows(), table.ncols() - 1);
        let (k, free, size) = (model.classes, model.free(), model.dimensions());
        let cell = |c: usize, at: f64| Cell::new(model.discrete[first + c - model.gaussians], at);
        let prior = |c: usize, row: ArrayView1<'_, f64>| {
            self.priors.of_column(model, first + c, &row.to_vec())
        };
        let (etas, variances) = self.predictors(table.view());
        let [mut slopes, mut curvatures, mut weights] = [(); 3].map(|()| Array2::zeros(etas.dim()));
        let (mut bars, mut steps) = (vec![0.0; count], Array2::zeros(table.dim()));
        for (c, row) in table.outer_iter().enumerate() {
            let (cell, mut size) = (cell(c, row[last]), 1.0);
            let [_, mut slope, mut curvature] = self.priors.dispersion(model, first + c, row[last]);
            for (i, weight, y) in self.observed(first + c) {
                let terms = cell.terms(y, etas[[c, i]], variances[[c, i]]);
                let constant = cell.constant_derivatives(y);
                bars[c] += weight * (terms.value + constant[0]);
                size += weight * (terms.value.abs() + constant[0].abs());
                slope += weight * (terms.dispersion[0] + constant[1]);
                curvature += weight * (terms.dispersion[1] + constant[2]);
                slopes[[c, i]] = weight * terms.slope;
                curvatures[[c, i]] = weight * terms.curvature;
                weights[[c, i]] = weight * terms.weight;
            }
            bars[c] += prior(c, row) - 1e-14 * size;
            gradient[[c, last]] = slope;
            let next = row[last] + slope / curvature.max(slope.abs()).max(RIDGE);
            steps[[c, last]] = next.clamp(-DISPERSION_LIMIT, DISPERSION_LIMIT) - row[last];
        }
        let scores = matmul(slopes.view(), self.design.view());
        let spreads = matmul(weights.view(), self.posterior.covariances.view());
        let design = self.design.slice(s![.., ..free]);
        for (c, row) in table.outer_iter().enumerate() {
            control.check()?;
            let (spread, (mut slope, precisions)) =
                (square(spreads.row(c), size), self.pulls(first + c, row));
            let spread = spread.slice(s![..model.latent, ..]);
            slope += &scores.slice(s![c, ..free]);
            slope.slice_mut(s![k..]).scaled_add(-1.0, &spread.dot(&row.slice(s![k..last])));
            let scaled = &design * &curvatures.row(c).insert_axis(Axis(1));
            let mut hessian = matmul(scaled.t(), design);
            hessian.slice_mut(s![k.., k..]).scaled_add(1.0, &spread.slice(s![.., ..model.latent]));
            hessian.diag_mut().zip_mut_with(&precisions, |x, p| *x += p + RIDGE);
            let step = solved(hessian, slope.view());
            let longest = step.fold(STRIDE, |longest, x| longest.max(x.abs()));
            steps.slice_mut(s![c, ..free]).scaled_add(STRIDE / longest, &step);
            gradient.slice_mut(s![c, ..free]).assign(&slope);
        }
        let mut waiting: Vec<usize> = (0..count).collect();
        for _ in 0..MAX_HALVINGS {
            control.check()?;
            let trials = row_major((&table + &steps).select(Axis(0), &waiting).view());
            let (etas, variances) = self.predictors(trials.view());
            let mut places = 0..;
            waiting.retain(|&c| {
                let t = places.next().unwrap_or_default();
                let cell = cell(c, trials[[t, last]]);
                let of_cell = |(i, weight, y): (usize, f64, f64)| {
                    weight
                        * (cell.terms(y, etas[[t, i]], variances[[t, i]]).value + cell.constant(y))
                };
                let value =
                    self.observed(first + c).map(of_cell).sum::<f64>() + prior(c, trials.row(t));
                let promised = dot(&steps.row(c).to_vec(), &gradient.row(c).to_vec());
                let gained = value >= bars[c] + 0.2 * promised;
                if gained {
                    table.row_mut(c).assign(&trials.row(t));
                }
                !gained
            });
            if waiting.is_empty() {
                break;
            }
            steps *= 0.5;
        }
        Ok(())
    }
}
