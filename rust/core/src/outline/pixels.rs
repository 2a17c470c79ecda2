//! The staircase that a grid of pixels leaves in an outline.

use std::f64::consts::SQRT_2;

/// Fewer vertices than this are a polygon in their own right.
const LEAST_VERTICES: usize = 24;

/// A closed path under Gaussian weights with a standard deviation of `width` vertices.
fn blurred(path: &[[f64; 2]], width: f64) -> Vec<[f64; 2]> {
    let (n, reach) = (path.len(), (3.0 * width).ceil() as usize);
    let weight = |i: usize| (-0.5 * (i.abs_diff(reach) as f64 / width).powi(2)).exp();
    let total: f64 = (0..=2 * reach).map(weight).sum();
    let wrapped = [&path[n - reach..], path, &path[..reach]].concat();
    let mut result = vec![[0.0; 2]; n];
    for i in 0..=2 * reach {
        let (share, shifted) = (weight(i) / total, wrapped[i..].as_flattened());
        result.as_flattened_mut().iter_mut().zip(shifted).for_each(|(sum, x)| *sum += share * x);
    }
    result
}

/// A closed path without the noise from one pixel to the next.
pub(super) fn smoothed(path: &[[f64; 2]]) -> Vec<[f64; 2]> {
    if path.len() < LEAST_VERTICES { path.to_vec() } else { blurred(path, SQRT_2) }
}

/// The course of a staircase, without even its long, shallow steps.
///
/// So wide a blur would cut the corners, and more so where vertices are sparser, along the axes.
/// Adding back the blurred residuals (Tukey's twicing) restores them.
pub(super) fn course(path: &[[f64; 2]]) -> Vec<[f64; 2]> {
    if path.len() < LEAST_VERTICES {
        return path.to_vec();
    }
    let width = (path.len() as f64 / 100.0).clamp(2.0, 4.0);
    let mut course = blurred(path, width);
    for _ in 0..2 {
        let left: Vec<_> =
            path.iter().zip(&course).map(|(a, b)| [a[0] - b[0], a[1] - b[1]]).collect();
        for (at, more) in course.iter_mut().zip(blurred(&left, width)) {
            *at = [at[0] + more[0], at[1] + more[1]];
        }
    }
    course
}

/// Whether a closed path goes from pixel to pixel: along rows, columns and diagonals, in steps of
/// about one length. Such a path is up to 8% too long, depending on its direction.
pub(super) fn is_staircase(path: &[[f64; 2]]) -> bool {
    let (mut least, mut most) = (f64::INFINITY, 0.0_f64);
    let on_grid = path.windows(2).all(|ends| {
        let [x, y] = [0, 1].map(|axis| (ends[1][axis] - ends[0][axis]).abs());
        let step = x.max(y);
        if step > 0.0 {
            (least, most) = (least.min(step), most.max(step));
        }
        x.min(y).min((x - y).abs()) <= 1e-3 * step
    });
    on_grid && most < 2.01 * least
}
