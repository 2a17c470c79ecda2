//! The restricted likelihood of a group of landmarks, and the groups whose likelihoods are summed.
//!
//! A few dozen landmarks are one group, and their likelihood is exact. More are dealt out twice:
//! into compact patches, which show the decay at short range, and at random, which shows the rest.
//! Each group's likelihood is a true one, so the sum estimates the model without bias (Lindsay 1988).

use std::ops::Range;

use faer::linalg::solvers::DenseSolveCore;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{Par, Side};
use ndarray::{Array2, ArrayView2, Axis, concatenate, s};
use rand_chacha::rand_core::Rng;

use super::decay::{Layout, Stencil};
use super::neighbours::{Point, inner, patches};
use super::real::add_row;
use super::spans;
use crate::Result;
use crate::linalg::{add_product, as_faer, as_faer_mut, cholesky, from_faer, gram, matmul};
use crate::linalg::{lower_gram_into, orthonormalize, semidefinite_factor, solve_lower};
use crate::linalg::{product_into, sum_of_squares};
use crate::resample::stream;

/// The least variance in any direction, as a share of the mean variance.
pub(super) const FLOOR: f64 = 1e-8;
/// Up to this many columns are one group. Otherwise a group has about half as many.
const ONE_GROUP: usize = 144;

/// The landmarks of each group, and how many groups each landmark is in.
pub(super) fn memberships(points: &[Point], columns: usize) -> (Vec<Vec<usize>>, f64) {
    let all: Vec<usize> = (0..points.len()).collect();
    if columns <= ONE_GROUP {
        return (vec![all], 1.0);
    }
    let count = columns.div_ceil(ONE_GROUP / 2);
    let (mut groups, mut rng) = (patches(points, all, count), stream(0, 0));
    let mut dealt: Vec<_> = groups.iter().flatten().map(|&j| (rng.next_u64(), j)).collect();
    dealt.sort_unstable();
    groups.extend((0..count).map(|k| dealt[k..].iter().step_by(count).map(|x| x.1).collect()));
    (groups, 2.0)
}

/// A covariance among columns: `R responses responsesᵀ`, plus `own ownᵀ` within each landmark.
pub(super) struct Terms {
    /// The table of `R`.
    pub decay: Vec<f64>,
    /// For each column, how it responds to the field.
    pub responses: Vec<Point>,
    /// For each column, its row of the landmark's `T`, and the variance that scales them all.
    pub roots: Vec<Point>,
    pub noise: f64,
}

/// The derivatives of a deviance for one column.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct ColumnSlopes {
    /// By its covariance with each column of its own landmark.
    pub own: Point,
    /// Half that by its response.
    pub response: Point,
    /// Its entry of the inverse covariance, alone and times its variance.
    pub precision: f64,
    pub inflation: f64,
    /// Among the groups, the least of the latter.
    pub least_inflation: f64,
}

pub(super) struct Slopes {
    pub deviance: f64,
    /// By `R`, in the order of the group's stencils.
    pub pairs: Vec<f64>,
    pub columns: Vec<ColumnSlopes>,
}

pub(super) struct Group {
    /// Its columns in the whole data, and where each landmark lies among them.
    pub columns: Vec<usize>,
    blocks: Vec<Range<usize>>,
    /// For the lower triangle of landmarks, row by row.
    pub stencils: Vec<Stencil>,
    /// The `removed` movements, and then rows whose cross-products are the sample covariance.
    vectors: Array2<f64>,
    removed: usize,
}

impl Group {
    /// `blocks` are the columns of each landmark in `data` and in the `removed` movements.
    pub fn new(
        landmarks: &[usize],
        (layout, blocks): (&Layout, &[Range<usize>]),
        (data, scale): (ArrayView2<'_, f64>, f64),
        removed: ArrayView2<'_, f64>,
    ) -> Result<Self> {
        let columns: Vec<usize> = landmarks.iter().flat_map(|&j| blocks[j].clone()).collect();
        let own = |x: ArrayView2<'_, f64>, scale: f64| {
            Array2::from_shape_fn((x.nrows(), columns.len()), |(i, k)| scale * x[[i, columns[k]]])
        };
        let (mut kept, removed) = (own(data, scale), own(removed, 1.0));
        let removed = orthonormalize(removed.view(), |_| 1e-8).vectors;
        let along = matmul(kept.view(), removed.t());
        add_product(kept.view_mut(), -1.0, along.view(), removed.view());
        if kept.nrows() > kept.ncols() {
            kept = semidefinite_factor(gram(kept.t()).view())?.reversed_axes();
        }
        let row = |a: usize| landmarks[..=a].iter().map(move |&l| layout.stencil(landmarks[a], l));
        Ok(Self {
            blocks: spans(&landmarks.iter().map(|&j| blocks[j].len()).collect::<Vec<_>>()),
            stencils: (0..landmarks.len()).flat_map(row).collect(),
            vectors: concatenate![Axis(0), removed, kept].as_standard_layout().into_owned(),
            removed: removed.nrows(),
            columns,
        })
    }

    /// The columns of each two landmarks, in the order of the stencils.
    fn pairs(&self) -> impl Iterator<Item = (&Range<usize>, &Range<usize>)> {
        let blocks = &self.blocks;
        (0..blocks.len()).flat_map(move |a| blocks[..=a].iter().map(move |b| (&blocks[a], b)))
    }

    fn gather(&self, of_all: &[Point]) -> Vec<Point> {
        self.columns.iter().map(|&column| of_all[column]).collect()
    }

    /// The covariance under `terms`, with this `decay` and `noise` in place of theirs.
    fn covariance(&self, terms: &Terms, decay: &[f64], noise: f64) -> Array2<f64> {
        let (responses, roots) = (self.gather(&terms.responses), self.gather(&terms.roots));
        let size = self.columns.len();
        let mut all = vec![0.0; size * size];
        for ((rows, columns), stencil) in self.pairs().zip(&self.stencils) {
            let decay = stencil.read(decay);
            for a in rows.clone() {
                for b in columns.clone() {
                    let own =
                        if rows == columns { noise * inner(&roots[a], &roots[b]) } else { 0.0 };
                    let value = decay * inner(&responses[a], &responses[b]) + own;
                    (all[a * size + b], all[b * size + a]) = (value, value);
                }
            }
        }
        Array2::from_shape_vec((size, size), all).expect("the matrix is square")
    }

    /// The restricted deviance for each specimen, the inverse covariance, and columns `V` such that
    /// the deviance's gradient by the covariance is the inverse less `V Vᵀ`.
    fn solved(&self, covariance: &mut Array2<f64>) -> Option<(f64, Array2<f64>, Array2<f64>)> {
        let log_determinant = |diagonal: &mut dyn Iterator<Item = &f64>| -> f64 {
            diagonal.map(|x| 2.0 * x.ln()).sum()
        };
        covariance.diag_mut().mapv_inplace(|variance| variance + FLOOR);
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
        Some((deviance, from_faer(factor.inverse().transpose()), vectors))
    }

    /// The deviance and its derivatives; `None` if the covariance is not positive definite.
    pub fn slopes(&self, terms: &Terms) -> Option<Slopes> {
        let mut covariance = self.covariance(terms, &terms.decay, terms.noise);
        let (deviance, inverse, vectors) = self.solved(&mut covariance)?;
        let mut explained = Array2::zeros(inverse.dim());
        lower_gram_into(explained.view_mut(), vectors.view());
        let (size, responses) = (self.columns.len(), self.gather(&terms.responses));
        let diagonal = inverse.diag().into_iter().zip(covariance.diag());
        let blank = |(&precision, variance): (&f64, &f64)| ColumnSlopes {
            precision,
            inflation: precision * variance,
            least_inflation: precision * variance,
            ..ColumnSlopes::default()
        };
        let mut columns: Vec<_> = diagonal.map(blank).collect();
        let (inverse, explained) = (inverse.as_slice()?, explained.as_slice()?);
        let mut pairs = Vec::with_capacity(self.stencils.len());
        for ((first, second), stencil) in self.pairs().zip(&self.stencils) {
            let (decay, mut sum) = (stencil.read(&terms.decay), 0.0);
            for a in first.clone() {
                for b in second.start..second.end.min(a + 1) {
                    let slope = inverse[a * size + b] - explained[a * size + b];
                    if first == second {
                        columns[a].own[b - first.start] = slope;
                        columns[b].own[a - first.start] = slope;
                    }
                    // The lower triangle stands for the whole.
                    let half = if a == b { 0.5 * slope } else { slope };
                    sum += 2.0 * half * inner(&responses[a], &responses[b]);
                    for (to, from) in [(a, b), (b, a)] {
                        let out = &mut columns[to].response;
                        add_row(out, half * decay, &responses[from]);
                    }
                }
            }
            pairs.push(sum);
        }
        Some(Slopes { deviance, pairs, columns })
    }

    /// The expected second derivatives of the deviance by the noise, and then by the weight of each
    /// of the `kernels`, whose rows are contiguous.
    pub fn information(&self, terms: &Terms, kernels: ArrayView2<'_, f64>) -> Option<Array2<f64>> {
        let (_, inverse, vectors) =
            self.solved(&mut self.covariance(terms, &terms.decay, terms.noise))?;
        let restricted = inverse - gram(vectors.slice(s![.., ..self.removed]));
        let root = semidefinite_factor(restricted.view()).ok()?;
        let (rank, none) = (root.ncols(), vec![0.0; kernels.ncols()]);
        let mut whitened = Array2::zeros((1 + kernels.nrows(), rank * rank));
        for (k, out) in whitened.outer_iter_mut().enumerate() {
            let term = match k {
                0 => self.covariance(terms, &none, 1.0),
                _ => self.covariance(terms, kernels.row(k - 1).to_slice()?, 0.0),
            };
            let out = out.into_shape_with_order((rank, rank)).ok()?;
            product_into(out, root.t(), matmul(term.view(), root.view()).view());
        }
        Some(gram(whitened.view()))
    }
}
