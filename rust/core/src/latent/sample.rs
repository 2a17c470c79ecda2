//! The normal likelihood of rows with missing cells.

use std::collections::BTreeMap;
use std::f64::consts::TAU;

use ndarray::{Array1, Array2, ArrayView2, Axis, aview1};

use crate::linalg::dot;
use crate::linalg::small;
use crate::linalg::{add_product, cholesky, gram, solve_lower};
use crate::optimize::accelerate;
use crate::runtime::Control;
use crate::{Error, Result};

pub struct Normal {
    pub mean: Array1<f64>,
    pub precision: Array2<f64>,
    log_determinant: f64,
}

impl Normal {
    /// # Errors
    /// [`Error::NotPositiveDefinite`].
    pub fn new(mean: Array1<f64>, covariance: ArrayView2<'_, f64>) -> Result<Self> {
        let lower = cholesky(covariance)?;
        let log_determinant = 2.0 * lower.diag().mapv(f64::ln).sum();
        let precision = gram(solve_lower(lower.view(), Array2::eye(mean.len()).view()).t());
        Ok(Self { mean, precision, log_determinant })
    }
}

/// The rows that lack the same traits.
pub(super) struct Pattern {
    pub missing: Vec<usize>,
    pub rows: Vec<usize>,
}

/// Sums over rows: of one, of the rows, and of their outer products.
#[derive(Clone)]
pub(super) struct Moments {
    pub count: f64,
    pub sum: Array1<f64>,
    pub scatter: Array2<f64>,
}

impl Moments {
    pub fn about(&self, mean: &Array1<f64>) -> Self {
        let sum = &self.sum - mean * self.count;
        let mut scatter = self.scatter.clone();
        for (i, mut row) in scatter.outer_iter_mut().enumerate() {
            row.scaled_add(-mean[i], &sum);
            row.scaled_add(-self.sum[i], mean);
        }
        Self { count: self.count, sum, scatter }
    }
}

/// Data whose means are near zero, as the moments of the complete rows and the other rows whole.
pub struct Sample {
    pub(super) values: Array2<f64>,
    pub(super) complete: Moments,
    /// The positions of the incomplete rows, which `patterns` count among themselves.
    pub(super) incomplete: Vec<usize>,
    pub(super) patterns: Vec<Pattern>,
}

/// The maximum-likelihood mean and covariance under no model.
pub struct Saturated {
    pub mean: Array1<f64>,
    pub covariance: Array2<f64>,
    /// Infinite if the covariance is singular.
    pub deviance: f64,
    pub converged: bool,
}

impl Sample {
    pub fn new(values: ArrayView2<'_, f64>) -> Self {
        let (mut whole, mut incomplete) = (Vec::new(), Vec::new());
        let mut groups: BTreeMap<Vec<usize>, Vec<usize>> = BTreeMap::new();
        let has_gaps = values.fold(false, |any, x| any | x.is_nan());
        // Only incomplete rows are read one by one, so other data keep their layout.
        let owned =
            if has_gaps { values.as_standard_layout().into_owned() } else { values.to_owned() };
        let values = owned.view();
        for (i, row) in values.outer_iter().enumerate().take_while(|_| has_gaps) {
            let missing: Vec<usize> = (0..row.len()).filter(|&j| row[j].is_nan()).collect();
            if missing.is_empty() {
                whole.push(i);
            } else {
                groups.entry(missing).or_default().push(incomplete.len());
                incomplete.push(i);
            }
        }
        let moments = |rows: ArrayView2<'_, f64>| Moments {
            count: rows.nrows() as f64,
            sum: rows.sum_axis(Axis(0)),
            scatter: gram(rows.t()),
        };
        let complete = match incomplete.len() {
            0 => moments(values),
            _ => moments(values.select(Axis(0), &whole).view()),
        };
        let patterns = groups.into_iter().map(|(missing, rows)| Pattern { missing, rows });
        Self { values: owned, complete, incomplete, patterns: patterns.collect() }
    }

    pub fn traits(&self) -> usize {
        self.values.ncols()
    }

    /// The incomplete rows less the mean, each missing cell at its expectation given the others.
    ///
    /// `visit` gets each pattern, the Cholesky factor of its missing cells' precision, and the
    /// rows so far, of which its own are done.
    pub(super) fn complete_rows(
        &self,
        normal: &Normal,
        control: &Control,
        mut visit: impl FnMut(&Pattern, &[f64], &Array2<f64>),
    ) -> Result<Array2<f64>> {
        let p = self.traits();
        let precision = normal.precision.as_slice().expect("row-major");
        let mut rows = Array2::zeros((self.incomplete.len(), p));
        let (mut lower, mut pull) = (Vec::new(), Vec::new());
        for pattern in &self.patterns {
            control.check()?;
            let missing = &pattern.missing;
            lower.clear();
            missing.iter().for_each(|i| lower.extend(missing.iter().map(|j| precision[i * p + j])));
            small::cholesky(&mut lower, missing.len())?;
            for &i in &pattern.rows {
                let mut row = rows.row_mut(i);
                row.assign(&self.values.row(self.incomplete[i]));
                row -= &normal.mean;
                let row = row.into_slice().expect("row-major");
                missing.iter().for_each(|&j| row[j] = 0.0);
                pull.clear();
                pull.extend(missing.iter().map(|j| -dot(row, &precision[j * p..])));
                small::solve_lower(&lower, &mut pull);
                small::solve_transposed(&lower, &mut pull);
                missing.iter().zip(&pull).for_each(|(&j, &value)| row[j] = value);
            }
            visit(pattern, &lower, &rows);
        }
        Ok(rows)
    }

    /// All rows less the mean, each missing cell at its expectation given the others.
    ///
    /// # Errors
    /// A precision that rounding has left singular, or cancellation.
    pub fn residuals(&self, normal: &Normal, control: &Control) -> Result<Array2<f64>> {
        Ok(self.among_all(normal, &self.complete_rows(normal, control, |_, _, _| ())?))
    }

    pub(super) fn among_all(&self, normal: &Normal, completed: &Array2<f64>) -> Array2<f64> {
        let mut all = &self.values - &normal.mean;
        let rows = self.incomplete.iter().zip(completed.outer_iter());
        rows.for_each(|(&i, row)| all.row_mut(i).assign(&row));
        all
    }

    /// The deviance of the observed cells, and the expected moments of all cells about the mean.
    pub(super) fn expect(&self, normal: &Normal, control: &Control) -> Result<(f64, Moments)> {
        let mut moments = self.complete.about(&normal.mean);
        moments.count = self.values.nrows() as f64;
        let p = self.traits() as f64;
        let mut deviance = moments.count * (normal.log_determinant + p * TAU.ln());
        let mut spread = Vec::new();
        let rows = self.complete_rows(normal, control, |pattern, lower, _| {
            let (size, count) = (pattern.missing.len(), pattern.rows.len() as f64);
            // The spread added below brings `size` to the trace, which is no part of the density.
            let excess = size as f64 * (1.0 + TAU.ln());
            deviance += count * (small::log_determinant(lower, size) - excess);
            spread.resize(size * size, 0.0);
            small::inverse_from_factor(lower, size, &mut spread);
            for (&i, spread) in pattern.missing.iter().zip(spread.chunks_exact(size)) {
                for (&j, value) in pattern.missing.iter().zip(spread) {
                    moments.scatter[[i, j]] += count * value;
                }
            }
        })?;
        if !rows.is_empty() {
            moments.sum += &rows.sum_axis(Axis(0));
            add_product(moments.scatter.view_mut(), 1.0, rows.t(), rows.view());
        }
        Ok((deviance + (&normal.precision * &moments.scatter).sum(), moments))
    }

    /// Minus twice the log-likelihood; infinite unless `covariance` is positive definite.
    ///
    /// # Errors
    /// Cancellation.
    pub fn deviance(
        &self,
        mean: Array1<f64>,
        covariance: ArrayView2<'_, f64>,
        control: &Control,
    ) -> Result<f64> {
        Ok(self.evaluate(mean, covariance, control)?.map_or(f64::INFINITY, |found| found.0))
    }

    /// As [`Self::expect`], and nothing outside the likelihood's domain.
    pub(super) fn evaluate(
        &self,
        mean: Array1<f64>,
        covariance: ArrayView2<'_, f64>,
        control: &Control,
    ) -> Result<Option<(f64, Moments, Normal)>> {
        let found = Normal::new(mean, covariance).and_then(|normal| {
            self.expect(&normal, control).map(|(deviance, moments)| (deviance, moments, normal))
        });
        match found {
            Err(Error::NotPositiveDefinite { .. }) => Ok(None),
            found => found.map(Some),
        }
    }

    /// By EM, from the unit covariance.
    ///
    /// # Errors
    /// Cancellation.
    pub fn saturated(&self, control: &Control) -> Result<Saturated> {
        let p = self.traits();
        if self.incomplete.is_empty() {
            let (n, mean) = (self.complete.count, &self.complete.sum / self.complete.count);
            let covariance = self.complete.about(&mean).scatter / n;
            let deviance = cholesky(covariance.view()).map_or(f64::INFINITY, |lower| {
                n * (2.0 * lower.diag().mapv(f64::ln).sum() + p as f64 * (1.0 + TAU.ln()))
            });
            return Ok(Saturated { mean, covariance, deviance, converged: true });
        }
        let unpack = |x: &[f64]| {
            let entry = |(i, j): (usize, usize)| x[p + i.max(j) * p + i.min(j)];
            (aview1(&x[..p]).to_owned(), Array2::from_shape_fn((p, p), entry))
        };
        let step = |x: &[f64]| {
            let (mean, covariance) = unpack(x);
            let Some((deviance, moments, normal)) =
                self.evaluate(mean, covariance.view(), control)?
            else {
                return Ok((f64::INFINITY, x.to_vec()));
            };
            let shift = &moments.sum / moments.count;
            let covariance = moments.about(&shift).scatter / moments.count;
            Ok((deviance, (shift + normal.mean).into_iter().chain(covariance).collect()))
        };
        let start: Vec<f64> = vec![0.0; p].into_iter().chain(Array2::eye(p)).collect();
        let found = accelerate(step, &step(&start)?.1, 1e-8, 500, control)?;
        let ((mean, covariance), converged) = (unpack(&found.x), found.converged);
        let deviance = self.deviance(mean.clone(), covariance.view(), control)?;
        Ok(Saturated { mean, covariance, deviance, converged })
    }
}
