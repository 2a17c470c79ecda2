//! The taxa of a NEXUS file, and the names that the tips of its trees stand for.

use std::collections::HashMap;

use super::lexer::Lexer;
use crate::Result;

/// A token as NEXUS compares it: without case, and with an underscore for a space.
pub(super) fn folded(token: &str) -> String {
    token.to_lowercase().replace('_', " ")
}

/// Positions by name. The exact spelling is tried first, for files that rely on letter case.
#[derive(Default)]
pub(super) struct Lookup {
    exact: HashMap<String, usize>,
    loose: HashMap<String, Option<usize>>,
}

impl Lookup {
    /// Whether the name is new.
    pub fn insert(&mut self, name: &str, position: usize) -> bool {
        self.loose.entry(folded(name)).and_modify(|found| *found = None).or_insert(Some(position));
        self.exact.insert(name.to_owned(), position).is_none()
    }

    pub fn get(&self, name: &str) -> Option<usize> {
        self.exact.get(name).copied().or_else(|| *self.loose.get(&folded(name))?)
    }
}

/// What DIMENSIONS and FORMAT say of a block's matrix.
#[derive(Default, Clone)]
pub(super) struct Layout {
    pub taxa: Option<usize>,
    pub characters: Option<usize>,
    pub new_taxa: bool,
    interleaved: bool,
    /// White space parts the states, as it does continuous ones.
    tokens: bool,
    /// Its rows do not open with the taxa's names.
    unlabelled: bool,
}

impl Layout {
    pub fn read(&mut self, lexer: &mut Lexer<'_>) -> Result<()> {
        while !matches!(lexer.peek()?, None | Some(b';')) {
            let key = folded(&lexer.word(b"=;")?);
            let value = if lexer.eat(b'=')? { folded(&lexer.word(b";")?) } else { String::new() };
            match key.as_str() {
                "ntax" => self.taxa = value.parse().ok(),
                "nchar" => self.characters = value.parse().ok(),
                "newtaxa" => self.new_taxa = true,
                "interleave" => self.interleaved = value != "no",
                "tokens" => self.tokens = true,
                "datatype" => self.tokens |= value == "continuous",
                "transpose" | "nolabels" => self.unlabelled |= value != "no",
                "labels" => self.unlabelled |= value == "no",
                _ => {}
            }
        }
        Ok(())
    }

    /// Move past a row of `wanted` states, of which a set such as `{AG}` or `(0 1)` is one.
    fn skip_states(&self, lexer: &mut Lexer<'_>, wanted: usize) -> Result<bool> {
        let (mut found, mut depth) = (0, 0);
        while (found < wanted || depth > 0) && !matches!(lexer.peek()?, None | Some(b';')) {
            for (place, byte) in lexer.bare(b";")?.bytes().enumerate() {
                found += usize::from(depth == 0 && (place == 0 || !self.tokens));
                depth += i64::from(b"({".contains(&byte)) - i64::from(b")}".contains(&byte));
            }
        }
        Ok(found == wanted)
    }

    /// The names that open the rows of a matrix, if it is laid out as declared.
    pub fn row_names(&self, mut lexer: Lexer<'_>) -> Result<Option<Vec<String>>> {
        let (Some(taxa), Some(characters), false) = (self.taxa, self.characters, self.unlabelled)
        else {
            return Ok(None);
        };
        let mut names = Vec::new();
        while names.len() < taxa && !matches!(lexer.peek()?, None | Some(b';')) {
            names.push(lexer.word(b";")?);
            if self.interleaved {
                lexer.label(b";")?;
            } else if !self.skip_states(&mut lexer, characters)? {
                return Ok(None);
            }
        }
        Ok(Some(names))
    }
}

/// One block's taxa, in order.
#[derive(Default)]
pub(super) struct Taxa {
    pub title: String,
    pub names: Vec<String>,
    /// Whether there are as many as declared, so that their numbers can be trusted.
    pub counted: bool,
    lookup: Lookup,
}

impl Taxa {
    pub fn new(title: &str, names: Vec<String>, declared: Option<usize>) -> Self {
        let mut lookup = Lookup::default();
        let mut distinct = true;
        for (position, name) in names.iter().enumerate() {
            distinct &= lookup.insert(name, position);
        }
        let counted = distinct && declared.is_none_or(|count| count == names.len());
        Self { title: folded(title), names, counted, lookup }
    }

    /// A taxon's name in this block's letter case. Underscores stay as they were written.
    pub fn named<'a>(&'a self, token: &'a str) -> Option<&'a str> {
        let name = &self.names[self.lookup.get(token)?];
        let same = name == token || name.replace('_', " ") == token.replace('_', " ");
        Some(if same { token } else { name })
    }

    pub fn numbered(&self, token: &str) -> Option<&str> {
        let position = token.parse::<usize>().ok().filter(|_| self.counted)?.checked_sub(1)?;
        self.names.get(position).map(String::as_str)
    }
}
