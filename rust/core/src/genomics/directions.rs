//! Means over all directions of selection, from the eigenvalues `λ` of a covariance matrix.
//!
//! A uniform direction is that of a standard normal `x`. A power of a quadratic form in `x` is an
//! integral of its exponential, whose expectation is a product over the eigenvalues.

use std::f64::consts::PI;

/// Of the trapezoid rule in `u`, for `t = exp(u − exp(−u))`.
const STEP: f64 = 0.4;
/// An eigenvalue below this share of the largest is zero.
const NEGLIGIBLE: f64 = 1e-12;

/// Nodes `t` from near zero to `end`, with their weights.
fn nodes(unit: f64, end: f64) -> Vec<(f64, f64)> {
    let node = |k: i32| {
        let u = f64::from(k) * STEP;
        let t = unit * (u - (-u).exp()).exp();
        (t, t * STEP * (1.0 + (-u).exp()))
    };
    (-8..).map(node).take_while(|&(t, _)| t < end).collect()
}

/// For `w = 1 / (1 + added)`: `√Πw`, `Σw` and `Σw²`.
fn tilted(added: impl Iterator<Item = f64>) -> [f64; 3] {
    let [product, sum, squares] = added.fold([1.0, 0.0, 0.0], |[product, sum, squares], x| {
        let w = 1.0 / (1.0 + x);
        [product * w, sum + w, squares + w * w]
    });
    [product.sqrt(), sum, squares]
}

/// `E √(Σ λ²x²)`, but for a constant factor, if the largest `λ` is one.
fn mean_length(values: &[f64]) -> f64 {
    // Less the same integrand of a reference whose integral is known, so that the tail is short.
    let total: f64 = values.iter().map(|x| x * x).sum();
    let excess = |(t, weight): (f64, f64)| {
        let logs: f64 = values.iter().map(|x| (2.0 * t * x * x).ln_1p()).sum();
        weight * ((-t * total).exp_m1() - (-logs / 2.0).exp_m1()) / t.powf(1.5)
    };
    total.sqrt() + nodes(0.2 / total, 1e10).into_iter().map(excess).sum::<f64>() / (2.0 * PI.sqrt())
}

/// The mean respondability, conditional evolvability and autonomy of Hansen and Houle (2008).
pub fn direction_means(eigenvalues: &[f64]) -> [f64; 3] {
    let largest = eigenvalues.iter().copied().fold(0.0, f64::max);
    if !(largest > 0.0 && largest.is_finite()) {
        return [0.0, 0.0, f64::NAN];
    }
    let values: Vec<f64> = eigenvalues.iter().map(|x| x.max(0.0) / largest).collect();
    let respondability = largest * mean_length(&values) / mean_length(&vec![1.0; values.len()]);
    let least = values.iter().copied().fold(1.0, f64::min);
    if least < NEGLIGIBLE {
        return [respondability, 0.0, 0.0];
    }
    let inverses: Vec<f64> = values.iter().map(|x| x.recip()).collect();
    // The integrands fall at least as fast as `t` to the power of −1 − k/2.
    let far = 10f64.powf(1.0 + 18.0 / values.len() as f64);
    let of_inverse = nodes(0.2 / inverses.iter().sum::<f64>(), far);
    let of_matrix = nodes(0.2 / values.iter().sum::<f64>(), far / least);
    let (mut conditional, mut autonomy) = (0.0, 0.0);
    for &(t, weight) in &of_inverse {
        let [root, sum, _] = tilted(inverses.iter().map(|x| 2.0 * t * x));
        conditional += weight * root * sum;
        for &(s, other) in &of_matrix {
            let added = values.iter().zip(&inverses).map(|(x, y)| 2.0 * (s * x + t * y));
            let [root, sum, squares] = tilted(added);
            autonomy += weight * other * root * (sum * sum + 2.0 * squares);
        }
    }
    [respondability, largest * conditional, autonomy.min(1.0)]
}
