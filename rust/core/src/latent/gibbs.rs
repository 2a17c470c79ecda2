//! A chain of the Bayesian factor model, and its conjugate draws.

use ndarray::Array2;

use super::bayesian::{BayesianModel, Block, Gap, Loading};
use super::model::{Matrices, Part};
use crate::Result;
use crate::linalg::dot;
use crate::linalg::small::{self, add_scaled};
use crate::posterior::{Sampler, Stream};

/// Equally long vectors, end to end.
pub(super) struct Vectors {
    values: Vec<f64>,
    length: usize,
}

impl Vectors {
    #[inline]
    pub fn get(&self, i: usize) -> &[f64] {
        &self.values[i * self.length..][..self.length]
    }

    #[inline]
    pub fn get_mut(&mut self, i: usize) -> &mut [f64] {
        &mut self.values[i * self.length..][..self.length]
    }

    /// Add `scale` times vector `from` to vector `to`.
    #[inline]
    pub fn add(&mut self, to: usize, scale: f64, from: usize) {
        let (low, high) = self.values.split_at_mut(to.max(from) * self.length);
        let (low, high) = (&mut low[to.min(from) * self.length..], &mut high[..self.length]);
        if to < from { add_scaled(low, scale, high) } else { add_scaled(high, scale, low) }
    }

    pub fn scale(&mut self, i: usize, by: f64) {
        self.get_mut(i).iter_mut().for_each(|x| *x *= by);
    }

    /// The lower triangle of the block's scale, plus its members' cross-products.
    fn posterior_scale(&self, block: &Block, out: &mut Vec<f64>) {
        out.clone_from(&block.scale);
        for (a, &i) in block.members.iter().enumerate() {
            for (b, &j) in block.members[..=a].iter().enumerate() {
                out[a * block.members.len() + b] += dot(self.get(i), self.get(j));
            }
        }
    }
}

/// Write a block of a covariance matrix and of its inverse. `values` is left as its factor.
fn set_block(
    members: &[usize],
    values: &mut [f64],
    (covariance, precision): (&mut Array2<f64>, &mut Array2<f64>),
    work: &mut Vec<f64>,
) -> Result<()> {
    let cells = || members.iter().flat_map(|&i| members.iter().map(move |&j| [i, j]));
    cells().zip(&*values).for_each(|(cell, &value)| covariance[cell] = value);
    small::cholesky(values, members.len())?;
    work.resize(values.len(), 0.0);
    small::inverse_from_factor(values, members.len(), work);
    cells().zip(&*work).for_each(|(cell, &value)| precision[cell] = value);
    Ok(())
}

/// The data are held as scores and residuals, so a missing cell is just a residual to redraw.
pub(super) struct Chain<'a> {
    pub given: &'a BayesianModel<'a>,
    pub reversible: Vec<bool>,
    pub at: Matrices,
    pub residual_precision: Array2<f64>,
    pub factor_precision: Array2<f64>,
    pub scores: Vectors,
    pub residuals: Vectors,
    pub change: Vectors,
    /// The scores' cross-products and sums, as they were when drawn.
    pub products: Array2<f64>,
    pub sums: Vec<f64>,
    /// For each trait and factor, how much the trait told of the factor during the warm-up.
    pub telling: Array2<f64>,
    pub matrix: Vec<f64>,
    pub vector: Vec<f64>,
}

impl<'a> Chain<'a> {
    /// A start with uncorrelated factors and residuals.
    pub fn new(given: &'a BayesianModel<'a>, at: Matrices, reversible: Vec<bool>) -> Result<Self> {
        let (q, length) = (given.model.factors, given.ones.len());
        let zeros = || Vectors { values: vec![0.0; q * length], length };
        let mut residuals = Vectors { values: given.data.iter().copied().collect(), length };
        for (j, &intercept) in at.intercepts.iter().enumerate() {
            add_scaled(residuals.get_mut(j), -intercept, &given.ones);
        }
        Ok(Self {
            given,
            reversible,
            residual_precision: Array2::from_diag(&at.residual.diag().mapv(f64::recip)),
            factor_precision: Array2::from_diag(&at.factor.diag().mapv(f64::recip)),
            at,
            scores: zeros(),
            residuals,
            change: zeros(),
            products: Array2::zeros((q, q)),
            sums: vec![0.0; q],
            telling: Array2::zeros((given.model.traits, q)),
            matrix: Vec::new(),
            vector: Vec::new(),
        })
    }

    /// The part of minus twice the log prior that tells modes apart: that of small variances.
    pub fn prior_deviance(&self) -> f64 {
        let sum = |blocks: &[Block], precision: &Array2<f64>| -> f64 {
            let of = |block: &Block| -> f64 {
                let members = block.members.iter().enumerate();
                let term = |(a, &i): (usize, &usize)| {
                    let scale = block.scale[a * block.members.len() + a];
                    scale * precision[[i, i]] - block.freedom * precision[[i, i]].ln()
                };
                members.map(term).sum()
            };
            blocks.iter().map(of).sum()
        };
        let priors = &self.given.priors;
        sum(&priors.residuals, &self.residual_precision)
            + sum(&priors.factors, &self.factor_precision)
    }

    /// How many times its fixed standard deviation a factor's working one is.
    pub fn expansion(&self, k: usize) -> f64 {
        self.given.pinned[k].map_or(1.0, |variance| (self.at.factor[[k, k]] / variance).sqrt())
    }

    /// Entry `j` of `Ψ⁻¹` times the residuals, where `of` gives a trait's residual.
    #[inline]
    pub fn weighted(&self, j: usize, of: impl Fn(usize) -> f64) -> f64 {
        self.given.partners[j].iter().map(|&l| self.residual_precision[[j, l]] * of(l)).sum()
    }

    /// `λ²/ψ`, given the other residuals.
    #[inline]
    fn alone(&self, it: &Loading) -> f64 {
        self.at.loadings[[it.row, it.factor]].powi(2) * self.residual_precision[[it.row, it.row]]
    }

    /// `λᵀΨ⁻¹λ` for some of one factor's loadings.
    pub fn information<'l>(&self, loadings: impl Iterator<Item = &'l Loading> + Clone) -> f64 {
        let value = |it: &Loading| self.at.loadings[[it.row, it.factor]];
        let term = |a: &Loading| {
            if self.given.partners[a.row].len() == 1 {
                return self.alone(a);
            }
            let among = |l: usize| loadings.clone().find(|b| b.row == l).map_or(0.0, value);
            value(a) * self.weighted(a.row, among)
        };
        loadings.clone().map(term).sum()
    }

    fn draw_scores(&mut self, random: &mut Stream) -> Result<()> {
        let (given, q) = (self.given, self.given.model.factors);
        let lower = &mut self.matrix;
        lower.clear();
        lower.extend(&self.factor_precision);
        self.change.values.fill(0.0);
        for (k, loadings) in given.of_factor.iter().enumerate() {
            let pull = self.change.get_mut(k);
            for l in 0..q {
                add_scaled(pull, -self.factor_precision[[k, l]], self.scores.get(l));
            }
            for &Loading { row, .. } in loadings {
                for &j in &given.partners[row] {
                    let weight = self.at.loadings[[row, k]] * self.residual_precision[[row, j]];
                    add_scaled(pull, weight, self.residuals.get(j));
                    for other in &given.of_trait[j] {
                        lower[k * q + other.factor] += weight * self.at.loadings[[j, other.factor]];
                    }
                }
            }
        }
        small::cholesky(lower, q)?;
        for k in 0..q {
            (0..k).for_each(|l| self.change.add(k, -lower[k * q + l], l));
            self.change.scale(k, lower[k * q + k].recip());
        }
        self.vector.resize(q * q, 0.0);
        random.wishart_factor(given.hidden_rows, q, &mut self.vector);
        for k in (0..q).rev() {
            let (hidden, rows) = self.change.get_mut(k).split_at_mut(q);
            add_scaled(hidden, 1.0, &self.vector[k * q..]);
            rows.iter_mut().for_each(|x| *x += random.normal());
            (k + 1..q).for_each(|l| self.change.add(k, -lower[l * q + k], l));
            self.change.scale(k, lower[k * q + k].recip());
        }
        add_scaled(&mut self.scores.values, 1.0, &self.change.values);
        for &Loading { row, factor, .. } in given.of_trait.iter().flatten() {
            let loading = self.at.loadings[[row, factor]];
            add_scaled(self.residuals.get_mut(row), -loading, self.change.get(factor));
        }
        Ok(())
    }

    fn draw_missing_cells(&mut self, random: &mut Stream) {
        for &(j, row) in &self.given.holes {
            let precision = self.residual_precision[[j, j]];
            let pull = self.weighted(j, |l| self.residuals.get(l)[row]);
            self.residuals.get_mut(j)[row] +=
                (random.normal() * precision.sqrt() - pull) / precision;
        }
    }

    /// A score and the imputed cells that rest on it would hold each other in place, so it is
    /// redrawn with those cells following.
    fn loosen_scores(&mut self, random: &mut Stream) {
        let given = self.given;
        let mut whole = std::mem::take(&mut self.vector);
        whole.clear();
        whole.extend(
            given.of_factor.iter().map(|own| own.iter().map(|it| self.alone(it)).sum::<f64>()),
        );
        for &Gap { row, factor: k, ref missing, ref seen } in &given.gaps {
            if missing.iter().map(|it| self.alone(it)).sum::<f64>() < 0.4 * whole[k] {
                continue;
            }
            let prior = self.factor_precision.row(k);
            let precision = prior[k] + self.information(seen.iter());
            let from_trait = |it: &Loading| {
                self.at.loadings[[it.row, k]]
                    * self.weighted(it.row, |l| self.residuals.get(l)[row])
            };
            let from_factor = |(l, weight): (usize, &f64)| -weight * self.scores.get(l)[row];
            let pull: f64 =
                seen.iter().map(from_trait).chain(prior.iter().enumerate().map(from_factor)).sum();
            let step = (pull + random.normal() * precision.sqrt()) / precision;
            self.scores.get_mut(k)[row] += step;
            for it in seen {
                self.residuals.get_mut(it.row)[row] -= step * self.at.loadings[[it.row, k]];
            }
        }
        self.vector = whole;
    }

    /// Each trait's intercept and free loadings together.
    fn draw_coefficients(&mut self, random: &mut Stream) -> Result<()> {
        let given = self.given;
        for k in 0..given.model.factors {
            self.sums[k] = dot(self.scores.get(k), &given.ones);
            for l in 0..=k {
                let product = dot(self.scores.get(k), self.scores.get(l));
                (self.products[[k, l]], self.products[[l, k]]) = (product, product);
            }
        }
        let (mut precision, mut step) =
            (std::mem::take(&mut self.matrix), std::mem::take(&mut self.vector));
        for (j, loadings) in given.of_trait.iter().enumerate() {
            let free = || loadings.iter().filter_map(|it| Some((it.factor, it.prior?)));
            let (size, weight) = (1 + free().count(), self.residual_precision[[j, j]]);
            let pull = |x: &[f64]| self.weighted(j, |l| dot(x, self.residuals.get(l)));
            let (mean, firmness) = given.intercepts[j];
            precision.resize(size * size, 0.0);
            precision[0] = weight * given.rows + firmness;
            step.clear();
            step.push(pull(&given.ones) + firmness * (mean - self.at.intercepts[j]));
            for (a, (k, (mean, firmness))) in (1..).zip(free()) {
                let (row, expansion) = (&mut precision[a * size..], self.expansion(k));
                row[0] = weight * self.sums[k];
                (1..=a).zip(free()).for_each(|(b, (l, _))| row[b] = weight * self.products[[k, l]]);
                row[a] += firmness * expansion * expansion;
                let gap = mean - self.at.loadings[[j, k]] * expansion;
                step.push(pull(self.scores.get(k)) + firmness * expansion * gap);
            }
            random.normal_from_precision(&mut precision, &mut step)?;
            self.at.intercepts[j] += step[0];
            add_scaled(self.residuals.get_mut(j), -step[0], &given.ones);
            for ((k, _), step) in free().zip(&step[1..]) {
                self.at.loadings[[j, k]] += step;
                add_scaled(self.residuals.get_mut(j), -step, self.scores.get(k));
            }
        }
        (self.matrix, self.vector) = (precision, step);
        Ok(())
    }

    fn draw_residual_covariance(&mut self, random: &mut Stream) -> Result<()> {
        for block in &self.given.priors.residuals {
            let freedom = block.freedom + self.given.rows;
            self.residuals.posterior_scale(block, &mut self.matrix);
            if let [j] = block.members[..] {
                let precision = random.chi_squared(freedom) / self.matrix[0];
                self.residual_precision[[j, j]] = precision;
                self.at.residual[[j, j]] = precision.recip();
                continue;
            }
            random.inverse_wishart(freedom, block.members.len(), &mut self.matrix)?;
            let targets = (&mut self.at.residual, &mut self.residual_precision);
            set_block(&block.members, &mut self.matrix, targets, &mut self.vector)?;
        }
        Ok(())
    }

    /// The log prior of a factor's free loadings, were they all multiplied by `stretch`, with the
    /// Jacobian of doing so.
    pub fn loading_prior(&self, k: usize, stretch: f64) -> f64 {
        let (mut count, mut squares) = (0.0, 0.0);
        for it in &self.given.of_factor[k] {
            let Some((mean, firmness)) = it.prior else { continue };
            count += 1.0;
            squares += firmness * (self.at.loadings[[it.row, k]] * stretch - mean).powi(2);
        }
        count * stretch.abs().ln() - squares / 2.0
    }

    fn draw_factor_covariance(&mut self, random: &mut Stream) -> Result<()> {
        for block in &self.given.priors.factors {
            let size = block.members.len();
            self.scores.posterior_scale(block, &mut self.matrix);
            random.inverse_wishart(block.freedom + self.given.rows, size, &mut self.matrix)?;
            // A working variance also rescales its loadings, whose prior then has a say.
            let gain = |(a, &k): (usize, &usize)| {
                let proposed = (self.matrix[a * size + a] / self.given.pinned[k]?).sqrt();
                Some(self.loading_prior(k, proposed) - self.loading_prior(k, self.expansion(k)))
            };
            let gain: f64 = block.members.iter().enumerate().filter_map(gain).sum();
            if gain >= 0.0 || random.uniform().ln() < gain {
                let targets = (&mut self.at.factor, &mut self.factor_precision);
                set_block(&block.members, &mut self.matrix, targets, &mut self.vector)?;
            }
        }
        Ok(())
    }
}

impl Sampler for Chain<'_> {
    fn sweep(&mut self, random: &mut Stream, warming: bool) -> Result<()> {
        self.draw_scores(random)?;
        self.draw_missing_cells(random);
        self.loosen_scores(random);
        for &Loading { row, factor, .. } in self.given.of_trait.iter().flatten().filter(|_| warming)
        {
            let signal = self.at.loadings[[row, factor]].powi(2) * self.at.factor[[factor, factor]];
            let telling = &mut self.telling[[row, factor]];
            *telling = 0.99 * *telling + signal * self.residual_precision[[row, row]];
        }
        (0..self.given.model.factors).for_each(|k| self.trade_residuals(k, random));
        self.draw_coefficients(random)?;
        self.draw_residual_covariance(random)?;
        self.draw_factor_covariance(random)?;
        for block in &self.given.priors.factors {
            (0..block.members.len()).for_each(|place| self.stretch(block, place, random));
        }
        self.shift(random)
    }

    fn record(&mut self, draw: &mut [f64], _totals: &mut [f64]) {
        for (value, entry) in draw.iter_mut().zip(&self.given.model.entries) {
            *value = match entry.part {
                _ if entry.parameter.is_none() => entry.value,
                Part::Loading => self.at.get(entry) * self.expansion(entry.column),
                Part::Factor => {
                    self.at.get(entry) / (self.expansion(entry.row) * self.expansion(entry.column))
                }
                Part::Residual | Part::Intercept => self.at.get(entry),
            };
        }
    }
}
