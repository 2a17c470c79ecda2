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
pub(crate) mod elementary;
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
pub use random::Sampler;
pub(crate) use random::uniform;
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
    /// A category between two thresholds on a latent scale, whose noise the link gives; `y` itself
    /// is not read. Successive thresholds take turns in the two shapes, so that each coefficient
    /// belongs to one predictor, and the zeros' predictor is positive where the second is the
    /// upper. An end category has one far away. Moments, tails and draws would need them all.
    Ordinal,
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
        let mut all = [Jet::constant(0.0); SLOTS];
        for (slot, jet) in all.iter_mut().enumerate() {
            *jet = Jet::variable(self.0[slot], slots.iter().position(|&s| s == slot).unwrap_or(N));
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

#[cfg(test)]
mod tests {
    use super::{Distribution::*, *};

    /// The derivatives of orders 1 to 4 along a direction in which every predictor moves.
    fn derivatives(family: Family, seen: Observation, t: f64) -> [f64; 5] {
        let t = Jet::<Jet<f64, 1>, 1>::variable(Jet::variable(t, 0), 0);
        let at =
            Predictors([t + 0.4, t * -0.5 + 0.9, t * 0.3 + -1.0, t * 0.2 + -0.5, t * 0.1 + 2.0]);
        let jet = family.log_density(seen, &at);
        let (low, high) = (jet.value, jet.second(0, 0));
        [low.value, low.first[0], high.value, high.first[0], high.second(0, 0)]
    }

    #[test]
    fn each_derivative_is_the_slope_of_the_one_before() {
        let counts = [Poisson, NegativeBinomial, NegativeBinomial1, ComPoisson, Tweedie];
        let mut cases = vec![];
        for link in [Link::Log, Link::Identity, Link::Sqrt, Link::Inverse] {
            cases.extend(counts.iter().flat_map(|&it| [0.0, 3.0, 20.0].map(|y| (it, link, y))));
            cases.extend([Gaussian, LogNormal, Gamma].map(|it| (it, link, 1.7)));
        }
        for link in [Link::Logit, Link::Probit, Link::Cloglog, Link::Cauchit] {
            cases.extend([Binomial, BetaBinomial, Beta, OrderedBeta].map(|it| (it, link, 0.25)));
        }
        for (distribution, link, y) in cases {
            for zeros in [Zeros::Plain, Zeros::Inflated, Zeros::Hurdle] {
                let family = Family { zeros, ..Family::new(distribution, link) };
                let [below, here, above] = [-1e-5, 0.0, 1e-5]
                    .map(|t| derivatives(family, Observation { y, size: 8.0 }, t));
                for order in 1..5 {
                    let slope = (above[order - 1] - below[order - 1]) / 2e-5;
                    assert!(
                        (slope - here[order]).abs() < 1e-5 * (1.0 + slope.abs()),
                        "{family:?} {y} {order}"
                    );
                }
            }
        }
    }
}
