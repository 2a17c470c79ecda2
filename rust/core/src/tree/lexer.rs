//! The words, punctuation and comments that Newick and NEXUS share.

use crate::{Error, Result};

/// A place in a text. It only ever stops at ASCII bytes, which are character boundaries.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lexer<'a> {
    text: &'a str,
    at: usize,
    /// What the last `[&R]` or `[&U]` said, until a tree takes it.
    pub rooted: Option<bool>,
    /// Where the states of the last `[&map={` start, until a branch takes them.
    map: Option<usize>,
}

pub(super) fn is_line_end(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}

/// Once inlined beside a constant list, this is a single test of a bit; `contains` is a call.
#[inline(always)]
#[expect(clippy::manual_contains)]
fn is_among(byte: u8, stops: &[u8]) -> bool {
    stops.iter().any(|&stop| stop == byte)
}

#[inline(always)]
fn ends_word(byte: u8, stops: &[u8]) -> bool {
    byte.is_ascii_whitespace() || byte == b'[' || is_among(byte, stops)
}

/// The place of the brace in a comment that starts as `[&map={`.
fn map_brace(comment: &[u8]) -> Option<usize> {
    let mut signs = comment.iter().enumerate().filter(|(_, byte)| !byte.is_ascii_whitespace());
    let mut next = |sign: &u8| signs.next().filter(|(_, byte)| byte.eq_ignore_ascii_case(sign));
    b"[&map={".iter().try_fold(0, |_, sign| next(sign).map(|(place, _)| place))
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0, rooted: None, map: None }
    }

    /// The inside of the map that was last passed as a comment.
    pub fn take_map(&mut self) -> Option<Self> {
        self.map.take().map(|at| Self { at, ..*self })
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// An error that says where this place is, and shows what stands there.
    pub fn error(&self, problem: &str) -> Error {
        let before = &self.text[..self.at];
        let line = before.matches(['\n', '\r']).count() - before.matches("\r\n").count() + 1;
        let column = before.rsplit(['\n', '\r']).next().map_or(0, |s| s.chars().count()) + 1;
        let ahead: String = self.rest().chars().take_while(|c| !c.is_control()).take(20).collect();
        let at = if ahead.is_empty() { String::new() } else { format!(", at {ahead:?}") };
        Error::Input(format!("line {line}, column {column}{at}: {problem}"))
    }

    #[inline(always)]
    pub fn take_until(&mut self, stop: impl Fn(u8) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.bytes().position(stop).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    fn skip_comment(&mut self) -> Result<()> {
        let mut depth = 0usize;
        let bytes = self.rest().as_bytes();
        for place in memchr::memchr2_iter(b'[', b']', bytes) {
            depth = if bytes[place] == b'[' { depth + 1 } else { depth - 1 };
            if depth == 0 {
                if let [b'&', mark @ (b'R' | b'r' | b'U' | b'u')] = bytes[1..place].trim_ascii() {
                    self.rooted = Some(mark.eq_ignore_ascii_case(&b'R'));
                }
                if let Some(brace) = map_brace(&bytes[..place]) {
                    self.map = Some(self.at + brace + 1);
                }
                self.at += place + 1;
                return Ok(());
            }
        }
        Err(self.error("this comment is never closed; add its ']'"))
    }

    /// Move past white space and comments, and show the next byte.
    #[inline]
    pub fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            match self.byte() {
                Some(b'[') => self.skip_comment()?,
                Some(byte) if byte.is_ascii_whitespace() => self.at += 1,
                next => return Ok(next),
            }
        }
    }

    /// Move past `punctuation` if that comes next.
    #[inline]
    pub fn eat(&mut self, punctuation: u8) -> Result<bool> {
        let found = self.peek()? == Some(punctuation);
        self.at += usize::from(found);
        Ok(found)
    }

    fn quoted(&mut self) -> Result<Option<String>> {
        let Some(quote @ (b'\'' | b'"')) = self.peek()? else { return Ok(None) };
        let (start, mut text) = (*self, String::new());
        loop {
            self.at += 1;
            text += self.take_until(|byte| byte == quote);
            if self.byte().is_none() {
                return Err(start.error("this quotation is never closed"));
            }
            self.at += 1;
            if self.byte() != Some(quote) {
                return Ok(Some(text));
            }
            text.push(char::from(quote));
        }
    }

    /// The text up to white space or one of `stops`.
    #[inline(always)]
    pub fn bare(&mut self, stops: &[u8]) -> Result<&'a str> {
        self.peek()?;
        Ok(self.take_until(|byte| ends_word(byte, stops)))
    }

    /// A quotation, or else the text up to white space or one of `stops`.
    pub fn word(&mut self, stops: &[u8]) -> Result<String> {
        self.quoted()?.map_or_else(|| self.bare(stops).map(str::to_owned), Ok)
    }

    /// A quotation, or else the text up to the line's end or one of `stops`, less its comments.
    #[inline(always)]
    pub fn label(&mut self, stops: &[u8]) -> Result<String> {
        let mut text = match self.quoted()? {
            Some(quoted) => quoted,
            None => {
                let stop = |byte| is_line_end(byte) || byte == b'[' || is_among(byte, stops);
                let mut text = self.take_until(stop).to_owned();
                while self.byte() == Some(b'[') {
                    self.skip_comment()?;
                    text += self.take_until(stop);
                }
                text
            }
        };
        if text.trim().len() < text.len() {
            text = text.trim().to_owned();
        }
        Ok(text)
    }

    /// The number that comes next, if white space, a comment or one of `stops` directly follows it.
    #[inline(always)]
    pub fn number(&mut self, stops: &[u8]) -> Result<Option<f64>> {
        self.peek()?;
        let rest = self.rest().as_bytes();
        let ends =
            |&(_, length): &(f64, usize)| rest.get(length).is_none_or(|&b| ends_word(b, stops));
        let found = fast_float2::parse_partial(rest).ok().filter(ends);
        self.at += found.map_or(0, |(_, length)| length);
        Ok(found.map(|(number, _)| number))
    }

    /// Move past the next semicolon that is in no comment or quotation.
    pub fn skip_command(&mut self) -> Result<()> {
        const PUNCTUATION: &[u8] = b";(),=";
        while let Some(next) = self.peek()? {
            if PUNCTUATION.contains(&next) {
                self.at += 1;
            } else if self.quoted()?.is_none() {
                self.bare(PUNCTUATION)?;
            }
            if next == b';' {
                break;
            }
        }
        Ok(())
    }
}
