//! A column of text, and which of its values repeat.

use std::array::from_fn;
use std::hash::{BuildHasher, RandomState};

use super::cells::{content, is_bare};

/// Strings end to end, as Apache Arrow keeps them.
#[derive(Debug)]
pub struct Texts {
    pub bytes: Vec<u8>,
    /// Where each string starts, and then where the last ends.
    pub offsets: Vec<i64>,
}

/// Text up to this length is copied and hashed in one step, whatever its length.
const SHORT: usize = 32;
const FEW: usize = 8000;

/// The start of some text, with zeros after its first `length` bytes.
#[inline(always)]
fn padded(text: &[u8], length: usize) -> [u64; 4] {
    const MASKS: [[u8; SHORT]; 2] = [[255; SHORT], [0; SHORT]];
    let mask = MASKS.as_flattened()[SHORT - length.min(SHORT)..][..SHORT].as_chunks().0;
    let bytes = text[..SHORT].as_chunks().0;
    let word = |i: usize| u64::from_le_bytes(bytes[i]) & u64::from_le_bytes(mask[i]);
    [word(0), word(1), word(2), word(3)]
}

/// A hash of a few cycles. The seeds keep a file from forcing collisions.
#[inline(always)]
fn hash(words: [u64; 4], seeds: &[u64; 4]) -> u64 {
    let mix = |a: u64, b: u64| {
        let product = u128::from(a) * u128::from(b);
        product as u64 ^ (product >> 64) as u64
    };
    mix(
        mix(words[0] ^ seeds[0], words[1] ^ seeds[1]),
        mix(words[2] ^ seeds[2], words[3] ^ seeds[3]),
    )
}

impl Texts {
    pub(super) fn with_capacity(count: usize, bytes: usize) -> Self {
        let mut offsets = Vec::with_capacity(count + 1);
        offsets.push(0);
        Self { bytes: Vec::with_capacity(bytes + SHORT), offsets }
    }

    /// Add what some cells hold. Each comes as the text from its start on, and its length.
    #[inline(always)]
    pub(super) fn extend<'a>(&mut self, cells: impl Iterator<Item = (&'a [u8], usize)> + Clone) {
        let mut end = self.bytes.len();
        self.bytes.resize(end + cells.clone().map(|(_, length)| length).sum::<usize>() + SHORT, 0);
        let bytes = &mut self.bytes[..];
        self.offsets.extend(cells.map(move |(text, length)| {
            end += match text.first_chunk::<SHORT>() {
                Some(start) if length <= SHORT && is_bare(&start[..length]) => {
                    bytes[end..][..SHORT].copy_from_slice(start);
                    length
                }
                _ => {
                    let cell = content(&text[..length]);
                    bytes[end..][..cell.len()].copy_from_slice(&cell);
                    cell.len()
                }
            };
            end as i64
        }));
        self.bytes.truncate(self.offsets[self.offsets.len() - 1] as usize);
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> &[u8] {
        &self.bytes[self.offsets[row] as usize..self.offsets[row + 1] as usize]
    }

    /// Add ASCII `text` in lower case, with single spaces and no closing full stop.
    fn push_loosely(&mut self, mut text: &[u8]) {
        while let [rest @ .., b'.'] = text {
            text = rest;
        }
        let (text, start) = (text.trim_ascii(), self.bytes.len());
        let pairs = text.iter().zip(text.iter().skip(1));
        if pairs.fold(false, |odd, (&a, &b)| odd | (a < b' ') | ((a == b' ') & (b == b' '))) {
            let words = text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            self.bytes.extend(words.collect::<Vec<_>>().join(&b' '));
        } else {
            self.bytes.extend_from_slice(text);
        }
        self.bytes[start..].make_ascii_lowercase();
        self.offsets.push(self.bytes.len() as i64);
    }

    /// For each row, the first that holds the same text.
    fn firsts(&mut self) -> Vec<u32> {
        let count = self.offsets.len() - 1;
        // Ids often come in rising order, which shows that none repeats.
        let key = |row: usize| (self.get(row).len(), self.get(row));
        if (1..count).all(|row| key(row - 1) < key(row)) {
            return (0..count as u32).collect();
        }
        let end = self.bytes.len();
        self.bytes.extend([0; SHORT]);
        let (bytes, offsets, random) = (&self.bytes[..], &self.offsets[..], RandomState::new());
        let seeds = from_fn(|i| random.hash_one(i));
        // With all hashes at hand, the processor can fetch several slots at once.
        let keys = offsets.windows(2).map(|ends| {
            let (text, length) = (&bytes[ends[0] as usize..], (ends[1] - ends[0]) as usize);
            let mut key = hash(padded(text, length), &seeds);
            for done in (1..length.div_ceil(SHORT)).map(|part| part * SHORT) {
                let [a, b, c, d] = padded(&text[done..], length - done);
                key = hash([a ^ key, b, c, d], &seeds);
            }
            key as u32
        });
        let keys: Vec<u32> = keys.collect();
        // Most columns have few values, and a small table stays in the cache.
        let few = self.look_up(&keys, count.min(FEW));
        let firsts = few.or_else(|| self.look_up(&keys, count)).unwrap_or_default();
        self.bytes.truncate(end);
        firsts
    }

    /// Whether two rows hold the same text. The bytes must run on for [`SHORT`] after the last.
    #[inline(always)]
    fn same(&self, one: usize, other: usize) -> bool {
        let (a, b) = (self.get(one), self.get(other));
        let words = |row: usize| padded(&self.bytes[self.offsets[row] as usize..], a.len());
        let equal = |x: [u64; 4], y: [u64; 4]| (0..4).fold(0, |all, i| all | (x[i] ^ y[i])) == 0;
        a.len() == b.len()
            && if a.len() <= SHORT { equal(words(one), words(other)) } else { a == b }
    }

    /// [`Self::firsts`] from the hashes, unless there are more than `most` values.
    fn look_up(&self, keys: &[u32], mut most: usize) -> Option<Vec<u32>> {
        // A slot holds a row plus one in the bits of `rows`, and more of its hash in the others.
        let mut slots = vec![0u32; (2 * most + 1).next_power_of_two()];
        let (last, rows) = (slots.len() - 1, ((keys.len() + 1).next_power_of_two() - 1) as u32);
        let mut firsts = Vec::with_capacity(keys.len());
        for (row, &key) in keys.iter().enumerate() {
            let (mut at, tag) = (key as usize & last, key & !rows);
            firsts.push(loop {
                let slot = &mut slots[at];
                if *slot == 0 {
                    (*slot, most) = (tag | (row as u32 + 1), most.checked_sub(1)?);
                    break row as u32;
                }
                let other = (*slot & rows) - 1;
                if *slot & !rows == tag && self.same(other as usize, row) {
                    break other;
                }
                at = (at + 1) & last;
            });
        }
        Some(firsts)
    }
}

/// A column's text, and the few of its values that need a closer look.
#[derive(Debug)]
pub struct TextColumn {
    pub texts: Texts,
    /// For each row, the first that holds the same text.
    pub firsts: Vec<u32>,
    pub distinct: usize,
    /// The first row and the count of each value that is not plain ASCII, is a number, has up to
    /// two bytes, is `watched` or has such a first or last word, or is spelt nearly as another.
    pub notable: Vec<(usize, u32)>,
}

/// Words to look out for, in any letter case.
pub(super) struct Watched<'a> {
    words: &'a [String],
    /// By first byte in lower case, a bit for each length that a word has.
    lengths: [u64; 256],
}

impl<'a> Watched<'a> {
    pub fn new(words: &'a [String]) -> Self {
        let mut lengths = [0; 256];
        for word in words.iter().filter(|word| !word.is_empty()) {
            lengths[word.as_bytes()[0].to_ascii_lowercase() as usize] |= 1 << (word.len() % 64);
        }
        Self { words, lengths }
    }

    #[inline]
    fn has(&self, text: &[u8]) -> bool {
        let lengths = text.first().map_or(0, |x| self.lengths[x.to_ascii_lowercase() as usize]);
        lengths >> (text.len() % 64) & 1 == 1
            && self.words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()))
    }

    #[inline]
    fn occur_in(&self, text: &[u8]) -> bool {
        let is_letter = |byte: &&u8| byte.is_ascii_alphabetic();
        let (first, rest) = text.split_at(text.iter().take_while(is_letter).count());
        // As in `North total:` and `North total (n = 4)`.
        let rest = match rest {
            [.., b')'] => rest.split(|&x| x == b'(').next().unwrap_or(rest).trim_ascii_end(),
            _ => rest.strip_suffix(b":").unwrap_or(rest),
        };
        let last = &rest[rest.len() - rest.iter().rev().take_while(is_letter).count()..];
        let parted = !rest.first().is_some_and(u8::is_ascii_digit);
        self.has(text) || (parted && self.has(first)) || (last.len() > 1 && self.has(last))
    }
}

fn is_notable(text: &[u8], watched: &Watched<'_>) -> bool {
    let is_number = || {
        let digits = text.strip_prefix(b"-").unwrap_or(text);
        let mut others = digits.iter().filter(|byte| !byte.is_ascii_digit());
        matches!(others.next(), None | Some(b'.' | b',')) && others.next().is_none()
    };
    matches!(text, [] | [_] | [_, _] | [..=b' ' | b'\'' | b'=', ..] | [.., ..=b' '])
        || is_number()
        || watched.occur_in(text)
}

impl TextColumn {
    pub(super) fn new(mut texts: Texts, watched: &Watched<'_>) -> Self {
        let firsts = texts.firsts();
        let mut counts = vec![0; firsts.len()];
        firsts.iter().for_each(|&first| counts[first as usize] += 1);
        let levels = || (0..firsts.len()).filter(|&row| counts[row] > 0);
        let distinct = levels().count();
        let ascii = texts.bytes.is_ascii();
        let mut twins = vec![false; distinct];
        if distinct < firsts.len() {
            let mut loose = Texts::with_capacity(distinct, 0);
            levels().for_each(|row| loose.push_loosely(texts.get(row)));
            for (level, first) in loose.firsts().into_iter().enumerate() {
                if first as usize != level {
                    (twins[level], twins[first as usize]) = (true, true);
                }
            }
        }
        let notable = levels().zip(twins).filter_map(|(row, twin)| {
            let text = texts.get(row);
            let notable = twin || !(ascii || text.is_ascii()) || is_notable(text, watched);
            notable.then(|| (row, counts[row]))
        });
        Self { notable: notable.collect(), texts, firsts, distinct }
    }
}
