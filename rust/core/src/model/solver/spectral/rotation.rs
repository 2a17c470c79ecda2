//! A term with a dense covariance, as independent effects along its eigenvectors.
//!
//! With `ZᵀZ = N` and `N^½ K N^½ = U D Uᵀ`, the effects are `b = T v` for `T = K N^½ U D^(-½)`.
//! Then `v` is independent and `(ZT)ᵀZT = D`, so each evaluation of the likelihood is linear.

use ndarray::{Array2, ArrayView2, Axis};

use crate::Result;
use crate::linalg::{matmul, stoppable_eigen};
use crate::model::{RandomEffects, Term};
use crate::runtime::{Control, memory};

/// An eigenvalue below this share of the largest is rounding.
const NEGLIGIBLE: f64 = 1e-12;

#[derive(Debug)]
pub(crate) struct Rotation {
    /// One row for each entry of `v`, with the cross-products `D`.
    pub effects: RandomEffects,
    /// `T`.
    pub basis: Array2<f64>,
}

impl Rotation {
    /// `term` has one effect a level.
    pub fn new(term: &Term, covariance: ArrayView2<'_, f64>, control: &Control) -> Result<Self> {
        let mut counts = vec![0.0; term.levels];
        term.codes.iter().zip(&term.values).for_each(|(&code, x)| counts[code as usize] += x * x);
        let (seen, unseen): (Vec<_>, Vec<_>) = (0..term.levels).partition(|&i| counts[i] > 0.0);
        let roots: Vec<f64> = seen.iter().map(|&level| counts[level].sqrt()).collect();
        let weighted = |i: usize, j: usize| covariance[[i, seen[j]]] * roots[j];
        let shape = (seen.len(), seen.len());
        let among = Array2::from_shape_fn(shape, |(i, j)| roots[i] * weighted(seen[i], j));
        let eigen = stoppable_eigen(among.view(), control)?;
        let kept = eigen.values.iter().take_while(|&&d| d > NEGLIGIBLE * eigen.values[0]).count();
        let spreads = eigen.values.slice(ndarray::s![..kept]).mapv(f64::sqrt);
        let vectors = eigen.vectors.view().split_at(Axis(1), kept).0;
        let mut basis = memory::zeros((term.levels, kept));
        for ((&level, root), vector) in seen.iter().zip(&roots).zip(vectors.rows()) {
            basis.row_mut(level).assign(&(&vector * &spreads / *root));
        }
        let shape = (unseen.len(), seen.len());
        let beside = Array2::from_shape_fn(shape, |(i, j)| weighted(unseen[i], j));
        for (&level, row) in unseen.iter().zip(matmul(beside.view(), vectors).rows()) {
            basis.row_mut(level).assign(&(&row / &spreads));
        }
        let rotated =
            Term { values: spreads.to_vec(), ..Term::intercepts((0..kept as u32).collect()) };
        Ok(Self { effects: RandomEffects::new(kept, vec![rotated])?, basis })
    }
}
