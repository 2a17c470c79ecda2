//! The one loop that finds a mode: Newton's method, with damping and step control.

use crate::Result;
use crate::linalg::dot;

const MAX_ITERATIONS: usize = 200;

/// A log-likelihood, less any penalty, at some coefficients.
pub(super) trait Point {
    fn value(&self) -> f64;

    fn gradient(&self) -> &[f64];

    /// Whether it lies within the family's range.
    fn is_finite(&self) -> bool {
        self.value().is_finite() && self.gradient().iter().all(|x| x.is_finite())
    }
}

/// A function to maximise, with its linear solver.
pub(super) trait Surface {
    type Point: Point;

    /// The point that `length` times `step` leads to.
    fn moved(&self, from: &Self::Point, step: &[f64], length: f64) -> Result<Self::Point>;

    /// Newton's step, with `damping` times a positive stand-in added to the information. There is
    /// none unless that sum is positive definite.
    fn step(&mut self, at: &Self::Point, damping: f64) -> Result<Option<Vec<f64>>>;

    /// The share of a step that may be tried.
    fn safe_length(&self, _step: &[f64]) -> f64 {
        1.0
    }

    /// After a search that ended beyond the [`Walls`](super::edge::Walls), makes them firmer, and
    /// gives the same point again.
    fn tightened(&mut self, at: &Self::Point) -> Result<Option<Self::Point>>;
}

/// For the squared length of a step, in standard errors.
#[derive(Clone, Copy)]
pub(super) struct Tolerance {
    pub settled: f64,
    /// Below this, slow progress means rounding, or an estimate on its way to infinity.
    pub stalled: f64,
}

/// The surface's last step was computed at `point`, unless the iterations ran out.
pub(super) struct Mode<P> {
    pub point: P,
    pub iterations: usize,
    pub converged: bool,
    /// Whether the information there is positive definite.
    pub concave: bool,
    /// The step that was too short to take, if it is below the tolerance.
    pub remainder: Option<Vec<f64>>,
}

/// Newton's step, damped where the information is not positive definite (Levenberg–Marquardt).
fn damped_step<S: Surface>(surface: &mut S, at: &S::Point) -> Result<Option<(Vec<f64>, bool)>> {
    if let Some(step) = surface.step(at, 0.0)? {
        return Ok(Some((step, true)));
    }
    for amount in (-6..6).map(|k| 4f64.powi(k)) {
        if surface.step(at, amount)?.is_some() {
            return Ok(surface.step(at, 2.0 * amount)?.map(|step| (step, false)));
        }
    }
    Ok(None)
}

/// The mode within the range of the mean.
pub(super) fn maximise<S: Surface>(
    surface: &mut S,
    point: S::Point,
    tolerance: Tolerance,
) -> Result<Mode<S::Point>> {
    let mut mode = climb(surface, point, tolerance)?;
    while let Some(point) = surface.tightened(&mode.point)? {
        let next = climb(surface, point, tolerance)?;
        mode = Mode { iterations: mode.iterations + next.iterations, ..next };
    }
    Ok(mode)
}

fn climb<S: Surface>(
    surface: &mut S,
    point: S::Point,
    tolerance: Tolerance,
) -> Result<Mode<S::Point>> {
    let mut mode = Mode { point, iterations: 0, converged: false, concave: false, remainder: None };
    let (mut earlier, mut reach) = (f64::INFINITY, 1.0);
    while mode.point.is_finite() && mode.iterations < MAX_ITERATIONS {
        let point = &mode.point;
        let Some((step, concave)) = damped_step(surface, point)? else { break };
        let gain = dot(&step, point.gradient());
        let rounding = tolerance.stalled.max(1e-13 * point.value().abs());
        mode.concave = concave;
        if gain < tolerance.settled || (gain < rounding && gain > 0.1 * earlier) {
            let whole = gain < tolerance.settled && concave && surface.safe_length(&step) == 1.0;
            (mode.converged, mode.remainder) = (true, whole.then_some(step));
            break;
        }
        earlier = gain;
        let mut length = (reach * surface.safe_length(&step)).min(1.0);
        mode.point = loop {
            let trial = surface.moved(point, &step, length)?;
            let rise = trial.value() - point.value();
            // Near the top, rounding in the sum can hide a rise that the slope still shows.
            let flatter = dot(&step, trial.gradient()).abs() < 0.9 * gain;
            let hidden = rise > -1e-2 && ((gain < 1e-2 && flatter) || (gain < 1e-11 && concave));
            if trial.is_finite() && (rise > 1e-4 * length * gain || hidden) {
                // Double the step limit when a shortened step achieves half its predicted gain.
                reach = if length < 1.0 && rise > 0.5 * length * gain { 2.0 * reach } else { 1.0 };
                break trial;
            }
            length /= 2.0;
            if length < 1e-10 {
                mode.converged = gain < 1e-6;
                return Ok(mode);
            }
        };
        mode.iterations += 1;
    }
    Ok(mode)
}
