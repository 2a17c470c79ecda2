//! Limited-memory BFGS (Nocedal and Wright 2006, chapter 7).

use std::collections::VecDeque;

use ndarray::{Array1, ArrayView1};

use crate::linalg::dot;
use crate::linalg::small::add_scaled;
use crate::runtime::Control;
use crate::{Error, Result};

/// Without a preconditioner, progress is judged over this many steps.
const WINDOW: usize = 10;
const MAX_HALVINGS: i32 = 40;

pub(crate) struct Point<S> {
    pub state: S,
    pub value: f64,
    pub gradient: Vec<f64>,
}

/// A function to minimise, over states that a vector of steps can move.
pub(crate) trait Objective {
    type State;
    /// The number of past steps that are kept.
    const MEMORY: usize;
    /// Whether [`Objective::precondition`] is close enough to the inverse Hessian that the gain
    /// that a step predicts decides when to stop.
    const PRECONDITIONED: bool = false;
    /// Whether each step scales the preconditioner to the latest curvature (their equation 7.20).
    const RESCALED: bool = true;
    /// A step that finds no positive curvature teaches nothing, so the next is this much longer.
    const EXPANSION: f64 = 1.0;

    /// Where `step` leads, if the objective is defined there.
    fn moved(&mut self, from: &Self::State, step: &[f64]) -> Result<Option<Point<Self::State>>>;
    /// The gain that no longer matters.
    fn negligible(&self, value: f64) -> f64;
    /// A step's length, as a multiple of the longest that is allowed.
    fn reach(&self, step: &[f64]) -> f64 {
        step.iter().fold(0.0, |longest, x| x.abs().max(longest))
    }
    /// The reach below which the gradient cannot locate the minimum, as beside a corner.
    fn resolution(&self) -> f64 {
        0.0
    }
    /// A linear map that approximates the inverse Hessian.
    fn precondition(&self, gradient: &[f64]) -> Vec<f64> {
        gradient.iter().map(|x| 0.25 * x).collect()
    }
    /// Called after each step. Tells whether it changed the preconditioner.
    fn renew(&mut self, _values: usize, _at: &Self::State) -> Result<bool> {
        Ok(false)
    }
}

/// One step, and the change that it made in the gradient and in the preconditioned gradient.
struct Secant {
    step: Vec<f64>,
    change: Vec<f64>,
    solved: Vec<f64>,
    curvature: f64,
}

pub(crate) fn difference(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a - b).collect()
}

/// The two-loop recursion. The preconditioner is linear, so what it gave for the gradients suffices.
fn direction(memory: &VecDeque<Secant>, gradient: &[f64], solved: &[f64], scale: f64) -> Vec<f64> {
    let (mut rest, mut ascent, mut weights) = (gradient.to_vec(), solved.to_vec(), Vec::new());
    for secant in memory {
        let weight = dot(&secant.step, &rest) / secant.curvature;
        add_scaled(&mut rest, -weight, &secant.change);
        add_scaled(&mut ascent, -weight, &secant.solved);
        weights.push(weight);
    }
    ascent.iter_mut().for_each(|x| *x *= scale);
    for (secant, weight) in memory.iter().zip(weights).rev() {
        let correction = weight - dot(&secant.change, &ascent) / secant.curvature;
        add_scaled(&mut ascent, correction, &secant.step);
    }
    ascent.into_iter().map(|x| -x).collect()
}

/// Move `here` downhill, and tell whether it converged. `values` ends with the value at `here`,
/// and gains one for each step, until it holds `max_steps` beyond its first.
///
/// A failed line search proves nothing: the step that it tried must have predicted a negligible
/// gain, or have been within the objective's resolution.
pub(crate) fn descend<F: Objective>(
    objective: &mut F,
    here: &mut Point<F::State>,
    values: &mut Vec<f64>,
    max_steps: usize,
    control: &Control,
) -> Result<bool> {
    let (mut solved, mut memory) = (objective.precondition(&here.gradient), VecDeque::new());
    let mut stretch = 1.0;
    loop {
        control.check()?;
        let latest = memory.front().filter(|_| F::RESCALED);
        let scale =
            latest.map_or(1.0, |last: &Secant| last.curvature / dot(&last.change, &last.solved));
        let heading = direction(&memory, &here.gradient, &solved, scale);
        let (promise, negligible) =
            (-dot(&heading, &here.gradient), objective.negligible(here.value));
        let least = if F::PRECONDITIONED { negligible } else { 0.0 };
        let earlier = values.iter().nth_back(WINDOW).filter(|_| !F::PRECONDITIONED);
        if !promise.is_finite()
            || promise <= least
            || earlier.is_some_and(|x| x - here.value < negligible)
        {
            return Ok(promise.is_finite());
        }
        if values.len() > max_steps {
            return Ok(false);
        }
        let reach = objective.reach(&heading);
        let (longest, unresolved) = (reach.recip().min(stretch), reach < objective.resolution());
        let lengths = (0..MAX_HALVINGS).map(|halvings| longest * 0.5f64.powi(halvings));
        let mut found = None;
        // Even a negligible gain shows curvature that the preconditioner lacks.
        for length in lengths.take_while(|length| !unresolved || length * promise > least) {
            control.check()?;
            let step: Vec<f64> = heading.iter().map(|x| length * x).collect();
            let (trial, bar) =
                (objective.moved(&here.state, &step)?, here.value - 1e-4 * length * promise);
            found = trial.filter(|next| next.value < bar).map(|next| (next, step, length));
            if found.is_some() {
                break;
            }
        }
        let Some((next, step, length)) = found else {
            if promise <= negligible || memory.is_empty() {
                return Ok(promise <= negligible || unresolved);
            }
            memory.clear();
            continue;
        };
        values.push(next.value);
        if objective.renew(values.len(), &next.state)? {
            memory.clear();
            solved = objective.precondition(&next.gradient);
        } else {
            let before = std::mem::replace(&mut solved, objective.precondition(&next.gradient));
            let change = difference(&next.gradient, &here.gradient);
            let curvature = dot(&step, &change);
            if curvature > if F::PRECONDITIONED { 0.0 } else { 1e-10 * dot(&change, &change) } {
                memory.truncate(F::MEMORY - 1);
                memory.push_front(Secant {
                    step,
                    change,
                    solved: difference(&solved, &before),
                    curvature,
                });
                stretch = 1.0;
            } else if F::EXPANSION > 1.0 {
                stretch = F::EXPANSION * length;
            }
        }
        *here = next;
    }
}

#[derive(Debug, Clone)]
pub struct Minimum {
    pub position: Array1<f64>,
    pub value: f64,
    pub converged: bool,
}

/// A smooth function of a vector, and the gain that is negligible.
struct Smooth<F>(F, f64);

impl<F: FnMut(ArrayView1<'_, f64>) -> Option<(f64, Array1<f64>)>> Objective for Smooth<F> {
    type State = Array1<f64>;
    const MEMORY: usize = 30;

    fn moved(&mut self, from: &Array1<f64>, step: &[f64]) -> Result<Option<Point<Array1<f64>>>> {
        let state = from + &ArrayView1::from(step);
        let found = self.0(state.view());
        Ok(found.map(|(value, gradient)| Point { state, value, gradient: gradient.to_vec() }))
    }

    fn negligible(&self, _: f64) -> f64 {
        self.1
    }
}

/// Descend from `start` until ten steps together gain less than `tolerance`.
///
/// `objective` gives the value and the gradient, or `None` where it is undefined. No step changes a
/// parameter by more than one, so they should be scaled accordingly.
///
/// # Errors
/// The objective is undefined at the start, or the work is cancelled.
pub fn minimize(
    mut objective: impl FnMut(ArrayView1<'_, f64>) -> Option<(f64, Array1<f64>)>,
    start: Array1<f64>,
    tolerance: f64,
    max_steps: usize,
    control: &Control,
) -> Result<Minimum> {
    let (value, gradient) = objective(start.view()).ok_or(Error::NoConvergence("fit"))?;
    let mut here = Point { state: start, value, gradient: gradient.to_vec() };
    let mut smooth = Smooth(objective, tolerance);
    let converged = descend(&mut smooth, &mut here, &mut vec![value], max_steps, control)?;
    Ok(Minimum { position: here.state, value: here.value, converged })
}

/// A costly function without a gradient, and the gain that is negligible.
struct Differenced<F>(F, f64);

impl<F: FnMut(&[f64]) -> Result<f64>> Objective for Differenced<F> {
    /// The position and its value: only a lower point is worth a gradient.
    type State = (Vec<f64>, f64);
    /// Far from the minimum, older curvature misleads.
    const MEMORY: usize = 5;
    const PRECONDITIONED: bool = true;
    const EXPANSION: f64 = 4.0;

    fn moved(&mut self, from: &Self::State, step: &[f64]) -> Result<Option<Point<Self::State>>> {
        const NUDGE: f64 = 1e-4;
        let mut x = from.0.clone();
        add_scaled(&mut x, 1.0, step);
        let value = self.0(&x)?;
        if value >= from.1 {
            return Ok(None);
        }
        let slope = |i: usize| {
            let mut beside = x.clone();
            beside[i] += NUDGE;
            Ok((self.0(&beside)? - value) / NUDGE)
        };
        let gradient = (0..x.len()).map(slope).collect::<Result<_>>()?;
        Ok(Some(Point { state: (x, value), value, gradient }))
    }

    fn negligible(&self, _: f64) -> f64 {
        self.1
    }

    /// Steps have no limit.
    fn reach(&self, _: &[f64]) -> f64 {
        0.0
    }

    fn precondition(&self, gradient: &[f64]) -> Vec<f64> {
        gradient.to_vec()
    }
}

/// Descend from zero by forward differences, until a step predicts a gain below `tolerance`.
///
/// The `size` parameters should be scaled to unit curvature. `objective` is infinite outside its
/// domain. The result is rough, and meant as a start for Newton's method.
///
/// # Errors
/// Those of `objective`, cancellation, or a start outside the domain.
pub fn minimize_by_differences(
    objective: impl FnMut(&[f64]) -> Result<f64>,
    size: usize,
    tolerance: f64,
    control: &Control,
) -> Result<Minimum> {
    let (mut objective, zero) = (Differenced(objective, tolerance), vec![0.0; size]);
    let start = objective.moved(&(zero.clone(), f64::INFINITY), &zero)?;
    let mut here = start.ok_or(Error::NoConvergence("fit"))?;
    let (mut values, max_steps) = (vec![here.value], 50 + 10 * size);
    let converged = descend(&mut objective, &mut here, &mut values, max_steps, control)?;
    Ok(Minimum { position: here.state.0.into(), value: here.value, converged })
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn descends_rosenbrocks_valley() -> Result<()> {
        let valley = |at: ArrayView1<'_, f64>| {
            let (along, across) = (1.0 - at[0], at[1] - at[0] * at[0]);
            let gradient = array![-2.0 * along - 400.0 * at[0] * across, 200.0 * across];
            Some((along * along + 100.0 * across * across, gradient))
        };
        let found = minimize(valley, array![-1.2, 1.0], 1e-14, 2000, &Control::default())?;
        assert!(found.converged && found.position.iter().all(|x| (x - 1.0).abs() < 1e-5));
        Ok(())
    }

    #[test]
    fn a_failed_line_search_is_not_convergence() -> Result<()> {
        let cliff = |at: ArrayView1<'_, f64>| (at[0] >= 0.0).then(|| (at[0], array![1.0]));
        assert!(!minimize(cliff, array![0.0], 1e-8, 100, &Control::default())?.converged);
        let cliff = |at: &[f64]| Ok(if at[0] >= 0.0 { at[0] } else { f64::INFINITY });
        assert!(!minimize_by_differences(cliff, 1, 1e-8, &Control::default())?.converged);
        Ok(())
    }
}
