//! Histories of a character, drawn given its tips (Nielsen 2002; Hobolth and Stone 2009).

use rayon::prelude::*;

use super::Chain;
use crate::Result;
use crate::posterior::Stream;
use crate::runtime::Control;

/// The root's state, and the segments of every branch from parent to child.
#[derive(Debug, Clone, Default)]
pub struct Map {
    pub root: usize,
    pub nodes: Vec<usize>,
    pub states: Vec<usize>,
    pub lengths: Vec<f64>,
}

/// A position below `count`, with probability in proportion to its weight.
fn choose(
    random: &mut Stream,
    count: usize,
    total: Option<f64>,
    weight: impl Fn(usize) -> f64,
) -> usize {
    let mut left = random.uniform() * total.unwrap_or_else(|| (0..count).map(&weight).sum());
    let mut chosen = 0;
    for (place, weight) in (0..count).map(weight).enumerate().filter(|(_, weight)| *weight > 0.0) {
        (chosen, left) = (place, left - weight);
        if left <= 0.0 {
            break;
        }
    }
    chosen
}

impl Chain<'_> {
    /// Map `i` depends on the seed and `i` alone.
    ///
    /// # Errors
    /// As [`Chain::summary`], or cancellation.
    pub fn maps(
        &mut self,
        rates: &[f64],
        count: usize,
        seed: u64,
        control: &Control,
    ) -> Result<Vec<Map>> {
        self.possible(rates)?;
        let draw = |number| control.check().map(|()| self.map(&mut Stream::new(seed, number)));
        (0..count).into_par_iter().map(draw).collect()
    }

    fn map(&self, random: &mut Stream) -> Map {
        let (k, weights) = (self.states, self.root_weights());
        let power = |m: usize, from: usize, to: usize| self.powers[(m * k + from) * k + to];
        let mut map = Map { root: choose(random, k, None, |i| weights[i]), ..Map::default() };
        let (mut ends, mut times) = (vec![map.root; self.tree.nodes()], Vec::new());
        for (node, parent) in self.tree.branches() {
            let (mut state, length) = (ends[parent], self.tree.lengths()[node]);
            let row = &self.transitions[(node * k + state) * k..][..k];
            let end = choose(random, k, None, |j| row[j] * self.partials[node * k + j]);
            ends[node] = end;
            let (least, chances) = self.jumps.of(node);
            let chance = |m: usize| chances[m] * power(least + m, state, end);
            let jumps = least + choose(random, chances.len(), Some(row[end]), chance);
            times.clear();
            times.extend((0..jumps).map(|_| length * random.uniform()));
            times.sort_unstable_by(f64::total_cmp);
            let mut start = 0.0;
            let mut close = |state: usize, time: f64| {
                map.nodes.push(node);
                map.states.push(state);
                map.lengths.push(time - std::mem::replace(&mut start, time));
            };
            for (&time, left) in times.iter().zip((0..jumps).rev()) {
                let next = choose(random, k, None, |j| power(1, state, j) * power(left, j, end));
                if next != state {
                    close(std::mem::replace(&mut state, next), time);
                }
            }
            close(state, length);
        }
        map
    }
}
