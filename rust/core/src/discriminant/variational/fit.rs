//! Sweeps to convergence, and the curvature there.

use ndarray::parallel::prelude::*;
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, Zip, s};

use super::columns::Regression;
use super::expansion::expand;
use super::rows::{Posterior, Sites, posterior};
use super::survey::Survey;
use super::{Model, Parameters, Priors, Sample};
use crate::linalg::{cholesky, solve_lower};
use crate::optimize::{Minimum, accelerate};
use crate::runtime::{Control, memory};
use crate::{Error, Result};

/// A row is solved when a step gains less than this.
const ROW_TOLERANCE: f64 = 1e-9;
/// Differences of gradients need them nearly to rounding.
const FINE_ROW_TOLERANCE: f64 = 1e-17;
const DIFFERENCE: f64 = 1e-4;
const SOLVED_AT_ONCE: usize = 256;

#[derive(Debug, Clone, Copy)]
pub struct Fit<'a> {
    pub model: &'a Model,
    pub priors: &'a Priors,
    pub sample: Sample<'a>,
}

/// Parts of the inverse of the information, laid out as the parameters are.
#[derive(Debug, Clone)]
pub struct Covariances {
    pub variances: Array1<f64>,
    /// The covariance of each parameter with its column's first.
    pub with_first: Array1<f64>,
}

impl Model {
    /// The best q of each row, and its bound. The sample's weights are not used.
    ///
    /// # Errors
    /// Cancellation.
    pub fn posterior(
        &self,
        at: &[f64],
        sample: Sample<'_>,
        control: &Control,
    ) -> Result<Posterior> {
        let parameters = self.unpack(at);
        let mut found = posterior(self, &parameters, sample, None, ROW_TOLERANCE, control)?;
        let cell = |j: usize| self.cell(j, parameters.dispersion(j));
        let cells: Vec<_> = (self.gaussians..self.columns()).map(cell).collect();
        let values = sample.values.slice(s![.., self.gaussians..]);
        Zip::from(&mut found.bounds).and(values.rows()).par_for_each(|bound, row| {
            let seen = cells.iter().zip(row).filter(|(_, y)| !y.is_nan());
            *bound += seen.map(|(cell, &y)| cell.constant(y)).sum::<f64>();
        });
        Ok(found)
    }
}

impl Fit<'_> {
    fn objective(&self, survey: &Survey, parameters: &Parameters, posterior: &Posterior) -> f64 {
        let columns = parameters.table.outer_iter().enumerate();
        let prior = columns.map(|(j, row)| self.priors.of_column(self.model, j, &row.to_vec()));
        let constant = |j: usize| survey.constant(j, &self.model.cell(j, parameters.dispersion(j)));
        let constants = (self.model.gaussians..self.model.columns()).map(constant);
        posterior.bounds.dot(&ArrayView1::from(self.sample.weights))
            + prior.chain(constants).sum::<f64>()
    }

    /// The objective at a point, and the point after one sweep.
    fn sweep(
        &self,
        at: &[f64],
        survey: &Survey,
        sites: &mut Sites,
        control: &Control,
    ) -> Result<(f64, Vec<f64>)> {
        let mut parameters = self.model.unpack(at);
        let rows =
            posterior(self.model, &parameters, self.sample, Some(sites), ROW_TOLERANCE, control)?;
        let value = self.objective(survey, &parameters, &rows);
        if !value.is_finite() {
            return Err(Error::NoConvergence("fit"));
        }
        let regression = Regression::new(self, survey, &rows);
        parameters.table = regression.step(&parameters, control)?.table;
        expand(&regression, &mut parameters)?;
        Ok((value, self.model.pack(&parameters)))
    }

    /// Maximise the weighted bound plus the log prior; the minimum's value is minus that.
    ///
    /// # Errors
    /// The objective is not finite at the start, or the work is cancelled.
    pub fn maximise(
        &self,
        start: &[f64],
        tolerance: f64,
        max_cycles: usize,
        control: &Control,
    ) -> Result<Minimum> {
        let mut sites = Sites::unknown(self.model, self.sample.classes.len());
        let survey = &Survey::new(self.model, self.sample);
        // An extrapolation may land where the arithmetic fails, and is then turned down.
        let map = |at: &[f64]| match self.sweep(at, survey, &mut sites, control) {
            Ok((value, next)) => Ok((-value, next)),
            Err(Error::Cancelled) => Err(Error::Cancelled),
            Err(_) => Ok((f64::INFINITY, at.to_vec())),
        };
        let found = accelerate(map, start, tolerance, max_cycles, control)?;
        if found.value.is_finite() { Ok(found) } else { Err(Error::NoConvergence("fit")) }
    }

    /// With every row at its best q, which by the envelope theorem may be held fixed.
    fn gradient(
        &self,
        at: &[f64],
        survey: &Survey,
        sites: &mut Sites,
        control: &Control,
    ) -> Result<Array1<f64>> {
        let (model, parameters) = (self.model, self.model.unpack(at));
        let rows =
            posterior(model, &parameters, self.sample, Some(sites), FINE_ROW_TOLERANCE, control)?;
        let regression = Regression::new(self, survey, &rows);
        let table = regression.step(&parameters, control)?.gradient;
        let excess = |slot: usize| {
            regression.moments[[slot, slot]] - self.sample.weights.iter().sum::<f64>()
        };
        let ln_row_sd = model.row_effect.as_ref().map_or(0.0, |_| excess(model.free()));
        Ok(model.pack(&Parameters { table, ln_row_sd, ..parameters }).into())
    }

    /// From differences of the gradient in the parameters that are `free`; the rest get zero.
    ///
    /// # Errors
    /// [`Error::NotPositiveDefinite`] if the point is no strict maximum, or cancellation.
    pub fn covariances(
        &self,
        at: &[f64],
        free: &[usize],
        control: &Control,
    ) -> Result<Covariances> {
        let mut sites = Sites::unknown(self.model, self.sample.classes.len());
        let survey = &Survey::new(self.model, self.sample);
        self.gradient(at, survey, &mut sites, control)?;
        let mut information = memory::zeros((free.len(), free.len()));
        control.expect(free.len());
        information.outer_iter_mut().into_par_iter().zip(free).try_for_each(
            |(mut row, &slot)| {
                for step in [DIFFERENCE, -DIFFERENCE] {
                    let mut moved = at.to_vec();
                    moved[slot] += step;
                    let gradient = self.gradient(&moved, survey, &mut sites.clone(), control)?;
                    row.scaled_add(-0.5 / step, &gradient.select(Axis(0), free));
                }
                control.advance(1);
                Ok(())
            },
        )?;
        let lower = cholesky(information.view())?;
        let (width, zeros) = (self.model.free() + 1, Array1::zeros(at.len()));
        let mut found = Covariances { variances: zeros.clone(), with_first: zeros };
        let columns: Vec<&[usize]> = free.chunk_by(|a, b| a / width == b / width).collect();
        let mut done = 0;
        for batch in columns.chunks((SOLVED_AT_ONCE / width).max(1)) {
            control.check()?;
            let count = batch.iter().map(|slots| slots.len()).sum();
            let units =
                Array2::from_shape_fn((free.len() - done, count), |(i, j)| f64::from(i == j));
            let roots = solve_lower(lower.slice(s![done.., done..]), units.view());
            let mut rest: ArrayView2<'_, f64> = roots.view();
            for slots in batch {
                let own;
                (own, rest) = rest.split_at(Axis(1), slots.len());
                for (root, &slot) in own.columns().into_iter().zip(*slots) {
                    found.variances[slot] = root.dot(&root);
                    found.with_first[slot] = root.dot(&own.column(0));
                }
            }
            done += count;
        }
        Ok(found)
    }
}
