//! The random-effect design `Z`, and the pattern of `Λ`.

use std::cmp::Reverse;
use std::ops::Range;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis};
use rayon::prelude::*;

use super::sparse::Pattern;
use super::{LANES, SINGULAR, add_scaled, by_size, dot, keep_lanes, times};
use crate::runtime::{Control, memory};
use crate::{Error, Result};

/// The inverse of a known covariance among a grouping's levels.
#[derive(Debug, Clone)]
pub struct Precision {
    /// Row, column and value, for one triangle. Repeated entries add up.
    pub entries: Vec<(u32, u32, f64)>,
    pub log_det: f64,
}

/// All the effects that vary among the levels of one factor.
#[derive(Debug, Clone)]
pub struct Grouping {
    /// Each row's level. A level may have no rows.
    pub codes: Vec<u32>,
    pub levels: usize,
    /// For each row in turn, the value that multiplies each effect: 1 for an intercept.
    pub values: Vec<f64>,
    /// The sizes of the runs of effects that are correlated with each other.
    pub terms: Vec<usize>,
    /// Without one, the levels are independent.
    pub precision: Option<Precision>,
}

impl Grouping {
    /// Effects for each level.
    pub fn width(&self) -> usize {
        self.terms.iter().sum()
    }

    fn is_dense(&self) -> bool {
        let entries = self.precision.as_ref().map_or(0, |precision| precision.entries.len());
        4 * entries > self.levels * self.levels
    }

    fn is_valid(&self, rows: usize) -> bool {
        let known = |level: u32| (level as usize) < self.levels;
        let mut entries = self.precision.iter().flat_map(|precision| &precision.entries);
        self.width() > 0
            && self.codes.len() == rows
            && self.values.len() == rows * self.width()
            && self.codes.iter().all(|&code| known(code))
            && entries.all(|&(i, j, _)| known(i) && known(j))
    }

    /// Of the groupings, the one with the least key is eliminated first.
    fn elimination_key(&self) -> impl Ord {
        let mut used = vec![false; self.levels];
        self.codes.iter().for_each(|&code| used[code as usize] = true);
        let effects = used.iter().filter(|&&used| used).count() * self.width();
        (self.is_dense(), Reverse(effects), self.precision.is_some())
    }
}

/// Each grouping's square block of `Λ`, by row, one after another.
#[derive(Debug, Clone, PartialEq)]
pub struct Lambda(pub Vec<f64>);

/// The blocks of `ZᵀZ` in which levels of the grouping `row` meet those of `column`.
#[derive(Debug, Clone)]
pub(super) struct Pair {
    pub row: usize,
    pub column: usize,
    pub size: (usize, usize),
    /// The first row and column of each block.
    pub corners: Vec<[u32; 2]>,
    /// The place in the factor of each entry of each block.
    pub positions: Vec<u32>,
    /// The block that each row of the data adds to.
    pub of_row: Vec<u32>,
}

/// Vectors of effects have one [`RandomEffects::range`] for each grouping, level by level.
#[derive(Debug, Clone)]
pub struct RandomEffects {
    rows: usize,
    groupings: Vec<Grouping>,
    ranges: Vec<Range<usize>>,
    pub(super) blocks: Vec<Range<usize>>,
    /// The grouping, row and column of each parameter.
    pub(super) free: Vec<(usize, usize, usize)>,
    pub(super) pairs: Vec<Pair>,
    pub(super) pattern: Pattern,
    /// The penalty's entries, by place in the factor.
    pub(super) penalty: Vec<(u32, f64)>,
}

impl RandomEffects {
    /// # Errors
    /// A grouping does not fit `rows` rows, or too many effects are crossed.
    pub fn new(rows: usize, groupings: Vec<Grouping>, control: &Control) -> Result<Self> {
        if !groupings.iter().all(|grouping| grouping.is_valid(rows)) {
            return Err(Error::Input("a grouping does not match the rows or its levels".into()));
        }
        let mut order: Vec<usize> = (0..groupings.len()).collect();
        order.sort_by_cached_key(|&g| groupings[g].elimination_key());
        let (mut ranges, mut size) = (vec![0..0; groupings.len()], 0);
        for &g in &order {
            ranges[g] = size..size + groupings[g].levels * groupings[g].width();
            size = ranges[g].end;
        }
        let mut pairs = Vec::new();
        for (rank, &column) in order.iter().enumerate() {
            pairs.extend(order[rank..].iter().map(|&row| pair(&groupings, &ranges, row, column)));
        }
        let penalty = penalty(&groupings, &ranges);
        let mut below = vec![Vec::new(); size];
        let of_penalty = penalty.iter().map(|&(i, j, _)| (i.max(j), i.min(j)));
        for (row, column) in pairs.iter().flat_map(Pair::entries).chain(of_penalty) {
            if row > column {
                below[column].push(row as u32);
            }
        }
        let first = order.first().filter(|&&g| groupings[g].precision.is_none());
        let pattern = Pattern::new(below, first.map_or(0, |&g| ranges[g].end), control)?;
        let position = |i, j| pattern.find(i, j).expect("the pattern was made for it") as u32;
        for pair in &mut pairs {
            pair.positions = pair.entries().map(|(i, j)| position(i, j)).collect();
        }
        let placed = |(i, j, value)| (position(i, j), value);
        let penalty = penalty.into_iter().map(placed).collect();

        let (mut blocks, mut free, mut end) = (Vec::new(), Vec::new(), 0);
        for (g, grouping) in groupings.iter().enumerate() {
            blocks.push(end..end + grouping.width().pow(2));
            end = blocks[g].end;
            for term in term_ranges(grouping) {
                free.extend(term.clone().flat_map(|j| (j..term.end).map(move |i| (g, i, j))));
            }
        }
        Ok(Self { rows, groupings, ranges, blocks, free, pairs, pattern, penalty })
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of random effects.
    pub fn size(&self) -> usize {
        self.ranges.iter().map(Range::len).sum()
    }

    pub fn groupings(&self) -> &[Grouping] {
        &self.groupings
    }

    pub fn range(&self, grouping: usize) -> Range<usize> {
        self.ranges[grouping].clone()
    }

    /// The length of `θ`, which lists each term's lower triangle by column.
    pub fn parameters(&self) -> usize {
        self.free.len()
    }

    /// The `θ` for which `Λ` is the identity.
    pub fn start(&self) -> Vec<f64> {
        self.free.iter().map(|&(_, i, j)| f64::from(i == j)).collect()
    }

    /// The place in a [`Lambda`] of an entry of a grouping's block.
    pub(super) fn place(&self, (grouping, i, j): (usize, usize, usize)) -> usize {
        self.blocks[grouping].start + i * self.groupings[grouping].width() + j
    }

    pub fn lambda(&self, theta: &[f64]) -> Lambda {
        let mut entries = vec![0.0; self.blocks.last().map_or(0, |block| block.end)];
        self.free.iter().zip(theta).for_each(|(&at, &value)| entries[self.place(at)] = value);
        Lambda(entries)
    }

    /// The entries that belong to `θ`, of a matrix or a gradient that is laid out like `Λ`.
    pub fn theta(&self, entries: &[f64]) -> Vec<f64> {
        self.free.iter().map(|&at| entries[self.place(at)]).collect()
    }

    /// The same covariances, with no negative entry on `Λ`'s diagonal.
    pub fn canonical(&self, theta: &[f64]) -> Vec<f64> {
        let lambda = self.lambda(theta);
        let sign = |g, j| if lambda.0[self.place((g, j, j))] < 0.0 { -1.0 } else { 1.0 };
        self.free.iter().zip(theta).map(|(&(g, _, j), value)| value * sign(g, j)).collect()
    }

    pub fn is_singular(&self, theta: &[f64]) -> bool {
        self.free.iter().zip(theta).any(|(&(_, i, j), value)| i == j && value.abs() < SINGULAR)
    }

    /// `x = Λx`.
    pub fn scale(&self, lambda: &Lambda, x: &mut [f64]) {
        for (g, grouping) in self.groupings.iter().enumerate() {
            let block = &lambda.0[self.blocks[g].clone()];
            by_size!(grouping.width(), |k| for x in x[self.range(g)].chunks_exact_mut(k) {
                let block = &block[..k * k];
                for i in (0..k).rev() {
                    x[i] = (0..i)
                        .fold(block[i * k + i] * x[i], |sum, j| sum + block[i * k + j] * x[j]);
                }
            });
        }
    }

    /// `x = Λᵀx`.
    pub fn scale_transposed(&self, lambda: &Lambda, x: &mut [f64]) {
        self.scale_side_by_side::<1>(lambda, x.as_chunks_mut().0);
    }

    #[inline(always)]
    pub(super) fn scale_side_by_side<const L: usize>(&self, lambda: &Lambda, x: &mut [[f64; L]]) {
        for (g, grouping) in self.groupings.iter().enumerate() {
            let block = &lambda.0[self.blocks[g].clone()];
            by_size!(grouping.width(), |k| for x in x[self.range(g)].chunks_exact_mut(k) {
                let block = &block[..k * k];
                for j in 0..k {
                    let mut sum = times(block[j * k + j], x[j]);
                    for i in j + 1..k {
                        add_scaled(&mut sum, block[i * k + j], &x[i]);
                    }
                    x[j] = sum;
                }
                keep_lanes::<L>();
            });
        }
    }

    /// `Λᵀx` for a sparse `x`, whose entries add up where they repeat.
    pub(super) fn scale_sparse(&self, lambda: &Lambda, x: &[(usize, f64)]) -> Vec<(usize, f64)> {
        let mut scaled = Vec::new();
        for &(at, value) in x {
            let g = self.ranges.iter().position(|range| range.contains(&at)).expect("an effect");
            let i = (at - self.ranges[g].start) % self.groupings[g].width();
            scaled.extend((0..=i).map(|j| (at - i + j, value * lambda.0[self.place((g, i, j))])));
        }
        scaled
    }

    /// `out += Zb`.
    pub fn add_predictor(&self, b: &[f64], out: &mut [f64]) {
        for (g, grouping) in self.groupings.iter().enumerate() {
            let b = &b[self.range(g)];
            by_size!(grouping.width(), |k| {
                let rows = grouping.codes.iter().zip(grouping.values.chunks_exact(k));
                for (out, (&code, values)) in out.iter_mut().zip(rows) {
                    *out += dot(values, &b[code as usize * k..][..k]);
                }
            });
        }
    }

    /// `Zᵀy`, for one value a row.
    pub fn gather(&self, y: &[f64]) -> Vec<f64> {
        let mut sums = vec![0.0; self.size()];
        self.gather_side_by_side(|row| [y[row]], sums.as_chunks_mut().0);
        sums
    }

    /// `sums = ZᵀY`, where `y` gives each row of `Y`.
    #[inline(always)]
    pub(super) fn gather_side_by_side<const L: usize>(
        &self,
        y: impl Fn(usize) -> [f64; L],
        sums: &mut [[f64; L]],
    ) {
        sums.fill([0.0; L]);
        for (g, grouping) in self.groupings.iter().enumerate() {
            let sums = &mut sums[self.range(g)];
            by_size!(grouping.width(), |k| {
                let rows = grouping.codes.iter().zip(grouping.values.chunks_exact(k));
                for (row, (&code, values)) in rows.enumerate() {
                    let y = y(row);
                    for (sum, &value) in sums[code as usize * k..][..k].iter_mut().zip(values) {
                        add_scaled(sum, value, &y);
                    }
                }
            });
        }
    }

    /// `YᵀZ`, with one row for each column of `y`.
    pub fn gather_columns(&self, y: ArrayView2<'_, f64>) -> Array2<f64> {
        let mut out = memory::zeros((y.ncols(), self.size()));
        let fill = |(mut out, y): (ArrayViewMut2<'_, f64>, ArrayView2<'_, f64>)| {
            if y.ncols() < LANES {
                for (mut out, y) in out.outer_iter_mut().zip(y.columns()) {
                    let sums = out.as_slice_mut().expect("it is new").as_chunks_mut().0;
                    self.gather_side_by_side(|row| [y[row]], sums);
                }
                return;
            }
            let mut sums = vec![[0.0; LANES]; self.size()];
            self.gather_side_by_side(|row| std::array::from_fn(|j| y[[row, j]]), &mut sums);
            out.assign(&Array2::from(sums).t());
        };
        let blocks = out.axis_chunks_iter_mut(Axis(0), LANES).into_par_iter();
        blocks.zip(y.axis_chunks_iter(Axis(1), LANES)).for_each(fill);
        out
    }

    /// The log-determinant of the penalty.
    pub(super) fn penalty_log_det(&self) -> f64 {
        let of = |g: &Grouping| g.precision.as_ref().map_or(0.0, |p| p.log_det * g.width() as f64);
        self.groupings.iter().map(of).sum()
    }

    /// `out = Qu` for the penalty `Q`, which is the identity unless a covariance is known.
    pub fn penalise(&self, u: &[f64], out: &mut [f64]) {
        self.penalise_side_by_side::<1>(u.as_chunks().0, out.as_chunks_mut().0);
    }

    #[inline(always)]
    pub(super) fn penalise_side_by_side<const L: usize>(
        &self,
        u: &[[f64; L]],
        out: &mut [[f64; L]],
    ) {
        out.copy_from_slice(u);
        for (g, grouping) in self.groupings.iter().enumerate() {
            let Some(precision) = &grouping.precision else { continue };
            let (u, out) = (u[self.range(g)].as_flattened(), out[self.range(g)].as_flattened_mut());
            let k = grouping.width() * L;
            out.fill(0.0);
            for &(i, j, value) in &precision.entries {
                let (i, j) = (i as usize * k, j as usize * k);
                add_scaled(&mut out[i..i + k], value, &u[j..j + k]);
                if i != j {
                    add_scaled(&mut out[j..j + k], value, &u[i..i + k]);
                }
            }
        }
    }
}

pub(super) fn term_ranges(grouping: &Grouping) -> impl Iterator<Item = Range<usize>> + '_ {
    grouping.terms.iter().scan(0, |start, size| {
        *start += size;
        Some(*start - size..*start)
    })
}

impl Pair {
    fn entries(&self) -> impl Iterator<Item = (usize, usize)> + '_ {
        let (rows, columns) = self.size;
        self.corners.iter().flat_map(move |&[i, j]| {
            (0..rows).flat_map(move |a| (0..columns).map(move |b| (i as usize + a, j as usize + b)))
        })
    }
}

fn pair(groupings: &[Grouping], ranges: &[Range<usize>], row: usize, column: usize) -> Pair {
    let (down, across) = (&groupings[row], &groupings[column]);
    let size = (down.width(), across.width());
    let corner = |i: usize, j: usize| {
        [(ranges[row].start + i * size.0) as u32, (ranges[column].start + j * size.1) as u32]
    };
    let (mut corners, mut of_row) = (Vec::new(), across.codes.clone());
    if row == column {
        corners.extend((0..down.levels).map(|level| corner(level, level)));
    } else {
        let mut order: Vec<(u32, u32)> = across.codes.iter().copied().zip(0..).collect();
        order.sort_unstable_by_key(|&(level, _)| level);
        // For each level down, the level across that met it last, and their block.
        let mut met = vec![(u32::MAX, 0); down.levels];
        for (level, data_row) in order {
            let other = down.codes[data_row as usize] as usize;
            if met[other].0 != level {
                met[other] = (level, corners.len() as u32);
                corners.push(corner(other, level as usize));
            }
            of_row[data_row as usize] = met[other].1;
        }
    }
    Pair { row, column, size, corners, positions: Vec::new(), of_row }
}

fn penalty(groupings: &[Grouping], ranges: &[Range<usize>]) -> Vec<(usize, usize, f64)> {
    let mut entries = Vec::new();
    for (grouping, range) in groupings.iter().zip(ranges) {
        let Some(precision) = &grouping.precision else {
            entries.extend(range.clone().map(|i| (i, i, 1.0)));
            continue;
        };
        let k = grouping.width();
        let first = |level: u32| range.start + level as usize * k;
        for &(i, j, value) in &precision.entries {
            entries.extend((0..k).map(|a| (first(i) + a, first(j) + a, value)));
        }
    }
    entries
}
