use ndarray::{Array2, ArrayView2, ArrayViewMut2, s};

use super::Groupings;
use crate::linalg::{Basis, add_product, complement, matmul, orthonormalize};
use crate::resample::Schedule;
use crate::{Error, Result};

/// A column is aliased when no more than this share of its length is new.
const ALIASED: f64 = 1e-9;

/// An orthonormal basis of the rows of `vectors`, in their order, without the aliased ones.
pub fn span(vectors: ArrayView2<'_, f64>) -> Basis {
    let lengths: Vec<f64> = vectors.outer_iter().map(|row| row.dot(&row).sqrt()).collect();
    orthonormalize(vectors, |row| ALIASED * lengths[row])
}

/// A least-squares fit of `p` variables on `n` rows, with a design of rank `k`.
#[derive(Debug, Clone)]
pub struct Fit {
    /// `Qᵀ`, `k × n`, and the design's columns that are not aliased.
    pub basis: Basis,
    /// Each column of the design as a row of `k` coordinates.
    pub columns: Array2<f64>,
    /// `QᵀY`, `k × p`.
    pub effects: Array2<f64>,
}

/// Fit `response`, which becomes the residuals. Centre it first if its mean dwarfs its spread.
///
/// # Errors
/// The two differ in their number of rows.
pub fn least_squares(
    design: ArrayView2<'_, f64>,
    mut response: ArrayViewMut2<'_, f64>,
) -> Result<Fit> {
    if design.nrows() != response.nrows() {
        return Err(Error::Input("the design and the response differ in their rows".into()));
    }
    let basis = span(design.t());
    let mut columns = matmul(design.t(), basis.vectors.t());
    for (column, mut coordinates) in columns.outer_iter_mut().enumerate() {
        // Exact zeros keep a huge intercept out of the other terms' sums of squares.
        let reached = basis.kept.partition_point(|&kept| kept <= column);
        coordinates.slice_mut(s![reached..]).fill(0.0);
    }
    let effects = matmul(basis.vectors.view(), response.view());
    add_product(response.view_mut(), -1.0, basis.vectors.t(), effects.view());
    Ok(Fit { basis, columns, effects })
}

impl Fit {
    pub fn model<'a>(
        &'a self,
        residuals: ArrayView2<'a, f64>,
        groupings: Groupings<'a>,
    ) -> Model<'a> {
        Model {
            basis: self.basis.vectors.view(),
            effects: self.effects.view(),
            residuals,
            groupings,
        }
    }
}

/// What the tests need of a [`Fit`].
#[derive(Debug, Clone, Copy)]
pub struct Model<'a> {
    pub basis: ArrayView2<'a, f64>,
    pub effects: ArrayView2<'a, f64>,
    pub residuals: ArrayView2<'a, f64>,
    pub groupings: Groupings<'a>,
}

impl Model<'_> {
    pub(super) fn check(&self, schedule: &Schedule) -> Result<()> {
        match schedule.rows() == self.residuals.nrows() {
            true => Ok(()),
            false => Err(Error::Input("the schedule and the fit differ in their rows".into())),
        }
    }

    /// Orthonormal coordinates of what the model has beyond the orthonormal rows of `null`.
    pub(super) fn beyond(&self, null: ArrayView2<'_, f64>) -> Array2<f64> {
        complement(Array2::eye(self.basis.nrows()).view(), null)
    }

    /// `D`, for which a null model's residuals are `E + QD`, given what lies beyond that model.
    pub(super) fn left_over(
        beyond: ArrayView2<'_, f64>,
        effects: ArrayView2<'_, f64>,
    ) -> Array2<f64> {
        matmul(beyond.t(), matmul(beyond, effects).view())
    }
}

/// Three nested models, as leading rows of one orthonormal basis in the fit's coordinates.
#[derive(Debug, Clone)]
pub struct Hypothesis {
    /// All rows span the full model.
    pub full: Array2<f64>,
    /// The rank of the reduced model, which lacks the tested term.
    pub reduced: usize,
    /// The rank of the model whose residuals are permuted: usually the reduced one.
    pub null: usize,
}

impl Hypothesis {
    /// The test of `columns` after the first `reduced` of them, each a row of coordinates.
    pub fn new(columns: ArrayView2<'_, f64>, reduced: usize) -> Self {
        let basis = span(columns);
        let reduced = basis.kept.partition_point(|&kept| kept < reduced);
        Self { full: basis.vectors, reduced, null: reduced }
    }

    pub fn degrees_of_freedom(&self) -> usize {
        self.full.nrows() - self.reduced
    }

    /// What the term adds to the reduced model.
    pub fn term(&self) -> ArrayView2<'_, f64> {
        self.full.slice(s![self.reduced.., ..])
    }

    pub(super) fn null_model(&self) -> ArrayView2<'_, f64> {
        self.full.slice(s![..self.null, ..])
    }
}
