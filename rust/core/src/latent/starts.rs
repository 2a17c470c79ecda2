//! Starting values. A factor whose traits form several clusters can settle on any of them.

use ndarray::{Array1, Array2, ArrayView2};

use crate::Result;
use crate::posterior::small::dot;
use crate::runtime::Control;

const MAX_ANCHORS: usize = 24;
const MAX_STEPS: usize = 150;
const LEAST_UNIQUENESS: f64 = 0.01;
/// Two solutions are the same when the cosine between their loadings passes this.
const SAME: f64 = 0.97;

/// One-factor EM from these loadings, and the deviance a row where it ends.
fn climb(correlations: &[f64], loadings: &mut [f64]) -> f64 {
    let p = loadings.len();
    let mut unique: Vec<f64> = loadings.iter().map(|l| 1.0 - l * l).collect();
    let (mut weights, mut pull, mut deviance) = (vec![0.0; p], vec![0.0; p], f64::INFINITY);
    for _ in 0..MAX_STEPS {
        (0..p).for_each(|j| weights[j] = loadings[j] / unique[j]);
        let precision = 1.0 + dot(&weights, loadings);
        (0..p).for_each(|j| pull[j] = dot(&weights, &correlations[j * p..]) / precision);
        let explained = dot(&weights, &pull);
        let own: f64 = unique.iter().map(|u| u.ln() + 1.0 / u).sum();
        let before = std::mem::replace(&mut deviance, own + precision.ln() - explained);
        if (before - deviance).abs() < 1e-5 {
            break;
        }
        // Letting the factor's variance move, then rescaling, speeds EM up manyfold.
        let deviation = ((1.0 + explained.max(0.0)) / precision).sqrt();
        for j in 0..p {
            loadings[j] = (pull[j] / deviation).clamp(-1.0, 1.0);
            unique[j] = (1.0 - loadings[j] * loadings[j]).max(LEAST_UNIQUENESS);
        }
    }
    deviance
}

/// The distinct local optima of one factor's standardised loadings, one a row, the best first.
///
/// # Errors
/// Cancellation.
pub fn one_factor_optima(
    correlations: ArrayView2<'_, f64>,
    control: &Control,
) -> Result<Array2<f64>> {
    let p = correlations.nrows();
    let flat: Vec<f64> = correlations.iter().copied().collect();
    let mut found: Vec<(f64, Array1<f64>)> = Vec::new();
    for anchor in correlations.outer_iter().step_by(p.div_ceil(MAX_ANCHORS).max(1)) {
        control.check()?;
        let mut loadings: Vec<f64> = anchor.iter().map(|r| 0.9 * r).collect();
        found.push((climb(&flat, &mut loadings), loadings.into()));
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
