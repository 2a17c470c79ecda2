//! The dense solver, which inverts the responses' covariance `V = σ²I + Σ Z (K ⊗ ΛΛᵀ) Zᵀ` itself.
//!
//! That is quicker than solving for the effects where those outnumber the [`Cells`]: with several
//! kernels, or with an effect for each environment. `V` is inverted block by block, and a trace is
//! then a sum of products. Neither `K` nor `Λ` need have an inverse.

mod cells;
mod pairs;

use std::ops::Range;

use ndarray::{Array2, ArrayView1, ArrayView2, s};

use crate::Result;
use crate::linalg::in_place::{factorize_dense, invert_dense, stoppably};
use crate::linalg::small::{self, add_scaled};
use crate::linalg::{add_product, dot, matmul};
use crate::model::RandomEffects;
use crate::runtime::{Control, memory};

pub(crate) use cells::Cells;

/// Up to this size, a library's setup would cost more than the factorisation.
const SMALL_BLOCK: usize = 16;

/// `V⁻¹` at one set of variances. Its vectors have an entry for each cell, and may go on with
/// contrasts within cells.
pub(crate) struct Inverse<'a> {
    effects: &'a RandomEffects,
    cells: &'a Cells,
    /// Each term's `Λ`, and `ΛΛᵀ`.
    factors: Vec<Array2<f64>>,
    covariances: Vec<Array2<f64>>,
    noise: f64,
    /// The square blocks, one after another.
    values: Vec<f64>,
    /// Of `V` among all the rows.
    pub log_det: f64,
}

fn mirror(block: &mut [f64], size: usize) {
    const TILE: usize = 32;
    for first in (0..size).step_by(TILE) {
        for j in first..size {
            (first..j.min(first + TILE)).for_each(|i| block[j * size + i] = block[i * size + j]);
        }
    }
}

/// From its upper triangle. Gives the log determinant, if the block is positive definite.
fn invert(block: &mut [f64], size: usize, control: &Control) -> Result<Option<f64>> {
    if size <= SMALL_BLOCK {
        mirror(block, size);
        let lower = &mut [0.0; SMALL_BLOCK * SMALL_BLOCK][..size * size];
        lower.copy_from_slice(block);
        return Ok(small::cholesky(lower, size).ok().map(|()| {
            small::inverse_from_factor(lower, size, block);
            small::log_determinant(lower, size)
        }));
    }
    if !stoppably(block, size, factorize_dense, control)? {
        return Ok(None);
    }
    let log_det = small::log_determinant(block, size);
    stoppably(block, size, invert_dense, control)?;
    mirror(block, size);
    Ok(Some(log_det))
}

impl<'a> Inverse<'a> {
    /// `None` unless `V` is positive definite. `noise` is `σ²`.
    pub fn new(
        (effects, cells): (&'a RandomEffects, &'a Cells),
        theta: &[f64],
        noise: f64,
        control: &Control,
    ) -> Result<Option<Self>> {
        let lambda = effects.lambda(theta);
        let factor = |(g, term): (usize, &crate::model::Term)| {
            let shape = (term.width(), term.width());
            Array2::from_shape_fn(shape, |(i, j)| lambda.0[effects.place((g, i, j))])
        };
        let factors: Vec<_> = effects.terms().iter().enumerate().map(factor).collect();
        let covariances = factors.iter().map(|own| matmul(own.view(), own.t())).collect();
        let log_det = cells.within() as f64 * noise.ln();
        let mut made =
            Self { effects, cells, factors, covariances, noise, values: vec![], log_det };
        let count = cells.blocks.iter().map(|block| block.len().pow(2)).sum();
        memory::require(&[4, count]);
        let (mut values, mut scratch) = (vec![0.0; count], Default::default());
        for (block, own) in made.blocks() {
            let (size, own) = (block.len(), &mut values[own]);
            for (i, cell) in block.clone().enumerate() {
                control.check()?;
                let row = &mut own[i * size..][i..size];
                row[0] = noise;
                for (g, columns) in cells.terms.iter().enumerate() {
                    let (level, entries) = (columns.codes[cell], columns.entries(cell));
                    made.add_covariances(g, level, entries, cell..block.end, row, &mut scratch);
                }
            }
            let Some(own) = invert(own, size, control)? else { return Ok(None) };
            made.log_det += own;
        }
        Ok(Some(Self { values, ..made }))
    }

    /// Each block's cells, and its place among `values`.
    fn blocks(&self) -> impl Iterator<Item = (Range<usize>, Range<usize>)> + use<'a> {
        self.cells.blocks.iter().scan(0, |end, block| {
            Some((block.clone(), std::mem::replace(end, *end + block.len().pow(2))..*end))
        })
    }

    /// `K` between a level of a term and those of some cells.
    fn related(&self, term: usize, level: u32, cells: Range<usize>, out: &mut Vec<f64>) {
        let codes = self.cells.terms[term].codes[cells].iter();
        out.clear();
        match self.effects.terms()[term].dense() {
            Some(kinship) => {
                let row = kinship.row(level as usize);
                out.extend(codes.map(|&code| row[code as usize]));
            }
            None => out.extend(codes.map(|&code| f64::from(code == level))),
        }
    }

    /// Adds to `out` the covariance of some cells with a combination of one level's effects.
    fn add_covariances(
        &self,
        term: usize,
        level: u32,
        entries: impl Iterator<Item = (usize, f64)>,
        cells: Range<usize>,
        out: &mut [f64],
        (related, shared): &mut (Vec<f64>, Vec<f64>),
    ) {
        let width = self.covariances[term].ncols();
        let covariance = self.covariances[term].as_slice().expect("it is new");
        shared.clear();
        shared.resize(width, 0.0);
        entries.for_each(|(a, value)| add_scaled(shared, value, &covariance[a * width..]));
        self.related(term, level, cells.clone(), related);
        for (effects, values) in &self.cells.terms[term].layers {
            let each = out.iter_mut().zip(&*related).zip(&values[cells.clone()]);
            match shared[..] {
                [only] => each.for_each(|((out, k), value)| *out += only * k * value),
                _ => each
                    .zip(&effects[cells.clone()])
                    .for_each(|(((out, k), value), &b)| *out += shared[b as usize] * k * value),
            }
        }
    }

    /// `V⁻¹x`.
    pub fn solve(&self, x: ArrayView2<'_, f64>) -> Array2<f64> {
        let (mut out, count) = (memory::zeros(x.dim()), self.cells.count());
        for (block, own) in self.blocks().filter(|_| !x.is_empty()) {
            let inverse = ArrayView2::from_shape([block.len(); 2], &self.values[own]);
            let rows = s![block, ..];
            add_product(out.slice_mut(rows), 1.0, inverse.expect("a square"), x.slice(rows));
        }
        out.slice_mut(s![count.., ..]).scaled_add(self.noise.recip(), &x.slice(s![count.., ..]));
        out
    }

    /// The traces of `V⁻¹ − OOᵀ` times the derivative of `V`, in each term's `ΛΛᵀ` and in `σ²`.
    pub fn traces(&self, outer: ArrayView2<'_, f64>) -> (Vec<Array2<f64>>, f64) {
        let mut sums: Vec<_> = self.factors.iter().map(|it| Array2::zeros(it.dim())).collect();
        let beyond = outer.slice(s![self.cells.count().., ..]);
        let mut of_noise = self.cells.within() as f64 / self.noise - beyond.mapv(|x| x * x).sum();
        let columns = outer.t().as_standard_layout().into_owned();
        let columns = columns.as_slice().expect("row-major").chunks_exact(outer.nrows());
        let (mut row, mut related, mut along) = (Vec::new(), Vec::new(), Vec::new());
        for (block, own) in self.blocks() {
            let (size, own) = (block.len(), &self.values[own]);
            for (i, cell) in block.clone().enumerate() {
                row.clear();
                row.extend_from_slice(&own[i * size..][i..size]);
                columns.clone().for_each(|own| add_scaled(&mut row, -own[cell], &own[cell..]));
                of_noise += row[0];
                row[0] /= 2.0;
                for (g, (columns, sums)) in self.cells.terms.iter().zip(&mut sums).enumerate() {
                    self.related(g, columns.codes[cell], cell..block.end, &mut related);
                    related.iter_mut().zip(&row).for_each(|(k, x)| *k *= x);
                    let width = sums.ncols();
                    along.clear();
                    along.resize(width, 0.0);
                    for (effects, values) in &columns.layers {
                        if width == 1 {
                            along[0] = dot(&related, &values[cell..]);
                            continue;
                        }
                        let each = related.iter().zip(&values[cell..]).zip(&effects[cell..]);
                        each.for_each(|((x, value), &b)| along[b as usize] += x * value);
                    }
                    let sums = sums.as_slice_mut().expect("it is new");
                    for (a, value) in columns.entries(cell) {
                        add_scaled(&mut sums[a * width..], value, &along);
                    }
                }
            }
        }
        (sums.iter().map(|half| half + &half.t()).collect(), of_noise)
    }

    /// The gradient in `θ`, from the traces.
    pub fn chained(&self, traces: &[Array2<f64>]) -> Vec<f64> {
        let slope = |&(g, i, j): &(usize, usize, usize)| {
            2.0 * traces[g].row(i).dot(&self.factors[g].column(j))
        };
        self.effects.free.iter().map(slope).collect()
    }

    /// `K Zᵀr` for each term, with one row a level.
    fn pulls(&self, r: ArrayView1<'_, f64>) -> Vec<Array2<f64>> {
        let of = |(term, columns): (&crate::model::Term, &cells::Columns)| {
            let mut sums = Array2::zeros((term.levels, term.width()));
            for (cell, (&code, r)) in columns.codes.iter().zip(r).enumerate() {
                columns.entries(cell).for_each(|(a, value)| sums[[code as usize, a]] += value * r);
            }
            term.dense().map(|kinship| matmul(kinship, sums.view())).unwrap_or(sums)
        };
        self.effects.terms().iter().zip(&self.cells.terms).map(of).collect()
    }

    /// The predicted effects, from `r = Py`.
    pub fn effects(&self, r: ArrayView1<'_, f64>) -> Vec<f64> {
        let mut out = vec![0.0; self.effects.size()];
        for (g, pulls) in self.pulls(r).iter().enumerate() {
            let own = matmul(pulls.view(), self.covariances[g].view());
            out[self.effects.range(g)].copy_from_slice(own.as_slice().expect("it is new"));
        }
        out
    }

    /// The derivatives of [`Inverse::effects`] in `θ`, one a row, given those of `r` as columns.
    pub fn effect_slopes(
        &self,
        r: ArrayView1<'_, f64>,
        slopes: ArrayView2<'_, f64>,
    ) -> Array2<f64> {
        let (free, pulls) = (&self.effects.free, self.pulls(r));
        let mut out = memory::zeros((free.len(), self.effects.size()));
        for ((&(g, i, j), slope), out) in free.iter().zip(slopes.columns()).zip(out.rows_mut()) {
            let (out, column) = (out.into_slice().expect("it is new"), self.factors[g].column(j));
            out.copy_from_slice(&self.effects(slope));
            let levels = out[self.effects.range(g)].chunks_exact_mut(column.len());
            for (out, pull) in levels.zip(pulls[g].rows()) {
                out[i] += pull.dot(&column);
                out.iter_mut().zip(column).for_each(|(out, x)| *out += pull[i] * x);
            }
        }
        out
    }

    /// The derivative of `V` times `r`: a column for each entry of `θ`, and lastly one for `σ²`.
    pub fn working(&self, r: ArrayView1<'_, f64>) -> Array2<f64> {
        let (free, pulls) = (&self.effects.free, self.pulls(r));
        let mut out = memory::zeros((r.len(), free.len() + 1));
        out.column_mut(free.len()).assign(&r);
        for (g, columns) in self.cells.terms.iter().enumerate() {
            let (factor, pulls) = (&self.factors[g], &pulls[g]);
            let scaled = matmul(pulls.view(), factor.view());
            let own = free.partition_point(|at| at.0 < g)..free.partition_point(|at| at.0 <= g);
            for (cell, (&code, mut out)) in columns.codes.iter().zip(out.rows_mut()).enumerate() {
                let (pulls, scaled) = (pulls.row(code as usize), scaled.row(code as usize));
                for (a, value) in columns.entries(cell) {
                    for (k, &(_, i, j)) in own.clone().zip(&free[own.clone()]) {
                        let direct = if a == i { scaled[j] } else { 0.0 };
                        out[k] += value * (direct + factor[[a, j]] * pulls[i]);
                    }
                }
            }
        }
        out
    }

    /// A sparse combination of the effects: its variance, and in `out` its covariance with the cells.
    pub fn relate(&self, combination: &[(usize, f64)], out: &mut [f64]) -> f64 {
        let (effects, mut scratch) = (self.effects, Default::default());
        let locate = |&(at, value): &(usize, f64)| {
            let g = (0..).find(|&g| effects.range(g).contains(&at)).expect("an effect");
            let (at, width) = (at - effects.range(g).start, effects.terms()[g].width());
            (g, at / width, at % width, value)
        };
        let (entries, mut variance) = (combination.iter().map(locate).collect::<Vec<_>>(), 0.0);
        for level in entries.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let ((g, code, ..), own) = (level[0], level.iter().map(|it| (it.2, it.3)));
            let cells = 0..self.cells.count();
            self.add_covariances(g, code as u32, own.clone(), cells, out, &mut scratch);
            for &(_, other, b, value) in entries.iter().filter(|it| it.0 == g) {
                let kinship = effects.terms()[g].dense();
                let related = kinship.map_or(f64::from(code == other), |it| it[[code, other]]);
                let shared: f64 = own.clone().map(|(a, x)| x * self.covariances[g][[a, b]]).sum();
                variance += related * shared * value;
            }
        }
        variance
    }
}
