//! REML by Newton steps on the average information (Gilmour, Thompson and Cullis 1995).
//!
//! Each missing cell is one more fixed effect, which leaves exactly the likelihood of the rest.
//! The parameters are Cholesky factors, so that estimates can reach a singular matrix.

use std::f64::consts::TAU;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, Zip, s};

use super::canonical::{Canonical, Pair, combine, factors, rows};
use super::{Records, Targets, lower_entries};
use crate::linalg::small::{log_determinant, solve_transposed};
use crate::linalg::{add_lower_gram, cholesky, gram, matmul, solve_lower, sum_of_squares};
use crate::optimize::{Objective, Search, minimize};
use crate::runtime::{Control, memory};
use crate::{Error, Result};

/// Multiplications between two looks at the control.
const BATCH_WORK: usize = 1 << 31;

#[derive(Debug, Clone)]
pub struct Reml {
    /// `Σu` and `Σe`.
    pub covariances: [Array2<f64>; 2],
    /// The average information of their lower triangles, row by row.
    pub information: Array2<f64>,
    pub loglik: f64,
    pub converged: bool,
    /// One row a target and one column a trait.
    pub predictions: Array2<f64>,
    pub error_variances: Array2<f64>,
}

/// The model at some covariances. Long vectors are whitened, and hold one canonical trait after
/// another.
struct State {
    basis: Canonical,
    roots: Array2<f64>,
    /// The missing cells' effects are `factor` times the orthonormal rows of `absorbed`.
    factor: Array2<f64>,
    absorbed: Array2<f64>,
    along: Array1<f64>,
    /// The inverse covariance times the data.
    solved: Array2<f64>,
    deviance: f64,
    slopes: Pair,
}

fn batched_product(
    a: ArrayView2<'_, f64>,
    b: ArrayView2<'_, f64>,
    control: &Control,
) -> Result<Array2<f64>> {
    let mut out = Array2::zeros((a.nrows(), b.ncols()));
    let rows = (BATCH_WORK / b.len().max(1)).max(16);
    for (mut out, a) in
        out.axis_chunks_iter_mut(Axis(0), rows).zip(a.axis_chunks_iter(Axis(0), rows))
    {
        control.check()?;
        out.assign(&matmul(a, b));
    }
    Ok(out)
}

impl State {
    fn new(records: &Records<'_>, basis: Canonical, control: &Control) -> Result<Self> {
        let (shape, cells) = (records.contrasts.dim(), records.cells());
        let roots = basis.weights.mapv(f64::sqrt);
        let mut absorbed = memory::zeros((cells.len(), roots.len()));
        for (mut effect, &(gap, lacking)) in absorbed.outer_iter_mut().zip(&cells) {
            for (j, mut own) in effect.exact_chunks_mut(shape.1).into_iter().enumerate() {
                let share = basis.forward[[j, lacking]];
                Zip::from(&mut own)
                    .and(roots.row(j))
                    .and(records.gap_weights.row(gap))
                    .for_each(|own, root, weight| *own = root * weight * share);
            }
        }
        let mut factor = memory::zeros((cells.len(), cells.len()));
        if !cells.is_empty() {
            add_lower_gram(factor.view_mut(), absorbed.view(), control)?;
            factor = cholesky(factor.view())?;
            for mut block in absorbed.axis_chunks_iter_mut(Axis(1), 512) {
                control.check()?;
                let solved = solve_lower(factor.view(), block.view());
                block.assign(&solved);
            }
        }
        let whitened = matmul(basis.forward.view(), records.contrasts) * &roots;
        let along = absorbed.dot(&whitened.flatten());
        let left = whitened - along.dot(&absorbed).into_shape_with_order(shape).expect("same size");
        let deviance = basis.ln_determinant
            + log_determinant(factor.as_slice().expect("row-major"), cells.len())
            + sum_of_squares(left.view())
            + (left.len() - cells.len()) as f64 * TAU.ln();
        let (solved, lost) = (left * &roots, &absorbed * &roots.flatten());
        let vectors = rows(&lost).chain(solved.as_slice());
        let slopes = basis.slopes(records.spectrum, vectors);
        Ok(Self { basis, roots, factor, absorbed, along, solved, deviance, slopes })
    }

    /// About the deviance's second derivatives in the entries of the covariances.
    fn curvature(&self, spectrum: &[f64]) -> Array2<f64> {
        let (traits, forward) = (self.roots.nrows(), &self.basis.forward);
        let residual = combine(forward.t(), &self.solved);
        let parts = [&residual * &ArrayView1::from(spectrum), residual];
        let mut working = Array2::zeros((traits * (traits + 1), self.roots.len()));
        let entries = parts.iter().flat_map(|part| lower_entries(traits).map(move |at| (part, at)));
        for (mut row, (part, (a, b))) in working.outer_iter_mut().zip(entries) {
            let share = if a == b { 0.5 } else { 1.0 };
            for (entry, ((j, i), root)) in row.iter_mut().zip(self.roots.indexed_iter()) {
                *entry = share
                    * root
                    * (forward[[j, a]] * part[[b, i]] + forward[[j, b]] * part[[a, i]]);
            }
        }
        let mut curvature = gram(working.view());
        if !self.absorbed.is_empty() {
            curvature -= &gram(matmul(working.view(), self.absorbed.t()).view());
        }
        curvature
    }

    /// Predictions and their error variances, which allow for the missing cells.
    fn predict(
        &self,
        records: &Records<'_>,
        targets: &Targets<'_>,
        control: &Control,
    ) -> Result<(Array2<f64>, Array2<f64>)> {
        let (predictor, explained) = (self.basis.predictor(), self.basis.explained());
        let mut means =
            targets.weighted(combine(predictor.view(), &self.solved).view()).reversed_axes();
        let [genetic, residual] = self.basis.covariances();
        let mut variances = Array2::from_shape_fn(means.dim(), |(target, a)| {
            let own = [genetic[[a, a]], residual[[a, a]]];
            targets.unexplained(target, own, explained.row(a).iter().copied())
        });
        let (cells, fixed, count) = (records.cells(), targets.first_fixed(), self.roots.ncols());
        let mut added = (-&self.along).to_vec();
        solve_transposed(self.factor.as_slice().expect("row-major"), &mut added);
        for (&(gap, lacking), added) in cells.iter().zip(added) {
            means.slice_mut(s![fixed.., lacking]).scaled_add(added, &targets.direct.column(gap));
        }
        for a in (0..records.traits()).filter(|_| !cells.is_empty()) {
            let mut through = Array2::zeros((cells.len(), count));
            for (j, block) in self.absorbed.axis_chunks_iter(Axis(1), count).enumerate() {
                through.scaled_add(predictor[[a, j]], &(&block * &self.roots.row(j)));
            }
            let through = through.slice(s![.., ..targets.cross.ncols()]);
            let mut errors = batched_product(through, targets.cross.t(), control)?;
            let direct = Array2::from_shape_fn((cells.len(), targets.direct.nrows()), |(c, k)| {
                if cells[c].1 == a { targets.direct[[k, cells[c].0]] } else { 0.0 }
            });
            if !direct.is_empty() {
                let direct = solve_lower(self.factor.view(), direct.view());
                errors.slice_mut(s![.., fixed..]).scaled_add(1.0, &direct);
            }
            variances.column_mut(a).scaled_add(1.0, &errors.mapv_into(|x| x * x).sum_axis(Axis(0)));
        }
        Ok((means, variances))
    }
}

struct Deviance<'a, 'b> {
    records: &'a Records<'b>,
    control: &'a Control,
    last: Option<State>,
}

impl Objective for Deviance<'_, '_> {
    fn evaluate(&mut self, x: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let (records, traits) = (self.records, self.records.traits());
        self.last = None;
        let Some(basis) = Canonical::new(factors(x, traits), records.spectrum) else {
            return Ok(f64::INFINITY);
        };
        let state = match State::new(records, basis, self.control) {
            Err(Error::NotPositiveDefinite { .. }) => return Ok(f64::INFINITY),
            state => self.last.insert(state?),
        };
        for (part, own) in gradient.chunks_exact_mut(x.len() / 2).enumerate() {
            let slopes = combine(state.slopes[part].view(), &state.basis.factors[part]);
            own.iter_mut().zip(lower_entries(traits)).for_each(|(out, at)| *out = 2.0 * slopes[at]);
        }
        Ok(state.deviance)
    }

    fn curvature(&mut self) -> Option<Array2<f64>> {
        let state = self.last.as_ref()?;
        let own = |part| lower_entries(self.records.traits()).map(move |(a, b)| (part, a, b));
        let entries: Vec<_> = own(0).chain(own(1)).collect();
        let shape = (entries.len(), entries.len());
        let jacobian = Array2::from_shape_fn(shape, |(row, column)| {
            let ((part, a, b), (other, c, d)) = (entries[row], entries[column]);
            let term = |a, b| {
                if part == other && a == c { state.basis.factors[part][[b, d]] } else { 0.0 }
            };
            term(a, b) + term(b, a)
        });
        // This term is all that curves the deviance at a singular estimate.
        let bend = Array2::from_shape_fn(shape, |(row, column)| {
            let ((part, a, b), (other, c, d)) = (entries[row], entries[column]);
            if part == other && b == d { 2.0 * state.slopes[part][[a, c]] } else { 0.0 }
        });
        let inner = matmul(state.curvature(self.records.spectrum).view(), jacobian.view());
        Some(matmul(jacobian.t(), inner.view()) + bend)
    }
}

/// The genetic and the residual standard deviation that suit one trait best, of those on a grid.
/// The likelihood can have several peaks.
fn grid_start(spectrum: &[f64], contrasts: ArrayView1<'_, f64>, reach: i32) -> [f64; 2] {
    let at = |step: i32| {
        let (ratio, n) = ((f64::from(step) / 2.0).exp(), spectrum.len() as f64);
        let variances = spectrum.iter().map(|d| 1.0 + ratio * d);
        let residual = variances.clone().zip(contrasts).map(|(v, z)| z * z / v).sum::<f64>() / n;
        let deviance = n * residual.ln() + variances.map(f64::ln).sum::<f64>();
        (deviance, [(ratio * residual).sqrt(), residual.sqrt()])
    };
    (-reach..=reach).map(at).min_by(|a, b| a.0.total_cmp(&b.0)).expect("a grid").1
}

/// Traits, and the spectrum, should have a scale near one.
///
/// # Errors
/// The records do not determine the missing cells' effects, or the work is cancelled.
pub fn reml(records: &Records<'_>, targets: &Targets<'_>, control: &Control) -> Result<Reml> {
    let traits = records.traits();
    let reach = if traits == 1 { 16 } else { 4 };
    let spreads: Vec<_> = records
        .contrasts
        .outer_iter()
        .map(|own| grid_start(records.spectrum, own, reach))
        .collect();
    let diagonal = |part: usize| {
        let spreads = &spreads;
        lower_entries(traits).map(move |(a, b)| if a == b { spreads[a][part] } else { 0.0 })
    };
    let start: Vec<f64> = diagonal(0).chain(diagonal(1)).collect();
    let mut deviance = Deviance { records, control, last: None };
    let search = Search { tolerance: 1e-12, ..Search::default() };
    let minimum = minimize(&mut deviance, &start, &search, control)?;
    deviance.evaluate(&minimum.x, &mut vec![0.0; start.len()])?;
    let state = deviance.last.ok_or(Error::NoConvergence("fit"))?;
    let (predictions, error_variances) = state.predict(records, targets, control)?;
    Ok(Reml {
        covariances: state.basis.covariances(),
        information: state.curvature(records.spectrum) / 2.0,
        loglik: -state.deviance / 2.0,
        converged: minimum.converged,
        predictions,
        error_variances,
    })
}
