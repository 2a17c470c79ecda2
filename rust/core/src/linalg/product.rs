use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::{Accum, Par};
use ndarray::parallel::prelude::*;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};

use super::{SERIAL_WORK, as_faer, as_faer_mut};
use crate::Result;
use crate::runtime::{Control, memory, unwind_if_cancelled};

/// Multiplications between checks for cancellation: at most a few tenths of a second.
pub(super) const UNBROKEN_WORK: usize = 1 << 32;

pub(super) fn multiply(
    mut out: ArrayViewMut2<'_, f64>,
    accumulate: Accum,
    scale: f64,
    a: ArrayView2<'_, f64>,
    b: ArrayView2<'_, f64>,
) {
    let ((rows, columns), depth) = (out.dim(), a.ncols());
    if out.len().saturating_mul(depth) > UNBROKEN_WORK {
        return if depth >= rows.max(columns) {
            let ((a, a_rest), (b, b_rest)) =
                (a.split_at(Axis(1), depth / 2), b.split_at(Axis(0), depth / 2));
            multiply(out.view_mut(), accumulate, scale, a, b);
            multiply(out, Accum::Add, scale, a_rest, b_rest);
        } else if rows >= columns {
            let ((out, out_rest), (a, a_rest)) =
                (out.split_at(Axis(0), rows / 2), a.split_at(Axis(0), rows / 2));
            multiply(out, accumulate, scale, a, b);
            multiply(out_rest, accumulate, scale, a_rest, b);
        } else {
            multiply(out.reversed_axes(), accumulate, scale, b.t(), a.t());
        };
    }
    unwind_if_cancelled();
    let out = as_faer_mut(out);
    faer::linalg::matmul::matmul(out, accumulate, as_faer(a), as_faer(b), scale, Par::Seq);
}

/// `out = a b`, on this thread.
pub fn product_into(out: ArrayViewMut2<'_, f64>, a: ArrayView2<'_, f64>, b: ArrayView2<'_, f64>) {
    multiply(out, Accum::Replace, 1.0, a, b);
}

fn multiply_in_blocks(
    mut out: ArrayViewMut2<'_, f64>,
    accumulate: Accum,
    scale: f64,
    a: ArrayView2<'_, f64>,
    b: ArrayView2<'_, f64>,
) {
    if out.ncols() > out.nrows() {
        return multiply_in_blocks(out.reversed_axes(), accumulate, scale, b.t(), a.t());
    }
    let rows = (SERIAL_WORK / b.len().max(1)).max(192);
    if rows >= out.nrows() {
        return multiply(out, accumulate, scale, a, b);
    }
    let blocks = out.axis_chunks_iter_mut(Axis(0), rows).into_par_iter();
    blocks
        .zip(a.axis_chunks_iter(Axis(0), rows))
        .for_each(|(out, a)| multiply(out, accumulate, scale, a, b));
}

/// `out += scale a b`, in parallel.
pub fn add_product(
    out: ArrayViewMut2<'_, f64>,
    scale: f64,
    a: ArrayView2<'_, f64>,
    b: ArrayView2<'_, f64>,
) {
    multiply_in_blocks(out, Accum::Add, scale, a, b);
}

/// `a b`, in parallel.
pub fn matmul(a: ArrayView2<'_, f64>, b: ArrayView2<'_, f64>) -> Array2<f64> {
    let mut out = memory::zeros((a.nrows(), b.ncols()));
    multiply_in_blocks(out.view_mut(), Accum::Replace, 1.0, a, b);
    out
}

/// `a aᵀ`, in parallel, at half the cost of a general product.
pub fn gram(a: ArrayView2<'_, f64>) -> Array2<f64> {
    let n = a.nrows();
    let mut out = memory::zeros((n, n));
    lower_gram(out.view_mut(), a);
    mirror_lower(&mut out);
    out
}

pub(super) fn mirror_lower(square: &mut Array2<f64>) {
    for i in 0..square.nrows() {
        unwind_if_cancelled();
        for j in 0..i {
            square[[j, i]] = square[[i, j]];
        }
    }
}

/// Add `a aᵀ` to the lower triangle of `out`, in parallel, in tiles between which it can stop.
///
/// # Errors
/// Cancellation.
pub fn add_lower_gram(
    mut out: ArrayViewMut2<'_, f64>,
    a: ArrayView2<'_, f64>,
    control: &Control,
) -> Result<()> {
    const DEPTH: usize = 4096;
    control.check()?;
    let n = a.nrows();
    if n <= 192 || n * n * a.ncols() <= 1 << 28 {
        return a.axis_chunks_iter(Axis(1), DEPTH).try_for_each(|a| {
            lower_gram_to(out.view_mut(), Accum::Add, a);
            control.check()
        });
    }
    let (top, bottom) = a.split_at(Axis(0), n / 2);
    let (upper, lower) = out.split_at(Axis(0), n / 2);
    let (mut square, last) = lower.split_at(Axis(1), n / 2);
    let first = upper.slice_move(s![.., ..n / 2]);
    let tile = |(mut out, rows): (ArrayViewMut2<'_, f64>, ArrayView2<'_, f64>)| {
        let pieces =
            rows.axis_chunks_iter(Axis(1), DEPTH).zip(top.axis_chunks_iter(Axis(1), DEPTH));
        pieces.into_iter().try_for_each(|(rows, columns)| {
            multiply(out.view_mut(), Accum::Add, 1.0, rows, columns.t());
            control.check()
        })
    };
    let tiles = square.axis_chunks_iter_mut(Axis(0), 640).into_par_iter();
    let (between, (first, last)) = rayon::join(
        || tiles.zip(bottom.axis_chunks_iter(Axis(0), 640)).try_for_each(tile),
        || {
            rayon::join(
                || add_lower_gram(first, top, control),
                || add_lower_gram(last, bottom, control),
            )
        },
    );
    between.and(first).and(last)
}

/// The lower triangle of `a aᵀ`, on this thread. The rest of `out` stays as it is.
pub fn lower_gram_into(out: ArrayViewMut2<'_, f64>, a: ArrayView2<'_, f64>) {
    lower_gram_to(out, Accum::Replace, a);
}

fn lower_gram_to(mut out: ArrayViewMut2<'_, f64>, accumulate: Accum, a: ArrayView2<'_, f64>) {
    if out.len().saturating_mul(a.ncols()) > 2 * UNBROKEN_WORK && a.ncols() > 1 {
        let (first, rest) = a.split_at(Axis(1), a.ncols() / 2);
        lower_gram_to(out.view_mut(), accumulate, first);
        return lower_gram_to(out, Accum::Add, rest);
    }
    unwind_if_cancelled();
    let (a, full) = (as_faer(a), BlockStructure::Rectangular);
    let (out, lower) = (as_faer_mut(out), BlockStructure::TriangularLower);
    let b = a.transpose();
    triangular::matmul(out, lower, accumulate, a, full, b, full, 1.0, Par::Seq);
}

/// Two half-size triangles cost what the square between them does, so the split is even.
fn lower_gram(out: ArrayViewMut2<'_, f64>, a: ArrayView2<'_, f64>) {
    let n = a.nrows();
    if n <= 192 {
        return lower_gram_into(out, a);
    }
    let half = n / 2;
    let (top, bottom) = a.split_at(Axis(0), half);
    let (upper, lower) = out.split_at(Axis(0), half);
    let (square, last) = lower.split_at(Axis(1), half);
    let first = upper.slice_move(s![.., ..half]);
    rayon::join(
        || rayon::join(|| lower_gram(first, top), || lower_gram(last, bottom)),
        || multiply_in_blocks(square, Accum::Replace, 1.0, bottom, top.t()),
    );
}
