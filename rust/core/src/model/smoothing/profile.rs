//! The criterion along one smoothing parameter, with the likelihood taken as quadratic.

use ndarray::{Array1, ArrayView1};
use rayon::prelude::*;

use super::search::{Local, Smoothing};
use crate::model::solver::forest::{Integral, Penalties, Prior};
use crate::runtime::Control;
use crate::{Error, Result};

/// A walk ends where the criterion has risen by this much.
const UNLIKELY: f64 = 7.0;
/// Or this far, in log λ, beyond the λ that halves a penalty's smoothest or roughest component.
const BEYOND: f64 = 7.0;

/// The fit at another value of one λ.
#[derive(Debug, Clone)]
pub struct Node {
    /// Of log λ.
    pub change: f64,
    /// The negative log marginal likelihood, up to a constant.
    pub criterion: f64,
    /// `ln |H| − ln |S|`. It falls with log λ at the rate of the effective degrees of freedom.
    pub volume: f64,
    /// The change of the coefficients.
    pub shift: Array1<f64>,
}

/// `coefficients` are the estimates under `local`.
pub(super) struct Profile<'a> {
    pub integral: Integral<'a>,
    pub local: &'a Local,
    pub coefficients: ArrayView1<'a, f64>,
}

impl Profile<'_> {
    pub fn at(&self, j: usize, change: f64) -> Result<Node> {
        let Self { integral, local, coefficients } = *self;
        let penalties = integral.penalties;
        let (mut lambdas, mut added) = (local.lambdas.clone(), vec![0.0; penalties.count()]);
        added[j] = lambdas[j] * change.exp_m1();
        lambdas[j] *= change.exp();
        let (posterior, added) =
            (integral.posterior(&lambdas, &local.cross)?, penalties.sum(&added));
        let pull = added.times(&penalties.forest, coefficients);
        let shift = -posterior.times(pull.view());
        let rise = (added.value(&penalties.forest, coefficients) + pull.dot(&shift)) / local.scale;
        let fit = local.df.map_or(rise, |df| df * (rise / df).max(-0.999).ln_1p());
        let volume =
            integral.narrowed(&lambdas, &local.cross)?.unwrap_or(posterior).log_determinant
                - Prior::new(penalties, &lambdas, integral.control)?.log_determinant;
        Ok(Node { change, criterion: (fit + volume) / 2.0, volume, shift })
    }

    fn walk(&self, j: usize, step: f64) -> Result<Vec<Node>> {
        let (local, mut nodes) = (self.local, Vec::new());
        let range = Smoothing::new(self.integral.penalties, j, &local.cross, (f64::NAN, true));
        let [low, high] = [range.floor, range.ceiling].map(|end| (end / local.lambdas[j]).ln());
        let (low, high, mut least) = (low - BEYOND, high + BEYOND, f64::INFINITY);
        let centre = 0f64.min(high).max(low);
        for (mut change, step) in [(centre, -step), (centre + step, step)] {
            while (low..=high).contains(&change) && !range.fixed {
                let node = match self.at(j, change) {
                    Err(Error::NotPositiveDefinite { .. }) => break,
                    node => node?,
                };
                least = least.min(node.criterion);
                let likely = node.criterion < least + UNLIKELY;
                nodes.push(node);
                if !likely {
                    break;
                }
                change += step;
            }
        }
        nodes.sort_by(|a, b| a.change.total_cmp(&b.change));
        Ok(nodes)
    }
}

/// For each smoothing parameter and step in `steps`, evenly spaced nodes over the values that REML
/// finds likely, with the other parameters held. The `aliased` coefficients stay at zero.
///
/// # Errors
/// Cancellation.
pub fn walks(
    penalties: &Penalties,
    aliased: &[usize],
    local: &Local,
    coefficients: ArrayView1<'_, f64>,
    steps: &[(usize, f64)],
    control: &Control,
) -> Result<Vec<Vec<Node>>> {
    let integral = Integral { penalties, aliased, restricted: true, control };
    let profile = Profile { integral, local, coefficients: coefficients.view() };
    steps.par_iter().map(|&(j, step)| profile.walk(j, step)).collect()
}
