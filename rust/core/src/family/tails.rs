//! Distribution functions.

use super::special::{incomplete_beta, incomplete_gamma, normal_cdf};
use super::{Distribution, Family, MEAN, Observation, Predictors, Zeros};

impl Family {
    /// P(Y < y) and P(Y ≤ y).
    pub fn cdf(&self, seen: Observation, at: &Predictors<f64>) -> (f64, f64) {
        let (below, through) = self.plain_cdf(seen, at);
        if self.zeros == Zeros::Plain {
            return (below, through);
        }
        let factor = self.ln_rescaling(seen.size, at).exp();
        if seen.y < 0.0 {
            return (factor * below, factor * through);
        }
        let altered = |p: f64| (1.0 - factor * (1.0 - p)).clamp(0.0, 1.0);
        (if seen.y == 0.0 { factor * below } else { altered(below) }, altered(through))
    }

    fn plain_cdf(&self, seen: Observation, at: &Predictors<f64>) -> (f64, f64) {
        use Distribution::*;
        let (Observation { y, size }, mean) = (seen, self.link.mean(at.0[MEAN]));
        let dispersion = self.ln_dispersion(at).exp();
        let continuous = |p: f64| (p, p);
        let discrete = |count: f64, cdf: &dyn Fn(f64) -> f64| {
            (if count < 1.0 { 0.0 } else { cdf(count - 1.0).min(1.0) }, cdf(count).min(1.0))
        };
        let beta = || {
            let (a, b) = self.beta_shapes(at);
            incomplete_beta(a, b, y, 1.0 - y)
        };
        match self.distribution {
            Gaussian => continuous(normal_cdf((y - mean) * size.sqrt() / dispersion)),
            LogNormal => continuous(normal_cdf((y / mean).ln() * size.sqrt() / dispersion)),
            Gamma => {
                continuous(incomplete_gamma(size * dispersion, size * dispersion * y / mean).0)
            }
            Beta => continuous(beta()),
            Poisson => discrete(y, &|k| incomplete_gamma(k + 1.0, mean).1),
            NegativeBinomial | NegativeBinomial1 => {
                let (theta, ratio) = self.clumping(at);
                discrete(y, &|k| match ratio < 1e-8 {
                    true => incomplete_gamma(k + 1.0, mean).1,
                    false => {
                        incomplete_beta(theta, k + 1.0, 1.0 / (1.0 + ratio), ratio / (1.0 + ratio))
                    }
                })
            }
            ComPoisson => self.com_poisson(at).map_or((f64::NAN, f64::NAN), |it| it.cdf(y)),
            Binomial => discrete(seen.successes(), &|k| match k >= size {
                true => 1.0,
                false => incomplete_beta(size - k, k + 1.0, 1.0 - mean, mean),
            }),
            BetaBinomial => {
                let ((a, b), successes) = (self.beta_shapes(at), seen.successes());
                let ln_own = self.plain_log_density(seen, at);
                let (mut ln_mass, mut below) = (ln_own, 0.0);
                for k in (1..=successes as u64).rev().map(|k| k as f64) {
                    ln_mass += (k * (size - k + b) / ((size - k + 1.0) * (k - 1.0 + a))).ln();
                    below += ln_mass.exp();
                }
                (below.min(1.0), (below + ln_own.exp()).min(1.0))
            }
            OrderedBeta => {
                let [zero, between, one] = self.ordered_parts(at).map(f64::exp);
                match y {
                    0.0 => (0.0, zero),
                    1.0 => (1.0 - one, 1.0),
                    _ => continuous(zero + between * beta()),
                }
            }
            Ordinal => continuous(f64::NAN),
            Tweedie if y == 0.0 => (0.0, self.plain_log_density(seen, at).exp()),
            Tweedie => continuous(self.tweedie(size, at).cdf(y).min(1.0)),
        }
    }
}
