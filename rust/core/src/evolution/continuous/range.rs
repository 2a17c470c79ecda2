//! Where a transform's parameter is sought, and on what scale its likelihood is smooth.

use crate::tree::{Model, STRONG_PULL};

/// The weakest pull, on a tree of height 1, where optima or an equilibrium need one.
const LEAST_PULL: f64 = 1e-3;
/// The greatest ratio between starting values beyond the strong pull.
const PULL_RATIO: f64 = 4.0;

#[derive(Debug, Clone)]
pub(super) struct Range {
    model: Option<Model>,
    /// How far below 0 and above 1 a λ may make the covariance singular. The likelihood bends there.
    margins: (f64, f64),
    /// The tree's height, if the parameter is a rate.
    pub unit: f64,
    /// Where a search starts, in rising order. The ends are its bounds.
    pub grid: Vec<f64>,
}

impl Range {
    pub fn new(model: Option<Model>, height: f64, margins: (f64, f64), needs_pull: bool) -> Self {
        let least = if needs_pull { LEAST_PULL } else { 0.0 };
        let (grid, unit): (&[f64], f64) = match model {
            None => (&[0.0], 1.0),
            Some(Model::Lambda) => (&[0.0, 0.1, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 1.0], 1.0),
            Some(Model::OrnsteinUhlenbeck) => {
                (&[least, 0.25, 1.0, 2.0, 4.0, 8.0, 16.0, 40.0, 100.0, STRONG_PULL], height)
            }
            Some(Model::EarlyBurst) => (&[-12.0, -8.0, -5.0, -3.0, -2.0, -1.0, -0.4, 0.0], height),
            Some(Model::Kappa) => (&[0.0, 0.2, 0.4, 0.6, 0.8, 1.0], 1.0),
            Some(Model::Delta) => (&[0.01, 0.1, 0.3, 0.6, 1.0, 1.5, 2.0, 3.0], 1.0),
        };
        Self { model, margins, unit, grid: grid.iter().map(|value| value / unit).collect() }
    }

    /// With pulls up to the `last`.
    pub fn reaching(mut self, last: f64) -> Self {
        let strong = self.ends().1;
        if self.model == Some(Model::OrnsteinUhlenbeck) && last > 1.1 * strong {
            let steps = (last / strong).log(PULL_RATIO).ceil();
            let at = |step: u32| strong * (last / strong).powf(f64::from(step) / steps);
            self.grid.extend((1..=steps as u32).map(at));
        }
        self
    }

    /// Without the pulls that only the closest relatives can tell apart, which few data need.
    pub fn usual(&self) -> Self {
        let mut range = self.clone();
        range.grid.retain(|value| value * self.unit < 1.01 * STRONG_PULL);
        range
    }

    /// The value that is nearest to Brownian motion.
    pub fn neutral(&self) -> f64 {
        match self.model {
            Some(Model::Lambda | Model::Kappa | Model::Delta) => 1.0,
            _ => self.grid[0].max(0.0),
        }
    }

    pub fn ends(&self) -> (f64, f64) {
        (self.grid[0], self.grid[self.grid.len() - 1])
    }

    /// The coordinates of the ends.
    pub fn bounds(&self) -> (f64, f64) {
        (self.coordinate(self.ends().0), self.coordinate(self.ends().1))
    }

    pub fn coordinate(&self, value: f64) -> f64 {
        match self.model {
            Some(Model::Lambda) => {
                ((self.margins.0 + value) / (self.margins.1 + (1.0 - value))).ln()
            }
            Some(Model::OrnsteinUhlenbeck) => (value * self.unit).ln_1p(),
            Some(Model::Delta) => value.ln(),
            _ => value * self.unit,
        }
    }

    /// The value at a coordinate; at a bound, exactly that end.
    pub fn value(&self, coordinate: f64) -> f64 {
        match self.model {
            _ if coordinate == self.bounds().0 => self.ends().0,
            _ if coordinate == self.bounds().1 => self.ends().1,
            Some(Model::Lambda) => {
                let (below, above) = self.margins;
                ((1.0 + below + above) / (1.0 + (-coordinate).exp()) - below).clamp(0.0, 1.0)
            }
            Some(Model::OrnsteinUhlenbeck) => coordinate.exp_m1() / self.unit,
            Some(Model::Delta) => coordinate.exp(),
            _ => coordinate / self.unit,
        }
    }
}
