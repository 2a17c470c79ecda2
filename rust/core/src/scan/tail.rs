//! The P of a sum of squared standardised scores.
//!
//! For normal traits, the sum over its bound has a beta distribution. Otherwise a rare allele, which
//! averages over few individuals, inherits their skewness and kurtosis. The second and third
//! cumulants are then moved to those of a random assignment of genotypes to residuals, and the P is
//! that of the scaled beta or F distribution that has them.

use crate::family::special::incomplete_beta;

/// The share of the variance for normal traits that is always kept.
const LEAST_VARIANCE: f64 = 0.6;

#[derive(Debug, Clone, Copy)]
pub struct Tail {
    dimensions: f64,
    contrasts: f64,
    /// The second and third cumulants for normal traits.
    normal: [f64; 2],
    /// What the individuals' squared lengths add to those, and what pairs add to the third.
    excess: [f64; 3],
}

impl Tail {
    /// `moments` describe the standardised residuals `eᵢ`: the second and third central moments of
    /// `|eᵢ|²`, and the mean over pairs of `4 (eᵢ·eₖ)³ + 6 |eᵢ|² (eᵢ·eₖ) |eₖ|²`, with each factor
    /// centred. Without them, the traits are taken to be normal.
    pub fn new(dimensions: usize, contrasts: usize, moments: Option<[f64; 3]>) -> Self {
        let (q, n) = (dimensions as f64, contrasts as f64);
        let second = 2.0 * q * (n - q) / (n + 2.0);
        let third = 4.0 * second * (n - 2.0 * q) / (n + 4.0);
        let excess = moments.map_or([0.0; 3], |m| [m[0] - second, m[1] - third, m[2].max(0.0)]);
        Self { dimensions: q, contrasts: n, normal: [second, third], excess }
    }

    fn for_normal_traits(&self, statistic: f64) -> f64 {
        let (q, n) = (self.dimensions, self.contrasts);
        let share = (statistic / n).min(1.0 - 1e-7);
        incomplete_beta((n - q) / 2.0, q / 2.0, 1.0 - share, share).max(f64::MIN_POSITIVE)
    }

    /// No marker with this statistic has a lesser P. Three cumulants cannot show that the far tail
    /// is lighter than for normal traits, so there this is nearly their P.
    pub fn bound(&self, statistic: f64) -> f64 {
        let p = self.for_normal_traits(statistic);
        if self.excess == [0.0; 3] { p } else { p / (1.0 + 10.0 * p.sqrt()) }
    }

    /// `powers` are the sums of the third, fourth and sixth powers of the marker, at unit length;
    /// and then the sums of the squares and cubes of what some contrasts add to the statistic's
    /// mean. Those contrasts are their own variances, so that only their signs are random.
    pub fn p(&self, statistic: f64, powers: [f64; 5]) -> f64 {
        if statistic.is_nan() {
            return f64::NAN;
        }
        let bound = self.bound(statistic);
        if self.excess == [0.0; 3] {
            return bound;
        }
        let (q, n) = (self.dimensions, self.contrasts);
        let [cubes, fourths, sixths, fixed_squares, fixed_cubes] = powers;
        let kurtosis = fourths - 3.0 / (n + 2.0);
        let second = self.normal[0] + kurtosis * self.excess[0] - 2.0 * fixed_squares;
        let third = self.normal[1]
            + sixths * self.excess[1]
            + 12.0 * (kurtosis - sixths) * (1.0 - 2.0 * q / n) * self.excess[0]
            + (cubes * cubes - sixths).max(0.0) * self.excess[2]
            + 16.0 * fixed_cubes
            - 24.0 * fixed_squares * (1.0 - 2.0 * q / n);
        let second = second.max(LEAST_VARIANCE * self.normal[0]);
        let fitted = beyond(statistic, q, second, third);
        let p = fitted.unwrap_or_else(|| self.for_normal_traits(statistic));
        // So many carriers can be chosen in only so many ways.
        let carriers = fourths.recip().clamp(1.0, n / 2.0);
        let ways =
            libm::lgamma(n + 2.0) - libm::lgamma(carriers + 1.0) - libm::lgamma(n + 2.0 - carriers);
        p.max(bound).max((-ways).exp())
    }
}

/// The upper tail of the distribution on the positive numbers whose successive moments have the
/// ratios `(mean + k step) / (1 + k bend)`: a beta if `bend` is positive, and an F if negative.
fn beyond(x: f64, mean: f64, second: f64, third: f64) -> Option<f64> {
    let square = second + mean * mean;
    let (next, last) = (square / mean, (third + 3.0 * mean * second + mean.powi(3)) / square);
    // Below the first limit there is no such distribution; above the second, its density would not
    // fall towards its upper end.
    let (least, most) = (-0.999 * (1.0 - mean / next), (1.0 - mean / next).sqrt());
    let bend = if last > next { (2.0 * next - mean - last) / (2.0 * (last - next)) } else { most };
    let bend = bend.max(least).min(most);
    let bend = if bend.abs() < 1e-8 { -1e-8 } else { bend };
    let step = next * (1.0 + bend) - mean;
    let (shape, scaled) = (mean / step, x * bend / step);
    let (other, share) = match bend > 0.0 {
        true => (bend.recip() - shape, scaled.min(1.0)),
        false => (1.0 - bend.recip(), -scaled / (1.0 - scaled)),
    };
    (other > 0.0 && shape > 0.0).then(|| incomplete_beta(other, shape, 1.0 - share, share))
}
