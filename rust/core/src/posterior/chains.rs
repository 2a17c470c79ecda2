//! Runs chains in parallel. Chain `i` depends on the seed and `i` alone.

use std::ops::Range;

use ndarray::Array2;
use rayon::prelude::*;

use super::Stream;
use crate::runtime::{Control, memory};
use crate::{Error, Result};

/// The state of one Markov chain.
pub trait Sampler {
    /// Move once. A sampler may tune itself only while `warming` up.
    ///
    /// # Errors
    /// Whatever should end the run.
    fn sweep(&mut self, random: &mut Stream, warming: bool) -> Result<()>;

    /// Write the parameters to `draw`. Quantities too many to keep, such as scores, are added to
    /// `totals`, which start at zero and end divided by the number of draws.
    fn record(&mut self, draw: &mut [f64], totals: &mut [f64]);
}

/// Which chains to run, and for how long.
#[derive(Debug, Clone)]
pub struct Sampling {
    pub seed: u64,
    pub chains: Range<usize>,
    /// Sweeps discarded at the start of each chain.
    pub warmup: usize,
    /// Draws kept from each chain, one every `thin` sweeps.
    pub draws: usize,
    pub thin: usize,
}

/// One row a chain: its draws of `parameters` values each, then the means of its `totals`.
///
/// `start` makes the first state of the chain with that number.
///
/// # Errors
/// Those of the first chain that fails, or cancellation.
pub fn run_chains<S: Sampler>(
    sampling: &Sampling,
    (parameters, totals): (usize, usize),
    control: &Control,
    start: impl Fn(usize, &mut Stream) -> Result<S> + Sync,
) -> Result<Array2<f64>> {
    let Sampling { seed, ref chains, warmup, draws, thin } = *sampling;
    if parameters == 0 || draws == 0 || thin == 0 {
        return Err(Error::Input("a chain needs parameters, draws and sweeps".into()));
    }
    let width = draws * parameters + totals;
    control.expect(chains.len() * (warmup + draws * thin));
    let run = |(offset, row): (usize, &mut [f64])| {
        let mut random = Stream::new(seed, chains.start + offset);
        let mut sampler = start(chains.start + offset, &mut random)?;
        let mut advance = |sampler: &mut S, sweeps: usize, warming: bool| {
            (0..sweeps).try_for_each(|_| {
                control.check()?;
                sampler.sweep(&mut random, warming)
            })
        };
        advance(&mut sampler, warmup, true)?;
        control.advance(warmup);
        let (kept, totals) = row.split_at_mut(draws * parameters);
        // Progress is shared by the threads, so it is reported in batches.
        for batch in kept.chunks_mut(32 * parameters) {
            for draw in batch.chunks_exact_mut(parameters) {
                advance(&mut sampler, thin, false)?;
                sampler.record(draw, totals);
            }
            control.advance(batch.len() / parameters * thin);
        }
        totals.iter_mut().for_each(|total| *total /= draws as f64);
        Ok(())
    };
    memory::require(&[chains.len(), width]);
    let mut rows = vec![0.0; chains.len() * width];
    let outcomes: Vec<Result<()>> =
        rows.par_chunks_mut(width).with_max_len(1).enumerate().map(run).collect();
    outcomes.into_iter().collect::<Result<()>>()?;
    Ok(Array2::from_shape_vec((chains.len(), width), rows).expect("one row a chain"))
}
