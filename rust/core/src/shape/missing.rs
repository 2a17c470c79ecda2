//! Estimates of missing landmarks, which are marked by NaN. Nothing else is moved.

use std::collections::BTreeMap;

use ndarray::parallel::prelude::*;
use ndarray::{Array2, Array3, ArrayView2, ArrayView3, ArrayViewMut2, Axis, NewAxis, s};

use super::gpa::{GpaOptions, check_dimensions, gpa};
use super::rotation::{Similarity, best_reflection, standardize};
use super::spline::{Spline, bending_energy_matrix, check_reference};
use crate::geometry::point::{
    Point, as_matrix, centroid, cross_products, dot, minus, plus, point, points, scaled,
    squared_distance,
};
use crate::linalg::{matmul, solve, svd, symmetric_eigen};
use crate::ordination::{Components, center, principal_axes};
use crate::runtime::Control;
use crate::{Error, Result};

/// Complete specimens below which a regression cannot be cross-validated.
const LEAST_COMPLETE: usize = 4;
/// A spline on fewer landmarks than this is so quick that specimens gain nothing by sharing one.
const DENSE: usize = 100;

/// The landmarks that are present, and those that are missing.
fn split(shape: ArrayView2<'_, f64>) -> (Vec<usize>, Vec<usize>) {
    (0..shape.nrows()).partition(|&j| !shape.row(j).iter().any(|x| x.is_nan()))
}

fn pick(shape: ArrayView2<'_, f64>, landmarks: &[usize]) -> Vec<Point> {
    landmarks.iter().map(|&j| point(shape.row(j))).collect()
}

fn put(shape: &mut ArrayViewMut2<'_, f64>, landmark: usize, at: Point) {
    shape.row_mut(landmark).iter_mut().zip(at).for_each(|(x, value)| *x = value);
}

/// Whether points spread in this many directions.
fn spread_in(points: &[Point], dimensions: usize, directions: usize) -> bool {
    let spread = || svd(standardize(as_matrix(points, dimensions).view()).0.view());
    points.len() > directions && spread().is_ok_and(|parts| parts.values[directions - 1] > 1e-3)
}

/// Whether points fix a plane in three dimensions, or a line in two.
fn spans(points: &[Point], dimensions: usize) -> bool {
    spread_in(points, dimensions, dimensions - 1)
}

/// The complete specimens, once all are known to have enough landmarks to be superimposed.
fn complete_specimens(coords: ArrayView3<'_, f64>) -> Result<Array3<f64>> {
    check_dimensions(coords)?;
    let (mut complete, k) = (Vec::new(), coords.dim().2);
    for (specimen, shape) in coords.outer_iter().enumerate() {
        let (present, missing) = split(shape);
        if present.len() <= k || !spans(&pick(shape, &present), k) {
            let problem = format!(
                "it has {} usable landmarks, and estimates need at least {} that are finite and \
                 spread out; drop it",
                present.len(),
                k + 1
            );
            return Err(Error::Specimen { specimen, problem });
        }
        complete.extend(missing.is_empty().then_some(specimen));
    }
    Ok(coords.select(Axis(0), &complete))
}

/// The mean shape of specimens that are all incomplete, each fitted by the landmarks that it has.
fn mean_of_fragments(coords: ArrayView3<'_, f64>, control: &Control) -> Result<Array2<f64>> {
    let (_, p, k) = coords.dim();
    let mut shapes: Vec<_> = coords.outer_iter().map(|shape| (shape, split(shape).0)).collect();
    shapes.sort_by(|a, b| {
        let bits = |(shape, present): &(ArrayView2<'_, f64>, Vec<usize>)| {
            point(shape.row(present[0])).map(f64::to_bits)
        };
        b.1.len().cmp(&a.1.len()).then_with(|| bits(a).cmp(&bits(b)))
    });
    let mut mean = points(shapes[0].0);
    for _ in 0..100 {
        control.check()?;
        let mut sums = vec![([0.0; 3], 0.0); p];
        for (shape, present) in &shapes {
            let shared: Vec<usize> =
                present.iter().copied().filter(|&j| !mean[j][0].is_nan()).collect();
            let target: Vec<Point> = shared.iter().map(|&j| mean[j]).collect();
            if shared.len() >= k {
                let fit = Similarity::fit(&pick(*shape, &shared), &target, k);
                for &j in present {
                    sums[j] =
                        (plus(sums[j].0, 1.0, fit.apply(point(shape.row(j)))), sums[j].1 + 1.0);
                }
            }
        }
        mean = sums.into_iter().map(|(sum, count)| scaled(sum, 1.0 / count)).collect();
    }
    match mean.iter().position(|x| x[0].is_nan()) {
        Some(j) => Err(Error::Input(format!(
            "landmark {j} is missing in every specimen that could show its place; drop it, or \
             estimate it by mirroring"
        ))),
        None => Ok(standardize(as_matrix(&mean, k).view()).0),
    }
}

/// Where the spline through the landmarks that are present takes the missing ones: to the places
/// that bend the whole `mean` least. Only a system of the missing ones is solved.
fn least_bent(
    mean: ArrayView2<'_, f64>,
    energy: &Array2<f64>,
    shape: ArrayView2<'_, f64>,
) -> Array2<f64> {
    let ((present, missing), k) = (split(shape), shape.ncols());
    // A similarity costs no energy, and without it less is lost to rounding.
    let fit = Similarity::fit(&pick(mean, &present), &pick(shape, &present), k);
    let fitted = as_matrix(&points(mean).into_iter().map(|x| fit.apply(x)).collect::<Vec<_>>(), k);
    let mut departures = &shape - &fitted;
    missing.iter().for_each(|&j| departures.row_mut(j).fill(0.0));
    let rows = energy.select(Axis(0), &missing);
    let forces = matmul(rows.view(), departures.view());
    fitted.select(Axis(0), &missing) - solve(rows.select(Axis(1), &missing).view(), forces.view())
}

/// Map the mean of the complete specimens onto each specimen's landmarks by a thin-plate spline.
///
/// Each counts in the mean at its own size. If none is complete, the mean is that of all the fragments.
///
/// # Errors
/// A specimen has too few landmarks, or a landmark is missing everywhere.
pub fn estimate_by_spline(coords: ArrayView3<'_, f64>, control: &Control) -> Result<Array3<f64>> {
    let complete = complete_specimens(coords)?;
    let mean = match complete.is_empty() {
        true => mean_of_fragments(coords, control)?,
        false => {
            let fit = gpa(complete.view(), GpaOptions::default(), control)?;
            let at_size = fit.coords * fit.sizes.slice(s![.., NewAxis, NewAxis]);
            standardize(at_size.sum_axis(Axis(0)).view()).0
        }
    };
    check_reference(mean.view())?;
    let (_, p, k) = coords.dim();
    let gaps = coords.outer_iter().map(|shape| split(shape).1.len()).filter(|&count| count > 0);
    let gaps: Vec<usize> = gaps.collect();
    control.expect(gaps.len());
    let is_minor = |missing: usize| p >= DENSE && 2 * missing < p;
    // The matrix costs about two splines. Landmarks that all but coincide have none.
    let shared = gaps.iter().filter(|&&count| is_minor(count)).count() > 2;
    let energy = shared.then(|| bending_energy_matrix(mean.view(), control).ok()).flatten();
    let mut filled = coords.to_owned();
    filled.outer_iter_mut().into_par_iter().try_for_each(|mut shape| {
        let (present, missing) = split(shape.view());
        if missing.is_empty() {
            return Ok(());
        }
        let found = match &energy {
            Some(energy)
                if is_minor(missing.len()) && spread_in(&pick(mean.view(), &present), k, k) =>
            {
                least_bent(mean.view(), energy, shape.view())
            }
            _ => {
                let [from, to] = [mean.view(), shape.view()].map(|x| x.select(Axis(0), &present));
                let places = mean.select(Axis(0), &missing);
                Spline::fit(from.view(), to.view())?.apply(places.view(), control)?
            }
        };
        missing.iter().zip(found.outer_iter()).for_each(|(&j, at)| shape.row_mut(j).assign(&at));
        control.advance(1);
        control.check()
    })?;
    Ok(filled)
}

/// Ridge regression, with the penalty that best predicts each row from the others.
fn predict(
    x: ArrayView2<'_, f64>,
    y: ArrayView2<'_, f64>,
    new: ArrayView2<'_, f64>,
    control: &Control,
) -> Result<Array2<f64>> {
    let ((x_mean, x), (y_mean, y)) = (center(x), center(y));
    let Components { scores, axes, squares } = principal_axes(x.view(), control)?;
    let along = matmul(scores.t(), y.view());
    let largest = squares.first().copied().unwrap_or(0.0).max(1e-12);
    let penalties: Vec<f64> = (-16..=6).map(|i| largest * 10f64.powf(0.5 * f64::from(i))).collect();
    let (count, width) = (penalties.len(), y.ncols());
    let gains =
        Array2::from_shape_fn((squares.len(), count), |(i, j)| 1.0 / (squares[i] + penalties[j]));
    // One band of columns for each penalty, so that one product gives the fits of all.
    let weight = |(i, j): (usize, usize)| along[[i, j % width]] * gains[[i, j / width]];
    let weights = Array2::from_shape_fn((squares.len(), count * width), weight);
    let (mut errors, y) = (vec![0.0; count], y.as_standard_layout());
    let blocks = scores.axis_chunks_iter(Axis(0), 256).zip(y.axis_chunks_iter(Axis(0), 256));
    for (scores, y) in blocks {
        let fits = matmul(scores, weights.view());
        let leverages = matmul(scores.mapv(|score| score * score).view(), gains.view());
        let each = fits.as_slice().unwrap_or_default().chunks(width).zip(&leverages);
        let rows = y.as_slice().unwrap_or_default().chunks(width);
        let observed = rows.flat_map(|y| (0..count).map(move |penalty| (penalty, y)));
        for ((fit, leverage), (penalty, y)) in each.zip(observed) {
            let squares: f64 = fit.iter().zip(y).map(|(fit, y)| (y - fit).powi(2)).sum();
            errors[penalty] += squares / (1.0 - 1.0 / x.nrows() as f64 - leverage).powi(2);
        }
    }
    let best = (0..count).min_by(|&a, &b| errors[a].total_cmp(&errors[b])).unwrap_or(0);
    let new_scores = matmul((&new - &x_mean).view(), axes.view());
    Ok(matmul(new_scores.view(), weights.slice(s![.., best * width..(best + 1) * width])) + y_mean)
}

/// Predict missing landmarks from the others, by regression among the complete specimens.
///
/// For each set of missing landmarks, every specimen is superimposed by the remaining ones alone.
///
/// # Errors
/// A specimen has too few landmarks, or too few specimens are complete.
pub fn estimate_by_regression(
    coords: ArrayView3<'_, f64>,
    control: &Control,
) -> Result<Array3<f64>> {
    let (complete, k) = (complete_specimens(coords)?, coords.dim().2);
    if complete.dim().0 < LEAST_COMPLETE {
        return Err(Error::Input(format!(
            "regression needs at least {LEAST_COMPLETE} complete specimens, got {}; use the spline",
            complete.dim().0
        )));
    }
    let mean = gpa(complete.view(), GpaOptions::default(), control)?.reference;
    let mut patterns: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let mut filled = coords.to_owned();
    for shape in filled.outer_iter_mut() {
        patterns.entry(split(shape.view())).or_default().push(shape);
    }
    patterns.retain(|(_, missing), _| !missing.is_empty());
    control.expect(patterns.len());
    patterns.into_par_iter().try_for_each(|((present, missing), mut shapes)| {
        control.check()?;
        let target = pick(mean.view(), &present);
        // The landmarks that are present come first, and then the missing ones.
        let rows = |shapes: Vec<ArrayView2<'_, f64>>| {
            let mut values = Vec::with_capacity(shapes.len() * mean.len());
            for shape in &shapes {
                let own = pick(*shape, &present);
                let fit = Similarity::fit(&own, &target, k);
                for at in own.into_iter().chain(pick(*shape, &missing)) {
                    values.extend_from_slice(&fit.apply(at)[..k]);
                }
            }
            Array2::from_shape_vec((shapes.len(), mean.len()), values).unwrap_or_default()
        };
        let known = rows(complete.outer_iter().collect());
        let new = rows(shapes.iter().map(|shape| shape.view()).collect());
        let (x, y) = known.view().split_at(Axis(1), present.len() * k);
        let predicted = predict(x, y, new.slice(s![.., ..x.ncols()]), control)?;
        for (shape, row) in shapes.iter_mut().zip(predicted.outer_iter()) {
            let back = Similarity::fit(&target, &pick(shape.view(), &present), k);
            for (&j, at) in missing.iter().zip(row.exact_chunks(k)) {
                put(shape, j, back.apply(point(at)));
            }
        }
        control.advance(1);
        Ok::<(), Error>(())
    })?;
    Ok(filled)
}

/// How well a specimen's plane of symmetry is known.
#[derive(Debug, Clone, Copy, Default)]
pub struct Mirroring {
    /// The distance of the known part from its mirror image, as a share of its size.
    pub asymmetry: f64,
    /// The squared residuals over the specimen's mean squared radius, and their degrees of freedom.
    pub squares: f64,
    pub freedom: f64,
    /// The root-mean-square error that the plane gives the mirrored points, for an error of 1 in
    /// each known coordinate. Infinite if there is no plane, and 0 if there are no such points.
    pub amplification: f64,
}

/// See [`Mirroring::amplification`]. `from` and `to` are the known points and their partners.
///
/// The plane's normal is the last eigenvector of their cross-products, and the variance of its tilt
/// towards another is the inverse of the gap between the two eigenvalues. A tilt moves a mirrored
/// point by twice its distance from the axis.
fn amplification(from: &[Point], to: &[Point], mirrored: &[Point], k: usize) -> Result<f64> {
    let centre = centroid(from);
    let [from, to, mirrored] =
        [from, to, mirrored].map(|x| x.iter().map(|&x| minus(x, centre)).collect::<Vec<_>>());
    let eigen = symmetric_eigen(as_matrix(&cross_products(&from, &to)[..k], k).view())?;
    let mut axes: Vec<(f64, f64)> = (0..k)
        .map(|j| {
            let squares = mirrored.iter().map(|&x| dot(x, point(eigen.vectors.column(j))).powi(2));
            (eigen.values[j], squares.sum::<f64>() / mirrored.len() as f64)
        })
        .collect();
    axes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let tilts = axes[1..].iter().map(|axis| (axis.1 + axes[0].1) / (axis.0 - axes[0].0));
    Ok(2.0 * (tilts.sum::<f64>() + 1.0 / from.len() as f64).sqrt())
}

/// Reflect the partner of each missing landmark in the specimen's own plane of symmetry.
///
/// What has no partner present, or no plane, stays missing.
///
/// # Errors
/// An index is out of range.
pub fn estimate_by_mirroring(
    coords: ArrayView3<'_, f64>,
    pairs: &[[usize; 2]],
    midline: &[usize],
) -> Result<(Array3<f64>, Vec<Mirroring>)> {
    check_dimensions(coords)?;
    let (_, p, k) = coords.dim();
    if let Some(j) = pairs.as_flattened().iter().chain(midline).find(|&&j| j >= p) {
        return Err(Error::Input(format!("landmark {j} is out of range")));
    }
    let both_ways = pairs.iter().flat_map(|&[a, b]| [(a, b), (b, a)]);
    let partners: Vec<(usize, usize)> = both_ways.chain(midline.iter().map(|&j| (j, j))).collect();
    let mut filled = coords.to_owned();
    let planes = filled.outer_iter_mut().into_par_iter().map(|mut shape| {
        let points = points(shape.view());
        let known = |j: usize| !points[j].iter().any(|x| x.is_nan());
        let whole = partners.iter().filter(|&&(a, b)| known(a) && known(b));
        let (from, to): (Vec<Point>, Vec<Point>) =
            whole.map(|&(a, b)| (points[a], points[b])).unzip();
        let halves: Vec<_> = partners.iter().filter(|&&(a, b)| known(a) && !known(b)).collect();
        if !spans(&from, k) {
            let amplification = if halves.is_empty() { 0.0 } else { f64::INFINITY };
            return Ok(Mirroring { amplification, ..Default::default() });
        }
        let mirror = Similarity::fit_by(&from, &to, |products| best_reflection(products, k));
        let mirrored: Vec<Point> = halves.iter().map(|&&(a, _)| mirror.apply(points[a])).collect();
        halves.iter().zip(&mirrored).for_each(|(&&(_, b), &at)| put(&mut shape, b, at));
        let misfit: f64 =
            from.iter().zip(&to).map(|(&a, &b)| squared_distance(mirror.apply(a), b)).sum();
        let size = |points: &[Point]| standardize(as_matrix(points, k).view()).1;
        let everything = pick(shape.view(), &split(shape.view()).0);
        let on_plane = midline.iter().filter(|&&j| known(j)).count();
        Ok(Mirroring {
            asymmetry: misfit.sqrt() / size(&from),
            squares: misfit / 4.0 * everything.len() as f64 / size(&everything).powi(2),
            freedom: (on_plane + k * (from.len() - on_plane) / 2).saturating_sub(k) as f64,
            amplification: if halves.is_empty() {
                0.0
            } else {
                amplification(&from, &to, &mirrored, k)?
            },
        })
    });
    let planes = planes.collect::<Result<_>>()?;
    Ok((filled, planes))
}
