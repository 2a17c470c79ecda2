//! The Laplace criterion with its exact Hessian, by implicit differentiation (Wood 2011).

use std::sync::Arc;

use ndarray::{Array1, Array2, Array4, ArrayView1, ArrayViewMut3, Axis, s};
use rayon::prelude::*;

use super::search::{Criterion, Evaluation, Local};
use super::{Others, Smooths, per_row};
use crate::family::{Jet, MEAN, Predictors};
use crate::linalg::{dot, matmul};
use crate::model::Model;
use crate::model::laplace::{BLOCK, Laplace, at_row};
use crate::model::mode::Tolerance;
use crate::runtime::Control;
use crate::{Error, Result};

const MODE: Tolerance = Tolerance { settled: 1e-16, stalled: 1e-7 };

/// Positions in [`Model::fourth_derivatives`]: a row's loss, and its slope and curvature in η.
const LOSS: usize = 0;
const SLOPE: usize = 1;
const WEIGHT: usize = 2;

impl Model<'_> {
    /// One row of [`Model::fourth_derivatives`], in the predictors `chosen` among `varying`.
    #[inline(never)]
    fn differentiate_twice<const N: usize>(
        &self,
        row: usize,
        at: &Predictors<f64>,
        (varying, chosen): (&[usize], [usize; N]),
        out: &mut ArrayViewMut3<'_, f64>,
    ) {
        let slots = chosen.map(|i| varying[i]);
        let inner = at.varying(slots).0;
        let nested =
            std::array::from_fn(|slot| Jet::variable(inner[slot], usize::from(slot != MEAN)));
        let loss: Jet<Jet<f64, N>, 1> = -self.log_density(row, &Predictors(nested));
        let last = varying.len();
        for (order, jet) in [loss.value, loss.first[0], loss.second(0, 0)].iter().enumerate() {
            for (i, &a) in chosen.iter().enumerate() {
                out[[order, a, last]] = jet.first[i];
                chosen.iter().enumerate().for_each(|(j, &b)| out[[order, a, b]] = jet.second(i, j));
            }
        }
    }

    /// Of the negative log-likelihood. Indexed by row, by order in η, and by two of the `varying`
    /// predictors, the mean's first. An index one past those gives the first derivative.
    fn fourth_derivatives(
        &self,
        predictors: &[Vec<f64>],
        varying: &[usize],
        control: &Control,
    ) -> Result<Array4<f64>> {
        let count = varying.len();
        let mut out = Array4::zeros((self.rows, 3, count, count + 1));
        let blocks = out.axis_chunks_iter_mut(Axis(0), BLOCK).into_par_iter().enumerate();
        blocks.try_for_each(|(block, mut out)| {
            for (row, mut out) in (block * BLOCK..).zip(out.outer_iter_mut()) {
                let at = at_row(predictors, row);
                if count == 1 {
                    self.differentiate_twice(row, &at, (varying, [0]), &mut out);
                }
                for b in 1..count {
                    (0..b).for_each(|a| {
                        self.differentiate_twice(row, &at, (varying, [a, b]), &mut out)
                    });
                }
            }
            control.check()
        })?;
        Ok(out)
    }
}

pub(super) struct ExactLaplace<'a> {
    pub model: &'a Model<'a>,
    pub smooths: &'a Smooths<'a>,
    pub others: &'a Others<'a>,
    /// Coefficients within the family's range.
    pub start: Array1<f64>,
    pub last: Option<Evaluation>,
}

impl ExactLaplace<'_> {
    /// The last mode moved along its derivatives, the last mode, and the start.
    fn starts(&self, at: &[f64]) -> Vec<Vec<f64>> {
        let mut starts = vec![];
        if let Some(last) = &self.last {
            let change =
                (&ArrayView1::from(at) - &ArrayView1::from(&last.at)).mapv(|x| x.clamp(-1.0, 1.0));
            starts.push(&last.coefficients + &last.sensitivity.dot(&change));
            starts.push(last.coefficients.clone());
        }
        starts.iter().chain([&self.start]).map(|start| start.to_vec()).collect()
    }
}

impl Criterion for ExactLaplace<'_> {
    fn evaluate(&mut self, at: &[f64]) -> Result<Evaluation> {
        let Self { model, smooths, others, .. } = *self;
        let (design, integral, varying) =
            (&smooths.design, smooths.integral(), others.sweep.slots());
        let (control, forest) = (integral.control, &integral.penalties.forest);
        let (m, size, first) = (integral.penalties.count(), at.len(), varying.len());
        let all = others.coefficients(&at[m..]);
        let lambdas: Vec<f64> = at[..m].iter().map(|x| x.exp() * model.precision(&all)).collect();
        let (solver, outer) = (smooths.solver(lambdas.clone()), others.sweep.predictors(&all));
        let mut laplace = Laplace::new(model, solver, outer, control);
        let mode =
            laplace.mode(self.starts(at), MODE)?.ok_or(Error::NoConvergence("penalised fit"))?;
        let mut derivatives = model.fourth_derivatives(&mode.predictors, &varying, control)?;
        for row in (0..model.rows).filter(|&row| mode.is_left_out(row, false)) {
            derivatives.slice_mut(s![row, WEIGHT, .., ..]).fill(0.0);
        }
        let expansion =
            laplace.expand(&mode, (-&derivatives.slice(s![.., .., .., first])).view())?;
        let (posterior, variances) = (laplace.moving(&mode).0.posterior(), &expansion.variances[0]);
        let coefficients = Array1::from(mode.u.clone());
        let rows = |order: usize, a: usize, b: usize| derivatives.slice(s![.., order, a, b]);
        // For a parameter of another predictor: its place in `varying`, and its column times `x`.
        let variable =
            |j: usize| varying.partition_point(|&slot| slot < others.columns[j - m].slot);
        let times =
            |j: usize, x: ArrayView1<'_, f64>| (&x * &others.columns[j - m].values).to_vec();

        let each = integral.penalties.each(&lambdas);
        let mut pulls = Array2::zeros((coefficients.len(), size));
        for (j, mut pull) in pulls.columns_mut().into_iter().enumerate() {
            pull.assign(&match each.get(j) {
                Some(penalty) => penalty.times(forest, coefficients.view()),
                None => design.transposed_times(&times(j, rows(SLOPE, variable(j), first))),
            });
        }
        let mut sensitivity = -posterior.solve(pulls.view());
        let moves: Vec<_> = sensitivity.columns().into_iter().map(|x| design.times(x)).collect();
        let (third, mut crosses, mut reweighted) = (rows(WEIGHT, 0, first), vec![], vec![]);
        for (j, moved) in moves.iter().enumerate() {
            let direct = (j >= m).then(|| times(j, rows(WEIGHT, variable(j), first)));
            let change =
                |row: usize| moved[row] * third[row] + direct.as_ref().map_or(0.0, |it| it[row]);
            let change = per_row(model.rows, change);
            reweighted.push(dot(&change, variances));
            crosses.push(design.cross(&change, control)?);
        }
        let directions: Vec<_> = (0..size).map(|j| (each.get(j), Some(&crosses[j]))).collect();
        let (_, mut gradient, mut hessian) =
            integral.volume(laplace.solver.integrated(), &lambdas, &directions)?;
        (0..m).for_each(|j| hessian[[j, j]] -= reweighted[j] / 2.0);

        let (adjoint, echo) = (Array1::from(expansion.adjoint), &expansion.echo[0]);
        let bend = |a, b| {
            let (weight, slope) = (rows(WEIGHT, a, b), rows(SLOPE, a, b));
            per_row(model.rows, |row| variances[row] * weight[row] / 2.0 + echo[row] * slope[row])
        };
        let with_moves = |x: &[f64]| moves.iter().map(|moved| dot(moved, x)).collect::<Array1<_>>();
        let in_eta = bend(0, 0);
        for (moved, mut line) in moves.iter().zip(hessian.rows_mut()) {
            line += &with_moves(&per_row(model.rows, |row| moved[row] * in_eta[row]));
        }
        hessian += &matmul(pulls.t(), sensitivity.view());
        let mut half = Array2::<f64>::zeros((size, size));
        for j in 0..size {
            if let Some(penalty) = each.get(j) {
                let own = penalty.value(forest, coefficients.view());
                let pull = penalty.times(forest, adjoint.view());
                gradient[j] += own / 2.0;
                hessian[[j, j]] += own / 2.0 + pull.dot(&coefficients);
                half.row_mut(j).assign(&pull.dot(&sensitivity));
                continue;
            }
            gradient[j] += times(j, rows(LOSS, variable(j), first)).iter().sum::<f64>();
            half.row_mut(j).assign(&with_moves(&times(j, ArrayView1::from(&bend(0, variable(j))))));
            for k in m..size {
                let (a, b) = (variable(j), variable(k));
                let both = Array1::from(bend(a, b)) + rows(LOSS, a, b);
                hessian[[j, k]] +=
                    Array1::from(times(j, both.view())).dot(&others.columns[k - m].values);
            }
        }
        hessian = hessian + &half + half.t();

        // The search holds each λ relative to the scale, which the first parameter may be.
        if model.scale_power != 0.0 {
            let mut chain = Array2::eye(size);
            chain.slice_mut(s![..m, m]).fill(-model.scale_power);
            gradient = gradient.dot(&chain);
            hessian = matmul(chain.t(), matmul(hessian.view(), chain.view()).view());
            sensitivity = matmul(sensitivity.view(), chain.view());
        }
        let (cross, _) = laplace.solver.factored.expect("the mode was found");
        let df = (size > m).then_some(smooths.df);
        let (value, local) =
            (-expansion.value, Local { cross: Arc::new(cross), lambdas, scale: 1.0, df });
        let found = Evaluation {
            at: at.to_vec(),
            value,
            gradient,
            hessian,
            coefficients,
            sensitivity,
            local,
            pinned: mode.pinned,
        };
        Ok(self.last.insert(found).clone())
    }
}
