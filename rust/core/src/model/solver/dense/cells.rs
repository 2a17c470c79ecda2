//! The rows reduced to cells, and the cells sorted into blocks that share no random effect.

use std::collections::HashMap;
use std::ops::Range;

use ndarray::{Array2, ArrayView2, Axis, concatenate};

use crate::family::MEAN;
use crate::linalg::qr;
use crate::model::{RandomEffects, Term};

const MAX_BLOCK: usize = 15_000;
/// With so many effects a level, of which a row has one or two, a term is an interaction with a
/// factor. Its cells are then no more than its effects.
const WIDE: usize = 4;

/// One term's design on the cells.
#[derive(Debug)]
pub(super) struct Columns {
    pub codes: Vec<u32>,
    /// Each cell's first effect that is not zero, with its value; then its second; and so on.
    pub layers: Vec<(Vec<u32>, Vec<f64>)>,
}

impl Columns {
    fn new(term: &Term, cells: &[(usize, f64)]) -> Self {
        let (width, mut layers) = (term.width(), Vec::new());
        for (cell, &(row, scale)) in cells.iter().enumerate() {
            let used = term.values[row * width..][..width].iter().zip(0..).filter(|x| *x.0 != 0.0);
            for (layer, (value, effect)) in used.enumerate() {
                if layer == layers.len() {
                    layers.push((vec![0; cells.len()], vec![0.0; cells.len()]));
                }
                (layers[layer].0[cell], layers[layer].1[cell]) = (effect, value * scale);
            }
        }
        Self { codes: cells.iter().map(|&(row, _)| term.codes[row]).collect(), layers }
    }

    pub fn entries(&self, cell: usize) -> impl Iterator<Item = (usize, f64)> + '_ {
        self.layers.iter().map(move |(effects, values)| (effects[cell] as usize, values[cell]))
    }
}

/// A cell is the rows whose random designs are proportional, such as a line's replicates. Their
/// weighted sum has all that they tell of the effects, and what is left has independent noise alone.
#[derive(Debug)]
pub(crate) struct Cells {
    /// Each row's cell, and its weight there. A cell's weights have a length of one.
    of_row: Vec<(usize, f64)>,
    pub(super) blocks: Vec<Range<usize>>,
    pub(super) terms: Vec<Columns>,
}

fn is_interaction(term: &Term) -> bool {
    let few = |row: &[f64]| row.iter().filter(|&&value| value != 0.0).count() <= 2;
    term.width() >= WIDE && term.values.chunks_exact(term.width()).all(few)
}

/// Each row's cell and size, and each cell's first row.
fn group_rows(effects: &RandomEffects) -> (Vec<(usize, f64)>, Vec<usize>) {
    let (mut known, mut firsts, mut key) = (HashMap::<Vec<u64>, usize>::new(), vec![], vec![]);
    let of_row = |row: usize| {
        let mut size = None;
        key.clear();
        for term in effects.terms() {
            key.push(u64::MAX - u64::from(term.codes[row]));
            let values = term.values[row * term.width()..][..term.width()].iter().zip(0..);
            for (&value, effect) in values.filter(|x| *x.0 != 0.0) {
                // The last bits of a ratio are rounding.
                key.extend([effect, ((value / *size.get_or_insert(value)).to_bits() + 8) >> 4]);
            }
        }
        let cell = known.get(&key).copied().unwrap_or_else(|| {
            known.insert(key.clone(), firsts.len());
            firsts.push(row);
            firsts.len() - 1
        });
        (cell, size.unwrap_or(1.0))
    };
    ((0..effects.rows()).map(of_row).collect(), firsts)
}

/// For each of some rows, the first of those to which a chain of shared levels joins it.
fn components(terms: &[Term], rows: &[usize]) -> Vec<usize> {
    let mut parents: Vec<usize> = (0..rows.len()).collect();
    let root = |parents: &mut [usize], mut at: usize| {
        while parents[at] != at {
            parents[at] = parents[parents[at]];
            at = parents[at];
        }
        at
    };
    for term in terms {
        let (mut firsts, related) = (vec![None; term.levels], term.structure.is_some());
        for (i, &row) in rows.iter().enumerate() {
            let level = if related { 0 } else { term.codes[row] as usize };
            let [a, b] = [i, *firsts[level].get_or_insert(i)].map(|at| root(&mut parents, at));
            parents[a.max(b)] = a.min(b);
        }
    }
    (0..rows.len()).map(|i| root(&mut parents, i)).collect()
}

impl Cells {
    /// `None` where the sparse solver would be quicker.
    pub fn new(effects: &RandomEffects) -> Option<Self> {
        let terms = effects.terms();
        let is_known = |term: &Term| term.structure.is_none() || term.dense().is_some();
        let may_gain = |term: &Term| term.dense().is_some() || is_interaction(term);
        if !(effects.slots() == [MEAN] && terms.iter().all(is_known) && terms.iter().any(may_gain))
        {
            return None;
        }
        let (mut of_row, firsts) = group_rows(effects);
        let joined = components(terms, &firsts);
        // In the order of a kinship, its rows are read from end to end.
        let leading = terms.iter().find(|term| term.dense().is_some()).unwrap_or(&terms[0]);
        let mut order: Vec<usize> = (0..firsts.len()).collect();
        order.sort_by_key(|&cell| (joined[cell], leading.codes[firsts[cell]]));
        let sizes = order.chunk_by(|&a, &b| joined[a] == joined[b]).map(<[usize]>::len);
        let blocks: Vec<_> =
            sizes.scan(0, |end, size| Some(std::mem::replace(end, *end + size)..*end)).collect();

        let cube = |size: usize| (size as f64).powi(3);
        let (dense, independent): (Vec<_>, Vec<_>) =
            terms.iter().partition(|term| term.dense().is_some());
        let sparse = 2.0 * cube(dense.iter().map(|term| term.levels * term.width()).sum())
            + 8.0 * independent.iter().map(|it| it.levels as f64 * cube(it.width())).sum::<f64>();
        if blocks.iter().map(|block| cube(block.len())).sum::<f64>() > sparse
            || blocks.iter().any(|block| block.len() > MAX_BLOCK)
        {
            return None;
        }
        let (mut squares, mut ranks) = (vec![0.0; order.len()], vec![0; order.len()]);
        of_row.iter().for_each(|&(cell, size)| squares[cell] += size * size);
        order.iter().enumerate().for_each(|(rank, &cell)| ranks[cell] = rank);
        of_row.iter_mut().for_each(|own| *own = (ranks[own.0], own.1 / squares[own.0].sqrt()));
        let scaled = |&cell: &usize| (firsts[cell], of_row[firsts[cell]].1.recip());
        let cells: Vec<_> = order.iter().map(scaled).collect();
        let terms = terms.iter().map(|term| Columns::new(term, &cells)).collect();
        Some(Self { of_row, blocks, terms })
    }

    pub fn count(&self) -> usize {
        self.blocks.last().map_or(0, |block| block.end)
    }

    /// The number of contrasts within cells.
    pub fn within(&self) -> usize {
        self.of_row.len() - self.count()
    }

    /// The cells' sums of some columns, and what those leave of each row.
    pub fn split(&self, columns: ArrayView2<'_, f64>) -> (Array2<f64>, Array2<f64>) {
        let mut sums = Array2::zeros((self.count(), columns.ncols()));
        for (&(cell, weight), row) in self.of_row.iter().zip(columns.rows()) {
            sums.row_mut(cell).scaled_add(weight, &row);
        }
        let mut left = columns.to_owned();
        self.add_to_rows(-1.0, &sums, &mut left);
        (sums, left)
    }

    pub fn add_to_rows(&self, scale: f64, sums: &Array2<f64>, rows: &mut Array2<f64>) {
        for (&(cell, weight), mut row) in self.of_row.iter().zip(rows.rows_mut()) {
            row.scaled_add(scale * weight, &sums.row(cell));
        }
    }

    /// Those sums, above a few rows with the cross-products of what they leave.
    pub fn reduce(&self, columns: ArrayView2<'_, f64>) -> Array2<f64> {
        let (sums, left) = self.split(columns);
        if self.within() == 0 || left.is_empty() {
            return sums;
        }
        concatenate![Axis(0), sums, qr(left.view(), false).1]
    }
}
