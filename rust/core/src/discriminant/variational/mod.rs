//! genDA: a generalised linear latent-variable model with a mean for each class.
//!
//! Given `uᵢ ~ N(0, I)`, the columns are independent with linear predictor
//! `ηᵢⱼ = μ(class of i, j) + λⱼᵀuᵢ`. A row effect is one more latent variable, whose loadings are
//! known up to a common factor. The fit maximises the variational bound of Hui et al. (2017), with
//! `q(uᵢ) = N(aᵢ, Aᵢ)`. Each sweep solves every row, steps every column, and then moves the
//! parameters along the directions in which rows and columns would only follow each other slowly.
//!
//! Parameters travel as one vector: for each column its class means, loadings and dispersion, and
//! last the log of the row effects' standard deviation.

mod batch;
mod cell;
mod columns;
mod expansion;
mod fit;
mod gaussian;
mod rows;
mod squares;
mod survey;

use ndarray::{Array2, ArrayView2, s};

use cell::Cell;
pub use cell::Discrete;
pub use fit::{Covariances, Fit};
pub use rows::Posterior;

/// The Gaussian columns come first, and are standardised.
#[derive(Debug, Clone)]
pub struct Model {
    pub gaussians: usize,
    pub discrete: Vec<Discrete>,
    pub classes: usize,
    pub latent: usize,
    /// What a row effect of one adds to each column's predictor.
    pub row_effect: Option<Vec<f64>>,
    /// Whether a negative binomial has the tightest of its bounds, or that of Hui et al.
    pub tight: bool,
    /// Whether a Bernoulli has its exact expectation, by quadrature, in place of a bound on it.
    pub quadrature: bool,
}

/// A missing cell is NaN.
#[derive(Debug, Clone, Copy)]
pub struct Sample<'a> {
    pub values: ArrayView2<'a, f64>,
    pub classes: &'a [usize],
    pub weights: &'a [f64],
}

/// Normal priors on means and loadings, and a conjugate one on dispersions. Zeros switch them off.
#[derive(Debug, Clone)]
pub struct Priors {
    /// Of each column's class means.
    pub centers: Vec<f64>,
    /// The variance by which each column's precisions are divided; one for a Gaussian column.
    pub spreads: Vec<f64>,
    pub mean_precision: f64,
    pub loading_precision: f64,
    /// The variance, or 1 / r, to which each column's dispersion is drawn.
    pub dispersions: Vec<f64>,
    /// How many rows that pull is worth.
    pub dispersion_rows: f64,
}

/// One row a column: its class means, its loadings with the row effect's last, and its dispersion.
/// That is the log of a Gaussian's precision, the log of r, or the logit of the extra zeros' share.
#[derive(Debug, Clone)]
struct Parameters {
    table: Array2<f64>,
    classes: usize,
    ln_row_sd: f64,
}

impl Parameters {
    fn means(&self) -> ArrayView2<'_, f64> {
        self.table.slice(s![.., ..self.classes])
    }

    fn loadings(&self) -> ArrayView2<'_, f64> {
        self.table.slice(s![.., self.classes..self.table.ncols() - 1])
    }

    fn dispersion(&self, column: usize) -> f64 {
        self.table[[column, self.table.ncols() - 1]]
    }
}

impl Model {
    pub fn columns(&self) -> usize {
        self.gaussians + self.discrete.len()
    }

    /// The latent variables, with the row effect.
    pub fn dimensions(&self) -> usize {
        self.latent + usize::from(self.row_effect.is_some())
    }

    /// The means and loadings that one column estimates.
    fn free(&self) -> usize {
        self.classes + self.latent
    }

    /// A discrete column's distribution.
    fn cell(&self, column: usize, dispersion: f64) -> Cell {
        Cell::new(self.discrete[column - self.gaussians], dispersion, self.tight, self.quadrature)
    }

    fn unpack(&self, packed: &[f64]) -> Parameters {
        let (free, width) = (self.free(), self.classes + self.dimensions() + 1);
        let ln_row_sd = packed[packed.len() - 1];
        let entry = |(j, slot): (usize, usize)| match &self.row_effect {
            Some(effects) if slot == free => effects[j] * ln_row_sd.exp(),
            _ => packed[j * (free + 1) + slot.min(free)],
        };
        let table = Array2::from_shape_fn((self.columns(), width), entry);
        Parameters { table, classes: self.classes, ln_row_sd }
    }

    fn pack(&self, parameters: &Parameters) -> Vec<f64> {
        let mut packed = Vec::with_capacity(parameters.table.len() + 1);
        for (j, row) in parameters.table.outer_iter().enumerate() {
            packed.extend(row.iter().take(self.free()));
            packed.push(parameters.dispersion(j));
        }
        packed.push(parameters.ln_row_sd);
        packed
    }
}

impl Priors {
    /// The centre and the precision of one of a column's means or loadings.
    fn normal(&self, model: &Model, column: usize, slot: usize) -> (f64, f64) {
        if slot < model.classes {
            (self.centers[column], self.mean_precision / self.spreads[column])
        } else {
            (0.0, self.loading_precision / self.spreads[column])
        }
    }

    /// The log prior of a column's dispersion, its slope, and minus its curvature.
    fn dispersion(&self, model: &Model, column: usize, at: f64) -> [f64; 3] {
        use crate::family::Real;
        let half = 0.5 * self.dispersion_rows;
        match column.checked_sub(model.gaussians).map(|j| model.discrete[j]) {
            None | Some(Discrete::NegativeBinomial) => {
                let ratio = self.dispersions[column] * at.exp();
                [half * (at - ratio), half * (1.0 - ratio), half * ratio]
            }
            Some(Discrete::ZeroInflated) => {
                let (half, share) = (half.min(0.5), at.logistic());
                let value = half * (at - 2.0 * at.softplus());
                [value, half * (1.0 - 2.0 * share), 2.0 * half * share * (1.0 - share)]
            }
            Some(_) => [0.0; 3],
        }
    }

    /// The log prior of one column's row of the table, without constants.
    fn of_column(&self, model: &Model, column: usize, row: &[f64]) -> f64 {
        let normal = |slot: usize| {
            let (center, precision) = self.normal(model, column, slot);
            -0.5 * precision * (row[slot] - center).powi(2)
        };
        (0..model.free()).map(normal).sum::<f64>()
            + self.dispersion(model, column, row[row.len() - 1])[0]
    }
}
