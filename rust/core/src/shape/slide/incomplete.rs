//! A sparse factor of `Uᵀ(W ⊗ I)U` that preconditions the sliding of many points.
//!
//! Order the landmarks from coarse to fine. The spline through a few near, coarser ones predicts
//! each landmark almost as well as the spline through all of them, so `W` is close to a sum of
//! squared prediction errors, `Σ cᵢcᵢᵀ`, with sparse `cᵢ` (Vecchia 1988). All specimens share those.
//! Each restricts them to its own tangents `U`, and takes the incomplete Cholesky factor on the same
//! pattern (Schäfer, Katzfuss and Owhadi 2021), in time that is linear in the landmarks.

use std::array::from_fn;

use ndarray::Array2;

use super::metric::{Direction, Restricted};
use crate::Result;
use crate::geometry::point::{IDENTITY, Point, dot, scaled, squared_distance};
use crate::runtime::Control;

/// The coarser landmarks that predict each one.
const PARENTS: usize = 20;

/// Between the tangents of two landmarks. A curve point's second tangent is zero.
type Block = [[f64; 2]; 2];

/// One slider's prediction error.
struct Column {
    /// The slider and then its sliding parents, from fine to coarse, with their weights.
    entries: Vec<(usize, f64)>,
    /// Where its blocks begin among all.
    start: usize,
    /// Two of `entries` that meet in another column, and the block there.
    pairs: Vec<(u8, u8, u32)>,
}

/// The columns from fine to coarse.
pub(super) struct Pattern {
    columns: Vec<Column>,
    landmarks: usize,
    blocks: usize,
}

/// The fixed landmarks, and then always the slider that is furthest from all before it.
fn coarse_to_fine(points: &[Point], slides: &[bool]) -> Vec<usize> {
    let (mut order, mut left): (Vec<usize>, Vec<usize>) =
        (0..points.len()).partition(|&j| !slides[j]);
    let (mut gaps, mut counted) = (vec![f64::INFINITY; points.len()], 0);
    while !left.is_empty() {
        for &placed in &order[counted..] {
            for &j in &left {
                gaps[j] = gaps[j].min(squared_distance(points[j], points[placed]));
            }
        }
        counted = order.len();
        let furthest = (0..left.len()).max_by(|&a, &b| gaps[left[a]].total_cmp(&gaps[left[b]]));
        order.push(left.swap_remove(furthest.unwrap_or(0)));
    }
    order
}

impl Pattern {
    /// `covariance` is near `W⁻¹`.
    pub fn new(
        points: &[Point],
        slides: &[bool],
        covariance: &Array2<f64>,
        control: &Control,
    ) -> Result<Self> {
        let order = coarse_to_fine(points, slides);
        let (mut columns, mut blocks) = (Vec::<Column>::new(), 0);
        let mut column_of = vec![0; points.len()];
        for (rank, &own) in order.iter().enumerate().filter(|&(_, &j)| slides[j]) {
            control.check()?;
            let gap = |other: usize| (squared_distance(points[order[other]], points[own]), other);
            let mut near: Vec<(f64, usize)> = (0..rank).map(gap).collect();
            if near.len() > PARENTS {
                near.select_nth_unstable_by(PARENTS, |a, b| a.0.total_cmp(&b.0));
                near.truncate(PARENTS);
            }
            near.sort_unstable_by_key(|parent| parent.1);
            let family = near.iter().map(|parent| order[parent.1]).chain([own]);
            let family: Vec<Direction> = family.map(|j| (j, IDENTITY[0])).collect();
            let last = family.iter().map(|member| f64::from(member.0 == own)).collect();
            let weights = Restricted::new(covariance, &family)?.backward(last);
            let entries = family.iter().map(|member| member.0).zip(weights).rev();
            let entries: Vec<(usize, f64)> = entries.filter(|entry| slides[entry.0]).collect();
            let mut pairs = Vec::new();
            for (a, &(finer, _)) in entries.iter().enumerate().skip(1) {
                let other = &columns[column_of[finer]];
                for (b, &(coarser, _)) in entries.iter().enumerate().skip(a) {
                    let found = other.entries.iter().position(|entry| entry.0 == coarser);
                    pairs.extend(found.map(|at| (a as u8, b as u8, (other.start + at) as u32)));
                }
            }
            column_of[own] = columns.len();
            let start = blocks;
            blocks += entries.len();
            columns.push(Column { entries, start, pairs });
        }
        columns.reverse();
        Ok(Self { columns, landmarks: points.len(), blocks })
    }

    pub fn factorise(&self, tangents: &[Direction]) -> Incomplete<'_> {
        let (mut frames, mut slots) = (vec![[[0.0; 3]; 2]; self.landmarks], Vec::new());
        for own in tangents.chunk_by(|a, b| a.0 == b.0) {
            for (slot, &(j, tangent)) in own.iter().enumerate() {
                frames[j][slot] = tangent;
                slots.push((j, slot));
            }
        }
        let (mut blocks, mut weighted) = (vec![Block::default(); self.blocks], Vec::new());
        for Column { entries, start, pairs } in &self.columns {
            weighted.clear();
            weighted.extend(entries.iter().map(|&(j, c)| frames[j].map(|u| scaled(u, c))));
            let product = |row: usize, column: usize| -> Block {
                from_fn(|i| from_fn(|j| dot(weighted[row][i], weighted[column][j])))
            };
            let (coarser, own) = blocks.split_at_mut(*start);
            let own = &mut own[..entries.len()];
            // Exact elimination only adds to a pivot. Where the omitted blocks have made it take
            // much away, the column starts afresh.
            let ([[a, b], [_, d]], [[x, y], [_, z]]) = (product(0, 0), own[0]);
            let (a, b, d) = (0.5 * a + x, 0.5 * b + y, 0.5 * d + z);
            if !(a >= 0.0 && d >= 0.0 && a * d >= b * b) {
                own.fill(Block::default());
            }
            for (row, block) in own.iter_mut().enumerate() {
                let more = product(row, 0);
                *block = from_fn(|i| from_fn(|j| block[i][j] + more[i][j]));
            }
            let ridge = 1e-12 * entries[0].1 * entries[0].1;
            let first = (own[0][0][0] + ridge).sqrt().recip();
            let across = own[0][1][0] * first;
            let second = (own[0][1][1] - across * across + ridge).sqrt().recip();
            for row in own[1..].as_flattened_mut() {
                row[0] *= first;
                row[1] = (row[1] - across * row[0]) * second;
            }
            // The diagonal is kept as its reciprocal.
            own[0] = [[first, 0.0], [across, second]];
            for &(a, b, at) in pairs {
                let (a, b, block) = (usize::from(a), usize::from(b), &mut coarser[at as usize]);
                let more = product(b, a);
                let less = |i: usize, j: usize| pair_dot(own[b][i], own[a][j]);
                *block = from_fn(|i| from_fn(|j| block[i][j] + more[i][j] - less(i, j)));
            }
        }
        Incomplete { pattern: self, blocks, slots }
    }
}

#[inline(always)]
fn pair_dot(a: [f64; 2], b: [f64; 2]) -> f64 {
    a[0] * b[0] + a[1] * b[1]
}

/// One specimen's factor `L`.
pub(super) struct Incomplete<'a> {
    pattern: &'a Pattern,
    blocks: Vec<Block>,
    /// Each tangent's landmark, and whether it is the first or the second there.
    slots: Vec<(usize, usize)>,
}

impl Incomplete<'_> {
    /// `(LLᵀ)⁻¹ forces`.
    pub fn solve(&self, forces: &[f64]) -> Vec<f64> {
        let mut x = vec![[0.0; 2]; self.pattern.landmarks];
        self.slots.iter().zip(forces).for_each(|(&(j, slot), &force)| x[j][slot] = force);
        for Column { entries, start, .. } in &self.pattern.columns {
            let (own, [[first, _], [across, second]]) = (entries[0].0, self.blocks[*start]);
            let u = x[own][0] * first;
            let solved = [u, (x[own][1] - across * u) * second];
            x[own] = solved;
            for (&(j, _), block) in entries.iter().zip(&self.blocks[*start..]).skip(1) {
                x[j] = from_fn(|i| x[j][i] - pair_dot(block[i], solved));
            }
        }
        for Column { entries, start, .. } in self.pattern.columns.iter().rev() {
            let (own, [[first, _], [across, second]]) = (entries[0].0, self.blocks[*start]);
            let mut rest = x[own];
            for (&(j, _), block) in entries.iter().zip(&self.blocks[*start..]).skip(1) {
                rest = from_fn(|i| rest[i] - pair_dot([block[0][i], block[1][i]], x[j]));
            }
            let v = rest[1] * second;
            x[own] = [(rest[0] - across * v) * first, v];
        }
        self.slots.iter().map(|&(j, slot)| x[j][slot]).collect()
    }
}
