//! Points at equal steps along digitised curves.

use ndarray::{Array2, ArrayView2, ArrayViewMut2, s};

use crate::runtime::Control;
use crate::{Error, Result};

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
