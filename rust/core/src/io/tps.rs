//! The TPS format of tpsDig: records of landmarks, curves and `KEY=value` lines.

use std::collections::{BTreeSet, HashMap};

use super::numbers::number;
use super::{Lines, excerpt};
use crate::runtime::Control;
use crate::{Error, Result};

const MAX_KEYS: usize = 64;

/// The records of a file, as stored: unscaled, and with any code for missing points left in.
#[derive(Debug, Default)]
pub struct Tps<'a> {
    /// The coordinates of every point, record after record.
    pub values: Vec<f64>,
    /// 2 or 3, or 0 if the file has no points.
    pub dims: usize,
    /// Each distinct layout: the number of landmarks, and then of the points on each curve.
    pub layouts: Vec<Vec<usize>>,
    /// Each record's position in `layouts`.
    pub layout_of: Vec<i64>,
    /// Whether each curve is a closed outline, for each distinct sequence that the records have.
    pub closed: BTreeSet<Vec<bool>>,
    /// NaN where a record has none.
    pub scales: Vec<f64>,
    /// The other keys in lower case, with each record's value. `lm` is a name on the opening line.
    pub fields: Vec<(String, Vec<Option<&'a str>>)>,
    /// The field, the record and the value, where a record gives a key again.
    pub repeats: Vec<(usize, usize, &'a str)>,
}

/// Read every record of a TPS file.
///
/// # Errors
/// A count that is not met, or a line that cannot be read, with its number and its specimen.
pub fn parse_tps<'a>(text: &'a str, control: &Control) -> Result<Tps<'a>> {
    let lines = Lines::new(text, 1);
    let mut parser = Parser {
        tps: Tps::default(),
        record: Record::new(lines.clone(), Vec::new()),
        lines,
        known_layouts: HashMap::new(),
        comma_separated: false,
        control,
    };
    while let Some((line, content)) = parser.next_line()? {
        parser.read_line(line, content)?;
    }
    parser.close_record()?;
    let mut tps = parser.tps;
    for (_, values) in &mut tps.fields {
        values.resize(tps.scales.len(), None);
    }
    Ok(tps)
}

struct Record<'a> {
    /// The lines after the one that opens it.
    body: Lines<'a>,
    /// Empty before the first record.
    layout: Vec<usize>,
    declared_curves: Option<(usize, &'a str, usize)>,
    closed: Vec<bool>,
    scale: f64,
}

impl<'a> Record<'a> {
    fn new(body: Lines<'a>, layout: Vec<usize>) -> Self {
        Self { body, layout, declared_curves: None, closed: Vec::new(), scale: f64::NAN }
    }
}

struct Parser<'a, 'c> {
    tps: Tps<'a>,
    lines: Lines<'a>,
    record: Record<'a>,
    known_layouts: HashMap<Vec<usize>, i64>,
    comma_separated: bool,
    control: &'c Control,
}

fn key_and_value(line: &str) -> Option<(&str, &str)> {
    if !line.starts_with(char::is_alphabetic) {
        return None;
    }
    let (key, value) = line.split_at(line.bytes().position(|byte| byte == b'=')?);
    Some((key.trim_end(), value[1..].trim_start()))
}

fn is_any(key: &str, names: &[&str]) -> bool {
    names.iter().any(|name| key.eq_ignore_ascii_case(name))
}

/// The coordinates in a row and how many there are, if it holds two or three numbers.
fn point<'a>(fields: impl Iterator<Item = &'a str>) -> Option<([f64; 3], usize)> {
    let (mut point, mut dims) = ([0.0; 3], 0);
    for field in fields.filter(|field| !field.is_empty()) {
        *point.get_mut(dims)? = number(field)?;
        dims += 1;
    }
    (dims >= 2).then_some((point, dims))
}

/// [`point`] in one pass, for the usual row of plain numbers and spaces.
fn plain_point(row: &str) -> Option<([f64; 3], usize)> {
    let (mut rest, mut point) = (row.as_bytes(), [0.0; 3]);
    for dims in 1..=3 {
        let (value, length) = fast_float2::parse_partial::<f64, _>(rest).ok()?;
        point[dims - 1] = Some(value).filter(|value| value.is_finite())?;
        match rest.get(length) {
            None => return (dims >= 2).then_some((point, dims)),
            Some(b' ' | b'\t') => rest = rest[length..].trim_ascii_start(),
            Some(_) => return None,
        }
    }
    None
}

impl<'a> Parser<'a, '_> {
    /// The next line that is neither blank nor a comment.
    fn next_line(&mut self) -> Result<Option<(usize, &'a str)>> {
        self.control.check()?;
        Ok(self.lines.find(|(_, content)| {
            !matches!(content.as_bytes().first(), None | Some(b'#' | b'"' | b'\''))
        }))
    }

    fn error(&self, line: usize, problem: &str) -> Error {
        if self.record.layout.is_empty() {
            return Error::Input(format!("line {line}: {problem}"));
        }
        let keys = self.record.body.clone().filter_map(|(_, content)| key_and_value(content));
        let name = keys
            .take_while(|(key, _)| !is_any(key, &["lm", "lm3"]))
            .filter(|(key, _)| is_any(key, &["id", "image"]))
            .min_by_key(|(key, _)| key.len())
            .map(|(key, value)| format!(" ({} {value})", key.to_uppercase()))
            .unwrap_or_default();
        let specimen = self.tps.scales.len() + 1;
        Error::Input(format!("line {line}, specimen {specimen}{name}: {problem}"))
    }

    fn read_line(&mut self, line: usize, content: &'a str) -> Result<()> {
        let in_record = !self.record.layout.is_empty();
        match key_and_value(content) {
            Some((key, value)) if is_any(key, &["lm", "lm3"]) => self.open_record(line, key, value),
            Some((key, _)) if !in_record && is_any(key, &["id", "image", "scale", "points"]) => {
                Err(self.error(line, &format!("{key}= precedes the first LM=; move it below")))
            }
            Some(_) if !in_record => Ok(()),
            Some((key, value)) if is_any(key, &["curves", "outlines"]) => {
                let earlier = self.record.declared_curves.map_or(0, |(_, _, count)| count);
                let count = self.count(line, key, value)?.saturating_add(earlier);
                self.record.declared_curves = Some((line, key, count));
                Ok(())
            }
            Some((key, value)) if is_any(key, &["points"]) => {
                let count = self.count(line, key, value)?;
                self.record.layout.push(count);
                let kind = self.record.declared_curves.map_or("", |(_, kind, _)| kind);
                self.record.closed.push(is_any(kind, &["outlines"]));
                self.read_points(line, key, count)
            }
            Some((key, value)) if is_any(key, &["scale"]) => self.read_scale(line, value),
            Some((key, _)) if is_any(key, &["chain", "radii"]) => Err(self.error(
                line,
                &format!("outlines saved as {key}= cannot be read; save them as coordinates"),
            )),
            Some((key, value)) => self.keep_field(line, key, value),
            None if !in_record && self.point(content).is_none() => Ok(()),
            None => Err(self.error(
                line,
                &format!(
                    "expected LM= or another key, found {}; correct or remove the line",
                    excerpt(content)
                ),
            )),
        }
    }

    fn count(&self, line: usize, key: &str, value: &str) -> Result<usize> {
        value.trim_end_matches([',', ';']).parse().map_err(|_| {
            self.error(line, &format!("{key}= must be a count, found {}", excerpt(value)))
        })
    }

    fn open_record(&mut self, line: usize, key: &str, value: &'a str) -> Result<()> {
        self.close_record()?;
        let mut layout = std::mem::take(&mut self.record.layout);
        layout.clear();
        layout.push(0);
        self.record = Record::new(self.lines.clone(), layout);
        let (count, name) = value.split_once(char::is_whitespace).unwrap_or((value, ""));
        let count = self.count(line, key, count)?;
        self.record.layout[0] = count;
        self.keep_field(line, "lm", name.trim_start())?;
        self.read_points(line, key, count)?;
        if key.len() == 3 && count > 0 && self.tps.dims == 2 {
            return Err(self.error(line, "LM3= needs 3 coordinates a row, found 2; write LM="));
        }
        Ok(())
    }

    fn close_record(&mut self) -> Result<()> {
        let layout = &self.record.layout;
        let Some(found) = layout.len().checked_sub(1) else { return Ok(()) };
        if let Some((line, key, declared)) = self.record.declared_curves
            && declared != found
        {
            let problem = format!(
                "declares {key}={declared} but has {found} POINTS blocks; \
                 correct the count or digitise the curves again"
            );
            return Err(self.error(line, &problem));
        }
        let position = self.known_layouts.get(layout).copied().unwrap_or_else(|| {
            let position = self.tps.layouts.len() as i64;
            self.known_layouts.insert(layout.clone(), position);
            self.tps.layouts.push(layout.clone());
            position
        });
        self.tps.layout_of.push(position);
        self.tps.closed.insert(std::mem::take(&mut self.record.closed));
        self.tps.scales.push(self.record.scale);
        Ok(())
    }

    fn point(&self, row: &str) -> Option<([f64; 3], usize)> {
        if self.comma_separated {
            return point(row.split(',').map(str::trim));
        }
        plain_point(row).or_else(|| point(row.split(|c: char| c.is_whitespace() || c == ';')))
    }

    fn read_points(&mut self, opening: usize, key: &str, declared: usize) -> Result<()> {
        let miscount = |parser: &Self, found: usize| {
            let problem = format!(
                "declares {key}={declared} but has {found} rows of coordinates; \
                 correct the count, or restore the file if it was cut short"
            );
            Err(parser.error(opening, &problem))
        };
        for found in 0..declared {
            let Some((line, row)) = self.next_line()? else { return miscount(self, found) };
            if self.tps.dims == 0 {
                // Decided once, so that a damaged row with a decimal comma is never two numbers.
                self.comma_separated = row.contains(", ") || !row.contains([' ', '\t', ';']);
                self.comma_separated &= row.contains(',');
            }
            match self.point(row) {
                Some((point, dims)) if dims == self.tps.dims || self.tps.dims == 0 => {
                    self.tps.dims = dims;
                    self.tps.values.extend_from_slice(&point[..dims]);
                }
                None if key_and_value(row).is_some() => return miscount(self, found),
                _ => {
                    let expected = ["2 or 3", "", "2", "3"][self.tps.dims];
                    let problem = format!(
                        "expected {expected} finite coordinates, found {}; \
                         correct the row, writing NA for a missing value",
                        excerpt(row)
                    );
                    return Err(self.error(line, &problem));
                }
            }
        }
        let following = self.lines.clone().filter(|(_, row)| !row.is_empty());
        let is_point = |row| key_and_value(row).is_none() && self.point(row).is_some();
        match following.take_while(|(_, row)| is_point(row)).count() {
            0 => Ok(()),
            extra => miscount(self, declared + extra),
        }
    }

    fn read_scale(&mut self, line: usize, value: &str) -> Result<()> {
        let value = value.trim_end_matches([',', ';']);
        let earlier = self.record.scale;
        match if value.is_empty() { Some(f64::NAN) } else { number(value) } {
            Some(scale) if scale.is_nan() => {}
            Some(scale) if scale > 0.0 && (earlier.is_nan() || earlier == scale) => {
                self.record.scale = scale;
            }
            Some(scale) if scale > 0.0 => {
                return Err(self.error(line, "SCALE is given twice, and differs; remove one"));
            }
            _ => {
                let found = excerpt(value);
                let problem = format!("SCALE must be a positive number, found {found}; correct it");
                return Err(self.error(line, &problem));
            }
        }
        Ok(())
    }

    fn keep_field(&mut self, line: usize, key: &str, value: &'a str) -> Result<()> {
        if value.is_empty() {
            return Ok(());
        }
        let fields = &mut self.tps.fields;
        let known = fields.iter().position(|(name, _)| name.eq_ignore_ascii_case(key));
        let field = known.unwrap_or_else(|| {
            fields.push((key.to_ascii_lowercase(), Vec::new()));
            fields.len() - 1
        });
        if field >= MAX_KEYS {
            return Err(
                self.error(line, &format!("more than {MAX_KEYS} kinds of key; remove some"))
            );
        }
        let (values, record) = (&mut fields[field].1, self.tps.scales.len());
        values.resize(record + 1, None);
        match values[record] {
            None => values[record] = Some(value),
            Some(earlier) if earlier == value => {}
            Some(_) if is_any(key, &["id"]) => {
                return Err(self.error(line, "ID is given twice, and differs; remove one"));
            }
            Some(_) => self.tps.repeats.push((field, record, value)),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_share_layouts_and_keep_their_keys() {
        let text = "LM=1\r1,5 2\rID=a \rlm=1 b\n3 4\nCURVES=1\nPOINTS=1\n5 6\nSCALE=2\nLM=1\n7 8";
        let tps = parse_tps(text, &Control::default()).unwrap();
        assert_eq!(tps.values, [1.5, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]);
        assert_eq!((tps.layouts, tps.layout_of), (vec![vec![1], vec![1, 1]], vec![0, 1, 0]));
        assert_eq!(tps.fields[0], ("id".into(), vec![Some("a"), None, None]));
    }
}
