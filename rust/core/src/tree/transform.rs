//! Models of evolution other than Brownian motion, as new lengths for the branches.

use ndarray::{Array1, ArrayView2, Axis, concatenate, s};

use super::{Covariance, Tree};
use crate::Result;
use crate::linalg::{add_product, cholesky, gram, matmul, orthonormalize, sum_of_squares};
use crate::optimize::minimize_scalar;
use crate::runtime::Control;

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

/// What an estimate of a model's parameter maximises.
#[derive(Debug, Clone, Copy)]
pub struct Likelihood {
    /// Whether the variables covary freely, or are independent with one variance.
    pub covarying: bool,
    pub restricted: bool,
}

impl Model {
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
                Self::Lambda => value * length,
                Self::Kappa | Self::Delta if length == 0.0 => 0.0,
                Self::Kappa => length.powf(value),
                Self::Delta => {
                    let shrinking = -(value * (-length / depths[node]).ln_1p()).exp_m1();
                    height * (depths[node] / height).powf(value) * shrinking
                }
                _ if value == 0.0 => length,
                Self::EarlyBurst => (value * start).exp() * (value * length).exp_m1() / value,
                Self::OrnsteinUhlenbeck => {
                    let decay = (-2.0 * value * (height - depths[node])).exp();
                    decay * -(-2.0 * value * length).exp_m1() / (2.0 * value)
                }
            };
        }
        let pull = if self == Self::OrnsteinUhlenbeck { value } else { 0.0 };
        (new, tree.tips().into_iter().map(|tip| (pull * (height - depths[tip])).exp()).collect())
    }

    /// Where a search starts, for a tree of height 1.
    fn grid(self) -> &'static [f64] {
        match self {
            Self::Lambda => &[0.0, 0.1, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 1.0],
            Self::OrnsteinUhlenbeck => &[0.0, 0.25, 1.0, 2.0, 4.0, 8.0, 16.0, 40.0, 100.0, 250.0],
            Self::EarlyBurst => &[-12.0, -8.0, -5.0, -3.0, -2.0, -1.0, -0.4, 0.0],
            Self::Kappa => &[0.0, 0.2, 0.4, 0.6, 0.8, 1.0],
            Self::Delta => &[0.01, 0.1, 0.3, 0.6, 1.0, 1.5, 2.0, 3.0],
        }
    }

    /// The parameter that maximises the likelihood of a linear model. Both matrices have one row
    /// a tip, in the tree's order, and `design` has full rank.
    ///
    /// # Errors
    /// Cancellation.
    pub fn estimate(
        self,
        tree: &Tree,
        design: ArrayView2<'_, f64>,
        response: ArrayView2<'_, f64>,
        likelihood: Likelihood,
        control: &Control,
    ) -> Result<f64> {
        let both = concatenate![Axis(1), design, response].as_standard_layout().into_owned();
        let is_rate = matches!(self, Self::OrnsteinUhlenbeck | Self::EarlyBurst);
        let unit = if is_rate { tree.height() } else { 1.0 };
        let objective = |value: f64| {
            let (new, scales) = self.apply(tree, value / unit);
            let deviance = control.check().and_then(|()| {
                let covariance = Covariance::new(new, tree.tips(), Array1::from(scales))?;
                likelihood.deviance(&covariance, both.view(), design.ncols())
            });
            // Tips at zero distance are singular for some values alone.
            deviance.ok().filter(|deviance| deviance.is_finite()).unwrap_or(1e100)
        };
        // There may be several minima, or one at an end.
        let grid = self.grid();
        let values: Vec<f64> = grid.iter().map(|&value| objective(value)).collect();
        let best = (0..grid.len()).min_by(|&a, &b| values[a].total_cmp(&values[b])).unwrap_or(0);
        // On a star tree every value fits alike, and rounding must not choose among them.
        if values.iter().all(|value| value - values[best] < 1e-9) {
            control.check()?;
            return Ok(if is_rate { 0.0 } else { 1.0 });
        }
        let bounds = (grid[best.saturating_sub(1)], grid[(best + 1).min(grid.len() - 1)]);
        let refined = minimize_scalar(objective, bounds, 1e-7);
        let found = if objective(refined) < values[best] - 1e-9 { refined } else { grid[best] };
        control.check()?;
        Ok(found / unit)
    }
}

impl Likelihood {
    /// Minus twice the log likelihood for each variable, but for a constant. The first `rank`
    /// columns of `both` are the design.
    fn deviance(
        self,
        covariance: &Covariance,
        both: ArrayView2<'_, f64>,
        rank: usize,
    ) -> Result<f64> {
        let mut whitened = covariance.whiten(both)?;
        let (design, mut left) = whitened.multi_slice_mut((s![.., ..rank], s![.., rank..]));
        let basis = orthonormalize(design.t(), |_| 0.0).vectors;
        let triangle = matmul(basis.view(), design.view());
        let information = 2.0 * triangle.diag().iter().map(|x| x.abs().ln()).sum::<f64>();
        let effects = matmul(basis.view(), left.view());
        add_product(left.view_mut(), -1.0, basis.t(), effects.view());
        let scatter = if self.covarying {
            let lower = cholesky(gram(left.t()).view())?;
            2.0 * lower.diag().iter().map(|x| x.ln()).sum::<f64>() / left.ncols() as f64
        } else {
            sum_of_squares(left.view()).ln()
        };
        let restriction = if self.restricted { information - rank as f64 * scatter } else { 0.0 };
        Ok(covariance.log_determinant() + both.nrows() as f64 * scatter + restriction)
    }
}
