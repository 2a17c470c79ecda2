//! A design with its dense columns side by side in each row, as products with strips need them.

use std::borrow::Cow;
use std::ops::Range;

use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::{Accum, Par};
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, s};
use rayon::prelude::*;

use super::Cross;
use crate::Result;
use crate::linalg::{add_product, as_faer, as_faer_mut, product_into};
use crate::model::strip::SHARE;
use crate::model::{Design, Strip};
use crate::runtime::{Control, memory};

/// Dense rows that stay in cache.
const TILE: usize = 256;
const MAX_SUMS: usize = 16;
/// The most entries in all partial sums together.
const MAX_SUMMED: usize = 32_000_000;

fn tiles(rows: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let end = rows.end;
    rows.step_by(size).map(move |start| start..end.min(start + size))
}

/// Some raw columns, their coefficients, and the transform between them.
type Part<'a> = (Range<usize>, Range<usize>, Option<&'a [f64]>);

/// Products are summed over the sparse raw columns, and only then transformed.
#[derive(Debug, Clone)]
pub struct Packed<'a> {
    rows: usize,
    values: Vec<f64>,
    columns: usize,
    strips: Vec<Strip<'a>>,
    parts: Vec<Part<'a>>,
    /// Each row's entries for its own node of the forest.
    grouped: Strip<'a>,
    raw: usize,
    free: usize,
    in_forest: usize,
}

impl<'a> Packed<'a> {
    /// A block from coefficient `free` on is the forest's, and has one strip.
    pub fn new(rows: usize, design: &Design<'a>, free: usize) -> Self {
        let (in_forest, blocks): (Vec<_>, Vec<_>) =
            design.blocks.iter().partition(|it| it.first >= free);
        let is_dense = |strips: &[Strip<'_>]| matches!(strips, [only] if only.is_dense());
        let (dense, sparse): (Vec<_>, Vec<_>) =
            blocks.into_iter().partition(|it| is_dense(&it.strips));
        let singles = design
            .columns
            .iter()
            .map(|&(number, x)| (number..number + 1, Strip::new(&[], x, 1), None));
        let dense: Vec<_> = singles
            .chain(dense.iter().map(|it| (it.numbers(), it.strips[0], it.transform)))
            .collect();
        let columns = dense.iter().map(|(_, strip, _)| strip.width).sum();
        let mut values = memory::zeros((rows, columns));
        let shares = values.axis_chunks_iter_mut(Axis(0), TILE).into_par_iter().enumerate();
        shares.with_min_len(SHARE / TILE).for_each(|(number, mut rest)| {
            let tile = number * TILE..number * TILE + rest.nrows();
            for (_, strip, _) in &dense {
                let mut own;
                (own, rest) = rest.split_at(Axis(1), strip.width);
                own.assign(&strip.tile(&tile));
            }
        });
        let (mut raw, mut strips, mut parts) = (0, vec![], vec![]);
        for (numbers, strip, transform) in dense {
            parts.push((raw..raw + strip.width, numbers, transform));
            raw += strip.width;
        }
        for block in sparse {
            strips.extend(block.strips.iter().map(|strip| strip.within(raw..raw + block.raw)));
            parts.push((raw..raw + block.raw, block.numbers(), block.transform));
            raw += block.raw;
        }
        let grouped = in_forest.first().map_or(Strip::new(&[], &[], 0), |block| block.strips[0]);
        let (values, in_forest) = (values.into_raw_vec_and_offset().0, design.width - free);
        Self { rows, values, columns, strips, parts, grouped, raw, free, in_forest }
    }

    fn dense(&self) -> Strip<'_> {
        Strip::new(&[], &self.values, self.columns)
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// `x Tᵀ`, from coefficients to raw columns; or else `x T`.
    fn transformed(&self, x: ArrayView2<'_, f64>, to_raw: bool) -> Array2<f64> {
        let mut out = Array2::zeros((x.nrows(), if to_raw { self.raw } else { self.free }));
        for (raw, own, transform) in self.parts.iter().cloned() {
            let shaped = |t| ArrayView2::from_shape((raw.len(), own.len()), t).expect("whole rows");
            let transform = transform.map(shaped);
            let (from, to) = if to_raw { (own, raw) } else { (raw, own) };
            let (from, mut to) = (x.slice(s![.., from]), out.slice_mut(s![.., to]));
            match transform {
                None => to.assign(&from),
                Some(t) => add_product(to, 1.0, from, if to_raw { t.reversed_axes() } else { t }),
            }
        }
        out
    }

    fn transformed_cross<'c>(&self, cross: Cow<'c, Cross>, to_raw: bool) -> Cow<'c, Cross> {
        if self.parts.iter().all(|(raw, own, transform)| transform.is_none() && raw == own) {
            return cross;
        }
        let free = self.transformed(self.transformed(cross.free.view(), to_raw).t(), to_raw);
        let mixed = self.transformed(cross.mixed.view(), to_raw);
        Cow::Owned(Cross::new(free, mixed, cross.blocks.clone()))
    }

    /// Every strip, with the forest's placed after the raw columns.
    fn every_strip(&self) -> impl Iterator<Item = Strip<'_>> {
        let grouped = self.grouped.within(self.raw..self.raw + self.in_forest);
        [self.dense(), grouped].into_iter().chain(self.strips.clone()).filter(|it| it.width > 0)
    }

    /// `X β`.
    pub fn times(&self, coefficients: ArrayView1<'_, f64>) -> Vec<f64> {
        let (free, grouped) = coefficients.split_at(Axis(0), self.free);
        let raw = self.transformed(free.insert_axis(Axis(0)), true);
        let raw: Vec<f64> = raw.iter().chain(&grouped).copied().collect();
        let mut out = vec![0.0; self.rows];
        out.par_chunks_mut(SHARE).enumerate().for_each(|(share, out)| {
            let rows = share * SHARE..share * SHARE + out.len();
            self.every_strip().for_each(|strip| strip.add_times(&rows, &raw, out));
        });
        out
    }

    /// Ranges of rows to sum apart, when each sum has `size` entries and a row adds `work` to it.
    fn shares(&self, size: usize, work: usize) -> Vec<Range<usize>> {
        let worthwhile = (self.rows * work / (20 * size + 1)).min(MAX_SUMMED / (size + 1));
        let count = worthwhile.min(self.rows / SHARE).clamp(1, MAX_SUMS);
        tiles(0..self.rows, self.rows.div_ceil(count).max(1)).collect()
    }

    /// `Xᵀ v`.
    pub fn transposed_times(&self, v: &[f64]) -> Array1<f64> {
        let size = self.raw + self.in_forest;
        let sum = |rows: Range<usize>| {
            let mut out = vec![0.0; size];
            for tile in tiles(rows, SHARE) {
                self.every_strip()
                    .for_each(|it| it.add_transposed(&tile, &v[tile.clone()], &mut out));
            }
            Array1::from(out)
        };
        let sums: Vec<_> = self.shares(size, 4).into_par_iter().map(sum).collect();
        let total = sums.iter().fold(Array1::zeros(size), |total, sum| total + sum);
        let (raw, grouped) = total.view().split_at(Axis(0), self.raw);
        let free = self.transformed(raw.insert_axis(Axis(0)), false);
        free.iter().chain(&grouped).copied().collect()
    }

    /// In `free`, one of each pair of entries and half of the diagonal.
    fn half_cross(&self, rows: Range<usize>, weights: &[f64], control: &Control) -> Result<Cross> {
        let (d, k) = (self.columns, self.grouped.width);
        let mut sum = Cross::zeros(self.raw, self.in_forest, k);
        for tile in tiles(rows.clone(), TILE) {
            control.check()?;
            let weights = &weights[tile.clone()];
            let x = self.dense().tile(&tile);
            if let Some(column) = x.as_slice().filter(|_| d == 1) {
                sum.free[[0, 0]] += column.iter().zip(weights).map(|(x, w)| x * x * w).sum::<f64>();
                continue;
            }
            let weighted = &x * &ArrayView1::from(weights).insert_axis(Axis(1));
            let (full, lower) = (BlockStructure::Rectangular, BlockStructure::TriangularLower);
            let out = as_faer_mut(sum.free.slice_mut(s![..d, ..d]));
            let (a, b) = (as_faer(x.t()), as_faer(weighted.view()));
            triangular::matmul(out, lower, Accum::Add, a, full, b, full, 1.0, Par::Seq);
        }
        for tile in tiles(rows, SHARE) {
            control.check()?;
            let weights = &weights[tile.clone()];
            let halves: Vec<f64> = weights.iter().map(|weight| weight / 2.0).collect();
            let [free, mixed, blocks] = [&mut sum.free, &mut sum.mixed, &mut sum.blocks]
                .map(|part| part.as_slice_mut().expect("row by row"));
            for (i, strip) in self.strips.iter().enumerate() {
                strip.add_outer(strip, &tile, &halves, free, self.raw);
                for other in self.strips[..i].iter().chain([&self.dense()]) {
                    strip.add_outer(other, &tile, weights, free, self.raw);
                }
            }
            if k > 0 {
                let own = self.grouped.aligned();
                self.grouped.add_outer(&own, &tile, weights, blocks, k);
                for other in self.strips.iter().chain([&self.dense()]) {
                    self.grouped.add_outer(other, &tile, weights, mixed, self.raw);
                }
            }
        }
        sum.free.diag_mut().slice_mut(s![..d]).mapv_inplace(|x| x / 2.0);
        Ok(sum)
    }

    /// `Xᵀ W X`, for weights of either sign.
    ///
    /// # Errors
    /// Cancellation.
    pub fn cross(&self, weights: &[f64], control: &Control) -> Result<Cross> {
        let size = (self.raw + self.in_forest) * (self.raw + self.grouped.width);
        let entries: usize = self.every_strip().map(|strip| strip.width).sum();
        let shares = self.shares(size, entries * entries).into_par_iter();
        let sums = shares.map(|rows| self.half_cross(rows, weights, control));
        let total = sums.collect::<Result<Vec<_>>>()?.into_iter().reduce(|a, b| a.plus(&b));
        let mut total =
            total.unwrap_or_else(|| Cross::zeros(self.raw, self.in_forest, self.grouped.width));
        total.free += &total.free.t().to_owned();
        Ok(self.transformed_cross(Cow::Owned(total), false).into_owned())
    }

    /// `xᵀ M x` for each row.
    ///
    /// # Errors
    /// Cancellation.
    pub fn quadratic_forms(&self, matrix: &Cross, control: &Control) -> Result<Vec<f64>> {
        let (matrix, d) = (self.transformed_cross(Cow::Borrowed(matrix), true), self.columns);
        let mut out = vec![0.0; self.rows];
        out.par_chunks_mut(TILE).enumerate().try_for_each(|(number, out)| {
            let tile = number * TILE..number * TILE + out.len();
            if d == 1 {
                self.dense().add_forms(&self.dense(), &tile, 1.0, &matrix.free, out);
            } else {
                let (x, mut product) = (self.dense().tile(&tile), Array2::zeros((out.len(), d)));
                product_into(product.view_mut(), x, matrix.free.slice(s![..d, ..d]));
                for ((out, x), product) in out.iter_mut().zip(x.rows()).zip(product.rows()) {
                    *out = x.dot(&product);
                }
            }
            for (i, strip) in self.strips.iter().enumerate() {
                strip.add_forms(strip, &tile, 1.0, &matrix.free, out);
                for other in self.strips[..i].iter().chain([&self.dense()]) {
                    strip.add_forms(other, &tile, 2.0, &matrix.free, out);
                }
            }
            if self.grouped.width > 0 {
                let own = self.grouped.aligned();
                self.grouped.add_forms(&own, &tile, 1.0, &matrix.blocks, out);
                for other in self.strips.iter().chain([&self.dense()]) {
                    self.grouped.add_forms(other, &tile, 2.0, &matrix.mixed, out);
                }
            }
            control.check()
        })?;
        Ok(out)
    }
}
