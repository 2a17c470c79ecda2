//! From a linear predictor to a mean.

use std::f64::consts::PI;

use super::real::Real;
use super::special::{ln_normal_cdf, normal_quantile};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Link {
    Identity,
    Log,
    Sqrt,
    Inverse,
    Logit,
    Probit,
    Cloglog,
    Cauchit,
}

impl Link {
    /// Whether every predictor gives a mean between 0 and 1.
    pub fn is_bounded(self) -> bool {
        matches!(self, Self::Logit | Self::Probit | Self::Cloglog | Self::Cauchit)
    }

    pub fn predictor(self, mean: f64) -> f64 {
        match self {
            Self::Identity => mean,
            Self::Log => mean.ln(),
            Self::Sqrt => mean.sqrt(),
            Self::Inverse => 1.0 / mean,
            Self::Logit => mean.ln() - (-mean).ln_1p(),
            Self::Probit => normal_quantile(mean),
            Self::Cloglog => (-(-mean).ln_1p()).ln(),
            Self::Cauchit => (PI * (mean - 0.5)).tan(),
        }
    }

    #[inline(always)]
    pub fn mean<T: Real>(self, eta: T) -> T {
        match self {
            Self::Identity => eta,
            Self::Log => eta.exp(),
            Self::Logit => eta.logistic(),
            _ => self.uncommon_mean(eta),
        }
    }

    #[inline(never)]
    fn uncommon_mean<T: Real>(self, eta: T) -> T {
        match self {
            Self::Sqrt => eta * eta,
            Self::Inverse => eta.recip(),
            Self::Cauchit => {
                let x = eta.value();
                let r = 1.0 / (1.0 + x * x);
                let (third, fourth) = (6.0 * x * x - 2.0, 24.0 * x * (1.0 - x * x));
                let angle = 1f64.atan2(-x);
                eta.compose(&[angle, r, -2.0 * x * r * r, third * r.powi(3), fourth * r.powi(4)])
                    * (1.0 / PI)
            }
            _ => self.uncommon_ln_mean(eta).exp(),
        }
    }

    /// ln μ, which is NaN where μ would be negative.
    #[inline(always)]
    pub fn ln_mean<T: Real>(self, eta: T) -> T {
        match self {
            Self::Log => eta,
            Self::Logit => -(-eta).softplus(),
            _ => self.uncommon_ln_mean(eta),
        }
    }

    #[inline(never)]
    fn uncommon_ln_mean<T: Real>(self, eta: T) -> T {
        match self {
            Self::Sqrt => eta.ln() * 2.0,
            Self::Probit => eta.compose(&ln_normal_cdf(eta.value())),
            Self::Cloglog if eta.value() < -36.0 => eta,
            Self::Cloglog if eta.value() > 6.5 => T::constant(0.0),
            Self::Cloglog => (-(-eta.exp()).exp_m1()).ln(),
            _ => self.mean(eta).ln(),
        }
    }

    /// ln(1 − μ).
    #[inline(always)]
    pub fn ln_complement<T: Real>(self, eta: T) -> T {
        match self {
            Self::Logit | Self::Probit | Self::Cauchit => self.ln_mean(-eta),
            Self::Cloglog => -eta.exp(),
            _ => (-self.mean(eta)).ln_1p(),
        }
    }
}
