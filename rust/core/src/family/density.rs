//! Log densities, with all their constants.

use super::com_poisson::ComPoisson;
use super::special::{LN_SQRT_2PI, ln_choose, ln_factorial, ln_rising};
use super::tweedie::Tweedie;
use super::{Distribution, Family, MEAN, Observation, Predictors, Real, SHAPE, ZERO, Zeros};

impl Observation {
    /// Of a binomial. A count that was divided by its trials comes back whole.
    #[inline(always)]
    pub fn successes(self) -> f64 {
        let count = self.y * self.size;
        let whole = (count + 0.5) as u64 as f64;
        if (count - whole).abs() < 1e-9 * self.size { whole } else { count }
    }
}

#[inline(always)]
fn normal<T: Real>(residual: T, ln_sd: T, precision: f64) -> T {
    let z = residual * (-ln_sd).exp();
    let constant = if precision == 1.0 { 0.0 } else { 0.5 * precision.ln() };
    z * z * (-0.5 * precision) - ln_sd + (constant - LN_SQRT_2PI)
}

impl Family {
    /// NaN where the predictors are outside the family's range.
    #[inline(always)]
    pub fn log_density<T: Real>(&self, seen: Observation, at: &Predictors<T>) -> T {
        match (self.zeros, self.distribution) {
            (Zeros::Plain, Distribution::Poisson) => self.poisson(seen.y, at.0[MEAN]),
            (Zeros::Plain, _) => self.plain_log_density(seen, at),
            _ => self.altered_log_density(seen, at),
        }
    }

    #[inline(never)]
    fn altered_log_density<T: Real>(&self, seen: Observation, at: &Predictors<T>) -> T {
        let logit = at.0[ZERO];
        if seen.y == 0.0 {
            return match (self.zeros, self.ln_plain_zero(seen.size, at)) {
                (Zeros::Truncated, _) => T::constant(f64::NEG_INFINITY),
                (Zeros::Inflated, Some(plain)) if plain.value() > logit.value() => {
                    plain + (logit - plain).softplus() - logit.softplus()
                }
                (Zeros::Inflated, Some(plain)) => (plain - logit).softplus() - (-logit).softplus(),
                _ => -(-logit).softplus(),
            };
        }
        self.plain_log_density(seen, at) + self.ln_rescaling(seen.size, at)
    }

    /// The log of the factor by which the zeros' model multiplies the density of other values.
    pub(super) fn ln_rescaling<T: Real>(&self, size: f64, at: &Predictors<T>) -> T {
        let none = T::constant(0.0);
        let truncation = || self.ln_plain_zero(size, at).map_or(none, |zero| (-zero.exp_m1()).ln());
        match self.zeros {
            Zeros::Plain => none,
            Zeros::Inflated => -at.0[ZERO].softplus(),
            Zeros::Hurdle => -at.0[ZERO].softplus() - truncation(),
            Zeros::Truncated => -truncation(),
        }
    }

    /// ln f(0), if the distribution itself can give an exact zero.
    pub(super) fn ln_plain_zero<T: Real>(&self, size: f64, at: &Predictors<T>) -> Option<T> {
        use Distribution::*;
        let continuous = matches!(self.distribution, Gaussian | LogNormal | Gamma | Beta);
        (!continuous).then(|| self.plain_log_density(Observation { y: 0.0, size }, at))
    }

    #[inline(always)]
    fn poisson<T: Real>(&self, y: f64, eta: T) -> T {
        self.link.ln_mean(eta) * y - self.link.mean(eta) + -ln_factorial(y)
    }

    #[inline(always)]
    fn binomial<T: Real>(&self, seen: Observation, eta: T) -> T {
        let (trials, successes) = (seen.size, seen.successes());
        if self.link.is_bounded() && successes == 0.0 {
            self.link.ln_complement(eta) * trials
        } else if self.link.is_bounded() && successes == trials {
            self.link.ln_mean(eta) * trials
        } else {
            self.link.ln_mean(eta) * successes
                + self.link.ln_complement(eta) * (trials - successes)
                + ln_choose(trials, successes)
        }
    }

    /// The two shapes of the beta distribution.
    pub(super) fn beta_shapes<T: Real>(&self, at: &Predictors<T>) -> (T, T) {
        let (eta, ln_total) = (at.0[MEAN], self.ln_dispersion(at));
        ((self.link.ln_mean(eta) + ln_total).exp(), (self.link.ln_complement(eta) + ln_total).exp())
    }

    /// The log probabilities of a zero, of a value in between, and of a one.
    pub(super) fn ordered_parts<T: Real>(&self, at: &Predictors<T>) -> [T; 3] {
        let (low, high) = (at.0[MEAN] - at.0[SHAPE], at.0[MEAN] - at.0[SHAPE + 1]);
        let between = (-(high - low).exp_m1()).ln() - (-low).softplus() - high.softplus();
        [-low.softplus(), between, -(-high).softplus()]
    }

    /// For a symmetric link, from the tail in which the difference keeps its digits.
    #[inline(never)]
    fn between_thresholds<T: Real>(&self, at: &Predictors<T>) -> T {
        let second = usize::from(at.0[ZERO].value() > 0.0);
        let (low, high) =
            (at.0[SHAPE + 1 - second] - at.0[MEAN], at.0[SHAPE + second] - at.0[MEAN]);
        let (low, high) =
            if low.value() + high.value() > 0.0 { (-high, -low) } else { (low, high) };
        let through = self.link.ln_mean(high);
        if low.value() < -700.0 && high.value() - low.value() > 700.0 {
            return through;
        }
        through + (-(self.link.ln_mean(low) - through).exp_m1()).ln()
    }

    /// The size θ of a negative binomial, and μ / θ.
    #[inline(always)]
    pub(super) fn clumping<T: Real>(&self, at: &Predictors<T>) -> (T, T) {
        let (ln_mean, given) = (self.link.ln_mean(at.0[MEAN]), self.ln_dispersion(at));
        let (given, other) = (given.exp(), (ln_mean - given).exp());
        if self.distribution == Distribution::NegativeBinomial {
            (given, other)
        } else {
            (other, given)
        }
    }

    pub(super) fn tweedie<T: Real>(&self, size: f64, at: &Predictors<T>) -> Tweedie<T> {
        Tweedie::new(
            self.link.ln_mean(at.0[MEAN]),
            self.ln_dispersion(at) + -size.ln(),
            at.0[SHAPE],
        )
    }

    pub(super) fn com_poisson<T: Real>(&self, at: &Predictors<T>) -> Option<ComPoisson<T>> {
        ComPoisson::new(self.link.mean(at.0[MEAN]), (-self.ln_dispersion(at)).exp())
    }

    #[inline(never)]
    pub(super) fn plain_log_density<T: Real>(&self, seen: Observation, at: &Predictors<T>) -> T {
        self.inlined_log_density(seen, at)
    }

    /// [`Family::log_density`] without a model of the zeros, for a loop in which the family is a
    /// constant: the compiler then keeps that family's arithmetic alone.
    #[inline(always)]
    pub fn inlined_log_density<T: Real>(&self, seen: Observation, at: &Predictors<T>) -> T {
        use Distribution::*;
        let (Observation { y, size }, eta) = (seen, at.0[MEAN]);
        match self.distribution {
            Gaussian => normal(self.link.mean(eta) + -y, self.ln_dispersion(at), size),
            LogNormal => {
                normal(self.link.ln_mean(eta) + -y.ln(), self.ln_dispersion(at), size) + -y.ln()
            }
            Gamma => {
                let ln_shape = self.ln_dispersion(at) + size.ln();
                let (shape, ln_ratio) = (ln_shape.exp(), -self.link.ln_mean(eta) + y.ln());
                shape * (ln_shape + ln_ratio - ln_ratio.exp()) - shape.ln_gamma() + -y.ln()
            }
            Poisson => self.poisson(y, eta),
            NegativeBinomial | NegativeBinomial1 => {
                let (theta, ratio) = self.clumping(at);
                ln_rising(theta, y) + self.link.ln_mean(eta) * y - (theta + y) * ratio.ln_1p()
                    + -ln_factorial(y)
            }
            ComPoisson => {
                self.com_poisson(at).map_or(T::constant(f64::NAN), |it| it.log_density(y))
            }
            Binomial => self.binomial(seen, eta),
            BetaBinomial => {
                let ((a, b), successes) = (self.beta_shapes(at), seen.successes());
                self.binomial(seen, eta) + ln_rising(a, successes) + ln_rising(b, size - successes)
                    - ln_rising(a + b, size)
            }
            OrderedBeta if y == 0.0 => self.ordered_parts(at)[0],
            OrderedBeta if y == 1.0 => self.ordered_parts(at)[2],
            Beta | OrderedBeta => {
                let (a, b) = self.beta_shapes(at);
                let inside = (a + b).ln_gamma() - a.ln_gamma() - b.ln_gamma()
                    + (a + -1.0) * y.ln()
                    + (b + -1.0) * (-y).ln_1p();
                if self.distribution == Beta { inside } else { inside + self.ordered_parts(at)[1] }
            }
            Ordinal => self.between_thresholds(at),
            Tweedie => self.tweedie(size, at).log_density(y),
        }
    }
}
