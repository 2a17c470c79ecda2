//! REML for one trait with one record a line, without eigenvectors.
//!
//! The contrasts' relationships `M` are reduced to a band. At the genetic share `h`, their covariance
//! is a multiple of `V = h M + (1 − h) I`. In `M` the fixed effects have the eigenvalue one, so they
//! add nothing to `log |V|`. The errors of breeding values are left to a [`Decomposition`].
//!
//! [`Decomposition`]: super::Decomposition

use std::f64::consts::TAU;

use ndarray::{Array1, Array2, Array3, ArrayView2, Axis, aview1, concatenate};
use rayon::prelude::*;

use super::decomposition::check;
use super::fixed::{LeastSquares, Orthonormal};
use super::limits::{Group, contrast_groups};
use super::{Predictions, Records, Reml};
use crate::linalg::band::{Band, BandFactor, Triangle};
use crate::linalg::{add_product, cholesky, dot, gram, matmul, solve_lower, sum_of_squares};
use crate::optimize::minimize_scalar;
use crate::runtime::Control;
use crate::{Error, Result};

/// The logit of the share is first tried at the whole numbers up to this, either way.
const REACH: i32 = 7;
/// Lines without records that are checked at once.
const BATCH: usize = 512;

/// It depends on the records' lines and design, and not on their values.
pub struct Banded {
    /// The kinship's mean diagonal, over the records. Relationships are divided by it.
    unit: f64,
    fixed: Orthonormal,
    band: Band,
    /// The fixed effects' relationships with the band's coordinates, one a row, and with each other.
    border: Array2<f64>,
    corner: Array2<f64>,
    groups: Vec<Group>,
}

impl Banded {
    /// `None` if the contrasts are all equally related, which a `Decomposition` explains.
    ///
    /// # Errors
    /// The records are misshapen or are not of this kind, or the work is cancelled.
    pub fn new(records: &Records<'_>, control: &Control) -> Result<Option<Self>> {
        check(records)?;
        let Records { kinship, lines, design, values, .. } = *records;
        let is_plain = values.ncols() == 1 && !records.permanent && records.terms.is_empty();
        if !is_plain || values.iter().any(|x| x.is_nan()) || !lines.is_sorted_by(|a, b| a < b) {
            return Err(Error::Input("a band takes one record a line, in their order".into()));
        }
        let unit = lines.iter().map(|&i| kinship[[i, i]]).sum::<f64>() / lines.len() as f64;
        let unit = if unit > 0.0 { unit } else { 1.0 };
        let mut related = Triangle::new(lines.len(), |i, out| {
            let (row, scale) = (kinship.row(lines[i]), unit.recip());
            out.iter_mut().zip(lines).for_each(|(out, &j)| *out = row[j] * scale);
        });
        let (fixed, width) = (Orthonormal::of(design), design.ncols());
        let mut border = related.times(fixed.q.t()).as_standard_layout().into_owned();
        let corner = matmul(border.view(), fixed.q.view());
        let mut half = border.clone();
        let shifted = &corner + &Array2::<f64>::eye(width);
        add_product(half.view_mut(), -0.5, shifted.view(), fixed.q.t());
        related.subtract(fixed.q.t(), half.view());
        add_product(border.view_mut(), -1.0, corner.view(), fixed.q.t());
        let band = Band::new(related, control)?;
        band.rotate(border.view_mut());

        let count = (lines.len() - width) as f64;
        let [mean, square] = band.moments().map(|sum| (sum - width as f64) / count);
        if count < 2.0 || square - mean * mean < 1e-10 {
            return Ok(None);
        }
        let groups = contrast_groups(&band.rough_eigenvalues()?, unit, lines.len(), None, records);
        Ok(Some(Self { unit, fixed, band, border, corner, groups }))
    }

    /// As [`Decomposition::strata`](super::Decomposition::strata), but from rough eigenvalues.
    pub fn strata(&self) -> (&[Group], f64) {
        (&self.groups, self.unit)
    }

    /// As [`Decomposition::is_definite`](super::Decomposition::is_definite).
    pub fn is_definite(&self, records: &Records<'_>, added: f64) -> bool {
        let (Records { kinship, lines, .. }, added) = (*records, added / self.unit);
        let Some(factor) = self.band.factor(1.0, added) else { return false };
        let mut border = self.border.clone();
        factor.whiten(border.view_mut());
        let mut left = &self.corner - &gram(border.view());
        left.diag_mut().mapv_inplace(|x| x + added);
        let Ok(lower) = (if left.is_empty() { Ok(left) } else { cholesky(left.view()) }) else {
            return false;
        };
        let others: Vec<_> =
            (0..kinship.nrows()).filter(|line| lines.binary_search(line).is_err()).collect();
        others.chunks(BATCH).all(|others| {
            let entry = |(i, j): (usize, usize)| kinship[[others[i], lines[j]]] / self.unit;
            let mut related = Array2::from_shape_fn((others.len(), lines.len()), entry);
            let along = matmul(related.view(), self.fixed.q.view());
            add_product(related.view_mut(), -1.0, along.view(), self.fixed.q.t());
            self.band.rotate(related.view_mut());
            factor.whiten(related.view_mut());
            let along = solve_lower(lower.view(), (along - matmul(related.view(), border.t())).t());
            others.iter().zip(related.rows()).zip(along.columns()).all(|((&line, own), along)| {
                kinship[[line, line]] / self.unit + added > own.dot(&own) + along.dot(&along)
            })
        })
    }

    /// The factor of `V`, and the whitened contrasts.
    fn at(&self, share: f64, contrasts: ArrayView2<'_, f64>) -> Option<(BandFactor, Array2<f64>)> {
        let (factor, mut white) = (self.band.factor(share, 1.0 - share)?, contrasts.to_owned());
        factor.whiten(white.view_mut());
        Some((factor, white))
    }

    /// The variances of the lines' predictions are NaN.
    ///
    /// # Errors
    /// The trait is constant or has too few records, or the work is cancelled.
    pub fn reml(&self, records: &Records<'_>, control: &Control) -> Result<Reml> {
        let Records { kinship, lines, design, values, traits, .. } = *records;
        let plain = LeastSquares::of(design, values.column(0), &traits[0])?;
        let mut contrasts = (&plain.residuals / plain.spread).insert_axis(Axis(0));
        self.band.rotate(contrasts.view_mut());
        let freedom = (lines.len() - design.ncols()) as f64;
        let deviance = |share: f64| {
            let found = self.at(share, contrasts.view()).filter(|_| control.check().is_ok());
            found.map_or(f64::MAX, |(factor, white)| {
                let variance = sum_of_squares(white.view()) / freedom;
                factor.log_determinant() + freedom * (1.0 + (TAU * variance).ln())
            })
        };
        // The likelihood can have several peaks.
        let inner = (-REACH..=REACH).map(|logit| 1.0 / (1.0 + f64::from(-logit).exp()));
        let grid: Vec<f64> = [0.0].into_iter().chain(inner).chain([1.0]).collect();
        let tried: Vec<f64> = grid.par_iter().map(|&share| deviance(share)).collect();
        let best = (0..grid.len()).min_by(|&i, &j| tried[i].total_cmp(&tried[j])).expect("a grid");
        let around = (grid[best.saturating_sub(1)], grid[(best + 1).min(grid.len() - 1)]);
        let found = minimize_scalar(deviance, around, 1e-8);
        let (share, least) = match deviance(found) {
            least if least < tried[best] => (found, least),
            _ => (grid[best], tried[best]),
        };
        control.check()?;
        let (factor, white) =
            self.at(share, contrasts.view()).ok_or(Error::NoConvergence("fit"))?;
        let total = sum_of_squares(white.view()) / freedom * plain.spread.powi(2);

        let mut solved = (white.row(0).to_owned() * plain.spread).to_vec();
        factor.solve_transposed(&mut solved);
        let genetic = Array1::from(self.band.times(&solved)) * self.unit;
        let mut working = ndarray::stack![Axis(0), genetic, aview1(&solved)];
        factor.whiten(working.view_mut());
        let mut border = &self.border * share;
        let along = -border.dot(&aview1(&solved));
        factor.whiten(border.view_mut());
        let mut left = &self.corner * share - gram(border.view());
        left.diag_mut().mapv_inplace(|x| x + 1.0 - share);
        let inverse = &self.fixed.inverse;
        let errors = (inverse.dot(&left) * inverse).sum_axis(Axis(1)) * total;

        let mut solved = Array1::from(solved).insert_axis(Axis(0));
        self.band.rotate_back(solved.view_mut());
        let mut weights = vec![0.0; kinship.nrows()];
        lines.iter().zip(&solved).for_each(|(&line, x)| weights[line] = x * share / self.unit);
        let predict = |line: usize| match kinship.row(line).to_slice() {
            Some(row) => dot(row, &weights),
            None => kinship.row(line).dot(&aview1(&weights)),
        };
        let predicted: Vec<f64> = (0..weights.len()).into_par_iter().map(predict).collect();
        let coefficients = &plain.coefficients + &inverse.dot(&along);
        let pending = Array1::from_elem(weights.len(), f64::NAN);
        let variances = vec![total * share / self.unit, total * (1.0 - share)];
        Ok(Reml {
            covariances: Array3::from_shape_vec((2, 1, 1), variances).expect("two variances"),
            information: gram(working.view()) / (2.0 * total.powi(3)),
            loglik: plain.loglik_offset - self.fixed.ln_volume - least / 2.0,
            converged: true,
            predictions: Predictions {
                means: concatenate![Axis(0), aview1(&predicted), coefficients].insert_axis(Axis(1)),
                variances: concatenate![Axis(0), pending, errors].insert_axis(Axis(1)),
            },
        })
    }
}
