//! The mean disparity of the clades alive at each time (Harmon et al. 2003).

use std::ops::Range;

use ndarray::Array2;

use super::Histories;
use crate::Result;
use crate::resample::{Draw, Schedule, run_each};
use crate::runtime::{Control, vectorised};
use crate::tree::{Tree, family};

/// For each draw, the mean over clades of their variance as a share of the whole tree's. A clade of
/// two tips or more counts in the columns `spans[node]`, and a column without any is zero.
///
/// # Errors
/// Cancellation.
pub fn disparity_curves(
    tree: &Tree,
    histories: &Histories<'_>,
    spans: &[Range<usize>],
    schedule: &Schedule,
    range: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let (width, columns) = (histories.width, spans.iter().map(|x| x.end).max().unwrap_or(0) + 1);
    // Each node's tips, and those of its later sisters.
    let (mut tips, mut sisters) = (vec![0.0f64; tree.nodes()], vec![0.0; tree.nodes()]);
    for (node, parent) in tree.branches().rev() {
        (tips[node], sisters[node]) = (tips[node].max(1.0), tips[parent]);
        tips[parent] += tips[node];
    }
    let clades: Vec<usize> = (0..tree.nodes()).filter(|&node| tips[node] > 1.0).collect();
    let running = |value: &dyn Fn(usize) -> f64, out: &mut [f64]| {
        for &node in &clades {
            let value = value(node);
            out[spans[node].start] += value;
            out[spans[node].end] -= value;
        }
        (1..out.len()).for_each(|column| out[column] += out[column - 1]);
    };
    let mut alive = vec![0.0; columns];
    running(&|_| 1.0, &mut alive);
    let curve = |draw: &Draw, (means, squares): &mut (Vec<f64>, Vec<f64>), out: &mut [f64]| {
        squares.fill(0.0);
        vectorised(
            #[inline(always)]
            || {
                histories.fill(draw, means);
                for (node, parent) in tree.branches().rev() {
                    let [mean, own] = family(means, parent, node, width);
                    let share = tips[node] / (tips[node] + sisters[node]);
                    if sisters[node] == 0.0 {
                        mean.copy_from_slice(own);
                    } else {
                        for (mean, own) in mean.iter_mut().zip(own.iter_mut()) {
                            *own -= *mean;
                            *mean += share * *own;
                        }
                        squares[parent] += sisters[node] * share * crate::linalg::dot(own, own);
                    }
                    squares[parent] += squares[node];
                }
            },
        );
        let variance = |node: usize| squares[node] / (tips[node] - 1.0);
        running(&|node| variance(node) / variance(0), out);
        out.iter_mut()
            .zip(&alive)
            .for_each(|(x, &n)| *x = if n > 0.0 { x.max(0.0) / n } else { 0.0 });
        Ok(())
    };
    let workspace = || (histories.blank(), vec![0.0; tree.nodes()]);
    run_each(schedule, range, columns, workspace, curve, control)
}
