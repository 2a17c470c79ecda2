//! The nearest point of a triangle mesh.

use std::array::from_fn;

use ndarray::ArrayView2;

use crate::shape::point::{
    Point, bounds, cross, dot, longest_axis, minus, plus, point, share_of_segment,
    squared_distance, unit,
};

const LEAF: usize = 8;

#[derive(Debug, Clone, Copy)]
pub struct TriangleMesh<'a> {
    /// One point a row.
    pub vertices: ArrayView2<'a, f64>,
    /// Three rows of `vertices` a row.
    pub faces: ArrayView2<'a, i64>,
}

type Triangle = [Point; 3];

/// Triangles in a balanced tree of boxes. Node `i` has the children `2i + 1` and `2i + 2`.
pub(super) struct Surface {
    triangles: Vec<Triangle>,
    boxes: Vec<[Point; 2]>,
}

#[derive(Clone, Copy)]
pub(super) struct Foot {
    pub point: Point,
    pub normal: Point,
    pub squared_distance: f64,
}

fn normal([a, b, c]: Triangle) -> Option<Point> {
    unit(cross(minus(b, a), minus(c, a)))
}

fn foot(triangle: Triangle, at: Point) -> Foot {
    let normal = normal(triangle).unwrap_or_default();
    let edges = [0, 1, 2].map(|i| (triangle[i], triangle[(i + 1) % 3]));
    let foot = |point| Foot { point, normal, squared_distance: squared_distance(point, at) };
    if edges.iter().all(|&(a, b)| dot(cross(minus(b, a), minus(at, a)), normal) >= 0.0) {
        return foot(plus(at, -dot(minus(at, triangle[0]), normal), normal));
    }
    let [a, b, c] = edges.map(|(a, b)| foot(plus(a, share_of_segment(at, a, b), minus(b, a))));
    [b, c].into_iter().fold(a, |a, b| if b.squared_distance < a.squared_distance { b } else { a })
}

impl Surface {
    /// `local` takes each vertex to the frame of the queries.
    pub fn new(mesh: TriangleMesh<'_>, local: impl Fn(Point) -> Point) -> Result<Self, String> {
        let vertex = |index: i64| {
            let row = usize::try_from(index).ok().filter(|&row| row < mesh.vertices.nrows());
            let found = row.map(|row| local(point(mesh.vertices.row(row))));
            found.filter(|x| x.iter().all(|x| x.is_finite())).ok_or_else(|| {
                format!("vertex {index} of its mesh is absent or not finite; repair the mesh")
            })
        };
        let mut triangles = Vec::with_capacity(mesh.faces.nrows());
        for face in mesh.faces.outer_iter().filter(|face| face.len() == 3) {
            let triangle = [vertex(face[0])?, vertex(face[1])?, vertex(face[2])?];
            triangles.extend(normal(triangle).map(|_| triangle));
        }
        if triangles.is_empty() {
            return Err("its mesh has no triangles; give a surface, not a cloud of points".into());
        }
        let mut boxes = vec![[[0.0; 3]; 2]; 2 * triangles.len().div_ceil(LEAF).next_power_of_two()];
        Self::arrange(&mut triangles, &mut boxes, 0);
        Ok(Self { triangles, boxes })
    }

    fn arrange(triangles: &mut [Triangle], boxes: &mut [[Point; 2]], node: usize) {
        boxes[node] = bounds(triangles.as_flattened().iter().copied());
        if triangles.len() > LEAF {
            let (axis, half) = (longest_axis(&boxes[node]), triangles.len() / 2);
            triangles.select_nth_unstable_by(half, |a, b| a[0][axis].total_cmp(&b[0][axis]));
            let (low, high) = triangles.split_at_mut(half);
            Self::arrange(low, boxes, 2 * node + 1);
            Self::arrange(high, boxes, 2 * node + 2);
        }
    }

    pub fn nearest(&self, at: Point) -> Foot {
        let mut best = foot(self.triangles[0], at);
        self.search(at, &self.triangles, 0, &mut best);
        best
    }

    fn search(&self, at: Point, triangles: &[Triangle], node: usize, best: &mut Foot) {
        if triangles.len() <= LEAF {
            for found in triangles.iter().map(|&triangle| foot(triangle, at)) {
                if found.squared_distance < best.squared_distance {
                    *best = found;
                }
            }
            return;
        }
        let (low, high) = triangles.split_at(triangles.len() / 2);
        let mut halves = [(low, 2 * node + 1), (high, 2 * node + 2)].map(|(half, child)| {
            let [low, high] = self.boxes[child];
            (squared_distance(at, from_fn(|a| at[a].max(low[a]).min(high[a]))), half, child)
        });
        halves.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (gap, half, child) in halves {
            if gap < best.squared_distance {
                self.search(at, half, child, best);
            }
        }
    }
}
