//! The posterior density of the two covariance matrices, given complete records.

use ndarray::{Array1, Array2};

use super::canonical::{Canonical, Pair, combine, factors, rows, rows_mut, transposed};
use super::hamiltonian::Point;
use super::{Records, lower_entries};
use crate::linalg::dot;
use crate::linalg::small::{add_scaled, inverse_from_factor, solve_transposed};
use crate::posterior::Stream;
use crate::runtime::vectorised;
use crate::{Error, Result};

/// A density proportional to `|Σ|^(−(df + t + 1)/2) exp(−tr(scale Σ⁻¹)/2)`.
#[derive(Debug, Clone)]
pub struct InverseWishart {
    pub df: f64,
    pub scale: Array2<f64>,
}

/// Coordinates for a covariance matrix: a lower triangle, with its diagonal as logarithms.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Chart {
    /// The Cholesky factor, in which what the records say is nearly normal.
    Factor,
    /// Its inverse, in which the prior is nearly normal. In the factor, the prior is a funnel.
    Inverse,
}

impl Chart {
    /// From a Cholesky factor to this chart's triangle, or back.
    fn convert(self, triangle: Array2<f64>) -> Array2<f64> {
        if self == Self::Factor {
            return triangle;
        }
        let mut inverse = Array2::eye(triangle.nrows());
        let lower = triangle.as_slice().expect("row-major");
        rows_mut(&mut inverse).for_each(|row| solve_transposed(lower, row));
        inverse
    }

    pub fn position(self, factors: &Pair) -> Array1<f64> {
        let entries = |own: Array2<f64>| {
            lower_entries(own.nrows())
                .map(move |(a, b)| if a == b { own[[a, a]].ln() } else { own[[a, b]] })
        };
        factors.iter().flat_map(|factor| entries(self.convert(factor.clone()))).collect()
    }
}

pub(super) struct Detail {
    pub basis: Canonical,
    /// The inverse covariance times the data, for each canonical trait.
    pub solved: Array2<f64>,
}

pub(super) struct Density<'a> {
    pub spectrum: &'a [f64],
    pub contrasts: Array2<f64>,
    pub priors: &'a [InverseWishart; 2],
}

impl Density<'_> {
    pub fn at(&self, chart: Chart, x: Array1<f64>) -> Option<Point<Detail>> {
        let traits = self.contrasts.nrows();
        let factors = factors(x.as_slice()?, traits).map(|mut triangle| {
            triangle.diag_mut().mapv_inplace(f64::exp);
            chart.convert(triangle)
        });
        let basis = Canonical::new(factors, self.spectrum)?;
        let canonical = combine(basis.forward.view(), &self.contrasts);
        let solved = &canonical * &basis.weights;
        let mut energy =
            (basis.ln_determinant + dot(solved.as_slice()?, canonical.as_slice()?)) / 2.0;
        let slopes = basis.slopes(self.spectrum, solved.as_slice().into_iter());
        let (mut gradient, mut inverse) = (Vec::new(), Array2::zeros((traits, traits)));
        for ((factor, slopes), prior) in basis.factors.iter().zip(slopes).zip(self.priors) {
            inverse_from_factor(factor.as_slice()?, traits, inverse.as_slice_mut()?);
            let ratio = combine(prior.scale.view(), &inverse);
            energy += ratio.diag().sum() / 2.0;
            let mut slopes = combine((slopes - combine(inverse.view(), &ratio)).view(), factor);
            if chart == Chart::Inverse {
                slopes = -combine(factor.t(), &combine(slopes.view(), &transposed(factor)));
            }
            for (a, b) in lower_entries(traits) {
                let mut slope = slopes[[a, b]];
                if a == b {
                    // The prior's determinant, and the chart's Jacobian.
                    let (own, power) = (x[gradient.len()], prior.df + a as f64);
                    let power =
                        if chart == Chart::Factor { power } else { traits as f64 - 1.0 - power };
                    energy += power * own;
                    slope = slope * own.exp() + power;
                }
                gradient.push(slope);
            }
        }
        let detail = Detail { basis, solved };
        energy.is_finite().then(|| Point { x, energy, gradient: gradient.into(), detail })
    }

    pub fn point(&self, chart: Chart, x: Array1<f64>) -> Result<Point<Detail>> {
        self.at(chart, x).ok_or(Error::NoConvergence("sampler"))
    }

    /// Draw each record's missing cells given all else, and note the change in `added`.
    pub fn impute(
        &mut self,
        records: &Records<'_>,
        Detail { basis, solved }: &Detail,
        added: &mut Array2<f64>,
        random: &mut Stream,
    ) -> Result<()> {
        let (forward, mut solved) = (&basis.forward, solved.clone());
        let (traits, mut weighted) = (solved.nrows(), Array2::zeros(solved.dim()));
        let (mut own, mut pull) = (vec![0.0; traits], vec![0.0; traits]);
        vectorised(
            #[inline(always)]
            || {
                for (gap, lacking) in records.gaps.iter().enumerate() {
                    let shares = records.gap_weights.row(gap).to_slice().expect("row-major");
                    let each = rows_mut(&mut weighted).zip(rows(&basis.weights)).zip(rows(&solved));
                    for (j, ((weighted, weights), solved)) in each.enumerate() {
                        for ((out, weight), share) in weighted.iter_mut().zip(weights).zip(shares) {
                            *out = weight * share;
                        }
                        (own[j], pull[j]) = (dot(weighted, shares), -dot(solved, shares));
                    }
                    let over = |term: &dyn Fn(usize) -> f64| (0..traits).map(term).sum::<f64>();
                    let pairs = lacking.iter().flat_map(|&a| lacking.iter().map(move |&b| (a, b)));
                    let mut precision: Vec<f64> = pairs
                        .map(|(a, b)| over(&|j| forward[[j, a]] * forward[[j, b]] * own[j]))
                        .collect();
                    let mut change: Vec<f64> =
                        lacking.iter().map(|&a| over(&|j| forward[[j, a]] * pull[j])).collect();
                    random.normal_from_precision(&mut precision, &mut change)?;
                    for (j, (solved, weighted)) in
                        rows_mut(&mut solved).zip(rows(&weighted)).enumerate()
                    {
                        let moved = lacking.iter().zip(&change).map(|(&a, x)| forward[[j, a]] * x);
                        add_scaled(solved, moved.sum(), weighted);
                    }
                    lacking.iter().zip(change).for_each(|(&a, x)| added[[gap, a]] += x);
                }
                Ok(())
            },
        )?;
        self.contrasts = combine(basis.back.view(), &(solved / &basis.weights));
        Ok(())
    }
}
