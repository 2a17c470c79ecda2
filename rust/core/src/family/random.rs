//! Random responses.

use rand_chacha::ChaCha8Rng;
use rand_distr::{Beta, Binomial, Distribution as _, Gamma, Open01, Poisson, StandardNormal};

use super::com_poisson::Envelope;
use super::{Distribution, Family, MEAN, Observation, Predictors, Real, ZERO, Zeros};

pub fn uniform(rng: &mut ChaCha8Rng) -> f64 {
    Open01.sample(rng)
}

/// A distribution without its model of the zeros, with all that its draws have in common.
enum Plain {
    /// Zero, or NaN outside the family's range.
    Constant(f64),
    Normal {
        mean: f64,
        sd: f64,
    },
    LogNormal {
        median: f64,
        sd: f64,
    },
    Gamma(Gamma<f64>),
    Poisson(Poisson<f64>),
    /// A Poisson whose mean has this distribution.
    NegativeBinomial(Gamma<f64>),
    ComPoisson(Box<Envelope>),
    Binomial {
        successes: Binomial,
        trials: f64,
    },
    BetaBinomial {
        chance: Beta<f64>,
        trials: f64,
    },
    Beta(Beta<f64>),
    OrderedBeta {
        between: Beta<f64>,
        zero: f64,
        one: f64,
    },
    Tweedie {
        count: Poisson<f64>,
        shape: f64,
        scale: f64,
    },
}

impl Plain {
    fn poisson(mean: f64) -> Option<Self> {
        if mean == 0.0 {
            Some(Self::Constant(0.0))
        } else {
            Poisson::new(mean).ok().map(Self::Poisson)
        }
    }

    fn binomial(trials: f64, chance: f64) -> Option<Self> {
        Some(Self::Binomial {
            successes: Binomial::new(trials.round() as u64, chance).ok()?,
            trials,
        })
    }

    fn new(family: &Family, size: f64, at: &Predictors<f64>) -> Option<Self> {
        let (mean, dispersion) = (family.link.mean(at.0[MEAN]), || family.ln_dispersion(at).exp());
        let beta = || {
            let (a, b) = family.beta_shapes(at);
            Beta::new(a, b).ok()
        };
        Some(match family.distribution {
            Distribution::Gaussian => Self::Normal { mean, sd: dispersion() / size.sqrt() },
            Distribution::LogNormal => {
                Self::LogNormal { median: mean, sd: dispersion() / size.sqrt() }
            }
            Distribution::Gamma => {
                let shape = size * dispersion();
                Self::Gamma(Gamma::new(shape, mean / shape).ok()?)
            }
            Distribution::Poisson => Self::poisson(mean)?,
            Distribution::NegativeBinomial | Distribution::NegativeBinomial1 => {
                match family.clumping(at) {
                    (0.0, _) | (_, 0.0) => Self::Constant(0.0),
                    (theta, ratio) => Self::NegativeBinomial(Gamma::new(theta, ratio).ok()?),
                }
            }
            Distribution::ComPoisson => {
                Self::ComPoisson(Box::new(Envelope::new(family.com_poisson(at)?)))
            }
            Distribution::Binomial => Self::binomial(size, mean)?,
            Distribution::BetaBinomial => Self::BetaBinomial { chance: beta()?, trials: size },
            Distribution::Beta => Self::Beta(beta()?),
            Distribution::OrderedBeta => {
                let [zero, between, one] = family.ordered_parts(at).map(f64::exp);
                match beta() {
                    None if between == 0.0 => Self::Constant(one.round()),
                    between => Self::OrderedBeta { between: between?, zero, one },
                }
            }
            Distribution::Ordinal => return None,
            Distribution::Tweedie => {
                let it = family.tweedie(size, at);
                match Self::poisson(it.ln_rate.exp())? {
                    Self::Poisson(count) => {
                        Self::Tweedie { count, shape: it.shape, scale: it.ln_scale.exp() }
                    }
                    never => never,
                }
            }
        })
    }

    fn draw(&self, rng: &mut ChaCha8Rng) -> f64 {
        let normal = |rng: &mut ChaCha8Rng| -> f64 { StandardNormal.sample(rng) };
        let inside = |beta: &Beta<f64>, rng: &mut ChaCha8Rng| {
            beta.sample(rng).clamp(f64::MIN_POSITIVE, 1f64.next_down())
        };
        let once = |plain: Option<Self>, rng| plain.map_or(f64::NAN, |plain| plain.draw(rng));
        match self {
            Self::Constant(y) => *y,
            Self::Normal { mean, sd } => mean + sd * normal(rng),
            Self::LogNormal { median, sd } => median * (sd * normal(rng)).exp(),
            Self::Gamma(gamma) => gamma.sample(rng).clamp(f64::MIN_POSITIVE, f64::MAX),
            Self::Poisson(poisson) => poisson.sample(rng),
            Self::NegativeBinomial(mean) => once(Self::poisson(mean.sample(rng)), rng),
            Self::ComPoisson(envelope) => envelope.draw(rng),
            Self::Binomial { successes, trials } => successes.sample(rng) as f64 / trials,
            Self::BetaBinomial { chance, trials } => {
                once(Self::binomial(*trials, inside(chance, rng)), rng)
            }
            Self::Beta(beta) => inside(beta, rng),
            Self::OrderedBeta { between, zero, one } => match uniform(rng) {
                u if u < *zero => 0.0,
                u if u > 1.0 - one => 1.0,
                _ => inside(between, rng),
            },
            Self::Tweedie { count, shape, scale } => match count.sample(rng) {
                0.0 => 0.0,
                count => Gamma::new(count * shape, *scale).map_or(f64::NAN, |sum| sum.sample(rng)),
            },
        }
    }
}

/// One row's distribution, made ready for many draws.
pub struct Sampler<'a> {
    family: &'a Family,
    size: f64,
    at: Predictors<f64>,
    /// The probability from the model of the zeros, if there is one.
    zero: Option<f64>,
    plain: Plain,
}

impl Family {
    pub fn sampler(&self, size: f64, at: Predictors<f64>) -> Sampler<'_> {
        let zero =
            matches!(self.zeros, Zeros::Inflated | Zeros::Hurdle).then(|| at.0[ZERO].logistic());
        let plain = Plain::new(self, size, &at).unwrap_or(Plain::Constant(f64::NAN));
        Sampler { family: self, size, at, zero, plain }
    }
}

impl Sampler<'_> {
    /// One response. NaN if the predictors are outside the family's range.
    pub fn draw(&self, rng: &mut ChaCha8Rng) -> f64 {
        if self.zero.is_some_and(|chance| uniform(rng) < chance) {
            return 0.0;
        }
        if matches!(self.family.zeros, Zeros::Plain | Zeros::Inflated) {
            return self.plain.draw(rng);
        }
        let positive = (0..20).map(|_| self.plain.draw(rng)).find(|&y| y != 0.0);
        positive.unwrap_or_else(|| self.positive_quantile(uniform(rng)))
    }

    /// Walks through the values above zero, for when a zero is nearly certain.
    fn positive_quantile(&self, mut left: f64) -> f64 {
        let Self { family, size, at, .. } = self;
        let trials =
            matches!(family.distribution, Distribution::Binomial | Distribution::BetaBinomial);
        let truncated = Family { zeros: Zeros::Truncated, ..**family };
        let mut y = f64::NAN;
        for count in (1..1_000_000).map(f64::from) {
            y = if trials { count / size } else { count };
            left -= truncated.log_density(Observation { y, size: *size }, at).exp();
            if left <= 0.0 || left.is_nan() {
                break;
            }
        }
        y
    }
}
