//! The cells of XLSX, XLS and ODS workbooks, read by calamine.

use std::fmt::Display;
use std::io::{Cursor, Read, Write};
use std::sync::Arc;

use calamine::{
    Data, DataRef, Dimensions, ExcelDateTime, Reader, SheetType, SheetVisible, Sheets, Style, Xlsx,
};
use memchr::memmem;

use super::cells::{Cells, Piece};
use crate::runtime::Control;
use crate::{Error, Result};

/// The text that stands for a formula without a result.
pub const UNCALCULATED: &str = "#UNCALCULATED";
const MAX_CELLS: usize = 50_000_000;

type Source = Cursor<Arc<[u8]>>;
/// A row and a column, counted from 0.
pub type Position = (u32, u32);

#[derive(Debug, Clone, Default, PartialEq)]
enum Value {
    #[default]
    Empty,
    /// With the number of decimals that its format shows.
    Number(f64, usize),
    Text(Box<str>),
}

fn unreadable(error: impl Display) -> Error {
    Error::Input(format!("it is not a readable XLSX, XLS or ODS workbook ({error}); save it again"))
}

fn too_large() -> Error {
    Error::Input("the sheet spans over 50,000,000 cells; save it as CSV".into())
}

/// A date as ISO 8601 spells it, and a time or duration as hours, minutes and seconds.
fn date_text(date: ExcelDateTime) -> String {
    if date.is_duration() || date.as_f64() < 1.0 {
        let seconds = (date.as_f64().abs() * 86_400.0).round() as u64;
        let sign = if date.as_f64() < 0.0 { "-" } else { "" };
        return format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    }
    let (year, month, day, hour, minute, second, milli) = date.to_ymd_hms_milli();
    let day = format!("{year:04}-{month:02}-{day:02}");
    match (hour, minute, second, milli) {
        (0, 0, 0, 0) => day,
        (.., 0) => format!("{day} {hour:02}:{minute:02}:{second:02}"),
        _ => format!("{day} {hour:02}:{minute:02}:{second:02}.{milli:03}"),
    }
}

impl Value {
    /// `format` is the cell's number format, where the library tells it.
    fn new(data: Data, format: &str) -> Self {
        let zeros = |text: &str| text.bytes().all(|byte| byte == b'0');
        let text = |text: String| Self::Text(text.into());
        match data {
            Data::Int(number) => Self::new(Data::Float(number as f64), format),
            // A number that is shown as 007 is an id.
            Data::Float(number) if format.len() > 1 && zeros(format) && number.fract() == 0.0 => {
                text(format!("{number:00$}", format.len()))
            }
            Data::Float(number) if number.is_finite() => Self::Number(
                number,
                format.strip_prefix("0.").filter(|x| zeros(x)).map_or(0, str::len),
            ),
            Data::Bool(truth) => text(if truth { "TRUE" } else { "FALSE" }.into()),
            Data::DateTime(date) => text(date_text(date)),
            Data::DateTimeIso(date) => text(date),
            Data::DurationIso(time) => {
                text(time.trim_start_matches("PT").trim_end_matches('S').replace(['H', 'M'], ":"))
            }
            Data::String(string) if !string.trim().is_empty() => text(string),
            // An error such as #DIV/0! is a missing value.
            Data::String(_) | Data::Float(_) | Data::Error(_) | Data::Empty => Self::Empty,
        }
    }

    /// Append the text of the cell, spelt as delimited text would spell it.
    fn write(&self, out: &mut Vec<u8>) -> std::io::Result<()> {
        match *self {
            Self::Empty => Ok(()),
            Self::Number(x, _) if x.fract() == 0.0 && x.abs() < 1e18 => write!(out, "{}", x as i64),
            Self::Number(x, decimals) => {
                let mut buffer = zmij::Buffer::new();
                let text = buffer.format(x);
                let own = text.split_once('.').filter(|_| !text.contains('e'));
                let zeros = own.map_or(0, |(_, own)| decimals.saturating_sub(own.len()));
                out.extend(text.bytes().chain(std::iter::repeat_n(b'0', zeros)));
                Ok(())
            }
            Self::Text(ref text) => {
                // The reader takes off what protects text in a CSV file. Here it is text itself.
                let signed = text.trim_start_matches('\'').starts_with(['=', '+', '-', '@']);
                let protected = (text.starts_with('\'') && signed) || text.starts_with("=\"");
                let apostrophe = if protected { "'" } else { "" };
                if protected || text.contains(['"', '\r']) {
                    return write!(out, "\"{apostrophe}{}\"", text.replace('"', "\"\""));
                }
                out.write_all(text.as_bytes())
            }
        }
    }
}

/// The rows of a sheet, each up to its last value.
#[derive(Default)]
struct Sheet {
    rows: Vec<Vec<Value>>,
    size: usize,
}

impl Sheet {
    fn get(&self, (row, column): Position) -> &Value {
        self.rows.get(row as usize).and_then(|x| x.get(column as usize)).unwrap_or(&Value::Empty)
    }

    fn set(&mut self, (row, column): Position, value: Value) -> Result<()> {
        let (row, column) = (row as usize, column as usize);
        if value == Value::Empty {
            return Ok(());
        }
        let length = self.rows.get(row).map_or(0, Vec::len);
        self.size +=
            (row + 1).saturating_sub(self.rows.len()) + (column + 1).saturating_sub(length);
        if self.size > MAX_CELLS {
            return Err(too_large());
        }
        self.rows.resize_with(self.rows.len().max(row + 1), Vec::new);
        self.rows[row].resize_with(length.max(column + 1), Value::default);
        self.rows[row][column] = value;
        Ok(())
    }

    /// Give a merged range's value to all its cells, in the rows that hold anything.
    ///
    /// A title or a heading stays in its first column, so that it does not pass for a full row.
    fn spread(&mut self, ranges: &[Dimensions], control: &Control) -> Result<()> {
        let has_number = |row: &Vec<Value>| row.iter().any(|x| matches!(x, Value::Number(..)));
        let first_numbers = self.rows.iter().position(has_number).unwrap_or(usize::MAX);
        let width = self.rows.iter().map(Vec::len).max().unwrap_or(0) as u32;
        for range in ranges {
            let ((top, left), value) = (range.start, self.get(range.start).clone());
            let Some(own) = self.rows.get(top as usize) else { continue };
            let alone = own.iter().filter(|&x| *x != Value::Empty).count() < 2;
            let right = if alone || (top as usize) < first_numbers { left } else { range.end.1 };
            for row in top..=range.end.0.min(self.rows.len() as u32 - 1) {
                control.check()?;
                if !self.rows[row as usize].is_empty() {
                    let mut columns = left..width.min(right.saturating_add(1));
                    columns.try_for_each(|column| self.set((row, column), value.clone()))?;
                }
            }
        }
        Ok(())
    }

    fn into_cells(self, control: &Control) -> Result<Cells> {
        let width = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let rows = (0..).zip(&self.rows).filter(|(_, row)| !row.is_empty());
        if width * rows.clone().count() > MAX_CELLS {
            return Err(too_large());
        }
        let (mut text, mut piece) = (Vec::new(), Piece::at(0));
        for (line, row) in rows {
            control.check()?;
            let first = piece.bounds.len();
            for value in (0..width).map(|column| row.get(column).unwrap_or(&Value::Empty)) {
                piece.bounds.push(text.len() as u32);
                piece.stored.push(if let Value::Number(x, _) = *value { x } else { f64::NAN });
                value.write(&mut text).map_err(unreadable)?;
                text.push(b'\t');
                if text.len() > u32::MAX as usize / 4 {
                    return Err(Error::Input("the sheet holds over 1 GB; save it as CSV".into()));
                }
            }
            piece.bounds.push(text.len() as u32);
            piece.stored.push(f64::NAN);
            piece.lines = line;
            piece.end_row(&text, first, line);
        }
        Ok(Cells::new(text, vec![piece]))
    }
}

/// What an XLSX file has beside values. Each takes calamine another pass, so it is looked for first.
#[derive(Default, Clone, Copy)]
struct Extras {
    merges: bool,
    formulas: bool,
    /// The writer has left the formulas for a spreadsheet to calculate.
    deferred: bool,
}

fn extras(content: &[u8], control: &Control) -> Result<Extras> {
    const OVERLAP: usize = 16;
    let mut archive = zip::ZipArchive::new(Cursor::new(content)).map_err(unreadable)?;
    let (mut found, mut block) = (Extras::default(), Vec::new());
    for index in 0..archive.len() {
        let Ok(mut member) = archive.by_index(index) else { continue };
        let name = member.name_raw().to_ascii_lowercase();
        if memmem::find(&name, b"sheet").is_none() && !name.ends_with(b"workbook.xml") {
            continue;
        }
        while (&mut member).take(1 << 16).read_to_end(&mut block).map_err(unreadable)? > 0 {
            control.check()?;
            let has = |text: &str| memmem::find(&block, text.as_bytes()).is_some();
            found.merges |= has("mergeCell ");
            found.formulas |= has("/f>") || has(":f>");
            found.deferred |= has("CalcOnLoad=\"1") || has("CalcOnLoad=\"t");
            block.drain(..block.len().saturating_sub(OVERLAP));
        }
    }
    Ok(found)
}

/// The values of an XLSX sheet, in up to `limit` rows that hold any.
fn xlsx_values(book: &mut Xlsx<Source>, name: &str, limit: usize, c: &Control) -> Result<Sheet> {
    let mut reader = book.worksheet_cells_reader(name).map_err(unreadable)?;
    let code = |style: &Style| style.number_format.as_ref().map(|x| x.format_code.clone());
    let formats: Vec<_> = reader.styles().iter().map(|x| code(x).unwrap_or_default()).collect();
    let (mut sheet, mut filled) = (Sheet::default(), 0);
    while let Some((cell, style)) = reader.next_cell_with_style_id().map_err(unreadable)? {
        c.check()?;
        let (format, before) = (formats.get(style).map_or("", String::as_str), sheet.rows.len());
        sheet.set(cell.get_position(), Value::new(cell.get_value().clone().into(), format))?;
        filled += usize::from(sheet.rows.len() > before);
        if filled > limit {
            break;
        }
    }
    Ok(sheet)
}

/// The formulas of an XLSX sheet that have no result.
///
/// openpyxl stores none. XlsxWriter stores 0 for all, and has them `deferred`.
fn uncalculated(
    book: &mut Xlsx<Source>,
    name: &str,
    deferred: bool,
    c: &Control,
) -> Result<Vec<Position>> {
    let mut reader = book.worksheet_cells_reader(name).map_err(unreadable)?;
    let (mut empty, mut zeros, mut only_zeros) = (Vec::new(), Vec::new(), deferred);
    while let Some(cell) = reader.next_cell_with_formula_metadata().map_err(unreadable)? {
        c.check()?;
        match cell.value {
            _ if cell.formula.is_none() => {}
            DataRef::Empty => empty.push(cell.pos),
            DataRef::Float(0.0) => zeros.push(cell.pos),
            DataRef::DateTime(date) if date.as_f64() == 0.0 => zeros.push(cell.pos),
            _ => only_zeros = false,
        }
    }
    empty.extend(zeros.into_iter().filter(|_| only_zeros));
    Ok(empty)
}

/// An open workbook.
pub struct Workbook {
    content: Arc<[u8]>,
    book: Sheets<Source>,
}

impl Workbook {
    /// # Errors
    /// The content is no workbook, or a damaged one.
    pub fn open(content: &[u8]) -> Result<Self> {
        let content: Arc<[u8]> = content.into();
        let book = calamine::open_workbook_auto_from_rs(Cursor::new(content.clone()));
        let book = book.map_err(|_| unreadable("it may be damaged or have a password"))?;
        Ok(Self { content, book })
    }

    /// The name of each worksheet, and whether it is visible.
    pub fn sheets(&self) -> Vec<(String, bool)> {
        let sheets = self.book.sheets_metadata().iter().filter(|x| x.typ == SheetType::WorkSheet);
        sheets.map(|x| (x.name.clone(), x.visible == SheetVisible::Visible)).collect()
    }

    fn values(&mut self, name: &str, limit: usize, control: &Control) -> Result<Sheet> {
        if let Sheets::Xlsx(book) = &mut self.book {
            return xlsx_values(book, name, limit, control);
        }
        let mut sheet = Sheet::default();
        let range = self.book.worksheet_range(name).map_err(unreadable)?;
        let (top, left) = range.start().unwrap_or_default();
        for (row, column, data) in range.used_cells() {
            control.check()?;
            sheet.set((top + row as u32, left + column as u32), Value::new(data.clone(), ""))?;
        }
        Ok(sheet)
    }

    /// At least the first `rows` rows of a sheet, with no regard to merged ranges and formulas.
    ///
    /// # Errors
    /// As [`Self::cells`].
    pub fn preview(&mut self, name: &str, rows: usize, control: &Control) -> Result<Cells> {
        self.values(name, rows, control)?.into_cells(control)
    }

    /// The cells of a sheet. calamine does not tell the `merged` ranges of ODS, so the caller does.
    ///
    /// # Errors
    /// The sheet is absent, damaged or too large.
    pub fn cells(
        &mut self,
        name: &str,
        merged: &[(Position, Position)],
        control: &Control,
    ) -> Result<Cells> {
        let (content, is_xlsx) = (self.content.clone(), matches!(self.book, Sheets::Xlsx(_)));
        let (sheet, extras) = rayon::join(
            || self.values(name, usize::MAX, control),
            || if is_xlsx { extras(&content, control) } else { Ok(Extras::default()) },
        );
        let (mut sheet, extras) = (sheet?, extras?);
        let mut merged: Vec<_> = merged.iter().map(|&(a, z)| Dimensions::new(a, z)).collect();
        let mut pending = Vec::new();
        match &mut self.book {
            Sheets::Xlsx(book) => {
                if extras.merges {
                    merged = book.merge_cells_by_sheet_name(name).map_err(unreadable)?;
                }
                if extras.formulas {
                    pending = uncalculated(book, name, extras.deferred, control)?;
                }
            }
            Sheets::Xls(book) => {
                merged = book.merge_cells_by_sheet_name(name).map_err(unreadable)?
            }
            Sheets::Ods(_) | Sheets::Xlsb(_) => {}
        }
        pending.into_iter().try_for_each(|at| sheet.set(at, Value::Text(UNCALCULATED.into())))?;
        sheet.spread(&merged, control)?;
        sheet.into_cells(control)
    }
}
