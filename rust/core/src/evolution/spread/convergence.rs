//! Stayton's (2015) measures of convergence, and their forms that compare lineages at equal times
//! (Grossnickle et al. 2024). Ancestors are the Brownian estimates.

use std::ops::Range;

use ndarray::Array2;

use super::Histories;
use crate::Result;
use crate::linalg::gram;
use crate::resample::{Draw, Schedule, run_each};
use crate::runtime::{Control, unwind_if_cancelled, vectorised};
use crate::tree::{Pruning, Root, Tree};

/// A node of one lineage, and the point of the other at that time: between two nodes, with this
/// weight on the second.
struct Moment {
    node: usize,
    between: [usize; 2],
    weight: f64,
}

/// Its nodes are counted among those that any pair uses, except for `ancestor`.
struct Pair {
    ancestor: usize,
    /// From each tip back to the common ancestor.
    lineages: [Vec<usize>; 2],
    moments: Vec<Moment>,
}

pub struct Convergence<'a> {
    tree: &'a Tree,
    histories: &'a Histories<'a>,
    brownian: Pruning<'a>,
    used: Vec<usize>,
    pairs: Vec<Pair>,
    /// Divide C4 by all distances below the common ancestor, as convevol does, and not by its branches'.
    all_distances: bool,
    sizes: Vec<usize>,
}

impl<'a> Convergence<'a> {
    /// `tree` is in preorder, and `pairs` are its nodes.
    pub fn new(
        tree: &'a Tree,
        histories: &'a Histories<'a>,
        pairs: &[[usize; 2]],
        all_distances: bool,
    ) -> Self {
        let (parents, depths) = (tree.parents(), tree.depths());
        let (mut used, mut places) = (Vec::new(), vec![None; tree.nodes()]);
        let mut place = |node: usize| {
            *places[node].get_or_insert_with(|| {
                used.push(node);
                used.len() - 1
            })
        };
        let trace = |&tips: &[usize; 2]| {
            let (mut heads, mut paths) = (tips, tips.map(|tip| vec![tip]));
            while heads[0] != heads[1] {
                let side = usize::from(heads[1] > heads[0]);
                heads[side] = parents[heads[side]];
                paths[side].push(heads[side]);
            }
            let mut moments = Vec::new();
            for (own, other) in [(&paths[0], &paths[1]), (&paths[1], &paths[0])] {
                for &node in own[1..own.len() - 1].iter().filter(|&&x| depths[x] > depths[heads[0]])
                {
                    // A lineage that has died out is nowhere.
                    let after = other.partition_point(|&x| depths[x] >= depths[node]);
                    if after > 0 {
                        let [early, late] = [other[after], other[after - 1]];
                        let weight =
                            (depths[node] - depths[early]) / (depths[late] - depths[early]);
                        moments.push(Moment {
                            node: place(node),
                            between: [place(early), place(late)],
                            weight,
                        });
                    }
                }
            }
            let lineages = paths.map(|path| path.into_iter().map(&mut place).collect());
            Pair { ancestor: heads[0], lineages, moments }
        };
        let pairs = pairs.iter().map(trace).collect();
        let brownian = Pruning::new(tree, tree.lengths().to_vec());
        Self { tree, histories, brownian, used, pairs, all_distances, sizes: tree.clade_sizes() }
    }

    /// For each pair: C1 to C4; the same at equal times, or NaN; and the distance between its tips.
    fn measure(&self, draw: &Draw, [states, slopes]: &mut [Vec<f64>; 2]) -> Vec<[f64; 9]> {
        let (tree, width) = (self.tree, self.histories.width);
        let mut change = vec![0.0; tree.nodes()];
        vectorised(
            #[inline(always)]
            || {
                self.histories.fill(draw, states);
                self.brownian.rise(states, slopes, width);
                self.brownian.fall(Root::Unknown, states, slopes, width);
                for (node, parent) in tree.branches().rev() {
                    let slope = &slopes[node * width..][..width];
                    change[parent] += change[node]
                        + tree.lengths()[node] * crate::linalg::dot(slope, slope).sqrt();
                }
            },
        );
        let state = |node: usize| &states[node * width..][..width];
        if self.all_distances {
            let mut ancestors: Vec<usize> = self.pairs.iter().map(|pair| pair.ancestor).collect();
            ancestors.sort_unstable();
            ancestors.dedup();
            let apart = |a, b| {
                state(a).iter().zip(state(b)).map(|(x, y)| (x - y).powi(2)).sum::<f64>().sqrt()
            };
            for top in ancestors {
                let row = |a: usize| {
                    unwind_if_cancelled();
                    (top + 1..a).map(|b| apart(a, b)).sum::<f64>()
                };
                change[top] = (top + 1..top + self.sizes[top]).map(row).sum::<f64>();
            }
        }
        let points =
            Array2::from_shape_fn((self.used.len(), width), |(i, j)| state(self.used[i])[j]);
        let products = gram(points.view());
        let square = |a: usize, b: usize| {
            (products[[a, a]] + products[[b, b]] - 2.0 * products[[a, b]]).max(0.0)
        };
        let measures = |Pair { ancestor, lineages: [first, second], moments }: &Pair| {
            let now = square(first[0], second[0]).sqrt();
            let ever = first
                .iter()
                .flat_map(|&a| second.iter().map(move |&b| square(a, b)))
                .fold(0.0, f64::max);
            let at_once = |&Moment { node, between: [a, b], weight: w }| {
                ((1.0 - w) * square(node, a) + w * square(node, b) - w * (1.0 - w) * square(a, b))
                    .max(0.0)
            };
            let timed = moments.iter().map(at_once).fold(f64::NAN, f64::max);
            let path: f64 =
                first.windows(2).chain(second.windows(2)).map(|x| square(x[0], x[1]).sqrt()).sum();
            let mut out = [now; 9];
            for (out, most) in out.chunks_mut(4).zip([ever.sqrt(), timed.sqrt()]) {
                let closed = most - now;
                out.copy_from_slice(
                    &[most, 1.0, path, change[*ancestor]].map(|whole| closed / whole.max(1e-100)),
                );
            }
            out
        };
        self.pairs.iter().map(measures).collect()
    }

    /// For each draw, the measures' means over the pairs that have them, with these weights; or
    /// without weights, those of every pair.
    ///
    /// # Errors
    /// Cancellation.
    pub fn run(
        &self,
        weights: Option<&[f64]>,
        schedule: &Schedule,
        range: Range<usize>,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let evaluate = |draw: &Draw, scratch: &mut [Vec<f64>; 2], out: &mut [f64]| {
            let pairs = self.measure(draw, scratch);
            let Some(weights) = weights else {
                out.copy_from_slice(pairs.as_flattened());
                return Ok(());
            };
            for (column, out) in out.iter_mut().enumerate() {
                let known = || pairs.iter().zip(weights).filter(|(pair, _)| !pair[column].is_nan());
                *out = known().map(|(pair, w)| w * pair[column]).sum::<f64>()
                    / known().map(|x| x.1).sum::<f64>();
            }
            Ok(())
        };
        let width = if weights.is_some() { 9 } else { 9 * self.pairs.len() };
        run_each(
            schedule,
            range,
            width,
            || [self.histories.blank(), self.histories.blank()],
            evaluate,
            control,
        )
    }
}
