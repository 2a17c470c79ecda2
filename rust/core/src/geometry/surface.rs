//! Closest points and rays on a triangle mesh.

use std::array::from_fn;

use super::hierarchy::Hierarchy;
use super::point::{
    Point, cross, dot, minus, plus, scaled, share_of_segment, squared_distance, unit,
};
use super::triangles::Triangles;
use crate::{Error, Result};

/// A ray may pass this far outside a face, in barycentric weight, so that no seam lets it through.
const SEAM: f64 = 1e-10;

/// Which faces a search considers. Those without area never count.
#[derive(Debug, Clone, Copy)]
pub struct Search {
    /// A face that is likely to be near the answer, such as the last one found.
    pub start: Option<usize>,
    /// A unit vector, and the least cosine between it and a face's normal.
    pub facing: Option<(Point, f64)>,
    /// The greatest distance.
    pub within: f64,
}

impl Default for Search {
    fn default() -> Self {
        Self { start: None, facing: None, within: f64::INFINITY }
    }
}

impl Search {
    /// Whether a face counts, given a normal of any length and that length's square.
    #[inline(always)]
    fn admits(&self, normal: Point, square: f64) -> bool {
        square > 0.0
            && self.facing.is_none_or(|(side, cosine)| dot(side, normal) >= cosine * square.sqrt())
    }
}

/// A point on a surface.
#[derive(Debug, Clone, Copy)]
pub struct Hit {
    pub point: Point,
    /// The face's, of unit length.
    pub normal: Point,
    /// From the query.
    pub distance: f64,
    pub face: usize,
    /// Barycentric: those of the face's corners.
    pub weights: [f64; 3],
}

/// A mesh that is ready for searches.
pub struct Surface {
    triangles: Triangles,
    hierarchy: Hierarchy,
}

impl Surface {
    /// # Errors
    /// No face has any area.
    pub fn new(triangles: Triangles) -> Result<Self> {
        if (0..triangles.faces.len()).all(|face| unit(triangles.area_normal(face)).is_none()) {
            return Err(Error::Input(
                "the mesh has no triangles; give a surface, not a cloud of points".into(),
            ));
        }
        let hierarchy = Hierarchy::new(triangles.faces.len(), |face| {
            let [a, b, c] = triangles.corners(face);
            [from_fn(|i| a[i].min(b[i]).min(c[i])), from_fn(|i| a[i].max(b[i]).max(c[i]))]
        });
        Ok(Self { triangles, hierarchy })
    }

    pub fn triangles(&self) -> &Triangles {
        &self.triangles
    }

    fn hit(&self, face: usize, weights: [f64; 3], distance: f64) -> Hit {
        let [a, b, c] = self.triangles.corners(face);
        let point = plus(plus(a, weights[1], minus(b, a)), weights[2], minus(c, a));
        let normal = unit(self.triangles.area_normal(face)).unwrap_or_default();
        Hit { point, normal, distance, face, weights }
    }

    /// The closest point of the whole surface. It is NaN if `at` is not finite.
    pub fn closest(&self, at: Point) -> Hit {
        self.search(at, Search::default()).unwrap_or_else(|| self.hit(0, [f64::NAN; 3], f64::NAN))
    }

    /// The closest point among some of the faces.
    pub fn search(&self, at: Point, search: Search) -> Option<Hit> {
        if !at.iter().all(|x| x.is_finite()) {
            return None;
        }
        let (mut limit, mut best) = (search.within * search.within, None);
        let mut visit = |face: usize| {
            if let Some((square, weights)) = foot(self.triangles.corners(face), at, limit, &search)
            {
                (limit, best) = (square, Some((face, weights)));
            }
            limit
        };
        let first = search.start.map_or(search.within * search.within, &mut visit);
        self.hierarchy.near(at, first, visit);
        best.map(|(face, weights)| self.hit(face, weights, limit.sqrt()))
    }

    /// Where a ray along a unit vector first meets one of the faces, from either side.
    pub fn cast(&self, from: Point, direction: Point, search: Search) -> Option<Hit> {
        if !from.iter().chain(&direction).all(|x| x.is_finite()) {
            return None;
        }
        let (mut limit, mut best) = (search.within, None);
        self.hierarchy.along(from, direction, limit, |face| {
            // Cramer's rule for from + t direction = a + v (b - a) + w (c - a).
            let [a, b, c] = self.triangles.corners(face);
            let (ab, ac, offset) = (minus(b, a), minus(c, a), minus(from, a));
            let (normal, moment) = (cross(ab, ac), cross(direction, offset));
            let factor = 1.0 / dot(normal, direction);
            let (v, w) = (dot(moment, ac) * factor, -dot(moment, ab) * factor);
            let (weights, t) = ([1.0 - v - w, v, w], -dot(offset, normal) * factor);
            let inside = weights.iter().all(|&weight| weight >= -SEAM);
            if inside && (0.0..=limit).contains(&t) && search.admits(normal, dot(normal, normal)) {
                (limit, best) = (t, Some((face, weights)));
            }
            limit
        });
        best.map(|(face, weights)| self.hit(face, weights, limit))
    }
}

/// The squared distance and the weights of a triangle's closest point, if it is within `limit`.
#[inline(always)]
fn foot(corners: [Point; 3], at: Point, limit: f64, search: &Search) -> Option<(f64, [f64; 3])> {
    let [a, b, c] = corners;
    let (ab, ac, offset) = (minus(b, a), minus(c, a), minus(at, a));
    let normal = cross(ab, ac);
    let (square, height) = (dot(normal, normal), dot(offset, normal));
    if height * height > limit * square || !search.admits(normal, square) {
        return None;
    }
    let moment = scaled(cross(normal, offset), 1.0 / square);
    let (v, w) = (dot(moment, ac), -dot(moment, ab));
    let projected = [1.0 - v - w, v, w];
    if projected.iter().all(|&weight| weight >= 0.0) {
        // A sliver's normal is mostly rounding, so the distance is that of the point itself.
        let square = squared_distance(offset, plus(scaled(ab, v), w, ac));
        return (square <= limit).then_some((square, projected));
    }
    // The closest point lies on an edge that is opposite a negative weight.
    let (mut limit, mut best) = (limit, None);
    for (opposite, from, to) in [(0, 1, 2), (1, 2, 0), (2, 0, 1)] {
        if projected[opposite] < 0.0 {
            let share = share_of_segment(at, corners[from], corners[to]);
            let along = scaled(minus(corners[to], corners[from]), share);
            let square = squared_distance(minus(at, corners[from]), along);
            if square <= limit {
                let mut weights = [0.0; 3];
                (weights[from], weights[to]) = (1.0 - share, share);
                (limit, best) = (square, Some((square, weights)));
            }
        }
    }
    best
}
