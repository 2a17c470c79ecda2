//! Other ways to divide the units into modules: random, contiguous, and the best.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2, Axis};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use rand_distr::{Distribution, StandardNormal};

use super::pairs;
use super::ratio::{module_count, module_sums, ratios, relabelled_ratios, unit_squares};
use crate::linalg::{gram, symmetric_eigenvalues};
use crate::resample::{Draw, Schedule, run_each};
use crate::runtime::Control;
use crate::{Error, Result};

/// The fewest units in a module that is drawn or sought.
const LEAST_SIZE: usize = 2;
const MAX_REDRAWS: usize = 100_000;
const STARTS: usize = 20;

fn below(rng: &mut ChaCha8Rng, bound: usize) -> usize {
    ((u128::from(rng.next_u64()) * bound as u128) >> 64) as usize
}

fn sizes(labels: &[usize], count: usize) -> Vec<usize> {
    let mut sizes = vec![0; count];
    labels.iter().for_each(|&label| sizes[label] += 1);
    sizes
}

/// Each pair's covariance ratio, for random partitions of `shape` into convex regions that hold
/// as many landmarks as the modules of `labels` do. Draw 0 is `labels`.
///
/// # Errors
/// Cancellation.
pub fn contiguous_ratios(
    data: ArrayView2<'_, f64>,
    labels: &[usize],
    shape: ArrayView2<'_, f64>,
    schedule: &Schedule,
    range: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let sizes = sizes(labels, module_count(labels));
    let slice_up = |draw: &Draw| {
        let (mut rng, mut drawn) = (draw.rng(), labels.to_vec());
        let mut modules: Vec<usize> = (0..sizes.len()).collect();
        let mut left: Vec<usize> = (0..labels.len()).collect();
        while draw.number > 0 && !modules.is_empty() {
            let module = modules.swap_remove(below(&mut rng, modules.len()));
            let normal = |_| -> f64 { StandardNormal.sample(&mut rng) };
            let heights = shape.dot(&Array1::from_shape_fn(shape.ncols(), normal));
            left.sort_by(|&a, &b| heights[a].total_cmp(&heights[b]));
            left.drain(..sizes[module]).for_each(|landmark| drawn[landmark] = module);
        }
        drawn
    };
    relabelled_ratios(data, labels, slice_up, schedule, range, control)
}

fn random_labels(rng: &mut ChaCha8Rng, units: usize, count: usize) -> Result<Vec<usize>> {
    let mut draw = || (0..units).map(|_| below(rng, count)).collect::<Vec<_>>();
    let large_enough = |labels: &Vec<usize>| sizes(labels, count).iter().all(|&n| n >= LEAST_SIZE);
    (0..MAX_REDRAWS).map(|_| draw()).find(large_enough).ok_or_else(|| {
        Error::Input("random modules this many are nearly always too small; use fewer".into())
    })
}

/// For each draw, the sum of the `leading` eigenvalues of the cross-products within modules, and
/// then each unit's module. Draw 0 is `labels`; the others shuffle them if `keep_sizes`, and are
/// otherwise uniform over the partitions whose modules all have two units or more.
///
/// # Errors
/// Such partitions are too rare to draw, or the work is cancelled.
pub fn partition_scores(
    data: ArrayView2<'_, f64>,
    labels: &[usize],
    leading: usize,
    keep_sizes: bool,
    schedule: &Schedule,
    range: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let (count, width) = (module_count(labels), data.ncols() / labels.len());
    let products = (data.ncols() <= count * data.nrows()).then(|| gram(data.t()));
    let variables = data.t().as_standard_layout().into_owned();
    let evaluate = |draw: &Draw, (): &mut (), out: &mut [f64]| {
        let labels = match keep_sizes || draw.number == 0 {
            true => draw.rows.iter().map(|&unit| labels[unit as usize]).collect(),
            false => random_labels(&mut draw.rng(), labels.len(), count)?,
        };
        let mut values = Vec::new();
        for module in 0..count {
            control.check()?;
            let own: Vec<_> = (0..data.ncols()).filter(|j| labels[j / width] == module).collect();
            let block = match &products {
                Some(all) => Array2::from_shape_fn([own.len(); 2], |(i, j)| all[[own[i], own[j]]]),
                None => gram(variables.select(Axis(0), &own).t()),
            };
            values.extend(symmetric_eigenvalues(block.view())?);
        }
        values.sort_by(|a, b| b.total_cmp(a));
        out[0] = values.iter().take(leading).sum();
        out[1..].iter_mut().zip(labels).for_each(|(out, label)| *out = label as f64);
        Ok(())
    };
    run_each(schedule, range, 1 + labels.len(), || (), evaluate, control)
}

/// The partition into `count` modules with the least mean covariance ratio that a search finds,
/// and that ratio. Units have `width` columns, and there are at least two for each module.
///
/// # Errors
/// Cancellation.
pub fn best_partition(
    data: ArrayView2<'_, f64>,
    width: usize,
    count: usize,
    control: &Control,
) -> Result<(Vec<usize>, f64)> {
    let squares = unit_squares(data, width, control)?;
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let mut best = (Vec::new(), f64::NAN);
    for _ in 0..STARTS {
        let mut labels = grown_from_seeds(squares.view(), count, &mut rng);
        let ratio = descend(squares.view(), &mut labels, count, control)?;
        if best.1.is_nan() || ratio < best.1 {
            best = (labels, ratio);
        }
    }
    Ok(best)
}

/// Modules of equal size: each starts from a random unit, and in turn takes the one that covaries
/// most with what it has.
fn grown_from_seeds(
    squares: ArrayView2<'_, f64>,
    count: usize,
    rng: &mut ChaCha8Rng,
) -> Vec<usize> {
    let mut labels = vec![0; squares.nrows()];
    let mut left: Vec<usize> = (0..labels.len()).collect();
    let mut pull = Array2::<f64>::zeros((count, labels.len()));
    let totals = squares.sum_axis(Axis(0));
    for turn in 0..labels.len() {
        let mut pull = pull.row_mut(turn % count);
        let share = |place: &usize| pull[left[*place]] / totals[left[*place]];
        let closest = (0..left.len()).max_by(|a, b| share(a).total_cmp(&share(b)));
        let place = closest.filter(|_| turn >= count).unwrap_or_else(|| below(rng, left.len()));
        let unit = left.swap_remove(place);
        labels[unit] = turn % count;
        pull += &squares.row(unit);
    }
    labels
}

/// Move single units while that lowers the mean ratio, which is returned.
fn descend(
    squares: ArrayView2<'_, f64>,
    labels: &mut [usize],
    count: usize,
    control: &Control,
) -> Result<f64> {
    let (mut to_units, mut sums) = module_sums(squares, labels, count);
    let (mut sizes, mut trial) = (sizes(labels, count), sums.clone());
    let mut each = vec![0.0; pairs(count).count()];
    let mut mean_ratio = |sums: &Array2<f64>| {
        ratios(sums.view(), &mut each);
        each.iter().sum::<f64>() / each.len() as f64
    };
    let mut least = mean_ratio(&sums);
    loop {
        let before = least;
        for unit in 0..labels.len() {
            control.check()?;
            for to in 0..count {
                let from = labels[unit];
                if to == from || sizes[from] <= LEAST_SIZE {
                    continue;
                }
                trial.assign(&sums);
                let own = squares[[unit, unit]];
                for (changed, sign) in [(from, -1.0), (to, 1.0)] {
                    for other in 0..count {
                        trial[[changed, other]] += sign * to_units[[other, unit]];
                        trial[[other, changed]] += sign * to_units[[other, unit]];
                    }
                    trial[[changed, changed]] += own;
                    trial[[changed, from + to - changed]] -= own;
                }
                let ratio = mean_ratio(&trial);
                if ratio < least * (1.0 - 1e-12) {
                    (least, labels[unit]) = (ratio, to);
                    (sizes[from], sizes[to]) = (sizes[from] - 1, sizes[to] + 1);
                    std::mem::swap(&mut sums, &mut trial);
                    to_units.row_mut(from).scaled_add(-1.0, &squares.row(unit));
                    to_units.row_mut(to).scaled_add(1.0, &squares.row(unit));
                }
            }
        }
        if least >= before || least.is_nan() {
            return Ok(least);
        }
    }
}
