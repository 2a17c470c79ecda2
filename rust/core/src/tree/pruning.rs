//! Felsenstein's pruning, with what it tells about every branch.
//!
//! Buffers have one row of `width` values for each node. Below, `B` is the tips' covariance, `x`
//! marks the tips of a branch, and `P` is `B⁻¹`, less its part along the root's state if that is
//! unknown.

use std::ops::Range;

use ndarray::ArrayView2;

use super::Tree;

/// A tip's branch has at least this share of its depth, so that differences can be divided by it.
const SHORTEST: f64 = 1e-9;

/// What is known of the state at the root.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Root {
    Zero,
    Unknown,
}

/// The weights of a pass, which depend on the branches' variances alone.
#[derive(Debug, Clone)]
pub struct Pruning<'a> {
    tree: &'a Tree,
    lengths: Vec<f64>,
    /// The variance of each clade's mean about the node above it; for the root, about itself.
    clades: Vec<f64>,
    /// The weight of that mean when it joins that of its later sisters.
    shares: Vec<f64>,
    /// The variance of the contrast between the two, or zero for a node without later sisters.
    pub variances: Vec<f64>,
}

/// The rows of a parent and of its child.
#[inline(always)]
pub(crate) fn family(
    rows: &mut [f64],
    parent: usize,
    node: usize,
    width: usize,
) -> [&mut [f64]; 2] {
    let (before, after) = rows.split_at_mut(node * width);
    [&mut before[parent * width..][..width], &mut after[..width]]
}

impl Tree {
    /// A buffer with these rows at the tips, in the tree's order.
    pub fn at_tips(&self, values: ArrayView2<'_, f64>) -> Vec<f64> {
        let width = values.ncols();
        let mut rows = vec![0.0; self.nodes() * width];
        for (tip, row) in self.tips().into_iter().zip(values.rows()) {
            rows[tip * width..].iter_mut().zip(row).for_each(|(to, from)| *to = *from);
        }
        rows
    }
}

impl<'a> Pruning<'a> {
    /// `lengths` are the variances that the branches add.
    pub fn new(tree: &'a Tree, mut lengths: Vec<f64>) -> Self {
        let mut depths = vec![0.0; tree.nodes()];
        tree.branches().for_each(|(node, parent)| depths[node] = depths[parent] + lengths[node]);
        let mut clades = vec![f64::NAN; tree.nodes()];
        let (mut shares, mut variances) = (vec![1.0; tree.nodes()], vec![0.0; tree.nodes()]);
        for (node, parent) in tree.branches().rev() {
            if clades[node].is_nan() {
                lengths[node] = lengths[node].max(SHORTEST * depths[node]).max(1e-300);
                clades[node] = 0.0;
            }
            clades[node] += lengths[node];
            if !clades[parent].is_nan() {
                variances[node] = clades[parent] + clades[node];
                shares[node] = clades[parent] / variances[node];
            }
            clades[parent] = shares[node] * clades[node];
        }
        Self { tree, lengths, clades, shares, variances }
    }

    /// The nodes that have a contrast.
    pub fn contrasted(&self) -> impl Iterator<Item = usize> {
        (1..self.tree.nodes()).filter(|&node| self.variances[node] > 0.0)
    }

    /// `log |B|`, or with an unknown root that of the contrasts' covariance.
    pub fn log_determinant(&self, root: Root) -> f64 {
        let last = if root == Root::Zero { self.clades[0].ln() } else { 0.0 };
        last + self.contrasted().map(|node| self.variances[node].ln()).sum::<f64>()
    }

    /// From the tips' rows of `means`, fill the ancestors' with their clades' means. `contrasts`
    /// gets the standardised contrasts, in row 0 that of the root's mean with zero.
    #[inline(always)]
    pub fn rise(&self, means: &mut [f64], contrasts: &mut [f64], width: usize) {
        for (node, parent) in self.tree.branches().rev() {
            let ([sisters, own], share) = (family(means, parent, node, width), self.shares[node]);
            let contrast = &mut contrasts[node * width..][..width];
            if self.variances[node] == 0.0 {
                sisters.copy_from_slice(own);
                contrast.fill(0.0);
                continue;
            }
            // Variances may differ by many orders, where 1 − share would lose the smaller mean.
            let (scale, rest) =
                (self.variances[node].sqrt().recip(), self.clades[node] / self.variances[node]);
            for ((mean, own), contrast) in sisters.iter_mut().zip(own).zip(contrast) {
                *contrast = scale * (*own - *mean);
                *mean = rest * *mean + share * *own;
            }
        }
        let scale = self.clades[0].sqrt().recip();
        contrasts[..width].iter_mut().zip(means).for_each(|(out, mean)| *out = scale * *mean);
    }

    /// After [`Pruning::rise`], turn the means into estimates of the nodes' states from all tips.
    /// `slopes` gets each branch's `xᵀPy`: its expected change, over its length.
    #[inline(always)]
    pub fn fall(&self, root: Root, means: &mut [f64], slopes: &mut [f64], width: usize) {
        slopes[..width].fill(0.0);
        if root == Root::Zero {
            means[..width].fill(0.0);
        }
        for (node, parent) in self.tree.branches() {
            let [above, own] = family(means, parent, node, width);
            let (scale, length) = (self.clades[node].recip(), self.lengths[node]);
            for ((own, above), slope) in own.iter_mut().zip(above).zip(&mut slopes[node * width..])
            {
                *slope = scale * (*own - *above);
                *own = *above + length * *slope;
            }
        }
    }

    /// Undo [`Pruning::rise`] from the root's mean, with a row and a factor for each contrast.
    /// It fills these `columns`, in which only the tips' rows are meaningful afterwards.
    #[inline(always)]
    pub fn rebuild<'b>(
        &self,
        means: &mut [f64],
        width: usize,
        columns: Range<usize>,
        mut contrast: impl FnMut() -> (&'b [f64], f64),
    ) {
        for (node, parent) in self.tree.branches() {
            let ([sisters, own], share) = (family(means, parent, node, width), self.shares[node]);
            let (sisters, own) = (&mut sisters[columns.clone()], &mut own[columns.clone()]);
            if self.variances[node] == 0.0 {
                own.copy_from_slice(sisters);
                continue;
            }
            let (row, factor) = contrast();
            let scale = factor * self.variances[node].sqrt();
            for ((mean, own), contrast) in sisters.iter_mut().zip(own).zip(row) {
                *mean -= share * scale * contrast;
                *own = *mean + scale * contrast;
            }
        }
    }

    /// Each branch's `xᵀPx`.
    pub fn precisions(&self, root: Root) -> Vec<f64> {
        let mut errors =
            vec![if root == Root::Zero { 0.0 } else { self.clades[0] }; self.tree.nodes()];
        let mut precisions =
            vec![(1.0 - errors[0] / self.clades[0]) / self.clades[0]; errors.len()];
        for (node, parent) in self.tree.branches() {
            let (clade, length) = (self.clades[node], self.lengths[node]);
            let inherited = 1.0 - length / clade;
            errors[node] = inherited * (length + inherited * errors[parent]);
            precisions[node] = (1.0 - errors[parent] / clade).max(0.0) / clade;
        }
        precisions
    }

    /// The sum over contrasts and branches of the squared share that a branch's `parts` have in a
    /// contrast's variance.
    pub fn squared_shares(&self, parts: &[f64]) -> f64 {
        let (mut below, mut total) = (vec![0.0; parts.len()], 0.0);
        for (node, parent) in self.tree.branches().rev() {
            let (own, share) = (below[node] + parts[node].powi(2), self.shares[node]);
            if self.variances[node] > 0.0 {
                total += (own + below[parent]) / self.variances[node].powi(2);
            }
            below[parent] = (1.0 - share).powi(4) * below[parent] + share.powi(4) * own;
        }
        total
    }

    /// How each contrast's log variance changes, as the lengths move along `direction`.
    pub fn sensitivities(&self, direction: &[f64]) -> Vec<f64> {
        let (mut below, mut found) = (vec![0.0; direction.len()], vec![0.0; direction.len()]);
        for (node, parent) in self.tree.branches().rev() {
            let (own, share) = (below[node] + direction[node], self.shares[node]);
            if self.variances[node] > 0.0 {
                found[node] = (own + below[parent]) / self.variances[node];
            }
            below[parent] = (1.0 - share).powi(2) * below[parent] + share * share * own;
        }
        found
    }
}
