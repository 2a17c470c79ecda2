//! The least P of a block of markers, in each rearrangement of the residuals.
//!
//! A score is a sum over contrasts. If those are dealt into groups, the Walsh–Hadamard transform of
//! the groups' own sums gives the score under as many orthogonal patterns of their signs, for little
//! more than the cost of one. Each pattern, times a draw's random signs, is itself a random draw.

use faer::Accum::Replace;
use ndarray::{Array2, Array3, ArrayView1, ArrayView2, ArrayViewMut2, Axis, s};

use super::{Tail, multiply};
use crate::resample::{Draw, Statistic};
use crate::runtime::vectorised;
use crate::{Error, Result};

/// The rows of one product, which several draws fill if the traits are few; and its markers.
const PLAIN: (usize, usize) = (96, 512);
const PATTERNED: (usize, usize) = (6, 64);

pub struct LeastP<'a> {
    /// One column a marker.
    pub markers: ArrayView2<'a, f32>,
    /// One row a dimension. A draw exchanges the columns, or changes their signs.
    pub residuals: ArrayView2<'a, f32>,
    /// The inverse variance of each marker's score in each dimension; 0 if it is not tested.
    pub precisions: ArrayView2<'a, f32>,
    /// Each marker's, in a column, as [`Tail::p`] takes them.
    pub powers: ArrayView2<'a, f64>,
    pub tail: Tail,
    /// A power of two. In pattern `h`, column `k` changes sign if `h & k` has an odd number of bits.
    pub patterns: usize,
}

pub struct Workspace {
    /// The draws' residuals, with each group's columns together.
    arranged: Array2<f32>,
    /// By row, group and marker.
    scores: Array3<f32>,
    /// By pattern and marker.
    statistics: Vec<f32>,
}

/// Turn the groups' scores into the patterns', and add their weighted squares to `statistics`.
#[inline(always)]
fn add_squares(scores: &mut [f32], tile: usize, precisions: &[f32], statistics: &mut [f32]) {
    let mut half = tile;
    while half < scores.len() {
        for both in scores.chunks_exact_mut(2 * half) {
            let (first, second) = both.split_at_mut(half);
            first.iter_mut().zip(second).for_each(|(a, b)| (*a, *b) = (*a + *b, *a - *b));
        }
        half *= 2;
    }
    for (sums, scores) in statistics.chunks_exact_mut(tile).zip(scores.chunks_exact(tile)) {
        for ((sum, score), precision) in sums.iter_mut().zip(scores).zip(precisions) {
            *sum += score * score * precision;
        }
    }
}

impl LeastP<'_> {
    fn sizes(&self) -> (usize, usize) {
        if self.patterns > 1 { PATTERNED } else { PLAIN }
    }

    fn arrange(&self, draw: &Draw, from: ArrayView1<'_, f32>, to: &mut [f32]) {
        let columns = (0..self.patterns).flat_map(|g| (g..from.len()).step_by(self.patterns));
        for (to, k) in to.iter_mut().zip(columns) {
            let value = from[draw.rows[k] as usize];
            *to = if draw.flipped.get(k) == Some(&true) { -value } else { value };
        }
    }

    /// `too_small` is a statistic that is known not to lower the P.
    fn lower(&self, least: &mut f64, too_small: &mut f32, first: usize, statistics: &[f32]) {
        for (marker, &statistic) in (first..).zip(statistics) {
            if statistic > *too_small {
                let powers = std::array::from_fn(|k| self.powers[[k, marker]]);
                *least = least.min(self.tail.p(statistic.into(), powers));
                if self.tail.bound(statistic.into()) >= *least {
                    *too_small = statistic;
                }
            }
        }
    }
}

impl Statistic for LeastP<'_> {
    type Workspace = Workspace;

    fn width(&self) -> usize {
        self.patterns
    }

    fn batch(&self) -> usize {
        self.sizes().0.div_ceil(self.residuals.nrows())
    }

    fn workspace(&self) -> Workspace {
        let (rows, tile) = (self.batch() * self.residuals.nrows(), self.sizes().1);
        Workspace {
            arranged: Array2::zeros((rows, self.markers.nrows())),
            scores: Array3::zeros((rows, self.patterns, tile)),
            statistics: vec![0.0; self.patterns * tile],
        }
    }

    fn evaluate(
        &self,
        draws: &[Draw],
        Workspace { arranged, scores, statistics }: &mut Workspace,
        mut out: ArrayViewMut2<'_, f64>,
    ) -> Result<()> {
        let ((dimensions, columns), tile) = (self.residuals.dim(), self.sizes().1);
        if !self.patterns.is_power_of_two() || self.patterns > columns {
            return Err(Error::Input("the patterns must be a power of two, and few".into()));
        }
        let rows = draws.iter().flat_map(|x| self.residuals.outer_iter().map(move |row| (x, row)));
        for ((draw, from), to) in rows.zip(arranged.outer_iter_mut()) {
            self.arrange(draw, from, to.into_slice().expect("row-major"));
        }
        out.fill(1.0);
        let mut too_small = Array2::zeros(out.dim());
        for (number, markers) in self.markers.axis_chunks_iter(Axis(1), tile).enumerate() {
            let (first, width, mut rest) = (number * tile, markers.ncols(), arranged.view());
            // A short batch takes the whole product too, so that it is rounded alike.
            for group in 0..self.patterns {
                let markers = markers.slice(s![group..;self.patterns, ..]);
                let own;
                (own, rest) = rest.split_at(Axis(1), markers.nrows());
                multiply(scores.slice_mut(s![.., group, ..width]), Replace, 1.0, own, markers);
            }
            let precisions = self.precisions.slice(s![.., first..first + width]);
            let each = scores.axis_chunks_iter_mut(Axis(0), dimensions).take(draws.len());
            for (draw, mut own) in each.enumerate() {
                statistics.fill(0.0);
                for (scores, precisions) in own.outer_iter_mut().zip(precisions.outer_iter()) {
                    let (scores, precisions) =
                        scores.into_slice().zip(precisions.to_slice()).expect("row-major");
                    vectorised(
                        #[inline(always)]
                        || add_squares(scores, tile, precisions, statistics),
                    );
                }
                for (pattern, own) in statistics.chunks_exact(tile).enumerate() {
                    let at = [draw, pattern];
                    self.lower(&mut out[at], &mut too_small[at], first, &own[..width]);
                }
            }
        }
        Ok(())
    }
}
