//! A mesh's vertices and faces, and what follows from them without a search.

use ndarray::ArrayView2;

use super::point::{Point, cross, dot, minus, plus, points, scaled, unit};
use crate::{Error, Result};

/// A mesh as its caller holds it.
#[derive(Debug, Clone, Copy)]
pub struct TriangleMesh<'a> {
    /// One point a row.
    pub vertices: ArrayView2<'a, f64>,
    /// Three rows of `vertices` a row.
    pub faces: ArrayView2<'a, i64>,
}

/// A checked copy of a mesh. Seen from outside, each face's corners run anticlockwise.
#[derive(Debug, Clone, Default)]
pub struct Triangles {
    pub vertices: Vec<Point>,
    pub faces: Vec<[u32; 3]>,
}

impl Triangles {
    /// # Errors
    /// A vertex is not finite, or a face names one that is absent.
    pub fn new(mesh: TriangleMesh<'_>) -> Result<Self> {
        let refuse = |problem: &str| Err(Error::Input(format!("the mesh {problem}; repair it")));
        if mesh.vertices.ncols() != 3 || mesh.faces.ncols() != 3 {
            return refuse("does not consist of triangles in three dimensions");
        }
        if mesh.vertices.nrows().max(mesh.faces.nrows()) > u32::MAX as usize {
            return refuse("has more than four billion vertices or faces");
        }
        let vertices = match mesh.vertices.as_slice() {
            Some(flat) => flat.as_chunks().0.to_vec(),
            None => points(mesh.vertices),
        };
        if let Some(vertex) = vertices.iter().position(|x| !x.iter().all(|x| x.is_finite())) {
            return refuse(&format!("has a vertex, {vertex}, that is not finite"));
        }
        let faces = mesh.faces.as_standard_layout();
        let corners = faces.as_slice().unwrap_or_default();
        if let Some(vertex) = corners.iter().find(|&&i| i as u64 >= vertices.len() as u64) {
            return refuse(&format!("has no vertex {vertex}"));
        }
        let faces = corners.as_chunks().0.iter().map(|face| face.map(|i| i as u32)).collect();
        Ok(Self { vertices, faces })
    }

    #[inline(always)]
    pub fn corners(&self, face: usize) -> [Point; 3] {
        let [a, b, c] = self.faces[face];
        [self.vertices[a as usize], self.vertices[b as usize], self.vertices[c as usize]]
    }

    /// A face's unit normal times its area.
    #[inline(always)]
    pub fn area_normal(&self, face: usize) -> Point {
        let [a, b, c] = self.corners(face);
        scaled(cross(minus(b, a), minus(c, a)), 0.5)
    }

    /// The unit mean of each vertex's faces' normals, weighted by area; zero where there is none.
    pub fn vertex_normals(&self) -> Vec<Point> {
        let mut sums = vec![[0.0; 3]; self.vertices.len()];
        for (face, corners) in self.faces.iter().enumerate() {
            let normal = self.area_normal(face);
            for &vertex in corners {
                sums[vertex as usize] = plus(sums[vertex as usize], 1.0, normal);
            }
        }
        sums.into_iter().map(|sum| unit(sum).unwrap_or_default()).collect()
    }

    /// The area, and its centre.
    pub fn area(&self) -> (f64, Point) {
        let (mut total, mut moment) = (0.0, [0.0; 3]);
        for face in 0..self.faces.len() {
            let normal = self.area_normal(face);
            let area = dot(normal, normal).sqrt();
            total += area;
            moment = self.corners(face).iter().fold(moment, |sum, &x| plus(sum, area / 3.0, x));
        }
        (total, if total > 0.0 { scaled(moment, 1.0 / total) } else { moment })
    }

    /// Negative if the faces look inwards. Openings count as closed by cones to the centre of area.
    pub fn signed_volume(&self) -> f64 {
        let (_, centre) = self.area();
        let cone = |face| dot(minus(self.corners(face)[0], centre), self.area_normal(face)) / 3.0;
        (0..self.faces.len()).map(cone).sum()
    }

    /// Wind each connected piece as most of its faces are, and then the whole to a positive volume.
    pub fn face_outwards(&mut self) {
        // If faces agree and leave no opening, each edge that enters a vertex also leaves it.
        let mut balances = vec![0_u32; self.vertices.len()];
        for &[a, b, c] in &self.faces {
            for (own, next, last) in [(a, b, c), (b, c, a), (c, a, b)] {
                let balance = &mut balances[own as usize];
                *balance = balance.wrapping_add(next).wrapping_sub(last);
            }
        }
        if balances.iter().any(|&balance| balance != 0) {
            self.wind_alike();
        }
        if self.signed_volume() < 0.0 {
            self.faces.iter_mut().for_each(|face| face.swap(1, 2));
        }
    }

    fn wind_alike(&mut self) {
        let edges = |[a, b, c]: [u32; 3]| [(a, b), (b, c), (c, a)];
        // Each edge, under its lower vertex: the higher vertex, and the face.
        let mut starts = vec![0; self.vertices.len() + 1];
        let all =
            || (0..).zip(&self.faces).flat_map(|(i, &face)| edges(face).map(|edge| (edge, i)));
        all().for_each(|((a, b), _)| starts[a.min(b) as usize] += 1);
        (1..starts.len()).for_each(|i| starts[i] += starts[i - 1]);
        let mut listed = vec![(0_u32, 0_u32); 3 * self.faces.len()];
        for ((a, b), face) in all() {
            starts[a.min(b) as usize] -= 1;
            listed[starts[a.min(b) as usize]] = (a.max(b), face);
        }
        starts.windows(2).for_each(|ends| listed[ends[0]..ends[1]].sort_unstable());

        let (mut reached, mut piece) = (vec![false; self.faces.len()], Vec::new());
        for seed in 0..self.faces.len() {
            if std::mem::replace(&mut reached[seed], true) {
                continue;
            }
            piece.clear();
            piece.push(seed);
            let (mut next, mut turned) = (0, 0);
            while let Some(&face) = piece.get(next) {
                for (a, b) in edges(self.faces[face]) {
                    let (low, high) = (a.min(b) as usize, a.max(b));
                    let own = &listed[starts[low]..starts[low + 1]];
                    let own = &own[own.partition_point(|edge| edge.0 < high)..];
                    // An edge of one face, or of more than two, joins nothing.
                    if own.iter().take(3).filter(|edge| edge.0 == high).count() != 2 {
                        continue;
                    }
                    let other = own[0].1 as usize + own[1].1 as usize - face;
                    if !std::mem::replace(&mut reached[other], true) {
                        if edges(self.faces[other]).contains(&(a, b)) {
                            self.faces[other].swap(1, 2);
                            turned += 1;
                        }
                        piece.push(other);
                    }
                }
                next += 1;
            }
            if 2 * turned > piece.len() {
                piece.iter().for_each(|&face| self.faces[face].swap(1, 2));
            }
        }
    }
}
