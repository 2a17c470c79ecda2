//! The ordinal family's derivatives in closed form, which is several times quicker than jets.

use super::sweep::Summand;
use crate::family::special::{LN_SQRT_2PI, normal_cdf};
use crate::family::{Link, MEAN, Predictors, SHAPE, ZERO};

/// For a symmetric link: the smaller tail at `x`, the density, and the density's slope.
#[inline(always)]
fn latent(link: Link, x: f64) -> Option<[f64; 3]> {
    Some(match link {
        Link::Logit | Link::Probit if x.abs() > 600.0 => [0.0; 3],
        Link::Logit => {
            let odds = (-x.abs()).exp();
            let tail = odds / (1.0 + odds);
            let density = tail * (1.0 - tail);
            [tail, density, (density * (1.0 - 2.0 * tail)).copysign(-x)]
        }
        Link::Probit => {
            let density = (-x * x / 2.0 - LN_SQRT_2PI).exp();
            [normal_cdf(-x.abs()), density, -x * density]
        }
        _ => return None,
    })
}

/// None where the probability is too small to be taken without logarithms.
#[inline(always)]
pub(super) fn term<const N: usize>(
    link: Link,
    slots: [usize; N],
    at: &Predictors<f64>,
    weight: f64,
) -> Option<Summand<N>> {
    let second = usize::from(at.0[ZERO] > 0.0);
    let (low, high) = (at.0[SHAPE + 1 - second] - at.0[MEAN], at.0[SHAPE + second] - at.0[MEAN]);
    let (below, above) = (latent(link, low)?, latent(link, high)?);
    // The whole numbers cancel first, so that a difference of two tails keeps its digits.
    let whole = f64::from(high.is_sign_positive()) - f64::from(low.is_sign_positive());
    let share = whole + (above[0].copysign(-high) - below[0].copysign(-low));
    if share.is_nan() || share < 1e-200 {
        return None;
    }
    let inverse = share.recip();
    // The probability's derivatives in the two shapes, over the probability.
    let (mut slopes, mut bends) = ([0.0; 2], [0.0; 2]);
    (slopes[second], slopes[1 - second]) = (above[1] * inverse, -below[1] * inverse);
    (bends[second], bends[1 - second]) = (above[2] * inverse, -below[2] * inverse);
    // The mean's predictor moves against both.
    let slope = |slot| if slot == MEAN { -slopes[0] - slopes[1] } else { slopes[slot - SHAPE] };
    let bend = |a: usize, b: usize| match (a.min(b), a.max(b)) {
        (MEAN, MEAN) => bends[0] + bends[1],
        (MEAN, shape) => -bends[shape - SHAPE],
        _ if a == b => bends[a - SHAPE],
        _ => 0.0,
    };
    let mut term =
        Summand { value: weight * share.ln(), score: [0.0; N], information: [[0.0; N]; N] };
    for (i, &a) in slots.iter().enumerate() {
        term.score[i] = weight * slope(a);
        for (j, &b) in slots.iter().enumerate() {
            term.information[i][j] = weight * (slope(a) * slope(b) - bend(a, b));
        }
    }
    Some(term)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::family::{Distribution, Family, Observation};

    #[test]
    fn agrees_with_the_general_definition() {
        let slots = [MEAN, SHAPE, SHAPE + 1];
        let cuts = [(1.0, -0.4, 0.9), (-1.0, 0.0, -1e6), (1.0, 2.0, 1e6), (-1.0, 3.0, 2.5)];
        for link in [Link::Logit, Link::Probit] {
            for (turn, first, second) in cuts {
                for eta in [-9.0, 0.0, 0.7, 12.0] {
                    let mut at = Predictors::of_mean(eta);
                    // The predictor of the zeros says which shape is the upper threshold.
                    (at.0[ZERO], at.0[SHAPE], at.0[SHAPE + 1]) = (turn, first, second);
                    let seen = Observation { y: 1.0, size: 1.0 };
                    let family = Family::new(Distribution::Ordinal, link);
                    let exact = family.log_density(seen, &at.varying(slots));
                    let quick = term(link, slots, &at, 1.0).expect("the probability is in range");
                    let near = |a: f64, b: f64| assert!((a - b).abs() < 1e-8, "{a} is not {b}");
                    near(quick.value, exact.value);
                    for a in 0..3 {
                        near(quick.score[a], exact.first[a]);
                        (0..3).for_each(|b| near(quick.information[a][b], -exact.second(a, b)));
                    }
                }
            }
        }
    }
}
