//! The moves that make the Bayesian factor model mix.
//!
//! Plain Gibbs sampling crawls, because the scores pin down the loadings and intercepts that they
//! were drawn from. So each factor is also stretched, reversed and shifted as a whole, with its
//! parameters, in moves that leave the posterior unchanged (Liu and Sabatti 2000).

use super::bayesian::{Block, Loading};
use super::gibbs::Chain;
use crate::Result;
use crate::linalg::dot;
use crate::linalg::small::add_scaled;
use crate::posterior::Stream;

impl Chain<'_> {
    /// Multiply a factor by a number, and divide its free loadings by it. Only the priors and the
    /// traits with fixed loadings notice.
    pub fn stretch(&mut self, block: &Block, place: usize, random: &mut Stream) {
        let (given, k) = (self.given, block.members[place]);
        let fixed = given.of_factor[k].iter().filter(|it| it.prior.is_none());
        let scores = self.scores.get(k);
        let resistance = self.information(fixed.clone()) * dot(scores, scores);
        let pull_of = |it: &Loading| {
            self.at.loadings[[it.row, k]]
                * self.weighted(it.row, |l| dot(scores, self.residuals.get(l)))
        };
        let pull: f64 = fixed.clone().map(pull_of).sum();
        let scale = &block.scale[place * block.members.len()..];
        let own = scale[place] * self.factor_precision[[k, k]];
        let shared =
            block.members.iter().zip(scale).map(|(&l, s)| s * self.factor_precision[[k, l]]);
        let shared = shared.sum::<f64>() - own;
        let density = |by: f64| {
            let loadings = match given.pinned[k] {
                None => self.loading_prior(k, by.recip()),
                Some(_) => self.loading_prior(k, self.expansion(k).copysign(by)),
            };
            let prior = -block.freedom * by.abs().ln() - own / (2.0 * by * by) - shared / by;
            loadings + prior + (by - 1.0) * (pull - resistance * (by - 1.0) / 2.0)
        };
        let mut sign = 1.0;
        if self.reversible[k] && random.uniform().ln() < density(-1.0) - density(1.0) {
            sign = -1.0;
        }
        let by = sign * slice(|t| density(sign * t.exp()), random).exp();
        for it in &given.of_factor[k] {
            let loading = &mut self.at.loadings[[it.row, k]];
            match it.prior {
                Some(_) => *loading /= by,
                None => add_scaled(self.residuals.get_mut(it.row), (1.0 - by) * *loading, scores),
            }
        }
        self.scores.scale(k, by);
        for l in 0..given.model.factors {
            for cell in [[k, l], [l, k]] {
                self.at.factor[cell] *= by;
                self.factor_precision[cell] /= by;
            }
        }
    }

    /// A trait that all but defines its factor leaves residuals too small for the scores to move
    /// in. So they are rescaled with their variance, and the scores take up the difference.
    pub fn trade_residuals(&mut self, k: usize, random: &mut Stream) {
        let (given, loadings) = (self.given, &self.given.of_factor[k]);
        let telling = |it: &&Loading| self.telling[[it.row, k]];
        let leader = loadings.iter().max_by(|a, b| telling(a).total_cmp(&telling(b)));
        let Some(&Loading { row: j, .. }) = leader else { return };
        let Some(block) = given.priors.residuals.iter().find(|block| block.members == [j]) else {
            return;
        };
        let (loading, own) = (self.at.loadings[[j, k]], self.residuals.get(j));
        let others = loadings.iter().filter(|it| it.row != j);
        let prior = self.factor_precision.row(k);
        let resistance = (prior[k] + self.information(others.clone())) * dot(own, own);
        let from_trait = |it: &Loading| {
            self.at.loadings[[it.row, k]]
                * self.weighted(it.row, |l| dot(own, self.residuals.get(l)))
        };
        let from_factor = |(l, weight): (usize, &f64)| -weight * dot(own, self.scores.get(l));
        let pull: f64 =
            others.clone().map(from_trait).chain(prior.iter().enumerate().map(from_factor)).sum();
        let rate = block.scale[0] * self.residual_precision[[j, j]] / 2.0;
        let density = |t: f64| {
            let (by, step) = (t.exp(), -t.exp_m1() / loading);
            step * (pull - resistance * step / 2.0) - block.freedom * t - rate / (by * by)
        };
        let by = slice(density, random).exp();
        if by == 1.0 {
            return;
        }
        let step = (1.0 - by) / loading;
        add_scaled(self.scores.get_mut(k), step, own);
        others.for_each(|it| self.residuals.add(it.row, -step * self.at.loadings[[it.row, k]], j));
        self.residuals.scale(j, by);
        self.at.residual[[j, j]] *= by * by;
        self.residual_precision[[j, j]] /= by * by;
    }

    /// Add a vector to all scores, and take its effect from the intercepts. Only the priors notice.
    pub fn shift(&mut self, random: &mut Stream) -> Result<()> {
        let (given, q) = (self.given, self.given.model.factors);
        (0..q).for_each(|k| self.sums[k] = dot(self.scores.get(k), &given.ones));
        let (precision, step) = (&mut self.matrix, &mut self.vector);
        precision.clear();
        precision.extend(&self.factor_precision);
        step.clear();
        step.extend(precision.chunks_exact(q).map(|row| -dot(row, &self.sums)));
        precision.iter_mut().for_each(|x| *x *= given.rows);
        for (j, loadings) in given.of_trait.iter().enumerate() {
            let (mean, firmness) = given.intercepts[j];
            for &Loading { factor: k, .. } in loadings {
                let weight = firmness * self.at.loadings[[j, k]];
                step[k] += weight * (self.at.intercepts[j] - mean);
                for it in loadings {
                    precision[k * q + it.factor] += weight * self.at.loadings[[j, it.factor]];
                }
            }
        }
        random.normal_from_precision(precision, step)?;
        for (k, loadings) in given.of_factor.iter().enumerate() {
            add_scaled(self.scores.get_mut(k), step[k], &given.ones);
            for it in loadings {
                self.at.intercepts[it.row] -= step[k] * self.at.loadings[[it.row, k]];
            }
        }
        Ok(())
    }
}

/// One slice-sampling step from zero, within a window of fixed width (Neal 2003).
fn slice(log_density: impl Fn(f64) -> f64, random: &mut Stream) -> f64 {
    const WIDTH: f64 = 1.5;
    let level = log_density(0.0) + random.uniform().ln();
    let mut low = -WIDTH * random.uniform();
    let mut high = low + WIDTH;
    while high - low > 1e-12 {
        let t = low + (high - low) * random.uniform();
        if log_density(t) > level {
            return t;
        }
        *(if t < 0.0 { &mut low } else { &mut high }) = t;
    }
    0.0
}
