//! The random effects given the data and the other parameters.

use rayon::prelude::*;

use super::RandomEffects;
use super::gaussian::{Combinations, Covariance};
use super::solver::pair_of;
use super::solver::sparse::penalised::{Moments, Penalised};
use super::term::Lambda;
use crate::runtime::Control;
use crate::{Error, Result};

const OUTSIDE: Error = Error::NoConvergence("search for the random effects");

/// The Gaussian that Laplace's approximation takes the effects for.
pub struct Conditional<'a> {
    effects: &'a RandomEffects,
    lambda: Lambda,
    penalised: Penalised<'a>,
    residual: Option<Covariance<'a>>,
    /// `ΛA⁻¹Λᵀ`, wherever two effects share a row.
    pub covariance: Moments,
}

impl<'a> Conditional<'a> {
    /// `weights` has each row's information on each pair of the predictors that hold effects. It
    /// is one by default, and may be negative.
    ///
    /// # Errors
    /// Cancellation, sizes that do not match, or weights that belong to no mode.
    pub fn new(
        effects: &'a RandomEffects,
        theta: &[f64],
        weights: Option<&[Vec<f64>]>,
        control: &Control,
    ) -> Result<Self> {
        let matches = |weights: &[Vec<f64>]| {
            weights.len() == pair_of(0, effects.slots().len())
                && weights.iter().all(|each| each.len() == effects.rows())
        };
        if theta.len() != effects.parameters() || !weights.is_none_or(matches) {
            return Err(Error::Input("the parameters or weights do not match the effects".into()));
        }
        let (mut penalised, lambda) = (Penalised::new(effects, control)?, effects.lambda(theta));
        penalised.set_structures(theta)?;
        let at = |_| {
            Covariance::at(effects, theta, weights.map(|it| &it[0][..]), false, control)?
                .ok_or(OUTSIDE)
        };
        let residual = effects.residual.as_ref().map(at).transpose()?;
        let cross = match &residual {
            Some(residual) => residual.cross_products(control)?,
            None => effects.cross_products(weights),
        };
        if !penalised.factorize(&cross, &lambda, control)? {
            return Err(OUTSIDE);
        }
        let mut inverse = Moments::default();
        penalised.invert(&mut inverse, control)?;
        Ok(Self {
            effects,
            covariance: effects.scale_moments(&lambda, &inverse),
            lambda,
            penalised,
            residual,
        })
    }

    /// How much each row's random part follows its own response, for weights of one.
    ///
    /// # Errors
    /// Cancellation.
    pub fn leverages(&self, control: &Control) -> Result<Vec<f64>> {
        Ok(match &self.residual {
            Some(residual) => residual.of_effects(&self.covariance, false, control)?.rows,
            None => self.effects.row_variances(&self.covariance).swap_remove(0),
        })
    }

    /// # Errors
    /// Cancellation, or combinations of other effects.
    pub fn variances(&self, z: &Combinations, control: &Control) -> Result<Vec<f64>> {
        let variance = |i: usize| {
            control.check()?;
            Ok(self.penalised.inverse_form(&self.effects.scale_sparse(&self.lambda, z.of(i))))
        };
        (0..z.count(self.effects.size())?).into_par_iter().map(variance).collect()
    }
}
