//! Models with random terms: a quasi-Newton search for the maximum of the Laplace approximation.

use std::ops::Range;

use ndarray::{Array1, Array2, Axis, aview1, concatenate, s};

use super::edge::Walls;
use super::laplace::{Laplace, Latent, at_row};
use super::mode::Tolerance;
use super::quadrature::Quadrature;
use super::smoothing::{Smoothing, Smooths};
use super::solver::arrow::sweep::{Summand, Sweep};
use super::solver::arrow::{self, Prepared};
use super::solver::forest::ForestSolver;
use super::solver::sparse::{SparseSolver, weighted};
use super::solver::{ByRow, Solver, pair_of};
use super::{Fit, Model, Penalties, RandomEffects, Start};
use crate::family::{DISPERSION, MEAN};
use crate::linalg::{dot, matmul, semidefinite_factor, symmetric_eigen};
use crate::optimize::{Minimum, Objective, Search, minimize};
use crate::runtime::Control;
use crate::{Error, Result};

/// The most that a log dispersion or a logit may lie from its value at the best point so far.
const LONGEST_STEP: f64 = 3.0;
/// In standard errors.
const DIFFERENCE: f64 = 1e-3;
/// With so many rows the likelihood is all but quadratic in the coefficients, whose differences can
/// then be one-sided.
const MANY_ROWS: usize = 5000;
/// Information below this, in units in which it should be near one, is taken for none.
pub(super) const FLAT: f64 = 1e-7;
/// Tight, because the covariance comes from differences of the gradient.
const MODE: Tolerance = Tolerance { settled: 1e-19, stalled: 1e-11 };
const OUTSIDE: Error = Error::NoConvergence("search for the random effects");

/// `−2F` at the parameters `origin + axes z`.
#[derive(Clone)]
struct Deviance<'a> {
    laplace: Laplace<'a, SparseSolver<'a>>,
    /// The designs of the coefficients that are not integrated out.
    sweep: &'a Sweep<'a>,
    smooths: Option<&'a Smooths<'a>>,
    quadrature: Option<&'a Quadrature<'a>>,
    /// The predictors with latent effects, and then the others that have columns.
    varying: Vec<usize>,
    coefficients: &'a [f64],
    /// The unknowns, as changes to `coefficients`; `θ`; and each [`Smoothing`]'s coordinate.
    origin: Array1<f64>,
    axes: Array2<f64>,
    unit: f64,
    /// The parameters, the coefficients and the mode of the last evaluation.
    latest: (Vec<f64>, Vec<f64>, Latent),
    /// The derivatives in `θ` there.
    theta_slopes: Vec<f64>,
    /// The latent effects that the first search for a mode starts from.
    first: Vec<f64>,
    best: Option<Best>,
    /// Steps have become short, and the search does better to learn the curvature itself.
    settled: bool,
}

#[derive(Clone)]
struct Best {
    value: f64,
    u: Vec<f64>,
    outer: Vec<Vec<f64>>,
    pinned: bool,
}

impl<'a> Deviance<'a> {
    fn smoothing(&self) -> &'a [Smoothing] {
        self.smooths.map_or(&[], |smooths| &smooths.smoothing)
    }

    fn leaps(&self, outer: &[Vec<f64>]) -> bool {
        let linear = self.laplace.model.family.linear_dispersion;
        let mut logs = self.varying[1..].iter().filter(|&&slot| !(slot == DISPERSION && linear));
        let far = |(a, b): (&f64, &f64)| (a - b).abs() > LONGEST_STEP;
        self.best.as_ref().is_some_and(|best| {
            logs.any(|&slot| outer[slot].iter().zip(&best.outer[slot]).any(far))
        })
    }

    /// `F` and its gradient along the axes. The mode is sought from `guess`, or else the best one.
    fn at(&mut self, x: &Array1<f64>, guess: Option<&[f64]>) -> Result<Option<(f64, Array1<f64>)>> {
        let (sweep, model, x) = (self.sweep, self.laplace.model, x.to_vec());
        let (unknowns, rest) = x.split_at(sweep.unknowns());
        let (theta, coordinates) = rest.split_at(self.laplace.solver.effects.parameters());
        let coefficients = sweep.moved(self.coefficients, unknowns, 1.0);
        let outer = sweep.predictors(&coefficients);
        if self.leaps(&outer) {
            return Ok(None);
        }
        let each = self.smoothing().iter().zip(coordinates);
        let lambdas = each.map(|(it, &x)| it.log_lambda(x).exp() * model.precision(&coefficients));
        self.laplace.outer = outer;
        self.laplace.solver.set(theta)?;
        self.laplace.solver.border = self.smooths.map(|it| it.solver(lambdas.collect()));
        let nearest = guess.or(self.best.as_ref().map(|best| &best.u[..]));
        let starts = nearest.into_iter().chain([&self.first[..]]).map(<[f64]>::to_vec);
        let Some(mode) = self.laplace.mode(starts, MODE)? else { return Ok(None) };
        if self.quadrature.is_some() && !mode.pinned.is_empty() {
            return Ok(None);
        }
        let third = self.laplace.third_derivatives(&mode, &self.varying)?;
        let (value, scores, of_variances) = if let Some(rule) = self.quadrature {
            rule.integrate(theta, (&mode, third.view(), &self.varying), self.laplace.control)?
        } else {
            let expansion = self.laplace.expand(&mode, third.view())?;
            let scores = expansion.scores(third.view());
            let slopes = self.laplace.solver.gradient(&mode, &expansion, &scores)?;
            (expansion.value, scores, slopes)
        };
        let mut gradient = vec![0.0; unknowns.len()];
        for (&slot, scores) in self.varying.iter().zip(&scores) {
            sweep.add_transposed(slot, scores, &mut gradient);
        }
        gradient.extend(of_variances);
        self.theta_slopes = gradient[unknowns.len()..][..theta.len()].to_vec();
        let (others, of_lambdas) = gradient.split_at_mut(unknowns.len() + theta.len());
        if let Some(&Some(scale)) = sweep.places.get(model.designs[MEAN].width) {
            others[scale] -= model.scale_power * of_lambdas.iter().sum::<f64>();
        }
        of_lambdas.iter_mut().zip(coordinates).for_each(|(x, &at)| *x *= Smoothing::slope(at));
        let gain = self.best.as_ref().map_or(f64::INFINITY, |best| value - best.value);
        if gain > 0.0 {
            let (u, outer) = (mode.u.clone(), self.laplace.outer.clone());
            (self.best, self.settled) =
                (Some(Best { value, u, outer, pinned: !mode.pinned.is_empty() }), gain < 0.3);
        }
        self.latest = (x, coefficients, mode);
        Ok(Some((value, self.axes.t().dot(&aview1(&gradient)))))
    }

    /// An approximation to `−∂²F` at the point last evaluated, which ignores the changes in
    /// `log|A|`. Each variance parameter enters as a column, which gives its average information.
    /// Beside it, how far the mode falls as each parameter rises.
    fn information(&self) -> Result<(Array2<f64>, Array2<f64>)> {
        let (sweep, unit, (x, coefficients, mode)) = (self.sweep, self.unit, &self.latest);
        let (Laplace { model, control, .. }, (solver, weights)) =
            (&self.laplace, self.laplace.moving(mode));
        let (fixed, count, latent) = (sweep.unknowns(), x.len(), solver.slots());
        let mut information = Array2::zeros((count, count));
        // The predictors are taken to be independent of each other.
        for (a, &slot) in self.varying.iter().enumerate() {
            // Where the likelihood is level, this keeps an axis from being longer than a few units.
            let ridge = match slot {
                MEAN => 0.01 / unit.powi(2),
                DISPERSION if model.family.linear_dispersion => 0.0,
                _ => 0.01,
            } / model.rows as f64;
            let observed = |row: usize| match a < latent.len() {
                true => weights[pair_of(a, a)][row],
                false => {
                    let at = at_row(&mode.predictors, row).varying([slot]);
                    model.log_density(row, &at).second(0, 0).abs()
                }
            };
            let sums = sweep.sum([slot], coefficients, 1, |row, _| Summand {
                value: 0.0,
                score: [0.0],
                information: [[observed(row) + ridge]],
            })?;
            information.slice_mut(s![..fixed, ..fixed]).scaled_add(1.0, &sums.information.dense());
        }
        let first_smooth = count - self.smoothing().len();
        let direction = |j: usize| -> ByRow {
            if j >= fixed {
                let mut moved = solver.direction(j - fixed, &mode.u);
                if j >= first_smooth {
                    moved[0].iter_mut().for_each(|value| *value *= Smoothing::slope(x[j]));
                }
                return moved;
            }
            let one = sweep.scatter(&(0..fixed).map(|i| f64::from(i == j)).collect::<Vec<_>>());
            let mut moved = vec![vec![0.0; model.rows]; latent.len()];
            for (&slot, out) in latent.iter().zip(&mut moved) {
                sweep.designs[slot].add_product(&one, 0..model.rows, out);
            }
            moved
        };
        let random: Vec<ByRow> = (fixed..count).map(direction).collect();
        let [mut gathered, mut solved] = [(); 2].map(|()| Array2::zeros((count, mode.u.len())));
        for j in 0..count {
            control.check()?;
            let own = (j < fixed).then(|| direction(j));
            let moved = weighted(weights, own.as_ref().unwrap_or_else(|| &random[j - fixed]));
            for (i, other) in (fixed..).zip(&random) {
                let product = moved.iter().zip(other).map(|(a, b)| dot(a, b)).sum();
                (information[[i, j]], information[[j, i]]) = (product, product);
            }
            let sums = solver.gather(&moved);
            gathered.row_mut(j).assign(&aview1(&sums));
            solved.row_mut(j).assign(&aview1(&solver.solve(&sums)));
        }
        // A structure's parameter has no column, and a smooth that has vanished has one of zeros.
        (fixed + solver.effects.free.len()..count).for_each(|j| information[[j, j]] += 2.0);
        Ok((information - matmul(gathered.view(), solved.t()), solved))
    }

    /// Makes the axes of the coefficients about one standard error long and uncorrelated.
    fn whiten(&mut self) -> Result<()> {
        let fixed = self.sweep.unknowns();
        if fixed > 0 {
            let information = self.information()?.0.slice_move(s![..fixed, ..fixed]);
            let scales = information.diag().mapv(|d| d.abs().sqrt().recip()).insert_axis(Axis(1));
            let eigen = symmetric_eigen((information * &scales * scales.t()).view())?;
            let axes = eigen.vectors * scales / eigen.values.mapv(|x| x.abs().max(1e-12).sqrt());
            self.axes.slice_mut(s![..fixed, ..fixed]).assign(&axes);
        }
        Ok(())
    }

    /// For each of some axes, a row: how the gradient and then the modes change along it.
    fn slopes(&mut self, x: &Array1<f64>, axes: Range<usize>) -> Result<Option<Array2<f64>>> {
        let centre = self.latest.2.u.clone();
        let mut slopes = Array2::zeros((axes.len(), self.axes.ncols() + centre.len()));
        // The gradient and then the modes, with the spherical effects.
        let values = |own: &mut Self, x: &Array1<f64>, guess: &[f64]| {
            Result::Ok(own.at(x, Some(guess))?.map(|(_, gradient)| {
                let u = own.latest.2.u.clone();
                (Array1::from_iter(gradient.into_iter().chain(own.laplace.solver.scaled(&u))), u)
            }))
        };
        let many = self.laplace.model.rows >= MANY_ROWS;
        let here = if many { values(self, x, &centre)? } else { None };
        for (j, mut row) in axes.zip(slopes.outer_iter_mut()) {
            let step = &self.axes.column(j) * DIFFERENCE;
            let Some((below, u)) = values(self, &(x - &step), &centre)? else { return Ok(None) };
            let of_coefficients = step.iter().skip(self.sweep.unknowns()).all(|&it| it == 0.0);
            if let Some((here, _)) = here.as_ref().filter(|_| of_coefficients) {
                row.assign(&((here - below) / DIFFERENCE));
                continue;
            }
            // To first order, the mode on the other side mirrors this one.
            let guess: Vec<f64> = centre.iter().zip(u).map(|(x, u)| 2.0 * x - u).collect();
            let Some((above, _)) = values(self, &(x + &step), &guess)? else { return Ok(None) };
            row.assign(&((above - below) / (2.0 * DIFFERENCE)));
        }
        Ok(Some(slopes))
    }

    /// A root of the covariance of `x`, the point last evaluated, above the modes' changes along
    /// its columns; none unless `x` is a maximum.
    fn uncertainty(&mut self, x: &Array1<f64>) -> Result<Option<Array2<f64>>> {
        let (count, mut twin) = (self.axes.ncols(), self.clone());
        let halves =
            rayon::join(|| self.slopes(x, 0..count / 2), || twin.slopes(x, count / 2..count));
        let (Some(first), Some(second)) = (halves.0?, halves.1?) else { return Ok(None) };
        let slopes = concatenate![Axis(0), first, second];
        let (hessian, changes) = slopes.t().split_at(Axis(0), count);
        let eigen = symmetric_eigen(((&hessian + &hessian.t()) / -2.0).view())?;
        let root = eigen.vectors / eigen.values.mapv(|value| value.max(FLAT).sqrt());
        let both = concatenate![Axis(0), self.axes, changes];
        let maximum = eigen.values.iter().all(|&value| value > -1e-3);
        Ok(maximum.then(|| matmul(both.view(), root.view())))
    }

    /// The same at the edge of the mean's range, where differences would measure the walls. It
    /// takes the coefficients to be independent of the variances.
    fn uncertainty_at_edge(&self) -> Result<Array2<f64>> {
        let (fixed, (information, solved)) = (self.sweep.unknowns(), self.information()?);
        let mut axes = self.axes.clone();
        for (mut axis, j) in axes.columns_mut().into_iter().skip(fixed).zip(fixed..) {
            // A variance of zero has no average information; its axis is a tenth of a unit.
            axis /= (self.axes.column(j).dot(&information.dot(&axis)).abs() + 0.04).sqrt();
        }
        let falls = matmul(axes.slice(s![..fixed, ..]).t(), solved.slice(s![..fixed, ..]));
        let mut changes = Array2::zeros((solved.ncols(), axes.ncols()));
        for (mut change, fall) in changes.columns_mut().into_iter().zip(falls.rows()) {
            change -= &aview1(&self.laplace.solver.scaled(&fall.to_vec()));
        }
        Ok(concatenate![Axis(0), axes, changes])
    }

    /// The same for the border's coefficients, at the other parameters' estimates.
    fn border_uncertainty(&self) -> Result<Array2<f64>> {
        let (solver, count) = (&self.laplace.solver, self.origin.len());
        let covariance = |it: &ForestSolver<'_>| it.posterior().selected(self.laplace.control);
        let root = match solver.border.as_ref().map(covariance) {
            Some(covariance) => semidefinite_factor(covariance?.free.view())?,
            None => Array2::zeros((0, 0)),
        };
        let mut out = Array2::zeros((count + self.first.len(), root.ncols()));
        for (mut out, column) in out.columns_mut().into_iter().zip(root.columns()) {
            let moved = solver.scaled(&solver.following(&column.to_vec()));
            out.slice_mut(s![count..]).assign(&aview1(&moved));
        }
        Ok(out)
    }

    /// From one `θ`. `limits` has the bounds of the parameter that each axis moves.
    fn search(&mut self, theta: &[f64], limits: &[Limit], tolerance: f64) -> Result<Minimum> {
        self.origin.slice_mut(s![self.sweep.unknowns()..]).assign(&aview1(theta));
        self.best = None;
        self.at(&self.origin.clone(), None)?.ok_or(OUTSIDE)?;
        self.whiten()?;
        self.best.iter_mut().for_each(|best| best.value = f64::NEG_INFINITY);
        let along = |(j, &(i, (low, high))): (usize, &Limit)| match i < self.sweep.unknowns() {
            true => (low, high),
            false => [low, high].map(|x| (x - self.origin[i]) / self.axes[[i, j]]).into(),
        };
        let bounds: Vec<_> = limits.iter().enumerate().map(along).collect();
        let search = Search { bounds: &bounds, tolerance, ..Search::default() };
        let found = minimize(self, &vec![0.0; limits.len()], &search, self.laplace.control)?;
        Ok(Minimum { x: (&self.origin + self.axes.dot(&aview1(&found.x))).to_vec(), ..found })
    }

    /// After a search without the convex rows, a maximum inside the walls is found again with them.
    fn with_convex_rows(
        &mut self,
        found: &mut Minimum,
        limits: &[Limit],
        tolerance: f64,
    ) -> Result<()> {
        if !self.laplace.concave_only || self.best.as_ref().is_none_or(|best| best.pinned) {
            return Ok(());
        }
        let mut whole = self.clone();
        (whole.laplace.concave_only, whole.origin) = (false, found.x.clone().into());
        match whole.search(&found.x[self.sweep.unknowns()..], limits, tolerance) {
            Ok(again)
                if again.converged && whole.best.as_ref().is_some_and(|best| !best.pinned) =>
            {
                (*self, *found) = (whole, again);
            }
            Ok(_) | Err(Error::NoConvergence(_)) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

/// A parameter that is estimated, and its bounds.
type Limit = (usize, (f64, f64));

impl Objective for Deviance<'_> {
    fn evaluate(&mut self, z: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let Some((value, slopes)) = self.at(&(&self.origin + self.axes.dot(&aview1(z))), None)?
        else {
            return Ok(f64::INFINITY);
        };
        gradient.iter_mut().zip(slopes).for_each(|(out, slope)| *out = -2.0 * slope);
        Ok(-2.0 * value)
    }

    fn curvature(&mut self) -> Option<Array2<f64>> {
        let information = (!self.settled).then(|| self.information())?.ok()?.0;
        Some(matmul(self.axes.t(), matmul(information.view(), self.axes.view()).view()) * 2.0)
    }

    fn has_corners(&self) -> bool {
        !self.latest.2.pinned.is_empty()
    }
}

pub(super) fn fit(
    model: &Model<'_>,
    effects: &RandomEffects,
    start: &Start,
    control: &Control,
) -> Result<Fit> {
    let (width, mean) = (model.width(), model.designs[MEAN].width);
    let none = Penalties::diagonal(Array2::zeros((0, mean)));
    let penalties = model.penalties.or(model.restricted.then_some(&none));
    if penalties.is_some_and(|it| it.channels() > 0) {
        return Err(Error::Input("beside random terms, all penalties must be diagonal".into()));
    }
    let mut start = start.clone();
    if start.restart && penalties.is_none() {
        let without = arrow::fit(model, &start, control)?;
        start.parameters[..width].copy_from_slice(&without.coefficients);
    }
    let designs = if penalties.is_some() { model.without_mean() } else { model.numbered() };
    let prepared = Prepared::new(model, &designs, &start, control)?;
    let sweep = prepared.sweep(model.rows, control);
    let (fixed, outer) = (sweep.unknowns(), sweep.predictors(&prepared.coefficients));
    let smooths =
        penalties.map(|it| Smooths::new(model, it, &start, &outer, control)).transpose()?;
    let smoothing = smooths.as_ref().map_or(&[][..], |smooths| &smooths.smoothing);

    let unbounded = (f64::NEG_INFINITY, f64::INFINITY);
    let of_theta = (start.free[width..].iter().copied()).zip(effects.bounds(|_| f64::INFINITY));
    let every = std::iter::repeat_n((true, unbounded), fixed).chain(of_theta);
    let every: Vec<_> = every.chain(smoothing.iter().map(|it| (!it.fixed, it.bounds()))).collect();
    let limits: Vec<Limit> =
        (0..every.len()).filter(|&i| every[i].0).map(|i| (i, every[i].1)).collect();
    let in_mean = |i: usize| {
        effects
            .free
            .get(i.wrapping_sub(fixed))
            .is_some_and(|&(g, ..)| effects.terms()[g].slot == MEAN)
    };
    let axis = |(i, j): (usize, usize)| {
        f64::from(i == limits[j].0) * 0.1 * if in_mean(i) { start.unit } else { 1.0 }
    };
    let mut varying = effects.slots().to_vec();
    varying.extend(sweep.slots().into_iter().filter(|slot| !effects.slots().contains(slot)));
    let mut first = vec![0.0; effects.size()];
    if let Some(smooths) = &smooths {
        first.extend(smooths.within_range(model, &outer)?);
    }
    let quadrature = (model.nodes > 1).then(|| Quadrature::new(model, effects)).transpose()?;
    let solver = SparseSolver::new(effects, control)?;
    let mut deviance = Deviance {
        laplace: Laplace::new(model, solver, outer, control),
        sweep: &sweep,
        smooths: smooths.as_ref(),
        quadrature: quadrature.as_ref(),
        varying,
        coefficients: &prepared.coefficients,
        origin: Array1::zeros(every.len()),
        axes: Array2::from_shape_fn((every.len(), limits.len()), axis),
        unit: start.unit,
        latest: Default::default(),
        theta_slopes: vec![],
        first,
        best: None,
        settled: false,
    };
    let tolerance = if start.covariance || smooths.is_some() { 1e-13 } else { 1e-10 };
    deviance.laplace.concave_only = quadrature.is_none() && Walls::of(model).is_some();
    let mut searches = vec![];
    for mut theta in effects.alternatives(&start.parameters[width..]) {
        theta.extend(smoothing.iter().map(Smoothing::coordinate));
        searches.push((deviance.search(&theta, &limits, tolerance)?, deviance.best.take()));
    }
    let lowest = searches.into_iter().min_by(|a, b| a.0.value.total_cmp(&b.0.value));
    let (mut found, best) = lowest.ok_or(OUTSIDE)?;
    deviance.best = best;
    deviance.with_convex_rows(&mut found, &limits, tolerance)?;
    let (mut x, end) = (Array1::from(found.x), fixed + effects.parameters());
    // The effects can have several modes, and this is the one that the search followed.
    let mut followed = deviance.best.take().ok_or(OUTSIDE)?.u;
    let theta = effects.canonical_with(&x.to_vec()[fixed..end], &mut followed);
    x.slice_mut(s![fixed..end]).assign(&aview1(&theta));
    let (loglik, _) = deviance.at(&x, Some(&followed))?.ok_or(OUTSIDE)?;
    let slopes = deviance.theta_slopes.clone();
    deviance.laplace.release(&mut deviance.latest.2)?;
    let (_, mut coefficients, Latent { u, predictors, weights, pinned, .. }) =
        deviance.latest.clone();
    let mut modes = deviance.laplace.solver.scaled(&u);
    let inner = modes.split_off(effects.size());
    coefficients[..inner.len()].copy_from_slice(&inner);
    coefficients.extend(theta);

    let (mut root, mut converged) = (deviance.border_uncertainty()?, found.converged);
    if start.covariance {
        deviance.whiten()?;
        let inside = |&j: &usize| {
            let (i, (low, high)) = limits[j];
            (low + DIFFERENCE..high - DIFFERENCE).contains(&x[i])
        };
        let inside: Vec<usize> = (0..limits.len()).filter(inside).collect();
        deviance.axes = deviance.axes.select(Axis(1), &inside);
        let own = if pinned.is_empty() {
            deviance.uncertainty(&x)?
        } else {
            Some(deviance.uncertainty_at_edge()?)
        };
        converged &= own.is_some();
        root = concatenate![
            Axis(1),
            own.unwrap_or_else(|| Array2::from_elem((root.nrows(), 1), f64::NAN)),
            root
        ];
    }
    let place = |number: usize| match number {
        _ if number < inner.len() => Some(x.len() + effects.size() + number),
        _ if number < width => sweep.places[number],
        _ => Some(fixed + number - width),
    };
    let entry = |(i, k): (usize, usize)| place(i).map_or(0.0, |at| root[[at, k]]);
    let mut fit = Fit {
        loglik,
        diagonal: Array1::zeros(coefficients.len()),
        root: Array2::from_shape_fn((coefficients.len(), root.ncols()), entry),
        coefficients,
        null: smooths.as_ref().map_or(vec![], |smooths| smooths.null.clone()),
        predictors,
        iterations: found.trace.len() - 1,
        converged,
        modes,
        sensitivity: root.slice(s![x.len()..x.len() + effects.size(), ..]).to_owned(),
        weights: weights.concat(),
        edge: pinned.iter().map(|it| it.row).collect(),
        lambdas: smoothing
            .iter()
            .zip(x.slice(s![end..]))
            .map(|(it, &x)| it.log_lambda(x).exp())
            .collect(),
        slopes,
        smoothness: None,
    };
    prepared.finish(&mut fit);
    Ok(fit)
}
