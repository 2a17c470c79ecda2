//! Finds the trees in a Newick or NEXUS text.

use super::lexer::{Lexer, is_line_end};
use super::newick::{self, Labelled};
use super::nexus;
use crate::Result;
use crate::runtime::Control;

/// One tree of a file: its name, which may be empty, and the tree if it was wanted.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub name: String,
    pub tree: Option<Labelled>,
}

pub(super) struct Collector<'a> {
    entries: Vec<Entry>,
    wanted: &'a dyn Fn(usize, &str) -> bool,
    control: &'a Control,
}

impl Collector<'_> {
    /// Read the tree that comes next, or only pass over it.
    pub fn add(&mut self, name: String, lexer: &mut Lexer<'_>) -> Result<Option<&mut Labelled>> {
        self.control.check()?;
        let tree = if (self.wanted)(self.entries.len(), &name) {
            Some(newick::parse(lexer)?)
        } else {
            lexer.skip_command()?;
            None
        };
        lexer.rooted = None;
        self.entries.push(Entry { name, tree });
        Ok(self.entries.last_mut().and_then(|entry| entry.tree.as_mut()))
    }
}

fn is_nexus(text: &str) -> bool {
    let mut start = 0;
    memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()).chain([text.len()]).any(|end| {
        let line = &text[std::mem::replace(&mut start, end + 1)..end];
        if line.starts_with('(') {
            return false;
        }
        let mut words = line.split(|c: char| c.is_whitespace() || c == '[' || c == ';');
        let mut next = || words.find(|word| !word.is_empty()).unwrap_or("");
        let is = str::eq_ignore_ascii_case;
        let first = next();
        is(first, "#nexus")
            || (is(first, "begin") && next().to_ascii_lowercase().ends_with("trees"))
    })
}

/// Trees may have a name before them, and lines of prose around them.
fn read_newick(mut lexer: Lexer<'_>, trees: &mut Collector<'_>) -> Result<()> {
    while let Some(next) = lexer.peek()? {
        let mut name = String::new();
        if next != b'(' {
            let mut after_line = lexer;
            let line = after_line.take_until(is_line_end);
            let holds_tree = line.contains("((") || (line.contains('(') && line.contains(';'));
            if !holds_tree || line.starts_with('#') {
                lexer = after_line;
                continue;
            }
            name = lexer.label(b"=(),")?;
            lexer.eat(b'=')?;
        }
        trees.add(name, &mut lexer)?;
    }
    Ok(())
}

/// Every tree of a text, of which only those `wanted` by position and name are built.
///
/// # Errors
/// The text is malformed; the message gives the line and column.
pub fn read(
    text: &str,
    wanted: &dyn Fn(usize, &str) -> bool,
    control: &Control,
) -> Result<Vec<Entry>> {
    let mut trees = Collector { entries: Vec::new(), wanted, control };
    let reader = if is_nexus(text) { nexus::read } else { read_newick };
    reader(Lexer::new(text), &mut trees)?;
    Ok(trees.entries)
}
