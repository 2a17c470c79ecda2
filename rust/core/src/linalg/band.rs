//! A large symmetric matrix, reduced to a band by blocks of Householder's reflections.
//!
//! Unlike the reduction to three diagonals, this is all matrix products. Any shift of the band is
//! then factorised in linear time. Rows are reduced from the last one up.

use faer::Accum;
use ndarray::parallel::prelude::*;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, concatenate, s};

use super::eigen::make_reflection;
use super::product::multiply;
use super::small::add_scaled;
use super::{add_product, dot, gram, matmul, solve_lower, symmetric_eigenvalues};
use crate::Result;
use crate::runtime::{Control, memory, vectorised};

/// The diagonals below the main one: a multiple of the rows that faer's kernels take at once.
const WIDTH: usize = 72;
/// Rows that one thread takes.
const STRIP: usize = 192;

/// The lower triangle of a symmetric matrix. Each strip of rows has its diagonal block in full.
pub(crate) struct Triangle(Array2<f64>);

impl Triangle {
    /// `fill(i, row)` writes the head of row `i`.
    pub fn new(size: usize, fill: impl Fn(usize, &mut [f64]) + Sync) -> Self {
        let mut lower = memory::zeros((size, size));
        lower.outer_iter_mut().into_par_iter().enumerate().for_each(|(i, row)| {
            let end = size.min((i / STRIP + 1) * STRIP);
            fill(i, &mut row.into_slice().expect("row-major")[..end]);
        });
        Self(lower)
    }

    /// `x A`, for the leading block `A` that is as wide as `x`.
    pub fn times(&self, x: ArrayView2<'_, f64>) -> Array2<f64> {
        let size = x.ncols();
        let (mut out, x) =
            (memory::zeros((size, x.nrows())), x.t().as_standard_layout().into_owned());
        let strips = out.axis_chunks_iter_mut(Axis(0), STRIP).into_par_iter();
        strips.enumerate().with_max_len(1).for_each(|(strip, mut out)| {
            let (start, end) = (strip * STRIP, strip * STRIP + out.nrows());
            let (left, below) =
                (self.0.slice(s![start..end, ..end]), self.0.slice(s![end..size, start..end]));
            multiply(out.view_mut(), Accum::Add, 1.0, left, x.slice(s![..end, ..]));
            multiply(out, Accum::Add, 1.0, below.t(), x.slice(s![end.., ..]));
        });
        out.reversed_axes()
    }

    /// `A −= uᵀw + wᵀu`, for the leading block that is as wide as they are.
    pub fn subtract(&mut self, u: ArrayView2<'_, f64>, w: ArrayView2<'_, f64>) {
        let (left, right) = (concatenate![Axis(0), u, w], concatenate![Axis(0), w, u]);
        let left = left.t().as_standard_layout().into_owned();
        let mut block = self.0.slice_mut(s![..u.ncols(), ..u.ncols()]);
        let strips = block.axis_chunks_iter_mut(Axis(0), STRIP).into_par_iter();
        strips.enumerate().with_max_len(1).for_each(|(strip, rows)| {
            let (start, end) = (strip * STRIP, strip * STRIP + rows.nrows());
            let (left, right) = (left.slice(s![start..end, ..]), right.slice(s![.., ..end]));
            multiply(rows.slice_move(s![.., ..end]), Accum::Add, -1.0, left, right);
        });
    }

    /// Reflect the rows from `size` to `end` into the band, from the last one up.
    fn reflections(&mut self, size: usize, end: usize) -> Array2<f64> {
        let (stride, count) = (self.0.ncols(), (end - size).min(size));
        let all = self.0.as_slice_mut().expect("row-major");
        let mut vectors = Array2::zeros((count, size));
        for (j, u) in vectors.outer_iter_mut().enumerate() {
            let (above, row) = all.split_at_mut((end - 1 - j) * stride);
            let u = &mut u.into_slice().expect("row-major")[..size - j];
            u.copy_from_slice(&row[..size - j]);
            row[size - j - 1] = make_reflection(u);
            vectorised(
                #[inline(always)]
                || {
                    for other in above[size * stride..].chunks_exact_mut(stride) {
                        let along = dot(other, u);
                        add_scaled(other, -along, u);
                    }
                },
            );
        }
        vectors
    }
}

/// Reflections, whose product is `I − (L⁻¹U)ᵀU` for the unit lower triangle `L` of `U Uᵀ`.
struct Panel {
    vectors: Array2<f64>,
    /// `L⁻¹`.
    inverse: Array2<f64>,
}

/// `A = Q B Qᵀ`.
pub(crate) struct Band {
    /// Row `i` ends in the diagonal entry of `B`. The first rows start with zeros.
    rows: Array2<f64>,
    panels: Vec<Panel>,
}

/// The Cholesky factor of a band. Row `j` holds its column `j`, from the diagonal down.
pub(crate) struct BandFactor(Array2<f64>);

/// The columns of row `i` that lie before the diagonal, and where its entries for them start.
#[inline(always)]
fn before(i: usize) -> (std::ops::Range<usize>, usize) {
    (i.saturating_sub(WIDTH)..i, WIDTH.saturating_sub(i))
}

impl Band {
    /// # Errors
    /// Cancellation.
    pub fn new(mut a: Triangle, control: &Control) -> Result<Self> {
        let (mut end, mut panels) = (a.0.nrows(), vec![]);
        while end > WIDTH + 1 {
            control.check()?;
            let u = a.reflections(end - WIDTH, end);
            let mut overlaps = gram(u.view());
            overlaps.diag_mut().fill(1.0);
            let inverse = solve_lower(overlaps.view(), Array2::eye(u.nrows()).view());
            let solved = matmul(inverse.view(), u.view());
            let mut w = a.times(solved.view());
            let inner = matmul(w.view(), solved.t());
            add_product(w.view_mut(), -0.5, inner.view(), u.view());
            a.subtract(u.view(), w.view());
            panels.push(Panel { vectors: u, inverse });
            end -= WIDTH;
        }
        let entry =
            |(i, k): (usize, usize)| (i + k).checked_sub(WIDTH).map_or(0.0, |j| a.0[[i, j]]);
        Ok(Self { rows: Array2::from_shape_fn((a.0.nrows(), WIDTH + 1), entry), panels })
    }

    /// Multiply each row by `Q`, which takes it to the band's coordinates.
    pub fn rotate(&self, mut rows: ArrayViewMut2<'_, f64>) {
        for Panel { vectors, inverse } in &self.panels {
            Self::reflect(rows.view_mut(), vectors, inverse.t());
        }
    }

    /// Multiply each row by `Qᵀ`.
    pub fn rotate_back(&self, mut rows: ArrayViewMut2<'_, f64>) {
        for Panel { vectors, inverse } in self.panels.iter().rev() {
            Self::reflect(rows.view_mut(), vectors, inverse.view());
        }
    }

    fn reflect(rows: ArrayViewMut2<'_, f64>, vectors: &Array2<f64>, mixing: ArrayView2<'_, f64>) {
        let reached = rows.slice_move(s![.., ..vectors.ncols()]);
        let along = matmul(matmul(reached.view(), vectors.t()).view(), mixing);
        add_product(reached, -1.0, along.view(), vectors.view());
    }

    /// `B x`.
    pub fn times(&self, x: &[f64]) -> Vec<f64> {
        let mut out = vec![0.0; x.len()];
        for (i, row) in self.rows.outer_iter().enumerate() {
            let (row, (columns, first)) = (row.to_slice().expect("row-major"), before(i));
            out[i] = dot(&row[first..], &x[columns.start..=i]);
            add_scaled(&mut out[columns], x[i], &row[first..]);
        }
        out
    }

    /// The trace, and the sum of the squared entries.
    pub fn moments(&self) -> [f64; 2] {
        let diagonal = self.rows.column(WIDTH);
        let squares = self.rows.iter().map(|x| x * x).sum::<f64>();
        [diagonal.sum(), 2.0 * squares - diagonal.dot(&diagonal)]
    }

    /// The eigenvalues of blocks along the diagonal, which are spread about as the band's are.
    ///
    /// # Errors
    /// An entry is not finite.
    pub fn rough_eigenvalues(&self) -> Result<Vec<f64>> {
        let of_block = |rows: ArrayView2<'_, f64>| {
            let entry = |(i, j): (usize, usize)| match i.checked_sub(j) {
                Some(gap @ ..=WIDTH) => rows[[i, WIDTH - gap]],
                _ => 0.0,
            };
            symmetric_eigenvalues(Array2::from_shape_fn([rows.nrows(); 2], entry).view())
        };
        let blocks = self.rows.axis_chunks_iter(Axis(0), 4 * WIDTH).map(of_block);
        Ok(blocks.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// Of `scale B + shift I`, if that is positive definite.
    pub fn factor(&self, scale: f64, shift: f64) -> Option<BandFactor> {
        let size = self.rows.nrows();
        // Column by column, so that the updates do not wait for each other.
        let mut columns = Array2::from_shape_fn(self.rows.dim(), |(j, gap)| match j + gap < size {
            true => scale * self.rows[[j + gap, WIDTH - gap]] + shift * f64::from(gap == 0),
            false => 0.0,
        });
        let flat = columns.as_slice_mut()?;
        vectorised(
            #[inline(always)]
            || {
                for j in 0..size {
                    let (own, later) = flat[j * (WIDTH + 1)..].split_at_mut(WIDTH + 1);
                    let scale = (own[0] > 0.0).then(|| own[0].sqrt().recip())?;
                    own.iter_mut().for_each(|x| *x *= scale);
                    for (gap, other) in (1..=WIDTH).zip(later.chunks_exact_mut(WIDTH + 1)) {
                        add_scaled(other, -own[gap], &own[gap..]);
                    }
                }
                Some(())
            },
        )?;
        Some(BandFactor(columns))
    }
}

impl BandFactor {
    pub fn log_determinant(&self) -> f64 {
        2.0 * self.0.column(0).iter().map(|x| x.ln()).sum::<f64>()
    }

    /// Replace each row `x` by `L⁻¹x`.
    pub fn whiten(&self, mut rows: ArrayViewMut2<'_, f64>) {
        rows.outer_iter_mut().into_par_iter().for_each(|x| {
            let x = x.into_slice().expect("row-major");
            for (j, column) in self.0.outer_iter().enumerate() {
                let (column, own) = (column.to_slice().expect("row-major"), x[j] / column[0]);
                x[j] = own;
                add_scaled(&mut x[j + 1..], -own, &column[1..]);
            }
        });
    }

    /// Replace `x` by `L⁻ᵀx`.
    pub fn solve_transposed(&self, x: &mut [f64]) {
        for (j, column) in self.0.outer_iter().enumerate().rev() {
            let column = column.to_slice().expect("row-major");
            x[j] = (x[j] - dot(&column[1..], &x[j + 1..])) / column[0];
        }
    }
}
