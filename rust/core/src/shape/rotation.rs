//! Least-squares rotations. Points are rows, so a rotation multiplies from the right.

use std::array::from_fn;

use ndarray::{Array2, ArrayView2, Axis};

use crate::Result;
use crate::geometry::point::{
    IDENTITY, Point, Turn, centroid, cross, cross_products, dot, minus, perpendicular, plus,
    turned, unit,
};
use crate::linalg::{as_faer, matmul, sum_of_squares, svd};

pub(super) fn compose(a: &Turn, b: &Turn) -> Turn {
    from_fn(|i| from_fn(|j| (0..3).map(|l| a[i][l] * b[l][j]).sum()))
}

/// The singular vectors of a 3 × 3 matrix as two right-handed frames, by one-sided Jacobi turns.
pub(super) fn singular_frames(matrix: &Turn) -> (Turn, Turn) {
    let (mut rows, mut left) = (*matrix, IDENTITY);
    for _ in 0..30 {
        let mut turned = false;
        for (i, j) in [(0, 1), (0, 2), (1, 2)] {
            let (a, b, c) = (dot(rows[i], rows[i]), dot(rows[j], rows[j]), dot(rows[i], rows[j]));
            if c * c > 1e-30 * a * b && c * c > 1e-60 * (a + b) * (a + b) {
                let gap = b - a;
                let tangent = 2.0 * c / (gap + (gap * gap + 4.0 * c * c).sqrt().copysign(gap));
                let cos = 1.0 / (1.0 + tangent * tangent).sqrt();
                for frame in [&mut rows, &mut left] {
                    let (x, y) = (frame[i], frame[j]);
                    frame[i] = from_fn(|l| cos * (x[l] - tangent * y[l]));
                    frame[j] = from_fn(|l| cos * (y[l] + tangent * x[l]));
                }
                turned = true;
            }
        }
        if !turned {
            break;
        }
    }
    let squares = rows.map(|row| dot(row, row));
    let mut order = [0, 1, 2];
    order.sort_by(|&i, &j| squares[j].total_cmp(&squares[i]));
    let [i, j, _] = order;
    let first = unit(rows[i]).unwrap_or(left[i]);
    let second = unit(rows[j]).filter(|_| squares[j] > 1e-28 * squares[i]);
    let second = second.unwrap_or_else(|| perpendicular(first));
    ([left[i], left[j], cross(left[i], left[j])], [first, second, cross(first, second)])
}

/// The rotation `R` that maximises `tr(Rᵀ products)`, which for `products = AᵀB` takes A nearest B.
pub(super) fn best_turn(products: &Turn, dimensions: usize) -> Turn {
    if dimensions == 2 {
        let along = [products[0][0] + products[1][1], products[0][1] - products[1][0], 0.0];
        let [cos, sin, _] = unit(along).unwrap_or(IDENTITY[0]);
        return [[cos, sin, 0.0], [-sin, cos, 0.0], IDENTITY[2]];
    }
    let (left, right) = singular_frames(products);
    from_fn(|i| from_fn(|j| (0..3).map(|l| left[l][i] * right[l][j]).sum()))
}

/// As [`best_turn`], among the rotations combined with a reflection.
pub(super) fn best_reflection(products: &Turn, dimensions: usize) -> Turn {
    let mirror = |[x, y, z]: Turn| [x.map(|x| -x), y, z];
    mirror(best_turn(&mirror(*products), dimensions))
}

/// The translation, rotation and scaling that take some points nearest others.
pub(super) struct Similarity {
    from: Point,
    to: Point,
    turn: Turn,
    /// The ratio of the centroid sizes.
    scale: f64,
}

impl Similarity {
    pub fn fit(moving: &[Point], target: &[Point], dimensions: usize) -> Self {
        Self::fit_by(moving, target, |products| best_turn(products, dimensions))
    }

    pub fn fit_by(moving: &[Point], target: &[Point], best: impl Fn(&Turn) -> Turn) -> Self {
        let (from, to) = (centroid(moving), centroid(target));
        let centred = |points: &[Point], centre| points.iter().map(|&x| minus(x, centre)).collect();
        let (a, b): (Vec<Point>, Vec<Point>) = (centred(moving, from), centred(target, to));
        let squares = |points: &[Point]| points.iter().map(|&x| dot(x, x)).sum::<f64>();
        Self {
            from,
            to,
            turn: best(&cross_products(&a, &b)),
            scale: (squares(&b) / squares(&a)).sqrt(),
        }
    }

    pub fn apply(&self, at: Point) -> Point {
        plus(self.to, self.scale, turned(minus(at, self.from), &self.turn))
    }
}

/// `tr(turnᵀ products)`: the inner product of the turned configuration with its target.
pub(super) fn agreement(turn: &Turn, products: &Turn) -> f64 {
    (0..3).map(|i| dot(turn[i], products[i])).sum()
}

/// The orthogonal matrix `R` that takes `moving R` nearest `target`, in any number of dimensions.
///
/// Both are centred, with one point a row. `R` is a rotation unless `may_reflect`.
///
/// # Errors
/// The values are not finite.
pub fn fit_rotation(
    moving: ArrayView2<'_, f64>,
    target: ArrayView2<'_, f64>,
    may_reflect: bool,
) -> Result<Array2<f64>> {
    let mut parts = svd(matmul(moving.t(), target).view())?;
    let turn = matmul(parts.left.view(), parts.right.t());
    if may_reflect || as_faer(turn.view()).determinant() > 0.0 {
        return Ok(turn);
    }
    parts.left.column_mut(turn.ncols() - 1).mapv_inplace(|x| -x);
    Ok(matmul(parts.left.view(), parts.right.t()))
}

/// A configuration centred and at unit size, and its centroid size. One of no size is only centred.
pub fn standardize(points: ArrayView2<'_, f64>) -> (Array2<f64>, f64) {
    let mut centred = points.as_standard_layout().into_owned();
    // The second round removes what rounding left of a distant centroid.
    for _ in 0..2 {
        centred -= &(centred.sum_axis(Axis(0)) / points.nrows() as f64);
    }
    let size = sum_of_squares(centred.view()).sqrt();
    (if size > 0.0 { centred / size } else { centred }, size)
}

/// A configuration centred, at unit size, and turned onto the centred `frame`.
pub(super) fn in_frame(
    points: ArrayView2<'_, f64>,
    frame: ArrayView2<'_, f64>,
) -> Result<Array2<f64>> {
    let shape = standardize(points).0;
    Ok(matmul(shape.view(), fit_rotation(shape.view(), frame, false)?.view()))
}

/// `I + first G + second G²`, where `x G` is `axis × x`. Every rotation has this form.
pub(super) fn about_axis(axis: Point, first: f64, second: f64) -> Turn {
    IDENTITY.map(|x| plus(plus(x, first, cross(axis, x)), second, cross(axis, cross(axis, x))))
}

#[cfg(test)]
mod tests {
    use ndarray::Array;

    use super::*;

    #[test]
    fn the_small_fit_agrees_with_the_general_one() {
        for trial in 0..200 {
            let k = 2 + trial % 2;
            let draw = |(i, j): (usize, usize)| ((trial * 9 + i * 3 + j) as f64).powi(2).sin();
            let products = Array::from_shape_fn((k, k), draw);
            let general = fit_rotation(Array2::eye(k).view(), products.view(), false).unwrap();
            let padded = from_fn(|i| from_fn(|j| products.get((i, j)).copied().unwrap_or(0.0)));
            let small = best_turn(&padded, k);
            assert!(general.indexed_iter().all(|((i, j), x)| (x - small[i][j]).abs() < 1e-10));
        }
    }
}
