//! Resistant fitting by repeated medians (Siegel and Benson 1982; Rohlf and Slice 1990).

use std::array::from_fn;

use ndarray::{Array2, Array3, ArrayView2, ArrayView3, Axis, s};
use rayon::prelude::*;

use super::gpa::check_dimensions;
use super::outliers::median;
use super::point::{
    Point, Turn, as_matrix, cross, cross_products, distance, dot, minus, plus, point, points,
    scaled, turned, unit,
};
use super::rotation::{about_axis, in_frame};
use crate::linalg::sum_of_squares;
use crate::runtime::Control;
use crate::{Error, Result};

/// The most partners that a landmark has in its pairs, and in its triangles.
const PARTNERS: (usize, usize) = (100, 20);
/// The median shape has converged when it moves by less than this share of its standard error.
const TOLERANCE: f64 = 0.05;
const ROUNDING: f64 = 1e-12;

#[derive(Debug, Clone)]
pub struct ResistantFit {
    pub coords: Array3<f64>,
    /// The coordinate-wise median shape, centred and at unit size.
    pub reference: Array2<f64>,
    pub iterations: usize,
    pub converged: bool,
}

/// All `p` landmarks, or `most` of them that are evenly spaced in their order.
fn partners(p: usize, most: usize) -> Vec<usize> {
    let count = p.min(most);
    (0..count).map(|i| i * p / count).collect()
}

/// The median of the values that are defined, or else NaN.
fn middle(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let mut defined = Vec::with_capacity(values.len());
    defined.extend(values.filter(|x| x.is_finite()));
    if defined.is_empty() { f64::NAN } else { median(defined.into_iter()) }
}

fn middle_point(points: &[Point]) -> Point {
    from_fn(|a| middle(points.iter().map(|x| x[a])))
}

/// The median over landmarks of the median over their partners, of a measure of the two sides.
fn over_pairs(shape: &[Point], target: &[Point], measure: impl Fn(Point, Point) -> f64) -> f64 {
    let others = partners(shape.len(), PARTNERS.0);
    middle((0..shape.len()).map(|j| {
        middle(others.iter().map(|&l| {
            let (x, m) = (minus(shape[l], shape[j]), minus(target[l], target[j]));
            if dot(x, x).min(dot(m, m)) > ROUNDING * ROUNDING { measure(x, m) } else { f64::NAN }
        }))
    }))
}

/// Axes that turn with a triangle: along its median from `apex`, and across its plane.
fn triangle_frame(shape: &[Point], apex: usize, l: usize, o: usize) -> Option<Turn> {
    let (a, b) = (minus(shape[l], shape[apex]), minus(shape[o], shape[apex]));
    let normal = Some(cross(a, b)).filter(|&x| dot(x, x) > ROUNDING * ROUNDING)?;
    let (along, normal) = (unit(plus(a, 1.0, b))?, unit(normal)?);
    Some([along, normal, cross(along, normal)])
}

/// The repeated median over triangles of their rotations, each as its axis times tan(angle / 2).
fn over_triangles(shape: &[Point], target: &[Point]) -> Point {
    let others = partners(shape.len(), PARTNERS.1);
    let count = others.len();
    let mut table = vec![[f64::NAN; 3]; count * count];
    let landmarks = (0..shape.len()).map(|j| {
        for (a, b) in (0..count).flat_map(|a| (0..a).map(move |b| (a, b))) {
            let [from, to] = [shape, target].map(|x| triangle_frame(x, j, others[a], others[b]));
            table[a * count + b] = from.zip(to).map_or([f64::NAN; 3], |(from, to)| {
                let r = cross_products(&from, &to);
                let axis = [r[1][2] - r[2][1], r[2][0] - r[0][2], r[0][1] - r[1][0]];
                scaled(axis, 1.0 / (1.0 + r[0][0] + r[1][1] + r[2][2]))
            });
            table[b * count + a] = table[a * count + b];
        }
        middle_point(&table.chunks(count).map(middle_point).collect::<Vec<_>>())
    });
    middle_point(&landmarks.collect::<Vec<_>>())
}

fn fit_one(shape: &[Point], target: &[Point], k: usize) -> Vec<Point> {
    let scale = over_pairs(shape, target, |x, m| (dot(m, m) / dot(x, x)).sqrt());
    let axis = if k == 2 {
        let angle = over_pairs(shape, target, |x, m| libm::atan2(cross(x, m)[2], dot(x, m)));
        [0.0, 0.0, libm::tan(angle / 2.0)]
    } else {
        over_triangles(shape, target)
    };
    let factor = 2.0 / (1.0 + dot(axis, axis));
    let turn = about_axis(axis, factor, factor);
    let moved: Vec<_> = shape.iter().map(|&x| scaled(turned(x, &turn), scale)).collect();
    let gaps: Vec<_> = target.iter().zip(&moved).map(|(&m, &x)| minus(m, x)).collect();
    let shift = middle_point(&gaps);
    moved.into_iter().map(|x| plus(x, 1.0, shift)).collect()
}

/// Fit specimens that least squares has already put near `reference`, by repeated medians.
///
/// # Errors
/// They have other landmarks, or in three dimensions one lies on a line.
pub fn resistant_fit(
    coords: ArrayView3<'_, f64>,
    reference: ArrayView2<'_, f64>,
    control: &Control,
) -> Result<Array3<f64>> {
    check_dimensions(coords)?;
    if coords.shape()[1..] != *reference.shape() {
        return Err(Error::Input("the specimens and the reference differ in landmarks".into()));
    }
    let (target, k) = (points(reference), reference.ncols());
    let mut fitted = coords.as_standard_layout().into_owned();
    fitted.outer_iter_mut().into_par_iter().try_for_each(|mut shape| {
        control.check()?;
        let moved = fit_one(&points(shape.view()), &target, k);
        shape.assign(&as_matrix(&moved, k));
        Ok::<(), Error>(())
    })?;
    match fitted.outer_iter().position(|shape| !shape.sum().is_finite()) {
        Some(specimen) => {
            let problem = "its landmarks lie on one line, so they fix no rotation; use gpa".into();
            Err(Error::Specimen { specimen, problem })
        }
        None => Ok(fitted),
    }
}

/// Superimpose specimens again on their median, so that a minority of landmarks has no say.
///
/// `coords` come from [`gpa`](super::gpa), not projected, and the result keeps their orientation.
///
/// # Errors
/// As [`resistant_fit`].
pub fn resistant_gpa(
    coords: ArrayView3<'_, f64>,
    max_iterations: usize,
    control: &Control,
) -> Result<ResistantFit> {
    check_dimensions(coords)?;
    let (n, p, k) = coords.dim();
    let median_shape = |shapes: ArrayView3<'_, f64>| {
        Array2::from_shape_fn((p, k), |(j, a)| median(shapes.slice(s![.., j, a]).iter().copied()))
    };
    let frame = super::standardize(median_shape(coords).view()).0;
    let (mut reference, mut iterations) = (frame.clone(), 0);
    loop {
        let fitted = resistant_fit(coords, reference.view(), control)?;
        iterations += 1;
        let next = in_frame(median_shape(fitted.view()).view(), frame.view())?;
        let gaps = &fitted - &reference;
        let spread = median(gaps.lanes(Axis(2)).into_iter().map(|x| distance(point(x), [0.0; 3])));
        let moved = (sum_of_squares((&next - &reference).view()) / p as f64).sqrt();
        let converged = moved <= (TOLERANCE * spread / (n as f64).sqrt()).max(ROUNDING);
        if converged || iterations >= max_iterations {
            return Ok(ResistantFit { coords: fitted, reference, iterations, converged });
        }
        // Medians jump, and after a few whole steps shorter ones keep the shape from circling.
        let step = 4.0 / (iterations as f64).sqrt().max(4.0);
        reference = in_frame((&reference * (1.0 - step) + next * step).view(), frame.view())?;
    }
}
