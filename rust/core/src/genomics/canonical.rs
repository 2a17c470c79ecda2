//! The basis of the traits in which both covariance matrices are diagonal.

use ndarray::{Array2, ArrayView2};

use super::lower_entries;
use crate::linalg::dot;
use crate::linalg::small::{add_scaled, cholesky, log_determinant, solve_lower, solve_transposed};
use crate::linalg::symmetric_eigen;
use crate::runtime::vectorised;

/// Something of the genetic covariance, and the same of the residual one.
pub(super) type Pair = [Array2<f64>; 2];

/// Two lower triangular factors, from their entries in the order of [`lower_entries`].
pub(super) fn factors(entries: &[f64], traits: usize) -> Pair {
    let (genetic, residual) = entries.split_at(entries.len() / 2);
    [genetic, residual].map(|own| {
        let mut factor = Array2::zeros((traits, traits));
        lower_entries(traits).zip(own).for_each(|(place, &x)| factor[place] = x);
        factor
    })
}

/// `a b`, for a small `a` and a `b` with contiguous rows.
pub(super) fn combine(a: ArrayView2<'_, f64>, b: &Array2<f64>) -> Array2<f64> {
    let mut out = Array2::zeros((a.nrows(), b.ncols()));
    vectorised(
        #[inline(always)]
        || {
            for (out, weights) in rows_mut(&mut out).zip(a.rows()) {
                for (&weight, row) in weights.iter().zip(rows(b)) {
                    add_scaled(out, weight, row);
                }
            }
        },
    );
    out
}

pub(super) fn rows(a: &Array2<f64>) -> std::slice::ChunksExact<'_, f64> {
    a.as_slice().expect("row-major").chunks_exact(a.ncols())
}

pub(super) fn rows_mut(a: &mut Array2<f64>) -> std::slice::ChunksExactMut<'_, f64> {
    let width = a.ncols();
    a.as_slice_mut().expect("row-major").chunks_exact_mut(width)
}

/// `aᵀ`, row-major.
pub(super) fn transposed(a: &Array2<f64>) -> Array2<f64> {
    Array2::from_shape_fn((a.ncols(), a.nrows()), |(i, j)| a[[j, i]])
}

#[derive(Debug, Clone)]
pub(super) struct Canonical {
    pub factors: Pair,
    /// One row a canonical trait, with its weight for each trait; and the inverse of that.
    pub forward: Array2<f64>,
    pub back: Array2<f64>,
    /// Each canonical trait's genetic variance. With its residual variance, that makes one.
    pub genetic: Vec<f64>,
    /// The precision of each canonical trait in each contrast.
    pub weights: Array2<f64>,
    /// Of the covariance of all the contrasts.
    pub ln_determinant: f64,
}

impl Canonical {
    /// `None` if the covariance of a contrast is singular.
    pub fn new(factors: Pair, spectrum: &[f64]) -> Option<Self> {
        let traits = factors[0].nrows();
        let gram = |a: &Array2<f64>| combine(a.view(), &transposed(a));
        let mut total = gram(&factors[0]) + gram(&factors[1]);
        cholesky(total.as_slice_mut()?, traits).ok()?;
        let lower = total.as_slice()?;
        let mut whitened = transposed(&factors[0]);
        rows_mut(&mut whitened).for_each(|row| solve_lower(lower, row));
        let axes = symmetric_eigen(combine(whitened.t(), &whitened).view()).ok()?.vectors;
        let (back, mut forward) = (combine(total.view(), &axes), transposed(&axes));
        rows_mut(&mut forward).for_each(|row| solve_transposed(lower, row));
        // Sums of squares keep their accuracy where an eigenvalue is near 0 or 1.
        let [genetic, residual] = factors.each_ref().map(|factor| {
            rows(&combine(forward.view(), factor)).map(|row| dot(row, row)).collect::<Vec<_>>()
        });
        let mut weights = Array2::zeros((traits, spectrum.len()));
        let mut ln_determinant = spectrum.len() as f64 * log_determinant(lower, traits);
        vectorised(
            #[inline(always)]
            || {
                for ((row, genetic), residual) in rows_mut(&mut weights).zip(&genetic).zip(residual)
                {
                    for (weight, d) in row.iter_mut().zip(spectrum) {
                        *weight = 1.0 / (d * genetic + residual);
                    }
                    // One logarithm serves sixteen weights.
                    for chunk in row.chunks(16) {
                        ln_determinant -= chunk.iter().product::<f64>().ln();
                    }
                }
            },
        );
        let found = Self { factors, forward, back, genetic, weights, ln_determinant };
        ln_determinant.is_finite().then_some(found)
    }

    /// The deviance's derivatives in `Σu` and `Σe`, given the inverse covariance times the data
    /// and any other vectors whose outer products are to be taken off that inverse.
    pub fn slopes<'a>(&self, spectrum: &[f64], vectors: impl Iterator<Item = &'a [f64]>) -> Pair {
        let (traits, count) = self.weights.dim();
        let mut sums = [0; 2].map(|_| Array2::zeros((traits, traits)));
        let mut scaled = vec![1.0; count];
        vectorised(
            #[inline(always)]
            || {
                for (j, weights) in rows(&self.weights).enumerate() {
                    sums[0][[j, j]] = dot(weights, spectrum);
                    sums[1][[j, j]] = dot(weights, &scaled);
                }
                for vector in vectors {
                    for (j, own) in vector.chunks_exact(count).enumerate() {
                        for ((scaled, own), d) in scaled.iter_mut().zip(own).zip(spectrum) {
                            *scaled = own * d;
                        }
                        for (k, other) in vector.chunks_exact(count).take(j + 1).enumerate() {
                            sums[0][[j, k]] -= dot(&scaled, other);
                            sums[1][[j, k]] -= dot(own, other);
                        }
                    }
                }
            },
        );
        sums.map(|mut sum| {
            lower_entries(traits).for_each(|(j, k)| sum[[k, j]] = sum[[j, k]]);
            combine(self.forward.t(), &combine(sum.view(), &self.forward))
        })
    }

    /// `back`, with each column times its genetic variance. It turns the inverse covariance times
    /// the data into each contrast's weight in a prediction.
    pub fn predictor(&self) -> Array2<f64> {
        Array2::from_shape_fn(self.back.dim(), |(a, j)| self.back[[a, j]] * self.genetic[j])
    }

    /// For each trait, the variance that each contrast explains of a target with unit covariance.
    pub fn explained(&self) -> Array2<f64> {
        combine(self.predictor().mapv(|x| x * x).view(), &self.weights)
    }

    pub fn covariances(&self) -> Pair {
        self.factors.each_ref().map(|factor| combine(factor.view(), &transposed(factor)))
    }
}
