//! How far to restrain a spatial fit that has thousands of parameters.
//!
//! Every landmark's `T` is estimated with error. With hundreds of landmarks those errors add up to
//! a bias, which is as large as the spread of the test of integration and makes it liberal.

use std::ops::Range;

use ndarray::{ArrayView2, s};

use crate::linalg::small::{cholesky, log_determinant};

/// The limit of the prior, in specimens.
const STRONGEST: f64 = 20.0;
/// The deviance, for each landmark, of multiplying the variance before superimposition by `e`.
const HIDDEN_VARIANCE: f64 = 0.5;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Shrinkage {
    /// The weight of an inverse Wishart prior on the landmarks' scatters. A Wishart prior as strong
    /// would shrink the most variable landmarks far more, and make the test of modularity liberal.
    pub specimens: f64,
    /// The penalty on the log of the variance before superimposition, in the scaled form.
    ///
    /// Superimposition hides a field that moves all landmarks alike. Were that free to grow, the
    /// small differences among the `T` would become the loadings of a factor, and fit chance.
    pub total_variance: f64,
}

impl Shrinkage {
    /// The empirical Bayes prior for superimposed `data`, whose landmarks are the `blocks`.
    ///
    /// Among Wishart matrices of size `d` on `ν` degrees of freedom, the log of the arithmetic over
    /// the geometric mean of the eigenvalues is about `(d + 1) / 2ν`. The prior accounts for as much
    /// of that as sampling does not.
    pub fn estimated(data: ArrayView2<'_, f64>, blocks: &[Range<usize>]) -> Self {
        let (mut trace, mut logs, mut expected) = (0.0, 0.0, 0.0);
        for block in blocks {
            let (own, size) = (data.slice(s![.., block.clone()]), block.len());
            let product = |i: usize| own.column(i / size).dot(&own.column(i % size));
            let mut products: Vec<f64> = (0..size * size).map(product).collect();
            trace += products.iter().step_by(size + 1).sum::<f64>();
            logs += match cholesky(&mut products, size) {
                Ok(_) => log_determinant(&products, size),
                Err(_) => f64::NEG_INFINITY,
            };
            expected += (size * (size + 1) / 2) as f64;
        }
        let (rows, columns) = (data.nrows() as f64, data.ncols() as f64);
        let inverse = (columns * (trace / columns).ln() - logs) / expected - rows.recip();
        let specimens = inverse.max(STRONGEST.recip()).recip();
        Self { specimens, total_variance: HIDDEN_VARIANCE * blocks.len() as f64 }
    }
}
