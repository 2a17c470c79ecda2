//! Products in either precision. Simulated data need no more than single, which is twice as fast.

use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::{Accum, Par};
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, NdFloat};
use pulp::Simd;
use pulp::bytemuck::Pod;

use crate::linalg::{as_faer, as_faer_mut};
use crate::runtime::unwind_if_cancelled;

pub(super) trait Real: NdFloat + faer::traits::RealField + Pod + Into<f64> {
    /// The relative residual at which an iteration on such data may stop.
    const TOLERANCE: f64;
    type Vector<S: Simd>: Pod;

    /// In single precision, what is too small to matter becomes zero: subnormal numbers are slow.
    fn of(value: f64) -> Self;
    fn vectors<S: Simd>(values: &[Self]) -> &[Self::Vector<S>];
    fn vectors_mut<S: Simd>(values: &mut [Self]) -> &mut [Self::Vector<S>];
    fn splat<S: Simd>(self, simd: S) -> Self::Vector<S>;
    /// `a b + c`
    fn fused<S: Simd>(
        simd: S,
        a: Self::Vector<S>,
        b: Self::Vector<S>,
        c: Self::Vector<S>,
    ) -> Self::Vector<S>;
    fn total<S: Simd>(simd: S, vector: Self::Vector<S>) -> Self;
}

macro_rules! real {
    ($type:ty, $tolerance:expr, $least:expr, $vector:ident; $cast:ident $cast_mut:ident $splat:ident $fused:ident $total:ident) => {
        impl Real for $type {
            const TOLERANCE: f64 = $tolerance;
            type Vector<S: Simd> = S::$vector;

            #[inline(always)]
            fn of(value: f64) -> Self {
                if value.abs() < $least { 0.0 } else { value as Self }
            }

            #[inline(always)]
            fn vectors<S: Simd>(values: &[Self]) -> &[S::$vector] {
                S::$cast(values).0
            }

            #[inline(always)]
            fn vectors_mut<S: Simd>(values: &mut [Self]) -> &mut [S::$vector] {
                S::$cast_mut(values).0
            }

            #[inline(always)]
            fn splat<S: Simd>(self, simd: S) -> S::$vector {
                simd.$splat(self)
            }

            #[inline(always)]
            fn fused<S: Simd>(simd: S, a: S::$vector, b: S::$vector, c: S::$vector) -> S::$vector {
                simd.$fused(a, b, c)
            }

            #[inline(always)]
            fn total<S: Simd>(simd: S, vector: S::$vector) -> Self {
                simd.$total(vector)
            }
        }
    };
}

real!(f64, 1e-10, 0.0, f64s; as_simd_f64s as_mut_simd_f64s splat_f64s mul_add_e_f64s reduce_sum_f64s);
real!(f32, 1e-6, 1e-15, f32s; as_simd_f32s as_mut_simd_f32s splat_f32s mul_add_e_f32s reduce_sum_f32s);

/// `out += scale x`, in a loop that the compiler unrolls into vectors.
#[inline(always)]
pub(super) fn add_row<T: Real, const N: usize>(out: &mut [T; N], scale: T, x: &[T; N]) {
    for (out, &x) in out.iter_mut().zip(x) {
        *out += scale * x;
    }
}

/// The values of a row-major matrix, `N` at a time.
pub(super) fn rows<T, const N: usize>(matrix: &Array2<T>) -> &[[T; N]] {
    matrix.as_slice().expect("the matrix is row-major").as_chunks().0
}

pub(super) fn rows_mut<T, const N: usize>(matrix: &mut Array2<T>) -> &mut [[T; N]] {
    matrix.as_slice_mut().expect("the matrix is row-major").as_chunks_mut().0
}

/// `out = a b`, or with a `scale`, `out += scale a b`, on this thread.
pub(super) fn multiply<T: Real>(
    out: ArrayViewMut2<'_, T>,
    scale: Option<f64>,
    a: ArrayView2<'_, T>,
    b: ArrayView2<'_, T>,
) {
    let (accumulate, scale) = scale.map_or((Accum::Replace, 1.0), |scale| (Accum::Add, scale));
    let (out, a, b) = (as_faer_mut(out), as_faer(a), as_faer(b));
    faer::linalg::matmul::matmul(out, accumulate, a, b, T::of(scale), Par::Seq);
}

/// The lower triangle of `a aᵀ`, on this thread. The rest of `out` stays as it is.
pub(super) fn lower_gram<T: Real>(mut out: ArrayViewMut2<'_, T>, a: ArrayView2<'_, T>) {
    let (full, lower) = (BlockStructure::Rectangular, BlockStructure::TriangularLower);
    let depth = ((1 << 32) / out.len().max(1)).max(64);
    for (number, a) in a.axis_chunks_iter(Axis(1), depth).enumerate() {
        unwind_if_cancelled();
        let accumulate = if number == 0 { Accum::Replace } else { Accum::Add };
        let (out, a) = (as_faer_mut(out.view_mut()), as_faer(a));
        let one = T::of(1.0);
        triangular::matmul(out, lower, accumulate, a, full, a.transpose(), full, one, Par::Seq);
    }
}
