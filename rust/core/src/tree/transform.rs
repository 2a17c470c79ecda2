//! Models of evolution other than Brownian motion, as new lengths for the branches.

use super::Tree;

/// This pull erases the deeper history of a tree of height 1. Close relatives may outlast it.
pub const STRONG_PULL: f64 = 250.0;
const MOST_PULL: f64 = 1e6;
/// After this many multiples of 1/α, a lineage has forgotten its past.
const FORGOTTEN: f64 = 10.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Model {
    /// Pagel's λ multiplies the covariances between tips.
    Lambda,
    /// A pull of strength α towards the state at the root.
    OrnsteinUhlenbeck,
    /// The rate at time `t` is `exp(r t)`.
    EarlyBurst,
    /// Pagel's κ raises each branch length to a power. Branches without length stay so.
    Kappa,
    /// Pagel's δ raises each node's depth to a power, and keeps the height.
    Delta,
}

impl Model {
    /// The new length of a stretch of lineage that begins at the depth `start`, in a tree of this
    /// height. Under λ, a tip's branch also gains `1 − λ` of its depth.
    pub fn stretch(self, value: f64, start: f64, length: f64, height: f64) -> f64 {
        let end = start + length;
        match self {
            Self::Lambda => value * length,
            Self::Kappa | Self::Delta if length == 0.0 => 0.0,
            Self::Kappa => length.powf(value),
            Self::Delta => {
                height * (end / height).powf(value) * -(value * (-length / end).ln_1p()).exp_m1()
            }
            _ if value == 0.0 => length,
            Self::EarlyBurst => (value * start).exp() * (value * length).exp_m1() / value,
            Self::OrnsteinUhlenbeck => {
                let decay = (-2.0 * value * (height - end)).exp();
                decay * -(-2.0 * value * length).exp_m1() / (2.0 * value)
            }
        }
    }

    /// The transformed tree, and a factor for each tip's standard deviation.
    ///
    /// The factors differ from 1 only under Ornstein-Uhlenbeck, for tips that end early.
    pub fn apply(self, tree: &Tree, value: f64) -> (Tree, Vec<f64>) {
        let (depths, children) = (tree.depths(), tree.child_counts());
        let height = tree.height();
        let mut new = tree.clone();
        new.lengths[0] = f64::NAN;
        for (node, parent) in tree.branches() {
            let (length, start) = (tree.lengths[node], depths[parent]);
            new.lengths[node] = match self {
                Self::Lambda if children[node] == 0 => length + (1.0 - value) * start,
                _ => self.stretch(value, start, length, height),
            };
        }
        let pull = if self == Self::OrnsteinUhlenbeck { value } else { 0.0 };
        (new, tree.tips().into_iter().map(|tip| (pull * (height - depths[tip])).exp()).collect())
    }
}

impl Tree {
    /// How long before the last tip the first one ends.
    pub fn oldest_tip_age(&self) -> f64 {
        let (depths, height) = (self.depths(), self.height());
        self.tips().iter().map(|&tip| height - depths[tip]).fold(0.0, f64::max)
    }

    /// The greatest α of Ornstein-Uhlenbeck that is worth a search: one that the shortest branch to
    /// a tip forgets. The scale of the oldest tip is exp(α age), which must not overflow.
    pub fn strongest_pull(&self) -> f64 {
        let (tips, age, height) = (self.tips(), self.oldest_tip_age(), self.height());
        let stems = tips.iter().map(|&tip| self.lengths[tip]).filter(|&length| length > 0.0);
        let forgotten = FORGOTTEN / stems.fold(height, f64::min);
        forgotten.min(STRONG_PULL / age).min(MOST_PULL / height).max(STRONG_PULL / height)
    }
}
