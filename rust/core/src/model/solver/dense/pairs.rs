//! The traces of `V⁻¹V̇ₖV⁻¹V̇ₗ` for all pairs of parameters, at about the cost of one inverse.
//!
//! Each `V̇` is a sum of parts `Zₐ K Z_bᵀ`, for effects `a` and `b` of a term. With `G_b = K Z_bᵀV⁻¹`,
//! the trace for two parts is that of `(Zₐ G_b)(Z_c G_d)`, which is a sum of products.

use ndarray::{Array2, Array3, ArrayView2, Axis, s};
use rayon::prelude::*;

use super::Inverse;
use crate::Result;
use crate::linalg::small::add_scaled;
use crate::linalg::{add_product, matmul};
use crate::runtime::{Control, memory};

/// All the `G` together may be this many times the size of `V`.
const MOST_MEMORY: usize = 8;
/// The cells whose products are summed together.
const TILE: usize = 32;

/// One effect of a term, with the cells that have it, their levels and their values.
struct Effect {
    number: usize,
    cells: Vec<(usize, usize, f64)>,
}

/// A term's effects that some cell has, which leaves out its latent factors, and the `G` of each.
struct Products {
    effects: Vec<Effect>,
    /// By effect, level and cell.
    values: Vec<Array2<f64>>,
}

impl Products {
    /// The traces of this term's parts `(a, ·)` with the other's parts `(c, ·)`.
    fn traces(
        &self,
        a: &Effect,
        other: &Self,
        c: &Effect,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let widths = [self.values.len(), other.values.len()];
        let mut sums = Array2::zeros(widths);
        let [mut first, mut second] = widths.map(|width| Array2::zeros((width, TILE * TILE)));
        for rows in a.cells.chunks(TILE) {
            control.check()?;
            for columns in c.cells.chunks(TILE) {
                let pairs = || rows.iter().flat_map(|i| columns.iter().map(move |j| (i, j)));
                for (mut out, g) in first.rows_mut().into_iter().zip(&self.values) {
                    out.iter_mut().zip(pairs()).for_each(|(x, (i, j))| *x = i.2 * g[[i.1, j.0]]);
                }
                for (mut out, g) in second.rows_mut().into_iter().zip(&other.values) {
                    out.iter_mut().zip(pairs()).for_each(|(x, (i, j))| *x = j.2 * g[[j.1, i.0]]);
                }
                let used = s![.., ..rows.len() * columns.len()];
                add_product(sums.view_mut(), 1.0, first.slice(used), second.slice(used).t());
            }
        }
        Ok(sums)
    }
}

impl Inverse<'_> {
    fn effects_of(&self, term: usize) -> Vec<Effect> {
        let columns = &self.cells.terms[term];
        let mut each: Vec<_> = (0..self.factors[term].nrows())
            .map(|number| Effect { number, cells: vec![] })
            .collect();
        for (cell, &level) in columns.codes.iter().enumerate() {
            for (a, value) in columns.entries(cell).filter(|entry| entry.1 != 0.0) {
                each[a].cells.push((cell, level as usize, value));
            }
        }
        each.retain(|effect| !effect.cells.is_empty());
        each
    }

    fn products(&self, term: usize, effects: Vec<Effect>) -> Products {
        let (own, count) = (&self.effects.terms()[term], self.cells.count());
        let product = |effect: &Effect| {
            let mut levels: Vec<usize> = effect.cells.iter().map(|cell| cell.1).collect();
            levels.sort_unstable();
            levels.dedup();
            // A kinship's product needs only the levels that have the effect.
            let place =
                |level| own.dense().map_or(level, |_| levels.partition_point(|&x| x < level));
            let mut sums = memory::zeros((own.dense().map_or(own.levels, |_| levels.len()), count));
            for &(cell, level, value) in &effect.cells {
                let row = sums.row_mut(place(level)).into_slice().expect("it is new");
                add_scaled(row, value, &self.values[cell * count..][..count]);
            }
            match own.dense() {
                Some(kinship) => matmul(kinship.select(Axis(0), &levels).t(), sums.view()),
                None => sums,
            }
        };
        Products { values: effects.iter().map(product).collect(), effects }
    }

    /// By parameter: the derivative of a term's `ΛΛᵀ`, among some of its effects.
    fn changes(&self, term: usize, effects: &[Effect]) -> Array3<f64> {
        let (free, factor) = (&self.effects.free, &self.factors[term]);
        Array3::from_shape_fn((free.len(), effects.len(), effects.len()), |(k, a, b)| {
            let ((g, i, j), a, b) = (free[k], effects[a].number, effects[b].number);
            let half = |a, b| if g == term && a == i { factor[[b, j]] } else { 0.0 };
            half(a, b) + half(b, a)
        })
    }

    /// `None` if `V` has several blocks, or its terms have too many effects.
    pub fn paired_traces(&self, control: &Control) -> Result<Option<Array2<f64>>> {
        let (terms, count) = (self.effects.terms(), self.cells.count());
        let effects: Vec<_> = (0..terms.len()).map(|g| self.effects_of(g)).collect();
        let rows: usize = effects.iter().zip(terms).map(|(own, it)| own.len() * it.levels).sum();
        let bytes = rows * count * size_of::<f64>();
        if self.cells.blocks.len() != 1
            || rows > MOST_MEMORY * count
            || !memory::available(2 * bytes)
        {
            return Ok(None);
        }
        let products: Vec<_> = (0..).zip(effects).map(|(g, own)| self.products(g, own)).collect();
        let changes: Vec<_> =
            (0..).zip(&products).map(|(g, it)| self.changes(g, &it.effects)).collect();
        let places = |g: usize| (0..products[g].effects.len()).map(move |a| (g, a));
        let places: Vec<_> = (0..terms.len()).flat_map(places).collect();
        let change =
            |(g, a): (usize, usize)| -> ArrayView2<'_, f64> { changes[g].index_axis(Axis(1), a) };
        let zeros = || Array2::<f64>::zeros([self.effects.free.len(); 2]);
        // Half of the symmetric sum over all pairs of effects.
        let half = |(last, &(g, a)): (usize, &(usize, usize))| {
            let (own, mut sum) = (&products[g], zeros());
            for &(h, c) in &places[..=last] {
                let traces =
                    own.traces(&own.effects[a], &products[h], &products[h].effects[c], control)?;
                let share = if (h, c) == (g, a) { 0.5 } else { 1.0 };
                let left = matmul(change((g, a)), traces.view());
                add_product(sum.view_mut(), share, left.view(), change((h, c)).t());
            }
            Ok(sum)
        };
        let halves = places.par_iter().enumerate().map(half).collect::<Result<Vec<_>>>()?;
        let half = halves.into_iter().fold(zeros(), |a, b| a + b);
        Ok(Some(&half + &half.t()))
    }
}
