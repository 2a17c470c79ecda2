//! One pass over the rows: a sum, its gradient and its information, in all the coefficients.

use std::ops::Range;

use ndarray::aview1;
use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;

use super::kernel::tile;
use super::matrix::Arrow;
use crate::Result;
use crate::family::rows::Responses;
use crate::family::{MEAN, Observation, Predictors, SLOTS};
use crate::model::Design;
use crate::runtime::{Control, vectorised};

/// Rows that stay in the cache while all their products are formed.
pub(crate) const BLOCK: usize = 512;
const MAX_SHARES: usize = 16;
/// Entries that the shares' matrices may hold between them.
const MAX_HELD: usize = 8_000_000;

/// One row's term of the sum, with its gradient and negated Hessian in the active predictors.
pub(crate) struct Summand<const N: usize> {
    pub value: f64,
    pub score: [f64; N],
    pub information: [[f64; N]; N],
}

#[derive(Debug, Clone)]
pub(crate) struct Sums {
    pub value: f64,
    pub gradient: Vec<f64>,
    pub information: Arrow,
}

/// Designs, and where each coefficient stands among the unknowns.
pub(crate) struct Sweep<'a> {
    pub rows: usize,
    pub designs: Vec<Design<'a>>,
    /// For each coefficient, its unknown, if it is free.
    pub places: Vec<Option<usize>>,
    /// The unknowns in the diagonal block, and the rest.
    pub counts: (usize, usize),
    pub control: &'a Control,
}

impl<'a> Sweep<'a> {
    /// Dense columns must all be free.
    pub fn new(rows: usize, designs: Vec<Design<'a>>, free: &[bool], control: &'a Control) -> Self {
        let widest = designs.iter().flat_map(|design| &design.blocks).max_by_key(|coded| coded.raw);
        let diagonal = widest.map_or(0..0, |coded| coded.numbers());
        let coded = designs.iter().flat_map(|design| &design.blocks);
        let others = coded.flat_map(|coded| coded.numbers());
        let dense = designs.iter().flat_map(|design| &design.columns).map(|&(number, _)| number);
        let rest = dense.chain(others.filter(|number| !diagonal.contains(number)));
        let mut places = vec![None; free.len()];
        let mut count = 0;
        for number in diagonal.clone().chain(rest).filter(|&number| free[number]) {
            places[number] = Some(count);
            count += 1;
        }
        let first = diagonal.filter(|&number| free[number]).count();
        Self { rows, designs, places, counts: (first, count - first), control }
    }

    /// From one value an unknown to one value a coefficient.
    pub fn scatter(&self, unknowns: &[f64]) -> Vec<f64> {
        self.places.iter().map(|place| place.map_or(0.0, |at| unknowns[at])).collect()
    }

    pub fn unknowns(&self) -> usize {
        self.counts.0 + self.counts.1
    }

    /// The mean's predictor, and the others that have columns.
    pub fn slots(&self) -> Vec<usize> {
        (0..SLOTS).filter(|&slot| slot == MEAN || !self.designs[slot].is_empty()).collect()
    }

    /// The coefficients after a share of a step in the unknowns.
    pub fn moved(&self, coefficients: &[f64], step: &[f64], length: f64) -> Vec<f64> {
        coefficients.iter().zip(self.scatter(step)).map(|(x, step)| x + length * step).collect()
    }

    /// The value of each predictor: one a row, or a single one if it is constant.
    pub fn predictors(&self, coefficients: &[f64]) -> Vec<Vec<f64>> {
        let predict = |design: &Design<'_>| {
            if design.is_empty() {
                return design.offset.0.to_vec();
            }
            let mut out = vec![0.0; self.rows];
            let blocks = out.par_chunks_mut(BLOCK).zip(self.blocks()).with_min_len(8);
            blocks.for_each(|(out, rows)| design.predict(coefficients, rows, out));
            out
        };
        self.designs.iter().map(predict).collect()
    }

    /// Adds one predictor's `Xᵀ values` to the unknowns' `sums`.
    pub fn add_transposed(&self, slot: usize, values: &[f64], sums: &mut [f64]) {
        let design = &self.designs[slot];
        let mut add =
            |number: usize, x: f64| self.places[number].iter().for_each(|&at| sums[at] += x);
        for &(number, column) in &design.columns {
            add(number, aview1(column).dot(&aview1(values)));
        }
        for coded in &design.blocks {
            for (row, value) in values.iter().enumerate() {
                let (number, x) = coded.at(row);
                add(number, x * value);
            }
        }
    }

    pub fn blocks(&self) -> impl IndexedParallelIterator<Item = Range<usize>> + use<> {
        let rows = self.rows;
        (0..rows.div_ceil(BLOCK)).into_par_iter().map(move |k| k * BLOCK..rows.min((k + 1) * BLOCK))
    }

    /// Add up `term` over every `stride`-th block of rows. `slots` are the predictors with columns.
    pub fn sum<const N: usize>(
        &self,
        slots: [usize; N],
        coefficients: &[f64],
        stride: usize,
        term: impl Fn(usize, &Predictors<f64>) -> Summand<N> + Sync,
    ) -> Result<Sums> {
        self.sum_blocks(&slots, coefficients, stride, &|block| block.fill(&term))
    }

    /// The same, where `fill` chooses the term for a whole block.
    pub fn sum_blocks(
        &self,
        slots: &[usize],
        coefficients: &[f64],
        stride: usize,
        fill: &(dyn Fn(Block<'_>) -> f64 + Sync),
    ) -> Result<Sums> {
        let (diagonal, rest) = self.counts;
        let blocks = self.rows.div_ceil(BLOCK).div_ceil(stride);
        let affordable = (MAX_HELD / ((diagonal + rest) * (rest + 1)).max(1)).max(1);
        let each = blocks.div_ceil(MAX_SHARES.min(affordable)).max(1);
        let share = |share: usize| {
            let mut sums = Sums {
                value: 0.0,
                gradient: vec![0.0; diagonal + rest],
                information: Arrow::zeros(diagonal, rest),
            };
            let mut scratch =
                vec![Column([0.0; BLOCK]); SLOTS + 4 + slots.len() * (slots.len() + 1)];
            let (predictors, scratch) = scratch.split_at_mut(SLOTS);
            let (weighted, scratch) = scratch.split_at_mut(4);
            let (scores, weights) = scratch.split_at_mut(slots.len());
            for block in share * each..blocks.min((share + 1) * each) {
                let rows = block * stride * BLOCK..self.rows.min((block * stride + 1) * BLOCK);
                for (design, out) in self.designs.iter().zip(&mut *predictors) {
                    design.predict(coefficients, rows.clone(), &mut out.0);
                }
                sums.value += fill(Block {
                    rows: rows.clone(),
                    predictors,
                    scores,
                    weights,
                    spare: weighted,
                });
                let sums = &mut sums;
                Arch::new().dispatch(Products {
                    sweep: self,
                    slots,
                    rows,
                    scores,
                    weights,
                    weighted,
                    sums,
                });
                self.control.check()?;
            }
            Ok(sums)
        };
        let shares: Result<Vec<Sums>> =
            (0..blocks.div_ceil(each).max(1)).into_par_iter().map(share).collect();
        let total = shares?.into_iter().reduce(|mut total, part| {
            total.value += part.value;
            total.gradient.iter_mut().zip(&part.gradient).for_each(|(sum, x)| *sum += x);
            total.information.scaled_add(1.0, &part.information);
            total
        });
        Ok(total.expect("there is at least one share"))
    }
}

/// Aligned so that no vector straddles two cache lines.
#[derive(Clone)]
#[repr(align(64))]
struct Column([f64; BLOCK]);

/// Some rows' predictors, and room for their derivatives.
pub(crate) struct Block<'a> {
    rows: Range<usize>,
    predictors: &'a [Column],
    scores: &'a mut [Column],
    weights: &'a mut [Column],
    spare: &'a mut [Column],
}

impl Block<'_> {
    /// [`Block::fill`] for the mean alone. `terms` has no branches, and gives the value less its
    /// `constant`, the score and the information of an unweighted row.
    #[inline(never)]
    pub fn fill_mean(
        self,
        responses: &Responses<'_>,
        constant: impl Fn(Observation) -> f64,
        terms: impl Fn(Observation, f64) -> [f64; 3] + Copy,
    ) -> f64 {
        let (count, rows) = (self.rows.len(), self.rows);
        let [a, b, c, values] = self.spare else { unreachable!("there are four spare columns") };
        let y = responses.y.slice(rows.clone(), &mut a.0);
        let size = responses.size.slice(rows.clone(), &mut b.0);
        let weight = responses.weight.slice(rows, &mut c.0);
        for ((value, &y), &size) in values.0.iter_mut().zip(y).zip(size) {
            *value = constant(Observation { y, size });
        }
        let (eta, scores, weights) =
            (&self.predictors[MEAN].0, &mut self.scores[0].0, &mut self.weights[0].0);
        vectorised(
            #[inline(always)]
            || {
                let (y, size, weight, eta) =
                    (&y[..count], &size[..count], &weight[..count], &eta[..count]);
                let (values, scores, weights) =
                    (&mut values.0[..count], &mut scores[..count], &mut weights[..count]);
                // Behind a reference, its constants would be read anew after each store.
                let own = terms;
                for k in 0..count {
                    let [value, score, information] =
                        own(Observation { y: y[k], size: size[k] }, eta[k]);
                    let weighted = |x: f64| if weight[k] == 0.0 { 0.0 } else { weight[k] * x };
                    (values[k], scores[k], weights[k]) =
                        (weighted(value + values[k]), weighted(score), weighted(information));
                }
            },
        );
        aview1(&values.0[..count]).sum()
    }

    /// Stores each row's derivatives, and gives the sum of their values.
    #[inline(never)]
    pub fn fill<const N: usize>(self, term: impl Fn(usize, &Predictors<f64>) -> Summand<N>) -> f64 {
        let (predictors, mut value) = (&self.predictors[..SLOTS], 0.0);
        let (scores, weights) = (&mut self.scores[..N], &mut self.weights[..N * N]);
        for (k, row) in (0..BLOCK).zip(self.rows) {
            let term = term(row, &Predictors(std::array::from_fn(|slot| predictors[slot].0[k])));
            value += term.value;
            for a in 0..N {
                scores[a].0[k] = term.score[a];
                for b in 0..N {
                    weights[a * N + b].0[k] = term.information[a][b];
                }
            }
        }
        value
    }
}

/// Adds a block's XᵀS and XᵀWX to the sums.
struct Products<'a, 'b> {
    sweep: &'a Sweep<'b>,
    slots: &'a [usize],
    rows: Range<usize>,
    scores: &'a [Column],
    weights: &'a [Column],
    weighted: &'a mut [Column],
    sums: &'a mut Sums,
}

impl WithSimd for Products<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        for a in 0..self.slots.len() {
            for band in self.sweep.designs[self.slots[a]].columns.chunks(4) {
                let score = &self.scores[a].0[..self.rows.len()];
                let [sums] = tile(simd, [score], self.four(band));
                for (&(number, _), sum) in band.iter().zip(sums) {
                    let place = self.place(number);
                    self.sums.gradient[place] += sum;
                }
            }
            for b in 0..=a {
                self.dense(simd, a, b);
            }
            self.coded(a);
        }
    }
}

impl Products<'_, '_> {
    #[inline(always)]
    fn place(&self, number: usize) -> usize {
        self.sweep.places[number].expect("dense columns are free")
    }

    /// The block's rows of up to four columns, with the last repeated to fill a tile.
    #[inline(always)]
    fn four<'c>(&self, columns: &[(usize, &'c [f64])]) -> [&'c [f64]; 4] {
        std::array::from_fn(|j| &columns[j.min(columns.len() - 1)].1[self.rows.clone()])
    }

    #[inline(always)]
    fn dense<S: Simd>(&mut self, simd: S, a: usize, b: usize) {
        let (left, right) = (
            &self.sweep.designs[self.slots[a]].columns,
            &self.sweep.designs[self.slots[b]].columns,
        );
        let (weights, rows) = (&self.weights[a * self.slots.len() + b].0, self.rows.clone());
        for (band, ours) in left.chunks(4).enumerate() {
            if self.sweep.control.check().is_err() {
                return;
            }
            for (out, (_, column)) in self.weighted.iter_mut().zip(ours) {
                let values = weights.iter().zip(&column[rows.clone()]);
                out.0.iter_mut().zip(values).for_each(|(out, (w, x))| *out = w * x);
            }
            let weighted: [&[f64]; 4] = std::array::from_fn(|i| &self.weighted[i].0[..rows.len()]);
            for (stack, theirs) in
                right.chunks(4).enumerate().take(if a == b { band + 1 } else { usize::MAX })
            {
                let columns = self.four(theirs);
                let products = match ours.len() {
                    1 => [tile::<S, 1, 4>(simd, [weighted[0]], columns)[0]; 4],
                    _ => tile(simd, weighted, columns),
                };
                for (i, &(row, _)) in ours.iter().enumerate() {
                    let on_diagonal = a == b && stack == band;
                    for (j, &(column, _)) in
                        theirs.iter().enumerate().take(if on_diagonal { i + 1 } else { 4 })
                    {
                        let (row, column) = (self.place(row), self.place(column));
                        self.sums.information.add(row, column, products[i][j]);
                    }
                }
            }
        }
    }

    /// The products of predictor `a`'s coded columns with all dense ones, and earlier coded ones.
    fn coded(&mut self, a: usize) {
        let Self { sweep, slots, .. } = *self;
        let free = |(number, x): (usize, f64)| {
            sweep.places[number].filter(|_| x != 0.0).map(|place| (place, x))
        };
        for (position, coded) in sweep.designs[slots[a]].blocks.iter().enumerate() {
            for (k, row) in self.rows.clone().enumerate() {
                let Some((place, x)) = free(coded.at(row)) else { continue };
                self.sums.gradient[place] += x * self.scores[a].0[k];
                for (b, &slot) in slots.iter().enumerate() {
                    let (design, weight) =
                        (&sweep.designs[slot], x * self.weights[a * slots.len() + b].0[k]);
                    for &(number, column) in &design.columns {
                        let other = self.place(number);
                        self.sums.information.add(place, other, weight * column[row]);
                    }
                    let earlier = if b == a {
                        position + 1
                    } else {
                        design.blocks.len() * usize::from(b < a)
                    };
                    for (other, z) in
                        design.blocks[..earlier].iter().filter_map(|it| free(it.at(row)))
                    {
                        self.sums.information.add(place, other, weight * z);
                    }
                }
            }
        }
    }
}
