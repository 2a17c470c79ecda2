//! Models with smooths, whose smoothing parameters maximise the marginal likelihood (Wood 2011).

mod curvature;
mod least_squares;
mod profile;
mod scan;
mod search;

use std::sync::Arc;

use ndarray::{Array1, Array2, Axis, aview1, s};
use rayon::prelude::*;

use self::curvature::ExactLaplace;
use self::least_squares::LeastSquares;
use self::search::{Optimum, search, search_widely};
use super::laplace::at_row;
use super::solver::arrow::Prepared;
use super::solver::arrow::matrix::Arrow;
use super::solver::arrow::sweep::Sweep;
use super::solver::forest::{Cross, ForestSolver, Integral, Packed, Posterior};
use super::{Fit, Model, NullVector, Penalties, Smoothness, Start};
use crate::family::rows::PerRow;
use crate::family::{DISPERSION, Distribution, Family, MEAN, SHAPE};
use crate::runtime::Control;
use crate::{Error, Result};

pub use profile::{Node, walks};
pub use search::Local;
pub(super) use search::Smoothing;

const TOLERANCE: f64 = 1e-13;
/// The share of its squared length that a column must keep beside the earlier ones.
const ALIASED: f64 = 1e-11;
/// From this many rows, a search on cross-products costs less than a visit to the rows.
const MANY_ROWS: usize = 5000;
const WORKING_ROUNDS: usize = 6;
/// A round that changes the log likelihood by less leaves far less for the next.
const WORKING_CHANGE: f64 = 0.3;
/// The bound of a constant log dispersion or logit, whose likelihood levels off.
const FAR: f64 = 20.0;
/// That of a Tweedie's logit, which keeps the power between 1.01 and 1.99.
const FAR_POWER: f64 = 4.6;

/// One value for each row, in parallel if there are many.
fn per_row(rows: usize, value: impl Fn(usize) -> f64 + Sync + Send) -> Vec<f64> {
    (0..rows).into_par_iter().with_min_len(MANY_ROWS).map(value).collect()
}

impl Model<'_> {
    /// The scale that the penalties are divided by.
    fn scale(&self, predictors: &[Vec<f64>]) -> f64 {
        (self.scale_power * predictors[DISPERSION][0]).exp()
    }

    /// Expected weights at unit scale, of the family without its model of the zeros.
    fn working_weights(&self, predictors: &[Vec<f64>]) -> Vec<f64> {
        let scale = if self.quasi { 1.0 } else { self.scale(predictors) };
        let family = Family { zeros: crate::family::Zeros::Plain, ..self.family };
        per_row(self.rows, |row| {
            let unit = family.working_weight(self.responses.size.at(row), &at_row(predictors, row));
            unit * scale * self.responses.weight.at(row)
        })
    }
}

/// The mean's design and penalties, with what a first weighted regression shows of them.
pub(super) struct Smooths<'a> {
    design: Packed<'a>,
    penalties: &'a Penalties,
    restricted: bool,
    pub null: Vec<NullVector>,
    aliased: Vec<usize>,
    pub smoothing: Vec<Smoothing>,
    /// That regression's response, which is near the data on the scale of the link.
    response: Vec<f64>,
    weights: Vec<f64>,
    cross: Arc<Cross>,
    /// The rows with a weight, less the coefficients that no penalty holds.
    df: f64,
    control: &'a Control,
}

/// For each of `columns` that the earlier ones determine, the combination that vanishes.
fn null_vectors(
    cross: &Array2<f64>,
    columns: &[usize],
    control: &Control,
) -> Result<Vec<NullVector>> {
    let corner =
        cross.select(Axis(0), columns).select(Axis(1), columns).as_standard_layout().into_owned();
    let factor = Arrow { corner, ..Arrow::zeros(0, columns.len()) }.factor(ALIASED, control)?;
    let sparse = |vector: Vec<f64>| {
        let last = columns[vector.iter().rposition(|&x| x != 0.0).expect("the aliased one")];
        let matters = |&(i, x): &(usize, f64)| {
            i == last || x * x * cross[[i, i]] > 1e-16 * cross[[last, last]]
        };
        columns.iter().copied().zip(vector).filter(matters).collect()
    };
    Ok(factor
        .ok_or(Error::NoConvergence("search for aliased columns"))?
        .null_vectors()
        .map(sparse)
        .collect())
}

impl<'a> Smooths<'a> {
    /// `outer` holds the predictors without the mean's columns.
    pub fn new(
        model: &Model<'a>,
        penalties: &'a Penalties,
        start: &Start,
        outer: &[Vec<f64>],
        control: &'a Control,
    ) -> Result<Self> {
        let Model { responses, family, rows, restricted, .. } = *model;
        let design = Packed::new(rows, &model.designs[MEAN], penalties.free());
        let centre = aview1(responses.y.0).mean().unwrap_or(0.0);
        let mut near = outer.to_vec();
        near[MEAN] = per_row(rows, |row| {
            family.link.predictor(family.starting_mean(responses.at(row), centre))
        });
        let weights = match model.is_least_squares() {
            true => per_row(rows, |row| responses.size.at(row) * responses.weight.at(row)),
            false => model.working_weights(&near),
        };
        let (cross, flat) = (Arc::new(design.cross(&weights, control)?), penalties.unpenalised());
        let null = null_vectors(&cross.free, &flat, control)?;
        let aliased: Vec<usize> = null.iter().filter_map(|it| Some(it.last()?.0)).collect();
        let (used, flat) = (weights.iter().filter(|&&w| w > 0.0).count(), flat.len() - null.len());
        if used <= flat {
            return Err(Error::Input(format!(
                "{used} rows cannot be smoothed with {flat} unpenalised coefficients; simplify the model"
            )));
        }
        let each = start.lambdas.iter().enumerate();
        let smoothing =
            each.map(|(j, &given)| Smoothing::new(penalties, j, &cross, given)).collect();
        let (response, df) = (near.swap_remove(MEAN), (used - flat) as f64);
        Ok(Self {
            design,
            penalties,
            restricted,
            null,
            aliased,
            smoothing,
            response,
            weights,
            cross,
            df,
            control,
        })
    }

    fn integral(&self) -> Integral<'_> {
        let Self { penalties, restricted, control, .. } = *self;
        Integral { penalties, aliased: &self.aliased, restricted, control }
    }

    pub fn solver(&self, lambdas: Vec<f64>) -> ForestSolver<'_> {
        ForestSolver::new(&self.design, self.integral(), lambdas)
    }

    fn first_posterior(&self) -> Result<Posterior> {
        let lambdas: Vec<f64> = self.smoothing.iter().map(|it| it.start).collect();
        self.integral().posterior(&lambdas, &self.cross)
    }

    /// The coefficients of the first regression, for any response.
    fn smoothed(&self, posterior: &Posterior, response: PerRow<'_>, offset: &[f64]) -> Array1<f64> {
        let left = |row| self.weights[row] * (response.at(row) - PerRow(offset).at(row));
        posterior.times(self.design.transposed_times(&per_row(self.weights.len(), left)).view())
    }

    /// `outer`, with these coefficients of the mean.
    fn predictors(&self, coefficients: &Array1<f64>, outer: &[Vec<f64>]) -> Vec<Vec<f64>> {
        let (mut all, offset) = (outer.to_vec(), PerRow(&outer[MEAN]));
        all[MEAN] = self.design.times(coefficients.view());
        if offset.0 != [0.0] {
            all[MEAN].iter_mut().enumerate().for_each(|(row, eta)| *eta += offset.at(row));
        }
        all
    }

    /// The first regression, pulled towards a constant until the family allows every mean.
    pub fn within_range(&self, model: &Model<'_>, outer: &[Vec<f64>]) -> Result<Array1<f64>> {
        let posterior = self.first_posterior()?;
        let mut start = self.smoothed(&posterior, PerRow(&self.response), &outer[MEAN]);
        let centre =
            [model.family.link.predictor(aview1(model.responses.y.0).mean().unwrap_or(0.0))];
        for _ in 0..=10 {
            if model.slopes(&self.predictors(&start, outer), [MEAN; 2], self.control)?.0.is_finite()
            {
                return Ok(start);
            }
            start = (start + self.smoothed(&posterior, PerRow(&centre), &outer[MEAN])) / 2.0;
        }
        Err(Error::Input(
            "no fit keeps the means within the family's range; use another link".into(),
        ))
    }
}

/// A coefficient of a predictor other than the mean.
struct Column {
    number: usize,
    slot: usize,
    /// Divided by `unit`, their root mean square.
    values: Array1<f64>,
    unit: f64,
}

/// The coefficients that are searched for beside the smoothing parameters.
struct Others<'a> {
    sweep: &'a Sweep<'a>,
    given: &'a [f64],
    columns: Vec<Column>,
}

impl<'a> Others<'a> {
    fn new(model: &Model<'_>, sweep: &'a Sweep<'a>, given: &'a [f64]) -> Self {
        let slots = (0..model.designs.len()).flat_map(|slot| vec![slot; model.designs[slot].width]);
        let column = |(number, slot): (usize, usize)| {
            let one: Vec<f64> = (0..given.len()).map(|i| f64::from(i == number)).collect();
            let mut values = vec![0.0; model.rows];
            sweep.designs[slot].add_product(&one, 0..model.rows, &mut values);
            let values = Array1::from(values);
            let unit = (values.dot(&values) / model.rows as f64).sqrt();
            Column { number, slot, values: values / unit, unit }
        };
        let searched = |&(number, _): &(usize, usize)| sweep.places[number].is_some();
        let profiled = model.is_least_squares();
        let columns =
            slots.enumerate().filter(|it| searched(it) && !profiled).map(column).collect();
        Self { sweep, given, columns }
    }

    /// All the model's coefficients, with the mean's as they were given.
    fn coefficients(&self, values: &[f64]) -> Vec<f64> {
        let mut all = self.given.to_vec();
        self.columns.iter().zip(values).for_each(|(it, value)| all[it.number] = value / it.unit);
        all
    }

    /// Each one's start and bounds.
    fn starts(&self, model: &Model<'_>) -> Vec<(f64, (f64, f64))> {
        let family = model.family;
        let start = |it: &Column| {
            let is_scale = family.linear_dispersion || model.scale_power != 0.0;
            let bound = match it.slot {
                SHAPE if family.distribution == Distribution::Tweedie => FAR_POWER,
                DISPERSION if is_scale => f64::INFINITY,
                slot if model.designs[slot].width > 1 => f64::INFINITY,
                _ => FAR,
            };
            (self.given[it.number] * it.unit, (-bound, bound))
        };
        self.columns.iter().map(start).collect()
    }
}

/// Better starts, from smoothing the working response as if it were Gaussian.
fn refine(
    (model, smooths, outer): (&Model<'_>, &Smooths<'_>, &[Vec<f64>]),
    start: &mut Array1<f64>,
    smoothing: &mut [Smoothing],
    others: &mut [(f64, (f64, f64))],
) -> Result<()> {
    let (control, mut at) = (smooths.control, smooths.predictors(start, outer));
    let (worst, mut slopes, _) = model.slopes(&at, [MEAN; 2], control)?;
    let (mut loglik, scale) = (worst, model.scale(outer));
    for _ in 0..WORKING_ROUNDS {
        let weights = model.working_weights(&at);
        let scores = per_row(model.rows, |row| slopes[row] * scale);
        let cross = Arc::new(smooths.design.cross(&weights, control)?);
        let (rough, profiled) = ((start.clone(), &scores[..]), !others.is_empty());
        let mut working = LeastSquares::new(
            smooths.integral(),
            &smooths.design,
            (cross, &weights),
            rough,
            profiled,
        );
        let found = search(&mut working, smoothing, &[], 1e-9, control)?.evaluation;
        at = smooths.predictors(&found.coefficients, outer);
        let after = model.slopes(&at, [MEAN; 2], control)?;
        if after.0.is_nan() || after.0 < worst - WORKING_CHANGE {
            break;
        }
        (*start, slopes) = (found.coefficients, after.1);
        smoothing.iter_mut().zip(&found.at).for_each(|(it, x)| it.start = x.exp());
        if model.scale_power != 0.0 {
            others[0].0 = found.local.scale.ln() / model.scale_power;
        }
        if (std::mem::replace(&mut loglik, after.0) - loglik).abs() < WORKING_CHANGE {
            break;
        }
    }
    Ok(())
}

pub(super) fn fit(
    model: &Model<'_>,
    penalties: &Penalties,
    start: &Start,
    control: &Control,
) -> Result<Fit> {
    let prepared = Prepared::new(model, &model.without_mean(), start, control)?;
    let sweep = prepared.sweep(model.rows, control);
    let (others, m) = (Others::new(model, &sweep, &prepared.coefficients), penalties.count());
    let outer = sweep.predictors(&prepared.coefficients);
    let smooths = Smooths::new(model, penalties, start, &outer, control)?;
    let (integral, mut smoothing) = (smooths.integral(), smooths.smoothing.clone());
    let (mut starts, cold) = (others.starts(model), start.lambdas.iter().any(|it| it.0.is_nan()));
    let optimum = if model.is_least_squares() {
        let (response, weights) = (PerRow(&smooths.response), &smooths.weights[..]);
        let rough = smooths.smoothed(&smooths.first_posterior()?, response, &outer[MEAN]);
        let fitted = smooths.predictors(&rough, &outer).swap_remove(MEAN);
        let scores = per_row(model.rows, |row| weights[row] * (response.at(row) - fitted[row]));
        let (cross, rough) = ((Arc::clone(&smooths.cross), weights), (rough, &scores[..]));
        let mut squares = LeastSquares::new(integral, &smooths.design, cross, rough, true);
        let mut optimum = search_widely(&mut squares, integral, &smoothing, &[], cold)?;
        let logs = weights.iter().filter(|&&w| w > 0.0 && w != 1.0).map(|w| w.ln());
        optimum.evaluation.value -= logs.sum::<f64>() / 2.0;
        optimum
    } else {
        let mut first = smooths.within_range(model, &outer)?;
        if model.rows >= MANY_ROWS && cold {
            match refine((model, &smooths, &outer), &mut first, &mut smoothing, &mut starts) {
                Err(Error::NotPositiveDefinite { .. } | Error::NoConvergence(_)) => {}
                refined => refined?,
            }
        }
        let mut laplace =
            ExactLaplace { model, smooths: &smooths, others: &others, start: first, last: None };
        search_widely(&mut laplace, integral, &smoothing, &starts, cold)?
    };
    let Optimum { evaluation: found, bounded, iterations, converged } = optimum;
    let (mut coefficients, mean) = (others.coefficients(&found.at[m..]), found.coefficients.len());
    coefficients[..mean].copy_from_slice(&found.coefficients.to_vec());
    if model.is_least_squares() {
        coefficients[mean] = found.local.scale.ln() / 2.0;
    }
    let mut predictors = smooths.predictors(&found.coefficients, &sweep.predictors(&coefficients));
    found.pinned.iter().for_each(|it| predictors[MEAN][it.row] = it.wall);
    let mut root = Array2::zeros((coefficients.len(), found.at.len()));
    root.slice_mut(s![..mean, ..]).assign(&found.sensitivity);
    (m..).zip(&others.columns).for_each(|(j, it)| root[[it.number, j]] = it.unit.recip());
    drop(found.local);
    let Smooths { cross, null, weights, .. } = smooths;
    let (cross, weights) = if model.is_least_squares() {
        (Some(Arc::unwrap_or_clone(cross)), weights)
    } else {
        let mut observed = model.slopes(&predictors, [MEAN; 2], control)?.2;
        if !found.pinned.is_empty() {
            observed.iter_mut().for_each(|weight| *weight = weight.max(0.0));
        }
        found.pinned.iter().for_each(|it| observed[it.row] = it.information);
        (None, observed.iter().map(|weight| weight * model.scale(&predictors)).collect())
    };
    let (loglik, lambdas) = (-found.value, found.at[..m].iter().map(|x| x.exp()).collect());
    let mut fit = Fit {
        coefficients,
        loglik,
        root,
        null,
        predictors,
        iterations,
        converged,
        weights,
        edge: found.pinned.iter().map(|it| it.row).collect(),
        lambdas,
        ..Fit::default()
    };
    prepared.finish(&mut fit);
    let sensitivity = std::mem::take(&mut fit.root);
    Ok(Fit {
        smoothness: Some(Smoothness { hessian: found.hessian, sensitivity, bounded, cross }),
        ..fit
    })
}
