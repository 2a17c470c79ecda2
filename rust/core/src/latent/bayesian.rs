//! The Bayesian confirmatory model, and how its chains start.
//!
//! The complete rows enter every conditional through their cross-products alone. So they are
//! replaced by a root of those, with as many rows as traits: a sweep's cost does not grow with
//! their number.

use ndarray::{Array1, Array2, Axis, s};

use super::gibbs::Chain;
use super::model::{Model, Part};
use super::sample::Sample;
use crate::linalg::semidefinite_factor;
use crate::posterior::{Sampler, Sampling, Stream, run_chains};
use crate::runtime::Control;
use crate::{Error, Result};

const PILOT_SWEEPS: usize = 40;
const PILOT_CHECKS: usize = 8;

/// Traits, or factors, whose covariances are all free, with an inverse-Wishart prior.
#[derive(Debug, Clone)]
pub struct Block {
    pub members: Vec<usize>,
    pub freedom: f64,
    /// Row-major.
    pub scale: Vec<f64>,
}

/// Variances outside every block are fixed.
#[derive(Debug, Clone)]
pub struct Priors {
    /// The mean and precision of each entry that is a free loading or an intercept.
    pub normal: Vec<(f64, f64)>,
    pub residuals: Vec<Block>,
    pub factors: Vec<Block>,
}

#[derive(Debug, Clone)]
pub struct Start {
    /// The value of each entry.
    pub values: Vec<f64>,
    /// Other values for one factor's entries, kept if a pilot run finds them more probable.
    pub rivals: Vec<(usize, Vec<f64>)>,
    /// Whether each factor may reverse against its fixed loadings.
    pub reversible: Vec<bool>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Loading {
    pub row: usize,
    pub factor: usize,
    /// The prior's mean and precision, unless the loading is fixed.
    pub prior: Option<(f64, f64)>,
}

/// A factor and a row that lacks some of its traits.
pub(super) struct Gap {
    pub row: usize,
    pub factor: usize,
    pub missing: Vec<Loading>,
    pub seen: Vec<Loading>,
}

pub struct BayesianModel<'a> {
    pub(super) model: &'a Model,
    sample: &'a Sample,
    pub(super) priors: Priors,
    pub(super) of_trait: Vec<Vec<Loading>>,
    pub(super) of_factor: Vec<Vec<Loading>>,
    pub(super) intercepts: Vec<(f64, f64)>,
    /// For each trait, itself and those whose residuals covary with its own.
    pub(super) partners: Vec<Vec<usize>>,
    /// The fixed variance of each factor that lies in a block. The chain lets it vary, as a
    /// working parameter, and rescales the draws.
    pub(super) pinned: Vec<Option<f64>>,
    /// One row a trait. The columns are one for each factor, which hold no data and carry the
    /// scores' scatter outside the span of the traits; the root; and the incomplete rows.
    pub(super) data: Array2<f64>,
    /// The intercept's regressor, for the same columns.
    pub(super) ones: Vec<f64>,
    pub(super) rows: f64,
    /// How many complete rows the root stands for beyond its own.
    pub(super) hidden_rows: f64,
    /// The trait and the column of each missing cell.
    pub(super) holes: Vec<(usize, usize)>,
    pub(super) gaps: Vec<Gap>,
}

impl<'a> BayesianModel<'a> {
    /// # Errors
    /// The model, the priors and the data differ in size.
    pub fn new(model: &'a Model, sample: &'a Sample, priors: Priors) -> Result<Self> {
        let (p, q) = (model.traits, model.factors);
        let fits = |blocks: &[Block], size: usize| {
            let square = |block: &Block| block.scale.len() == block.members.len().pow(2);
            blocks.iter().all(|block| square(block) && block.members.iter().all(|&i| i < size))
        };
        let sized = p == sample.traits() && priors.normal.len() == model.entries.len();
        if !(sized && fits(&priors.residuals, p) && fits(&priors.factors, q)) {
            return Err(Error::Input("the model, its priors and the data differ in size".into()));
        }
        let (mut of_trait, mut of_factor) = (vec![Vec::new(); p], vec![Vec::new(); q]);
        let (mut intercepts, mut pinned) = (vec![(0.0, 0.0); p], vec![None; q]);
        for (entry, &prior) in model.entries.iter().zip(&priors.normal) {
            let (row, factor, is_free) = (entry.row, entry.column, entry.parameter.is_some());
            let in_block = || priors.factors.iter().any(|block| block.members.contains(&row));
            match entry.part {
                Part::Loading => {
                    let loading = Loading { row, factor, prior: is_free.then_some(prior) };
                    of_trait[row].push(loading);
                    of_factor[factor].push(loading);
                }
                Part::Intercept => intercepts[row] = prior,
                Part::Factor if row == factor && !is_free && in_block() => {
                    pinned[row] = Some(entry.value);
                }
                _ => (),
            }
        }
        let mut partners: Vec<Vec<usize>> = (0..p).map(|j| vec![j]).collect();
        for block in &priors.residuals {
            block.members.iter().for_each(|&j| partners[j].clone_from(&block.members));
        }

        let mut products = Array2::from_elem((p + 1, p + 1), sample.complete.count);
        products.slice_mut(s![..p, ..p]).assign(&sample.complete.scatter);
        products.slice_mut(s![p, ..p]).assign(&sample.complete.sum);
        products.slice_mut(s![..p, p]).assign(&sample.complete.sum);
        let root = semidefinite_factor(products.view())?;
        let rank = root.ncols().min(sample.complete.count as usize);
        let (first, columns) = (q + rank, q + rank + sample.incomplete.len());
        let (mut data, mut ones) = (Array2::zeros((p, columns)), Array1::ones(columns));
        data.slice_mut(s![.., q..first]).assign(&root.slice(s![..p, ..rank]));
        ones.slice_mut(s![..q]).fill(0.0);
        ones.slice_mut(s![q..first]).assign(&root.slice(s![p, ..rank]));
        let incomplete = sample.values.select(Axis(0), &sample.incomplete);
        data.slice_mut(s![.., first..]).assign(&incomplete.t());

        let holes = data.indexed_iter().filter(|(_, x)| x.is_nan()).map(|(at, _)| at).collect();
        let gap = |(row, factor): (usize, usize)| {
            let (missing, seen): (Vec<Loading>, _) =
                of_factor[factor].iter().partition(|it| data[[it.row, row]].is_nan());
            (!missing.is_empty()).then_some(Gap { row, factor, missing, seen })
        };
        let pairs = (first..columns).flat_map(|row| (0..q).map(move |factor| (row, factor)));
        let gaps = pairs.filter_map(gap).collect();
        data.mapv_inplace(|x| if x.is_nan() { 0.0 } else { x });
        Ok(Self {
            model,
            sample,
            priors,
            of_trait,
            of_factor,
            intercepts,
            partners,
            pinned,
            data,
            ones: ones.to_vec(),
            rows: sample.values.nrows() as f64,
            hidden_rows: sample.complete.count - rank as f64,
            holes,
            gaps,
        })
    }

    /// One row a chain, of its draws of every entry. `starts` has one item for each of all chains.
    ///
    /// # Errors
    /// A chain without a start, one that leaves the range of numbers, or cancellation.
    pub fn sample(
        &self,
        starts: &[Start],
        sampling: &Sampling,
        control: &Control,
    ) -> Result<Array2<f64>> {
        run_chains(sampling, (self.model.entries.len(), 0), control, |number, random| {
            let start = starts.get(number).ok_or(Error::Input("a chain has no start".into()))?;
            self.start(start, random, control)
        })
    }

    fn start(&self, start: &Start, random: &mut Stream, control: &Control) -> Result<Chain<'_>> {
        let chain = |values: &[f64]| {
            Chain::new(self, self.model.filled(values.iter().copied()), start.reversible.clone())
        };
        if start.rivals.is_empty() {
            return chain(&start.values);
        }
        let mut values = start.values.clone();
        let mut best = self.pilot(chain(&values)?, random, control)?;
        for (factor, rival) in &start.rivals {
            let mut trial = values.clone();
            for (i, entry) in self.model.entries.iter().enumerate() {
                let is_own = match entry.part {
                    Part::Loading | Part::Factor => entry.column == *factor,
                    _ => self.of_trait[entry.row].iter().any(|it| it.factor == *factor),
                };
                trial[i] = if is_own { rival[i] } else { trial[i] };
            }
            let found = self.pilot(chain(&trial)?, random, control)?;
            if found.0 < best.0 {
                (best, values) = (found, trial);
            }
        }
        Ok(best.1)
    }

    /// The chain after a short run, and its mean improbability towards the end.
    fn pilot<'c>(
        &self,
        mut chain: Chain<'c>,
        random: &mut Stream,
        control: &Control,
    ) -> Result<(f64, Chain<'c>)> {
        let mut total = 0.0;
        for sweep in 0..PILOT_SWEEPS + 2 * PILOT_CHECKS {
            control.check()?;
            chain.sweep(random, true)?;
            if sweep >= PILOT_SWEEPS && sweep % 2 == 1 {
                let (mean, covariance) = (chain.at.intercepts.clone(), chain.at.covariance());
                total += self.sample.deviance(mean, covariance.view(), control)?;
                total += chain.prior_deviance();
            }
        }
        Ok((total / PILOT_CHECKS as f64, chain))
    }
}
