use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use super::RStream;
use crate::runtime::Control;
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Generator {
    /// ChaCha8, with one stream for each draw.
    Native,
    /// R's single stream, which reproduces published P and Z values.
    R,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    Permute,
    Bootstrap,
    /// Each row stays in place and takes a random sign.
    FlipRows,
    /// The rows of a block take one random sign together.
    FlipBlocks,
}

/// An endless, numbered series of rearrangements of the rows.
#[derive(Debug, Clone)]
pub struct Schedule {
    blocks: Vec<Vec<u32>>,
    rows: usize,
    seed: u64,
    generator: Generator,
    scheme: Scheme,
    /// R's stream where earlier ranges ended, so that a run in pieces reads through it only once.
    bookmarks: Arc<Mutex<BTreeMap<usize, RStream>>>,
}

/// One rearrangement: row `i` of the new data is row `rows[i]` of the original, negated
/// if `flipped[i]`. That list is empty unless the schedule flips signs.
#[derive(Debug, Clone)]
pub struct Draw {
    pub number: usize,
    pub rows: Vec<u32>,
    pub flipped: Vec<bool>,
    seed: u64,
}

/// The random numbers of one draw, which depend on the seed and its number alone.
pub(crate) fn stream(seed: u64, number: usize) -> ChaCha8Rng {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    rng.set_stream(number as u64);
    rng
}

impl Draw {
    /// Random numbers of this draw's own, for a null that is simulated.
    pub fn rng(&self) -> ChaCha8Rng {
        stream(self.seed, !self.number)
    }
}

/// Lemire's unbiased method, written out so that no upgrade of a library can change a P value.
pub(crate) fn below(rng: &mut ChaCha8Rng, bound: u32) -> u32 {
    loop {
        let product = u64::from(rng.next_u32()) * u64::from(bound);
        let low = product as u32;
        if low >= bound || low >= bound.wrapping_neg() % bound {
            return (product >> 32) as u32;
        }
    }
}

pub(crate) fn shuffle<T>(rng: &mut ChaCha8Rng, items: &mut [T]) {
    for last in 1..items.len() {
        items.swap(last, below(rng, last as u32 + 1) as usize);
    }
}

impl Schedule {
    /// Rows are exchanged within each of `blocks`. The draws follow the order in which the blocks
    /// list them, so listing rows by id makes their order in the data irrelevant.
    ///
    /// # Errors
    /// The blocks do not list each row once, or R's generator is asked to flip signs.
    pub fn new(
        blocks: Vec<Vec<u32>>,
        seed: u64,
        generator: Generator,
        scheme: Scheme,
    ) -> Result<Self> {
        let rows = blocks.iter().map(Vec::len).sum();
        let mut unseen = vec![true; rows];
        let mut first_sight = |&row: &u32| unseen.get_mut(row as usize).is_some_and(std::mem::take);
        if !blocks.iter().flatten().all(&mut first_sight) {
            return Err(Error::Input("the blocks must list each row exactly once".into()));
        }
        let schedule = Self { blocks, rows, seed, generator, scheme, bookmarks: Arc::default() };
        if schedule.flips() && generator == Generator::R {
            return Err(Error::Input("R's generator draws no sign flips".into()));
        }
        Ok(schedule)
    }

    /// Unrestricted permutations of `rows` rows.
    pub fn free(rows: u32, seed: u64) -> Self {
        let (blocks, rows) = (vec![(0..rows).collect()], rows as usize);
        let (generator, scheme) = (Generator::Native, Scheme::Permute);
        Self { blocks, rows, seed, generator, scheme, bookmarks: Arc::default() }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// Whether the rows stay in place and change sign.
    pub fn flips(&self) -> bool {
        matches!(self.scheme, Scheme::FlipRows | Scheme::FlipBlocks)
    }

    pub(super) fn blank_draw(&self) -> Draw {
        let flipped = vec![false; if self.flips() { self.rows } else { 0 }];
        Draw { number: 0, rows: (0..self.rows as u32).collect(), flipped, seed: self.seed }
    }

    /// The stream that draws must be taken from in turn, if the generator has only one, as it
    /// stands before draw `first`.
    pub(super) fn shared_stream(&self, first: usize, control: &Control) -> Result<Option<RStream>> {
        if self.generator != Generator::R {
            return Ok(None);
        }
        let bookmarks = self.bookmarks.lock().unwrap_or_else(PoisonError::into_inner);
        let (reached, mut stream) = match bookmarks.range(..=first).next_back() {
            Some((&reached, stream)) => (reached, stream.clone()),
            None => (0, RStream::new(self.seed as u32)),
        };
        drop(bookmarks);
        let (mut skipped, mut pool) = (self.blank_draw(), Vec::new());
        for number in reached..first {
            control.check()?;
            skipped.number = number;
            self.fill(&mut skipped, Some(&mut stream), &mut pool);
        }
        Ok(Some(stream))
    }

    /// Remember the shared stream as it stands before draw `next`.
    pub(super) fn bookmark(&self, next: usize, stream: RStream) {
        self.bookmarks.lock().unwrap_or_else(PoisonError::into_inner).insert(next, stream);
    }

    pub(super) fn fill(&self, draw: &mut Draw, shared: Option<&mut RStream>, pool: &mut Vec<u32>) {
        match (draw.number, shared) {
            (0, _) if self.flips() => draw.flipped.fill(false),
            (number, _) if self.flips() => self.flip(stream(self.seed, number), &mut draw.flipped),
            (0, _) => draw.rows.iter_mut().zip(0..).for_each(|(row, own)| *row = own),
            (_, Some(stream)) => self.rearrange(|bound| stream.below(bound), &mut draw.rows, pool),
            (number, None) => {
                let mut rng = stream(self.seed, number);
                self.rearrange(|bound| below(&mut rng, bound), &mut draw.rows, pool);
            }
        }
    }

    fn flip(&self, mut rng: ChaCha8Rng, flipped: &mut [bool]) {
        let mut set = |rows: &[u32], bits: u64, step: u32| {
            (0..)
                .zip(rows)
                .for_each(|(i, &row)| flipped[row as usize] = bits >> (i * step) & 1 == 1);
        };
        for block in &self.blocks {
            match self.scheme {
                Scheme::FlipBlocks => set(block, rng.next_u32().into(), 0),
                _ => block.chunks(64).for_each(|rows| set(rows, rng.next_u64(), 1)),
            }
        }
    }

    fn rearrange(&self, mut below: impl FnMut(u32) -> u32, rows: &mut [u32], pool: &mut Vec<u32>) {
        for block in &self.blocks {
            pool.clone_from(block);
            for &row in block {
                let chosen = below(pool.len() as u32) as usize;
                rows[row as usize] = match self.scheme {
                    Scheme::Bootstrap => pool[chosen],
                    _ => pool.swap_remove(chosen),
                };
            }
        }
    }
}
