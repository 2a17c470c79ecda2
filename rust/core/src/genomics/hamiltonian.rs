//! Hamiltonian Monte Carlo (Neal 2011), with the curvature at the mode as its mass matrix.

use ndarray::{Array1, Array2, ArrayView1};

use crate::linalg::symmetric_eigen;
use crate::optimize::{Search, descent, hessian};
use crate::posterior::Stream;
use crate::runtime::Control;
use crate::{Error, Result};

const ACCEPTANCE: f64 = 0.85;
const MAX_STEPS: f64 = 100.0;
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
    /// One row an axis of the mode's normal approximation, one standard deviation long.
    axes: Array2<f64>,
    step: f64,
    tuned: usize,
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
        let axes = Array2::from_shape_fn(curvature.dim(), |(axis, i)| {
            eigen.vectors[[i, axis]] / eigen.values[axis].abs().max(MIN_CURVATURE).sqrt()
        });
        Ok((Self { axes, step: (mode.len() as f64).powf(-0.25), tuned: 0 }, mode))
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

    /// Follow one trajectory, and move `current` to its end if that is accepted.
    pub fn advance<T>(
        &mut self,
        at: impl Fn(Array1<f64>) -> Option<Point<T>>,
        current: &mut Point<T>,
        random: &mut Stream,
        warming: bool,
    ) {
        // A quarter turn, π/2, makes a normal's draws independent. Some short steps let a chain
        // into and out of places that curve more than the mode does.
        let longest = self.step * if random.uniform() < 0.1 { 0.4 } else { 1.0 };
        let length = 1.1 + 1.2 * random.uniform();
        let steps = (length / longest).ceil().min(MAX_STEPS);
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
        if warming {
            self.tuned += 1;
            let change = (chance - ACCEPTANCE) / (self.tuned as f64 + 2.0).powf(0.6);
            self.step = (self.step * change.exp()).min(1.5);
        }
    }
}
