//! Means, slopes and predictions, refitted to every permutation.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};

use super::cells::Cells;
use super::operator::{Inputs, Operator};
use super::panels::{PANEL, Panels, Rows};
use super::trajectory::compare_trajectories;
use super::{Groupings, Model};
use crate::linalg::aligned::{Aligned, padded};
use crate::linalg::small::pairs;
use crate::linalg::{add_product, matmul};
use crate::resample::{Draw, Schedule, run_each};
use crate::runtime::Control;
use crate::{Error, Result};

/// The product `left Π right` for any rearrangement `Π` of the rows.
pub(super) struct PermutedProduct<'a> {
    cells: Cells,
    /// From the cell sums to the product, unless they are the same.
    mix: Option<Operator>,
    right: Panels<'a>,
}

pub(super) struct Workspace {
    inputs: Inputs,
    sums: Aligned,
    product: Aligned,
}

impl<'a> PermutedProduct<'a> {
    pub fn new(left: ArrayView2<'_, f64>, right: Panels<'a>, groupings: Groupings<'_>) -> Self {
        let (cells, mix) = match Cells::if_cheaper(left, groupings) {
            Some((cells, mix)) => (cells, Some(mix)),
            None => (Cells::dense(left), None),
        };
        Self { cells, mix, right }
    }

    /// The same, where `left` is an operator already.
    pub fn of_operator(sums: Operator, right: Panels<'a>) -> Self {
        let coordinates = Array2::zeros((sums.outputs(), 0));
        Self { cells: Cells { sums, coordinates, specimens: Vec::new() }, mix: None, right }
    }

    pub fn workspace(&self) -> Workspace {
        Workspace {
            inputs: Inputs::default(),
            sums: Aligned::zeros(self.cells.sums.outputs() * PANEL),
            product: Aligned::zeros(self.cells.coordinates.nrows() * padded(self.right.columns())),
        }
    }

    pub fn of<'w>(&self, draw: &Draw, workspace: &'w mut Workspace) -> ArrayViewMut2<'w, f64> {
        let Workspace { inputs, sums, product } = workspace;
        let (operator, stride) = (&self.cells.sums, padded(self.right.columns()));
        operator.rearranged_inputs(draw, inputs);
        for (first, panel) in self.right.iter() {
            if let Some(mix) = &self.mix {
                operator.apply_rearranged(inputs, panel, sums, padded(panel.columns));
                mix.apply(Rows::padded(sums, panel.columns), &mut product[first..], stride);
            } else {
                operator.apply_rearranged(inputs, panel, &mut product[first..], stride);
            }
        }
        product.matrix(self.cells.coordinates.nrows(), self.right.columns())
    }
}

/// What is kept of the refitted vectors. Pairs run 0-1, 0-2, ..., 1-2, ...
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    /// All their values, one vector after another.
    Values,
    /// The length of each.
    Lengths,
    /// For each pair, the distance between them.
    Distances,
    /// For each pair, the angle between them in radians.
    Angles,
    /// For each pair, the difference between their lengths.
    LengthDifferences,
    /// The values, read in order, are `points` points for each of `groups` paths. For all pairs of
    /// paths, the differences in size, then in direction, then in shape; last, each path's size.
    Trajectories { groups: usize, points: usize },
}

/// `‖a + sign b‖`.
fn length_of_sum(a: &[f64], sign: f64, b: &[f64]) -> f64 {
    let ((a_lines, a_rest), (b_lines, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in a_lines.iter().zip(b_lines) {
        sums = std::array::from_fn(|i| sums[i] + (a[i] + sign * b[i]).powi(2));
    }
    let rest = a_rest.iter().zip(b_rest).map(|(a, b)| (a + sign * b).powi(2));
    sums.into_iter().chain(rest).sum::<f64>().sqrt()
}

pub(super) fn distance(a: &[f64], b: &[f64]) -> f64 {
    length_of_sum(a, -1.0, b)
}

fn length(a: &[f64]) -> f64 {
    length_of_sum(a, 0.0, a)
}

/// Scale to length 1. A vector of zeros has no direction, and stays as it is.
pub(super) fn normalize(a: &mut [f64]) {
    let length = length(a).max(f64::MIN_POSITIVE);
    a.iter_mut().for_each(|x| *x /= length);
}

/// Between unit vectors. The arc cosine would lose half the digits of a small angle.
pub(super) fn angle(a: &[f64], b: &[f64]) -> f64 {
    2.0 * distance(a, b).atan2(length_of_sum(a, 1.0, b))
}

impl Measure {
    pub(super) fn width(self, (vectors, variables): (usize, usize)) -> usize {
        match self {
            Self::Values => vectors * variables,
            Self::Lengths => vectors,
            Self::Trajectories { groups, .. } => 3 * pairs(groups).count() + groups,
            _ => pairs(vectors).count(),
        }
    }

    pub(super) fn take(self, values: &mut [f64], variables: usize, out: &mut [f64]) -> Result<()> {
        if self == Self::Angles {
            values.chunks_mut(variables).for_each(normalize);
        }
        let vector = |i: usize| &values[i * variables..][..variables];
        let mut each_pair = |compare: fn(&[f64], &[f64]) -> f64| {
            let pairs = pairs(values.len() / variables);
            out.iter_mut()
                .zip(pairs)
                .for_each(|(out, (a, b))| *out = compare(vector(a), vector(b)));
        };
        match self {
            Self::Distances => each_pair(distance),
            Self::Angles => each_pair(angle),
            Self::LengthDifferences => each_pair(|a, b| (length(a) - length(b)).abs()),
            Self::Values => out.copy_from_slice(values),
            Self::Lengths => {
                out.iter_mut().enumerate().for_each(|(i, out)| *out = length(vector(i)))
            }
            Self::Trajectories { groups, points } => {
                compare_trajectories(values, groups, points, out)?
            }
        }
        Ok(())
    }
}

/// Combinations of `QᵀY`, one a row. A draw's vectors are the sum of the two.
#[derive(Debug, Clone, Copy)]
pub struct Vectors<'a> {
    /// For `Y` the null model's fitted values.
    pub of_fitted: ArrayView2<'a, f64>,
    /// For `Y` its rearranged residuals. In a plain refit these are the same combinations.
    pub of_residuals: ArrayView2<'a, f64>,
}

/// A measure of the vectors in each draw from the model that the orthonormal rows of `null` span.
///
/// # Errors
/// A schedule for another number of rows, paths that do not divide the values, or cancellation.
pub fn refit(
    model: &Model<'_>,
    null: ArrayView2<'_, f64>,
    vectors: Vectors<'_>,
    measure: Measure,
    schedule: &Schedule,
    draws: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    model.check(schedule)?;
    let left_over = Model::left_over(model.beyond(null).view(), model.effects);
    let mut fixed = matmul(vectors.of_fitted, (&model.effects - &left_over).view());
    if measure == Measure::Distances {
        // Distances ignore a common shift, and a large one would round their ties apart.
        fixed = &fixed - &fixed.select(Axis(0), &[0]);
    }
    if let Measure::Trajectories { groups, points } = measure
        && (points < 2 || groups == 0 || !fixed.len().is_multiple_of(groups * points))
    {
        return Err(Error::Input(format!("the values are not {groups} paths of {points} points")));
    }
    let null_residuals = |rows: Range<usize>| {
        let mut block = model.residuals.slice(s![rows.clone(), ..]).to_owned();
        add_product(block.view_mut(), 1.0, model.basis.slice(s![.., rows]).t(), left_over.view());
        block
    };
    // Tall data are read where they lie, as `E` and `Q`, and `D` enters after the product.
    let (rank, variables) = model.effects.dim();
    let in_place = Rows::if_tall(model.residuals).filter(|_| variables >= rank);
    let residuals = match in_place {
        Some(rows) => Panels::of(model.basis.t(), control)?.after(rows),
        None => Panels::from_rows(model.residuals.dim(), null_residuals, control)?,
    };
    let left = matmul(vectors.of_residuals, model.basis);
    let product = PermutedProduct::new(left.view(), residuals, model.groupings);
    drop(left);

    let evaluate = |draw: &Draw, scratch: &mut (Workspace, Array2<f64>), out: &mut [f64]| {
        let (workspace, vectors) = scratch;
        vectors.assign(&fixed);
        let sums = product.of(draw, workspace);
        *vectors += &sums.slice(s![.., ..variables]);
        if in_place.is_some() {
            *vectors += &sums.slice(s![.., padded(variables)..]).dot(&left_over);
        }
        measure.take(vectors.as_slice_mut().expect("rows are contiguous"), variables, out)
    };
    let workspace = || (product.workspace(), Array2::zeros(fixed.dim()));
    run_each(schedule, draws, measure.width(fixed.dim()), workspace, evaluate, control)
}
