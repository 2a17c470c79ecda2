//! Matrices cut into narrow panels, which stay in cache while a batch of permutations reads them.

use std::ops::Range;

use ndarray::{Array2, ArrayViewMut2, s};
use rayon::prelude::*;

use crate::Result;
use crate::linalg::aligned::{Aligned, LINE, padded};
use crate::runtime::Control;

/// Columns in a panel.
pub(super) const PANEL: usize = 4 * LINE;
const ROWS_AT_ONCE: usize = 128;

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

    pub fn slice(self, columns: Range<usize>) -> Self {
        Self { values: &self.values[columns.start..], stride: self.stride, columns: columns.len() }
    }

    /// Panels of whole cache lines, each after its first column, for unpadded rows of at least one
    /// line. The last overlaps the one before it, so that nothing is read past a row's end.
    pub fn overlapping_panels(self) -> impl Iterator<Item = (usize, Self)> {
        let whole = if self.columns < PANEL { self.columns / LINE * LINE } else { 0 };
        let rest = panel_columns(self.columns - whole);
        let rest =
            rest.map(move |range| whole + range.end - padded(range.len())..whole + range.end);
        let ranges = (whole > 0).then_some(0..whole).into_iter().chain(rest);
        ranges.map(move |range| (range.start, self.slice(range)))
    }
}

#[derive(Default)]
pub(super) struct Panels {
    panels: Vec<Aligned>,
    columns: usize,
}

fn panel_columns(columns: usize) -> impl Iterator<Item = Range<usize>> {
    (0..columns).step_by(PANEL).map(move |first| first..columns.min(first + PANEL))
}

impl Panels {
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
        Ok(Self { panels, columns })
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    /// Each panel, after the position of its first column.
    pub fn iter(&self) -> impl Iterator<Item = (usize, Rows<'_>)> {
        let ranges = panel_columns(self.columns);
        ranges
            .zip(&self.panels)
            .map(|(range, panel)| (range.start, Rows::padded(panel, range.len())))
    }
}
