//! Products with `P = V⁻¹ − V⁻¹X(XᵀV⁻¹X)⁻¹XᵀV⁻¹`, and variances, for a residual variance of one.

use ndarray::{Array2, ArrayView2};
use rayon::prelude::*;

use super::Gaussian;
use super::correlated::{Depth, OUTSIDE, Prior};
use super::profile::{check_rows, row};
use super::system::System;
use crate::linalg::dot;
use crate::linalg::small::add_scaled;
use crate::model::solver::sparse::penalised::Moments;

use crate::linalg::{add_product, matmul};
use crate::runtime::Control;
use crate::{Error, Result};

/// Sparse linear combinations of the random effects.
#[derive(Debug, Clone)]
pub struct Combinations {
    /// Where each combination starts among `entries`, and where the last one ends.
    pub starts: Vec<usize>,
    pub entries: Vec<(usize, f64)>,
}

impl Combinations {
    pub(crate) fn count(&self, effects: usize) -> Result<usize> {
        let ordered = self.starts.is_sorted() && self.starts.last() == Some(&self.entries.len());
        match ordered && self.entries.iter().all(|&(effect, _)| effect < effects) {
            true => Ok(self.starts.len() - 1),
            false => Err(Error::Input("the combinations do not match the random effects".into())),
        }
    }

    pub(crate) fn of(&self, i: usize) -> &[(usize, f64)] {
        &self.entries[self.starts[i]..self.starts[i + 1]]
    }

    fn dense(&self, i: usize, effects: usize) -> Vec<f64> {
        let mut dense = vec![0.0; effects];
        self.of(i).iter().for_each(|&(effect, weight)| dense[effect] += weight);
        dense
    }
}

impl System<'_> {
    /// The fit of `Zw` as a response, from `sums = ZᵀZw`. Gives `Zᵀ(Zw − Xβ)` and `b`.
    pub(crate) fn fit_effects(&self, w: &[f64], mut sums: Vec<f64>) -> (Vec<f64>, Vec<f64>) {
        let mut fixed: Vec<f64> =
            (0..self.sums.nrows()).map(|j| dot(row(&self.sums, j), w)).collect();
        let mut b = vec![0.0; w.len()];
        self.solve(&mut sums, &mut fixed, &mut b);
        self.model.effects.scale(&self.lambda, &mut b);
        (sums, b)
    }

    /// `ZᵀPZw`.
    fn information_times(&self, w: &[f64]) -> Vec<f64> {
        let Gaussian { effects, cross, .. } = self.model;
        let (mut sums, b) = self.fit_effects(w, effects.multiply(cross, w));
        add_scaled(&mut sums, -1.0, &effects.multiply(cross, &b));
        sums
    }
}

impl Gaussian<'_> {
    /// `(PY)ᵀ`: if they are independent and alike, the residuals of the penalised fit.
    /// `basis` is the one that the model was made from.
    ///
    /// # Errors
    /// Cancellation, other rows than the model's, or a `theta` at which it does not exist.
    pub fn residuals(
        &self,
        theta: &[f64],
        basis: ArrayView2<'_, f64>,
        y: ArrayView2<'_, f64>,
        control: &Control,
    ) -> Result<Array2<f64>> {
        check_rows(self.effects, y.nrows())?;
        if let Some(mut direct) = self.direct(None, control) {
            return direct.residuals(theta, y);
        }
        if let Some(model) = self.correlated(Some(y), control) {
            return Ok(model.projected(theta)?.reversed_axes());
        }
        let system = System::at(self, theta, control)?;
        let turned = matmul(system.root.view(), basis);
        let (mut sums, mut fixed) = (self.effects.gather_columns(y), matmul(y.t(), turned.t()));
        let mut out = y.t().as_standard_layout().into_owned();
        let rows = out.outer_iter_mut().zip(sums.outer_iter_mut()).zip(fixed.outer_iter_mut());
        rows.collect::<Vec<_>>().into_par_iter().try_for_each(|((out, sums), fixed)| {
            let [out, sums, fixed] = [out, sums, fixed].map(|x| x.into_slice().expect("a row"));
            let mut b = sums.to_vec();
            system.solve(sums, fixed, &mut b);
            self.effects.scale(&system.lambda, &mut b);
            b.iter_mut().for_each(|b| *b = -*b);
            self.effects.add_predictor(&b, out);
            control.check()
        })?;
        add_product(out.view_mut(), -1.0, fixed.view(), turned.view());
        Ok(out)
    }

    /// `DZᵀPZDᵀ`, for the combinations `D`.
    ///
    /// # Errors
    /// As [`Gaussian::residuals`].
    pub fn information(
        &self,
        theta: &[f64],
        combinations: &Combinations,
        control: &Control,
    ) -> Result<Array2<f64>> {
        if let Some(model) = self.correlated(None, control) {
            let reduced = model.reduced(theta, &Prior::default(), Depth::Value)?.ok_or(OUTSIDE)?;
            return reduced.model.information(theta, combinations, control);
        }
        let (system, size) = (System::at(self, theta, control)?, self.effects.size());
        let count = combinations.count(size)?;
        let mut out = Array2::zeros((count, count));
        out.outer_iter_mut().into_par_iter().enumerate().try_for_each(|(i, mut out)| {
            let product = system.information_times(&combinations.dense(i, size));
            for (j, out) in out.iter_mut().enumerate() {
                *out = combinations.of(j).iter().map(|&(at, weight)| weight * product[at]).sum();
            }
            control.check()
        })?;
        Ok(out)
    }

    /// The variance of the error in predicting `xᵀβ + zᵀb`, for each row of `x` and of `z`.
    ///
    /// # Errors
    /// As [`Gaussian::residuals`].
    pub fn prediction_variances(
        &self,
        theta: &[f64],
        x: ArrayView2<'_, f64>,
        z: &Combinations,
        control: &Control,
    ) -> Result<Vec<f64>> {
        if x.dim() != (z.count(self.effects.size())?, self.fixed.nrows()) {
            return Err(Error::Input("the fixed and random designs do not match".into()));
        }
        if self.effects.terms().iter().any(|term| term.dense().is_some())
            && let Some(mut direct) = self.direct(None, control)
        {
            return direct.prediction_variances(theta, x, z);
        }
        if let Some(model) = self.correlated(None, control) {
            let reduced = model.reduced(theta, &Prior::default(), Depth::Value)?.ok_or(OUTSIDE)?;
            let turned = matmul(x, reduced.turn.t());
            return reduced.model.prediction_variances(theta, turned.view(), z, control);
        }
        let mut system = System::at(self, theta, control)?;
        system.penalised.invert(&mut Moments::default(), control)?;
        let turned = matmul(x, system.root.t());
        let variance = |i: usize| {
            control.check()?;
            let scaled = self.effects.scale_sparse(&system.lambda, z.of(i));
            let along = |j| scaled.iter().map(|&(at, z)| z * system.solved[[j, at]]).sum::<f64>();
            let fixed = turned.row(i).into_iter().enumerate().map(|(j, x)| (x - along(j)).powi(2));
            Ok(fixed.sum::<f64>() + system.penalised.inverse_form(&scaled))
        };
        (0..x.nrows()).into_par_iter().map(variance).collect()
    }
}
