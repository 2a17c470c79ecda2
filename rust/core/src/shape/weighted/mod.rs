//! Procrustes analysis by generalised least squares, with a given or an estimated covariance.
//!
//! Inside this module a configuration is one row, stored axis by axis.

mod covariance;
mod estimate;
mod gauge;

use ndarray::{Array1, Array2, Array3, ArrayView2, ArrayView3, Axis};

pub use covariance::Covariance;
pub use estimate::Structure;
pub use gauge::Gauge;

use super::gpa::{by_content, check_dimensions};
use super::rotation::in_frame;
use crate::Result;
use crate::linalg::sum_of_squares;
use crate::runtime::Control;
use estimate::Evidence;

/// Movement of a typical specimen in one round, below which the fit has converged.
const TOLERANCE: f64 = 1e-10;

#[derive(Debug, Clone)]
pub enum Weights {
    Given(Covariance),
    Estimated(Structure),
}

#[derive(Debug, Clone)]
pub struct WeightedFit {
    pub coords: Array3<f64>,
    pub gauge: Gauge,
    /// As given, or the estimate of what it was before superimposition, at unit size.
    pub covariance: Covariance,
    pub iterations: usize,
    pub converged: bool,
}

/// Specimens as rows, with where each came from.
struct Rows {
    values: Array2<f64>,
    positions: Vec<usize>,
}

impl Rows {
    /// In the order of their coordinates, so that the given order changes no sum.
    fn of(coords: ArrayView3<'_, f64>) -> Self {
        let (n, p, k) = coords.dim();
        let coords = coords.as_standard_layout();
        let raw: Vec<_> = coords.as_slice().unwrap_or_default().chunks(p * k).collect();
        let mut positions: Vec<usize> = (0..n).collect();
        positions.sort_by(|&a, &b| by_content(raw[a], raw[b]));
        let mut values = Array2::zeros((n, p * k));
        for (row, &i) in flat_mut(&mut values).chunks_mut(p * k).zip(&positions) {
            for (a, axis) in row.chunks_mut(p).enumerate() {
                axis.iter_mut().zip(raw[i].chunks(k)).for_each(|(x, point)| *x = point[a]);
            }
        }
        Self { values, positions }
    }

    /// The specimens that deviate so from `reference`, in their given order.
    fn restore(&self, deviations: &Array2<f64>, reference: ArrayView2<'_, f64>) -> Array3<f64> {
        let (p, k) = reference.dim();
        let mut coords = Array3::zeros((self.positions.len(), p, k));
        for (row, &i) in deviations.outer_iter().zip(&self.positions) {
            for (a, axis) in row.exact_chunks(p).into_iter().enumerate() {
                let mut shape = coords.index_axis_mut(Axis(0), i);
                ndarray::azip!((x in shape.column_mut(a), &d in axis, &m in reference.column(a)) *x = m + d);
            }
        }
        coords
    }
}

fn flat_mut(rows: &mut Array2<f64>) -> &mut [f64] {
    rows.as_slice_mut().unwrap_or_default()
}

fn as_row(shape: ArrayView2<'_, f64>) -> Array1<f64> {
    shape.t().iter().copied().collect()
}

struct Fitting<'a> {
    rows: Rows,
    frame: Array2<f64>,
    covariance: Covariance,
    gauge: Gauge,
    deviations: Array2<f64>,
    iterations: usize,
    max_iterations: usize,
    control: &'a Control,
}

impl Fitting<'_> {
    /// Fit the specimens, renew the mean and the covariance, and repeat. Tells if that converged.
    fn settle(
        &mut self,
        renew: impl Fn(&Evidence<'_>, &Covariance) -> Result<Covariance>,
    ) -> Result<bool> {
        let (p, k) = self.frame.dim();
        let mut precision = self.covariance.inverse()?;
        let mut hidden;
        (self.gauge, hidden) = Gauge::new(self.gauge.reference.clone(), &precision)?;
        loop {
            self.gauge.deviate(&self.rows, &mut self.deviations, self.control)?;
            if self.iterations >= self.max_iterations {
                return Ok(false);
            }
            self.iterations += 1;
            let n = self.deviations.nrows() as f64;
            let shift = self.deviations.sum_axis(Axis(0)) / n;
            let mean = Array2::from_shape_fn((p, k), |(j, a)| shift[a * p + j]);
            let mean = in_frame((mean + &self.gauge.reference).view(), self.frame.view())?;
            let evidence = Evidence { deviations: &self.deviations, hidden: &hidden, p, k };
            let covariance = renew(&evidence, &self.covariance)?;
            if covariance != self.covariance {
                precision = covariance.inverse()?;
                self.covariance = covariance;
            }
            let next;
            (next, hidden) = Gauge::new(mean, &precision)?;
            let gap = |a: &Array2<f64>, b: &Array2<f64>| sum_of_squares((a - b).view()).sqrt();
            let spread = (sum_of_squares(self.deviations.view()) / n).sqrt();
            let moved = gap(&next.reference, &self.gauge.reference)
                + spread * gap(&next.readings, &self.gauge.readings);
            if moved <= TOLERANCE {
                return Ok(true);
            }
            self.gauge = next;
        }
    }

    /// Each structure starts from a simpler one, towards which it is also shrunk.
    fn estimate(&mut self, structure: Structure) -> Result<bool> {
        let converged = self.settle(|evidence, last| Ok(evidence.variances(last)))?;
        let simpler = self.covariance.clone();
        let refined = match structure {
            Structure::Variances => true,
            Structure::Directions | Structure::Full => {
                self.settle(|evidence, _| Ok(evidence.directions(&simpler)))?
            }
            Structure::Landmarks | Structure::Separable => {
                let both = structure == Structure::Separable;
                self.settle(|evidence, last| evidence.separable(last, &simpler, both))?
            }
        };
        if structure == Structure::Full {
            // Shapes say nothing of how they covary with the fit, so this step moves no specimen.
            let (p, k) = self.frame.dim();
            let precision = self.covariance.inverse()?;
            let hidden = Gauge::new(self.gauge.reference.clone(), &precision)?.1;
            let evidence = Evidence { deviations: &self.deviations, hidden: &hidden, p, k };
            self.covariance = evidence.full(&self.covariance);
        }
        Ok(converged && refined)
    }
}

/// Superimpose specimens again, so that precise landmarks count for more.
///
/// `coords` come from [`gpa`](super::gpa), not projected. The result keeps the orientation of
/// their mean, to which a covariance among dimensions refers.
///
/// # Errors
/// The covariance has another size or is not positive definite, the mean lies on a line in three
/// dimensions, or a specimen is too unlike it to be fitted.
pub fn weighted_gpa(
    coords: ArrayView3<'_, f64>,
    weights: Weights,
    max_iterations: usize,
    control: &Control,
) -> Result<WeightedFit> {
    check_dimensions(coords)?;
    let (_, p, k) = coords.dim();
    let rows = Rows::of(coords);
    let total = rows.values.sum_axis(Axis(0));
    let frame =
        super::standardize(Array2::from_shape_fn((p, k), |(j, a)| total[a * p + j]).view()).0;
    let equal = Covariance::Variances(Array1::ones(p));
    let gauge = Gauge::new(frame.clone(), &equal)?.0;
    let (covariance, structure) = match weights {
        Weights::Given(covariance) => (covariance, None),
        Weights::Estimated(structure) => (equal, Some(structure)),
    };
    covariance.check(p, k)?;
    let deviations = Array2::zeros(rows.values.dim());
    let mut fit = Fitting {
        rows,
        frame,
        covariance,
        gauge,
        deviations,
        iterations: 0,
        max_iterations,
        control,
    };
    let converged = match structure {
        None => fit.settle(|_, given| Ok(given.clone()))?,
        Some(structure) => fit.estimate(structure)?,
    };
    let Fitting { rows, covariance, gauge, deviations, iterations, .. } = fit;
    let coords = rows.restore(&deviations, gauge.reference.view());
    Ok(WeightedFit { coords, gauge, covariance, iterations, converged })
}
