//! Products of matrices with a few rows, of which a forest needs several for every node.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

use crate::linalg::dot;
use crate::linalg::small::add_scaled;
use crate::runtime::vectorised;

/// From this many multiplications, faer's kernels repay their set-up.
const LARGE: usize = 1 << 15;
/// Masks the columns that two tiles share.
const FRESH: [f64; 16] = [0., 0., 0., 0., 0., 0., 0., 0., 1., 1., 1., 1., 1., 1., 1., 1.];

/// A matrix that is stored row by row, or its transpose.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Small<'a> {
    values: &'a [f64],
    rows: usize,
    columns: usize,
    transposed: bool,
}

impl<'a> Small<'a> {
    #[inline(always)]
    pub fn new(values: &'a [f64], rows: usize, columns: usize) -> Self {
        Self { values: &values[..rows * columns], rows, columns, transposed: false }
    }

    #[inline(always)]
    pub fn square(values: &'a [f64], size: usize) -> Self {
        Self::new(values, size, size)
    }

    #[inline(always)]
    pub fn t(self) -> Self {
        Self { rows: self.columns, columns: self.rows, transposed: !self.transposed, ..self }
    }

    /// `out += self b`, where both are stored row by row and have `width` columns.
    #[inline(always)]
    pub fn add_times(self, b: &[f64], width: usize, out: &mut [f64]) {
        match self.values {
            &[only] => add_scaled(&mut out[..width], only, b),
            _ => self.add_in_tiles(b, width, out),
        }
    }

    /// `out = self b`.
    #[inline(always)]
    pub fn times(self, b: &[f64], width: usize, out: &mut [f64]) {
        if let &[only] = self.values {
            return out[..width].iter_mut().zip(b).for_each(|(out, b)| *out = only * b);
        }
        out[..self.rows * width].fill(0.0);
        self.add_in_tiles(b, width, out);
    }

    #[inline(never)]
    fn add_in_tiles(self, b: &[f64], width: usize, out: &mut [f64]) {
        let (b, out) = (&b[..self.columns * width], &mut out[..self.rows * width]);
        if self.values.len() * width >= LARGE {
            let a = match self.transposed {
                true => MatRef::from_column_major_slice(self.values, self.rows, self.columns),
                false => MatRef::from_row_major_slice(self.values, self.rows, self.columns),
            };
            let b = MatRef::from_row_major_slice(b, self.columns, width);
            let out = MatMut::from_row_major_slice_mut(out, self.rows, width);
            return matmul(out, Accum::Add, a, b, 1.0, Par::Seq);
        }
        vectorised(
            #[inline(always)]
            || {
                if width == 1 && !self.transposed {
                    let rows = self.values.chunks_exact(self.columns);
                    return out.iter_mut().zip(rows).for_each(|(out, row)| *out += dot(row, b));
                }
                let done = self.bands::<8>(0, b, width, out);
                let done = self.bands::<4>(done, b, width, out);
                let done = self.bands::<2>(done, b, width, out);
                self.bands::<1>(done, b, width, out);
            },
        );
    }

    /// As many bands of `H` rows as fit from `row` on. Gives the rows then done.
    #[inline(always)]
    fn bands<const H: usize>(
        self,
        mut row: usize,
        b: &[f64],
        width: usize,
        out: &mut [f64],
    ) -> usize {
        while row + H <= self.rows {
            let out = &mut out[row * width..][..H * width];
            match width {
                1 => self.band::<H, 1>(row, b, 1, out),
                2..4 => self.band::<H, 2>(row, b, width, out),
                4..8 => self.band::<H, 4>(row, b, width, out),
                _ => self.band::<H, 8>(row, b, width, out),
            }
            row += H;
        }
        row
    }

    /// In tiles of `W` columns, each summed in registers. The last overlaps the one before.
    #[inline(always)]
    fn band<const H: usize, const W: usize>(
        self,
        row: usize,
        b: &[f64],
        width: usize,
        out: &mut [f64],
    ) {
        let (down, across) = if self.transposed { (1, self.rows) } else { (self.columns, 1) };
        assert!(row + H <= self.rows && self.values.len() == self.rows * self.columns);
        assert!(W <= width && b.len() == self.columns * width && out.len() == H * width);
        let mut done = 0;
        while done < width {
            let (first, mut sums) = (done.min(width - W), [[0.0; W]; H]);
            for inner in 0..self.columns {
                // SAFETY: by the assertions, the row and the entries lie within their matrices.
                let line = unsafe { *b.as_ptr().add(inner * width + first).cast::<[f64; W]>() };
                for (i, sums) in sums.iter_mut().enumerate() {
                    let x =
                        unsafe { *self.values.get_unchecked((row + i) * down + inner * across) };
                    add_scaled(sums, x, &line);
                }
            }
            let fresh = *FRESH[8 + first - done..].first_chunk::<W>().expect("within the table");
            for (i, sums) in sums.iter().enumerate() {
                // SAFETY: as above.
                let line =
                    unsafe { &mut *out.as_mut_ptr().add(i * width + first).cast::<[f64; W]>() };
                let mut total = *line;
                (0..W).for_each(|j| total[j] += fresh[j] * sums[j]);
                *line = total;
            }
            // Otherwise the compiler would vectorise across tiles, with slow gathers.
            std::hint::black_box(());
            done += W;
        }
    }
}

#[inline(always)]
pub(crate) fn transpose(square: &[f64], size: usize, out: &mut [f64]) {
    for (j, row) in square.chunks_exact(size).take(size).enumerate() {
        row.iter().enumerate().for_each(|(i, &x)| out[i * size + j] = x);
    }
}
