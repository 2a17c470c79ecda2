//! Numbers and tables as text, with the fewest digits that read back as the same numbers.

use ndarray::{ArrayView2, s};
use rayon::prelude::*;

use crate::runtime::Control;
use crate::{Error, Result};

/// The cells that one task writes.
const BLOCK: usize = 1 << 14;

fn push_number(text: &mut String, value: f64, missing: &str) {
    let mut buffer = zmij::Buffer::new();
    text.push_str(if value.is_nan() { missing } else { buffer.format(value) });
}

/// The rows of `values` as lines of numbers between spaces, in blocks of `lengths` lines.
///
/// # Errors
/// The blocks do not add up to the rows, or the work was cancelled.
pub fn format_blocks(
    values: ArrayView2<'_, f64>,
    lengths: &[usize],
    missing: &str,
    control: &Control,
) -> Result<Vec<String>> {
    let mut end = 0usize;
    let blocks = lengths.iter().map(|&length| {
        let start = end;
        end = end.saturating_add(length);
        start..end
    });
    let blocks: Vec<_> = blocks.collect();
    if end != values.nrows() {
        return Err(Error::Input("the blocks must add up to the rows".into()));
    }
    let texts = blocks.into_par_iter().map(|rows| {
        let mut text = String::with_capacity(12 * rows.len() * values.ncols());
        for row in values.slice(s![rows, ..]).outer_iter() {
            for (column, &value) in row.iter().enumerate() {
                push_number(&mut text, value, missing);
                text.push(if column + 1 < row.len() { ' ' } else { '\n' });
            }
        }
        text.pop();
        control.check().map(|()| text)
    });
    texts.collect()
}

/// What a cell's text stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Text,
    /// A finite number.
    Number,
    /// `True` or `False`.
    Boolean,
    /// Any other value, such as a date.
    Other,
}

/// Neighbouring columns of a table. NaN is an empty cell.
#[derive(Debug)]
pub enum Columns<'a> {
    Numbers(ArrayView2<'a, f64>),
    Integers(ArrayView2<'a, i64>),
    /// One column, and each cell's kind unless all are text.
    Text(Vec<&'a str>, Vec<Kind>),
}

impl Columns<'_> {
    fn dim(&self) -> (usize, usize) {
        match self {
            Self::Numbers(values) => values.dim(),
            Self::Integers(values) => values.dim(),
            Self::Text(cells, _) => (cells.len(), 1),
        }
    }

    /// Give `take` the text of each of a row's cells.
    #[inline(always)]
    pub(super) fn for_cells(&self, row: usize, mut take: impl FnMut(&str, Kind)) {
        match self {
            Self::Numbers(values) => {
                for column in 0..values.ncols() {
                    match values[[row, column]] {
                        x if x.is_finite() => {
                            take(zmij::Buffer::new().format_finite(x), Kind::Number);
                        }
                        x if x.is_nan() => take("", Kind::Other),
                        x => take(if x > 0.0 { "inf" } else { "-inf" }, Kind::Other),
                    }
                }
            }
            Self::Integers(values) => {
                for column in 0..values.ncols() {
                    take(itoa::Buffer::new().format(values[[row, column]]), Kind::Number);
                }
            }
            Self::Text(cells, kinds) => take(cells[row], *kinds.get(row).unwrap_or(&Kind::Text)),
        }
    }
}

/// The length of the columns, of which `header` must name each.
pub(super) fn count_rows(header: &[&str], columns: &[Columns<'_>]) -> Result<usize> {
    let rows = columns.first().map_or(0, |first| first.dim().0);
    let width: usize = columns.iter().map(|run| run.dim().1).sum();
    if columns.iter().any(|run| run.dim().0 != rows) || width != header.len() {
        return Err(Error::Input("a table needs named columns of one length".into()));
    }
    Ok(rows)
}

/// The header as a table of one row.
pub(super) fn as_row<'a>(header: &[&'a str]) -> Vec<Columns<'a>> {
    header.iter().map(|&name| Columns::Text(vec![name], vec![])).collect()
}

/// Whether a spreadsheet would take a text for a formula, but for any apostrophes before it.
fn is_formula(cell: &str) -> bool {
    matches!(
        cell.bytes().find(|&byte| byte != b'\''),
        Some(b'=' | b'+' | b'-' | b'@' | b'\t' | b'\r')
    )
}

fn push_text(text: &mut String, cell: &str, kind: Kind, separator: u8) {
    let guard = if kind == Kind::Text && is_formula(cell) { "'" } else { "" };
    if cell.bytes().any(|byte| matches!(byte, b'"' | b'\n' | b'\r') || byte == separator) {
        text.extend(["\"", guard, &cell.replace('"', "\"\""), "\""]);
    } else {
        text.push_str(guard);
        text.push_str(cell);
    }
}

fn push_row(text: &mut String, runs: &[Columns<'_>], row: usize, separator: u8) {
    let start = text.len();
    for run in runs {
        run.for_cells(
            row,
            #[inline(always)]
            |cell, kind| {
                match kind {
                    Kind::Number => text.push_str(cell),
                    _ => push_text(text, cell, kind, separator),
                }
                text.push(separator.into());
            },
        );
    }
    // The line's end takes the last separator's place. A lone empty cell must stay a row.
    text.truncate(text.len().saturating_sub(1).max(start));
    text.push_str(if text.len() == start { "\"\"\n" } else { "\n" });
}

/// A table as delimited UTF-8 text, in consecutive parts. An apostrophe goes before text that a
/// spreadsheet would take for a formula.
///
/// # Errors
/// The columns do not fit the header or each other, the `separator` is not ASCII, or the work was
/// cancelled.
pub fn format_table(
    header: &[&str],
    columns: &[Columns<'_>],
    separator: char,
    control: &Control,
) -> Result<Vec<Vec<u8>>> {
    if !separator.is_ascii() {
        return Err(Error::Input("a table's separator must be a plain mark".into()));
    }
    let (rows, mut names) = (count_rows(header, columns)?, String::new());
    push_row(&mut names, &as_row(header), 0, separator as u8);
    let step = BLOCK.div_ceil(header.len().max(1));
    let parts = (0..rows).into_par_iter().step_by(step).map_init(String::new, |text, first| {
        text.clear();
        for row in first..rows.min(first + step) {
            push_row(text, columns, row, separator as u8);
        }
        control.check().map(|()| text.as_bytes().to_vec())
    });
    rayon::iter::once(Ok(names.into_bytes())).chain(parts).collect()
}
