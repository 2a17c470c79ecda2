//! The position, orientation and size at which a scan lies on a template.
//!
//! Many starts each take a few steps of iterative closest points, on few points. The best go on
//! with more.

use std::array::from_fn;
use std::f64::consts::FRAC_1_SQRT_2;

use super::cloud::Cloud;
use super::similarity::Similarity;
use crate::Result;
use crate::geometry::point::{
    IDENTITY, Point, Turn, centroid, cross, dot, minus, scaled, squared_distance, unit,
};
use crate::geometry::{Oriented, OrientedTree};
use crate::linalg::small::{cholesky, solve_lower, solve_transposed};
use crate::runtime::{unwind_if_cancelled, vectorised};

/// The distance that counts as much as a unit difference between normals.
const REACH: f64 = 0.06;
/// The weight of a gap along the surface, beside 1 for a gap across it.
const ALONG: f64 = 0.1;
/// Each round's starts, points on either surface, steps, and the gap that halves a match's weight.
const ROUNDS: [(usize, usize, usize, f64); 4] =
    [(usize::MAX, 24, 2, 0.06), (600, 32, 3, 0.04), (20, 80, 4, 0.025), (6, 200, 4, 0.015)];
const MIRROR: Turn = [[-1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];

/// Which of the two surfaces is wholly present in the other.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Overlap {
    Whole,
    /// The scan is a part of the template.
    Fragment,
    /// The template is a part of the scan, as a skull is of a skeleton.
    Surplus,
}

impl Overlap {
    /// The weights of matches from the template, and from the scan.
    pub fn weights(self) -> [f64; 2] {
        match self {
            Self::Whole => [0.5, 0.5],
            Self::Fragment => [0.0, 1.0],
            Self::Surplus => [1.0, 0.0],
        }
    }
}

/// A point that is known on both surfaces, in the frame of each.
#[derive(Debug, Clone, Copy)]
pub(super) struct Anchor {
    pub template: Point,
    pub scan: Point,
}

/// The 24 turns of a cube, and the same after an eighth of a turn about the first or the last axis,
/// about which principal axes are often undecided. Each comes with its mirror image.
fn turns() -> Vec<Similarity> {
    let r = FRAC_1_SQRT_2;
    let eighths = [
        IDENTITY,
        [[1.0, 0.0, 0.0], [0.0, r, r], [0.0, -r, r]],
        [[r, r, 0.0], [-r, r, 0.0], [0.0, 0.0, 1.0]],
    ];
    let mut turns = vec![];
    for eighth in eighths {
        for order in [[0, 1, 2], [1, 2, 0], [2, 0, 1], [0, 2, 1], [2, 1, 0], [1, 0, 2]] {
            for signs in 0..8 {
                let row = |a: usize| scaled(IDENTITY[order[a]], [1.0, -1.0][signs >> a & 1]);
                turns.push(Similarity::turning(eighth).then(&Similarity::turning(from_fn(row))));
            }
        }
    }
    turns
}

/// The principal frames of what remains of a surface when a plane cuts some of it away.
fn frames_of_fragments(cloud: &Cloud) -> Result<Vec<Similarity>> {
    let directions =
        (0..27).filter_map(|i| unit([i / 9, i / 3 % 3, i % 3].map(|x| x as f64 - 1.0)));
    let (mut frames, mut points) = (vec![cloud.principal_frame()?], cloud.thinned(300));
    for direction in directions {
        points.sort_by(|a, b| dot(a.at, direction).total_cmp(&dot(b.at, direction)));
        for percent in [75, 50, 30] {
            let kept = &points[..points.len() * percent / 100];
            frames.push(Similarity::principal(kept.iter().map(|point| (point.at, 1.0)))?);
        }
    }
    Ok(frames)
}

/// The proper and the mirrored pose that anchors give, unless they lie near one line.
fn anchored(anchors: &[Anchor]) -> Result<Option<Vec<Similarity>>> {
    let (template, scan): (Vec<_>, Vec<_>) =
        anchors.iter().map(|it| (it.template, it.scan)).unzip();
    let spans_a_plane = |points: &[Point]| {
        let centre = centroid(points);
        let arms = points.iter().map(|&x| minus(x, centre));
        let longest = arms.clone().max_by(|a, b| dot(*a, *a).total_cmp(&dot(*b, *b)));
        let axis = longest.and_then(unit).unwrap_or_default();
        arms.map(|arm| cross(arm, axis)).any(|off| dot(off, off).sqrt() > 0.03)
    };
    if !spans_a_plane(&template) || !spans_a_plane(&scan) {
        return Ok(None);
    }
    let mirror = Similarity::turning(MIRROR);
    let mirrored: Vec<_> = scan.iter().map(|&x| mirror.apply(x)).collect();
    let reflected = mirror.then(&Similarity::fit(&mirrored, &template)?);
    Ok(Some(vec![Similarity::fit(&scan, &template)?, reflected]))
}

/// The normal equations of a small turn, growth and shift, with the right side in the last column.
struct Equations([[f32; 8]; 7]);

impl Equations {
    /// The point `at` should move by `gap`, as far as `direction` is concerned.
    #[inline(always)]
    fn add(&mut self, at: Point, direction: Point, gap: Point, weight: f64) {
        let ([a, b, c], [d, e, f]) = (cross(at, direction), direction);
        let row = [a, b, c, d, e, f, dot(at, direction), dot(gap, direction)];
        let mut narrow = [0.0; 8];
        for j in 0..8 {
            narrow[j] = row[j] as f32;
        }
        for i in 0..7 {
            let factor = weight as f32 * narrow[i];
            for (sum, x) in self.0[i].iter_mut().zip(&narrow) {
                *sum += factor * x;
            }
        }
    }

    fn solve(&self) -> Option<Similarity> {
        let mut matrix: [f64; 49] = from_fn(|at| self.0[at / 7][at % 7].into());
        let mut x = self.0.map(|row| f64::from(row[7]));
        (0..7).for_each(|i| matrix[8 * i] *= 1.001);
        cholesky(&mut matrix, 7).ok()?;
        solve_lower(&matrix, &mut x);
        solve_transposed(&matrix, &mut x);
        Some(Similarity::step([x[0], x[1], x[2]], x[6].clamp(-0.1, 0.1), [x[3], x[4], x[5]]))
    }
}

struct Pair<'a> {
    /// The template, and the scan.
    clouds: [&'a Cloud; 2],
    trees: [OrientedTree; 2],
    overlap: Overlap,
    anchors: &'a [Anchor],
}

impl Pair<'_> {
    /// One step from `pose`, and the misfit before it: 0 if all points match, and 1 if none does.
    #[inline(always)]
    fn step(&self, pose: &mut Similarity, points: &[Vec<Oriented>; 2], tolerance: f64) -> f64 {
        // Gaps count in the units of the contained surface, so that shrinking it gains nothing.
        let size = if self.overlap == Overlap::Fragment { pose.scale } else { 1.0 };
        let (inverse, precision) = (pose.inverse(), (tolerance * size).powi(-2));
        let (mut equations, mut misfit) = (Equations([[0.0; 8]; 7]), 1.0);
        for (side, share) in self.overlap.weights().into_iter().enumerate() {
            let (share, mut found) = (share / points[side].len() as f64, 0);
            for point in points[side].iter().filter(|_| share > 0.0) {
                let query = [&inverse, pose][side].carry(point);
                found = self.trees[1 - side].nearest(&query, found);
                let other = &self.clouds[1 - side].points[found];
                let (fixed, moving) =
                    if side == 0 { (*point, pose.carry(other)) } else { (*other, query) };
                let gap = minus(fixed.at, moving.at);
                let square = dot(gap, fixed.normal).powi(2) + ALONG * dot(gap, gap);
                let facing = dot(fixed.normal, moving.normal).max(0.0);
                let weight = share * facing * facing / (1.0 + precision * square);
                misfit -= weight;
                equations.add(moving.at, fixed.normal, gap, weight);
                for axis in IDENTITY {
                    equations.add(moving.at, axis, gap, ALONG * weight);
                }
            }
        }
        for anchor in self.anchors {
            let (at, share) = (pose.apply(anchor.scan), 1.0 / self.anchors.len() as f64);
            let square = squared_distance(at, anchor.template);
            misfit += share * square / (square + 0.01);
            for axis in IDENTITY {
                equations.add(at, axis, minus(anchor.template, at), 0.3 * share);
            }
        }
        *pose = equations.solve().map_or(*pose, |step| pose.then(&step));
        misfit
    }
}

/// Distinct poses that take the scan to the template, each with its misfit, from the best.
pub(super) fn search(
    template: &Cloud,
    scan: &Cloud,
    overlap: Overlap,
    anchors: &[Anchor],
    may_mirror: bool,
) -> Result<Vec<(f64, Similarity)>> {
    let starts = match anchored(anchors)? {
        Some(starts) => starts,
        None => {
            let frames = |cloud: &Cloud, is_cut: bool| match is_cut {
                true => frames_of_fragments(cloud),
                false => Ok(vec![cloud.principal_frame()?]),
            };
            let (mut starts, turns) = (vec![], turns());
            for to in frames(template, overlap == Overlap::Fragment)? {
                for from in frames(scan, overlap == Overlap::Surplus)? {
                    starts.extend(turns.iter().map(|turn| from.then(turn).then(&to.inverse())));
                }
            }
            starts
        }
    };
    let clouds = [template, scan];
    let trees = clouds.map(|cloud| OrientedTree::new(&cloud.points, REACH));
    let pair = Pair { clouds, trees, overlap, anchors };
    let starts = starts.into_iter().filter(|pose| may_mirror || !pose.is_mirrored());
    let mut poses: Vec<_> = starts.map(|pose| (0.0, pose)).collect();
    let first = usize::from(poses.len() <= ROUNDS[1].0);
    let effort = if overlap == Overlap::Whole { 1 } else { 2 };
    for &(kept, count, steps, tolerance) in &ROUNDS[first..] {
        let points = clouds.map(|cloud| cloud.thinned(effort * count));
        poses = distinct(poses, kept.saturating_mul(effort));
        for (misfit, pose) in &mut poses {
            unwind_if_cancelled();
            for _ in 0..steps {
                *misfit = vectorised(
                    #[inline(always)]
                    || pair.step(pose, &points, tolerance),
                );
            }
        }
        poses.sort_by(|a, b| a.0.total_cmp(&b.0));
    }
    Ok(distinct(poses, usize::MAX))
}

/// The first `count` poses that resemble no earlier one, if they have been tried.
fn distinct(poses: Vec<(f64, Similarity)>, count: usize) -> Vec<(f64, Similarity)> {
    if poses.iter().all(|(misfit, _)| *misfit == 0.0) {
        return poses;
    }
    let mut kept: Vec<(f64, Similarity)> = vec![];
    for (misfit, pose) in poses {
        if kept.len() < count && !kept.iter().any(|(_, other)| other.resembles(&pose)) {
            kept.push((misfit, pose));
        }
    }
    kept
}
