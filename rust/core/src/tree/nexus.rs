//! The trees of a NEXUS file (Maddison, Swofford and Maddison 1997, with Mesquite's TITLE and LINK).

use super::lexer::Lexer;
use super::newick::Labelled;
use super::read::Collector;
use super::taxa::{Layout, Lookup, Taxa, folded};
use crate::Result;

/// What the commands of the current block have said.
#[derive(Default)]
struct Block {
    name: String,
    title: String,
    layout: Layout,
    has_taxa: bool,
    /// The title of the taxa that its trees are of.
    link: Option<String>,
    keys: Lookup,
    values: Lookup,
    translation: Vec<(String, String)>,
}

impl Block {
    fn read_link(&mut self, lexer: &mut Lexer<'_>) -> Result<()> {
        while !matches!(lexer.peek()?, None | Some(b';')) {
            let kind = folded(&lexer.word(b"=;")?);
            lexer.eat(b'=')?;
            let title = folded(&lexer.word(b";")?);
            if kind == "taxa" {
                self.link = Some(title);
            }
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
            if !self.keys.insert(&key, self.translation.len()) {
                return Err(start.error("TRANSLATE has this key twice"));
            }
            self.values.insert(&name, self.translation.len());
            self.translation.push((key, name));
            if !lexer.eat(b',')? && lexer.peek()? != Some(b';') {
                return Err(lexer.error("expected ',' or ';' after an entry of TRANSLATE"));
            }
        }
        Ok(())
    }

    /// What a tip stands for: a key of TRANSLATE, or else a taxon's name, or else its number.
    fn name<'a>(&'a self, tip: &'a str, taxa: Option<&'a Taxa>) -> Option<&'a str> {
        if let Some(entry) = self.keys.get(tip) {
            let name = &self.translation[entry].1;
            return taxa.and_then(|taxa| taxa.named(name).or(taxa.numbered(name))).or(Some(name));
        }
        let is_plain = tip.parse::<usize>().is_err() || self.values.get(tip).is_some();
        let Some(taxa) = taxa else {
            return (is_plain || (self.translation.is_empty() && self.link.is_none()))
                .then_some(tip);
        };
        taxa.named(tip).or(if is_plain { Some(tip) } else { taxa.numbered(tip) })
    }

    /// Whether TRANSLATE gives some number to another taxon than the one in that place.
    fn renumbers(&self, taxa: &Taxa) -> bool {
        let differs = |key: &str, name| taxa.numbered(key).map(folded) != Some(folded(name));
        self.translation
            .iter()
            .any(|(key, name)| key.parse::<usize>().is_ok() && differs(key, name))
    }

    /// Name the tips of a tree, which stands at `start`, by the `candidates` that fit it.
    fn apply(
        &self,
        labelled: &mut Labelled,
        candidates: &[&Taxa],
        start: &Lexer<'_>,
    ) -> Result<()> {
        let tips = labelled.tree.tips();
        let reading = |taxa: Option<&Taxa>| {
            let renumbered = std::cell::LazyCell::new(|| taxa.is_some_and(|x| self.renumbers(x)));
            let name = |&tip: &usize| {
                let label = labelled.labels[tip].as_str();
                let is_sure = |name: &&str| {
                    self.keys.get(label).is_some() || folded(name) == folded(label) || !*renumbered
                };
                self.name(label, taxa).filter(is_sure).map(str::to_owned).ok_or(label)
            };
            tips.iter().map(name).collect::<std::result::Result<Vec<_>, _>>()
        };
        let mut readings: Vec<_> = candidates.iter().map(|&taxa| reading(Some(taxa))).collect();
        if readings.is_empty() {
            readings.push(reading(None));
        }
        readings.sort_by_key(std::result::Result::is_err);
        let names = readings.swap_remove(0).map_err(|tip| {
            start.error(&if candidates.iter().all(|taxa| taxa.counted) {
                format!("tip {tip} has no name in TRANSLATE, TAXLABELS or a DATA block")
            } else {
                format!(
                    "tip {tip} is a taxon's number, but the taxa are not as NTAX and NCHAR \
                     declare; correct those, and quote names that hold spaces"
                )
            })
        })?;
        let agrees =
            |other: &Vec<String>| other.iter().zip(&names).all(|(a, b)| folded(a) == folded(b));
        if !readings.iter().flatten().all(agrees) {
            return Err(start.error(
                "the numbered tips could be of several blocks of taxa; give one a TITLE, and name \
                 it in the TREES block with LINK TAXA = title;",
            ));
        }
        for (tip, name) in tips.into_iter().zip(names) {
            labelled.labels[tip] = name;
        }
        Ok(())
    }
}

/// The blocks of taxa so far.
#[derive(Default)]
struct Known {
    blocks: Vec<Taxa>,
    /// Those before this one had their own trees before later taxa came, as in joined files.
    first_current: usize,
    has_trees: bool,
}

impl Known {
    fn push(&mut self, taxa: Taxa) {
        if std::mem::take(&mut self.has_trees) {
            self.first_current = self.blocks.len();
        }
        self.blocks.push(taxa);
    }

    /// The blocks that a tree may be of.
    fn candidates(&self, link: Option<&String>) -> Vec<&Taxa> {
        let current = self.blocks[self.first_current..].iter();
        let Some(link) = link else { return current.collect() };
        match self.blocks.iter().rfind(|taxa| &taxa.title == link) {
            Some(linked) => vec![linked],
            None => current.filter(|taxa| taxa.title.is_empty()).collect(),
        }
    }
}

pub(super) fn read(mut lexer: Lexer<'_>, trees: &mut Collector<'_>) -> Result<()> {
    let (mut known, mut block) = (Known::default(), Block::default());
    while lexer.peek()?.is_some() {
        match (block.name.as_str(), lexer.bare(b";*")?.to_ascii_lowercase().as_str()) {
            (_, "#nexus") => {
                known = Known::default();
                continue;
            }
            (_, "begin") => {
                // SIMMAP has a name of its own for a block of trees.
                let name = lexer.bare(b";")?.to_ascii_lowercase().replace("smptrees", "trees");
                block = Block { name, ..Block::default() };
            }
            (_, "end" | "endblock") => block = Block::default(),
            // Between blocks there are no commands, but there may be a title.
            ("", word) if !word.is_empty() => continue,
            (_, "title") => {
                block.title = lexer.label(b";")?;
                if let Some(taxa) = known.blocks.last_mut().filter(|_| block.has_taxa) {
                    taxa.title = folded(&block.title);
                }
            }
            ("taxa" | "data" | "characters", "dimensions" | "format") => {
                block.layout.read(&mut lexer)?;
            }
            (_, "taxlabels") => {
                let mut names = Vec::new();
                while !matches!(lexer.peek()?, None | Some(b';')) {
                    if !lexer.eat(b',')? {
                        names.push(lexer.word(b",;")?);
                    }
                }
                known.push(Taxa::new(&block.title, names, block.layout.taxa));
                block.has_taxa = true;
            }
            (name @ ("data" | "characters"), "matrix") => {
                // DATA defines its taxa; CHARACTERS is of earlier ones, in whatever order.
                let defines = name == "data" || block.layout.new_taxa || known.blocks.is_empty();
                if defines && !block.has_taxa {
                    let names = block.layout.row_names(lexer).ok().flatten().unwrap_or_default();
                    known.push(Taxa::new(&block.title, names, block.layout.taxa.or(Some(1))));
                    block.has_taxa = true;
                }
            }
            ("trees", "link") => block.read_link(&mut lexer)?,
            ("trees", "translate") => block.read_translation(&mut lexer)?,
            ("trees", command @ ("tree" | "utree")) => {
                lexer.rooted = (command == "utree").then_some(false);
                lexer.eat(b'*')?;
                let name = lexer.label(b"=;(")?;
                if !lexer.eat(b'=')? {
                    return Err(lexer.error("expected '=' after the tree's name"));
                }
                let start = lexer;
                known.has_trees = true;
                if let Some(labelled) = trees.add(name, &mut lexer)? {
                    block.apply(labelled, &known.candidates(block.link.as_ref()), &start)?;
                }
                continue;
            }
            _ => {}
        }
        lexer.skip_command()?;
    }
    Ok(())
}
