//! Means, variances and deviances.

use super::{Distribution, Dual, Family, MEAN, Observation, Predictors, Real, SHAPE, Zeros};

/// `y ln(y / μ)`, which is zero at y = 0.
fn relative_entropy(y: f64, ln_mean: f64) -> f64 {
    if y == 0.0 { 0.0 } else { y * (y.ln() - ln_mean) }
}

impl Family {
    fn plain_mean<T: Real>(&self, size: f64, at: &Predictors<T>) -> T {
        let mean = self.link.mean(at.0[MEAN]);
        match self.distribution {
            Distribution::LogNormal => {
                mean * ((self.ln_dispersion(at) * 2.0).exp() * (0.5 / size)).exp()
            }
            Distribution::OrderedBeta => {
                let [_, between, one] = self.ordered_parts(at);
                mean * between.exp() + one.exp()
            }
            _ => mean,
        }
    }

    /// The expected response, zeros included.
    pub fn mean<T: Real>(&self, size: f64, at: &Predictors<T>) -> T {
        match self.zeros {
            Zeros::Plain => self.plain_mean(size, at),
            _ => self.plain_mean(size, at) * self.ln_rescaling(size, at).exp(),
        }
    }

    fn plain_variance(&self, size: f64, at: &Predictors<f64>) -> f64 {
        use Distribution::*;
        let (mean, ln_dispersion) = (self.link.mean(at.0[MEAN]), self.ln_dispersion(at));
        let dispersion = if ln_dispersion == 0.0 { 1.0 } else { ln_dispersion.exp() };
        let bernoulli = || mean * self.link.ln_complement(at.0[MEAN]).exp();
        match self.distribution {
            Gaussian => dispersion * dispersion / size,
            LogNormal => {
                self.plain_mean(size, at).powi(2) * (dispersion * dispersion / size).exp_m1()
            }
            Gamma => mean * mean / (dispersion * size),
            Poisson => mean,
            NegativeBinomial => mean + mean * mean / dispersion,
            NegativeBinomial1 => mean * (1.0 + dispersion),
            ComPoisson => self.com_poisson(at).map_or(f64::NAN, |it| it.variance),
            Binomial | Ordinal => bernoulli() / size,
            BetaBinomial => bernoulli() / size * (1.0 + (size - 1.0) / (1.0 + dispersion)),
            Beta => bernoulli() / (1.0 + dispersion),
            OrderedBeta => {
                let [_, between, one] = self.ordered_parts(at).map(f64::exp);
                between * (bernoulli() / (1.0 + dispersion) + mean * mean) + one
                    - self.plain_mean(size, at).powi(2)
            }
            Tweedie => dispersion * mean.powf(1.0 + at.0[SHAPE].logistic()) / size,
        }
    }

    /// The variance of the response, zeros included.
    pub fn variance(&self, size: f64, at: &Predictors<f64>) -> f64 {
        let variance = self.plain_variance(size, at);
        if self.zeros == Zeros::Plain {
            return variance;
        }
        let factor = self.ln_rescaling(size, at).exp();
        factor * (variance + (1.0 - factor) * self.plain_mean(size, at).powi(2))
    }

    /// The weight of reweighted least squares, (dμ/dη)² over the variance. For an exponential
    /// family it is the expected information about η.
    pub fn working_weight(&self, size: f64, at: &Predictors<f64>) -> f64 {
        let mut varying = Predictors(at.0.map(Dual::<1>::constant));
        varying.0[MEAN] = Dual::variable(at.0[MEAN], 0);
        if self.distribution == Distribution::LogNormal {
            let slope = self.link.ln_mean(varying.0[MEAN]).first[0];
            return size * (slope / self.ln_dispersion(at).exp()).powi(2);
        }
        let slope = self.mean(size, &varying).first[0];
        let weight = slope * slope / self.variance(size, at);
        // Both vanish where the mean reaches its limit.
        if weight.is_finite() { weight } else { 0.0 }
    }

    /// Twice the log density lost against a mean equal to `y`, ignoring any model of the zeros.
    ///
    /// For the Gaussian, log-normal, Gamma and Tweedie it is that at unit dispersion.
    pub fn deviance(&self, seen: Observation, at: &Predictors<f64>) -> f64 {
        use Distribution::*;
        let (Observation { y, size }, eta) = (seen, at.0[MEAN]);
        let (mean, ln_mean) = (self.link.mean(eta), self.link.ln_mean(eta));
        let half = match self.distribution {
            Gaussian => 0.5 * size * (y - mean).powi(2),
            LogNormal => 0.5 * size * (y.ln() - ln_mean).powi(2),
            Gamma => size * ((y - mean) / mean - (y.ln() - ln_mean)),
            Poisson => relative_entropy(y, ln_mean) - (y - mean),
            Binomial => {
                size * (relative_entropy(y, ln_mean)
                    + relative_entropy(1.0 - y, self.link.ln_complement(eta)))
            }
            NegativeBinomial => {
                let theta = self.ln_dispersion(at).exp();
                relative_entropy(y, ln_mean) - (y + theta) * ((y - mean) / (mean + theta)).ln_1p()
            }
            Ordinal => -self.plain_log_density(seen, at),
            Tweedie => {
                let (a, b) = (-at.0[SHAPE].logistic(), (-at.0[SHAPE]).logistic());
                size * (y.powf(b) / (a * b) - y * mean.powf(a) / a + mean.powf(b) / b)
            }
            NegativeBinomial1 | ComPoisson | BetaBinomial | Beta | OrderedBeta => {
                let mut exact = *at;
                exact.0[MEAN] = self.link.predictor(y);
                let proportion = !matches!(self.distribution, NegativeBinomial1 | ComPoisson);
                let certain = y == 0.0 || (proportion && y == 1.0);
                let best = if certain { 0.0 } else { self.plain_log_density(seen, &exact) };
                best - self.plain_log_density(seen, at)
            }
        };
        if half < 0.0 { 0.0 } else { 2.0 * half }
    }

    /// A mean near `y` and inside the link's range, from which to start. `centre` is the mean of
    /// all rows.
    #[inline(always)]
    pub fn starting_mean(&self, seen: Observation, centre: f64) -> f64 {
        use Distribution::*;
        match self.distribution {
            Gaussian if self.link == super::Link::Identity => seen.y,
            Gaussian | Tweedie => seen.y.max(0.1 * centre.abs()),
            LogNormal | Gamma if seen.y > 0.0 => seen.y,
            // A zero behind a hurdle says nothing of the mean.
            LogNormal | Gamma => centre,
            Binomial | BetaBinomial => (seen.size * seen.y + 0.5) / (seen.size + 1.0),
            Ordinal => 0.5,
            Beta | OrderedBeta => 0.9 * seen.y + 0.1 * centre,
            Poisson | NegativeBinomial | NegativeBinomial1 | ComPoisson => {
                seen.y + 0.5 * centre.min(1.0)
            }
        }
    }
}
