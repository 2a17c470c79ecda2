//! A covariance that depends only on distance between landmarks and on each landmark's own scatter.
//!
//! With `R = Σ aₘ Gₘ` over given kernels and a symmetric matrix `Tⱼ` for each landmark, the block of
//! landmarks `j` and `l` is `a₀ Tⱼ² δⱼₗ` plus either `Rⱼₗ I` or `Rⱼₗ Tⱼ Tₗ`. In the first form
//! landmarks differ in their own noise; in the second, in how much all variation moves them. No
//! form allows both, since that could pass a module off as a distant correlation.

use std::ops::Range;

use faer::linalg::solvers::DenseSolveCore;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{Par, Side};
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayView3, Axis, concatenate, s};

use super::spans;
use crate::linalg::{add_product, as_faer, as_faer_mut, cholesky, gram, matmul, orthonormalize};
use crate::linalg::{semidefinite_factor, solve, solve_lower, sum_of_squares};
use crate::optimize::descent::minimize;
use crate::runtime::Control;
use crate::{Error, Result};

/// The least variance in any direction, as a share of the mean variance.
const FLOOR: f64 = 1e-8;
/// The landmarks' scatters are drawn to one another as if by this many further specimens.
const PRIOR_SPECIMENS: f64 = 0.3;
/// The fit stops when ten steps gain less log-likelihood than this.
const TOLERANCE: f64 = 0.05;
const MAX_STEPS: usize = 1000;

/// What each column of the data measures.
#[derive(Debug, Clone, Copy)]
pub struct Coordinates<'a> {
    /// How many columns each landmark has: fewer than its dimensions if it slid.
    pub counts: &'a [usize],
    /// One row a column: its direction in space. Those of one landmark are orthonormal.
    pub directions: ArrayView2<'a, f64>,
    /// One row for each movement of all landmarks that superimposition has removed.
    pub removed: ArrayView2<'a, f64>,
}

#[derive(Debug, Clone)]
pub struct SpatialFit {
    /// Among the columns, before superimposition.
    pub covariance: Array2<f64>,
    /// Twice the negative log-likelihood, penalised, up to a constant that both forms share.
    pub deviance: f64,
    pub converged: bool,
}

/// Fit both forms by restricted maximum likelihood.
///
/// The rows of `data` are independent with mean zero. `kernels` are `(kernels, landmarks, landmarks)`.
///
/// # Errors
/// The data do not vary, or the work is cancelled.
pub fn fit_spatial(
    data: ArrayView2<'_, f64>,
    coordinates: Coordinates<'_>,
    kernels: ArrayView3<'_, f64>,
    control: &Control,
) -> Result<[SpatialFit; 2]> {
    let removed = orthonormalize(coordinates.removed, |_| 1e-8).vectors;
    let mut kept = data.to_owned();
    add_product(kept.view_mut(), -1.0, matmul(data, removed.t()).view(), removed.view());
    let variance = sum_of_squares(kept.view()) / kept.len() as f64;
    if variance <= 1e-20 * sum_of_squares(data) / kept.len() as f64 {
        return Err(Error::Input("the specimens do not differ in shape".into()));
    }
    kept /= (variance * data.nrows() as f64).sqrt();
    if kept.nrows() > kept.ncols() {
        kept = semidefinite_factor(gram(kept.t()).view())?.reversed_axes();
    }
    let blocks = spans(coordinates.counts);
    let owners: Vec<usize> =
        blocks.iter().enumerate().flat_map(|(j, block)| block.clone().map(move |_| j)).collect();
    let variances = kept.fold_axis(Axis(0), 0.0, |sum, x| sum + x * x);
    let spread = |block: &Range<usize>| {
        (1e-4 + variances.slice(s![block.clone()]).sum() / block.len() as f64).sqrt()
    };
    // Steps are measured so that the likelihood curves about equally along each parameter.
    let step = |kernel: ArrayView2<'_, f64>| {
        let breadth = sum_of_squares(kernel) / kernel.diag().sum().powi(2);
        (16.0 * breadth / coordinates.directions.ncols() as f64).sqrt()
    };
    let own_step = (8.0 / owners.len() as f64).sqrt();
    let shared = Model {
        scaled: false,
        specimens: data.nrows() as f64,
        spreads: blocks.iter().map(spread).collect(),
        steps: std::iter::once(own_step).chain(kernels.outer_iter().map(step)).collect(),
        removed: removed.nrows(),
        vectors: concatenate![Axis(0), removed, kept].as_standard_layout().into_owned(),
        directions: coordinates.directions.to_owned(),
        kernels: kernels
            .to_shape((kernels.dim().0, blocks.len().pow(2)))
            .expect("same size")
            .to_owned(),
        blocks,
        owners,
    };
    let scaled = Model { scaled: true, ..shared.clone() };
    let (first, second) = rayon::join(|| shared.fit(control), || scaled.fit(control));
    Ok([first?, second?].map(|fit| SpatialFit { covariance: fit.covariance * variance, ..fit }))
}

#[derive(Clone)]
struct Model {
    scaled: bool,
    specimens: f64,
    blocks: Vec<Range<usize>>,
    /// The landmark of each column.
    owners: Vec<usize>,
    directions: Array2<f64>,
    /// One flattened kernel a row.
    kernels: Array2<f64>,
    /// The `removed` movements, and then rows whose cross-products are the sample covariance.
    vectors: Array2<f64>,
    removed: usize,
    /// The unit of each landmark's entries of `T`.
    spreads: Vec<f64>,
    /// The unit of the logarithm of each weight.
    steps: Array1<f64>,
}

/// The model at one value of its parameters: the logarithms of the weights, then each `Tⱼ − I`.
struct Parts {
    weights: Array1<f64>,
    roots: Vec<Array2<f64>>,
    decay: Array2<f64>,
    /// One row a column: how it responds to the correlated field.
    responses: Array2<f64>,
    /// `responses responsesᵀ`
    overlaps: Array2<f64>,
}

impl Model {
    fn fit(&self, control: &Control) -> Result<SpatialFit> {
        let entries: usize = self.blocks.iter().map(|block| block.len().pow(2)).sum();
        let start = Array1::zeros(self.steps.len() + entries);
        let objective = |at: ArrayView1<'_, f64>| self.deviance(&self.parts(at));
        let found =
            minimize(objective, start, 2.0 * TOLERANCE / self.specimens, MAX_STEPS, control)?;
        let covariance = self.covariance(&self.parts(found.position.view()));
        let deviance = found.value * self.specimens;
        Ok(SpatialFit { covariance, deviance, converged: found.converged })
    }

    fn parts(&self, parameters: ArrayView1<'_, f64>) -> Parts {
        let (logs, mut entries) = parameters.split_at(Axis(0), self.steps.len());
        let mut weights = (&logs * &self.steps).mapv(|x| 0.5 * x.exp());
        let count = self.kernels.nrows() as f64;
        weights.slice_mut(s![1..]).mapv_inplace(|weight| weight / count);
        let mut responses = self.directions.clone();
        let mut roots = Vec::with_capacity(self.blocks.len());
        for (block, spread) in self.blocks.iter().zip(&self.spreads) {
            let (size, own);
            size = block.len();
            (own, entries) = entries.split_at(Axis(0), size * size);
            let entry = |(a, b)| spread * (own[a * size + b] + f64::from(a == b));
            let root = Array2::from_shape_fn((size, size), entry);
            if self.scaled {
                let rows = s![block.clone(), ..];
                responses.slice_mut(rows).assign(&matmul(root.view(), self.directions.slice(rows)));
            }
            roots.push(root);
        }
        let decay = weights.slice(s![1..]).dot(&self.kernels);
        let decay =
            decay.into_shape_with_order([self.blocks.len(); 2]).expect("kernels are square");
        let overlaps = matmul(responses.view(), responses.t());
        Parts { weights, roots, decay, responses, overlaps }
    }

    /// Multiply each entry by the decay between its two landmarks.
    fn attenuate(&self, matrix: &mut Array2<f64>, decay: &Array2<f64>) {
        for (block, decay) in self.blocks.iter().zip(decay.outer_iter()) {
            let decay: Array1<f64> = self.owners.iter().map(|&landmark| decay[landmark]).collect();
            matrix.slice_mut(s![block.clone(), ..]).zip_mut_with(&decay, |x, decay| *x *= decay);
        }
    }

    fn covariance(&self, parts: &Parts) -> Array2<f64> {
        let mut covariance = parts.overlaps.clone();
        self.attenuate(&mut covariance, &parts.decay);
        for (block, root) in self.blocks.iter().zip(&parts.roots) {
            let mut own = covariance.slice_mut(s![block.clone(), block.clone()]);
            add_product(own.view_mut(), parts.weights[0], root.view(), root.view());
            own.diag_mut().mapv_inplace(|variance| variance + FLOOR);
        }
        covariance
    }

    /// The restricted deviance for each specimen, and its gradient with respect to the covariance.
    fn restricted_deviance(&self, covariance: &Array2<f64>) -> Option<(f64, Array2<f64>)> {
        let log_determinant = |diagonal: &mut dyn Iterator<Item = &f64>| -> f64 {
            diagonal.map(|x| 2.0 * x.ln()).sum()
        };
        let factor = as_faer(covariance.t()).llt(Side::Lower).ok()?;
        let mut vectors = self.vectors.clone().reversed_axes();
        solve_lower_triangular_in_place(factor.L(), as_faer_mut(vectors.view_mut()), Par::Seq);
        let (mut removed, mut data) = vectors.view_mut().split_at(Axis(1), self.removed);
        let small = cholesky(gram(removed.t()).view()).ok()?;
        let orthonormal = solve_lower(small.view(), removed.t());
        removed.assign(&orthonormal.t());
        let along = matmul(removed.t(), data.view());
        add_product(data.view_mut(), -1.0, removed.view(), along.view());
        let deviance = log_determinant(&mut factor.L().diagonal().column_vector().iter())
            + log_determinant(&mut small.diag().into_iter())
            + sum_of_squares(data.view());
        let upper = factor.L().transpose();
        solve_upper_triangular_in_place(upper, as_faer_mut(vectors.view_mut()), Par::Seq);
        let (inverse, mut gradient) = (factor.inverse(), gram(vectors.view()));
        for (mut row, column) in gradient.outer_iter_mut().zip(inverse.col_iter()) {
            row.iter_mut().zip(column.iter()).for_each(|(x, inverse)| *x = inverse - *x);
        }
        Some((deviance, gradient))
    }

    /// The penalised deviance and its gradient; `None` outside the model.
    fn deviance(&self, parts: &Parts) -> Option<(f64, Array1<f64>)> {
        let (mut deviance, mut slopes) = self.restricted_deviance(&self.covariance(parts))?;
        let own_slopes: Vec<_> =
            self.blocks.iter().map(|b| slopes.slice(s![b.clone(), b.clone()]).to_owned()).collect();

        let mut by_landmark = Array2::<f64>::zeros(parts.decay.dim());
        for ((slopes, overlaps), &j) in
            slopes.outer_iter().zip(parts.overlaps.outer_iter()).zip(&self.owners)
        {
            let sums = by_landmark.row_mut(j).into_slice()?;
            let terms = slopes.as_slice()?.iter().zip(overlaps.as_slice()?);
            terms.zip(&self.owners).for_each(|((x, y), &l)| sums[l] += x * y);
        }
        let mut gradient = vec![0.0];
        gradient.extend(self.kernels.dot(&by_landmark.flatten()));
        let by_response = self.scaled.then(|| {
            self.attenuate(&mut slopes, &parts.decay);
            matmul(slopes.view(), parts.responses.view())
        });

        // The penalty is the log of the arithmetic over the geometric mean of the own variances.
        let (prior, columns) = (PRIOR_SPECIMENS / self.specimens, self.owners.len() as f64);
        let total: f64 = parts.roots.iter().map(|root| sum_of_squares(root.view())).sum();
        deviance += prior * columns * (total / columns).ln();
        for (j, (block, root)) in self.blocks.iter().zip(&parts.roots).enumerate() {
            let diagonal = cholesky(root.view()).ok()?.into_diag();
            deviance -= 4.0 * prior * diagonal.product().ln();
            let mut half = matmul(own_slopes[j].view(), root.view());
            gradient[0] += (&half * root).sum();
            half *= parts.weights[0];
            half.scaled_add(prior * columns / total, root);
            half.scaled_add(-prior, &solve(root.view(), Array2::eye(block.len()).view()));
            if let Some(by_response) = &by_response {
                let rows = s![block.clone(), ..];
                let directions = self.directions.slice(rows);
                add_product(half.view_mut(), 1.0, by_response.slice(rows), directions.t());
            }
            gradient.extend(((&half + &half.t()) * self.spreads[j]).iter());
        }
        let mut gradient = Array1::from(gradient);
        let mut by_weight = gradient.slice_mut(s![..self.steps.len()]);
        by_weight *= &(&parts.weights * &self.steps);
        deviance.is_finite().then_some((deviance, gradient))
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Array, array};

    use super::*;

    #[test]
    fn the_gradient_is_that_of_the_deviance() {
        let wave = |i: usize| (1.0 + (i * i) as f64).sin();
        for scaled in [false, true] {
            let model = Model {
                scaled,
                specimens: 4.0,
                blocks: spans(&[2, 1, 2]),
                owners: vec![0, 0, 1, 2, 2],
                directions: array![[1.0, 0.0], [0.0, 1.0], [0.6, 0.8], [1.0, 0.0], [0.0, 1.0]],
                kernels: array![[1.0, 0.5, 0.2, 0.5, 1.0, 0.4, 0.2, 0.4, 1.0]],
                vectors: Array::from_shape_fn((5, 5), |(i, j)| wave(5 * i + j)),
                removed: 1,
                spreads: vec![1.0, 2.0, 0.5],
                steps: array![0.7, 1.3],
            };
            let deviance = |at: Array1<f64>| model.deviance(&model.parts(at.view())).unwrap();
            let at = array![0.1, -0.3, 0.2, 0.1, 0.1, -0.1, 0.3, 0.0, -0.2, -0.2, 0.1];
            let along = array![1.0, 0.6, -0.4, 0.9, 0.9, 0.2, -0.7, 0.5, 0.3, 0.3, -0.8];
            let change = deviance(&at + 1e-6 * &along).0 - deviance(&at - 1e-6 * &along).0;
            assert!((change / 2e-6 - deviance(at).1.dot(&along)).abs() < 1e-6);
        }
    }
}
