//! The inverse `P` of cross-products plus penalty, within the constraints.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, concatenate, s};
use rand_distr::{Distribution, StandardNormal};

use super::forest::{Elimination, Form};
use super::penalties::Penalty;
use super::{Cross, Penalties};
use crate::Result;
use crate::family::rows::stream;
use crate::linalg::{add_product, cholesky, gram, matmul, product_into, solve_lower};
use crate::runtime::Control;

/// Above this size a factorisation outlasts the wait for Ctrl-C.
const LONG_FACTORISATION: usize = 1500;

/// `P` is the forest's own inverse plus `V Vᵀ` over the first columns of `V`, which belong to the
/// free coefficients, less that over the others, which belong to the constraints.
#[derive(Debug, Clone)]
pub struct Posterior {
    forest: Elimination,
    spread: Array2<f64>,
    free: usize,
    /// The constraints, made orthonormal in the unconstrained `P`.
    constraints: Array2<f64>,
    pub(super) log_determinant: f64,
}

/// `tr(P A)` for some matrices, and `tr(P A P B)` for each pair.
#[derive(Debug, Clone)]
pub struct Traces {
    pub singles: Array1<f64>,
    pub pairs: Array2<f64>,
}

/// A change of the penalty, of the cross-products, or of both.
pub(super) type Direction<'a> = (Option<&'a Penalty>, Option<&'a Cross>);

/// The inverse of the Cholesky factor, and the log determinant.
fn inverse_root(a: Array2<f64>, control: &Control) -> Result<(Array2<f64>, f64)> {
    let n = a.nrows();
    let lower = match n {
        0 => a,
        1..LONG_FACTORISATION => cholesky(a.view())?,
        _ => control.abandonable(move || cholesky(a.view()))?,
    };
    let mut inverse = Array2::zeros((n, n));
    for first in (0..n).step_by(256) {
        control.check()?;
        let last = n.min(first + 256);
        let unit = Array2::from_shape_fn((n - first, last - first), |(i, j)| f64::from(i == j));
        let columns = solve_lower(lower.slice(s![first.., first..]), unit.view());
        inverse.slice_mut(s![first.., first..last]).assign(&columns);
    }
    Ok((inverse, 2.0 * lower.diag().iter().map(|x| x.ln()).sum::<f64>()))
}

fn inner(a: &Array2<f64>, b: &Array2<f64>) -> f64 {
    a.rows().into_iter().zip(b.rows()).map(|(a, b)| a.dot(&b)).sum()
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
        let (penalty, free) = (penalties.sum(lambdas), penalties.free());
        let forest = Elimination::new(&penalties.forest, &penalty, cross.blocks.view(), control)?;
        let explained = forest.solve(cross.mixed.view());
        let mut rest = cross.free.clone();
        rest.diag_mut().scaled_add(1.0, &penalty.diagonal);
        add_product(rest.view_mut(), -1.0, cross.mixed.t(), explained.view());
        for &i in held {
            rest.row_mut(i).fill(0.0);
            rest.column_mut(i).fill(0.0);
            rest[[i, i]] = 1.0;
        }
        let (mut root, log_determinant) = inverse_root(rest, control)?;
        held.iter().for_each(|&i| root[[i, i]] = 0.0);
        let constraints = &penalties.constraints;
        let mut spread = Array2::zeros((penalties.width(), free + constraints.nrows()));
        spread.slice_mut(s![..free, ..free]).assign(&root.t());
        add_product(spread.slice_mut(s![free.., ..free]), -1.0, explained.view(), root.t());
        let log_determinant = log_determinant + forest.log_determinant;
        let mut posterior =
            Self { forest, spread, free, constraints: constraints.clone(), log_determinant };
        if constraints.nrows() > 0 {
            let moved = posterior.solve(constraints.t());
            let (root, own) = inverse_root(matmul(constraints.view(), moved.view()), control)?;
            product_into(posterior.spread.slice_mut(s![.., free..]), moved.view(), root.t());
            posterior.constraints = matmul(root.view(), constraints.view());
            posterior.log_determinant += own;
        }
        Ok(posterior)
    }

    /// With the sign of each column of `V` applied to the columns of `x`.
    fn signed(&self, mut x: Array2<f64>) -> Array2<f64> {
        x.slice_mut(s![.., self.free..]).mapv_inplace(|x| -x);
        x
    }

    /// `P x`.
    pub fn solve(&self, x: ArrayView2<'_, f64>) -> Array2<f64> {
        let along = self.signed(matmul(x.t(), self.spread.view()));
        let mut out = matmul(self.spread.view(), along.t());
        let own = self.forest.solve(x.slice(s![self.free.., ..]));
        out.slice_mut(s![self.free.., ..]).scaled_add(1.0, &own);
        out
    }

    pub(super) fn times(&self, x: ArrayView1<'_, f64>) -> Array1<f64> {
        self.solve(x.insert_axis(Axis(1))).remove_axis(Axis(1))
    }

    fn among_free(&self) -> Array2<f64> {
        let (own, lost) = self.spread.slice(s![..self.free, ..]).split_at(Axis(1), self.free);
        let mut out = gram(own);
        add_product(out.view_mut(), -1.0, lost, lost.t());
        out
    }

    /// The entries of `P` that the variance of one row's prediction needs.
    pub fn selected(&self) -> Cross {
        let (top, bottom) = self.spread.view().split_at(Axis(0), self.free);
        let (signed, mut blocks) = (self.signed(bottom.to_owned()), self.forest.variances());
        let k = blocks.ncols();
        for first in (0..blocks.nrows()).step_by(k.max(1)) {
            let own = s![first..first + k, ..];
            add_product(blocks.slice_mut(own), 1.0, signed.slice(own), bottom.slice(own).t());
        }
        Cross { free: self.among_free(), mixed: matmul(signed.view(), top.t()), blocks }
    }

    /// For diagonal matrices alone, the squares of `P` serve every pair.
    fn diagonal_traces(&self, penalties: &[&Penalty]) -> Traces {
        let shape = (penalties.len(), self.free);
        let diagonals = Array2::from_shape_fn(shape, |(j, i)| penalties[j].diagonal[i]);
        let inverse = self.among_free();
        let singles = diagonals.dot(&inverse.diag());
        let half = matmul(diagonals.view(), inverse.mapv_into(|x| x * x).view());
        Traces { singles, pairs: matmul(half.view(), diagonals.t()) }
    }

    pub(super) fn traces(
        &self,
        penalties: &Penalties,
        directions: &[Direction<'_>],
        control: &Control,
    ) -> Result<Traces> {
        let plain = directions.iter().map(|(penalty, cross)| penalty.filter(|_| cross.is_none()));
        if let Some(plain) = plain.collect::<Option<Vec<_>>>().filter(|_| penalties.channels() == 0)
        {
            return Ok(self.diagonal_traces(&plain));
        }
        let (forest, m) = (&penalties.forest, directions.len());
        let (mut singles, mut pairs) = (Array1::zeros(m), Array2::zeros((m, m)));
        let (mut squares, mut solved) = (Vec::<Array2<f64>>::new(), Vec::<Array2<f64>>::new());
        let (mut reaching, mut forms) = (vec![], Vec::<Form<'_>>::new());
        for (a, &(penalty, cross)) in directions.iter().enumerate() {
            control.check()?;
            let moved = [
                penalty.map(|penalty| penalty.multiply(forest, self.spread.view())),
                cross.map(|cross| cross.multiply(self.spread.view())),
            ];
            let moved = moved.into_iter().flatten().reduce(|a, b| a + b).expect("some change");
            let square = self.signed(matmul(self.spread.t(), moved.view()));
            let turned = square.t().as_standard_layout().into_owned();
            singles[a] = square.diag().sum();
            squares.push(square);
            (0..=a).for_each(|b| pairs[[a, b]] = inner(&turned, &squares[b]));
            if cross.is_some() || penalty.is_some_and(Penalty::reaches_forest) {
                let own = moved.slice(s![self.free.., ..]).to_owned();
                solved.push(self.signed(self.forest.solve(own.view())));
                reaching.push(a);
                forms.push((penalty, cross.map(|cross| cross.blocks.view())));
                for (&b, solved) in reaching.iter().zip(&solved) {
                    pairs[[a, b]] += 2.0 * inner(&own, solved);
                }
            }
        }
        let (own_singles, own_pairs) = self.forest.traces(forest, &forms, control)?;
        for (i, &a) in reaching.iter().enumerate() {
            singles[a] += own_singles[i];
            reaching.iter().enumerate().for_each(|(j, &b)| pairs[[a, b]] += own_pairs[[i, j]]);
        }
        let pairs = Array2::from_shape_fn((m, m), |(a, b)| pairs[[a.max(b), a.min(b)]]);
        Ok(Traces { singles, pairs })
    }

    /// The traces with each penalty.
    ///
    /// # Errors
    /// Cancellation.
    pub fn penalty_traces(
        &self,
        penalties: &Penalties,
        lambdas: &[f64],
        control: &Control,
    ) -> Result<Traces> {
        let each = penalties.each(lambdas);
        let directions: Vec<Direction<'_>> = each.iter().map(|it| (Some(it), None)).collect();
        self.traces(penalties, &directions, control)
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
        let mut noise = Array2::<f64>::zeros((shifts.ncols(), self.spread.nrows()));
        for (number, mut row) in noise.rows_mut().into_iter().enumerate() {
            control.check()?;
            let mut random = stream(seed, number);
            row.mapv_inplace(|_| StandardNormal.sample(&mut random));
        }
        let (top, bottom) = noise.t().split_at(Axis(0), self.free);
        let (own, lost) = self.spread.view().split_at(Axis(1), self.free);
        let coloured = self.forest.colour(bottom);
        let parts = [Array2::zeros(top.dim()), coloured];
        let mut draws = concatenate(Axis(0), &[parts[0].view(), parts[1].view()]).expect("alike");
        add_product(draws.view_mut(), 1.0, own, top);
        let excess = matmul(self.constraints.view(), draws.view());
        add_product(draws.view_mut(), -1.0, lost, excess.view());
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

impl Penalties {
    /// The log determinant of the penalty over its range, and the traces of its pseudo-inverse.
    ///
    /// # Errors
    /// Cancellation, or a λ that has overflowed.
    pub fn prior(&self, lambdas: &[f64], control: &Control) -> Result<(f64, Traces)> {
        let (free, m) = (self.free(), self.count());
        let total = self.sum(lambdas).diagonal.mapv(|x| if x > 0.0 { x } else { 1.0 });
        let shares = &self.diagonal * &ArrayView1::from(lambdas).insert_axis(Axis(1)) / &total;
        let mut log_determinant = total.iter().map(|x| x.ln()).sum::<f64>();
        let (mut singles, mut pairs) = (shares.sum_axis(Axis(1)), gram(shares.view()));
        let mut in_forest = vec![];
        for (number, constraint) in self.constraints.rows().into_iter().enumerate() {
            let parts = constraint.slice(s![..free]).mapv(|x| x * x) / &total;
            let sum = parts.sum();
            if sum == 0.0 {
                in_forest.push(number);
                continue;
            }
            let weighted = &shares * &(parts / sum);
            let mean = weighted.sum_axis(Axis(1));
            log_determinant += sum.ln();
            singles -= &mean;
            add_product(pairs.view_mut(), -2.0, weighted.view(), shares.t());
            pairs += &gram(mean.view().insert_axis(Axis(1)));
        }
        if self.channels() > 0 {
            let alone = Self {
                diagonal: Array2::zeros((m, 0)),
                constraints: self.constraints.slice(s![.., free..]).select(Axis(0), &in_forest),
                ..self.clone()
            };
            let nothing = Cross::zeros(0, alone.width(), self.channels());
            let prior = Posterior::new(&alone, lambdas, &nothing, &[], control)?;
            let traces = prior.penalty_traces(&alone, lambdas, control)?;
            log_determinant += prior.log_determinant;
            singles += &traces.singles;
            pairs += &traces.pairs;
        }
        Ok((log_determinant, Traces { singles, pairs }))
    }
}
