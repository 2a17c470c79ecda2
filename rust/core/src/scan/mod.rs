//! Tests of markers, one at a time, against many traits of related individuals.
//!
//! In the eigenvectors of the kinship, the residual contrasts `zᵢ` are independent, and have the
//! covariance `dᵢ G + E`. [`Variances`] finds combinations of the traits that are independent too.
//! A marker's score for each, and that score's variance, are then matrix products, which
//! [`Projection`] forms. [`Tail`] gives the P of the summed squares, and [`LeastP`] the least P of a
//! block of markers in each rearrangement of the residuals.

mod least;
mod projection;
mod tail;
mod variances;

pub use least::LeastP;
pub use projection::{Projected, Projection, SUMMARIES};
pub use tail::Tail;
pub use variances::{Contrasts, Variances, genetic_share, smooth_squares};

use faer::{Accum, MatMut, MatRef, Par};
use ndarray::{ArrayView2, ArrayViewMut2};

/// `out = scale a b`, or `out += scale a b`, in single precision on this thread.
fn multiply(
    mut out: ArrayViewMut2<'_, f32>,
    accumulate: Accum,
    scale: f32,
    a: ArrayView2<'_, f32>,
    b: ArrayView2<'_, f32>,
) {
    let view = |x: &ArrayView2<'_, f32>| {
        // SAFETY: the pointer, shape and strides describe elements that outlive this call.
        unsafe {
            MatRef::from_raw_parts(x.as_ptr(), x.nrows(), x.ncols(), x.strides()[0], x.strides()[1])
        }
    };
    let ((rows, columns), down, across) = (out.dim(), out.strides()[0], out.strides()[1]);
    // SAFETY: as above, and `out` is borrowed uniquely.
    let out = unsafe { MatMut::from_raw_parts_mut(out.as_mut_ptr(), rows, columns, down, across) };
    faer::linalg::matmul::matmul(out, accumulate, view(&a), view(&b), scale, Par::Seq);
}
