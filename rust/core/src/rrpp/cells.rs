//! Designs are sparse: within a cell of the factors, only the covariates vary. Summing permuted
//! rows by cell first makes the cost of a permutation independent of the number of groups.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, Axis, s};

use super::operator::Operator;
use crate::linalg::{matmul, orthonormalize};

/// What a cell's basis may leave out of a vector of length 1.
const ROUNDING: f64 = 1e-12;

/// Hints at a design's sparsity, which affect speed alone.
///
/// Each row groups the specimens by one term's factors, with levels numbered from 0.
pub type Groupings<'a> = ArrayView2<'a, u32>;

/// An orthonormal basis, cheap to multiply by, whose span holds some given vectors.
pub(super) struct Cells {
    /// The basis, one vector an output.
    pub sums: Operator,
    /// Each given vector in the coordinates of that basis.
    pub coordinates: Array2<f64>,
    /// For each basis vector, a specimen of its cell. Empty if cells are not used.
    pub specimens: Vec<usize>,
}

/// The sums of [`Cells`], looked up by row.
pub(super) struct ByRow {
    /// The outputs of each cell. The last has none, and takes the rows that no cell reads.
    pub cells: Vec<Range<usize>>,
    pub cell_of: Vec<u32>,
    /// For each row, `depth` places for its weights in its cell's outputs.
    pub weights: Vec<f64>,
    pub depth: usize,
}

impl ByRow {
    pub fn of(operator: &Operator, rows: usize) -> Self {
        let mut cells: Vec<Range<usize>> = Vec::new();
        for run in operator.blocks.chunk_by(|a, b| a.inputs == b.inputs) {
            if !run[0].continues {
                cells.push(run[0].outputs.start..run[run.len() - 1].outputs.end);
            }
        }
        let depth = cells.iter().map(Range::len).max().unwrap_or(0);
        let mut cell_of = vec![cells.len() as u32; rows];
        let mut weights = vec![0.0; rows * depth];
        for block in &operator.blocks {
            let cell = cells.partition_point(|cell| cell.end <= block.outputs.start);
            let own = operator.weights[block.weights..].chunks(block.outputs.len());
            for (&row, own) in operator.inputs[block.inputs.clone()].iter().zip(own) {
                let first = row as usize * depth + block.outputs.start - cells[cell].start;
                weights[first..][..own.len()].copy_from_slice(own);
                cell_of[row as usize] = cell as u32;
            }
        }
        cells.push(0..0);
        Self { cells, cell_of, weights, depth }
    }
}

/// The positions that share each key, by key.
pub(super) fn members<K: Ord>(count: usize, key: impl Fn(usize) -> K) -> Vec<Vec<usize>> {
    let mut positions: Vec<usize> = (0..count).collect();
    positions.sort_by_key(|&position| key(position));
    positions.chunk_by(|&a, &b| key(a) == key(b)).map(<[usize]>::to_vec).collect()
}

fn cells_of(groupings: Groupings<'_>) -> Vec<Vec<usize>> {
    let mut cells = vec![(0..groupings.ncols()).collect::<Vec<usize>>()];
    for levels in groupings.outer_iter() {
        let split = |cell: Vec<usize>| {
            let parts = members(cell.len(), |i| levels[cell[i]]).into_iter();
            parts.map(move |part| part.into_iter().map(|i| cell[i]).collect())
        };
        cells = cells.into_iter().flat_map(split).collect();
    }
    cells
}

impl Cells {
    /// The vectors themselves.
    pub fn dense(vectors: ArrayView2<'_, f64>) -> Self {
        let mut sums = Operator::default();
        sums.push(&(0..vectors.ncols() as u32).collect::<Vec<u32>>(), vectors);
        Self { sums, coordinates: Array2::eye(vectors.nrows()), specimens: Vec::new() }
    }

    /// [`Cells::sparse`] and what takes its sums to the vectors', if the two beat the vectors.
    pub fn if_cheaper(
        vectors: ArrayView2<'_, f64>,
        groupings: Groupings<'_>,
    ) -> Option<(Self, Operator)> {
        let (cells, mut mix) = (Self::sparse(vectors, groupings)?, Operator::default());
        mix.extend(cells.coordinates.view());
        (cells.sums.cost() + mix.cost() < vectors.len()).then_some((cells, mix))
    }

    /// A basis for each cell of the crossed groupings, if there are any.
    pub fn sparse(vectors: ArrayView2<'_, f64>, groupings: Groupings<'_>) -> Option<Self> {
        if groupings.is_empty() {
            return None;
        }
        let lengths: Vec<f64> = vectors.outer_iter().map(|row| row.dot(&row).sqrt()).collect();
        let (mut sums, mut blocks, mut specimens) = (Operator::default(), Vec::new(), Vec::new());
        for cell in cells_of(groupings) {
            let shape = (vectors.nrows(), cell.len());
            let within = Array2::from_shape_fn(shape, |(vector, i)| vectors[[vector, cell[i]]]);
            let basis = orthonormalize(within.view(), |row| ROUNDING * lengths[row]).vectors;
            sums.push(&cell.iter().map(|&row| row as u32).collect::<Vec<u32>>(), basis.view());
            specimens.extend(std::iter::repeat_n(cell[0], basis.nrows()));
            blocks.push(matmul(within.view(), basis.t()));
        }
        let mut coordinates = Array2::zeros((vectors.nrows(), sums.outputs()));
        let mut first = 0;
        for block in blocks {
            let last = first + block.len_of(Axis(1));
            coordinates.slice_mut(s![.., first..last]).assign(&block);
            first = last;
        }
        Some(Self { sums, coordinates, specimens })
    }
}
