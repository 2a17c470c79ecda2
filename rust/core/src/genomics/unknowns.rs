//! Gibbs steps for what the contrasts lack: missing cells, effects, and further terms.
//!
//! A further term's levels are `diag(d) W s / √t`, where every entry of `d`, `W` and `s` is standard
//! normal. So each step is a regression, and a variance near zero mixes well. A trait's standard
//! deviation among the levels then has a prior that is about half-normal, on the trait's own scale.

use ndarray::{Array1, Array2, ArrayView2, ArrayViewMut1, array, s};

use super::density::{Density, Detail};
use crate::Result;
use crate::linalg::dot;
use crate::linalg::small::add_scaled;
use crate::model::solver::spectral::Problem;
use crate::model::solver::spectral::canonical::{Canonical, combine, rows, rows_mut};
use crate::posterior::Stream;
use crate::runtime::vectorised;

pub(super) struct Unknowns {
    /// One row a trait, and one column an unknown.
    pub values: Array2<f64>,
    pub terms: Vec<Expanded>,
}

pub(super) struct Expanded {
    /// `d`, `W`, and `s` with one row a level.
    scales: Array1<f64>,
    loadings: Array2<f64>,
    scores: Array2<f64>,
}

/// A Metropolis step that multiplies some standard normal values, and divides others, by one number.
fn rescale(mut up: ArrayViewMut1<'_, f64>, mut down: ArrayViewMut1<'_, f64>, random: &mut Stream) {
    let step = 1.7 * random.normal() / ((up.len() + down.len()) as f64).sqrt();
    let squares = up.dot(&up) * (2.0 * step).exp_m1() + down.dot(&down) * (-2.0 * step).exp_m1();
    if random.uniform().ln() < step * (up.len() as f64 - down.len() as f64) - squares / 2.0 {
        up *= step.exp();
        down /= step.exp();
    }
}

impl Expanded {
    /// `diag(d) / √t`.
    fn spreads(&self) -> Array2<f64> {
        Array2::from_diag(&self.scales) / (self.scales.len() as f64).sqrt()
    }

    /// Of the levels' covariance.
    pub fn factor(&self) -> Array2<f64> {
        combine(self.spreads().view(), &self.loadings)
    }

    /// Move the covariance with the levels held, which is what mixes where the records pin those.
    fn interweave(&mut self, random: &mut Stream) {
        let Self { scales, loadings, scores } = self;
        for j in 0..scales.len() {
            for _ in 0..3 {
                rescale(loadings.column_mut(j), scores.column_mut(j), random);
                rescale(scales.slice_mut(s![j..=j]), loadings.row_mut(j), random);
            }
            for k in (0..scales.len()).filter(|&k| k != j) {
                let (loading, score) = (loadings.column(k).to_owned(), scores.column(j).to_owned());
                let precision = loading.dot(&loading) + score.dot(&score);
                let slope = score.dot(&scores.column(k)) - loading.dot(&loadings.column(j));
                let shear = slope / precision + random.normal() / precision.sqrt();
                loadings.column_mut(j).scaled_add(shear, &loading);
                scores.column_mut(k).scaled_add(-shear, &score);
            }
        }
    }
}

/// The inverse covariance times the data, kept up to date as columns are added to the data.
struct Residuals<'a> {
    bases: &'a [Canonical],
    solved: Vec<Array2<f64>>,
    weighted: Vec<Array2<f64>>,
}

impl Residuals<'_> {
    /// The precision and the slope of the log-likelihood in the amount of a column that is added
    /// to some traits. `column` gives its weights in each stratum.
    #[inline(always)]
    fn pull<'c>(
        &mut self,
        column: impl Fn(usize) -> &'c [f64],
        traits: &[usize],
    ) -> (Vec<f64>, Vec<f64>) {
        let (mut precision, mut slope) = (vec![0.0; traits.len().pow(2)], vec![0.0; traits.len()]);
        for (k, Canonical { forward, weights, .. }) in self.bases.iter().enumerate() {
            let shares = column(k);
            let each =
                rows_mut(&mut self.weighted[k]).zip(rows(weights)).zip(rows(&self.solved[k]));
            for (forward, ((weighted, weights), solved)) in rows(forward).zip(each) {
                for ((out, weight), share) in weighted.iter_mut().zip(weights).zip(shares) {
                    *out = weight * share;
                }
                let (own, pull) = (dot(weighted, shares), dot(solved, shares));
                for (i, &a) in traits.iter().enumerate() {
                    slope[i] -= forward[a] * pull;
                    for (j, &b) in traits.iter().enumerate() {
                        precision[i * traits.len() + j] += forward[a] * forward[b] * own;
                    }
                }
            }
        }
        (precision, slope)
    }

    /// Add these amounts of the column that was last pulled.
    #[inline(always)]
    fn shift(&mut self, traits: &[usize], change: &[f64]) {
        for (k, basis) in self.bases.iter().enumerate() {
            let each = rows_mut(&mut self.solved[k]).zip(rows(&self.weighted[k]));
            for (forward, (solved, weighted)) in rows(&basis.forward).zip(each) {
                add_scaled(
                    solved,
                    traits.iter().zip(change).map(|(&a, x)| forward[a] * x).sum(),
                    weighted,
                );
            }
        }
    }

    /// Draw a standard normal `x`, where `factor x` of a column is in some traits.
    fn redraw<'c>(
        &mut self,
        column: impl Fn(usize) -> &'c [f64],
        traits: &[usize],
        factor: ArrayView2<'_, f64>,
        mut x: ArrayViewMut1<'_, f64>,
        random: &mut Stream,
    ) -> Result<()> {
        let (precision, slope) = vectorised(
            #[inline(always)]
            || self.pull(column, traits),
        );
        let precision = Array2::from_shape_vec(factor.dim(), precision).expect("square");
        let precision = factor.t().dot(&precision).dot(&factor) + Array2::<f64>::eye(x.len());
        let mut change = (factor.t().dot(&Array1::from(slope)) - &x).to_vec();
        random.normal_from_precision(&mut Vec::from_iter(precision), &mut change)?;
        let change = Array1::from(change);
        self.shift(traits, &factor.dot(&change).to_vec());
        x += &change;
        Ok(())
    }
}

impl Unknowns {
    pub fn new(problem: &Problem<'_>) -> Self {
        let traits = problem.traits();
        let term = |levels: usize| Expanded {
            scales: Array1::ones(traits),
            loadings: Array2::eye(traits),
            scores: Array2::zeros((levels, traits)),
        };
        Self {
            values: Array2::zeros((traits, problem.unknowns.len())),
            terms: problem.terms.iter().map(|levels| term(levels.len())).collect(),
        }
    }

    /// Draw each given all else, and update the density's contrasts.
    pub fn draw(
        &mut self,
        density: &mut Density<'_>,
        detail: &Detail,
        random: &mut Stream,
    ) -> Result<()> {
        let (problem, bases) = (density.problem, &detail.bases[..]);
        let mut left =
            Residuals { bases, solved: detail.solved.clone(), weighted: detail.solved.clone() };
        let column = |unknown: usize| {
            move |k: usize| problem.strata[k].weights.row(unknown).to_slice().expect("row-major")
        };
        vectorised(
            #[inline(always)]
            || {
                for (unknown, traits) in problem.unknowns[..problem.flat()].iter().enumerate() {
                    let (mut precision, mut change) = left.pull(column(unknown), traits);
                    random.normal_from_precision(&mut precision, &mut change)?;
                    left.shift(traits, &change);
                    traits.iter().zip(change).for_each(|(&a, x)| self.values[[a, unknown]] += x);
                }
                Result::Ok(())
            },
        )?;
        let traits: Vec<_> = (0..problem.traits()).collect();
        let unit = array![[(traits.len() as f64).sqrt().recip()]];
        for (levels, term) in problem.terms.iter().zip(&mut self.terms) {
            let combined = |amounts: Array1<f64>| {
                let sum = |weights: &Array2<f64>| {
                    amounts.dot(&weights.slice(s![levels.clone(), ..])).to_vec()
                };
                problem.strata.iter().map(|own| sum(&own.weights)).collect::<Vec<_>>()
            };
            let (factor, spreads) = (term.factor(), term.spreads());
            for (unknown, own) in levels.clone().zip(term.scores.outer_iter_mut()) {
                left.redraw(column(unknown), &traits, factor.view(), own, random)?;
            }
            for &j in &traits {
                let (sums, own) =
                    (combined(term.scores.column(j).to_owned()), term.loadings.column_mut(j));
                left.redraw(|k| &sums[k][..], &traits, spreads.view(), own, random)?;
            }
            for &a in &traits {
                let (sums, own) = (
                    combined(term.scores.dot(&term.loadings.row(a))),
                    term.scales.slice_mut(s![a..=a]),
                );
                left.redraw(|k| &sums[k][..], &[a], unit.view(), own, random)?;
            }
            term.interweave(random);
            self.values
                .slice_mut(s![.., levels.clone()])
                .assign(&term.factor().dot(&term.scores.t()));
        }
        for ((contrasts, basis), solved) in density.contrasts.iter_mut().zip(bases).zip(left.solved)
        {
            *contrasts = combine(basis.back.view(), &(solved / &basis.weights));
        }
        Ok(())
    }
}
