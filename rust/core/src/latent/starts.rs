//! Starting values, by EM: its steps are far cheaper than Newton's, and find an optimum's basin.

use ndarray::{Array1, Array2, ArrayView2, Axis};

use crate::Result;
use crate::linalg::dot;
use crate::linalg::product_into;
use crate::linalg::small::{self, add_scaled};
use crate::runtime::Control;

const MAX_ANCHORS: usize = 24;
/// Two solutions are the same when the cosine between their loadings passes this.
const SAME: f64 = 0.97;

/// When EM stops, and how small it lets a uniqueness become.
pub(super) struct Climb {
    pub steps: usize,
    pub tolerance: f64,
    pub least_uniqueness: f64,
}

fn values(a: &mut Array2<f64>) -> &mut [f64] {
    a.as_slice_mut().expect("row-major")
}

/// Replace the rows of `b`, each `width` long, by those of `L⁻¹ b`.
fn solve_rows(lower: &[f64], b: &mut [f64], width: usize) {
    let size = b.len() / width;
    for k in 0..size {
        let (earlier, rest) = b.split_at_mut(k * width);
        for (other, weight) in earlier.chunks_exact(width).zip(&lower[k * size..]) {
            add_scaled(&mut rest[..width], -weight, other);
        }
        rest[..width].iter_mut().for_each(|x| *x /= lower[k * size + k]);
    }
}

/// The Cholesky factor of `I + a bᵀ`, whose rows are `width` long; false if there is none.
fn factorise(a: &[f64], b: &[f64], width: usize, lower: &mut [f64]) -> bool {
    let size = a.len() / width;
    for (k, a) in a.chunks_exact(width).enumerate() {
        (0..=k).for_each(|l| lower[k * size + l] = f64::from(k == l) + dot(a, &b[l * width..]));
    }
    small::cholesky(lower, size).is_ok()
}

impl Climb {
    /// Improve `loadings`, which are row-major with one row a factor, and the uniquenesses. Gives
    /// the deviance a row.
    pub fn run(
        &self,
        correlations: ArrayView2<'_, f64>,
        loadings: &mut Array2<f64>,
        unique: &mut [f64],
        control: &Control,
    ) -> Result<f64> {
        let (q, p) = loadings.dim();
        let (mut weights, mut pull) = (loadings.clone(), loadings.clone());
        let (loadings, mut lower, mut deviance) = (values(loadings), vec![0.0; q * q], f64::MAX);
        for _ in 0..self.steps {
            control.check()?;
            for (out, own) in values(&mut weights).chunks_exact_mut(p).zip(loadings.chunks(p)) {
                out.iter_mut().zip(own).zip(&*unique).for_each(|((out, l), u)| *out = l / u);
            }
            // The scores' weights, for scores whose errors have unit variance.
            if !factorise(values(&mut weights), loadings, p, &mut lower) {
                break;
            }
            solve_rows(&lower, values(&mut weights), p);
            product_into(pull.view_mut(), weights.view(), correlations);
            let (weights, pull) = (values(&mut weights), values(&mut pull));
            let own: f64 = unique.iter().map(|u| u.ln() + 1.0 / u).sum();
            let now = own + small::log_determinant(&lower, q) - dot(weights, pull);
            // Letting the factors' covariance move, then rescaling, speeds EM up manyfold.
            if (std::mem::replace(&mut deviance, now) - now).abs() <= self.tolerance
                || !factorise(weights, pull, p, &mut lower)
            {
                break;
            }
            solve_rows(&lower, pull, p);
            unique.fill(1.0);
            for (own, pull) in loadings.chunks_exact_mut(p).zip(pull.chunks_exact(p)) {
                for ((loading, pull), unique) in own.iter_mut().zip(pull).zip(&mut *unique) {
                    *loading = pull.clamp(-1.0, 1.0);
                    *unique = (*unique - *loading * *loading).max(self.least_uniqueness);
                }
            }
        }
        Ok(deviance)
    }
}

/// The distinct local optima of one factor's standardised loadings, one a row, the best first. A
/// factor whose traits form several clusters can settle on any of them.
///
/// # Errors
/// Cancellation.
pub fn one_factor_optima(
    correlations: ArrayView2<'_, f64>,
    traits: &[usize],
    control: &Control,
) -> Result<Array2<f64>> {
    let p = traits.len();
    let block = Array2::from_shape_fn((p, p), |(i, j)| correlations[[traits[i], traits[j]]]);
    let climb = Climb { steps: 150, tolerance: 1e-5, least_uniqueness: 0.01 };
    let mut found: Vec<(f64, Array1<f64>)> = Vec::new();
    for anchor in block.axis_chunks_iter(Axis(0), 1).step_by(p.div_ceil(MAX_ANCHORS).max(1)) {
        let mut loadings = &anchor * 0.9;
        let mut unique: Vec<f64> = loadings.iter().map(|l| 1.0 - l * l).collect();
        let deviance = climb.run(block.view(), &mut loadings, &mut unique, control)?;
        found.push((deviance, loadings.remove_axis(Axis(0))));
    }
    found.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut optima = Array2::zeros((0, p));
    for (_, loadings) in found {
        let differs = |other: ndarray::ArrayView1<'_, f64>| {
            other.dot(&loadings).powi(2) < SAME * SAME * other.dot(&other) * loadings.dot(&loadings)
        };
        if optima.outer_iter().all(differs) {
            optima.push_row(loadings.view()).expect("one loading a trait");
        }
    }
    Ok(optima)
}
