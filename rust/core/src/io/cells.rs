//! A file's rows of cells, without a copy or an object for each.

use std::borrow::Cow;

use ndarray::Array2;

/// A row that holds anything.
#[derive(Debug, Clone, Copy)]
struct Row {
    /// Its place in the piece's bounds, of which it has one more than it has cells.
    first_bound: u32,
    /// Counted from 0 in its piece.
    line: u32,
    length: u32,
    /// The number of cells up to the last that holds anything.
    extent: u32,
    /// Its first byte, which may be a blank or a quotation mark.
    initial: u8,
}

/// Consecutive rows.
#[derive(Debug, Default)]
pub(super) struct Piece {
    /// Where its text starts.
    pub start: usize,
    /// The number of line endings in it.
    pub lines: u32,
    /// Where each cell starts, counted from `start`. It ends one byte before the next bound.
    pub bounds: Vec<u32>,
    /// Beside each bound of a workbook, the number that the cell stores, or NaN.
    pub stored: Vec<f64>,
    /// The rows that run over several lines.
    spanning: Vec<usize>,
    rows: Vec<Row>,
    first_row: usize,
    first_line: usize,
}

impl Piece {
    pub fn at(start: usize) -> Self {
        Self { start, ..Self::default() }
    }

    /// Make a row of the bounds from `first` on, or discard them if all its cells are empty.
    #[inline]
    pub fn end_row(&mut self, text: &[u8], first: usize, line: u32) {
        let bounds = &self.bounds[first..];
        let filled = |ends: &[u32]| holds_anything(&text[ends[0] as usize..ends[1] as usize - 1]);
        let Some(last) = bounds.windows(2).rposition(filled) else {
            self.stored.truncate(first);
            return self.bounds.truncate(first);
        };
        if self.lines > line {
            self.spanning.push(self.rows.len());
        }
        self.rows.push(Row {
            first_bound: first as u32,
            line,
            length: bounds.len() as u32 - 1,
            extent: last as u32 + 1,
            initial: text[bounds[0] as usize],
        });
    }
}

/// Whether a cell has no quotation marks or blanks around it.
#[inline(always)]
pub(super) fn is_bare(raw: &[u8]) -> bool {
    raw.first().zip(raw.last()).is_none_or(|(&a, &z)| (a > b' ') & (a != b'"') & (z > b' '))
}

/// What a cell holds, without its quotation marks and the blanks around them.
#[inline(always)]
pub(super) fn content(raw: &[u8]) -> Cow<'_, [u8]> {
    match raw.trim_ascii() {
        [b'"', inside @ .., b'"'] => {
            let plain = inside.iter().fold(true, |plain, &x| plain & (x != b'"') & (x != b'\r'));
            if plain { inside.into() } else { unescaped(inside).into() }
        }
        other => other.into(),
    }
}

fn unescaped(inside: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(inside);
    text.replace("\"\"", "\"").replace("\r\n", "\n").replace('\r', "\n").into_bytes()
}

#[inline(always)]
fn holds_anything(raw: &[u8]) -> bool {
    match raw {
        [b'!' | b'#'..=b'~', ..] | [b'"', b'!' | b'#'..=b'~', ..] => true,
        [] => false,
        _ => !String::from_utf8_lossy(&content(raw)).trim().is_empty(),
    }
}

/// The cells of one row. One that lies outside the row is empty.
#[derive(Debug, Clone, Copy, Default)]
pub struct Record<'a> {
    text: &'a [u8],
    bounds: &'a [u32],
    stored: &'a [f64],
}

impl<'a> Record<'a> {
    /// A cell's text, unquoted and trimmed.
    #[inline(always)]
    pub fn get(self, column: usize) -> Cow<'a, [u8]> {
        content(self.raw(column))
    }

    /// A cell as it stands, with its blanks and quotation marks.
    #[inline(always)]
    pub fn raw(self, column: usize) -> &'a [u8] {
        let (text, length) = self.onwards(column);
        &text[..length]
    }

    /// The text from a cell's start on, and the cell's length.
    #[inline(always)]
    pub(super) fn onwards(self, column: usize) -> (&'a [u8], usize) {
        match self.bounds.get(column..) {
            Some(&[start, next, ..]) => (&self.text[start as usize..], (next - start - 1) as usize),
            _ => (&[], 0),
        }
    }

    /// The number that a workbook stores in a cell.
    #[inline(always)]
    pub fn stored(self, column: usize) -> Option<f64> {
        self.stored.get(column).copied().filter(|number| !number.is_nan())
    }

    pub fn cells(self) -> impl Iterator<Item = Cow<'a, [u8]>> {
        (1..self.bounds.len()).map(move |next| self.get(next - 1))
    }

    /// The number of cells that hold anything.
    pub fn filled(self) -> usize {
        (1..self.bounds.len()).filter(|next| holds_anything(self.raw(next - 1))).count()
    }

    /// The whole row as it stands.
    pub fn source(self) -> &'a [u8] {
        match *self.bounds {
            [first, .., last] => &self.text[first as usize..last as usize - 1],
            _ => &[],
        }
    }
}

/// The rows of delimited text or of a sheet that hold anything.
pub struct Cells {
    text: Box<dyn AsRef<[u8]> + Send + Sync>,
    pieces: Vec<Piece>,
}

impl Cells {
    /// There must be at least one piece.
    pub(super) fn new(
        text: impl AsRef<[u8]> + Send + Sync + 'static,
        mut pieces: Vec<Piece>,
    ) -> Self {
        let (mut row, mut line) = (0, 1);
        for piece in &mut pieces {
            (piece.first_row, piece.first_line) = (row, line);
            (row, line) = (row + piece.rows.len(), line + piece.lines as usize);
        }
        Self { text: Box::new(text), pieces }
    }

    pub(super) fn text(&self) -> &[u8] {
        (*self.text).as_ref()
    }

    /// Three rows: each row's line, its length, and its extent to the last filled cell.
    pub fn outline(&self) -> Array2<u32> {
        let count = self.pieces.iter().map(|piece| piece.rows.len()).sum();
        let mut facts = Vec::with_capacity(3 * count);
        for piece in &self.pieces {
            facts.extend(piece.rows.iter().map(|row| piece.first_line as u32 + row.line));
        }
        self.pieces.iter().for_each(|piece| facts.extend(piece.rows.iter().map(|row| row.length)));
        self.pieces.iter().for_each(|piece| facts.extend(piece.rows.iter().map(|row| row.extent)));
        Array2::from_shape_vec((3, count), facts).unwrap_or_default()
    }

    /// The rows in which a quoted cell runs over several lines.
    pub fn spanning(&self) -> Vec<usize> {
        let rows = self.pieces.iter().map(|x| x.spanning.iter().map(|row| x.first_row + row));
        rows.flatten().collect()
    }

    /// The chosen rows, which are found fastest in rising order. One outside the table is empty.
    #[inline(always)]
    pub fn records(&self, rows: impl Iterator<Item = usize>) -> impl Iterator<Item = Record<'_>> {
        let (text, mut piece) = (self.text(), &self.pieces[0]);
        rows.map(
            #[inline(always)]
            move |row| {
                if row.wrapping_sub(piece.first_row) >= piece.rows.len() {
                    piece = &self.pieces[self.pieces.partition_point(|x| x.first_row <= row) - 1];
                }
                piece.rows.get(row - piece.first_row).map_or_else(Record::default, |row| {
                    let (first, length) = (row.first_bound as usize, row.length as usize);
                    Record {
                        text: &text[piece.start..],
                        bounds: &piece.bounds[first..=first + length],
                        stored: piece.stored.get(first..first + length).unwrap_or_default(),
                    }
                })
            },
        )
    }

    /// [`Self::records`] for an array of positions.
    #[inline(always)]
    pub fn chosen(&self, rows: &[i64]) -> impl Iterator<Item = Record<'_>> {
        self.records(rows.iter().map(|&row| row as usize))
    }

    /// The rows below `header` that repeat it, and those that open with `#`.
    pub fn asides(&self, header: usize) -> (Vec<usize>, Vec<usize>) {
        let names = self.records(header..=header).next().unwrap_or_default();
        let (name, mut repeats, mut comments) = (names.get(0), Vec::new(), Vec::new());
        let initial = name.first().copied();
        let mut suspects = Vec::new();
        for piece in &self.pieces {
            let rows = (piece.first_row..).zip(&piece.rows).filter(|(row, facts)| {
                *row > header
                    && (facts.initial <= b'#' || initial.is_none_or(|x| x == facts.initial))
            });
            suspects.extend(rows.map(|(row, _)| row));
        }
        for (record, &row) in self.records(suspects.iter().copied()).zip(&suspects) {
            let first = record.get(0);
            if first == name && record.cells().eq(names.cells()) {
                repeats.push(row);
            } else if first.starts_with(b"#") {
                comments.push(row);
            }
        }
        (repeats, comments)
    }
}
