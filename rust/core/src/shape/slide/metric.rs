//! The quadratic form that sliding minimises, and its restriction to the directions of sliding.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{LltError, cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{Mat, MatMut, Par};
use ndarray::{Array2, ArrayView2};
use pulp::{Arch, Simd, WithSimd};

use super::Criterion;
use super::incomplete::{Incomplete, Pattern};
use crate::Result;
use crate::geometry::point::{IDENTITY, Point, cross, dot, perpendicular, plus, points, unit};
use crate::linalg::add_product;
use crate::runtime::Control;
use crate::shape::spline::{Bending, too_close};

/// The weight of Procrustes distance beside bending energy `B`, in units of `1 / tr B⁺`.
/// Affine changes cost no energy, so without it points could circle an outline freely.
const TIE_BREAK: f64 = 0.5;
/// With more directions of sliding than this, a sparse factor is quicker than the exact one.
const DENSE: usize = 300;

/// A direction at a landmark.
pub(super) type Direction = (usize, Point);

/// `Σ amountᵢ directionᵢ`, at each of `count` landmarks.
pub(super) fn spread(directions: &[Direction], amounts: &[f64], count: usize) -> Vec<Point> {
    let mut field = vec![[0.0; 3]; count];
    for (&(j, direction), &amount) in directions.iter().zip(amounts) {
        field[j] = plus(field[j], amount, direction);
    }
    field
}

/// The component of `field` along each direction.
pub(super) fn gather(directions: &[Direction], field: &[Point]) -> Vec<f64> {
    directions.iter().map(|&(j, direction)| dot(direction, field[j])).collect()
}

/// The unit directions in which landmarks cannot move, given the one or two in which they can.
/// The two tangents of a surface point are consecutive.
pub(super) fn normals(tangents: &[Direction], count: usize, dimensions: usize) -> Vec<Direction> {
    let (mut normals, mut fixed) = (Vec::new(), vec![true; count]);
    for own in tangents.chunk_by(|a, b| a.0 == b.0) {
        let (j, first) = (own[0].0, unit(own[0].1).unwrap_or(IDENTITY[0]));
        fixed[j] = false;
        let mut add = |normal| normals.push((j, unit(normal).unwrap_or(IDENTITY[2])));
        match own.get(1) {
            Some(&(_, second)) => add(cross(first, second)),
            None if dimensions == 2 => add(cross(first, IDENTITY[2])),
            None => {
                [perpendicular(first), cross(first, perpendicular(first))].into_iter().for_each(add)
            }
        }
    }
    for j in (0..count).filter(|&j| fixed[j]) {
        normals.extend(IDENTITY[..dimensions].iter().map(|&axis| (j, axis)));
    }
    normals
}

/// A symmetric `matrix` times each coordinate of `field`. Memory bounds the speed, so each entry of
/// one triangle is read once and used twice.
pub(super) fn apply(matrix: &Array2<f64>, field: &[Point]) -> Vec<Point> {
    struct Product<'a>(&'a [f64], &'a [Point]);
    impl WithSimd for Product<'_> {
        type Output = Vec<Point>;

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) -> Vec<Point> {
            let Product(matrix, field) = self;
            let axes = [0, 1, 2].map(|a| field.iter().map(|x| x[a]).collect::<Vec<f64>>());
            let mut out = [0, 1, 2].map(|_| vec![0.0; field.len()]);
            for (i, row) in matrix.chunks_exact(field.len()).enumerate() {
                let (wide, rest) = S::as_simd_f64s(&row[..i]);
                let ([x, y, z], [u, v, w]) = (&axes, &mut out);
                let [x, y, z] = [x, y, z].map(|x| &S::as_simd_f64s(x).0[..wide.len()]);
                let [u, v, w] = [u, v, w].map(|x| &mut S::as_mut_simd_f64s(x).0[..wide.len()]);
                let [a, b, c] = field[i];
                let own = [simd.splat_f64s(a), simd.splat_f64s(b), simd.splat_f64s(c)];
                // The three sums do not wait for each other.
                let mut sums = [simd.splat_f64s(0.0); 3];
                for (k, &entry) in wide.iter().enumerate() {
                    sums[0] = simd.mul_add_f64s(entry, x[k], sums[0]);
                    sums[1] = simd.mul_add_f64s(entry, y[k], sums[1]);
                    sums[2] = simd.mul_add_f64s(entry, z[k], sums[2]);
                    u[k] = simd.mul_add_f64s(entry, own[0], u[k]);
                    v[k] = simd.mul_add_f64s(entry, own[1], v[k]);
                    w[k] = simd.mul_add_f64s(entry, own[2], w[k]);
                }
                for a in 0..3 {
                    let mut sum = simd.reduce_sum_f64s(sums[a]) + row[i] * field[i][a];
                    for (j, entry) in (i - rest.len()..).zip(rest) {
                        sum += entry * field[j][a];
                        out[a][j] += entry * field[i][a];
                    }
                    out[a][i] = sum;
                }
            }
            (0..field.len()).map(|j| [out[0][j], out[1][j], out[2][j]]).collect()
        }
    }
    Arch::new().dispatch(Product(matrix.as_slice().unwrap_or_default(), field))
}

/// The Cholesky factor of `Dᵀ(matrix ⊗ I)D`, for some directions `D`.
pub(super) struct Restricted(Mat<f64>);

impl Restricted {
    pub fn new(matrix: &Array2<f64>, directions: &[Direction]) -> Result<Self> {
        let size = directions.len();
        let mut lower = Mat::zeros(size, size);
        for (column, &(i, a)) in directions.iter().enumerate() {
            let row = matrix.row(i).to_slice().unwrap_or_default();
            let entries = lower.col_as_slice_mut(column)[column..].iter_mut();
            entries.zip(&directions[column..]).for_each(|(x, &(j, b))| *x = row[j] * dot(a, b));
        }
        let scratch = cholesky_in_place_scratch::<f64>(size, Par::Seq, Default::default());
        let mut buffer = MemBuffer::new(scratch);
        let stack = MemStack::new(&mut buffer);
        match cholesky_in_place(
            lower.as_mut(),
            Default::default(),
            Par::Seq,
            stack,
            Default::default(),
        ) {
            Ok(_) => Ok(Self(lower)),
            Err(LltError::NonPositivePivot { index }) => Err(too_close(directions[index].0)),
        }
    }

    /// `L⁻¹ columns`, in place.
    pub fn forward(&self, columns: MatMut<'_, f64>) {
        solve_lower_triangular_in_place(self.0.as_ref(), columns, Par::Seq);
    }

    /// `L⁻ᵀ values`.
    pub fn backward(&self, mut values: Vec<f64>) -> Vec<f64> {
        let column = faer::ColMut::from_slice_mut(&mut values).as_mat_mut();
        solve_upper_triangular_in_place(self.0.transpose(), column, Par::Seq);
        values
    }

    fn solve(&self, mut values: Vec<f64>) -> Vec<f64> {
        self.forward(faer::ColMut::from_slice_mut(&mut values).as_mat_mut());
        self.backward(values)
    }
}

/// The matrix `W` of the objective `tr(EᵀWE)`, for a difference `E` from the reference.
pub(super) struct Metric {
    /// `None` is the identity.
    weights: Option<Array2<f64>>,
    pattern: Option<Pattern>,
    /// The weight of squared Procrustes distance within `W`.
    pub floor: f64,
}

impl Metric {
    /// `free` counts each landmark's directions of sliding.
    pub fn new(
        reference: ArrayView2<'_, f64>,
        criterion: Criterion,
        free: &[usize],
        control: &Control,
    ) -> Result<Self> {
        let identity = Self { weights: None, pattern: None, floor: 1.0 };
        if criterion == Criterion::Procrustes {
            return Ok(identity);
        }
        let mut bending = Bending::new(reference)?;
        if bending.affine.is_square() {
            return Ok(identity);
        }
        let floor = TIE_BREAK / (bending.compliance.diag().sum() - bending.affine.ncols() as f64);
        let mut weights = bending.energy(control)?;
        weights.diag_mut().mapv_inplace(|x| x + floor);
        let pattern = (free.iter().sum::<usize>() > DENSE).then(|| {
            // `B⁺ + QQᵀ/ε` is within a factor of 1.5 of `W⁻¹`, and needs no second inversion.
            let Bending { affine, compliance } = &mut bending;
            add_product(compliance.view_mut(), 1.0 / floor - 1.0, affine.view(), affine.t());
            let slides: Vec<bool> = free.iter().map(|&count| count > 0).collect();
            Pattern::new(&points(reference), &slides, compliance, control)
        });
        Ok(Self { pattern: pattern.transpose()?, weights: Some(weights), floor })
    }

    pub fn times(&self, field: &[Point]) -> Vec<Point> {
        self.weights.as_ref().map_or_else(|| field.to_vec(), |weights| apply(weights, field))
    }

    /// The cost of moving one landmark alone.
    pub fn stiffness(&self, landmark: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights[[landmark, landmark]])
    }

    /// The inverse of `Uᵀ(W ⊗ I)U` for the tangents `U`, or nearly that.
    pub fn solver(&self, tangents: &[Direction]) -> Result<Solver<'_>> {
        Ok(match (&self.weights, &self.pattern) {
            (_, Some(pattern)) => Solver::Sparse(pattern.factorise(tangents)),
            (Some(weights), None) => Solver::Dense(Restricted::new(weights, tangents)?),
            (None, None) => Solver::Identity,
        })
    }
}

pub(super) enum Solver<'a> {
    Identity,
    Dense(Restricted),
    Sparse(Incomplete<'a>),
}

impl Solver<'_> {
    pub fn solve(&self, forces: &[f64]) -> Vec<f64> {
        match self {
            Self::Identity => forces.to_vec(),
            Self::Dense(factor) => factor.solve(forces.to_vec()),
            Self::Sparse(factor) => factor.solve(forces),
        }
    }
}
