//! What is tested: subspaces of a fit, each made of a few of one set of vectors.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, concatenate};
use rayon::prelude::*;

use super::variances::{ROWS_AT_ONCE, column_products};
use crate::linalg::{matmul, orthonormalize, solve_lower, sum_of_squares};
use crate::rrpp::Hypothesis;

/// A contrast is void when it is no longer than this share of the vectors that it compares.
const VOID: f64 = 1e-7;

/// One null hypothesis: the effects along `term` are zero, whatever the others are.
#[derive(Debug)]
pub(super) struct Contrast {
    /// Orthonormal rows in the fit's coordinates. They are `weights` times the rows `members`.
    pub term: Array2<f64>,
    pub members: Vec<usize>,
    pub weights: Array2<f64>,
}

/// Several null hypotheses, which share one product of `rows` with the residuals in each draw.
#[derive(Debug)]
pub struct Contrasts {
    pub(super) rows: Array2<f64>,
    pub(super) each: Vec<Contrast>,
}

impl Contrasts {
    /// The term of each hypothesis. There must be at least one.
    pub fn of_terms(hypotheses: &[Hypothesis]) -> Self {
        let terms: Vec<_> = hypotheses.iter().map(Hypothesis::term).collect();
        let rows = concatenate(Axis(0), &terms).expect("all are in the fit's coordinates");
        let mut end = 0;
        let contrast = |term: &ArrayView2<'_, f64>| {
            end += term.nrows();
            let members = (end - term.nrows()..end).collect();
            Contrast { term: term.to_owned(), members, weights: Array2::eye(term.nrows()) }
        };
        Self { each: terms.iter().map(contrast).collect(), rows }
    }

    /// For each row of `members`, the combinations `pattern` of those `rows`.
    ///
    /// `rows` are groups' means or slopes, in the fit's coordinates, and `lengths` their sizes before
    /// a null model's part was taken from them.
    pub fn of_groups(
        rows: ArrayView2<'_, f64>,
        lengths: ArrayView1<'_, f64>,
        members: ArrayView2<'_, usize>,
        pattern: ArrayView2<'_, f64>,
    ) -> Self {
        let contrast = |members: ArrayView1<'_, usize>| {
            let members = members.to_vec();
            let combined = matmul(pattern, rows.select(Axis(0), &members).view());
            let size = members.iter().map(|&member| lengths[member]).fold(0.0, f64::max);
            let basis = orthonormalize(combined.view(), |_| VOID * size);
            let lower = matmul(combined.select(Axis(0), &basis.kept).view(), basis.vectors.t());
            let weights = solve_lower(lower.view(), pattern.select(Axis(0), &basis.kept).view());
            Contrast { term: basis.vectors, members, weights }
        };
        Self { rows: rows.to_owned(), each: members.outer_iter().map(contrast).collect() }
    }

    /// For each hypothesis, how many rows or `units` of equal weight would inform it as well as
    /// those of the fit with this `basis` do (Kish's effective sample size). A void one has NaN.
    pub fn effective_sizes(
        &self,
        basis: ArrayView2<'_, f64>,
        units: Option<ArrayView1<'_, u32>>,
    ) -> Vec<f64> {
        let size = |contrast: &Contrast| {
            let blocks = basis.axis_chunks_iter(Axis(1), ROWS_AT_ONCE);
            let mut weights = Array1::<f64>::zeros(basis.ncols());
            let of_rows = blocks.map(|block| matmul(contrast.term.view(), block));
            let of_rows = of_rows.flat_map(|block| column_products(block.view(), block.view()));
            for (row, weight) in of_rows.enumerate() {
                weights[units.map_or(row, |units| units[row] as usize)] += weight;
            }
            weights.sum().powi(2) / sum_of_squares(weights.insert_axis(Axis(0)).view())
        };
        self.each.par_iter().map(size).collect()
    }
}
