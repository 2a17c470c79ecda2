//! The one layout of a design matrix: borrowed dense columns, and blocks of strips.

use std::ops::Range;

use super::Strip;
use crate::family::rows::PerRow;
use crate::runtime::vectorised;

/// Consecutive columns: the sum of some strips over `raw` columns, times a transform.
#[derive(Debug, Clone)]
pub struct Block<'a> {
    /// The number of the first column's coefficient.
    pub first: usize,
    pub strips: Vec<Strip<'a>>,
    pub raw: usize,
    /// One row a raw column, stored row by row.
    pub transform: Option<&'a [f64]>,
}

impl<'a> Block<'a> {
    /// `width` dense columns, stored row by row.
    pub fn dense(first: usize, values: &'a [f64], width: usize) -> Self {
        Self { first, strips: vec![Strip::new(&[], values, width)], raw: width, transform: None }
    }

    /// The numbers of its coefficients.
    pub fn numbers(&self) -> Range<usize> {
        self.first
            ..self.first + self.transform.map_or(self.raw, |transform| transform.len() / self.raw)
    }

    /// Whether each row has one entry, as a factor's columns have.
    pub(super) fn is_coded(&self) -> bool {
        self.transform.is_none() && matches!(self.strips[..], [only] if only.is_coded())
    }

    /// The coefficient that a row of a coded block has a value for, and that value.
    #[inline(always)]
    pub(super) fn at(&self, row: usize) -> (usize, f64) {
        let (start, value) = self.strips[0].entry(row);
        (self.first + start, value)
    }
}

/// The columns of one linear predictor, each beside the number of its coefficient.
#[derive(Debug, Clone)]
pub struct Design<'a> {
    pub width: usize,
    pub columns: Vec<(usize, &'a [f64])>,
    /// Without penalties, each must be coded.
    pub blocks: Vec<Block<'a>>,
    pub offset: PerRow<'a>,
}

impl Default for Design<'_> {
    fn default() -> Self {
        Self::of(&[])
    }
}

impl<'a> Design<'a> {
    /// Dense columns alone.
    pub fn of(columns: &[&'a [f64]]) -> Self {
        let numbered = columns.iter().copied().enumerate().collect();
        Self { width: columns.len(), columns: numbered, blocks: vec![], offset: PerRow(&[0.0]) }
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty() && self.blocks.is_empty()
    }

    pub(super) fn numbered_from(&self, first: usize) -> Self {
        let mut moved = self.clone();
        moved.columns.iter_mut().for_each(|(number, _)| *number += first);
        moved.blocks.iter_mut().for_each(|block| block.first += first);
        moved
    }

    /// The offset plus the columns times their coefficients, where all blocks are coded.
    #[inline(always)]
    pub(super) fn predict(&self, coefficients: &[f64], rows: Range<usize>, out: &mut [f64]) {
        match self.offset.0 {
            &[constant] => out[..rows.len()].fill(constant),
            each => out[..rows.len()].copy_from_slice(&each[rows.clone()]),
        }
        self.add_product(coefficients, rows, out);
    }

    #[inline(always)]
    pub(super) fn add_product(&self, coefficients: &[f64], rows: Range<usize>, out: &mut [f64]) {
        let (eights, rest) = self.columns.as_chunks::<8>();
        let (threes, ones) = rest.as_chunks::<3>();
        eights.iter().for_each(|columns| add_columns(columns, coefficients, rows.clone(), out));
        threes.iter().for_each(|columns| add_columns(columns, coefficients, rows.clone(), out));
        ones.iter().for_each(|&column| add_columns(&[column], coefficients, rows.clone(), out));
        for block in &self.blocks {
            for (out, (number, x)) in out.iter_mut().zip(rows.clone().map(|row| block.at(row))) {
                *out += coefficients[number] * x;
            }
        }
    }
}

/// Reading several columns side by side keeps memory busy, where one alone would wait for it.
fn add_columns<const K: usize>(
    columns: &[(usize, &[f64]); K],
    coefficients: &[f64],
    rows: Range<usize>,
    out: &mut [f64],
) {
    let out = &mut out[..rows.len()];
    let mut parts = [(0.0, &[][..]); K];
    for (part, (number, column)) in parts.iter_mut().zip(columns) {
        *part = (coefficients[*number], &column[rows.start..]);
    }
    vectorised(
        #[inline(always)]
        move || {
            let count = out.len();
            for part in &mut parts {
                part.1 = &part.1[..count];
            }
            for k in 0..count {
                let mut sum = out[k];
                for (coefficient, column) in parts {
                    sum += coefficient * column[k];
                }
                out[k] = sum;
            }
        },
    );
}
