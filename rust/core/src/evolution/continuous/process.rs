//! A model of evolution, as the variance that each branch adds and the weights of any optima.

use ndarray::Array2;

use super::range::Range;
use crate::tree::{Model, Tree};
use crate::{Error, Result};

/// Branches cut into segments, each in one state. Nodes ascend, and a branch's segments run from
/// the parent to the child. The root has the state of the first segment.
#[derive(Debug, Clone)]
pub struct Regimes {
    pub nodes: Vec<usize>,
    pub states: Vec<usize>,
    pub lengths: Vec<f64>,
    pub count: usize,
    /// Whether each state has a rate of its own.
    pub rates: bool,
    /// Whether each has an optimum of its own, under Ornstein-Uhlenbeck.
    pub optima: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum TipError {
    None,
    Estimated,
    /// Each tip's variance, in the tree's order.
    Known(Vec<f64>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Parameters {
    /// λ, α, r, κ or δ.
    pub value: f64,
    /// The variance of an error that all tips have.
    pub error: f64,
    /// One rate, or one for each regime.
    pub rates: Vec<f64>,
}

#[derive(Debug, Clone)]
pub struct Process {
    pub(super) tree: Tree,
    pub(super) tips: Vec<usize>,
    pub(super) height: f64,
    pub(super) model: Option<Model>,
    pub(super) error: TipError,
    pub(super) regimes: Regimes,
    depths: Vec<f64>,
    /// Each rate's share of the tree's length.
    shares: Vec<f64>,
    stationary: bool,
    range: Range,
}

/// All that depends on the transform's parameter alone, which is the costly part.
pub(super) struct Stretched {
    value: f64,
    segments: Vec<f64>,
    /// A factor for each tip's standard deviation.
    pub scales: Vec<f64>,
    /// For each tip, the weight of each regime's optimum; no columns without optima.
    pub weights: Array2<f64>,
}

impl Process {
    /// Without a `model`, Brownian motion. If `stationary`, the root of an Ornstein-Uhlenbeck
    /// process is drawn from its equilibrium; otherwise it is at its optimum.
    ///
    /// # Errors
    /// The segments or the errors do not fit the tree.
    pub fn new(
        tree: Tree,
        model: Option<Model>,
        stationary: bool,
        error: TipError,
        regimes: Option<Regimes>,
    ) -> Result<Self> {
        let (nodes, tips) = (tree.nodes(), tree.tips());
        let regimes = regimes.unwrap_or_else(|| Regimes {
            nodes: (1..nodes).collect(),
            states: vec![0; nodes - 1],
            lengths: tree.lengths()[1..].to_vec(),
            count: 1,
            rates: false,
            optima: false,
        });
        let pulled = model == Some(Model::OrnsteinUhlenbeck);
        let sound = regimes.nodes.chunk_by(|a, b| a == b).map(|run| run[0]).eq(1..nodes)
            && [regimes.states.len(), regimes.lengths.len()] == [regimes.nodes.len(); 2]
            && regimes.states.iter().all(|&state| state < regimes.count)
            && (pulled || !(regimes.optima || stationary))
            && !matches!(&error, TipError::Known(known) if known.len() != tips.len());
        if !sound {
            return Err(Error::Input("the regimes or errors do not fit the tree or model".into()));
        }
        let mut shares = vec![0.0; if regimes.rates { regimes.count } else { 1 }];
        let total: f64 = regimes.lengths.iter().sum();
        for (&state, length) in regimes.states.iter().zip(&regimes.lengths) {
            shares[if regimes.rates { state } else { 0 }] += length / total;
        }
        let (depths, height) = (tree.depths(), tree.height());
        let spare = |&tip: &usize| tree.lengths()[tip] / depths[tree.parents()[tip]];
        let above = tips.iter().map(spare).fold(0.1, f64::min).max(1e-6);
        let margins = (1.0 / tips.len() as f64, above);
        let range = Range::new(model, height, margins, regimes.optima || stationary)
            .reaching(tree.strongest_pull());
        Ok(Self { tree, tips, height, model, error, regimes, depths, shares, stationary, range })
    }

    pub fn rates(&self) -> usize {
        self.shares.len()
    }

    pub(super) fn range(&self) -> Range {
        self.range.clone()
    }

    /// The least and the greatest value of the transform that are searched.
    pub fn ends(&self) -> (f64, f64) {
        self.range().ends()
    }

    /// About the variance of a tip at rate 1.
    pub(super) fn typical(&self, value: f64) -> f64 {
        match self.model {
            None | Some(Model::Lambda) => self.height,
            Some(model) => model.stretch(value, 0.0, self.height, self.height),
        }
    }

    /// The rate averaged over all branches.
    pub fn mean_rate(&self, parameters: &Parameters) -> f64 {
        self.shares.iter().zip(&parameters.rates).map(|(share, rate)| share * rate).sum()
    }

    fn segments(&self) -> impl Iterator<Item = (usize, usize, f64)> {
        let Regimes { nodes, states, lengths, .. } = &self.regimes;
        nodes.iter().zip(states).zip(lengths).map(|((&node, &state), &x)| (node, state, x))
    }

    pub(super) fn stretched(&self, value: f64) -> Stretched {
        let (mut current, mut depth) = (0, 0.0);
        let stretch = |(node, _, length): (usize, usize, f64)| {
            if node != current {
                (current, depth) = (node, self.depths[self.tree.parents()[node]]);
            }
            let (start, whole) = (depth, self.tree.lengths()[node]);
            depth += length;
            match self.model {
                None => length,
                Some(Model::Kappa) if length > 0.0 => whole.powf(value) * (length / whole),
                Some(model) => model.stretch(value, start, length, self.height),
            }
        };
        let segments = self.segments().map(stretch).collect();
        let pull = if self.model == Some(Model::OrnsteinUhlenbeck) { value } else { 0.0 };
        let scale = |&tip: &usize| match pull * (self.height - self.depths[tip]) {
            // Most tips are of the present, but for rounding.
            small if small < 1e-8 => 1.0 + small,
            exponent => exponent.exp(),
        };
        let scales = self.tips.iter().map(scale).collect();
        Stretched { value, segments, scales, weights: self.weights(value) }
    }

    /// For each tip, the share of its expected value that each regime's optimum has.
    pub fn weights(&self, pull: f64) -> Array2<f64> {
        if !self.regimes.optima {
            return Array2::zeros((self.tips.len(), 0));
        }
        let (count, mut current) = (self.regimes.count, 0);
        let mut weights = vec![0.0; self.tree.nodes() * count];
        weights[self.regimes.states[0]] = 1.0;
        for (node, state, length) in self.segments() {
            if node != current {
                let parent = self.tree.parents()[node];
                weights.copy_within(parent * count..(parent + 1) * count, node * count);
                current = node;
            }
            let (own, gained) = (&mut weights[node * count..][..count], -(-pull * length).exp_m1());
            own.iter_mut().for_each(|weight| *weight *= 1.0 - gained);
            own[state] += gained;
        }
        Array2::from_shape_fn((self.tips.len(), count), |(i, k)| weights[self.tips[i] * count + k])
    }

    /// The variance that each branch adds, and in the first place that of the root.
    pub(super) fn variances(&self, stretched: &Stretched, parameters: &Parameters) -> Vec<f64> {
        let rate = |state: usize| parameters.rates[if self.regimes.rates { state } else { 0 }];
        let (mut variances, value) = (vec![0.0; self.tree.nodes()], stretched.value);
        for ((node, state, _), length) in self.segments().zip(&stretched.segments) {
            variances[node] += rate(state) * length;
        }
        if self.stationary {
            let decay = (-2.0 * value * self.height).exp();
            variances[0] = rate(self.regimes.states[0]) * decay / (2.0 * value);
        }
        // What λ takes from the tree belongs to no regime, as an error of measurement does not.
        let unshared = if self.model == Some(Model::Lambda) { 1.0 - value } else { 0.0 };
        let unshared = unshared * self.mean_rate(parameters);
        for (row, (&tip, scale)) in self.tips.iter().zip(&stretched.scales).enumerate() {
            let known = if let TipError::Known(known) = &self.error { known[row] } else { 0.0 };
            variances[tip] +=
                unshared * self.depths[tip] + (parameters.error + known) / (scale * scale);
        }
        variances
    }

    /// The variance that each branch adds, the root's first, and a factor for each tip's standard
    /// deviation.
    ///
    /// # Errors
    /// The number of rates is wrong.
    pub fn branches(&self, parameters: &Parameters) -> Result<(Vec<f64>, Vec<f64>)> {
        self.check(parameters)?;
        let stretched = self.stretched(parameters.value);
        Ok((self.variances(&stretched, parameters), stretched.scales))
    }

    pub(super) fn check(&self, parameters: &Parameters) -> Result<()> {
        if parameters.rates.len() == self.rates() {
            return Ok(());
        }
        Err(Error::Input(format!("the model needs {} rates", self.rates())))
    }

    /// Replace the tips' rows, which must be contiguous, by their standardised contrasts and the
    /// standardised root, in no useful order. Gives `log |C|`, which is not finite if `C` is singular.
    pub(super) fn contrast(
        &self,
        variances: &[f64],
        scales: &[f64],
        rows: &mut Array2<f64>,
    ) -> f64 {
        const NONE: usize = usize::MAX;
        let (width, parents) = (rows.ncols(), self.tree.parents());
        let values = rows.as_slice_mut().expect("rows are contiguous");
        let mut determinant = LogProduct::default();
        // For each clade, the row that holds its mean so far, and that mean's variance.
        let mut clades = vec![(NONE, 0.0); parents.len()];
        for (row, (&tip, &scale)) in self.tips.iter().zip(scales).enumerate() {
            clades[tip].0 = row * width;
            if scale != 1.0 {
                values[row * width..][..width].iter_mut().for_each(|x| *x /= scale);
                determinant.times(scale * scale);
            }
        }
        for node in (1..parents.len()).rev() {
            let (row, own) = (clades[node].0, clades[node].1 + variances[node]);
            let (first, others) = clades[parents[node]];
            if first == NONE {
                clades[parents[node]] = (row, own);
                continue;
            }
            let total = own + others;
            let (share, kept, scale) = (others / total, own / total, total.sqrt().recip());
            let both = values.get_disjoint_mut([first..first + width, row..row + width]);
            let [mean, other] = both.expect("clades have rows of their own");
            for (mean, other) in mean.iter_mut().zip(other) {
                // Under a strong pull, early tips are far smaller than a difference could keep.
                (*mean, *other) = (kept * *mean + share * *other, scale * (*other - *mean));
            }
            clades[parents[node]].1 = share * own;
            determinant.times(total);
        }
        let (row, variance) = (clades[0].0, clades[0].1 + variances[0]);
        let spread = variance.sqrt();
        values[row..][..width].iter_mut().for_each(|x| *x /= spread);
        determinant.times(variance);
        determinant.log()
    }
}

/// The logarithm of a long product, for which few logarithms are taken.
pub(super) struct LogProduct {
    sum: f64,
    pending: f64,
}

impl Default for LogProduct {
    fn default() -> Self {
        Self { sum: 0.0, pending: 1.0 }
    }
}

impl LogProduct {
    pub fn times(&mut self, factor: f64) {
        self.pending *= factor;
        if !(1e-40..1e40).contains(&self.pending) {
            (self.sum, self.pending) = (self.log(), 1.0);
        }
    }

    pub fn log(&self) -> f64 {
        self.sum + self.pending.ln()
    }
}
