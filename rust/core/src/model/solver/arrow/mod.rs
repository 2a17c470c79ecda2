//! Fixed terms alone: reweighted least squares, with the largest factor eliminated first.

mod basis;
mod common;
mod kernel;
pub(crate) mod matrix;
mod ordinal;
pub(crate) mod sweep;

use ndarray::{Array1, Array2, Axis, aview1};
use rayon::prelude::*;

use self::basis::Basis;
use self::common::{Common, Pass};
use self::matrix::{Arrow, Factor};
use self::sweep::{BLOCK, Block, Summand, Sums, Sweep};
use crate::family::rows::PerRow;
use crate::family::{DISPERSION, Distribution, Family, Jet, Link, MEAN, Observation, Predictors};
use crate::linalg::dot;
use crate::model::edge::Walls;
use crate::model::mode::{Mode, Point, Surface, Tolerance, maximise};
use crate::model::{Design, Fit, Model, NullVector, Start};
use crate::runtime::Control;
use crate::{Error, Result};

/// The squared length of the last step, in standard errors, for each row.
const TOLERANCE: f64 = 2e-15;
const STALLED: f64 = 1e-9;
/// The most that one step may move a log dispersion or a logit. Their likelihoods level off, and a
/// long step could land on the plateau.
const LONGEST_STEP: f64 = 2.0;
const SINGULAR: f64 = 1e-14;

/// The directions in which the coefficients can move without changing any row of positive weight.
///
/// # Errors
/// Cancellation.
pub fn null_space(
    rows: usize,
    design: &Design<'_>,
    weight: PerRow<'_>,
    mut free: Vec<bool>,
    control: &Control,
) -> Result<Vec<NullVector>> {
    Ok(Basis::new(rows, design, weight, &vec![0.0; free.len()], &mut free, control)?.null)
}

pub(crate) fn fit(model: &Model<'_>, start: &Start, control: &Control) -> Result<Fit> {
    let prepared = Prepared::new(model, &model.numbered(), start, control)?;
    let sweep = prepared.sweep(model.rows, control);
    let slots = sweep.slots();
    let run = match slots.len() {
        1 => Newton::<1>::run,
        2 => Newton::<2>::run,
        3 => Newton::<3>::run,
        4 => Newton::<4>::run,
        _ => return Err(Error::Input("a model can have four predictors at most".into())),
    };
    let mut fit =
        run(model, &sweep, &slots, &prepared.coefficients, start.restart, start.expected)?;
    prepared.finish(&mut fit);
    Ok(fit)
}

/// A model's predictors, each in its own basis, without the aliased columns.
pub(crate) struct Prepared<'a> {
    bases: Vec<Basis<'a>>,
    pub coefficients: Vec<f64>,
    pub free: Vec<bool>,
}

impl<'a> Prepared<'a> {
    pub fn new(
        model: &Model<'_>,
        designs: &[Design<'a>],
        start: &Start,
        control: &Control,
    ) -> Result<Self> {
        let mut coefficients = start.parameters[..model.width()].to_vec();
        let mut free = start.free[..model.width()].to_vec();
        let (weight, mut bases) = (model.responses.weight, vec![]);
        for design in designs {
            let basis = Basis::new(model.rows, design, weight, &coefficients, &mut free, control)?;
            // Moving along a null vector empties its aliased coefficient, and changes no predictor.
            for vector in basis.null.iter().rev() {
                let excess = coefficients[vector[vector.len() - 1].0];
                vector.iter().for_each(|&(number, x)| coefficients[number] -= excess * x);
            }
            basis.to_own(&mut coefficients);
            bases.push(basis);
        }
        Ok(Self { bases, coefficients, free })
    }

    pub fn sweep<'b>(&'b self, rows: usize, control: &'b Control) -> Sweep<'b> {
        Sweep::new(rows, self.bases.iter().map(Basis::design).collect(), &self.free, control)
    }

    pub fn null(&self) -> impl Iterator<Item = NullVector> {
        self.bases.iter().flat_map(|basis| basis.null.iter().cloned())
    }

    /// Takes a fit back to the given columns.
    pub fn finish(&self, fit: &mut Fit) {
        let mut column = Array1::from(fit.coefficients.clone()).insert_axis(Axis(1));
        for basis in &self.bases {
            basis.to_given(&mut column);
            basis.to_given(&mut fit.root);
        }
        fit.null.extend(self.null());
        fit.coefficients = column.into_iter().collect();
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Information {
    Observed,
    Expected,
    /// A positive stand-in, by which to damp an information that is not positive definite.
    Absolute,
    /// The observed one, with [`Walls::information`] for the rows at the edge.
    AtEdge,
    /// The same with the expected one, for a log-likelihood that is concave only along the edge.
    ExpectedAtEdge,
}

struct Newton<'a, const N: usize> {
    model: &'a Model<'a>,
    sweep: &'a Sweep<'a>,
    slots: [usize; N],
    common: Option<Common<'a>>,
    walls: Option<Walls<'a>>,
    /// One block of rows in this many is used.
    stride: usize,
    /// The stand-in that damps the information at the current point.
    positive: Option<Arrow>,
}

struct State {
    coefficients: Vec<f64>,
    sums: Sums,
}

impl Point for State {
    fn value(&self) -> f64 {
        self.sums.value
    }

    fn gradient(&self) -> &[f64] {
        &self.sums.gradient
    }
}

impl<const N: usize> Newton<'_, N> {
    fn run(
        model: &Model<'_>,
        sweep: &Sweep<'_>,
        slots: &[usize],
        coefficients: &[f64],
        restart: bool,
        expected: bool,
    ) -> Result<Fit> {
        let common = Common::new(model.family, model.responses, sweep.designs[DISPERSION].offset);
        let (slots, common) = (std::array::from_fn(|k| slots[k]), common.filter(|_| N == 1));
        let walls = Walls::of(model);
        let mut newton =
            Newton::<N> { model, sweep, slots, common, walls, stride: 16, positive: None };
        // Many rows are first fitted by a sample of them, which leaves few steps for all.
        let mut rough = None;
        if walls.is_none() && sweep.counts.0 == 0 && model.rows > 4000 * sweep.counts.1.max(16) {
            let mode = newton.maximise(newton.start(coefficients, restart)?, 1e-3)?;
            rough = (mode.converged && mode.iterations < 10).then_some(mode.point.coefficients);
        }
        newton.stride = 1;
        let state = rough.map(|rough| newton.state(rough)).transpose()?.filter(Point::is_finite);
        let state = state.map_or_else(|| newton.start(coefficients, restart), Ok)?;
        let Mode { point, iterations, converged, .. } =
            newton.maximise(state, TOLERANCE * model.rows as f64)?;
        let (mut finite, State { coefficients, mut sums }) = (point.is_finite(), point);
        let (mut predictors, mut edge) = (sweep.predictors(&coefficients), vec![]);
        if let Some(walls) = newton.walls {
            let means = &mut predictors[MEAN];
            (finite, edge) = (finite && walls.allow(means), walls.touched(means));
            edge.iter().for_each(|&row| means[row] = walls.confine(row, means[row]));
        }
        if finite && (expected || !edge.is_empty()) {
            let kind = if edge.is_empty() { Information::Expected } else { Information::AtEdge };
            sums.information = newton.sums(&coefficients, kind)?.information;
        }
        let mut factor = newton.factor(&sums.information)?;
        if finite && factor.is_none() && !edge.is_empty() {
            let sums = newton.sums(&coefficients, Information::ExpectedAtEdge)?;
            factor = newton.factor(&sums.information)?;
        }
        let (diagonal, root) = match factor {
            Some(factor) => factor.inverse(sweep.control)?,
            None => (vec![f64::NAN; sweep.unknowns()].into(), Array2::zeros((sweep.unknowns(), 0))),
        };
        let entry =
            |(number, k): (usize, usize)| sweep.places[number].map_or(0.0, |at| root[[at, k]]);
        Ok(Fit {
            loglik: if finite { sums.value } else { f64::NAN },
            diagonal: sweep.scatter(&diagonal.to_vec()).into(),
            root: Array2::from_shape_fn((coefficients.len(), root.ncols()), entry),
            predictors,
            coefficients,
            iterations,
            converged: converged && finite,
            edge,
            ..Fit::default()
        })
    }

    fn factor(&self, information: &Arrow) -> Result<Option<Factor>> {
        information.factor(SINGULAR, self.sweep.control)
    }

    #[inline(always)]
    fn term(
        &self,
        row: usize,
        at: &Predictors<f64>,
        kind: Information,
        density: impl Fn(Observation) -> Jet<f64, N>,
    ) -> Summand<N> {
        let Model { family, responses, .. } = self.model;
        let (seen, weight) = (responses.at(row), responses.weight.at(row));
        let mut term = Summand { value: 0.0, score: [0.0; N], information: [[0.0; N]; N] };
        if weight == 0.0 {
            return term;
        }
        let density = density(seen);
        term.value = weight * density.value;
        for a in 0..N {
            term.score[a] = weight * density.first[a];
            for b in 0..N {
                let observed = -density.second(a, b);
                term.information[a][b] = weight
                    * match kind {
                        Information::Observed | Information::AtEdge => observed,
                        _ if a != b => 0.0,
                        Information::Absolute => observed.abs() + 1e-3 * density.first[a].powi(2),
                        _ if a == 0 => family.working_weight(seen.size, at),
                        _ => observed,
                    };
            }
        }
        term
    }

    /// [`Self::term`] for any family, within any walls.
    #[inline(always)]
    fn general_term(&self, row: usize, at: &Predictors<f64>, kind: Information) -> Summand<N> {
        let mut near = *at;
        near.0[MEAN] = self.walls.map_or(at.0[MEAN], |walls| walls.confine(row, at.0[MEAN]));
        let density = |seen| self.model.family.log_density(seen, &near.varying(self.slots));
        let (mut term, gap) = (self.term(row, &near, kind, density), at.0[MEAN] - near.0[MEAN]);
        let touching = gap.abs() > 0.0 && self.model.responses.weight.at(row) > 0.0;
        if let Some(walls) = self.walls.filter(|_| touching) {
            let (slope, weight) = (term.score[0], term.information[0][0]);
            let contact = walls.contact(gap, slope, weight);
            term.value += contact.value;
            term.score[0] += contact.slope;
            (1..N).for_each(|a| term.score[a] -= gap * term.information[a][0]);
            term.information[0][0] = match kind {
                Information::AtEdge => walls.information(row, slope, weight),
                Information::ExpectedAtEdge => walls.information(row, slope, 0.0),
                Information::Absolute => weight,
                _ => contact.weight,
            };
        }
        term
    }

    fn sums(&self, coefficients: &[f64], kind: Information) -> Result<Sums> {
        let stride = self.stride;
        if let Some(common) = self.common.filter(|_| kind != Information::Absolute) {
            let pass = if kind == Information::Expected { Pass::Expected } else { Pass::Observed };
            return self
                .sweep
                .sum_blocks(&self.slots, coefficients, stride, &|block| common.fill(block, pass));
        }
        let family = self.model.family;
        if family.distribution == Distribution::Ordinal && kind == Information::Observed {
            let term = |row: usize, at: &Predictors<f64>| {
                ordinal::term(family.link, self.slots, at, self.model.responses.weight.at(row))
                    .unwrap_or_else(|| self.general_term(row, at, kind))
            };
            return self.sweep.sum(self.slots, coefficients, stride, term);
        }
        let leading = || std::array::from_fn(|slot| slot);
        // Other frequent models each get a loop of their own, compiled from the same definition.
        macro_rules! fill {
            ($block:ident, $(($count:literal, $distribution:ident, $link:ident)),*) => {
                $(if const { N == $count } && self.slots == leading() && family == Family::new(Distribution::$distribution, Link::$link) {
                    $block.fill(#[inline(always)] |row, at| {
                        let family = Family::new(Distribution::$distribution, Link::$link);
                        self.term(row, at, kind, #[inline(always)] |seen| family.inlined_log_density(seen, &at.varying(leading())))
                    })
                } else)* {
                    $block.fill(|row, at| self.general_term(row, at, kind))
                }
            };
        }
        self.sweep.sum_blocks(&self.slots, coefficients, stride, &|block| {
            fill!(block, (1, Gamma, Log), (2, Gaussian, Identity), (2, NegativeBinomial, Log))
        })
    }

    fn state(&self, coefficients: Vec<f64>) -> Result<State> {
        Ok(State { sums: self.sums(&coefficients, Information::Observed)?, coefficients })
    }

    /// The given coefficients, or those of a regression of the responses on the link's scale.
    /// Where that leaves the family's range, the responses are shrunk to their mean.
    fn start(&self, given: &[f64], restart: bool) -> Result<State> {
        let (stride, state) = (self.stride, |coefficients| self.state(coefficients));
        if !restart {
            return state(given.to_vec());
        }
        let Model { family, responses, .. } = self.model;
        let plain = Family::new(family.distribution, family.link);
        let centre = aview1(responses.y.0).mean().unwrap_or(0.0);
        let regression = |shrinking: f64| {
            if let Some(common) = self.common.filter(|_| shrinking == 0.0) {
                let fill = |block: Block<'_>| common.fill(block, Pass::Start(centre));
                return self.sweep.sum_blocks(&self.slots, given, stride, &fill);
            }
            self.sweep.sum(self.slots, given, stride, |row, at| {
                let seen = responses.at(row);
                let mean = family.starting_mean(seen, centre) * (1.0 - shrinking)
                    + shrinking * centre.abs();
                let mut near = Predictors(at.0);
                near.0[MEAN] = family.link.predictor(mean);
                near.0[DISPERSION] = family.ln_dispersion(at);
                let weight = responses.weight.at(row) * plain.working_weight(seen.size, &near);
                let mut term = Summand { value: 0.0, score: [0.0; N], information: [[0.0; N]; N] };
                if weight > 0.0 {
                    (term.score[0], term.information[0][0]) =
                        (weight * (near.0[MEAN] - at.0[MEAN]), weight);
                }
                term
            })
        };
        let attempt = |shrinking: f64| {
            let sums = regression(shrinking)?;
            let step = self.factor(&sums.information)?.map(|factor| factor.solve(&sums.gradient));
            state(step.map_or_else(|| given.to_vec(), |step| self.sweep.moved(given, &step, 1.0)))
        };
        let first = attempt(0.0)?;
        let means = || self.sweep.predictors(&first.coefficients).swap_remove(MEAN);
        let inside = first.is_finite() && self.walls.is_none_or(|walls| walls.allow(&means()));
        if inside { Ok(first) } else { attempt(1.0) }
    }

    fn maximise(&mut self, state: State, settled: f64) -> Result<Mode<State>> {
        let mut mode = maximise(self, state, Tolerance { settled, stalled: STALLED })?;
        if let Some(step) = &mode.remainder {
            mode.point.coefficients = self.sweep.moved(&mode.point.coefficients, step, 1.0);
            mode.point.sums.value += dot(step, &mode.point.sums.gradient) / 2.0;
        }
        Ok(mode)
    }
}

impl<const N: usize> Surface for Newton<'_, N> {
    type Point = State;

    fn moved(&self, from: &State, step: &[f64], length: f64) -> Result<State> {
        self.state(self.sweep.moved(&from.coefficients, step, length))
    }

    fn step(&mut self, at: &State, damping: f64) -> Result<Option<Vec<f64>>> {
        let factor = if damping == 0.0 {
            self.positive = None;
            self.factor(&at.sums.information)?
        } else {
            let positive = match self.positive.take() {
                Some(known) => known,
                None => self.sums(&at.coefficients, Information::Absolute)?.information,
            };
            let mut sum = at.sums.information.clone();
            sum.scaled_add(damping, self.positive.insert(positive));
            self.factor(&sum)?
        };
        Ok(factor.map(|factor| factor.solve(&at.sums.gradient)))
    }

    fn tightened(&mut self, at: &State) -> Result<Option<State>> {
        let means = || self.sweep.predictors(&at.coefficients).swap_remove(MEAN);
        let Some(walls) = self.walls.and_then(|it| it.firmer_for(&means())) else {
            return Ok(None);
        };
        self.walls = Some(walls);
        self.state(at.coefficients.clone()).map(Some)
    }

    /// The share of a step that keeps every predictor but the mean within [`LONGEST_STEP`].
    fn safe_length(&self, step: &[f64]) -> f64 {
        let step = self.sweep.scatter(step);
        let on_log_scale =
            |&&slot: &&usize| !(slot == DISPERSION && self.model.family.linear_dispersion);
        let longest = self.slots[1..].iter().filter(on_log_scale).map(|&slot| {
            let changes = self.sweep.blocks().map(|rows| {
                let mut change = [0.0; BLOCK];
                self.sweep.designs[slot].add_product(&step, rows, &mut change);
                change.into_iter().fold(0.0, |most: f64, x| most.max(x.abs()))
            });
            changes.reduce(|| 0.0, f64::max)
        });
        (LONGEST_STEP / longest.fold(0.0, f64::max)).min(1.0)
    }
}
