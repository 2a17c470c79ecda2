//! A lower bound E on a discrete cell's expected log density, when its linear predictor is normal
//! with mean η and variance v. At v = 0 it is the log density of [`crate::family`].

use std::sync::LazyLock;

use crate::discriminant::lanes::Lanes;
use crate::family::special::{ln_factorial, ln_rising};
use crate::family::{Jet, Real};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Discrete {
    Poisson,
    NegativeBinomial,
    ZeroInflated,
    Bernoulli,
}

/// E without its constant, and its derivatives.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Terms {
    pub value: Lanes,
    /// ∂E/∂η.
    pub slope: Lanes,
    /// −∂²E/∂η², or a positive stand-in.
    pub curvature: Lanes,
    /// −2 ∂E/∂v: the precision that the cell lends to q.
    pub weight: Lanes,
    /// The slope and minus the curvature in the dispersion.
    pub dispersion: [Lanes; 2],
}

impl Terms {
    /// These in the lanes where `y` passes the test, and `other` in the rest.
    #[inline(always)]
    fn or(self, y: Lanes, test: impl Fn(f64) -> bool + Copy, other: Self) -> Self {
        Self {
            value: y.choose(test, self.value, other.value),
            slope: y.choose(test, self.slope, other.slope),
            curvature: y.choose(test, self.curvature, other.curvature),
            weight: y.choose(test, self.weight, other.weight),
            dispersion: [
                y.choose(test, self.dispersion[0], other.dispersion[0]),
                y.choose(test, self.dispersion[1], other.dispersion[1]),
            ],
        }
    }
}

/// A column's distribution at one dispersion.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cell {
    kind: Discrete,
    dispersion: f64,
    /// r, or the share of extra zeros.
    natural: f64,
    tight: bool,
    quadrature: bool,
}

/// `ln(1 + eˣ)`, the logistic of x and that of −x. `small` is `exp(−|x|)`.
#[inline(always)]
fn softplus_from(x: Lanes, small: Lanes) -> (Lanes, Lanes, Lanes) {
    let larger = Lanes::all(1.0) / (small + 1.0);
    let (smaller, negative) = (small * larger, |x: f64| x < 0.0);
    let ln_sum = x.choose(negative, Lanes::ZERO, x) + small.ln_1p();
    (ln_sum, x.choose(negative, smaller, larger), x.choose(negative, larger, smaller))
}

#[inline(always)]
fn softplus(x: Lanes) -> (Lanes, Lanes, Lanes) {
    softplus_from(x, (-x.map(f64::abs)).exp())
}

/// For any a, the mean of a normal's softplus is at most `a²v/2 + softplus(x + (1/2 − a) v)`
/// (Knowles and Minka 2011). The best a is the logistic of that argument z, and the bound is then
/// right to first order in v. Gives [`softplus`] at z.
#[inline(always)]
fn tilted(x: Lanes, v: Lanes) -> (Lanes, Lanes, Lanes) {
    // Newton's steps in |z| rise to the root from either of these.
    let size = x.map(f64::abs);
    let (near, far) = (size / (v * 0.25 + 1.0), size - v * 0.5);
    let (mut z, mut small) = ((near - far).choose(|x| x > 0.0, near, far), Lanes::ZERO);
    let mut open = Lanes::all(1.0);
    for _ in 0..50 {
        let fresh = (-z).exp();
        let sum = fresh + 1.0;
        let step = ((size - z + v * 0.5) * sum - v) * sum / (sum * sum + v * fresh);
        z = open.choose(|x| x > 1e-6, z + step, z);
        small = open.choose(|x| x > 1e-6, fresh - fresh * step, small);
        open = open.choose(|x| x > 1e-6, step, open);
        if !open.any(|x| x > 1e-6) {
            break;
        }
    }
    softplus_from(x.choose(|x| x < 0.0, -z, z), small)
}

#[inline(always)]
fn poisson(y: Lanes, eta: Lanes, v: Lanes) -> Terms {
    let mean = (eta + v * 0.5).exp();
    Terms {
        value: y * eta - mean,
        slope: y - mean,
        curvature: mean,
        weight: mean,
        ..Terms::default()
    }
}

/// Jaakkola and Jordan's bound, at its best point of contact.
#[inline(always)]
fn bernoulli(y: Lanes, eta: Lanes, v: Lanes) -> Terms {
    let contact = (eta * eta + v).map(f64::sqrt);
    let contact = contact.choose(|x| x > 1e-5, contact, Lanes::all(1e-5));
    let ((ln_sum, p, q), inverse) = (softplus(contact), Lanes::all(1.0) / contact);
    let (weight, share) = ((p - q) * inverse * 0.5, eta * inverse);
    Terms {
        value: (y - 0.5) * eta + contact * 0.5 - ln_sum,
        slope: y - 0.5 - weight * eta,
        curvature: weight + (p * q - weight) * share * share,
        weight,
        ..Terms::default()
    }
}

/// The trapezoid rule for a standard normal. Its even spacing follows the bend of a softplus at
/// large variances, where Gauss-Hermite nodes straddle it.
static NORMAL_RULE: LazyLock<[(f64, f64); 17]> = LazyLock::new(|| {
    let nodes: [f64; 17] = std::array::from_fn(|i| 0.6 * (i as f64 - 8.0));
    let total: f64 = nodes.iter().map(|z| (-0.5 * z * z).exp()).sum();
    nodes.map(|z| (z, (-0.5 * z * z).exp() / total))
});

/// The expectation itself. Jaakkola and Jordan's bound loosens as v grows, which shrinks loadings.
#[inline(always)]
fn bernoulli_by_quadrature(y: Lanes, eta: Lanes, v: Lanes) -> Terms {
    let sd = v.choose(|x| x > 1e-10, v, Lanes::all(1e-10)).map(f64::sqrt);
    let [mut ln_sum, mut mean, mut curvature, mut tilt] = [Lanes::ZERO; 4];
    for &(z, weight) in &*NORMAL_RULE {
        let (value, p, q) = softplus(eta + sd * z);
        ln_sum += value * weight;
        mean += p * weight;
        curvature += p * q * weight;
        tilt += p * (weight * z);
    }
    let weight = tilt.choose(|x| x > 0.0, tilt / sd, Lanes::ZERO);
    Terms { value: y * eta - ln_sum, slope: y - mean, curvature, weight, ..Terms::default() }
}

impl Cell {
    pub fn new(kind: Discrete, dispersion: f64, tight: bool, quadrature: bool) -> Self {
        let inflated = kind == Discrete::ZeroInflated;
        Self {
            kind,
            dispersion,
            tight,
            quadrature,
            natural: if inflated { dispersion.logistic() } else { dispersion.exp() },
        }
    }

    /// The part of E that depends on neither η nor v.
    #[inline(always)]
    pub fn constant(&self, y: f64) -> f64 {
        match self.kind {
            Discrete::Poisson => -ln_factorial(y),
            Discrete::NegativeBinomial => ln_rising(self.natural, y) - ln_factorial(y),
            Discrete::ZeroInflated => -self.dispersion.softplus() - ln_factorial(y),
            Discrete::Bernoulli => 0.0,
        }
    }

    /// That part, with its slope and minus its curvature in the dispersion.
    pub fn constant_derivatives(&self, y: f64) -> [f64; 3] {
        match self.kind {
            Discrete::NegativeBinomial => {
                let r = Jet::<f64, 1>::variable(self.dispersion, 0).compose(&[self.natural; 5]);
                let rising = ln_rising(r, y);
                [rising.value - ln_factorial(y), rising.first[0], -rising.second(0, 0)]
            }
            Discrete::ZeroInflated => {
                [self.constant(y), -self.natural, self.natural * (1.0 - self.natural)]
            }
            _ => [self.constant(y), 0.0, 0.0],
        }
    }

    /// All zero where `y` is missing.
    #[inline(always)]
    pub fn terms(&self, y: Lanes, eta: Lanes, v: Lanes) -> Terms {
        let terms = match self.kind {
            Discrete::Poisson => poisson(y, eta, v),
            Discrete::ZeroInflated => self.inflated(y, poisson(y, eta, v)),
            Discrete::NegativeBinomial => self.clumped(y, eta, v),
            Discrete::Bernoulli if self.quadrature => bernoulli_by_quadrature(y, eta, v),
            Discrete::Bernoulli => bernoulli(y, eta, v),
        };
        Terms::default().or(y, f64::is_nan, terms)
    }

    #[inline(always)]
    fn inflated(&self, y: Lanes, plain: Terms) -> Terms {
        let (rest, counted, extra) = softplus(-plain.weight - self.dispersion);
        let weight = counted.choose(|x| x > 0.0, counted * plain.weight, Lanes::ZERO);
        let (value, dispersion) = (rest + self.dispersion, [extra, -extra * counted]);
        let zero = Terms { value, slope: -weight, curvature: weight, weight, dispersion };
        zero.or(y, |y| y == 0.0, plain)
    }

    /// The log density is `yη − (y + r) softplus(η − ln r)`. Hui et al. bound it at a = 1.
    #[inline(always)]
    fn clumped(&self, y: Lanes, eta: Lanes, v: Lanes) -> Terms {
        let (r, x, half) = (self.natural, eta - self.dispersion, v * 0.5);
        let (ln_sum, p, q) = if self.tight { tilted(x, v) } else { softplus(x - half) };
        let bend = (y + r) * p * q;
        let (bound, curvature, weight) = match self.tight {
            true => (ln_sum + half * p * p, bend / (v * p * q + 1.0), bend),
            false => (ln_sum + half, bend, (y + r) * q),
        };
        Terms {
            value: y * (eta - bound) - bound * r,
            slope: y * q - p * r,
            curvature,
            weight,
            dispersion: [(y + r) * p - bound * r, curvature + (bound - p * 2.0) * r],
        }
    }

    /// A weight and a predictor that suit `y` when nothing else is known.
    pub fn guess(&self, y: f64, class_mean: f64) -> (f64, f64) {
        match self.kind {
            Discrete::Bernoulli => (0.25, 4.0 * y - 2.0),
            Discrete::NegativeBinomial => (self.natural.min(y + 0.5), (y + 0.5).ln()),
            _ if y == 0.0 => (0.5, class_mean.min(-0.7)),
            _ => (y + 0.5, (y + 0.5).ln()),
        }
    }
}
