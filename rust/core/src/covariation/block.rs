//! Small matrices whose rows start on cache lines, and the products that PLS repeats.
//!
//! A general routine would copy the permuted rows, pack them, and read the matrix twice for `AᵀA v`.

use ndarray::{ArrayView2, ArrayViewMut2};
use pulp::{Arch, Simd, WithSimd};

use crate::linalg::aligned::{Aligned, LINE, padded};

/// Specimens that a cross-product takes in one pass, so that they stay in cache.
const PASS: usize = 384;

/// A matrix with zeros up to whole lines in both directions. Vectors are padded likewise.
pub(super) struct Block {
    values: Aligned,
    pub rows: usize,
    pub columns: usize,
}

impl Block {
    pub fn zeros(rows: usize, columns: usize) -> Self {
        Self { values: Aligned::zeros(padded(rows) * padded(columns)), rows, columns }
    }

    pub fn new(matrix: ArrayView2<'_, f64>) -> Self {
        let mut block = Self::zeros(matrix.nrows(), matrix.ncols());
        block.view_mut().assign(&matrix);
        block
    }

    pub fn view_mut(&mut self) -> ArrayViewMut2<'_, f64> {
        self.values.matrix(self.rows, self.columns)
    }

    /// `self = Σᵢ x[x_rows[i]]ᵀ y[y_rows[i]]`, in whatever shape that takes.
    pub fn set_cross(&mut self, x: &Block, x_rows: &[u32], y: &Block, y_rows: &[u32]) {
        let length = padded(x.columns) * padded(y.columns);
        match self.values.get_mut(..length) {
            Some(values) => values.fill(0.0),
            None => self.values = Aligned::zeros(length),
        }
        (self.rows, self.columns) = (x.columns, y.columns);
        for (x_rows, y_rows) in x_rows.chunks(PASS).zip(y_rows.chunks(PASS)) {
            Arch::new().dispatch(Cross { x, x_rows, y, y_rows, out: &mut self.values });
        }
    }

    /// `along = self across`
    pub fn times(&self, across: &[f64], along: &mut [f64]) {
        Arch::new().dispatch(Sweep { block: self, before: Some(across), along, after: None });
    }

    /// `across = selfᵀ along`, after `along = self before` if that is given.
    pub fn transposed_times(&self, before: Option<&[f64]>, along: &mut [f64], across: &mut [f64]) {
        across.fill(0.0);
        Arch::new().dispatch(Sweep { block: self, before, along, after: Some(across) });
    }
}

struct Sweep<'a> {
    block: &'a Block,
    before: Option<&'a [f64]>,
    along: &'a mut [f64],
    after: Option<&'a mut [f64]>,
}

impl WithSimd for Sweep<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let width = padded(self.block.columns) / S::F64_LANES;
        let bands = S::as_simd_f64s(&self.block.values).0.chunks_exact(LINE * width);
        for (band, along) in bands.zip(self.along.as_chunks_mut::<LINE>().0) {
            let mut rows = [&band[..width]; LINE];
            for (i, row) in rows.iter_mut().enumerate() {
                *row = &band[i * width..][..width];
            }
            if let Some(before) = self.before {
                let mut sums = [simd.splat_f64s(0.0); LINE];
                for (j, &factor) in S::as_simd_f64s(before).0[..width].iter().enumerate() {
                    for (sum, row) in sums.iter_mut().zip(rows) {
                        *sum = simd.mul_add_e_f64s(row[j], factor, *sum);
                    }
                }
                for (out, sum) in along.iter_mut().zip(sums) {
                    *out = simd.reduce_sum_f64s(sum);
                }
            }
            if let Some(after) = self.after.as_mut() {
                // Copies stay in registers, since no store can alias them.
                let weights = *along;
                for (j, out) in S::as_mut_simd_f64s(after).0[..width].iter_mut().enumerate() {
                    let mut sum = *out;
                    for (weight, row) in weights.into_iter().zip(rows) {
                        sum = simd.mul_add_e_f64s(row[j], simd.splat_f64s(weight), sum);
                    }
                    *out = sum;
                }
            }
        }
    }
}

struct Cross<'a> {
    x: &'a Block,
    x_rows: &'a [u32],
    y: &'a Block,
    y_rows: &'a [u32],
    out: &'a mut [f64],
}

impl WithSimd for Cross<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let mut row = 0;
        while row < self.x.columns {
            row += match S::REGISTER_COUNT >= 32 && self.x.columns - row > 4 {
                true => self.band::<S, 8>(simd, row),
                false => self.band::<S, 4>(simd, row),
            };
        }
    }
}

impl Cross<'_> {
    #[inline(always)]
    fn band<S: Simd, const ROWS: usize>(&mut self, simd: S, row: usize) -> usize {
        let (mut done, width) = (0, padded(self.y.columns) / S::F64_LANES);
        while done < width {
            done += match width - done {
                1 => self.tile::<S, ROWS, 1>(simd, row, done),
                2 | 4 => self.tile::<S, ROWS, 2>(simd, row, done),
                _ => self.tile::<S, ROWS, 3>(simd, row, done),
            };
        }
        ROWS
    }

    #[inline(always)]
    fn tile<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        row: usize,
        first: usize,
    ) -> usize {
        let (stride, width) = (padded(self.x.columns), padded(self.y.columns) / S::F64_LANES);
        let (x, y) = (&self.x.values[row..], &S::as_simd_f64s(&self.y.values).0[first..]);
        let mut sums = [[simd.splat_f64s(0.0); VECTORS]; ROWS];
        for (&a, &b) in self.x_rows.iter().zip(self.y_rows) {
            let (x, y) = (&x[a as usize * stride..][..ROWS], &y[b as usize * width..][..VECTORS]);
            for (sums, &x) in sums.iter_mut().zip(x) {
                for (sum, &y) in sums.iter_mut().zip(y) {
                    *sum = simd.mul_add_e_f64s(simd.splat_f64s(x), y, *sum);
                }
            }
        }
        let out = S::as_mut_simd_f64s(self.out).0;
        for (i, sums) in sums.into_iter().enumerate() {
            for (out, sum) in out[(row + i) * width + first..][..VECTORS].iter_mut().zip(sums) {
                *out = simd.add_f64s(*out, sum);
            }
        }
        VECTORS
    }
}
