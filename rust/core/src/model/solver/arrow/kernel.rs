//! Inner products of columns, a tile at a time.

use pulp::Simd;

/// The inner product of each of `left` with each of `right`. All have one length.
#[inline(always)]
pub(crate) fn tile<S: Simd, const L: usize, const R: usize>(
    simd: S,
    left: [&[f64]; L],
    right: [&[f64]; R],
) -> [[f64; R]; L] {
    let count = S::as_simd_f64s(left[0]).0.len();
    let a: [&[S::f64s]; L] = std::array::from_fn(|i| &S::as_simd_f64s(left[i]).0[..count]);
    let b: [&[S::f64s]; R] = std::array::from_fn(|j| &S::as_simd_f64s(right[j]).0[..count]);
    let mut sums = [[simd.splat_f64s(0.0); R]; L];
    for k in 0..count {
        for i in 0..L {
            for j in 0..R {
                sums[i][j] = simd.mul_add_e_f64s(a[i][k], b[j][k], sums[i][j]);
            }
        }
    }
    let mut out = [[0.0; R]; L];
    for i in 0..L {
        for j in 0..R {
            out[i][j] = simd.reduce_sum_f64s(sums[i][j]);
            for k in count * S::F64_LANES..left[0].len() {
                out[i][j] += left[i][k] * right[j][k];
            }
        }
    }
    out
}
