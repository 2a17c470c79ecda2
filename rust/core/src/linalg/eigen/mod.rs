//! Eigenvalues and eigenvectors of a symmetric matrix, of which the lower triangle is read.
//!
//! Small matrices go to faer. For larger ones, this divide-and-conquer solver is faster on one
//! thread, shares its work among threads without changing a bit, and can be stopped.

mod halves;
mod reduction;
mod secular;

use faer::Side;
use ndarray::parallel::prelude::*;
use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use self::reduction::Tridiagonal;
pub(super) use self::reduction::make_reflection;
use super::{SERIAL_EIGEN, as_faer, from_faer, unit_of};
use crate::runtime::{Control, memory};
use crate::{Error, Result};

const FAILED: Error = Error::NoConvergence("eigendecomposition");

/// Eigenvalues from largest to smallest, and one eigenvector a column.
#[derive(Debug, Clone)]
pub struct Eigen {
    pub values: Array1<f64>,
    pub vectors: Array2<f64>,
}

/// # Errors
/// The iteration fails, as it does on values that are not finite.
pub fn symmetric_eigen(a: ArrayView2<'_, f64>) -> Result<Eigen> {
    stoppable_eigen(a, &Control::default())
}

/// [`symmetric_eigen`] of a matrix that may be large.
///
/// # Errors
/// As [`symmetric_eigen`], or cancellation.
pub fn stoppable_eigen(a: ArrayView2<'_, f64>, control: &Control) -> Result<Eigen> {
    let n = a.nrows();
    if n <= SERIAL_EIGEN {
        let eigen = as_faer(a).self_adjoint_eigen(Side::Lower).map_err(|_| FAILED)?;
        let values = eigen.S().column_vector().iter().rev().copied().collect();
        return Ok(Eigen { values, vectors: from_faer(eigen.U().reverse_cols()) });
    }
    // The reflections, the vectors and the workspace of a merge are all held at once.
    memory::require(&[3, n, n]);
    let unit = unit_of_triangle(a)?;
    let reduced = Tridiagonal::new(a, unit.recip(), control)?;
    let (mut values, mut rows) = (reduced.diagonal.clone(), Array2::zeros((n, n)));
    halves::solve(&mut values, &reduced.beside, rows.view_mut(), control)?;
    reduced.undo(rows.view_mut(), control)?;
    let mut order: Vec<usize> = (0..n).collect();
    order.sort_by(|&i, &j| values[j].total_cmp(&values[i]));
    let values = order.iter().map(|&i| values[i] * unit).collect();
    Ok(Eigen { values, vectors: as_columns(rows.view(), &order) })
}

/// Eigenvalues from largest to smallest.
///
/// # Errors
/// As [`symmetric_eigen`].
pub fn symmetric_eigenvalues(a: ArrayView2<'_, f64>) -> Result<Array1<f64>> {
    if a.nrows() <= SERIAL_EIGEN {
        let values = as_faer(a).self_adjoint_eigenvalues(Side::Lower).map_err(|_| FAILED)?;
        return Ok(values.into_iter().rev().collect());
    }
    let unit = unit_of_triangle(a)?;
    let mut reduced = Tridiagonal::new(a, unit.recip(), &Control::default())?;
    halves::solve_whole(&mut reduced.diagonal, &reduced.beside, None)?;
    Ok(reduced.diagonal.iter().rev().map(|value| value * unit).collect())
}

fn unit_of_triangle(a: ArrayView2<'_, f64>) -> Result<f64> {
    unit_of((0..a.nrows()).map(|i| a.slice_move(s![i, ..=i]))).ok_or(FAILED)
}

/// The rows in this order, as columns. Bands of them stay in the cache.
fn as_columns(rows: ArrayView2<'_, f64>, order: &[usize]) -> Array2<f64> {
    const BAND: usize = 16;
    let mut out = Array2::zeros(rows.dim());
    let bands = out.axis_chunks_iter_mut(Axis(0), BAND).into_par_iter();
    let bands = bands.zip(rows.axis_chunks_iter(Axis(1), BAND)).with_min_len(8);
    bands.for_each(|(mut out, band)| {
        out.columns_mut().into_iter().zip(order).for_each(|(mut to, &i)| to.assign(&band.row(i)));
    });
    out
}
