//! Radial functions of thin-plate splines and Gaussian processes: their sums and eigenvectors.

use ndarray::parallel::prelude::*;
use ndarray::{Array2, ArrayView1, ArrayView2, Axis, s};
use rand_distr::{Distribution, StandardNormal};

use crate::Result;
use crate::linalg::dot;
use crate::linalg::small::add_scaled;
use crate::linalg::{Eigen, matmul, product_into, symmetric_eigen};
use crate::resample::stream;
use crate::runtime::{Control, memory, vectorised};

const TILE: usize = 64;
/// Vectors multiplied together. A regular grid repeats eigenvalues, which one alone would miss.
const BLOCK: usize = 4;
const TOLERANCE: f64 = 1e-10;

/// A function of the distance `r`. A Gaussian process has its range as the unit of distance.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kernel {
    /// `rᵖ` for an odd power, or `rᵖ ln r` for an even one.
    ThinPlate(usize),
    /// `1 − 1.5 r + 0.5 r³` up to 1, and zero beyond.
    Spherical,
    /// `exp(−rᵖ)`, for `0 < p ≤ 2`.
    PowerExponential(f64),
    /// Matérn's correlation of smoothness `n + ½`, for `n` up to 3.
    Matern(usize),
}

/// The polynomials that multiply `exp(−r)`, from the constant up.
const MATERN: [&[f64]; 4] =
    [&[1.0], &[1.0, 1.0], &[1.0, 1.0, 1.0 / 3.0], &[1.0, 1.0, 0.4, 1.0 / 15.0]];

impl Kernel {
    /// Replace squared distances by the kernel's values.
    fn apply(self, squares: &mut [f64]) {
        let each = squares.iter_mut();
        match self {
            Self::ThinPlate(2) => each.for_each(|r| *r *= 0.5 * r.max(1e-300).ln()),
            Self::ThinPlate(p) if p % 2 == 1 => {
                each.for_each(|r| *r = r.powi(p as i32 / 2) * r.sqrt())
            }
            Self::ThinPlate(p) => {
                each.for_each(|r| *r = r.powi(p as i32 / 2) * 0.5 * r.max(1e-300).ln())
            }
            Self::Spherical => each.for_each(|r| {
                let inside = r.min(1.0);
                *r = 1.0 + inside.sqrt() * (0.5 * inside - 1.5);
            }),
            Self::PowerExponential(2.0) => each.for_each(|r| *r = (-*r).exp()),
            Self::PowerExponential(p) => each.for_each(|r| *r = (-r.powf(p / 2.0)).exp()),
            Self::Matern(n) => each.for_each(|r| {
                let d = r.sqrt();
                *r = MATERN[n].iter().rev().fold(0.0, |sum, c| sum * d + c) * (-d).exp();
            }),
        }
    }
}

/// A kernel about each knot.
#[derive(Debug, Clone, Copy)]
pub struct Radial<'a> {
    /// One a row; in one dimension, in rising order.
    pub knots: ArrayView2<'a, f64>,
    pub kernel: Kernel,
}

impl Radial<'_> {
    fn fill(&self, points: ArrayView2<'_, f64>, axes: &Array2<f64>, out: &mut [f64]) {
        for (point, out) in points.rows().into_iter().zip(out.chunks_mut(axes.ncols())) {
            out.fill(0.0);
            for (x, axis) in point.iter().zip(axes.rows()) {
                let axis = axis.to_slice().expect("row by row");
                out.iter_mut().zip(axis).for_each(|(out, knot)| *out += (x - knot) * (x - knot));
            }
            self.kernel.apply(out);
        }
    }

    /// The sums in linear time, for the kernels that allow it on a line.
    fn along_line(
        &self,
        points: ArrayView2<'_, f64>,
        weights: ArrayView2<'_, f64>,
    ) -> Option<Array2<f64>> {
        match (self.knots.ncols(), self.kernel) {
            (1, Kernel::ThinPlate(p)) => Some(self.power_sums(p, points.column(0), weights)),
            (1, Kernel::Matern(n)) => Some(self.matern_sums(MATERN[n], points.column(0), weights)),
            _ => None,
        }
    }

    /// At `u` past a knot, the sum over it and those behind is `exp(−u)` times a polynomial in `u`.
    fn matern_sums(
        &self,
        polynomial: &[f64],
        points: ArrayView1<'_, f64>,
        weights: ArrayView2<'_, f64>,
    ) -> Array2<f64> {
        let ((n, k), terms) = (weights.dim(), polynomial.len());
        let mut out = memory::zeros((points.len(), k));
        for (sign, step) in [(1.0, 1), (-1.0, -1)] {
            let knots = (&self.knots.slice(s![..;step, 0]) * sign).to_vec();
            let (mut table, mut sums) = (Vec::with_capacity(n * terms * k), vec![0.0; terms * k]);
            for (j, weights) in weights.slice(s![..;step, ..]).rows().into_iter().enumerate() {
                let gap = knots[j] - knots[j.saturating_sub(1)];
                // Horner's scheme moves the polynomial's origin to this knot.
                for i in (0..terms).flat_map(|from| (from..terms - 1).rev()) {
                    (i * k..(i + 1) * k).for_each(|at| sums[at] += gap * sums[at + k]);
                }
                let decay = (-gap).exp();
                for (sums, c) in sums.chunks_mut(k).zip(polynomial) {
                    sums.iter_mut().zip(weights).for_each(|(sum, w)| *sum = *sum * decay + c * w);
                }
                table.extend_from_slice(&sums);
            }
            for (out, x) in out.as_slice_mut().expect("row by row").chunks_mut(k).zip(&points) {
                // A point on a knot counts it on the first pass only.
                let x = sign * x;
                let behind = knots.partition_point(|&knot| knot < x || (knot == x && step == 1));
                let Some(j) = behind.checked_sub(1) else { continue };
                let mut factor = (knots[j] - x).exp();
                for sums in table[j * terms * k..][..terms * k].chunks(k) {
                    add_scaled(out, factor, sums);
                    factor *= x - knots[j];
                }
            }
        }
        out
    }

    /// On a line the sum is a polynomial between knots, whose coefficients are running sums.
    fn power_sums(
        &self,
        p: usize,
        points: ArrayView1<'_, f64>,
        weights: ArrayView2<'_, f64>,
    ) -> Array2<f64> {
        let (knots, (n, k)) = (self.knots.column(0).to_vec(), weights.dim());
        let size = (p + 1) * k;
        let mut table = vec![0.0; (n + 1) * size];
        let weights = weights.as_standard_layout();
        let rows = weights.as_slice().expect("row by row").chunks(k);
        for (j, (knot, weights)) in knots.iter().zip(rows).enumerate() {
            let (before, after) = table[j * size..].split_at_mut(size);
            // The terms of (x − knot)ᵖ, from the highest power of x.
            let mut term = 1.0;
            for (i, (before, after)) in before.chunks(k).zip(after.chunks_mut(k)).enumerate() {
                let sums = after.iter_mut().zip(before).zip(weights);
                sums.for_each(|((after, before), weight)| *after = before + term * weight);
                term *= -knot * ((p - i) as f64 / (i + 1) as f64);
            }
        }
        let total = table[n * size..].to_vec();
        for sums in table.chunks_mut(size) {
            sums.iter_mut().zip(&total).for_each(|(left, all)| *left = 2.0 * *left - all);
        }
        let mut out = memory::zeros((points.len(), k));
        let tiles = out.axis_chunks_iter_mut(Axis(0), 64 * TILE).into_par_iter();
        tiles.zip(points.axis_chunks_iter(Axis(0), 64 * TILE)).for_each(|(out, points)| {
            for (out, &x) in out.into_slice().expect("row by row").chunks_mut(k).zip(&points) {
                let sums = &table[knots.partition_point(|&knot| knot <= x) * size..][..size];
                for sums in sums.chunks(k) {
                    out.iter_mut().zip(sums).for_each(|(out, sum)| *out = *out * x + sum);
                }
            }
        });
        out
    }

    /// At each point, sums over the knots: one for each column of `weights`.
    ///
    /// # Errors
    /// Cancellation.
    pub fn sums(
        &self,
        points: ArrayView2<'_, f64>,
        weights: ArrayView2<'_, f64>,
        control: &Control,
    ) -> Result<Array2<f64>> {
        if let Some(sums) = self.along_line(points, weights) {
            return Ok(sums);
        }
        let axes = self.knots.t().as_standard_layout().into_owned();
        let mut out = memory::zeros((points.nrows(), weights.ncols()));
        let tiles = out.axis_chunks_iter_mut(Axis(0), TILE).into_par_iter();
        tiles.zip(points.axis_chunks_iter(Axis(0), TILE)).try_for_each(|(out, points)| {
            let mut values = Array2::zeros((points.nrows(), axes.ncols()));
            self.fill(points, &axes, values.as_slice_mut().expect("row by row"));
            product_into(out, values.view(), weights);
            control.check()
        })?;
        Ok(out)
    }

    fn among_knots(&self) -> Array2<f64> {
        let axes = self.knots.t().as_standard_layout().into_owned();
        let mut out = Array2::zeros((axes.ncols(), axes.ncols()));
        let tiles = out.axis_chunks_iter_mut(Axis(0), TILE).into_par_iter();
        tiles.zip(self.knots.axis_chunks_iter(Axis(0), TILE)).for_each(|(out, points)| {
            self.fill(points, &axes, out.into_slice().expect("row by row"));
        });
        out
    }

    /// The `count` eigenpairs of largest size of the matrix among the knots, by block Lanczos.
    ///
    /// # Errors
    /// Cancellation, or values that are not finite.
    pub fn leading(&self, count: usize, control: &Control) -> Result<Eigen> {
        let n = self.knots.nrows();
        if n <= 3 * count + 2 * BLOCK {
            return Ok(largest(symmetric_eigen(self.among_knots().view())?, count));
        }
        let mut matrix = None;
        let (mut basis, mut images) = (Array2::zeros((0, n)), Array2::zeros((0, n)));
        let mut random = stream(0, 0);
        let mut next =
            Array2::from_shape_simple_fn((BLOCK, n), || StandardNormal.sample(&mut random));
        let mut due = 2 * count + BLOCK;
        loop {
            control.check()?;
            let known = basis.nrows();
            for vector in next.rows().into_iter().take(n - known) {
                let mut vector = vector.to_vec();
                orthonormalise(&mut vector, basis.as_slice().expect("row by row"));
                basis.push_row(ArrayView1::from(&vector)).expect("one length");
            }
            let new = basis.slice(s![known.., ..]).reversed_axes();
            let image = self.along_line(self.knots, new).unwrap_or_else(|| {
                matmul(matrix.get_or_insert_with(|| self.among_knots()).view(), new)
            });
            next = image.t().as_standard_layout().into_owned();
            images.append(Axis(0), next.view()).expect("one length");
            if basis.nrows() < due.min(n) {
                continue;
            }
            due = basis.nrows() + count / 4 + 2 * BLOCK;
            let small = largest(symmetric_eigen(matmul(basis.view(), images.t()).view())?, count);
            let vectors = matmul(basis.t(), small.vectors.view());
            let errors = matmul(images.t(), small.vectors.view()) - &vectors * &small.values;
            let rounding = 1e-14 * small.values[0].abs();
            let settled = errors.columns().into_iter().zip(&small.values).all(|(error, value)| {
                error.dot(&error).sqrt() <= TOLERANCE * value.abs() + rounding
            });
            if settled || basis.nrows() >= n.min(8 * count + 100) {
                return Ok(Eigen { values: small.values, vectors });
            }
        }
    }
}

/// Against the rows of `basis`. What one pass leaves can be rounding alone, which serves as well.
fn orthonormalise(vector: &mut [f64], basis: &[f64]) {
    vectorised(
        #[inline(always)]
        || {
            for pass in 0..3 {
                for known in basis.chunks(vector.len()) {
                    add_scaled(vector, -dot(vector, known), known);
                }
                let length = dot(vector, vector).sqrt();
                vector.iter_mut().for_each(|x| *x /= length);
                if pass > 0 && length > 0.9 {
                    break;
                }
            }
        },
    );
}

fn largest(eigen: Eigen, count: usize) -> Eigen {
    let mut order: Vec<usize> = (0..eigen.values.len()).collect();
    order.sort_by(|&a, &b| eigen.values[b].abs().total_cmp(&eigen.values[a].abs()));
    order.truncate(count);
    Eigen {
        values: eigen.values.select(Axis(0), &order),
        vectors: eigen.vectors.select(Axis(1), &order),
    }
}
