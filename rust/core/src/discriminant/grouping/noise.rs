//! Classes that differ in variance, as seen across all features.

use crate::Result;
use crate::runtime::Control;

const MAX_ITERATIONS: usize = 50;
/// Ratios are found to this relative error, far below their sampling error.
const TOLERANCE: f64 = 1e-3;
/// No class is taken to be quieter than this, so that one of tied values keeps a finite weight.
const LEAST_RATIO: f64 = 1e-2;

/// Feature j has the variance `σⱼ² = Σₖ (Sⱼₖ / ratiosₖ) / (n − K)`, where S are the classes' sums
/// of squares. The mean of class k is weighted as if it had `sharedₖ σⱼ² + ownₖ Sⱼₖ`.
#[derive(Debug, Clone)]
pub struct Noise {
    pub ratios: Vec<f64>,
    pub shared: Vec<f64>,
    pub own: Vec<f64>,
}

/// The classes' variance ratios by maximum likelihood, with a scale for each feature.
#[derive(Debug, Clone)]
pub struct VarianceRatios {
    /// Their mean, weighted by degrees of freedom, is one. A class of one row has one.
    pub ratios: Vec<f64>,
    /// Over the features, the variance of each class's share of `Σₖ Sⱼₖ / ratiosₖ`.
    pub share_variances: Vec<f64>,
    /// The number of features that vary within classes.
    pub features: usize,
}

/// `squares` has one row a feature, and one column a class of `counts` rows.
///
/// At the maximum, each class's mean share is its share of the degrees of freedom.
///
/// # Errors
/// Cancellation.
pub fn variance_ratios(
    squares: &[f64],
    counts: &[f64],
    control: &Control,
) -> Result<VarianceRatios> {
    let k = counts.len();
    let df = counts.iter().sum::<f64>() - k as f64;
    let expected: Vec<f64> = counts.iter().map(|count| (count - 1.0) / df).collect();
    let mut found =
        VarianceRatios { ratios: vec![1.0; k], share_variances: vec![0.0; k], features: 0 };
    for _ in 0..MAX_ITERATIONS {
        control.check()?;
        let precisions: Vec<f64> = found.ratios.iter().map(|ratio| 1.0 / ratio).collect();
        let mut sums = vec![[0.0; 2]; k];
        found.features = 0;
        for row in squares.chunks_exact(k) {
            let total: f64 = row.iter().zip(&precisions).map(|(s, precision)| s * precision).sum();
            if total > super::search::TIED * df {
                found.features += 1;
                let inverse = 1.0 / total;
                for ((sums, s), precision) in sums.iter_mut().zip(row).zip(&precisions) {
                    let share = s * precision * inverse;
                    *sums = [sums[0] + share, sums[1] + share * share];
                }
            }
        }
        if found.features == 0 {
            break;
        }
        let mut next = found.ratios.clone();
        for class in (0..k).filter(|&class| expected[class] > 0.0) {
            let [mean, square] = sums[class].map(|sum| sum / found.features as f64);
            found.share_variances[class] = square - mean * mean;
            next[class] *= mean / expected[class];
        }
        let mean: f64 = next.iter().zip(&expected).map(|(ratio, share)| ratio * share).sum();
        let mut moved = 0.0_f64;
        for class in (0..k).filter(|&class| expected[class] > 0.0) {
            let ratio = (next[class] / mean).max(LEAST_RATIO);
            moved = moved.max((ratio / found.ratios[class] - 1.0).abs());
            found.ratios[class] = ratio;
        }
        if moved < TOLERANCE {
            break;
        }
    }
    Ok(found)
}
