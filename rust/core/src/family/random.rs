//! Random responses.

use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution as _, Open01, StandardNormal};

use super::{Distribution, Family, MEAN, Observation, Predictors, Real, ZERO, Zeros};

pub fn uniform(rng: &mut ChaCha8Rng) -> f64 {
    Open01.sample(rng)
}

fn gamma(shape: f64, scale: f64, rng: &mut ChaCha8Rng) -> f64 {
    rand_distr::Gamma::new(shape, 1.0).map_or(f64::NAN, |it| scale * it.sample(rng))
}

fn poisson(mean: f64, rng: &mut ChaCha8Rng) -> f64 {
    if mean == 0.0 {
        0.0
    } else {
        rand_distr::Poisson::new(mean).map_or(f64::NAN, |it| it.sample(rng))
    }
}

fn proportion(trials: f64, chance: f64, rng: &mut ChaCha8Rng) -> f64 {
    let binomial = rand_distr::Binomial::new(trials.round() as u64, chance);
    binomial.map_or(f64::NAN, |it| it.sample(rng) as f64 / trials)
}

/// The first of `values` at which the running sum of `mass` passes a uniform draw.
fn invert(
    values: impl Iterator<Item = f64>,
    mass: impl Fn(f64) -> f64,
    rng: &mut ChaCha8Rng,
) -> f64 {
    let (mut left, mut last) = (uniform(rng), f64::NAN);
    for value in values {
        (left, last) = (left - mass(value), value);
        if left <= 0.0 || left.is_nan() {
            break;
        }
    }
    last
}

impl Family {
    /// One response. NaN if the predictors are outside the family's range.
    pub fn draw(&self, size: f64, at: &Predictors<f64>, rng: &mut ChaCha8Rng) -> f64 {
        match self.zeros {
            Zeros::Inflated | Zeros::Hurdle if uniform(rng) < at.0[ZERO].logistic() => 0.0,
            Zeros::Plain | Zeros::Inflated => self.draw_plain(size, at, rng),
            Zeros::Hurdle | Zeros::Truncated => self.draw_positive(size, at, rng),
        }
    }

    fn draw_positive(&self, size: f64, at: &Predictors<f64>, rng: &mut ChaCha8Rng) -> f64 {
        use Distribution::*;
        let mut tries = std::iter::repeat_with(|| self.draw_plain(size, at, rng)).take(20);
        if let Some(y) = tries.find(|&y| y != 0.0) {
            return y;
        }
        // Zeros are nearly certain, so the other values are walked through instead.
        let unit = if matches!(self.distribution, Binomial | BetaBinomial) { size } else { 1.0 };
        let truncated = Self { zeros: Zeros::Truncated, ..*self };
        let mass = |y| truncated.log_density(Observation { y, size }, at).exp();
        invert((1..1_000_000).map(|k| f64::from(k) / unit), mass, rng)
    }

    fn draw_plain(&self, size: f64, at: &Predictors<f64>, rng: &mut ChaCha8Rng) -> f64 {
        use Distribution::*;
        let (mean, dispersion) = (self.link.mean(at.0[MEAN]), || self.ln_dispersion(at).exp());
        let noise = |rng: &mut ChaCha8Rng| {
            let z: f64 = StandardNormal.sample(rng);
            z * dispersion() / size.sqrt()
        };
        let beta = |rng: &mut ChaCha8Rng| {
            let (a, b) = self.beta_shapes(at);
            let drawn = rand_distr::Beta::new(a, b).map_or(f64::NAN, |it| it.sample(rng));
            drawn.clamp(f64::MIN_POSITIVE, 1f64.next_down())
        };
        match self.distribution {
            Gaussian => mean + noise(rng),
            LogNormal => mean * noise(rng).exp(),
            Gamma => gamma(size * dispersion(), mean / (size * dispersion()), rng)
                .clamp(f64::MIN_POSITIVE, f64::MAX),
            Poisson => poisson(mean, rng),
            NegativeBinomial | NegativeBinomial1 => {
                let (theta, ratio) = self.clumping(at);
                poisson(gamma(theta, ratio, rng), rng)
            }
            ComPoisson => self.com_poisson(at).map_or(f64::NAN, |it| {
                invert(it.grid.whole_numbers(), |y| it.log_density(y).exp(), rng)
            }),
            Binomial => proportion(size, mean, rng),
            BetaBinomial => proportion(size, beta(rng), rng),
            Beta => beta(rng),
            OrderedBeta => {
                let ([zero, _, one], u) = (self.ordered_parts(at).map(f64::exp), uniform(rng));
                if u < zero || u > 1.0 - one { f64::from(u >= zero) } else { beta(rng) }
            }
            Tweedie => {
                let it = self.tweedie(size, at);
                let count = poisson(it.ln_rate.exp(), rng);
                if count == 0.0 { 0.0 } else { gamma(count * it.shape, it.ln_scale.exp(), rng) }
            }
        }
    }
}
