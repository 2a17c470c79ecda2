//! The posterior density of the covariance matrices, given complete records.

use ndarray::{Array1, Array2, Axis};

use super::hamiltonian::Point;
use crate::linalg::dot;
use crate::linalg::small::{inverse_from_factor, solve_transposed};
use crate::model::solver::spectral::canonical::{
    Canonical, by_part, combine, factors, rows_mut, transposed,
};
use crate::model::solver::spectral::{Problem, lower_entries};
use crate::{Error, Result};

/// A density proportional to `|Σ|^(−(df + t + 1)/2) exp(−tr(scale Σ⁻¹)/2)`.
#[derive(Debug, Clone)]
pub struct InverseWishart {
    pub df: f64,
    pub scale: Array2<f64>,
}

#[derive(Debug, Clone)]
pub enum Prior {
    /// Free of units. The logarithm of each trait's variance is uniform, and the shares into which
    /// that splits are Dirichlet with this concentration, so uniform for 1. The correlation of two
    /// traits is uniform. For more, a correlation matrix has the density
    /// `(|R|² Πₐ (R⁻¹)ₐₐ)^(−w (t + 1)/2)`, with `w = 0.8`.
    Shares(f64),
    /// One for each covariance matrix.
    InverseWishart(Vec<InverseWishart>),
}

/// The `w` of [`Prior::Shares`], chosen by the coverage of correlations. At 1 each correlation is
/// uniform (Barnard, McCulloch and Meng 2000), but several strong ones pull each other to ±1. At 0
/// the matrix is uniform (LKJ), which pulls all those of many traits to 0.
const TEMPERING: f64 = 0.8;

/// The degrees of freedom that give that density its power of `|R|`, and `w (t + 1)`.
fn correlation_exponents(traits: usize) -> (f64, f64) {
    // With two traits, every `w` gives the same density.
    let (t, w) = (traits as f64, if traits > 2 { TEMPERING } else { 1.0 });
    (w * (2.0 * t + 2.0) - t - 1.0, w * (t + 1.0))
}

/// In [`Chart::Factor`], a standard deviation is on a linear scale above this share of its trait's.
const KNEE: f64 = 0.08;

/// Coordinates for a covariance matrix: a lower triangle, with its diagonal as logarithms.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Chart {
    /// The Cholesky factor, in which what the records say is nearly normal. Its diagonal is a
    /// softplus: logarithms would put a corner in the ridge along which `Σu + Σe` is constant.
    Factor,
    /// Its inverse, in which an inverse Wishart is nearly normal. In the factor, it is a funnel.
    Inverse,
    /// The inverse with each column divided by its diagonal, which suits a prior free of units.
    Relative,
}

impl Chart {
    /// A diagonal entry from its coordinate; its derivative; and that of the derivative's logarithm.
    fn diagonal(self, x: f64) -> [f64; 3] {
        if self != Self::Factor {
            return [x.exp(), x.exp(), 1.0];
        }
        let rising = 1.0 / (1.0 + (-x).exp());
        [KNEE * (x.max(0.0) + (-x.abs()).exp().ln_1p()), KNEE * rising, 1.0 - rising]
    }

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

    pub fn position(self, factors: &[Array2<f64>]) -> Array1<f64> {
        let entries = |own: Array2<f64>| {
            lower_entries(own.nrows()).map(move |(a, b)| match self {
                Self::Factor if a == b => {
                    own[[a, a]] / KNEE + (-(-own[[a, a]] / KNEE).exp_m1()).ln()
                }
                Self::Factor => own[[a, b]] / KNEE,
                _ if a == b => own[[a, a]].ln(),
                Self::Relative => own[[a, b]] / own[[b, b]],
                Self::Inverse => own[[a, b]],
            })
        };
        factors.iter().flat_map(|factor| entries(self.convert(factor.clone()))).collect()
    }

    fn factor(self, mut triangle: Array2<f64>) -> Array2<f64> {
        for (a, b) in lower_entries(triangle.nrows()) {
            let x = triangle[[a, b]];
            triangle[[a, b]] = match self {
                _ if a == b => self.diagonal(x)[0],
                Self::Factor => x * KNEE,
                Self::Inverse => x,
                Self::Relative => x * triangle[[b, b]],
            };
        }
        self.convert(triangle)
    }

    /// Turn `slopes` in a `factor` into the `gradient` at its coordinates `x`. That includes the
    /// Jacobian, and the determinant in a prior of `df` degrees of freedom, whose energy is returned.
    fn pull_back(
        self,
        x: &[f64],
        factor: &Array2<f64>,
        mut slopes: Array2<f64>,
        df: f64,
        gradient: &mut [f64],
    ) -> f64 {
        if self != Self::Factor {
            slopes = -combine(factor.t(), &combine(slopes.view(), &transposed(factor)));
        }
        let (traits, mut energy) = (factor.nrows(), 0.0);
        for (i, (a, b)) in lower_entries(traits).enumerate() {
            let diagonal = b * (b + 3) / 2;
            gradient[i] = slopes[[a, b]];
            if a == b {
                let power = 1.0
                    + match self {
                        Self::Factor => df + a as f64,
                        Self::Inverse => (traits - 1 - a) as f64 - df,
                        Self::Relative => -df,
                    };
                let [entry, slope, bend] = self.diagonal(x[i]);
                energy += power * entry.ln() - slope.ln();
                gradient[i] = (gradient[i] + power / entry) * slope - bend;
            } else if self == Self::Factor {
                gradient[i] *= KNEE;
            } else if self == Self::Relative {
                gradient[i] /= factor[[b, b]];
                gradient[diagonal] += gradient[i] * x[i];
            }
        }
        energy
    }
}

pub(super) struct Detail {
    pub factors: Vec<Array2<f64>>,
    /// For each stratum, the basis, and the inverse covariance times the data in it.
    pub bases: Vec<Canonical>,
    pub solved: Vec<Array2<f64>>,
}

pub(super) struct Density<'a> {
    pub problem: &'a Problem<'a>,
    /// Those of each stratum, with the unknowns as last drawn.
    pub contrasts: Vec<Array2<f64>>,
    pub prior: &'a Prior,
}

impl Density<'_> {
    pub fn at(&self, chart: Chart, x: Array1<f64>) -> Option<Point<Detail>> {
        let (traits, strata) = (self.problem.traits(), &self.problem.strata);
        let factors: Vec<_> =
            factors(x.as_slice()?, traits).into_iter().map(|own| chart.factor(own)).collect();
        let bases = Canonical::of_strata(&factors, strata)?;
        let (mut energy, mut solved) = (0.0, Vec::new());
        for (basis, contrasts) in bases.iter().zip(&self.contrasts) {
            let canonical = combine(basis.forward.view(), contrasts);
            let own = &canonical * &basis.weights;
            energy += (basis.ln_determinant + dot(own.as_slice()?, canonical.as_slice()?)) / 2.0;
            solved.push(own);
        }
        let slopes =
            by_part(strata.iter().zip(&bases).zip(&solved).map(|((stratum, basis), own)| {
                (stratum, basis.slopes(stratum, own.as_slice().into_iter()))
            }));
        let variance = |factor: &Array2<f64>, a: usize| factor.row(a).dot(&factor.row(a));
        let (mut gradient, size) = (vec![0.0; x.len()], x.len() / factors.len());
        let mut inverse = Array2::zeros((traits, traits));
        for (part, (factor, mut slopes)) in factors.iter().zip(slopes).enumerate() {
            inverse_from_factor(factor.as_slice()?, traits, inverse.as_slice_mut()?);
            let (df, ratio) = match self.prior {
                Prior::InverseWishart(priors) => {
                    let ratio = combine(priors[part].scale.view(), &inverse);
                    energy += ratio.diag().sum() / 2.0;
                    (priors[part].df, ratio)
                }
                &Prior::Shares(concentration) => {
                    let (df, power) = correlation_exponents(traits);
                    for a in 0..traits {
                        let total: f64 = factors.iter().map(|own| variance(own, a)).sum();
                        let own = variance(factor, a);
                        energy +=
                            power / 2.0 * inverse[[a, a]].ln() + concentration * (total / own).ln();
                        energy += (power - df) / 2.0 * own.ln();
                        slopes[[a, a]] +=
                            2.0 * concentration * (factors.len() as f64 / total - 1.0 / own);
                        slopes[[a, a]] += (power - df) / own;
                    }
                    (df, &inverse * power / inverse.diag().insert_axis(Axis(1)))
                }
            };
            let slopes = combine((slopes - combine(inverse.view(), &ratio)).view(), factor);
            let own = part * size..(part + 1) * size;
            energy += chart.pull_back(
                &x.as_slice()?[own.clone()],
                factor,
                slopes,
                df,
                &mut gradient[own],
            );
        }
        let detail = Detail { factors, bases, solved };
        energy.is_finite().then(|| Point { x, energy, gradient: gradient.into(), detail })
    }

    pub fn point(&self, chart: Chart, x: Array1<f64>) -> Result<Point<Detail>> {
        self.at(chart, x).ok_or(Error::NoConvergence("sampler"))
    }
}
