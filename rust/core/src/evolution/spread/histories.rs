//! Other ways in which the same traits could have evolved.
//!
//! Under the model, standardised contrasts are independent, alike and symmetric. Shuffling them and
//! drawing their signs therefore simulates it, without an estimate of the variables' covariance.

use std::ops::Range;

use ndarray::{ArrayView2, s};
use rand_chacha::rand_core::Rng;

use crate::resample::Draw;
use crate::tree::{Pruning, Tree};

/// The model of so many columns: its tree, and a factor for each tip's deviations.
#[derive(Debug, Clone)]
pub struct Block {
    pub tree: Tree,
    pub scales: Vec<f64>,
    pub columns: usize,
}

struct Part<'a> {
    pruning: Pruning<'a>,
    columns: Range<usize>,
    /// The tips whose factor is not 1, and that factor.
    scaled: Vec<(usize, f64)>,
    root: Vec<f64>,
    contrasts: Vec<f64>,
}

pub struct Histories<'a> {
    parts: Vec<Part<'a>>,
    observed: Vec<f64>,
    pub(super) width: usize,
}

impl<'a> Histories<'a> {
    /// `values` are the tips' deviations from the root, with the `blocks` side by side.
    pub fn new(blocks: &'a [Block], values: ArrayView2<'_, f64>) -> Self {
        let mut end = 0;
        let part = |Block { tree, scales, columns: width }: &'a Block| {
            let (pruning, width) = (Pruning::new(tree, tree.lengths().to_vec()), *width);
            end += width;
            let scaled: Vec<_> = tree
                .tips()
                .into_iter()
                .zip(scales.iter().copied())
                .filter(|x| x.1 != 1.0)
                .collect();
            let mut means = tree.at_tips(values.slice(s![.., end - width..end]));
            for &(tip, scale) in &scaled {
                means[tip * width..][..width].iter_mut().for_each(|x| *x /= scale);
            }
            let mut rows = vec![0.0; means.len()];
            pruning.rise(&mut means, &mut rows, width);
            let contrasts = pruning
                .contrasted()
                .flat_map(|node| &rows[node * width..][..width])
                .copied()
                .collect();
            Part {
                pruning,
                columns: end - width..end,
                scaled,
                root: means[..width].to_vec(),
                contrasts,
            }
        };
        let (parts, observed) = (blocks.iter().map(part).collect(), blocks[0].tree.at_tips(values));
        Self { parts, observed, width: values.ncols() }
    }

    /// A buffer with one row a node.
    pub(super) fn blank(&self) -> Vec<f64> {
        vec![0.0; self.observed.len()]
    }

    /// Fill the tips' rows. The draw permutes the contrasts, of which there is one fewer than tips,
    /// and all blocks take the same order and signs.
    #[inline(always)]
    pub(super) fn fill(&self, draw: &Draw, rows: &mut [f64]) {
        if draw.number == 0 {
            return rows.copy_from_slice(&self.observed);
        }
        for Part { pruning, columns, scaled, root, contrasts } in &self.parts {
            let (width, mut random, mut next) = (columns.len(), draw.rng(), 0);
            rows[columns.clone()].copy_from_slice(root);
            pruning.rebuild(rows, self.width, columns.clone(), || {
                next += 1;
                let row = &contrasts[draw.rows[next - 1] as usize * width..][..width];
                (row, f64::from(random.next_u32() & 2) - 1.0)
            });
            for &(tip, scale) in scaled {
                rows[tip * self.width..][columns.clone()].iter_mut().for_each(|x| *x *= scale);
            }
        }
    }
}
