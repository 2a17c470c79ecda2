//! A design matrix as borrowed columns, with large factors left as codes.

use std::ops::Range;

use crate::family::rows::PerRow;

/// Columns of which each row has at most one that is not zero.
#[derive(Debug, Clone, Copy)]
pub struct Coded<'a> {
    /// The number of the first column's coefficient.
    pub first: usize,
    pub width: usize,
    /// Each row's column, or a negative number if it has none.
    pub codes: &'a [i64],
    pub values: PerRow<'a>,
}

impl Coded<'_> {
    /// The coefficient that a row has a value for, and that value.
    #[inline(always)]
    pub fn at(&self, row: usize) -> Option<(usize, f64)> {
        usize::try_from(self.codes[row]).ok().map(|code| (self.first + code, self.values.at(row)))
    }
}

/// The columns of one linear predictor. Coefficients are numbered through the whole model.
#[derive(Debug, Clone)]
pub struct Design<'a> {
    pub dense: Vec<(usize, &'a [f64])>,
    pub coded: Vec<Coded<'a>>,
    pub offset: PerRow<'a>,
}

impl Design<'_> {
    pub fn is_empty(&self) -> bool {
        self.dense.is_empty() && self.coded.is_empty()
    }

    /// The offset plus the columns times their coefficients.
    #[inline(always)]
    pub fn predict(&self, coefficients: &[f64], rows: Range<usize>, out: &mut [f64]) {
        out.iter_mut().zip(rows.clone()).for_each(|(out, row)| *out = self.offset.at(row));
        self.add_product(coefficients, rows, out);
    }

    #[inline(always)]
    pub fn add_product(&self, coefficients: &[f64], rows: Range<usize>, out: &mut [f64]) {
        for &(number, column) in &self.dense {
            let coefficient = coefficients[number];
            out.iter_mut().zip(&column[rows.clone()]).for_each(|(out, x)| *out += coefficient * x);
        }
        for coded in &self.coded {
            for (out, row) in out.iter_mut().zip(rows.clone()) {
                *out += coded.at(row).map_or(0.0, |(number, x)| coefficients[number] * x);
            }
        }
    }
}
