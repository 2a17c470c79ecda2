//! The inner loop of every draw: a few sums over the same rows, kept in vector registers.

use std::ops::Range;

use pulp::{Arch, Simd, WithSimd};

use super::panels::{PANEL, Rows};
use crate::linalg::aligned::{LINE, padded};

/// Output rows whose sums fit in the registers together.
pub(super) const MAX_OUTPUTS: usize = 6;

/// Ones and then zeros. A window on it picks the columns of a panel that count.
static PRESENT: [[f64; PANEL]; 2] = [[1.0; PANEL], [0.0; PANEL]];

/// A few output rows that are sums over the same input rows.
#[derive(Debug, Clone, Default)]
pub(super) struct Block {
    pub inputs: Range<usize>,
    pub outputs: Range<usize>,
    /// Where its weights start. They run through the outputs for one input after another.
    pub weights: usize,
    /// Whether earlier blocks add to these outputs, and whether later ones do.
    pub continues: bool,
    pub continued: bool,
}

/// Some blocks times the rows of `source`. A block ends at its first input that `source` lacks, so
/// a source may leave out trailing rows of zeros if the inputs ascend.
///
/// If `SQUARED`, finished sums are squared and added to the totals without being stored.
pub(super) struct Product<'a, const SQUARED: bool> {
    pub blocks: &'a [Block],
    pub inputs: &'a [u32],
    pub weights: &'a [f64],
    pub source: Rows<'a>,
    pub out: &'a mut [f64],
    pub stride: usize,
    /// For each output, the total that its squares go to, and their factor.
    pub targets: &'a [(usize, f64)],
    pub totals: &'a mut [[f64; LINE]],
}

impl<const SQUARED: bool> WithSimd for Product<'_, SQUARED> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        for run in self.blocks.chunk_by(|a, b| a.outputs.len() == b.outputs.len()) {
            match run[0].outputs.len() {
                1 => self.each::<S, 1>(simd, run),
                2 => self.each::<S, 2>(simd, run),
                3 => self.each::<S, 3>(simd, run),
                4 => self.each::<S, 4>(simd, run),
                5 => self.each::<S, 5>(simd, run),
                _ => self.each::<S, MAX_OUTPUTS>(simd, run),
            }
        }
    }
}

impl<const SQUARED: bool> Product<'_, SQUARED> {
    pub fn run(self) {
        Arch::new().dispatch(self);
    }

    #[inline(always)]
    fn each<S: Simd, const OUTPUTS: usize>(&mut self, simd: S, blocks: &[Block]) {
        // The sums take three quarters of the registers at most.
        match 3 * S::REGISTER_COUNT / 4 / OUTPUTS {
            6.. => self.in_strips::<S, OUTPUTS, 6>(simd, blocks),
            3.. => self.in_strips::<S, OUTPUTS, 3>(simd, blocks),
            _ => self.in_strips::<S, OUTPUTS, 2>(simd, blocks),
        }
    }

    #[inline(always)]
    fn in_strips<S: Simd, const OUTPUTS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        blocks: &[Block],
    ) {
        let (columns, lanes) = (padded(self.source.columns), S::F64_LANES);
        for block in blocks {
            let inputs = &self.inputs[block.inputs.clone()];
            let weights = self.weights[block.weights..][..OUTPUTS * inputs.len()].as_chunks().0;
            let (rows, mut squares) = ((inputs, weights), [simd.splat_f64s(0.0); OUTPUTS]);
            let mut column = 0;
            while column + VECTORS * lanes <= columns {
                column +=
                    self.strip::<S, OUTPUTS, VECTORS>(simd, block, rows, column, &mut squares);
            }
            if VECTORS > 4 && column + 4 * lanes <= columns {
                column += self.strip::<S, OUTPUTS, 4>(simd, block, rows, column, &mut squares);
            }
            if VECTORS > 2 && column + 2 * lanes <= columns {
                column += self.strip::<S, OUTPUTS, 2>(simd, block, rows, column, &mut squares);
            }
            if column < columns {
                self.strip::<S, OUTPUTS, 1>(simd, block, rows, column, &mut squares);
            }
            if SQUARED && !block.continued {
                let targets = &self.targets[block.outputs.start..][..OUTPUTS];
                for (&squares, &(target, factor)) in squares.iter().zip(targets) {
                    let total = &mut S::as_mut_simd_f64s(&mut self.totals[target]).0[0];
                    *total = simd.mul_add_e_f64s(simd.splat_f64s(factor), squares, *total);
                }
            }
        }
    }

    /// Does a block's columns from `column` on, and tells how many.
    #[inline(always)]
    fn strip<S: Simd, const OUTPUTS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        block: &Block,
        (inputs, weights): (&[u32], &[[f64; OUTPUTS]]),
        column: usize,
        squares: &mut [S::f64s; OUTPUTS],
    ) -> usize {
        let width = VECTORS * S::F64_LANES;
        let start = |output: usize| (block.outputs.start + output) * self.stride + column;
        let mut sums = [[simd.splat_f64s(0.0); VECTORS]; OUTPUTS];
        if block.continues {
            for (output, sums) in sums.iter_mut().enumerate() {
                sums.copy_from_slice(S::as_simd_f64s(&self.out[start(output)..][..width]).0);
            }
        }
        let (source, stride) = (&self.source.values[column..], self.source.stride);
        let last = source.len().checked_sub(width).expect("the source has a row");
        for (&input, weights) in inputs.iter().zip(weights) {
            let first = (input as usize).wrapping_mul(stride);
            if first > last {
                break;
            }
            // SAFETY: `first + width` is at most `last + width`, the length of `source`.
            let (row, _) = S::as_simd_f64s(unsafe { source.get_unchecked(first..first + width) });
            // Whichever are fewer, the weights or the values, stay in registers.
            if OUTPUTS < VECTORS {
                let weights: [_; OUTPUTS] = std::array::from_fn(|i| simd.splat_f64s(weights[i]));
                for (vector, &values) in row.iter().enumerate() {
                    for (sums, &weight) in sums.iter_mut().zip(&weights) {
                        sums[vector] = simd.mul_add_e_f64s(weight, values, sums[vector]);
                    }
                }
            } else {
                for (sums, &weight) in sums.iter_mut().zip(weights) {
                    let weight = simd.splat_f64s(weight);
                    for (sum, &values) in sums.iter_mut().zip(row) {
                        *sum = simd.mul_add_e_f64s(weight, values, *sum);
                    }
                }
            }
        }
        if !SQUARED || block.continued {
            for (output, sums) in sums.iter().enumerate() {
                let out = &mut self.out[start(output)..][..width];
                S::as_mut_simd_f64s(out).0.copy_from_slice(sums);
            }
            return width;
        }
        if column + width > self.source.columns {
            let present = &PRESENT.as_flattened()[PANEL - self.source.columns + column..][..width];
            for sums in &mut sums {
                for (sum, &present) in sums.iter_mut().zip(S::as_simd_f64s(present).0) {
                    *sum = simd.mul_f64s(present, *sum);
                }
            }
        }
        for (sums, squares) in sums.iter().zip(squares) {
            let mut own = simd.mul_f64s(sums[0], sums[0]);
            for &sum in &sums[1..] {
                own = simd.mul_add_e_f64s(sum, sum, own);
            }
            *squares = simd.add_f64s(*squares, own);
        }
        width
    }
}
