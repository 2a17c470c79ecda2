//! Block elimination over a forest, from the tips to the roots.
//!
//! Read as a Gaussian, each node is `K × its parent` plus an independent innovation of covariance
//! `E`. Solves, draws, variances and traces all follow from that, in one or two passes.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use ndarray::{Array1, Array2, ArrayView2};

use super::penalties::{Forest, Penalty};
use crate::runtime::Control;
use crate::{Error, Result};

/// Matrices of one shape, each stored row by row.
#[derive(Debug, Clone)]
struct Stack {
    values: Vec<f64>,
    rows: usize,
    columns: usize,
}

impl Stack {
    fn zeros(count: usize, k: usize) -> Self {
        Self { values: vec![0.0; count * k * k], rows: k, columns: k }
    }

    fn of(stacked: ArrayView2<'_, f64>, rows: usize) -> Self {
        let values = stacked.as_standard_layout().into_owned().into_raw_vec_and_offset().0;
        Self { values, rows, columns: stacked.ncols() }
    }

    fn into_array(self, rows: usize) -> Array2<f64> {
        Array2::from_shape_vec((rows, self.columns), self.values).expect("whole matrices")
    }

    fn entries(&self, i: usize) -> &[f64] {
        &self.values[i * self.rows * self.columns..][..self.rows * self.columns]
    }

    fn entries_mut(&mut self, i: usize) -> &mut [f64] {
        &mut self.values[i * self.rows * self.columns..][..self.rows * self.columns]
    }

    fn at(&self, i: usize) -> MatRef<'_, f64> {
        MatRef::from_row_major_slice(self.entries(i), self.rows, self.columns)
    }

    fn product(&mut self, i: usize, accumulate: Accum, a: MatRef<'_, f64>, b: MatRef<'_, f64>) {
        let (rows, columns) = (self.rows, self.columns);
        let out = self.entries_mut(i);
        if a.shape() == (1, 1) {
            for (j, out) in out.iter_mut().enumerate() {
                *out = a[(0, 0)] * b[(0, j)] + if accumulate == Accum::Add { *out } else { 0.0 };
            }
            return;
        }
        // The transposed product is stored column by column, which faer's small kernels prefer.
        let out = MatMut::from_column_major_slice_mut(out, columns, rows);
        matmul(out, accumulate, b.transpose(), a.transpose(), 1.0, Par::Seq);
    }

    fn set(&mut self, i: usize, a: MatRef<'_, f64>, b: MatRef<'_, f64>) {
        self.product(i, Accum::Replace, a, b);
    }

    fn add(&mut self, i: usize, a: MatRef<'_, f64>, b: MatRef<'_, f64>) {
        self.product(i, Accum::Add, a, b);
    }

    /// Add `matrix` times one member to another. `scratch` has the shape of a member.
    fn pass(&mut self, from: usize, to: usize, matrix: MatRef<'_, f64>, scratch: &mut Self) {
        scratch.entries_mut(0).copy_from_slice(self.entries(from));
        self.add(to, matrix, scratch.at(0));
    }

    fn scratch(&self) -> Self {
        Self { values: vec![0.0; self.rows * self.columns], ..*self }
    }
}

/// Write the inverse of the Cholesky factor of `a`, which is overwritten. Returns ln |a|.
fn inverse_root(a: &mut [f64], out: &mut [f64], k: usize) -> Option<f64> {
    let mut log_determinant = 0.0;
    for i in 0..k {
        let (done, rest) = out.split_at_mut(i * k);
        let (above, own) = a.split_at_mut(i * k);
        let row = &mut rest[..k];
        row[i] = 1.0;
        for j in 0..i {
            let known: f64 = own[..j].iter().zip(&above[j * k..]).map(|(x, y)| x * y).sum();
            own[j] = (own[j] - known) * done[j * k + j];
            row[..=j].iter_mut().zip(&done[j * k..]).for_each(|(x, y)| *x -= own[j] * y);
        }
        let pivot = own[i] - own[..i].iter().map(|x| x * x).sum::<f64>();
        let scale = Some(pivot).filter(|&pivot| pivot > 0.0)?.sqrt().recip();
        row.iter_mut().for_each(|x| *x *= scale);
        log_determinant += pivot.ln();
    }
    Some(log_determinant)
}

/// A symmetric matrix on the forest: a penalty, blocks on the nodes, or their sum.
pub(super) type Form<'a> = (Option<&'a Penalty>, Option<ArrayView2<'a, f64>>);

/// The factors of `blocks + penalty`.
#[derive(Debug, Clone)]
pub(super) struct Elimination {
    parents: Vec<Option<usize>>,
    k: usize,
    /// `R`, with `RᵀR = E`.
    root: Stack,
    innovation: Stack,
    /// `K`.
    follow: Stack,
    /// `I − K`, computed apart because it is tiny on a short branch.
    depart: Stack,
    pub log_determinant: f64,
}

impl Elimination {
    pub fn new(
        forest: &Forest,
        penalty: &Penalty,
        blocks: ArrayView2<'_, f64>,
        control: &Control,
    ) -> Result<Self> {
        let (nodes, k) = (forest.parents.len(), penalty.ridge.len());
        let [mut root, mut innovation, mut follow, mut depart] =
            [(); 4].map(|()| Stack::zeros(nodes, k));
        let (mut below, mut pivot) = (Stack::of(blocks, k), vec![0.0; k * k]);
        let mut log_determinant = 0.0;
        for node in (0..nodes).rev() {
            control.check()?;
            let stiffness = |channel: usize| penalty.branch[channel] * forest.stiffness[node];
            for channel in 0..k {
                // Where no branch ties an ancestor to anything, any precision serves.
                let loose = f64::from(penalty.branch[channel] == 0.0);
                let ridge = if forest.is_level[node] { penalty.ridge[channel] } else { loose };
                below.entries_mut(node)[channel * (k + 1)] += ridge;
            }
            pivot.copy_from_slice(below.entries(node));
            (0..k).for_each(|channel| pivot[channel * (k + 1)] += stiffness(channel));
            log_determinant += inverse_root(&mut pivot, root.entries_mut(node), k)
                .ok_or(Error::NotPositiveDefinite { row: node })?;
            innovation.set(node, root.at(node).transpose(), root.at(node));
            let Some(parent) = forest.parents[node] else { continue };
            depart.set(node, innovation.at(node), below.at(node));
            let (e, f) = (innovation.entries(node), depart.entries(node));
            let (follow, up) = (follow.entries_mut(node), below.entries_mut(parent));
            for i in 0..k {
                for j in 0..k {
                    follow[i * k + j] = e[i * k + j] * stiffness(j);
                    // Of the two equal forms, that with the slacker branch loses fewer digits.
                    let (a, b) = if stiffness(i) <= stiffness(j) { (i, j) } else { (j, i) };
                    up[i * k + j] += stiffness(a) * f[a * k + b];
                }
            }
        }
        let parents = forest.parents.clone();
        Ok(Self { parents, k, root, innovation, follow, depart, log_determinant })
    }

    fn branches(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        self.parents.iter().enumerate().filter_map(|(node, parent)| Some((node, (*parent)?)))
    }

    /// From the roots down, with the innovations `factor[node]ᵀ x[node]`.
    fn descend(&self, factor: &Stack, mut x: Stack) -> Array2<f64> {
        let mut scratch = x.scratch();
        for (node, parent) in self.parents.iter().enumerate() {
            scratch.entries_mut(0).copy_from_slice(x.entries(node));
            x.set(node, factor.at(node).transpose(), scratch.at(0));
            if let Some(parent) = *parent {
                x.pass(parent, node, self.follow.at(node), &mut scratch);
            }
        }
        x.into_array(self.parents.len() * self.k)
    }

    pub fn solve(&self, right: ArrayView2<'_, f64>) -> Array2<f64> {
        let mut x = Stack::of(right, self.k);
        let mut scratch = x.scratch();
        for (node, parent) in self.branches().rev() {
            x.pass(node, parent, self.follow.at(node).transpose(), &mut scratch);
        }
        self.descend(&self.innovation, x)
    }

    /// Columns of white noise, given the inverse as their covariance.
    pub fn colour(&self, noise: ArrayView2<'_, f64>) -> Array2<f64> {
        self.descend(&self.root, Stack::of(noise, self.k))
    }

    fn variance_stack(&self) -> Stack {
        let (mut variances, mut half) = (self.innovation.clone(), Stack::zeros(1, self.k));
        for (node, parent) in self.branches() {
            half.set(0, self.follow.at(node), variances.at(parent));
            variances.add(node, half.at(0), self.follow.at(node).transpose());
        }
        variances
    }

    /// Each node's block of the inverse `P`.
    pub fn variances(&self) -> Array2<f64> {
        self.variance_stack().into_array(self.parents.len() * self.k)
    }

    /// `tr(P A)` for each form, and `tr(P A P B)` for each pair.
    ///
    /// These are the mean of `xᵀAx`, and half its covariance with `xᵀBx`. Both split into one
    /// part for each node's innovation.
    pub fn traces(
        &self,
        forest: &Forest,
        forms: &[Form<'_>],
        control: &Control,
    ) -> Result<(Array1<f64>, Array2<f64>)> {
        let (nodes, k, m) = (self.parents.len(), self.k, forms.len());
        let (mut singles, mut pairs) = (Array1::zeros(m), Array2::zeros((m, m)));
        let variances = self.variance_stack();
        let start = |form: &Form<'_>| form.1.map_or(Stack::zeros(nodes, k), |it| Stack::of(it, k));
        let mut below: Vec<Stack> = forms.iter().map(start).collect();
        let [mut square, mut left, mut right] = [(); 3].map(|()| Stack::zeros(m, k));
        let [mut carried, mut pulled, mut link] = [(); 3].map(|()| Stack::zeros(1, k));
        for node in (0..nodes).rev() {
            control.check()?;
            let (e, parent) = (self.innovation.at(node), self.parents[node]);
            for (a, ((penalty, _), below)) in forms.iter().zip(&mut below).enumerate() {
                let stiffness =
                    |i: usize| penalty.map_or(0.0, |it| it.branch[i] * forest.stiffness[node]);
                if let Some(penalty) = penalty.filter(|_| forest.is_level[node]) {
                    (0..k).for_each(|i| below.entries_mut(node)[i * (k + 1)] += penalty.ridge[i]);
                }
                if let Some(parent) = parent {
                    carried.set(0, below.at(node), self.follow.at(node));
                    for i in 0..k {
                        for at in i * k..(i + 1) * k {
                            pulled.values[at] = stiffness(i) * self.depart.entries(node)[at];
                            link.values[at] = carried.values[at] - pulled.values[at];
                        }
                    }
                    below.add(parent, self.follow.at(node).transpose(), carried.at(0));
                    below.add(parent, self.depart.at(node).transpose(), pulled.at(0));
                    left.set(a, e, link.at(0));
                    right.set(a, link.at(0), variances.at(parent));
                }
                (0..k).for_each(|i| below.entries_mut(node)[i * (k + 1)] += stiffness(i));
                square.set(a, e, below.at(node));
                let own = square.entries(a);
                singles[a] += own.iter().step_by(k + 1).sum::<f64>();
                for b in 0..=a {
                    let (other, mut sum) = (square.entries(b), 0.0);
                    for i in 0..k {
                        sum += (0..k).map(|j| own[i * k + j] * other[j * k + i]).sum::<f64>();
                    }
                    if parent.is_some() {
                        let linked = left.entries(a).iter().zip(right.entries(b));
                        sum += 2.0 * linked.map(|(x, y)| x * y).sum::<f64>();
                    }
                    pairs[[a, b]] += sum;
                    pairs[[b, a]] = pairs[[a, b]];
                }
            }
        }
        Ok((singles, pairs))
    }
}
