//! The vertices and faces of a Wavefront OBJ file.

use crate::runtime::Control;
use crate::{Error, Result};

/// Vertices in the order of the file, and polygons cut into fans of triangles.
#[derive(Debug, Default)]
pub struct Obj {
    pub vertices: Vec<[f64; 3]>,
    pub faces: Vec<[i64; 3]>,
}

fn fields(statement: &[u8]) -> impl Iterator<Item = &[u8]> {
    statement.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty())
}

impl Obj {
    /// The position from 0 of a corner such as `7/2/1`. A negative one counts back from its line.
    fn corner(&self, field: &[u8]) -> Option<i64> {
        let number = field.split(|&byte| byte == b'/').next()?;
        match str::from_utf8(number).ok()?.parse::<i64>().ok()? {
            0 => None,
            index @ 1.. => Some(index - 1),
            back => Some(self.vertices.len() as i64 + back).filter(|&index| index >= 0),
        }
    }

    /// Take in one statement, unless it is malformed. Textures, normals and groups are passed over.
    fn read(&mut self, statement: &[u8]) -> Option<()> {
        let mut fields = fields(statement);
        match fields.next() {
            Some(b"v") => {
                let mut next = || super::mesh_records::coordinate(fields.next()?);
                self.vertices.push([next()?, next()?, next()?]);
            }
            Some(b"f") => {
                let (first, mut last) =
                    (self.corner(fields.next()?)?, self.corner(fields.next()?)?);
                for field in [fields.next()?].into_iter().chain(fields) {
                    let next = self.corner(field)?;
                    self.faces.push([first, std::mem::replace(&mut last, next), next]);
                }
            }
            _ => {}
        }
        Some(())
    }
}

/// Read the geometry of an OBJ file, whose comments and names may be in any encoding.
///
/// # Errors
/// A malformed vertex or face, with its line.
pub fn parse_obj(content: &[u8], control: &Control) -> Result<Obj> {
    let (mut obj, mut statement, mut rest) = (Obj::default(), Vec::new(), content);
    for number in 1.. {
        control.check()?;
        let (line, after) =
            rest.split_at(memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()));
        rest = after.strip_prefix(b"\r\n").unwrap_or(after.get(1..).unwrap_or_default());
        // Windows prints what is not a number as `1.#QNAN` or `1.#IND`.
        let is_number = |&at: &usize| {
            line[..at].ends_with(b"1.") && matches!(line.get(at + 1), Some(b'Q' | b'S' | b'I'))
        };
        let comment = memchr::memchr_iter(b'#', line).find(|at| !is_number(at));
        let line = line[..comment.unwrap_or(line.len())].trim_ascii();
        let continued = line.strip_suffix(b"\\").filter(|_| !after.is_empty());
        statement.extend_from_slice(continued.unwrap_or(line));
        // The name of a group or a material may be a path that ends in a backslash.
        if continued.is_some() && matches!(fields(&statement).next(), Some(b"v" | b"f")) {
            statement.push(b' ');
            continue;
        }
        if obj.read(&statement).is_none() {
            return Err(Error::Input(format!(
                "line {number}: expected 3 coordinates after v, or 3 or more vertices after f; \
                 found {}. Export the mesh again",
                super::excerpt(&String::from_utf8_lossy(&statement))
            )));
        }
        if after.is_empty() {
            break;
        }
        statement.clear();
    }
    Ok(obj)
}
