//! B-splines, continued as straight lines beyond their ends.

use rayon::prelude::*;

const BLOCK: usize = 4096;

/// Raise the values of the `degree` splines of one degree less to the `degree + 1` of this one.
#[inline(always)]
fn raise(values: &mut [f64], knots: &[f64], interval: usize, degree: usize, x: f64) {
    let mut carried = 0.0;
    for (i, value) in values[..degree].iter_mut().enumerate() {
        let (left, right) = (knots[interval + 1 + i - degree], knots[interval + 1 + i]);
        let share = *value / (right - left);
        (*value, carried) = (carried + (right - x) * share, (x - left) * share);
    }
    values[degree] = carried;
}

#[inline(always)]
fn evaluate(knots: &[f64], degree: usize, x: f64, values: &mut [f64]) -> usize {
    let last = knots.len() - degree - 1;
    let inside = x.clamp(knots[degree], knots[last]);
    let first = knots[degree + 1..last].partition_point(|&knot| knot <= inside);
    let interval = first + degree;
    values[0] = 1.0;
    (1..degree).for_each(|lower| raise(values, knots, interval, lower, inside));
    // The last step is linear in x, so going `degree` times as far follows the tangent.
    raise(values, knots, interval, degree, inside + degree as f64 * (x - inside));
    first
}

/// For each `x`, the first of the `degree + 1` splines that can be non-zero, and their values.
///
/// `knots` rise, and `degree` of them lie at or beyond each end. The degree is at least 1.
pub fn b_splines(x: &[f64], knots: &[f64], degree: usize) -> (Vec<i64>, Vec<f64>) {
    let (mut starts, mut values) = (vec![0; x.len()], vec![0.0; x.len() * (degree + 1)]);
    let blocks = starts.par_chunks_mut(BLOCK).zip(values.par_chunks_mut(BLOCK * (degree + 1)));
    blocks.zip(x.par_chunks(BLOCK)).for_each(|((starts, values), x)| {
        for ((start, values), &x) in starts.iter_mut().zip(values.chunks_mut(degree + 1)).zip(x) {
            // With a constant degree the compiler unrolls the recursion.
            *start = match degree {
                3 => evaluate(knots, 3, x, values),
                _ => evaluate(knots, degree, x, values),
            } as i64;
        }
    });
    (starts, values)
}
