//! Columns of cells as numbers or as text, with what their spelling shows.

use ndarray::{Array2, ArrayViewMut2, Axis};
use rayon::prelude::*;

use super::cells::{Cells, Record};
use super::texts::{TextColumn, Texts, Watched};
use crate::Result;
use crate::runtime::Control;

/// The rows and columns of one task.
const TILE: (usize, usize) = (2048, 128);
/// The rows whose text stays in the cache while their columns are read.
const RUN: usize = 64;

/// What has been seen in a column, as bits. `phenokit.io.spellings` names the same.
pub type Seen = u16;
/// A cell that is no plain number, or an integer padded with zeros. The column is read no further.
const WORD: Seen = 1;
const NUMBER: Seen = 1 << 1;
/// A fraction, an exponent or a missing value.
const NOT_WHOLE: Seen = 1 << 2;
/// A mark such as `?` for a missing value.
const MARK: Seen = 1 << 3;
const POINT: Seen = 1 << 4;
const COMMA: Seen = 1 << 5;
/// A point or comma that cannot be a thousands mark, as in `0.512` or `12,5`.
const DECIMAL: Seen = 1 << 6;
/// A fraction that ends in a needless zero, as the code `1.10` does.
const TRAILING_ZERO: Seen = 1 << 7;
/// A number that is no such code: a negative one, or one like `1.05`.
const MEASURED: Seen = 1 << 8;
/// An integer of more digits than a double keeps.
const LONG: Seen = 1 << 9;
/// A number that a workbook stores.
const STORED: Seen = 1 << 10;

#[inline(always)]
fn parse(text: &[u8]) -> Option<f64> {
    fast_float2::parse(text).ok()
}

#[inline(always)]
fn parse_with_comma(text: &[u8]) -> Option<f64> {
    let mut plain = [0; 40];
    let plain = plain.get_mut(..text.len())?;
    plain.iter_mut().zip(text).for_each(|(to, &x)| *to = if x == b',' { b'.' } else { x });
    parse(plain)
}

/// What the digits before and after a point or comma show.
#[inline(always)]
fn seen_in_fraction(negative: bool, whole: &[u8], fraction: &[u8]) -> Seen {
    let could_group = fraction.len() == 3
        && matches!(whole, [b'1'..=b'9', rest @ ..] if rest.len() < 3)
        && fraction[1].is_ascii_digit();
    let when = |condition: bool, seen: Seen| Seen::from(condition) * seen;
    when(!could_group, DECIMAL)
        | when(matches!(fraction, [_, .., b'0']), TRAILING_ZERO)
        | when(negative || matches!(fraction, [b'0', _, ..]), MEASURED)
}

/// A number without thousands marks, and what it shows of its column.
#[inline(always)]
fn number(cell: &[u8]) -> Option<(f64, Seen)> {
    let (negative, unsigned) = match cell {
        [sign @ (b'-' | b'+'), rest @ ..] => (*sign == b'-', rest),
        _ => (false, cell),
    };
    let digits = unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let (value, seen) = match unsigned.split_at(digits) {
        ([b'0', _, ..], []) if !negative => return None,
        (_, []) if cell.starts_with(b"+") => (parse(cell)?, NOT_WHOLE),
        (_, []) => (parse(cell)?, if digits > 15 { LONG } else { 0 }),
        (whole, [b'.', fraction @ ..]) => {
            (parse(cell)?, NOT_WHOLE | POINT | seen_in_fraction(negative, whole, fraction))
        }
        (whole, [b',', fraction @ ..]) if !fraction.is_empty() => {
            let seen = seen_in_fraction(negative, whole, fraction);
            (parse_with_comma(cell)?, NOT_WHOLE | COMMA | seen)
        }
        _ => (parse(cell).filter(|value| !value.is_nan())?, NOT_WHOLE | MEASURED),
    };
    Some((value, NUMBER | seen))
}

/// Any cell's number, and what it shows of its column.
#[inline(never)]
fn any_cell(record: Record<'_>, column: usize, missing: &[String]) -> (f64, Seen) {
    let cell = record.get(column);
    if let Some(value) = record.stored(column) {
        let shown = number(&cell).map_or(NOT_WHOLE, |(_, seen)| seen);
        let whole = if shown & LONG == 0 { 0 } else { NOT_WHOLE };
        return (value, NUMBER | STORED | whole | shown & (NOT_WHOLE | TRAILING_ZERO | MEASURED));
    }
    number(&cell).unwrap_or_else(|| {
        let seen = match &*cell {
            b"" | b"NA" | b"NaN" | b"nan" => NOT_WHOLE,
            _ if missing.iter().any(|x| cell.eq_ignore_ascii_case(x.as_bytes())) => {
                MARK | NOT_WHOLE
            }
            _ => WORD,
        };
        (f64::NAN, seen)
    })
}

/// A cell's number, whose spelling adds to what has been `seen` in its column.
#[inline(always)]
fn read(record: Record<'_>, column: usize, missing: &[String], seen: &mut Seen) -> f64 {
    const SETTLED: Seen = POINT | DECIMAL | MEASURED;
    let (cell, is_text) = (record.raw(column), record.stored(column).is_none());
    // No further number can change how such a column is read, unless it is padded.
    if is_text
        && *seen & SETTLED == SETTLED
        && !matches!(cell, [b'0', b'0'..=b'9', ..])
        && let Some(value) = parse(cell)
    {
        return value;
    }
    let plain = if is_text { number(cell) } else { None };
    let (value, shown) = plain.unwrap_or_else(|| any_cell(record, column, missing));
    *seen |= shown;
    value
}

impl Cells {
    /// The chosen cells as numbers, with one row for each of `columns`, and what was seen in each.
    ///
    /// A point and a comma are both taken as decimal marks; the caller judges whether they are.
    /// The `missing` marks are NaN in any letter case.
    ///
    /// # Errors
    /// The work was cancelled.
    pub fn numbers(
        &self,
        rows: &[i64],
        columns: &[usize],
        missing: &[String],
        control: &Control,
    ) -> Result<(Array2<f64>, Vec<Seen>)> {
        let tile = |mut values: ArrayViewMut2<'_, f64>, rows: &[i64], columns: &[usize]| {
            let mut seen = vec![0; columns.len()];
            let outputs = values.outer_iter_mut().map(|row| row.into_slice().unwrap_or_default());
            let mut live: Vec<_> = outputs.zip(columns).zip(&mut seen).collect();
            for (row, record) in self.chosen(rows).enumerate() {
                let mut any = 0;
                for ((values, column), seen) in &mut live {
                    values[row] = read(record, **column, missing, seen);
                    any |= **seen;
                }
                if any & WORD != 0 {
                    live.retain(|(_, seen)| **seen & WORD == 0);
                    if live.is_empty() {
                        break;
                    }
                }
            }
            control.check().map(|()| seen)
        };
        let band = |(mut values, columns): (ArrayViewMut2<'_, f64>, &[usize])| {
            let tiles = values.axis_chunks_iter_mut(Axis(1), TILE.0).into_par_iter();
            let seen =
                tiles.zip(rows.par_chunks(TILE.0)).map(|(out, rows)| tile(out, rows, columns));
            let seen: Vec<_> = seen.collect::<Result<_>>()?;
            let in_all = |column: usize| seen.iter().fold(0, |all, tile| all | tile[column]);
            Ok((0..columns.len()).map(in_all).collect())
        };
        let mut values = Array2::zeros((columns.len(), rows.len()));
        let bands = values.axis_chunks_iter_mut(Axis(0), TILE.1).into_par_iter();
        let seen: Result<Vec<Vec<_>>> = bands.zip(columns.par_chunks(TILE.1)).map(band).collect();
        Ok((values, seen?.concat()))
    }

    /// The chosen cells as text. See [`TextColumn`] for `watched`.
    ///
    /// # Errors
    /// The work was cancelled.
    pub fn texts(
        &self,
        rows: &[i64],
        columns: &[usize],
        watched: &[String],
        control: &Control,
    ) -> Result<Vec<TextColumn>> {
        let watched = &Watched::new(watched);
        let empty = |&column: &usize| {
            let sample = self.records(rows.iter().step_by(RUN).map(|&row| row as usize));
            let bytes = sample.map(|record| record.raw(column).len()).sum::<usize>();
            Texts::with_capacity(rows.len(), (9 * RUN * bytes / 8).min(self.text().len()))
        };
        // A thread takes its columns together, so that it walks through the text once.
        let gather = |columns: &[usize]| {
            let (mut texts, mut records): (Vec<_>, _) =
                (columns.iter().map(empty).collect(), Vec::new());
            for rows in rows.chunks(RUN) {
                control.check()?;
                records.clear();
                records.extend(self.chosen(rows));
                for (texts, &column) in texts.iter_mut().zip(columns) {
                    texts.extend(records.iter().map(|record| record.onwards(column)));
                }
            }
            let each = texts.into_par_iter().with_max_len(1);
            each.map(|texts| control.check().map(|()| TextColumn::new(texts, watched))).collect()
        };
        let share = columns.len().div_ceil(rayon::current_num_threads()).clamp(1, TILE.1);
        let shares: Result<Vec<Vec<_>>> = columns.par_chunks(share).map(gather).collect();
        Ok(shares?.into_iter().flatten().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_shows_whether_its_mark_can_group_thousands() {
        let fraction = NUMBER | NOT_WHOLE;
        assert_eq!(number(b"1,204"), Some((1.204, fraction | COMMA)));
        assert_eq!(number(b"0.512"), Some((0.512, fraction | POINT | DECIMAL)));
        assert_eq!((number(b"01"), number(b"-20")), (None, Some((-20.0, NUMBER))));
    }
}
