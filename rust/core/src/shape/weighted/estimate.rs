//! Steps towards the restricted maximum-likelihood covariance, shrunk towards a simpler one.
//!
//! A fit takes up part of each landmark's variation, and more of it the more weight the landmark
//! has. Weights from the residuals alone therefore run away, until one variance is zero. Each step
//! here adds back what the fit has hidden.

use ndarray::{Array1, Array2, Array3, Axis, concatenate};

use super::covariance::{Covariance, by_axis, interleaved, mix_axes};
use super::moments::Moments;
use crate::Result;
use crate::linalg::{cholesky, gram, matmul, positive_inverse};

/// The simpler covariance counts as this many specimens, and this share of those in the sample.
const PRIOR: (f64, f64) = (2.0, 0.01);
/// Variances below this are rounding error, and must not decide the weights.
const NEGLIGIBLE: f64 = 1e-24;

/// The form of an estimated covariance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Structure {
    Variances,
    Directions,
    /// Among landmarks, the same in each dimension.
    Landmarks,
    Separable,
    Full,
}

pub(super) struct Evidence<'a> {
    /// Of the deviations of the fitted specimens.
    pub moments: &'a Moments,
    /// Those deviations themselves, which only a covariance among landmarks needs.
    pub deviations: &'a dyn Fn() -> Result<Array2<f64>>,
    /// Rows whose cross-products are the covariance that the fit takes from one specimen.
    pub hidden: &'a Array2<f64>,
    pub p: usize,
    pub k: usize,
}

impl Evidence<'_> {
    fn freedom(&self) -> f64 {
        self.moments.count as f64 - 1.0
    }

    fn prior(&self) -> f64 {
        PRIOR.0 + PRIOR.1 * self.freedom()
    }

    /// Rows with the cross-products that the specimens are expected to have had before the fit.
    fn completed(&self) -> Result<Array2<f64>> {
        Ok(concatenate![Axis(0), (self.deviations)()?, self.hidden * self.freedom().sqrt()])
    }

    /// Each landmark's squares over its own degrees of freedom, shrunk to the harmonic mean.
    pub fn variances(&self, last: &Covariance) -> Covariance {
        let &Self { p, k, .. } = self;
        let [seen, hidden] = [self.moments, &Moments::of(self.hidden, k)].map(|moments| {
            Array1::from_shape_fn(p, |j| {
                (0..k).map(|a| moments.product(j, a, a)).sum::<f64>() / k as f64
            })
        });
        let leverages = Array1::from_shape_fn(p, |j| hidden[j] / last.within(j, 0, 0, k));
        let freedoms = leverages.mapv(|leverage| self.freedom() * (1.0 - leverage).max(0.0));
        let harmonic = p as f64 / (0..p).map(|j| last.within(j, 0, 0, k).recip()).sum::<f64>();
        // The pooled variance is never less, and keeps the arbitrary first guess out of the result.
        let typical = harmonic.min(seen.sum() / freedoms.sum().max(1.0));
        let prior = self.prior();
        Covariance::Variances((seen + prior * typical) / (freedoms + prior) + NEGLIGIBLE)
    }

    pub fn directions(&self, simpler: &Covariance) -> Covariance {
        let &Self { p, k, .. } = self;
        let hidden = Moments::of(self.hidden, k);
        Covariance::Directions(Array3::from_shape_fn((p, k, k), |(j, a, b)| {
            let completed =
                self.moments.product(j, a, b) + hidden.product(j, a, b) * self.freedom();
            (completed + self.prior() * simpler.within(j, a, b, k))
                / (self.freedom() + self.prior())
        }))
    }

    /// A covariance among landmarks, and if `both`, one among dimensions with mean variance 1.
    pub fn separable(
        &self,
        last: &Covariance,
        simpler: &Covariance,
        both: bool,
    ) -> Result<Covariance> {
        let &Self { p, k, .. } = self;
        let mut within = match last {
            Covariance::Separable(_, within) => within.clone(),
            _ => Array2::eye(k),
        };
        let (rows, prior) = (self.completed()?, self.prior() + p as f64 / k as f64);
        let root = cholesky(positive_inverse(within.view())?.view())?;
        let white = by_axis(&mix_axes(&rows, k, |_, a, b| root[[a, b]]), p);
        let mut among = gram(white.t()) / k as f64;
        (0..p).for_each(|j| among[[j, j]] += prior * simpler.within(j, 0, 0, k));
        among /= self.freedom() + prior;
        if both {
            let white = matmul(
                by_axis(&rows, p).view(),
                cholesky(positive_inverse(among.view())?.view())?.view(),
            );
            within = Array2::eye(k) * (self.prior() * p as f64);
            for specimen in white.axis_chunks_iter(Axis(0), k) {
                for ((a, b), sum) in within.indexed_iter_mut() {
                    *sum += specimen.row(a).dot(&specimen.row(b));
                }
            }
            within *= k as f64 / within.diag().sum();
        }
        Ok(Covariance::Separable(among, within))
    }

    pub fn full(&self, simpler: &Covariance) -> Result<Covariance> {
        let &Self { p, k, .. } = self;
        let prior = self.prior() + (p * k) as f64;
        let mut matrix = gram(interleaved(&self.completed()?, k).t());
        for (j, a, b) in ndarray::indices((p, k, k)) {
            matrix[[j * k + a, j * k + b]] += prior * simpler.within(j, a, b, k);
        }
        Ok(Covariance::Full(matrix / (self.freedom() + prior)))
    }
}
