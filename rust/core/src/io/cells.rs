//! Delimited text, cut into cells without making an object of each.

use ndarray::Array2;

use super::numbers::plain_cell;
use crate::runtime::Control;
use crate::{Error, Result};

/// The rows of a table that hold anything, with their cells unquoted and trimmed.
#[derive(Debug, Default)]
pub struct Cells {
    text: String,
    /// Where each cell starts in `text`, and then where the last ends.
    bounds: Vec<usize>,
    pub rows: Vec<Row>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Row {
    first_cell: usize,
    pub line: usize,
    pub length: usize,
    /// The number of cells up to the last that holds anything.
    pub extent: usize,
    pub filled: usize,
}

/// What all the cells of a column are.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Integers,
    Numbers,
    /// Anything else, and integers that would lose their padding or their digits.
    Text,
}

impl Cells {
    /// Cut `text`, whose lines end in LF. A space as `separator` stands for any run of blanks.
    ///
    /// # Errors
    /// A quotation mark is never closed.
    pub fn split(text: &str, separator: char, control: &Control) -> Result<Self> {
        let Some(separator) = u8::try_from(separator).ok().filter(u8::is_ascii) else {
            return Err(Error::Input(format!("{separator:?} cannot separate cells; use a comma")));
        };
        let other_separator = if separator == b' ' { b'\t' } else { separator };
        let blank = |c: char| c == ' ' || (c == '\t' && separator != b'\t');
        let mut cells = Self { text: String::with_capacity(text.len()), ..Self::default() };
        cells.bounds.push(0);
        let (mut rest, mut line) = (text, 1);
        while !rest.is_empty() {
            control.check()?;
            let mut row = Row { first_cell: cells.bounds.len() - 1, line, ..Row::default() };
            loop {
                let start = cells.text.len();
                rest = rest.trim_start_matches(blank);
                if let Some(quoted) = rest.strip_prefix('"') {
                    rest = cells.push_quoted(quoted).ok_or_else(|| {
                        let remedy = "close or remove it";
                        Error::Input(format!(
                            "line {line}: a quotation mark is never closed; {remedy}"
                        ))
                    })?;
                    line += cells.text[start..].matches('\n').count();
                }
                let ends = |byte| byte == separator || byte == other_separator || byte == b'\n';
                let end = rest.bytes().position(ends).unwrap_or(rest.len());
                cells.text.push_str(rest[..end].trim_ascii_end());
                cells.bounds.push(cells.text.len());
                row.length += 1;
                if !cells.text[start..].trim().is_empty() {
                    (row.extent, row.filled) = (row.length, row.filled + 1);
                }
                rest = &rest[end..];
                let following = rest.trim_start_matches(blank);
                if separator == b' ' && (following.is_empty() || following.starts_with('\n')) {
                    rest = following;
                }
                let last = rest.is_empty() || rest.starts_with('\n');
                rest = rest.get(1..).unwrap_or_default();
                if last {
                    break;
                }
            }
            line += 1;
            cells.rows.extend((row.filled > 0).then_some(row));
        }
        Ok(cells)
    }

    /// Keep what stands before the closing quotation mark, and give what follows it.
    fn push_quoted<'a>(&mut self, mut rest: &'a str) -> Option<&'a str> {
        loop {
            let (inside, after) = rest.split_once('"')?;
            self.text.push_str(inside);
            let Some(more) = after.strip_prefix('"') else { return Some(after) };
            self.text.push('"');
            rest = more;
        }
    }

    /// A cell, which is empty if it lies outside the table.
    pub fn get(&self, row: usize, column: usize) -> &str {
        match self.rows.get(row).filter(|row| column < row.length) {
            Some(row) => {
                let cell = row.first_cell + column;
                &self.text[self.bounds[cell]..self.bounds[cell + 1]]
            }
            None => "",
        }
    }

    /// The chosen cells as numbers, which count only in the columns that are not text.
    ///
    /// # Errors
    /// The work was cancelled.
    pub fn numbers(
        &self,
        rows: &[usize],
        columns: &[usize],
        decimal_comma: bool,
        control: &Control,
    ) -> Result<(Array2<f64>, Vec<Kind>)> {
        let mut values = Array2::zeros((rows.len(), columns.len()));
        let mut kinds = vec![Kind::Integers; columns.len()];
        for (&row, values) in rows.iter().zip(values.outer_iter_mut()) {
            control.check()?;
            for ((&column, value), kind) in columns.iter().zip(values).zip(&mut kinds) {
                match plain_cell(self.get(row, column), decimal_comma) {
                    Some((number, true)) => *value = number,
                    Some((number, false)) if *kind != Kind::Text => {
                        (*value, *kind) = (number, Kind::Numbers);
                    }
                    _ => *kind = Kind::Text,
                }
            }
        }
        Ok((values, kinds))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_cells_hold_separators_quotes_and_lines() {
        let control = Control::default();
        let cells = Cells::split("\"a,\"\"\n\" , 1,2\n,,\nb,01,2.5", ',', &control).unwrap();
        assert_eq!((cells.get(0, 0), cells.rows[1].line), ("a,\"\n", 4));
        let (values, kinds) = cells.numbers(&[0, 1], &[1, 2], false, &control).unwrap();
        assert_eq!((values[[1, 1]], kinds), (2.5, vec![Kind::Text, Kind::Numbers]));
    }
}
