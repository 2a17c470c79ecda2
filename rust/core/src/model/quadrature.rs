//! Adaptive Gauss–Hermite quadrature over each level of one grouping (Pinheiro and Bates 1995).
//!
//! A level has `h(u) = Σ ℓ(η + mᵀu) − ½ uᵀu` with `m = Λᵀz`, the mode `û`, and the information
//! `A = LLᵀ` there. Its likelihood is `|L|⁻¹ Σ ω exp(h(û + L⁻ᵀx) + ½ xᵀx)`, over nodes `x` with
//! weights `ω`. The gradient is exact: it follows `û` and `L` as the parameters move.

use ndarray::{Array1, Array2, ArrayView3, Axis, aview1};
use rayon::prelude::*;

use super::laplace::{Latent, at_row};
use super::solver::ByRow;
use super::{Model, RandomEffects};
use crate::family::{Dual, MEAN, Predictors};
use crate::linalg::small::{cholesky, solve_transposed};
use crate::linalg::symmetric_eigenvalues;
use crate::runtime::Control;
use crate::{Error, Result};

/// Nodes on the standard normal, and the logs of their weights over its density's shape.
fn gauss_hermite(count: usize) -> Result<Vec<(f64, f64)>> {
    let beside = |(i, j): (usize, usize)| f64::from(i.abs_diff(j) == 1) * (i.max(j) as f64).sqrt();
    let nodes = symmetric_eigenvalues(Array2::from_shape_fn((count, count), beside).view())?;
    // From the orthonormal polynomials, which keeps the digits of the smallest weights.
    let weighted = |&x: &f64| {
        let (mut earlier, mut value, mut squares) = (0.0, 1.0, 1.0);
        for degree in (1..count).map(|degree| degree as f64) {
            let next = (x * value - (degree - 1.0).sqrt() * earlier) / degree.sqrt();
            (earlier, value, squares) = (value, next, squares + next * next);
        }
        (x, x * x / 2.0 - f64::ln(squares))
    };
    Ok(nodes.iter().map(weighted).collect())
}

pub(super) struct Quadrature<'a> {
    model: &'a Model<'a>,
    effects: &'a RandomEffects,
    /// One node a row.
    nodes: Array2<f64>,
    log_weights: Vec<f64>,
    rows_of: Vec<Vec<usize>>,
}

/// A level's log-likelihood, and its derivatives in `Λ` and in each row's varying predictors.
type Level = (f64, Array2<f64>, Array2<f64>);

impl<'a> Quadrature<'a> {
    pub fn new(model: &'a Model<'a>, effects: &'a RandomEffects) -> Result<Self> {
        let alone = model.penalties.is_none() && !model.restricted;
        let term = match effects.terms() {
            [term] if alone && term.structure.is_none() && term.slot == MEAN => term,
            _ => return Err(Error::Input("quadrature needs one independent grouping".into())),
        };
        let (rule, count, width) = (gauss_hermite(model.nodes)?, model.nodes, term.width());
        let at = |node: usize, axis: usize| rule[node / count.pow(axis as u32) % count];
        let nodes = Array2::from_shape_fn((count.pow(width as u32), width), |(n, j)| at(n, j).0);
        let log_weights = (0..nodes.nrows()).map(|n| (0..width).map(|j| at(n, j).1).sum());
        let mut rows_of = vec![vec![]; term.levels];
        term.codes.iter().enumerate().for_each(|(row, &code)| rows_of[code as usize].push(row));
        Ok(Self { model, effects, log_weights: log_weights.collect(), nodes, rows_of })
    }

    /// A row's log density with its mean's predictor shifted, and its slope in each of `varying`.
    fn density<const N: usize>(
        &self,
        (row, shift): (usize, f64),
        mode: &Latent,
        varying: &[usize],
        slopes: &mut [f64],
    ) -> f64 {
        let mut values = at_row(&mode.predictors, row).0;
        values[MEAN] += shift;
        let place = |slot: usize| varying.iter().position(|&x| x == slot).unwrap_or(N);
        let at = std::array::from_fn(|slot| Dual::<N>::variable(values[slot], place(slot)));
        let density = self.model.log_density(row, &Predictors(at));
        slopes.copy_from_slice(&density.first[..varying.len()]);
        density.value
    }

    fn level(
        &self,
        level: usize,
        lambda: &Array2<f64>,
        (mode, third, varying): (&Latent, ArrayView3<'_, f64>, &[usize]),
    ) -> Result<Level> {
        let (rows, k, count) = (&self.rows_of[level], lambda.nrows(), varying.len());
        let values = &self.effects.terms()[0].values;
        let z = Array2::from_shape_fn((rows.len(), k), |(i, j)| values[rows[i] * k + j]);
        let of_rows = |x: &[f64]| Array1::from_iter(rows.iter().map(|&row| x[row]));
        let (m, centre) = (z.dot(lambda), aview1(&mode.u[level * k..][..k]));
        let weighted = &m * &of_rows(&mode.weights[0]).insert_axis(Axis(1));
        let mut lower = Vec::from_iter(m.t().dot(&weighted) + Array2::<f64>::eye(k));
        cholesky(&mut lower, k)?;
        let mut turn = Vec::from_iter(Array2::<f64>::eye(k));
        turn.chunks_mut(k).for_each(|unit| solve_transposed(&lower, unit));
        let root = Array2::from_shape_vec((k, k), turn).expect("square").reversed_axes();

        let steps = self.nodes.dot(&root.t());
        let (shifts, points) = (steps.dot(&m.t()), steps + centre);
        let density = if count == 1 { Self::density::<1> } else { Self::density::<4> };
        let mut slopes = vec![0.0; shifts.len() * count];
        let mut logs = aview1(&self.log_weights).to_owned();
        for (n, slopes) in slopes.chunks_mut((rows.len() * count).max(1)).enumerate() {
            let each = rows.iter().copied().zip(shifts.row(n).into_iter().copied());
            let each = each.zip(slopes.chunks_mut(count));
            logs[n] += each.map(|(at, out)| density(self, at, mode, varying, out)).sum::<f64>();
            if !(logs[n].is_finite() && slopes.iter().all(|x| x.is_finite())) {
                // The node lies outside the family's range.
                logs[n] = f64::NEG_INFINITY;
                slopes.fill(0.0);
            }
        }
        logs -= &(points.pow2().sum_axis(Axis(1)) / 2.0);
        let top = logs.fold(f64::NEG_INFINITY, |a, &b| a.max(b));
        let mut shares = (logs - top).exp();
        let value = top + shares.sum().ln() + root.diag().ln().sum();
        shares /= shares.sum();

        let slopes = Array2::from_shape_vec((shares.len(), rows.len() * count), slopes);
        let shares = shares.insert_axis(Axis(1));
        let slopes = slopes.expect("one row a node") * &shares;
        let of_mean = slopes.slice(ndarray::s![.., ..;count]);
        let climbs = of_mean.dot(&m) - &points * &shares;
        // Through L, the value changes by −½ tr(S dA). At one node, S is the inverse of A.
        let bent = root.t().dot(&climbs.t().dot(&self.nodes)) + Array2::<f64>::eye(k);
        let bent = Array2::from_shape_fn((k, k), |(i, j)| bent[[i.min(j), i.max(j)]]);
        let spread = root.dot(&bent).dot(&root.t());
        let third = third.select(Axis(0), rows);
        let halves = (m.dot(&spread) * &m).sum_axis(Axis(1)).insert_axis(Axis(1)) / 2.0;
        let mut following = &third.index_axis(Axis(1), 2) * &halves;
        let pull = climbs.sum_axis(Axis(0)) + following.column(0).dot(&m);
        let adjoint = root.dot(&root.t().dot(&pull));
        following += &(&third.index_axis(Axis(1), 1) * &m.dot(&adjoint).insert_axis(Axis(1)));

        let by_row = of_mean.t().dot(&points) - weighted.dot(&spread)
            + &following.column(0).insert_axis(Axis(1)) * &centre
            + &of_rows(&mode.scores[0]).insert_axis(Axis(1)) * &adjoint;
        let direct = slopes.sum_axis(Axis(0)).into_shape_with_order(following.dim());
        Ok((value, z.t().dot(&by_row), following + direct.expect("one row a row")))
    }

    /// The log-likelihood; its derivative in each row of each varying predictor; and that in `θ`.
    pub fn integrate(
        &self,
        theta: &[f64],
        at: (&Latent, ArrayView3<'_, f64>, &[usize]),
        control: &Control,
    ) -> Result<(f64, ByRow, Vec<f64>)> {
        let k = self.effects.terms()[0].width();
        let lambda = Array2::from_shape_vec((k, k), self.effects.lambda(theta).0).expect("square");
        let seen: Vec<usize> =
            (0..self.rows_of.len()).filter(|&level| !self.rows_of[level].is_empty()).collect();
        let levels = seen.par_iter().with_min_len(16).map(|&level| {
            control.check()?;
            self.level(level, &lambda, at)
        });
        let (mut total, mut of_lambda) = (0.0, Array2::<f64>::zeros((k, k)));
        let mut scores = vec![vec![0.0; self.model.rows]; at.2.len()];
        for (level, (value, own, by_row)) in seen.iter().zip(levels.collect::<Result<Vec<_>>>()?) {
            total += value;
            of_lambda += &own;
            by_row.indexed_iter().for_each(|((i, j), &x)| scores[j][self.rows_of[*level][i]] = x);
        }
        Ok((total, scores, self.effects.entries(&Vec::from_iter(of_lambda))))
    }
}
