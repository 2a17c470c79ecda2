//! Small kernels on several right-hand sides at once.

use crate::linalg::dot;
use crate::linalg::small::add_scaled;

/// Variables that are worked on side by side, to fill a vector register.
pub(crate) const LANES: usize = 8;

#[inline(always)]
pub(crate) fn times<const L: usize>(scale: f64, mut x: [f64; L]) -> [f64; L] {
    x.iter_mut().for_each(|x| *x *= scale);
    x
}

/// [`dot`] with `L` vectors side by side.
#[inline(always)]
pub(crate) fn combination<const L: usize>(weights: &[f64], x: &[[f64; L]]) -> [f64; L] {
    if L == 1 {
        return [dot(weights, x.as_flattened()); L];
    }
    let mut sum = [0.0; L];
    for (&weight, x) in weights.iter().zip(x) {
        add_scaled(&mut sum, weight, x);
    }
    sum
}

/// `xᵢ −= weightᵢ · known`.
#[inline(always)]
pub(crate) fn subtract_multiples<const L: usize>(
    x: &mut [[f64; L]],
    weights: &[f64],
    known: [f64; L],
) {
    for (x, weight) in x.iter_mut().zip(weights) {
        add_scaled(x, -weight, &known);
        keep_lanes::<L>();
    }
}

/// Ends a loop's body, so that the compiler fills its vectors with the `L` lanes. It would
/// otherwise gather them from several turns of the loop, which is much slower.
#[inline(always)]
pub(crate) fn keep_lanes<const L: usize>() {
    if L > 1 {
        std::hint::black_box(());
    }
}

/// Compiles `$body` once for each common size of block, so that its small loops unroll.
macro_rules! by_size {
    ($size:expr, |$k:ident| $body:expr) => {
        by_size!($size, $k, $body, [1, 2, 3])
    };
    ($size:expr, |$rows:ident, $columns:ident| $body:expr) => {
        by_size!($size, ($rows, $columns), $body, [(1, 1), (1, 2), (2, 1), (2, 2), (3, 3)])
    };
    ($size:expr, $names:pat, $body:expr, [$($known:tt),*]) => {
        match $size {
            $($known => {
                let $names = $known;
                $body
            })*
            $names => $body,
        }
    };
}
pub(crate) use by_size;
