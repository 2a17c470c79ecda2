//! Symmetric matrices with the pattern of a model's cross-products.

use std::sync::{Arc, OnceLock};

use ndarray::{Array2, ArrayView2, s};

use super::small::Small;
use crate::linalg::add_product;
use crate::runtime::memory;

/// Zeros in a shorter gap cost less than another run would.
const GAP: usize = 3;

/// No row of the design belongs to two nodes, so nothing lies between them.
#[derive(Debug, Clone)]
pub struct Cross {
    /// Among the free coefficients.
    pub(crate) free: Array2<f64>,
    /// The forest's coefficients against the free ones.
    pub(crate) mixed: Array2<f64>,
    /// Each node's square, one below the other.
    pub(crate) blocks: Array2<f64>,
    links: OnceLock<Arc<Links>>,
}

/// The entries of a matrix that is stored row by row.
pub(crate) fn flat(matrix: &mut Array2<f64>) -> &mut [f64] {
    matrix.as_slice_mut().expect("row by row")
}

impl Cross {
    /// All are stored row by row.
    pub fn new(free: Array2<f64>, mixed: Array2<f64>, blocks: Array2<f64>) -> Self {
        Self { free, mixed, blocks, links: OnceLock::new() }
    }

    pub fn into_parts(self) -> [Array2<f64>; 3] {
        [self.free, self.mixed, self.blocks]
    }

    pub(crate) fn zeros(free: usize, grouped: usize, channels: usize) -> Self {
        let zeros = |rows, columns| memory::zeros((rows, columns));
        Self::new(zeros(free, free), zeros(grouped, free), zeros(grouped, channels))
    }

    pub(crate) fn plus(self, other: &Self) -> Self {
        Self::new(self.free + &other.free, self.mixed + &other.mixed, self.blocks + &other.blocks)
    }

    pub(crate) fn squares(&self) -> &[f64] {
        self.blocks.as_slice().expect("row by row")
    }

    pub(crate) fn links(&self) -> &Arc<Links> {
        self.links.get_or_init(|| Arc::new(Links::of(&self.mixed, self.blocks.ncols())))
    }

    pub fn multiply(&self, x: ArrayView2<'_, f64>) -> Array2<f64> {
        let (free, k, width) = (self.free.nrows(), self.blocks.ncols(), x.ncols());
        let (x, mut out) = (x.as_standard_layout(), Array2::zeros(x.dim()));
        add_product(out.slice_mut(s![..free, ..]), 1.0, self.free.view(), x.slice(s![..free, ..]));
        if k * width > 0 {
            let (upper, lower) = x.as_slice().expect("row by row").split_at(free * width);
            let (top, bottom) = flat(&mut out).split_at_mut(free * width);
            let nodes = lower.chunks(k * width).zip(bottom.chunks_mut(k * width));
            for (square, (x, out)) in self.squares().chunks(k * k).zip(nodes) {
                Small::square(square, k).add_times(x, width, out);
            }
            self.links().add_transposed(lower, width, top);
            self.links().add_times(upper, width, bottom);
        }
        out
    }
}

/// The matrix `B` between the forest and the free coefficients, without its zeros: an ancestor has
/// no rows, and a level meets few of another factor's.
#[derive(Debug, Default)]
pub(crate) struct Links {
    /// A node's first row, and the first and the number of some neighbouring columns.
    runs: Vec<(usize, usize, usize)>,
    values: Vec<f64>,
    k: usize,
}

impl Links {
    fn of(mixed: &Array2<f64>, k: usize) -> Self {
        let (mut links, free) = (Self { k, ..Self::default() }, mixed.ncols());
        let mut used = vec![false; free];
        let nodes = mixed.as_slice().expect("row by row").chunks((k * free).max(1));
        for (node, rows) in nodes.enumerate() {
            used.fill(false);
            for row in rows.chunks(free) {
                used.iter_mut().zip(row).for_each(|(used, &x)| *used |= x != 0.0);
            }
            let mut columns = (0..free).filter(|&column| used[column]).peekable();
            while let Some(first) = columns.next() {
                let mut last = first;
                while let Some(next) = columns.next_if(|&next| next <= last + GAP) {
                    last = next;
                }
                links.runs.push((node * k, first, last + 1 - first));
                rows.chunks(free).for_each(|row| links.values.extend(&row[first..=last]));
            }
        }
        links
    }

    fn for_each(&self, mut visit: impl FnMut(usize, usize, Small<'_>)) {
        let mut done = 0;
        for &(row, column, count) in &self.runs {
            visit(row, column, Small::new(&self.values[done..], self.k, count));
            done += self.k * count;
        }
    }

    /// `out += B x`, for `width` columns stored row by row.
    pub fn add_times(&self, x: &[f64], width: usize, out: &mut [f64]) {
        self.for_each(|row, column, run| {
            run.add_times(&x[column * width..], width, &mut out[row * width..]);
        });
    }

    /// `out += Bᵀ x`.
    pub fn add_transposed(&self, x: &[f64], width: usize, out: &mut [f64]) {
        self.for_each(|row, column, run| {
            run.t().add_times(&x[row * width..], width, &mut out[column * width..]);
        });
    }
}
