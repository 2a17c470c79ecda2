//! A sparse factor of a covariance among landmarks (Vecchia 1988; Guinness 2018).
//!
//! In maximin order, each landmark is regressed on its nearest predecessors alone. With all of them
//! as neighbours, this is Cholesky's factor. A variable is a row of `N` values that it treats alike.

use ndarray::Array2;
use rayon::prelude::*;

use super::neighbours::{Point, maximin_order, nearest};
use super::real::{Real, add_row};
use crate::Result;
use crate::linalg::small::{cholesky, solve_transposed};
use crate::runtime::vectorised;

/// `x[target] = Σ weight x[source] + spread · innovation`
struct Regression<T> {
    target: usize,
    terms: Vec<(u32, T)>,
    spread: T,
}

pub(super) struct Vecchia<T>(Vec<Regression<T>>);

impl Vecchia<f64> {
    /// Landmark `j` has the variables `j width ..`. `covariance(j, l, out)` writes those of two
    /// landmarks, row by row.
    pub fn new(
        points: &[Point],
        width: usize,
        neighbours: usize,
        covariance: impl Fn(usize, usize, &mut [f64]) + Sync,
    ) -> Result<Self> {
        let order = maximin_order(points);
        let of_landmark = |place: usize| {
            let mut set = nearest(points, order[..place].iter().copied(), order[place], neighbours);
            set.push(order[place]);
            let size = set.len() * width;
            let (mut joint, mut block) = (Array2::zeros((size, size)), vec![0.0; width * width]);
            for (a, b) in (0..set.len()).flat_map(|a| (0..=a).map(move |b| (a, b))) {
                covariance(set[a], set[b], &mut block);
                for (i, row) in block.chunks_exact(width).enumerate() {
                    (0..width).for_each(|k| joint[[a * width + i, b * width + k]] = row[k]);
                }
            }
            let lower = joint.as_slice_mut().expect("a new matrix is contiguous");
            vectorised(
                #[inline(always)]
                || cholesky(lower, size),
            )?;
            let variable = |i: usize| set[i / width] * width + i % width;
            let regression = |i: usize| {
                // Row `i` of the factor's inverse.
                let mut row = vec![0.0; size];
                row[i] = 1.0;
                solve_transposed(lower, &mut row);
                let spread = lower[i * size + i];
                let terms = (0..i).map(|k| (variable(k) as u32, -spread * row[k])).collect();
                Regression { target: variable(i), terms, spread }
            };
            Ok((size - width..size).map(regression).collect())
        };
        let all: Vec<Vec<_>> =
            (0..order.len()).into_par_iter().map(of_landmark).collect::<Result<_>>()?;
        Ok(Self(all.into_iter().flatten().collect()))
    }

    pub fn rounded(&self) -> Vecchia<f32> {
        let round = |own: &Regression<f64>| Regression {
            target: own.target,
            terms: own.terms.iter().map(|&(source, weight)| (source, f32::of(weight))).collect(),
            spread: f32::of(own.spread),
        };
        Vecchia(self.0.iter().map(round).collect())
    }
}

#[inline(always)]
fn scaled<T: Real, const N: usize>(scale: T, row: &[T; N]) -> [T; N] {
    let mut out = *row;
    for x in &mut out {
        *x *= scale;
    }
    out
}

impl<T: Real> Regression<T> {
    /// `own · x[target] + Σ weight x[source]`
    #[inline(always)]
    fn gather<const N: usize>(&self, own: T, x: &[[T; N]]) -> [T; N] {
        let mut sums = scaled(own, &x[self.target]);
        for &(source, weight) in &self.terms {
            add_row(&mut sums, weight, &x[source as usize]);
        }
        sums
    }

    /// The transpose of [`Regression::gather`], for the sources.
    #[inline(always)]
    fn scatter<const N: usize>(&self, values: [T; N], x: &mut [[T; N]]) {
        for &(source, weight) in &self.terms {
            add_row(&mut x[source as usize], weight, &values);
        }
    }
}

impl<T: Real> Vecchia<T> {
    /// Multiply by the factor, which turns innovations into correlated variables.
    #[inline(always)]
    pub fn correlate<const N: usize>(&self, x: &mut [[T; N]]) {
        for own in &self.0 {
            x[own.target] = own.gather(own.spread, x);
        }
    }

    /// Multiply by the factor's transpose.
    #[inline(always)]
    pub fn correlate_transposed<const N: usize>(&self, x: &mut [[T; N]]) {
        for own in self.0.iter().rev() {
            own.scatter(x[own.target], x);
            x[own.target] = scaled(own.spread, &x[own.target]);
        }
    }

    /// Multiply by the inverse of the covariance.
    #[inline(always)]
    pub fn solve<const N: usize>(&self, x: &mut [[T; N]]) {
        let minus = T::of(-1.0);
        for own in self.0.iter().rev() {
            x[own.target] = scaled(minus / (own.spread * own.spread), &own.gather(minus, x));
        }
        for own in &self.0 {
            own.scatter(scaled(minus, &x[own.target]), x);
        }
    }
}
