//! Where on a tree the rate of evolution, or its optimum, changed.
//!
//! Trees are in preorder and have height 1, and rows of data follow their tips. `noise` has one
//! entry a node: a tip's error variance, to a factor that is estimated. It is all zero for none.

mod axes;
mod branches;
mod optima;
mod process;
mod rates;
mod scan;

pub use axes::canonical_scores;
pub use branches::{BranchRates, RateSearch, branch_rates};
pub use optima::optimum_shifts;
pub use process::{Optima, OptimumFit};

use crate::tree::Tree;

/// How many tips each node's clade has.
fn tip_counts(tree: &Tree) -> Vec<usize> {
    let mut counts = vec![0; tree.nodes()];
    for (node, parent) in tree.branches().rev() {
        counts[node] = counts[node].max(1);
        counts[parent] += counts[node];
    }
    counts
}
