//! The fixed effects by least squares, one trait at a time.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis};

use crate::linalg::{Basis, matmul, orthonormalize, pivot_columns, qr, solve_lower};
use crate::{Error, Result};

/// A column is aliased if the earlier ones leave less than this share of its length.
const ALIASED: f64 = 1e-9;

/// `a = Q R`, for a tall `a` of full rank.
pub(super) struct Orthonormal {
    pub q: Array2<f64>,
    /// `R⁻¹`.
    pub inverse: Array2<f64>,
    /// `ln |det R|`.
    pub ln_volume: f64,
}

impl Orthonormal {
    pub fn of(a: ArrayView2<'_, f64>) -> Self {
        if a.is_empty() {
            return Self { q: a.to_owned(), inverse: Array2::zeros((0, 0)), ln_volume: 0.0 };
        }
        let (q, r) = qr(a, false);
        let inverse = solve_lower(r.t(), Array2::eye(r.nrows()).view()).reversed_axes();
        Self { q, inverse, ln_volume: r.diag().iter().map(|x| x.abs().ln()).sum() }
    }
}

fn lengths(design: ArrayView2<'_, f64>) -> Array1<f64> {
    design.map_axis(Axis(0), |column| column.dot(&column).sqrt())
}

/// Of the columns, without those that the earlier ones determine.
pub(super) fn column_basis(design: ArrayView2<'_, f64>) -> Basis {
    let lengths = lengths(design);
    orthonormalize(design.t(), |column| ALIASED * lengths[column])
}

pub(super) struct LeastSquares {
    pub coefficients: Array1<f64>,
    pub estimable: Vec<bool>,
    /// Zero where the trait is missing.
    pub residuals: Array1<f64>,
    /// Their standard deviation.
    pub spread: f64,
    /// Missing cells that count as recorded, one for each aliased column. That column's effect
    /// absorbs whatever they hold, and in turn they make the other unknowns identifiable.
    pub pinned: Vec<usize>,
    /// What the units and the pinned cells add to the restricted log-likelihood.
    pub loglik_offset: f64,
}

impl LeastSquares {
    pub fn of(
        design: ArrayView2<'_, f64>,
        values: ArrayView1<'_, f64>,
        name: &str,
    ) -> Result<Self> {
        let (seen, missing): (Vec<_>, Vec<_>) =
            (0..values.len()).partition(|&i| !values[i].is_nan());
        let (x, y) = (design.select(Axis(0), &seen), values.select(Axis(0), &seen));
        let Basis { vectors, kept } = column_basis(x.view());
        if y.len() < kept.len() + 2 {
            return Err(Error::Input(format!(
                "'{name}' has {} records, too few for {} fixed effects and two variances; drop the \
                 trait, or simplify the formula",
                y.len(),
                design.ncols()
            )));
        }
        let along = vectors.dot(&y);
        let left = &y - &along.dot(&vectors);
        let largest = |x: &Array1<f64>| x.fold(0.0, |most: f64, x| most.max(x.abs()));
        if largest(&left) <= 1e-12 * largest(&y) {
            let is_constant = largest(&(&y - y[0])) <= 1e-12 * y[0].abs();
            let cause = if is_constant { "constant" } else { "fitted exactly by the formula" };
            return Err(Error::Input(format!("the trait '{name}' is {cause}; drop it")));
        }
        let freedom = (y.len() - kept.len()) as f64;
        let spread = (left.dot(&left) / freedom).sqrt();
        let mut residuals = Array1::zeros(values.len());
        seen.iter().zip(left).for_each(|(&i, x)| residuals[i] = x);

        let (triangle, size) = (matmul(vectors.view(), x.view()), design.ncols());
        let inverse =
            solve_lower(triangle.select(Axis(1), &kept).t(), Array2::eye(kept.len()).view());
        let mut solver = Array2::zeros((size, kept.len()));
        kept.iter().zip(inverse.columns()).for_each(|(&j, row)| solver.row_mut(j).assign(&row));
        let mut fit = Self {
            coefficients: solver.dot(&along),
            estimable: vec![true; size],
            residuals,
            spread,
            pinned: Vec::new(),
            loglik_offset: -freedom * spread.ln(),
        };
        let aliased: Vec<_> = (0..size).filter(|j| !kept.contains(j)).collect();
        if !aliased.is_empty() {
            let null = (Array2::<f64>::eye(size) - solver.dot(&triangle)).select(Axis(1), &aliased);
            let lengths = lengths(design);
            for ((j, k), weight) in null.indexed_iter() {
                fit.estimable[j] &= weight.abs() * lengths[j] < 1e-7 * lengths[aliased[k]];
            }
            let reach = design.select(Axis(0), &missing).dot(&null);
            let pivots = &pivot_columns(reach.t())[..aliased.len()];
            fit.loglik_offset += Orthonormal::of(reach.select(Axis(0), pivots).view()).ln_volume;
            fit.pinned = pivots.iter().map(|&i| missing[i]).collect();
        }
        Ok(fit)
    }
}
