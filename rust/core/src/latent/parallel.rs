//! Parallel analysis: the eigenvalues of correlation matrices of independent traits.

use std::ops::Range;

use ndarray::parallel::prelude::*;
use ndarray::{Array1, Array2, ArrayView2, Axis, concatenate};

use super::extraction::{LEAST_UNIQUENESS, Method, extract};
use crate::Result;
use crate::linalg::dot;
use crate::linalg::{gram, matmul, symmetric_eigenvalues};
use crate::posterior::Stream;
use crate::runtime::{Control, memory};

/// Each pair's correlation over the rows that have both; NaN if either is constant there.
/// The traits' means should be near zero.
pub fn pairwise_correlations(values: ArrayView2<'_, f64>) -> Array2<f64> {
    let seen = values.mapv(|x| f64::from(!x.is_nan()));
    let filled = values.mapv(|x| if x.is_nan() { 0.0 } else { x });
    let (counts, products) = (gram(seen.t()), gram(filled.t()));
    let sums = matmul(filled.t(), seen.view());
    let squares = matmul((&filled * &filled).t(), seen.view());
    let spread = |i: usize, j: usize| {
        let centred = squares[[i, j]] - sums[[i, j]].powi(2) / counts[[i, j]];
        if centred > 1e-12 * squares[[i, j]] { centred } else { f64::NAN }
    };
    Array2::from_shape_fn(products.dim(), |(i, j)| {
        let centred = products[[i, j]] - sums[[i, j]] * sums[[j, i]] / counts[[i, j]];
        (centred / (spread(i, j) * spread(j, i)).sqrt()).clamp(-1.0, 1.0)
    })
}

/// One factor's loadings by minimum residual. Each has a closed form given the others.
fn one_factor(correlations: &Array2<f64>) -> Array1<f64> {
    let p = correlations.nrows();
    let mut apart = correlations.as_standard_layout().into_owned();
    apart.diag_mut().fill(0.0);
    let rows = || apart.as_slice().expect("row-major").chunks_exact(p);
    // The most connected trait's correlations do not depend on the order of the traits.
    let hub = (0..p).zip(rows()).max_by(|a, b| dot(a.1, a.1).total_cmp(&dot(b.1, b.1)));
    let mut loadings = correlations.row(hub.map_or(0, |it| it.0)).to_vec();
    let limit = (1.0 - LEAST_UNIQUENESS).sqrt();
    for _ in 0..500 {
        let (mut total, mut moved) = (dot(&loadings, &loadings), 0.0f64);
        for (j, row) in rows().enumerate() {
            let others = (total - loadings[j].powi(2)).max(1e-12);
            let next = (dot(row, &loadings) / others).clamp(-limit, limit);
            moved = moved.max((next - loadings[j]).abs());
            (loadings[j], total) = (next, others + next * next);
        }
        if moved < 1e-7 {
            break;
        }
    }
    loadings.into()
}

/// The eigenvalues of the matrix, then those with one factor's communalities on its diagonal.
///
/// # Errors
/// As [`extract`].
pub fn eigenvalues(
    mut correlations: Array2<f64>,
    method: Method,
    control: &Control,
) -> Result<Array1<f64>> {
    let components = symmetric_eigenvalues(correlations.view())?;
    let loadings = match method {
        Method::MinimumResidual => one_factor(&correlations),
        _ => extract(correlations.view(), 1, method, 1, control)?.loadings.remove_axis(Axis(1)),
    };
    correlations.diag_mut().assign(&(&loadings * &loadings));
    Ok(concatenate![Axis(0), components, symmetric_eigenvalues(correlations.view())?])
}

/// One row of [`eigenvalues`] for each simulation of normal data with the gaps of `values`.
///
/// # Errors
/// As [`extract`].
pub fn null_eigenvalues(
    values: ArrayView2<'_, f64>,
    method: Method,
    seed: u64,
    simulations: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let ((n, p), has_gaps) = (values.dim(), values.iter().any(|x| x.is_nan()));
    let simulate = |random: &mut Stream| {
        if has_gaps {
            let noise = values.mapv(|x| if x.is_nan() { x } else { random.normal() });
            return pairwise_correlations(noise.view());
        }
        // The scatter of complete data is Wishart, so the rows need not be drawn.
        let mut root = Array2::zeros((p, p));
        random.wishart_factor(n as f64 - 1.0, p, root.as_slice_mut().expect("row-major"));
        for mut row in root.rows_mut() {
            let length = row.dot(&row).sqrt();
            row /= length;
        }
        gram(root.view())
    };
    control.expect(simulations.len());
    let mut out = memory::zeros((simulations.len(), 2 * p));
    out.outer_iter_mut().into_par_iter().enumerate().try_for_each(|(offset, mut row)| {
        control.check()?;
        let correlations = simulate(&mut Stream::new(seed, simulations.start + offset));
        row.assign(&eigenvalues(correlations, method, control)?);
        control.advance(1);
        Ok(())
    })?;
    Ok(out)
}
