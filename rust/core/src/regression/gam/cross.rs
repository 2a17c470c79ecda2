//! Symmetric matrices with the pattern of a model's cross-products.

use ndarray::{Array2, ArrayView2, Axis, s};

use crate::linalg::{add_product, product_into};

/// No row of the design belongs to two nodes, so nothing lies between them.
#[derive(Debug, Clone)]
pub struct Cross {
    /// Among the free coefficients.
    pub free: Array2<f64>,
    /// The forest's coefficients against the free ones.
    pub mixed: Array2<f64>,
    /// Each node's square, one below the other.
    pub blocks: Array2<f64>,
}

impl Cross {
    pub fn zeros(free: usize, grouped: usize, channels: usize) -> Self {
        Self {
            free: Array2::zeros((free, free)),
            mixed: Array2::zeros((grouped, free)),
            blocks: Array2::zeros((grouped, channels)),
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.free += &other.free;
        self.mixed += &other.mixed;
        self.blocks += &other.blocks;
    }

    pub fn multiply(&self, x: ArrayView2<'_, f64>) -> Array2<f64> {
        let mut out = Array2::zeros(x.dim());
        let (upper, lower) = x.split_at(Axis(0), self.free.nrows());
        let (mut top, mut bottom) = out.view_mut().split_at(Axis(0), self.free.nrows());
        add_product(top.view_mut(), 1.0, self.free.view(), upper);
        let k = self.blocks.ncols();
        if k > 0 {
            for first in (0..self.blocks.nrows()).step_by(k) {
                let own = s![first..first + k, ..];
                product_into(bottom.slice_mut(own), self.blocks.slice(own), lower.slice(own));
            }
            add_product(top, 1.0, self.mixed.t(), lower);
            add_product(bottom, 1.0, self.mixed.view(), upper);
        }
        out
    }
}
