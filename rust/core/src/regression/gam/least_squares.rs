//! The criterion of a Gaussian model, with its variance profiled out. It never visits the rows.

use std::f64::consts::TAU;

use ndarray::{Array1, Array2, Axis};

use super::criterion::{Criterion, Evaluation, Integral};
use super::{Cross, Design};
use crate::Result;
use crate::linalg::matmul;

/// Sums are taken round a rough fit, so that neither a large mean nor a close fit costs digits.
pub(super) struct LeastSquares<'a> {
    integral: Integral<'a>,
    cross: &'a Cross,
    pub rough: Array1<f64>,
    /// The rough fit's residual sum of squares, and its residuals' products with the columns.
    squares: f64,
    products: Array1<f64>,
    /// Its unpenalised coefficients, and the products with what they leave of the response.
    flat: Array1<f64>,
    right: Array1<f64>,
    df: f64,
    constant: f64,
    /// The estimate of the variance at the last evaluation.
    pub scale: f64,
}

fn times(cross: &Cross, x: &Array1<f64>) -> Array1<f64> {
    cross.multiply(x.view().insert_axis(Axis(1))).remove_axis(Axis(1))
}

impl<'a> LeastSquares<'a> {
    pub fn new(
        integral: Integral<'a>,
        design: &Design<'_>,
        cross: &'a Cross,
        y: &[f64],
        weights: &[f64],
        lambdas: &[f64],
    ) -> Result<Self> {
        let weighted = |v: &[f64]| v.iter().zip(weights).map(|(v, w)| v * w).collect::<Vec<_>>();
        let right = design.transposed_times(&weighted(y));
        let rough = integral.posterior(lambdas, cross)?.times(right.view());
        let mut residuals = design.times(rough.view());
        residuals.iter_mut().zip(y).for_each(|(fitted, y)| *fitted = y - *fitted);
        let scores = weighted(&residuals);
        let squares = scores.iter().zip(&residuals).map(|(a, b)| a * b).sum();
        let products = design.transposed_times(&scores);
        let mut flat = Array1::zeros(rough.len());
        integral.penalties.unpenalised().into_iter().for_each(|i| flat[i] = rough[i]);
        let right = times(cross, &(&rough - &flat)) + &products;
        let used = || weights.iter().filter(|&&weight| weight > 0.0);
        let df = used().count() as f64 - integral.flat_dimensions();
        let constant = -used().filter(|&&w| w != 1.0).map(|w| w.ln()).sum::<f64>() / 2.0;
        let scale = squares / df;
        Ok(Self { integral, cross, rough, squares, products, flat, right, df, constant, scale })
    }
}

impl Criterion for LeastSquares<'_> {
    fn evaluate(&mut self, at: &[f64]) -> Result<Evaluation> {
        let lambdas: Vec<f64> = at.iter().map(|x| x.exp()).collect();
        let (integral, forest) = (self.integral, &self.integral.penalties.forest);
        let posterior = integral.posterior(&lambdas, self.cross)?;
        let coefficients = posterior.times(self.right.view()) + &self.flat;
        let each = integral.penalties.each(&lambdas);
        let sizes = integral.penalties.sizes(&lambdas, coefficients.view());
        let mut pulls = Array2::zeros((coefficients.len(), at.len()));
        for (penalty, mut pull) in each.iter().zip(pulls.columns_mut()) {
            pull.assign(&penalty.times(forest, coefficients.view()));
        }
        let sensitivity = -posterior.solve(pulls.view());
        let moved = &coefficients - &self.rough;
        let squares = self.squares + moved.dot(&(times(self.cross, &moved) - 2.0 * &self.products));
        // Rounding is all that is left of the residuals when the data have no noise.
        let total = squares.max(1e-14 * self.squares).max(1e-300) + sizes.sum();
        self.scale = total / self.df;

        let narrowed = integral.narrowed(&lambdas, self.cross)?;
        let directions: Vec<_> = each.iter().map(|it| (Some(it), None)).collect();
        let (volume, mut gradient, mut hessian) =
            integral.volume(narrowed.as_ref().unwrap_or(&posterior), &lambdas, &directions)?;
        gradient.scaled_add(0.5 / self.scale, &sizes);
        hessian.diag_mut().scaled_add(0.5 / self.scale, &sizes);
        hessian.scaled_add(1.0 / self.scale, &matmul(pulls.t(), sensitivity.view()));
        for ((i, j), entry) in hessian.indexed_iter_mut() {
            *entry -= 0.5 * (sizes[i] / self.scale) * (sizes[j] / total);
        }
        let value = self.df / 2.0 * (1.0 + (TAU * self.scale).ln()) + volume + self.constant;
        Ok(Evaluation { at: at.to_vec(), value, gradient, hessian, coefficients, sensitivity })
    }
}
