//! A tree's covariance among its tips. With the ancestors as latent nodes, its inverse is sparse.

use std::sync::Arc;

use super::{FLOOR, Parameter, Precision, Structure};
use crate::tree::{Model, Tree};
use crate::{Error, Result};

/// An ancestor with less than this share of the tips' variance bears on none of them.
const NEGLIGIBLE: f64 = 1e-200;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Evolution {
    Brownian,
    Fixed(Model, f64),
    Estimated(Model),
}

/// The root is zero, and the covariance is divided by [`Phylogeny::scale`]. The levels are the
/// tips, in the tree's order.
#[derive(Debug, Clone)]
pub struct Phylogeny {
    tree: Tree,
    evolution: Evolution,
    observed: Vec<usize>,
    /// For each node: its place in the tree, and its parent among the nodes. Children come first,
    /// so that the factorisation fills in nothing.
    nodes: Vec<(usize, Option<usize>)>,
}

impl Phylogeny {
    /// `observed` lists the tips, by their order in the tree, whose mean variance is the scale.
    ///
    /// # Errors
    /// There is no such tip, or their branches have no length.
    pub fn new(tree: Tree, evolution: Evolution, observed: Vec<usize>) -> Result<Self> {
        let (tips, depths) = (tree.tips(), tree.depths());
        let total: Option<f64> = observed.iter().map(|&i| Some(depths[*tips.get(i)?])).sum();
        let Some(total) = total.filter(|&total| total > 0.0) else {
            let fault = "the tree's branches have no length, so it gives no covariance";
            return Err(Error::Input(fault.into()));
        };
        // An ancestor on a branch without length is its own parent.
        let shortest = FLOOR * total / observed.len() as f64;
        let is_tip = |node: &usize| tips.binary_search(node).is_ok();
        let inner =
            (1..tree.nodes()).rev().filter(|x| !is_tip(x) && tree.lengths()[*x] >= shortest);
        let order: Vec<usize> = tips.iter().copied().chain(inner).collect();
        let mut numbers = vec![None; tree.nodes()];
        order.iter().enumerate().for_each(|(number, &node)| numbers[node] = Some(number));
        for node in 1..tree.nodes() {
            numbers[node] = numbers[node].or(numbers[tree.parents()[node]]);
        }
        let nodes = order.into_iter().map(|node| (node, numbers[tree.parents()[node]])).collect();
        Ok(Self { tree, evolution, observed, nodes })
    }

    /// The model's parameter in the tree's units, from the structure's.
    pub fn value(&self, parameters: &[f64]) -> Option<(Model, f64)> {
        match self.evolution {
            Evolution::Brownian => None,
            Evolution::Fixed(model, value) => Some((model, value)),
            Evolution::Estimated(model) => Some(match (model, parameters[0]) {
                (Model::Lambda, x) => (model, x * x),
                (Model::OrnsteinUhlenbeck, x) => (model, x.exp_m1() / self.tree.height()),
                (Model::EarlyBurst, x) => (model, x / self.tree.height()),
                (Model::Kappa | Model::Delta, x) => (model, x),
            }),
        }
    }

    /// The transformed tree, each tip's factor, and the observed tips' mean variance.
    fn transformed(&self, parameters: &[f64]) -> (Tree, Vec<f64>, f64) {
        let (tree, factors) = match self.value(parameters) {
            Some((model, value)) => model.apply(&self.tree, value),
            None => (self.tree.clone(), vec![1.0; self.nodes.len()]),
        };
        let depths = tree.depths();
        let variances = self.observed.iter().map(|&i| factors[i].powi(2) * depths[self.nodes[i].0]);
        let mean = variances.sum::<f64>() / self.observed.len() as f64;
        (tree, factors, mean)
    }

    /// The observed tips' mean variance at a rate of one.
    pub fn scale(&self, parameters: &[f64]) -> f64 {
        self.transformed(parameters).2
    }
}

impl Structure for Phylogeny {
    fn nodes(&self) -> usize {
        self.nodes.len()
    }

    fn parameters(&self) -> Vec<Parameter> {
        let Evolution::Estimated(model) = self.evolution else { return vec![] };
        let (starts, bounds) = match model {
            Model::Lambda => ([0.95, 0.5], (1e-4, 1.0)),
            Model::OrnsteinUhlenbeck => {
                ([0.5, 3.0], (0.0, (self.tree.strongest_pull() * self.tree.height()).ln_1p()))
            }
            Model::EarlyBurst => ([-0.5, -5.0], (-12.0, 0.0)),
            Model::Kappa => ([0.9, 0.2], (0.0, 1.0)),
            Model::Delta => ([1.0, 0.3], (0.01, 3.0)),
        };
        vec![Parameter { starts: starts.into(), bounds }]
    }

    /// Each node is a multiple of its parent plus an independent step. Ancestors are divided by
    /// their standard deviations, which a transform can bring near zero.
    fn precision(&self, parameters: &[f64]) -> Result<Arc<Precision>> {
        let (tree, factors, mean) = self.transformed(parameters);
        let (depths, tips) = (tree.depths(), self.tree.tips().len());
        let unit = |i: usize| match i < tips {
            true => mean / factors[i].powi(2),
            false => depths[self.nodes[i].0].max(f64::MIN_POSITIVE),
        };
        let (mut entries, mut log_det) = (vec![], 0.0);
        for (i, &(node, parent)) in self.nodes.iter().enumerate() {
            // A strong pull leaves no trace of old ancestors, whose variances underflow.
            if i >= tips && depths[node] < NEGLIGIBLE * mean {
                entries.push((i as u32, i as u32, 1.0));
                let links = |up| [(up as u32, up as u32, 0.0), (up as u32, i as u32, 0.0)];
                entries.extend(parent.into_iter().flat_map(links));
                continue;
            }
            let weight = (tree.lengths()[node] / unit(i)).max(FLOOR).recip();
            entries.push((i as u32, i as u32, weight));
            log_det += weight.ln();
            if let Some(parent) = parent {
                let (square, up) = (unit(parent) / unit(i), parent as u32);
                entries
                    .extend([(up, up, square * weight), (up, i as u32, -square.sqrt() * weight)]);
            }
        }
        Ok(Arc::new(Precision { entries, log_det }))
    }
}
