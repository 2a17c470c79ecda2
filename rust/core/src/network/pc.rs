//! PC-stable (Colombo and Maathuis 2014), with directions that do not depend on the nodes' order.

use std::collections::HashMap;

use rayon::prelude::*;

use super::independence::{Subsets, Tests, Weakest};
use super::{Graph, Knowledge, Learnt};
use crate::Result;

type Separations = HashMap<[usize; 2], Weakest>;

/// Of the smallest sets that separate a pair, the one with the greatest P is kept.
pub(super) fn skeleton(tests: &Tests<'_>, knowledge: &Knowledge) -> Result<(Graph, Separations)> {
    let nodes = tests.nodes();
    let required = |a, b| knowledge.required.has(a, b);
    let joined = |a, b| knowledge.allowed.adjacent(a, b) && tests.marginal(a, b) >= 1.0;
    let mut graph = Graph::from_fn(nodes, |a, b| required(a, b) || joined(a, b));
    let mut separations = Separations::new();
    for size in 1..tests.critical.len() {
        let beside = graph.neighbours();
        let pairs = beside.iter().enumerate().flat_map(|(a, own)| own.iter().map(move |&b| [a, b]));
        let pairs: Vec<_> =
            pairs.filter(|&[a, b]| beside[a].len() > size && !required(a, b)).collect();
        if pairs.is_empty() {
            break;
        }
        let test = |&pair: &[usize; 2]| tests.weakest(pair, &beside[pair[0]], Subsets::Sized(size));
        let found: Vec<Weakest> = pairs.par_iter().map(test).collect::<Result<_>>()?;
        for ([a, b], weakest) in pairs.into_iter().zip(found).filter(|(_, set)| set.separates()) {
            graph.set(a, b, false);
            graph.set(b, a, false);
            let pair = [a.min(b), a.max(b)];
            if separations.get(&pair).is_none_or(|known| weakest.evidence < known.evidence) {
                separations.insert(pair, weakest);
            }
        }
    }
    Ok((graph, separations))
}

/// Each `[a, b, c]` with `a → c ← b`, those first in which giving `c` makes the pair most dependent.
fn colliders(
    tests: &Tests<'_>,
    graph: &Graph,
    separations: &Separations,
) -> Result<Vec<(f64, [usize; 3])>> {
    let mut found = Vec::new();
    for (c, beside) in graph.neighbours().iter().enumerate() {
        for (place, &b) in beside.iter().enumerate() {
            for &a in beside[..place].iter().filter(|&&a| !graph.adjacent(a, b)) {
                let mut given = match separations.get(&[a, b]) {
                    Some(set) => set.given.clone(),
                    None if tests.marginal(a, b) < 1.0 => Vec::new(),
                    // The edge was forbidden, so nothing is known to separate the pair.
                    None => continue,
                };
                if !given.contains(&c) {
                    given.push(c);
                    let opened = tests.weakest([a, b], &given, Subsets::Sized(given.len()))?;
                    found.push((opened.evidence, [a, b, c]));
                }
            }
        }
    }
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    Ok(found)
}

pub(super) fn learn(tests: &Tests<'_>, knowledge: &Knowledge) -> Result<Learnt> {
    let (skeleton, separations) = skeleton(tests, knowledge)?;
    let (nodes, allowed) = (tests.nodes(), &knowledge.allowed);
    let certain = |a, b| allowed.has(b, a) || knowledge.required.has(a, b);
    let mut graph =
        Graph::from_fn(nodes, |a, b| skeleton.has(a, b) && allowed.has(a, b) && certain(a, b));
    for (a, beside) in skeleton.neighbours().iter().enumerate() {
        for &b in beside.iter().filter(|&&b| allowed.has(a, b) && !certain(a, b)) {
            // Arcs that are allowed one way only can close a cycle among themselves.
            graph.set(a, b, true);
            graph.set(a, b, graph.may_point(a, b));
        }
    }
    for (_, [a, b, c]) in colliders(tests, &skeleton, &separations)? {
        if graph.may_point(a, c) && graph.may_point(b, c) {
            graph.set(c, a, false);
            graph.set(c, b, false);
        }
    }
    graph.propagate();
    // Tests can contradict each other, so that every DAG on the skeleton has a collider that they
    // did not find. Directions that rest on such a collider stay open.
    let dag = graph.extension()?;
    let class = dag.equivalence_class(allowed);
    Ok(Learnt { dag, pattern: Graph::from_fn(nodes, |a, b| graph.has(a, b) || class.has(a, b)) })
}
