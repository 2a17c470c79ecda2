//! Networks learnt from resampled rows.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, ArrayView3, Axis};
use rand_chacha::rand_core::Rng;

use super::Learner;
use super::score::SINGULAR;
use crate::Result;
use crate::linalg::lower_gram_into;
use crate::resample::{Draw, Generator, Schedule, Scheme, below, run_each, shuffle};
use crate::runtime::Control;

/// A pair of nodes takes two bits of a value.
pub const PAIRS_PER_VALUE: usize = 16;

/// The centred cross-products of the drawn rows. Each distinct row enters once, with a weight.
fn scatter(data: ArrayView2<'_, f64>, rows: &[u32], weighted: &mut Vec<f64>) -> Array2<f64> {
    let (n, nodes) = data.dim();
    let (mut counts, mut sums) = (vec![0.0f64; n], vec![0.0; nodes]);
    rows.iter().for_each(|&row| counts[row as usize] += 1.0);
    weighted.clear();
    for (row, count) in data.axis_iter(Axis(0)).zip(counts).filter(|(_, count)| *count > 0.0) {
        let root = count.sqrt();
        sums.iter_mut().zip(row).for_each(|(sum, x)| *sum += count * x);
        weighted.extend(row.iter().map(|x| root * x));
    }
    let weighted = ArrayView2::from_shape((weighted.len() / nodes, nodes), weighted);
    let mut out = Array2::zeros((nodes, nodes));
    lower_gram_into(out.view_mut(), weighted.expect("whole rows").t());
    let mut varies = vec![true; nodes];
    for a in 0..nodes {
        let centred = |out: &Array2<f64>, b: usize| out[[a, b]] - sums[a] * sums[b] / n as f64;
        // A trait that is constant in this draw is left without edges.
        varies[a] = centred(&out, a) > SINGULAR * out[[a, a]];
        for b in 0..=a {
            let value = if varies[a] && varies[b] { centred(&out, b) } else { f64::from(a == b) };
            (out[[a, b]], out[[b, a]]) = (value, value);
        }
    }
    out
}

/// Where each replicate's scatter matrix comes from.
#[derive(Debug, Clone, Copy)]
pub enum Replicates<'a> {
    /// A resample of these rows, which must be centred.
    Rows(ArrayView2<'a, f64>),
    /// One of these matrices, such as the draws of a posterior.
    Matrices(ArrayView3<'a, f64>),
}

/// One row for each replicate of `range`, which count from 0.
///
/// The pairs `a > b` come row by row. A pair's low bit marks `a → b`, and its high bit `b → a`.
///
/// # Errors
/// As [`Learner::learn`].
pub fn bootstrap(
    source: Replicates<'_>,
    learner: &Learner,
    seed: u64,
    range: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let (n, nodes) = match source {
        Replicates::Rows(data) => data.dim(),
        Replicates::Matrices(all) => (learner.rows, all.dim().1),
    };
    let rows = vec![(0..n as u32).collect()];
    let schedule = Schedule::new(rows, seed, Generator::Native, Scheme::Bootstrap)?;
    let replicate = |draw: &Draw, weighted: &mut Vec<f64>, out: &mut [f64]| {
        let (mut rng, mut order) = (draw.rng(), (0..nodes).collect::<Vec<_>>());
        shuffle(&mut rng, &mut order);
        let scatter = match source {
            Replicates::Rows(data) => scatter(data, &draw.rows, weighted),
            Replicates::Matrices(all) => {
                let chosen = below(&mut rng, all.dim().0 as _) as usize;
                all.index_axis(Axis(0), chosen).to_owned()
            }
        };
        let pattern = learner.learn(scatter.view(), &order, rng.next_u64(), control)?.pattern;
        for (pair, (a, b)) in (0..nodes).flat_map(|a| (0..a).map(move |b| (a, b))).enumerate() {
            let code = u32::from(pattern.has(a, b)) + 2 * u32::from(pattern.has(b, a));
            out[pair / PAIRS_PER_VALUE] += f64::from(code << (2 * (pair % PAIRS_PER_VALUE)));
        }
        Ok(())
    };
    let width = (nodes * (nodes - 1) / 2).div_ceil(PAIRS_PER_VALUE);
    run_each(&schedule, range.start + 1..range.end + 1, width, Vec::new, replicate, control)
}
