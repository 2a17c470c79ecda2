//! The trees of a NEXUS file.

use std::collections::{HashMap, HashSet};

use super::lexer::Lexer;
use super::newick::Labelled;
use super::read::Collector;
use crate::Result;

/// The names that tips may stand for.
#[derive(Default)]
struct Names {
    taxa: Vec<String>,
    translation: HashMap<String, String>,
}

impl Names {
    fn read_taxa(&mut self, lexer: &mut Lexer<'_>) -> Result<()> {
        self.taxa.clear();
        while !matches!(lexer.peek()?, None | Some(b';')) {
            self.taxa.push(lexer.word(b";")?);
        }
        Ok(())
    }

    fn read_translation(&mut self, lexer: &mut Lexer<'_>) -> Result<()> {
        while !matches!(lexer.peek()?, None | Some(b';')) {
            let start = *lexer;
            let (key, name) = (lexer.word(b",;")?, lexer.label(b",;")?);
            if name.is_empty() {
                return Err(start.error("TRANSLATE needs a key and then a name"));
            }
            if self.translation.insert(key, name).is_some() {
                return Err(start.error("TRANSLATE has this key twice"));
            }
            if !lexer.eat(b',')? && lexer.peek()? != Some(b';') {
                return Err(lexer.error("expected ',' or ';' after an entry of TRANSLATE"));
            }
        }
        Ok(())
    }

    /// Replace keys, and the numbers of taxa, by names. `start` is where the tree stands.
    fn apply(&self, labelled: &mut Labelled, start: &Lexer<'_>) -> Result<()> {
        let taxa = self.taxa.iter().chain(self.translation.values());
        let names: HashSet<&String> = taxa.collect();
        for tip in labelled.tree.tips() {
            let label = &mut labelled.labels[tip];
            let number = label.parse::<usize>().ok().filter(|_| !names.contains(label));
            if let Some(name) = self.translation.get(label) {
                label.clone_from(name);
            } else if let Some(number) = number.filter(|_| !names.is_empty()) {
                let name = self.taxa.get(number.wrapping_sub(1));
                let problem = || format!("tip {number} has no name in TRANSLATE or TAXLABELS");
                let name = name.filter(|_| self.translation.is_empty());
                label.clone_from(name.ok_or_else(|| start.error(&problem()))?);
            }
        }
        Ok(())
    }
}

pub(super) fn read(mut lexer: Lexer<'_>, trees: &mut Collector<'_>) -> Result<()> {
    let mut names = Names::default();
    let mut block = String::new();
    while lexer.peek()?.is_some() {
        match (block.as_str(), lexer.bare(b";*")?.to_ascii_lowercase().as_str()) {
            (_, "#nexus") => continue,
            (_, "begin") => {
                block = lexer.bare(b";")?.to_ascii_lowercase();
                names.translation.clear();
            }
            (_, "end" | "endblock") => block.clear(),
            // Between blocks there are no commands, but there may be a title.
            ("", word) if !word.is_empty() => continue,
            (_, "taxlabels") => names.read_taxa(&mut lexer)?,
            ("trees", "translate") => names.read_translation(&mut lexer)?,
            ("trees", command @ ("tree" | "utree")) => {
                lexer.rooted = (command == "utree").then_some(false);
                lexer.eat(b'*')?;
                let name = lexer.label(b"=;(")?;
                if !lexer.eat(b'=')? {
                    return Err(lexer.error("expected '=' after the tree's name"));
                }
                let start = lexer;
                if let Some(labelled) = trees.add(name, &mut lexer)? {
                    names.apply(labelled, &start)?;
                }
                continue;
            }
            _ => {}
        }
        lexer.skip_command()?;
    }
    Ok(())
}
