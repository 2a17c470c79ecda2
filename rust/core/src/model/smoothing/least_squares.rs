//! The criterion of a Gaussian model, less the weights' constant. It never visits the rows.

use std::f64::consts::TAU;
use std::sync::Arc;

use ndarray::{Array1, Array2, Axis};

use super::per_row;
use super::search::{Criterion, Evaluation, Local};
use crate::Result;
use crate::linalg::matmul;
use crate::model::solver::forest::{Cross, Integral, Packed};

/// Sums are taken round a rough fit, so that neither a large mean nor a close fit costs digits.
pub(crate) struct LeastSquares<'a> {
    integral: Integral<'a>,
    cross: Arc<Cross>,
    rough: Array1<f64>,
    /// The rough fit's residual sum of squares, and its residuals' products with the columns.
    squares: f64,
    products: Array1<f64>,
    /// Its unpenalised coefficients, and the products with what they leave of the response.
    flat: Array1<f64>,
    right: Array1<f64>,
    df: f64,
    /// Whether the variance is estimated. Otherwise it is one.
    profiled: bool,
}

fn times(cross: &Cross, x: &Array1<f64>) -> Array1<f64> {
    cross.multiply(x.view().insert_axis(Axis(1))).remove_axis(Axis(1))
}

impl<'a> LeastSquares<'a> {
    /// `scores` are the rough fit's residuals times the weights.
    pub fn new(
        integral: Integral<'a>,
        design: &Packed<'_>,
        (cross, weights): (Arc<Cross>, &[f64]),
        (rough, scores): (Array1<f64>, &[f64]),
        profiled: bool,
    ) -> Self {
        let square =
            |row: usize| if weights[row] > 0.0 { scores[row].powi(2) / weights[row] } else { 0.0 };
        let squares = Array1::from(per_row(scores.len(), square)).sum();
        let products = design.transposed_times(scores);
        let mut flat = Array1::zeros(rough.len());
        integral.penalties.unpenalised().into_iter().for_each(|i| flat[i] = rough[i]);
        let right = times(&cross, &(&rough - &flat)) + &products;
        let used = weights.iter().filter(|&&weight| weight > 0.0).count();
        let df = used as f64 - integral.flat_dimensions();
        Self { integral, cross, rough, squares, products, flat, right, df, profiled }
    }
}

impl Criterion for LeastSquares<'_> {
    fn evaluate(&mut self, at: &[f64]) -> Result<Evaluation> {
        let lambdas: Vec<f64> = at.iter().map(|x| x.exp()).collect();
        let (integral, forest) = (self.integral, &self.integral.penalties.forest);
        let posterior = integral.posterior(&lambdas, &self.cross)?;
        let coefficients = posterior.times(self.right.view()) + &self.flat;
        let each = integral.penalties.each(&lambdas);
        let sizes = integral.penalties.sizes(&lambdas, coefficients.view());
        let mut pulls = Array2::zeros((coefficients.len(), at.len()));
        for (penalty, mut pull) in each.iter().zip(pulls.columns_mut()) {
            pull.assign(&penalty.times(forest, coefficients.view()));
        }
        let sensitivity = -posterior.solve(pulls.view());
        let moved = &coefficients - &self.rough;
        let squares =
            self.squares + moved.dot(&(times(&self.cross, &moved) - 2.0 * &self.products));
        // Rounding is all that is left of the residuals when the data have no noise.
        let total = squares.max(1e-14 * self.squares).max(1e-300) + sizes.sum();
        let scale = if self.profiled { total / self.df } else { 1.0 };

        let narrowed = integral.narrowed(&lambdas, &self.cross)?;
        let directions: Vec<_> = each.iter().map(|it| (Some(it), None)).collect();
        let (volume, mut gradient, mut hessian) =
            integral.volume(narrowed.as_ref().unwrap_or(&posterior), &lambdas, &directions)?;
        gradient.scaled_add(0.5 / scale, &sizes);
        hessian.diag_mut().scaled_add(0.5 / scale, &sizes);
        hessian.scaled_add(1.0 / scale, &matmul(pulls.t(), sensitivity.view()));
        let mut fit = total;
        if self.profiled {
            fit = self.df * (1.0 + (TAU * scale).ln());
            for ((i, j), entry) in hessian.indexed_iter_mut() {
                *entry -= 0.5 * (sizes[i] / scale) * (sizes[j] / total);
            }
        }
        let df = self.profiled.then_some(self.df);
        let local = Local { cross: Arc::clone(&self.cross), lambdas, scale, df };
        let value = fit / 2.0 + volume;
        Ok(Evaluation {
            at: at.to_vec(),
            value,
            gradient,
            hessian,
            coefficients,
            sensitivity,
            local,
            pinned: vec![],
        })
    }
}
