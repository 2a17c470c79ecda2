//! The basis of the traits in which both covariance matrices are diagonal.

use ndarray::{Array2, ArrayView2, Axis, s};

use super::lower_entries;
use super::problem::Stratum;
use crate::linalg::dot;
use crate::linalg::small::{add_scaled, cholesky, log_determinant, solve_lower, solve_transposed};
use crate::linalg::symmetric_eigen;
use crate::runtime::vectorised;

/// Lower triangular factors, from their entries in the order of [`lower_entries`].
pub(crate) fn factors(entries: &[f64], traits: usize) -> Vec<Array2<f64>> {
    let factor = |own: &[f64]| {
        let mut factor = Array2::zeros((traits, traits));
        lower_entries(traits).zip(own).for_each(|(place, &x)| factor[place] = x);
        factor
    };
    entries.chunks_exact(traits * (traits + 1) / 2).map(factor).collect()
}

/// The derivatives in `Σu`, `Σe` and any `Σp`, from those that [`Canonical::slopes`] gives.
pub(crate) fn by_part<'a>(
    mut strata: impl Iterator<Item = (&'a Stratum, [Array2<f64>; 2])>,
) -> Vec<Array2<f64>> {
    let (among, slopes) = strata.next().expect("contrasts among lines");
    let mut parts = Vec::from(slopes);
    if among.permanent > 0.0 {
        parts.push(&parts[1] * among.permanent);
    }
    strata.for_each(|(_, [_, residual])| parts[1] += &residual);
    parts
}

/// `a b`, for a small `a` and a `b` with contiguous rows.
pub(crate) fn combine(a: ArrayView2<'_, f64>, b: &Array2<f64>) -> Array2<f64> {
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

pub(crate) fn rows(a: &Array2<f64>) -> std::slice::ChunksExact<'_, f64> {
    a.as_slice().expect("row-major").chunks_exact(a.ncols())
}

pub(crate) fn rows_mut(a: &mut Array2<f64>) -> std::slice::ChunksExactMut<'_, f64> {
    let width = a.ncols();
    a.as_slice_mut().expect("row-major").chunks_exact_mut(width)
}

/// `aᵀ`, row-major.
pub(crate) fn transposed(a: &Array2<f64>) -> Array2<f64> {
    Array2::from_shape_fn((a.ncols(), a.nrows()), |(i, j)| a[[j, i]])
}

/// `a aᵀ`.
pub(crate) fn outer(a: &Array2<f64>) -> Array2<f64> {
    combine(a.view(), &transposed(a))
}

/// For one stratum, whose residual covariance includes that of any permanent effects.
#[derive(Debug, Clone)]
pub(crate) struct Canonical {
    /// One row a canonical trait, with its weight for each trait; and the inverse of that.
    pub forward: Array2<f64>,
    pub back: Array2<f64>,
    /// Each canonical trait's variances, which sum to one.
    genetic: Vec<f64>,
    residual: Vec<f64>,
    /// The precision of each canonical trait in each contrast.
    pub weights: Array2<f64>,
    /// Of the covariance of all the contrasts.
    pub ln_determinant: f64,
}

impl Canonical {
    /// From the factors of `Σu`, `Σe` and any `Σp`. `None` if a contrast's covariance is singular.
    pub fn of_strata(factors: &[Array2<f64>], strata: &[Stratum]) -> Option<Vec<Self>> {
        let traits = factors[0].nrows();
        let of = |stratum: &Stratum| {
            if stratum.permanent == 0.0 {
                return Self::new([&factors[0], &factors[1]], stratum);
            }
            let mut both = Array2::zeros((traits, 2 * traits));
            both.slice_mut(s![.., ..traits]).assign(&factors[1]);
            both.slice_mut(s![.., traits..]).scaled_add(stratum.permanent.sqrt(), &factors[2]);
            Self::new([&factors[0], &both], stratum)
        };
        strata.iter().map(of).collect()
    }

    fn new(factors: [&Array2<f64>; 2], stratum: &Stratum) -> Option<Self> {
        let (traits, spectrum) = (factors[0].nrows(), &stratum.spectrum[..]);
        let mut total = outer(factors[0]) + outer(factors[1]);
        cholesky(total.as_slice_mut()?, traits).ok()?;
        let lower = total.as_slice()?;
        let mut whitened = transposed(factors[0]);
        rows_mut(&mut whitened).for_each(|row| solve_lower(lower, row));
        let axes = symmetric_eigen(combine(whitened.t(), &whitened).view()).ok()?.vectors;
        let (back, mut forward) = (combine(total.view(), &axes), transposed(&axes));
        rows_mut(&mut forward).for_each(|row| solve_transposed(lower, row));
        // Sums of squares keep their accuracy where an eigenvalue is near 0 or 1.
        let [genetic, residual] = factors.map(|factor| {
            rows(&combine(forward.view(), factor)).map(|row| dot(row, row)).collect::<Vec<_>>()
        });
        let mut weights = Array2::zeros((traits, spectrum.len()));
        let mut ln_determinant =
            (spectrum.len() + stratum.zeros) as f64 * log_determinant(lower, traits);
        if stratum.zeros > 0 {
            ln_determinant += stratum.zeros as f64 * residual.iter().map(|x| x.ln()).sum::<f64>();
        }
        vectorised(
            #[inline(always)]
            || {
                for ((row, &genetic), &residual) in
                    rows_mut(&mut weights).zip(&genetic).zip(&residual)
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
        let found = Self { forward, back, genetic, residual, weights, ln_determinant };
        ln_determinant.is_finite().then_some(found)
    }

    /// The deviance's derivatives in the two covariances, given the inverse covariance times the data
    /// and any other vectors whose outer products are to be taken off that inverse.
    pub fn slopes<'a>(
        &self,
        stratum: &Stratum,
        vectors: impl Iterator<Item = &'a [f64]>,
    ) -> [Array2<f64>; 2] {
        let ((traits, count), spectrum) = (self.weights.dim(), &stratum.spectrum[..]);
        let mut sums = [0; 2].map(|_| Array2::zeros((traits, traits)));
        let mut scaled = vec![1.0; count];
        vectorised(
            #[inline(always)]
            || {
                for (j, weights) in rows(&self.weights).enumerate() {
                    sums[0][[j, j]] = dot(weights, spectrum);
                    sums[1][[j, j]] = dot(weights, &scaled);
                    if stratum.zeros > 0 {
                        sums[1][[j, j]] += stratum.zeros as f64 / self.residual[j];
                    }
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

    /// A row of the traits' genetic variances, and a row of their residual ones.
    pub fn variances(&self) -> Array2<f64> {
        Array2::from_shape_fn((2, self.back.nrows()), |(part, a)| {
            let own = [&self.genetic, &self.residual][part];
            self.back.row(a).iter().zip(own).map(|(x, variance)| x * x * variance).sum()
        })
    }

    /// What `Problem::means` takes, from the inverse covariance times the data.
    pub fn target_weights(
        &self,
        solved: &Array2<f64>,
        unknowns: ArrayView2<'_, f64>,
    ) -> Array2<f64> {
        let mut weights = Array2::zeros((solved.nrows(), solved.ncols() + unknowns.ncols()));
        let (mut of_contrasts, mut rest) = weights.view_mut().split_at(Axis(1), solved.ncols());
        of_contrasts.assign(&combine(self.predictor().view(), solved));
        rest.assign(&unknowns);
        weights
    }
}
