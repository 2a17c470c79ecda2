//! The leading eigenvector of a positive semidefinite operator, by the method of Lanczos.

use ndarray::Array1;

use crate::linalg::aligned::padded;
use crate::linalg::dot;
use crate::linalg::small::{add_scaled, normalize};
use crate::runtime::vectorised;

/// Steps before a restart from the best vector so far.
const MAX_STEPS: usize = 200;
const MAX_RESTARTS: usize = 20;

/// A unit eigenvector for the largest eigenvalue. `apply` writes the operator times a vector.
/// `tolerance` is the residual at which to stop, relative to the eigenvalue.
///
/// Vectors are padded with zeros. The basis is left to lose its orthogonality, which happens only
/// along eigenvectors that have converged, and does the leading one no harm.
pub(super) fn leading_eigenvector(
    size: usize,
    tolerance: f64,
    mut apply: impl FnMut(&[f64], &mut [f64]),
) -> Vec<f64> {
    // Irrational steps: no eigenvector of patterned data is orthogonal to this start.
    let start = |i: u64| (i * i).wrapping_mul(0x9E37_79B9_7F4A_7C15) as f64 / u64::MAX as f64 - 0.4;
    let (mut best, stride) = ((1..=size as u64).map(start).collect::<Vec<_>>(), padded(size));
    best.resize(stride, 0.0);
    normalize(&mut best);
    for _ in 0..MAX_RESTARTS {
        let mut basis = Vec::with_capacity(stride * size.min(48));
        basis.extend(&best);
        let mut tridiagonal = Tridiagonal::default();
        let (mut next_check, mut likely_bound) = (12, f64::INFINITY);
        for steps in 1..=MAX_STEPS {
            basis.resize((steps + 1) * stride, 0.0);
            let (known, new) = basis.split_at_mut(steps * stride);
            let (earlier, last) = known.split_at((steps - 1) * stride);
            apply(last, new);
            let (diagonal, length) = vectorised(
                #[inline(always)]
                || {
                    if let Some(&beside) = tridiagonal.beside.last() {
                        add_scaled(new, -beside, &earlier[earlier.len() - stride..]);
                    }
                    let diagonal = dot(last, new);
                    add_scaled(new, -diagonal, last);
                    (diagonal, normalize(new))
                },
            );
            tridiagonal.diagonal.push(diagonal);
            let exhausted = length <= tolerance * tridiagonal.diagonal[0];
            if exhausted || [next_check, size, MAX_STEPS].contains(&steps) {
                let (value, weights) = tridiagonal.leading_pair(likely_bound);
                let residual = length * weights[steps - 1].abs() / value;
                let converged = exhausted || residual <= tolerance;
                if converged || steps == MAX_STEPS {
                    best.fill(0.0);
                    let terms = weights.iter().zip(known.chunks(stride));
                    terms.for_each(|(&weight, vector)| add_scaled(&mut best, weight, vector));
                    normalize(&mut best);
                    if converged {
                        return best;
                    }
                }
                likely_bound = value * (1.0 + residual);
                // A step seldom gains a whole digit, and a check costs several steps.
                next_check = steps + 2 + (1.3 * (residual / tolerance).log10()) as usize;
            }
            tridiagonal.beside.push(length);
        }
    }
    best
}

#[derive(Default)]
struct Tridiagonal {
    diagonal: Vec<f64>,
    beside: Vec<f64>,
}

impl Tridiagonal {
    /// The pivots of `shift I − self` from the last row up, and the first two derivatives of the
    /// logarithm of its determinant. `None` unless `shift` exceeds every eigenvalue.
    fn factor(&self, shift: f64, pivots: &mut [f64]) -> Option<(f64, f64)> {
        let (mut inverse, mut slope, mut curve) = (0.0, 0.0, 0.0);
        let (mut first, mut second) = (0.0, 0.0);
        for (i, pivot) in pivots.iter_mut().enumerate().rev() {
            let coupling = self.beside.get(i).map_or(0.0, |x| x * x * inverse);
            *pivot = shift - self.diagonal[i] - coupling;
            if *pivot <= 0.0 {
                return None;
            }
            inverse = pivot.recip();
            curve = coupling * (curve - 2.0 * slope * slope) * inverse;
            slope = (1.0 + coupling * slope) * inverse;
            first += slope;
            second += slope * slope - curve;
        }
        Some((first, second))
    }

    /// The largest eigenvalue, by Laguerre's iteration from above, and its unit eigenvector.
    /// The iteration starts from `likely_bound` if that proves to lie above.
    fn leading_pair(&self, likely_bound: f64) -> (f64, Array1<f64>) {
        let size = self.diagonal.len();
        let largest = |values: &[f64]| values.iter().copied().fold(0.0, f64::max);
        let mut value = 1.001 * (largest(&self.diagonal) + 2.0 * largest(&self.beside));
        let (mut pivots, mut trial) = (vec![1.0; size], vec![0.0; size]);
        let (n, mut step) = (size as f64, 0.0);
        if likely_bound < value && self.factor(likely_bound, &mut trial).is_some() {
            value = likely_bound;
        }
        loop {
            let Some((first, second)) = self.factor(value - step, &mut trial) else {
                // Rounding took the step past the eigenvalue.
                step *= 0.5;
                if step > 0.0 {
                    continue;
                }
                break;
            };
            value -= step;
            std::mem::swap(&mut pivots, &mut trial);
            step = n / (first + ((n - 1.0) * (n * second - first * first)).max(0.0).sqrt());
            step -= 4e-15 * value;
            if step.is_nan() || step <= 4e-15 * value {
                break;
            }
        }
        // Inverse iteration with the factor at hand, which is all but singular.
        let mut vector = Array1::ones(size);
        for _ in 0..2 {
            for i in (0..size - 1).rev() {
                vector[i] += self.beside[i] / pivots[i + 1] * vector[i + 1];
            }
            vector[0] *= value / pivots[0];
            for i in 1..size {
                vector[i] = (value * vector[i] + self.beside[i - 1] * vector[i - 1]) / pivots[i];
            }
        }
        let length = f64::sqrt(vector.dot(&vector));
        (value, if length > 0.0 { vector / length } else { Array1::ones(size) })
    }
}
