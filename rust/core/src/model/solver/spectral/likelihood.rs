//! The restricted likelihood at given covariances, with its derivatives and the predictions.
//!
//! Each unknown is one more fixed effect, which leaves exactly the likelihood of what was recorded.

use std::f64::consts::TAU;

use ndarray::{Array1, Array2, ArrayView1, Axis, Zip, s};

use super::Problem;
use super::canonical::{Canonical, by_part, combine, rows};
use crate::linalg::small::{log_determinant, solve_transposed};
use crate::linalg::{add_lower_gram, cholesky, gram, matmul, solve_lower};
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
    along: Array1<f64>,
    /// The inverse covariance times the data, by stratum.
    solved: Vec<Array2<f64>>,
    pub ln_determinant: f64,
    /// The weighted residual sum of squares, and its degrees of freedom.
    pub squares: f64,
    pub freedom: f64,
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
        let mut factor = memory::zeros((cells.len(), cells.len()));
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
        let mut entries = left.iter().zip(&roots).map(|(x, root)| x * root);
        let mut next = |_: (usize, usize)| entries.next().expect("one for each weight");
        let solved =
            bases.iter().map(|x| Array2::from_shape_fn(x.weights.dim(), &mut next)).collect();
        let zeros = problem.strata.iter().map(|own| own.zeros * problem.traits()).sum::<usize>();
        Ok(Some(Self {
            ln_determinant: bases.iter().map(|basis| basis.ln_determinant).sum::<f64>()
                + log_determinant(factor.as_slice().expect("row-major"), cells.len()),
            squares: left.dot(&left),
            freedom: (left.len() + zeros - cells.len()) as f64,
            problem,
            factors,
            bases,
            solved,
            roots,
            factor,
            absorbed,
            along,
        }))
    }

    pub fn deviance(&self) -> f64 {
        self.ln_determinant + self.squares + self.freedom * TAU.ln()
    }

    /// The deviance's derivatives in each covariance matrix.
    pub fn slopes(&self) -> Vec<Array2<f64>> {
        let (lost, mut end) = (&self.absorbed * &self.roots, 0);
        let strata = self.problem.strata.iter().zip(&self.bases).zip(&self.solved);
        by_part(strata.map(|((stratum, basis), solved)| {
            let (start, stop) = (end, end + solved.len());
            end = stop;
            let vectors = rows(&lost).map(|row| &row[start..stop]).chain(solved.as_slice());
            (stratum, basis.slopes(stratum, vectors))
        }))
    }

    /// About the deviance's second derivatives in the covariances' entries: twice their average
    /// information.
    pub fn curvature(&self) -> Array2<f64> {
        let mut working = memory::zeros((self.problem.entries().count(), self.roots.len()));
        let mut start = 0;
        for ((stratum, basis), solved) in
            self.problem.strata.iter().zip(&self.bases).zip(&self.solved)
        {
            let (forward, residual) = (&basis.forward, combine(basis.forward.t(), solved));
            let genetic = &residual * &ArrayView1::from(&stratum.spectrum);
            let parts = [&genetic, &residual, &(&residual * stratum.permanent)];
            let own = s![start..start + solved.len()];
            for (mut row, (part, a, b)) in working.outer_iter_mut().zip(self.problem.entries()) {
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
        let mut curvature = gram(working.view());
        if !self.absorbed.is_empty() {
            curvature -= &gram(matmul(working.view(), self.absorbed.t()).view());
        }
        curvature
    }

    /// One row a trait, as [`Problem::means`] takes them.
    pub fn weights(&self) -> Array2<f64> {
        let mut values = (-&self.along).to_vec();
        solve_transposed(self.factor.as_slice().expect("row-major"), &mut values);
        let mut unknowns = Array2::zeros((self.problem.traits(), self.problem.unknowns.len()));
        self.problem.cells().into_iter().zip(values).for_each(|((k, a), x)| unknowns[[a, k]] = x);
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
            let direct = Array2::from_shape_fn((cells.len(), direct.nrows()), |(c, j)| {
                if cells[c].1 == a { direct[[j, cells[c].0]] } else { 0.0 }
            });
            let direct = solve_lower(self.factor.view(), direct.view());
            errors.slice_mut(s![.., targets - direct.ncols()..]).scaled_add(1.0, &direct);
            own.assign(&errors.mapv_into(|x| x * x).sum_axis(Axis(0)));
        }
        Ok(variances)
    }
}
