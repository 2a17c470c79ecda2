//! Other optima. Data that barely tell a curve from a line, or a wiggle from noise, give several.
//!
//! From one optimum, each λ in turn is moved over its whole range. The likelihood is taken as
//! quadratic, which a Gaussian's is, so that no step visits the rows.

use rayon::prelude::*;

use super::profile::Profile;
use super::search::{Evaluation, Smoothing};
use crate::model::solver::forest::Integral;
use crate::{Error, Result};

/// In log λ.
const STEP: f64 = 1.5;
/// A walk ends where the criterion has risen by this much. One this sharp is not walked at all.
const BARRIER: f64 = 20.0;
/// A dip this far above the optimum can still end below it, once the other parameters move.
const PROMISING: f64 = 2.0;
/// Walks end this far beyond the λ that halves a penalty's smoothest or its roughest component.
const BEYOND: f64 = 3.0;

pub(crate) struct Scan<'a> {
    pub integral: Integral<'a>,
    pub from: &'a Evaluation,
}

impl Scan<'_> {
    /// The criterion, up to a constant, with one log λ changed.
    fn value(&self, j: usize, log_lambda: f64) -> Result<f64> {
        let Self { integral, from } = *self;
        let (local, coefficients) = (&from.local, from.coefficients.view());
        Ok(Profile { integral, local, coefficients }.at(j, log_lambda - from.at[j])?.criterion)
    }

    /// Each dip's height above the optimum, and its log λ, on the way up or down.
    fn walk(
        &self,
        j: usize,
        range: &Smoothing,
        up: bool,
        base: f64,
    ) -> Result<Vec<(f64, usize, f64)>> {
        let (low, high) = (range.floor.ln() - BEYOND, range.ceiling.ln() + BEYOND);
        let step = if up { STEP } else { -STEP };
        let mut at =
            if up { self.from.at[j].max(low - step) } else { self.from.at[j].min(high - step) };
        let (mut before, mut falling, mut dips) = (0.0, false, vec![]);
        while before < BARRIER && (low - 1e-9..high + 1e-9).contains(&(at + step)) {
            let height = match self.value(j, at + step) {
                Err(Error::NotPositiveDefinite { .. }) => break,
                value => value? - base,
            };
            let falls = height < before - 1e-4;
            if falling && !falls {
                dips.push((before, j, at));
            }
            (at, before, falling) = (at + step, height, falls);
        }
        dips.extend(falling.then_some((before, j, at)));
        Ok(dips)
    }

    /// Parameters from which a search may reach a lower optimum, the likeliest first.
    pub fn starts(&self, smoothing: &[Smoothing]) -> Result<Vec<Vec<f64>>> {
        let open = |&j: &usize| !smoothing[j].fixed && self.from.hessian[[j, j]] < BARRIER;
        let walks: Vec<_> =
            (0..smoothing.len()).filter(open).flat_map(|j| [(j, true), (j, false)]).collect();
        let Some(&(first, _)) = walks.first() else { return Ok(vec![]) };
        let base = self.value(first, self.from.at[first])?;
        let dips = walks.into_par_iter().map(|(j, up)| self.walk(j, &smoothing[j], up, base));
        let mut dips = dips.collect::<Result<Vec<_>>>()?.concat();
        dips.retain(|dip| dip.0 < PROMISING);
        dips.sort_by(|a, b| a.0.total_cmp(&b.0));
        let start = |(_, j, log_lambda): (f64, usize, f64)| {
            let mut at = self.from.at.clone();
            at[j] = log_lambda;
            at
        };
        Ok(dips.into_iter().map(start).collect())
    }
}
