//! A pass from the tips to the root and back, which applies a linear map in O(nodes) a column.
//!
//! Going up, each ancestor gets a weighted sum `m` of its children's. Going down, each node gets
//! `a = contrast (m − m of its parent) + own m + inherited (a of its parent)`. Products with the
//! covariance, its inverse and its root, and ancestral states, differ only in these weights.

use ndarray::parallel::prelude::*;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis};

/// Columns that go through the tree together.
const BLOCK: usize = 32;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Weights {
    /// The node's weight in its parent's sum.
    pub share: f64,
    pub contrast: f64,
    pub own: f64,
    pub inherited: f64,
}

/// Where a node's values are: in a row of the data, or in a row of the ancestors'.
#[derive(Debug, Clone, Copy)]
pub(super) enum Place {
    Tip(usize),
    Ancestor(usize),
}

/// Each node's place, and its parent's row among the ancestors.
#[derive(Debug, Clone)]
pub(super) struct Route {
    pub steps: Vec<(Place, usize)>,
    pub ancestors: usize,
}

impl Route {
    /// Add the tips' results to `out`, and return the ancestors'.
    fn block(
        &self,
        weights: &[Weights],
        values: ArrayView2<'_, f64>,
        mut out: ArrayViewMut2<'_, f64>,
    ) -> Vec<f64> {
        let width = values.ncols();
        let row = |i: usize| i * width..(i + 1) * width;
        let tip = |i: usize| values.index_axis_move(Axis(0), i).to_slice().unwrap_or_default();
        let branches = self.steps.iter().zip(weights).skip(1);

        let mut sums = vec![0.0; self.ancestors * width];
        for (&(place, parent), weights) in branches.clone().rev() {
            let (earlier, later) = sums.split_at_mut((parent + 1) * width);
            let child = match place {
                Place::Tip(i) => tip(i),
                Place::Ancestor(i) => &later[row(i - parent - 1)],
            };
            earlier[row(parent)].iter_mut().zip(child).for_each(|(m, c)| *m += weights.share * c);
        }

        let mut results = vec![0.0; sums.len()];
        results.iter_mut().zip(&sums[row(0)]).for_each(|(a, m)| *a = weights[0].own * m);
        for (&(place, parent), w) in branches {
            let (earlier, later) = results.split_at_mut((parent + 1) * width);
            let (sum, result) = match place {
                Place::Tip(i) => (tip(i), out.row_mut(i).into_slice().unwrap_or_default()),
                Place::Ancestor(i) => (&sums[row(i)], &mut later[row(i - parent - 1)]),
            };
            let above = sums[row(parent)].iter().zip(&earlier[row(parent)]);
            for ((a, m), (parent_m, parent_a)) in result.iter_mut().zip(sum).zip(above) {
                *a += w.contrast * (m - parent_m) + w.own * m + w.inherited * parent_a;
            }
        }
        results
    }

    /// Add the tips' results to the row-major `out`, in parallel.
    pub fn add_tips(
        &self,
        weights: &[Weights],
        values: ArrayView2<'_, f64>,
        out: &mut Array2<f64>,
    ) {
        let values = values.as_standard_layout();
        let blocks = out.axis_chunks_iter_mut(Axis(1), BLOCK).into_par_iter();
        blocks
            .zip(values.axis_chunks_iter(Axis(1), BLOCK))
            .for_each(|(out, values)| drop(self.block(weights, values, out)));
    }

    pub fn tips(&self, weights: &[Weights], values: ArrayView2<'_, f64>) -> Array2<f64> {
        let mut out = Array2::zeros(values.dim());
        self.add_tips(weights, values, &mut out);
        out
    }

    /// The ancestors' results, in parallel.
    pub fn ancestors(&self, weights: &[Weights], values: ArrayView2<'_, f64>) -> Array2<f64> {
        let values = values.as_standard_layout();
        let mut out = Array2::zeros((self.ancestors, values.ncols()));
        let blocks = out.axis_chunks_iter_mut(Axis(1), BLOCK).into_par_iter();
        blocks.zip(values.axis_chunks_iter(Axis(1), BLOCK)).for_each(|(mut out, values)| {
            let results = self.block(weights, values, Array2::zeros(values.dim()).view_mut());
            out.iter_mut().zip(results).for_each(|(out, result)| *out = result);
        });
        out
    }
}
