//! Kernels on one configuration stored axis by axis (all x, then all y, ...), which suits SIMD.

use std::array::from_fn;

use crate::geometry::point::{Point, Turn};
use crate::linalg::small::normalize;

const LANES: usize = 8;

#[inline(always)]
fn axes<const K: usize>(shape: &[f64]) -> [&[f64]; K] {
    let p = shape.len() / K;
    from_fn(|a| &shape[a * p..][..p])
}

/// `Σ term(aᵢ, bᵢ)`, in a fixed number of lanes, so that every processor rounds alike.
#[inline(always)]
fn sum_over(a: &[f64], b: &[f64], term: impl Fn(f64, f64) -> f64) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut lanes = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        for l in 0..LANES {
            lanes[l] += term(a[l], b[l]);
        }
    }
    let rest: f64 = a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b)).sum();
    lanes.iter().sum::<f64>() + rest
}

#[inline(always)]
pub(super) fn inner(a: &[f64], b: &[f64]) -> f64 {
    sum_over(a, b, |a, b| a * b)
}

/// [`inner`] of each of `a` with each of `b`, in one pass, so that no sum waits for another.
#[inline(always)]
pub(super) fn inners<const A: usize, const B: usize>(
    a: [&[f64]; A],
    b: [&[f64]; B],
) -> [[f64; B]; A] {
    let (length, mut lanes) = (a[0].len(), [[[0.0; LANES]; B]; A]);
    let whole = length / LANES;
    let wide_a: [&[[f64; LANES]]; A] = from_fn(|i| &a[i].as_chunks().0[..whole]);
    let wide_b: [&[[f64; LANES]]; B] = from_fn(|j| &b[j].as_chunks().0[..whole]);
    for at in 0..whole {
        for (lanes, a) in lanes.iter_mut().zip(wide_a) {
            for (lanes, b) in lanes.iter_mut().zip(wide_b) {
                let (a, b) = (a[at], b[at]);
                for l in 0..LANES {
                    lanes[l] += a[l] * b[l];
                }
            }
        }
    }
    // Otherwise the compiler arranges its vectors to suit the sums below, not the loop above.
    let lanes = std::hint::black_box(lanes);
    let mut sums = [[0.0; B]; A];
    for i in 0..A {
        for j in 0..B {
            let rest = (whole * LANES..length).map(|at| a[i][at] * b[j][at]);
            sums[i][j] = lanes[i][j].iter().sum::<f64>() + rest.sum::<f64>();
        }
    }
    sums
}

/// Copy `points` into `shape`, centred and at unit size, and give the centroid size.
#[inline(always)]
pub(super) fn load<const K: usize>(points: &[f64], shape: &mut [f64]) -> f64 {
    let points = points.as_chunks::<K>().0;
    for (a, axis) in shape.chunks_exact_mut(points.len()).enumerate() {
        // Differences from one landmark are exact, however distant the origin.
        for (x, point) in axis.iter_mut().zip(points) {
            *x = point[a] - points[0][a];
        }
        let centre = sum_over(axis, axis, |x, _| x) / points.len() as f64;
        axis.iter_mut().for_each(|x| *x -= centre);
    }
    normalize(shape)
}

/// `shapeᵀ target`.
#[inline(always)]
pub(super) fn products<const K: usize>(shape: &[f64], target: &[f64]) -> Turn {
    let mut out = [[0.0; 3]; 3];
    for (out, row) in out.iter_mut().zip(inners(axes::<K>(shape), axes::<K>(target))) {
        out[..K].copy_from_slice(&row);
    }
    out
}

/// `total += shape turn`.
#[inline(always)]
pub(super) fn add_turned<const K: usize>(total: &mut [f64], shape: &[f64], turn: &Turn) {
    let axes = axes::<K>(shape);
    for (b, total) in total.chunks_exact_mut(shape.len() / K).enumerate() {
        let weights: Point = from_fn(|a| turn[a][b]);
        for (((total, x), y), z) in total.iter_mut().zip(axes[0]).zip(axes[1]).zip(axes[K - 1]) {
            let flat = x * weights[0] + y * weights[1];
            *total += if K == 3 { flat + z * weights[2] } else { flat };
        }
    }
}

/// Copy `shape` into `points`, landmark by landmark.
#[inline(always)]
pub(super) fn store<const K: usize>(shape: &[f64], points: &mut [f64]) {
    let axes = axes::<K>(shape);
    for (j, point) in points.as_chunks_mut::<K>().0.iter_mut().enumerate() {
        for a in 0..K {
            point[a] = axes[a][j];
        }
    }
}
