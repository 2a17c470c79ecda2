//! A table as an XLSX workbook, which `rust_xlsxwriter` compresses row by row.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::mpsc::{Sender, channel};

use rust_xlsxwriter::{Workbook, Worksheet, XlsxError};

use super::writing::{Columns, Kind, as_row, count_rows};
use crate::runtime::Control;
use crate::{Error, Result};

/// With more cells, a sheet's XML may pass the 4 GB of a plain ZIP file.
const MANY_CELLS: usize = 40_000_000;

/// The library keeps its writer, so the bytes come back through a channel.
struct Parts(Sender<Vec<u8>>);

impl Write for Parts {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(bytes.to_vec()).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn unfit(error: XlsxError) -> Error {
    Error::Input(format!("{}; write CSV", error.to_string().trim_end_matches('.')))
}

/// With a space for each character that XML cannot hold.
fn printable(text: &str) -> Cow<'_, str> {
    let is_control = |x: char| x < ' ' && !matches!(x, '\t' | '\n' | '\r');
    if text.contains(is_control) { text.replace(is_control, " ").into() } else { text.into() }
}

/// A sheet's numbers are doubles, so a longer integer keeps its digits only as text.
fn as_double(cell: &str, kind: Kind) -> Option<f64> {
    if kind != Kind::Number {
        return None;
    }
    let exact = |x: &f64| x.abs() < 2f64.powi(53) || cell.contains(['.', 'e']);
    fast_float2::parse(cell).ok().filter(exact)
}

fn write_row(sheet: &mut Worksheet, line: u32, runs: &[Columns<'_>], row: usize) -> Result<()> {
    let (mut column, mut outcome) = (0u16, Ok(()));
    for run in runs {
        run.for_cells(row, |cell, kind| {
            let written = match as_double(cell, kind) {
                _ if cell.is_empty() => Ok(&mut *sheet),
                Some(x) => sheet.write_number(line, column, x),
                _ if kind == Kind::Boolean => sheet.write_boolean(line, column, cell == "True"),
                _ => sheet.write_string(line, column, printable(cell)),
            };
            if let Err(error) = written {
                outcome = Err(unfit(error));
            }
            column = column.saturating_add(1);
        });
    }
    outcome
}

/// A workbook of one sheet, in consecutive parts. No cell is a formula.
///
/// # Errors
/// The columns do not fit the header or each other, the table or a text is too large for a sheet,
/// or the work was cancelled.
pub fn format_workbook(
    header: &[&str],
    columns: &[Columns<'_>],
    control: &Control,
) -> Result<Vec<Vec<u8>>> {
    let (rows, (sender, parts)) = (count_rows(header, columns)?, channel());
    let mut book = Workbook::new();
    book.use_zip_large_file(rows * header.len() > MANY_CELLS).set_zip_compression_level(3);
    book.save_to_writer_start(Parts(sender)).map_err(unfit)?;
    let sheet = book.add_worksheet_with_streaming().map_err(unfit)?;
    write_row(sheet, 0, &as_row(header), 0)?;
    for (row, line) in (0..rows).zip(1..) {
        control.check()?;
        write_row(sheet, line, columns, row)?;
    }
    book.save_to_writer_finish().map_err(unfit)?;
    Ok(parts.try_iter().collect())
}
