//! The readers and writers whose speed matters: TPS records, streams of numbers, and tables.

mod cells;
mod columns;
mod delimited;
mod mesh_records;
mod numbers;
mod obj;
mod sheet;
mod texts;
mod tps;
mod vertices;
mod workbook;
mod writing;

pub use cells::{Cells, Record};
pub use columns::Seen;
pub use delimited::PIECE_BYTES;
pub use mesh_records::{Layout, Property, Records, Scalar, parse_records, parse_stl};
pub use numbers::{Labels, Stream, parse_fields, parse_stream};
pub use obj::{Obj, parse_obj};
pub use sheet::format_workbook;
pub use texts::{TextColumn, Texts};
pub use tps::{Tps, parse_tps};
pub use vertices::merge_vertices;
pub use workbook::{Position, UNCALCULATED, Workbook};
pub use writing::{Columns, Kind, format_blocks, format_table};

/// The trimmed lines of a text with their numbers, whether they end in LF, CRLF or CR.
#[derive(Clone)]
struct Lines<'a> {
    rest: &'a str,
    number: usize,
}

impl<'a> Lines<'a> {
    fn new(text: &'a str, first_line: usize) -> Self {
        Self { rest: text, number: first_line }
    }
}

impl<'a> Iterator for Lines<'a> {
    type Item = (usize, &'a str);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        let bytes = self.rest.as_bytes();
        let end = memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len());
        let line = &self.rest[..end];
        let ending = if bytes[end..].starts_with(b"\r\n") { 2 } else { 1 };
        self.rest = &self.rest[bytes.len().min(end + ending)..];
        self.number += 1;
        // Joined files keep their byte-order marks, and DOS ends a file with Ctrl-Z.
        let padding = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{1a}' | '\0');
        Some((self.number - 1, line.trim_matches(padding)))
    }
}

/// The start of a line, quoted for a message.
fn excerpt(line: &str) -> String {
    format!("{:?}", line.chars().take(40).collect::<String>())
}
