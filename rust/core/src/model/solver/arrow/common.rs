//! The commonest models of a mean alone, a block of rows at a time in vector instructions.
//!
//! These repeat five of the family's densities in a form without branches, which is several times
//! quicker. A test holds them to the general definition.

use super::sweep::Block;
use crate::family::elementary::{exp, ln};
use crate::family::rows::{PerRow, Responses};
use crate::family::special::{LN_SQRT_2PI, ln_choose, ln_factorial};
use crate::family::{DISPERSION, Distribution, Family, Link, Observation, Predictors, Zeros};

/// What a pass over the rows adds up.
#[derive(Clone, Copy)]
pub(crate) enum Pass {
    Observed,
    Expected,
    /// The regression of the responses on the link's scale, given the mean of them all.
    Start(f64),
}

#[derive(Clone, Copy)]
pub(crate) struct Common<'a> {
    family: Family,
    responses: Responses<'a>,
    ln_dispersion: f64,
}

impl<'a> Common<'a> {
    /// `dispersion` is the predictor of that name, which has no free coefficients.
    pub fn new(family: Family, responses: Responses<'a>, dispersion: PerRow<'_>) -> Option<Self> {
        use {Distribution::*, Link::*};
        let known = match (family.distribution, family.link) {
            (Poisson | LogNormal, Log) | (Binomial, Logit) | (Gaussian, Identity) => true,
            (Gamma, Log) => responses.size.0.len() == 1,
            _ => false,
        };
        let mut at = Predictors::of_mean(0.0);
        at.0[DISPERSION] = dispersion.at(0);
        let common = Self { family, responses, ln_dispersion: family.ln_dispersion(&at) };
        (known && family.zeros == Zeros::Plain && dispersion.0.len() == 1).then_some(common)
    }

    /// Stores each row's derivatives, and gives the sum of the log densities.
    pub fn fill(&self, block: Block<'_>, pass: Pass) -> f64 {
        let Self { family, responses, ln_dispersion } = *self;
        // `$terms` are the log density less `$constant`, with its first derivative in the predictor
        // and its second negated. `$predictor` is the link.
        macro_rules! fill {
            ($distribution:ident, $link:ident, $constant:expr, |$seen:ident, $eta:ident| $terms:expr, |$mean:ident| $predictor:expr) => {
                match pass {
                    Pass::Start(centre) => block.fill_mean(
                        &responses,
                        none,
                        #[inline(always)]
                        move |seen, eta| {
                            let family = Family::new(Distribution::$distribution, Link::$link);
                            let $mean = family.starting_mean(seen, centre);
                            let ($seen, $eta) = (seen, $predictor);
                            let [_, _, weight]: [f64; 3] = $terms;
                            [0.0, weight * ($eta - eta), weight]
                        },
                    ),
                    _ => block.fill_mean(
                        &responses,
                        $constant,
                        #[inline(always)]
                        move |$seen, $eta| $terms,
                    ),
                }
            };
        }
        let precision = (-2.0 * ln_dispersion).exp();
        let normal = Normal { precision, constant: -ln_dispersion - LN_SQRT_2PI };
        match family.distribution {
            Distribution::Poisson => {
                fill!(Poisson, Log, orderings, |seen, eta| poisson(seen.y, eta), |mean| ln(mean))
            }
            Distribution::Binomial => {
                fill!(Binomial, Logit, choices, |seen, eta| binomial(seen, eta), |p| ln(
                    p / (1.0 - p)
                ))
            }
            Distribution::Gamma => {
                let shape = responses.size.at(0) * ln_dispersion.exp();
                let constant = shape * shape.ln() - libm::lgamma(shape);
                let it = Gamma { shape, constant, expected: matches!(pass, Pass::Expected) };
                fill!(Gamma, Log, none, |seen, eta| it.terms(seen.y, eta), |mean| ln(mean))
            }
            Distribution::LogNormal => {
                fill!(LogNormal, Log, none, |seen, eta| normal.of_log(seen, eta), |mean| ln(mean))
            }
            _ => fill!(
                Gaussian,
                Identity,
                none,
                |seen, eta| normal.terms(seen.y - eta, seen.size),
                |y| y
            ),
        }
    }
}

#[inline(always)]
fn none(_: Observation) -> f64 {
    0.0
}

#[inline(always)]
fn orderings(seen: Observation) -> f64 {
    -ln_factorial(seen.y)
}

#[inline(always)]
fn choices(seen: Observation) -> f64 {
    let binary = seen.size == 1.0 && seen.y * (1.0 - seen.y) == 0.0;
    if binary { 0.0 } else { ln_choose(seen.size, seen.successes()) }
}

#[inline(always)]
fn poisson(y: f64, eta: f64) -> [f64; 3] {
    let mean = exp(eta);
    [y * eta - mean, y - mean, mean]
}

#[inline(always)]
fn binomial(Observation { y, size }: Observation, eta: f64) -> [f64; 3] {
    let small = exp(-eta.abs());
    let (sum, unlikely) = (1.0 + small, if eta < 0.0 { small } else { -small });
    let (larger, lost) = (1.0 / sum, small - (sum - 1.0));
    // The response less the likelier outcome, so that no digit is lost near a certainty.
    let against = if eta < 0.0 { y } else { y - 1.0 };
    let score = against - unlikely * larger;
    [size * (against * eta - ln(sum) - lost * larger), size * score, size * small * larger * larger]
}

#[derive(Clone, Copy)]
struct Gamma {
    shape: f64,
    constant: f64,
    expected: bool,
}

impl Gamma {
    #[inline(always)]
    fn terms(self, y: f64, eta: f64) -> [f64; 3] {
        let (shape, ln_y) = (self.shape, ln(y));
        let ratio = exp(ln_y - eta);
        let information = if self.expected { shape } else { shape * ratio };
        [shape * (ln_y - eta - ratio) - ln_y + self.constant, shape * (ratio - 1.0), information]
    }
}

#[derive(Clone, Copy)]
struct Normal {
    precision: f64,
    constant: f64,
}

impl Normal {
    #[inline(always)]
    fn terms(self, residual: f64, size: f64) -> [f64; 3] {
        let precision = size * self.precision;
        let score = precision * residual;
        [0.5 * (ln(size) - score * residual) + self.constant, score, precision]
    }

    #[inline(always)]
    fn of_log(self, seen: Observation, eta: f64) -> [f64; 3] {
        let ln_y = ln(seen.y);
        let [value, score, precision] = self.terms(ln_y - eta, seen.size);
        [value - ln_y, score, precision]
    }
}
