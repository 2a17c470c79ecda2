//! The best q for eight rows at once, at fixed parameters. No row's answer depends on the others'.
//!
//! The Gaussian cells and the prior contribute `c + bᵀu − uᵀP₀u / 2` to a row's log density. At the
//! optimum `A⁻¹ = P₀ + Σ wⱼλⱼλⱼᵀ` over its discrete cells, so the search is over `a` and the `wⱼ`.

use ndarray::{Array2, ArrayView2};

use super::Sample;
use super::cell::Terms;
use super::rows::Shared;
use super::squares::{Squares, flat, rows_of};
use crate::discriminant::lanes::{LANES, Lanes, add_scaled, dot};
use crate::linalg::product_into;
use crate::runtime::{Control, vectorised};

const MAX_STEPS: usize = 500;
const MAX_HALVINGS: usize = 40;
/// From a larger Poisson mean, Newton's steps would take too long to come down.
const HUGE_MEAN: f64 = 1e30;

/// For a discrete cell, a weight w and a pull: the row is solved as though it had a Gaussian cell
/// of precision w at pull / w. They carry a solution over to new parameters. NaN means unknown.
pub(super) type Site = [Lanes; 2];

/// One q for each row, and what follows from it.
#[derive(Clone)]
pub(super) struct State {
    pub mean: Vec<Lanes>,
    weights: Vec<Lanes>,
    lower: Squares,
    etas: Vec<Lanes>,
    variances: Vec<Lanes>,
    terms: Vec<Terms>,
    gradient: Vec<Lanes>,
    /// The bound, less `c` and the cells' constants.
    pub value: Lanes,
}

/// The rows being solved.
struct Rows<'a> {
    shared: &'a Shared<'a>,
    values: Vec<Lanes>,
    offsets: Vec<Lanes>,
    linear: Vec<Lanes>,
    precision: Squares,
    scratch: Vec<Lanes>,
}

impl Rows<'_> {
    /// Factorise `P₀ + Σ weightⱼλⱼλⱼᵀ` into `out`, and give its log determinant.
    fn factor(&mut self, weights: &[Lanes], out: &mut Squares) -> Lanes {
        let (size, shared) = (self.linear.len(), self.shared);
        vectorised(
            #[inline(always)]
            || {
                let scaled = &mut self.scratch[..weights.len()];
                for a in 0..size {
                    for ((scaled, &weight), &x) in
                        scaled.iter_mut().zip(weights).zip(shared.along(a))
                    {
                        *scaled = weight * x;
                    }
                    for b in 0..a + 1 {
                        out.entries[a * size + b] =
                            self.precision.row(a)[b] + dot(scaled, shared.along(b));
                    }
                }
            },
        );
        out.factor()
    }

    /// Fill in a state from its weights, whose factor is at hand, and its mean.
    fn evaluate(&mut self, state: &mut State, ln_det: Lanes) {
        let (shared, cells) = (self.shared, self.values.len());
        vectorised(
            #[inline(always)]
            || {
                for (root, &x) in self.scratch.iter_mut().zip(&shared.loadings) {
                    *root = Lanes::all(x);
                }
                state.lower.forward(&mut self.scratch, cells);
                state.etas.copy_from_slice(&self.offsets);
                state.variances.fill(Lanes::ZERO);
                for (k, &mean) in state.mean.iter().enumerate() {
                    add_scaled(&mut state.etas, mean, shared.along(k));
                    for (variance, &root) in
                        state.variances.iter_mut().zip(&self.scratch[k * cells..])
                    {
                        *variance += root * root;
                    }
                }
                let (mut value, slopes) = (ln_det * -0.5, &mut self.scratch[..cells]);
                for (j, slope) in slopes.iter_mut().enumerate() {
                    let terms =
                        shared.cells[j].terms(self.values[j], state.etas[j], state.variances[j]);
                    value += terms.value + state.weights[j] * state.variances[j] * 0.5;
                    (state.terms[j], *slope) = (terms, terms.slope);
                }
                for (k, gradient) in state.gradient.iter_mut().enumerate() {
                    let pull = dot(self.precision.row(k), &state.mean);
                    value += state.mean[k] * (self.linear[k] - pull * 0.5);
                    *gradient = self.linear[k] - pull + dot(slopes, shared.along(k));
                }
                state.value = value;
            },
        );
    }

    /// Gives the log determinant.
    fn start(&mut self, state: &mut State, sites: &[Site]) -> Lanes {
        vectorised(
            #[inline(always)]
            || {
                for (j, &[weight, pull]) in sites.iter().enumerate() {
                    (state.weights[j], self.scratch[j]) = (weight, pull - weight * self.offsets[j]);
                }
                for (k, mean) in state.mean.iter_mut().enumerate() {
                    *mean = self.linear[k] + dot(&self.scratch, self.shared.along(k));
                }
            },
        );
        let ln_det = self.factor(&state.weights, &mut state.lower);
        state.lower.solve(&mut state.mean);
        self.evaluate(state, ln_det);
        ln_det
    }

    /// Start from the sites if they are known and still sensible, and else from the data alone.
    fn begin(&mut self, state: &mut State, sites: &mut [Site]) {
        let mut sensible = Lanes::all(f64::NAN);
        if !sites.first().is_some_and(|site| site[0].0.iter().all(|x| x.is_nan())) {
            self.start(state, sites);
            sensible = state.terms.iter().zip(&*sites).fold(state.value, |value, (terms, site)| {
                (terms.weight / (site[0] + 1.0)).choose(|x| x > 1e3, sensible, value)
            });
        }
        let lost = || (0..LANES).filter(|&lane| !sensible.0[lane].is_finite());
        for lane in lost() {
            for (j, site) in sites.iter_mut().enumerate() {
                let y = self.values[j].0[lane];
                let (weight, eta) = self.shared.cells[j].guess(y, self.offsets[j].0[lane]);
                [site[0].0[lane], site[1].0[lane]] =
                    if y.is_nan() { [0.0; 2] } else { [weight, weight * eta] };
            }
        }
        if lost().next().is_none() {
            return;
        }
        let ln_det = self.start(state, sites);
        // A far outlier in one column can drag another's mean beyond what floats hold.
        for _ in 0..MAX_HALVINGS {
            let size = state.terms.iter().fold(Lanes::ZERO, |size, terms| size + terms.weight);
            if size.0.iter().all(|&size| size < HUGE_MEAN) {
                return;
            }
            for mean in &mut state.mean {
                *mean = size.choose(|size| size < HUGE_MEAN, *mean, *mean * 0.5);
            }
            self.evaluate(state, ln_det);
        }
    }

    /// Move `length` of the way, which is zero in a row that stays. Gives the gain that it promises.
    #[inline(always)]
    fn attempt(
        &mut self,
        state: &State,
        step: &[Lanes],
        length: Lanes,
        trial: &mut State,
    ) -> Lanes {
        for ((trial, &mean), &step) in trial.mean.iter_mut().zip(&state.mean).zip(step) {
            *trial = length.choose(|x| x > 0.0, mean + length * step, mean);
        }
        for ((trial, &old), terms) in trial.weights.iter_mut().zip(&state.weights).zip(&state.terms)
        {
            *trial = length.choose(|x| x > 0.0, old + length * (terms.weight - old), old);
        }
        let ln_det = self.factor(&trial.weights, &mut trial.lower);
        self.evaluate(trial, ln_det);
        let mut promised = length * dot(step, &state.gradient);
        for (j, terms) in state.terms.iter().enumerate() {
            promised +=
                (terms.weight - state.weights[j]) * (state.variances[j] - trial.variances[j]) * 0.5;
        }
        promised
    }

    /// Newton's step in the mean, with a fixed-point step in the weights, halved until they gain.
    #[inline(always)]
    fn climb(&mut self, state: &mut State, trial: &mut State, control: &Control) {
        let mut step = state.gradient.clone();
        let mut lengths = state.value.map(|value| f64::from(value.is_finite()));
        for _ in 0..MAX_STEPS {
            if !lengths.any(|length| length > 0.0) || control.check().is_err() {
                return;
            }
            let mut size = state.value.map(f64::abs) + 1.0;
            for (curvature, terms) in trial.weights.iter_mut().zip(&state.terms) {
                (*curvature, size) = (terms.curvature, size + terms.value.map(f64::abs));
            }
            self.factor(&trial.weights, &mut trial.lower);
            step.copy_from_slice(&state.gradient);
            trial.lower.solve(&mut step);
            let (rounding, mut halvings) = (size * 1e-13, 0);
            let promised = loop {
                let promised = self.attempt(state, &step, lengths, trial);
                let margin = trial.value - state.value - promised * 0.2 + rounding;
                let margin = lengths.choose(|length| length > 0.0, margin, Lanes::ZERO);
                if margin.0.iter().all(|&margin| margin >= 0.0) {
                    break promised;
                }
                halvings += 1;
                let shorter = lengths * if halvings < MAX_HALVINGS { 0.5 } else { 0.0 };
                lengths = margin.choose(|margin| margin >= 0.0, lengths, shorter);
            };
            std::mem::swap(state, trial);
            for (lane, length) in lengths.0.iter_mut().enumerate() {
                if promised.0[lane] < self.shared.tolerance * *length {
                    *length = 0.0;
                } else if promised.0[lane] > 10.0 * rounding.0[lane] {
                    // Within rounding an overshoot would go unseen, so there the length is kept.
                    *length = (2.0 * *length).min(1.0);
                }
            }
        }
    }
}

/// Room for one batch after another.
pub(super) struct Batch<'a> {
    rows: Rows<'a>,
    pub state: State,
    trial: State,
    absent: Array2<f64>,
}

impl<'a> Batch<'a> {
    pub fn new(shared: &'a Shared<'a>) -> Self {
        let (size, cells) = (shared.model.dimensions(), shared.cells.len());
        let list = |count: usize| vec![Lanes::ZERO; count];
        let state = State {
            mean: list(size),
            weights: list(cells),
            lower: Squares::zeros(size),
            etas: list(cells),
            variances: list(cells),
            terms: vec![Terms::default(); cells],
            gradient: list(size),
            value: Lanes::ZERO,
        };
        let rows = Rows {
            shared,
            values: list(cells),
            offsets: list(cells),
            linear: list(size),
            precision: Squares::zeros(size),
            scratch: list(size.max(1) * cells),
        };
        Self { rows, trial: state.clone(), state, absent: Array2::zeros((size, size)) }
    }

    /// The rows from `first` on, one for each row of `linear`, which holds their `b`.
    pub fn load(&mut self, sample: Sample<'_>, first: usize, linear: ArrayView2<'_, f64>) {
        let (shared, rows) = (self.rows.shared, &mut self.rows);
        let (gaussians, own) = (shared.model.gaussians, |lane: usize| lane.min(linear.nrows() - 1));
        for (j, (values, offsets)) in
            (gaussians..).zip(rows.values.iter_mut().zip(&mut rows.offsets))
        {
            *values = Lanes::of(|lane| sample.values[[first + own(lane), j]]);
            *offsets =
                Lanes::of(|lane| shared.parameters.table[[j, sample.classes[first + own(lane)]]]);
        }
        for (k, out) in rows.linear.iter_mut().enumerate() {
            *out = Lanes::of(|lane| linear[[own(lane), k]]);
        }
        rows.precision.fill(shared.precision.as_slice().expect("the matrix is row-major"));
        for lane in 0..linear.nrows() {
            let values = sample.values.row(first + lane);
            let missing: Vec<usize> = (0..gaussians).filter(|&j| values[j].is_nan()).collect();
            if !missing.is_empty() {
                let whitened = rows_of(&shared.whitened, &missing);
                product_into(self.absent.view_mut(), whitened.t(), whitened.view());
                let entries = rows.precision.entries.iter_mut().zip(flat(&mut self.absent));
                entries.for_each(|(entry, absent)| entry.0[lane] -= *absent);
            }
        }
    }

    /// Solve the rows from their sites, and bring those up to date.
    pub fn solve(&mut self, sites: &mut [Site], control: &Control) {
        let Self { rows, state, trial, .. } = self;
        rows.begin(state, sites);
        vectorised(
            #[inline(always)]
            || {
                if !sites.is_empty() && !state.mean.is_empty() {
                    rows.climb(state, trial, control);
                }
                for (j, site) in sites.iter_mut().enumerate() {
                    *site =
                        [state.weights[j], state.terms[j].slope + state.weights[j] * state.etas[j]];
                }
            },
        );
    }

    pub fn covariances(&mut self) -> &Squares {
        self.state.lower.invert(&mut self.trial.lower);
        &self.trial.lower
    }
}
