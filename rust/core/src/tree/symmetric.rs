//! The symmetric root `C^(−1/2)`, as a short sum of shifted inverses.
//!
//! `x^(−1/2) = (2/π) ∫ dt / (x + t²)`. With `t` a Jacobi elliptic function, the midpoint rule needs
//! a number of terms that grows only with the logarithm of the condition number (Hale, Higham and
//! Trefethen 2008). A shift lengthens the tips' branches, so each term is one sweep.

use std::f64::consts::PI;

use ndarray::{Array2, ArrayView2};

use super::covariance::{Covariance, inverse_weights, prune};
use crate::Result;
use crate::linalg::matmul;
use crate::runtime::Control;

const TOLERANCE: f64 = 1e-14;
/// Up to this many tips, a product with the dense root costs less than the sweeps do.
const DENSE_TIPS: usize = 1000;

/// Pairs `(shift, weight)` for which `Σ weight / (x + shift)` is `x^(−1/2)` from `low` to `high`.
fn terms(low: f64, high: f64) -> Vec<(f64, f64)> {
    let modulus = (low / high).sqrt().min(0.5);
    let count = (-TOLERANCE.ln() * (3.0 - 2.0 * modulus.ln()) / (2.0 * PI * PI)).ceil() + 1.0;

    let (mut arithmetic, mut geometric) = (1.0, modulus);
    while arithmetic - geometric > 1e-15 * arithmetic {
        (arithmetic, geometric) = ((arithmetic + geometric) / 2.0, (arithmetic * geometric).sqrt());
    }
    let step = PI / (arithmetic + geometric) / count;

    // Landen's descent squares the modulus each time, and at 0 the function sc is sinh.
    let descend = |k: &f64| Some((k / (1.0 + (1.0 - k * k).sqrt())).powi(2));
    let moduli: Vec<f64> = std::iter::successors(Some(modulus), descend).skip(1).take(6).collect();
    let shrinkage: f64 = moduli.iter().map(|k| 1.0 + k).product();
    let term = |j: usize| {
        let start = ((j as f64 + 0.5) * step / shrinkage).sinh();
        let sc = moduli.iter().rev().fold(start, |s, k| (1.0 + k) * s / (1.0 - k * s * s));
        let slope = sc.hypot(1.0) * (modulus * sc).hypot(1.0);
        (low * sc * sc, 2.0 / PI * low.sqrt() * slope * step)
    };
    (0..count as usize).map(term).collect()
}

impl Covariance {
    /// An interval that holds every eigenvalue.
    fn spectrum(&self) -> Result<(f64, f64)> {
        let least = |a: f64, b: &f64| a.min(*b);
        let row_sums = self.multiply(Array2::ones((self.rows(), 1)).view())?;
        let high = row_sums.fold(0.0, |a: f64, b| a.max(*b));

        // yᵀB⁻¹y is at most what it would be with each ancestor at the mean of its nearest child.
        let mut nearest = vec![f64::INFINITY; self.tree.nodes()];
        let mut precision = self.clades[0].variance.recip();
        for (node, parent) in self.tree.branches() {
            let variance = self.clades[node].variance;
            precision += 2.0 / nearest[parent].max(variance);
            nearest[parent] = nearest[parent].min(variance);
        }
        let shortest = self.tips.iter().map(|&tip| &self.tree.lengths[tip]).fold(high, least);
        let scale = self.scales.fold(f64::INFINITY, least);
        Ok((shortest.max(precision.recip()) * scale * scale, high))
    }

    /// `C^(−1/2) values`, with the symmetric root.
    ///
    /// # Errors
    /// `C` is singular, the number of rows is wrong, or cancellation.
    pub fn whiten_symmetric(
        &self,
        values: ArrayView2<'_, f64>,
        control: &Control,
    ) -> Result<Array2<f64>> {
        self.check_inverse(values)?;
        if self.rows() <= DENSE_TIPS && values.ncols() > 2 * self.rows() {
            let root = self.shifted_solves(Array2::eye(self.rows()).view(), control)?;
            return Ok(matmul(root.view(), values));
        }
        self.shifted_solves(values, control)
    }

    fn shifted_solves(
        &self,
        values: ArrayView2<'_, f64>,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let (low, high) = self.spectrum()?;
        let sweep = |&(shift, weight): &(f64, f64)| {
            let mut lengths = self.tree.lengths.clone();
            for (&tip, scale) in self.tips.iter().zip(&self.scales) {
                lengths[tip] += shift / (scale * scale);
            }
            inverse_weights(&prune(&self.tree, &lengths, |_| ()), weight, |x| x)
        };
        let terms = terms(low, high);
        let sweeps = || terms.iter().take_while(|_| control.check().is_ok()).map(sweep);
        let sum = self.route.sum_of_tips(sweeps, self.scaled(values, -1).view());
        control.check()?;
        Ok(self.scaled(sum, -1).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::terms;

    #[test]
    fn the_sum_is_the_inverse_root_across_the_interval() {
        for high in [1.0, 3.0, 1e3, 1e8, 1e16, 1e30] {
            let terms = terms(0.7, 0.7 * high);
            for x in (0..=200).map(|i| 0.7 * f64::powf(high, f64::from(i) / 200.0)) {
                let sum: f64 = terms.iter().map(|(shift, weight)| weight / (x + shift)).sum();
                assert!((sum * x.sqrt() - 1.0).abs() < 1e-11, "{high} {x} {sum}");
            }
        }
    }
}
