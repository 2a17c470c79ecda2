//! Skeletons from each node's parents and children, which restrict a hybrid search.

use rayon::prelude::*;

use super::Graph;
use super::independence::{Subsets, Tests};
use crate::Result;

/// The nodes that depend on `node`, each with its evidence, the strongest last.
fn candidates(tests: &Tests<'_>, node: usize) -> Vec<(f64, usize)> {
    let others = (0..tests.nodes()).rev().filter(|&other| other != node);
    let mut found: Vec<_> = others.map(|other| (tests.marginal(node, other), other)).collect();
    found.retain(|&(evidence, _)| evidence >= 1.0);
    found.sort_by(|a, b| a.0.total_cmp(&b.0));
    found
}

/// Drop from each node's `forward` set what the rest of it separates. Both ends must keep an edge.
fn skeleton(
    tests: &Tests<'_>,
    forward: impl Fn(usize) -> Result<Vec<usize>> + Sync,
) -> Result<Graph> {
    let pruned = |node: usize| {
        let (pool, mut kept) = (forward(node)?, Vec::new());
        for &other in &pool {
            if !tests.weakest([node, other], &pool, Subsets::Any)?.separates() {
                kept.push(other);
            }
        }
        Ok(kept)
    };
    let kept: Vec<_> = (0..tests.nodes()).into_par_iter().map(pruned).collect::<Result<_>>()?;
    let chosen = Graph::from_parents(&kept);
    Ok(Graph::from_fn(tests.nodes(), |a, b| chosen.undirected(a, b)))
}

/// MMPC (Tsamardinos, Brown and Aliferis 2006) admits the node whose weakest dependence is greatest.
pub(super) fn max_min(tests: &Tests<'_>) -> Result<Graph> {
    skeleton(tests, |node| {
        let (mut waiting, mut admitted) = (candidates(tests, node), Vec::new());
        while let Some((_, best)) = waiting.pop() {
            admitted.push(best);
            for (evidence, other) in &mut waiting {
                let weakest = tests.weakest([node, *other], &admitted, Subsets::WithLast)?;
                *evidence = evidence.min(weakest.evidence);
            }
            waiting.retain(|&(evidence, _)| evidence >= 1.0);
            waiting.sort_by(|a, b| a.0.total_cmp(&b.0));
        }
        Ok(admitted)
    })
}

/// Semi-interleaved HITON-PC (Aliferis et al. 2010) admits nodes in order of marginal dependence.
pub(super) fn hiton(tests: &Tests<'_>) -> Result<Graph> {
    skeleton(tests, |node| {
        let mut admitted = Vec::new();
        for (_, other) in candidates(tests, node).into_iter().rev() {
            if !tests.weakest([node, other], &admitted, Subsets::Any)?.separates() {
                admitted.push(other);
            }
        }
        Ok(admitted)
    })
}
