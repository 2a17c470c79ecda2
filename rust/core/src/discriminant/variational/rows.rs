//! The best q for each row, at fixed parameters.
//!
//! The Gaussian cells and the prior contribute `c + bᵀu − uᵀP₀u / 2` to a row's log density. At the
//! optimum `A⁻¹ = P₀ + Σ wⱼλⱼλⱼᵀ` over its discrete cells, so the search is over `a` and the `wⱼ`.

use ndarray::parallel::prelude::*;
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayViewMut2, Axis, Zip, s};

use super::cell::{Cell, Terms};
use super::triangle::{self, dot, flat, row_major};
use super::{Model, Parameters, Sample};
use crate::Result;
use crate::family::special::LN_SQRT_2PI;
use crate::linalg::{gram, matmul, product_into};
use crate::runtime::Control;

const ROWS: usize = 16;
const MAX_STEPS: usize = 500;
const MAX_HALVINGS: i32 = 40;

#[derive(Debug, Clone)]
pub struct Posterior {
    /// Each row's lower bound on its log density; not finite where the parameters are absurd.
    pub bounds: Array1<f64>,
    pub means: Array2<f64>,
    /// Flattened, one to a row; or a single one that all rows share.
    pub(super) covariances: Array2<f64>,
    /// Of the Gaussian columns from their class means, with zero in a missing cell.
    pub(super) residuals: Array2<f64>,
}

impl Posterior {
    pub(super) fn covariance(&self, row: usize) -> ArrayView1<'_, f64> {
        self.covariances.row(row.min(self.covariances.nrows() - 1))
    }
}

/// For each discrete cell, a weight w and a pull: the row is solved as though it had a Gaussian
/// cell of precision w at pull / w. They carry a solution over to new parameters. NaN means unknown.
#[derive(Clone)]
pub(super) struct Sites(Array2<[f64; 2]>);

impl Sites {
    pub fn unknown(model: &Model, rows: usize) -> Self {
        Self(Array2::from_elem((rows, model.discrete.len()), [f64::NAN; 2]))
    }
}

/// What all rows share.
struct Shared<'a> {
    model: &'a Model,
    parameters: &'a Parameters,
    cells: Vec<Cell>,
    /// The discrete columns' loadings, one row a dimension.
    loadings: Array2<f64>,
    /// The Gaussian columns' loadings over their standard deviations, one row a column.
    whitened: Array2<f64>,
    precision: Array2<f64>,
    tolerance: f64,
}

/// One q, and what follows from it.
#[derive(Clone)]
struct State {
    mean: Vec<f64>,
    weights: Vec<f64>,
    upper: Array2<f64>,
    etas: Vec<f64>,
    variances: Vec<f64>,
    terms: Vec<Terms>,
    gradient: Vec<f64>,
    value: f64,
}

/// The row being solved.
struct Row<'a> {
    shared: &'a Shared<'a>,
    values: Vec<f64>,
    offsets: Vec<f64>,
    linear: Vec<f64>,
    precision: Array2<f64>,
    scaled: Array2<f64>,
    hessian: Array2<f64>,
}

impl<'a> Row<'a> {
    fn new(shared: &'a Shared<'a>) -> (Self, State) {
        let (size, cells) = shared.loadings.dim();
        let (square, list) = (Array2::zeros((size, size)), vec![0.0; cells]);
        let state = State {
            mean: vec![0.0; size],
            weights: list.clone(),
            upper: square.clone(),
            etas: list.clone(),
            variances: list.clone(),
            terms: vec![Terms::default(); cells],
            gradient: vec![0.0; size],
            value: 0.0,
        };
        let (scaled, linear) = (shared.loadings.clone(), vec![0.0; size]);
        let (values, precision) = (list.clone(), square.clone());
        (Self { shared, values, offsets: list, linear, precision, scaled, hessian: square }, state)
    }

    fn load(&mut self, values: ArrayView1<'_, f64>, class: usize, linear: ArrayView1<'_, f64>) {
        let (shared, gaussians) = (self.shared, self.shared.model.gaussians);
        for j in 0..self.values.len() {
            self.values[j] = values[gaussians + j];
            self.offsets[j] = shared.parameters.table[[gaussians + j, class]];
        }
        self.linear.iter_mut().zip(linear).for_each(|(own, &given)| *own = given);
        self.precision.assign(&shared.precision);
        let missing: Vec<usize> = (0..gaussians).filter(|&j| values[j].is_nan()).collect();
        if !missing.is_empty() {
            let absent = shared.whitened.select(Axis(0), &missing);
            product_into(self.hessian.view_mut(), absent.t(), absent.view());
            self.precision -= &self.hessian;
        }
    }

    /// Factor `P₀ + Σ weightⱼλⱼλⱼᵀ` into `self.hessian`, and give its log determinant.
    fn factor(&mut self, weight: impl Fn(usize) -> f64) -> f64 {
        let (loadings, (size, cells)) = (&self.shared.loadings, self.scaled.dim());
        let rows = flat(&mut self.scaled).chunks_exact_mut(cells.max(1));
        for (scaled, loadings) in rows.zip(self.shared.loading_rows()) {
            (0..cells).for_each(|j| scaled[j] = loadings[j] * weight(j));
        }
        product_into(self.hessian.view_mut(), self.scaled.view(), loadings.t());
        self.hessian += &self.precision;
        triangle::factor(flat(&mut self.hessian), size)
    }

    /// Fill in a state from its weights, whose factor is at hand, and its mean.
    fn evaluate(&mut self, state: &mut State, ln_det: f64) {
        let (shared, (size, cells)) = (self.shared, self.scaled.dim());
        std::mem::swap(&mut state.upper, &mut self.hessian);
        self.scaled.assign(&shared.loadings);
        triangle::forward(flat(&mut state.upper), size, flat(&mut self.scaled));
        state.etas.copy_from_slice(&self.offsets);
        state.variances.fill(0.0);
        let roots = flat(&mut self.scaled).chunks_exact(cells.max(1));
        for ((loadings, roots), mean) in shared.loading_rows().zip(roots).zip(&state.mean) {
            state.etas.iter_mut().zip(loadings).for_each(|(eta, x)| *eta += mean * x);
            state.variances.iter_mut().zip(roots).for_each(|(v, x)| *v += x * x);
        }
        state.value = -0.5 * ln_det;
        for (j, &y) in self.values.iter().enumerate() {
            let v = state.variances[j];
            let terms = if y.is_nan() {
                Terms::default()
            } else {
                shared.cells[j].terms(y, state.etas[j], v)
            };
            state.value += terms.value + 0.5 * state.weights[j] * v;
            state.terms[j] = terms;
        }
        for (k, row) in flat(&mut self.precision).chunks_exact(size.max(1)).enumerate() {
            let pull = dot(row, &state.mean);
            state.value += state.mean[k] * (self.linear[k] - 0.5 * pull);
            state.gradient[k] = self.linear[k] - pull;
        }
        for (gradient, loadings) in state.gradient.iter_mut().zip(shared.loading_rows()) {
            *gradient += loadings.iter().zip(&state.terms).map(|(x, it)| x * it.slope).sum::<f64>();
        }
    }

    fn start(&mut self, state: &mut State, sites: &[[f64; 2]]) {
        state.weights.iter_mut().zip(sites).for_each(|(weight, site)| *weight = site[0]);
        state.mean.copy_from_slice(&self.linear);
        for (mean, loadings) in state.mean.iter_mut().zip(self.shared.loading_rows()) {
            let pulls =
                sites.iter().zip(&self.offsets).map(|([w, pull], offset)| pull - w * offset);
            *mean += pulls.zip(loadings).map(|(pull, x)| pull * x).sum::<f64>();
        }
        let ln_det = self.factor(|j| sites[j][0]);
        triangle::solve(flat(&mut self.hessian), &mut state.mean);
        self.evaluate(state, ln_det);
    }

    /// Start from the sites if they are known and still sensible, and else from the data alone.
    fn begin(&mut self, state: &mut State, sites: &mut [[f64; 2]]) {
        if !sites.first().is_some_and(|site| site[0].is_nan()) {
            self.start(state, sites);
            let wild = |(terms, site): (&Terms, &[f64; 2])| terms.weight > 1e3 * (site[0] + 1.0);
            if state.value.is_finite() && !state.terms.iter().zip(&*sites).any(wild) {
                return;
            }
        }
        for (j, (site, &y)) in sites.iter_mut().zip(&self.values).enumerate() {
            let (weight, eta) = self.shared.cells[j].guess(y, self.offsets[j]);
            *site = if y.is_nan() { [0.0; 2] } else { [weight, weight * eta] };
        }
        self.start(state, sites);
    }

    /// Newton's step in the mean, with a fixed-point step in the weights, halved until they gain.
    fn climb(&mut self, state: &mut State, trial: &mut State) {
        let (mut step, mut length) = (state.gradient.clone(), 1.0f64);
        for _ in 0..MAX_STEPS {
            self.factor(|j| state.terms[j].curvature);
            step.copy_from_slice(&state.gradient);
            triangle::solve(flat(&mut self.hessian), &mut step);
            let (slope, mut promised) = (dot(&step, &state.gradient), 0.0);
            let size: f64 = state.terms.iter().map(|terms| terms.value.abs()).sum();
            let rounding = 1e-13 * (1.0 + size + state.value.abs());
            let gained = (0..MAX_HALVINGS).any(|_| {
                for (k, step) in step.iter().enumerate() {
                    trial.mean[k] = state.mean[k] + length * step;
                }
                let change = |j: usize| state.terms[j].weight - state.weights[j];
                for (j, weight) in trial.weights.iter_mut().enumerate() {
                    *weight = state.weights[j] + length * change(j);
                }
                let ln_det = self.factor(|j| trial.weights[j]);
                self.evaluate(trial, ln_det);
                let narrowing = |j: usize| change(j) * (state.variances[j] - trial.variances[j]);
                promised =
                    length * slope + 0.5 * (0..self.values.len()).map(narrowing).sum::<f64>();
                let gained = trial.value - state.value >= 0.2 * promised - rounding;
                length *= if gained { 1.0 } else { 0.5 };
                gained
            });
            if !gained {
                return;
            }
            std::mem::swap(state, trial);
            if promised < self.shared.tolerance * length {
                return;
            }
            // Within rounding an overshoot would go unseen, so the length that last worked is kept.
            if promised > 10.0 * rounding {
                length = (2.0 * length).min(1.0);
            }
        }
    }
}

impl<'a> Shared<'a> {
    fn new(model: &'a Model, parameters: &'a Parameters, tolerance: f64) -> Self {
        let (gaussian, discrete) = parameters.loadings().split_at(Axis(0), model.gaussians);
        let mut whitened = row_major(gaussian);
        for (j, mut row) in whitened.outer_iter_mut().enumerate() {
            row *= (0.5 * parameters.dispersion(j)).exp();
        }
        let precision = gram(whitened.t()) + Array2::<f64>::eye(model.dimensions());
        let kinds = model.discrete.iter().zip(model.gaussians..);
        let cells = kinds.map(|(&kind, j)| Cell::new(kind, parameters.dispersion(j))).collect();
        let loadings = row_major(discrete.t());
        Self { model, parameters, cells, loadings, whitened, precision, tolerance }
    }

    fn loading_rows(&self) -> impl Iterator<Item = &[f64]> {
        let all = self.loadings.as_slice().expect("the matrix is row-major");
        all.chunks_exact(self.cells.len().max(1))
    }

    /// The Gaussian cells' residuals, and each row's `c` and `b`.
    fn gaussian_part(&self, sample: Sample<'_>) -> (Array2<f64>, Array1<f64>, Array2<f64>) {
        let gaussians = self.model.gaussians;
        let means = row_major(self.parameters.means().slice(s![..gaussians, ..]).t());
        let halves = Array1::from_shape_fn(gaussians, |j| 0.5 * self.parameters.dispersion(j));
        let roots = halves.mapv(f64::exp);
        let mut residuals = row_major(sample.values.slice(s![.., ..gaussians]));
        let constants =
            Zip::from(residuals.rows_mut()).and(sample.classes).map_collect(|row, &k| {
                Zip::from(row).and(means.row(k)).and(&halves).and(&roots).fold(
                    0.0,
                    |sum, x, mean, half, root| {
                        let seen = !x.is_nan();
                        *x = if seen { *x - mean } else { 0.0 };
                        sum + if seen {
                            half - LN_SQRT_2PI - 0.5 * (*x * root).powi(2)
                        } else {
                            0.0
                        }
                    },
                )
            });
        let linear =
            matmul(residuals.view(), (&self.whitened * &roots.insert_axis(Axis(1))).view());
        (residuals, constants, linear)
    }
}

fn write_inverse(upper: &mut Array2<f64>, out: &mut [f64]) {
    let size = upper.nrows();
    let root = triangle::inverse_root(flat(upper), size);
    let out = ArrayViewMut2::from_shape((size, size), out).expect("the sizes agree");
    product_into(out, root.t(), root.view());
}

/// Solve every row until a step gains less than `tolerance`. Without `sites` to start from and to
/// update, the covariances are not kept.
pub(super) fn posterior(
    model: &Model,
    parameters: &Parameters,
    sample: Sample<'_>,
    sites: Option<&mut Sites>,
    tolerance: f64,
    control: &Control,
) -> Result<Posterior> {
    let (n, size) = (sample.values.nrows(), model.dimensions());
    let shared = Shared::new(model, parameters, tolerance);
    let (residuals, mut bounds, mut means) = shared.gaussian_part(sample);
    if model.discrete.is_empty() && !sample.values.iter().any(|x| x.is_nan()) {
        let (mut upper, mut covariances) = (shared.precision, Array2::zeros((1, size * size)));
        let ln_det = triangle::factor(flat(&mut upper), size);
        write_inverse(&mut upper, flat(&mut covariances));
        let square = ArrayView2::from_shape((size, size), flat(&mut covariances));
        let linear = means;
        let means = matmul(linear.view(), square.expect("the sizes agree"));
        bounds += &(((linear * &means).sum_axis(Axis(1)) - ln_det) * 0.5);
        return Ok(Posterior { bounds, means, covariances, residuals });
    }
    let mut covariances = Array2::zeros((n, if sites.is_some() { size * size } else { 0 }));
    let mut fresh = None;
    let sites = sites.unwrap_or_else(|| fresh.insert(Sites::unknown(model, n)));
    let chunks = (bounds.axis_chunks_iter_mut(Axis(0), ROWS).into_par_iter())
        .zip(means.axis_chunks_iter_mut(Axis(0), ROWS))
        .zip(covariances.axis_chunks_iter_mut(Axis(0), ROWS))
        .zip(sites.0.axis_chunks_iter_mut(Axis(0), ROWS));
    chunks.enumerate().try_for_each(
        |(chunk, (((mut bounds, mut means), mut kept), mut sites))| {
            let (mut row, mut state) = Row::new(&shared);
            let mut trial = state.clone();
            for (own, i) in (0..bounds.len()).zip(chunk * ROWS..) {
                control.check()?;
                let sites = sites.row_mut(own).into_slice().expect("the row is contiguous");
                row.load(sample.values.row(i), sample.classes[i], means.row(own));
                row.begin(&mut state, sites);
                if !sites.is_empty() && size > 0 && state.value.is_finite() {
                    row.climb(&mut state, &mut trial);
                }
                bounds[own] += state.value;
                for (j, &y) in row.values.iter().enumerate().filter(|(_, y)| !y.is_nan()) {
                    bounds[own] += shared.cells[j].constant(y);
                    let (weight, slope) = (state.weights[j], state.terms[j].slope);
                    sites[j] = [weight, slope + weight * state.etas[j]];
                }
                means.row_mut(own).assign(&ArrayView1::from(&state.mean));
                if kept.ncols() > 0 {
                    let out = kept.row_mut(own).into_slice().expect("the row is contiguous");
                    write_inverse(&mut state.upper, out);
                }
            }
            Ok(())
        },
    )?;
    Ok(Posterior { bounds, means, covariances, residuals })
}
