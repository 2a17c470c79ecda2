//! The Laplace approximation to a marginal likelihood, for any solver:
//!
//! `F = Σ ℓ(η̂) − ½ ûᵀQû − ½ log|A| + ½ log|Q|`, where `A = MᵀWM + Q` and `W = −∂²ℓ/∂η²`.
//!
//! Its exact gradient needs the third derivatives of `ℓ`, since `W` moves with the mode.
//!
//! A mode at the edge of the mean's range moves along the [`Walls`], but `A` leaves them out. So `F`
//! is continuous as a row comes to the edge, and has a corner there. A log density that is
//! convex near the edge would then take `|A|` to zero, so such rows are left out of `A` too.

use std::ops::Range;

use ndarray::{Array2, Array3, ArrayView3, ArrayViewMut2, Axis};
use rayon::prelude::*;

use super::Model;
use super::edge::{Contact, Walls};
use super::mode::{Point, Surface, Tolerance, maximise};
use super::solver::{ByRow, Solver, pair_of};
use crate::family::rows::PerRow;
use crate::family::{Dual, Jet, MEAN, Predictors};
use crate::runtime::Control;
use crate::{Error, Result};

pub(super) const BLOCK: usize = 1024;

/// The rows at some latent effects.
#[derive(Clone, Default)]
pub(crate) struct Latent {
    pub u: Vec<f64>,
    /// All the family's predictors, the latent effects included.
    pub predictors: Vec<Vec<f64>>,
    pub scores: ByRow,
    pub weights: ByRow,
    pub pinned: Vec<Pinned>,
    /// The log-likelihood less the penalty.
    value: f64,
    gradient: Vec<f64>,
}

/// A row beyond a wall, and its own information at the wall.
#[derive(Clone)]
pub(crate) struct Pinned {
    pub row: usize,
    pub wall: f64,
    contact: Contact,
    weight: f64,
    /// See [`Walls::information`].
    pub information: f64,
}

impl Latent {
    /// Whether a row adds nothing to `A`, however the parameters move.
    pub fn is_left_out(&self, row: usize, concave_only: bool) -> bool {
        (concave_only || !self.pinned.is_empty()) && self.weights[0][row] == 0.0
    }
}

impl Point for Latent {
    fn value(&self) -> f64 {
        self.value
    }

    fn gradient(&self) -> &[f64] {
        &self.gradient
    }
}

#[inline(always)]
pub(super) fn at_row(predictors: &[Vec<f64>], row: usize) -> Predictors<f64> {
    Predictors(std::array::from_fn(|slot| PerRow(&predictors[slot]).at(row)))
}

pub(super) fn pairs(count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..count).flat_map(|a| (0..=a).rev().map(move |b| (a, b)))
}

impl Model<'_> {
    /// The log-likelihood, with each row's slope and negated curvature along a direction in which
    /// the predictors in `slots` move together.
    pub(super) fn slopes(
        &self,
        predictors: &[Vec<f64>],
        slots: [usize; 2],
        control: &Control,
    ) -> Result<(f64, Vec<f64>, Vec<f64>)> {
        let (mut scores, mut weights) = (vec![0.0; self.rows], vec![0.0; self.rows]);
        let blocks = scores.par_chunks_mut(BLOCK).zip(weights.par_chunks_mut(BLOCK)).enumerate();
        let sums = blocks.with_min_len(2).map(|(block, (scores, weights))| {
            let mut sum = 0.0;
            for (row, (score, weight)) in (block * BLOCK..).zip(scores.iter_mut().zip(weights)) {
                let values = at_row(predictors, row);
                let mut at = values.varying([slots[0]]);
                at.0[slots[1]] = Jet::variable(values.0[slots[1]], 0);
                let density = self.log_density(row, &at);
                (*score, *weight) = (density.first[0], -density.second(0, 0));
                sum += density.value;
            }
            control.check().map(|()| sum)
        });
        Ok((sums.collect::<Result<Vec<f64>>>()?.iter().sum(), scores, weights))
    }

    /// One row of [`Laplace::third_derivatives`].
    fn differentiate<const N: usize>(
        &self,
        row: usize,
        values: Predictors<f64>,
        (latent, varying): (&[usize], &[usize]),
        mut out: ArrayViewMut2<'_, f64>,
    ) {
        let place = |slot: usize| varying.iter().position(|&x| x == slot).unwrap_or(N);
        let inner: [_; 5] = std::array::from_fn(|x| Dual::<N>::variable(values.0[x], place(x)));
        let second = |a: usize, b: usize| 1 + latent.len() + pair_of(a, b);
        for (a, b) in pairs(latent.len()) {
            let moves = |slot: usize| slot == latent[a] || slot == latent[b];
            let at = std::array::from_fn(|x| Jet::variable(inner[x], usize::from(!moves(x))));
            let density: Jet<Dual<N>, 1> = self.log_density(row, &Predictors(at));
            for k in 0..varying.len() {
                let bend = density.second(0, 0).first[k];
                if a == b {
                    (out[[0, k]], out[[1 + a, k]]) =
                        (density.value.first[k], density.first[0].first[k]);
                }
                let own =
                    if a == b { 0.0 } else { out[[second(a, a), k]] + out[[second(b, b), k]] };
                out[[second(a, b), k]] = if a == b { bend } else { (bend - own) / 2.0 };
            }
        }
    }
}

/// `F` at a mode, and what its gradient is made of.
pub(crate) struct Expansion {
    pub value: f64,
    /// The diagonal of `M A⁻¹ Mᵀ`.
    pub variances: ByRow,
    /// The adjoint `A⁻¹ ∂(−½ log|A|)/∂u`, which stands in for the mode's derivative in every
    /// parameter, and `M` times it.
    pub adjoint: Vec<f64>,
    pub echo: ByRow,
    /// What the walls add to some rows' derivatives in the mean's predictor.
    pushes: Vec<(usize, f64)>,
}

#[derive(Clone)]
pub(super) struct Laplace<'a, S> {
    pub model: &'a Model<'a>,
    pub solver: S,
    /// The family's predictors without the latent effects.
    pub outer: Vec<Vec<f64>>,
    pub control: &'a Control,
    /// Whether a row's negative information on the mean counts as zero in `A` away from the edge too.
    pub concave_only: bool,
    walls: Option<Walls<'a>>,
    /// The factor and the weights that the mode moves by, where they are not those of `A`.
    moving: Option<(S, ByRow)>,
}

impl<S: Solver + Clone> Surface for Laplace<'_, S> {
    type Point = Latent;

    fn moved(&self, from: &Latent, step: &[f64], length: f64) -> Result<Latent> {
        self.at(from.u.iter().zip(step).map(|(u, step)| u + length * step).collect())
    }

    fn step(&mut self, at: &Latent, damping: f64) -> Result<Option<Vec<f64>>> {
        let positive = if damping == 0.0 {
            self.solver.factor(&at.weights)?
        } else {
            let mut damped = at.weights.clone();
            for (a, b) in pairs(at.scores.len()) {
                for side in [a, b].into_iter().skip(usize::from(a == b)) {
                    let rows =
                        damped[pair_of(side, side)].iter_mut().zip(&at.weights[pair_of(a, b)]);
                    rows.for_each(|(sum, weight)| *sum += damping * weight.abs());
                }
            }
            self.solver.factor(&damped)?
        };
        Ok(positive.then(|| self.solver.solve(&at.gradient)))
    }

    fn tightened(&mut self, at: &Latent) -> Result<Option<Latent>> {
        let firmer = self.walls.filter(|_| !at.pinned.is_empty()).and_then(|it| it.firmer());
        let Some(walls) = firmer else { return Ok(None) };
        self.walls = Some(walls);
        self.at(at.u.clone()).map(Some)
    }
}

impl<'a, S: Solver + Clone> Laplace<'a, S> {
    pub fn new(
        model: &'a Model<'a>,
        solver: S,
        outer: Vec<Vec<f64>>,
        control: &'a Control,
    ) -> Self {
        Self { model, solver, outer, control, concave_only: false, walls: None, moving: None }
    }

    /// The factor and the weights that `mode`, the last one found, moves by.
    pub fn moving<'b>(&'b self, mode: &'b Latent) -> (&'b S, &'b ByRow) {
        self.moving.as_ref().map_or((&self.solver, &mode.weights), |(it, weights)| (it, weights))
    }

    pub fn at(&self, u: Vec<f64>) -> Result<Latent> {
        let slots = self.solver.slots();
        let mut predictors: Vec<Vec<f64>> = (self.outer.iter().enumerate())
            .map(|(slot, outer)| if slots.contains(&slot) { vec![] } else { outer.clone() })
            .collect();
        for (&slot, mut values) in slots.iter().zip(self.solver.times(&u)) {
            match self.outer[slot][..] {
                [0.0] => {}
                [one] => values.iter_mut().for_each(|x| *x += one),
                ref each => values.iter_mut().zip(each).for_each(|(x, outer)| *x += outer),
            }
            predictors[slot] = values;
        }
        let mut gaps = vec![];
        if let Some(walls) = &self.walls {
            let means = &mut predictors[MEAN];
            for row in walls.touched(means) {
                let wall = walls.confine(row, means[row]);
                gaps.push((walls, row, std::mem::replace(&mut means[row], wall) - wall));
            }
        }
        let (mut loglik, mut scores) = (0.0, vec![]);
        let mut weights = vec![vec![]; pair_of(0, slots.len())];
        for (a, b) in pairs(slots.len()) {
            let (sum, own, mut bend) =
                self.model.slopes(&predictors, [slots[a], slots[b]], self.control)?;
            if a == b {
                loglik = sum;
                scores.push(own);
            } else {
                // The mixed derivative follows from that along both at once.
                let apart = weights[pair_of(a, a)].iter().zip(&weights[pair_of(b, b)]);
                bend.iter_mut().zip(apart).for_each(|(x, (a, b))| *x = (*x - a - b) / 2.0);
            }
            weights[pair_of(a, b)] = bend;
        }
        let mut pinned = vec![];
        for (walls, row, gap) in gaps {
            let (slope, weight) = (scores[0][row], weights[0][row]);
            let (contact, information) =
                (walls.contact(gap, slope, weight), walls.information(row, slope, weight));
            loglik += contact.value;
            (scores[0][row], weights[0][row]) = (slope + contact.slope, contact.weight);
            (1..slots.len()).for_each(|a| scores[a][row] -= gap * weights[pair_of(a, 0)][row]);
            pinned.push(Pinned { row, wall: predictors[MEAN][row], contact, weight, information });
        }
        let ((penalty, pull), mut gradient) =
            (self.solver.penalise(&u), self.solver.gather(&scores));
        gradient.iter_mut().zip(pull).for_each(|(slope, pull)| *slope -= pull);
        Ok(Latent {
            u,
            predictors,
            scores,
            weights,
            pinned,
            value: loglik - penalty / 2.0,
            gradient,
        })
    }

    /// The mode, from the first of `starts` that leads to one. It leaves `A` factorised there.
    pub fn mode(
        &mut self,
        starts: impl IntoIterator<Item = Vec<f64>>,
        tolerance: Tolerance,
    ) -> Result<Option<Latent>> {
        for start in starts {
            (self.walls, self.moving) = (Walls::of(self.model), None);
            let point = self.at(start)?;
            let mut mode = maximise(self, point, tolerance)?;
            if mode.converged && mode.concave && self.leave_out_walls(&mut mode.point)? {
                return Ok(Some(mode.point));
            }
        }
        Ok(None)
    }

    /// Factorises `A` with the pinned rows' own weights. Where those bound no direction, as in a
    /// level of zeros, their slopes do.
    fn leave_out_walls(&mut self, mode: &mut Latent) -> Result<bool> {
        let convex = self.concave_only && mode.weights[0].iter().any(|&weight| weight < 0.0);
        if mode.pinned.is_empty() && !convex {
            return Ok(true);
        }
        self.moving = Some((self.solver.clone(), mode.weights.clone()));
        for share in [1e-7, 1.0] {
            for it in &mode.pinned {
                mode.weights[0][it.row] = it.weight + share * (it.information - it.weight);
            }
            mode.weights[0].iter_mut().for_each(|weight| *weight = weight.max(0.0));
            if self.solver.factor(&mode.weights)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Gives `mode` and the factor the information that standard errors rest on, as if no wall
    /// were there.
    pub fn release(&mut self, mode: &mut Latent) -> Result<()> {
        if !mode.pinned.is_empty() {
            mode.pinned.iter().for_each(|it| mode.weights[0][it.row] = it.information);
            self.moving = None;
            self.solver.factor(&mode.weights)?;
        }
        Ok(())
    }

    /// Indexed by row; by `ℓ`, its slope in each latent predictor and its curvature in each pair
    /// of them; and by the predictor in `varying` that those are differentiated in. The latent
    /// predictors lead `varying`.
    pub fn third_derivatives(&self, mode: &Latent, varying: &[usize]) -> Result<Array3<f64>> {
        let (model, control, latent) = (self.model, self.control, self.solver.slots());
        let differentiate = match varying.len() {
            1 => Model::differentiate::<1>,
            2 => Model::differentiate::<2>,
            3 | 4 => Model::differentiate::<4>,
            _ => return Err(Error::Input("a model can have four predictors at most".into())),
        };
        let (entries, concave_only) = (1 + latent.len() + mode.weights.len(), self.concave_only);
        let mut out = Array3::zeros((model.rows, entries, varying.len()));
        let blocks = out.axis_chunks_iter_mut(Axis(0), BLOCK).into_par_iter().enumerate();
        blocks.try_for_each(|(block, mut out)| {
            for (row, mut out) in (block * BLOCK..).zip(out.outer_iter_mut()) {
                let at = at_row(&mode.predictors, row);
                differentiate(model, row, at, (latent, varying), out.view_mut());
                if mode.is_left_out(row, concave_only) {
                    out.row_mut(1 + latent.len()).fill(0.0);
                }
            }
            control.check()
        })?;
        Ok(out)
    }

    /// `F` at the mode that was found last.
    pub fn expand(&mut self, mode: &Latent, third: ArrayView3<'_, f64>) -> Result<Expansion> {
        let (log_det, variances) = self.solver.integrate()?;
        let count = mode.scores.len();
        let pull = reweighting(&variances, third, count, 0..count);
        let pull: ByRow = pull.outer_iter().map(|x| x.to_vec()).collect();
        let adjoint = self.moving(mode).0.solve(&self.solver.gather(&pull));
        let echo = self.solver.times(&adjoint);
        let push = |it: &Pinned| {
            (it.row, it.contact.slope - echo[0][it.row] * (it.contact.weight - it.weight))
        };
        let pushes = mode.pinned.iter().map(push).collect();
        Ok(Expansion { value: mode.value - log_det / 2.0, variances, adjoint, echo, pushes })
    }
}

/// The derivative of `−½ log|A|` in each row of some varying predictors, at a fixed mode.
fn reweighting(
    variances: &[Vec<f64>],
    third: ArrayView3<'_, f64>,
    latent: usize,
    varying: Range<usize>,
) -> Array2<f64> {
    let mut out = Array2::zeros((varying.len(), third.dim().0));
    for (k, mut out) in varying.zip(out.outer_iter_mut()) {
        for (a, b) in pairs(latent) {
            let (share, entry) = (if a == b { 0.5 } else { 1.0 }, 1 + latent + pair_of(a, b));
            let slopes = third.slice(ndarray::s![.., entry, k]);
            let rows = out.iter_mut().zip(&variances[pair_of(a, b)]).zip(slopes);
            rows.for_each(|((out, variance), slope)| *out += share * variance * slope);
        }
    }
    out
}

impl Expansion {
    /// The derivative of `F` in each row of each varying predictor, with the mode following.
    pub fn scores(&self, third: ArrayView3<'_, f64>) -> ByRow {
        let mut out = reweighting(&self.variances, third, self.echo.len(), 0..third.dim().2);
        out += &third.index_axis(Axis(1), 0).t();
        for (a, echo) in self.echo.iter().enumerate() {
            out += &(&third.index_axis(Axis(1), 1 + a).t() * &ndarray::aview1(echo));
        }
        self.pushes.iter().for_each(|&(row, push)| out[[0, row]] += push);
        out.outer_iter().map(|x| x.to_vec()).collect()
    }
}
