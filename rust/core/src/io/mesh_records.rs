//! The bodies of PLY, VTK and STL files: records of numbers and of lists, as text or in binary.

use super::excerpt;
use super::numbers::number;
use crate::runtime::Control;
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// Text in which each record ends a line.
    Lines,
    /// Text that may break anywhere.
    Words,
    LittleEndian,
    BigEndian,
}

/// A binary type as NumPy names it: `f`, `i` or `u`, and the number of bytes.
pub type Scalar = (char, usize);

/// One number of a record, or a list that opens with its `length`.
#[derive(Debug, Clone, Copy)]
pub struct Property {
    pub length: Option<Scalar>,
    pub scalar: Scalar,
    pub kept: bool,
}

#[derive(Debug, Default)]
pub struct Records {
    /// Those of the kept properties, in the order of the file.
    pub values: Vec<f64>,
    /// Those of the kept lists.
    pub lengths: Vec<i64>,
    /// The position after the last record.
    pub end: usize,
}

/// A number, or NaN for any of the ways in which C and C++ print one that is not finite.
pub(super) fn coordinate(field: &[u8]) -> Option<f64> {
    let field = str::from_utf8(field).ok()?;
    number(field).or_else(|| {
        let bare = field.trim_start_matches(['+', '-']).to_ascii_lowercase();
        let marked = ["nan(", "1.#"].iter().any(|mark| bare.starts_with(mark));
        (marked || bare.parse().is_ok_and(f64::is_infinite)).then_some(f64::NAN)
    })
}

struct Cursor<'a> {
    content: &'a [u8],
    at: usize,
}

fn cut_short() -> Error {
    Error::Input("the mesh ends before all that it declares; restore the file".into())
}

impl<'a> Cursor<'a> {
    fn pass(&mut self, passed: impl Fn(u8) -> bool) -> &'a [u8] {
        let rest = &self.content[self.at..];
        let length = rest.iter().position(|&byte| !passed(byte)).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    /// Empty at the end.
    fn word(&mut self) -> &'a [u8] {
        self.pass(|byte| byte <= b' ');
        self.pass(|byte| byte > b' ')
    }

    #[cold]
    fn unexpected(&self, expected: &str, found: &[u8]) -> Error {
        let before = &self.content[..self.at];
        let count = |ending: u8| memchr::memchr_iter(ending, before).count();
        Error::Input(format!(
            "line {}: expected {expected}; found {}. Export the mesh again",
            1 + count(b'\n').max(count(b'\r')),
            excerpt(&String::from_utf8_lossy(found))
        ))
    }

    fn text(&mut self) -> Result<f64> {
        match self.word() {
            b"" => Err(cut_short()),
            word => coordinate(word).ok_or_else(|| self.unexpected("a number", word)),
        }
    }

    fn end_line(&mut self) -> Result<()> {
        match self.pass(|byte| !matches!(byte, b'\n' | b'\r')) {
            rest if rest.iter().all(|&byte| byte <= b' ') => Ok(()),
            rest => Err(self.unexpected("only the values that the header declares", rest)),
        }
    }

    #[inline(always)]
    fn bits<const SIZE: usize>(&mut self, layout: Layout) -> Option<u64> {
        let mut own: [u8; SIZE] = *self.content[self.at..].first_chunk()?;
        self.at += SIZE;
        if layout == Layout::BigEndian {
            own.reverse();
        }
        let mut wide = [0; 8];
        wide[..SIZE].copy_from_slice(&own);
        Some(u64::from_le_bytes(wide))
    }

    #[inline(always)]
    fn value(&mut self, (kind, size): Scalar, layout: Layout) -> Result<f64> {
        let bits = match (layout, size) {
            (Layout::Lines | Layout::Words, _) => return self.text(),
            (_, 1) => self.bits::<1>(layout),
            (_, 2) => self.bits::<2>(layout),
            (_, 4) => self.bits::<4>(layout),
            _ => self.bits::<8>(layout),
        };
        let (bits, spare) = (bits.ok_or_else(cut_short)?, 64 - 8 * size.clamp(1, 8));
        Ok(match kind {
            'f' if size == 4 => f32::from_bits(bits as u32).into(),
            'f' => f64::from_bits(bits),
            'i' => ((bits << spare) as i64 >> spare) as f64,
            _ => bits as f64,
        })
    }
}

/// Read `count` records from the position `start`. Memory grows with what is found, never with what
/// is declared.
///
/// # Errors
/// The content ends early, or holds something other than the records.
pub fn parse_records(
    content: &[u8],
    start: usize,
    count: usize,
    properties: &[Property],
    layout: Layout,
    control: &Control,
) -> Result<Records> {
    let mut cursor = Cursor { content, at: start.min(content.len()) };
    let mut records = Records::default();
    for _ in 0..if properties.is_empty() { 0 } else { count } {
        control.check()?;
        for property in properties {
            let mut length = 1.0;
            if let Some(scalar) = property.length {
                length = cursor.value(scalar, layout)?;
                if length as u32 as f64 != length {
                    return Err(Error::Input(format!(
                        "a face has {length} corners; export the mesh again"
                    )));
                }
                records.lengths.extend(property.kept.then_some(length as i64));
            }
            for _ in 0..length as u32 {
                let value = cursor.value(property.scalar, layout)?;
                if property.kept {
                    records.values.push(value);
                }
            }
        }
        if layout == Layout::Lines {
            cursor.end_line()?;
        }
    }
    Ok(Records { end: cursor.at, ..records })
}

/// The corners of the facets of an STL file in text, three for each.
///
/// # Errors
/// A malformed facet, or a file that ends within a solid.
pub fn parse_stl(content: &[u8], control: &Control) -> Result<Vec<[f64; 3]>> {
    let (mut cursor, mut corners) = (Cursor { content, at: 0 }, Vec::new());
    let (mut own, mut ended) = (0, false);
    while let word @ [_, ..] = cursor.word() {
        control.check()?;
        let is = |keyword: &str| word.eq_ignore_ascii_case(keyword.as_bytes());
        if is("vertex") {
            corners.push([cursor.text()?, cursor.text()?, cursor.text()?]);
            cursor.end_line()?;
            (own, ended) = (own + 1, false);
        } else if is("endfacet") || is("endsolid") || is("end") {
            if own != 3 && (own != 0 || is("endfacet")) {
                return Err(cursor.unexpected("a facet of three vertices before it", word));
            }
            (own, ended) = (0, !is("endfacet"));
        }
        if is("solid") || is("endsolid") {
            // Its name is free text.
            cursor.pass(|byte| !matches!(byte, b'\n' | b'\r'));
        }
    }
    match ended {
        true => Ok(corners),
        false => Err(Error::Input("the mesh ends without `endsolid`; restore the file".into())),
    }
}
