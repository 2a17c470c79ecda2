//! The penalties of a model, and the linear constraints on its coefficients.

use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, s};

use super::Forest;
use super::cross::flat;
use crate::linalg::small::add_scaled;

/// With fewer coefficients, work is not worth handing to another thread.
const WORTH_A_THREAD: usize = 200;

/// Each matrix of strengths has one row a penalty. A channel is one coefficient of every node.
#[derive(Debug, Clone)]
pub struct Penalties {
    /// On the square of each free coefficient.
    pub diagonal: Array2<f64>,
    /// On the squares of each channel's levels.
    pub ridge: Array2<f64>,
    /// On each channel's squared changes along branches.
    pub branch: Array2<f64>,
    pub forest: Arc<Forest>,
    /// Rows whose products with the coefficients are zero. Each holds penalised coefficients that
    /// no other row holds, either free ones or the forest's.
    pub constraints: Array2<f64>,
}

/// A weighted sum of a model's penalties.
#[derive(Debug, Clone)]
pub(crate) struct Penalty {
    pub diagonal: Array1<f64>,
    pub ridge: Array1<f64>,
    pub branch: Array1<f64>,
}

impl Penalties {
    /// On the squares of the coefficients alone, with one row a penalty.
    pub fn diagonal(diagonal: Array2<f64>) -> Self {
        let (count, width) = diagonal.dim();
        let (ridge, forest) =
            (Array2::zeros((count, 0)), Forest::new(vec![], vec![], vec![]).into());
        Self {
            diagonal,
            branch: ridge.clone(),
            ridge,
            forest,
            constraints: Array2::zeros((0, width)),
        }
    }

    pub fn count(&self) -> usize {
        self.diagonal.nrows()
    }

    pub(crate) fn free(&self) -> usize {
        self.diagonal.ncols()
    }

    pub(crate) fn channels(&self) -> usize {
        self.ridge.ncols()
    }

    pub(crate) fn width(&self) -> usize {
        self.free() + self.forest.nodes() * self.channels()
    }

    /// Do two things, at once if the model is large.
    pub(crate) fn join<A: Send, B: Send>(
        &self,
        a: impl FnOnce() -> A + Send,
        b: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        if self.width() < WORTH_A_THREAD { (a(), b()) } else { rayon::join(a, b) }
    }

    pub(crate) fn unpenalised(&self) -> Vec<usize> {
        (0..self.free()).filter(|&i| self.diagonal.column(i).iter().all(|&x| x == 0.0)).collect()
    }

    pub(crate) fn sum(&self, lambdas: &[f64]) -> Penalty {
        let lambdas = ArrayView1::from(lambdas);
        let [diagonal, ridge, branch] =
            [&self.diagonal, &self.ridge, &self.branch].map(|part| lambdas.dot(part));
        Penalty { diagonal, ridge, branch }
    }

    /// `λ xᵀ S x` for each penalty.
    pub fn sizes(&self, lambdas: &[f64], x: ArrayView1<'_, f64>) -> Array1<f64> {
        self.each(lambdas).iter().map(|penalty| penalty.value(&self.forest, x)).collect()
    }

    /// Each penalty times its λ, which is also the sum's derivative in log λ.
    pub(crate) fn each(&self, lambdas: &[f64]) -> Vec<Penalty> {
        let one = |(j, &lambda): (usize, &f64)| {
            let [diagonal, ridge, branch] =
                [&self.diagonal, &self.ridge, &self.branch].map(|part| &part.row(j) * lambda);
            Penalty { diagonal, ridge, branch }
        };
        lambdas.iter().enumerate().map(one).collect()
    }
}

impl Penalty {
    pub fn reaches_forest(&self) -> bool {
        self.ridge.iter().chain(&self.branch).any(|&x| x != 0.0)
    }

    pub fn multiply(&self, forest: &Forest, x: ArrayView2<'_, f64>) -> Array2<f64> {
        let (free, k, r) = (self.diagonal.len(), self.ridge.len(), x.ncols());
        let mut out = Array2::zeros(x.dim());
        let top = &x.slice(s![..free, ..]) * &self.diagonal.view().insert_axis(Axis(1));
        out.slice_mut(s![..free, ..]).assign(&top);
        if !self.reaches_forest() {
            return out;
        }
        let x = x.as_standard_layout();
        let x = &x.as_slice().expect("row by row")[free * r..];
        forest.upwards(&mut flat(&mut out)[free * r..], 0, |node, own, mut parent, _| {
            for (channel, own) in own.chunks_mut(r).enumerate() {
                let row = |node: usize| &x[(node * k + channel) * r..][..r];
                let stiffness = self.branch[channel] * forest.stiffness[node];
                let mut ridge = if forest.is_level[node] { self.ridge[channel] } else { 0.0 };
                if let (Some(parent), Some(above)) = (&mut parent, forest.parents[node]) {
                    let ends = own.iter_mut().zip(&mut parent[channel * r..]);
                    for ((own, up), (x, above)) in ends.zip(row(node).iter().zip(row(above))) {
                        *own += stiffness * (x - above);
                        *up -= stiffness * (x - above);
                    }
                } else {
                    ridge += stiffness;
                }
                if ridge != 0.0 {
                    add_scaled(own, ridge, row(node));
                }
            }
        });
        out
    }

    pub fn times(&self, forest: &Forest, x: ArrayView1<'_, f64>) -> Array1<f64> {
        self.multiply(forest, x.insert_axis(Axis(1))).remove_axis(Axis(1))
    }

    /// `xᵀ S x` as a sum of squares, which short branches cannot make cancel.
    pub fn value(&self, forest: &Forest, x: ArrayView1<'_, f64>) -> f64 {
        let (free, k) = (self.diagonal.len(), self.ridge.len());
        let mut sum: f64 = self.diagonal.iter().zip(x).map(|(s, x)| s * x * x).sum();
        if !self.reaches_forest() {
            return sum;
        }
        for (node, parent) in forest.parents.iter().enumerate() {
            for channel in 0..k {
                let at = |node: usize| x[free + node * k + channel];
                let change = at(node) - parent.map_or(0.0, at);
                sum += self.branch[channel] * forest.stiffness[node] * change * change;
                sum += f64::from(forest.is_level[node]) * self.ridge[channel] * at(node).powi(2);
            }
        }
        sum
    }
}
