//! Where a search starts for factor-analytic terms, whose likelihood can have several peaks.

use ndarray::{Array2, ArrayView2, Axis, s};

use super::RandomEffects;
use crate::Result;
use crate::linalg::{matmul, qr, symmetric_eigen};

/// A principal component with this share of the last factor's variance could take its place.
const RIVAL: f64 = 0.5;
const MOST_STARTS: usize = 4;

impl RandomEffects {
    pub(crate) fn has_factors(&self) -> bool {
        self.terms().iter().any(|term| !term.loads.is_empty())
    }

    pub(crate) fn without_loadings(&self, theta: &[f64]) -> Vec<f64> {
        let mut theta = theta.to_vec();
        for (x, &(g, _, j)) in theta.iter_mut().zip(&self.free) {
            *x *= f64::from(j >= self.terms()[g].loads.len());
        }
        theta
    }

    /// `theta` with the loadings from the principal components of `predicted`, the effects without
    /// them; and again with each rival of the last component.
    pub(crate) fn principal_starts(
        &self,
        theta: &[f64],
        predicted: &[f64],
    ) -> Result<Vec<Vec<f64>>> {
        let (mut lambdas, mut count) = (vec![self.lambda(theta); MOST_STARTS], 1);
        for (g, term) in self.terms().iter().enumerate() {
            let all =
                ArrayView2::from_shape((term.levels, term.width()), &predicted[self.range(g)]);
            let (all, mut first) = (all.expect("one row a level"), 0);
            for loads in term.loads.chunk_by(|a, b| a.end == b.end) {
                let (effects, rank) = (loads[0].clone(), loads.len());
                let own = all.slice(s![.., effects.clone()]);
                let products = matmul(own.t(), own);
                let spreads = products.diag().mapv(|x| x.sqrt().max(1e-150)).insert_axis(Axis(1));
                let eigen = symmetric_eigen((products / &spreads / spreads.t()).view())?;
                let sizes =
                    (&spreads * (spreads.len() as f64 / spreads.sum())).mapv(|x| x.max(0.2));
                let loadings = eigen.vectors * eigen.values.mapv(|x| (0.7 * x.max(0.01)).sqrt());
                let least = RIVAL * eigen.values[rank - 1];
                let rivals = eigen.values.iter().skip(rank).filter(|&&x| x > least).count();
                count = count.max(MOST_STARTS.min(1 + rivals));
                for (k, lambda) in lambdas.iter_mut().enumerate() {
                    let chosen: Vec<_> = (0..rank - 1).chain([rank - 1 + k.min(rivals)]).collect();
                    let chosen: Array2<f64> = loadings.select(Axis(1), &chosen);
                    let lower = qr(chosen.t(), false).1.reversed_axes();
                    for (i, (effect, row)) in effects.clone().zip(lower.rows()).enumerate() {
                        let (at, size) = (|j| self.place((g, effect, j)), sizes[[i, 0]]);
                        lambda.0[at(effect)] = size * (1.0 - row.dot(&row)).max(0.1).sqrt();
                        (first..).zip(row).for_each(|(j, x)| lambda.0[at(j)] = size * x);
                    }
                }
                first += rank;
            }
        }
        let whole = |entries: &[f64]| [&self.entries(entries), &theta[self.free.len()..]].concat();
        Ok(lambdas[..count].iter().map(|lambda| whole(&lambda.0)).collect())
    }
}
