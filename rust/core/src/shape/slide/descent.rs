//! Limited-memory BFGS whose first step is the classical slide along the tangents.

use std::collections::VecDeque;

use super::SlideOptions;
use super::specimen::{Specimen, State};
use crate::Result;
use crate::runtime::Control;
use crate::shape::planar::inner;

const MEMORY: usize = 20;
/// Steps between renewals of the factor, if the points have gone far.
const RENEWAL: usize = 8;
const HALVINGS: i32 = 20;

pub(super) struct Descent {
    /// The objective at the start and after each step. Each is lower than the last.
    pub values: Vec<f64>,
    pub converged: bool,
}

struct Position {
    state: State,
    value: f64,
    gradient: Vec<f64>,
}

/// One step, and the change that it made in the gradient and in the solved gradient.
struct Secant {
    step: Vec<f64>,
    change: Vec<f64>,
    solved: Vec<f64>,
    curvature: f64,
}

fn add(to: &mut [f64], factor: f64, values: &[f64]) {
    to.iter_mut().zip(values).for_each(|(x, value)| *x += factor * value);
}

fn difference(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a - b).collect()
}

/// The two-loop recursion. The solver is linear, so what it gave for the gradients suffices.
fn direction(memory: &VecDeque<Secant>, gradient: &[f64], solved: &[f64]) -> Vec<f64> {
    let (mut rest, mut ascent) = (gradient.to_vec(), solved.to_vec());
    let mut weights = Vec::new();
    for secant in memory.iter().rev() {
        let weight = inner(&secant.step, &rest) / secant.curvature;
        add(&mut rest, -weight, &secant.change);
        add(&mut ascent, -weight, &secant.solved);
        weights.push(weight);
    }
    // The solver inverts half the Hessian of the quadratic form.
    ascent.iter_mut().for_each(|x| *x *= 0.5);
    for (secant, weight) in memory.iter().zip(weights.into_iter().rev()) {
        let correction = weight - inner(&secant.change, &ascent) / secant.curvature;
        add(&mut ascent, correction, &secant.step);
    }
    ascent.into_iter().map(|x| -x).collect()
}

pub(super) fn minimise(
    specimen: &Specimen<'_>,
    start: State,
    options: SlideOptions,
    control: &Control,
) -> Result<(State, Descent)> {
    let visit = |state: State| {
        let (value, gradient) = specimen.evaluate(&state);
        Position { state, value, gradient }
    };
    // The longest move of a step, in units of the spacing of the points.
    let reach = |step: &[f64]| {
        step.iter().zip(&specimen.spacings).map(|(x, h)| x.abs() / h).fold(0.0, f64::max)
    };
    let mut here = visit(start);
    let mut values = vec![here.value];
    // Starting from the reference's spacing makes the result independent of the digitised one.
    let respaced = visit(specimen.moved(&here.state, &specimen.respacing(&here.state)));
    if respaced.value < here.value {
        here = respaced;
        values.push(here.value);
    }

    let mut solver = specimen.solver(&here.state)?;
    let (mut solved, mut factored_at) = (solver.solve(&here.gradient), here.state.places.clone());
    let mut memory = VecDeque::new();
    let converged = loop {
        control.check()?;
        let heading = direction(&memory, &here.gradient, &solved);
        let promise = -inner(&heading, &here.gradient);
        let negligible = options.tolerance * (here.value + 1e-12 * specimen.template.metric.floor);
        if promise <= negligible || promise.is_nan() {
            break promise.is_finite();
        }
        if values.len() > options.max_iterations {
            break false;
        }
        let longest = reach(&heading).recip().min(1.0);
        let lengths = (0..HALVINGS).map(|halvings| longest * 0.5f64.powi(halvings));
        let mut trials = lengths.take_while(|length| length * promise > negligible).map(|length| {
            let step: Vec<f64> = heading.iter().map(|x| length * x).collect();
            (visit(specimen.moved(&here.state, &step)), step, length)
        });
        let Some((next, step, _)) =
            trials.find(|(next, _, length)| next.value < here.value - 1e-4 * length * promise)
        else {
            // On a polyline or a mesh, the minimum may be a corner at which the gradient stays.
            if memory.is_empty() {
                break true;
            }
            memory.clear();
            continue;
        };
        values.push(next.value);
        if values.len() % RENEWAL == 0 && reach(&difference(&next.state.places, &factored_at)) > 1.0
        {
            drop(solver);
            solver = specimen.solver(&next.state)?;
            (solved, factored_at) = (solver.solve(&next.gradient), next.state.places.clone());
            memory.clear();
        } else {
            let before = std::mem::replace(&mut solved, solver.solve(&next.gradient));
            let change = difference(&next.gradient, &here.gradient);
            let curvature = inner(&step, &change);
            if curvature > 0.0 {
                memory.push_back(Secant {
                    step,
                    change,
                    solved: difference(&solved, &before),
                    curvature,
                });
                memory.drain(..memory.len().saturating_sub(MEMORY));
            }
        }
        here = next;
    };
    Ok((here.state, Descent { values, converged }))
}
