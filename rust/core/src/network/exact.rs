//! The best DAG of all, by dynamic programming over sets of nodes (Silander and Myllymäki 2006).

use rayon::prelude::*;

use super::score::SINGULAR;
use super::{Graph, Knowledge, Scorer};
use crate::runtime::Control;
use crate::{Error, Result};

/// Time and memory double with each node; this many take 440 MB.
pub const MAX_EXACT_NODES: usize = 22;

/// The log determinant of each set that adds some of the first `rows` nodes to `set`. `matrix` is
/// what `set` leaves of their cross-products. Singular sets stay NaN.
fn determinants(matrix: &[f64], rows: usize, set: usize, floors: &[f64], out: &mut [f64]) {
    let mut next = vec![0.0; rows.saturating_sub(1).pow(2)];
    for node in 0..rows {
        let own = &matrix[node * rows..][..=node];
        if own[node] > floors[node] {
            out[set | 1 << node] = out[set] + own[node].ln();
            for row in 0..node {
                let factor = own[row] / own[node];
                for column in 0..=row {
                    next[row * node + column] = matrix[row * rows + column] - factor * own[column];
                }
            }
            determinants(&next, node, set | 1 << node, floors, out);
        }
    }
}

/// The number of a set among those without `node`.
fn without(set: usize, node: usize) -> usize {
    let low = (1 << node) - 1;
    (set & low) | ((set >> 1) & !low)
}

fn members(set: usize, nodes: usize) -> impl Iterator<Item = usize> {
    (0..nodes).filter(move |node| set >> node & 1 == 1)
}

/// For each set of other nodes, the best score of `node` if just those come before it.
fn best_given(
    scorer: &Scorer,
    knowledge: &Knowledge,
    ln_determinants: &[f64],
    node: usize,
) -> Vec<f64> {
    let nodes = scorer.nodes;
    let barred: usize = (0..nodes).map(|o| usize::from(!knowledge.allowed.has(o, node)) << o).sum();
    let score = |set: usize| {
        let (count, own) = (set.count_ones() as usize, ln_determinants[set]);
        let value = scorer.value(count, ln_determinants[set | 1 << node] - own, own);
        let possible = set & barred == 0 && count <= knowledge.max_parents && !value.is_nan();
        if possible { value } else { f64::NEG_INFINITY }
    };
    let mut best = Vec::with_capacity(1 << (nodes - 1));
    best.extend((0..1usize << nodes).filter(|set| set >> node & 1 == 0).map(score));
    // An earlier node need not be a parent, unless the edge is required.
    for other in (0..nodes).filter(|&o| o != node && !knowledge.required.has(o, node)) {
        let half = without(1 << other, node);
        for block in best.chunks_exact_mut(2 * half) {
            let (lacking, having) = block.split_at_mut(half);
            having.iter_mut().zip(lacking).for_each(|(with, less)| *with = with.max(*less));
        }
    }
    best
}

pub(super) fn search(scorer: &Scorer, knowledge: &Knowledge, control: &Control) -> Result<Graph> {
    let nodes = scorer.nodes;
    if nodes > MAX_EXACT_NODES {
        return Err(Error::Input(format!(
            "an exact search takes at most {MAX_EXACT_NODES} traits, not {nodes}; use \"tabu\""
        )));
    }
    let floors: Vec<f64> = scorer.matrix.iter().step_by(nodes + 1).map(|x| SINGULAR * x).collect();
    let mut ln_determinants = vec![f64::NAN; 1 << nodes];
    ln_determinants[0] = 0.0;
    determinants(&scorer.matrix, nodes, 0, &floors, &mut ln_determinants);
    let table =
        |node| control.check().map(|()| best_given(scorer, knowledge, &ln_determinants, node));
    let best: Vec<Vec<f64>> = (0..nodes).into_par_iter().map(table).collect::<Result<_>>()?;
    let given = |node: usize, set: usize| best[node][without(set, node)];

    let mut totals = ln_determinants;
    let ending =
        |totals: &[f64], set: usize, last: usize| totals[set ^ 1 << last] + given(last, set);
    for set in 1..totals.len() {
        control.check()?;
        let ends = members(set, nodes).map(|last| ending(&totals, set, last));
        totals[set] = ends.fold(f64::NEG_INFINITY, f64::max);
    }
    let (mut set, mut parents) = (totals.len() - 1, vec![Vec::new(); nodes]);
    if !totals[set].is_finite() {
        return knowledge.start();
    }
    while let Some(last) =
        members(set, nodes).find(|&last| ending(&totals, set, last) == totals[set])
    {
        set ^= 1 << last;
        let mut own = set;
        for other in members(set, nodes).filter(|&other| !knowledge.required.has(other, last)) {
            if given(last, own ^ 1 << other) == given(last, own) {
                own ^= 1 << other;
            }
        }
        parents[last] = members(own, nodes).collect();
    }
    Ok(Graph::from_parents(&parents))
}
