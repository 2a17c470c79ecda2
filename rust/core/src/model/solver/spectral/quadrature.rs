//! Predictions for one trait, with its two variances integrated out.

use ndarray::{Array1, Array2, Axis, array};

use super::likelihood::State;
use super::{Predictions, Problem};
use crate::runtime::Control;
use crate::{Error, Result};

const NODES: usize = 32;
/// The logit of the genetic share is first scanned so far either way, in such steps.
const REACH: f64 = 20.0;
const STEP: f64 = 0.5;
const NEGLIGIBLE_LOG_DENSITY: f64 = 12.0;

impl Problem<'_> {
    /// The model of unit variance with this logit of the genetic share, and the logit's log density.
    fn at_logit(
        &self,
        logit: f64,
        concentration: f64,
        control: &Control,
    ) -> Result<(State<'_>, f64)> {
        let shares = [-logit, logit].map(|x| 1.0 / (1.0 + x.exp()));
        let factors = shares.map(|share| array![[share.sqrt()]]).to_vec();
        let state = State::new(self, factors, control)?.ok_or(Error::NoConvergence("fit"))?;
        let deviance = state.ln_determinant + state.freedom * state.squares.ln();
        Ok((state, concentration * (shares[0] * shares[1]).ln() - deviance / 2.0))
    }

    /// The posterior means and variances, if the genetic share of a record's variance is a
    /// symmetric beta of this concentration, and the logarithm of that variance is uniform.
    ///
    /// # Errors
    /// There are several traits or more than two variances, or the work is cancelled.
    pub fn integrated_predictions(
        &self,
        concentration: f64,
        control: &Control,
    ) -> Result<Predictions> {
        if self.entries().count() != 2 {
            return Err(Error::Input("quadrature takes one trait with two variances".into()));
        }
        let logits = Array1::range(-REACH, REACH + STEP / 2.0, STEP);
        let density = |&logit: &f64| Ok(self.at_logit(logit, concentration, control)?.1);
        let densities: Vec<f64> = logits.iter().map(density).collect::<Result<_>>()?;
        let peak = densities.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let is_likely = |density: &f64| *density > peak - NEGLIGIBLE_LOG_DENSITY;
        let ends = densities.iter().position(is_likely).zip(densities.iter().rposition(is_likely));
        let (first, last) = ends.ok_or(Error::NoConvergence("fit"))?;

        let (targets, count) = self.basis.cross.dim();
        let (mut chances, mut weights) =
            (Vec::new(), Array2::zeros((0, count + self.unknowns.len())));
        let [mut own, mut explained, mut variances] =
            [(2, 1), (1, count), (targets, 1)].map(Array2::<f64>::zeros);
        for logit in Array1::linspace(logits[first] - STEP, logits[last] + STEP, NODES) {
            let (state, density) = self.at_logit(logit, concentration, control)?;
            let chance = (density - peak).exp();
            let scale = chance * state.squares / (state.freedom - 2.0).max(1.0);
            own.scaled_add(scale, &state.bases[0].variances());
            explained.scaled_add(scale, &state.bases[0].explained());
            variances.scaled_add(scale, &state.variances_from_unknowns(control)?);
            weights.append(Axis(0), state.weights().view()).expect("equal widths");
            chances.push(chance);
        }
        let (total, means) = (chances.iter().sum::<f64>(), self.means(weights.view()));
        let chances = Array1::from(chances) / total;
        let mean = chances.dot(&means);
        let spread = chances.dot(&(means - &mean).mapv_into(|x| x * x)).insert_axis(Axis(1));
        let variances = (variances + self.basis.unexplained(&own, &explained)) / total + spread;
        Ok(self.predictions(mean.insert_axis(Axis(1)).view(), variances.view()))
    }
}
