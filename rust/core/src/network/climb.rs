//! Hill climbing and tabu search over DAGs, with restarts from perturbed graphs.
//!
//! A move changes the parents of one node or two, so only their rows of gains are computed again.

use std::collections::VecDeque;

use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::graph::topological_order;
use super::score::Regression;
use super::{Graph, Knowledge, Scorer};
use crate::Result;
use crate::family::uniform;
use crate::resample::{below, shuffle, stream};
use crate::runtime::Control;

/// How many graphs tabu search remembers, and how many steps it takes without a new best.
const TABU: usize = 10;
/// The restarts are shared among this many independent walks.
const WALKS: usize = 4;
/// The loss of score that a walk typically accepts at its start. It falls to zero.
const HEAT: f64 = 3.0;

pub(super) struct Plan<'a> {
    pub tabu: bool,
    pub restarts: usize,
    pub order: &'a [usize],
    pub seed: u64,
}

#[derive(Debug, Clone, Copy)]
enum Move {
    /// Add the arc `(from, to)`, or delete it.
    Toggle(usize, usize),
    Reverse(usize, usize),
}

/// A graph's hash is the exclusive or of its arcs' keys.
fn key(from: usize, to: usize) -> u64 {
    let mix = |x: u64| (x ^ (x >> 31)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    mix(mix(mix((((from as u64) << 32) | to as u64) + 1)))
}

impl Move {
    fn key(self) -> u64 {
        match self {
            Self::Toggle(from, to) => key(from, to),
            Self::Reverse(from, to) => key(from, to) ^ key(to, from),
        }
    }
}

#[derive(Clone)]
struct Found {
    score: f64,
    parents: Vec<Vec<usize>>,
}

#[derive(Clone)]
struct Climber<'a> {
    scorer: &'a Scorer,
    knowledge: &'a Knowledge,
    order: Vec<usize>,
    parents: Vec<Vec<usize>>,
    scores: Vec<f64>,
    /// Row `to` holds what its score gains from toggling each parent.
    gains: Vec<f64>,
    /// For each node, the new parents that would raise its score, and the best gain of the others.
    hopeful: Vec<Vec<usize>>,
    best_of_rest: Vec<f64>,
    /// One row of bits a node.
    ancestors: Vec<u64>,
    sorted: Vec<usize>,
    fit: Regression,
}

impl<'a> Climber<'a> {
    fn new(scorer: &'a Scorer, knowledge: &'a Knowledge, order: &[usize]) -> Result<Self> {
        let nodes = scorer.nodes;
        let mut climber = Self {
            scorer,
            knowledge,
            order: order.to_vec(),
            parents: knowledge.start()?.parents(),
            scores: vec![0.0; nodes],
            gains: vec![0.0; nodes * nodes],
            hopeful: vec![Vec::new(); nodes],
            best_of_rest: vec![0.0; nodes],
            ancestors: vec![0; nodes * nodes.div_ceil(64)],
            sorted: Vec::new(),
            fit: Regression::default(),
        };
        (0..nodes).for_each(|node| climber.rescore(node));
        climber.trace_ancestors();
        Ok(climber)
    }

    fn rescore(&mut self, node: usize) {
        let (nodes, parents) = (self.scorer.nodes, &self.parents[node]);
        let gains = &mut self.gains[node * nodes..][..nodes];
        let has_room = parents.len() < self.knowledge.max_parents;
        let open = |other| has_room && self.knowledge.allowed.has(other, node);
        self.scores[node] = self.scorer.gains((node, parents), open, &mut self.fit, gains);
        self.hopeful[node].clear();
        let mut best = f64::NEG_INFINITY;
        for (other, &gain) in gains.iter().enumerate() {
            if gain <= 0.0 {
                best = best.max(gain);
            } else if !parents.contains(&other) {
                self.hopeful[node].push(other);
            }
        }
        self.best_of_rest[node] = best;
    }

    fn trace_ancestors(&mut self) {
        let words = self.scorer.nodes.div_ceil(64);
        topological_order(&self.parents, &mut self.sorted);
        self.ancestors.fill(0);
        for &node in &self.sorted {
            for &parent in &self.parents[node] {
                for word in 0..words {
                    self.ancestors[node * words + word] |= self.ancestors[parent * words + word];
                }
                self.ancestors[node * words + parent / 64] |= 1 << (parent % 64);
            }
        }
    }

    fn leads(&self, from: usize, to: usize) -> bool {
        self.ancestors[to * self.scorer.nodes.div_ceil(64) + from / 64] >> (from % 64) & 1 == 1
    }

    fn gain(&self, from: usize, to: usize) -> f64 {
        self.gains[to * self.scorer.nodes + from]
    }

    fn can_reverse(&self, from: usize, to: usize) -> bool {
        self.gain(to, from).is_finite() && !self.parents[to].iter().any(|&o| self.leads(from, o))
    }

    fn toggle(&mut self, from: usize, to: usize) {
        match self.parents[to].binary_search(&from) {
            Ok(place) => drop(self.parents[to].remove(place)),
            Err(place) => self.parents[to].insert(place, from),
        }
        self.rescore(to);
    }

    fn apply(&mut self, step: Move) {
        let (Move::Toggle(from, to) | Move::Reverse(from, to)) = step;
        self.toggle(from, to);
        if matches!(step, Move::Reverse(..)) {
            self.toggle(to, from);
        }
        self.trace_ancestors();
    }

    fn score(&self) -> f64 {
        self.scores.iter().sum()
    }

    fn found(&self) -> Found {
        Found { score: self.score(), parents: self.parents.clone() }
    }

    fn return_to(&mut self, parents: &[Vec<usize>]) {
        for (node, own) in parents.iter().enumerate() {
            if self.parents[node] != *own {
                self.parents[node].clone_from(own);
                self.rescore(node);
            }
        }
        self.trace_ancestors();
    }

    /// The best of the `fresh` moves that gain more than `least`. The first wins a tie.
    fn best_move(&self, least: f64, fresh: impl Fn(Move) -> bool) -> Option<Move> {
        let (mut bar, mut best) = (least + self.scorer.tolerance, None);
        let mut offer = |bar: &mut f64, gain: f64, step: Move| {
            if fresh(step) {
                (*bar, best) = (gain + self.scorer.tolerance, Some(step));
            }
        };
        for &to in &self.order {
            for &from in &self.hopeful[to] {
                if self.gain(from, to) > bar && !self.leads(to, from) {
                    offer(&mut bar, self.gain(from, to), Move::Toggle(from, to));
                }
            }
        }
        for &to in &self.order {
            for &from in &self.parents[to] {
                let dropped = self.gain(from, to);
                if dropped > bar && !self.knowledge.required.has(from, to) {
                    offer(&mut bar, dropped, Move::Toggle(from, to));
                }
                let reversed = dropped + self.gain(to, from);
                if reversed > bar && self.can_reverse(from, to) {
                    offer(&mut bar, reversed, Move::Reverse(from, to));
                }
            }
        }
        for &to in &self.order {
            if self.best_of_rest[to] > bar {
                for from in 0..self.scorer.nodes {
                    let promising = self.gain(from, to) > bar && !self.leads(to, from);
                    if promising && !self.parents[to].contains(&from) {
                        offer(&mut bar, self.gain(from, to), Move::Toggle(from, to));
                    }
                }
            }
        }
        best
    }

    /// Go to a local optimum, or with `tabu` to the best graph met on the way past it.
    fn climb(&mut self, tabu: bool, control: &Control) -> Result<()> {
        let (mut hash, mut recent) = (0, VecDeque::with_capacity(TABU + 1));
        let (mut best, mut idle) = (self.score(), 0);
        let mut trail = Vec::new();
        let least = if tabu { f64::NEG_INFINITY } else { 0.0 };
        while idle < TABU {
            control.check()?;
            let fresh = |step: Move| !recent.contains(&(hash ^ step.key()));
            let Some(step) = self.best_move(least, fresh) else { break };
            recent.truncate(TABU - 1);
            recent.push_front(hash);
            hash ^= step.key();
            self.apply(step);
            if self.score() > best + self.scorer.tolerance {
                (best, idle) = (self.score(), 0);
                trail.clear();
            } else {
                idle += 1;
                trail.push(step);
            }
        }
        while let Some(step) = trail.pop() {
            self.apply(match step {
                Move::Reverse(from, to) => Move::Reverse(to, from),
                toggle => toggle,
            });
        }
        Ok(())
    }

    fn arcs_at(&self, wanted: impl Fn(usize, usize) -> bool) -> Vec<(usize, usize)> {
        let into = |(to, own): (usize, &'_ Vec<usize>)| {
            own.clone().into_iter().map(move |from| (from, to))
        };
        self.parents
            .iter()
            .enumerate()
            .flat_map(into)
            .filter(|&(from, to)| wanted(from, to))
            .collect()
    }

    /// Disturb the graph around one node. Scattered changes would each be undone at once.
    fn perturb(&mut self, rng: &mut ChaCha8Rng) {
        shuffle(rng, &mut self.order);
        let centre = self.order[0];
        let mut near = vec![false; self.scorer.nodes];
        near[centre] = true;
        let spread = uniform(rng) / 2.0;
        for (from, to) in self.arcs_at(|from, to| from == centre || to == centre) {
            near[from + to - centre] = uniform(rng) < spread;
        }
        let mut arcs = self.arcs_at(|from, to| near[from] || near[to]);
        shuffle(rng, &mut arcs);
        let kind = below(rng, 3);
        for (from, to) in arcs {
            let turn = match kind {
                0 => uniform(rng) < 0.5,
                1 if near[from] => true,
                2 if near[to] => true,
                _ => continue,
            };
            if turn && self.can_reverse(from, to) {
                self.apply(Move::Reverse(from, to));
            } else if !self.knowledge.required.has(from, to) {
                self.apply(Move::Toggle(from, to));
            }
        }
    }

    /// Iterated local search, which sometimes moves on from a slightly worse optimum.
    fn walk(mut self, plan: &Plan<'_>, number: usize, control: &Control) -> Result<Found> {
        let mut rng = stream(plan.seed, number);
        let (mut best, mut current) = (self.found(), self.found());
        let restarts = (plan.restarts + WALKS - 1 - number) / WALKS;
        for restart in 0..restarts {
            self.perturb(&mut rng);
            self.climb(plan.tabu, control)?;
            let heat = HEAT * (1.0 - restart as f64 / restarts as f64);
            if self.score() >= current.score + heat * uniform(&mut rng).ln() - self.scorer.tolerance
            {
                current = self.found();
            } else {
                self.return_to(&current.parents);
            }
            if current.score > best.score + self.scorer.tolerance {
                best = current.clone();
            }
        }
        Ok(best)
    }
}

pub(super) fn search(
    scorer: &Scorer,
    knowledge: &Knowledge,
    plan: &Plan<'_>,
    control: &Control,
) -> Result<Graph> {
    let mut climber = Climber::new(scorer, knowledge, plan.order)?;
    climber.climb(plan.tabu, control)?;
    let walk = |number| climber.clone().walk(plan, number, control);
    let walks: Vec<Found> =
        (0..WALKS.min(plan.restarts)).into_par_iter().map(walk).collect::<Result<_>>()?;
    let better = |best: Found, next: Found| {
        if next.score > best.score + scorer.tolerance { next } else { best }
    };
    Ok(Graph::from_parents(&walks.into_iter().fold(climber.found(), better).parents))
}
