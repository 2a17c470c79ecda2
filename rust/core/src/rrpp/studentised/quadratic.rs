//! Flips of a moderate number of rows, at a cost that does not grow with the variables or levels.
//!
//! With signs `s` and `H = WWᵀ`, a term's sum of squares is the quadratic form `sᵀ(H∘RRᵀ)s`, and the
//! trace in its scale is `sᵀ(H∘MVM)s`. The sixteen signed sums of each four rows of such a matrix are
//! tabulated once for a batch of draws, which then add one table entry in place of four products
//! (the method of Four Russians).

use std::ops::Range;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, concatenate, s};
use rayon::prelude::*;

use super::contrasts::Contrasts;
use super::scale::{Dispersion, Scale};
use crate::Result;
use crate::linalg::{add_lower_gram, matmul, product_into};
use crate::resample::{self, Draw, Schedule, Statistic};
use crate::rrpp::Model;
use crate::rrpp::cells::Cells;
use crate::runtime::{Control, vectorised};

/// Columns in a strip, and rows in a tile: one for each bit of a word of signs.
const WIDTH: usize = 16;
const HEIGHT: usize = u32::BITS as usize;
const BATCH: usize = 256;
/// The most entries that the matrices may take together: 80 MB.
const MAX_ENTRIES: usize = 10_000_000;
/// How many entries the tables add in the time of one multiplication.
const GAIN: usize = 3;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Row([f64; WIDTH]);

const ZEROS: Row = Row([0.0; WIDTH]);

/// The signs that four bits stand for.
static SIGNS: [[f64; 4]; 16] = {
    let (mut signs, mut entry) = ([[1.0; 4]; 16], 0);
    while entry < 64 {
        if (entry / 4) >> (entry % 4) & 1 == 1 {
            signs[entry / 4][entry % 4] = -1.0;
        }
        entry += 1;
    }
    signs
};

/// Whether this route is likely to beat the product with the residuals, for so many terms.
pub(super) fn is_quicker(model: &Model<'_>, terms: usize) -> bool {
    let ((n, variables), rank) = (model.residuals.dim(), model.basis.nrows());
    let entries = terms * n * n;
    entries <= MAX_ENTRIES && {
        let cells = Cells::sparse(model.basis, model.groupings);
        let by_cells = cells.map(|cells| cells.sums.cost() + rank * cells.sums.outputs());
        let column = by_cells.unwrap_or(usize::MAX).min(rank * n);
        entries / GAIN < column * (variables.min(n) + 2 * rank)
    }
}

/// The same where only the scales are wanted, whose cost grows with the squares of their ranks.
pub(super) fn is_quicker_for_scales(model: &Model<'_>, contrasts: &Contrasts) -> bool {
    let (rank, n) = model.basis.dim();
    let entries = contrasts.each.len() * n * n;
    let squares: usize = contrasts.each.iter().map(|x| x.term.nrows().pow(2)).sum();
    let has_void = contrasts.each.iter().any(|x| x.term.is_empty());
    !has_void && entries <= MAX_ENTRIES && entries / GAIN < 4 * rank * (n + squares)
}

/// Symmetric matrices, as their lower triangles with the entries off the diagonal doubled.
struct Forms {
    /// For each strip of columns and each matrix, its rows from the tile that has the diagonal on.
    strips: Vec<Vec<Vec<Row>>>,
    rows: usize,
}

/// The symmetric matrix `left rightᵀ`.
struct LowRank {
    left: Array2<f64>,
    right: Array2<f64>,
}

impl LowRank {
    /// `aᵀb + bᵀa`.
    fn symmetric(a: ArrayView2<'_, f64>, b: ArrayView2<'_, f64>) -> Self {
        Self {
            left: concatenate![Axis(1), a.t(), b.t()],
            right: concatenate![Axis(1), b.t(), a.t()],
        }
    }

    /// Its `columns`, from the diagonal down.
    fn strip_into(&self, out: &mut Array2<f64>, columns: Range<usize>) {
        let left = self.left.slice(s![columns.start.., ..]);
        product_into(out.view_mut(), left, self.right.slice(s![columns, ..]).t());
    }
}

/// A strip of `effect ∘ (shared + own)`, which starts at column `first`.
fn packed(first: usize, effect: &Array2<f64>, shared: &Array2<f64>, own: &Array2<f64>) -> Vec<Row> {
    let (above, width) = (first % HEIGHT, effect.ncols());
    let mut rows = vec![ZEROS; (above + effect.nrows()).next_multiple_of(HEIGHT)];
    let [effect, shared, own] =
        [effect, shared, own].map(|x| x.as_slice().expect("rows are contiguous").chunks(width));
    for (i, (row, (effect, (shared, own)))) in
        rows[above..].iter_mut().zip(effect.zip(shared.zip(own))).enumerate()
    {
        let factor = if i < WIDTH { 1.0 } else { 2.0 };
        for (entry, (effect, (shared, own))) in
            row.0.iter_mut().zip(effect.iter().zip(shared.iter().zip(own)))
        {
            *entry = factor * effect * (shared + own);
        }
    }
    rows
}

impl Forms {
    /// For each contrast, the forms of its sum of squares and of its trace.
    fn new(
        model: &Model<'_>,
        (contrasts, scales): (&Contrasts, &[Scale]),
        dispersion: &Dispersion,
        control: &Control,
    ) -> Result<Self> {
        let (n, variances) = (model.residuals.nrows(), &dispersion.variances);
        let mut products = Array2::zeros((n, n));
        add_lower_gram(products.view_mut(), model.residuals, control)?;
        let fitted = matmul(dispersion.covariance.view(), model.basis);
        let covariance =
            LowRank::symmetric(model.basis, (0.5 * fitted - &model.basis * variances).view());
        // A null model's residuals are the complete model's plus a part along W, and so their
        // products and their covariance each gain a matrix of low rank.
        let gains = contrasts.each.par_iter().zip(scales).map(|(contrast, scale)| {
            let (along, effects) =
                (matmul(contrast.term.view(), model.basis), scale.effects.view());
            let half_of = |own: Array2<f64>| 0.5 * matmul(own.view(), along.view());
            let of_products =
                matmul(effects, model.residuals.t()) + half_of(matmul(effects, effects.t()));
            let of_covariance = &along * variances - matmul(scale.covariance.view(), model.basis)
                + half_of(matmul(scale.covariance.view(), contrast.term.t()));
            let gains =
                [of_products, of_covariance].map(|x| LowRank::symmetric(x.view(), along.view()));
            (LowRank { left: along.t().to_owned(), right: along.t().to_owned() }, gains)
        });
        let gains: Vec<_> = gains.collect();

        let strip = |first: usize| {
            control.check()?;
            let columns = first..n.min(first + WIDTH);
            let [mut effect, mut own, mut of_covariance] =
                [(); 3].map(|()| Array2::zeros((n - first, columns.len())));
            let of_products = Array2::from_shape_fn(effect.dim(), |(i, j)| {
                products[[first + i.max(j), first + i.min(j)]]
            });
            covariance.strip_into(&mut of_covariance, columns.clone());
            of_covariance.diag_mut().scaled_add(1.0, &variances.slice(s![columns.clone()]));
            let mut matrices = Vec::new();
            for (projection, gains) in &gains {
                projection.strip_into(&mut effect, columns.clone());
                for (shared, gain) in [&of_products, &of_covariance].into_iter().zip(gains) {
                    gain.strip_into(&mut own, columns.clone());
                    matrices.push(packed(first, &effect, shared, &own));
                }
            }
            Ok(matrices)
        };
        let strips = (0..n).into_par_iter().step_by(WIDTH).map(strip).collect::<Result<_>>()?;
        Ok(Self { strips, rows: n })
    }
}

type Tables = [[Row; 16]; HEIGHT / 4];

#[inline(always)]
fn tabulate(tile: &[Row], tables: &mut Tables) {
    for (rows, table) in tile.chunks_exact(4).zip(tables) {
        let pair = |a: &Row, b: &Row| {
            let sum: [f64; WIDTH] = std::array::from_fn(|j| a.0[j] + b.0[j]);
            let difference: [f64; WIDTH] = std::array::from_fn(|j| a.0[j] - b.0[j]);
            [sum, difference.map(|x| -x), difference, sum.map(|x| -x)]
        };
        let (low, high) = (pair(&rows[0], &rows[1]), pair(&rows[2], &rows[3]));
        for (code, entry) in table.iter_mut().enumerate() {
            entry.0 = std::array::from_fn(|j| low[code % 4][j] + high[code / 4][j]);
        }
    }
}

/// Add a tile's part of the form to each draw's total, given the signs of its rows and columns.
#[inline(always)]
fn add_tile(
    tables: &Tables,
    rows: &[u32],
    (columns, shift): (&[u32], usize),
    totals: &mut [[f64; 4]],
) {
    for ((&rows, &columns), total) in rows.iter().zip(columns).zip(totals) {
        let mut sums = tables[0][rows as usize & 15].0;
        for (group, table) in tables.iter().enumerate().skip(1) {
            let entry = &table[rows as usize >> (4 * group) & 15].0;
            sums = std::array::from_fn(|j| sums[j] + entry[j]);
        }
        let signs = |quarter: usize| &SIGNS[columns as usize >> (shift + 4 * quarter) & 15];
        let (a, b, c, d) = (signs(0), signs(1), signs(2), signs(3));
        *total = std::array::from_fn(|j| {
            total[j]
                + ((a[j] * sums[j] + b[j] * sums[4 + j])
                    + (c[j] * sums[8 + j] + d[j] * sums[12 + j]))
        });
    }
}

impl Statistic for Forms {
    /// The tables; each tile's signs in each draw; and each matrix's totals in each draw.
    type Workspace = (Box<Tables>, Vec<[u32; BATCH]>, Vec<[[f64; 4]; BATCH]>);

    fn width(&self) -> usize {
        self.strips[0].len()
    }

    fn batch(&self) -> usize {
        BATCH
    }

    fn workspace(&self) -> Self::Workspace {
        let signs = vec![[0; BATCH]; self.rows.div_ceil(HEIGHT)];
        (Box::new([[ZEROS; 16]; HEIGHT / 4]), signs, vec![[[0.0; 4]; BATCH]; self.width()])
    }

    fn evaluate(
        &self,
        draws: &[Draw],
        (tables, signs, totals): &mut Self::Workspace,
        mut out: ArrayViewMut2<'_, f64>,
    ) -> Result<()> {
        for (number, draw) in draws.iter().enumerate() {
            for (signs, flipped) in signs.iter_mut().zip(draw.flipped.chunks(HEIGHT)) {
                signs[number] = flipped.iter().rev().fold(0, |bits, &x| bits << 1 | u32::from(x));
            }
        }
        totals.fill([[0.0; 4]; BATCH]);
        for (first, matrices) in (0..).step_by(WIDTH).zip(&self.strips) {
            let below = &signs[first / HEIGHT..];
            let columns = (&below[0][..draws.len()], first % HEIGHT);
            for (strip, totals) in matrices.iter().zip(totals.iter_mut()) {
                vectorised(
                    #[inline(always)]
                    || {
                        for (tile, rows) in strip.chunks_exact(HEIGHT).zip(below) {
                            tabulate(tile, tables);
                            add_tile(tables, rows, columns, totals);
                        }
                    },
                );
            }
        }
        out.indexed_iter_mut()
            .for_each(|((draw, form), out)| *out = totals[form][draw].iter().sum());
        Ok(())
    }
}

/// In each draw, each contrast's sum of squares and then the trace in its scale.
pub(super) fn squares_and_traces(
    model: &Model<'_>,
    contrasts: (&Contrasts, &[Scale]),
    dispersion: &Dispersion,
    (schedule, draws): (&Schedule, Range<usize>),
    control: &Control,
) -> Result<Array2<f64>> {
    resample::run(schedule, draws, &Forms::new(model, contrasts, dispersion, control)?, control)
}
