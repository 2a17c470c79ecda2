//! Maxima at the edge of the mean's range, under links that do not keep it inside.
//!
//! A wall stands just inside the edge. Beyond it, a row's log density is continued by its Taylor
//! series, less a quadratic penalty. The search for a mode is repeated with ever firmer walls, for
//! as long as any row lies beyond one (the quadratic penalty method; Nocedal and Wright 2006,
//! section 17.1). A mode inside the walls is not changed by them.

use ndarray::aview1;

use super::Model;
use crate::family::rows::Responses;
use crate::family::{Distribution, Link};

/// The penalty's curvature, as a multiple of a typical row's information.
const SOFTEST: f64 = 1e2;
const FIRM: f64 = 1e8;
/// Firmer walls would leave the normal equations no digits.
const FIRMEST: f64 = 1e12;

#[derive(Clone, Copy)]
pub(super) struct Walls<'a> {
    responses: Responses<'a>,
    link: Link,
    /// The ends of the predictor's range.
    range: (f64, f64),
    /// A typical predictor, and a typical row's information on it.
    unit: f64,
    information: f64,
    firmness: f64,
}

/// What a wall adds to a row's log density and its slope, and the row's whole information.
#[derive(Clone, Copy)]
pub(super) struct Contact {
    pub value: f64,
    pub slope: f64,
    pub weight: f64,
}

impl<'a> Walls<'a> {
    /// The softest, if the link can take the mean out of its range.
    pub fn of(model: &Model<'a>) -> Option<Self> {
        use Distribution::*;
        let (responses, link) = (model.responses, model.family.link);
        let mean = |values: &[f64]| aview1(values).mean().unwrap_or(0.0);
        let (range, unit, information) = match (model.family.distribution, link) {
            (Binomial, Link::Log) => ((f64::NEG_INFINITY, 0.0), 1.0, mean(responses.size.0)),
            (Binomial, Link::Identity) => ((0.0, 1.0), 1.0, mean(responses.size.0)),
            (Gaussian, _) => return None,
            (distribution, Link::Identity | Link::Sqrt | Link::Inverse) => {
                let centre = mean(responses.y.0);
                let counted = !matches!(distribution, LogNormal | Gamma | Tweedie);
                let unit = link.predictor(centre);
                ((0.0, f64::INFINITY), unit, if counted { centre } else { 1.0 } / unit.powi(2))
            }
            _ => return None,
        };
        let information = information * mean(responses.weight.0);
        let walls = Self { responses, link, range, unit, information, firmness: SOFTEST };
        information.is_normal().then_some(walls)
    }

    /// The predictor, or the wall that it lies beyond.
    #[inline]
    pub fn confine(&self, row: usize, eta: f64) -> f64 {
        let own = self.link.predictor(self.responses.y.at(row));
        let margin = if own > 0.0 { own.min(self.unit) } else { self.unit };
        let margin = margin / self.firmness.min(FIRM);
        eta.clamp(self.range.0 + margin, self.range.1 - margin)
    }

    /// For a row that lies `gap` beyond a wall, at which it has this slope and information.
    pub fn contact(&self, gap: f64, slope: f64, weight: f64) -> Contact {
        let penalty = self.firmness * (self.information + slope.abs() / self.unit);
        let weight = weight.max(0.0) + penalty;
        Contact { value: gap * (slope - weight * gap / 2.0), slope: -weight * gap, weight }
    }

    /// The information that a row at the edge lends to standard errors. Its log density falls in a
    /// line, whose squared slope gives Wald limits close to the profile's. The expected information
    /// is infinite there, and would take the mean for known.
    pub fn information(&self, row: usize, slope: f64, weight: f64) -> f64 {
        let copies = self.responses.size.at(row) * self.responses.weight.at(row);
        // A Tweedie's slope is infinite at zero.
        let greatest = 1e2 * self.information.max(copies);
        weight.max(0.0) + (slope * slope / copies).min(greatest)
    }

    /// Whether these predictors all give means that the family allows.
    pub fn allow(&self, predictors: &[f64]) -> bool {
        let (low, high) = (self.range.0 - self.unit / FIRM, self.range.1 + self.unit / FIRM);
        self.used(predictors).all(|(_, eta)| (low..=high).contains(&eta))
    }

    /// The rows that lie beyond a wall.
    pub fn touched(&self, predictors: &[f64]) -> Vec<usize> {
        let beyond = |&(row, eta): &(usize, f64)| (self.confine(row, eta) - eta).abs() > 0.0;
        self.used(predictors).filter(beyond).map(|(row, _)| row).collect()
    }

    fn used(&self, predictors: &[f64]) -> impl Iterator<Item = (usize, f64)> {
        predictors.iter().copied().enumerate().filter(|it| self.responses.weight.at(it.0) > 0.0)
    }

    /// The walls of the next search, after one that some rows ended beyond.
    pub fn firmer(&self) -> Option<Self> {
        (self.firmness < FIRM).then_some(Self { firmness: self.firmness * 1e2, ..*self })
    }

    /// The same, but on until the predictors are in range.
    pub fn firmer_for(&self, predictors: &[f64]) -> Option<Self> {
        let outside = |(_, eta): (usize, f64)| eta < self.range.0 || eta > self.range.1;
        if self.firmness >= FIRM {
            let go_on = self.firmness < FIRMEST && self.used(predictors).any(outside);
            return go_on.then_some(Self { firmness: self.firmness * 10.0, ..*self });
        }
        self.firmer().filter(|_| !self.touched(predictors).is_empty())
    }
}
