//! Single points, and searches among the points of one configuration.

use std::array::from_fn;

use ndarray::{Array2, ArrayView1, ArrayView2};

/// Landmarks this close, in a configuration of unit size, count as one.
pub const COINCIDENT: f64 = 1e-9;

/// A point or a direction. In two dimensions the last coordinate is zero.
pub type Point = [f64; 3];
/// In two dimensions only the upper left block counts.
pub type Turn = [Point; 3];

pub const IDENTITY: Turn = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];

#[inline(always)]
pub fn dot(a: Point, b: Point) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

#[inline(always)]
pub fn cross(a: Point, b: Point) -> Point {
    [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
}

#[inline(always)]
pub fn scaled(a: Point, factor: f64) -> Point {
    [a[0] * factor, a[1] * factor, a[2] * factor]
}

#[inline]
pub fn unit(a: Point) -> Option<Point> {
    let length = dot(a, a).sqrt();
    (length > 0.0).then(|| scaled(a, 1.0 / length))
}

/// Some unit vector at a right angle to the unit vector `a`.
pub fn perpendicular(a: Point) -> Point {
    let other = cross(a, IDENTITY[usize::from(a[0].abs() > 0.6)]);
    scaled(other, 1.0 / dot(other, other).sqrt())
}

#[inline]
pub fn point(row: ArrayView1<'_, f64>) -> Point {
    from_fn(|a| row.get(a).copied().unwrap_or(0.0))
}

pub fn points(shape: ArrayView2<'_, f64>) -> Vec<Point> {
    shape.outer_iter().map(point).collect()
}

#[inline(always)]
pub fn minus(a: Point, b: Point) -> Point {
    [a[0] - b[0], a[1] - b[1], a[2] - b[2]]
}

#[inline(always)]
pub fn squared_distance(a: Point, b: Point) -> f64 {
    dot(minus(a, b), minus(a, b))
}

/// `a + factor b`.
#[inline(always)]
pub fn plus(a: Point, factor: f64, b: Point) -> Point {
    [a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]]
}

pub fn distance(a: Point, b: Point) -> f64 {
    squared_distance(a, b).sqrt()
}

pub fn centroid(points: &[Point]) -> Point {
    points.iter().fold([0.0; 3], |sum, &x| plus(sum, 1.0 / points.len() as f64, x))
}

/// The row `a` times `turn`.
pub fn turned(a: Point, turn: &Turn) -> Point {
    plus(plus(scaled(turn[0], a[0]), a[1], turn[1]), a[2], turn[2])
}

/// `aᵀb`, with one point a row.
pub fn cross_products(a: &[Point], b: &[Point]) -> Turn {
    a.iter().zip(b).fold([[0.0; 3]; 3], |sum, (a, &b)| from_fn(|i| plus(sum[i], a[i], b)))
}

/// The inverse of the transpose. It is not finite if the matrix is singular.
pub fn inverse_transpose(&[a, b, c]: &Turn) -> Turn {
    let factor = 1.0 / dot(a, cross(b, c));
    [cross(b, c), cross(c, a), cross(a, b)].map(|row| scaled(row, factor))
}

pub fn as_matrix(points: &[Point], dimensions: usize) -> Array2<f64> {
    Array2::from_shape_fn((points.len(), dimensions), |(j, a)| points[j][a])
}

/// How far from `from` towards `to`, between 0 and 1, the segment comes nearest `at`.
#[inline(always)]
pub fn share_of_segment(at: Point, from: Point, to: Point) -> f64 {
    let along = minus(to, from);
    let square = dot(along, along);
    if square > 0.0 { (dot(minus(at, from), along) / square).clamp(0.0, 1.0) } else { 0.0 }
}

/// The pairs of landmarks at one place, in a configuration of unit size.
pub fn coincident_pairs(points: &[Point]) -> impl Iterator<Item = (usize, usize)> {
    // Along a skew direction, few landmarks share a value even on a regular grid.
    let keys = points.iter().map(|&x| dot(x, [0.7313, 0.5477, 0.4059]));
    let mut order: Vec<(f64, usize)> = keys.zip(0..).collect();
    order.sort_by(|a, b| a.0.total_cmp(&b.0));
    (0..points.len()).filter_map(move |at| {
        let (key, i) = order[at];
        let mut near = order[at + 1..].iter().take_while(|other| other.0 - key <= COINCIDENT);
        let twin = near.find(|other| distance(points[i], points[other.1]) <= COINCIDENT);
        twin.map(|&(_, j)| (i.min(j), i.max(j)))
    })
}

/// Finds the landmarks nearest a landmark, by sweeping along the longest coordinate axis.
pub struct Neighbours {
    sorted: Vec<(Point, usize)>,
    rank: Vec<usize>,
    axis: usize,
}

impl Neighbours {
    pub fn new(points: &[Point]) -> Self {
        let axis = longest_axis(&bounds(points.iter().copied()));
        let mut sorted: Vec<(Point, usize)> = points.iter().copied().zip(0..).collect();
        sorted.sort_by(|a, b| a.0[axis].total_cmp(&b.0[axis]));
        let mut rank = vec![0; points.len()];
        sorted.iter().enumerate().for_each(|(at, &(_, landmark))| rank[landmark] = at);
        Self { sorted, rank, axis }
    }

    /// The `count` landmarks nearest this one, from itself outwards.
    pub fn nearest(&self, landmark: usize, count: usize) -> Vec<usize> {
        let (below, above) = self.sorted.split_at(self.rank[landmark]);
        let centre = above[0].0;
        let mut found: Vec<(f64, usize)> = Vec::with_capacity(count + 1);
        let mut limit = f64::INFINITY;
        let mut visit = |&(at, other): &(Point, usize)| {
            let square = squared_distance(at, centre);
            if square < limit {
                found.insert(found.partition_point(|x| x.0 <= square), (square, other));
                found.truncate(count);
                limit = found.get(count - 1).map_or(limit, |last| last.0);
            }
            (at[self.axis] - centre[self.axis]).powi(2) < limit
        };
        let (mut above, mut below) = (above.iter(), below.iter().rev());
        let (mut up, mut down) = (true, true);
        while up || down {
            up = up && above.next().is_some_and(&mut visit);
            down = down && below.next().is_some_and(&mut visit);
        }
        found.into_iter().map(|(_, other)| other).collect()
    }
}

/// The lowest and the highest corner of the box around some points.
pub fn bounds(points: impl Iterator<Item = Point>) -> [Point; 2] {
    points.fold([[f64::INFINITY; 3], [f64::NEG_INFINITY; 3]], |[low, high], x| {
        [from_fn(|a| low[a].min(x[a])), from_fn(|a| high[a].max(x[a]))]
    })
}

pub fn longest_axis(&[low, high]: &[Point; 2]) -> usize {
    let extent = minus(high, low);
    (0..3).max_by(|&a, &b| extent[a].total_cmp(&extent[b])).unwrap_or(0)
}
