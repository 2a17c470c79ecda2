//! The clade whose contrasts differ most from the rest of its regime, and the P of that maximum.
//!
//! Squared contrasts are permuted within regimes, among those of like variance. So the test needs
//! neither normal changes, nor the covariance of the variables, nor that of their error. But where
//! single branches vary in rate, contrasts that share a branch are correlated, and permuting parts
//! them. The permuted statistics are raised by as much as that widens a clade's sum.

use super::rates::{Problem, Regimes};
use crate::Result;
use crate::resample::{Draw, Generator, Schedule, Scheme, p_values, run_each};
use crate::runtime::Control;
use crate::tree::Root;

/// A regime's contrasts are cut into strata of at least this size, and at most this many.
const STRATUM: usize = 60;
const STRATA: usize = 8;

struct Candidate {
    node: usize,
    /// The node that starts its regime.
    top: usize,
    /// Inside the clade and outside: the sum of the weights, and the effective number of contrasts.
    sides: [(f64, f64); 2],
}

pub(super) struct Scan<'a> {
    parents: &'a [usize],
    /// The ancestors that share their parent's regime, from the last on.
    heirs: Vec<usize>,
    /// Each contrast's ancestor, the share of evolution in its variance, and its square.
    contrasts: Vec<(usize, f64, f64)>,
    strata: Vec<Vec<u32>>,
    candidates: Vec<Candidate>,
    /// How much the sharing of branches multiplies the variance of a sum of squares.
    inflation: f64,
}

impl<'a> Scan<'a> {
    /// A candidate leaves at least `fewest` contrasts on both sides.
    pub fn new(problem: &Problem<'a>, regimes: &Regimes, fewest: usize, dimensions: f64) -> Self {
        let (tree, error) = (problem.tree, problem.error(&regimes.x));
        let (pass, parents) = (problem.pass(&regimes.rates(), error), tree.parents());
        let (by_error, children) = (pass.pruning.sensitivities(problem.noise), tree.child_counts());
        let nodes: Vec<usize> = pass.pruning.contrasted().collect();
        let weight = |node: usize| (1.0 - error * by_error[node]).max(1e-9);
        let contrasts = nodes.iter().map(|&x| (parents[x], weight(x), pass.contrasts[x])).collect();
        let inherits = |&node: &usize| children[node] > 0 && !regimes.shifts.contains(&node);
        let heirs = (1..tree.nodes()).rev().filter(inherits).collect();

        let mut members = vec![Vec::new(); regimes.shifts.len() + 1];
        nodes.iter().zip(0u32..).for_each(|(&x, i)| members[regimes.of_node[parents[x]]].push(i));
        let mut strata = Vec::new();
        for mut rows in members.into_iter().filter(|rows| !rows.is_empty()) {
            // Variances that differ by rounding alone are ties.
            rows.sort_by_key(|&i| (pass.pruning.variances[nodes[i as usize]] as f32).to_bits());
            let size = rows.len().div_ceil((rows.len() / STRATUM).clamp(1, STRATA));
            strata.extend(rows.chunks(size).map(<[u32]>::to_vec));
        }

        let mut scan =
            Self { parents, heirs, contrasts, strata, candidates: Vec::new(), inflation: 1.0 };
        let [counts, weights, squares] = [0, 1, 2].map(|power| {
            let mut sums = Vec::new();
            scan.sum_clades(|i| scan.contrasts[i].1.powi(power), &mut sums);
            sums
        });
        for &node in &scan.heirs {
            let top = regimes.of_node[node].checked_sub(1).map_or(0, |i| regimes.shifts[i]);
            let side = |sum: f64, squares: f64| (sum, sum * sum / squares.max(1e-300));
            let outside =
                side(weights[top] - weights[node], (squares[top] - squares[node]).max(1e-12));
            if counts[node].min(counts[top] - counts[node]) >= fewest as f64 {
                let sides = [side(weights[node], squares[node]), outside];
                scan.candidates.push(Candidate { node, top, sides });
            }
        }

        // The squares' variance is taken beside the best clade, so that a shift does not add to it.
        let best = scan.best(|i| i, &mut Vec::new()).1;
        let (clade, mut moments) = (best..best + tree.clade_sizes()[best], [[0.0; 3]; 2]);
        for &(ancestor, weight, square) in &scan.contrasts {
            let is_inside =
                clade.contains(&ancestor) && regimes.of_node[ancestor] == regimes.of_node[best];
            (0..3).for_each(|power| {
                moments[usize::from(is_inside)][power] += weight * square.powi(power as i32)
            });
        }
        let scatter = |[count, sum, squares]: [f64; 3]| {
            if sum > 0.0 { count * (squares * count / (sum * sum) - 1.0) } else { 0.0 }
        };
        let variance =
            (scatter(moments[0]) + scatter(moments[1])) / (moments[0][0] + moments[1][0]);
        let mut parts = regimes.rates();
        parts.iter_mut().zip(tree.lengths()).for_each(|(part, length)| *part *= length);
        let precisions = pass.pruning.precisions(Root::Unknown);
        let shared: f64 = parts.iter().zip(precisions).skip(1).map(|(a, b)| (a * b).powi(2)).sum();
        let uneven = (1.0 - 2.0 / (dimensions * variance)).max(0.0);
        scan.inflation += uneven * (shared / pass.pruning.squared_shares(&parts) - 1.0).max(0.0);
        scan
    }

    /// For each ancestor, the sum over the contrasts of its clade that are in its regime.
    fn sum_clades(&self, value: impl Fn(usize) -> f64, sums: &mut Vec<f64>) {
        sums.clear();
        sums.resize(self.parents.len(), 0.0);
        self.contrasts.iter().enumerate().for_each(|(i, contrast)| sums[contrast.0] += value(i));
        self.heirs.iter().for_each(|&node| sums[self.parents[node]] += sums[node]);
    }

    /// The greatest likelihood ratio for two variances against one, and its clade, or else the root.
    fn best(&self, source: impl Fn(usize) -> usize, sums: &mut Vec<f64>) -> (f64, usize) {
        self.sum_clades(|i| self.contrasts[i].1 * self.contrasts[source(i)].2, sums);
        let ratio = |&Candidate { node, top, sides: [inside, outside] }| {
            let means =
                [sums[node] / inside.0, (sums[top] - sums[node]) / outside.0].map(|x| x.max(1e-12));
            let pooled = (inside.1 * means[0] + outside.1 * means[1]) / (inside.1 + outside.1);
            let ratio = -inside.1 * (means[0] / pooled).ln() - outside.1 * (means[1] / pooled).ln();
            (ratio, node)
        };
        self.candidates
            .iter()
            .map(ratio)
            .fold((f64::NEG_INFINITY, 0), |a, b| if b.0 > a.0 { b } else { a })
    }

    /// The best clade and its P, if there is any candidate.
    pub fn test(
        &self,
        permutations: usize,
        seed: u64,
        control: &Control,
    ) -> Result<Option<(usize, f64)>> {
        let (_, node) = self.best(|i| i, &mut Vec::new());
        if node == 0 || permutations == 0 {
            return Ok(None);
        }
        let schedule =
            Schedule::new(self.strata.clone(), seed, Generator::Native, Scheme::Permute)?;
        let greatest = |draw: &Draw, sums: &mut Vec<f64>, out: &mut [f64]| {
            let inflation = if draw.number == 0 { 1.0 } else { self.inflation };
            out[0] = inflation * self.best(|i| draw.rows[i] as usize, sums).0;
            Ok(())
        };
        let null = run_each(&schedule, 0..permutations + 1, 1, Vec::new, greatest, control)?;
        Ok(Some((node, p_values(null.view())[0])))
    }
}
