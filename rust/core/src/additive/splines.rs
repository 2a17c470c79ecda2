//! Cubic regression splines and P-splines (Wood 2017, section 5.3), all held as B-splines.

use ndarray::{Array1, Array2, ArrayView1, Axis, s};
use rayon::prelude::*;

use super::Margin;
use crate::linalg::{matmul, solve};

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

/// B-splines that wrap round, or else continue as straight lines beyond their ends.
#[derive(Debug, Clone)]
pub struct Splines {
    /// They rise, and `degree` of them lie at or beyond each end.
    pub knots: Vec<f64>,
    /// At least 1.
    pub degree: usize,
    pub cyclic: bool,
}

impl Splines {
    /// For each `x`, the first of the `degree + 1` splines that can be non-zero, and their values.
    pub fn strip(&self, x: &[f64]) -> (Vec<i64>, Vec<f64>) {
        let (knots, degree) = (&self.knots[..], self.degree);
        let (low, period) = (knots[degree], knots[knots.len() - degree - 1] - knots[degree]);
        let (mut starts, mut values) = (vec![0; x.len()], vec![0.0; x.len() * (degree + 1)]);
        let blocks = starts.par_chunks_mut(BLOCK).zip(values.par_chunks_mut(BLOCK * (degree + 1)));
        blocks.zip(x.par_chunks(BLOCK)).for_each(|((starts, values), x)| {
            let rows = starts.iter_mut().zip(values.chunks_mut(degree + 1));
            for ((start, values), &x) in rows.zip(x) {
                let x = if self.cyclic { low + (x - low).rem_euclid(period) } else { x };
                // With a constant degree the compiler unrolls the recursion.
                *start = match degree {
                    3 => evaluate(knots, 3, x, values),
                    _ => evaluate(knots, degree, x, values),
                } as i64;
            }
        });
        (starts, values)
    }

    /// Every spline at each `x`.
    pub fn columns(&self, x: &[f64]) -> Array2<f64> {
        let (starts, values) = self.strip(x);
        let mut out = Array2::zeros((x.len(), self.knots.len() - self.degree - 1));
        for (i, (start, values)) in starts.iter().zip(values.chunks(self.degree + 1)).enumerate() {
            let own = *start as usize..*start as usize + values.len();
            out.slice_mut(s![i, own]).assign(&ArrayView1::from(values));
        }
        out
    }

    /// The natural or periodic cubic spline whose coefficients are its values at three or more
    /// rising knots. The penalty is `∫ f″²`.
    pub fn cubic(knots: &[f64], cyclic: bool) -> (Self, Margin) {
        let (k, wrap) = (knots.len(), usize::from(cyclic));
        let gaps = Array2::from_shape_fn((k - 1, 1), |(i, _)| knots[i + 1] - knots[i]);
        let values = wrapped(k, k - wrap);
        let slopes = differences(&values) / &gaps;
        // The slope is continuous at each inner knot, which determines the second derivatives.
        let inner: Vec<usize> = (1 - wrap..k - 1).collect();
        let previous: Vec<usize> = inner.iter().map(|i| (i + k - 2) % (k - 1)).collect();
        let bends = values.select(Axis(1), &inner);
        let (left, right) = (bends.slice(s![..-1, ..]), bends.slice(s![1.., ..]));
        let system = matmul((&left * &gaps).t(), (&left / 3.0 + &right / 6.0).view())
            + matmul((&right * &gaps).t(), (&left / 6.0 + &right / 3.0).view());
        let jumps = slopes.select(Axis(0), &inner) - slopes.select(Axis(0), &previous);
        let solved = solve(system.view(), jumps.view());
        let second = matmul(bends.view(), solved.view());
        // A B-spline's coefficient is the blossom of the cubic at its three inner knots.
        let blossoms = Array2::from_shape_fn((k + 2, k - wrap), |(row, j)| {
            let i = row.clamp(1, k) - 1;
            if row != i + 1 {
                return values[[i, j]];
            }
            let (before, after) =
                (knots[i] - knots[i.saturating_sub(1)], knots[(i + 1).min(k - 1)] - knots[i]);
            let slope = match i + 1 < k {
                true => slopes[[i, j]] - after * (2.0 * second[[i, j]] + second[[i + 1, j]]) / 6.0,
                false => {
                    slopes[[i - 1, j]] + before * (second[[i - 1, j]] + 2.0 * second[[i, j]]) / 6.0
                }
            };
            values[[i, j]] + (after - before) / 3.0 * slope - before * after / 6.0 * second[[i, j]]
        });
        let knots = [&[knots[0]; 3][..], knots, &[knots[k - 1]; 3][..]].concat();
        let penalty = matmul(jumps.t(), solved.view());
        (Self { knots, degree: 3, cyclic }, Margin::new(Some(blossoms), penalty, 2 - wrap))
    }

    /// B-splines whose coefficients have a penalty on their squared differences of some `order`
    /// (Eilers and Marx 1996). A cyclic one takes the knots of one period, with both its ends.
    pub fn p_spline(knots: &[f64], degree: usize, order: usize, cyclic: bool) -> (Self, Margin) {
        let k = knots.len() - if cyclic { 1 } else { degree + 1 };
        let rows = if cyclic { k + order } else { k };
        let steps = (0..order).fold(wrapped(rows, k), |steps, _| differences(&steps));
        let penalty = matmul(steps.t(), steps.view());
        if !cyclic {
            return (
                Self { knots: knots.to_vec(), degree, cyclic },
                Margin::new(None, penalty, order),
            );
        }
        let (count, reach, period) = (k as isize, degree as isize, knots[k] - knots[0]);
        let knots = (-reach..=count + reach)
            .map(|i| knots[i.rem_euclid(count) as usize] + i.div_euclid(count) as f64 * period)
            .collect();
        let margin = Margin::new(Some(wrapped(k + degree, k)), penalty, order.min(1));
        (Self { knots, degree, cyclic }, margin)
    }
}

/// The identity, whose rows start again after the last column.
fn wrapped(rows: usize, columns: usize) -> Array2<f64> {
    Array2::from_shape_fn((rows, columns), |(i, j)| f64::from(i % columns == j))
}

fn differences(rows: &Array2<f64>) -> Array2<f64> {
    &rows.slice(s![1.., ..]) - &rows.slice(s![..-1, ..])
}

/// `count` evenly spaced quantiles of two or more rising values, from the first to the last.
pub fn quantile_knots(distinct: &[f64], count: usize) -> Vec<f64> {
    let last = distinct.len() - 1;
    let at = |i: usize| {
        let (below, rest) = (i * last / (count - 1), i * last % (count - 1));
        let step = distinct[last.min(below + 1)] - distinct[below];
        distinct[below] + rest as f64 / (count - 1) as f64 * step
    };
    (0..count).map(at).collect()
}

/// The knots of `count` P-splines: over one period, or over the range widened by 0.1% at each end.
pub fn even_knots((low, high): (f64, f64), count: usize, degree: usize, cyclic: bool) -> Vec<f64> {
    if cyclic {
        return Array1::linspace(low, high, count + 1).to_vec();
    }
    let (start, step) =
        (low - 0.001 * (high - low), 1.002 * (high - low) / (count - degree) as f64);
    (0..=count + degree).map(|i| start + step * (i as f64 - degree as f64)).collect()
}
