//! What is fitted, what comes back, and the choice of a solver.

use ndarray::{Array1, Array2};

use super::solver::arrow;
use super::solver::forest::Cross;
use super::{Design, Penalties, RandomEffects, gaussian, marginal, smoothing};
use crate::family::rows::{PerRow, Responses};
use crate::family::{DISPERSION, Distribution, Family, Link, MEAN, Predictors, Real, SLOTS};
use crate::runtime::Control;
use crate::{Error, Result};

/// A direction in which the coefficients can move without changing any predictor. Its last entry
/// is the aliased coefficient.
pub type NullVector = Vec<(usize, f64)>;

/// The parameters are each design's coefficients in turn, and then the random effects' `θ`.
#[derive(Debug, Clone)]
pub struct Model<'a> {
    pub family: Family,
    pub rows: usize,
    pub responses: Responses<'a>,
    /// One for each of the family's predictors. A constant is an offset without columns.
    pub designs: [Design<'a>; SLOTS],
    pub random: Option<&'a RandomEffects>,
    pub penalties: Option<&'a Penalties>,
    /// REML: the mean's unpenalised coefficients are integrated out too.
    pub restricted: bool,
    /// Use the extended quasi-likelihood, whose log scale is the dispersion's predictor.
    pub quasi: bool,
    /// The penalties are divided by a scale: the dispersion parameter to this power, or else 0.
    pub scale_power: f64,
    /// Of adaptive quadrature, for each effect of a lone grouping. One is Laplace's approximation.
    pub nodes: usize,
}

/// Where a search starts, what it holds fixed, and how much it reports.
#[derive(Debug, Clone)]
pub struct Start {
    pub parameters: Vec<f64>,
    pub free: Vec<bool>,
    /// For each penalty: its λ, or NaN to choose a start; and whether it is estimated.
    pub lambdas: Vec<(f64, bool)>,
    /// Start the mean's coefficients from the responses instead.
    pub restart: bool,
    /// Base the covariance on the expected information of the mean, as R's `glm` does.
    pub expected: bool,
    /// Differentiate for the covariance of the parameters that are not integrated out. Beside
    /// random effects, that takes about as long as the fit.
    pub covariance: bool,
    /// A typical size of a random effect.
    pub unit: f64,
}

#[derive(Debug, Clone, Default)]
pub struct Fit {
    /// All the parameters; zero where aliased.
    pub coefficients: Vec<f64>,
    /// The marginal log-likelihood; NaN if no start within the family's range was found.
    pub loglik: f64,
    /// The covariance is `diag(diagonal) + root rootᵀ`. The forest solver leaves it to
    /// [`Posterior`](super::solver::forest::Posterior).
    pub diagonal: Array1<f64>,
    pub root: Array2<f64>,
    pub null: Vec<NullVector>,
    /// The value of each predictor, random effects included: one a row, or one for all.
    pub predictors: Vec<Vec<f64>>,
    pub iterations: usize,
    pub converged: bool,
    /// The random effects' conditional modes, and how they move with each column of `root`.
    pub modes: Vec<f64>,
    pub sensitivity: Array2<f64>,
    /// Beside random effects or smooths, each row's observed information on the mean's predictor.
    /// Where other predictors have random effects too, that on each further pair of them follows.
    pub weights: Vec<f64>,
    /// The rows whose mean is at the edge of its range.
    pub edge: Vec<usize>,
    /// Beside random effects, the derivative of `loglik` in each of `θ`, if some are held.
    pub slopes: Vec<f64>,
    pub lambdas: Vec<f64>,
    pub smoothness: Option<Smoothness>,
}

/// What the forest solver knows of the criterion, in each log λ and then the coefficients of the
/// predictors other than the mean. A Gaussian's variance is profiled out.
#[derive(Debug, Clone, Default)]
pub struct Smoothness {
    pub hessian: Array2<f64>,
    /// The derivatives of all the coefficients, one a column.
    pub sensitivity: Array2<f64>,
    pub bounded: Vec<bool>,
    /// The cross-products, for least squares.
    pub cross: Option<Cross>,
}

impl<'a> Model<'a> {
    /// A model of the mean of `y`, with any other parameter of the family held at zero on the scale
    /// of its link, until its design is set.
    pub fn new(family: Family, y: &'a [f64], mean: Design<'a>) -> Self {
        let mut designs: [Design<'a>; SLOTS] = Default::default();
        designs[MEAN] = mean;
        Self {
            family,
            rows: y.len(),
            responses: Responses { y: PerRow(y), size: PerRow(&[1.0]), weight: PerRow(&[1.0]) },
            designs,
            random: None,
            penalties: None,
            restricted: false,
            quasi: false,
            scale_power: 0.0,
            nodes: 1,
        }
    }

    /// The number of coefficients of all the designs.
    pub fn width(&self) -> usize {
        self.designs.iter().map(|design| design.width).sum()
    }

    /// A start from the responses, at which everything is estimated.
    pub fn start(&self) -> Start {
        let mut parameters = vec![0.0; self.width()];
        parameters.extend(self.random.iter().flat_map(|random| random.starts().swap_remove(0)));
        Start {
            free: vec![true; parameters.len()],
            parameters,
            lambdas: vec![(f64::NAN, true); self.penalties.map_or(0, Penalties::count)],
            restart: true,
            expected: false,
            covariance: true,
            unit: 1.0,
        }
    }

    /// The designs, with their coefficients numbered through the whole model.
    pub(super) fn numbered(&self) -> [Design<'a>; SLOTS] {
        let mut first = 0;
        self.designs.each_ref().map(|design| {
            first += design.width;
            design.numbered_from(first - design.width)
        })
    }

    /// The same, for a model whose mean's coefficients are all latent.
    pub(super) fn without_mean(&self) -> [Design<'a>; SLOTS] {
        let mut designs = self.numbered();
        designs[MEAN] = Design { offset: designs[MEAN].offset, ..Design::default() };
        designs
    }

    /// Whether the noise is Gaussian, with one unknown variance.
    pub(super) fn is_least_squares(&self) -> bool {
        let spread = &self.designs[DISPERSION];
        let constant = spread.columns.iter().all(|(_, x)| x.iter().all(|&x| x == 1.0));
        self.family == Family::new(Distribution::Gaussian, Link::Identity)
            && (spread.width == 1 && spread.blocks.is_empty() && spread.offset.0 == [0.0])
            && constant
    }

    /// One over the scale, from all the coefficients.
    pub(super) fn precision(&self, coefficients: &[f64]) -> f64 {
        match self.scale_power {
            0.0 => 1.0,
            power => (-power * coefficients[self.designs[MEAN].width]).exp(),
        }
    }

    /// A row's weighted log-likelihood.
    #[inline(always)]
    pub(super) fn log_density<T: Real>(&self, row: usize, at: &Predictors<T>) -> T {
        let (seen, weight) = (self.responses.at(row), self.responses.weight.at(row));
        if weight == 0.0 {
            return T::constant(0.0);
        }
        let density = self.family.log_density(seen, at);
        if !self.quasi {
            return density * weight;
        }
        let deviance = self.family.deviance(seen, &Predictors(at.0.map(Real::value)));
        let half = density + -(density.value() + deviance / 2.0);
        half * weight * (-at.0[DISPERSION]).exp() - at.0[DISPERSION] * 0.5
    }
}

/// Maximise the marginal likelihood.
///
/// # Errors
/// Cancellation, parts that do not fit each other, or a start at which the likelihood does not
/// exist.
pub fn fit(model: &Model<'_>, start: &Start, control: &Control) -> Result<Fit> {
    let count = model.width() + model.random.map_or(0, RandomEffects::parameters);
    let fits_mean = |it: &Penalties| it.width() == model.designs[MEAN].width;
    if [start.parameters.len(), start.free.len()] != [count; 2]
        || start.lambdas.len() != model.penalties.map_or(0, Penalties::count)
        || !model.penalties.is_none_or(fits_mean)
        || model.random.is_some_and(|random| random.rows() != model.rows)
    {
        return Err(Error::Input("the parts of the model, or its start, differ in size".into()));
    }
    match (model.random, model.penalties) {
        (None, None) => arrow::fit(model, start, control),
        (None, Some(penalties)) => smoothing::fit(model, penalties, start, control),
        (Some(random), _) if random.residual.is_some() => {
            gaussian::fit_joint(model, random, start, control)
        }
        (Some(random), _) if gaussian::serves(model, random, start) => {
            gaussian::fit_model(model, random, start, control)
        }
        (Some(random), _) => marginal::fit(model, random, start, control),
    }
}
