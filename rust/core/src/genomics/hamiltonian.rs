//! Hamiltonian Monte Carlo (Neal 2011). The mass matrix starts as the curvature at the mode, and
//! the warm-up stretches it wherever the draws spread further than that foretells.

use ndarray::{Array1, Array2, ArrayView1, Axis};

use crate::linalg::{gram, matmul, symmetric_eigen};
use crate::optimize::{Search, descent, hessian};
use crate::posterior::Stream;
use crate::runtime::Control;
use crate::{Error, Result};

const ACCEPTANCE: f64 = 0.85;
const FIRST_WINDOW: usize = 30;
const LAST_WINDOW: usize = 2000;
const MAX_STEPS: f64 = 100.0;
/// A quarter turn, π/2, makes a normal's draws independent. A trajectory's length is in this range.
const LENGTHS: [f64; 2] = [1.1, 2.3];
/// The least curvature that the mass matrix assumes, so that no direction is taken for flat.
const MIN_CURVATURE: f64 = 0.25;

/// A position, with minus the log density and its gradient there, and whatever else was computed.
pub(super) struct Point<T> {
    pub x: Array1<f64>,
    pub energy: f64,
    pub gradient: Array1<f64>,
    pub detail: T,
}

pub(super) struct Hamiltonian {
    /// One row an axis of a normal approximation, one standard deviation long.
    axes: Array2<f64>,
    /// The rows that measure a position along those axes.
    gauges: Array2<f64>,
    step: f64,
    /// The positions since the axes last changed, and how many are to be gathered.
    recent: Array2<f64>,
    window: usize,
}

impl Hamiltonian {
    /// With the mode that is downhill from `start`.
    pub fn at_mode<T>(
        at: impl Fn(Array1<f64>) -> Option<Point<T>>,
        start: Array1<f64>,
        control: &Control,
    ) -> Result<(Self, Array1<f64>)> {
        let slope =
            |x: ArrayView1<'_, f64>| at(x.to_owned()).map(|point| (point.energy, point.gradient));
        let mode = descent::minimize(slope, start, 1e-3, 2000, control)?.position;
        let mut objective = |x: &[f64], gradient: &mut [f64]| -> Result<f64> {
            let point = at(x.to_vec().into()).ok_or(Error::NoConvergence("sampler"))?;
            gradient.iter_mut().zip(point.gradient).for_each(|(out, own)| *out = own);
            Ok(point.energy)
        };
        let curvature = hessian(&mut objective, &mode.to_vec(), &Search::default(), control)?;
        let eigen = symmetric_eigen(curvature.view())?;
        let spreads = eigen.values.mapv(|value| value.abs().max(MIN_CURVATURE).sqrt().recip());
        let (directions, spreads) = (eigen.vectors.t(), spreads.insert_axis(Axis(1)));
        let sampler = Self {
            axes: (&directions * &spreads).as_standard_layout().into_owned(),
            gauges: &directions / &spreads,
            step: (mode.len() as f64).powf(-0.25),
            recent: Array2::zeros((0, mode.len())),
            window: FIRST_WINDOW,
        };
        Ok((sampler, mode))
    }

    fn normals(&self, random: &mut Stream) -> Array1<f64> {
        (0..self.axes.nrows()).map(|_| random.normal()).collect()
    }

    /// A draw from the normal approximation, less its mean.
    pub fn scatter(&self, random: &mut Stream) -> Array1<f64> {
        self.along(&self.normals(random))
    }

    fn along(&self, lengths: &Array1<f64>) -> Array1<f64> {
        let mut sum = Array1::zeros(lengths.len());
        self.axes
            .outer_iter()
            .zip(lengths)
            .for_each(|(axis, &length)| sum.scaled_add(length, &axis));
        sum
    }

    /// Lengthen the axes along which the recent draws vary more than chance allows.
    fn stretch(&mut self) -> Result<()> {
        let (count, size) = self.recent.dim();
        let mean = self.recent.sum_axis(Axis(0)) / count as f64;
        let along = matmul(self.gauges.view(), (&self.recent - &mean).t());
        let eigen = symmetric_eigen((gram(along.view()) / count as f64).view())?;
        let chance = (1.0 + (size as f64 / count as f64).sqrt()).powi(2);
        let factors = eigen.values.mapv(|value| if value > chance { value.sqrt() } else { 1.0 });
        let factors = factors.insert_axis(Axis(1));
        self.axes = matmul(eigen.vectors.t(), self.axes.view()) * &factors;
        self.gauges = matmul(eigen.vectors.t(), self.gauges.view()) / &factors;
        (self.recent, self.window) = (Array2::zeros((0, size)), 2 * count);
        Ok(())
    }

    /// Learn from a trajectory that had this `chance` and led to `x`, with `left` more to come.
    pub fn tune(&mut self, chance: f64, x: ArrayView1<'_, f64>, left: usize) -> Result<()> {
        let change = (chance - ACCEPTANCE) / (self.recent.nrows() as f64 + 3.0).powf(0.6);
        self.step = (self.step * change.exp()).min(1.5);
        if self.recent.nrows() < LAST_WINDOW {
            self.recent.push_row(x).expect("equal widths");
        }
        if self.recent.nrows() == self.window && left >= FIRST_WINDOW {
            self.stretch()?;
        }
        Ok(())
    }

    /// About the most steps that a trajectory takes.
    pub fn cost(&self) -> f64 {
        (LENGTHS[1] / self.step).ceil().min(MAX_STEPS)
    }

    /// Follow one trajectory of at most `budget` steps, and move `current` to its end with the chance that is returned.
    pub fn advance<T>(
        &self,
        at: impl Fn(Array1<f64>) -> Option<Point<T>>,
        current: &mut Point<T>,
        budget: f64,
        random: &mut Stream,
    ) -> f64 {
        // Some short steps let a chain into and out of places that curve more than the mode does.
        let shortened = if random.uniform() < 0.1 { 0.4 } else { 1.0 };
        let longest = self.step * shortened;
        let length = LENGTHS[0] + (LENGTHS[1] - LENGTHS[0]) * random.uniform();
        let steps = (length / longest).ceil().min((budget / shortened).ceil());
        let step = longest.min(length / steps);
        let kinetic = |momentum: &Array1<f64>| momentum.dot(momentum) / 2.0;
        let mut momentum = self.normals(random);
        let before = current.energy + kinetic(&momentum);
        let mut end: Option<Point<T>> = None;
        for _ in 0..steps as usize {
            let from = end.as_ref().unwrap_or(current);
            momentum.scaled_add(-step / 2.0, &self.axes.dot(&from.gradient));
            end = at(self.along(&momentum) * step + &from.x);
            let Some(point) = &end else { break };
            momentum.scaled_add(-step / 2.0, &self.axes.dot(&point.gradient));
        }
        let gain = end.as_ref().map_or(f64::NAN, |end| before - end.energy - kinetic(&momentum));
        let chance = if gain.is_nan() { 0.0 } else { gain.exp().min(1.0) };
        if let Some(end) = end.filter(|_| random.uniform() < chance) {
            *current = end;
        }
        chance
    }
}
