//! Matrices cut into narrow panels, which stay in cache while a batch of permutations reads them.

use std::ops::{Deref, DerefMut, Range};

use ndarray::{Array2, ArrayViewMut2, s};
use rayon::prelude::*;

use crate::Result;
use crate::runtime::Control;

/// Doubles in a cache line, and in the widest vector register.
pub(super) const LINE: usize = 8;
/// Columns in a panel.
pub(super) const PANEL: usize = 4 * LINE;
const ROWS_AT_ONCE: usize = 128;

pub(super) fn padded(columns: usize) -> usize {
    columns.next_multiple_of(LINE)
}

/// Zeros that start on a cache line.
pub(super) struct Aligned {
    storage: Vec<f64>,
    start: usize,
}

impl Aligned {
    /// At least `length` values, and a spare line that vector loads may run into.
    pub fn zeros(length: usize) -> Self {
        let storage = vec![0.0; length + 2 * LINE];
        let start = storage.as_ptr().align_offset(LINE * size_of::<f64>()).min(LINE);
        Self { storage, start }
    }

    /// The leading values as a matrix whose rows are padded to whole lines.
    pub fn matrix(&mut self, rows: usize, columns: usize) -> ArrayViewMut2<'_, f64> {
        let shape = (rows, padded(columns));
        let whole = ArrayViewMut2::from_shape(shape, &mut self[..shape.0 * shape.1]);
        whole.expect("the slice has the shape's length").slice_move(s![.., ..columns])
    }
}

impl Deref for Aligned {
    type Target = [f64];

    fn deref(&self) -> &[f64] {
        &self.storage[self.start..]
    }
}

impl DerefMut for Aligned {
    fn deref_mut(&mut self) -> &mut [f64] {
        &mut self.storage[self.start..]
    }
}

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
}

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
