//! The inverse `P` of cross-products plus penalty, within the constraints.

use std::ops::Range;
use std::sync::Arc;

use ndarray::parallel::prelude::*;
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, s};
use rand_distr::{Distribution, StandardNormal};

use super::cross::{Links, flat};
use super::elimination::Elimination;
use super::{Cross, Penalties};
use crate::Result;
use crate::linalg::dot;
use crate::linalg::{add_product, cholesky, gram, matmul, solve_lower};
use crate::resample::stream;
use crate::runtime::{Control, memory};

/// The entries of a band of columns that stays in the cache while it passes along the forest.
const BAND_ENTRIES: usize = 150_000;

/// With `F` the forest's own inverse and `B` its links, `P = F + W RᵀR Wᵀ − L Lᵀ`. Here
/// `W = [I; −F B]` carries free coefficients into the forest. It is dense, so it is never formed.
#[derive(Debug, Clone)]
pub struct Posterior {
    pub(crate) forest: Elimination,
    pub(crate) links: Arc<Links>,
    /// `R`, which is lower triangular.
    pub(crate) root: Array2<f64>,
    /// `L`, with a column for each constraint.
    pub(crate) lost: Array2<f64>,
    /// The constraints, made orthonormal in the unconstrained `P`.
    constraints: Array2<f64>,
    pub(crate) log_determinant: f64,
}

/// The inverse of the Cholesky factor, and the log determinant.
fn inverse_root(a: Array2<f64>, control: &Control) -> Result<(Array2<f64>, f64)> {
    let n = a.nrows();
    let lower = if n == 0 { a } else { cholesky(a.view())? };
    let mut inverse = memory::zeros((n, n));
    let bands = inverse.axis_chunks_iter_mut(Axis(1), 128).into_par_iter().enumerate();
    bands.try_for_each(|(number, mut band)| {
        let first = number * 128;
        let unit = Array2::from_shape_fn((n - first, band.ncols()), |(i, j)| f64::from(i == j));
        let columns = solve_lower(lower.slice(s![first.., first..]), unit.view());
        band.slice_mut(s![first.., ..]).assign(&columns);
        control.check()
    })?;
    Ok((inverse, 2.0 * lower.diag().iter().map(|x| x.ln()).sum::<f64>()))
}

impl Posterior {
    /// The coefficients in `held` stay at zero.
    ///
    /// # Errors
    /// The sum is not positive definite; or cancellation.
    pub fn new(
        penalties: &Penalties,
        lambdas: &[f64],
        cross: &Cross,
        held: &[usize],
        control: &Control,
    ) -> Result<Self> {
        let (penalty, constraints) = (penalties.sum(lambdas), &penalties.constraints);
        let forest = Elimination::new(&penalties.forest, &penalty, cross.squares(), control)?;
        let mut posterior = Self {
            log_determinant: forest.log_determinant,
            forest,
            links: Arc::clone(cross.links()),
            root: Array2::zeros((penalties.free(), 0)),
            lost: Array2::zeros((penalties.width(), 0)),
            constraints: constraints.clone(),
        };
        let mut rest = posterior.less_explained(cross.free.clone(), control)?;
        rest.diag_mut().scaled_add(1.0, &penalty.diagonal);
        for &i in held {
            rest.row_mut(i).fill(0.0);
            rest.column_mut(i).fill(0.0);
            rest[[i, i]] = 1.0;
        }
        let (mut root, own) = inverse_root(rest, control)?;
        held.iter().for_each(|&i| root[[i, i]] = 0.0);
        (posterior.root, posterior.log_determinant) = (root, posterior.log_determinant + own);
        if constraints.nrows() > 0 {
            let moved = posterior.solve(constraints.t());
            let (root, own) = inverse_root(matmul(constraints.view(), moved.view()), control)?;
            posterior.lost = matmul(moved.view(), root.t());
            posterior.constraints = matmul(root.view(), constraints.view());
            posterior.log_determinant += own;
        }
        Ok(posterior)
    }

    pub(crate) fn free(&self) -> usize {
        self.root.nrows()
    }

    fn grouped(&self) -> usize {
        self.lost.nrows() - self.free()
    }

    fn band(&self) -> usize {
        (BAND_ENTRIES / self.grouped().max(1) / 32).clamp(1, 8) * 32
    }

    /// `rest − Bᵀ F B`.
    fn less_explained(&self, mut rest: Array2<f64>, control: &Control) -> Result<Array2<f64>> {
        let band = self.band();
        if self.grouped() == 0 {
            return Ok(rest);
        }
        let bands = rest.axis_chunks_iter_mut(Axis(1), band).into_par_iter().enumerate();
        bands.try_for_each(|(number, mut rest)| {
            let unit =
                Array2::from_shape_fn(rest.dim(), |(i, j)| f64::from(i == number * band + j));
            let (mut carried, mut change) = (self.carried(unit.view()), Array2::zeros(rest.dim()));
            let bottom = &flat(&mut carried)[unit.len()..];
            self.links.add_transposed(bottom, unit.ncols(), flat(&mut change));
            rest += &change;
            control.check()
        })?;
        Ok(rest)
    }

    /// Set the free rows of `x` to `top`, and the others to `F (x − B top)`.
    fn substitute(&self, top: ArrayView2<'_, f64>, x: &mut Array2<f64>) {
        x.slice_mut(s![..self.free(), ..]).zip_mut_with(&top, |x, top| *x = -top);
        let (upper, bottom) = flat(x).split_at_mut(top.len());
        self.links.add_times(upper, top.ncols(), bottom);
        self.forest.solve(bottom, top.ncols());
        upper.iter_mut().for_each(|x| *x = -*x);
    }

    /// `W top`.
    fn carried(&self, top: ArrayView2<'_, f64>) -> Array2<f64> {
        let mut out = Array2::zeros((self.lost.nrows(), top.ncols()));
        self.substitute(top, &mut out);
        out
    }

    /// `Wᵀ x`, and `F x` over the forest's rows.
    pub(crate) fn gathered(&self, x: &Array2<f64>) -> (Array2<f64>, Array2<f64>) {
        let (top, bottom) = (x.slice(s![..self.free(), ..]), x.slice(s![self.free().., ..]));
        let (mut solved, mut explained) = (bottom.to_owned(), Array2::zeros(top.dim()));
        self.forest.solve(flat(&mut solved), x.ncols());
        self.links.add_transposed(flat(&mut solved), x.ncols(), flat(&mut explained));
        (&top - &explained, solved)
    }

    /// The columns of `V = [W Rᵀ, L]`, cut into bands.
    pub(crate) fn bands(&self) -> Vec<Range<usize>> {
        let (count, band) = (self.free() + self.lost.ncols(), self.band());
        (0..count).step_by(band).map(|first| first..count.min(first + band)).collect()
    }

    /// Some columns of `V`.
    pub(crate) fn spread(&self, columns: &Range<usize>) -> Array2<f64> {
        let free = self.free();
        let own = columns.start.min(free)..columns.end.min(free);
        let mut top = Array2::zeros((free, columns.len()));
        top.slice_mut(s![.., ..own.len()]).assign(&self.root.slice(s![own.clone(), ..]).t());
        let mut out = match own.is_empty() {
            true => Array2::zeros((self.lost.nrows(), columns.len())),
            false => self.carried(top.view()),
        };
        if columns.end > free {
            let lost = self.lost.slice(s![.., columns.start.max(free) - free..columns.end - free]);
            out.slice_mut(s![.., own.len()..]).assign(&lost);
        }
        out
    }

    /// Negate those of `x`'s columns that stand for `L`, when all stand for `columns` of `V`.
    pub(crate) fn sign(&self, columns: &Range<usize>, x: &mut Array2<f64>) {
        if columns.end > self.free() {
            x.slice_mut(s![.., self.free().saturating_sub(columns.start)..]).mapv_inplace(|x| -x);
        }
    }

    /// `P x`.
    pub fn solve(&self, x: ArrayView2<'_, f64>) -> Array2<f64> {
        let mut out = x.as_standard_layout().into_owned();
        let top =
            if self.free() > 0 { self.gathered(&out).0 } else { Array2::zeros((0, x.ncols())) };
        let top = matmul(self.root.t(), matmul(self.root.view(), top.view()).view());
        self.substitute(top.view(), &mut out);
        if self.lost.ncols() > 0 {
            add_product(out.view_mut(), -1.0, self.lost.view(), matmul(self.lost.t(), x).view());
        }
        out
    }

    pub(crate) fn times(&self, x: ArrayView1<'_, f64>) -> Array1<f64> {
        self.solve(x.insert_axis(Axis(1))).remove_axis(Axis(1))
    }

    /// `P` among the free coefficients, from its value without the constraints.
    pub(crate) fn constrained(&self, mut inverse: Array2<f64>) -> Array2<f64> {
        let lost = self.lost.slice(s![..self.free(), ..]);
        add_product(inverse.view_mut(), -1.0, lost, lost.t());
        inverse
    }

    /// The entries of `P` that the variance of one row's prediction needs.
    ///
    /// # Errors
    /// Cancellation.
    pub fn selected(&self, control: &Control) -> Result<Cross> {
        let (free, band, inverse) = (self.free(), self.band(), gram(self.root.t()));
        let (mut mixed, mut blocks) =
            (Array2::zeros((self.grouped(), free)), self.forest.variances());
        if blocks.is_empty() {
            return Ok(Cross::new(self.constrained(inverse), mixed, blocks));
        }
        let bands = mixed.axis_chunks_iter_mut(Axis(1), band).into_par_iter();
        bands.zip(inverse.axis_chunks_iter(Axis(1), band)).try_for_each(|(mut out, top)| {
            out.assign(&self.carried(top).slice(s![free.., ..]));
            control.check()
        })?;
        if self.lost.ncols() > 0 {
            let (top, bottom) = self.lost.view().split_at(Axis(0), free);
            add_product(mixed.view_mut(), -1.0, bottom, top.t());
        }
        let k = blocks.ncols();
        for columns in self.bands() {
            control.check()?;
            let (mut spread, width) = (self.spread(&columns), columns.len());
            let own = free.saturating_sub(columns.start).min(width);
            let bottom = &flat(&mut spread)[free * width..];
            let rows = blocks.outer_iter_mut().into_par_iter().enumerate().with_min_len(1024);
            rows.for_each(|(row, mut out)| {
                let (plus, minus) = bottom[row * width..][..width].split_at(own);
                for (out, other) in out.iter_mut().zip(bottom[row / k * k * width..].chunks(width))
                {
                    *out += dot(plus, other) - dot(minus, &other[own..]);
                }
            });
        }
        Ok(Cross::new(self.constrained(inverse), mixed, blocks))
    }

    /// Normal draws of covariance `P`, one a column. Draw `i` depends on the seed and `i` alone.
    ///
    /// `shifts` has a row for each penalty, and holds each draw's own change of log λ. The draw
    /// follows it to first order.
    ///
    /// # Errors
    /// Cancellation.
    pub fn draws(
        &self,
        penalties: &Penalties,
        lambdas: &[f64],
        shifts: ArrayView2<'_, f64>,
        seed: u64,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let (free, count) = (self.free(), shifts.ncols());
        let mut noise = memory::zeros((count, self.lost.nrows()));
        noise.outer_iter_mut().into_par_iter().enumerate().try_for_each(|(number, mut row)| {
            let mut random = stream(seed, number);
            row.mapv_inplace(|_| StandardNormal.sample(&mut random));
            control.check()
        })?;
        let (top, bottom) = noise.t().split_at(Axis(0), free);
        let mut coloured = bottom.as_standard_layout().into_owned();
        self.forest.colour(flat(&mut coloured), count);
        let mut draws = self.carried(matmul(self.root.t(), top).view());
        draws.slice_mut(s![free.., ..]).scaled_add(1.0, &coloured);
        let excess = matmul(self.constraints.view(), draws.view());
        add_product(draws.view_mut(), -1.0, self.lost.view(), excess.view());
        if shifts.iter().any(|&shift| shift != 0.0) {
            let mut pull = Array2::zeros(draws.dim());
            for (penalty, shifts) in penalties.each(lambdas).iter().zip(shifts.rows()) {
                control.check()?;
                pull += &(penalty.multiply(&penalties.forest, draws.view()) * shifts);
            }
            draws.scaled_add(-0.5, &self.solve(pull.view()));
        }
        Ok(draws)
    }
}
