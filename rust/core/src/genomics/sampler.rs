//! The posterior of the covariances, with breeding values and fixed effects integrated out.
//!
//! Gibbs sampling crawls here, since the breeding values pin `Σu` far more tightly than the records
//! do. So the covariances move by Hamiltonian Monte Carlo, alternating between their Cholesky factors
//! and those factors' inverses. Only the unknowns, such as missing cells, move by Gibbs steps.

use ndarray::{Array1, Array2, ArrayViewMut3, Axis};

use super::density::{Chart, Density, Detail, Prior};
use super::hamiltonian::Hamiltonian;
use super::unknowns::Unknowns;
use crate::model::solver::spectral::Problem;
use crate::model::solver::spectral::canonical::outer;
use crate::posterior::{Sampler, Sampling, Stream, run_chains};
use crate::runtime::Control;
use crate::{Error, Result};

/// The spread of the predictions among a chain's draws is taken from about this many of them.
const SPREAD_DRAWS: usize = 125;
/// Those draws are multiplied out in batches of about this many columns.
const BATCH_COLUMNS: usize = 64;
/// Rounds of finding the mode and drawing the unknowns, which settle the mass matrix.
const ROUNDS_WITH_UNKNOWNS: usize = 4;

/// Sums over the draws of what is known of the targets given each draw.
struct Sums {
    /// As [`Problem::means`] takes them.
    weights: Array2<f64>,
    explained: Array2<f64>,
    variances: Array2<f64>,
    /// The weights of one draw in `every`, waiting to be multiplied out.
    batch: Array2<f64>,
    every: usize,
    /// The sum of those draws' means, and of their squares.
    moments: [Array2<f64>; 2],
    draws: usize,
}

impl Sums {
    fn new(problem: &Problem<'_>, draws: usize) -> Self {
        let (traits, (targets, count)) = (problem.traits(), problem.basis.cross.dim());
        let width = count + problem.unknowns.len();
        Self {
            weights: Array2::zeros((traits, width)),
            explained: Array2::zeros((traits, count)),
            variances: Array2::zeros((2, traits)),
            batch: Array2::zeros((0, width)),
            every: draws.div_ceil(SPREAD_DRAWS),
            moments: [0; 2].map(|_| Array2::zeros((traits, targets))),
            draws: 0,
        }
    }

    fn add(&mut self, problem: &Problem<'_>, detail: &Detail, added: &Array2<f64>) {
        let basis = &detail.bases[0];
        let weights = basis.target_weights(&detail.solved[0], added.view());
        self.weights += &weights;
        self.explained += &basis.explained();
        self.variances += &basis.variances();
        if self.batch.nrows() >= BATCH_COLUMNS {
            self.multiply_out(problem);
        }
        if self.draws.is_multiple_of(self.every) {
            self.batch.append(Axis(0), weights.view()).expect("equal widths");
        }
        self.draws += 1;
    }

    fn multiply_out(&mut self, problem: &Problem<'_>) {
        for own in problem.means(self.batch.view()).axis_chunks_iter(Axis(0), problem.traits()) {
            self.moments[0] += &own;
            self.moments[1] += &(&own * &own);
        }
        self.batch = Array2::zeros((0, self.batch.ncols()));
    }

    /// Each target's mean and its variance, times the number of draws.
    fn write(&mut self, problem: &Problem<'_>, mut out: ArrayViewMut3<'_, f64>) {
        self.multiply_out(problem);
        let (draws, some) = (self.draws as f64, self.draws.div_ceil(self.every) as f64);
        let means = problem.means(self.weights.view()) / draws;
        let between =
            (&self.moments[1] - &(&self.moments[0] * &means * 2.0)) / some + &means * &means;
        let variances =
            problem.basis.unexplained(&self.variances, &self.explained) / draws + between.t();
        let found = problem.predictions(means.t(), variances.view());
        out.index_axis_mut(Axis(0), 0).scaled_add(draws, &found.means);
        out.index_axis_mut(Axis(0), 1).scaled_add(draws, &found.variances);
    }
}

struct Chain<'a> {
    density: Density<'a>,
    moves: [(Chart, Hamiltonian); 2],
    current: Detail,
    warmup_left: usize,
    unknowns: Unknowns,
    sums: Sums,
    draws: usize,
}

impl Chain<'_> {
    /// Propose that `Σu` and the last covariance change places. Few records can leave a mode for each
    /// of them to take all the variance, with a valley between that no trajectory crosses.
    fn exchange(&mut self, random: &mut Stream) -> Result<()> {
        let mut factors = self.current.factors.clone();
        let here = self.density.point(Chart::Factor, Chart::Factor.position(&factors))?;
        let bar = here.energy - random.uniform().ln();
        factors.swap(0, self.current.factors.len() - 1);
        let there = self.density.at(Chart::Factor, Chart::Factor.position(&factors));
        self.current = there.filter(|point| point.energy < bar).unwrap_or(here).detail;
        Ok(())
    }
}

impl Sampler for Chain<'_> {
    fn sweep(&mut self, random: &mut Stream, warming: bool) -> Result<()> {
        if !self.unknowns.values.is_empty() {
            self.unknowns.draw(&mut self.density, &self.current, random)?;
        }
        if random.uniform() < 0.25 {
            self.exchange(random)?;
        }
        self.warmup_left = self.warmup_left.saturating_sub(1);
        // The chart that suits this posterior less takes shorter trajectories, and not more time.
        let budget = self.moves[0].1.cost().min(self.moves[1].1.cost());
        for (chart, hamiltonian) in &mut self.moves {
            let mut point = self.density.point(*chart, chart.position(&self.current.factors))?;
            let chance =
                hamiltonian.advance(|x| self.density.at(*chart, x), &mut point, budget, random);
            if warming {
                hamiltonian.tune(chance, point.x.view(), self.warmup_left)?;
            }
            self.current = point.detail;
        }
        Ok(())
    }

    fn record(&mut self, draw: &mut [f64], totals: &mut [f64]) {
        let problem = self.density.problem;
        let further = self.unknowns.terms.iter().map(|term| outer(&term.factor()));
        let covariances: Vec<_> = self.current.factors.iter().map(outer).chain(further).collect();
        for (out, (part, a, b)) in draw.iter_mut().zip(problem.entries()) {
            *out = covariances[part][[a, b]] * problem.unit(part, a, b);
        }
        self.sums.add(problem, &self.current, &self.unknowns.values);
        if self.sums.draws == self.draws {
            let shape = (2, problem.basis.cross.nrows(), problem.traits());
            let out = ArrayViewMut3::from_shape(shape, totals).expect("two moments of each target");
            self.sums.write(problem, out);
        }
    }
}

/// One row a chain. A draw is the lower triangles of all the covariances, row by row. After the
/// draws come the chain's means of the targets, and then their variances, as in
/// [`Predictions`](crate::model::solver::spectral::Predictions). All is in the records' units.
///
/// # Errors
/// The prior does not fit the model, a chain fails, or the work is cancelled.
pub fn sample(
    problem: &Problem<'_>,
    mut prior: Prior,
    sampling: &Sampling,
    control: &Control,
) -> Result<Array2<f64>> {
    let (traits, mut second) = (problem.traits(), Chart::Relative);
    if let Prior::InverseWishart(priors) = &mut prior {
        if priors.len() != problem.main_parts()
            || priors.iter().any(|x| x.scale.dim() != (traits, traits))
        {
            return Err(Error::Input("each covariance matrix needs a prior of its size".into()));
        }
        for (part, own) in priors.iter_mut().enumerate() {
            own.scale.indexed_iter_mut().for_each(|((a, b), x)| *x /= problem.unit(part, a, b));
        }
        second = Chart::Inverse;
    }
    let start = |_: usize, random: &mut Stream| {
        let contrasts = problem.strata.iter().map(|own| own.contrasts.clone()).collect();
        let mut density = Density { problem, contrasts, prior: &prior };
        let mut unknowns = Unknowns::new(problem);
        // Each chain looks for the mode from a place of its own, so that R-hat can reveal several.
        let spreads = Array2::from_shape_simple_fn((problem.main_parts(), traits), || {
            (0.7 * random.normal() - 0.5).exp()
        });
        let factors: Vec<_> = spreads.outer_iter().map(|own| Array2::from_diag(&own)).collect();
        let descend = |density: &Density<'_>, chart: Chart, x: Array1<f64>| {
            Hamiltonian::at_mode(|x| density.at(chart, x), x, control)
        };
        let (mut first, mut mode) =
            descend(&density, Chart::Factor, Chart::Factor.position(&factors))?;
        for _ in (0..ROUNDS_WITH_UNKNOWNS).filter(|_| !problem.unknowns.is_empty()) {
            for _ in 0..5 {
                control.check()?;
                let detail = density.point(Chart::Factor, mode.clone())?.detail;
                unknowns.draw(&mut density, &detail, random)?;
            }
            (first, mode) = descend(&density, Chart::Factor, mode)?;
        }
        let current = density.point(Chart::Factor, mode + first.scatter(random))?.detail;
        let x = second.position(&current.factors);
        let moves = [(Chart::Factor, first), (second, descend(&density, second, x)?.0)];
        let Sampling { warmup: warmup_left, draws, .. } = *sampling;
        Ok(Chain {
            density,
            moves,
            current,
            warmup_left,
            unknowns,
            sums: Sums::new(problem, draws),
            draws,
        })
    };
    let sizes = (problem.entries().count(), 2 * problem.basis.cross.nrows() * traits);
    run_chains(sampling, sizes, control, start)
}
