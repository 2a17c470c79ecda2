//! Weighted sums of chosen rows, which is what every draw computes.

use std::ops::Range;

use ndarray::{ArrayView1, ArrayView2, Axis, s};

use super::kernel::{Block, MAX_OUTPUTS, Product};
use super::panels::{PANEL, Rows};
use crate::linalg::aligned::{Aligned, LINE};
use crate::resample::Draw;

/// Input rows that stay in the nearest cache while several blocks or draws read them.
const MAX_SHARED_INPUTS: usize = 72;
/// The cost of starting and storing a sum, in multiplications.
const OVERHEAD: usize = 4;

/// A matrix made of dense blocks, to multiply by rows that are given in any order.
#[derive(Debug, Default)]
pub(super) struct Operator {
    pub blocks: Vec<Block>,
    pub inputs: Vec<u32>,
    pub weights: Vec<f64>,
    outputs: usize,
    /// For [`Operator::add_squares`], the total that each output's squares go to, and their factor.
    targets: Vec<(usize, f64)>,
}

/// What differs in one draw: the rows that an operator reads, or the signs of its weights.
#[derive(Debug, Clone, Default)]
pub(super) struct Inputs {
    pub rows: Vec<u32>,
    pub weights: Vec<f64>,
    /// In a [`super::sweep::Sweep`], the draw's own blocks, and those of each tile of rows.
    pub blocks: Vec<Block>,
    pub tiles: Vec<Range<usize>>,
}

/// Outputs in blocks of nearly equal height.
pub(super) fn block_height(outputs: usize) -> usize {
    outputs.div_ceil(outputs.div_ceil(MAX_OUTPUTS))
}

/// The columns of a row that are worth reading: all of them, unless it has many zeros.
pub(super) fn support(row: ArrayView1<'_, f64>) -> Vec<usize> {
    let rounding = 1e-15 * row.dot(&row).sqrt();
    let used: Vec<usize> = (0..row.len()).filter(|&i| row[i].abs() > rounding).collect();
    if 3 * used.len() > row.len() { (0..row.len()).collect() } else { used }
}

#[inline(always)]
pub(super) fn negated_if(flipped: bool, x: f64) -> f64 {
    f64::from_bits(x.to_bits() ^ u64::from(flipped) << 63)
}

fn flip<const HEIGHT: usize>(signed: &mut [f64], plain: &[f64], inputs: &[u32], flipped: &[bool]) {
    let rows = signed.as_chunks_mut::<HEIGHT>().0.iter_mut().zip(plain.as_chunks::<HEIGHT>().0);
    for ((signed, plain), &input) in rows.zip(inputs) {
        let flipped = flipped[input as usize];
        *signed = plain.map(|x| negated_if(flipped, x));
    }
}

impl Operator {
    /// Append an output for each row of `weights`, whose columns belong to `inputs`.
    pub fn push(&mut self, inputs: &[u32], weights: ArrayView2<'_, f64>) {
        let count = weights.nrows();
        if count == 0 {
            return;
        }
        let height = block_height(count);
        for start in (0..inputs.len().max(1)).step_by(MAX_SHARED_INPUTS) {
            let end = inputs.len().min(start + MAX_SHARED_INPUTS);
            let mut output = self.outputs;
            for block in weights.slice(s![.., start..end]).axis_chunks_iter(Axis(0), height) {
                self.blocks.push(Block {
                    inputs: self.inputs.len() + start..self.inputs.len() + end,
                    outputs: output..output + block.nrows(),
                    weights: self.weights.len(),
                    continues: start > 0,
                    continued: end < inputs.len(),
                });
                self.weights.extend(block.t());
                output += block.nrows();
            }
        }
        self.inputs.extend(inputs);
        self.outputs += count;
    }

    /// Append the rows of `matrix`, skipping its zeros where a row has many.
    pub fn extend(&mut self, matrix: ArrayView2<'_, f64>) {
        let supports: Vec<Vec<usize>> = matrix.outer_iter().map(support).collect();
        let mut first = 0;
        while let Some(used) = supports.get(first) {
            // A few zeros cost less than a block of its own.
            let joins = |own: &&Vec<usize>| {
                used.len() <= own.len() + OVERHEAD
                    && own.iter().all(|input| used.binary_search(input).is_ok())
            };
            let end = first + supports[first..].iter().take_while(joins).count();
            let weights = matrix.slice(s![first..end, ..]).select(Axis(1), used);
            let inputs: Vec<u32> = used.iter().map(|&input| input as u32).collect();
            self.push(&inputs, weights.view());
            first = end;
        }
    }

    pub fn outputs(&self) -> usize {
        self.outputs
    }

    /// The work for one column, in multiplications.
    pub fn cost(&self) -> usize {
        self.weights.len() + OVERHEAD * self.outputs
    }

    /// Prepare `inputs` for `draw`.
    pub fn rearranged_inputs(&self, draw: &Draw, Inputs { rows, weights, .. }: &mut Inputs) {
        if draw.flipped.is_empty() {
            rows.clear();
            return rows.extend(self.inputs.iter().map(|&input| draw.rows[input as usize]));
        }
        weights.resize(self.weights.len(), 0.0);
        for block in &self.blocks {
            let inputs = &self.inputs[block.inputs.clone()];
            let (signed, plain) = (&mut weights[block.weights..], &self.weights[block.weights..]);
            match block.outputs.len() {
                1 => flip::<1>(signed, plain, inputs, &draw.flipped),
                2 => flip::<2>(signed, plain, inputs, &draw.flipped),
                3 => flip::<3>(signed, plain, inputs, &draw.flipped),
                4 => flip::<4>(signed, plain, inputs, &draw.flipped),
                5 => flip::<5>(signed, plain, inputs, &draw.flipped),
                _ => flip::<MAX_OUTPUTS>(signed, plain, inputs, &draw.flipped),
            }
        }
    }

    fn product<'a, const SQUARED: bool>(
        &'a self,
        drawn: Option<&'a Inputs>,
        source: Rows<'a>,
        (out, stride): (&'a mut [f64], usize),
        totals: &'a mut [[f64; LINE]],
    ) -> Product<'a, SQUARED> {
        let inputs = drawn.map(|x| &x.rows).filter(|x| !x.is_empty()).unwrap_or(&self.inputs);
        let weights = drawn.map(|x| &x.weights).filter(|x| !x.is_empty()).unwrap_or(&self.weights);
        let (blocks, targets) = (&self.blocks, &self.targets);
        Product { blocks, inputs, weights, source, out, stride, targets, totals }
    }

    /// Write the product with `source` to `out`, in whole cache lines of columns.
    pub fn apply(&self, source: Rows<'_>, out: &mut [f64], stride: usize) {
        self.product::<false>(None, source, (out, stride), &mut []).run();
    }

    /// [`Operator::apply`], with inputs from [`Operator::rearranged_inputs`].
    pub fn apply_rearranged(
        &self,
        inputs: &Inputs,
        source: Rows<'_>,
        out: &mut [f64],
        stride: usize,
    ) {
        self.product::<false>(Some(inputs), source, (out, stride), &mut []).run();
    }

    /// The same for a batch of draws, each with its own output from position `first` on.
    ///
    /// Flips all read the same rows, so they take turns on each block while it is in cache.
    pub fn apply_each(
        &self,
        inputs: &[Inputs],
        source: Rows<'_>,
        outs: &mut [Aligned],
        (first, stride): (usize, usize),
    ) {
        let flips = inputs.iter().all(|inputs| inputs.rows.is_empty());
        for blocks in self.blocks.chunks(if flips { 1 } else { self.blocks.len().max(1) }) {
            for (inputs, out) in inputs.iter().zip(outs.iter_mut()) {
                let out = (&mut out[first..], stride);
                let product = self.product::<false>(Some(inputs), source, out, &mut []);
                Product { blocks, ..product }.run();
            }
        }
    }

    /// Give the outputs that have no target yet one each.
    pub fn aim(&mut self, targets: impl IntoIterator<Item = (usize, f64)>) {
        self.targets.extend(targets.into_iter().take(self.outputs - self.targets.len()));
    }

    /// Add the squares of the product with one panel to their targets, each a line of partial sums.
    ///
    /// The inputs may be rearranged ones. `scratch` has a panel's row for each output.
    pub fn add_squares(
        &self,
        inputs: Option<&Inputs>,
        source: Rows<'_>,
        scratch: &mut [f64],
        totals: &mut [[f64; LINE]],
    ) {
        self.product::<true>(inputs, source, (scratch, PANEL), totals).run();
    }
}
