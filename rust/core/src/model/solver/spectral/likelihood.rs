//! The restricted likelihood at given covariances, with its derivatives and the predictions.
//!
//! Each unknown is one more fixed effect, which leaves exactly the likelihood of what was recorded.
//! A further term's level is `Λₖ s`, for the factor `Λₖ` of `Σₖ`, and `s` is absorbed beside them
//! with a standard normal prior.

use std::f64::consts::TAU;

use ndarray::{Array1, Array2, ArrayView1, Axis, Slice, Zip, s};

use super::Problem;
use super::canonical::{Canonical, by_part, combine, rows};
use crate::linalg::small::{log_determinant, solve_transposed};
use crate::linalg::{add_lower_gram, cholesky, dot, gram, matmul, solve_lower};
use crate::runtime::{Control, memory};
use crate::{Error, Result};

/// Long vectors are whitened. They hold one stratum after another, and within each one canonical
/// trait after another.
pub(super) struct State<'a> {
    problem: &'a Problem<'a>,
    pub factors: Vec<Array2<f64>>,
    pub bases: Vec<Canonical>,
    /// The root of each entry's precision.
    roots: Array1<f64>,
    /// The unknowns' effects are `factor` times the orthonormal rows of `absorbed`.
    factor: Array2<f64>,
    absorbed: Array2<f64>,
    /// The estimate of each unknown's cell, or of its `s`.
    values: Array1<f64>,
    /// The effect of a unit of each level and trait, and its product with the whitened residuals.
    levels: Array2<f64>,
    pulls: Array1<f64>,
    /// The inverse covariance times the data, by stratum.
    solved: Vec<Array2<f64>>,
    pub ln_determinant: f64,
    /// The weighted residual sum of squares, and its degrees of freedom.
    pub squares: f64,
    pub freedom: f64,
}

/// Multiply each level's rows, one a trait, by the transposed factor of its term.
fn to_spherical(problem: &Problem<'_>, factors: &[Array2<f64>], rows: &mut Array2<f64>) {
    let first = rows.nrows() - problem.level_factors(factors).count() * problem.traits();
    let mut rows = rows.slice_mut(s![first.., ..]);
    let levels = rows.axis_chunks_iter_mut(Axis(0), problem.traits());
    for (mut level, factor) in levels.zip(problem.level_factors(factors)) {
        let mixed = combine(factor.t(), &level.to_owned());
        level.assign(&mixed);
    }
}

impl Problem<'_> {
    /// The factor of each further level's covariance.
    fn level_factors<'f>(
        &self,
        factors: &'f [Array2<f64>],
    ) -> impl Iterator<Item = &'f Array2<f64>> {
        let terms = self.terms.iter().zip(&factors[self.main_parts()..]);
        terms.flat_map(|(levels, factor)| std::iter::repeat_n(factor, levels.len()))
    }

    /// The rows of a term's levels for one trait, among all the levels' cells.
    fn level_cells(&self, term: usize, a: usize) -> Slice {
        let [start, end] = [self.terms[term].start, self.terms[term].end]
            .map(|k| (k - self.flat()) * self.traits());
        Slice::from(start + a..end).step_by(self.traits() as isize)
    }
}

impl<'a> State<'a> {
    /// `None` where the covariance of the records is singular.
    pub fn new(
        problem: &'a Problem<'a>,
        factors: Vec<Array2<f64>>,
        control: &Control,
    ) -> Result<Option<Self>> {
        let Some(bases) = Canonical::of_strata(&factors, &problem.strata) else { return Ok(None) };
        let (cells, strata) = (problem.cells(), || problem.strata.iter().zip(&bases));
        let roots: Array1<f64> = bases.iter().flat_map(|x| &x.weights).map(|w| w.sqrt()).collect();
        let mut absorbed = memory::zeros((cells.len(), roots.len()));
        for (mut effect, &(unknown, a)) in absorbed.outer_iter_mut().zip(&cells) {
            let mut start = 0;
            for (stratum, basis) in strata() {
                for &share in basis.forward.column(a) {
                    let own = s![start..start + stratum.spectrum.len()];
                    Zip::from(effect.slice_mut(own))
                        .and(roots.slice(own))
                        .and(stratum.weights.row(unknown))
                        .for_each(|out, root, weight| *out = root * weight * share);
                    start += stratum.spectrum.len();
                }
            }
        }
        let flat = cells.partition_point(|&(unknown, _)| unknown < problem.flat());
        let levels = absorbed.slice(s![flat.., ..]).to_owned();
        to_spherical(problem, &factors, &mut absorbed);
        let mut factor = memory::zeros((cells.len(), cells.len()));
        factor.diag_mut().slice_mut(s![flat..]).fill(1.0);
        if !cells.is_empty() {
            add_lower_gram(factor.view_mut(), absorbed.view(), control)?;
            factor = match cholesky(factor.view()) {
                Err(Error::NotPositiveDefinite { .. }) => return Ok(None),
                lower => lower?,
            };
            for mut block in absorbed.axis_chunks_iter_mut(Axis(1), 512) {
                control.check()?;
                let solved = solve_lower(factor.view(), block.view());
                block.assign(&solved);
            }
        }
        let canonical =
            strata().flat_map(|(own, basis)| combine(basis.forward.view(), &own.contrasts));
        let mut left = canonical.collect::<Array1<f64>>() * &roots;
        let along = absorbed.dot(&left);
        absorbed.outer_iter().zip(&along).for_each(|(effect, x)| left.scaled_add(-x, &effect));
        let mut values = (-along).to_vec();
        solve_transposed(factor.as_slice().expect("row-major"), &mut values);
        let mut entries = left.iter().zip(&roots).map(|(x, root)| x * root);
        let mut next = |_: (usize, usize)| entries.next().expect("one for each weight");
        let solved =
            bases.iter().map(|x| Array2::from_shape_fn(x.weights.dim(), &mut next)).collect();
        let zeros = problem.strata.iter().map(|own| own.zeros * problem.traits()).sum::<usize>();
        Ok(Some(Self {
            ln_determinant: bases.iter().map(|basis| basis.ln_determinant).sum::<f64>()
                + log_determinant(factor.as_slice().expect("row-major"), cells.len()),
            squares: left.dot(&left) + dot(&values[flat..], &values[flat..]),
            freedom: (left.len() + zeros - flat) as f64,
            pulls: levels.dot(&left),
            values: values.into(),
            levels,
            problem,
            factors,
            bases,
            solved,
            roots,
            factor,
            absorbed,
        }))
    }

    pub fn deviance(&self) -> f64 {
        self.ln_determinant + self.squares + self.freedom * TAU.ln()
    }

    /// The deviance's derivatives in each covariance matrix.
    pub fn slopes(&self) -> Vec<Array2<f64>> {
        let (lost, mut end) = (&self.absorbed * &self.roots, 0);
        let strata = self.problem.strata.iter().zip(&self.bases).zip(&self.solved);
        let mut slopes = by_part(strata.map(|((stratum, basis), solved)| {
            let (start, stop) = (end, end + solved.len());
            end = stop;
            let vectors = rows(&lost).map(|row| &row[start..stop]).chain(solved.as_slice());
            (stratum, basis.slopes(stratum, vectors))
        }));
        if self.levels.is_empty() {
            return slopes;
        }
        let (problem, explained) = (self.problem, matmul(self.levels.view(), self.absorbed.t()));
        let pulls = self.pulls.clone().insert_axis(Axis(1));
        slopes.extend((0..problem.terms.len()).map(|term| {
            Array2::from_shape_fn((problem.traits(), problem.traits()), |(a, b)| {
                let [whole, explained, pulled] = [&self.levels, &explained, &pulls].map(|all| {
                    let [x, y] =
                        [a, b].map(|c| all.slice_axis(Axis(0), problem.level_cells(term, c)));
                    x.outer_iter().zip(y.outer_iter()).map(|(x, y)| x.dot(&y)).sum::<f64>()
                });
                whole - explained - pulled
            })
        }));
        slopes
    }

    /// About the deviance's second derivatives in the covariances' entries: twice their average
    /// information.
    pub fn curvature(&self) -> Array2<f64> {
        let mut working = memory::zeros((self.problem.entries().count(), self.roots.len()));
        let (mut start, main) = (0, self.problem.main_parts());
        for ((stratum, basis), solved) in
            self.problem.strata.iter().zip(&self.bases).zip(&self.solved)
        {
            let (forward, residual) = (&basis.forward, combine(basis.forward.t(), solved));
            let genetic = &residual * &ArrayView1::from(&stratum.spectrum);
            let parts = [&genetic, &residual, &(&residual * stratum.permanent)];
            let own = s![start..start + solved.len()];
            let entries = self.problem.entries().take_while(|&(part, ..)| part < main);
            for (mut row, (part, a, b)) in working.outer_iter_mut().zip(entries) {
                let (share, part) = (if a == b { 0.5 } else { 1.0 }, parts[part]);
                let entries = row.slice_mut(own).into_iter().zip(self.roots.slice(own));
                for ((entry, root), ((j, i), _)) in entries.zip(solved.indexed_iter()) {
                    *entry = share
                        * root
                        * (forward[[j, a]] * part[[b, i]] + forward[[j, b]] * part[[a, i]]);
                }
            }
            start += solved.len();
        }
        for (mut row, (part, a, b)) in working.outer_iter_mut().zip(self.problem.entries()) {
            let Some(term) = part.checked_sub(main) else { continue };
            for pair in [[a, b], [b, a]].into_iter().take(if a == b { 1 } else { 2 }) {
                let [own, other] = pair.map(|c| self.problem.level_cells(term, c));
                let pulls = self.pulls.slice_axis(Axis(0), other);
                for (effect, &pull) in self.levels.slice_axis(Axis(0), own).outer_iter().zip(pulls)
                {
                    row.scaled_add(pull, &effect);
                }
            }
        }
        let mut curvature = gram(working.view());
        if !self.absorbed.is_empty() {
            curvature -= &gram(matmul(working.view(), self.absorbed.t()).view());
        }
        curvature
    }

    /// One row a trait, as [`Problem::means`] takes them.
    pub fn weights(&self) -> Array2<f64> {
        let problem = self.problem;
        let mut unknowns = Array2::zeros((problem.traits(), problem.unknowns.len()));
        problem.cells().into_iter().zip(&self.values).for_each(|((k, a), &x)| unknowns[[a, k]] = x);
        let levels = unknowns.columns_mut().into_iter().skip(problem.flat());
        for (mut level, factor) in levels.zip(problem.level_factors(&self.factors)) {
            let mixed = factor.dot(&level);
            level.assign(&mixed);
        }
        self.bases[0].target_weights(&self.solved[0], unknowns.view())
    }

    /// What the unknowns add to the error variance of each target and trait.
    pub fn variances_from_unknowns(&self, control: &Control) -> Result<Array2<f64>> {
        let (Problem { basis, direct, .. }, cells) = (self.problem, self.problem.cells());
        let (predictor, (targets, count)) = (self.bases[0].predictor(), basis.cross.dim());
        let mut variances = Array2::zeros((targets, self.problem.traits()));
        for (a, mut own) in
            variances.columns_mut().into_iter().enumerate().filter(|_| !cells.is_empty())
        {
            control.check()?;
            let mut through = Array2::zeros((cells.len(), count));
            for (j, &share) in predictor.row(a).iter().enumerate() {
                let (start, stop) = (j * count, (j + 1) * count);
                let block =
                    &self.absorbed.slice(s![.., start..stop]) * &self.roots.slice(s![start..stop]);
                through.scaled_add(share, &block);
            }
            let mut errors = matmul(through.view(), basis.cross.t());
            let mut direct = Array2::from_shape_fn((cells.len(), direct.nrows()), |(c, j)| {
                if cells[c].1 == a { direct[[j, cells[c].0]] } else { 0.0 }
            });
            to_spherical(self.problem, &self.factors, &mut direct);
            let direct = solve_lower(self.factor.view(), direct.view());
            errors.slice_mut(s![.., targets - direct.ncols()..]).scaled_add(1.0, &direct);
            own.assign(&errors.mapv_into(|x| x * x).sum_axis(Axis(0)));
        }
        Ok(variances)
    }
}
