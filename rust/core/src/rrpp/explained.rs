//! Sums of squares for factors with so many levels that a design matrix would be the main cost.

use std::ops::Range;

use ndarray::{Array2, ArrayView1, ArrayView2, ArrayViewMut2, Axis, s};

use super::Groupings;
use super::cells::{Cells, members};
use super::manova::{RIDGE, add_statistics};
use super::operator::{Inputs, Operator};
use super::panels::{PANEL, Panels, Rows};
use super::refit::PermutedProduct;
use crate::linalg::aligned::{Aligned, LINE};
use crate::linalg::{
    add_product, cholesky, gram, solve_lower, sum_of_squares, symmetric_eigenvalues,
};
use crate::resample::{self, Draw, Schedule, Statistic, run_each};
use crate::runtime::Control;
use crate::{Error, Result};

struct Explained<'a> {
    values: Panels<'a>,
    /// The sum of each group, and perhaps along each vector, aimed at the `width` results.
    sums: Operator,
    /// Where it is cheaper, the sums of cells, and what takes those to the sums along the vectors.
    by_cells: Option<(Operator, Operator)>,
    width: usize,
    rows: usize,
}

struct Workspace {
    /// For each draw, the inputs of both kinds of sums.
    inputs: Vec<[Inputs; 2]>,
    cells: Aligned,
    scratch: Aligned,
    /// For each draw, a line of partial sums for each result.
    lines: Aligned,
    /// The flips that a draw of twice the rows stands for.
    signs: Option<Draw>,
}

impl Statistic for Explained<'_> {
    type Workspace = Workspace;

    fn width(&self) -> usize {
        self.width
    }

    fn batch(&self) -> usize {
        let cost = self.sums.cost() + self.by_cells.as_ref().map_or(0, |(cells, _)| cells.cost());
        (200_000_000 / (cost * self.values.columns().max(PANEL)).max(1)).clamp(1, 16)
    }

    fn workspace(&self) -> Self::Workspace {
        let cells = self.by_cells.as_ref().map_or(0, |(cells, _)| cells.outputs());
        Workspace {
            inputs: vec![Default::default(); self.batch()],
            cells: Aligned::zeros(cells * PANEL),
            scratch: Aligned::zeros(self.sums.outputs().max(self.width) * PANEL),
            lines: Aligned::zeros(self.batch() * self.width * LINE),
            signs: None,
        }
    }

    fn evaluate(
        &self,
        draws: &[Draw],
        Workspace { inputs, cells, scratch, lines, signs }: &mut Workspace,
        mut out: ArrayViewMut2<'_, f64>,
    ) -> Result<()> {
        let (inputs, n) = (&mut inputs[..draws.len()], self.rows);
        for (mut draw, [own, of_cells]) in draws.iter().zip(inputs.iter_mut()) {
            if draw.rows.len() > n {
                let signs = signs.get_or_insert_with(|| draw.clone());
                signs.flipped.clear();
                signs.flipped.extend(draw.rows[..n].iter().map(|&row| row as usize >= n));
                draw = signs;
            }
            self.sums.rearranged_inputs(draw, own);
            self.by_cells.iter().for_each(|(sums, _)| sums.rearranged_inputs(draw, of_cells));
        }
        lines.fill(0.0);
        let lines = lines.as_chunks_mut().0;
        for (_, panel) in self.values.iter() {
            for ([own, of_cells], lines) in inputs.iter().zip(lines.chunks_mut(self.width.max(1))) {
                self.sums.add_squares(Some(own), panel, scratch, lines);
                if let Some((sums, mix)) = &self.by_cells {
                    sums.apply_rearranged(of_cells, panel, cells, panel.stride);
                    mix.add_squares(None, Rows { values: cells, ..panel }, scratch, lines);
                }
            }
        }
        out.iter_mut().zip(lines).for_each(|(out, line)| *out = line.iter().sum());
        Ok(())
    }
}

/// The rows of each level, and the unit vector along which their mean lies. In a weighted fit, that
/// follows the `roots` of the weights.
fn level_vectors(
    levels: ArrayView1<'_, u32>,
    roots: Option<ArrayView1<'_, f64>>,
) -> impl Iterator<Item = (Vec<u32>, Array2<f64>)> {
    members(levels.len(), |row| levels[row]).into_iter().map(move |group| {
        let root = |(_, i)| roots.map_or(1.0, |roots| roots[group[i]]);
        let vector = Array2::from_shape_fn((1, group.len()), root);
        let length = sum_of_squares(vector.view()).sqrt();
        (group.iter().map(|&row| row as u32).collect(), vector / length)
    })
}

/// In each draw, the sum of squares about zero that each grouping's means explain, and then that
/// which each unit-length row of `vectors` explains. `hints` may tell in which cells the vectors
/// are alike, which affects speed alone. The means are weighted by the squares of any `roots`.
///
/// In a schedule of twice the rows, row `i` changes sign where it changes places with row `n + i`.
///
/// # Errors
/// The inputs differ in their number of rows, or the work is cancelled.
pub fn explained(
    values: ArrayView2<'_, f64>,
    (groupings, roots): (Groupings<'_>, Option<ArrayView1<'_, f64>>),
    vectors: ArrayView2<'_, f64>,
    hints: Groupings<'_>,
    schedule: &Schedule,
    draws: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let n = values.nrows();
    if [groupings.ncols(), vectors.ncols(), hints.ncols(), roots.map_or(n, |x| x.len())] != [n; 4]
        || ![n, 2 * n].contains(&schedule.rows())
    {
        return Err(Error::Input("the values and their design differ in their rows".into()));
    }
    let mut sums = Operator::default();
    for (number, codes) in groupings.outer_iter().enumerate() {
        for (rows, vector) in level_vectors(codes, roots) {
            sums.push(&rows, vector.view());
            sums.aim([(number, 1.0)]);
        }
    }
    let targets = || (groupings.nrows()..).map(|number| (number, 1.0));
    let mut by_cells = Cells::if_cheaper(vectors, hints).map(|(cells, mix)| (cells.sums, mix));
    if let Some((_, mix)) = &mut by_cells {
        mix.aim(targets());
    } else {
        sums.push(&(0..n as u32).collect::<Vec<u32>>(), vectors);
        sums.aim(targets());
    }
    let (values, width) = (Panels::of(values, control)?, groupings.nrows() + vectors.nrows());
    resample::run(schedule, draws, &Explained { values, sums, by_cells, width, rows: n }, control)
}

/// The statistics of [`super::manova`] in each draw, for variables whose null residuals are the
/// orthonormal columns of `white`. What shorter columns lack of that is a ridge on the error.
///
/// The term and the complete model are the two rows of `weights`: a weight for the projection on
/// the means of `levels`, and one for that on each unit-length row of `vectors`.
///
/// # Errors
/// The inputs differ in their sizes, the model fits a variable exactly, or the work is cancelled.
pub fn explained_roots(
    white: ArrayView2<'_, f64>,
    (levels, roots): (ArrayView1<'_, u32>, Option<ArrayView1<'_, f64>>),
    vectors: ArrayView2<'_, f64>,
    weights: ArrayView2<'_, f64>,
    schedule: &Schedule,
    draws: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let ((n, variables), count) = (white.dim(), vectors.nrows());
    if [levels.len(), vectors.ncols(), schedule.rows(), roots.map_or(n, |x| x.len())] != [n; 4]
        || weights.dim() != (2, 1 + count)
    {
        return Err(Error::Input("the values and their design differ in their sizes".into()));
    }
    let mut sums = Operator::default();
    sums.push(&(0..n as u32).collect::<Vec<u32>>(), vectors);
    if weights.column(0).iter().any(|&weight| weight != 0.0) {
        level_vectors(levels, roots).for_each(|(rows, vector)| sums.push(&rows, vector.view()));
    }
    let product = PermutedProduct::of_operator(sums, Panels::of(white, control)?);
    let evaluate = |draw: &Draw, workspace: &mut _, out: &mut [f64]| {
        let sums = product.of(draw, workspace);
        let (along, means) = sums.view().split_at(Axis(0), count);
        let of_means = gram(means.t());
        let [term, complete] = [0, 1].map(|model| {
            let mut products = &of_means * weights[[model, 0]];
            let weighted = &along.t() * &weights.slice(s![model, 1..]);
            add_product(products.view_mut(), 1.0, weighted.view(), along);
            products
        });
        let lower = cholesky((Array2::eye(variables) * (1.0 + RIDGE) - complete).view())?;
        let ratio = solve_lower(lower.view(), solve_lower(lower.view(), term.view()).t());
        add_statistics(symmetric_eigenvalues(ratio.view())?, out);
        Ok(())
    };
    run_each(schedule, draws, 4, || product.workspace(), evaluate, control)
}
