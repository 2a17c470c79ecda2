//! One definition of each distribution, for every model that has a likelihood.
//!
//! A log density is written once, over any [`Real`]. Evaluating it on a [`Jet`] gives its exact
//! derivatives in the linear predictors, and nesting jets gives them up to the fourth order:
//!
//! ```
//! use phenokit_core::family::*;
//! let family = Family::new(Distribution::Poisson, Link::Log);
//! let eta = Jet::<Jet<f64, 1>, 1>::variable(Jet::variable(0.0, 0), 0);
//! let density = family.log_density(Observation::of(3.0), &Predictors::of_mean(eta));
//! assert_eq!(density.first[0].value, 3.0 - 1.0);
//! assert_eq!(density.second(0, 0).second(0, 0), -1.0);
//! ```

mod com_poisson;
mod density;
mod link;
mod moments;
mod random;
mod real;
pub mod rows;
mod series;
pub mod special;
mod tails;
mod tweedie;

pub use link::Link;
pub use real::{Dual, Jet, Real};

/// With mean μ. The dispersion's predictor is the log of the parameter named here.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Distribution {
    /// σ.
    Gaussian,
    /// σ of log y. Here μ is the median.
    LogNormal,
    /// The shape; variance μ² / shape.
    Gamma,
    Poisson,
    /// θ; variance μ + μ² / θ.
    NegativeBinomial,
    /// α; variance μ (1 + α).
    NegativeBinomial1,
    /// φ = 1 / ν; variance near φ μ.
    ComPoisson,
    Binomial,
    /// φ; the beta's shapes are μ φ and (1 − μ) φ.
    BetaBinomial,
    /// φ; variance μ (1 − μ) / (1 + φ).
    Beta,
    /// A beta between two cut points on the logit scale, beyond which lie exact zeros and ones.
    OrderedBeta,
    /// φ; variance φ μᵖ. The first shape is logit(p − 1).
    Tweedie,
}

/// Where zeros come from. The probability π is on the logit scale.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Zeros {
    Plain,
    /// P(0) = π + (1 − π) f(0).
    Inflated,
    /// P(0) = π.
    Hurdle,
    /// P(0) = 0.
    Truncated,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Family {
    pub distribution: Distribution,
    pub link: Link,
    pub zeros: Zeros,
    /// The dispersion's predictor is σ², 1 / θ or whatever else the variance is linear in.
    pub linear_dispersion: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Observation {
    /// For the binomials, a proportion.
    pub y: f64,
    /// The trials of a binomial; the precision of a Gaussian, log-normal, Gamma or Tweedie.
    pub size: f64,
}

impl Observation {
    pub fn of(y: f64) -> Self {
        Self { y, size: 1.0 }
    }
}

/// The positions in [`Predictors`]. Shapes take the last two.
pub const MEAN: usize = 0;
pub const DISPERSION: usize = 1;
pub const ZERO: usize = 2;
pub const SHAPE: usize = 3;
pub const SLOTS: usize = 5;

/// One row's linear predictors. A family ignores those that it does not have.
#[derive(Debug, Clone, Copy)]
pub struct Predictors<T>(pub [T; SLOTS]);

impl<T: Real> Predictors<T> {
    /// With all other predictors zero, which is unit dispersion.
    pub fn of_mean(eta: T) -> Self {
        let mut all = [T::constant(0.0); SLOTS];
        all[MEAN] = eta;
        Self(all)
    }
}

impl Predictors<f64> {
    /// As variables of differentiation, for those in `slots`.
    #[inline(always)]
    pub fn varying<const N: usize>(&self, slots: [usize; N]) -> Predictors<Jet<f64, N>> {
        let mut all = self.0.map(Jet::constant);
        for (variable, slot) in slots.into_iter().enumerate() {
            all[slot] = Jet::variable(self.0[slot], variable);
        }
        Predictors(all)
    }
}

impl Family {
    pub fn new(distribution: Distribution, link: Link) -> Self {
        Self { distribution, link, zeros: Zeros::Plain, linear_dispersion: false }
    }

    /// The log of the parameter that [`Distribution`] names.
    #[inline(always)]
    pub fn ln_dispersion<T: Real>(&self, at: &Predictors<T>) -> T {
        use Distribution::*;
        if !self.linear_dispersion {
            return at.0[DISPERSION];
        }
        let power = match self.distribution {
            Gaussian | LogNormal => 0.5,
            NegativeBinomial1 | ComPoisson | Tweedie => 1.0,
            _ => -1.0,
        };
        at.0[DISPERSION].ln() * power
    }
}
