//! Trees of height 1 with two children a node, and traits that evolve on any tree.

use ndarray::parallel::prelude::*;
use ndarray::{Array2, Axis};
use rand_distr::{Distribution, Exp1, StandardNormal, StandardUniform};

use super::Tree;
use crate::Result;
use crate::resample::stream;
use crate::runtime::Control;

/// The ultrametric tree whose nodes split at the given times; tips live to the greatest time.
fn dated(parents: Vec<usize>, times: &[f64]) -> Result<Tree> {
    let height = times.iter().fold(times[0], |latest, &time| latest.max(time)) - times[0];
    let length = |(node, &parent): (usize, &usize)| match node {
        0 => f64::NAN,
        _ => (times[node] - times[parent]) / height,
    };
    let lengths = parents.iter().enumerate().map(length).collect();
    Ok(Tree::new(parents, lengths)?.in_preorder())
}

/// Clades give `first(tips)` of their tips to their first child, and are `age(tips)` old.
fn divided(tips: usize, first: fn(usize) -> usize, age: fn(usize) -> f64) -> Result<Tree> {
    let (mut parents, mut sizes) = (vec![0], vec![tips]);
    for node in 0..(2 * tips).saturating_sub(1) {
        let size = sizes[node];
        if size > 1 {
            parents.extend([node, node]);
            sizes.extend([first(size), size - first(size)]);
        }
    }
    dated(parents, &sizes.iter().map(|&size| -age(size)).collect::<Vec<_>>())
}

/// Each clade is halved, as nearly as it can be.
///
/// # Errors
/// Fewer than two tips.
pub fn balanced(tips: usize) -> Result<Tree> {
    divided(tips, |size| size / 2, |size| f64::from(size.next_power_of_two().ilog2()))
}

/// One tip leaves the stem at each of equally spaced times.
///
/// # Errors
/// Fewer than two tips.
pub fn ladder(tips: usize) -> Result<Tree> {
    divided(tips, |_| 1, |size| size as f64 - 1.0)
}

/// Every lineage splits at the same rate (Yule), until just before there is one tip too many.
///
/// # Errors
/// Fewer than two tips.
pub fn pure_birth(tips: usize, seed: u64) -> Result<Tree> {
    // Traits use the streams from 0 up, and must be independent of a tree with the same seed.
    let mut random = stream(seed, usize::MAX);
    let (mut parents, mut times, mut living) = (vec![0], vec![0.0], vec![0]);
    let mut now = 0.0;
    while living.len() < tips {
        let share: f64 = StandardUniform.sample(&mut random);
        let node = living.swap_remove((share * living.len() as f64) as usize);
        times[node] = now;
        living.extend([parents.len(), parents.len() + 1]);
        parents.extend([node, node]);
        times.extend([0.0, 0.0]);
        let wait: f64 = Exp1.sample(&mut random);
        now += wait / living.len() as f64;
    }
    living.into_iter().for_each(|tip| times[tip] = now);
    dated(parents, &times)
}

/// Independent Brownian motions of rate 1 from 0, with one row a tip.
///
/// # Errors
/// Cancellation.
pub fn brownian(tree: &Tree, traits: usize, seed: u64, control: &Control) -> Result<Array2<f64>> {
    let tips = tree.tips();
    let spreads: Vec<f64> = tree.lengths.iter().map(|length| length.sqrt()).collect();
    let mut values = Array2::zeros((tips.len(), traits));
    let columns = values.axis_iter_mut(Axis(1)).into_par_iter().with_min_len(8).enumerate();
    columns.try_for_each(|(number, mut column)| {
        let mut random = stream(seed, number);
        let mut states = vec![0.0; tree.nodes()];
        for (node, parent) in tree.branches() {
            let step: f64 = StandardNormal.sample(&mut random);
            states[node] = states[parent] + spreads[node] * step;
        }
        column.iter_mut().zip(&tips).for_each(|(value, &tip)| *value = states[tip]);
        control.check()
    })?;
    Ok(values)
}
