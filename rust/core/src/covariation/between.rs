//! The covariance between modules, which is a diagonal plus a matrix of low rank.

use ndarray::{Array2, ArrayView2, Axis, s};

use super::krylov::leading_eigenpairs;
use super::{columns, spans};
use crate::Result;
use crate::linalg::{Eigen, add_product, matmul};
use crate::runtime::Control;

/// The `count` largest eigenpairs of `dataᵀ data` without its covariances within modules, which
/// stand side by side with these `widths`. The variances stay.
///
/// # Errors
/// Cancellation.
pub fn between_eigenpairs(
    data: ArrayView2<'_, f64>,
    widths: &[usize],
    count: usize,
    control: &Control,
) -> Result<Eigen> {
    let (spans, variances) = (spans(widths), data.fold_axis(Axis(0), 0.0, |sum, x| sum + x * x));
    let apply = |vectors: ArrayView2<'_, f64>| {
        let score = |span| matmul(columns(vectors, span), columns(data, span).t());
        let scores: Vec<Array2<f64>> = spans.iter().map(score).collect();
        let total = scores[1..].iter().fold(scores[0].clone(), |sum, own| sum + own);
        let mut out = &vectors * &variances;
        for (span, own) in spans.iter().zip(&scores) {
            let out = out.slice_mut(s![.., span.clone()]);
            add_product(out, 1.0, (&total - own).view(), columns(data, span));
        }
        out
    };
    leading_eigenpairs(data.ncols(), (count, |value| value), apply, control)
}
