//! Changes of position, orientation and size.

use std::array::from_fn;

use ndarray::Array2;

use crate::Result;
use crate::geometry::Oriented;
use crate::geometry::point::{
    IDENTITY, Point, Turn, as_matrix, centroid, cross, dot, minus, plus, point, scaled, turned,
};
use crate::linalg::symmetric_eigen;
use crate::shape::fit_rotation;

/// `x ↦ scale x turn + shift`, for rows `x`. The turn may include a reflection.
#[derive(Debug, Clone, Copy)]
pub(super) struct Similarity {
    pub turn: Turn,
    pub scale: f64,
    pub shift: Point,
}

fn transposed(turn: &Turn) -> Turn {
    from_fn(|i| from_fn(|j| turn[j][i]))
}

impl Similarity {
    pub fn turning(turn: Turn) -> Self {
        Self { turn, scale: 1.0, shift: [0.0; 3] }
    }

    /// The one that takes `from` to `to`.
    fn through(from: Point, to: Point, turn: Turn, scale: f64) -> Self {
        Self { turn, scale, shift: plus(to, -scale, turned(from, &turn)) }
    }

    /// To the principal axes of weighted points, where their root mean square radius is a quarter.
    /// The box around a skull then has a diagonal near 1.
    pub fn principal(points: impl Iterator<Item = (Point, f64)> + Clone) -> Result<Self> {
        let (total, sum) = (points.clone())
            .fold((0.0, [0.0; 3]), |(total, sum), (x, w)| (total + w, plus(sum, w, x)));
        let centre = scaled(sum, 1.0 / total);
        let centred = points.map(move |(x, weight)| (minus(x, centre), weight / total));
        let moments = (centred.clone())
            .fold([[0.0; 3]; 3], |sum: Turn, (x, w)| from_fn(|a| plus(sum[a], w * x[a], x)));
        let variance = (moments[0][0] + moments[1][1] + moments[2][2]).max(f64::MIN_POSITIVE);
        let shares = Array2::from_shape_fn((3, 3), |(a, b)| moments[a][b] / variance);
        let eigen = symmetric_eigen(shares.view())?;
        let mut axes = [0, 1, 2].map(|a| point(eigen.vectors.column(a)));
        // Skewness points the axes, so that the frame turns with the points.
        let scale = 0.25 / variance.sqrt();
        let skew = axes.map(|axis| -> f64 {
            centred.clone().map(|(x, weight)| weight * (scale * dot(x, axis)).powi(3)).sum()
        });
        axes = from_fn(|a| scaled(axes[a], skew[a].signum()));
        let least = (0..3).min_by(|&a, &b| skew[a].abs().total_cmp(&skew[b].abs())).unwrap_or(2);
        axes[least] = cross(axes[(least + 1) % 3], axes[(least + 2) % 3]);
        Ok(Self::through(centre, [0.0; 3], transposed(&axes), scale))
    }

    /// The rotation that takes some points nearest others, at the ratio of their centroid sizes.
    pub fn fit(moving: &[Point], target: &[Point]) -> Result<Self> {
        let (from, to) = (centroid(moving), centroid(target));
        let centred = |points: &[Point], centre| {
            as_matrix(&points.iter().map(|&x| minus(x, centre)).collect::<Vec<_>>(), 3)
        };
        let (a, b) = (centred(moving, from), centred(target, to));
        let turn = fit_rotation(a.view(), b.view(), false)?;
        let scale = ((&b * &b).sum() / (&a * &a).sum()).sqrt();
        Ok(Self::through(from, to, from_fn(|i| point(turn.row(i))), scale))
    }

    /// A turn about `axis` by about its length (Cayley's), growth by `e^growth`, and a shift.
    pub fn step(axis: Point, growth: f64, shift: Point) -> Self {
        let half = scaled(axis, 0.5);
        let factor = 2.0 / (1.0 + dot(half, half));
        let row = |x| plus(x, factor, plus(cross(half, x), 1.0, cross(half, cross(half, x))));
        Self { turn: IDENTITY.map(row), scale: growth.exp(), shift }
    }

    #[inline(always)]
    pub fn apply(&self, at: Point) -> Point {
        plus(self.shift, self.scale, turned(at, &self.turn))
    }

    #[inline(always)]
    pub fn carry(&self, point: &Oriented) -> Oriented {
        Oriented { at: self.apply(point.at), normal: turned(point.normal, &self.turn) }
    }

    pub fn then(&self, next: &Self) -> Self {
        let turn = self.turn.map(|row| turned(row, &next.turn));
        Self { turn, scale: self.scale * next.scale, shift: next.apply(self.shift) }
    }

    pub fn inverse(&self) -> Self {
        Self::through(self.shift, [0.0; 3], transposed(&self.turn), 1.0 / self.scale)
    }

    pub fn is_mirrored(&self) -> bool {
        dot(self.turn[0], cross(self.turn[1], self.turn[2])) < 0.0
    }

    /// Whether the two turn within 25° of each other, and put the origin at about the same place.
    pub fn resembles(&self, other: &Self) -> bool {
        let trace: f64 = (0..3).map(|a| dot(self.turn[a], other.turn[a])).sum();
        let gap = minus(self.shift, other.shift);
        trace > 2.8 && dot(gap, gap).sqrt() < 0.1 * self.scale
    }
}
