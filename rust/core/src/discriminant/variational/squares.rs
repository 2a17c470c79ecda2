//! Small symmetric matrices, eight at a time. Every row and column of the model needs a Cholesky
//! factor of its own, and one alone would fill no vector.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2};

use crate::discriminant::lanes::{LANES, Lanes, add_scaled, dot};
use crate::linalg::small;
use crate::runtime::vectorised;

/// Division is slow, so a factor's diagonal holds reciprocals. A failed lane is not finite.
impl small::Entry for Lanes {
    #[inline(always)]
    fn dot(a: &[Self], b: &[Self]) -> Self {
        dot(a, b)
    }

    #[inline(always)]
    fn add_scaled(out: &mut [Self], scale: Self, x: &[Self]) {
        add_scaled(out, scale, x);
    }

    #[inline(always)]
    fn diagonal(self) -> Option<Self> {
        Some(Self::all(1.0) / self.map(f64::sqrt))
    }

    #[inline(always)]
    fn over(self, diagonal: Self) -> Self {
        self * diagonal
    }
}

/// Stored row by row. A factor `L` of `L Lᵀ` takes the lower triangle.
#[derive(Clone)]
pub(super) struct Squares {
    size: usize,
    pub entries: Vec<Lanes>,
}

impl Squares {
    pub fn zeros(size: usize) -> Self {
        Self { size, entries: vec![Lanes::ZERO; size * size] }
    }

    /// The same row-major matrix in every lane.
    pub fn fill(&mut self, matrix: &[f64]) {
        vectorised(
            #[inline(always)]
            || self.entries.iter_mut().zip(matrix).for_each(|(out, &x)| *out = Lanes::all(x)),
        );
    }

    #[inline(always)]
    pub fn row(&self, i: usize) -> &[Lanes] {
        &self.entries[i * self.size..][..self.size]
    }

    /// Factorise in place. The log determinant is not finite unless a matrix is positive definite.
    pub fn factor(&mut self) -> Lanes {
        let size = self.size;
        vectorised(
            #[inline(always)]
            || {
                small::cholesky(&mut self.entries, size).expect("no lane stops the others");
                let (mut ln_det, mut product) = (Lanes::ZERO, Lanes::all(1.0));
                for i in 0..size {
                    product = product * self.row(i)[i];
                    if i % 16 == 15 || i + 1 == size {
                        (ln_det, product) = (ln_det - product.map(f64::ln) * 2.0, Lanes::all(1.0));
                    }
                }
                ln_det
            },
        )
    }

    /// `b ← L⁻¹ b`, for a row-major `b` with `width` columns.
    pub fn forward(&self, b: &mut [Lanes], width: usize) {
        vectorised(
            #[inline(always)]
            || {
                for i in 0..self.size {
                    let (done, rest) = b.split_at_mut(i * width);
                    let (row, inverse) = (&mut rest[..width], self.row(i)[i]);
                    for k in 0..i {
                        add_scaled(row, -self.row(i)[k], &done[k * width..]);
                    }
                    for x in row {
                        *x = *x * inverse;
                    }
                }
            },
        );
    }

    /// `b ← (L Lᵀ)⁻¹ b`, for a vector.
    pub fn solve(&self, b: &mut [Lanes]) {
        vectorised(
            #[inline(always)]
            || {
                small::solve_lower(&self.entries, b);
                small::solve_transposed(&self.entries, b);
            },
        );
    }

    /// `out = (L Lᵀ)⁻¹`, from the last row up.
    pub fn invert(&self, out: &mut Self) {
        let size = self.size;
        vectorised(
            #[inline(always)]
            || {
                for i in (0..size).rev() {
                    let (upper, later) = out.entries.split_at_mut((i + 1) * size);
                    let (diagonal, row) = upper[i * size + i..].split_at_mut(1);
                    let (inverse, mut rest) = (self.row(i)[i], self.row(i)[i]);
                    row.fill(Lanes::ZERO);
                    for (k, later) in (i + 1..).zip(later.chunks_exact(size)) {
                        add_scaled(row, -self.row(k)[i] * inverse, &later[i + 1..]);
                    }
                    for (k, &entry) in (i + 1..).zip(row.iter()) {
                        rest = rest - entry * self.row(k)[i];
                    }
                    diagonal[0] = rest * inverse;
                    for (&entry, later) in row.iter().zip(later.chunks_exact_mut(size)) {
                        later[i] = entry;
                    }
                }
            },
        );
    }

    /// One lane's upper triangle, row by row.
    pub fn pack(&self, lane: usize, mut out: &mut [f64]) {
        for i in 0..self.size {
            let own;
            (own, out) = out.split_at_mut(self.size - i);
            own.iter_mut().zip(&self.row(i)[i..]).for_each(|(out, x)| *out = x.0[lane]);
        }
    }
}

/// The entries of a packed triangle.
pub(super) fn packed(size: usize) -> usize {
    size * (size + 1) / 2
}

/// The symmetric matrix of a packed triangle.
pub(super) fn unpack(triangle: ArrayView1<'_, f64>, size: usize) -> Array2<f64> {
    let (mut out, mut entries) = (vec![0.0; size * size], triangle.iter());
    for i in 0..size {
        for (j, &x) in (i..size).zip(&mut entries) {
            (out[i * size + j], out[j * size + i]) = (x, x);
        }
    }
    Array2::from_shape_vec((size, size), out).expect("a square")
}

/// The solution of each `matrix x = vector`, or zero if the matrix is not positive definite.
pub(super) fn solve_each(systems: &[(Array2<f64>, Array1<f64>)]) -> Vec<Array1<f64>> {
    let size = systems.first().map_or(0, |(_, vector)| vector.len());
    let (mut squares, mut x, mut solved) = (Squares::zeros(size), vec![Lanes::ZERO; size], vec![]);
    for batch in systems.chunks(LANES) {
        for (lane, (matrix, vector)) in batch.iter().enumerate() {
            let matrix = matrix.as_standard_layout();
            let entries = matrix.as_slice().expect("the matrix is row-major");
            squares.entries.iter_mut().zip(entries).for_each(|(out, &x)| out.0[lane] = x);
            x.iter_mut().zip(vector).for_each(|(out, &x)| out.0[lane] = x);
        }
        let ln_det = squares.factor();
        squares.solve(&mut x);
        let kept =
            |lane: usize, x: &Lanes| if ln_det.0[lane].is_finite() { x.0[lane] } else { 0.0 };
        solved.extend((0..batch.len()).map(|lane| x.iter().map(|x| kept(lane, x)).collect()));
    }
    solved
}

/// The entries of a matrix that was made row-major.
pub(super) fn flat(a: &mut Array2<f64>) -> &mut [f64] {
    a.as_slice_mut().expect("the matrix is row-major")
}

/// A row-major copy.
pub(super) fn row_major(a: ArrayView2<'_, f64>) -> Array2<f64> {
    a.as_standard_layout().into_owned()
}

/// Some rows of a row-major matrix.
pub(super) fn rows_of(matrix: &Array2<f64>, rows: &[usize]) -> Array2<f64> {
    let (width, entries) = (matrix.ncols(), matrix.as_slice().expect("the matrix is row-major"));
    let mut out = Vec::with_capacity(rows.len() * width);
    rows.iter().for_each(|&row| out.extend_from_slice(&entries[row * width..][..width]));
    Array2::from_shape_vec((rows.len(), width), out).expect("whole rows")
}
