//! Block elimination over a forest, from the tips to the roots.
//!
//! Read as a Gaussian, each node is `K × its parent` plus an independent innovation of covariance
//! `E`. Solves, draws, variances and traces all follow from that, in one or two passes.

use std::sync::Arc;

use ndarray::{Array2, ArrayView2};

use super::penalties::Penalty;
use super::small::{Small, transpose};
use super::{Forest, Traces};
use crate::linalg::dot;
use crate::linalg::small::{add_scaled, cholesky, log_determinant, solve_transposed};
use crate::runtime::Control;
use crate::{Error, Result};

/// The squares in a node's record, which ends with its log determinant. `R` has `RᵀR = E`.
const ROOT: usize = 0;
const INNOVATION: usize = 1;
/// `K`. Until the node is eliminated, the precision from below it.
const FOLLOW: usize = 2;
/// `I − K`, computed apart because it is tiny on a short branch.
const DEPART: usize = 3;
const SQUARES: usize = 4;

/// Write the inverse of the Cholesky factor of `a`, which is overwritten. Returns ln |a|.
fn inverse_root(a: &mut [f64], out: &mut [f64], k: usize) -> Option<f64> {
    cholesky(a, k).ok()?;
    for i in 0..k {
        out[i * k + i] = 1.0;
        solve_transposed(a, &mut out[i * k..][..k]);
    }
    Some(log_determinant(a, k))
}

/// The first `N` runs of `size` entries.
fn split<const N: usize>(entries: &mut [f64], size: usize) -> [&mut [f64]; N] {
    let mut runs = entries.chunks_mut(size);
    [(); N].map(|()| runs.next().expect("enough entries"))
}

/// A symmetric matrix on the forest: a penalty, blocks on the nodes, or their sum.
pub(crate) type Form<'a> = (Option<&'a Penalty>, Option<&'a [f64]>);

/// The factors of `blocks + penalty`.
#[derive(Debug, Clone)]
pub(crate) struct Elimination {
    forest: Arc<Forest>,
    k: usize,
    records: Vec<f64>,
    pub log_determinant: f64,
}

impl Elimination {
    pub fn new(
        forest: &Arc<Forest>,
        penalty: &Penalty,
        blocks: &[f64],
        control: &Control,
    ) -> Result<Self> {
        let k = penalty.ridge.len();
        let (area, last) = (k * k, SQUARES * k * k);
        let mut records = vec![0.0; if k > 0 { forest.nodes() * (last + 1) } else { 0 }];
        forest.upwards(&mut records, area, |node, own, parent, pivot| {
            let (squares, log_determinant) = own.split_at_mut(last);
            let [root, innovation, below, depart] = split(squares, area);
            let stiffness = |channel: usize| penalty.branch[channel] * forest.stiffness[node];
            add_scaled(below, 1.0, &blocks[node * area..]);
            for channel in 0..k {
                // Where no branch ties an ancestor to anything, any precision serves.
                let loose = f64::from(penalty.branch[channel] == 0.0);
                below[channel * (k + 1)] +=
                    if forest.is_level[node] { penalty.ridge[channel] } else { loose };
            }
            pivot.copy_from_slice(below);
            (0..k).for_each(|channel| pivot[channel * (k + 1)] += stiffness(channel));
            let found = control.check().ok().and_then(|()| inverse_root(pivot, root, k));
            log_determinant[0] = found.unwrap_or(f64::NAN);
            if found.is_none() {
                return;
            }
            Small::square(root, k).t().add_times(root, k, innovation);
            let Some(parent) = parent else { return };
            Small::square(innovation, k).add_times(below, k, depart);
            let (follow, up, stiffnesses) = (below, &mut parent[FOLLOW * area..], &mut pivot[..k]);
            stiffnesses.iter_mut().enumerate().for_each(|(i, x)| *x = stiffness(i));
            for (i, &own) in stiffnesses.iter().enumerate() {
                for (j, &other) in stiffnesses.iter().enumerate() {
                    follow[i * k + j] = innovation[i * k + j] * other;
                    // Of the two equal forms, that with the slacker branch loses fewer digits.
                    up[i * k + j] += if own <= other {
                        own * depart[i * k + j]
                    } else {
                        other * depart[j * k + i]
                    };
                }
            }
        });
        control.check()?;
        let each = || records.iter().skip(last).step_by(last + 1);
        if let Some(row) = each().position(|x| x.is_nan()) {
            return Err(Error::NotPositiveDefinite { row });
        }
        let log_determinant = each().sum();
        Ok(Self { forest: Arc::clone(forest), k, records, log_determinant })
    }

    #[inline(always)]
    fn entries(&self, node: usize, square: usize) -> &[f64] {
        let area = self.k * self.k;
        &self.records[node * (SQUARES * area + 1) + square * area..][..area]
    }

    #[inline(always)]
    fn at(&self, node: usize, square: usize) -> Small<'_> {
        Small::square(self.entries(node, square), self.k)
    }

    /// From the roots down, with the innovations `factorᵀ x[node]`.
    fn descend(&self, factor: usize, x: &mut [f64], width: usize) {
        self.forest.downwards(x, self.k * width, |node, own, parent, scratch| {
            self.at(node, factor).t().times(own, width, scratch);
            if let Some(parent) = parent {
                self.at(node, FOLLOW).add_times(parent, width, scratch);
            }
            own.copy_from_slice(scratch);
        });
    }

    /// In place, for `width` columns stored row by row.
    pub fn solve(&self, x: &mut [f64], width: usize) {
        self.forest.upwards(x, 0, |node, own, parent, _| {
            if let Some(parent) = parent {
                self.at(node, FOLLOW).t().add_times(own, width, parent);
            }
        });
        self.descend(INNOVATION, x, width);
    }

    /// Give columns of white noise the inverse as their covariance.
    pub fn colour(&self, noise: &mut [f64], width: usize) {
        self.descend(ROOT, noise, width);
    }

    /// Each node's block of the inverse `P`, one below the other.
    pub fn variances(&self) -> Array2<f64> {
        let k = self.k;
        let mut out = Array2::zeros((self.forest.nodes() * k, k));
        let records = out.as_slice_mut().expect("row by row");
        self.forest.downwards(records, 2 * k * k, |node, own, parent, scratch| {
            own.copy_from_slice(self.entries(node, INNOVATION));
            if let Some(parent) = parent {
                let [half, turned] = split(scratch, k * k);
                self.at(node, FOLLOW).times(parent, k, half);
                transpose(half, k, turned);
                self.at(node, FOLLOW).add_times(turned, k, own);
            }
        });
        out
    }

    /// `tr(P A)` for each form, and the lower triangle of `tr(P A P B)` for the pairs.
    ///
    /// These are the mean of `xᵀAx`, and half its covariance with `xᵀBx`. Both split into one
    /// part for each node's innovation.
    pub fn traces(&self, forms: &[Form<'_>], control: &Control) -> Result<Traces> {
        let (forest, k, m) = (&*self.forest, self.k, forms.len());
        let mut total = Traces::zeros(m);
        if k == 0 || m == 0 {
            return Ok(total);
        }
        let (variances, area) = (self.variances(), k * k);
        let variances = variances.as_slice().expect("row by row");
        // A record holds what each form has below the node, and then the node's traces.
        let size = m * (area + 1 + m);
        let mut records = vec![0.0; forest.nodes() * size];
        forest.upwards(&mut records, (4 + 2 * m) * area, |node, own, mut parent, scratch| {
            let (belows, sums) = own.split_at_mut(m * area);
            let (singles, pairs) = sums.split_at_mut(m);
            let (kept, scratch) = scratch.split_at_mut(2 * m * area);
            let [carried, pulled, left, square] = split(scratch, area);
            let (innovation, above) = (self.at(node, INNOVATION), forest.parents[node]);
            for (a, (&(penalty, blocks), below)) in
                forms.iter().zip(belows.chunks_mut(area)).enumerate()
            {
                if control.check().is_err() {
                    return;
                }
                let stiffness =
                    |i: usize| penalty.map_or(0.0, |it| it.branch[i] * forest.stiffness[node]);
                if let Some(blocks) = blocks {
                    add_scaled(below, 1.0, &blocks[node * area..]);
                }
                if let Some(penalty) = penalty.filter(|_| forest.is_level[node]) {
                    (0..k).for_each(|i| below[i * (k + 1)] += penalty.ridge[i]);
                }
                let [turned, right] = split(&mut kept[2 * a * area..], area);
                if let (Some(parent), Some(above)) = (&mut parent, above) {
                    let up = &mut parent[a * area..];
                    Small::square(below, k).times(self.entries(node, FOLLOW), k, carried);
                    self.at(node, FOLLOW).t().add_times(carried, k, up);
                    let rows = pulled.chunks_mut(k).zip(self.entries(node, DEPART).chunks(k));
                    for (i, (pulled, depart)) in rows.enumerate() {
                        Small::square(&[stiffness(i)], 1).times(depart, k, pulled);
                    }
                    self.at(node, DEPART).t().add_times(pulled, k, up);
                    add_scaled(carried, -1.0, pulled);
                    innovation.times(carried, k, left);
                    Small::square(carried, k).times(&variances[above * area..], k, right);
                }
                (0..k).for_each(|i| below[i * (k + 1)] += stiffness(i));
                innovation.times(below, k, square);
                transpose(square, k, turned);
                singles[a] = square.iter().step_by(k + 1).sum();
                for (b, other) in kept.chunks(2 * area).take(a + 1).enumerate() {
                    let linked = above.map_or(0.0, |_| dot(left, &other[area..]));
                    pairs[a * m + b] = dot(square, other) + 2.0 * linked;
                }
            }
        });
        for record in records.chunks(size) {
            let (singles, pairs) = record[m * area..].split_at(m);
            total.singles += &ndarray::aview1(singles);
            total.pairs += &ArrayView2::from_shape((m, m), pairs).expect("a square");
        }
        control.check().map(|()| total)
    }
}
