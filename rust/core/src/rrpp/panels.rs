//! Matrices cut into narrow panels, which stay in cache while a batch of permutations reads them.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, s};
use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;

use crate::Result;
use crate::linalg::aligned::{Aligned, LINE, padded};
use crate::runtime::Control;

/// Columns in a panel.
pub(super) const PANEL: usize = 6 * LINE;
const ROWS_AT_ONCE: usize = 128;
/// From this many rows on no panel fits in a cache, so a packed copy would only cost memory.
const TALL: usize = 100_000;

/// Row-major values, of which the first `columns` in each row count.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub values: &'a [f64],
    pub stride: usize,
    pub columns: usize,
}

impl<'a> Rows<'a> {
    pub fn padded(values: &'a [f64], columns: usize) -> Self {
        Self { values, stride: padded(columns), columns }
    }

    /// The values where they lie, if they are better read there than packed.
    pub fn if_tall(values: ArrayView2<'a, f64>) -> Option<Self> {
        let (rows, columns) = values.dim();
        let values = values.to_slice().filter(|_| rows >= TALL && columns >= LINE)?;
        Some(Self { values, stride: columns, columns })
    }

    /// The sum of squares of the first `rows` rows.
    pub fn squares(self, rows: usize) -> f64 {
        Arch::new().dispatch(Squares(self, rows))
    }

    pub fn slice(self, columns: Range<usize>) -> Self {
        Self { values: &self.values[columns.start..], stride: self.stride, columns: columns.len() }
    }

    /// Panels of whole cache lines, each after its first column, for unpadded rows of at least one
    /// line. The last overlaps the one before it, so that nothing is read past a row's end.
    fn overlapping_panels(self) -> impl Iterator<Item = (usize, Self)> {
        let whole = if self.columns < PANEL { self.columns / LINE * LINE } else { 0 };
        let rest = panel_columns(self.columns - whole);
        let rest =
            rest.map(move |range| whole + range.end - padded(range.len())..whole + range.end);
        let ranges = (whole > 0).then_some(0..whole).into_iter().chain(rest);
        ranges.map(move |range| (range.start, self.slice(range)))
    }
}

struct Squares<'a>(Rows<'a>, usize);

impl WithSimd for Squares<'_> {
    type Output = f64;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> f64 {
        let Self(Rows { values, stride, columns }, rows) = self;
        let mut sums = [simd.splat_f64s(0.0); 4];
        for row in 0..rows {
            let (vectors, rest) = S::as_simd_f64s(&values[row * stride..][..columns]);
            let (fours, odd) = vectors.as_chunks::<4>();
            for four in fours {
                for (sum, &x) in sums.iter_mut().zip(four) {
                    *sum = simd.mul_add_e_f64s(x, x, *sum);
                }
            }
            for &x in odd {
                sums[0] = simd.mul_add_e_f64s(x, x, sums[0]);
            }
            if !rest.is_empty() {
                let x = simd.partial_load_f64s(rest);
                sums[1] = simd.mul_add_e_f64s(x, x, sums[1]);
            }
        }
        let pairs = (simd.add_f64s(sums[0], sums[1]), simd.add_f64s(sums[2], sums[3]));
        simd.reduce_sum_f64s(simd.add_f64s(pairs.0, pairs.1))
    }
}

#[derive(Default)]
pub(super) struct Panels<'a> {
    /// Leading columns that are not packed. The others start on the next whole line.
    in_place: Option<Rows<'a>>,
    panels: Vec<Aligned>,
    /// The rows of each that are read.
    heights: Vec<usize>,
    columns: usize,
}

fn panel_columns(columns: usize) -> impl Iterator<Item = Range<usize>> {
    (0..columns).step_by(PANEL).map(move |first| first..columns.min(first + PANEL))
}

impl<'a> Panels<'a> {
    /// Build the matrix a few rows at a time, so that it never exists twice.
    pub fn from_rows(
        (rows, columns): (usize, usize),
        block: impl Fn(Range<usize>) -> Array2<f64> + Sync,
        control: &Control,
    ) -> Result<Self> {
        let widths = || panel_columns(columns).map(|range| padded(range.len()));
        let mut panels: Vec<Aligned> = widths().map(|width| Aligned::zeros(rows * width)).collect();
        let mut pieces: Vec<Vec<&mut [f64]>> = Vec::new();
        pieces.resize_with(if columns == 0 { 0 } else { rows.div_ceil(ROWS_AT_ONCE) }, Vec::new);
        for (panel, width) in panels.iter_mut().zip(widths()) {
            let chunks = panel[..rows * width].chunks_mut(ROWS_AT_ONCE * width);
            pieces.iter_mut().zip(chunks).for_each(|(piece, chunk)| piece.push(chunk));
        }
        pieces.into_par_iter().enumerate().try_for_each(|(number, piece)| {
            let first = number * ROWS_AT_ONCE;
            let block = block(first..rows.min(first + ROWS_AT_ONCE));
            for (chunk, range) in piece.into_iter().zip(panel_columns(columns)) {
                let shape = (block.nrows(), padded(range.len()));
                let mut out =
                    ArrayViewMut2::from_shape(shape, chunk).expect("chunks hold whole rows");
                out.slice_mut(s![.., ..range.len()]).assign(&block.slice(s![.., range]));
            }
            control.check()
        })?;
        Ok(Self { in_place: None, heights: vec![rows; panels.len()], panels, columns })
    }

    /// A packed copy.
    pub fn of(values: ArrayView2<'_, f64>, control: &Control) -> Result<Self> {
        Self::from_rows(values.dim(), |rows| values.slice(s![rows, ..]).to_owned(), control)
    }

    /// Without each panel's trailing rows of zeros. Only a [`super::sweep::Sweep`] may read these.
    pub fn trimmed(mut self) -> Self {
        let each = self.panels.iter().zip(&mut self.heights).zip(panel_columns(self.columns));
        for ((panel, height), range) in each {
            let width = padded(range.len());
            let last = panel[..*height * width].iter().rposition(|&x| x != 0.0);
            *height = last.unwrap_or(0) / width + 1;
        }
        self
    }

    /// These columns, after some that are read where they lie.
    pub fn after(self, rows: Rows<'a>) -> Self {
        Self { in_place: Some(rows), ..self }
    }

    /// The position of the first packed column.
    fn offset(&self) -> usize {
        self.in_place.map_or(0, |rows| padded(rows.columns))
    }

    pub fn columns(&self) -> usize {
        self.offset() + self.columns
    }

    /// Each panel, after the position of its first column.
    pub fn iter(&self) -> impl Iterator<Item = (usize, Rows<'_>)> {
        let panels = panel_columns(self.columns).zip(&self.panels).zip(&self.heights);
        let packed = panels.map(|((range, panel), height)| {
            let values = &panel[..height * padded(range.len())];
            (self.offset() + range.start, Rows::padded(values, range.len()))
        });
        self.in_place.into_iter().flat_map(Rows::overlapping_panels).chain(packed)
    }
}
