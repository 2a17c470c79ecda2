//! The correlation between the first pair of partial least squares scores.

use std::ops::Range;

use ndarray::{Array2, ArrayView2};

use super::block::{Block, blank};
use super::lanczos::leading_eigenvector;
use super::pairs;
use super::real::Real;
use crate::Result;
use crate::linalg::dot;
use crate::linalg::small::{add_scaled, normalize};
use crate::resample::{Draw, Schedule, run_each};
use crate::runtime::Control;

/// What the products with vectors cost in all, in passes of a matrix product over as many entries.
const SEARCH_COST: usize = 300;
/// Square blocks of more than twice this many columns are searched in single precision first.
const ROUGH_WIDTH: usize = 52;
/// A refinement that needs more steps, or moves the axis further, is given up.
const MAX_STEPS: usize = 150;
const MAX_CORRECTION: f64 = 1e-3;

/// Two blocks, with the first one's rows taken in the order of `rows`.
pub(super) struct Pair<'a, T> {
    pub x: &'a Block<T>,
    pub rows: &'a [u32],
    pub y: &'a Block<T>,
}

fn scores<T: Real>(block: &Block<T>, axis: &[T]) -> Vec<T> {
    let mut scores = blank(block.rows);
    block.times(axis, &mut scores);
    scores
}

fn converted<T: Real>(values: &[f64]) -> Vec<T> {
    let mut out = blank(values.len());
    out.iter_mut().zip(values).for_each(|(out, &x)| *out = T::of(x));
    out
}

/// A product in the precision `T`, as one in double precision.
fn in_precision<T: Real>(
    size: usize,
    mut apply: impl FnMut(&[T], &mut [T]),
) -> impl FnMut(&[f64], &mut [f64]) {
    let (mut vector, mut image) = (blank(size), blank(size));
    move |given, out| {
        vector.iter_mut().zip(given).for_each(|(to, &x)| *to = T::of(x));
        apply(&vector, &mut image);
        out.iter_mut().zip(&image).for_each(|(to, &x)| *to = x.into());
    }
}

impl<T: Real> Pair<'_, T> {
    /// Whether to multiply by the two blocks in turn, rather than form their cross-product.
    fn is_too_wide(&self) -> bool {
        let (n, p, q) = (self.x.rows, self.x.columns, self.y.columns);
        SEARCH_COST * n * (p + q) < p * q * (n + SEARCH_COST / 2)
    }

    /// `left = x[rows]ᵀ y right`
    fn leftwards(&self, right: &[T], left: &mut [T]) {
        let mut moved = blank(self.x.rows);
        self.rows.iter().zip(scores(self.y, right)).for_each(|(&row, x)| moved[row as usize] = x);
        self.x.transposed_times(None, &mut moved, left);
    }

    /// `right = yᵀ x[rows] left`
    fn rightwards(&self, left: &[T], right: &mut [T]) {
        let (scores, mut moved) = (scores(self.x, left), blank(self.y.rows));
        self.rows.iter().zip(&mut moved).for_each(|(&row, x)| *x = scores[row as usize]);
        self.y.transposed_times(None, &mut moved, right);
    }

    /// For a unit singular vector `right` of the cross-product, and its image `left`.
    fn correlation_along(&self, left: &[T], right: &[T]) -> f64 {
        let square = |x: &[T]| x.iter().map(|&x| x.into().powi(2)).sum::<f64>();
        let length = |block: &Block<T>, axis| square(&scores(block.shortest(), axis)).sqrt();
        let lengths = length(self.x, left) * length(self.y, right);
        if lengths > 0.0 { square(left) / lengths } else { 0.0 }
    }

    /// The leading singular value of `x[rows]ᵀ y − expected`, over the lengths of its two sets of
    /// scores. `expected` is a scale and a matrix. `cross` is scratch memory, which grows as needed.
    pub fn correlation(
        &self,
        expected: Option<(f64, ArrayView2<'_, f64>)>,
        cross: &mut Block<T>,
    ) -> f64 {
        let (mut left, q) = (blank(self.x.columns), self.y.columns);
        let right: Vec<T>;
        if expected.is_none() && self.is_too_wide() {
            let apply = in_precision(q, |vector, out| {
                self.leftwards(vector, &mut left);
                self.rightwards(&left, out);
            });
            right = converted(&leading_eigenvector(q, T::TOLERANCE, apply));
            self.leftwards(&right, &mut left);
        } else {
            cross.set_cross(self.x, self.rows, self.y);
            if let Some((scale, pattern)) = expected {
                cross.view_mut().zip_mut_with(&pattern, |x, pattern| *x -= T::of(scale * pattern));
            }
            right = converted(&leading_eigenvector(q, T::TOLERANCE, squared(cross)));
            cross.times(&right, &mut left);
        }
        self.correlation_along(&left, &right)
    }
}

/// The product with `crossᵀ cross`.
fn squared<T: Real>(cross: &Block<T>) -> impl FnMut(&[f64], &mut [f64]) {
    let mut left = blank(cross.rows);
    in_precision(cross.columns, move |v, out| cross.transposed_times(Some(v), &mut left, out))
}

/// Newton's correction to the unit eigenvector `near`: `(value − A)⁻¹ residual` at right angles to
/// it, by conjugate gradients. `None` unless it is small and soon found.
fn correction(
    mut apply: impl FnMut(&[f64], &mut [f64]),
    (near, value): (&[f64], f64),
    mut residual: Vec<f64>,
) -> Option<Vec<f64>> {
    let (mut step, mut image) = (vec![0.0; near.len()], vec![0.0; near.len()]);
    let (mut direction, mut square) = (residual.clone(), dot(&residual, &residual));
    for _ in 0..MAX_STEPS {
        if square.sqrt() <= f64::TOLERANCE * value {
            return (dot(&step, &step).sqrt() <= MAX_CORRECTION).then_some(step);
        }
        // A unit vector keeps clear of the least numbers of single precision.
        let length = normalize(&mut direction);
        apply(&direction, &mut image);
        add_scaled(&mut image, -value, &direction);
        let along = dot(near, &image);
        add_scaled(&mut image, -along, near);
        let curvature = Some(-dot(&direction, &image)).filter(|&x| x > 0.0)?;
        let distance = square / (length * curvature);
        add_scaled(&mut step, distance, &direction);
        add_scaled(&mut residual, distance, &image);
        let before = std::mem::replace(&mut square, dot(&residual, &residual));
        let turn = length * square / before;
        direction.iter_mut().zip(&residual).for_each(|(x, residual)| *x = residual + turn * *x);
    }
    None
}

impl Pair<'_, f64> {
    fn gains_from_rounding(&self) -> bool {
        let (p, q) = (self.x.columns, self.y.columns);
        !self.is_too_wide() && p * q >= ROUGH_WIDTH * (p + q)
    }

    /// [`Pair::correlation`] just as accurately, by iterative refinement: only one residual is
    /// computed from these blocks, and all else from their `rough` copies.
    fn refined_correlation(&self, rough: &Pair<'_, f32>, cross: &mut Block<f32>) -> Option<f64> {
        cross.set_cross(rough.x, rough.rows, rough.y);
        let mut right = leading_eigenvector(cross.columns, f32::TOLERANCE, squared(cross));
        let (mut left, mut residual) = (blank(cross.rows), blank(cross.columns));
        self.leftwards(&right, &mut left);
        self.rightwards(&left, &mut residual);
        let value = dot(&left, &left);
        add_scaled(&mut residual, -value, &right);
        let step = correction(squared(cross), (&right, value), residual)?;
        add_scaled(&mut right, 1.0, &step);
        let length = normalize(&mut right);
        let moved = scores(cross, &converted(&step));
        left.iter_mut().zip(moved).for_each(|(x, moved)| *x = (*x + f64::from(moved)) / length);
        Some(self.correlation_along(&left, &right))
    }
}

/// The blocks that a draw changes, if it flips rows: all but the last.
fn flipped<T: Real>(blocks: &[Block<T>], draw: &Draw) -> Vec<Block<T>> {
    let count = if draw.flipped.is_empty() { 0 } else { blocks.len().saturating_sub(1) };
    blocks[..count].iter().map(|block| block.flipped(&draw.flipped)).collect()
}

/// The correlation for each pair of blocks, with the rows of its first block rearranged or flipped.
///
/// The entries of the blocks should be of order one. To `prepare` them pays over many draws.
///
/// # Errors
/// Cancellation.
pub fn permuted_correlations(
    blocks: &[ArrayView2<'_, f64>],
    prepare: bool,
    schedule: &Schedule,
    range: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let blocks: Vec<Block<f64>> =
        blocks.iter().copied().map(if prepare { Block::turned } else { Block::new }).collect();
    let gains = |(a, b): (usize, usize)| {
        Pair { x: &blocks[a], rows: &[], y: &blocks[b] }.gains_from_rounding()
    };
    let rounded = prepare && pairs(blocks.len()).any(gains);
    let rough: Vec<_> = blocks.iter().filter(|_| rounded).map(Block::rounded).collect();
    let evaluate = |draw: &Draw, cross: &mut (Block<f64>, Block<f32>), out: &mut [f64]| {
        let (moved, rough_moved) = (flipped(&blocks, draw), flipped(&rough, draw));
        for (out, (a, b)) in out.iter_mut().zip(pairs(blocks.len())) {
            control.check()?;
            let rows = &draw.rows;
            let pair = Pair { x: moved.get(a).unwrap_or(&blocks[a]), rows, y: &blocks[b] };
            let refined = (rounded && gains((a, b))).then(|| {
                let x = rough_moved.get(a).unwrap_or(&rough[a]);
                pair.refined_correlation(&Pair { x, rows, y: &rough[b] }, &mut cross.1)
            });
            *out = refined.flatten().unwrap_or_else(|| pair.correlation(None, &mut cross.0));
        }
        Ok(())
    };
    let scratch = || (Block::zeros(0, 0), Block::zeros(0, 0));
    run_each(schedule, range, pairs(blocks.len()).count(), scratch, evaluate, control)
}
