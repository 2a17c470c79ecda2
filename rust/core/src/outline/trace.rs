//! The outer boundaries of the objects in an image, by marching squares.

use super::pixels::smoothed;
use crate::runtime::Control;
use crate::{Error, Result};

/// Crossings of an edge along the rows, beyond which an image is noise or texture.
const MOST_CROSSINGS: usize = 4_000_000;
/// (row, column) steps, anticlockwise from the left.
const SIDES: [[isize; 2]; 4] = [[0, -1], [1, 0], [0, 1], [-1, 0]];

/// Calls `visit` with the position and tone of the first pixel of each run of one tone.
///
/// Uniform stretches are skipped 64 pixels at a time, and then a word at a time.
#[inline(always)]
fn for_each_run(pixels: &[u8], mut visit: impl FnMut(usize, u8)) {
    let Some(&(mut tone)) = pixels.first() else { return };
    visit(0, tone);
    let mut scan = |start: usize, part: &[u8], tone: &mut u8| {
        for (at, &own) in part.iter().enumerate() {
            if own != std::mem::replace(tone, own) {
                visit(start + at, own);
            }
        }
    };
    let (blocks, rest) = pixels.as_chunks::<64>();
    for (i, block) in blocks.iter().enumerate() {
        if block.iter().fold(0, |differ, &x| differ | (x ^ tone)) != 0 {
            for (j, word) in block.as_chunks::<8>().0.iter().enumerate() {
                if *word != [tone; 8] {
                    scan(64 * i + 8 * j, word, &mut tone);
                }
            }
        }
    }
    scan(64 * blocks.len(), rest, &mut tone);
}

/// The number of pixels of each tone.
pub fn tone_counts(pixels: &[u8]) -> [usize; 256] {
    let (mut counts, mut last) = ([0; 256], (0, 0));
    for_each_run(pixels, |at, tone| {
        counts[usize::from(last.1)] += at - last.0;
        last = (at, tone);
    });
    counts[usize::from(last.1)] += pixels.len() - last.0;
    counts
}

/// An image, row by row from the top, and what counts as an object in it.
#[derive(Debug, Clone, Copy)]
pub struct Silhouette<'a> {
    pub pixels: &'a [u8],
    pub width: usize,
    /// The tone of an edge.
    pub level: f64,
    /// Whether objects are darker than `level`, and not lighter.
    pub dark: bool,
    /// Whether an object's pixels that touch only at a corner are connected.
    pub diagonals: bool,
}

/// One object, with whatever it encloses.
#[derive(Debug, Clone)]
pub struct Traced {
    /// Anticlockwise. x is the column, and y the row counted from the bottom, of pixels' centres.
    pub points: Vec<[f64; 2]>,
    /// The pixels inside the outline, and those of them that are background.
    pub area: usize,
    pub holes: usize,
    /// The length, in pixels, over which the outline follows the border of the image.
    pub border: usize,
}

/// Where each row passes between background and object. Crossing x lies left of pixel x.
struct Crossings {
    columns: Vec<u32>,
    /// Row r has the crossings `rows[r]..rows[r + 1]`.
    rows: Vec<usize>,
    /// The object, counted from 1, on whose outer boundary each crossing lies; or 0.
    owners: Vec<u32>,
}

impl Silhouette<'_> {
    fn height(&self) -> usize {
        self.pixels.len() / self.width
    }

    #[inline(always)]
    fn is_object(&self, tone: u8) -> bool {
        (f64::from(tone) > self.level) != self.dark
    }

    #[inline(always)]
    fn tone(&self, [row, column]: [isize; 2]) -> Option<u8> {
        let at = (row as usize).checked_mul(self.width)?.checked_add(column as usize)?;
        self.pixels.get(at).copied().filter(|_| (column as usize) < self.width)
    }

    fn crossings(&self, control: &Control) -> Result<Crossings> {
        let (mut columns, mut rows) = (Vec::new(), vec![0]);
        for row in self.pixels.chunks_exact(self.width) {
            control.check()?;
            let mut inside = false;
            for_each_run(row, |at, tone| {
                if self.is_object(tone) != inside {
                    inside = !inside;
                    columns.push(at as u32);
                }
            });
            columns.extend(inside.then_some(self.width as u32));
            rows.push(columns.len());
            if columns.len() > MOST_CROSSINGS {
                return Err(Error::Input(
                    "the image is noise or texture, and no silhouette; make a mask of it first"
                        .into(),
                ));
            }
        }
        Ok(Crossings { owners: vec![0; columns.len()], columns, rows })
    }

    /// Walk round an object from the left side of the pixel `start`, and claim its crossings.
    fn follow(&self, start: [isize; 2], owner: u32, crossings: &mut Crossings) -> Traced {
        let step = |at: [isize; 2], side: usize| [at[0] + SIDES[side][0], at[1] + SIDES[side][1]];
        let inside = |at| self.tone(at).is_some_and(|tone| self.is_object(tone));
        let top = (self.height() - 1) as f64;
        let mut traced = Traced { points: Vec::new(), area: 0, holes: 0, border: 0 };
        let (mut at, mut side) = (start, 0);
        loop {
            let share = match (self.tone(at), self.tone(step(at, side))) {
                (Some(own), Some(other)) => {
                    (f64::from(own) - self.level) / (f64::from(own) - f64::from(other))
                }
                _ => {
                    traced.border += 1;
                    0.5
                }
            };
            let [row, column] = [0, 1].map(|i| at[i] as f64 + share * SIDES[side][i] as f64);
            traced.points.push([column, top - row]);
            if side % 2 == 0 {
                let (first, end) =
                    (crossings.rows[at[0] as usize], crossings.rows[at[0] as usize + 1]);
                let column = at[1] as u32 + side as u32 / 2;
                let found = crossings.columns[first..end].partition_point(|&x| x < column);
                crossings.owners[first + found] = owner;
            }
            let ahead = step(at, (side + 1) % 4);
            let corner = step(ahead, side);
            (at, side) = match (inside(ahead), inside(corner)) {
                (joined, true) if joined || self.diagonals => (corner, (side + 3) % 4),
                (true, _) => (ahead, side),
                _ => (at, (side + 1) % 4),
            };
            if (at, side) == (start, 0) {
                return traced;
            }
        }
    }

    /// The objects that no other encloses, in the order in which the rows meet them.
    ///
    /// An edge is interpolated between two pixels' tones, and closed along the border. `smooth`
    /// evens out the noise in such edges.
    ///
    /// # Errors
    /// The pixels do not fill their rows, or hold millions of edges.
    pub fn trace(&self, smooth: bool, control: &Control) -> Result<Vec<Traced>> {
        if self.pixels.is_empty()
            || !self.pixels.len().is_multiple_of(self.width)
            || u32::try_from(self.width).is_err()
        {
            return Err(Error::Input("an image needs whole rows of pixels".into()));
        }
        let mut crossings = self.crossings(control)?;
        let mut objects: Vec<Traced> = Vec::new();
        for row in 0..self.height() {
            control.check()?;
            let (first, mut within) = (crossings.rows[row], None::<usize>);
            for i in first..crossings.rows[row + 1] {
                let (column, enters) = (crossings.columns[i], (i - first) % 2 == 0);
                if let Some(object) = within {
                    let run = (column - crossings.columns[i - 1]) as usize;
                    objects[object].area += run;
                    objects[object].holes += if enters { run } else { 0 };
                } else if crossings.owners[i] == 0 {
                    let (start, owner) = ([row as isize, column as isize], objects.len() + 1);
                    objects.push(self.follow(start, owner as u32, &mut crossings));
                }
                if let Some(object) = (crossings.owners[i] as usize).checked_sub(1) {
                    within = enters.then_some(object);
                }
            }
        }
        if smooth {
            objects.iter_mut().for_each(|object| object.points = smoothed(&object.points));
        }
        Ok(objects)
    }
}
