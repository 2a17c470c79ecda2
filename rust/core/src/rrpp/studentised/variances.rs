//! The variance of each row's error, from residuals that mix all rows' errors.
//!
//! With `M = I - P` and independent rows of variances `v`, the squared residuals have the
//! expectation `(M∘M) v`. Solving that for `v` is unbiased (Hartley, Rao and Kiefer 1969), where
//! dividing by `1 - leverage` is so only for equal variances. Many variables magnify such a bias.

use ndarray::parallel::prelude::*;
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, s};

use crate::linalg::matmul;
use crate::runtime::Control;
use crate::{Error, Result};

/// A row is fitted exactly when no more than this share of its error reaches its residual.
pub(crate) const FITTED_EXACTLY: f64 = 1e-8;
pub(super) const ROWS_AT_ONCE: usize = 2048;
/// Holds a variance that the residuals do not determine, as in a group of two, at its start.
const RIDGE: f64 = 1e-3;
const TOLERANCE: f64 = 1e-5;
const MAX_ITERATIONS: usize = 60;

/// An orthogonal projection: on the means of `levels`, plus or minus those on some unit vectors.
#[derive(Debug, Clone, Copy)]
pub struct Projection<'a> {
    /// One vector a row.
    pub vectors: ArrayView2<'a, f64>,
    /// For each vector, 1 or -1.
    pub signs: ArrayView1<'a, f64>,
    /// Each specimen's level, numbered from 0.
    pub levels: Option<ArrayView1<'a, u32>>,
    /// In a weighted fit, the roots of the weights.
    pub roots: Option<ArrayView1<'a, f64>>,
}

/// `vectors diag(weights) vectorsᵀ`.
pub(super) fn weighted_gram(vectors: ArrayView2<'_, f64>, weights: &Array1<f64>) -> Array2<f64> {
    let blocks = vectors.axis_chunks_iter(Axis(1), ROWS_AT_ONCE).into_par_iter();
    let parts: Vec<Array2<f64>> = blocks
        .zip(weights.axis_chunks_iter(Axis(0), ROWS_AT_ONCE))
        .map(|(block, weights)| matmul((&block * &weights).view(), block.t()))
        .collect();
    parts.iter().fold(Array2::zeros((vectors.nrows(), vectors.nrows())), |sum, part| sum + part)
}

/// `qᵀ middle q` for each column `q` of `vectors`.
pub(super) fn quadratic_forms(vectors: ArrayView2<'_, f64>, middle: &Array2<f64>) -> Array1<f64> {
    let mut forms = Array1::zeros(vectors.ncols());
    let blocks = vectors.axis_chunks_iter(Axis(1), ROWS_AT_ONCE).into_par_iter();
    blocks.zip(forms.axis_chunks_iter_mut(Axis(0), ROWS_AT_ONCE)).for_each(|(block, mut forms)| {
        forms.assign(&column_products(matmul(middle.view(), block).view(), block));
    });
    forms
}

/// The inner product of each column of `a` with the same one of `b`.
pub(super) fn column_products(a: ArrayView2<'_, f64>, b: ArrayView2<'_, f64>) -> Array1<f64> {
    let mut sums = Array1::zeros(a.ncols());
    for (a, b) in a.outer_iter().zip(b.outer_iter()) {
        ndarray::azip!((sum in &mut sums, &a in a, &b in b) *sum += a * b);
    }
    sums
}

/// The sum of each level, given to each of its rows.
fn level_sums(levels: ArrayView1<'_, u32>, values: ArrayView1<'_, f64>) -> Array1<f64> {
    let mut sums = vec![0.0; levels.len()];
    levels.iter().zip(values).for_each(|(&level, value)| sums[level as usize] += value);
    levels.mapv(|level| sums[level as usize])
}

impl Projection<'_> {
    /// Each row's entry in the unit vector of its level.
    fn level_units(&self) -> Option<Array1<f64>> {
        let levels = self.levels?;
        let roots = self.roots.map_or_else(|| Array1::ones(levels.len()), |x| x.to_owned());
        Some(&roots / level_sums(levels, roots.pow2().view()).sqrt())
    }

    fn leverage(&self, units: Option<&Array1<f64>>) -> Array1<f64> {
        let mut leverage = units.map_or_else(|| Array1::zeros(self.vectors.ncols()), |x| x.pow2());
        for (vector, &sign) in self.vectors.outer_iter().zip(self.signs) {
            leverage.zip_mut_with(&vector, |leverage, x| *leverage += sign * x * x);
        }
        leverage
    }

    /// `(P∘P) values`.
    fn squared_times(&self, values: &Array1<f64>, units: Option<&Array1<f64>>) -> Array1<f64> {
        let middle = weighted_gram(self.vectors, values) * self.signs;
        let middle = middle * self.signs.slice(s![.., ndarray::NewAxis]);
        let mut product = quadratic_forms(self.vectors, &middle);
        if let (Some(levels), Some(units)) = (self.levels, units) {
            for (vector, sign) in
                (self.vectors.outer_iter().zip(2.0 * &self.signs)).chain([(units.view(), 1.0)])
            {
                let both = &vector * units;
                product.scaled_add(sign, &(level_sums(levels, (values * &both).view()) * both));
            }
        }
        product
    }
}

/// Each row's variance, from the squared lengths of the residuals that `projection` leaves.
///
/// No estimate falls below `floor` times the one that is corrected for leverage alone. A row that
/// is fitted exactly gets the pooled variance.
///
/// # Errors
/// Inputs that differ in their rows, or cancellation.
pub fn row_variances(
    projection: Projection<'_>,
    squares: ArrayView1<'_, f64>,
    floor: f64,
    control: &Control,
) -> Result<Array1<f64>> {
    let n = squares.len();
    let fits = |levels: ArrayView1<'_, u32>| {
        levels.len() == n && levels.iter().all(|&level| (level as usize) < n)
    };
    if projection.vectors.dim() != (projection.signs.len(), n)
        || !projection.levels.is_none_or(fits)
        || projection.roots.is_some_and(|roots| roots.len() != n)
    {
        return Err(Error::Input("the residuals and their design differ in their rows".into()));
    }
    let units = projection.level_units();
    let kept = 1.0 - projection.leverage(units.as_ref());
    let pooled = squares.sum() / kept.sum();
    if !pooled.is_normal() {
        return Ok(Array1::ones(n));
    }
    // In units of the pooled variance, so that squares of squares cannot overflow.
    let squares = &squares / pooled;
    let inverse = kept.mapv(|kept| if kept > FITTED_EXACTLY { kept.recip() } else { 0.0 });
    let start = &squares * &inverse + inverse.mapv(|x| f64::from(x == 0.0));
    let expected =
        |v: &Array1<f64>| projection.squared_times(v, units.as_ref()) + (2.0 * &kept - 1.0) * v;

    // Conjugate gradients, preconditioned by the diagonal.
    let (mut variances, preconditioner) = (start.clone(), inverse.pow2());
    let mut residual = squares - expected(&start);
    let mut direction = &residual * &preconditioner;
    let mut error = residual.dot(&direction);
    for _ in 0..MAX_ITERATIONS {
        if error <= TOLERANCE.powi(2) * n as f64 {
            break;
        }
        control.check()?;
        let image = expected(&direction) + RIDGE * kept.pow2() * &direction;
        let step = error / image.dot(&direction);
        variances.scaled_add(step, &direction);
        residual.scaled_add(-step, &image);
        let descent = &residual * &preconditioner;
        let before = std::mem::replace(&mut error, residual.dot(&descent));
        direction = descent + error / before * direction;
    }
    variances.zip_mut_with(&start, |v, start| *v = pooled * v.max(floor * start));
    Ok(variances)
}
