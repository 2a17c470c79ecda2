//! Partly directed graphs, and the DAGs that they stand for.

use crate::{Error, Result};

/// An edge is marked in each direction that it may take: once if directed, twice if not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Graph {
    nodes: usize,
    marks: Vec<bool>,
}

impl Graph {
    pub fn from_fn(nodes: usize, marked: impl Fn(usize, usize) -> bool) -> Self {
        let mut graph = Self { nodes, marks: vec![false; nodes * nodes] };
        for from in 0..nodes {
            (0..nodes).for_each(|to| graph.set(from, to, from != to && marked(from, to)));
        }
        graph
    }

    pub(super) fn from_parents(parents: &[Vec<usize>]) -> Self {
        let mut graph = Self::from_fn(parents.len(), |_, _| false);
        for (to, own) in parents.iter().enumerate() {
            own.iter().for_each(|&from| graph.set(from, to, true));
        }
        graph
    }

    pub fn nodes(&self) -> usize {
        self.nodes
    }

    pub fn has(&self, from: usize, to: usize) -> bool {
        self.marks[to * self.nodes + from]
    }

    pub(super) fn set(&mut self, from: usize, to: usize, marked: bool) {
        self.marks[to * self.nodes + from] = marked;
    }

    pub(super) fn adjacent(&self, a: usize, b: usize) -> bool {
        self.has(a, b) || self.has(b, a)
    }

    pub(super) fn directed(&self, from: usize, to: usize) -> bool {
        self.has(from, to) && !self.has(to, from)
    }

    pub(super) fn undirected(&self, a: usize, b: usize) -> bool {
        self.has(a, b) && self.has(b, a)
    }

    fn lists(&self, related: impl Fn(usize, usize) -> bool) -> Vec<Vec<usize>> {
        let list = |node| (0..self.nodes).filter(|&other| related(other, node)).collect();
        (0..self.nodes).map(list).collect()
    }

    pub fn parents(&self) -> Vec<Vec<usize>> {
        self.lists(|other, node| self.directed(other, node))
    }

    pub(super) fn neighbours(&self) -> Vec<Vec<usize>> {
        self.lists(|other, node| self.adjacent(other, node))
    }

    /// Which nodes `sources` lead to by steps that `open` permits, themselves included.
    pub(super) fn reached(
        &self,
        sources: &[usize],
        open: impl Fn(usize, usize) -> bool,
    ) -> Vec<bool> {
        let (mut seen, mut waiting) = (vec![false; self.nodes], sources.to_vec());
        sources.iter().for_each(|&source| seen[source] = true);
        while let Some(from) = waiting.pop() {
            for (to, seen) in seen.iter_mut().enumerate() {
                if !*seen && open(from, to) {
                    *seen = true;
                    waiting.push(to);
                }
            }
        }
        seen
    }

    /// Whether the edge can point this way without closing a cycle.
    pub(super) fn may_point(&self, from: usize, to: usize) -> bool {
        self.has(from, to) && !self.reached(&[to], |a, b| self.directed(a, b))[from]
    }

    /// Whether `a — b` must be `a → b`, by the four rules of Meek (1995).
    fn compels(&self, a: usize, b: usize, beside_a: &[usize]) -> bool {
        beside_a.iter().filter(|&&c| c != b).any(|&c| {
            let mut others = beside_a.iter().copied().filter(|&d| d != b && d != c);
            if !self.adjacent(c, b) {
                self.directed(c, a) || others.any(|d| self.directed(c, d) && self.directed(d, b))
            } else if self.directed(c, b) && self.has(a, c) {
                let second =
                    |d| self.undirected(a, d) && self.directed(d, b) && !self.adjacent(c, d);
                self.directed(a, c) || others.any(second)
            } else {
                false
            }
        })
    }

    /// Direct every edge whose other direction would make a cycle or a new collider.
    pub(super) fn propagate(&mut self) {
        let neighbours = self.neighbours();
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for (a, beside) in neighbours.iter().enumerate() {
                for &b in beside {
                    if self.undirected(a, b) && self.compels(a, b, beside) && self.may_point(a, b) {
                        self.set(b, a, false);
                        changed = true;
                    }
                }
            }
        }
    }

    /// The CPDAG of this DAG, with the further directions that follow if only `allowed` arcs occur.
    pub fn equivalence_class(&self, allowed: &Graph) -> Graph {
        let mut class = self.clone();
        for (child, parents) in self.parents().iter().enumerate() {
            for &parent in parents {
                let collides = parents.iter().any(|&o| o != parent && !self.adjacent(o, parent));
                class.set(child, parent, !collides && allowed.has(child, parent));
            }
        }
        class.propagate();
        class
    }

    /// A DAG with these edges and directions, and no new collider if that is possible (Dor and
    /// Tarsi 1992). Earlier nodes tend to become the parents.
    ///
    /// # Errors
    /// The directed edges form a cycle.
    pub fn extension(&self) -> Result<Graph> {
        let (mut dag, mut beside) = (self.clone(), self.neighbours());
        let mut left: Vec<usize> = (0..self.nodes).collect();
        while !left.is_empty() {
            let colliders = |node: usize| -> usize {
                let own = &beside[node];
                let apart = |a| own.iter().filter(|&&b| a != b && !self.adjacent(a, b)).count();
                own.iter().filter(|&&a| self.has(node, a)).map(|&a| apart(a)).sum()
            };
            let is_sink = |&node: &usize| beside[node].iter().all(|&other| self.has(other, node));
            let sinks = || left.iter().rev().copied().filter(is_sink);
            let sink = sinks()
                .find(|&node| colliders(node) == 0)
                .or_else(|| sinks().min_by_key(|&node| colliders(node)))
                .ok_or_else(|| {
                    Error::Input("the directed edges form a cycle; remove one".into())
                })?;
            for other in std::mem::take(&mut beside[sink]) {
                dag.set(sink, other, false);
                beside[other].retain(|&node| node != sink);
            }
            left.retain(|&node| node != sink);
        }
        Ok(dag)
    }
}

/// The nodes of a DAG, each after its parents.
pub(super) fn topological_order(parents: &[Vec<usize>], order: &mut Vec<usize>) {
    fn visit(node: usize, parents: &[Vec<usize>], seen: &mut [bool], order: &mut Vec<usize>) {
        seen[node] = true;
        for &parent in &parents[node] {
            if !seen[parent] {
                visit(parent, parents, seen, order);
            }
        }
        order.push(node);
    }
    order.clear();
    let mut seen = vec![false; parents.len()];
    for node in 0..parents.len() {
        if !seen[node] {
            visit(node, parents, &mut seen, order);
        }
    }
}
