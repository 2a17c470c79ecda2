//! Gaussian mixed models, `y = Xβ + ZΛu + e`, from cross-products alone.
//!
//! `β` and the residual variance are profiled out, so here `θ` is relative to the residual standard
//! deviation. Many responses can share it.

mod correlated;
mod direct;
mod fit;
mod intervals;
mod joint;
mod permuted;
mod products;
mod profile;
mod residual;
mod search;
mod system;

use ndarray::{Array1, Array2, Axis, aview1, concatenate, s};

use self::profile::Profile;
use super::marginal::FLAT;
use super::solver::arrow::Prepared;
use super::{Fit, Model, RandomEffects, Start};
use crate::Result;
use crate::family::{DISPERSION, MEAN};
use crate::linalg::{matmul, orthonormalize, solve, symmetric_eigen};
use crate::optimize::Objective;
use crate::runtime::Control;

pub use fit::{GaussianFit, Method, Sensitivity};
pub use intervals::Quantity;
pub use permuted::{Permuted, Smoother};
pub use products::Combinations;
pub use profile::{Gaussian, ResponseSums};
pub use residual::Residual;

pub(super) use joint::fit_joint;
pub(super) use residual::{Covariance, Links};

pub(super) fn serves(model: &Model<'_>, random: &RandomEffects, start: &Start) -> bool {
    model.is_least_squares()
        && model.penalties.is_none_or(|penalties| penalties.count() == 0)
        && model.designs[MEAN].blocks.is_empty()
        && random.slots() == [MEAN]
        && model.responses.weight.0 == [1.0]
        && start.free.iter().all(|&free| free)
}

impl Profile<'_> {
    /// At `theta`: the gradient; and `β`, `log σ`, the absolute `θ`, and `b`.
    fn estimates(&mut self, theta: &[f64]) -> Result<(Array1<f64>, Array1<f64>)> {
        let mut gradient = vec![0.0; theta.len()];
        self.evaluate(theta, &mut gradient)?;
        let (system, solution, sd) = (&self.system, &self.solutions[0], self.variance().sqrt());
        let (effects, mut b) = (system.model.effects, solution.u.clone());
        effects.scale(&system.lambda, &mut b);
        let scaled = |(i, x): (usize, &f64)| if i < effects.free.len() { sd * x } else { *x };
        let fixed = aview1(&solution.fixed).dot(&system.root).into_iter().chain([sd.ln()]);
        Ok((gradient.into(), fixed.chain(theta.iter().enumerate().map(scaled)).chain(b).collect()))
    }

    /// Those estimates at the optimum, and a root of their covariance. Unless it is `joint`, that
    /// is the covariance of `β` at the estimated variances.
    fn uncertainty(&mut self, theta: &[f64], joint: bool) -> Result<(Array1<f64>, Array2<f64>)> {
        let (estimates, sd, model) =
            (self.estimates(theta)?.1, self.variance().sqrt(), self.system.model);
        let (fixed, effects) = (model.fixed.nrows(), model.effects);
        let mut rows = Array2::zeros((fixed + usize::from(joint), estimates.len()));
        for (j, solved) in self.system.solved.rows().into_iter().enumerate() {
            let mut b = (&solved * -sd).to_vec();
            effects.scale(&self.system.lambda, &mut b);
            rows.slice_mut(s![j, ..fixed]).scaled_add(sd, &self.system.root.row(j));
            rows.slice_mut(s![j, fixed + 1 + theta.len()..]).assign(&aview1(&b));
        }
        if !joint {
            return Ok((estimates, rows.reversed_axes()));
        }
        let (scaled, error) =
            (fixed + 1..fixed + 1 + effects.free.len(), (2.0 * model.divisor()).powf(-0.5));
        rows[[fixed, fixed]] = error;
        rows.slice_mut(s![fixed, scaled.clone()]).scaled_add(error, &estimates.slice(s![scaled]));
        let (steps, mut slopes) = (model.steps(theta), vec![]);
        let inside: Vec<usize> = (0..theta.len()).filter(|&i| steps[i] > 0.0).collect();
        for &i in &inside {
            let mut beside = |step: f64| {
                let mut x = theta.to_vec();
                x[i] += step;
                let (gradient, estimates) = self.estimates(&x)?;
                Result::Ok(concatenate![Axis(0), gradient.select(Axis(0), &inside), estimates])
            };
            slopes.extend((beside(steps[i])? - beside(-steps[i])?) / (2.0 * steps[i]));
        }
        let shape = (inside.len(), inside.len() + estimates.len());
        let slopes = Array2::from_shape_vec(shape, slopes).expect("one row a parameter");
        let (hessian, changes) = slopes.view().split_at(Axis(1), inside.len());
        let eigen = symmetric_eigen(((&hessian + &hessian.t()) / 4.0).view())?;
        let root = eigen.vectors / eigen.values.mapv(|value| value.max(FLAT).sqrt());
        Ok((estimates, concatenate![Axis(0), rows, matmul(root.t(), changes)].reversed_axes()))
    }
}

/// [`fit`](super::fit), for a model that this [`serves`].
pub(super) fn fit_model(
    model: &Model<'_>,
    random: &RandomEffects,
    start: &Start,
    control: &Control,
) -> Result<Fit> {
    let (design, responses, rows) = (&model.designs[MEAN], model.responses, model.rows);
    let prepared = Prepared::new(model, &model.numbered(), start, control)?;
    let kept: Vec<_> = design.columns.iter().filter(|(number, _)| prepared.free[*number]).collect();
    // Precisions are scaled to a mean of one, as the bounds on θ suppose.
    let unit = aview1(responses.size.0).mean().unwrap_or(1.0);
    let roots = Array1::from_shape_fn(rows, |row| (responses.size.at(row) / unit).sqrt());
    let weighted = (responses.size.0.len() > 1).then(|| random.weighted(&roots.to_vec()));
    let effects = weighted.as_ref().unwrap_or(random);
    let columns = Array2::from_shape_fn((kept.len(), rows), |(j, row)| kept[j].1[row] * roots[row]);
    let basis = orthonormalize(columns.view(), |_| 0.0).vectors;
    let triangle = matmul(basis.view(), columns.t());
    let y = Array1::from_shape_fn(rows, |row| {
        (responses.y.at(row) - design.offset.at(row)) * roots[row]
    });
    let along = basis.dot(&y);
    let residuals = (y - along.dot(&basis)).insert_axis(Axis(1));
    let whole = Gaussian::new(effects, basis.view(), model.restricted)?;
    let sums = ResponseSums::new(effects, residuals.view())?;
    let (found, (estimates, root)) = whole.rotated(&sums, control, |gaussian, sums| {
        let found = gaussian.fit(sums, &effects.starts()[0], Method::Newton, control)?;
        let uncertainty =
            Profile::new(gaussian, sums, control)?.uncertainty(&found.theta, start.covariance)?;
        Ok((found, uncertainty))
    })?;

    // The estimates, and then each column of the root, in the model's own parameters.
    let mut both = concatenate![Axis(1), estimates.insert_axis(Axis(1)), root];
    both.slice_mut(s![..kept.len(), 0]).scaled_add(1.0, &along);
    both[[kept.len(), 0]] += unit.ln() / 2.0;
    let (fixed, rest) = both.view().split_at(Axis(0), kept.len());
    let (variances, modes) = rest.split_at(Axis(0), 1 + found.theta.len());
    let modes = whole.unrotated(modes.t().to_owned(), control)?;
    let mut parameters = Array2::zeros((start.parameters.len(), both.ncols()));
    for ((number, _), row) in kept.iter().zip(solve(triangle.view(), fixed).rows()) {
        parameters.row_mut(*number).assign(&row);
    }
    parameters.slice_mut(s![design.width.., ..]).assign(&variances);
    let (coefficients, b) = (parameters.column(0).to_vec(), modes.row(0).to_vec());
    let mut predictors: Vec<_> = model.designs.iter().map(|it| it.offset.0.to_vec()).collect();
    (predictors[MEAN], predictors[DISPERSION]) =
        (vec![0.0; rows], vec![coefficients[design.width]]);
    design.predict(&coefficients, 0..rows, &mut predictors[MEAN]);
    random.add_predictor(&b, &mut predictors[MEAN]);
    let volume = if model.restricted { triangle.diag().mapv(f64::ln).sum() } else { 0.0 };
    let precision = (-2.0 * coefficients[design.width]).exp();
    Ok(Fit {
        loglik: roots.mapv(f64::ln).sum() - volume - found.trace[found.trace.len() - 1] / 2.0,
        diagonal: Array1::zeros(coefficients.len()),
        root: parameters.slice_move(s![.., 1..]),
        coefficients,
        null: prepared.null().collect(),
        predictors,
        iterations: found.trace.len() - 1,
        converged: found.converged,
        modes: b,
        sensitivity: modes.slice_move(s![1.., ..]).reversed_axes(),
        weights: (0..rows).map(|row| responses.size.at(row) * precision).collect(),
        ..Fit::default()
    })
}
