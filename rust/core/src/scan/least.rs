//! The least P of a block of markers, in each rearrangement of the residuals.

use faer::Accum::Replace;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};

use super::{Tail, multiply};
use crate::Result;
use crate::resample::{Draw, Statistic};

/// The rows of one product, which several draws fill if the traits are few.
const ROWS: usize = 96;
const TILE: usize = 512;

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
}

impl Statistic for LeastP<'_> {
    type Workspace = [Array2<f32>; 2];

    fn width(&self) -> usize {
        1
    }

    fn batch(&self) -> usize {
        ROWS.div_ceil(self.residuals.nrows())
    }

    fn workspace(&self) -> Self::Workspace {
        let rows = self.batch() * self.residuals.nrows();
        [self.markers.nrows(), TILE].map(|columns| Array2::zeros((rows, columns)))
    }

    fn evaluate(
        &self,
        draws: &[Draw],
        [arranged, scores]: &mut Self::Workspace,
        mut out: ArrayViewMut2<'_, f64>,
    ) -> Result<()> {
        let dimensions = self.residuals.nrows();
        for (draw, mut own) in draws.iter().zip(arranged.axis_chunks_iter_mut(Axis(0), dimensions))
        {
            for (mut to, from) in own.outer_iter_mut().zip(self.residuals.outer_iter()) {
                to.iter_mut().zip(&draw.rows).for_each(|(to, &row)| *to = from[row as usize]);
                to.iter_mut().zip(&draw.flipped).for_each(|(x, &f)| *x = if f { -*x } else { *x });
            }
        }
        out.fill(1.0);
        // For each draw, a statistic that is known to be too small to lower its P.
        let mut too_small = vec![0.0; draws.len()];
        for (tile, markers) in self.markers.axis_chunks_iter(Axis(1), TILE).enumerate() {
            let (first, width) = (tile * TILE, markers.ncols());
            let precisions = self.precisions.slice(s![.., first..first + width]);
            // A short batch takes the whole product too, so that it is rounded alike.
            multiply(scores.slice_mut(s![.., ..width]), Replace, 1.0, arranged.view(), markers);
            let each = scores.axis_chunks_iter(Axis(0), dimensions);
            for ((own, least), too_small) in each.zip(&mut out).zip(&mut too_small) {
                let mut sums = [0.0; TILE];
                for (scores, precisions) in own.outer_iter().zip(precisions.outer_iter()) {
                    let rows = scores.to_slice().zip(precisions.to_slice()).expect("row-major");
                    for ((sum, score), precision) in sums.iter_mut().zip(rows.0).zip(rows.1) {
                        *sum += score * score * precision;
                    }
                }
                for (marker, &sum) in (first..).zip(&sums[..width]) {
                    if sum <= *too_small {
                        continue;
                    }
                    let powers = std::array::from_fn(|k| self.powers[[k, marker]]);
                    *least = least.min(self.tail.p(sum.into(), powers));
                    if self.tail.bound(sum.into()) >= *least {
                        *too_small = sum;
                    }
                }
            }
        }
        Ok(())
    }
}
