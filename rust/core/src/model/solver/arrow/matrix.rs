//! Symmetric systems with one diagonal block, which is eliminated first.
//!
//! The levels of a factor never share a row, so the largest factor costs linear time.

use ndarray::{Array1, Array2, ArrayView2, Axis, s};
use rayon::prelude::*;

use crate::Result;
use crate::linalg::dot;
use crate::linalg::{add_lower_gram, add_product, solve_lower};
use crate::runtime::{Control, memory};

/// Columns that are worked on together, between checks for cancellation.
const PANEL: usize = 96;

/// The matrix `[D B; Bᵀ A]`. Vectors hold the diagonal block's entries first.
#[derive(Debug, Clone)]
pub(crate) struct Arrow {
    pub diagonal: Array1<f64>,
    pub border: Array2<f64>,
    /// Only the lower triangle counts.
    pub corner: Array2<f64>,
}

impl Arrow {
    pub fn zeros(diagonal: usize, rest: usize) -> Self {
        Self {
            diagonal: Array1::zeros(diagonal),
            border: memory::zeros((diagonal, rest)),
            corner: memory::zeros((rest, rest)),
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
    pub fn factor(&self, tolerance: f64, control: &Control) -> Result<Option<Factor>> {
        if self.diagonal.iter().any(|&d| d < 0.0 || !d.is_finite()) {
            return Ok(None);
        }
        let scales = self.diagonal.mapv(|d| if d > 0.0 { d.sqrt().recip() } else { 0.0 });
        let border = &self.border * &scales.view().insert_axis(Axis(1));
        let mut lower = -&self.corner;
        add_lower_gram(lower.view_mut(), border.t(), control)?;
        lower.mapv_inplace(|x| -x);
        let limits: Vec<f64> = self.corner.diag().iter().map(|a| tolerance * a.abs()).collect();
        if !skipping_cholesky(&mut lower, &limits, control)? {
            return Ok(None);
        }
        let shares = lower.diag().into_iter().zip(self.corner.diag()).map(|(l, a)| l * l / a);
        let least_pivot =
            shares.fold(1.0, |least: f64, share| least.min(if share > 0.0 { share } else { 0.0 }));
        Ok(Some(Factor { scales, border, lower, least_pivot }))
    }
}

/// Factorises in place, with a column of zeros for each pivot within its limit. False if a pivot
/// is clearly negative.
fn skipping_cholesky(a: &mut Array2<f64>, limits: &[f64], control: &Control) -> Result<bool> {
    let given = a.diag().to_vec();
    for start in (0..a.nrows()).step_by(PANEL) {
        control.check()?;
        let size = PANEL.min(a.nrows() - start);
        let (done, mut panel) =
            a.multi_slice_mut((s![start.., ..start], s![start.., start..start + size]));
        if start > 0 {
            add_product(panel.view_mut(), -1.0, done.view(), done.slice(s![..size, ..]).t());
        }
        let (mut top, mut below) = panel.split_at(Axis(0), size);
        let mut rows: Vec<&mut [f64]> =
            top.outer_iter_mut().map(|row| row.into_slice().expect("it is row-major")).collect();
        for i in 0..size {
            let (earlier, rest) = rows.split_at_mut(i);
            let (row, limit) = (&mut *rest[0], limits[start + i]);
            for (j, earlier) in earlier.iter().enumerate() {
                let left = row[j] - dot(&row[..j], earlier);
                row[j] = if earlier[j] > 0.0 { left / earlier[j] } else { 0.0 };
            }
            let left = row[i] - dot(&row[..i], row);
            if left < -limit.max(1e-8 * given[start + i]) || left.is_nan() {
                return Ok(false);
            }
            row[i] = if left > limit { left.sqrt() } else { 0.0 };
            row[i + 1..].fill(0.0);
        }
        if !below.is_empty() {
            let solved = solve_lower(invertible(top.view()).view(), below.t());
            let kept = top.diag().mapv(|pivot| f64::from(pivot > 0.0));
            below.assign(&(solved.reversed_axes() * kept));
        }
    }
    Ok(true)
}

/// With a pivot of one for each unknown that was passed over. No other unknown depends on those.
fn invertible(lower: ArrayView2<'_, f64>) -> Array2<f64> {
    let mut lower = lower.to_owned();
    lower.diag_mut().mapv_inplace(|pivot| if pivot > 0.0 { pivot } else { 1.0 });
    lower
}

#[derive(Debug, Clone)]
pub(crate) struct Factor {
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
    pub fn inverse(&self, control: &Control) -> Result<(Array1<f64>, Array2<f64>)> {
        let (count, rest) = self.border.dim();
        let (lower, mut root) =
            (invertible(self.lower.view()), memory::zeros((count + rest, rest)));
        let kept = self.lower.diag().mapv(|pivot| f64::from(pivot > 0.0));
        let (mut border, mut corner) = root.view_mut().split_at(Axis(0), count);
        let panels = corner.axis_chunks_iter_mut(Axis(0), PANEL).into_par_iter().enumerate();
        panels.try_for_each(|(panel, mut rows)| {
            let start = panel * PANEL;
            let mut units = Array2::zeros((rest - start, rows.nrows()));
            units.diag_mut().fill(1.0);
            let solved = solve_lower(lower.slice(s![start.., start..]), units.view());
            rows.slice_mut(s![.., start..])
                .assign(&(solved.reversed_axes() * kept.slice(s![start..])));
            control.check()
        })?;
        let height = ((1 << 31) / (rest * rest).max(1)).max(PANEL);
        let pieces = border.axis_chunks_iter_mut(Axis(0), height);
        for (out, given) in pieces.zip(self.border.axis_chunks_iter(Axis(0), height)) {
            control.check()?;
            add_product(out, -1.0, given, corner.view());
        }
        border *= &self.scales.view().insert_axis(Axis(1));
        Ok((self.scales.iter().map(|s| s * s).chain(vec![0.0; rest]).collect(), root))
    }
}
