//! The columns of a scale from a few in each cell, for draws that leave the rows in their cells.
//!
//! Within a cell, the design `Q` is a combination of the cell's own basis `C`. So the cell's signed
//! sums of `C` and of `VC` give those of `Q` and of `VQ`, however many groups there are.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, concatenate, s};

use super::scale::Dispersion;
use super::{add_multiple, right_side};
use crate::Result;
use crate::linalg::aligned::{Aligned, padded};
use crate::linalg::matmul;
use crate::rrpp::Model;
use crate::rrpp::cells::{ByRow, Cells};
use crate::rrpp::operator::Operator;
use crate::rrpp::panels::Rows;
use crate::rrpp::refit::PermutedProduct;
use crate::runtime::Control;

/// What takes the cell sums of the residuals, `C` and `VC` to the product that the scales need.
pub(super) struct Local {
    cells: Vec<Range<usize>>,
    depth: usize,
    /// For each vector of `C`, its part in the columns of [`Dispersion::columns`].
    parts: Array2<f64>,
    /// From the cells to the contrasts' rows.
    mix: Operator,
    start: usize,
}

impl Local {
    /// With the product that gives its sums, if that is less work than the columns themselves.
    pub fn if_cheaper<'a>(
        model: &Model<'_>,
        rows: ArrayView2<'_, f64>,
        dispersion: &Dispersion,
        residuals: ArrayView2<'a, f64>,
        control: &Control,
    ) -> Result<Option<(Self, PermutedProduct<'a>)>> {
        let Some(Cells { sums, coordinates, .. }) = Cells::sparse(model.basis, model.groupings)
        else {
            return Ok(None);
        };
        let ((rank, n), variables) = (model.basis.dim(), residuals.ncols());
        let ByRow { cells, weights, depth, .. } = ByRow::of(&sums, n);
        let (mixing, whole) = (rows.nrows() * sums.outputs(), padded(variables + 2 * rank));
        let cost = sums.cost() * padded(variables + 2 * depth)
            + (mixing + 3 * depth * sums.outputs()) * whole;
        if cost >= (rows.nrows() * n).min(sums.cost() + mixing) * whole {
            return Ok(None);
        }
        let own = ArrayView2::from_shape((n, depth), &weights).expect("each row has its places");
        let columns = |rows: Range<usize>| {
            let own = own.slice(s![rows.clone(), ..]);
            let weighted = &own * &dispersion.variances.slice(s![rows, ndarray::NewAxis]);
            concatenate![Axis(1), own, weighted]
        };
        let (right, start) = right_side(residuals, 2 * depth, columns, control)?;
        let mut mix = Operator::default();
        mix.extend(matmul(rows, coordinates.view()).view());
        let fitted = -0.5 * matmul(coordinates.t(), dispersion.covariance.view());
        let parts =
            concatenate![Axis(1), coordinates.t(), fitted].as_standard_layout().into_owned();
        Ok(Some((
            Self { cells, depth, parts, mix, start },
            PermutedProduct::of_operator(sums, right),
        )))
    }

    /// Where the scale's columns start.
    pub fn start(&self) -> usize {
        self.start
    }

    fn columns(&self) -> usize {
        self.start + self.parts.ncols()
    }

    pub fn workspace(&self) -> [Aligned; 2] {
        [self.parts.nrows(), self.mix.outputs()]
            .map(|rows| Aligned::zeros(rows * padded(self.columns())))
    }

    #[inline(always)]
    pub fn expanded<'w>(
        &self,
        sums: ArrayView2<'_, f64>,
        [whole, mixed]: &'w mut [Aligned; 2],
    ) -> ArrayViewMut2<'w, f64> {
        let (columns, rank) = (self.columns(), self.parts.ncols() / 2);
        for cell in &self.cells {
            for output in cell.clone() {
                let sums = sums.row(output);
                let sums = sums.to_slice().expect("rows are contiguous").split_at(self.start);
                let (leading, scale) =
                    whole[output * padded(columns)..][..columns].split_at_mut(self.start);
                leading.copy_from_slice(sums.0);
                scale.fill(0.0);
                for (place, vector) in cell.clone().enumerate() {
                    let part = self.parts.row(vector);
                    let part = part.to_slice().expect("rows are contiguous");
                    add_multiple(scale, sums.1[place], part);
                    add_multiple(&mut scale[rank..], sums.1[self.depth + place], &part[..rank]);
                }
            }
        }
        self.mix.apply(Rows::padded(whole, columns), mixed, padded(columns));
        mixed.matrix(self.mix.outputs(), columns)
    }
}
