use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};

use super::{add_product, matmul, sum_of_squares};
use crate::runtime::memory;

/// Vectors are freed of the earlier ones this many at a time, by matrix products.
const BLOCK: usize = 32;

/// An orthonormal basis, built from vectors in their given order.
#[derive(Debug, Clone)]
pub struct Basis {
    /// One basis vector a row.
    pub vectors: Array2<f64>,
    /// For each row, the position of the given vector that it came from.
    pub kept: Vec<usize>,
}

fn project_out(basis: ArrayView2<'_, f64>, vectors: ArrayViewMut2<'_, f64>) {
    if basis.nrows() > 0 {
        let along = matmul(vectors.view(), basis.t());
        add_product(vectors, -1.0, along.view(), basis);
    }
}

/// Gram-Schmidt on the rows of `vectors`. Row `i` is left out when what is new in it is no longer
/// than `negligible(i)`. Keeping the order is what decides which of two aliased columns stays.
pub fn orthonormalize(vectors: ArrayView2<'_, f64>, negligible: impl Fn(usize) -> f64) -> Basis {
    memory::require(vectors.shape());
    let mut rows = vectors.as_standard_layout().into_owned();
    let (count, dimension) = rows.dim();
    let mut kept = Vec::new();
    for start in (0..count).step_by(BLOCK) {
        let end = count.min(start + BLOCK);
        let earlier = kept.len();
        if earlier == dimension {
            break;
        }
        let (basis, block) = rows.multi_slice_mut((s![..earlier, ..], s![start..end, ..]));
        let length = |row: ArrayView2<'_, f64>| sum_of_squares(row).sqrt();
        let before: Vec<f64> = block.axis_chunks_iter(Axis(0), 1).map(length).collect();
        project_out(basis.view(), block);
        for (i, before) in (start..end).zip(before) {
            let rank = kept.len();
            if rank == dimension {
                break;
            }
            let (basis, mut row) = rows.multi_slice_mut((s![..rank, ..], s![i..=i, ..]));
            project_out(basis.slice(s![earlier.., ..]), row.view_mut());
            let mut new = length(row.view());
            // Cancellation leaves a trace of the earlier vectors; a second pass removes it.
            if new < 0.5 * before && new > negligible(i) {
                project_out(basis.view(), row.view_mut());
                new = length(row.view());
            }
            if new > negligible(i) {
                row /= new;
                if rank < i {
                    let (mut free, row) = rows.multi_slice_mut((s![rank, ..], s![i, ..]));
                    free.assign(&row);
                }
                kept.push(i);
            }
        }
    }
    if kept.len() < count {
        rows = rows.slice(s![..kept.len(), ..]).to_owned();
    }
    Basis { vectors: rows, kept }
}

/// Orthonormal rows for the part of `whole`'s row space that is orthogonal to `part`.
///
/// Both have orthonormal rows, and `part` lies within `whole`.
pub fn complement(whole: ArrayView2<'_, f64>, part: ArrayView2<'_, f64>) -> Array2<f64> {
    let within = matmul(part, whole.t());
    let (taken, dimension) = within.dim();
    let axes = Array2::eye(dimension);
    let stacked = ndarray::concatenate![Axis(0), within, axes];
    // While a dimension is lacking, some axis reaches at least 1/√dimension into it.
    let basis = orthonormalize(stacked.view(), |_| 0.1 / (dimension as f64).sqrt());
    matmul(basis.vectors.slice(s![taken.., ..]), whole)
}
