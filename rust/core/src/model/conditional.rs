//! The random effects given the data and the other parameters.

use rayon::prelude::*;

use super::RandomEffects;
use super::gaussian::Combinations;
use super::solver::pair_of;
use super::solver::sparse::penalised::{Moments, Penalised};
use super::term::Lambda;
use crate::runtime::Control;
use crate::{Error, Result};

/// The Gaussian that Laplace's approximation takes the effects for.
pub struct Conditional<'a> {
    effects: &'a RandomEffects,
    lambda: Lambda,
    penalised: Penalised<'a>,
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
        if !penalised.factorize(&effects.cross_products(weights), &lambda, control)? {
            return Err(Error::NoConvergence("search for the random effects"));
        }
        let mut inverse = Moments::default();
        penalised.invert(&mut inverse, control)?;
        Ok(Self {
            effects,
            covariance: effects.scale_moments(&lambda, &inverse),
            lambda,
            penalised,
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
