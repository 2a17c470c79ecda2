//! Digitised curves: their stretch between landmarks, and points at equal steps along them.

use ndarray::{Array2, ArrayView2, ArrayViewMut2, s};

use crate::geometry::point::{distance, minus, plus, point, share_of_segment};
use crate::runtime::Control;
use crate::{Error, Result};

/// As shares of a curve's length, how far a landmark may lie beside it, and beyond its end.
const BESIDE: f64 = 0.15;
const BEYOND: f64 = 0.35;

/// A curve's rows among all points, and those of the landmarks where it is to start and end.
/// If these are the same, it is a loop.
#[derive(Debug, Clone, Copy)]
pub struct Anchored {
    pub start: usize,
    pub length: usize,
    pub anchors: [usize; 2],
}

/// The rows that lead from the first landmark along the curve to the second, which a loop does not
/// repeat. `None` if a landmark is too far from the curve.
///
/// Where a landmark is missing, the curve keeps that end. One that lacks a point stays as it is.
///
/// # Panics
/// A row is out of range.
pub fn anchor_polyline(points: ArrayView2<'_, f64>, curve: Anchored) -> Option<Vec<usize>> {
    let Anchored { start, length: n, anchors } = curve;
    let (closed, at) = (anchors[0] == anchors[1], |row: usize| point(points.row(row)));
    let is_known = |row: usize| at(row).iter().all(|x| x.is_finite());
    if n < 2 || !(start..start + n).all(is_known) || !anchors.into_iter().any(is_known) {
        return Some((start..start + n).collect());
    }
    let vertex = |i: usize| at(start + i % n);
    let sides = n - usize::from(!closed);
    let (mut places, mut longest) = (vec![0.0], 0.0_f64);
    for i in 0..sides {
        let side = distance(vertex(i), vertex(i + 1));
        longest = longest.max(side);
        places.push(places[i] + side);
    }
    let whole = places[sides];
    // Each landmark's nearest place on the curve, and its distance from there.
    let feet = anchors.map(|row| {
        let each = (0..sides).filter(|_| is_known(row)).map(|i| {
            let (from, to) = (vertex(i), vertex(i + 1));
            let share = share_of_segment(at(row), from, to);
            let gap = distance(at(row), plus(from, share, minus(to, from)));
            ((1.0 - share) * places[i] + share * places[i + 1], gap)
        });
        each.min_by(|a, b| a.1.total_cmp(&b.1))
    });
    let far_end = |other: Option<(f64, f64)>| {
        (if other.is_some_and(|(place, _)| 2.0 * place < whole) { whole } else { 0.0 }, 0.0)
    };
    let [(from, _), (to, _)] = [0, 1].map(|i| feet[i].unwrap_or(far_end(feet[1 - i])));
    let span = if closed { whole / 2.0 } else { (to - from).abs() };
    let is_end = |place: f64| !closed && (place == 0.0 || place == whole);
    let is_near = |&(place, gap): &(f64, f64)| match is_end(place) {
        true => gap <= (BEYOND * span).max(1.5 * longest),
        false => gap <= BESIDE * span,
    };
    if span == 0.0 || !feet.iter().flatten().all(is_near) {
        return None;
    }
    let mut between: Vec<usize> = (0..n).collect();
    if closed {
        between.rotate_left(places.partition_point(|&place| place <= from) % n);
    } else {
        between.retain(|&i| {
            let place = places[i];
            (from.min(to) < place && place < from.max(to))
                || (is_end(place) && [from, to].contains(&place))
        });
        if from > to {
            between.reverse();
        }
    }
    between.retain(|&i| anchors.iter().all(|&row| vertex(i) != at(row)));
    let [first, last] = anchors.map(|row| is_known(row).then_some(row));
    let along = between.into_iter().map(|i| start + i);
    Some(first.into_iter().chain(along).chain(last.filter(|_| !closed)).collect())
}

/// A curve's rows among all points, and the number of points to put on it.
#[derive(Debug, Clone, Copy)]
pub struct Polyline {
    pub start: usize,
    pub length: usize,
    pub count: usize,
    pub closed: bool,
}

/// Equally spaced points on each curve, one curve after another, from each curve's first point.
///
/// An open curve keeps both its ends. A curve that is empty or lacks a point gives NaN.
///
/// # Errors
/// A curve lies outside `points`, or is to have fewer than two points.
pub fn resample_polylines(
    points: ArrayView2<'_, f64>,
    curves: &[Polyline],
    control: &Control,
) -> Result<Array2<f64>> {
    if curves.iter().any(|curve| curve.count < 2 || curve.start + curve.length > points.nrows()) {
        return Err(Error::Input("a curve must lie among the points, and get at least 2".into()));
    }
    let total = curves.iter().map(|curve| curve.count).sum();
    let mut result = Array2::from_elem((total, points.ncols()), f64::NAN);
    let mut row = 0;
    for curve in curves {
        control.check()?;
        let vertices = points.slice(s![curve.start..curve.start + curve.length, ..]);
        if curve.length > 0 && vertices.iter().all(|x| x.is_finite()) {
            space_evenly(vertices, curve.closed, result.slice_mut(s![row..row + curve.count, ..]));
        }
        row += curve.count;
    }
    Ok(result)
}

fn space_evenly(vertices: ArrayView2<'_, f64>, closed: bool, mut spaced: ArrayViewMut2<'_, f64>) {
    let (n, count) = (vertices.nrows(), spaced.nrows());
    let vertex = |i: usize| vertices.row(i % n);
    let segments = if closed { n } else { (n - 1).max(1) };
    let lengths: Vec<f64> = (0..segments)
        .map(|i| vertex(i).iter().zip(vertex(i + 1)).map(|(a, b)| (b - a).powi(2)).sum::<f64>())
        .map(f64::sqrt)
        .collect();
    let step = lengths.iter().sum::<f64>() / (count - usize::from(!closed)) as f64;
    let (mut segment, mut passed) = (0, 0.0);
    for (i, point) in spaced.outer_iter_mut().enumerate() {
        let along = step * i as f64;
        while segment + 1 < segments && passed + lengths[segment] <= along {
            passed += lengths[segment];
            segment += 1;
        }
        let share = if lengths[segment] > 0.0 { (along - passed) / lengths[segment] } else { 0.0 };
        for (x, (a, b)) in point.into_iter().zip(vertex(segment).iter().zip(vertex(segment + 1))) {
            *x = a + share * (b - a);
        }
    }
    if !closed {
        // Exactly, so that an end which repeats a landmark can still be recognised.
        spaced.row_mut(count - 1).assign(&vertex(n - 1));
    }
}
