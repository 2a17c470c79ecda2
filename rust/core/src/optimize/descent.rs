//! Limited-memory BFGS (Nocedal and Wright 2006, chapter 7).

use std::collections::VecDeque;

use ndarray::{Array1, ArrayView1};

use crate::runtime::Control;
use crate::{Error, Result};

const MEMORY: usize = 30;
/// Progress is judged over this many steps.
const WINDOW: usize = 10;
const MAX_HALVINGS: usize = 40;

#[derive(Debug, Clone)]
pub struct Minimum {
    pub position: Array1<f64>,
    pub value: f64,
    pub converged: bool,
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
    let (mut value, mut gradient) = objective(start.view()).ok_or(Error::NoConvergence("fit"))?;
    let (mut position, mut values) = (start, vec![value]);
    let mut history = VecDeque::new();
    for _ in 0..max_steps {
        let mut step = -newton_step(&history, &gradient);
        step /= step.fold(1.0, |longest: f64, x| longest.max(x.abs()));
        let mut accepted = None;
        for _ in 0..MAX_HALVINGS {
            control.check()?;
            let bar = value + 1e-4 * step.dot(&gradient);
            accepted = objective((&position + &step).view()).filter(|trial| trial.0 <= bar);
            if accepted.is_some() {
                break;
            }
            step *= 0.5;
        }
        // Only rounding keeps so short a step downhill from gaining.
        let Some((lower, next)) = accepted else {
            return Ok(Minimum { position, value, converged: true });
        };
        let change = &next - &gradient;
        position += &step;
        (value, gradient) = (lower, next);
        values.push(value);
        if values.iter().nth_back(WINDOW).is_some_and(|earlier| earlier - value < tolerance) {
            return Ok(Minimum { position, value, converged: true });
        }
        if step.dot(&change) > 1e-10 * change.dot(&change) {
            history.truncate(MEMORY - 1);
            history.push_front((step, change));
        }
    }
    Ok(Minimum { position, value, converged: false })
}

/// The inverse Hessian that past steps and changes of gradient imply, times `gradient`.
fn newton_step(
    history: &VecDeque<(Array1<f64>, Array1<f64>)>,
    gradient: &Array1<f64>,
) -> Array1<f64> {
    let mut result = gradient.clone();
    let mut shares = Vec::with_capacity(history.len());
    for (step, change) in history {
        let share = step.dot(&result) / step.dot(change);
        result.scaled_add(-share, change);
        shares.push(share);
    }
    result *= history.front().map_or(0.25, |(step, change)| step.dot(change) / change.dot(change));
    for ((step, change), share) in history.iter().zip(shares).rev() {
        let correction = share - change.dot(&result) / step.dot(change);
        result.scaled_add(correction, step);
    }
    result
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
}
