//! REML by Newton steps on the average information (Gilmour, Thompson and Cullis 1995).
//!
//! The parameters are Cholesky factors, so that estimates can reach a singular matrix.

use ndarray::{Array2, Array3, ArrayView3};

use super::canonical::{combine, factors, outer};
use super::likelihood::State;
use super::{Predictions, Problem};
use crate::linalg::matmul;
use crate::optimize::{Objective, Search, minimize};
use crate::runtime::Control;
use crate::{Error, Result};

/// In the units of the records and the kinship.
#[derive(Debug, Clone)]
pub struct Reml {
    /// `Σu`, `Σe`, any `Σp`, and each further term's.
    pub covariances: Array3<f64>,
    /// The average information of their lower triangles, row by row.
    pub information: Array2<f64>,
    /// The restricted log-likelihood, with lme4's constant.
    pub loglik: f64,
    pub converged: bool,
    /// They take the covariances as known.
    pub predictions: Predictions,
}

struct Deviance<'a> {
    problem: &'a Problem<'a>,
    control: &'a Control,
    /// The point last evaluated, with the state and its slopes there.
    last: Option<(Vec<f64>, State<'a>, Vec<Array2<f64>>)>,
}

impl Objective for Deviance<'_> {
    fn evaluate(&mut self, x: &[f64], gradient: &mut [f64]) -> Result<f64> {
        self.last = None;
        let factors = factors(x, self.problem.traits());
        let Some(state) = State::new(self.problem, factors, self.control)? else {
            return Ok(f64::INFINITY);
        };
        let (slopes, deviance) = (state.slopes(), state.deviance());
        let chained: Vec<_> =
            slopes.iter().zip(&state.factors).map(|(s, l)| combine(s.view(), l)).collect();
        for (out, (part, a, b)) in gradient.iter_mut().zip(self.problem.entries()) {
            *out = 2.0 * chained[part][[a, b]];
        }
        self.last = Some((x.to_vec(), state, slopes));
        Ok(deviance)
    }

    fn curvature(&mut self) -> Option<Array2<f64>> {
        let (_, state, slopes) = self.last.as_ref()?;
        let entries: Vec<_> = self.problem.entries().collect();
        let shape = (entries.len(), entries.len());
        let jacobian = Array2::from_shape_fn(shape, |(row, column)| {
            let ((part, a, b), (other, c, d)) = (entries[row], entries[column]);
            let term =
                |a, b| if part == other && a == c { state.factors[part][[b, d]] } else { 0.0 };
            term(a, b) + term(b, a)
        });
        // This term is all that curves the deviance at a singular estimate.
        let bend = Array2::from_shape_fn(shape, |(row, column)| {
            let ((part, a, b), (other, c, d)) = (entries[row], entries[column]);
            if part == other && b == d { 2.0 * slopes[part][[a, c]] } else { 0.0 }
        });
        let inner = matmul(state.curvature().view(), jacobian.view());
        Some(matmul(jacobian.t(), inner.view()) + bend)
    }
}

impl Problem<'_> {
    /// Variances that suit one trait, with the best ratio on a grid: the likelihood can have
    /// several peaks.
    fn starting_variances(&self, a: usize) -> [f64; 3] {
        let (among, reach) = (&self.strata[0], if self.traits() == 1 { 16 } else { 4 });
        let within = self.strata.get(1).map_or((0.0, 0), |own| {
            (own.contrasts.row(a).dot(&own.contrasts.row(a)), own.spectrum.len() + own.zeros)
        });
        let pooled = if self.main_parts() == 2 { within } else { (0.0, 0) };
        let at = |step: i32| {
            let (ratio, n) =
                ((f64::from(step) / 2.0).exp(), (among.spectrum.len() + pooled.1) as f64);
            let variances = among.spectrum.iter().map(|d| 1.0 + ratio * d);
            let squares = variances.clone().zip(among.contrasts.row(a)).map(|(v, z)| z * z / v);
            let residual = (squares.sum::<f64>() + pooled.0) / n;
            (n * residual.ln() + variances.map(f64::ln).sum::<f64>(), ratio * residual, residual)
        };
        let (_, genetic, rest) =
            (-reach..=reach).map(at).min_by(|a, b| a.0.total_cmp(&b.0)).expect("a grid");
        if self.main_parts() == 2 {
            return [genetic, rest, 0.0];
        }
        let residual = if within.0 > 0.0 { within.0 / within.1 as f64 } else { rest };
        [genetic.max(0.01), residual, ((rest - residual) / among.permanent).max(0.05)]
    }

    /// The restricted deviance, but for a constant, and its derivatives in each covariance matrix.
    /// Those are given by square factors, in the records' units.
    ///
    /// # Errors
    /// The factors are misshapen, or the work is cancelled.
    pub fn deviance(
        &self,
        factors: ArrayView3<'_, f64>,
        control: &Control,
    ) -> Result<(f64, Array3<f64>)> {
        let shape = (self.parts(), self.traits(), self.traits());
        if factors.dim() != shape {
            return Err(Error::Input("each covariance matrix needs one square factor".into()));
        }
        let standard = |part: usize| {
            let entry = |(a, b)| factors[[part, a, b]] / self.unit(part, a, a).sqrt();
            Array2::from_shape_fn((shape.1, shape.2), entry)
        };
        let Some(state) = State::new(self, (0..shape.0).map(standard).collect(), control)? else {
            return Ok((f64::INFINITY, Array3::zeros(shape)));
        };
        let slopes = state.slopes();
        let slope = |(part, a, b): (usize, _, _)| slopes[part][[a, b]] / self.unit(part, a, b);
        Ok((state.deviance(), Array3::from_shape_fn(shape, slope)))
    }

    /// # Errors
    /// The likelihood cannot be computed, or the work is cancelled.
    pub fn reml(&self, control: &Control) -> Result<Reml> {
        let variances: Vec<_> = (0..self.traits()).map(|a| self.starting_variances(a)).collect();
        // The grid knows nothing of further terms, whose variance it counts among the others'.
        let variance = |a: usize, part: usize| match part < self.main_parts() {
            true if self.terms.is_empty() => variances[a][part],
            true => variances[a][part].max(0.2) / 2.0,
            false => 0.3,
        };
        let start =
            self.entries().map(|(part, a, b)| if a == b { variance(a, part).sqrt() } else { 0.0 });
        let mut deviance = Deviance { problem: self, control, last: None };
        let search = Search { tolerance: 1e-12, ..Search::default() };
        let minimum = minimize(&mut deviance, &start.collect::<Vec<_>>(), &search, control)?;
        let state = match deviance.last.filter(|last| last.0 == minimum.x) {
            Some((_, state, _)) => state,
            None => State::new(self, factors(&minimum.x, self.traits()), control)?
                .ok_or(Error::NoConvergence("fit"))?,
        };
        let (means, among) = (self.means(state.weights().view()), &state.bases[0]);
        let variances = self.basis.unexplained(&among.variances(), &among.explained())
            + state.variances_from_unknowns(control)?;
        let covariances: Vec<_> = state.factors.iter().map(outer).collect();
        let shape = (self.parts(), self.traits(), self.traits());
        let units: Vec<_> = self.entries().map(|(part, a, b)| self.unit(part, a, b)).collect();
        let mut information = state.curvature();
        information.indexed_iter_mut().for_each(|((i, j), x)| *x /= 2.0 * units[i] * units[j]);
        Ok(Reml {
            covariances: Array3::from_shape_fn(shape, |(part, a, b)| {
                covariances[part][[a, b]] * self.unit(part, a, b)
            }),
            information,
            loglik: self.loglik_offset - state.deviance() / 2.0,
            converged: minimum.converged,
            predictions: self.predictions(means.t(), variances.view()),
        })
    }
}
