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
    /// Whether [`Objective::precondition`] is close enough to the inverse Hessian to need no
    /// rescaling, so that the gain that a step predicts decides when to stop.
    const PRECONDITIONED: bool = false;
    /// Whether the minimum may be a corner, at which the gradient does not vanish.
    const CORNERS: bool = false;

    /// Where `step` leads, if the objective is defined there.
    fn moved(&mut self, from: &Self::State, step: &[f64]) -> Option<Point<Self::State>>;
    /// The gain that no longer matters.
    fn negligible(&self, value: f64) -> f64;
    /// A step's length, as a multiple of the longest that is allowed.
    fn reach(&self, step: &[f64]) -> f64 {
        step.iter().fold(0.0, |longest, x| x.abs().max(longest))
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
pub(crate) fn descend<F: Objective>(
    objective: &mut F,
    here: &mut Point<F::State>,
    values: &mut Vec<f64>,
    max_steps: usize,
    control: &Control,
) -> Result<bool> {
    let (mut solved, mut memory) = (objective.precondition(&here.gradient), VecDeque::new());
    loop {
        control.check()?;
        let latest = memory.front().filter(|_| !F::PRECONDITIONED);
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
        let longest = objective.reach(&heading).recip().min(1.0);
        let lengths = (0..MAX_HALVINGS).map(|halvings| longest * 0.5f64.powi(halvings));
        let mut found = None;
        for length in lengths.take_while(|length| length * promise > least) {
            control.check()?;
            let step: Vec<f64> = heading.iter().map(|x| length * x).collect();
            let (trial, bar) =
                (objective.moved(&here.state, &step), here.value - 1e-4 * length * promise);
            found = trial.filter(|next| next.value < bar).map(|next| (next, step));
            if found.is_some() {
                break;
            }
        }
        let Some((next, step)) = found else {
            if promise <= negligible || memory.is_empty() {
                return Ok(promise <= negligible || F::CORNERS);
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

    fn moved(&mut self, from: &Array1<f64>, step: &[f64]) -> Option<Point<Array1<f64>>> {
        let state = from + &ArrayView1::from(step);
        let (value, gradient) = self.0(state.view())?;
        Some(Point { state, value, gradient: gradient.to_vec() })
    }

    fn negligible(&self, _: f64) -> f64 {
        self.1
    }
}

/// Descend from `start` until ten steps together gain less than `tolerance`. A failed line search
/// is convergence only if it promised less than that.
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
        Ok(())
    }
}
