//! The step of the Gaussian columns: the exact maximum in means and loadings, then in the variance.

use ndarray::{Array1, Array2, ArrayView2, ArrayViewMut2, Axis, s};
use rayon::prelude::*;

use super::columns::{DISPERSION_LIMIT, RIDGE, Regression};
use super::squares::{row_major, rows_of, solve_each, unpack};
use crate::Result;
use crate::discriminant::lanes::LANES;
use crate::linalg::small::add_scaled;
use crate::linalg::{add_product, matmul, symmetric_eigen};
use crate::runtime::{Control, vectorised};

/// What a column's missing cells change.
struct Gaps {
    weight: f64,
    /// To be added to its products with the design.
    restored: Array1<f64>,
    change: Array1<f64>,
}

impl Regression<'_> {
    /// The share of some rows in `moments`.
    fn moments_of(&self, rows: &[usize]) -> Array2<f64> {
        let (k, covariances) = (self.model.classes, &self.posterior.covariances);
        let [weighted, design] = [&self.weighted, &self.design].map(|x| rows_of(x, rows));
        let (mut moments, size) = (matmul(weighted.t(), design.view()), covariances.ncols());
        let (mut spread, all) = (vec![0.0; size], covariances.as_slice().expect("row-major"));
        vectorised(
            #[inline(always)]
            || {
                for &i in rows {
                    add_scaled(&mut spread, self.sample.weights[i], &all[i * size..]);
                }
            },
        );
        let spread = unpack(ndarray::aview1(&spread), self.model.dimensions());
        moments.slice_mut(s![k.., k..]).scaled_add(1.0, &spread);
        moments
    }

    /// For some columns with missing cells, each of which needs a system of its own.
    fn gaps(
        &self,
        columns: &[usize],
        table: ArrayView2<'_, f64>,
        targets: &Array2<f64>,
    ) -> Vec<Gaps> {
        let (k, free, last) = (self.model.classes, self.model.free(), table.ncols() - 1);
        let precisions = self.pulls(0, table.row(0)).1;
        let system = |&j: &usize| {
            let absent = self.moments_of(&self.survey.missing[j]);
            let restored = matmul(table.slice(s![j..=j, k..last]), absent.slice(s![k.., ..]));
            let (restored, weight) =
                (restored.remove_axis(Axis(0)), absent.diag().iter().take(k).sum());
            let mut own = row_major((&self.moments - &absent).slice(s![..free, ..free]));
            let variance = (-table[[j, last]]).exp();
            own.diag_mut().zip_mut_with(&precisions, |x, p| *x += p * variance + RIDGE);
            ((own, &targets.row(j) + &restored.slice(s![..free])), (weight, restored))
        };
        let (systems, rest): (Vec<_>, Vec<_>) = columns.iter().map(system).unzip();
        let solved = solve_each(&systems).into_iter().zip(rest);
        solved.map(|(change, (weight, restored))| Gaps { weight, restored, change }).collect()
    }

    /// Complete columns differ only in how much the prior counts, so one basis serves them all.
    fn complete_changes(
        &self,
        table: ArrayView2<'_, f64>,
        targets: &Array2<f64>,
    ) -> Result<Array2<f64>> {
        let (free, last) = (self.model.free(), table.ncols() - 1);
        let precisions = self.pulls(0, table.row(0)).1;
        let shrunk = precisions.iter().all(|&x| x > 0.0);
        let roots = precisions.mapv(|x| if shrunk { (precisions[0] / x).sqrt() } else { 1.0 });
        let roots = roots.insert_axis(Axis(1));
        let balanced = &self.moments.slice(s![..free, ..free]) * &roots * roots.t();
        let eigen = symmetric_eigen(balanced.view())?;
        let basis = eigen.vectors * roots;
        let mut along = matmul(targets.view(), basis.view());
        for (mut along, row) in along.outer_iter_mut().zip(table.outer_iter()) {
            let ridge = precisions[0] * (-row[last]).exp() + RIDGE;
            along.zip_mut_with(&eigen.values, |x, value| *x /= value.max(0.0) + ridge);
        }
        Ok(matmul(along.view(), basis.t()))
    }

    pub(super) fn gaussian(
        &self,
        mut table: ArrayViewMut2<'_, f64>,
        mut gradient: ArrayViewMut2<'_, f64>,
        control: &Control,
    ) -> Result<()> {
        if table.is_empty() {
            return Ok(());
        }
        let (k, free, last) = (self.model.classes, self.model.free(), table.ncols() - 1);
        let (count, residuals) = (table.nrows(), self.posterior.residuals.view());
        let products = matmul(residuals.t(), self.weighted.view());
        let mut squares = Array1::zeros(count);
        for (row, weight) in residuals.outer_iter().zip(self.sample.weights) {
            squares.zip_mut_with(&row, |sum: &mut f64, x| *sum += weight * x * x);
        }
        // `scores` holds the products of the design with the residuals from the whole predictor.
        let mut scores = products.clone();
        let loadings = table.slice(s![.., k..last]);
        add_product(scores.view_mut(), -1.0, loadings, self.moments.slice(s![k.., ..]));
        let mut targets = scores.slice(s![.., ..free]).to_owned();
        for (j, (mut target, row)) in targets.outer_iter_mut().zip(table.outer_iter()).enumerate() {
            target.scaled_add((-row[last]).exp(), &self.pulls(j, row).0);
        }
        let holed: Vec<usize> =
            (0..count).filter(|&j| !self.survey.missing[j].is_empty()).collect();
        let mut changes = match holed.len() < count {
            true => self.complete_changes(table.view(), &targets)?,
            false => Array2::zeros(targets.dim()),
        };
        let gaps = |columns| control.check().map(|()| self.gaps(columns, table.view(), &targets));
        let gaps = holed.par_chunks(LANES).map(gaps).collect::<Result<Vec<_>>>()?;
        let mut rows = vec![self.sample.weights.iter().sum::<f64>(); count];
        for (&j, gaps) in holed.iter().zip(gaps.iter().flatten()) {
            rows[j] -= gaps.weight;
            scores.row_mut(j).scaled_add(1.0, &gaps.restored);
            targets.row_mut(j).scaled_add(1.0, &gaps.restored.slice(s![..free]));
            changes.row_mut(j).assign(&gaps.change);
        }
        let (precisions, pull) = (self.pulls(0, table.row(0)).1, self.priors.dispersion_rows);
        for (j, mut row) in table.outer_iter_mut().enumerate() {
            let (score, target, change) = (scores.row(j), targets.row(j), changes.row(j));
            let variance = (-row[last]).exp();
            let explained = |slot: usize| row[slot] * (products[[j, slot]] + score[slot]);
            let before = squares[j] - (k..last).map(explained).sum::<f64>();
            let gain = |slot: usize| {
                let held = (precisions[slot] * variance + RIDGE) * change[slot];
                change[slot] * (2.0 * score[slot] - target[slot] + held)
            };
            let after = before - (0..free).map(gain).sum::<f64>();
            gradient[[j, last]] = 0.5 * (rows[j] - before / variance)
                + self.priors.dispersion(self.model, j, row[last])[1];
            for slot in 0..free {
                gradient[[j, slot]] = target[slot] / variance;
                row[slot] += change[slot];
            }
            let variance = (after.max(0.0) + pull * self.priors.dispersions[j]) / (rows[j] + pull);
            row[last] = (-variance.ln()).clamp(-DISPERSION_LIMIT, DISPERSION_LIMIT);
        }
        Ok(())
    }
}
