//! Resistant fitting by repeated medians (Siegel and Benson 1982; Rohlf and Slice 1990).

use std::array::from_fn;

use ndarray::{Array2, Array3, ArrayView2, ArrayView3};
use rayon::prelude::*;

use super::gpa::check_dimensions;
use super::medians::{LANES, Lanes, Network, defined_if, finite_median, median, median_shape};
use super::rotation::{about_axis, in_frame};
use crate::geometry::point::{
    Point, Turn, as_matrix, cross, dot, minus, plus, points, scaled, turned,
};
use crate::linalg::sum_of_squares;
use crate::runtime::{Control, vectorised};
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

/// The landmarks that each is paired with, and the network that sorts one value for each of them.
struct Partners {
    landmarks: Vec<usize>,
    network: Network,
}

impl Partners {
    /// All `p` landmarks, or `most` of them that are evenly spaced in their order.
    fn new(p: usize, most: usize) -> Self {
        let count = p.min(most);
        Self {
            landmarks: (0..count).map(|i| i * p / count).collect(),
            network: Network::new(count),
        }
    }
}

/// Some consecutive landmarks, one a lane. Lanes beyond the last landmark repeat it.
struct Run([Lanes; 3]);

impl Run {
    fn new(shape: &[Point], first: usize) -> Self {
        Self(from_fn(|a| from_fn(|l| shape[(first + l).min(shape.len() - 1)][a])))
    }

    /// The side from the landmark in a lane to another point.
    #[inline(always)]
    fn side(&self, lane: usize, to: Point) -> Point {
        minus(to, [self.0[0][lane], self.0[1][lane], self.0[2][lane]])
    }
}

/// Axes that turn with a triangle: along its median between the sides, and across its plane.
/// Also whether it has a plane.
#[inline(always)]
fn triangle_frame(a: Point, b: Point) -> (Turn, bool) {
    let (along, normal) = (plus(a, 1.0, b), cross(a, b));
    let area = dot(normal, normal);
    let along = scaled(along, 1.0 / dot(along, along).sqrt());
    let normal = scaled(normal, 1.0 / area.sqrt());
    ([along, normal, cross(along, normal)], area > ROUNDING * ROUNDING)
}

/// The rotation between two frames, as its axis times tan(angle / 2).
#[inline(always)]
fn half_tangent(from: &Turn, to: &Turn) -> Point {
    let axis = plus(cross(from[0], to[0]), 1.0, cross(from[1], to[1]));
    let trace = dot(from[0], to[0]) + dot(from[1], to[1]) + dot(from[2], to[2]);
    scaled(plus(axis, 1.0, cross(from[2], to[2])), 1.0 / (1.0 + trace))
}

struct Target {
    points: Vec<Point>,
    dimensions: usize,
    in_pairs: Partners,
    in_triangles: Partners,
}

impl Target {
    /// The median over landmarks of the median over their partners, of a rising `function` of a
    /// `measure` of the two sides.
    #[inline(always)]
    fn over_pairs(
        &self,
        shape: &[Point],
        measure: impl Fn(Point, Point) -> f64,
        function: impl Fn(f64) -> f64,
    ) -> f64 {
        let Partners { landmarks, network } = &self.in_pairs;
        let (mut values, mut medians) = (vec![[0.0; LANES]; landmarks.len()], Vec::new());
        for first in (0..shape.len()).step_by(LANES) {
            let (own, target) = (Run::new(shape, first), Run::new(&self.points, first));
            for (values, &other) in values.iter_mut().zip(landmarks) {
                let (to, aim) = (shape[other], self.points[other]);
                for (l, value) in values.iter_mut().enumerate() {
                    let (x, m) = (own.side(l, to), target.side(l, aim));
                    let least = ROUNDING * ROUNDING;
                    *value = defined_if((dot(x, x) > least) & (dot(m, m) > least), measure(x, m));
                }
            }
            medians.extend(network.medians(&mut values, &function));
        }
        finite_median(medians.into_iter().take(shape.len()))
    }

    /// The repeated median over triangles of their rotations, as in [`half_tangent`].
    #[inline(always)]
    fn over_triangles(&self, shape: &[Point]) -> Point {
        let Partners { landmarks, network } = &self.in_triangles;
        let (count, undefined) = (landmarks.len(), [f64::INFINITY; LANES]);
        let mut tables: [_; 3] = from_fn(|_| vec![undefined; count * count]);
        let (mut rows, mut medians) = (vec![undefined; count], [const { Vec::new() }; 3]);
        for first in (0..shape.len()).step_by(LANES) {
            let (own, target) = (Run::new(shape, first), Run::new(&self.points, first));
            for (a, &one) in landmarks.iter().enumerate() {
                tables.iter_mut().for_each(|table| table[a * count + a] = undefined);
                for (b, &other) in landmarks[..a].iter().enumerate() {
                    let corners = [shape[one], shape[other], self.points[one], self.points[other]];
                    let [mut x, mut y, mut z] = [undefined; 3];
                    for l in 0..LANES {
                        let from = triangle_frame(own.side(l, corners[0]), own.side(l, corners[1]));
                        let to =
                            triangle_frame(target.side(l, corners[2]), target.side(l, corners[3]));
                        let (axis, defined) = (half_tangent(&from.0, &to.0), from.1 & to.1);
                        x[l] = defined_if(defined, axis[0]);
                        y[l] = defined_if(defined, axis[1]);
                        z[l] = defined_if(defined, axis[2]);
                    }
                    for (table, values) in tables.iter_mut().zip([&x, &y, &z]) {
                        (table[a * count + b], table[b * count + a]) = (*values, *values);
                    }
                }
            }
            for (table, medians) in tables.iter_mut().zip(&mut medians) {
                for (row, values) in rows.iter_mut().zip(table.chunks_mut(count)) {
                    *row = network.medians(values, |x| x);
                }
                medians.extend(network.medians(&mut rows, |x| x));
            }
        }
        medians.map(|medians| finite_median(medians.into_iter().take(shape.len())))
    }

    #[inline(always)]
    fn fit(&self, shape: &[Point]) -> Vec<Point> {
        let scale = self.over_pairs(shape, |x, m| dot(m, m) / dot(x, x), f64::sqrt);
        let axis = if self.dimensions == 2 {
            let half_tangent =
                |x, m| cross(x, m)[2] / ((dot(x, x) * dot(m, m)).sqrt() + dot(x, m)).abs();
            [0.0, 0.0, libm::tan(self.over_pairs(shape, half_tangent, libm::atan))]
        } else {
            self.over_triangles(shape)
        };
        let factor = 2.0 / (1.0 + dot(axis, axis));
        let turn = about_axis(axis, factor, factor);
        let moved: Vec<_> = shape.iter().map(|&x| scaled(turned(x, &turn), scale)).collect();
        let gaps = |a: usize| self.points.iter().zip(&moved).map(move |(m, x)| m[a] - x[a]);
        let shift = from_fn(|a| finite_median(gaps(a)));
        moved.into_iter().map(|x| plus(x, 1.0, shift)).collect()
    }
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
    let (p, k) = reference.dim();
    let (in_pairs, in_triangles) = (Partners::new(p, PARTNERS.0), Partners::new(p, PARTNERS.1));
    let target = Target { points: points(reference), dimensions: k, in_pairs, in_triangles };
    let mut fitted = coords.as_standard_layout().into_owned();
    fitted.outer_iter_mut().into_par_iter().try_for_each(|mut shape| {
        control.check()?;
        let moved = vectorised(
            #[inline(always)]
            || target.fit(&points(shape.view())),
        );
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
    let frame = super::standardize(median_shape(coords).view()).0;
    let (mut reference, mut iterations) = (frame.clone(), 0);
    loop {
        let fitted = resistant_fit(coords, reference.view(), control)?;
        iterations += 1;
        let next = in_frame(median_shape(fitted.view()).view(), frame.view())?;
        let gaps = (&fitted - &reference).into_raw_vec_and_offset().0;
        let spread = median(gaps.chunks(k).map(|x| x.iter().map(|x| x * x).sum::<f64>().sqrt()));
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
