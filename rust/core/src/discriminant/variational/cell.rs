//! A lower bound E on a discrete cell's expected log density, when its linear predictor is normal
//! with mean η and variance v. At v = 0 it is the log density of [`crate::family`].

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
    pub value: f64,
    /// ∂E/∂η.
    pub slope: f64,
    /// −∂²E/∂η², or a positive stand-in.
    pub curvature: f64,
    /// −2 ∂E/∂v: the precision that the cell lends to q.
    pub weight: f64,
    /// The slope and minus the curvature in the dispersion.
    pub dispersion: [f64; 2],
}

/// A column's distribution at one dispersion.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cell {
    kind: Discrete,
    dispersion: f64,
    /// r, or the share of extra zeros.
    natural: f64,
}

/// `ln(1 + eˣ)`, the logistic of x and that of −x.
#[inline(always)]
fn softplus(x: f64) -> (f64, f64, f64) {
    let small = (-x.abs()).exp();
    let larger = 1.0 / (1.0 + small);
    let (p, q) = if x < 0.0 { (small * larger, larger) } else { (larger, small * larger) };
    (x.max(0.0) + small.ln_1p(), p, q)
}

impl Cell {
    pub fn new(kind: Discrete, dispersion: f64) -> Self {
        let inflated = kind == Discrete::ZeroInflated;
        Self {
            kind,
            dispersion,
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

    #[inline(always)]
    pub fn terms(&self, y: f64, eta: f64, v: f64) -> Terms {
        match self.kind {
            Discrete::ZeroInflated if y == 0.0 => {
                let mean = (eta + 0.5 * v).exp();
                let (rest, counted, extra) = softplus(-mean - self.dispersion);
                let weight = if counted > 0.0 { counted * mean } else { 0.0 };
                Terms {
                    value: self.dispersion + rest,
                    slope: -weight,
                    curvature: weight,
                    weight,
                    dispersion: [extra, -extra * counted],
                }
            }
            Discrete::Poisson | Discrete::ZeroInflated => {
                let mean = (eta + 0.5 * v).exp();
                let (value, slope) = (y * eta - mean, y - mean);
                Terms { value, slope, curvature: mean, weight: mean, dispersion: [0.0; 2] }
            }
            Discrete::NegativeBinomial => {
                let (r, lowered) = (self.natural, eta - 0.5 * v);
                let (ln_sum, p, q) = softplus(lowered - self.dispersion);
                let (curvature, loss) = ((y + r) * p * q, r * (ln_sum + 0.5 * v));
                Terms {
                    value: y * (lowered - ln_sum) - loss,
                    slope: y * q - r * p,
                    curvature,
                    weight: (y + r) * q,
                    dispersion: [(y + r) * p - loss, curvature + loss - 2.0 * r * p],
                }
            }
            Discrete::Bernoulli => {
                // Jaakkola and Jordan's bound, at its best point of contact.
                let contact = (eta * eta + v).sqrt().max(1e-5);
                let (ln_sum, p, q) = softplus(contact);
                let weight = 0.5 * (p - q) / contact;
                Terms {
                    value: (y - 0.5) * eta + 0.5 * contact - ln_sum,
                    slope: y - 0.5 - weight * eta,
                    curvature: weight + (p * q - weight) * (eta / contact).powi(2),
                    weight,
                    dispersion: [0.0; 2],
                }
            }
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
