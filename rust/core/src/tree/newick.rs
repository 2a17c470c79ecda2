//! One tree as Newick text.

use std::fmt::Write;

use super::Tree;
use super::lexer::Lexer;
use super::simmap::{self, Segment};
use crate::{Error, Result};

const PUNCTUATION: &[u8] = b"(),:;]";

/// A tree in preorder, with a label for each node; those of ancestors may be empty.
#[derive(Debug, Clone, PartialEq)]
pub struct Labelled {
    pub tree: Tree,
    pub labels: Vec<String>,
    /// Whether its text ended with the semicolon that shows it to be whole.
    pub terminated: bool,
    /// Whether its text marks it as rooted or as unrooted, if either.
    pub rooted: Option<bool>,
    /// The states along the branches, in the order of the text, if it is a map.
    pub segments: Vec<Segment>,
}

fn branch_length(lexer: &mut Lexer<'_>, node: usize, segments: &mut Vec<Segment>) -> Result<f64> {
    let length = if !lexer.eat(b':')? {
        f64::NAN
    } else if lexer.eat(b'{')? {
        simmap::braces(lexer, node, segments)?
    } else {
        let start = *lexer;
        match lexer.number(PUNCTUATION)? {
            Some(length) if !length.is_infinite() => length,
            None if lexer.bare(PUNCTUATION)? == "NA" => f64::NAN,
            _ => {
                return Err(
                    start.error("expected a branch length; a name that holds ':' needs quotes")
                );
            }
        }
    };
    lexer.peek()?;
    if let Some(map) = lexer.take_map().filter(|_| node > 0) {
        simmap::comment(map, node, length, segments)?;
    }
    Ok(length)
}

/// Read the tree whose opening parenthesis comes next.
pub(super) fn parse(lexer: &mut Lexer<'_>) -> Result<Labelled> {
    let (mut parents, mut lengths, mut labels) = (Vec::new(), Vec::<f64>::new(), Vec::new());
    let mut open: Vec<usize> = Vec::new();
    let (mut after_whole_number, mut segments) = (false, Vec::new());
    lexer.peek()?;
    lexer.take_map();
    let rooted = lexer.rooted;
    'nodes: loop {
        let mut node = parents.len();
        parents.push(open.last().copied().unwrap_or(0));
        lengths.push(f64::NAN);
        labels.push(String::new());
        if lexer.eat(b'(')? {
            open.push(node);
            continue;
        }
        let start = *lexer;
        if node == 0 {
            return Err(start.error("expected the '(' that opens a tree"));
        }
        labels[node] = lexer.label(PUNCTUATION)?;
        lengths[node] = branch_length(lexer, node, &mut segments)?;
        if labels[node].is_empty() && lexer.peek()?.is_some() {
            return Err(start.error("a tip has no name; name it, or remove the spare comma"));
        }
        let is_digits = labels[node].starts_with(|c: char| c.is_ascii_digit())
            && labels[node].parse::<f64>().is_ok();
        if after_whole_number && is_digits && lengths[node].is_nan() {
            let problem = "branch lengths seem to have decimal commas; write them with points";
            return Err(start.error(problem));
        }
        while let Some(&ancestor) = open.last() {
            after_whole_number = lengths[node].fract() == 0.0;
            if lexer.eat(b',')? {
                continue 'nodes;
            }
            if !lexer.eat(b')')? {
                return Err(match lexer.peek()? {
                    None | Some(b';') => {
                        lexer.error(&format!("the tree ends with {} '(' not closed", open.len()))
                    }
                    _ => lexer.error("expected ',' or ')'; a name with punctuation needs quotes"),
                });
            }
            node = ancestor;
            open.pop();
            labels[node] = lexer.label(PUNCTUATION)?;
            lengths[node] = branch_length(lexer, node, &mut segments)?;
        }
        break;
    }
    let terminated = lexer.eat(b';')?;
    if !terminated && lexer.peek()?.is_some() {
        return Err(lexer.error("expected ';', since every '(' has been closed"));
    }
    segments.retain(|segment| segment.node > 0);
    Ok(Labelled { tree: Tree::new(parents, lengths)?, labels, terminated, rooted, segments })
}

fn write_label(text: &mut String, label: &str) {
    if label.contains(|c: char| c.is_whitespace() || "()[]{},:;='\"\\".contains(c)) {
        *text += &format!("'{}'", label.replace('\'', "''"));
    } else {
        *text += label;
    }
}

/// Newick text that reads back to the same labels and the same bits. With `segments`, in the order
/// of their nodes and from parent to child, it is SIMMAP 1.0.
///
/// # Errors
/// There is not one label for each node.
pub fn write_newick(
    tree: &Tree,
    labels: &[impl AsRef<str>],
    segments: &[Segment],
) -> Result<String> {
    if labels.len() != tree.nodes() {
        return Err(Error::Input("a tree needs one label for each node".into()));
    }
    let finish = |text: &mut String, node: usize| {
        write_label(text, labels[node].as_ref());
        let [first, end] = [node, node + 1].map(|x| segments.partition_point(|s| s.node < x));
        for (place, segment) in segments[first..end].iter().rev().enumerate() {
            *text += if place == 0 { ":{" } else { ":" };
            write_label(text, &segment.state);
            let _ = write!(text, ",{:?}", segment.length);
        }
        let length = tree.lengths[node];
        if first < end {
            text.push('}');
        } else if !length.is_nan() {
            let _ = write!(text, ":{length:?}");
        }
    };
    let mut unwritten = tree.child_counts();
    let mut text = String::new();
    for mut node in tree.preorder() {
        if unwritten[node] > 0 {
            text.push('(');
            continue;
        }
        finish(&mut text, node);
        while node > 0 {
            node = tree.parents[node];
            unwritten[node] -= 1;
            if unwritten[node] > 0 {
                text.push(',');
                break;
            }
            text.push(')');
            finish(&mut text, node);
        }
    }
    Ok(text + ";")
}
