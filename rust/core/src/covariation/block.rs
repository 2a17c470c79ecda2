//! Small matrices whose rows start on cache lines, and the products that PLS repeats.
//!
//! A general routine would copy the permuted rows, pack them, and read the matrix twice for `AᵀA v`.

use std::marker::PhantomData;

use ndarray::{ArrayView2, ArrayViewMut2, s};
use pulp::bytemuck::{cast_slice, cast_slice_mut};
use pulp::{Arch, Simd, WithSimd};

use super::real::Real;
use crate::linalg::Reflector;
use crate::linalg::aligned::{Aligned, LINE, padded};

/// Specimens that a cross-product takes in one pass, so that they stay in cache.
const PASS: usize = 384;
/// Wider blocks seldom have their cross-product formed, so turning them would not pay.
const WIDEST_TURNED: usize = 512;

/// The length of a row of so many columns, in whole cache lines.
fn stride<T>(columns: usize) -> usize {
    columns.next_multiple_of(LINE * size_of::<f64>() / size_of::<T>())
}

/// A vector of zeros, padded as a row is.
pub(super) fn blank<T: Real>(length: usize) -> Vec<T> {
    vec![T::of(0.0); stride::<T>(length)]
}

/// A matrix with zeros up to whole lines in both directions.
pub(super) struct Block<T> {
    storage: Aligned,
    pub rows: usize,
    pub columns: usize,
    /// Whether each row `i` is zero beyond column `i`.
    triangular: bool,
    /// Fewer rows with the same cross-products.
    condensed: Option<Box<Self>>,
    entry: PhantomData<T>,
}

impl Block<f64> {
    /// The same rows on other axes, on which they have zeros for a cross-product to skip.
    pub fn turned(matrix: ArrayView2<'_, f64>) -> Self {
        let mut block = Self::new(matrix);
        if (LINE..=WIDEST_TURNED.min(block.rows)).contains(&block.columns) {
            Reflector::new(matrix.slice(s![..block.columns, ..])).apply(block.view_mut());
            block.triangular = true;
            if block.rows >= 2 * block.columns {
                let mut columns = block.view_mut().t().to_owned();
                Reflector::new(columns.view()).apply(columns.view_mut());
                let factor = columns.slice(s![.., ..block.columns]);
                block.condensed = Some(Box::new(Self::new(factor.t())));
            }
        }
        block
    }

    pub fn rounded(&self) -> Block<f32> {
        self.mapped(|_, x| f32::of(x))
    }
}

impl<T: Real> Block<T> {
    pub fn zeros(rows: usize, columns: usize) -> Self {
        let bytes = padded(rows) * stride::<T>(columns) * size_of::<T>();
        let storage = Aligned::zeros(bytes / size_of::<f64>());
        Self { storage, rows, columns, triangular: false, condensed: None, entry: PhantomData }
    }

    pub fn new(matrix: ArrayView2<'_, T>) -> Self {
        let mut block = Self::zeros(matrix.nrows(), matrix.ncols());
        block.view_mut().assign(&matrix);
        block
    }

    /// A lower triangular matrix.
    pub fn lower(matrix: ArrayView2<'_, T>) -> Self {
        Self { triangular: true, ..Self::new(matrix) }
    }

    /// Each entry changed by a function of it and its row's number, which must keep zeros.
    fn mapped<U: Real>(&self, change: impl Fn(usize, T) -> U) -> Block<U> {
        let mut copy =
            Block { triangular: self.triangular, ..Block::zeros(self.rows, self.columns) };
        let rows = self.values().chunks_exact(stride::<T>(self.columns));
        let out = copy.values_mut().chunks_exact_mut(stride::<U>(self.columns));
        for (i, (out, row)) in out.zip(rows).take(self.rows).enumerate() {
            out.iter_mut().zip(row).for_each(|(out, &x)| *out = change(i, x));
        }
        copy
    }

    /// A copy with some of its rows negated.
    pub fn flipped(&self, flipped: &[bool]) -> Self {
        let signs: Vec<T> = flipped.iter().map(|&x| T::of(if x { -1.0 } else { 1.0 })).collect();
        self.mapped(|i, x| signs[i] * x)
    }

    /// A block whose scores on any axis are as long as this one's.
    pub fn shortest(&self) -> &Self {
        self.condensed.as_deref().unwrap_or(self)
    }

    fn values(&self) -> &[T] {
        cast_slice(&self.storage)
    }

    fn values_mut(&mut self) -> &mut [T] {
        cast_slice_mut(&mut self.storage)
    }

    pub fn view_mut(&mut self) -> ArrayViewMut2<'_, T> {
        let (shape, columns) = ((self.rows, stride::<T>(self.columns)), self.columns);
        let whole = ArrayViewMut2::from_shape(shape, &mut self.values_mut()[..shape.0 * shape.1]);
        whole.expect("the slice has the shape's length").slice_move(s![.., ..columns])
    }

    /// `self = Σᵢ x[x_rows[i]]ᵀ y[i]`, in whatever shape that takes.
    pub fn set_cross(&mut self, x: &Self, x_rows: &[u32], y: &Self) {
        let (x_stride, y_stride) = (stride::<T>(x.columns), stride::<T>(y.columns));
        match self.values_mut().get_mut(..padded(x.columns) * y_stride) {
            Some(values) => values.fill(T::of(0.0)),
            None => *self = Self::zeros(x.columns, y.columns),
        }
        (self.rows, self.columns) = (x.columns, y.columns);
        let starts = |(i, &row): (usize, &u32)| (row as usize * x_stride, i * y_stride);
        let mut pairs: Vec<_> = x_rows.iter().enumerate().map(starts).collect();
        for pairs in pairs.chunks_mut(PASS) {
            Arch::new().dispatch(Cross { x, y, pairs, out: self.values_mut() });
        }
    }

    /// `along = self across`
    pub fn times(&self, across: &[T], along: &mut [T]) {
        Arch::new().dispatch(Sweep { block: self, before: Some(across), along, after: None });
    }

    /// `across = selfᵀ along`, after `along = self before` if that is given.
    pub fn transposed_times(&self, before: Option<&[T]>, along: &mut [T], across: &mut [T]) {
        across.fill(T::of(0.0));
        Arch::new().dispatch(Sweep { block: self, before, along, after: Some(across) });
    }
}

const fn lanes<T: Real, S: Simd>() -> usize {
    size_of::<T::Vector<S>>() / size_of::<T>()
}

/// The first `count` vectors.
#[inline(always)]
fn vectors<T: Real, S: Simd>(values: &[T], count: usize) -> &[T::Vector<S>] {
    T::vectors::<S>(&values[..count * lanes::<T, S>()])
}

#[inline(always)]
fn vectors_mut<T: Real, S: Simd>(values: &mut [T], count: usize) -> &mut [T::Vector<S>] {
    T::vectors_mut::<S>(&mut values[..count * lanes::<T, S>()])
}

struct Sweep<'a, T> {
    block: &'a Block<T>,
    before: Option<&'a [T]>,
    along: &'a mut [T],
    after: Option<&'a mut [T]>,
}

impl<T: Real> WithSimd for Sweep<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let width = stride::<T>(self.block.columns) / lanes::<T, S>();
        let bands = vectors::<T, S>(self.block.values(), padded(self.block.rows) * width)
            .chunks_exact(LINE * width);
        for (band, along) in bands.zip(self.along.as_chunks_mut::<LINE>().0) {
            let mut rows = [&band[..width]; LINE];
            for (i, row) in rows.iter_mut().enumerate() {
                *row = &band[i * width..][..width];
            }
            if let Some(before) = self.before {
                let mut sums = [T::of(0.0).splat(simd); LINE];
                for (j, &factor) in vectors::<T, S>(before, width).iter().enumerate() {
                    for (sum, row) in sums.iter_mut().zip(rows) {
                        *sum = T::fused(simd, row[j], factor, *sum);
                    }
                }
                for (out, sum) in along.iter_mut().zip(sums) {
                    *out = T::total(simd, sum);
                }
            }
            if let Some(after) = self.after.as_mut() {
                // Copies stay in registers, since no store can alias them.
                let weights = *along;
                for (j, out) in vectors_mut::<T, S>(after, width).iter_mut().enumerate() {
                    let mut sum = *out;
                    for (weight, row) in weights.into_iter().zip(rows) {
                        sum = T::fused(simd, row[j], weight.splat(simd), sum);
                    }
                    *out = sum;
                }
            }
        }
    }
}

struct Cross<'a, T> {
    x: &'a Block<T>,
    y: &'a Block<T>,
    /// Where a row of `x` and one of `y` start, in the order of the latter.
    pairs: &'a mut [(usize, usize)],
    out: &'a mut [T],
}

impl<T: Real> WithSimd for Cross<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let mut row = 0;
        while row < self.x.columns {
            if self.x.triangular && row > 0 {
                self.drop_pairs_before(row * stride::<T>(self.x.columns));
            }
            // A tile's sums, a row of `y` and an entry of `x` must all fit in the registers.
            row += match (S::REGISTER_COUNT >= 32, self.x.columns - row) {
                (true, 5..) => self.band::<S, 8, 3>(simd, row),
                (true, _) => self.band::<S, 4, 3>(simd, row),
                (false, 6..) => self.band::<S, 6, 2>(simd, row),
                (false, _) => self.band::<S, 2, 2>(simd, row),
            };
        }
    }
}

impl<T: Real> Cross<'_, T> {
    #[inline(always)]
    fn drop_pairs_before(&mut self, x_start: usize) {
        let (pairs, mut kept) = (std::mem::take(&mut self.pairs), 0);
        for i in 0..pairs.len() {
            pairs[kept] = pairs[i];
            kept += usize::from(pairs[i].0 >= x_start);
        }
        self.pairs = &mut pairs[..kept];
    }

    #[inline(always)]
    fn band<S: Simd, const ROWS: usize, const WIDEST: usize>(
        &mut self,
        simd: S,
        row: usize,
    ) -> usize {
        let (mut done, width) = (0, stride::<T>(self.y.columns) / lanes::<T, S>());
        while done < width {
            done += match width - done {
                1 => self.tile::<S, ROWS, 1>(simd, row, done),
                2 | 4 => self.tile::<S, ROWS, 2>(simd, row, done),
                _ => self.tile::<S, ROWS, WIDEST>(simd, row, done),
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
        let (stride, column) = (stride::<T>(self.y.columns), first * lanes::<T, S>());
        let (x, y) = (&self.x.values()[row..], &self.y.values()[column..]);
        let (x_last, y_last) = (x[ROWS..].len(), y[VECTORS * lanes::<T, S>()..].len());
        let zeros = if self.y.triangular { column * stride } else { 0 };
        let mut sums = [[T::of(0.0).splat(simd); VECTORS]; ROWS];
        for &(a, b) in &self.pairs[self.pairs.partition_point(|pair| pair.1 < zeros)..] {
            // These limits never bind, but spare the loop its checks of bounds.
            let (a, b) = (a.min(x_last), b.min(y_last));
            let (x, y) = (&x[a..a + ROWS], vectors::<T, S>(&y[b..], VECTORS));
            for (sums, &x) in sums.iter_mut().zip(x) {
                for (sum, &y) in sums.iter_mut().zip(y) {
                    *sum = T::fused(simd, x.splat(simd), y, *sum);
                }
            }
        }
        let (out, width) = (T::vectors_mut::<S>(self.out), stride / lanes::<T, S>());
        for (i, sums) in sums.into_iter().enumerate() {
            for (out, sum) in out[(row + i) * width + first..][..VECTORS].iter_mut().zip(sums) {
                *out = T::fused(simd, T::of(1.0).splat(simd), sum, *out);
            }
        }
        VECTORS
    }
}
