//! Sliding as preconditioned L-BFGS, whose first step is the classical slide along the tangents.

use super::SlideOptions;
use super::metric::Solver;
use super::specimen::{BLUR, Specimen, State};
use crate::Result;
use crate::optimize::descent::{Objective, Point, descend, difference};
use crate::runtime::Control;

/// Steps between renewals of the factor, if the points have gone far.
const RENEWAL: usize = 8;

pub(super) struct Descent {
    /// The objective at the start and after each step. Each is lower than the last.
    pub values: Vec<f64>,
    pub converged: bool,
}

struct Sliding<'a> {
    specimen: &'a Specimen<'a>,
    tolerance: f64,
    /// The factor, and the places at which it was made. Only one is in memory at a time.
    solver: Option<Solver<'a>>,
    factored_at: Vec<f64>,
}

fn visit(specimen: &Specimen<'_>, state: State) -> Point<State> {
    let (value, gradient) = specimen.evaluate(&state);
    Point { state, value, gradient }
}

impl Objective for Sliding<'_> {
    type State = State;
    const MEMORY: usize = 20;
    const PRECONDITIONED: bool = true;
    const RESCALED: bool = false;

    fn moved(&mut self, from: &State, step: &[f64]) -> Result<Option<Point<State>>> {
        Ok(Some(visit(self.specimen, self.specimen.moved(from, step))))
    }

    fn negligible(&self, value: f64) -> f64 {
        self.tolerance * (value + 1e-12 * self.specimen.template.metric.floor)
    }

    /// In units of the spacing of the points.
    fn reach(&self, step: &[f64]) -> f64 {
        step.iter().zip(&self.specimen.spacings).map(|(x, h)| x.abs() / h).fold(0.0, f64::max)
    }

    /// Only rounding blurs a smooth objective.
    fn resolution(&self) -> f64 {
        if self.specimen.has_corners() { BLUR } else { 1e-4 }
    }

    /// The solver inverts half the Hessian of the quadratic form.
    fn precondition(&self, gradient: &[f64]) -> Vec<f64> {
        let solver = self.solver.as_ref().expect("only renewal takes the solver");
        solver.solve(gradient).into_iter().map(|x| 0.5 * x).collect()
    }

    fn renew(&mut self, values: usize, at: &State) -> Result<bool> {
        let far = || self.reach(&difference(&at.places, &self.factored_at)) > 1.0;
        let due = values.is_multiple_of(RENEWAL) && far();
        if due {
            self.solver = None;
            (self.solver, self.factored_at) = (Some(self.specimen.solver(at)?), at.places.clone());
        }
        Ok(due)
    }
}

pub(super) fn minimise(
    specimen: &Specimen<'_>,
    start: State,
    options: SlideOptions,
    control: &Control,
) -> Result<(State, Descent)> {
    let mut here = visit(specimen, start);
    let mut values = vec![here.value];
    // Starting from the reference's spacing makes the result independent of the digitised one.
    let step = specimen.respacing(&here.state);
    if step.iter().any(|&x| x != 0.0) {
        let respaced = visit(specimen, specimen.moved(&here.state, &step));
        if respaced.value < here.value {
            here = respaced;
            values.push(here.value);
        }
    }
    let (solver, factored_at) = (Some(specimen.solver(&here.state)?), here.state.places.clone());
    let mut sliding = Sliding { specimen, tolerance: options.tolerance, solver, factored_at };
    let converged = descend(&mut sliding, &mut here, &mut values, options.max_iterations, control)?;
    Ok((here.state, Descent { values, converged }))
}
