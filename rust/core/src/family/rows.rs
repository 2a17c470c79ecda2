//! A family applied to many rows.

use std::ops::Range;

use ndarray::{Array2, ArrayViewMut1, Axis};
use rayon::prelude::*;

use super::{Family, Observation, Predictors, SLOTS};
use crate::Result;
use crate::resample::stream;
use crate::runtime::{Control, memory};

const BLOCK: usize = 1024;
/// Simulations that share the work of making the rows ready.
const BATCH: usize = 4096;

/// One value for each row, or a single one for all.
#[derive(Debug, Clone, Copy)]
pub struct PerRow<'a>(pub &'a [f64]);

impl PerRow<'_> {
    #[inline(always)]
    pub fn at(&self, row: usize) -> f64 {
        self.0[row.min(self.0.len() - 1)]
    }

    /// The values of some rows. A single one is repeated in `room`.
    #[inline(always)]
    pub fn slice<'a>(&'a self, rows: Range<usize>, room: &'a mut [f64]) -> &'a [f64] {
        let &[single] = self.0 else { return &self.0[rows] };
        room[..rows.len()].fill(single);
        &room[..rows.len()]
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Responses<'a> {
    pub y: PerRow<'a>,
    /// See [`Observation::size`].
    pub size: PerRow<'a>,
    /// What each row's log density is multiplied by.
    pub weight: PerRow<'a>,
}

impl Responses<'_> {
    #[inline(always)]
    pub fn at(&self, row: usize) -> Observation {
        Observation { y: self.y.at(row), size: self.size.at(row) }
    }
}

/// The distribution of each of `count` rows.
#[derive(Debug, Clone, Copy)]
pub struct Rows<'a> {
    pub family: Family,
    pub count: usize,
    pub responses: Responses<'a>,
    pub predictors: [PerRow<'a>; SLOTS],
}

impl Rows<'_> {
    #[inline(always)]
    pub fn at(&self, row: usize) -> Predictors<f64> {
        Predictors(self.predictors.map(|values| values.at(row)))
    }

    /// `K` numbers for each row, as `K` rows of a matrix.
    ///
    /// # Errors
    /// Cancellation.
    pub fn map<const K: usize>(
        &self,
        control: &Control,
        f: impl Fn(Observation, &Predictors<f64>) -> [f64; K] + Sync,
    ) -> Result<Array2<f64>> {
        let mut out = Array2::zeros((K, self.count));
        let blocks = out.axis_chunks_iter_mut(Axis(1), BLOCK).into_par_iter().enumerate();
        blocks.try_for_each(|(block, mut out)| {
            for (within, row) in (block * BLOCK..).take(out.ncols()).enumerate() {
                for (k, value) in f(self.responses.at(row), &self.at(row)).into_iter().enumerate() {
                    out[[k, within]] = value;
                }
            }
            control.check()
        })?;
        Ok(out)
    }

    /// A row of `width` for each simulation, which `take` is given with each row's draw in turn.
    fn each_draw(
        &self,
        simulations: Range<usize>,
        seed: u64,
        width: usize,
        control: &Control,
        take: impl Fn(&mut ArrayViewMut1<'_, f64>, usize, f64) + Sync,
    ) -> Result<Array2<f64>> {
        control.expect(simulations.len());
        let mut out = memory::zeros((simulations.len(), width));
        let batches = out.axis_chunks_iter_mut(Axis(0), BATCH).zip(simulations.step_by(BATCH));
        for (mut batch, first) in batches {
            let streams = (first..).map(|number| stream(seed, number));
            let mut running: Vec<_> = batch.outer_iter_mut().zip(streams).collect();
            for start in (0..self.count).step_by(BLOCK) {
                let end = self.count.min(start + BLOCK);
                let ready = |row| self.family.sampler(self.responses.size.at(row), self.at(row));
                let samplers: Vec<_> =
                    (start..end).into_par_iter().with_min_len(128).map(ready).collect();
                running.par_iter_mut().try_for_each(|(out, rng)| {
                    (start..).zip(&samplers).for_each(|(row, it)| take(out, row, it.draw(rng)));
                    control.check()
                })?;
                let done = |rows: usize| running.len() * rows / self.count;
                control.advance(done(end) - done(start));
            }
        }
        Ok(out)
    }

    /// New responses, one simulation a row.
    ///
    /// # Errors
    /// Cancellation.
    pub fn simulate(
        &self,
        simulations: usize,
        seed: u64,
        control: &Control,
    ) -> Result<Array2<f64>> {
        self.each_draw(0..simulations, seed, self.count, control, |out, row, y| out[row] = y)
    }

    /// For each simulation, the sum of r² − skew r over its Pearson residuals r, and its zeros.
    ///
    /// # Errors
    /// Cancellation.
    pub fn simulate_summaries(
        &self,
        [mean, inverse_sd, skew]: [PerRow<'_>; 3],
        simulations: Range<usize>,
        seed: u64,
        control: &Control,
    ) -> Result<Array2<f64>> {
        self.each_draw(simulations, seed, 2, control, |out, row, y| {
            let residual = (y - mean.at(row)) * inverse_sd.at(row);
            out[0] += residual * (residual - skew.at(row));
            out[1] += f64::from(y == 0.0);
        })
    }
}
