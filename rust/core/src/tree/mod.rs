//! Rooted trees, and the covariance that Brownian motion gives their tips.
//!
//! Every node comes after its parent, so one loop visits a tree from the root and its reverse from
//! the tips. Nothing recurses.

mod contrasts;
mod covariance;
mod lexer;
mod newick;
mod nexus;
mod pruning;
mod read;
mod rooting;
mod simmap;
mod simulate;
mod sweep;
mod symmetric;
mod taxa;
mod transform;

pub use contrasts::Contrasts;
pub use covariance::Covariance;
pub use newick::{Labelled, write_newick};
pub(crate) use pruning::family;
pub use pruning::{Pruning, Root};
pub use read::{Entry, read};
pub use rooting::Place;
pub use simmap::Segment;
pub use simulate::{balanced, brownian, ladder, pure_birth};
pub use transform::{Model, STRONG_PULL};

use crate::{Error, Result};

/// A rooted tree. Node 0 is the root.
#[derive(Debug, Clone, PartialEq)]
pub struct Tree {
    parents: Vec<usize>,
    lengths: Vec<f64>,
}

impl Tree {
    /// A tree from each node's parent and the length of the branch to it, NaN if unknown.
    ///
    /// The root's parent is ignored, and its branch is no part of any distance.
    ///
    /// # Errors
    /// Fewer than two nodes, or a node that does not come after its parent.
    pub fn new(parents: Vec<usize>, lengths: Vec<f64>) -> Result<Self> {
        let ordered = parents.iter().enumerate().skip(1).all(|(node, &parent)| parent < node);
        if parents.len() < 2 || parents.len() != lengths.len() || !ordered {
            let rule = "a tree needs a root, then nodes that each come after their parent";
            return Err(Error::Input(format!("{rule}, and one length for each node")));
        }
        Ok(Self { parents, lengths })
    }

    pub fn parents(&self) -> &[usize] {
        &self.parents
    }

    pub fn lengths(&self) -> &[f64] {
        &self.lengths
    }

    pub fn nodes(&self) -> usize {
        self.parents.len()
    }

    /// Each node but the root, with its parent, from the root down.
    pub(crate) fn branches(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        self.parents.iter().copied().enumerate().skip(1)
    }

    pub(crate) fn child_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.nodes()];
        self.branches().for_each(|(_, parent)| counts[parent] += 1);
        counts
    }

    /// The nodes without children.
    pub fn tips(&self) -> Vec<usize> {
        let counts = self.child_counts();
        (0..self.nodes()).filter(|&node| counts[node] == 0).collect()
    }

    /// Each node's distance from the root.
    pub fn depths(&self) -> Vec<f64> {
        let mut depths = vec![0.0; self.nodes()];
        for (node, parent) in self.branches() {
            depths[node] = depths[parent] + self.lengths[node];
        }
        depths
    }

    pub fn height(&self) -> f64 {
        self.depths().into_iter().fold(0.0, f64::max)
    }

    /// How many nodes each clade has, its own root included.
    pub fn clade_sizes(&self) -> Vec<usize> {
        let mut sizes = vec![1; self.nodes()];
        self.branches().rev().for_each(|(node, parent)| sizes[parent] += sizes[node]);
        sizes
    }

    /// The nodes in an order that keeps each clade together, and siblings as they are.
    pub fn preorder(&self) -> Vec<usize> {
        let sizes = self.clade_sizes();
        let mut order = vec![0; self.nodes()];
        let mut next_place = vec![1; self.nodes()];
        for (node, parent) in self.branches() {
            let place = next_place[parent];
            next_place[parent] += sizes[node];
            next_place[node] = place + 1;
            order[place] = node;
        }
        order
    }

    /// The same tree with its nodes in preorder.
    fn in_preorder(&self) -> Self {
        let order = self.preorder();
        let mut place = vec![0; self.nodes()];
        order.iter().enumerate().for_each(|(new, &old)| place[old] = new);
        let parents = order.iter().map(|&old| place[self.parents[old]]).collect();
        Self { parents, lengths: order.iter().map(|&old| self.lengths[old]).collect() }
    }

    /// For each node, its earliest ancestor at a negligible distance, or else itself.
    ///
    /// Two tips that share one, or a tip that has the root, make the covariance singular.
    pub fn anchors(&self) -> Vec<usize> {
        let depths = self.depths();
        let mut anchors: Vec<usize> = (0..self.nodes()).collect();
        for (node, parent) in self.branches() {
            if self.lengths[node] <= 1e-14 * depths[node] {
                anchors[node] = anchors[parent];
            }
        }
        anchors
    }

    /// Where to draw each node: tips one unit apart, and others midway between their children.
    pub fn layout(&self) -> Vec<f64> {
        let mut spans = vec![(f64::INFINITY, f64::NEG_INFINITY); self.nodes()];
        for (place, tip) in self.tips().into_iter().enumerate() {
            spans[tip] = (place as f64, place as f64);
        }
        let middle = |(low, high): (f64, f64)| (low + high) / 2.0;
        for (node, parent) in self.branches().rev() {
            let place = middle(spans[node]);
            spans[parent] = (spans[parent].0.min(place), spans[parent].1.max(place));
        }
        spans.into_iter().map(middle).collect()
    }

    /// The tree that joins the given tips, and the nodes of this one that it keeps.
    ///
    /// A node that loses all its children but one is passed over. What lies above the new root is
    /// added to the root's own branch.
    ///
    /// # Errors
    /// Fewer than two tips are kept.
    pub fn prune(&self, tips: &[usize]) -> Result<(Self, Vec<usize>)> {
        // Counts of children matter only up to two, and a byte each keeps a large tree in cache.
        let (mut before, mut after) = (vec![0u8; self.nodes()], vec![0u8; self.nodes()]);
        self.branches().for_each(|(_, parent)| before[parent] = before[parent].saturating_add(1));
        let mut alive = vec![false; self.nodes()];
        for &tip in tips.iter().filter(|&&tip| before.get(tip) == Some(&0)) {
            alive[tip] = true;
        }
        for (node, parent) in self.branches().rev() {
            after[parent] = after[parent].saturating_add(alive[node].into());
            alive[parent] |= alive[node];
        }
        let room = 2 * tips.len();
        let (mut parents, mut kept) = (Vec::with_capacity(room), Vec::with_capacity(room));
        let mut lengths = Vec::with_capacity(room);
        // For each node, the new node that its children hang from, and the distance to it.
        let mut above = vec![(0, 0.0); self.nodes()];
        for node in (0..self.nodes()).filter(|&node| alive[node]) {
            let (parent, passed) = if node == 0 { (0, 0.0) } else { above[self.parents[node]] };
            let length = passed + self.lengths[node];
            if after[node] == 1 && before[node] > 1 {
                above[node] = (parent, if node == 0 && length.is_nan() { 0.0 } else { length });
            } else {
                above[node] = (kept.len(), 0.0);
                parents.push(parent);
                lengths.push(length);
                kept.push(node);
            }
        }
        Ok((Self::new(parents, lengths)?, kept))
    }
}
