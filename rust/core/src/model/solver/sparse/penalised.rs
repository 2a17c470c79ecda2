//! Penalised least squares: the matrix `A = ΛᵀZᵀWZΛ + Q`, factorised in place for each `θ` and `W`.

use std::sync::Arc;

use ndarray::Array2;

use super::lanes::by_size;
use super::ordering::minimum_degree;
use super::pattern::Pattern;
use crate::Result;
use crate::linalg::dot;
use crate::linalg::small::add_scaled;
use crate::model::solver::{ByRow, pair_of};
use crate::model::term::{Lambda, Pair, RandomEffects};
use crate::runtime::{Control, vectorised};
use crate::structure::Precision;

/// `ZᵀWZ`, by the blocks that are not zero.
#[derive(Debug, Clone, Default)]
pub struct CrossProducts(pub(crate) Vec<Vec<f64>>);

/// Second moments of `u`, such as `A⁻¹ + uuᵀ`, on the blocks where `ZᵀZ` is not zero.
#[derive(Debug, Clone, Default)]
pub struct Moments(pub(crate) Vec<Vec<f64>>);

impl RandomEffects {
    fn slots_of(&self, pair: &Pair) -> usize {
        pair_of(self.slot_of(pair.row), self.slot_of(pair.column))
    }

    /// For each row of the data: its block in `pair`, and its values on both sides.
    #[inline(always)]
    fn rows_of(
        &self,
        pair: &Pair,
        (m, k): (usize, usize),
        mut visit: impl FnMut(usize, usize, &[f64], &[f64]),
    ) {
        let down = self.terms()[pair.row].values.chunks_exact(m);
        let across = self.terms()[pair.column].values.chunks_exact(k);
        for (row, ((&block, down), across)) in pair.of_row.iter().zip(down).zip(across).enumerate()
        {
            visit(row, block as usize * m * k, down, across);
        }
    }

    /// `ZᵀWZ`, with one weight a row for each pair of predictors, or else weights of one.
    /// Weights may be negative.
    pub(crate) fn cross_products(&self, weights: Option<&[Vec<f64>]>) -> CrossProducts {
        let of = |pair: &Pair| {
            let mut sums = vec![0.0; pair.corners.len() * pair.size.0 * pair.size.1];
            let weights = weights.map(|weights| &weights[self.slots_of(pair)][..]);
            by_size!(pair.size, |m, k| self.rows_of(pair, (m, k), |row, at, down, across| {
                let weight = weights.map_or(1.0, |weights| weights[row]);
                for a in 0..m {
                    add_scaled(&mut sums[at + a * k..][..k], weight * down[a], across);
                }
            }));
            sums
        };
        CrossProducts(self.pairs.iter().map(of).collect())
    }

    /// `ZᵀWZ x`.
    pub(crate) fn multiply(&self, cross: &CrossProducts, x: &[f64]) -> Vec<f64> {
        let mut out = vec![0.0; x.len()];
        for (pair, cross) in self.pairs.iter().zip(&cross.0) {
            by_size!(pair.size, |m, k| if pair.is_diagonal {
                let range = self.range(pair.row);
                let levels = out[range.clone()].chunks_exact_mut(m).zip(x[range].chunks_exact(k));
                for ((out, x), block) in levels.zip(cross.chunks_exact(m * k)) {
                    (0..m).for_each(|a| out[a] += dot(&block[a * k..][..k], x));
                }
            } else if m * k == 1 {
                // Blocks come by column, whose sum can then stay in a register.
                let mut values = cross.iter();
                for column in pair.corners.chunk_by(|a, b| a[1] == b[1]) {
                    let j = column[0][1] as usize;
                    let (own, mut sum) = (x[j], 0.0);
                    for (&[i, _], value) in column.iter().zip(&mut values) {
                        out[i as usize] += value * own;
                        sum += value * x[i as usize];
                    }
                    out[j] += sum;
                }
            } else {
                for (&[i, j], block) in pair.corners.iter().zip(cross.chunks_exact(m * k)) {
                    let (i, j) = (i as usize, j as usize);
                    for a in 0..m {
                        out[i + a] += dot(&block[a * k..][..k], &x[j..j + k]);
                        add_scaled(&mut out[j..j + k], x[i + a], &block[a * k..][..k]);
                    }
                }
            });
        }
        out
    }

    /// Add `scale · uuᵀ` to `moments`.
    pub(crate) fn add_outer(&self, moments: &mut Moments, scale: f64, u: &[f64]) {
        for (pair, blocks) in self.pairs.iter().zip(&mut moments.0) {
            by_size!(pair.size, |m, k| if pair.is_diagonal {
                let levels = u[self.range(pair.row)].chunks_exact(k);
                for (u, block) in levels.zip(blocks.chunks_exact_mut(m * k)) {
                    (0..m).for_each(|a| add_scaled(&mut block[a * k..][..k], scale * u[a], u));
                }
            } else {
                for (&[i, j], block) in pair.corners.iter().zip(blocks.chunks_exact_mut(m * k)) {
                    let (down, across) = (&u[i as usize..][..m], &u[j as usize..][..k]);
                    for a in 0..m {
                        add_scaled(&mut block[a * k..][..k], scale * down[a], across);
                    }
                }
            });
        }
    }

    /// The `H` for which `tr(ΛᵀZᵀWZΛ · moments) = λᵀHλ`, where `λ` is a [`Lambda`].
    ///
    /// With the moments `A⁻¹`, the gradient of `log|A|` in `λ`, at fixed weights, is `2Hλ`.
    pub(crate) fn quadratic_form(&self, cross: &CrossProducts, moments: &Moments) -> Array2<f64> {
        let entries = self.blocks.last().map_or(0, |block| block.end);
        let mut form = Array2::zeros((entries, entries));
        for ((pair, cross), moments) in self.pairs.iter().zip(&cross.0).zip(&moments.0) {
            let (m, k) = pair.size;
            let mut sums = vec![0.0; (m * k).pow(2)];
            if m * k == 1 {
                sums[0] = dot(cross, moments);
            } else {
                by_size!(pair.size, |m, k| {
                    let (size, sums) = (m * k, &mut sums[..m * k * m * k]);
                    for (c, s) in cross.chunks_exact(size).zip(moments.chunks_exact(size)) {
                        // The levels of a factor never meet, so wide blocks are mostly zeros.
                        for e in (0..size).filter(|&e| size <= 9 || c[e] != 0.0) {
                            add_scaled(&mut sums[e * size..][..size], c[e], s);
                        }
                    }
                });
            }
            for (index, sum) in sums.into_iter().enumerate() {
                let (c, s) = (index / (m * k), index % (m * k));
                let i = self.place((pair.row, c / k, s / k));
                let j = self.place((pair.column, c % k, s % k));
                form[[i, j]] += sum;
                if !pair.is_diagonal {
                    form[[j, i]] += sum;
                }
            }
        }
        form
    }

    /// Add to `gradient`, which is laid out like a [`Lambda`], that of `scale · tᵀΛu`.
    pub(crate) fn add_bilinear(&self, gradient: &mut [f64], scale: f64, t: &[f64], u: &[f64]) {
        for (g, term) in self.terms().iter().enumerate() {
            let (t, u) = (&t[self.range(g)], &u[self.range(g)]);
            let block = &mut gradient[self.blocks[g].clone()];
            if term.width() == 1 {
                block[0] += scale * dot(t, u);
                continue;
            }
            by_size!(term.width(), |k| {
                let block = &mut block[..k * k];
                for (t, u) in t.chunks_exact(k).zip(u.chunks_exact(k)) {
                    (0..k).for_each(|a| add_scaled(&mut block[a * k..][..k], scale * t[a], u));
                }
            });
        }
    }

    /// `ΛMΛᵀ`: from the moments of `u` to those of the effects `b = Λu`.
    pub(crate) fn scale_moments(&self, lambda: &Lambda, moments: &Moments) -> Moments {
        let scaled = |(pair, blocks): (&Pair, &Vec<f64>)| {
            let mut out = vec![0.0; blocks.len()];
            self.sandwich::<false>(lambda, pair, blocks, |entry, value| out[entry] = value);
            out
        };
        Moments(self.pairs.iter().zip(&moments.0).map(scaled).collect())
    }

    /// Each entry of `ΛᵀBΛ` if `TRANSPOSED`, and else of `ΛBΛᵀ`, for a pair's blocks `B`.
    #[inline(always)]
    fn sandwich<const TRANSPOSED: bool>(
        &self,
        lambda: &Lambda,
        pair: &Pair,
        blocks: &[f64],
        mut store: impl FnMut(usize, f64),
    ) {
        let of = |g: usize| &lambda.0[self.blocks[g].clone()];
        if pair.size == (1, 1) {
            let (left, right) = (of(pair.row)[0], of(pair.column)[0]);
            for (entry, value) in blocks.iter().enumerate() {
                store(entry, left * value * right);
            }
            return;
        }
        let at = |k: usize, i: usize, j: usize| if TRANSPOSED { j * k + i } else { i * k + j };
        by_size!(pair.size, |m, k| {
            let (left, right) = (&of(pair.row)[..m * m], &of(pair.column)[..k * k]);
            let mut half = vec![0.0; k];
            for (number, block) in blocks.chunks_exact(m * k).enumerate() {
                for a in 0..m {
                    for (b, half) in half[..k].iter_mut().enumerate() {
                        *half = 0.0;
                        for c in 0..m {
                            *half += left[at(m, a, c)] * block[c * k + b];
                        }
                    }
                    for b in 0..k {
                        let mut value = 0.0;
                        for c in 0..k {
                            value += half[c] * right[at(k, b, c)];
                        }
                        store((number * m + a) * k + b, value);
                    }
                }
            }
        });
    }

    /// The diagonal of `ZMZᵀ`. For `M = ΛA⁻¹Λᵀ`, that is the covariance of each row's random parts.
    pub fn row_variances(&self, moments: &Moments) -> ByRow {
        let mut out = vec![vec![0.0; self.rows()]; pair_of(0, self.slots().len())];
        for (pair, blocks) in self.pairs.iter().zip(&moments.0) {
            let twice =
                pair.row != pair.column && self.slot_of(pair.row) == self.slot_of(pair.column);
            let (count, variances) = (if twice { 2.0 } else { 1.0 }, &mut out[self.slots_of(pair)]);
            by_size!(pair.size, |m, k| self.rows_of(pair, (m, k), |row, at, down, across| {
                for a in 0..m {
                    variances[row] += count * down[a] * dot(&blocks[at + a * k..][..k], across);
                }
            }));
        }
        out
    }

    /// A term's square blocks on the diagonal of `moments`, level by level.
    pub fn level_blocks<'a>(&self, moments: &'a Moments, term: usize) -> &'a [f64] {
        let own = self.pairs.iter().position(|p| p.row == term && p.column == term);
        &moments.0[own.expect("each term meets itself")]
    }
}

/// The pattern of the factor, and the place in it of each entry of `A`.
#[derive(Debug)]
pub(crate) struct Layout {
    pattern: Pattern,
    /// Each effect's place in the order of elimination, unless that is their own order.
    ranks: Option<Vec<u32>>,
    /// For each pair of terms, its blocks' entries; and for each term, those of its precision.
    products: Vec<Vec<u32>>,
    precisions: Vec<Vec<u32>>,
}

impl Layout {
    fn new(effects: &RandomEffects, precisions: &Precisions, control: &Control) -> Result<Self> {
        let of_term = |g: usize| {
            let entries = precisions[g].iter().flat_map(|precision| &precision.entries);
            let (first, k) = (effects.range(g).start, effects.terms()[g].width());
            let at = move |level: u32, a: usize| first + level as usize * k + a;
            entries
                .flat_map(move |&(i, j, _)| (0..k).map(move |a| (at(i.max(j), a), at(i.min(j), a))))
        };
        let below = |ranks: &Option<Vec<u32>>| {
            let mut below = vec![Vec::new(); effects.size()];
            let products = effects.pairs.iter().flat_map(Pair::entries);
            for (i, j) in products.chain((0..precisions.len()).flat_map(of_term)) {
                // A block on the diagonal lists both of its triangles.
                if i > j {
                    let (i, j) = (rank(ranks, i), rank(ranks, j));
                    below[i.min(j)].push(i.max(j) as u32);
                }
            }
            below
        };
        let mut structures = effects.terms().iter().flat_map(|term| &term.structure);
        let is_ordered = structures.all(|it| it.is_ordered());
        let ranks = (!is_ordered).then(|| minimum_degree(below(&None))).transpose()?;
        let first = effects.pairs.first().map(|pair| pair.column);
        let is_linked = |g| effects.pairs.iter().any(|it| it.links_levels_of(g));
        let sparse = first.filter(|&g| is_ordered && precisions[g].is_none() && !is_linked(g));
        let sparse = sparse.map_or(0, |g| effects.range(g).end);
        let pattern = Pattern::new(below(&ranks), sparse, control)?;
        let place = |(i, j)| {
            let found = pattern.find(rank(&ranks, i), rank(&ranks, j));
            found.expect("the pattern was made for it") as u32
        };
        let products =
            effects.pairs.iter().map(|pair| pair.entries().map(place).collect()).collect();
        let own = |g: usize| match precisions[g] {
            Some(_) => of_term(g).map(place).collect(),
            None => effects.range(g).map(|i| place((i, i))).collect(),
        };
        let precisions = (0..precisions.len()).map(own).collect();
        Ok(Self { pattern, ranks, products, precisions })
    }
}

fn rank(ranks: &Option<Vec<u32>>, effect: usize) -> usize {
    ranks.as_ref().map_or(effect, |ranks| ranks[effect] as usize)
}

/// Each term's, unless its levels are independent.
type Precisions = Vec<Option<Arc<Precision>>>;

/// `out = (Q ⊗ I) u`, where each level has `k` values.
fn apply(precision: &Precision, k: usize, u: &[f64], out: &mut [f64]) {
    out.fill(0.0);
    for &(i, j, value) in &precision.entries {
        let (i, j) = (i as usize * k, j as usize * k);
        add_scaled(&mut out[i..i + k], value, &u[j..j + k]);
        if i != j {
            add_scaled(&mut out[j..j + k], value, &u[i..i + k]);
        }
    }
}

/// The factor of `A`, with room to be used again.
#[derive(Debug, Clone)]
pub(crate) struct Penalised<'a> {
    effects: &'a RandomEffects,
    layout: &'a Layout,
    /// The `θ` at which the precisions are.
    theta: Vec<f64>,
    precisions: Precisions,
    factor: Vec<f64>,
    inverse: Vec<f64>,
    /// `log|A| − log|Q|`.
    pub log_det: f64,
}

fn precisions(effects: &RandomEffects, theta: &[f64]) -> Result<Precisions> {
    let structures = effects.terms().iter().map(|term| term.structure.as_ref()).enumerate();
    structures
        .map(|(g, it)| it.map(|it| it.precision(&theta[effects.structure_range(g)])).transpose())
        .collect()
}

impl<'a> Penalised<'a> {
    pub fn new(effects: &'a RandomEffects, control: &Control) -> Result<Self> {
        let theta = effects.starts().swap_remove(0);
        let precisions = precisions(effects, &theta)?;
        if effects.layout.get().is_none() {
            effects.layout.set(Layout::new(effects, &precisions, control)?).ok();
        }
        let layout = effects.layout.get().expect("it was just set");
        let (factor, inverse) = (vec![0.0; layout.pattern.values()], Vec::new());
        Ok(Self { effects, layout, theta, precisions, factor, inverse, log_det: f64::NAN })
    }

    /// Take `Q` at the structures' parameters in `theta`.
    pub fn set_structures(&mut self, theta: &[f64]) -> Result<()> {
        let first = self.effects.free.len();
        if theta[first..] != self.theta[first..] {
            (self.precisions, self.theta) = (precisions(self.effects, theta)?, theta.to_vec());
        }
        Ok(())
    }

    /// `out = Qu`, for `L` vectors side by side.
    #[inline(always)]
    pub fn penalise<const L: usize>(&self, u: &[[f64; L]], out: &mut [[f64; L]]) {
        out.copy_from_slice(u);
        for (g, precision) in self.precisions.iter().enumerate() {
            let (range, k) = (self.effects.range(g), self.effects.terms()[g].width() * L);
            if let Some(precision) = precision {
                apply(precision, k, u[range.clone()].as_flattened(), out[range].as_flattened_mut());
            }
        }
    }

    /// For each parameter of a structure, the derivative of `log|A| − log|Q| + Σ scale xᵀQy`,
    /// once [`Penalised::invert`] has been called.
    pub fn structure_slopes(&self, products: &[(f64, &[f64], &[f64])]) -> Result<Vec<f64>> {
        let (effects, mut slopes) = (self.effects, vec![]);
        for (g, term) in effects.terms().iter().enumerate() {
            let (own, range, k) = (effects.structure_range(g), effects.range(g), term.width());
            let Some(structure) = &term.structure else { continue };
            for parameter in 0..own.len() {
                let change = structure.derivative(&self.theta[own.clone()], parameter)?;
                let mut slope = -change.log_det * k as f64;
                for (&(i, j, value), places) in
                    change.entries.iter().zip(self.layout.precisions[g].chunks(k))
                {
                    let inverse: f64 = places.iter().map(|&at| self.inverse[at as usize]).sum();
                    slope += value * inverse * if i == j { 1.0 } else { 2.0 };
                }
                let mut moved = vec![0.0; range.len()];
                for (scale, x, y) in products {
                    apply(&change, k, &y[range.clone()], &mut moved);
                    slope += scale * dot(&x[range.clone()], &moved);
                }
                slopes.push(slope);
            }
        }
        Ok(slopes)
    }

    /// Factorise `A`, and tell whether it is positive definite.
    pub fn factorize(
        &mut self,
        cross: &CrossProducts,
        lambda: &Lambda,
        control: &Control,
    ) -> Result<bool> {
        let (effects, layout, factor) = (self.effects, self.layout, self.factor.as_mut_slice());
        factor.fill(0.0);
        for ((pair, cross), places) in effects.pairs.iter().zip(&cross.0).zip(&layout.products) {
            let store = |entry: usize, value| factor[places[entry] as usize] = value;
            effects.sandwich::<true>(lambda, pair, cross, store);
        }
        let mut prior = 0.0;
        for (g, places) in layout.precisions.iter().enumerate() {
            let (k, Some(precision)) = (effects.terms()[g].width(), &self.precisions[g]) else {
                places.iter().for_each(|&at| factor[at as usize] += 1.0);
                continue;
            };
            for (&(.., value), places) in precision.entries.iter().zip(places.chunks_exact(k)) {
                places.iter().for_each(|&at| factor[at as usize] += value);
            }
            prior += precision.log_det * k as f64;
        }
        self.log_det = layout.pattern.factorize(factor, control)?.unwrap_or(f64::NAN) - prior;
        Ok(!self.log_det.is_nan())
    }

    /// `x = A⁻¹x`.
    pub fn solve(&self, x: &mut [f64]) {
        vectorised(
            #[inline(always)]
            || self.solve_side_by_side::<1>(x.as_chunks_mut().0),
        );
    }

    #[inline(always)]
    pub(crate) fn solve_side_by_side<const L: usize>(&self, x: &mut [[f64; L]]) {
        let Layout { pattern, ranks, .. } = self.layout;
        let mut ordered = Vec::new();
        if let Some(ranks) = ranks {
            ordered.resize(x.len(), [0.0; L]);
            ranks.iter().zip(&*x).for_each(|(&rank, value)| ordered[rank as usize] = *value);
        }
        pattern.solve(&self.factor, if ranks.is_some() { &mut ordered } else { &mut *x });
        for (&rank, value) in ranks.iter().flatten().zip(x) {
            *value = ordered[rank as usize];
        }
    }

    /// `xᵀA⁻¹x` for a sparse `x`, once [`Penalised::invert`] has been called.
    pub fn inverse_form(&self, x: &[(usize, f64)]) -> f64 {
        let Layout { pattern, ranks, .. } = self.layout;
        let entry = |i, j| pattern.find(rank(ranks, i), rank(ranks, j)).map(|at| self.inverse[at]);
        let products =
            x.iter().flat_map(|&(i, a)| x.iter().map(move |&(j, b)| Some(a * b * entry(i, j)?)));
        // Looking up an entry costs about as much as twenty steps of a solve.
        let is_short = 20 * x.len().pow(2) < pattern.values().max(20_000);
        is_short.then(|| products.sum::<Option<f64>>()).flatten().unwrap_or_else(|| {
            let mut solved = vec![0.0; self.effects.size()];
            x.iter().for_each(|&(i, value)| solved[i] += value);
            self.solve(&mut solved);
            x.iter().map(|&(i, value)| value * solved[i]).sum()
        })
    }

    /// Set `moments` to `A⁻¹`, at about twice the cost of factorising.
    pub fn invert(&mut self, moments: &mut Moments, control: &Control) -> Result<()> {
        self.layout.pattern.invert(&self.factor, &mut self.inverse, control)?;
        self.read_inverse(moments);
        Ok(())
    }

    /// The same, once [`Penalised::invert`] has been called.
    pub fn read_inverse(&self, moments: &mut Moments) {
        moments.0.resize(self.effects.pairs.len(), Vec::new());
        for (places, blocks) in self.layout.products.iter().zip(&mut moments.0) {
            blocks.clear();
            blocks.extend(places.iter().map(|&at| self.inverse[at as usize]));
        }
    }
}
