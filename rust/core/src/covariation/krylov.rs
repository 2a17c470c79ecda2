//! The leading eigenpairs of a symmetric operator, by block Lanczos with full reorthogonalisation.

use ndarray::{Array2, ArrayView2, Axis, concatenate, s};
use rand_distr::{Distribution, StandardNormal};

use crate::Result;
use crate::linalg::{Eigen, add_product, matmul, orthonormalize, sum_of_squares, symmetric_eigen};
use crate::resample::stream;
use crate::runtime::Control;

/// The residual at which a pair is settled, relative to its eigenvalue.
const TOLERANCE: f64 = 1e-10;

/// Take from `rows` their parts along the orthonormal rows of `basis`, and give those.
fn project_out(rows: &mut Array2<f64>, basis: ArrayView2<'_, f64>) -> Array2<f64> {
    let along = matmul(rows.view(), basis.t());
    add_product(rows.view_mut(), -1.0, along.view(), basis);
    along
}

fn first_by(eigen: Eigen, count: usize, rank: fn(f64) -> f64) -> Eigen {
    let mut order: Vec<usize> = (0..eigen.values.len()).collect();
    order.sort_by(|&a, &b| rank(eigen.values[b]).total_cmp(&rank(eigen.values[a])));
    order.truncate(count);
    Eigen {
        values: eigen.values.select(Axis(0), &order),
        vectors: eigen.vectors.select(Axis(1), &order),
    }
}

/// The `count` eigenpairs whose values have the highest `rank`, such as their size.
///
/// `apply` multiplies each of some rows by the operator, which has `size` columns.
///
/// # Errors
/// Cancellation, or values that are not finite.
pub fn leading_eigenpairs(
    size: usize,
    (count, rank): (usize, fn(f64) -> f64),
    mut apply: impl FnMut(ArrayView2<'_, f64>) -> Array2<f64>,
    control: &Control,
) -> Result<Eigen> {
    // One vector at a time would miss repeated eigenvalues.
    let block = (count / 16).clamp(4, 12);
    if size <= 4 * count + 16 * block {
        return Ok(first_by(symmetric_eigen(apply(Array2::eye(size).view()).view())?, count, rank));
    }
    let (mut rng, mut basis) = (stream(0, 0), Array2::zeros((0, size)));
    let (mut next, mut bands) = (Array2::<f64>::zeros((0, size)), Vec::new());
    let (mut due, mut scale) = (3 * count + block, 0.0f64);
    loop {
        control.check()?;
        let (known, wanted) = (basis.nrows(), block.min(size - basis.nrows()));
        let shortest = next.outer_iter().map(|x| x.dot(&x).sqrt()).fold(f64::INFINITY, f64::min);
        let mut new = orthonormalize(next.view(), |_| 1e-13 * scale).vectors;
        let lengths = matmul(new.view(), next.t());
        let sound = new.nrows() == wanted
            && lengths.diag().iter().all(|&x| x > 1e-3 * shortest.max(1e-4 * scale));
        if !sound {
            // Rounding is much of what is left. Where nothing is, random vectors take over.
            let normal = || StandardNormal.sample(&mut rng);
            let mut rows =
                concatenate![Axis(0), new, Array2::from_shape_simple_fn((block, size), normal)];
            for _ in 0..2 {
                project_out(&mut rows, basis.view());
                rows = orthonormalize(rows.view(), |_| 1e-8).vectors;
            }
            new = rows.slice(s![..wanted, ..]).to_owned();
        }
        basis.append(Axis(0), new.view()).expect("one length");
        next = apply(new.view());
        scale = scale.max(sum_of_squares(next.view()).sqrt());
        let recent = known.saturating_sub(block);
        let most = project_out(&mut next, basis.slice(s![recent.., ..]));
        let mut band = project_out(&mut next, basis.view());
        band.slice_mut(s![.., recent..]).scaled_add(1.0, &most);
        bands.push(band);
        let reached = basis.nrows();
        if reached < due.min(size) {
            continue;
        }
        due = reached + reached / 3 + block;
        let mut projected = Array2::zeros((reached, reached));
        for band in &bands {
            let end = band.ncols();
            projected.slice_mut(s![end - band.nrows()..end, ..end]).assign(band);
        }
        let small = first_by(symmetric_eigen(projected.view())?, count, rank);
        let errors = matmul(small.vectors.slice(s![known.., ..]).t(), next.view());
        let settled = errors.outer_iter().zip(&small.values).all(|(error, value)| {
            error.dot(&error).sqrt() <= TOLERANCE * value.abs() + 1e-14 * scale
        });
        if settled || reached == size {
            let vectors = matmul(basis.t(), small.vectors.view());
            return Ok(Eigen { values: small.values, vectors });
        }
    }
}
