//! A family applied to many rows.

use std::ops::Range;

use ndarray::parallel::prelude::*;
use ndarray::{Array2, Axis};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::SeedableRng;

use super::{Family, Observation, Predictors, SLOTS};
use crate::Result;
use crate::runtime::Control;

const BLOCK: usize = 1024;

/// One value for each row, or a single one for all.
#[derive(Debug, Clone, Copy)]
pub struct PerRow<'a>(pub &'a [f64]);

impl PerRow<'_> {
    #[inline(always)]
    pub fn at(&self, row: usize) -> f64 {
        self.0[row.min(self.0.len() - 1)]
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

/// The random numbers of one simulation, which depend on the seed and its number alone.
pub fn stream(seed: u64, number: usize) -> ChaCha8Rng {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    rng.set_stream(number as u64);
    rng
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

    fn each_draw(
        &self,
        mut rng: ChaCha8Rng,
        control: &Control,
        mut take: impl FnMut(usize, f64),
    ) -> Result<()> {
        for row in 0..self.count {
            if row % BLOCK == 0 {
                control.check()?;
            }
            take(row, self.family.draw(self.responses.size.at(row), &self.at(row), &mut rng));
        }
        control.advance(1);
        Ok(())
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
        control.expect(simulations);
        let mut out = Array2::zeros((simulations, self.count));
        out.outer_iter_mut().into_par_iter().enumerate().try_for_each(|(number, mut out)| {
            self.each_draw(stream(seed, number), control, |row, y| out[row] = y)
        })?;
        Ok(out)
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
        control.expect(simulations.len());
        let mut out = Array2::zeros((simulations.len(), 2));
        out.outer_iter_mut().into_par_iter().zip(simulations).try_for_each(
            |(mut out, number)| {
                self.each_draw(stream(seed, number), control, |row, y| {
                    let residual = (y - mean.at(row)) * inverse_sd.at(row);
                    out[0] += residual * (residual - skew.at(row));
                    out[1] += f64::from(y == 0.0);
                })
            },
        )?;
        Ok(out)
    }
}
