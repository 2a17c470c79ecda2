//! Random terms: their design `Z`, and the pattern of `Λ` in the effects `b = Λu`.
//!
//! `θ` lists the free entries of `Λ`, and then the structures' parameters. The likelihood does not
//! change with the sign of a column of `Λ`. So those need no bounds, and a variance of zero is an
//! ordinary stationary point.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis};
use rayon::prelude::*;

use super::gaussian::{Links, Residual};
use super::solver::dense::Cells;
use super::solver::sparse::lanes::{LANES, by_size, keep_lanes, times};
use super::solver::sparse::penalised::Layout;
use super::solver::spectral::rotation::Rotation;
use crate::family::{MEAN, SLOTS};
use crate::linalg::dot;
use crate::linalg::small::add_scaled;
use crate::runtime::{Control, memory};
use crate::structure::{Parameter, Structure};
use crate::{Error, Result};

/// A diagonal entry of `Λ` below this makes a fit singular, if `Z`'s columns have a scale of one.
pub const SINGULAR: f64 = 1e-4;

/// All the effects on one predictor that vary among the levels of one factor.
#[derive(Debug, Clone)]
pub struct Term {
    pub slot: usize,
    /// Each row's level. A level may have no rows.
    pub codes: Vec<u32>,
    /// With a structure, its nodes.
    pub levels: usize,
    /// For each row in turn, the value that multiplies each effect: 1 for an intercept.
    pub values: Vec<f64>,
    /// The sizes of the runs of effects that are correlated with each other.
    pub runs: Vec<usize>,
    /// For each common factor, the effects that load on it. The factors lead a level's effects,
    /// with values of zero, and belong to no run; those that load on them are runs of one.
    pub loads: Vec<Range<usize>>,
    /// Without one, the levels are independent.
    pub structure: Option<Arc<dyn Structure>>,
}

impl Term {
    /// An independent intercept of the mean for each level.
    pub fn intercepts(codes: Vec<u32>) -> Self {
        let levels = codes.iter().max().map_or(0, |&last| last as usize + 1);
        let values = vec![1.0; codes.len()];
        Self { slot: MEAN, codes, levels, values, runs: vec![1], loads: vec![], structure: None }
    }

    /// With a covariance among the levels.
    pub fn with(self, structure: Arc<dyn Structure>) -> Self {
        Self { levels: structure.nodes(), structure: Some(structure), ..self }
    }

    /// Effects for each level.
    pub fn width(&self) -> usize {
        self.loads.len() + self.runs.iter().sum::<usize>()
    }

    pub(crate) fn dense(&self) -> Option<ArrayView2<'_, f64>> {
        self.structure.as_ref()?.dense()
    }

    pub(crate) fn is_valid(&self, rows: usize) -> bool {
        self.width() > 0
            && self.slot < SLOTS
            && self.loads.iter().all(|it| self.loads.len() <= it.start && it.end <= self.width())
            && self.codes.len() == rows
            && self.values.len() == rows * self.width()
            && self.codes.iter().all(|&code| (code as usize) < self.levels)
            && self.structure.as_ref().is_none_or(|it| it.nodes() == self.levels)
    }

    /// Of the terms, the one with the least key is eliminated first.
    fn elimination_key(&self) -> impl Ord {
        let mut used = vec![false; self.levels];
        self.codes.iter().for_each(|&code| used[code as usize] = true);
        let effects = used.iter().filter(|&&used| used).count() * self.width();
        (self.dense().is_some(), Reverse(effects), self.structure.is_some())
    }
}

/// Each term's square block of `Λ`, by row, one after another.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Lambda(pub Vec<f64>);

/// The blocks of `ZᵀZ` in which levels of the term `row` meet those of `column`.
#[derive(Debug, Clone)]
pub(crate) struct Pair {
    pub row: usize,
    pub column: usize,
    pub size: (usize, usize),
    /// The first row and column of each block.
    pub corners: Vec<[u32; 2]>,
    /// Whether it has each level with itself, in their order.
    pub is_diagonal: bool,
    /// The block that each row of the data adds to; none for those that [`Links`] add.
    pub of_row: Vec<u32>,
}

/// Vectors of effects have one [`RandomEffects::range`] for each term, level by level.
#[derive(Debug, Default)]
pub struct RandomEffects {
    rows: usize,
    terms: Vec<Term>,
    slots: Vec<usize>,
    ranges: Vec<Range<usize>>,
    pub(crate) blocks: Vec<Range<usize>>,
    /// The term, row and column of each free entry of `Λ`.
    pub(crate) free: Vec<(usize, usize, usize)>,
    /// The term of each structure's parameter. The residuals count as a last term.
    pub(crate) structured: Vec<(usize, Parameter)>,
    pub(crate) pairs: Vec<Pair>,
    pub(crate) residual: Option<Residual>,
    pub(crate) links: Links,
    /// Each solver's analysis is made when it is first needed.
    pub(crate) layout: OnceLock<Layout>,
    rotation: OnceLock<Option<Box<Rotation>>>,
    cells: OnceLock<Option<Cells>>,
}

impl RandomEffects {
    /// # Errors
    /// A term does not fit `rows` rows.
    pub fn new(rows: usize, terms: Vec<Term>) -> Result<Self> {
        if !terms.iter().all(|term| term.is_valid(rows)) {
            return Err(Error::Input("a random term does not match the rows or its levels".into()));
        }
        let mut order: Vec<usize> = (0..terms.len()).collect();
        order.sort_by_cached_key(|&g| terms[g].elimination_key());
        let (mut ranges, mut size) = (vec![0..0; terms.len()], 0);
        for &g in &order {
            ranges[g] = size..size + terms[g].levels * terms[g].width();
            size = ranges[g].end;
        }
        let mut pairs = Vec::new();
        for (rank, &column) in order.iter().enumerate() {
            pairs.extend(order[rank..].iter().map(|&row| pair(&terms, &ranges, row, column)));
        }
        let (mut blocks, mut free, mut structured, mut end) = (vec![], vec![], vec![], 0);
        for (g, term) in terms.iter().enumerate() {
            blocks.push(end..end + term.width().pow(2));
            end = blocks[g].end;
            for run in runs(term) {
                free.extend(run.clone().flat_map(|j| (j..run.end).map(move |i| (g, i, j))));
            }
            for (j, effects) in term.loads.iter().enumerate() {
                free.extend(effects.clone().map(|i| (g, i, j)));
            }
            structured.extend(term.structure.iter().flat_map(|it| it.parameters()).map(|x| (g, x)));
        }
        let used = |&slot: &usize| slot == MEAN || terms.iter().any(|term| term.slot == slot);
        let slots = (0..SLOTS).filter(used).collect();
        Ok(Self { rows, terms, slots, ranges, blocks, free, structured, pairs, ..Self::default() })
    }

    /// The same terms of a Gaussian model whose residuals are correlated or unequal.
    ///
    /// # Errors
    /// It has other rows, or links too many effects.
    pub fn with_residual(self, residual: Residual) -> Result<Self> {
        if !residual.is_valid(self.rows) || self.residual.is_some() {
            return Err(Error::Input("the residuals' structure does not match the rows".into()));
        }
        let mut effects =
            Self { layout: OnceLock::new(), rotation: None.into(), cells: None.into(), ..self };
        let last = effects.terms.len();
        effects.structured.extend(residual.parameters().into_iter().map(|it| (last, it)));
        if let Some(correlation) = &residual.correlation {
            effects.links = Links::new(&mut effects, correlation)?;
        }
        Ok(Self { residual: Some(residual), ..effects })
    }

    /// With each row multiplied by a number, and without any [`Residual`].
    pub(crate) fn weighted(&self, roots: &[f64]) -> Self {
        let mut terms = self.terms.clone();
        for term in &mut terms {
            let width = term.width();
            let rows = term.values.chunks_exact_mut(width).zip(roots);
            rows.for_each(|(values, root)| values.iter_mut().for_each(|x| *x *= root));
        }
        Self::new(self.rows, terms).expect("the terms were valid")
    }

    /// The spectral form, if the terms have one.
    pub(crate) fn rotation(&self, control: &Control) -> Result<Option<&Rotation>> {
        if self.rotation.get().is_none() {
            self.rotation.set(Rotation::new(self, control)?.map(Box::new)).ok();
        }
        Ok(self.rotation.get().and_then(Option::as_deref))
    }

    /// The dense solver's analysis, if that is the quicker one for Gaussian noise.
    pub(crate) fn cells(&self) -> Option<&Cells> {
        self.cells.get_or_init(|| Cells::new(self)).as_ref()
    }

    /// Whether a Gaussian model's solver needs its rows, and not just their cross-products.
    pub(crate) fn needs_rows(&self) -> bool {
        self.residual.is_some() || self.cells().is_some()
    }

    /// The predictors that hold random effects; the mean's always leads them.
    pub fn slots(&self) -> &[usize] {
        &self.slots
    }

    /// A term's predictor, by its place among [`RandomEffects::slots`].
    pub(crate) fn slot_of(&self, term: usize) -> usize {
        self.slots.partition_point(|&slot| slot < self.terms[term].slot)
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of random effects.
    pub fn size(&self) -> usize {
        self.ranges.iter().map(Range::len).sum()
    }

    pub fn terms(&self) -> &[Term] {
        &self.terms
    }

    pub fn range(&self, term: usize) -> Range<usize> {
        self.ranges[term].clone()
    }

    /// The length of `θ`, which lists a term's runs, each by column, and then its loadings.
    pub fn parameters(&self) -> usize {
        self.free.len() + self.structured.len()
    }

    /// Each `θ` to search from. `Λ` is the identity in all, but for any loadings.
    pub fn starts(&self) -> Vec<Vec<f64>> {
        let count = self.structured.iter().map(|(_, it)| it.starts.len()).max().unwrap_or(1);
        let start = |k: usize| {
            let own = self.structured.iter().map(|(_, it)| it.starts[k % it.starts.len()]);
            let entry = |&(g, i, j): &(usize, usize, usize)| match j < self.terms[g].loads.len() {
                true => ((i * j) as f64).cos() / 2.0,
                false => f64::from(i == j),
            };
            self.free.iter().map(entry).chain(own).collect()
        };
        (0..count).map(start).collect()
    }

    /// `theta` with each start of the structures, if it has their first; and else `theta` alone.
    pub(crate) fn alternatives(&self, theta: &[f64]) -> Vec<Vec<f64>> {
        let (count, mut starts) = (self.free.len(), self.starts());
        if theta[count..] != starts[0][count..] {
            return vec![theta.to_vec()];
        }
        starts.iter_mut().for_each(|start| start[..count].copy_from_slice(&theta[..count]));
        starts
    }

    /// The bounds of `θ`, given the largest entry of each term's `Λ`.
    pub fn bounds(&self, largest: impl Fn(&Term) -> f64) -> Vec<(f64, f64)> {
        let entries = self.free.iter().map(|&(g, ..)| largest(&self.terms[g])).map(|x| (-x, x));
        entries.chain(self.structured.iter().map(|(_, it)| it.bounds)).collect()
    }

    /// Where the parameters of a term's structure lie in `θ`.
    pub fn structure_range(&self, term: usize) -> Range<usize> {
        let before = |g: usize| self.free.len() + self.structured.partition_point(|it| it.0 < g);
        before(term)..before(term + 1)
    }

    /// The place in a [`Lambda`] of an entry of a term's block.
    pub(crate) fn place(&self, (term, i, j): (usize, usize, usize)) -> usize {
        self.blocks[term].start + i * self.terms[term].width() + j
    }

    pub(crate) fn lambda(&self, theta: &[f64]) -> Lambda {
        let mut entries = vec![0.0; self.blocks.last().map_or(0, |block| block.end)];
        self.free.iter().zip(theta).for_each(|(&at, &value)| entries[self.place(at)] = value);
        Lambda(entries)
    }

    /// The free entries of a matrix or a gradient that is laid out like `Λ`.
    pub(crate) fn entries(&self, entries: &[f64]) -> Vec<f64> {
        self.free.iter().map(|&at| entries[self.place(at)]).collect()
    }

    /// The same covariances, with no negative entry on `Λ`'s diagonal.
    pub fn canonical(&self, theta: &[f64]) -> Vec<f64> {
        let lambda = self.lambda(theta);
        let sign = |g, j| if lambda.0[self.place((g, j, j))] < 0.0 { -1.0 } else { 1.0 };
        let entries = self.free.iter().zip(theta).map(|(&(g, _, j), value)| value * sign(g, j));
        entries.chain(theta[self.free.len()..].iter().copied()).collect()
    }

    /// The same, with the signs of the spherical effects `u` changed to match.
    pub(crate) fn canonical_with(&self, theta: &[f64], u: &mut [f64]) -> Vec<f64> {
        for (&(g, _, j), _) in
            self.free.iter().zip(theta).filter(|((_, i, j), x)| i == j && **x < 0.0)
        {
            u[self.range(g)]
                .iter_mut()
                .skip(j)
                .step_by(self.terms[g].width())
                .for_each(|x| *x = -*x);
        }
        self.canonical(theta)
    }

    pub fn is_singular(&self, theta: &[f64]) -> bool {
        self.free.iter().zip(theta).any(|(&(_, i, j), value)| i == j && value.abs() < SINGULAR)
    }

    /// `x = Λx`.
    pub(crate) fn scale(&self, lambda: &Lambda, x: &mut [f64]) {
        for (g, term) in self.terms.iter().enumerate() {
            let block = &lambda.0[self.blocks[g].clone()];
            by_size!(term.width(), |k| for x in x[self.range(g)].chunks_exact_mut(k) {
                let block = &block[..k * k];
                for i in (0..k).rev() {
                    x[i] = (0..i)
                        .fold(block[i * k + i] * x[i], |sum, j| sum + block[i * k + j] * x[j]);
                }
            });
        }
    }

    /// `x = Λᵀx`.
    pub(crate) fn scale_transposed(&self, lambda: &Lambda, x: &mut [f64]) {
        self.scale_side_by_side::<1>(lambda, x.as_chunks_mut().0);
    }

    #[inline(always)]
    pub(crate) fn scale_side_by_side<const L: usize>(&self, lambda: &Lambda, x: &mut [[f64; L]]) {
        for (g, term) in self.terms.iter().enumerate() {
            let block = &lambda.0[self.blocks[g].clone()];
            by_size!(term.width(), |k| for x in x[self.range(g)].chunks_exact_mut(k) {
                let block = &block[..k * k];
                for j in 0..k {
                    let mut sum = times(block[j * k + j], x[j]);
                    for i in j + 1..k {
                        add_scaled(&mut sum, block[i * k + j], &x[i]);
                    }
                    x[j] = sum;
                }
                keep_lanes::<L>();
            });
        }
    }

    /// `Λᵀx` for a sparse `x`, whose entries add up where they repeat.
    pub(crate) fn scale_sparse(&self, lambda: &Lambda, x: &[(usize, f64)]) -> Vec<(usize, f64)> {
        let mut scaled = Vec::new();
        for &(at, value) in x {
            let g = self.ranges.iter().position(|range| range.contains(&at)).expect("an effect");
            let i = (at - self.ranges[g].start) % self.terms[g].width();
            scaled.extend((0..=i).map(|j| (at - i + j, value * lambda.0[self.place((g, i, j))])));
        }
        scaled
    }

    /// `out += Zb`, where all terms are of the mean.
    pub fn add_predictor(&self, b: &[f64], out: &mut [f64]) {
        self.add_predictors(b, &mut [out]);
    }

    /// `out += Zb`, for each of [`RandomEffects::slots`].
    pub(crate) fn add_predictors(&self, b: &[f64], out: &mut [impl AsMut<[f64]>]) {
        for (g, term) in self.terms.iter().enumerate() {
            let out = out[self.slot_of(g)].as_mut();
            let b = &b[self.range(g)];
            by_size!(term.width(), |k| {
                let rows = term.codes.iter().zip(term.values.chunks_exact(k));
                for (out, (&code, values)) in out.iter_mut().zip(rows) {
                    *out += dot(values, &b[code as usize * k..][..k]);
                }
            });
        }
    }

    /// `Zᵀy`, for one value a row of each of [`RandomEffects::slots`].
    pub(crate) fn gather(&self, y: &[Vec<f64>]) -> Vec<f64> {
        let mut sums = vec![0.0; self.size()];
        for g in 0..self.terms.len() {
            let y = &y[self.slot_of(g)][..];
            self.gather_term(g, |row| [y[row]], sums.as_chunks_mut().0);
        }
        sums
    }

    /// `sums = ZᵀY`, where `y` gives each row of `Y`.
    #[inline(always)]
    pub(crate) fn gather_side_by_side<const L: usize>(
        &self,
        y: impl Fn(usize) -> [f64; L],
        sums: &mut [[f64; L]],
    ) {
        sums.fill([0.0; L]);
        for g in 0..self.terms.len() {
            self.gather_term(g, &y, sums);
        }
    }

    #[inline(always)]
    fn gather_term<const L: usize>(
        &self,
        g: usize,
        y: impl Fn(usize) -> [f64; L],
        sums: &mut [[f64; L]],
    ) {
        let term = &self.terms[g];
        let sums = &mut sums[self.range(g)];
        by_size!(term.width(), |k| {
            let rows = term.codes.iter().zip(term.values.chunks_exact(k));
            for (row, (&code, values)) in rows.enumerate() {
                let y = y(row);
                for (sum, &value) in sums[code as usize * k..][..k].iter_mut().zip(values) {
                    add_scaled(sum, value, &y);
                }
            }
        });
    }

    /// `YᵀZ`, with one row for each column of `y`.
    pub fn gather_columns(&self, y: ArrayView2<'_, f64>) -> Array2<f64> {
        let mut out = memory::zeros((y.ncols(), self.size()));
        let fill = |(mut out, y): (ArrayViewMut2<'_, f64>, ArrayView2<'_, f64>)| {
            if y.ncols() < LANES {
                for (mut out, y) in out.outer_iter_mut().zip(y.columns()) {
                    let sums = out.as_slice_mut().expect("it is new").as_chunks_mut().0;
                    self.gather_side_by_side(|row| [y[row]], sums);
                }
                return;
            }
            let mut sums = vec![[0.0; LANES]; self.size()];
            self.gather_side_by_side(|row| std::array::from_fn(|j| y[[row, j]]), &mut sums);
            out.assign(&Array2::from(sums).t());
        };
        let blocks = out.axis_chunks_iter_mut(Axis(0), LANES).into_par_iter();
        blocks.zip(y.axis_chunks_iter(Axis(1), LANES)).for_each(fill);
        out
    }
}

pub(crate) fn runs(term: &Term) -> impl Iterator<Item = Range<usize>> + '_ {
    term.runs.iter().scan(term.loads.len(), |start, size| {
        *start += size;
        Some(*start - size..*start)
    })
}

impl Pair {
    pub fn links_levels_of(&self, term: usize) -> bool {
        (self.row, self.column) == (term, term) && !self.is_diagonal && !self.corners.is_empty()
    }

    pub fn entries(&self) -> impl Iterator<Item = (usize, usize)> + '_ {
        let (rows, columns) = self.size;
        self.corners.iter().flat_map(move |&[i, j]| {
            (0..rows).flat_map(move |a| (0..columns).map(move |b| (i as usize + a, j as usize + b)))
        })
    }
}

fn pair(terms: &[Term], ranges: &[Range<usize>], row: usize, column: usize) -> Pair {
    let (down, across) = (&terms[row], &terms[column]);
    let size = (down.width(), across.width());
    let corner = |i: usize, j: usize| {
        [(ranges[row].start + i * size.0) as u32, (ranges[column].start + j * size.1) as u32]
    };
    let (mut corners, mut of_row) = (Vec::new(), across.codes.clone());
    if row == column {
        corners.extend((0..down.levels).map(|level| corner(level, level)));
    } else {
        let mut order: Vec<(u32, u32)> = across.codes.iter().copied().zip(0..).collect();
        order.sort_unstable_by_key(|&(level, _)| level);
        // For each level down, the level across that met it last, and their block.
        let mut met = vec![(u32::MAX, 0); down.levels];
        for (level, data_row) in order {
            let other = down.codes[data_row as usize] as usize;
            if met[other].0 != level {
                met[other] = (level, corners.len() as u32);
                corners.push(corner(other, level as usize));
            }
            of_row[data_row as usize] = met[other].1;
        }
    }
    Pair { row, column, size, corners, is_diagonal: row == column, of_row }
}
