//! The distribution of a weighted sum of χ² variables, by which smooths are tested.

use std::f64::consts::PI;

use faer::c64;

const STEP: f64 = 1.0 / 16.0;

/// `P(Σ w χ²(count) > x χ²(df) / df)`, with relative accuracy however small it is.
///
/// The moment generating function is inverted along a ray from its saddle point.
pub fn weighted_tail(x: f64, weights: &[f64], count: f64, df: f64) -> f64 {
    if x.is_nan() || x <= 0.0 || weights.is_empty() {
        return 1.0;
    }
    let (largest, total) =
        (weights.iter().copied().fold(0.0, f64::max), count * weights.len() as f64);
    // Each distinct weight, and its degrees of freedom.
    let alike = weights.chunk_by(|a, b| a == b);
    let mut terms: Vec<_> = alike.map(|run| (run[0] / largest, count * run.len() as f64)).collect();
    let mut x = x / largest;
    let below = if df.is_finite() { -0.5 * df / x } else { -(total + 2.0) / x };
    if df.is_finite() {
        terms.push((-std::mem::take(&mut x) / df, df));
    }
    let sum = |of: &dyn Fn(f64) -> f64| terms.iter().map(|&(w, count)| count * of(w)).sum::<f64>();
    let upper = x >= sum(&|w| w);
    // The integrand is least at the saddle, and any point near it serves.
    let trials = (0..=120).map(|i| {
        let t = if upper { 0.5 } else { below } / (1.0 + (f64::from(i) / 3.0 - 16.0).exp());
        (-sum(&|w| (-2.0 * t * w).ln_1p()) / 2.0 - t * x - t.abs().ln(), t)
    });
    let (height, saddle) = trials.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there are trials");
    let width =
        (2.0 * sum(&|w| (w / (1.0 - 2.0 * saddle * w)).powi(2)) + saddle.powi(-2)).powf(-0.5);
    // Leaning to the right damps the oscillation that a constant x causes.
    let ray = c64::cis(if df > 4.0 * total { 0.375 * PI } else { 0.5 * PI });
    let mut integral = 0.0;
    for u in (0..).map(|i| f64::from(i) * STEP - 4.0).take_while(|&u| u < 80.0) {
        let distance = width * (u - (-u).exp()).exp();
        let z = saddle + ray * distance;
        let logs: c64 = terms.iter().map(|&(w, count)| (1.0 - z * (2.0 * w)).ln() * count).sum();
        let term = (-logs / 2.0 - z * x - height).exp() * ray * distance * (1.0 + (-u).exp()) / z;
        integral += term.im * STEP / PI;
        if u >= 2.0 && term.norm() < 1e-13 * integral.abs() {
            break;
        }
    }
    (integral * height.exp() + f64::from(!upper)).clamp(0.0, 1.0)
}
