//! The likelihood of a rate matrix `Q` and its gradient, by uniformisation.
//!
//! With `R = I + Q/μ`, a branch has `exp(Qt) = Σ Poisson(m; μt) Rᵐ`. No term is negative, so this
//! is accurate for any `Q`, also one without a full set of eigenvectors.

use ndarray::{Array2, ArrayView2};

use crate::family::special::ln_factorial;
use crate::linalg::small::add_scaled;
use crate::runtime::vectorised;
use crate::tree::{Tree, family};
use crate::{Error, Result};

/// The most jumps that a branch may expect.
const MAX_JUMPS: f64 = 1e6;

/// For each branch, the Poisson probabilities that are not negligible.
#[derive(Debug, Clone, Default)]
pub(super) struct Jumps {
    rate: f64,
    /// The least number of jumps, and the place and count of its probability and the later ones.
    windows: Vec<[usize; 3]>,
    weights: Vec<f64>,
    /// One more than the most jumps.
    end: usize,
}

impl Jumps {
    fn new(tree: &Tree, rate: f64, states: usize) -> Self {
        let mut jumps = Self { rate, windows: vec![[0; 3]], ..Self::default() };
        for length in &tree.lengths()[1..] {
            let (mean, place) = (rate * length, jumps.weights.len());
            let least = (mean - 8.0 * mean.sqrt()).max(0.0).floor();
            let start = if least > 0.0 { least * mean.ln() - ln_factorial(least) } else { 0.0 };
            let (mut count, mut weight) = (least, (start - mean).exp());
            // However short the branch, any state may be some steps away.
            while count <= mean || weight > 1e-13 * mean.min(1.0) || count < states as f64 {
                jumps.weights.push(weight);
                count += 1.0;
                weight *= mean / count;
            }
            jumps.windows.push([least as usize, place, jumps.weights.len() - place]);
            jumps.end = jumps.end.max(count as usize);
        }
        jumps
    }

    #[inline(always)]
    pub fn of(&self, node: usize) -> (usize, &[f64]) {
        let [least, place, count] = self.windows[node];
        (least, &self.weights[place..][..count])
    }
}

/// What the tips say of a character's history.
#[derive(Debug, Clone)]
pub struct Summary {
    pub log_likelihood: f64,
    /// Each node's probability of each state.
    pub marginal: Array2<f64>,
    /// `∂ log L / ∂Q`, with every entry free. Its diagonal is the expected time in each state, and
    /// elsewhere its product with `Q` is the expected number of changes.
    pub slopes: Array2<f64>,
}

/// A character on a tree, and the state of the last pass over it. Matrices are row-major.
#[derive(Debug, Clone)]
pub struct Chain<'a> {
    pub(super) tree: &'a Tree,
    pub(super) states: usize,
    observed: Vec<f64>,
    /// The root's prior, or else FitzJohn's: in proportion to the likelihood of each state.
    prior: Option<Vec<f64>>,
    pub(super) jumps: Jumps,
    pub(super) powers: Vec<f64>,
    pub(super) transitions: Vec<f64>,
    /// The likelihood of a node's clade given its own state, and given its parent's, to a factor.
    pub(super) partials: Vec<f64>,
    messages: Vec<f64>,
}

/// Call a method with the number of states as a constant, where that is small.
macro_rules! unrolled {
    ($chain:ident.$method:ident($($argument:expr),*)) => {
        vectorised(
            #[inline(always)]
            || match $chain.states {
                2 => $chain.$method(2, $($argument),*),
                3 => $chain.$method(3, $($argument),*),
                4 => $chain.$method(4, $($argument),*),
                k => $chain.$method(k, $($argument),*),
            },
        )
    };
}

impl<'a> Chain<'a> {
    /// `tips` has the likelihood of each tip's observation under each state, in the tree's order.
    pub fn new(tree: &'a Tree, tips: ArrayView2<'_, f64>, prior: Option<Vec<f64>>) -> Self {
        let states = tips.ncols();
        let mut observed = vec![1.0; tree.nodes() * states];
        for (tip, row) in tree.tips().into_iter().zip(tips.rows()) {
            observed[tip * states..].iter_mut().zip(row).for_each(|(to, from)| *to = *from);
        }
        let (partials, messages) = (observed.clone(), observed.clone());
        let transitions = vec![0.0; observed.len() * states];
        let (jumps, powers) = (Jumps::default(), Vec::new());
        Self { tree, states, observed, prior, jumps, powers, transitions, partials, messages }
    }

    /// The log likelihood of these rates, whose diagonal is ignored.
    ///
    /// # Errors
    /// The rates are too fast to follow along the longest branch.
    pub fn log_likelihood(&mut self, rates: &[f64]) -> Result<f64> {
        let k = self.states;
        let exit = |i: usize| (0..k).filter(|&j| j != i).map(|j| rates[i * k + j]).sum::<f64>();
        let longest = self.tree.lengths()[1..].iter().fold(1e-300, |most, x| x.max(most));
        let fastest = (0..k).map(exit).fold(1e-3 / longest, f64::max);
        if fastest * longest > MAX_JUMPS {
            let problem = "the rates are too fast for this tree";
            return Err(Error::Input(format!(
                "{problem}; give them for one unit of branch length"
            )));
        }
        if !(fastest..2.0 * fastest).contains(&self.jumps.rate) {
            self.jumps = Jumps::new(self.tree, 1.3 * fastest, k);
        }
        let mut step: Vec<f64> = rates.iter().map(|rate| rate / self.jumps.rate).collect();
        (0..k).for_each(|i| step[i * k + i] = 1.0 - exit(i) / self.jumps.rate);
        self.powers.clear();
        self.powers.resize(self.jumps.end * k * k, 0.0);
        (0..k).for_each(|i| self.powers[i * k + i] = 1.0);
        let scale = unrolled!(self.rise(&step));
        Ok(scale + self.root_weights().iter().sum::<f64>().ln())
    }

    /// The root's prior times its likelihood, to a factor.
    pub(super) fn root_weights(&self) -> Vec<f64> {
        let root = &self.partials[..self.states];
        let total = root.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let prior = |i: usize| self.prior.as_ref().map_or(root[i] / total, |prior| prior[i]);
        (0..self.states).map(|i| prior(i) * root[i]).collect()
    }

    #[inline(always)]
    fn rise(&mut self, k: usize, step: &[f64]) -> f64 {
        let size = k * k;
        for m in 1..self.jumps.end {
            let (earlier, next) = self.powers[(m - 1) * size..].split_at_mut(size);
            each_triple(k, |i, j, l| next[i * k + l] += earlier[i * k + j] * step[j * k + l]);
        }
        self.partials.copy_from_slice(&self.observed);
        let mut scale = 0.0;
        for (node, parent) in self.tree.branches().rev() {
            let (least, weights) = self.jumps.of(node);
            let transition = &mut self.transitions[node * size..][..size];
            mix(transition, weights, &self.powers[least * size..]);
            let [above, own] = family(&mut self.partials, parent, node, k);
            let (message, mut total) = (&mut self.messages[node * k..][..k], 0.0);
            for i in 0..k {
                message[i] = (0..k).map(|j| transition[i * k + j] * own[j]).sum();
                above[i] *= message[i];
                total += above[i];
            }
            if total < 1e-30 && total > 0.0 {
                above.iter_mut().for_each(|x| *x /= total);
                scale += total.ln();
            }
        }
        scale
    }

    /// From the root's posterior: every node's, and the derivative by `Q`. Both are linear in it.
    #[inline(always)]
    fn fall(&self, k: usize, root: &[f64]) -> (Vec<f64>, Vec<f64>) {
        let size = k * k;
        let (mut marginal, mut joint) = (vec![0.0; self.partials.len()], vec![0.0; size]);
        let mut by_power = vec![0.0; self.powers.len()];
        marginal[..k].copy_from_slice(root);
        for (node, parent) in self.tree.branches() {
            let [above, own] = family(&mut marginal, parent, node, k);
            let (partial, message) =
                (&self.partials[node * k..][..k], &self.messages[node * k..][..k]);
            let (transition, joint) =
                (&self.transitions[node * size..][..size], &mut joint[..size]);
            for i in 0..k {
                let outside = if message[i] > 1e-300 { above[i] / message[i] } else { 0.0 };
                for j in 0..k {
                    joint[i * k + j] = outside * partial[j];
                    own[j] += joint[i * k + j] * transition[i * k + j];
                }
            }
            let (least, weights) = self.jumps.of(node);
            for (sum, &weight) in by_power[least * size..].chunks_exact_mut(size).zip(weights) {
                add_scaled(sum, weight, joint);
            }
        }
        let (mut slopes, step) = (vec![0.0; size], &self.powers[size..][..size]);
        for m in (1..self.jumps.end).rev() {
            let (earlier, own) = by_power[(m - 1) * size..].split_at_mut(size);
            let power = &self.powers[(m - 1) * size..][..size];
            each_triple(k, |i, j, l| {
                slopes[j * k + l] += power[i * k + j] * own[i * k + l];
                earlier[i * k + j] += own[i * k + l] * step[j * k + l];
            });
        }
        slopes.iter_mut().for_each(|slope| *slope /= self.jumps.rate);
        (marginal, slopes)
    }

    fn descend(&self, root: &[f64]) -> (Vec<f64>, Vec<f64>) {
        unrolled!(self.fall(root))
    }

    fn root_posterior(&self) -> Vec<f64> {
        let weights = self.root_weights();
        let total: f64 = weights.iter().sum();
        weights.iter().map(|weight| weight / total).collect()
    }

    /// The derivative of the last log likelihood by each entry of `Q`.
    pub(super) fn gradient(&self) -> Vec<f64> {
        let mut root = self.root_posterior();
        if self.prior.is_none() {
            // FitzJohn's prior moves with the rates.
            let total: f64 = self.partials[..self.states].iter().sum();
            root.iter_mut().zip(&self.partials).for_each(|(x, own)| *x = 2.0 * *x - own / total);
        }
        self.descend(&root).1
    }

    /// # Errors
    /// The rates are too fast, or cannot give the tips their states.
    pub fn summary(&mut self, rates: &[f64]) -> Result<Summary> {
        let log_likelihood = self.possible(rates)?;
        let ((marginal, slopes), k) = (self.descend(&self.root_posterior()), self.states);
        Ok(Summary {
            log_likelihood,
            marginal: Array2::from_shape_fn((self.tree.nodes(), k), |(i, j)| marginal[i * k + j]),
            slopes: Array2::from_shape_fn((k, k), |(i, j)| slopes[i * k + j]),
        })
    }

    pub(super) fn possible(&mut self, rates: &[f64]) -> Result<f64> {
        Some(self.log_likelihood(rates)?).filter(|value| value.is_finite()).ok_or_else(|| {
            Error::Input(
                "no history gives the tips their states; allow more changes, or other states at \
                 the root"
                    .into(),
            )
        })
    }
}

#[inline(always)]
fn each_triple(k: usize, mut visit: impl FnMut(usize, usize, usize)) {
    for i in 0..k {
        for j in 0..k {
            (0..k).for_each(|l| visit(i, j, l));
        }
    }
}

/// `out = Σ weights[m] matrices[m]`.
#[inline(always)]
fn mix(out: &mut [f64], weights: &[f64], matrices: &[f64]) {
    out.fill(0.0);
    for (matrix, &weight) in matrices.chunks_exact(out.len()).zip(weights) {
        add_scaled(out, weight, matrix);
    }
}
