//! Sums of squares from the rows' inner products, as distances give them without any axes.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, s};

use super::Model;
use super::cells::Cells;
use super::operator::{Inputs, Operator, negated_if};
use super::panels::{PANEL, Panels, Rows};
use super::sweep::{Sweep, destinations};
use crate::linalg::aligned::Aligned;
use crate::linalg::matmul;
use crate::resample::{self, Draw, Schedule, Statistic};
use crate::runtime::{Control, vectorised};
use crate::{Error, Result};

struct QuadraticForms<'a> {
    /// The upper triangle, with the entries that stand for two doubled.
    triangle: Panels<'a>,
    sweep: Sweep,
    sums: usize,
    /// From the cell sums to the sums along the vectors.
    mix: Operator,
    /// The vectors, one a column.
    vectors: Array2<f64>,
}

impl Statistic for QuadraticForms<'_> {
    /// Each draw's inputs, destinations and cell sums, and one draw's sums along the vectors.
    type Workspace = (Vec<Inputs>, Vec<Vec<u32>>, Vec<Aligned>, Aligned);

    fn width(&self) -> usize {
        self.vectors.ncols()
    }

    fn batch(&self) -> usize {
        (2_000_000_000 / self.vectors.len() / self.vectors.nrows()).clamp(4, 32)
    }

    fn workspace(&self) -> Self::Workspace {
        let (batch, mixed) = (self.batch(), Aligned::zeros(self.width() * PANEL));
        let sums = (0..batch).map(|_| Aligned::zeros(self.sums * PANEL)).collect();
        (vec![Inputs::default(); batch], vec![Vec::new(); batch], sums, mixed)
    }

    fn evaluate(
        &self,
        draws: &[Draw],
        (inputs, places, sums, mixed): &mut Self::Workspace,
        mut out: ArrayViewMut2<'_, f64>,
    ) -> Result<()> {
        let (inputs, width) = (&mut inputs[..draws.len()], self.width());
        for ((draw, inputs), places) in draws.iter().zip(&mut *inputs).zip(&mut *places) {
            destinations(draw, places);
            self.sweep.rearranged_inputs(draw, places, inputs);
        }
        let vectors = self.vectors.as_slice().expect("rows are contiguous");
        for (first, panel) in self.triangle.iter() {
            self.sweep.apply_each(inputs, panel, sums, (0, PANEL));
            let each = draws.iter().zip(&*places).zip(&*sums).zip(out.outer_iter_mut());
            for (((draw, places), sums), out) in each {
                let sums = Rows { values: sums, stride: PANEL, columns: panel.columns };
                self.mix.apply(sums, mixed, PANEL);
                let out = out.into_slice().expect("rows are contiguous");
                vectorised(
                    #[inline(always)]
                    || {
                        for (column, &place) in places[first..][..panel.columns].iter().enumerate()
                        {
                            let flipped = draw.flipped.get(place as usize) == Some(&true);
                            let weights = &vectors[place as usize * width..][..width];
                            let sums = mixed[column..].iter().step_by(PANEL);
                            for ((out, &weight), sum) in out.iter_mut().zip(weights).zip(sums) {
                                *out += negated_if(flipped, weight) * sum;
                            }
                        }
                    },
                );
            }
        }
        Ok(())
    }
}

/// In each draw `Π`, `vᵀΠ products Πᵀv` for each vector `v`, which is a row of `coordinates` in the
/// model's basis. The work does not grow with the number of groups.
///
/// # Errors
/// Inputs that belong to another fit, or cancellation.
pub fn quadratic_forms(
    model: &Model<'_>,
    products: ArrayView2<'_, f64>,
    coordinates: ArrayView2<'_, f64>,
    schedule: &Schedule,
    draws: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    model.check(schedule)?;
    let (rank, n) = model.basis.dim();
    if products.dim() != (n, n) || coordinates.ncols() != rank || coordinates.is_empty() {
        return Err(Error::Input("the products or the vectors are not this fit's".into()));
    }
    let sparse = Cells::sparse(model.basis, model.groupings);
    let cells = sparse.filter(|cells| cells.sums.cost() < model.basis.len());
    let cells = cells.unwrap_or_else(|| Cells::dense(model.basis));
    let mut mix = Operator::default();
    mix.extend(matmul(coordinates, cells.coordinates.view()).view());
    let upper = |rows: Range<usize>| {
        let mut block = Array2::zeros((rows.len(), n));
        for (mut row, i) in block.outer_iter_mut().zip(rows) {
            row.slice_mut(s![i..]).scaled_add(2.0, &products.slice(s![i, i..]));
            row[i] /= 2.0;
        }
        block
    };
    let forms = QuadraticForms {
        triangle: Panels::from_rows((n, n), upper, control)?.trimmed(),
        sweep: Sweep::new(&cells.sums, (0..n as u32).collect()),
        sums: cells.sums.outputs(),
        mix,
        vectors: matmul(model.basis.t(), coordinates.t()),
    };
    resample::run(schedule, draws, &forms, control)
}
