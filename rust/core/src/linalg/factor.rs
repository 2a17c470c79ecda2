use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::LltError;
use faer::linalg::cholesky::llt_pivoting::factor as pivoted;
use faer::linalg::solvers::Solve;
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{Accum, Par, Side};
use ndarray::parallel::prelude::*;
use ndarray::{Array1, Array2, ArrayView2, ArrayViewMut2, Axis, s};

use super::product::{UNBROKEN_WORK, mirror_lower, multiply};
use super::{as_faer, as_faer_mut, from_faer, unit_of};
use crate::runtime::{abandonable, memory, unwind_if_cancelled};
use crate::{Error, Result};

/// `factorise(a)`, which takes about `cost` multiplications for each entry of `a` and each row or
/// column of its shorter side. faer cannot be stopped, so a long one works on an abandonable copy.
fn stoppably<T: Send + 'static>(
    a: ArrayView2<'_, f64>,
    cost: f64,
    factorise: impl FnOnce(ArrayView2<'_, f64>) -> T + Send + 'static,
) -> T {
    unwind_if_cancelled();
    // faer's own copy, and the factor.
    memory::require(&[2, a.len()]);
    if cost * a.len() as f64 * a.nrows().min(a.ncols()) as f64 <= UNBROKEN_WORK as f64 {
        return factorise(a);
    }
    let copy = a.to_owned();
    abandonable(move || factorise(copy.view()))
}

/// A thin decomposition `left diag(values) rightᵀ`, with values from largest to smallest.
#[derive(Debug, Clone)]
pub struct Svd {
    pub left: Array2<f64>,
    pub values: Array1<f64>,
    pub right: Array2<f64>,
}

/// # Errors
/// The iteration fails, as it does on values that are not finite.
pub fn svd(a: ArrayView2<'_, f64>) -> Result<Svd> {
    stoppably(a, 40.0, scaled_svd)
}

fn scaled_svd(a: ArrayView2<'_, f64>) -> Result<Svd> {
    const FAILED: Error = Error::NoConvergence("singular value decomposition");
    // faer's tolerances suit entries of order one.
    let unit = unit_of(a.rows()).ok_or(FAILED)?;
    let svd = as_faer((&a / unit).view()).thin_svd().map_err(|_| FAILED)?;
    let values = svd.S().column_vector().iter().map(|value| value * unit).collect();
    Ok(Svd { left: from_faer(svd.U()), values, right: from_faer(svd.V()) })
}

/// Householder's `Q` and `R`. A `complete` `Q` is square, and otherwise as narrow as `R` is low.
pub fn qr(a: ArrayView2<'_, f64>, complete: bool) -> (Array2<f64>, Array2<f64>) {
    let (rows, side) = (a.nrows(), a.nrows().min(a.ncols()));
    let width = if complete { rows } else { side };
    memory::require(&[2, rows, width]);
    stoppably(a, 2.0 + 2.0 * width as f64 / a.ncols().max(1) as f64, move |a| {
        let unit = unit_of(a.rows()).unwrap_or(1.0);
        let qr = as_faer((&a / unit).view()).qr();
        let q = if complete { qr.compute_Q() } else { qr.compute_thin_Q() };
        (from_faer(q.as_ref()), from_faer(qr.thin_R()) * unit)
    })
}

/// The columns in the order in which QR with column pivoting takes them.
pub fn pivot_columns(a: ArrayView2<'_, f64>) -> Vec<usize> {
    stoppably(a, 20.0, |a| as_faer(a).col_piv_qr().P().arrays().0.to_vec())
}

/// The diagonal of `R` in QR with column pivoting. Unlike [`qr`], it takes no small entry for zero.
pub fn pivot_diagonal(a: ArrayView2<'_, f64>) -> Array1<f64> {
    stoppably(a, 20.0, |a| from_faer(as_faer(a).col_piv_qr().thin_R()).diag().to_owned())
}

/// The sign of the determinant and the logarithm of its size: 0 and −∞ if `a` is singular.
pub fn log_determinant(a: ArrayView2<'_, f64>) -> (f64, f64) {
    stoppably(a, 0.5, |a| {
        let lu = as_faer(a).partial_piv_lu();
        let (mut rows, mut sign, mut log) = (lu.P().arrays().0.to_vec(), 1.0, 0.0);
        for i in 0..rows.len() {
            let pivot = lu.U()[(i, i)];
            if pivot == 0.0 {
                return (0.0, f64::NEG_INFINITY);
            }
            (sign, log) = (sign * pivot.signum(), log + pivot.abs().ln());
            while rows[i] != i {
                let other = rows[i];
                rows.swap(i, other);
                sign = -sign;
            }
        }
        (sign, log)
    })
}

/// The lower triangular `L` with `L Lᵀ = a`.
///
/// # Errors
/// [`Error::NotPositiveDefinite`].
pub fn cholesky(a: ArrayView2<'_, f64>) -> Result<Array2<f64>> {
    stoppably(a, 0.25, |a| match as_faer(a).llt(Side::Lower) {
        Ok(factor) => Ok(from_faer(factor.L())),
        Err(LltError::NonPositivePivot { index }) => Err(Error::NotPositiveDefinite { row: index }),
    })
}

/// `a⁻¹`, by [`solve`].
pub fn inverse(a: ArrayView2<'_, f64>) -> Array2<f64> {
    solve(a, Array2::eye(a.nrows()).view())
}

/// The inverse of a positive definite matrix, through its Cholesky factor.
///
/// # Errors
/// [`Error::NotPositiveDefinite`].
pub fn positive_inverse(a: ArrayView2<'_, f64>) -> Result<Array2<f64>> {
    const BAND: usize = 128;
    let (lower, n) = (cholesky(a)?, a.nrows());
    // Each band of columns of the symmetric inverse is needed only from its diagonal down, and
    // there depends only on the factor's trailing block.
    let mut inverse = memory::zeros((n, n));
    inverse.diag_mut().fill(1.0);
    let bands = inverse.axis_chunks_iter_mut(Axis(1), BAND).into_par_iter().enumerate();
    bands.for_each(|(band, columns)| {
        let first = band * BAND;
        let (lower, mut x) =
            (lower.slice(s![first.., first..]), columns.slice_move(s![first.., ..]));
        substitute(lower, x.view_mut());
        substitute(lower.t().slice(s![..;-1, ..;-1]), x.slice_move(s![..;-1, ..]));
    });
    mirror_lower(&mut inverse);
    Ok(inverse)
}

/// An `F` with `F Fᵀ = a`, and as many columns as the positive semidefinite `a` has rank.
///
/// # Errors
/// [`Error::NotPositiveDefinite`] if the diagonal has a negative entry.
pub fn semidefinite_factor(a: ArrayView2<'_, f64>) -> Result<Array2<f64>> {
    stoppably(a, 0.5, pivoted_cholesky)
}

fn pivoted_cholesky(a: ArrayView2<'_, f64>) -> Result<Array2<f64>> {
    let n = a.nrows();
    if a.diag().iter().all(|&x| x == 0.0) {
        return Ok(Array2::zeros((n, 0)));
    }
    let mut lower = as_faer(a.t()).to_owned();
    let (mut rows, mut inverse) = (vec![0usize; n], vec![0usize; n]);
    let scratch = pivoted::cholesky_in_place_scratch::<usize, f64>(n, Par::Seq, Default::default());
    let (info, _) = pivoted::cholesky_in_place(
        lower.as_mut(),
        &mut rows,
        &mut inverse,
        Par::Seq,
        MemStack::new(&mut MemBuffer::new(scratch)),
        Default::default(),
    )
    .map_err(|LltError::NonPositivePivot { index }| Error::NotPositiveDefinite { row: index })?;
    let entry = |(i, j): (usize, usize)| if j <= inverse[i] { lower[(inverse[i], j)] } else { 0.0 };
    Ok(Array2::from_shape_fn((n, info.rank), entry))
}

/// `L⁻¹ b` for a lower triangular `L`, in parallel.
pub fn solve_lower(lower: ArrayView2<'_, f64>, b: ArrayView2<'_, f64>) -> Array2<f64> {
    memory::require(b.shape());
    let mut x = b.as_standard_layout().into_owned();
    x.axis_chunks_iter_mut(Axis(1), 128).into_par_iter().for_each(|block| substitute(lower, block));
    x
}

/// Forward substitution in place, by halves where it is long.
fn substitute(lower: ArrayView2<'_, f64>, x: ArrayViewMut2<'_, f64>) {
    if lower.len().saturating_mul(x.ncols()) <= UNBROKEN_WORK {
        unwind_if_cancelled();
        return solve_lower_triangular_in_place(as_faer(lower), as_faer_mut(x), Par::Seq);
    }
    let half = lower.nrows() / 2;
    let (mut top, mut bottom) = x.split_at(Axis(0), half);
    substitute(lower.slice(s![..half, ..half]), top.view_mut());
    multiply(bottom.view_mut(), Accum::Add, -1.0, lower.slice(s![half.., ..half]), top.view());
    substitute(lower.slice(s![half.., half..]), bottom);
}

/// `a⁻¹ b`, by elimination with row pivoting. A singular `a` gives values that are not finite.
pub fn solve(a: ArrayView2<'_, f64>, b: ArrayView2<'_, f64>) -> Array2<f64> {
    let (b, cost) = (b.to_owned(), 0.5 + b.ncols() as f64 / a.nrows().max(1) as f64);
    stoppably(a, cost, move |a| {
        from_faer(as_faer(a).partial_piv_lu().solve(as_faer(b.view())).as_ref())
    })
}
