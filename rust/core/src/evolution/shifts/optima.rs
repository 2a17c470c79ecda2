//! The search for shifts of the optimum: forward selection on a grid of α and error, then swaps.
//!
//! A shift adds a column `x`. With `P` the residual operator and `s = YᵀPx`, it multiplies the
//! determinant of the residuals' cross-products by `1 − sᵀ(YᵀPY)⁻¹s / xᵀPx`. Two passes over the
//! tree give these for every branch at once.

use std::collections::HashMap;

use rayon::prelude::*;

use super::process::{Optima, Process};
use super::tip_counts;
use crate::Result;
use crate::linalg::small::{self, add_scaled};
use crate::linalg::{cholesky, dot, gram};
use crate::runtime::Control;
use crate::tree::{Root, family};

/// Where the paths start: `log α`, and the error's parameter.
const PULLS: [f64; 6] = [-2.0, 0.0, 0.8, 1.6, 2.4, 3.4];
const ERRORS: [f64; 3] = [0.0, 1.5, 3.5];
/// Shifts can hide each other, so a path goes on for this many steps beyond its best.
const PATIENCE: usize = 4;

/// Every branch's column, freed of those that were chosen.
#[derive(Clone)]
struct Selection {
    shifts: Vec<usize>,
    /// `s`, in coordinates where `YᵀPY` is the identity; and `xᵀPx`.
    products: Vec<f64>,
    norms: Vec<f64>,
    /// The products of all columns with each chosen one, made orthonormal.
    basis: Vec<Vec<f64>>,
    deviance: f64,
}

/// The regression at one α and error.
struct Scores<'a> {
    optima: &'a Optima<'a>,
    process: Process<'a>,
    tips: &'a [usize],
    /// The least norm of a column that is new; infinite for a branch that may not shift.
    floors: Vec<f64>,
    columns: HashMap<usize, Vec<f64>>,
}

impl<'a> Scores<'a> {
    fn new(search: &'a Searcher<'a>, x: [f64; 2]) -> Result<(Self, Selection)> {
        let (optima, tips, tree) = (search.optima, &search.tips[..], search.optima.tree);
        let (process, p) = (optima.process(x), optima.values.ncols());
        let lower = cholesky(gram(optima.whitened(&process, &[]).t()).view())?;
        let lower: Vec<f64> = lower.iter().copied().collect();
        let deviance = optima.deviance_of(&process, small::log_determinant(&lower, p));

        // A column's square has a part within its clade, and one from the clade's mean.
        let (mut means, mut contrasts) = (process.decay.clone(), vec![0.0; tree.nodes()]);
        process.pruning.rise(&mut means, &mut contrasts, 1);
        let mut norms = vec![0.0; tree.nodes()];
        tree.branches()
            .rev()
            .for_each(|(node, parent)| norms[parent] += norms[node] + contrasts[node].powi(2));
        for (node, precision) in process.pruning.precisions(Root::Zero).into_iter().enumerate() {
            norms[node] += precision * (means[node] - optima.offset(&process, node)).powi(2);
        }
        let floor = |node: usize| {
            let is_open = tips[node] >= search.min_tips && tips[0] - tips[node] > 0;
            // A tip on a branch of no length has no time to follow a new optimum.
            let has_time = tips[node] > 1 || tree.lengths()[node] > 1e-9;
            if is_open && has_time { 1e-7 * norms[node] + 1e-300 } else { f64::INFINITY }
        };
        let floors = (0..tree.nodes()).map(floor).collect();
        let mut scores = Self { optima, process, tips, floors, columns: HashMap::new() };
        let mut products = scores.products(optima.columns(&scores.process, &[], true));
        products.chunks_mut(p).for_each(|row| small::solve_lower(&lower, row));
        let mut root =
            Selection { shifts: Vec::new(), products, norms, basis: Vec::new(), deviance };
        scores.add(&mut root, 0);
        root.shifts.clear();
        Ok((scores, root))
    }

    /// Every branch's `xᵀB⁻¹v`, for each column `v` of a buffer.
    fn products(&self, mut rows: Vec<f64>) -> Vec<f64> {
        let (tree, Process { pruning, decay, .. }) = (self.optima.tree, &self.process);
        let (width, mut slopes) = (rows.len() / tree.nodes(), vec![0.0; rows.len()]);
        pruning.rise(&mut rows, &mut slopes, width);
        pruning.fall(Root::Zero, &mut rows, &mut slopes, width);
        // A column is the sum of its children's, and of its own branch's step in `d`.
        rows.fill(0.0);
        for (node, parent) in tree.branches().rev() {
            let ([above, own], slope) =
                (family(&mut rows, parent, node, width), &slopes[node * width..]);
            add_scaled(own, decay[node] - decay[parent], slope);
            add_scaled(above, 1.0, own);
            if parent == 0 {
                add_scaled(above, decay[0], slope);
            }
        }
        rows
    }

    fn add(&mut self, selection: &mut Selection, node: usize) {
        if !self.columns.contains_key(&node) {
            let column = self.products(self.optima.columns(&self.process, &[node], false));
            self.columns.insert(node, column);
        }
        let (mut column, (n, p)) = (self.columns[&node].clone(), self.optima.values.dim());
        selection.basis.iter().for_each(|earlier| add_scaled(&mut column, -earlier[node], earlier));
        let scale = selection.norms[node].sqrt().recip();
        column.iter_mut().for_each(|x| *x *= scale);
        let effect: Vec<f64> =
            selection.products[node * p..][..p].iter().map(|x| x * scale).collect();
        let left = (1.0 - dot(&effect, &effect)).max(1e-12);
        let stretch = 1.0 / (left + left.sqrt());
        for ((row, norm), along) in
            selection.products.chunks_mut(p).zip(&mut selection.norms).zip(&column)
        {
            add_scaled(row, -along, &effect);
            let part = dot(row, &effect);
            add_scaled(row, stretch * part, &effect);
            *norm -= along * along;
        }
        selection.deviance += n as f64 * left.ln();
        selection.basis.push(column);
        selection.shifts.push(node);
    }

    fn is_new(&self, selection: &Selection, node: usize) -> bool {
        selection.norms[node] > self.floors[node]
    }

    /// The best branch to add. Among those that fit alike, it has the fewest tips.
    fn best(&self, selection: &Selection) -> Option<usize> {
        let rows = selection.products.chunks(self.optima.values.ncols()).enumerate();
        let gains = rows.filter(|(node, _)| self.is_new(selection, *node));
        let better = |a: (usize, f64), b: (usize, f64)| {
            let margin = if self.tips[b.0] < self.tips[a.0] { 1.0 - 1e-6 } else { 1.0 + 1e-6 };
            if b.1 > a.1 * margin { b } else { a }
        };
        gains
            .map(|(node, row)| (node, dot(row, row) / selection.norms[node]))
            .reduce(better)
            .map(|x| x.0)
    }

    fn with(&mut self, root: &Selection, shifts: &[usize]) -> Selection {
        let mut selection = root.clone();
        for &node in shifts {
            if self.is_new(&selection, node) {
                self.add(&mut selection, node);
            }
        }
        selection
    }
}

#[derive(Debug, Clone)]
struct Candidate {
    shifts: Vec<usize>,
    x: [f64; 2],
    deviance: f64,
    is_polished: bool,
}

impl Candidate {
    fn of(selection: &Selection, x: [f64; 2]) -> Self {
        let mut shifts = selection.shifts.clone();
        shifts.sort_unstable();
        Self { shifts, x, deviance: selection.deviance, is_polished: false }
    }
}

struct Searcher<'a> {
    optima: &'a Optima<'a>,
    penalties: &'a [f64],
    min_tips: usize,
    tips: Vec<usize>,
    control: &'a Control,
}

impl Searcher<'_> {
    fn criterion(&self, candidate: &Candidate) -> f64 {
        candidate.deviance + self.penalties[candidate.shifts.len()]
    }

    /// `start`, and then with one more shift after another.
    fn path(&self, start: &[usize], x: [f64; 2]) -> Result<Vec<Candidate>> {
        let (mut scores, root) = Scores::new(self, x)?;
        let mut selection = scores.with(&root, start);
        let (mut path, mut best) = (vec![Candidate::of(&selection, x)], 0);
        while selection.shifts.len() + 1 < self.penalties.len() && path.len() <= best + PATIENCE {
            self.control.check()?;
            let Some(node) = scores.best(&selection) else { break };
            scores.add(&mut selection, node);
            path.push(Candidate::of(&selection, x));
            if self.criterion(&path[path.len() - 1]) < self.criterion(&path[best]) {
                best = path.len() - 1;
            }
        }
        Ok(path)
    }

    /// Optimise the parameters and move each shift to its best branch, by turns. Gives the result,
    /// and the sets that lack one shift or have further ones.
    fn polished(&self, mut candidate: Candidate) -> Result<Vec<Candidate>> {
        let mut others = Vec::new();
        for round in 0.. {
            (candidate.x, candidate.deviance) =
                self.optima.optimum(&candidate.shifts, candidate.x, self.control)?;
            if round == 10 {
                break;
            }
            let ((mut scores, root), mut shifts) =
                (Scores::new(self, candidate.x)?, candidate.shifts.clone());
            for _ in 0..shifts.len() {
                self.control.check()?;
                let old = shifts.remove(0);
                let fewer = scores.with(&root, &shifts);
                others.push(Candidate::of(&fewer, candidate.x));
                shifts.push(scores.best(&fewer).unwrap_or(old));
            }
            shifts.sort_unstable();
            if std::mem::replace(&mut candidate.shifts, shifts) == candidate.shifts {
                break;
            }
        }
        others.extend(self.path(&candidate.shifts, candidate.x)?);
        others.push(Candidate { is_polished: true, ..candidate });
        Ok(others)
    }
}

/// The shifts that minimise the deviance plus `penalties[count]`, and the parameters to fit them from.
///
/// # Errors
/// The variables are collinear, or cancellation.
pub fn optimum_shifts(
    optima: &Optima<'_>,
    penalties: &[f64],
    min_tips: usize,
    control: &Control,
) -> Result<(Vec<usize>, [f64; 2])> {
    let search = Searcher { optima, penalties, min_tips, tips: tip_counts(optima.tree), control };
    let errors = ERRORS.into_iter().filter(|&error| error <= optima.bounds()[1].1);
    let grid: Vec<[f64; 2]> = errors.flat_map(|error| PULLS.map(|pull| [pull, error])).collect();
    let mut found =
        grid.par_iter().map(|&x| search.path(&[], x)).collect::<Result<Vec<_>>>()?.concat();
    // The best so far for each number of shifts.
    let mut best: Vec<Option<Candidate>> = vec![None; penalties.len()];
    loop {
        for new in found {
            let slot = &mut best[new.shifts.len()];
            let margin = if new.is_polished { 1e-4 } else { -1e-3 };
            if slot.as_ref().is_none_or(|old| new.deviance < old.deviance + margin) {
                *slot = Some(new);
            }
        }
        let known = best.iter().flatten();
        let Some(leader) = known.min_by(|a, b| search.criterion(a).total_cmp(&search.criterion(b)))
        else {
            return Ok((Vec::new(), [0.0; 2]));
        };
        let (count, answer) = (leader.shifts.len(), (leader.shifts.clone(), leader.x));
        let near = [count, count + 1, count.saturating_sub(1), count + 2, 0];
        let is_rough = |&count: &usize| matches!(best.get(count), Some(Some(x)) if !x.is_polished);
        let Some(next) = near.into_iter().find(is_rough).and_then(|count| best[count].as_mut())
        else {
            return Ok(answer);
        };
        next.is_polished = true;
        found = search.polished(next.clone())?;
    }
}
