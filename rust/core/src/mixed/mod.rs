//! Mixed models: `y = Xβ + ZΛu + e`, where `u` and `e` have the same variance.
//!
//! [`RandomEffects`] is `Z` with the pattern of `Λ`, whose free entries are `θ`. It gives
//! [`CrossProducts`] for any row weights, from which [`Penalised`] factorises `ΛᵀZᵀWZΛ + I`. Those
//! three serve every response distribution; [`Model`] is the Gaussian one.
//!
//! The likelihood does not change with the sign of a column of `Λ`. So `θ` needs no bounds, and a
//! variance of zero is an ordinary minimum.

mod fit;
mod intervals;
mod penalised;
mod permuted;
mod products;
mod profile;
mod sparse;
mod structure;

pub use fit::{Fit, Method, Sensitivity};
pub use intervals::Quantity;
pub use penalised::{CrossProducts, Moments, Penalised};
pub use permuted::{Permuted, Smoother};
pub use products::Combinations;
pub use profile::{Model, Responses};
pub use structure::{Grouping, Lambda, Precision, RandomEffects};

/// A diagonal entry of `Λ` below this makes a fit singular, if `Z`'s columns have a scale of one.
pub const SINGULAR: f64 = 1e-4;

/// Variables that are worked on side by side, to fill a vector register.
const LANES: usize = 8;

/// Four running sums let the compiler use vector instructions, in an order that is fixed.
#[inline(always)]
fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<4>(), b.as_chunks::<4>());
    let mut sums = [0.0; 4];
    for (a, b) in a.iter().zip(b) {
        (0..4).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    sums.iter().sum::<f64>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f64>()
}

#[inline(always)]
fn add_scaled(out: &mut [f64], scale: f64, x: &[f64]) {
    out.iter_mut().zip(x).for_each(|(out, x)| *out += scale * x);
}

#[inline(always)]
fn times<const L: usize>(scale: f64, mut x: [f64; L]) -> [f64; L] {
    x.iter_mut().for_each(|x| *x *= scale);
    x
}

/// [`dot`] with `L` vectors side by side.
#[inline(always)]
fn combination<const L: usize>(weights: &[f64], x: &[[f64; L]]) -> [f64; L] {
    if L == 1 {
        return [dot(weights, x.as_flattened()); L];
    }
    let mut sum = [0.0; L];
    for (&weight, x) in weights.iter().zip(x) {
        add_scaled(&mut sum, weight, x);
    }
    sum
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
use by_size;
