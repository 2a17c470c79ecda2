//! The covariance of a tree's tips, as an operator that never forms the matrix.

use ndarray::{Array1, Array2, ArrayView2, ArrayViewMut2, Axis, CowArray, Ix2, Zip};

use super::sweep::{Place, Route, Weights};
use super::{Pruning, Root, Tree};
use crate::linalg::gram;
use crate::{Error, Result};

/// What Felsenstein's pruning knows of a node before it sees any data.
#[derive(Debug, Clone, Copy)]
pub(super) struct Clade {
    /// The variance of the clade's GLS mean about the state of the node above it.
    pub variance: f64,
    /// The weight of that mean in the mean of the parent's clade.
    pub share: f64,
}

/// `C = D B D`, where `B` holds the distances from the root to common ancestors and `D` is diagonal.
#[derive(Debug, Clone)]
pub struct Covariance {
    pub(super) tree: Tree,
    /// The tip that each row of the data belongs to.
    pub(super) tips: Vec<usize>,
    pub(super) scales: Array1<f64>,
    pub(super) route: Route,
    pub(super) clades: Vec<Clade>,
    log_determinant: f64,
}

/// Prune a tree that has these branch lengths. `factor` is given each factor of `|B|`.
pub(super) fn prune(tree: &Tree, lengths: &[f64], mut factor: impl FnMut(f64)) -> Vec<Clade> {
    let mut below = vec![f64::NAN; tree.nodes()];
    let mut clades = vec![Clade { variance: 0.0, share: 1.0 }; tree.nodes()];
    for (node, parent) in tree.branches().rev() {
        let variance = lengths[node] + if below[node].is_nan() { 0.0 } else { below[node] };
        clades[node].variance = variance;
        let others = below[parent];
        below[parent] = if others.is_nan() {
            variance
        } else {
            factor(others + variance);
            if variance > 0.0 { others * (variance / (others + variance)) } else { 0.0 }
        };
    }
    for (node, parent) in tree.branches() {
        if clades[node].variance > 0.0 {
            clades[node].share = below[parent] / clades[node].variance;
        }
    }
    clades[0].variance = below[0];
    factor(below[0]);
    clades
}

/// The sweep that applies `scale B⁻¹` if `f` is the identity, and whitens if it is the square root.
pub(super) fn inverse_weights(clades: &[Clade], scale: f64, f: fn(f64) -> f64) -> Vec<Weights> {
    let weights = |&Clade { variance, share }| {
        let contrast = if variance > 0.0 { scale / f(variance) } else { 0.0 };
        Weights { share, contrast, own: 0.0, inherited: f(share) }
    };
    let mut weights: Vec<Weights> = clades.iter().map(weights).collect();
    weights[0].own = weights[0].contrast;
    weights
}

/// Copy the lower triangle to the upper one, in bands that stay in cache.
fn mirror_lower(mut matrix: ArrayViewMut2<'_, f64>) {
    const BAND: usize = 8;
    let n = matrix.nrows();
    for first in (0..n).step_by(BAND) {
        for j in 0..n.min(first + BAND) {
            (first.max(j + 1)..n.min(first + BAND)).for_each(|i| matrix[[j, i]] = matrix[[i, j]]);
        }
    }
}

impl Covariance {
    /// Row `i` of the data is tip `tips[i]`, whose standard deviation `scales[i]` multiplies.
    ///
    /// # Errors
    /// The rows are not the tips, once each, or a length or a scale is out of range.
    pub fn new(tree: Tree, tips: Vec<usize>, scales: Array1<f64>) -> Result<Self> {
        let mut sorted = tips.clone();
        sorted.sort_unstable();
        if sorted != tree.tips() || scales.len() != tips.len() {
            return Err(Error::Input("each tip of the tree needs exactly one row".into()));
        }
        if !tree.lengths[1..].iter().chain(&scales).all(|x| x.is_finite() && *x >= 0.0) {
            return Err(Error::Input("every branch needs a length that is not negative".into()));
        }
        let mut places = vec![Place::Ancestor(0); tree.nodes()];
        tips.iter().enumerate().for_each(|(row, &tip)| places[tip] = Place::Tip(row));
        let mut route = Route { steps: Vec::with_capacity(tree.nodes()), ancestors: 0 };
        let mut ancestor_rows = vec![0; tree.nodes()];
        for (node, mut place) in places.into_iter().enumerate() {
            if let Place::Ancestor(row) = &mut place {
                (*row, ancestor_rows[node]) = (route.ancestors, route.ancestors);
                route.ancestors += 1;
            }
            route
                .steps
                .push((place, if node == 0 { 0 } else { ancestor_rows[tree.parents[node]] }));
        }
        let mut log_determinant = 2.0 * scales.iter().map(|scale| scale.ln()).sum::<f64>();
        let clades = prune(&tree, &tree.lengths, |factor| log_determinant += factor.ln());
        Ok(Self { tree, tips, scales, route, clades, log_determinant })
    }

    pub fn rows(&self) -> usize {
        self.tips.len()
    }

    /// `log |C|`.
    pub fn log_determinant(&self) -> f64 {
        self.log_determinant
    }

    fn check_rows(&self, values: ArrayView2<'_, f64>) -> Result<()> {
        if values.nrows() == self.rows() {
            return Ok(());
        }
        Err(Error::Input(format!("got {} rows for {} tips", values.nrows(), self.rows())))
    }

    pub(super) fn check_inverse(&self, values: ArrayView2<'_, f64>) -> Result<()> {
        if !self.log_determinant.is_finite() {
            return Err(Error::Input("tips at zero distance make the covariance singular".into()));
        }
        self.check_rows(values)
    }

    /// `Dᵖ values`, without a copy if `D` is the identity.
    pub(super) fn scaled<'a>(
        &self,
        values: impl Into<CowArray<'a, f64, Ix2>>,
        power: i32,
    ) -> CowArray<'a, f64, Ix2> {
        let mut values = values.into();
        if self.scales.iter().any(|&scale| scale != 1.0) {
            values *= &self.scales.mapv(|scale| scale.powi(power)).insert_axis(Axis(1));
        }
        values
    }

    fn product_weights(&self) -> Vec<Weights> {
        let weights = |&own| Weights { share: 1.0, contrast: 0.0, own, inherited: 1.0 };
        let mut weights: Vec<Weights> = self.tree.lengths.iter().map(weights).collect();
        weights[0].own = 0.0;
        weights
    }

    /// `C values`.
    ///
    /// # Errors
    /// The number of rows is wrong.
    pub fn multiply(&self, values: ArrayView2<'_, f64>) -> Result<Array2<f64>> {
        self.check_rows(values)?;
        let product = self.route.tips(&self.product_weights(), self.scaled(values, 1).view());
        Ok(self.scaled(product, 1).into_owned())
    }

    /// Write `C` to the square `out`.
    ///
    /// # Errors
    /// The number of rows is wrong.
    pub fn matrix(&self, out: ArrayViewMut2<'_, f64>) -> Result<()> {
        self.check_rows(out.view())?;
        self.route.matrix(&self.product_weights(), &self.scales.to_vec(), out);
        Ok(())
    }

    /// `C⁻¹ values`, and the diagonal of `C⁻¹`.
    ///
    /// # Errors
    /// `C` is singular, or the number of rows is wrong.
    pub fn solve(&self, values: ArrayView2<'_, f64>) -> Result<(Array2<f64>, Array1<f64>)> {
        self.check_inverse(values)?;
        let (pruning, width) =
            (Pruning::new(&self.tree, self.tree.lengths.clone()), values.ncols());
        let mut means = vec![0.0; self.tree.nodes() * width];
        for ((row, tip), scale) in values.rows().into_iter().zip(&self.tips).zip(&self.scales) {
            means[tip * width..].iter_mut().zip(row).for_each(|(to, from)| *to = from / scale);
        }
        let (mut slopes, precisions) = (means.clone(), pruning.precisions(Root::Zero));
        pruning.rise(&mut means, &mut slopes, width);
        pruning.fall(Root::Zero, &mut means, &mut slopes, width);
        let solved = |(i, j): (usize, usize)| slopes[self.tips[i] * width + j] / self.scales[i];
        let diagonal =
            self.tips.iter().zip(&self.scales).map(|(&tip, scale)| precisions[tip] / scale.powi(2));
        Ok((Array2::from_shape_fn(values.dim(), solved), diagonal.collect()))
    }

    /// Write `C⁻¹` to the square `out`.
    ///
    /// # Errors
    /// `C` is singular, or the number of rows is wrong.
    pub fn precision(&self, mut out: ArrayViewMut2<'_, f64>) -> Result<()> {
        self.check_inverse(out.view())?;
        let depths = self.tree.depths();
        // The sweep divides a difference by each tip's branch, which a very short one would spoil.
        if self.tips.iter().any(|&tip| self.tree.lengths[tip] <= 1e-7 * depths[tip]) {
            out.assign(&gram(self.whiten(Array2::eye(self.rows()).view())?.t()));
            return Ok(());
        }
        let weights = inverse_weights(&self.clades, 1.0, |x| x);
        self.route.matrix(&weights, &self.scales.recip().to_vec(), out.view_mut());
        mirror_lower(out);
        Ok(())
    }

    /// `W values`, where `W C Wᵀ = I`.
    ///
    /// Each node applies the symmetric root of what its branch adds to the covariance. Unlike
    /// contrasts or a Cholesky factor, that gives every tip a row of its own without ordering the
    /// tips. A last rotation makes the whitened intercept constant, so that the residuals from the
    /// GLS mean are exchangeable, as those from an ordinary mean are.
    ///
    /// # Errors
    /// `C` is singular, or the number of rows is wrong.
    pub fn whiten(&self, values: ArrayView2<'_, f64>) -> Result<Array2<f64>> {
        self.check_inverse(values)?;
        let weights = inverse_weights(&self.clades, 1.0, f64::sqrt);
        let whiten =
            |x: ArrayView2<'_, f64>| self.route.tips(&weights, self.scaled(x.view(), -1).view());
        let mut intercept = whiten(Array2::ones((self.rows(), 1)).view()).remove_axis(Axis(1));
        intercept /= intercept.iter().map(|x| x * x).sum::<f64>().sqrt();
        let level = (self.rows() as f64).sqrt().recip();
        let cosine = level * intercept.sum();

        let mut whitened = whiten(values);
        let (mut along, mut total) = (Array1::zeros(values.ncols()), Array1::zeros(values.ncols()));
        Zip::from(whitened.rows()).and(&intercept).for_each(|row, &weight| {
            along.scaled_add(weight, &row);
            total.scaled_add(level, &row);
        });
        let turn = (&along + &total) / (1.0 + cosine);
        Zip::from(whitened.rows_mut()).and(&intercept).for_each(|mut row, &weight| {
            row.scaled_add(-(weight + level), &turn);
            row.scaled_add(2.0 * level, &along);
        });
        Ok(whitened)
    }

    /// The maximum-likelihood states of the ancestors under Brownian motion, root first, and the
    /// variance of each one's error at rate 1. Scales play no part.
    ///
    /// # Errors
    /// As [`Covariance::whiten`].
    pub fn ancestors(&self, values: ArrayView2<'_, f64>) -> Result<(Array2<f64>, Array1<f64>)> {
        self.check_inverse(values)?;
        let mut weights = vec![Weights { own: 1.0, ..Weights::default() }; self.tree.nodes()];
        let mut errors = vec![self.clades[0].variance; self.tree.nodes()];
        for (node, parent) in self.tree.branches() {
            let (Clade { variance, share }, length) = (self.clades[node], self.tree.lengths[node]);
            let own = if variance > 0.0 { length / variance } else { 0.0 };
            weights[node] = Weights { share, contrast: 0.0, own, inherited: 1.0 - own };
            errors[node] = length * (1.0 - own) + (1.0 - own).powi(2) * errors[parent];
        }
        let errors = errors.into_iter().zip(&self.route.steps);
        let errors = errors.filter(|(_, (place, _))| matches!(place, Place::Ancestor(_)));
        Ok((self.route.ancestors(&weights, values), errors.map(|(error, _)| error).collect()))
    }
}
