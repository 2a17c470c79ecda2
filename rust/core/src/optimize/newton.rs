//! Newton and quasi-Newton steps within bounds, for smooth functions of tens of parameters.

use ndarray::{Array1, Array2};

use crate::linalg::small::solve_positive;
use crate::linalg::symmetric_eigen;
use crate::runtime::Control;
use crate::{Error, Result};

/// A function to minimise. Parameters should have a scale near one.
pub trait Objective {
    /// Whether [`Objective::curvature`] is the Hessian itself, which the search then never amends.
    const EXACT_CURVATURE: bool = false;
    /// The most that one step may change a parameter.
    const LONGEST_STEP: f64 = f64::INFINITY;

    /// The value at `x`, with its gradient. Outside the function's domain, return infinity.
    ///
    /// # Errors
    /// Whatever should end the search.
    fn evaluate(&mut self, x: &[f64], gradient: &mut [f64]) -> Result<f64>;

    /// The Hessian at the point last evaluated, or a cheap likeness such as the information.
    /// Without one, the search learns the curvature from its steps (BFGS).
    fn curvature(&mut self) -> Option<Array2<f64>> {
        None
    }

    /// Whether the minimum may be a corner near the point last evaluated. The gradient does not
    /// vanish at one, and the search has converged when no step gains anything.
    fn has_corners(&self) -> bool {
        false
    }
}

impl<F: FnMut(&[f64], &mut [f64]) -> Result<f64>> Objective for F {
    fn evaluate(&mut self, x: &[f64], gradient: &mut [f64]) -> Result<f64> {
        self(x, gradient)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Search<'a> {
    /// A lower and an upper bound for each parameter; empty for none.
    pub bounds: &'a [(f64, f64)],
    /// Stop when a step promises to gain less. For a deviance, its root is about the error that
    /// is left, in standard errors.
    pub tolerance: f64,
    pub max_iterations: usize,
}

impl Default for Search<'_> {
    fn default() -> Self {
        Self { bounds: &[], tolerance: 1e-14, max_iterations: 500 }
    }
}

#[derive(Debug, Clone)]
pub struct Minimum {
    pub x: Vec<f64>,
    pub value: f64,
    /// The value at the start and after each iteration.
    pub trace: Vec<f64>,
    pub converged: bool,
}

/// A promised gain that rounding hides is no failure when it is as small as this.
const NEGLIGIBLE_GAIN: f64 = 1e-6;
/// Exact steps that together gain no more than that are following a level valley.
const LEVEL_STEPS: usize = 12;

#[derive(Clone)]
struct Point {
    x: Vec<f64>,
    value: f64,
    gradient: Array1<f64>,
}

impl Point {
    fn at(objective: &mut impl Objective, x: Vec<f64>) -> Result<Self> {
        let mut gradient = vec![0.0; x.len()];
        let value = objective.evaluate(&x, &mut gradient)?;
        let usable = value.is_finite() && gradient.iter().all(|slope| slope.is_finite());
        Ok(Self { x, value: if usable { value } else { f64::INFINITY }, gradient: gradient.into() })
    }

    fn rounding(&self) -> f64 {
        1e-11 * (1.0 + self.value.abs())
    }
}

impl Search<'_> {
    fn bound(&self, i: usize) -> (f64, f64) {
        self.bounds.get(i).copied().unwrap_or((f64::NEG_INFINITY, f64::INFINITY))
    }

    fn clamp(&self, x: impl Iterator<Item = f64>) -> Vec<f64> {
        x.enumerate().map(|(i, x)| x.max(self.bound(i).0).min(self.bound(i).1)).collect()
    }

    fn blocks(&self, i: usize, x: f64, direction: f64) -> bool {
        (x <= self.bound(i).0 && direction <= 0.0) || (x >= self.bound(i).1 && direction >= 0.0)
    }

    /// Newton's step in the parameters that no bound holds, and any direction that curves down.
    fn step(&self, point: &Point, hessian: &Array2<f64>) -> Result<Step> {
        let size = point.x.len();
        let mut free: Vec<usize> =
            (0..size).filter(|&i| !self.blocks(i, point.x[i], -point.gradient[i])).collect();
        loop {
            let spread = |part: &Array1<f64>| {
                let mut whole = Array1::zeros(size);
                free.iter().zip(part).for_each(|(&i, &value)| whole[i] = value);
                whole
            };
            let part = Array2::from_shape_fn((free.len(), free.len()), |(i, j)| {
                hessian[[free[i], free[j]]]
            });
            let step = descent(part, free.iter().map(|&i| point.gradient[i]).collect())?;
            let (newton, down) = (spread(&step.newton), step.down.as_ref().map(spread));
            let before = free.len();
            free.retain(|&i| !self.blocks(i, point.x[i], newton[i]));
            if free.len() == before {
                return Ok(Step { newton, down });
            }
        }
    }

    /// The first point along `step`, ever nearer, that improves on `from`.
    fn along<F: Objective>(
        &self,
        objective: &mut F,
        from: &Point,
        step: &Array1<f64>,
        control: &Control,
    ) -> Result<Option<Point>> {
        let longest = |x: f64| (2.0 + 2.0 * x.abs()).min(F::LONGEST_STEP);
        let reach = from.x.iter().zip(step).map(|(&x, step)| step.abs() / longest(x));
        let mut length = 1.0 / reach.fold(1.0, f64::max);
        for _ in 0..20 {
            control.check()?;
            let x = self.clamp(from.x.iter().zip(step).map(|(x, step)| x + length * step));
            let moved: Array1<f64> = x.iter().zip(&from.x).map(|(new, old)| new - old).collect();
            let (trial, slope) = (Point::at(objective, x)?, from.gradient.dot(&moved));
            let gain = from.value - trial.value;
            // Near the minimum, slopes still tell what rounding hides in the values.
            let flatter = trial.gradient.dot(&moved).abs() < -0.9 * slope;
            if gain > from.rounding().max(-1e-4 * slope) || (gain > -from.rounding() && flatter) {
                return Ok(Some(trial));
            }
            let vertex = slope / (2.0 * (slope + gain));
            length *= if vertex > 0.1 { vertex.min(0.5) } else { 0.1 };
        }
        Ok(None)
    }
}

struct Step {
    newton: Array1<f64>,
    down: Option<Array1<f64>>,
}

/// Where the Hessian is not positive definite, its eigenvalues count by their size.
fn descent(hessian: Array2<f64>, gradient: Array1<f64>) -> Result<Step> {
    if gradient.is_empty() {
        return Ok(Step { newton: gradient, down: None });
    }
    if let Some(step) = solve_positive(hessian.clone(), gradient.clone()) {
        return Ok(Step { newton: -step, down: None });
    }
    let eigen = symmetric_eigen(hessian.view())?;
    let floor = 1e-10 * eigen.values.fold(1e-10, |largest: f64, value| largest.max(value.abs()));
    let along = gradient.dot(&eigen.vectors) / eigen.values.mapv(|value| -value.abs().max(floor));
    let last = gradient.len() - 1;
    let down = (eigen.values[last] < -1e3 * floor).then(|| {
        let direction = eigen.vectors.column(last);
        &direction * -gradient.dot(&direction).signum()
    });
    Ok(Step { newton: eigen.vectors.dot(&along), down })
}

/// Make `hessian` agree with the change of slope between two points, by the BFGS formula.
fn learn(hessian: &mut Array2<f64>, from: &Point, to: &Point) {
    let step: Array1<f64> = to.x.iter().zip(&from.x).map(|(new, old)| new - old).collect();
    let (change, expected) = (&to.gradient - &from.gradient, hessian.dot(&step));
    let (found, assumed) = (change.dot(&step), expected.dot(&step));
    if assumed > 0.0 && found > 1e-8 * assumed {
        for (i, mut row) in hessian.outer_iter_mut().enumerate() {
            row.scaled_add(change[i] / found, &change);
            row.scaled_add(-expected[i] / assumed, &expected);
        }
    }
}

/// The Hessian, by differences of the gradient: central ones, except at a bound or where the
/// domain ends.
///
/// # Errors
/// Those of `objective`, or cancellation.
pub fn hessian(
    objective: &mut impl Objective,
    x: &[f64],
    search: &Search<'_>,
    control: &Control,
) -> Result<Array2<f64>> {
    let mut hessian = Array2::zeros((x.len(), x.len()));
    for (i, mut row) in hessian.outer_iter_mut().enumerate() {
        let mut beside = |side: f64| {
            control.check()?;
            let shift = |j: usize| if j == i { side * 1e-4 * (0.1 + x[i].abs()) } else { 0.0 };
            let point = Point::at(objective, search.clamp((0..x.len()).map(|j| x[j] + shift(j))))?;
            if point.value.is_finite() { Ok(point) } else { Point::at(objective, x.to_vec()) }
        };
        let (below, above) = (beside(-1.0)?, beside(1.0)?);
        if above.x[i] > below.x[i] {
            row.assign(&((above.gradient - below.gradient) / (above.x[i] - below.x[i])));
        }
    }
    Ok((&hessian + &hessian.t()) / 2.0)
}

/// A local minimum near `start`. The last evaluation need not have been at the minimum.
///
/// # Errors
/// Those of `objective`, cancellation, or a start outside the domain.
pub fn minimize<F: Objective>(
    objective: &mut F,
    start: &[f64],
    search: &Search<'_>,
    control: &Control,
) -> Result<Minimum> {
    let mut point = Point::at(objective, search.clamp(start.iter().copied()))?;
    if !point.value.is_finite() {
        return Err(Error::NoConvergence("optimiser"));
    }
    let (mut trace, mut converged) = (vec![point.value], false);
    let mut last: Option<(Point, Array2<f64>)> = None;
    // Iterations for which the objective's own curvature is distrusted, and since differencing.
    let (mut distrusted, mut age, mut corners) = (false, 0, false);
    while trace.len() <= search.max_iterations {
        let stale = !F::EXACT_CURVATURE && age > 10 + 2 * start.len();
        distrusted |= stale;
        let own = if distrusted { None } else { objective.curvature() };
        let own = own.filter(|own| own.iter().all(|entry| entry.is_finite()));
        let differenced = own.is_none() && (stale || last.is_none());
        let curvature = match (own, last.take()) {
            (Some(own), _) if F::EXACT_CURVATURE => own,
            (Some(mut own), Some((before, _))) if before.value - point.value < 0.1 => {
                learn(&mut own, &before, &point);
                own
            }
            (Some(own), _) => own,
            (None, Some((before, mut learnt))) if !stale => {
                learn(&mut learnt, &before, &point);
                learnt
            }
            (None, _) => hessian(objective, &point.x, search, control)?,
        };
        age = if differenced { 0 } else { age + 1 };
        let Step { newton, down } = search.step(&point, &curvature)?;
        let promised = -point.gradient.dot(&newton) / 2.0;
        let mut next = None;
        if let Some(down) = down.filter(|_| promised < 1e-2) {
            next = search.along(objective, &point, &(down * 0.1 + &newton), control)?;
            next = next.filter(|next| next.value < point.value - point.rounding());
        }
        let earlier = trace.iter().rev().nth(LEVEL_STEPS).filter(|_| F::EXACT_CURVATURE);
        let level = earlier.is_some_and(|value| value - point.value + promised < NEGLIGIBLE_GAIN);
        if level || (next.is_none() && promised <= search.tolerance) {
            converged = true;
            break;
        }
        if next.is_none() {
            next = search.along(objective, &point, &newton, control)?;
        }
        corners |= objective.has_corners();
        match next {
            Some(next) => {
                trace.push(next.value);
                last = Some((std::mem::replace(&mut point, next), curvature));
            }
            None if differenced || F::EXACT_CURVATURE => {
                converged = corners || promised < NEGLIGIBLE_GAIN.max(point.rounding());
                break;
            }
            None => distrusted = true,
        }
    }
    Ok(Minimum { x: point.x, value: point.value, trace, converged })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn banana(x: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let gap = x[1] - x[0] * x[0];
        gradient[0] = -400.0 * gap * x[0] - 2.0 * (1.0 - x[0]);
        gradient[1] = 200.0 * gap;
        Ok(100.0 * gap * gap + (1.0 - x[0]).powi(2))
    }

    #[test]
    fn follows_a_curved_valley_to_its_end_or_to_a_bound() -> Result<()> {
        let control = Control::default();
        let free = minimize(&mut banana, &[-1.2, 1.0], &Search::default(), &control)?;
        assert!(free.converged && (free.x[0] - 1.0).abs() < 1e-6);
        let search = Search { bounds: &[(-2.0, 0.5), (-2.0, 2.0)], ..Search::default() };
        let held = minimize(&mut banana, &[-1.2, 1.0], &search, &control)?;
        assert!(held.converged && held.x[0] == 0.5 && (held.x[1] - 0.25).abs() < 1e-7);
        Ok(())
    }

    #[test]
    fn leaves_a_maximum_where_the_gradient_is_zero() -> Result<()> {
        let mut well = |x: &[f64], gradient: &mut [f64]| {
            gradient[0] = 4.0 * x[0] * (x[0] * x[0] - 1.0);
            Ok((x[0] * x[0] - 1.0).powi(2))
        };
        let found = minimize(&mut well, &[0.0], &Search::default(), &Control::default())?;
        assert!((found.x[0].abs() - 1.0).abs() < 1e-6);
        Ok(())
    }
}
