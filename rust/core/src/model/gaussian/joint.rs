//! [`fit`](crate::model::fit) for a Gaussian model with a [`Residual`], and with any smooths.
//!
//! The mean's coefficients are solved for. The search is over the dispersion's, `θ` and the
//! smoothing parameters, of which any may be held.

use std::f64::consts::TAU;

use ndarray::{Array1, Array2, Axis, aview1, concatenate, s};

use super::Residual;
use super::correlated::{Correlated, Depth, OUTSIDE, Prior, State};
use super::search::{Expansion, descend, lowest};
use crate::family::{DISPERSION, Distribution, Family, Link, MEAN};
use crate::linalg::{matmul, orthonormalize, solve_lower, symmetric_eigen};
use crate::model::marginal::FLAT;
use crate::model::smoothing::{Smoothing, Smooths};
use crate::model::solver::forest::Packed;
use crate::model::{Design, Fit, Model, NullVector, Penalties, RandomEffects, Start};
use crate::runtime::Control;
use crate::{Error, Result};

const DIFFERENCE: f64 = 1e-4;

/// One row a column.
fn dense(rows: usize, design: &Design<'_>) -> Array2<f64> {
    let (packed, mut out) =
        (Packed::new(rows, design, design.width), Array2::zeros((design.width, rows)));
    for (mut out, unit) in out.outer_iter_mut().zip(Array2::eye(design.width).rows()) {
        out.assign(&aview1(&packed.times(unit)));
    }
    out
}

/// An orthonormal basis of some `chosen` columns; the coefficients of all the columns for each of
/// its rows, one a column; and the directions that change nothing.
fn basis_of(
    columns: &Array2<f64>,
    chosen: &[usize],
) -> (Array2<f64>, Array2<f64>, Vec<NullVector>) {
    let own = columns.select(Axis(0), chosen);
    let lengths = own.map_axis(Axis(1), |column| column.dot(&column).sqrt());
    let basis = orthonormalize(own.view(), |i| 1e-9 * lengths[i]);
    let coordinates = matmul(basis.vectors.view(), own.t());
    let triangle = coordinates.select(Axis(1), &basis.kept);
    let inverse = solve_lower(triangle.t(), Array2::eye(basis.kept.len()).view()).reversed_axes();
    let mut back = Array2::zeros((columns.nrows(), basis.kept.len()));
    basis
        .kept
        .iter()
        .zip(inverse.rows())
        .for_each(|(&i, row)| back.row_mut(chosen[i]).assign(&row));
    let vanishing = |j: usize| {
        let parts = basis.kept.iter().zip(inverse.dot(&coordinates.column(j)));
        let used = parts.filter(|&(&i, x)| i < j && x.abs() * lengths[i] > 1e-8 * lengths[j]);
        used.map(|(&i, x)| (chosen[i], -x)).chain([(chosen[j], 1.0)]).collect()
    };
    let null = (0..chosen.len()).filter(|j| !basis.kept.contains(j)).map(vanishing).collect();
    (basis.vectors, back, null)
}

/// Directions, one a column, that span the penalised coefficients which meet the constraints.
fn penalised_basis(penalties: &Penalties) -> Array2<f64> {
    let (mut basis, mut dropped) = (Array2::eye(penalties.width()), penalties.unpenalised());
    for constraint in penalties.constraints.rows() {
        let largest = |a: &usize, b: &usize| constraint[*a].abs().total_cmp(&constraint[*b].abs());
        let pivot = (0..constraint.len()).max_by(largest).expect("it holds a coefficient");
        basis.row_mut(pivot).assign(&(&constraint / -constraint[pivot]));
        dropped.push(pivot);
    }
    let kept: Vec<usize> = (0..basis.ncols()).filter(|i| !dropped.contains(i)).collect();
    basis.select(Axis(1), &kept)
}

/// The deviance in `x`: the core's `θ`, and then each [`Smoothing`]'s coordinate.
struct Joint<'a> {
    model: Correlated<'a>,
    penalties: &'a Penalties,
    basis: Array2<f64>,
    smoothing: Vec<Smoothing>,
    /// The log of what each λ is multiplied by, and its derivative in `θ`.
    precision: (f64, Array1<f64>),
}

impl Joint<'_> {
    fn prior(&self, x: &[f64]) -> Prior {
        let (theta, coordinates) = x.split_at(self.precision.1.len());
        let common = self.precision.0 + self.precision.1.dot(&aview1(theta));
        let each = self.smoothing.iter().zip(coordinates);
        let lambdas: Array1<f64> = each.map(|(it, &x)| (it.log_lambda(x) + common).exp()).collect();
        Prior {
            basis: self.basis.clone(),
            strengths: &self.penalties.diagonal * lambdas.insert_axis(Axis(1)),
        }
    }

    fn state(&self, x: &[f64], depth: Depth) -> Result<Option<State>> {
        let count = self.precision.1.len();
        let Some(mut state) = self.model.at(&x[..count], &self.prior(x), Some(1.0), depth)? else {
            return Ok(None);
        };
        if depth > Depth::Value {
            let mut chain = Array2::eye(x.len());
            for j in count..x.len() {
                chain.slice_mut(s![j, ..count]).assign(&self.precision.1);
                chain[[j, j]] = Smoothing::slope(x[j]);
            }
            if let Some(curvature) = &mut state.curvature {
                *curvature = chain.t().dot(curvature).dot(&chain);
                // Near an infinite λ the coordinate is a standard deviation, whose square curves.
                let bend = |j: usize| (-2.0 * state.gradient[j] / x[j].sinh().powi(2)).max(0.0);
                (count..x.len()).for_each(|j| curvature[[j, j]] += bend(j));
            }
            state.gradient = aview1(&state.gradient).dot(&chain).to_vec();
        }
        Ok(Some(state))
    }

    fn expansion(&self, x: &[f64], depth: Depth) -> Result<Option<Expansion>> {
        Ok(self.state(x, depth)?.map(|it| (it.log_det + it.squares[0], it.gradient, it.curvature)))
    }

    /// How `β`, `x` and `b` change along each column of a root of the covariance of `x`, one a row;
    /// none unless `x` is a maximum.
    fn uncertainty(&self, x: &[f64], bounds: &[(f64, f64)]) -> Result<Option<Array2<f64>>> {
        let step = |i: usize| DIFFERENCE * (0.1 + x[i].abs());
        let is_inside = |&i: &usize| (bounds[i].0 + step(i)..bounds[i].1 - step(i)).contains(&x[i]);
        let (inside, mut slopes): (Vec<usize>, Vec<f64>) =
            ((0..x.len()).filter(is_inside).collect(), vec![]);
        for &i in &inside {
            let beside = |step: f64| {
                let mut x = x.to_vec();
                x[i] += step;
                Result::Ok(self.state(&x, Depth::Gradient)?.map(|it| {
                    let gradient = inside.iter().map(|&k| it.gradient[k]);
                    Array1::from_iter(gradient.chain(it.fixed).chain(x).chain(it.random))
                }))
            };
            let (Some(above), Some(below)) = (beside(step(i))?, beside(-step(i))?) else {
                return Ok(None);
            };
            slopes.extend((above - below) / (2.0 * step(i)));
        }
        let width = inside.len() + self.model.fixed + x.len() + self.model.effects.size();
        let slopes = Array2::from_shape_vec((inside.len(), width), slopes).expect("one row each");
        let (hessian, changes) = slopes.view().split_at(Axis(1), inside.len());
        let eigen = symmetric_eigen(((&hessian + &hessian.t()) / 4.0).view())?;
        let is_maximum = eigen.values.iter().all(|&value| value > -1e-3 * (1.0 + eigen.values[0]));
        let root = eigen.vectors / eigen.values.mapv(|value| value.abs().max(FLAT).sqrt());
        Ok(is_maximum.then(|| matmul(root.t(), changes)))
    }
}

fn check(model: &Model<'_>, random: &RandomEffects, penalties: &Penalties) -> Result<()> {
    let is_plain = model.family == Family::new(Distribution::Gaussian, Link::Identity)
        && model.responses.weight.0 == [1.0]
        && random.slots() == [MEAN]
        && random.residual.as_ref().is_some_and(|it| it.spread.is_empty())
        && penalties.channels() == 0;
    match is_plain {
        true => Ok(()),
        false => Err(Error::Input("correlated residuals need a Gaussian model of the mean".into())),
    }
}

pub(in crate::model) fn fit_joint(
    model: &Model<'_>,
    random: &RandomEffects,
    start: &Start,
    control: &Control,
) -> Result<Fit> {
    let (rows, mean, width) = (model.rows, model.designs[MEAN].width, model.width());
    let none = Penalties::diagonal(Array2::zeros((0, mean)));
    let penalties = model.penalties.unwrap_or(&none);
    check(model, random, penalties)?;
    let [columns, spread] = [MEAN, DISPERSION].map(|slot| dense(rows, &model.designs[slot]));
    let offset =
        |slot: usize| Array1::from_shape_fn(rows, |row| model.designs[slot].offset.at(row));
    let precisions = Array1::from_shape_fn(rows, |row| model.responses.size.at(row));

    // Rows are divided by their SDs at the start, and effects are in units of a typical SD.
    let mut origin = Array1::from(start.parameters.clone());
    let free: Vec<usize> = (0..width - mean).filter(|&i| start.free[mean + i]).collect();
    let (changes, of_changes, aliased) = basis_of(&spread, &free);
    let (changes, of_changes) = (changes * (rows as f64).sqrt(), of_changes * (rows as f64).sqrt());
    let shift = |vector: NullVector| vector.into_iter().map(|(i, x)| (mean + i, x)).collect();
    let aliased: Vec<NullVector> = aliased.into_iter().map(shift).collect();
    for vector in &aliased {
        let excess = origin[vector[vector.len() - 1].0];
        vector.iter().for_each(|&(i, x)| origin[i] -= excess * x);
    }
    let roots =
        precisions.sqrt() / (origin.slice(s![mean..width]).dot(&spread) + offset(DISPERSION)).exp();
    let unit = roots.ln().mean().map_or(1.0, |log| (-log).exp());
    let correlation = random.residual.as_ref().and_then(|it| it.correlation.clone());
    let levelling = changes.mean_axis(Axis(1)).unwrap_or_default();
    let effects = random.weighted(&(&roots * unit).to_vec());
    let effects = effects.with_residual(Residual { correlation, spread: changes })?;

    // The penalised columns come first, since only they are integrated out under ML.
    let weighted = &columns * &roots;
    let flat: Vec<usize> = penalties.unpenalised().into_iter().filter(|&i| start.free[i]).collect();
    let ((flat_basis, of_flat, mut null), basis) =
        (basis_of(&weighted, &flat), penalised_basis(penalties));
    (0..mean).filter(|&i| start.free[i]).for_each(|i| origin[i] = 0.0);
    let y = (&aview1(model.responses.y.0) - offset(MEAN) - origin.slice(s![..mean]).dot(&columns))
        * &roots;
    let along = flat_basis.dot(&y);
    origin.slice_mut(s![..mean]).scaled_add(1.0, &of_flat.dot(&along));
    let y = (y - along.dot(&flat_basis)).insert_axis(Axis(1));
    let x = concatenate![Axis(0), matmul(basis.t(), weighted.view()), flat_basis];
    let integrated = if model.restricted { x.nrows() } else { basis.ncols() };
    let mut smoothing = vec![];
    if penalties.count() > 0 {
        let mut outer: Vec<Vec<f64>> =
            model.designs.iter().map(|it| it.offset.0.to_vec()).collect();
        outer[DISPERSION] =
            (origin.slice(s![mean..width]).dot(&spread) + offset(DISPERSION)).to_vec();
        smoothing = Smooths::new(model, penalties, start, &outer, control)?.smoothing;
    }
    let (entries, own, count) = (random.free.len(), random.parameters(), effects.parameters());
    let mut precision = (model.precision(&origin.to_vec()).ln(), Array1::zeros(count));
    if model.scale_power != 0.0 {
        precision.1.slice_mut(s![own..]).scaled_add(-model.scale_power, &of_changes.row(0));
    }
    let of_fixed = concatenate![Axis(1), basis, of_flat];
    let correlated = Correlated::new(&effects, (x.t(), y.view()), integrated, control);
    let joint = Joint { model: correlated, penalties, basis, smoothing, precision };

    let scale = |i: usize| if i < entries { unit } else { 1.0 };
    let mut at: Vec<f64> =
        (0..count).map(|i| if i < own { origin[width + i] / scale(i) } else { 0.0 }).collect();
    at.extend(joint.smoothing.iter().map(Smoothing::coordinate));
    let mut bounds = effects.bounds(|_| f64::INFINITY);
    (0..own).filter(|&i| !start.free[width + i]).for_each(|i| bounds[i] = (at[i], at[i]));
    bounds.extend(joint.smoothing.iter().map(Smoothing::bounds));
    let absolute = |(theta, variance): (Vec<f64>, f64)| {
        let sd = if levelling.dot(&levelling) > 0.999 { variance.sqrt() } else { 1.0 };
        let mut at = at.clone();
        (0..own).for_each(|i| at[i] = theta[i] * if i < entries { sd } else { 1.0 });
        (own..count).for_each(|i| at[i] = sd.ln() * levelling[i - own]);
        at
    };
    let starts = match start.free[mean..].iter().all(|&free| free) {
        true => {
            joint.model.starts(&at[..count], &joint.prior(&at))?.into_iter().map(absolute).collect()
        }
        false => vec![at.clone()],
    };
    let found = lowest(
        starts.iter().map(|at| descend(|x, depth| joint.expansion(x, depth), at, &bounds, control)),
    )?;
    let at = effects.canonical(&found.x);
    let state = joint.state(&at, Depth::Value)?.ok_or(OUTSIDE)?;

    // The estimates, and then each column of the root, one a row.
    let held = Array2::zeros((x.nrows(), at.len()));
    let first = concatenate![Axis(1), state.fixed, aview1(&at).insert_axis(Axis(0)), state.random];
    let mut all =
        concatenate![Axis(0), first, concatenate![Axis(1), state.root, held, -state.following]];
    let mut converged = found.converged;
    if start.covariance {
        let own = joint.uncertainty(&at, &bounds)?;
        converged &= own.is_some();
        all = concatenate![
            Axis(0),
            all,
            own.unwrap_or_else(|| Array2::from_elem((1, all.ncols()), f64::NAN))
        ];
    }
    let (fixed, rest) = all.t().split_at(Axis(0), x.nrows());
    let (searched, modes) = rest.split_at(Axis(0), at.len());
    let theta = Array2::from_shape_fn((own, all.nrows()), |(i, k)| searched[[i, k]] * scale(i));
    let dispersion = matmul(of_changes.view(), searched.slice(s![own..count, ..]));
    let parameters = concatenate![Axis(0), matmul(of_fixed.view(), fixed), dispersion, theta];
    origin.slice_mut(s![width..]).fill(0.0);
    let (coefficients, modes) = (origin + parameters.column(0), &modes * unit);

    let mut predictors: Vec<_> = model.designs.iter().map(|it| it.offset.0.to_vec()).collect();
    let log_sd = coefficients.slice(s![mean..width]).dot(&spread) + offset(DISPERSION);
    predictors[MEAN] = (coefficients.slice(s![..mean]).dot(&columns) + offset(MEAN)).to_vec();
    random.add_predictor(&modes.column(0).to_vec(), &mut predictors[MEAN]);
    predictors[DISPERSION] =
        if model.is_least_squares() { vec![log_sd[0]] } else { log_sd.to_vec() };
    null.extend(aliased);
    // Each column of `of_flat` ends on the diagonal of its triangle.
    let pivot = |column: ndarray::ArrayView1<'_, f64>| {
        column.into_iter().rfind(|x| **x != 0.0).map(|x| x.abs().ln())
    };
    let volume: f64 =
        of_flat.columns().into_iter().filter(|_| model.restricted).filter_map(pivot).sum();
    let constant = (rows + joint.basis.ncols() - integrated) as f64 * TAU.ln();
    let lambdas = joint.smoothing.iter().zip(&at[count..]).map(|(it, &x)| it.log_lambda(x).exp());
    Ok(Fit {
        loglik: roots.ln().sum() + volume - (state.log_det + state.squares[0] + constant) / 2.0,
        diagonal: Array1::zeros(coefficients.len()),
        root: parameters.slice_move(s![.., 1..]),
        coefficients: coefficients.to_vec(),
        null,
        predictors,
        iterations: found.trace.len() - 1,
        converged,
        modes: modes.column(0).to_vec(),
        sensitivity: modes.slice_move(s![.., 1..]),
        weights: (precisions * (log_sd * -2.0).exp()).to_vec(),
        lambdas: lambdas.collect(),
        ..Fit::default()
    })
}
