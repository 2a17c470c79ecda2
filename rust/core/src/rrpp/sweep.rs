//! Cell sums that read the rows in the order in which they are stored, whatever the draw.
//!
//! A batch of draws can then share each tile of rows while it is in cache, and can stop where the
//! rows of a triangular matrix turn to zeros.

use super::cells::ByRow;
use super::kernel::{Block, Product};
use super::operator::{Inputs, Operator, block_height, negated_if};
use super::panels::Rows;
use crate::linalg::aligned::Aligned;
use crate::resample::Draw;

/// So many rows of a panel fit in the second cache, beside the sums.
const TILE: usize = 640;
/// A tile should hold at least this many rows of each cell, or starting the sums costs more.
const SHORTEST_RUN: usize = 16;

pub(super) struct Sweep {
    design: ByRow,
    /// The row of the data that is stored in each place.
    order: Vec<u32>,
    tile: usize,
}

/// For each row of the data, the row of the design that a draw moves it to.
pub(super) fn destinations(draw: &Draw, found: &mut Vec<u32>) {
    found.resize(draw.rows.len(), 0);
    draw.rows.iter().zip(0..).for_each(|(&row, place)| found[row as usize] = place);
}

impl Sweep {
    /// For an operator that has each row in one cell at most, and data that are stored in `order`.
    pub fn new(operator: &Operator, order: Vec<u32>) -> Self {
        let design = ByRow::of(operator, order.len());
        Self { tile: TILE.max(SHORTEST_RUN * design.cells.len()), design, order }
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
