//! A few neighbouring entries in each row of a matrix, as B-splines and indicators have.

use std::ops::Range;

use ndarray::{Array2, ArrayView2};

use crate::runtime::vectorised;

/// The most rows of one call. They stay in cache while every pair of strips visits them.
pub(crate) const SHARE: usize = 4096;

/// Runs a loop, with the widths of cubic splines and indicators as constants that unroll it.
macro_rules! with_width {
    ($given:expr, |$width:ident| $body:block) => {
        match $given {
            0 => {}
            1 => {
                let $width = 1;
                $body
            }
            4 => {
                let $width = 4;
                $body
            }
            $width => $body,
        }
    };
}

/// `width` neighbouring entries in each row.
#[derive(Debug, Clone, Copy)]
pub struct Strip<'a> {
    /// The column of each row's first entry. Empty if that is always the first.
    starts: &'a [i64],
    values: &'a [f64],
    pub(crate) width: usize,
    /// Added to each start.
    offset: usize,
    /// No start reaches this.
    span: usize,
}

#[inline(always)]
fn dot(a: &[f64], b: &[f64]) -> f64 {
    match (a, b) {
        (&[a0, a1, a2, a3], &[b0, b1, b2, b3]) => (a0 * b0 + a2 * b2) + (a1 * b1 + a3 * b3),
        _ => crate::linalg::dot(a, b),
    }
}

impl<'a> Strip<'a> {
    pub fn new(starts: &'a [i64], values: &'a [f64], width: usize) -> Self {
        let span = if starts.is_empty() { 1 } else { usize::MAX };
        Self { starts, values, width, offset: 0, span }
    }

    pub(crate) fn is_dense(&self) -> bool {
        self.starts.is_empty()
    }

    pub(crate) fn is_coded(&self) -> bool {
        self.width == 1 && !self.is_dense()
    }

    /// A row's column and value, in a coded strip.
    #[inline(always)]
    pub(crate) fn entry(&self, row: usize) -> (usize, f64) {
        (self.starts[row] as usize, self.values[row])
    }

    pub(crate) fn within(self, columns: Range<usize>) -> Self {
        Self { offset: columns.start, span: self.span.min(columns.len()), ..self }
    }

    /// Without the first `rows` rows.
    fn after(self, rows: usize) -> Self {
        let starts = self.starts.get(rows..).unwrap_or_default();
        Self { starts, values: &self.values[rows * self.width..], ..self }
    }

    /// With every row starting in the first column.
    pub(crate) fn aligned(self) -> Self {
        Self::new(&[], self.values, self.width)
    }

    /// Each row's start, less the offset, and its entries. `width` is the strip's own.
    #[inline(always)]
    fn rows(&self, rows: &Range<usize>, width: usize) -> impl Iterator<Item = (usize, &'a [f64])> {
        static ZEROS: [i64; SHARE] = [0; SHARE];
        let starts =
            if self.starts.is_empty() { &ZEROS[..rows.len()] } else { &self.starts[rows.clone()] };
        let values = self.values[rows.start * width..rows.end * width].chunks_exact(width);
        starts.iter().zip(values).map(|(&start, values)| (start as usize, values))
    }

    pub(crate) fn tile(&self, rows: &Range<usize>) -> ArrayView2<'a, f64> {
        let values = &self.values[rows.start * self.width..rows.end * self.width];
        ArrayView2::from_shape((rows.len(), self.width), values).expect("whole rows")
    }

    /// `out += X β`.
    pub(crate) fn add_times(&self, rows: &Range<usize>, coefficients: &[f64], out: &mut [f64]) {
        with_width!(self.width, |width| {
            for ((start, values), out) in self.rows(rows, width).zip(out) {
                *out += dot(values, &coefficients[self.offset + start..][..width]);
            }
        });
    }

    /// `out += Xᵀ v`.
    pub(crate) fn add_transposed(&self, rows: &Range<usize>, v: &[f64], out: &mut [f64]) {
        static ONES: [f64; SHARE] = [1.0; SHARE];
        if self.width == 4 {
            let ones = Strip::new(&[], &ONES, 1);
            return self.after(rows.start).add_outer(&ones, &(0..rows.len()), v, out, 1);
        }
        with_width!(self.width, |width| {
            for ((start, values), v) in self.rows(rows, width).zip(v) {
                let out = &mut out[self.offset + start..][..width];
                out.iter_mut().zip(values).for_each(|(out, x)| *out += x * v);
            }
        });
    }

    /// For a cubic spline, a sum for each pair of starts. These never overlap, as the windows of
    /// the product do, so each takes whole vector registers and no row waits for the one before.
    fn sums_by_cell(&self, other: &Self, rows: &Range<usize>, weights: &[f64]) -> Vec<[f64; 4]> {
        let mut cells = vec![[0.0; 4]; self.span * other.span * other.width];
        vectorised(
            #[inline(always)]
            || {
                with_width!(other.width, |width| {
                    let pairs = self.rows(rows, 4).zip(other.rows(rows, width));
                    for (((top, a), (left, b)), weight) in pairs.zip(weights) {
                        let a: [f64; 4] = std::array::from_fn(|i| a[i] * weight);
                        let cell = &mut cells[(top * other.span + left) * width..][..width];
                        for (sum, &b) in cell.iter_mut().zip(b) {
                            *sum = std::array::from_fn(|i| sum[i] + a[i] * b);
                        }
                    }
                });
            },
        );
        cells
    }

    /// `out += Σ weight a bᵀ`, where a row of `out` has `stride` entries.
    pub(crate) fn add_outer(
        &self,
        other: &Self,
        rows: &Range<usize>,
        weights: &[f64],
        out: &mut [f64],
        stride: usize,
    ) {
        let corner = self.offset * stride + other.offset;
        if self.width == 4 && self.span.saturating_mul(other.span) <= rows.len() / 4 {
            let sums = self.sums_by_cell(other, rows, weights);
            for (number, sum) in sums.iter().enumerate().filter(|(_, sum)| **sum != [0.0; 4]) {
                let (cell, j) = (number / other.width, number % other.width);
                let first = corner + cell / other.span * stride + cell % other.span + j;
                sum.iter().enumerate().for_each(|(i, sum)| out[first + i * stride] += sum);
            }
            return;
        }
        with_width!(other.width, |width| {
            let pairs = self.rows(rows, self.width).zip(other.rows(rows, width));
            for (((top, a), (left, b)), weight) in pairs.zip(weights) {
                for (i, a) in a.iter().enumerate() {
                    let (out, a) =
                        (&mut out[corner + (top + i) * stride + left..][..width], a * weight);
                    out.iter_mut().zip(b).for_each(|(out, b)| *out += a * b);
                }
            }
        });
    }

    /// `out += scale aᵀ matrix b` for each row.
    pub(crate) fn add_forms(
        &self,
        other: &Self,
        rows: &Range<usize>,
        scale: f64,
        matrix: &Array2<f64>,
        out: &mut [f64],
    ) {
        let (stride, matrix) = (matrix.ncols(), matrix.as_slice().expect("row by row"));
        let corner = self.offset * stride + other.offset;
        vectorised(
            #[inline(always)]
            || {
                with_width!(self.width, |own| {
                    with_width!(other.width, |width| {
                        let pairs = self.rows(rows, own).zip(other.rows(rows, width));
                        for (((top, a), (left, b)), out) in pairs.zip(&mut *out) {
                            let (corner, mut sum) = (corner + top * stride + left, 0.0);
                            for (i, a) in a[..own].iter().enumerate() {
                                sum +=
                                    a * dot(&matrix[corner + i * stride..][..width], &b[..width]);
                            }
                            *out += scale * sum;
                        }
                    });
                });
            },
        );
    }
}
