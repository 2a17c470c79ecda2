//! Symmetric systems with one diagonal block, which is eliminated first.
//!
//! The levels of a factor never share a row, so the largest factor costs linear time.

use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use crate::linalg::{cholesky, gram, matmul, solve_lower};

/// The matrix `[D B; Bᵀ A]`. Vectors hold the diagonal block's entries first.
#[derive(Debug, Clone)]
pub(super) struct Arrow {
    pub diagonal: Array1<f64>,
    pub border: Array2<f64>,
    /// Only the lower triangle counts.
    pub corner: Array2<f64>,
}

impl Arrow {
    pub fn zeros(diagonal: usize, rest: usize) -> Self {
        Self {
            diagonal: Array1::zeros(diagonal),
            border: Array2::zeros((diagonal, rest)),
            corner: Array2::zeros((rest, rest)),
        }
    }

    #[inline(always)]
    pub fn add(&mut self, i: usize, j: usize, value: f64) {
        let (low, high, count) = (i.min(j), i.max(j), self.diagonal.len());
        if high < count {
            self.diagonal[low] += value;
        } else if low < count {
            self.border[[low, high - count]] += value;
        } else {
            self.corner[[high - count, low - count]] += value;
        }
    }

    pub fn dense(&self) -> Array2<f64> {
        let count = self.diagonal.len();
        let size = count + self.corner.nrows();
        Array2::from_shape_fn((size, size), |(i, j)| match (i.min(j), i.max(j)) {
            (low, high) if high < count => f64::from(low == high) * self.diagonal[low],
            (low, high) if low < count => self.border[[low, high - count]],
            (low, high) => self.corner[[high - count, low - count]],
        })
    }

    pub fn scaled_add(&mut self, scale: f64, other: &Self) {
        self.diagonal.scaled_add(scale, &other.diagonal);
        self.border.scaled_add(scale, &other.border);
        self.corner.scaled_add(scale, &other.corner);
    }

    /// A Cholesky factorisation that passes over each unknown whose pivot is within `tolerance` of
    /// zero, relative to its diagonal entry. There is none if a pivot is below that.
    pub fn factor(&self, tolerance: f64) -> Option<Factor> {
        if self.diagonal.iter().any(|&d| d < 0.0 || !d.is_finite()) {
            return None;
        }
        let scales = self.diagonal.mapv(|d| if d > 0.0 { d.sqrt().recip() } else { 0.0 });
        let border = &self.border * &scales.view().insert_axis(Axis(1));
        let reduced = match scales.is_empty() {
            true => self.corner.clone(),
            false => &self.corner - &gram(border.t()),
        };
        let limits = self.corner.diag().mapv(|a| tolerance * a.abs());
        let clear = |lower: &Array2<f64>| lower.diag().iter().zip(&limits).all(|(l, &t)| l * l > t);
        let lower = match cholesky(reduced.view()) {
            Ok(lower) if clear(&lower) => lower,
            _ => skipping_cholesky(reduced.view(), &limits)?,
        };
        let shares = lower.diag().into_iter().zip(self.corner.diag()).map(|(l, a)| l * l / a);
        let least_pivot =
            shares.fold(1.0, |least: f64, share| least.min(if share > 0.0 { share } else { 0.0 }));
        Some(Factor { scales, border, lower, least_pivot })
    }
}

fn skipping_cholesky(a: ArrayView2<'_, f64>, limits: &Array1<f64>) -> Option<Array2<f64>> {
    let mut lower = Array2::<f64>::zeros(a.dim());
    for i in 0..a.nrows() {
        for j in 0..=i {
            let left = a[[i, j]] - lower.slice(s![i, ..j]).dot(&lower.slice(s![j, ..j]));
            if j < i && lower[[j, j]] > 0.0 {
                lower[[i, j]] = left / lower[[j, j]];
            } else if j == i && left > limits[i] {
                lower[[i, i]] = left.sqrt();
            } else if j == i && (left < -limits[i].max(1e-8 * a[[i, i]]) || left.is_nan()) {
                return None;
            }
        }
    }
    Some(lower)
}

#[derive(Debug, Clone)]
pub(super) struct Factor {
    /// `D^(-1/2)`, with zero for an unknown that was passed over.
    scales: Array1<f64>,
    border: Array2<f64>,
    lower: Array2<f64>,
    /// The least share of a corner unknown's diagonal entry that the earlier ones leave.
    pub least_pivot: f64,
}

impl Factor {
    fn back_substitute(&self, diagonal: Array1<f64>, mut rest: Array1<f64>) -> Vec<f64> {
        for i in (0..rest.len()).rev() {
            let pivot = self.lower[[i, i]];
            if pivot > 0.0 {
                rest[i] /= pivot;
            }
            let value = rest[i];
            rest.slice_mut(s![..i]).scaled_add(-value, &self.lower.slice(s![i, ..i]));
        }
        let diagonal = (diagonal - self.border.dot(&rest)) * &self.scales;
        diagonal.into_iter().chain(rest).collect()
    }

    /// The solution in which the unknowns that were passed over are zero.
    pub fn solve(&self, right: &[f64]) -> Vec<f64> {
        let (diagonal, rest) = right.split_at(self.scales.len());
        let diagonal = Array1::from(diagonal.to_vec()) * &self.scales;
        let mut rest = Array1::from(rest.to_vec());
        diagonal.iter().zip(self.border.rows()).for_each(|(&d, row)| rest.scaled_add(-d, &row));
        for i in 0..rest.len() {
            let left = rest[i] - self.lower.slice(s![i, ..i]).dot(&rest.slice(s![..i]));
            rest[i] = if self.lower[[i, i]] > 0.0 { left / self.lower[[i, i]] } else { 0.0 };
        }
        self.back_substitute(diagonal, rest)
    }

    /// The unknowns of the diagonal block that nothing bears on.
    pub fn empty(&self) -> impl Iterator<Item = usize> {
        (0..self.scales.len()).filter(|&i| self.scales[i] == 0.0)
    }

    /// For each corner unknown that was passed over, a vector that the matrix sends to zero.
    pub fn null_vectors(&self) -> impl Iterator<Item = Vec<f64>> {
        let count = self.lower.nrows();
        (0..count).filter(|&i| self.lower[[i, i]] == 0.0).map(move |i| {
            let unit = Array1::from_shape_fn(count, |j| f64::from(i == j));
            self.back_substitute(Array1::zeros(self.scales.len()), unit)
        })
    }

    /// The inverse, as a diagonal plus `R Rᵀ`.
    pub fn inverse(&self) -> (Array1<f64>, Array2<f64>) {
        let (mut lower, mut units) = (self.lower.clone(), Array2::eye(self.lower.nrows()));
        for i in (0..lower.nrows()).filter(|&i| self.lower[[i, i]] == 0.0) {
            lower.row_mut(i).fill(0.0);
            (lower[[i, i]], units[[i, i]]) = (1.0, 0.0);
        }
        let corner = solve_lower(lower.view(), units.view()).reversed_axes();
        let border =
            matmul(self.border.view(), corner.view()) * -&self.scales.view().insert_axis(Axis(1));
        let diagonal = self.scales.iter().map(|s| s * s).chain(vec![0.0; corner.nrows()]).collect();
        (diagonal, ndarray::concatenate![Axis(0), border, corner])
    }
}
