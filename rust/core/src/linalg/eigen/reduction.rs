//! Householder's reduction of a large symmetric matrix to a tridiagonal one, in parallel.
//!
//! Rows are reduced from the last one up, so that what is left of the lower triangle always starts
//! at the head of each row. The reflections of a panel of rows are applied to the rest together.

use ndarray::parallel::prelude::*;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, concatenate, s};
use pulp::{Arch, Simd, WithSimd};

use crate::Result;
use crate::linalg::aligned::{Aligned, LINE, padded};
use crate::linalg::dot;
use crate::linalg::product::multiply;
use crate::linalg::{add_product, gram, matmul, solve_lower};
use crate::runtime::{Control, unwind_if_cancelled, vectorised};

const PANEL: usize = 24;
/// Reflections that are undone by one pair of products.
const UNDONE_TOGETHER: usize = 96;
/// Rows that share each load of the vectors in a product.
const ROWS: usize = 4;
/// Entries of the triangle for each thread's share of a product.
const SHARE: usize = 1 << 16;
const MAX_SHARES: usize = 32;

/// `a = Q T Qᵀ`, where `Q` is the product of the reflections `I − u uᵀ`, from the last row's on.
pub struct Tridiagonal {
    pub diagonal: Vec<f64>,
    /// Entry `i` joins rows `i` and `i + 1`.
    pub beside: Vec<f64>,
    /// Row `i` holds its `u` before the diagonal.
    reflections: Aligned,
}

impl Tridiagonal {
    /// Of the lower triangle of `scale * a`, whose squares must not overflow.
    ///
    /// # Errors
    /// Cancellation.
    pub fn new(a: ArrayView2<'_, f64>, scale: f64, control: &Control) -> Result<Self> {
        let (n, stride) = (a.nrows(), padded(a.nrows()));
        let mut lower = Aligned::zeros(n * stride);
        let rows = lower.matrix(n, n).into_axis_iter_mut(Axis(0)).into_par_iter();
        rows.enumerate().for_each(|(i, row)| {
            row.slice_move(s![..=i]).scaled_add(scale, &a.slice(s![i, ..=i]));
        });
        let (mut diagonal, mut beside) = (vec![0.0; n], vec![0.0; n]);
        let mut panel = Panel::new(stride);
        for i in (1..n).rev() {
            unwind_if_cancelled();
            let (above, row) = lower.split_at_mut(i * stride);
            panel.bring_up_to_date(&mut row[..=i]);
            diagonal[i] = row[i];
            beside[i - 1] = make_reflection(&mut row[..i]);
            panel.push(above, &row[..i]);
            if panel.count == PANEL || i == 1 {
                panel.apply(lower.matrix(n, n).slice_move(s![..i, ..i]));
                control.check()?;
            }
        }
        diagonal[0] = lower[0];
        Ok(Self { diagonal, beside, reflections: lower })
    }

    /// Turn each row from an eigenvector of `T` into one of `a`.
    ///
    /// # Errors
    /// Cancellation.
    pub fn undo(mut self, mut vectors: ArrayViewMut2<'_, f64>, control: &Control) -> Result<()> {
        let n = self.diagonal.len();
        let all = self.reflections.matrix(n, n);
        for start in (1..n).step_by(UNDONE_TOGETHER) {
            let end = n.min(start + UNDONE_TOGETHER);
            let entry = |(i, j)| if j < start + i { all[[start + i, j]] } else { 0.0 };
            let u = Array2::from_shape_fn((end - start, end - 1), entry);
            // These reflections multiply to I − (L⁻¹U)ᵀU, with L the unit lower triangle of U Uᵀ.
            let mut overlaps = gram(u.view());
            overlaps.diag_mut().fill(1.0);
            let solved = solve_lower(overlaps.view(), u.view());
            let reached = vectors.slice_mut(s![.., ..end - 1]);
            let along = matmul(reached.view(), solved.t());
            add_product(reached, -1.0, along.view(), u.view());
            control.check()?;
        }
        Ok(())
    }
}

/// Replace `x` by the `u` that reflects it onto its last axis, and give its value there.
pub fn make_reflection(x: &mut [f64]) -> f64 {
    let (squares, last) = (dot(x, x), x.len() - 1);
    if squares < f64::MIN_POSITIVE.sqrt() {
        x.fill(0.0);
        return 0.0;
    }
    let image = -squares.sqrt().copysign(x[last]);
    let scale = (squares - image * x[last]).sqrt().recip();
    x[last] -= image;
    x.iter_mut().for_each(|x| *x *= scale);
    image
}

/// Changes that the matrix still lacks: `−(u wᵀ + w uᵀ)` for each of `count` pairs.
struct Panel {
    u: Aligned,
    w: Aligned,
    stride: usize,
    count: usize,
}

impl Panel {
    fn new(stride: usize) -> Self {
        let rows = || Aligned::zeros(PANEL * stride);
        Self { u: rows(), w: rows(), stride, count: 0 }
    }

    /// `out −= Σ (along(w) u + along(u) w)` over some of the pairs.
    fn subtract(
        &self,
        pairs: impl Iterator<Item = usize>,
        out: &mut [f64],
        along: impl Fn(&[f64]) -> f64,
    ) {
        for start in pairs.map(|pair| pair * self.stride) {
            let (u, w) = (&self.u[start..][..self.stride], &self.w[start..][..self.stride]);
            vectorised(
                #[inline(always)]
                || {
                    let (of_u, of_w) = (along(w), along(u));
                    out.iter_mut().zip(u).zip(w).for_each(|((x, u), w)| *x -= of_u * u + of_w * w);
                },
            );
        }
    }

    fn bring_up_to_date(&self, row: &mut [f64]) {
        let i = row.len() - 1;
        self.subtract(0..self.count, row, |vector| vector[i]);
    }

    /// Add the pair for the reflection `u` of the rows in `lower`.
    fn push(&mut self, lower: &[f64], u: &[f64]) {
        let (size, stride, place) = (u.len(), self.stride, self.count * self.stride);
        self.u[place..][..size].copy_from_slice(u);
        let shares = (size * size / 2 / SHARE).clamp(1, MAX_SHARES);
        // Equal areas of the triangle, which start at whole lines.
        let edge = |share: usize| {
            padded((size as f64 * (share as f64 / shares as f64).sqrt()) as usize).min(size)
        };
        let share_of_product = |share: usize| {
            let (mut out, rows) = (Aligned::zeros(size), edge(share)..edge(share + 1));
            Arch::new().dispatch(Product {
                lower,
                stride,
                rows,
                x: &self.u[place..],
                out: &mut out,
            });
            self.subtract(
                (share..self.count).step_by(shares),
                &mut out[..size],
                #[inline(always)]
                |x| dot(u, x),
            );
            out
        };
        let parts: Vec<Aligned> = (0..shares).into_par_iter().map(share_of_product).collect();
        let w = &mut self.w[place..][..size];
        w.fill(0.0);
        for part in &parts {
            w.iter_mut().zip(part.iter()).for_each(|(w, x)| *w += x);
        }
        let half = 0.5 * dot(u, w);
        w.iter_mut().zip(u).for_each(|(w, u)| *w -= half * u);
        self.count += 1;
    }

    /// Make the changes to the lower triangle of `lower`, and to some entries beyond it.
    fn apply(&mut self, mut lower: ArrayViewMut2<'_, f64>) {
        const BAND: usize = 96;
        let (count, size) = (std::mem::take(&mut self.count), lower.nrows());
        let (u, w) = (self.u.matrix(count, self.stride), self.w.matrix(count, self.stride));
        let (u, w) = (u.slice(s![.., ..size]), w.slice(s![.., ..size]));
        let (left, right) = (concatenate![Axis(0), u, w], concatenate![Axis(0), w, u]);
        let bands = lower.axis_chunks_iter_mut(Axis(0), BAND).into_par_iter();
        bands.enumerate().with_max_len(1).for_each(|(band, rows)| {
            let (start, end) = (band * BAND, band * BAND + rows.nrows());
            let (left, right) = (left.slice(s![.., start..end]), right.slice(s![.., ..end]));
            multiply(rows.slice_move(s![.., ..end]), faer::Accum::Add, -1.0, left.t(), right);
        });
    }
}

/// Adds to `out` what some rows of a lower triangle give to the symmetric matrix times `x`.
struct Product<'a> {
    lower: &'a [f64],
    stride: usize,
    rows: std::ops::Range<usize>,
    x: &'a [f64],
    out: &'a mut [f64],
}

impl WithSimd for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { lower, stride, rows, x, out } = self;
        for first in rows.clone().step_by(ROWS) {
            let last = rows.end.min(first + ROWS);
            let whole = if last == first + ROWS { first / LINE * LINE } else { 0 };
            if whole > 0 {
                let (xs, outs) = (S::as_simd_f64s(&x[..whole]).0, S::as_mut_simd_f64s(out).0);
                let outs = &mut outs[..xs.len()];
                let mut entries = [xs; ROWS];
                let (mut weights, mut sums) = ([xs[0]; ROWS], [simd.splat_f64s(0.0); ROWS]);
                for k in 0..ROWS {
                    entries[k] = &S::as_simd_f64s(&lower[(first + k) * stride..]).0[..xs.len()];
                    weights[k] = simd.splat_f64s(x[first + k]);
                }
                for j in 0..xs.len() {
                    let mut total = outs[j];
                    for k in 0..ROWS {
                        sums[k] = simd.mul_add_f64s(entries[k][j], xs[j], sums[k]);
                        total = simd.mul_add_f64s(entries[k][j], weights[k], total);
                    }
                    outs[j] = total;
                }
                for k in 0..ROWS {
                    out[first + k] += simd.reduce_sum_f64s(sums[k]);
                }
            }
            for i in first..last {
                let row = &lower[i * stride..][..=i];
                let mut sum = row[i] * x[i];
                for j in whole..i {
                    sum += row[j] * x[j];
                    out[j] += row[j] * x[i];
                }
                out[i] += sum;
            }
        }
    }
}
