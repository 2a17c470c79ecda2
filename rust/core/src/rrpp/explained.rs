//! Sums of squares for factors with so many levels that a design matrix would be the main cost.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, ArrayViewMut2};

use super::Groupings;
use super::cells::members;
use super::operator::{Inputs, Operator};
use super::panels::{PANEL, Panels};
use crate::linalg::aligned::{Aligned, LINE};
use crate::resample::{self, Draw, Schedule, Statistic};
use crate::runtime::Control;
use crate::{Error, Result};

struct Explained<'a> {
    values: Panels<'a>,
    /// The sum of each group and along each vector, aimed at the `width` results.
    sums: Operator,
    width: usize,
}

impl Statistic for Explained<'_> {
    /// Each draw's rearranged inputs, a panel of sums, and a line of partial sums for each result.
    type Workspace = (Vec<Inputs>, Aligned, Aligned);

    fn width(&self) -> usize {
        self.width
    }

    fn batch(&self) -> usize {
        (100_000_000 / (self.sums.cost() * self.values.columns().max(PANEL)).max(1)).clamp(1, 16)
    }

    fn workspace(&self) -> Self::Workspace {
        let scratch = Aligned::zeros(self.sums.outputs() * PANEL);
        (
            vec![Inputs::default(); self.batch()],
            scratch,
            Aligned::zeros(self.batch() * self.width * LINE),
        )
    }

    fn evaluate(
        &self,
        draws: &[Draw],
        (inputs, scratch, lines): &mut Self::Workspace,
        mut out: ArrayViewMut2<'_, f64>,
    ) -> Result<()> {
        let inputs = &mut inputs[..draws.len()];
        for (draw, inputs) in draws.iter().zip(inputs.iter_mut()) {
            self.sums.rearranged_inputs(draw, inputs);
        }
        lines.fill(0.0);
        let lines = lines.as_chunks_mut().0;
        for (_, panel) in self.values.iter() {
            for (inputs, lines) in inputs.iter().zip(lines.chunks_mut(self.width.max(1))) {
                self.sums.add_squares(Some(inputs), panel, scratch, lines);
            }
        }
        out.iter_mut().zip(lines).for_each(|(out, line)| *out = line.iter().sum());
        Ok(())
    }
}

/// In each draw, the sum of squares about zero that each grouping's means explain, and then that
/// which each unit-length row of `vectors` explains.
///
/// # Errors
/// The inputs differ in their number of rows, or the work is cancelled.
pub fn explained(
    values: ArrayView2<'_, f64>,
    groupings: Groupings<'_>,
    vectors: ArrayView2<'_, f64>,
    schedule: &Schedule,
    draws: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let n = values.nrows();
    if [groupings.ncols(), vectors.ncols(), schedule.rows()] != [n; 3] {
        return Err(Error::Input("the values and their design differ in their rows".into()));
    }
    let mut sums = Operator::default();
    for (number, codes) in groupings.outer_iter().enumerate() {
        for group in members(n, |row| codes[row]) {
            let rows: Vec<u32> = group.iter().map(|&row| row as u32).collect();
            sums.push(&rows, Array2::ones((1, rows.len())).view());
            sums.aim([(number, (rows.len() as f64).recip())]);
        }
    }
    sums.push(&(0..n as u32).collect::<Vec<u32>>(), vectors);
    sums.aim((groupings.nrows()..).map(|number| (number, 1.0)));
    let (values, width) = (Panels::of(values, control)?, groupings.nrows() + vectors.nrows());
    resample::run(schedule, draws, &Explained { values, sums, width }, control)
}
