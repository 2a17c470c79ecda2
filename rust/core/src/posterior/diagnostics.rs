//! Summaries of draws, with the rank-normalised diagnostics of Vehtari et al. (2021).

use ndarray::parallel::prelude::*;
use ndarray::{Array2, ArrayView2, ArrayView3, Axis, aview1, s};

use super::effective::Centred;
use crate::family::special::normal_quantile;
use crate::runtime::Control;
use crate::{Error, Result};

pub const SUMMARY_COLUMNS: [&str; 8] =
    ["mean", "sd", "lower", "upper", "mcse", "ess_bulk", "ess_tail", "rhat"];

/// One row of [`SUMMARY_COLUMNS`] for each parameter of `draws` (chain, draw, parameter).
///
/// A parameter that never moves has no diagnostics, and one that is not finite has no summary.
///
/// # Errors
/// Chains of fewer than four draws, or cancellation.
pub fn summarise(
    draws: ArrayView3<'_, f64>,
    confidence: f64,
    control: &Control,
) -> Result<Array2<f64>> {
    let (chains, length, parameters) = draws.dim();
    if chains == 0 || length < 4 {
        return Err(Error::Input("diagnostics need a chain of at least 4 draws".into()));
    }
    let scores = NormalScores::new(chains * (length / 2) * 2);
    let mut table = Array2::zeros((parameters, SUMMARY_COLUMNS.len()));
    let rows = table.outer_iter_mut().into_par_iter();
    rows.zip(draws.axis_iter(Axis(2))).try_for_each(|(mut row, draws)| {
        control.check()?;
        row.assign(&aview1(&summarise_one(draws, confidence, &scores)));
        Ok(())
    })?;
    Ok(table)
}

fn summarise_one(draws: ArrayView2<'_, f64>, confidence: f64, scores: &NormalScores) -> [f64; 8] {
    let (length, half) = (draws.ncols(), draws.ncols() / 2);
    // Each chain is split in two. The middle draws of odd chains go last, and are not ranked.
    let mut values: Vec<f64> = Vec::with_capacity(draws.len());
    for chain in draws.rows() {
        values.extend(chain.slice(s![..half]).iter().chain(chain.slice(s![length - half..])));
    }
    let ranked = values.len();
    values.extend(draws.slice(s![.., half..length - half]));
    let (first, total) = (values[0], values.len() as f64);
    let mean = first + values.iter().map(|x| x - first).sum::<f64>() / total;
    if !mean.is_finite() {
        return [f64::NAN; 8];
    }
    let sd = (values.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / (total - 1.0)).sqrt();
    if sd == 0.0 {
        return [mean, 0.0, mean, mean, 0.0, f64::NAN, f64::NAN, f64::NAN];
    }
    let mut sorted: Vec<(f64, usize)> = values.iter().copied().zip(0..).collect();
    sorted.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let tail = (1.0 - confidence) / 2.0;
    let [lower, upper, low, high] = [tail, 1.0 - tail, 0.05, 0.95].map(|p| quantile(&sorted, p));
    sorted.retain(|&(_, position)| position < ranked);
    values.truncate(ranked);

    let mut work = vec![0.0; ranked];
    scores.assign(&sorted, &mut work);
    let bulk = Centred::new(&mut work, half);
    let (ess_bulk, rhat) = (bulk.effective_size(), bulk.rhat());
    let median = quantile(&sorted, 0.5);
    sorted.iter_mut().for_each(|entry| entry.0 = (entry.0 - median).abs());
    // The stable sort merges the two runs that folding leaves.
    sorted.sort_by(|a, b| a.0.total_cmp(&b.0));
    scores.assign(&sorted, &mut work);
    let rhat = rhat.max(Centred::new(&mut work, half).rhat());
    let [ess_low, ess_high] = [low, high].map(|limit| {
        work.iter_mut().zip(&values).for_each(|(below, &x)| *below = f64::from(x <= limit));
        Centred::new(&mut work, half).effective_size()
    });
    let mcse = sd / Centred::new(&mut values, half).effective_size().sqrt();
    [mean, sd, lower, upper, mcse, ess_bulk, ess_low.min(ess_high), rhat]
}

fn quantile(sorted: &[(f64, usize)], probability: f64) -> f64 {
    let place = probability.clamp(0.0, 1.0) * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[place as usize].0, sorted[place.ceil() as usize].0);
    below + place.fract() * (above - below)
}

/// The normal quantile of each rank, which all parameters share.
struct NormalScores(Vec<f64>);

impl NormalScores {
    fn of_rank(rank: f64, count: usize) -> f64 {
        normal_quantile((rank - 0.375) / (count as f64 + 0.25))
    }

    fn new(count: usize) -> Self {
        Self((1..=count).map(|rank| Self::of_rank(rank as f64, count)).collect())
    }

    /// Put each draw's score at its position. Ties share their mean rank.
    fn assign(&self, sorted: &[(f64, usize)], out: &mut [f64]) {
        let mut before = 0;
        for ties in sorted.chunk_by(|a, b| a.0 == b.0) {
            let score = match ties.len() {
                odd if odd % 2 == 1 => self.0[before + odd / 2],
                even => Self::of_rank((before + even / 2) as f64 + 0.5, self.0.len()),
            };
            ties.iter().for_each(|&(_, position)| out[position] = score);
            before += ties.len();
        }
    }
}
