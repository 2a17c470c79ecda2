//! The leading eigenvector of a positive semidefinite operator, by the method of Lanczos.

use ndarray::{Array1, Array2, ArrayView1, ArrayViewMut1, Axis, s};

use crate::linalg::{add_product, product_into};

/// The residual at which to stop, relative to the eigenvalue.
const TOLERANCE: f64 = 1e-12;
/// Steps before a restart from the best vector so far.
const MAX_STEPS: usize = 120;
const MAX_RESTARTS: usize = 20;

/// A unit eigenvector for the largest eigenvalue. `apply` writes the operator times a vector.
pub(super) fn leading_eigenvector(
    size: usize,
    mut apply: impl FnMut(ArrayView1<'_, f64>, ArrayViewMut1<'_, f64>),
) -> Array1<f64> {
    // Irrational steps: no eigenvector of patterned data is orthogonal to this start.
    let mut best = Array1::from_shape_fn(size, |i| ((i + 1).pow(2) as f64 * 0.618_033_988_7) % 1.0);
    best -= 0.4;
    let most = size.min(MAX_STEPS);
    let mut basis = Array2::zeros((most + 1, size));
    let mut overlaps = Array2::zeros((most, 1));
    for _ in 0..MAX_RESTARTS {
        basis.row_mut(0).assign(&(&best / best.dot(&best).sqrt()));
        let mut tridiagonal = Tridiagonal::default();
        let mut next_check = 6;
        for steps in 1..=most {
            let (known, mut new) = basis.multi_slice_mut((s![..steps, ..], s![steps..=steps, ..]));
            apply(known.row(steps - 1), new.row_mut(0));
            let diagonal = known.row(steps - 1).dot(&new.row(0));
            new.row_mut(0).scaled_add(-diagonal, &known.row(steps - 1));
            if let Some(&beside) = tridiagonal.beside.last() {
                new.row_mut(0).scaled_add(-beside, &known.row(steps - 2));
            }
            // Rounding lets converged directions creep back in.
            let mut overlaps = overlaps.slice_mut(s![..steps, ..]);
            product_into(overlaps.view_mut(), known.view(), new.t());
            add_product(new.view_mut(), -1.0, overlaps.t(), known.view());
            let length = new.row(0).dot(&new.row(0)).sqrt();
            tridiagonal.diagonal.push(diagonal);
            let exhausted = steps == size || length <= TOLERANCE * tridiagonal.diagonal[0];
            if exhausted || steps == next_check || steps == most {
                let (value, weights) = tridiagonal.leading_pair();
                let residual = length * weights[steps - 1].abs() / value;
                let converged = exhausted || residual <= TOLERANCE;
                if converged || steps == most {
                    best = (&known * &weights.insert_axis(Axis(1))).sum_axis(Axis(0));
                    if converged {
                        return best;
                    }
                }
                // A step seldom gains a whole digit.
                next_check += 1 + (residual / TOLERANCE).log10() as usize;
            }
            tridiagonal.beside.push(length);
            new *= length.recip();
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
    fn leading_pair(&self) -> (f64, Array1<f64>) {
        let size = self.diagonal.len();
        let largest = |values: &[f64]| values.iter().copied().fold(0.0, f64::max);
        let mut value = 1.001 * (largest(&self.diagonal) + 2.0 * largest(&self.beside));
        let (mut pivots, mut trial) = (vec![1.0; size], vec![0.0; size]);
        let (n, mut step) = (size as f64, 0.0);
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
