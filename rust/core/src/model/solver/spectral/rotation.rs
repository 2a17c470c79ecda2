//! A term with a dense covariance, as independent effects along its eigenvectors.
//!
//! With `ZᵀZ = N` and `N^½ K N^½ = U D Uᵀ`, the effects are `b = T v` for `T = K N^½ U D^(-½)`.
//! Then `v` is independent and `(ZT)ᵀZT = D`, so each evaluation of the likelihood is linear.
//!
//! If `N = k I`, independent effects of the same levels, such as permanent ones, are `U w`. Then
//! each entry of `w` meets just its own entry of `v`.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, Axis, s};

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
    /// For each term, `T` or `U`, and where the model's own effects lie.
    bases: Vec<(Array2<f64>, Range<usize>)>,
}

/// The diagonal of `ZᵀZ`.
fn counts(term: &Term) -> Vec<f64> {
    let mut counts = vec![0.0; term.levels];
    term.codes.iter().zip(&term.values).for_each(|(&code, x)| counts[code as usize] += x * x);
    counts
}

/// The level of `twin` for each of `term`, if it has the same columns and those weigh alike.
fn twin_levels(term: &Term, twin: &Term) -> Option<Vec<usize>> {
    let (mut levels, own) = (vec![usize::MAX; term.levels], counts(twin));
    for (&code, &other) in term.codes.iter().zip(&twin.codes) {
        let level = &mut levels[code as usize];
        if *level != usize::MAX && *level != other as usize {
            return None;
        }
        *level = other as usize;
    }
    let seen = levels.iter().filter(|&&level| level != usize::MAX).count();
    let is_even = own.iter().all(|count| (count - own[0]).abs() < NEGLIGIBLE * own[0]);
    (is_even && seen == twin.levels && twin.structure.is_none() && twin.values == term.values)
        .then_some(levels)
}

impl Rotation {
    /// `None` unless there is one dense term with one effect a level, and at most such a twin.
    pub fn new(model: &RandomEffects, control: &Control) -> Result<Option<Self>> {
        let terms = model.terms();
        let dense = terms.iter().enumerate().find_map(|(g, term)| Some((g, term.dense()?)));
        let Some((g, covariance)) = dense.filter(|&(g, _)| terms[g].width() == 1) else {
            return Ok(None);
        };
        let term = &terms[g];
        let twin = if terms.len() == 2 { twin_levels(term, &terms[1 - g]) } else { None };
        if terms.len() > 1 && twin.is_none() {
            return Ok(None);
        }
        let counts = counts(term);
        let (seen, unseen): (Vec<_>, Vec<_>) = (0..term.levels).partition(|&i| counts[i] > 0.0);
        let roots: Vec<f64> = seen.iter().map(|&level| counts[level].sqrt()).collect();
        let weighted = |i: usize, j: usize| covariance[[i, seen[j]]] * roots[j];
        let shape = (seen.len(), seen.len());
        let among = Array2::from_shape_fn(shape, |(i, j)| roots[i] * weighted(seen[i], j));
        let eigen = stoppable_eigen(among.view(), control)?;
        let kept = eigen.values.iter().take_while(|&&d| d > NEGLIGIBLE * eigen.values[0]).count();
        let spreads = eigen.values.slice(s![..kept]).mapv(f64::sqrt);
        let vectors = eigen.vectors.view().split_at(Axis(1), kept).0;
        let rows = if twin.is_some() { seen.len() } else { kept };
        let mut basis = memory::zeros((term.levels, rows));
        for ((&level, root), vector) in seen.iter().zip(&roots).zip(vectors.rows()) {
            basis.slice_mut(s![level, ..kept]).assign(&(&vector * &spreads / *root));
        }
        let shape = (unseen.len(), seen.len());
        let beside = Array2::from_shape_fn(shape, |(i, j)| weighted(unseen[i], j));
        for (&level, row) in unseen.iter().zip(matmul(beside.view(), vectors).rows()) {
            basis.slice_mut(s![level, ..kept]).assign(&(&row / &spreads));
        }
        let diagonal = |mut values: Vec<f64>| {
            values.resize(rows, 0.0);
            Term { values, ..Term::intercepts((0..rows as u32).collect()) }
        };
        let (mut rotated, mut bases) =
            (vec![diagonal(spreads.to_vec())], vec![(basis, model.range(g))]);
        if let Some(levels) = twin {
            let mut basis = memory::zeros((rows, rows));
            for (&level, vector) in seen.iter().zip(eigen.vectors.rows()) {
                basis.row_mut(levels[level]).assign(&vector);
            }
            rotated.insert(1 - g, diagonal(roots));
            bases.insert(1 - g, (basis, model.range(1 - g)));
        }
        Ok(Some(Self { effects: RandomEffects::new(rows, rotated)?, bases }))
    }

    /// Products with the rotated design, from those with the model's own, one set a row.
    pub fn products(&self, own: ArrayView2<'_, f64>) -> Array2<f64> {
        let mut out = memory::zeros((own.nrows(), self.effects.size()));
        for (g, (basis, range)) in self.bases.iter().enumerate() {
            let block = matmul(own.slice(s![.., range.clone()]), basis.view());
            out.slice_mut(s![.., self.effects.range(g)]).assign(&block);
        }
        out
    }

    /// The model's own effects, from rotated ones, one set a row.
    pub fn own_effects(&self, rotated: ArrayView2<'_, f64>) -> Array2<f64> {
        let size = self.bases.iter().map(|(_, range)| range.len()).sum();
        let mut out = memory::zeros((rotated.nrows(), size));
        for (g, (basis, range)) in self.bases.iter().enumerate() {
            let block = matmul(rotated.slice(s![.., self.effects.range(g)]), basis.t());
            out.slice_mut(s![.., range.clone()]).assign(&block);
        }
        out
    }
}
