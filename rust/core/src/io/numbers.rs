//! Numbers as digitisers and spreadsheets write them.

use super::{Lines, excerpt};
use crate::runtime::Control;
use crate::{Error, Result};

const MISSING: [&str; 5] = ["NA", "NaN", "N/A", "#N/A", "?"];

/// A finite number, or NaN for a mark of a missing value.
pub(super) fn number(field: &str) -> Option<f64> {
    let value = match fast_float2::parse::<f64, _>(field) {
        Ok(value) => value,
        Err(_) if MISSING.iter().any(|mark| field.eq_ignore_ascii_case(mark)) => f64::NAN,
        Err(_) => in_local_spelling(field)?,
    };
    (!value.is_infinite()).then_some(value)
}

/// With a decimal comma, a typographic minus or Fortran's exponent.
fn in_local_spelling(field: &str) -> Option<f64> {
    let mut plain = [0; 64];
    let mut length = 0;
    for character in field.chars() {
        *plain.get_mut(length)? = match character {
            ',' => b'.',
            '−' => b'-',
            'D' | 'd' => b'e',
            other => u8::try_from(other).ok()?,
        };
        length += 1;
    }
    fast_float2::parse(&plain[..length]).ok()
}

/// Append the numbers of a field, in which those of fixed width may have fused at their signs.
fn push_fused(field: &str, values: &mut Vec<f64>) -> Option<()> {
    if let Some(value) = number(field) {
        values.push(value);
        return Some(());
    }
    let (bytes, mut start) = (field.as_bytes(), 0);
    for at in 1..bytes.len() {
        if bytes[at] == b'-' && matches!(bytes[at - 1], b'0'..=b'9' | b'.') {
            values.push(number(&field[start..at])?);
            start = at;
        }
    }
    values.push(number(&field[start..])?);
    Some(())
}

/// Where the labels of a stream stand.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Labels {
    None,
    /// Before each row of so many values.
    Before(usize),
    /// After each row of so many values.
    After(usize),
}

/// Numbers in order, with the labels that stood among them.
#[derive(Debug, Default)]
pub struct Stream<'a> {
    pub values: Vec<f64>,
    pub labels: Vec<&'a str>,
}

/// Read numbers separated by white space, skipping lines that open with a quotation mark.
///
/// # Errors
/// The first field that is not a number, with its line counted from `first_line`.
pub fn parse_stream<'a>(
    text: &'a str,
    first_line: usize,
    labels: Labels,
    control: &Control,
) -> Result<Stream<'a>> {
    let mut stream = Stream::default();
    for (line, content) in Lines::new(text, first_line) {
        if content.starts_with(['"', '\'']) {
            continue;
        }
        for field in content.split_whitespace() {
            control.check()?;
            let label_due_at = match labels {
                Labels::None => usize::MAX,
                Labels::Before(width) => stream.labels.len().saturating_mul(width),
                Labels::After(width) => (stream.labels.len() + 1).saturating_mul(width),
            };
            if stream.values.len() == label_due_at {
                stream.labels.push(field);
            } else if push_fused(field.trim_end_matches([',', ';']), &mut stream.values).is_none() {
                let found = excerpt(field);
                return Err(Error::Input(format!(
                    "line {line}: expected a number, found {found}; correct it, or write NA"
                )));
            }
        }
    }
    Ok(stream)
}

/// The numbers in some fields, if each is one finite number or a mark of a missing value.
pub fn parse_fields(fields: &[impl AsRef<str>]) -> Option<Vec<f64>> {
    let fields = fields.iter().map(|field| field.as_ref().trim());
    fields.map(|field| if field.is_empty() { Some(f64::NAN) } else { number(field) }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fused_numbers_split_at_signs_but_not_in_exponents() {
        let stream = parse_stream("a 0.5-1e-2-3,5", 1, Labels::Before(3), &Control::default());
        let stream = stream.unwrap();
        assert_eq!(stream.values, [0.5, -0.01, -3.5]);
        assert_eq!(stream.labels, ["a"]);
    }
}
