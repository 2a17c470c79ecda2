//! Adaptive Gauss–Hermite quadrature over each level of one grouping (Pinheiro and Bates 1995).
//!
//! A level has `h(u) = Σ ℓ(η + mᵀu) − ½ uᵀu` with `m = Λᵀz`, the mode `û`, and the information
//! `A = LLᵀ` there. Its likelihood is `|L|⁻¹ Σ ω exp(h(û + L⁻ᵀx) + ½ xᵀx)`, over nodes `x` with
//! weights `ω`. The gradient is exact: it follows `û` and `L` as the parameters move.
//!
//! Where the levels have effects on several predictors, `u` holds them all, and each predictor has
//! its own `z`, which is zero for the others' effects.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView3, Axis, aview1, s};
use rayon::prelude::*;

use super::laplace::{Latent, at_row, pairs};
use super::solver::{ByRow, pair_of};
use super::{Model, RandomEffects, Term};
use crate::family::{Dual, Predictors};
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
    /// Where each term's effects lie among those of a level.
    places: Vec<Range<usize>>,
}

/// A level's log-likelihood, and its derivatives in `Λ` and in each row's varying predictors.
type Level = (f64, Array2<f64>, Array2<f64>);

impl<'a> Quadrature<'a> {
    pub fn new(model: &'a Model<'a>, effects: &'a RandomEffects) -> Result<Self> {
        let alone = model.penalties.is_none() && !model.restricted;
        let terms = effects.terms();
        let shared = |first: &&Term| {
            alone && terms.iter().all(|it| it.structure.is_none() && it.codes == first.codes)
        };
        let Some(term) = terms.first().filter(shared) else {
            return Err(Error::Input("quadrature needs one independent grouping".into()));
        };
        let (mut places, mut width) = (vec![], 0);
        for term in terms {
            places.push(width..width + term.width());
            width += term.width();
        }
        let (rule, count) = (gauss_hermite(model.nodes)?, model.nodes);
        let at = |node: usize, axis: usize| rule[node / count.pow(axis as u32) % count];
        let nodes = Array2::from_shape_fn((count.pow(width as u32), width), |(n, j)| at(n, j).0);
        let log_weights = (0..nodes.nrows()).map(|n| (0..width).map(|j| at(n, j).1).sum());
        let mut rows_of = vec![vec![]; term.levels];
        term.codes.iter().enumerate().for_each(|(row, &code)| rows_of[code as usize].push(row));
        Ok(Self { model, effects, log_weights: log_weights.collect(), nodes, rows_of, places })
    }

    /// A row's log density at some predictors, and its slope in each of `varying`.
    fn density<const N: usize>(
        &self,
        row: usize,
        Predictors(values): Predictors<f64>,
        varying: &[usize],
        slopes: &mut [f64],
    ) -> f64 {
        let place = |slot: usize| varying.iter().position(|&x| x == slot).unwrap_or(N);
        let at = std::array::from_fn(|slot| Dual::<N>::variable(values[slot], place(slot)));
        let density = self.model.log_density(row, &Predictors(at));
        slopes.copy_from_slice(&density.first[..varying.len()]);
        density.value
    }

    /// For each predictor with effects, its `z` on some rows.
    fn designs(&self, rows: &[usize]) -> Vec<Array2<f64>> {
        let mut z =
            vec![Array2::zeros((rows.len(), self.nodes.ncols())); self.effects.slots().len()];
        for (g, (term, place)) in self.effects.terms().iter().zip(&self.places).enumerate() {
            let mut own = z[self.effects.slot_of(g)].slice_mut(s![.., place.clone()]);
            own.indexed_iter_mut()
                .for_each(|((i, j), x)| *x = term.values[rows[i] * place.len() + j]);
        }
        z
    }

    fn level(
        &self,
        level: usize,
        lambda: &Array2<f64>,
        (mode, third, varying): (&Latent, ArrayView3<'_, f64>, &[usize]),
    ) -> Result<Level> {
        let (rows, k, count) = (&self.rows_of[level], lambda.nrows(), varying.len());
        let (z, latent) = (self.designs(rows), self.effects.slots());
        let of_rows = |x: &[f64]| Array2::from_shape_fn((rows.len(), 1), |(i, _)| x[rows[i]]);
        let m: Vec<_> = z.iter().map(|z| z.dot(lambda)).collect();
        let centre = Array1::from_iter(self.places.iter().enumerate().flat_map(|(g, place)| {
            mode.u[self.effects.range(g)][level * place.len()..][..place.len()].iter().copied()
        }));
        let mut weighted = vec![Array2::<f64>::zeros((rows.len(), k)); latent.len()];
        let mut information = Array2::<f64>::eye(k);
        for (a, weighted) in weighted.iter_mut().enumerate() {
            for (b, m) in m.iter().enumerate() {
                *weighted += &(m * &of_rows(&mode.weights[pair_of(a, b)]));
            }
            information += &m[a].t().dot(weighted);
        }
        let mut lower = Vec::from_iter(information);
        cholesky(&mut lower, k)?;
        let mut turn = Vec::from_iter(Array2::<f64>::eye(k));
        turn.chunks_mut(k).for_each(|unit| solve_transposed(&lower, unit));
        let root = Array2::from_shape_vec((k, k), turn).expect("square").reversed_axes();

        let steps = self.nodes.dot(&root.t());
        let shifts: Vec<_> = m.iter().map(|m| steps.dot(&m.t())).collect();
        let points = steps + &centre;
        let density = if count == 1 { Self::density::<1> } else { Self::density::<4> };
        let mut slopes = vec![0.0; shifts[0].len() * count];
        let mut logs = aview1(&self.log_weights).to_owned();
        for (n, slopes) in slopes.chunks_mut((rows.len() * count).max(1)).enumerate() {
            for (i, (&row, out)) in rows.iter().zip(slopes.chunks_mut(count)).enumerate() {
                let mut at = at_row(&mode.predictors, row);
                latent.iter().zip(&shifts).for_each(|(&slot, shift)| at.0[slot] += shift[[n, i]]);
                logs[n] += density(self, row, at, varying, out);
            }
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
        let of_latent = |a: usize| slopes.slice(s![.., a..;count]);
        let mut climbs = -(&points * &shares);
        m.iter().enumerate().for_each(|(a, m)| climbs += &of_latent(a).dot(m));
        // Through L, the value changes by −½ tr(S dA). At one node, S is the inverse of A.
        let bent = root.t().dot(&climbs.t().dot(&self.nodes)) + Array2::<f64>::eye(k);
        let bent = Array2::from_shape_fn((k, k), |(i, j)| bent[[i.min(j), i.max(j)]]);
        let spread = root.dot(&bent).dot(&root.t());
        let third = third.select(Axis(0), rows);
        let mut following = Array2::<f64>::zeros((rows.len(), count));
        for (a, b) in pairs(latent.len()) {
            let variances = (m[a].dot(&spread) * &m[b]).sum_axis(Axis(1)).insert_axis(Axis(1));
            let bends = third.index_axis(Axis(1), 1 + latent.len() + pair_of(a, b));
            following.scaled_add(if a == b { 0.5 } else { 1.0 }, &(&bends * &variances));
        }
        let mut pull = climbs.sum_axis(Axis(0));
        m.iter().enumerate().for_each(|(a, m)| pull += &following.column(a).dot(m));
        let adjoint = root.dot(&root.t().dot(&pull));
        for (a, m) in m.iter().enumerate() {
            following +=
                &(&third.index_axis(Axis(1), 1 + a) * &m.dot(&adjoint).insert_axis(Axis(1)));
        }

        let mut of_lambda = Array2::<f64>::zeros((k, k));
        for (a, z) in z.iter().enumerate() {
            let by_row = of_latent(a).t().dot(&points) - weighted[a].dot(&spread)
                + &following.column(a).insert_axis(Axis(1)) * &centre
                + &of_rows(&mode.scores[a]) * &adjoint;
            of_lambda += &z.t().dot(&by_row);
        }
        let direct = slopes.sum_axis(Axis(0)).into_shape_with_order(following.dim());
        Ok((value, of_lambda, following + direct.expect("one row a row")))
    }

    /// The log-likelihood; its derivative in each row of each varying predictor; and that in `θ`.
    pub fn integrate(
        &self,
        theta: &[f64],
        at: (&Latent, ArrayView3<'_, f64>, &[usize]),
        control: &Control,
    ) -> Result<(f64, ByRow, Vec<f64>)> {
        let k = self.nodes.ncols();
        let entries =
            self.effects.free.iter().map(|&(g, i, j)| [i, j].map(|x| self.places[g].start + x));
        let mut lambda = Array2::zeros((k, k));
        entries.clone().zip(theta).for_each(|(at, &value)| lambda[at] = value);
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
        Ok((total, scores, entries.map(|at| of_lambda[at]).collect()))
    }
}
