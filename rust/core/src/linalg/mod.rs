//! Dense linear algebra on `ndarray` matrices, computed by faer.
//!
//! faer always runs sequentially. Where work is shared among threads it is cut into blocks that
//! depend on the matrices alone, so the thread count cannot change the rounding.

pub(crate) mod aligned;
pub(crate) mod band;
mod eigen;
mod factor;
pub(crate) mod in_place;
mod orthonormal;
mod product;
mod reflector;
pub mod small;

use faer::{MatMut, MatRef};
use ndarray::{Array2, ArrayView1, ArrayView2, ArrayViewMut2};
use rayon::prelude::*;

pub use eigen::{Eigen, stoppable_eigen, symmetric_eigen, symmetric_eigenvalues};
pub use factor::{
    Svd, cholesky, inverse, log_determinant, pivot_columns, pivot_diagonal, positive_inverse, qr,
    semidefinite_factor, solve, solve_lower, svd,
};
pub use orthonormal::{Basis, complement, orthonormalize};
pub use product::{add_lower_gram, add_product, gram, lower_gram_into, matmul, product_into};
pub use reflector::Reflector;

/// Up to this many multiplications, a product or a factorisation stays on the calling thread.
pub const SERIAL_WORK: usize = 1 << 20;
/// Up to this many rows, so does a symmetric eigendecomposition.
pub const SERIAL_EIGEN: usize = 40;

/// The same matrix, as faer sees it.
pub fn as_faer<'a, T>(a: ArrayView2<'a, T>) -> MatRef<'a, T> {
    let (rows, columns) = a.dim();
    // SAFETY: the pointer, shape and strides describe the elements that `a` borrows for 'a.
    unsafe { MatRef::from_raw_parts(a.as_ptr(), rows, columns, a.strides()[0], a.strides()[1]) }
}

/// The same matrix, as faer sees it.
pub fn as_faer_mut<'a, T>(mut a: ArrayViewMut2<'a, T>) -> MatMut<'a, T> {
    let (rows, columns) = a.dim();
    let (down, across) = (a.strides()[0], a.strides()[1]);
    // SAFETY: as in `as_faer`; `a` is consumed, so the borrow stays unique.
    unsafe { MatMut::from_raw_parts_mut(a.as_mut_ptr(), rows, columns, down, across) }
}

/// A row-major copy of a faer matrix.
pub fn from_faer(a: MatRef<'_, f64>) -> Array2<f64> {
    Array2::from_shape_fn(a.shape(), |(i, j)| a[(i, j)])
}

/// Copies in parallel, and tells whether every value is finite. The lengths must agree.
pub fn copy_finite(values: &[f64], out: &mut [f64]) -> bool {
    // Each thread's share is whole pages, which it is the first to touch.
    const SHARE: usize = 1 << 18;
    let copy = |(out, values): (&mut [f64], &[f64])| {
        out.iter_mut().zip(values).fold(true, |finite, (out, &x)| {
            *out = x;
            finite & x.is_finite()
        })
    };
    out.par_chunks_mut(SHARE).zip(values.par_chunks(SHARE)).map(copy).reduce(|| true, |a, b| a & b)
}

/// A power of two near the largest entry, by which all divide without rounding, if all are finite.
fn unit_of<'a>(rows: impl IntoIterator<Item = ArrayView1<'a, f64>>) -> Option<f64> {
    // Without their signs, numbers are ordered as their bits are, with NaN above all.
    let largest = |most, row: ArrayView1<'_, f64>| row.fold(most, |m, x| x.abs().to_bits().max(m));
    let exponent = rows.into_iter().fold(0, largest) & f64::INFINITY.to_bits();
    Some(f64::from_bits(exponent).max(f64::MIN_POSITIVE)).filter(|unit| unit.is_finite())
}

/// The inner product, summed in a fixed order that the compiler can vectorise.
#[inline(always)]
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    let size = a.len().min(b.len());
    let ((a, a_rest), (b, b_rest)) = (a[..size].as_chunks::<8>(), b[..size].as_chunks::<8>());
    let rest: f64 = a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum();
    if a.is_empty() {
        return rest;
    }
    let mut lanes = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        (0..8).for_each(|lane| lanes[lane] += a[lane] * b[lane]);
    }
    rest + lanes.iter().sum::<f64>()
}

/// The squared Frobenius norm.
pub fn sum_of_squares(a: ArrayView2<'_, f64>) -> f64 {
    as_faer(a).squared_norm_l2()
}
