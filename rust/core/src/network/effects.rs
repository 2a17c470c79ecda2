//! The effects of setting some nodes, over the DAGs that a partly directed graph leaves open.

use ndarray::ArrayView2;

use super::Graph;
use super::graph::topological_order;
use super::score::Regression;
use crate::Result;
use crate::family::uniform;
use crate::resample::{shuffle, stream};
use crate::runtime::Control;

/// Beyond this many ways to direct the edges that matter, as many again are drawn at random.
const MAX_WAYS: usize = 4096;

/// The least and the greatest change of each node's mean.
#[derive(Debug, Clone)]
pub struct EffectRange {
    pub lowest: Vec<f64>,
    pub highest: Vec<f64>,
    /// Whether every way to direct the edges was tried.
    pub complete: bool,
}

struct Ways<'a> {
    scatter: Vec<f64>,
    targets: &'a [(usize, f64)],
    equivalent: bool,
    tried: usize,
    range: EffectRange,
    control: &'a Control,
}

impl Ways<'_> {
    fn record(&mut self, graph: &Graph) -> Result<()> {
        self.control.check()?;
        let (parents, mut order) = (graph.extension()?.parents(), Vec::new());
        topological_order(&parents, &mut order);
        let (mut changes, mut fit) = (vec![0.0; order.len()], Regression::default());
        for node in order {
            let own = &parents[node];
            if let Some(&(_, change)) = self.targets.iter().find(|target| target.0 == node) {
                changes[node] = change;
            } else if own.iter().any(|&parent| changes[parent] != 0.0) {
                fit.fit(&self.scatter, changes.len(), node, own);
                changes[node] = own.iter().zip(&fit.slopes).map(|(&o, b)| b * changes[o]).sum();
            }
            self.range.lowest[node] = self.range.lowest[node].min(changes[node]);
            self.range.highest[node] = self.range.highest[node].max(changes[node]);
        }
        self.tried += 1;
        Ok(())
    }

    fn point(&self, graph: &mut Graph, from: usize, to: usize) {
        graph.set(to, from, false);
        if self.equivalent {
            graph.propagate();
        }
    }

    fn try_all(&mut self, graph: &Graph, edges: &[(usize, usize)]) -> Result<()> {
        let Some(place) = edges.iter().position(|&(a, b)| graph.undirected(a, b)) else {
            return self.record(graph);
        };
        let (a, b) = edges[place];
        for (from, to) in [(a, b), (b, a)] {
            self.range.complete &= self.tried < MAX_WAYS;
            if self.range.complete && graph.may_point(from, to) {
                let mut next = graph.clone();
                self.point(&mut next, from, to);
                self.try_all(&next, &edges[place + 1..])?;
            }
        }
        Ok(())
    }

    fn try_at_random(&mut self, graph: &Graph, edges: &mut [(usize, usize)]) -> Result<()> {
        // Edges lean away from the targets, by more or less, or else long paths would never occur.
        let (mut rng, mut outward) =
            (stream(0, 0), Vec::from_iter(self.targets.iter().map(|t| t.0)));
        let mut place = vec![usize::MAX; graph.nodes()];
        outward.iter().for_each(|&target| place[target] = 0);
        for done in 0..graph.nodes() {
            let Some(&from) = outward.get(done) else { break };
            for (to, place) in place.iter_mut().enumerate() {
                if *place == usize::MAX && graph.has(from, to) {
                    *place = outward.len();
                    outward.push(to);
                }
            }
        }
        for _ in 0..MAX_WAYS {
            let (mut next, lean) = (graph.clone(), uniform(&mut rng));
            shuffle(&mut rng, edges);
            for &(a, b) in edges.iter() {
                if next.undirected(a, b) {
                    let as_listed = (uniform(&mut rng) < lean) == (place[a] < place[b]);
                    let (a, b) = if as_listed { (a, b) } else { (b, a) };
                    let (from, to) = if next.may_point(a, b) { (a, b) } else { (b, a) };
                    self.point(&mut next, from, to);
                }
            }
            self.record(&next)?;
        }
        Ok(())
    }
}

/// What follows from moving each of `targets` by so much, whatever its parents do.
///
/// If `pattern` is a class of `equivalent` DAGs, the edges at the targets settle every effect
/// (Guo and Perković 2021). Otherwise an undirected edge may point either way, short of a cycle.
///
/// # Errors
/// The directed edges form a cycle, or the work is cancelled.
pub fn effect_range(
    scatter: ArrayView2<'_, f64>,
    pattern: &Graph,
    equivalent: bool,
    targets: &[(usize, f64)],
    control: &Control,
) -> Result<EffectRange> {
    let nodes = pattern.nodes();
    let sources: Vec<usize> = targets.iter().map(|target| target.0).collect();
    let matters = pattern.reached(&sources, |from, to| !equivalent && pattern.has(from, to));
    let pairs = (0..nodes).flat_map(|a| (0..a).map(move |b| (a, b)));
    let mut edges: Vec<_> =
        pairs.filter(|&(a, b)| pattern.undirected(a, b) && (matters[a] || matters[b])).collect();
    let (lowest, highest) = (vec![f64::INFINITY; nodes], vec![f64::NEG_INFINITY; nodes]);
    let range = EffectRange { lowest, highest, complete: true };
    let scatter = scatter.iter().copied().collect();
    let mut ways = Ways { scatter, targets, equivalent, tried: 0, range, control };
    ways.try_all(pattern, &edges)?;
    if !ways.range.complete {
        ways.try_at_random(pattern, &mut edges)?;
    }
    Ok(ways.range)
}
