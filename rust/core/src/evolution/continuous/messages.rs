//! Gaussian messages up and down a tree, for traits with missing cells and several rows a species.
//!
//! Each branch, and each row, sends its parent a precision `Λ` and a shift `η`. The shift has a
//! column for the data and one for each coefficient, so that one pass gives generalised least
//! squares. Going down, with the parent's mean `m` and covariance `P`, the deviance has the derivative
//! `Λ − ΛPΛ − uuᵀ` in the branch's covariance, where `u = η − Λm`.

use std::f64::consts::TAU;

use ndarray::{Array2, ArrayView2};

use super::process::{LogProduct, Process};
use crate::Result;
use crate::linalg::dot;
use crate::linalg::small::{add_scaled, cholesky, log_determinant, solve_lower, solve_transposed};
use crate::posterior::Stream;

/// Observations. Without a covariance within species, a tip has one row at most.
#[derive(Debug, Clone, Copy)]
pub struct Records<'a> {
    /// Each row's place among the tips.
    pub tips: &'a [usize],
    /// NaN where missing.
    pub values: ArrayView2<'a, f64>,
    pub design: ArrayView2<'a, f64>,
}

/// Expected values and the variances of their errors, which include those of the coefficients.
#[derive(Debug, Clone)]
pub struct Predictions {
    /// One row for each column of the design.
    pub coefficients: [Array2<f64>; 2],
    pub rows: [Array2<f64>; 2],
    /// Of the species' means, with the design's first column alone. They need a covariance within.
    pub tips: [Array2<f64>; 2],
}

/// The covariances of a model. Matrices are row-major.
pub(super) struct Covariances<'a> {
    pub lengths: &'a [f64],
    pub scales: &'a [f64],
    /// A factor `L` of the rate matrix `L Lᵀ`.
    pub root: &'a [f64],
    pub rate: &'a [f64],
    pub within: Option<&'a [f64]>,
}

/// `out += scale a b`, or `aᵀ b` if `TURNED`. `out` and `b` have `width` columns.
#[inline(always)]
fn add<const TURNED: bool>(out: &mut [f64], scale: f64, a: &[f64], b: &[f64], width: usize) {
    let (rows, inner) = (out.len() / width, b.len() / width);
    for (i, out) in out.chunks_exact_mut(width).enumerate() {
        for (k, b) in b.chunks_exact(width).enumerate() {
            add_scaled(out, scale * a[if TURNED { k * rows + i } else { i * inner + k }], b);
        }
    }
}

#[inline(always)]
fn set<const TURNED: bool>(out: &mut [f64], a: &[f64], b: &[f64], width: usize) {
    out.fill(0.0);
    add::<TURNED>(out, 1.0, a, b, width);
}

/// Replace the rows of `b` by those of `L⁻¹ b`.
fn substitute(lower: &[f64], size: usize, b: &mut [f64], width: usize) {
    for i in 0..size {
        let (above, row) = b[..(i + 1) * width].split_at_mut(i * width);
        add::<false>(row, -1.0, &lower[i * size..][..i], above, width);
        row.iter_mut().for_each(|x| *x /= lower[i * size + i]);
    }
}

/// The result of the upward pass. Units are the tree's nodes, and then the rows.
pub(super) struct Messages<'a> {
    process: &'a Process,
    records: Records<'a>,
    model: Covariances<'a>,
    /// The number of variables, and of a shift's columns.
    size: (usize, usize),
    precisions: Vec<f64>,
    shifts: Vec<f64>,
    /// From a shift's columns to the residual and the standardised coefficients.
    turn: Vec<f64>,
    pub deviance: f64,
}

impl<'a> Messages<'a> {
    /// A unit's parent, and its covariance as a factor and whether that multiplies the one within.
    fn unit(&self, unit: usize) -> (usize, f64, bool) {
        let (parents, lengths) = (self.process.tree.parents(), self.model.lengths);
        let Some(row) = unit.checked_sub(parents.len()) else {
            return (parents[unit], lengths[unit], false);
        };
        let (tip, scale) = (self.process.tips[self.records.tips[row]], self.scale(row));
        match self.model.within {
            Some(_) => (tip, scale.powi(-2), true),
            // The row is the tip itself. It needs some variance, even as a sampled ancestor.
            None => (parents[tip], lengths[tip].max(1e-8 / (scale * scale)), false),
        }
    }

    fn matrix(&self, within: bool) -> &'a [f64] {
        self.model.within.filter(|_| within).unwrap_or(self.model.rate)
    }

    fn scale(&self, row: usize) -> f64 {
        self.model.scales[self.records.tips[row]]
    }

    fn units(&self) -> usize {
        self.process.tree.nodes() + self.records.tips.len()
    }

    /// # Errors
    /// A covariance, or the information on the coefficients, is singular.
    pub fn new(
        process: &'a Process,
        records: Records<'a>,
        model: Covariances<'a>,
        restricted: bool,
    ) -> Result<Self> {
        let (p, nodes) = (records.values.ncols(), process.tree.nodes());
        let (c, units) = (1 + p * records.design.ncols(), nodes + records.tips.len());
        let (mut precisions, mut shifts) = (vec![0.0; units * p * p], vec![0.0; units * p * c]);
        let mut messages = Self {
            process,
            records,
            model,
            size: (p, c),
            precisions: Vec::new(),
            shifts: Vec::new(),
            turn: vec![0.0; c * c],
            deviance: 0.0,
        };
        let (mut products, mut determinant) = (vec![0.0; c * c], LogProduct::default());
        let (mut lower, mut left, mut right) =
            (vec![0.0; p * p], vec![0.0; p * p], vec![0.0; p * c]);
        let (mut seen, mut cells) = (Vec::with_capacity(p), 0);
        for unit in (1..units).rev() {
            let (parent, factor, within) = messages.unit(unit);
            let (above, precision) = precisions[..(unit + 1) * p * p].split_at_mut(unit * p * p);
            let (before, shift) = shifts[..(unit + 1) * p * c].split_at_mut(unit * p * c);
            let (size, sign) = if let Some(row) = unit.checked_sub(nodes) {
                let (values, scale) = (records.values.row(row), messages.scale(row));
                seen.clear();
                seen.extend((0..p).filter(|&a| !values[a].is_nan()));
                let (size, matrix) = (seen.len(), messages.matrix(within));
                left.fill(0.0);
                right.fill(0.0);
                for (i, &a) in seen.iter().enumerate() {
                    (0..=i).for_each(|j| lower[i * size + j] = factor * matrix[a * p + seen[j]]);
                    (left[i * p + a], right[i * c]) = (1.0, values[a] / scale);
                    let design = records.design.row(row).into_iter().enumerate();
                    design.for_each(|(j, x)| right[i * c + 1 + j * p + a] = x / scale);
                    determinant.times(scale * scale);
                }
                cells += size;
                (size, 1.0)
            } else if factor > 0.0 && precision.iter().any(|&x| x != 0.0) {
                // With R = √t L, the branch takes (RᵀΛ)ᵀ (I + RᵀΛR)⁻¹ RᵀΛ from the precision.
                set::<true>(&mut left, messages.model.root, precision, p);
                set::<true>(&mut right, messages.model.root, shift, c);
                lower.fill(0.0);
                add::<false>(&mut lower, factor, &left, messages.model.root, p);
                (0..p).for_each(|a| lower[a * p + a] += 1.0);
                (p, -factor)
            } else {
                (0, 0.0)
            };
            cholesky(&mut lower[..size * size], size)?;
            (0..size).for_each(|a| determinant.times(lower[a * size + a].powi(2)));
            let (left, right) = (&mut left[..size * p], &mut right[..size * c]);
            substitute(&lower, size, left, p);
            substitute(&lower, size, right, c);
            add::<true>(precision, sign, left, left, p);
            add::<true>(shift, sign, left, right, c);
            add::<true>(&mut products, sign, right, right, c);
            add_scaled(&mut above[parent * p * p..][..p * p], 1.0, precision);
            add_scaled(&mut before[parent * p * c..][..p * c], 1.0, shift);
        }
        (messages.precisions, messages.shifts) = (precisions, shifts);
        messages.solve(&products, cells, determinant.log(), restricted)?;
        Ok(messages)
    }

    /// Estimate the coefficients from the cross-products of the data and the design.
    fn solve(&mut self, products: &[f64], cells: usize, volume: f64, reml: bool) -> Result<()> {
        let (c, k) = (self.size.1, self.size.1 - 1);
        let mut lower: Vec<f64> = products[c..].chunks(c).flat_map(|x| &x[1..]).copied().collect();
        cholesky(&mut lower, k)?;
        let mut column = products[1..c].to_vec();
        solve_lower(&lower, &mut column);
        self.deviance = cells as f64 * TAU.ln() + volume + products[0] - dot(&column, &column);
        if reml {
            self.deviance += log_determinant(&lower, k) - k as f64 * TAU.ln();
        }
        self.turn[0] = 1.0;
        for j in 0..c {
            if j > 0 {
                column.fill(0.0);
                column[j - 1] = 1.0;
            }
            solve_transposed(&lower, &mut column);
            (1..c).for_each(|i| self.turn[i * c + j] = -column[i - 1]);
        }
        Ok(())
    }

    /// Go down the tree. `visit` is given each unit, its derivative, and its own mean (one column
    /// for each of `turn`'s) and covariance; those of rows only if `of_rows`.
    fn descend(
        &self,
        columns: usize,
        of_rows: bool,
        mut visit: impl FnMut(usize, &[f64], &[f64], &[f64]),
    ) {
        let ((p, c), nodes) = (self.size, self.process.tree.nodes());
        let (mut means, mut spreads) =
            (vec![0.0; (nodes + 1) * p * c], vec![0.0; (nodes + 1) * p * p]);
        let [mut slope, mut a, mut b] = [(); 3].map(|()| vec![0.0; p * p]);
        let mut u = vec![0.0; p * c];
        for unit in 1..self.units() {
            let (parent, factor, within) = self.unit(unit);
            let (precision, matrix) =
                (&self.precisions[unit * p * p..][..p * p], self.matrix(within));
            let place = unit.min(nodes);
            let (above, mean) = means[..(place + 1) * p * c].split_at_mut(place * p * c);
            let (before, spread) = spreads[..(place + 1) * p * p].split_at_mut(place * p * p);
            let (above, before) =
                (&above[parent * p * c..][..p * c], &before[parent * p * p..][..p * p]);
            set::<false>(&mut u, &self.shifts[unit * p * c..][..p * c], &self.turn, c);
            add::<false>(&mut u, -1.0, precision, above, c);
            set::<false>(&mut a, precision, before, p);
            slope.copy_from_slice(precision);
            add::<false>(&mut slope, -1.0, &a, precision, p);
            if unit < nodes || of_rows {
                mean.copy_from_slice(above);
                add::<false>(mean, factor, matrix, &u, c);
                // P + V − VΛP − PΛV − V (Λ − ΛPΛ) V
                spread.copy_from_slice(before);
                add_scaled(spread, factor, matrix);
                add::<true>(spread, -factor, &a, matrix, p);
                add::<false>(&mut a, factor, &slope, matrix, p);
                b.fill(0.0);
                add::<false>(&mut b, factor, matrix, &a, p);
                // Left unsymmetric, rounding errors would grow from node to node.
                for (i, j) in (0..p).flat_map(|i| (0..=i).map(move |j| (i, j))) {
                    let (ij, ji) = (i * p + j, j * p + i);
                    spread[ij] = (spread[ij] + spread[ji] - b[ij] - b[ji]) / 2.0;
                    spread[ji] = spread[ij];
                }
            }
            for (slope, own) in slope.chunks_exact_mut(p).zip(u.chunks_exact(c)) {
                let others = slope.iter_mut().zip(u.chunks_exact(c));
                others.for_each(|(slope, other)| *slope -= dot(&own[..columns], other));
            }
            visit(unit, &slope, mean, spread);
        }
    }

    /// The deviance's derivatives in the rate matrix and in the covariance within species.
    pub fn slopes(&self, restricted: bool) -> [Vec<f64>; 2] {
        let (p, c) = self.size;
        let mut slopes = [vec![0.0; p * p], vec![0.0; p * p]];
        self.descend(if restricted { c } else { 1 }, false, |unit, slope, _, _| {
            let (_, factor, within) = self.unit(unit);
            add_scaled(&mut slopes[usize::from(within)], factor, slope);
        });
        slopes
    }

    pub fn predictions(&self) -> Predictions {
        let ((p, c), nodes) = (self.size, self.process.tree.nodes());
        let blank = |rows: usize| [Array2::zeros((rows, p)), Array2::zeros((rows, p))];
        let (mut rows, mut tips) = (blank(self.records.tips.len()), blank(self.process.tips.len()));
        let mut coefficients = blank(self.records.design.ncols());
        for (i, turn) in self.turn[c..].chunks_exact(c).enumerate() {
            coefficients[0][[i / p, i % p]] = -turn[0];
            coefficients[1][[i / p, i % p]] = dot(&turn[1..], &turn[1..]);
        }
        let mut total = vec![0.0; c];
        self.descend(0, true, |unit, _, mean, spread| {
            let (out, i, scale, design) = match unit.checked_sub(nodes) {
                Some(i) => (&mut rows, i, self.scale(i), self.records.design.row(i).to_vec()),
                None => match self.process.tips.binary_search(&unit) {
                    Ok(i) => (&mut tips, i, self.model.scales[i], vec![1.0]),
                    Err(_) => return,
                },
            };
            for a in 0..p {
                total.iter_mut().zip(&mean[a * c..]).for_each(|(total, x)| *total = scale * x);
                for (j, x) in design.iter().enumerate() {
                    add_scaled(&mut total, -x, &self.turn[(1 + j * p + a) * c..][..c]);
                }
                out[0][[i, a]] = total[0];
                let own = scale * scale * spread[a * p + a];
                out[1][[i, a]] = own.max(0.0) + dot(&total[1..], &total[1..]);
            }
        });
        Predictions { coefficients, rows, tips }
    }

    /// The rows, with coefficients, ancestors and missing cells drawn given the data.
    pub fn draw(&self, random: &mut Stream, out: &mut [f64]) {
        let ((p, c), nodes) = (self.size, self.process.tree.nodes());
        let mut normal = || random.normal();
        let weights: Vec<f64> = (0..c).map(|j| if j == 0 { 1.0 } else { normal() }).collect();
        let turn: Vec<f64> = self.turn.chunks_exact(c).map(|row| dot(row, &weights)).collect();
        let mut states = vec![0.0; self.units() * p];
        let (mut u, mut a, mut spread) = (vec![0.0; p], vec![0.0; p * p], vec![0.0; p * p]);
        for unit in 1..self.units() {
            let (parent, factor, within) = self.unit(unit);
            let (precision, matrix) =
                (&self.precisions[unit * p * p..][..p * p], self.matrix(within));
            let (above, state) = states[..(unit + 1) * p].split_at_mut(unit * p);
            state.copy_from_slice(&above[parent * p..][..p]);
            set::<false>(&mut u, &self.shifts[unit * p * c..][..p * c], &turn, 1);
            add::<false>(&mut u, -1.0, precision, state, 1);
            add::<false>(state, factor, matrix, &u, 1);
            set::<false>(&mut a, precision, matrix, p);
            spread.copy_from_slice(matrix);
            add::<false>(&mut spread, -factor, matrix, &a, p);
            // One variable at a time given the earlier ones, of which the observed have no variance.
            for i in 0..p {
                let (deviate, pivot) = (normal(), spread[i * p + i]);
                if pivot > 1e-10 * matrix[i * p + i] {
                    u.copy_from_slice(&spread[i * p..][..p]);
                    add_scaled(state, deviate * (factor / pivot).sqrt(), &u);
                    add::<false>(&mut spread, -1.0 / pivot, &u, &u, p);
                }
            }
        }
        for (row, out) in out.chunks_exact_mut(p).enumerate() {
            for (a, out) in out.iter_mut().enumerate() {
                let design = self.records.design.row(row).into_iter().enumerate();
                let fixed: f64 = design.map(|(j, x)| -x * turn[1 + j * p + a]).sum();
                *out = fixed + self.scale(row) * states[(nodes + row) * p + a];
            }
        }
    }
}
