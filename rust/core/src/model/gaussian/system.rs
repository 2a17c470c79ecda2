//! The mixed-model equations of a Gaussian model at one `θ`.

use ndarray::{Array2, Axis};
use rayon::prelude::*;

use super::Gaussian;
use super::profile::{row, row_mut};
use crate::linalg::small::add_scaled;
use crate::linalg::{cholesky, dot, matmul, solve_lower};
use crate::model::solver::sparse::lanes::LANES;
use crate::model::solver::sparse::penalised::Penalised;
use crate::model::term::Lambda;
use crate::runtime::{Control, vectorised};
use crate::{Error, Result};

/// With more fixed columns, as for herds or trials, matrix products beat taking them one by one.
const FEW_COLUMNS: usize = 16;

/// The factorisations at one `θ`, which do not depend on the response.
///
/// With `V = I + ZΛΛᵀZᵀ`, the fixed design is turned into `X̃ = XR`, for which `X̃ᵀV⁻¹X̃ = I`.
pub(crate) struct System<'a> {
    pub model: &'a Gaussian<'a>,
    theta: Vec<f64>,
    pub lambda: Lambda,
    pub penalised: Penalised<'a>,
    /// `Rᵀ`.
    pub root: Array2<f64>,
    /// `X̃ᵀZ`, and `A⁻¹Λᵀ` applied to each of its rows.
    pub sums: Array2<f64>,
    pub solved: Array2<f64>,
    /// The deviance's log-determinants.
    pub log_det: f64,
}

impl<'a> System<'a> {
    pub fn new(model: &'a Gaussian<'a>, control: &Control) -> Result<Self> {
        Ok(Self {
            model,
            theta: Vec::new(),
            lambda: Lambda(Vec::new()),
            penalised: Penalised::new(model.effects, control)?,
            root: Array2::eye(model.fixed.nrows()),
            sums: model.fixed.clone(),
            solved: model.fixed.clone(),
            log_det: f64::INFINITY,
        })
    }

    pub fn at(model: &'a Gaussian<'a>, theta: &[f64], control: &Control) -> Result<Self> {
        let mut system = Self::new(model, control)?;
        match theta.len() == model.effects.parameters() && system.update(theta, control)? {
            true => Ok(system),
            false => Err(Error::NoConvergence("mixed model")),
        }
    }

    /// Whether the factorisations exist at `theta`.
    pub fn update(&mut self, theta: &[f64], control: &Control) -> Result<bool> {
        let Gaussian { effects, cross, fixed, integrated, .. } = self.model;
        if theta == self.theta && self.log_det.is_finite() {
            return Ok(true);
        }
        (self.theta, self.lambda) = (theta.to_vec(), effects.lambda(theta));
        self.log_det = f64::INFINITY;
        self.penalised.set_structures(theta)?;
        if !self.penalised.factorize(cross, &self.lambda, control)? {
            return Ok(false);
        }
        if fixed.nrows() > FEW_COLUMNS {
            return self.turn_together(control);
        }
        let mut log_det = self.penalised.log_det;
        // Gram-Schmidt on the fixed columns, in the metric of V⁻¹.
        let (mut scaled, mut along) = (Vec::new(), Vec::new());
        for j in 0..fixed.nrows() {
            control.check()?;
            scaled.clear();
            scaled.extend_from_slice(row(fixed, j));
            effects.scale_transposed(&self.lambda, &mut scaled);
            along.clear();
            along.extend((0..j).map(|i| dot(row(&self.solved, i), &scaled)));
            row_mut(&mut self.solved, j).copy_from_slice(&scaled);
            self.penalised.solve(row_mut(&mut self.solved, j));
            let length = 1.0 - dot(row(&self.solved, j), &scaled) - dot(&along, &along);
            if length.is_nan() || length <= 0.0 {
                return Ok(false);
            }
            log_det += if j < *integrated { length.ln() } else { 0.0 };
            row_mut(&mut self.sums, j).copy_from_slice(row(fixed, j));
            row_mut(&mut self.root, j).fill(0.0);
            self.root[[j, j]] = 1.0;
            for matrix in [&mut self.root, &mut self.sums, &mut self.solved] {
                combine_rows(matrix, &along, length.sqrt().recip());
            }
        }
        self.log_det = log_det;
        Ok(true)
    }

    /// Gram-Schmidt on all the fixed columns at once, through the Cholesky factor of `XᵀV⁻¹X`.
    fn turn_together(&mut self, control: &Control) -> Result<bool> {
        let Gaussian { effects, fixed, integrated, .. } = self.model;
        let (count, mut scaled, penalised) = (fixed.nrows(), fixed.clone(), &self.penalised);
        (0..count).for_each(|j| effects.scale_transposed(&self.lambda, row_mut(&mut scaled, j)));
        let panels = self.solved.axis_chunks_iter_mut(Axis(0), LANES).into_par_iter();
        panels.zip(scaled.axis_chunks_iter(Axis(0), LANES)).try_for_each(|(mut out, given)| {
            let mut panel = vec![[0.0; LANES]; given.ncols()];
            for (lane, values) in given.rows().into_iter().enumerate() {
                panel.iter_mut().zip(values).for_each(|(own, &x)| own[lane] = x);
            }
            vectorised(
                #[inline(always)]
                || penalised.solve_side_by_side(&mut panel),
            );
            for (lane, out) in out.rows_mut().into_iter().enumerate() {
                out.into_iter().zip(&panel).for_each(|(x, own)| *x = own[lane]);
            }
            control.check()
        })?;
        let identity = Array2::eye(count);
        let information = &identity - matmul(self.solved.view(), scaled.t());
        let Ok(lower) = cholesky(information.view()) else { return Ok(false) };
        self.root = solve_lower(lower.view(), identity.view());
        self.sums = matmul(self.root.view(), fixed.view());
        self.solved = matmul(self.root.view(), self.solved.view());
        let volume: f64 = lower.diag().iter().take(*integrated).map(|x| x.ln()).sum();
        self.log_det = self.penalised.log_det + 2.0 * volume;
        Ok(self.log_det.is_finite())
    }

    /// Solve for one response with `Zᵀy = sums`, `X̃ᵀy = fixed`. Then `u` holds its spherical
    /// effects, `fixed` its coefficients of `X̃`, and `sums` is `Zᵀ(y − Xβ)`. Gives `yᵀŷ`.
    pub fn solve(&self, sums: &mut [f64], fixed: &mut [f64], u: &mut [f64]) -> f64 {
        u.copy_from_slice(sums);
        self.model.effects.scale_transposed(&self.lambda, u);
        fixed.iter_mut().enumerate().for_each(|(j, x)| *x -= dot(row(&self.solved, j), u));
        let scaled = u.to_vec();
        self.penalised.solve(u);
        let explained = dot(&scaled, u) + dot(fixed, fixed);
        for (j, &coefficient) in fixed.iter().enumerate() {
            add_scaled(u, -coefficient, row(&self.solved, j));
            add_scaled(sums, -coefficient, row(&self.sums, j));
        }
        explained
    }
}

/// The row after the first `weights.len()` gains those rows by `weights`, and is then scaled.
fn combine_rows(matrix: &mut Array2<f64>, weights: &[f64], scale: f64) {
    let width = matrix.ncols();
    let flat = matrix.as_slice_mut().expect("it is row-major");
    let (earlier, rest) = flat.split_at_mut(weights.len() * width);
    let own = &mut rest[..width];
    for (i, &weight) in weights.iter().enumerate() {
        add_scaled(own, weight, &earlier[i * width..][..width]);
    }
    own.iter_mut().for_each(|value| *value *= scale);
}
