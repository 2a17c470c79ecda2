//! Kernels between landmarks, read from a table by cubic interpolation.

use ndarray::ArrayView2;

use super::neighbours::{Point, points, squared_distance};

/// Each landmark's variance exceeds a kernel's by this share, which keeps smooth kernels definite.
const JITTER: f64 = 1e-4;

/// Where each pair of landmarks lies in a kernel's table, which has one spare entry before its
/// first and two after its last.
#[derive(Debug, Clone)]
pub struct Layout {
    pub(super) points: Vec<Point>,
    intervals: Option<f64>,
}

impl Layout {
    /// A `radial` table runs over distances from 0 to 1, evenly in their square root; no two
    /// landmarks of `shape` may be further apart. Any other is a matrix among the landmarks.
    pub fn new(shape: ArrayView2<'_, f64>, radial: bool, entries: usize) -> Self {
        Self { points: points(shape), intervals: radial.then(|| (entries - 4) as f64) }
    }

    #[inline]
    pub(super) fn stencil(&self, j: usize, l: usize) -> Stencil {
        let position = match self.intervals {
            Some(count) => count * squared_distance(&self.points[j], &self.points[l]).sqrt().sqrt(),
            None => (j * self.points.len() + l) as f64,
        };
        let first = position as usize;
        let (t, scale) = (position - first as f64, if j == l { 1.0 + JITTER } else { 1.0 });
        let (early, late) = (scale * (t + 1.0) * t, scale * (t - 1.0) * (t - 2.0));
        let sixth = 1.0 / 6.0;
        let weights = [
            -sixth * t * late,
            0.5 * (t + 1.0) * late,
            -0.5 * (t - 2.0) * early,
            sixth * (t - 1.0) * early,
        ];
        Stencil { first, weights }
    }
}

/// The four entries of a table that give one pair's value, and their Lagrange weights.
#[derive(Debug, Clone, Copy)]
pub(super) struct Stencil {
    first: usize,
    weights: [f64; 4],
}

impl Stencil {
    #[inline]
    pub fn read(&self, table: &[f64]) -> f64 {
        table[self.first..][..4].iter().zip(self.weights).map(|(x, weight)| x * weight).sum()
    }

    /// The transpose of [`Stencil::read`].
    pub fn add(&self, value: f64, table: &mut [f64]) {
        let entries = table[self.first..][..4].iter_mut();
        entries.zip(self.weights).for_each(|(x, weight)| *x += value * weight);
    }
}
