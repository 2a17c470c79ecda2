//! Cell sums that read the stored rows one tile after another, whatever the draw.
//!
//! A batch of draws can then share each tile while it is in cache. If the rows of a tile are read
//! in order too, a sum can stop where those of a triangular matrix turn to zeros.

use super::cells::{ByRow, members};
use super::kernel::{Block, MAX_OUTPUTS, Product};
use super::operator::{Inputs, Operator, block_height, negated_if};
use super::panels::Rows;
use crate::linalg::aligned::Aligned;
use crate::resample::Draw;

/// So many rows of a panel fit in the second cache, beside the sums.
const TILE: usize = 512;
/// With fewer tiles, a whole panel stays near enough.
const FEWEST_TILES: usize = 5;
/// A tile should hold at least this many rows of each cell, or starting the sums costs more.
const SHORTEST_RUN: usize = 16;

/// The room for a tile's inputs. At a power of two, all tiles would compete for the same cache sets.
const DEALT: usize = TILE + 20;

pub(super) struct Sweep {
    design: ByRow,
    /// The row of the data that is stored in each place.
    order: Vec<u32>,
    tile: usize,
    /// Each cell's rows and their weights, if the order within a tile is free.
    members: Vec<(Vec<u32>, Vec<f64>)>,
}

/// For each row of the data, the row of the design that a draw moves it to.
pub(super) fn destinations(draw: &Draw, found: &mut Vec<u32>) {
    found.resize(draw.rows.len(), 0);
    draw.rows.iter().zip(0..).for_each(|(&row, place)| found[row as usize] = place);
}

/// Append a cell's permuted rows and their weights, where those of their tiles end.
fn deal<const HEIGHT: usize>(
    (places, own): &(Vec<u32>, Vec<f64>),
    drawn: &[u32],
    ends: &mut [(usize, usize)],
    inputs: &mut Inputs,
) {
    let (rows, weights) = (&mut inputs.rows[..], &mut inputs.weights[..]);
    for (&place, own) in places.iter().zip(own.as_chunks::<HEIGHT>().0) {
        let row = drawn[place as usize];
        let end = &mut ends[row as usize / TILE];
        let (input, weight) = std::mem::replace(end, (end.0 + 1, end.1 + HEIGHT));
        rows[input] = row;
        weights[weight..weight + HEIGHT].copy_from_slice(own);
    }
}

impl Sweep {
    /// For an operator that has each row in one cell at most, and data that are stored in `order`.
    pub fn new(operator: &Operator, order: Vec<u32>) -> Self {
        let design = ByRow::of(operator, order.len());
        Self { tile: TILE.max(SHORTEST_RUN * design.cells.len()), design, order, members: vec![] }
    }

    /// For permutations of data that are stored as they came, if tiles pay. These are prepared by
    /// [`Sweep::dealt_inputs`].
    pub fn if_long(operator: &Operator, rows: usize) -> Option<Self> {
        let mut sweep = Self::new(operator, (0..rows as u32).collect());
        let ByRow { cells, cell_of, weights, depth } = &sweep.design;
        if rows < FEWEST_TILES * TILE || sweep.tile > TILE || *depth > MAX_OUTPUTS {
            return None;
        }
        for own in members(rows, |row| cell_of[row]) {
            let height = cells[cell_of[own[0]] as usize].len();
            let weights = own.iter().flat_map(|&row| &weights[row * depth..][..height]);
            let rows = own.iter().map(|&row| row as u32);
            sweep
                .members
                .extend((height > 0).then(|| (rows.collect(), weights.copied().collect())));
        }
        Some(sweep)
    }

    pub fn deals(&self) -> bool {
        !self.members.is_empty()
    }

    /// Deal each cell's permuted rows out to their tiles, which needs no sorting.
    pub fn dealt_inputs(&self, draw: &Draw, inputs: &mut Inputs) {
        let (count, depth) = (self.order.len().div_ceil(TILE), self.design.depth);
        let cells = self.members.len();
        inputs.rows.resize(count * DEALT, 0);
        inputs.weights.resize(count * DEALT * depth, 0.0);
        inputs.blocks.resize(count * cells, Block::default());
        inputs.tiles.clear();
        inputs.tiles.extend((0..count).map(|tile| tile * cells..(tile + 1) * cells));
        let mut ends: Vec<_> =
            (0..count).map(|tile| (tile * DEALT, tile * DEALT * depth)).collect();
        for (cell, outputs) in self.design.cells[..cells].iter().enumerate() {
            let starts = ends.clone();
            let deal = [deal::<1>, deal::<2>, deal::<3>, deal::<4>, deal::<5>, deal::<6>];
            deal[outputs.len() - 1](&self.members[cell], &draw.rows, &mut ends, inputs);
            for (tile, (&(start, weights), &(end, _))) in starts.iter().zip(&ends).enumerate() {
                let (outputs, continues) = (outputs.clone(), tile > 0);
                inputs.blocks[tile * cells + cell] =
                    Block { inputs: start..end, outputs, weights, continues, continued: true };
            }
        }
    }

    pub fn has_several_tiles(&self) -> bool {
        self.tile < self.order.len()
    }

    /// Prepare `inputs` for a draw that permutes or flips the rows, and has these [`destinations`].
    pub fn rearranged_inputs(&self, draw: &Draw, destinations: &[u32], inputs: &mut Inputs) {
        let Inputs { rows, weights, blocks, tiles } = inputs;
        rows.resize(self.order.len(), 0);
        weights.resize(self.design.weights.len(), 0.0);
        blocks.clear();
        tiles.clear();
        let (mut ends, mut filled) = (vec![0; self.design.cells.len()], 0);
        let (mut found, mut places) = (vec![(0, 0); self.tile], vec![0; self.tile]);
        for (first, order) in (0..).step_by(self.tile).zip(self.order.chunks(self.tile)) {
            // A counting sort of the tile's rows by cell.
            ends.fill(0);
            for (found, &row) in found.iter_mut().zip(order) {
                let place = destinations[row as usize];
                *found = (place, self.design.cell_of[place as usize]);
                ends[found.1 as usize] += 1;
            }
            ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
            for (&(place, cell), stored) in found[..order.len()].iter().zip(first as u32..) {
                let end = &mut ends[cell as usize];
                (rows[first + *end], places[*end]) = (stored, place);
                *end += 1;
            }
            let (earlier, mut start) = (blocks.len(), 0);
            for (cell, &end) in
                self.design.cells.iter().zip(&ends).filter(|(cell, _)| !cell.is_empty())
            {
                let height = block_height(cell.len());
                for output in cell.clone().step_by(height) {
                    let outputs = output..cell.end.min(output + height);
                    let (own, out) = (&places[start..end], &mut weights[filled..]);
                    let gather = [
                        Self::gather::<1>,
                        Self::gather::<2>,
                        Self::gather::<3>,
                        Self::gather::<4>,
                        Self::gather::<5>,
                        Self::gather::<6>,
                    ][outputs.len() - 1];
                    gather(self, output - cell.start, own, &draw.flipped, out);
                    let (inputs, weights) = (first + start..first + end, filled);
                    filled += outputs.len() * own.len();
                    let (continues, continued) = (first > 0, true);
                    blocks.push(Block { inputs, outputs, weights, continues, continued });
                }
                start = end;
            }
            tiles.push(earlier..blocks.len());
        }
    }

    /// Copy `HEIGHT` weights, from the `first` on, of each of the design's rows `places`.
    fn gather<const HEIGHT: usize>(
        &self,
        first: usize,
        places: &[u32],
        flipped: &[bool],
        out: &mut [f64],
    ) {
        for (out, &place) in out.as_chunks_mut::<HEIGHT>().0.iter_mut().zip(places) {
            let own = &self.design.weights[place as usize * self.design.depth + first..][..HEIGHT];
            let flipped = flipped.get(place as usize) == Some(&true);
            *out = std::array::from_fn(|i| negated_if(flipped, own[i]));
        }
    }

    /// As [`Operator::apply_each`].
    pub fn apply_each(
        &self,
        inputs: &[Inputs],
        source: Rows<'_>,
        outs: &mut [Aligned],
        (first, stride): (usize, usize),
    ) {
        let height = source.values.len().div_ceil(source.stride).min(self.order.len());
        for tile in 0..height.div_ceil(self.tile) {
            for (Inputs { rows, weights, blocks, tiles }, out) in inputs.iter().zip(&mut *outs) {
                let (blocks, inputs, out) = (&blocks[tiles[tile].clone()], rows, &mut out[first..]);
                let (targets, totals) = (&[], &mut []);
                Product::<false> { blocks, inputs, weights, source, out, stride, targets, totals }
                    .run();
            }
        }
    }
}
