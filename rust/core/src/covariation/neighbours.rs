//! Which landmarks of a shape lie near one another.

use ndarray::ArrayView2;
use rayon::prelude::*;

use crate::runtime::unwind_if_cancelled;

/// A point or a direction. In two dimensions, the last entry is zero.
pub(super) type Point = [f64; 3];

pub(super) fn points(rows: ArrayView2<'_, f64>) -> Vec<Point> {
    let point = |i| std::array::from_fn(|axis| rows.get((i, axis)).copied().unwrap_or(0.0));
    (0..rows.nrows()).map(point).collect()
}

#[inline]
pub(super) fn inner(a: &Point, b: &Point) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

#[inline]
pub(super) fn squared_distance(a: &Point, b: &Point) -> f64 {
    let gap = [a[0] - b[0], a[1] - b[1], a[2] - b[2]];
    inner(&gap, &gap)
}

/// The `count` of the `candidates` that are nearest to `to`, the nearest first.
pub(super) fn nearest(
    points: &[Point],
    candidates: impl Iterator<Item = usize>,
    to: usize,
    count: usize,
) -> Vec<usize> {
    unwind_if_cancelled();
    let mut found: Vec<(f64, usize)> = Vec::with_capacity(count + 1);
    for candidate in candidates {
        let distance = squared_distance(&points[candidate], &points[to]);
        if found.len() < count || distance < found[count - 1].0 {
            found.insert(found.partition_point(|x| x.0 <= distance), (distance, candidate));
            found.truncate(count);
        }
    }
    found.into_iter().map(|(_, landmark)| landmark).collect()
}

/// For each landmark, the `count` nearest, of which it is itself one; and the greatest distance.
pub fn neighbourhoods(shape: ArrayView2<'_, f64>, count: usize) -> (Vec<Vec<usize>>, f64) {
    let points = points(shape);
    let of_one = |j| {
        let apart = points[..j].iter().map(|other| squared_distance(other, &points[j]));
        (nearest(&points, 0..points.len(), j, count), apart.fold(0.0, f64::max))
    };
    let (near, far): (_, Vec<f64>) = (0..points.len()).into_par_iter().map(of_one).unzip();
    (near, far.into_iter().fold(0.0, f64::max).sqrt())
}

fn farthest(points: &[Point], among: &[usize], from: &Point) -> usize {
    let distance = |j: &&usize| squared_distance(&points[**j], from);
    *among.iter().max_by(|a, b| distance(a).total_cmp(&distance(b))).expect("there are landmarks")
}

fn outermost(points: &[Point], among: &[usize]) -> usize {
    let mean = |axis| among.iter().map(|&j| points[j][axis]).sum::<f64>() / among.len() as f64;
    farthest(points, among, &[0, 1, 2].map(mean))
}

/// The landmarks in maximin order: each is the farthest from all that came before it.
pub(super) fn maximin_order(points: &[Point]) -> Vec<usize> {
    let all: Vec<usize> = (0..points.len()).collect();
    let mut place = outermost(points, &all);
    let mut left: Vec<(usize, f64)> = all.into_iter().map(|j| (j, f64::INFINITY)).collect();
    let mut order = Vec::with_capacity(points.len());
    while !left.is_empty() {
        unwind_if_cancelled();
        let (last, mut widest) = (left.swap_remove(place).0, -1.0);
        for (i, (j, gap)) in left.iter_mut().enumerate() {
            *gap = gap.min(squared_distance(&points[*j], &points[last]));
            if *gap > widest {
                (widest, place) = (*gap, i);
            }
        }
        order.push(last);
    }
    order
}

/// `count` compact patches of nearly equal size, by cutting across the longest extent in turn.
pub(super) fn patches(points: &[Point], mut among: Vec<usize>, count: usize) -> Vec<Vec<usize>> {
    if count == 1 {
        return vec![among];
    }
    let start = points[outermost(points, &among)];
    let end = points[farthest(points, &among, &start)];
    let height = |j: &usize| inner(&points[*j], &end) - inner(&points[*j], &start);
    among.sort_by(|a, b| height(a).total_cmp(&height(b)));
    let rest = among.split_off(among.len() * (count / 2) / count);
    [patches(points, among, count / 2), patches(points, rest, count - count / 2)].concat()
}
