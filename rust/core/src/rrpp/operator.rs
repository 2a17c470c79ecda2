//! The inner loop of every permutation: weighted sums of chosen rows.

use std::ops::Range;

use ndarray::{ArrayView1, ArrayView2, Axis, s};
use pulp::{Arch, Simd, WithSimd};

use super::panels::{PANEL, Rows};
use crate::linalg::aligned::{Aligned, LINE, padded};
use crate::resample::Draw;

/// Output rows whose sums fit in the registers together.
const MAX_OUTPUTS: usize = 6;
/// Input rows that stay in the nearest cache while several blocks or draws read them.
const MAX_SHARED_INPUTS: usize = 128;
/// The cost of starting and storing a sum, in multiplications.
const OVERHEAD: usize = 4;

/// Ones and then zeros. A window on it picks the columns of a panel that count.
static PRESENT: [[f64; PANEL]; 2] = [[1.0; PANEL], [0.0; PANEL]];

/// A few output rows that are sums over the same input rows.
#[derive(Debug)]
struct Block {
    inputs: Range<usize>,
    outputs: Range<usize>,
    weights: usize,
    /// Whether earlier blocks add to these outputs, and whether later ones do.
    continues: bool,
    continued: bool,
}

/// A matrix made of dense blocks, to multiply by rows that are given in any order.
#[derive(Debug, Default)]
pub(super) struct Operator {
    blocks: Vec<Block>,
    inputs: Vec<u32>,
    weights: Vec<f64>,
    outputs: usize,
    /// For [`Operator::add_squares`], the total that each output's squares go to, and their factor.
    targets: Vec<(usize, f64)>,
}

/// What differs in one draw: the rows that an operator reads, or the signs of its weights.
#[derive(Debug, Clone, Default)]
pub(super) struct Inputs {
    rows: Vec<u32>,
    weights: Vec<f64>,
}

/// The columns of a row that are worth reading: all of them, unless it has many zeros.
pub(super) fn support(row: ArrayView1<'_, f64>) -> Vec<usize> {
    let rounding = 1e-15 * row.dot(&row).sqrt();
    let used: Vec<usize> = (0..row.len()).filter(|&i| row[i].abs() > rounding).collect();
    if 3 * used.len() > row.len() { (0..row.len()).collect() } else { used }
}

impl Operator {
    /// Append an output for each row of `weights`, whose columns belong to `inputs`.
    pub fn push(&mut self, inputs: &[u32], weights: ArrayView2<'_, f64>) {
        let count = weights.nrows();
        if count == 0 {
            return;
        }
        let height = count.div_ceil(count.div_ceil(MAX_OUTPUTS));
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
        for run in supports.chunk_by(|a, b| a == b) {
            let weights = matrix.slice(s![first..first + run.len(), ..]).select(Axis(1), &run[0]);
            let inputs: Vec<u32> = run[0].iter().map(|&input| input as u32).collect();
            self.push(&inputs, weights.view());
            first += run.len();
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
    pub fn rearranged_inputs(&self, draw: &Draw, Inputs { rows, weights }: &mut Inputs) {
        if draw.flipped.is_empty() {
            rows.clear();
            return rows.extend(self.inputs.iter().map(|&input| draw.rows[input as usize]));
        }
        weights.resize(self.weights.len(), 0.0);
        for block in &self.blocks {
            let (inputs, height) = (&self.inputs[block.inputs.clone()], block.outputs.len());
            let signed = weights[block.weights..].chunks_exact_mut(height);
            let plain = self.weights[block.weights..].chunks_exact(height);
            for ((signed, plain), &input) in signed.zip(plain).zip(inputs) {
                let sign = u64::from(draw.flipped[input as usize]) << 63;
                signed
                    .iter_mut()
                    .zip(plain)
                    .for_each(|(x, y)| *x = f64::from_bits(y.to_bits() ^ sign));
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
        Product {
            operator: self,
            blocks: &self.blocks,
            inputs,
            weights,
            source,
            out,
            stride,
            totals,
        }
    }

    /// Write the product with `source` to `out`, in whole cache lines of columns.
    pub fn apply(&self, source: Rows<'_>, out: &mut [f64], stride: usize) {
        Arch::new().dispatch(self.product::<false>(None, source, (out, stride), &mut []));
    }

    /// [`Operator::apply`], with inputs from [`Operator::rearranged_inputs`].
    pub fn apply_rearranged(
        &self,
        inputs: &Inputs,
        source: Rows<'_>,
        out: &mut [f64],
        stride: usize,
    ) {
        Arch::new().dispatch(self.product::<false>(Some(inputs), source, (out, stride), &mut []));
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
        let (arch, flips) = (Arch::new(), inputs.iter().all(|inputs| inputs.rows.is_empty()));
        for blocks in self.blocks.chunks(if flips { 1 } else { self.blocks.len().max(1) }) {
            for (inputs, out) in inputs.iter().zip(outs.iter_mut()) {
                let out = (&mut out[first..], stride);
                let product = self.product::<false>(Some(inputs), source, out, &mut []);
                arch.dispatch(Product { blocks, ..product });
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
        Arch::new().dispatch(self.product::<true>(inputs, source, (scratch, PANEL), totals));
    }
}

/// If `SQUARED`, finished sums are squared and added to the totals without being stored.
struct Product<'a, const SQUARED: bool> {
    totals: &'a mut [[f64; LINE]],
    operator: &'a Operator,
    blocks: &'a [Block],
    inputs: &'a [u32],
    weights: &'a [f64],
    source: Rows<'a>,
    out: &'a mut [f64],
    stride: usize,
}

impl<const SQUARED: bool> WithSimd for Product<'_, SQUARED> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        for block in self.blocks {
            match block.outputs.len() {
                1 => self.block::<S, 1>(simd, block),
                2 => self.block::<S, 2>(simd, block),
                3 => self.block::<S, 3>(simd, block),
                4 => self.block::<S, 4>(simd, block),
                5 => self.block::<S, 5>(simd, block),
                _ => self.block::<S, MAX_OUTPUTS>(simd, block),
            }
        }
    }
}

impl<const SQUARED: bool> Product<'_, SQUARED> {
    #[inline(always)]
    fn block<S: Simd, const OUTPUTS: usize>(&mut self, simd: S, block: &Block) {
        let widest = if 4 * (OUTPUTS + 1) < S::REGISTER_COUNT { 4 } else { 2 };
        let (mut column, columns) = (0, padded(self.source.columns));
        if widest == 4 && columns == 4 * S::F64_LANES {
            // The usual case, which is worth sparing the loop where blocks are tiny.
            return self.strip::<S, OUTPUTS, 4>(simd, block, 0);
        }
        while column < columns {
            let vectors = widest.min((columns - column) / S::F64_LANES);
            match vectors {
                1 => self.strip::<S, OUTPUTS, 1>(simd, block, column),
                2 => self.strip::<S, OUTPUTS, 2>(simd, block, column),
                3 => self.strip::<S, OUTPUTS, 3>(simd, block, column),
                _ => self.strip::<S, OUTPUTS, 4>(simd, block, column),
            }
            column += vectors * S::F64_LANES;
        }
    }

    #[inline(always)]
    fn strip<S: Simd, const OUTPUTS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        block: &Block,
        column: usize,
    ) {
        let width = VECTORS * S::F64_LANES;
        let start = |output: usize| (block.outputs.start + output) * self.stride + column;
        let mut sums = [[simd.splat_f64s(0.0); VECTORS]; OUTPUTS];
        if block.continues {
            for (output, sums) in sums.iter_mut().enumerate() {
                sums.copy_from_slice(S::as_simd_f64s(&self.out[start(output)..][..width]).0);
            }
        }
        let (weights, _) = self.weights[block.weights..].as_chunks::<OUTPUTS>();
        let (source, stride) = (&self.source.values[column..], self.source.stride);
        let last = source.len().checked_sub(width).expect("the source has a row");
        for (&input, weights) in self.inputs[block.inputs.clone()].iter().zip(weights) {
            let first = input as usize * stride;
            assert!(first <= last);
            let (row, _) = S::as_simd_f64s(&source[first..first + width]);
            for (sums, &weight) in sums.iter_mut().zip(weights) {
                let weight = simd.splat_f64s(weight);
                for (sum, &values) in sums.iter_mut().zip(row) {
                    *sum = simd.mul_add_e_f64s(weight, values, *sum);
                }
            }
        }
        if SQUARED && !block.continued {
            let present = &PRESENT.as_flattened()[PANEL - self.source.columns + column..][..width];
            let targets = &self.operator.targets[block.outputs.start..][..OUTPUTS];
            for (sums, &(target, factor)) in sums.iter().zip(targets) {
                let mut squares = simd.splat_f64s(0.0);
                for (&sum, &present) in sums.iter().zip(S::as_simd_f64s(present).0) {
                    squares = simd.mul_add_e_f64s(simd.mul_f64s(present, sum), sum, squares);
                }
                let total = &mut S::as_mut_simd_f64s(&mut self.totals[target]).0[0];
                *total = simd.mul_add_e_f64s(simd.splat_f64s(factor), squares, *total);
            }
            return;
        }
        for (output, sums) in sums.iter().enumerate() {
            S::as_mut_simd_f64s(&mut self.out[start(output)..][..width]).0.copy_from_slice(sums);
        }
    }
}
