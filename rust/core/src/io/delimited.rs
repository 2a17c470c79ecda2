//! The cells of delimited text, found by `simd-csv` and `csv-core` in pieces that threads share.

use std::ops::Range;

use csv_core::ReadFieldResult;
use memchr::{memchr, memchr_iter, memchr2_iter};
use rayon::prelude::*;

use super::cells::{Cells, Piece};
use crate::runtime::Control;
use crate::{Error, Result};

/// Text up to this length is one piece, and needs no threads.
pub const PIECE_BYTES: usize = 1 << 17;

/// The number of line endings, be they LF, CRLF or CR.
fn line_endings(text: &[u8]) -> u32 {
    memchr2_iter(b'\n', b'\r', text).filter(|&at| !text[at..].starts_with(b"\r\n")).count() as u32
}

/// Move `at` past the bytes that pass a test, and count the line endings among them.
#[inline]
fn skip(text: &[u8], at: &mut usize, test: impl Fn(u8) -> bool) -> u32 {
    let mut lines = 0;
    while let Some(&byte) = text.get(*at).filter(|&&byte| test(byte)) {
        *at += 1;
        lines += u32::from(byte == b'\n' || (byte == b'\r' && text.get(*at) != Some(&b'\n')));
    }
    lines
}

/// Whether a cell has no quotation marks but those around it, and doubled ones between these.
fn is_well_quoted(cell: &[u8]) -> bool {
    match cell.trim_ascii() {
        [b'"', inside @ .., b'"'] => {
            inside.chunk_by(|a, b| a == b).all(|run| run[0] != b'"' || run.len() % 2 == 0)
        }
        bare => !bare.contains(&b'"'),
    }
}

/// The fast route, for text that follows RFC 4180. It gives up on any other.
fn split_strictly(text: &[u8], mut piece: Piece, separator: u8) -> Option<Piece> {
    let lone_return = memchr_iter(b'\r', text).any(|at| text.get(at + 1) != Some(&b'\n'));
    if lone_return || text.starts_with("\u{feff}".as_bytes()) {
        return None;
    }
    let quoted = memchr(b'"', text).is_some();
    let mut reader = simd_csv::ZeroCopyReaderBuilder::with_capacity(1 << 15)
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text);
    let is_ending = |byte| matches!(byte, b'\n' | b'\r');
    let mut at = 0;
    piece.bounds.reserve(text.len() / 6);
    while let Some(record) = reader.read_byte_record().ok()? {
        piece.lines += skip(text, &mut at, is_ending);
        let (first, line, whole) = (piece.bounds.len(), piece.lines, record.as_slice());
        let (origin, start) = (whole.as_ptr().addr(), at as u32);
        let bound = move |cell: &[u8]| start + (cell.as_ptr_range().end.addr() - origin) as u32 + 1;
        let cells = (0..record.len()).map(|column| record.get(column).unwrap_or(whole));
        piece.bounds.push(start);
        match separator {
            b' ' => piece.bounds.extend(cells.filter(|cell| !cell.is_empty()).map(bound)),
            _ => piece.bounds.extend(cells.map(bound)),
        }
        if quoted && let quotes @ 1.. = memchr_iter(b'"', whole).count() {
            let cells =
                piece.bounds[first..].windows(2).map(|x| &text[x[0] as usize..x[1] as usize - 1]);
            let enclosed = cells.filter(|cell| matches!(cell, [b'"', .., b'"'])).count();
            if quotes != 2 * enclosed && !record.iter().all(is_well_quoted) {
                return None;
            }
            piece.lines += memchr_iter(b'\n', whole).count() as u32;
        }
        at += whole.len();
        piece.end_row(text, first, line);
    }
    piece.lines += skip(text, &mut at, is_ending);
    (at == text.len()).then_some(piece)
}

/// A piece, or the line in it of a quotation mark that it does not close.
type Split = std::result::Result<Piece, u32>;

/// The route for lines that end in CR, and for quotation marks inside bare cells, as in `5" long`.
fn split_leniently(text: &[u8], mut piece: Piece, separator: u8) -> Split {
    let mut reader = csv_core::ReaderBuilder::new().delimiter(separator).build();
    let is_blank = |byte| byte == b' ' || (byte == b'\t' && separator != b'\t');
    let (mut at, mut unused) = (0, [0; 1024]);
    loop {
        piece.lines += skip(text, &mut at, |x| is_blank(x) || matches!(x, b'\n' | b'\r'));
        if at >= text.len() {
            return Ok(piece);
        }
        let (first, line) = (piece.bounds.len(), piece.lines);
        piece.bounds.push(at as u32);
        let mut row_ended = false;
        while !row_ended {
            skip(text, &mut at, is_blank);
            let start = at;
            row_ended = loop {
                let rest = text.get(at..).filter(|rest| !rest.is_empty());
                let (result, read, _) = reader.read_field(rest.unwrap_or(b"\n"), &mut unused);
                at += read;
                match result {
                    ReadFieldResult::Field { record_end } => break record_end,
                    _ if rest.is_none() => return Err(piece.lines),
                    _ => {}
                }
            };
            let cell = &text[start..at - 1];
            if cell.starts_with(b"\"") {
                piece.lines += line_endings(cell);
            }
            if separator != b' ' || !cell.is_empty() {
                piece.bounds.push(at as u32);
            }
        }
        piece.end_row(text, first, line);
        // The line ending is counted with the empty lines after it.
        at -= 1;
    }
}

/// Split a part of the text, supposing that it starts outside quotation marks.
fn split_part(text: &[u8], part: Range<usize>, separator: u8, control: &Control) -> Result<Split> {
    control.check()?;
    let (start, text) = (part.start, &text[part]);
    if text.len() >= u32::MAX as usize / 2 {
        return Err(Error::Input("a row is longer than 2 GB; end the lines with LF".into()));
    }
    let strict = split_strictly(text, Piece::at(start), separator);
    Ok(strict.map_or_else(|| split_leniently(text, Piece::at(start), separator), Ok))
}

/// The text in pieces, of which there is at least one.
///
/// Each is cut on the guess that it starts a row, which holds unless the one before it ends inside
/// a quotation. That one is then cut again, with ever more of those that follow.
fn pieces(text: &[u8], separator: u8, control: &Control) -> Result<Vec<Piece>> {
    let mut cuts = vec![0];
    while let Some(rest) = text.get(cuts[cuts.len() - 1] + PIECE_BYTES..)
        && let Some(end) = memchr(b'\n', rest)
    {
        cuts.push(text.len() - rest.len() + end + 1);
    }
    let count = cuts.len();
    cuts.push(text.len());
    let split = |from: usize, to: usize| split_part(text, cuts[from]..cuts[to], separator, control);
    let guesses = match count {
        1 => vec![split(0, 1)?],
        _ => (0..count).into_par_iter().map(|i| split(i, i + 1)).collect::<Result<_>>()?,
    };
    let (mut pieces, mut next) = (Vec::new(), 0);
    for (from, mut guess) in guesses.into_iter().enumerate() {
        if from < next {
            continue;
        }
        next = from + 1;
        while let Err(line) = guess {
            if next == count {
                let line = 1 + line_endings(&text[..cuts[from]]) + line;
                return Err(Error::Input(format!(
                    "line {line}: a quotation mark is never closed; close or remove it, \
                     or take all such marks as text with quotes=False"
                )));
            }
            next = count.min(2 * next - from);
            guess = split(from, next)?;
        }
        pieces.extend(guess);
    }
    Ok(pieces)
}

impl Cells {
    /// Split UTF-8 `text`. A space as `separator` stands for any run of spaces.
    ///
    /// # Errors
    /// A quotation mark is never closed.
    pub fn split(
        text: impl AsRef<[u8]> + Send + Sync + 'static,
        separator: char,
        control: &Control,
    ) -> Result<Self> {
        if !separator.is_ascii() || matches!(separator, '"' | '\n' | '\r') {
            return Err(Error::Input(format!("{separator:?} cannot separate cells; use a comma")));
        }
        let pieces = pieces(text.as_ref(), separator as u8, control)?;
        Ok(Self::new(text, pieces))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_routes_find_the_same_cells_and_lines() {
        let text = "\"a,\"\"\r\n\" , 1,2\n,,\r\n\nb,01,";
        let strict = split_strictly(text.as_bytes(), Piece::at(0), b',').unwrap();
        for piece in [strict, split_leniently(text.as_bytes(), Piece::at(0), b',').unwrap()] {
            let cells = Cells::new(text, vec![piece]);
            assert_eq!(*cells.records(0..1).next().unwrap().get(0), *b"a,\"\n");
            assert_eq!(cells.outline(), ndarray::array![[1, 5], [3, 3], [3, 2]]);
        }
    }
}
