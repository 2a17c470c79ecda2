//! Each surfel's nearest on the other surface, in position and normal together.

use super::cloud::Cloud;
use crate::geometry::OrientedTree;
use crate::geometry::point::{Point, dot, minus, plus, squared_distance, unit};
use crate::runtime::vectorised;

/// The deformed template and the scan, at one resolution. A side is 0 for the one, 1 for the other.
#[derive(Default)]
pub(super) struct Matches {
    pub clouds: [Cloud; 2],
    found: [Vec<usize>; 2],
    scan_tree: OrientedTree,
    reach: f64,
}

pub(super) struct Match {
    /// The template's surfel.
    pub surfel: usize,
    /// The mean of the two normals, which cancels the surface's curvature (Rusinkiewicz 2019).
    pub normal: Point,
    /// The gap to the scan along that normal, and the rest of it.
    pub across: f64,
    pub sideways: Point,
    /// The cosine between the two normals.
    pub facing: f64,
}

impl Matches {
    /// `reach` is the distance that counts as much as a unit difference between normals.
    pub fn new(clouds: [Cloud; 2], reach: f64) -> Self {
        let scan_tree = OrientedTree::new(&clouds[1].points, reach);
        Self { clouds, found: Default::default(), scan_tree, reach }
    }

    /// Match anew, after the template has moved.
    pub fn update(&mut self) {
        let template_tree = OrientedTree::new(&self.clouds[0].points, self.reach);
        for (side, tree) in [&self.scan_tree, &template_tree].into_iter().enumerate() {
            let (points, found) = (&self.clouds[side].points, &mut self.found[side]);
            let is_first = found.is_empty();
            found.resize(points.len(), 0);
            vectorised(
                #[inline(always)]
                || {
                    let mut last = 0;
                    for (point, found) in points.iter().zip(found) {
                        last = tree.nearest(point, if is_first { last } else { *found });
                        *found = last;
                    }
                },
            );
        }
    }

    #[inline(always)]
    pub fn of(&self, side: usize, own: usize) -> Match {
        let other = self.found[side][own];
        let (surfel, scanned) = if side == 0 { (own, other) } else { (other, own) };
        let (from, to) = (&self.clouds[0].points[surfel], &self.clouds[1].points[scanned]);
        let normal = unit(plus(from.normal, 1.0, to.normal)).unwrap_or(from.normal);
        let gap = minus(to.at, from.at);
        let (across, facing) = (dot(gap, normal), dot(from.normal, to.normal));
        Match { surfel, normal, across, sideways: plus(gap, -across, normal), facing }
    }

    /// The squared distance to the match of a surfel's match. It is long if the surfel has no
    /// counterpart, as beyond a break.
    #[inline(always)]
    pub fn round_trip(&self, side: usize, own: usize) -> f64 {
        let (points, back) =
            (&self.clouds[side].points, self.found[1 - side][self.found[side][own]]);
        squared_distance(points[own].at, points[back].at)
    }

    /// Up to this far, matches lie apart along the surface by chance.
    pub fn spacing(&self) -> f64 {
        self.clouds[0].spacing.max(self.clouds[1].spacing)
    }

    /// The distance across the surface that two thirds of one side's matches stay within.
    pub fn typical_gap(&self, side: usize) -> f64 {
        let count = self.clouds[side].len();
        let some = (0..count).step_by(count / 1000 + 1);
        let mut gaps: Vec<f64> = some.map(|own| self.of(side, own).across.abs()).collect();
        let rank = gaps.len() * 2 / 3;
        *gaps.select_nth_unstable_by(rank, f64::total_cmp).1
    }
}
