//! Moving the root. Distances between tips stay as they are.

use super::Tree;
use crate::{Error, Result};

/// A point on the branch to `node`, at `distance` above it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Place {
    pub node: usize,
    pub distance: f64,
}

impl Tree {
    /// The middle of the longest path between two tips.
    pub fn midpoint(&self) -> Place {
        // Each node's distance to its furthest tip, and the child on the way there.
        let mut reach = vec![(0.0, 0); self.nodes()];
        let (mut diameter, mut turn) = (0.0, 0);
        for (node, parent) in self.branches().rev() {
            let through = reach[node].0 + self.lengths[node];
            let (other, child) = reach[parent];
            if child != 0 && through + other >= diameter {
                (diameter, turn) = (through + other, parent);
            }
            if through >= other {
                reach[parent] = (through, node);
            }
        }
        let mut node = reach[turn].1;
        while reach[node].0 > diameter / 2.0 {
            node = reach[node].1;
        }
        Place { node, distance: (diameter / 2.0 - reach[node].0).min(self.lengths[node]) }
    }

    /// The middle of the branch that parts these tips from all others, if there is one.
    pub fn outgroup_branch(&self, outgroup: &[usize]) -> Option<Place> {
        let (mut chosen, mut all) = (vec![0; self.nodes()], vec![0; self.nodes()]);
        for tip in self.tips() {
            all[tip] = 1;
        }
        for &tip in outgroup {
            *chosen.get_mut(tip)? = all[tip];
        }
        for (node, parent) in self.branches().rev() {
            chosen[parent] += chosen[node];
            all[parent] += all[node];
        }
        let parts = |&node: &usize| {
            (chosen[node], all[node]) == (chosen[0], chosen[0])
                || (chosen[node], all[node]) == (0, all[0] - chosen[0])
        };
        // The branch is in several pieces where it passes through the root or a single child.
        let pieces: Vec<usize> = (1..self.nodes()).rev().filter(parts).collect();
        let mut left = pieces.iter().map(|&node| self.lengths[node]).sum::<f64>() / 2.0;
        let mut side: Vec<usize> = pieces.iter().copied().filter(|&x| chosen[x] > 0).collect();
        let other: Vec<usize> = pieces.iter().copied().filter(|&x| chosen[x] == 0).collect();
        if side.is_empty() || side.iter().map(|&node| self.lengths[node]).sum::<f64>() < left {
            side = other;
        }
        let (&last, lower) = side.split_last()?;
        for &node in lower {
            if left <= self.lengths[node] {
                return Some(Place { node, distance: left });
            }
            left -= self.lengths[node];
        }
        Some(Place { node: last, distance: left.min(self.lengths[last]) })
    }

    /// The tree with its root at `place`, in preorder. For each of its nodes, the node of this
    /// tree that has the same clade, if any.
    ///
    /// # Errors
    /// The place is on no branch.
    pub fn rooted_at(&self, place: Place) -> Result<(Self, Vec<Option<usize>>)> {
        if place.node == 0 || place.node >= self.nodes() {
            return Err(Error::Input("the root must lie on a branch of the tree".into()));
        }
        let (counts, sizes) = (self.child_counts(), self.clade_sizes());
        let order = self.preorder();
        let mut position = vec![0; self.nodes()];
        order.iter().enumerate().for_each(|(at, &node)| position[node] = at);
        let mut new = Self { parents: vec![0], lengths: vec![f64::NAN] };
        let (mut same, mut number) = (vec![None], vec![0; self.nodes()]);

        // Hang the clades in a range of the preorder from `anchor`, a further `extra` away.
        let mut hang = |new: &mut Self, range: std::ops::Range<usize>, anchor, extra: f64| {
            same.resize(new.nodes(), None);
            for &node in &order[range.clone()] {
                let parent = self.parents[node];
                let inside = range.contains(&position[parent]);
                number[node] = new.nodes();
                new.parents.push(if inside { number[parent] } else { anchor });
                new.lengths.push(self.lengths[node] + if inside { 0.0 } else { extra });
                same.push(Some(node));
            }
        };
        let clade = |node: usize| position[node]..position[node] + sizes[node];
        hang(&mut new, clade(place.node), 0, 0.0);
        new.lengths[1] = place.distance;

        // The path to the former root turns over. Nodes above the first fork lead to no tip.
        let fork = order.iter().copied().find(|&node| counts[node] != 1).unwrap_or(0);
        let (mut below, mut anchor) = (place.node, 0);
        let mut length = self.lengths[place.node] - place.distance;
        while position[below] > position[fork] {
            let node = self.parents[below];
            if counts[node] + usize::from(node != fork) > 2 {
                new.parents.push(anchor);
                new.lengths.push(length);
                (anchor, length) = (new.nodes() - 1, 0.0);
            }
            hang(&mut new, position[node] + 1..position[below], anchor, length);
            hang(&mut new, clade(below).end..clade(node).end, anchor, length);
            (below, length) = (node, length + self.lengths[node]);
        }
        Ok((new, same))
    }
}
