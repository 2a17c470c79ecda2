//! Rotations to simple structure. Each criterion has local optima, so each has several starts.

use ndarray::{Array1, Array2, ArrayView2, Axis, Zip};
use rayon::prelude::*;

use crate::linalg::{inverse, matmul, solve, svd};
use crate::posterior::Stream;
use crate::runtime::Control;
use crate::{Error, Result};

const STARTS: usize = 12;
const MAX_STEPS: usize = 5000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rotation {
    Varimax,
    Oblimin,
    Promax,
}

pub struct Rotated {
    pub loadings: Array2<f64>,
    pub correlations: Array2<f64>,
    pub converged: bool,
    criterion: f64,
}

fn product(a: &Array2<f64>, b: &Array2<f64>) -> Array2<f64> {
    matmul(a.view(), b.view())
}

fn lengths(a: &Array2<f64>, axis: usize) -> Array1<f64> {
    (a * a).sum_axis(Axis(axis)).mapv(f64::sqrt)
}

/// Turn each pair of factors by its best angle, until none moves.
fn varimax(loadings: Array2<f64>, control: &Control) -> Result<Rotated> {
    let (p, q) = (loadings.nrows() as f64, loadings.ncols());
    let mut factors = loadings.t().as_standard_layout().into_owned();
    let mut converged = false;
    for _ in 0..MAX_STEPS {
        control.check()?;
        converged = true;
        for (k, l) in (0..q).flat_map(|k| (0..k).map(move |l| (k, l))) {
            let (x, y) = factors.multi_slice_mut((ndarray::s![k, ..], ndarray::s![l, ..]));
            let [mut us, mut vs, mut cosine, mut sine] = [0.0; 4];
            for (x, y) in x.iter().zip(&y) {
                let (u, v) = (x * x - y * y, 2.0 * x * y);
                (us, vs, cosine, sine) =
                    (us + u, vs + v, cosine + u * u - v * v, sine + 2.0 * u * v);
            }
            let (sine, cosine) = (sine - 2.0 * us * vs / p, cosine - (us * us - vs * vs) / p);
            if sine.abs() > 1e-11 * p || cosine < -1e-11 * p {
                converged = false;
                let (sin, cos) = (sine.atan2(cosine) / 4.0).sin_cos();
                Zip::from(x)
                    .and(y)
                    .for_each(|x, y| (*x, *y) = (cos * *x + sin * *y, cos * *y - sin * *x));
            }
        }
        if converged {
            break;
        }
    }
    let criterion = -(&factors * &factors).var_axis(Axis(1), 0.0).sum();
    Ok(Rotated {
        loadings: factors.reversed_axes(),
        correlations: Array2::eye(q),
        converged,
        criterion,
    })
}

/// Quartimin by gradient projection (Jennrich 2002), with Barzilai and Borwein's step lengths.
/// The columns of `axes` have unit length, and the loadings are `unrotated axes⁻ᵀ`.
fn quartimin(unrotated: Array2<f64>, control: &Control) -> Result<Rotated> {
    let evaluate = |axes: &Array2<f64>| {
        let inverse = inverse(axes.view());
        let loadings = matmul(unrotated.view(), inverse.t());
        let mut slope = loadings.clone();
        let mut criterion = 0.0;
        for mut row in slope.rows_mut() {
            let total = row.dot(&row);
            criterion += row.iter().map(|l| l * l * (total - l * l)).sum::<f64>() / 4.0;
            row.mapv_inplace(|l| l * (total - l * l));
        }
        let gradient = -matmul(inverse.t(), matmul(slope.t(), loadings.view()).view());
        let tangent = &gradient - axes * (axes * &gradient).sum_axis(Axis(0));
        (criterion, tangent, loadings)
    };
    let mut axes = Array2::eye(unrotated.ncols());
    let (mut criterion, mut tangent, mut loadings) = evaluate(&axes);
    // A step need only improve on the worst of the last few, which lets long steps through.
    let (mut recent, mut length, mut converged) = ([criterion; 8], 0.5f64, false);
    for step in 0..MAX_STEPS {
        control.check()?;
        let steepness = (&tangent * &tangent).sum();
        converged = steepness < 1e-20;
        if converged {
            break;
        }
        length = length.min(0.5 / steepness.sqrt());
        let moved = &axes - &tangent * length;
        let moved = &moved / lengths(&moved, 0);
        let trial = evaluate(&moved);
        let ceiling = recent.into_iter().fold(0.0, f64::max) * (1.0 + 1e-13);
        if trial.0 <= ceiling - 1e-4 * length * steepness {
            let (shift, change) = (&moved - &axes, &trial.1 - &tangent);
            let bend = (&shift * &change).sum();
            length = if bend > 0.0 { bend / (&change * &change).sum() } else { 2.0 * length };
            (axes, (criterion, tangent, loadings)) = (moved, trial);
            recent[step % recent.len()] = criterion;
        } else {
            length /= 2.0;
        }
    }
    Ok(Rotated { loadings, correlations: matmul(axes.t(), axes.view()), converged, criterion })
}

/// The oblique factors nearest to the fourth powers of varimax loadings.
fn promax(varimax: Rotated) -> Rotated {
    let b = &varimax.loadings;
    let target = b.mapv(|l| l * l.abs().powi(3));
    let map = solve(matmul(b.t(), b.view()).view(), matmul(b.t(), target.view()).view());
    let map = &map * lengths(&inverse(map.view()), 1);
    let correlations = inverse(matmul(map.t(), map.view()).view());
    Rotated { loadings: product(b, &map), correlations, ..varimax }
}

/// Varimax and promax weigh all traits alike (Kaiser's normalisation); oblimin does not.
///
/// # Errors
/// Cancellation.
pub fn rotate(
    loadings: ArrayView2<'_, f64>,
    rotation: Rotation,
    control: &Control,
) -> Result<Rotated> {
    let (mut loadings, q) = (loadings.to_owned(), loadings.ncols());
    let weigh =
        |length: f64| if rotation != Rotation::Oblimin && length > 0.0 { length } else { 1.0 };
    let weights = lengths(&loadings, 1).mapv(weigh).insert_axis(Axis(1));
    loadings /= &weights;
    let from = |number: usize| {
        let mut start = loadings.clone();
        if number > 0 {
            let mut random = Stream::new(0, number);
            let turn = svd(Array2::from_shape_simple_fn((q, q), || random.normal()).view())?;
            start = product(&start, &matmul(turn.left.view(), turn.right.t()));
        }
        match rotation {
            Rotation::Oblimin => quartimin(start, control),
            Rotation::Varimax | Rotation::Promax => varimax(start, control),
        }
    };
    let found: Vec<Rotated> = (0..STARTS).into_par_iter().map(from).collect::<Result<_>>()?;
    let better = |best: Rotated, next: Rotated| {
        let margin = if next.converged && !best.converged { -1e-9 } else { 1e-9 };
        if next.criterion < best.criterion - margin { next } else { best }
    };
    let mut best = found.into_iter().reduce(better).ok_or(Error::NoConvergence("rotation"))?;
    if rotation == Rotation::Promax {
        best = promax(best);
    }
    best.loadings *= &weights;
    Ok(best)
}
