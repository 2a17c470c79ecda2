//! From a model to its smoothing parameters and coefficients.

use ndarray::{Array1, Array2, ArrayView1};
use rayon::prelude::*;

use super::criterion::{Integral, Optimum, Smoothing, search};
use super::laplace::Laplace;
use super::least_squares::LeastSquares;
use super::{Cross, Design, Penalties};
use crate::family::rows::{PerRow, Responses};
use crate::family::{DISPERSION, Distribution, Family, Link, MEAN, Predictors, SLOTS};
use crate::runtime::Control;
use crate::{Error, Result};

const TOLERANCE: f64 = 1e-13;
/// The share of its squared length that a column must keep beside the earlier ones.
const ALIASED: f64 = 1e-11;
/// From this many rows, a search on cross-products costs less than a visit to the rows.
const MANY_ROWS: usize = 5000;
const WORKING_ROUNDS: usize = 3;

/// A constant of the family that is estimated.
#[derive(Debug, Clone, Copy)]
pub struct Parameter {
    pub slot: usize,
    pub bounds: (f64, f64),
}

#[derive(Debug, Clone)]
pub struct Model<'a> {
    pub design: Design<'a>,
    pub penalties: &'a Penalties,
    pub offset: PerRow<'a>,
    pub family: Family,
    pub responses: Responses<'a>,
    /// The dispersion's predictor is the log of a quasi-likelihood's scale.
    pub quasi: bool,
    /// The starts of the `parameters`, and the values of the family's other constants.
    pub constants: [f64; SLOTS],
    pub parameters: Vec<Parameter>,
    /// The scale is the dispersion, which is then the first parameter, to this power; or else 0.
    /// Penalties are divided by the scale.
    pub scale_power: f64,
    /// Each λ that is fixed; the others are NaN.
    pub lambdas: Vec<f64>,
    /// The unpenalised coefficients, in the order in which they are kept if they are aliased.
    pub precedence: Vec<usize>,
    pub restricted: bool,
}

#[derive(Debug, Clone)]
pub struct Fit {
    pub coefficients: Array1<f64>,
    pub lambdas: Vec<f64>,
    /// The five predictors of the family, of which the mean's is in `predictor`.
    pub constants: [f64; SLOTS],
    pub predictor: Vec<f64>,
    /// The negative log marginal likelihood.
    pub criterion: f64,
    /// Its Hessian in each log λ and then the `parameters`. A Gaussian's variance is profiled out.
    pub hessian: Array2<f64>,
    /// The derivatives of the coefficients in the same, one a column.
    pub sensitivity: Array2<f64>,
    pub bounded: Vec<bool>,
    /// Directions in which the data say nothing. The last entry of each is the aliased one.
    pub null: Vec<Vec<(usize, f64)>>,
    /// For least squares, the cross-products. Otherwise, the rows' observed weights at unit scale.
    pub cross: Option<Cross>,
    pub weights: Vec<f64>,
    pub iterations: usize,
    pub converged: bool,
}

impl Model<'_> {
    pub(super) fn predictor(&self, coefficients: ArrayView1<'_, f64>) -> Vec<f64> {
        let mut eta = self.design.times(coefficients);
        eta.iter_mut().enumerate().for_each(|(row, eta)| *eta += self.offset.at(row));
        eta
    }

    pub(super) fn others(&self, values: &[f64]) -> Predictors<f64> {
        let mut all = self.constants;
        self.parameters.iter().zip(values).for_each(|(it, &value)| all[it.slot] = value);
        Predictors(all)
    }

    /// One over the scale.
    pub(super) fn precision(&self, at: Predictors<f64>) -> f64 {
        (-self.scale_power * at.0[DISPERSION]).exp()
    }

    fn is_least_squares(&self) -> bool {
        self.family.distribution == Distribution::Gaussian && self.family.link == Link::Identity
    }

    /// Expected weights at unit scale.
    fn working_weights(&self, eta: &[f64]) -> Vec<f64> {
        let at = Predictors(self.constants);
        let scale = if self.quasi { 1.0 } else { self.precision(at).recip() };
        let weight = |(row, &eta): (usize, &f64)| {
            let mut at = at;
            at.0[MEAN] = eta;
            let unit = self.family.working_weight(self.responses.size.at(row), &at);
            unit * scale * self.responses.weight.at(row)
        };
        eta.par_iter().enumerate().with_min_len(MANY_ROWS).map(weight).collect()
    }

    fn less_offset(&self, eta: &[f64]) -> Vec<f64> {
        eta.iter().enumerate().map(|(row, eta)| eta - self.offset.at(row)).collect()
    }
}

/// For each of `columns` that the earlier ones determine, the combination that vanishes.
fn null_vectors(
    cross: &Array2<f64>,
    columns: &[usize],
    control: &Control,
) -> Result<Vec<Vec<(usize, f64)>>> {
    let (mut kept, mut lower, mut null) = (Vec::<usize>::new(), Vec::<Vec<f64>>::new(), vec![]);
    for &column in columns {
        control.check()?;
        let mut row: Vec<f64> = Vec::with_capacity(kept.len() + 1);
        for (&earlier, above) in kept.iter().zip(&lower) {
            let known = ArrayView1::from(&row).dot(&ArrayView1::from(&above[..row.len()]));
            row.push((cross[[column, earlier]] - known) / above[row.len()]);
        }
        let left = cross[[column, column]] - row.iter().map(|x| x * x).sum::<f64>();
        if left > ALIASED * cross[[column, column]] {
            row.push(left.sqrt());
            kept.push(column);
            lower.push(row);
            continue;
        }
        for i in (0..row.len()).rev() {
            row[i] /= lower[i][i];
            (0..i).for_each(|j| row[j] -= lower[i][j] * row[i]);
        }
        let matters =
            |&(i, x): &(usize, f64)| x * x * cross[[i, i]] > 1e-16 * cross[[column, column]];
        let others = kept.iter().copied().zip(row.iter().map(|x| -x)).filter(matters);
        null.push(others.chain([(column, 1.0)]).collect());
    }
    Ok(null)
}

fn starts(smoothing: &[Smoothing]) -> Vec<f64> {
    smoothing.iter().map(|it| it.start).collect()
}

/// A pull from the least-squares fit towards a constant, until the family allows every mean.
fn within_range(
    model: &Model<'_>,
    mut start: Array1<f64>,
    level: impl FnOnce() -> Result<Array1<f64>>,
    control: &Control,
) -> Result<Array1<f64>> {
    let allowed = |x: &Array1<f64>| {
        let (loss, ..) =
            model.slopes(&model.predictor(x.view()), Predictors(model.constants), control)?;
        Ok(loss.is_finite())
    };
    if allowed(&start)? {
        return Ok(start);
    }
    let level = level()?;
    for _ in 0..10 {
        start = (start + &level) / 2.0;
        if allowed(&start)? {
            return Ok(start);
        }
    }
    Err(Error::Input("no fit keeps the means within the family's range; use another link".into()))
}

/// Better starts, from smoothing the working response as if it were Gaussian.
fn refine(
    model: &Model<'_>,
    integral: Integral<'_>,
    start: &mut Array1<f64>,
    smoothing: &mut [Smoothing],
    others: &mut [(f64, (f64, f64))],
) -> Result<()> {
    let (control, at) = (integral.control, Predictors(model.constants));
    let mut eta = model.predictor(start.view());
    let (loss, mut slopes, _) = model.slopes(&eta, at, control)?;
    for _ in 0..WORKING_ROUNDS {
        let (weights, mut z) = (model.working_weights(&eta), model.less_offset(&eta));
        for ((z, slope), weight) in z.iter_mut().zip(&slopes).zip(&weights) {
            *z -= if *weight > 0.0 { slope / (weight * model.precision(at)) } else { 0.0 };
        }
        let cross = model.design.cross(&weights, control)?;
        let mut working =
            LeastSquares::new(integral, &model.design, &cross, &z, &weights, &starts(smoothing))?;
        let found = search(&mut working, smoothing, &[], 1e-4, control)?.evaluation;
        eta = model.predictor(found.coefficients.view());
        let after = model.slopes(&eta, at, control)?;
        if after.0.is_nan() || after.0 > loss {
            break;
        }
        (*start, slopes) = (found.coefficients, after.1);
        smoothing.iter_mut().zip(&found.at).for_each(|(it, x)| it.start = x.exp());
        if model.scale_power != 0.0 {
            others[0].0 = working.scale.ln() / model.scale_power;
        }
    }
    Ok(())
}

/// # Errors
/// Cancellation, too few rows, or a model that cannot be fitted from its start.
pub fn fit(model: &Model<'_>, control: &Control) -> Result<Fit> {
    let Model { design, penalties, responses, family, .. } = model;
    let (rows, m) = (design.rows(), penalties.count());
    let centre = (0..rows).map(|row| responses.y.at(row)).sum::<f64>() / rows as f64;
    let near = |row| family.link.predictor(family.starting_mean(responses.at(row), centre));
    let eta: Vec<f64> = (0..rows).map(near).collect();
    let weights = if model.is_least_squares() {
        (0..rows).map(|row| responses.size.at(row) * responses.weight.at(row)).collect()
    } else {
        model.working_weights(&eta)
    };
    let cross = design.cross(&weights, control)?;
    let null = null_vectors(&cross.free, &model.precedence, control)?;
    let aliased: Vec<usize> = null.iter().filter_map(|it| Some(it.last()?.0)).collect();
    let (used, flat) =
        (weights.iter().filter(|&&w| w > 0.0).count(), model.precedence.len() - aliased.len());
    if used <= flat {
        return Err(Error::Input(format!(
            "{used} rows cannot be smoothed with {flat} unpenalised coefficients; simplify the model"
        )));
    }
    let integral = Integral { penalties, aliased: &aliased, restricted: model.restricted, control };
    let mut smoothing: Vec<_> =
        (0..m).map(|j| Smoothing::new(penalties, j, &cross, model.lambdas[j])).collect();
    let (target, lambdas) = (model.less_offset(&eta), starts(&smoothing));
    let mut squares = LeastSquares::new(integral, design, &cross, &target, &weights, &lambdas)?;
    let optimum = if model.is_least_squares() {
        search(&mut squares, &smoothing, &[], TOLERANCE, control)?
    } else {
        let level = || {
            let constant = model.less_offset(&vec![family.link.predictor(centre); rows]);
            Ok(LeastSquares::new(integral, design, &cross, &constant, &weights, &lambdas)?.rough)
        };
        let mut start = within_range(model, squares.rough, level, control)?;
        let mut others: Vec<_> =
            model.parameters.iter().map(|it| (model.constants[it.slot], it.bounds)).collect();
        if rows >= MANY_ROWS {
            match refine(model, integral, &mut start, &mut smoothing, &mut others) {
                Err(Error::NotPositiveDefinite { .. } | Error::NoConvergence(_)) => {}
                refined => refined?,
            }
        }
        let mut laplace = Laplace { model, integral, start, last: None };
        search(&mut laplace, &smoothing, &others, TOLERANCE, control)?
    };
    let Optimum { evaluation: found, bounded, iterations, converged } = optimum;
    let (others, predictor) =
        (model.others(&found.at[m..]), model.predictor(found.coefficients.view()));
    let (cross, weights) = if model.is_least_squares() {
        (Some(cross), weights)
    } else {
        let observed = model.slopes(&predictor, others, control)?.2;
        (None, observed.iter().map(|weight| weight / model.precision(others)).collect())
    };
    Ok(Fit {
        coefficients: found.coefficients,
        lambdas: found.at[..m].iter().map(|x| x.exp()).collect(),
        constants: others.0,
        predictor,
        criterion: found.value,
        hessian: found.hessian,
        sensitivity: found.sensitivity,
        bounded,
        null,
        cross,
        weights,
        iterations,
        converged,
    })
}
