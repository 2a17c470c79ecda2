//! Random terms, by a sparse Cholesky factor. Any penalised coefficients form a dense border.
//!
//! The latent vector is the spherical effects `u`, for which `b = Λu`, and then the border's
//! coefficients. The border is solved on what the random terms leave of its cross-products.

pub(crate) mod lanes;
mod ordering;
pub(crate) mod pattern;
pub(crate) mod penalised;

use ndarray::{Array2, aview1};

use self::penalised::{CrossProducts, Moments, Penalised};
use super::forest::{Cross, ForestSolver};
use super::{ByRow, Solver, pair_of};
use crate::Result;
use crate::linalg::small::add_scaled;
use crate::linalg::{add_product, dot, matmul};
use crate::model::RandomEffects;
use crate::model::laplace::{Expansion, Latent};
use crate::model::term::Lambda;
use crate::runtime::{Control, memory};

#[derive(Clone)]
pub(crate) struct SparseSolver<'a> {
    pub effects: &'a RandomEffects,
    penalised: Penalised<'a>,
    lambda: Lambda,
    cross: CrossProducts,
    /// The inverse of the random terms' own block of `A`.
    inverse: Moments,
    pub border: Option<ForestSolver<'a>>,
    /// That inverse times the block of `A` between them and the border, one row a coefficient.
    solved: Array2<f64>,
    /// What the border adds to `A⁻¹`, as signed outer products.
    spread: Vec<(f64, Vec<f64>)>,
    control: &'a Control,
}

/// `W x`.
pub(crate) fn weighted(weights: &[Vec<f64>], x: &[Vec<f64>]) -> ByRow {
    let mut out = vec![vec![0.0; x[0].len()]; x.len()];
    for (a, out) in out.iter_mut().enumerate() {
        for (b, x) in x.iter().enumerate() {
            let rows = out.iter_mut().zip(&weights[pair_of(a, b)]).zip(x);
            rows.for_each(|((out, weight), x)| *out += weight * x);
        }
    }
    out
}

impl<'a> SparseSolver<'a> {
    pub fn new(effects: &'a RandomEffects, control: &'a Control) -> Result<Self> {
        Ok(Self {
            effects,
            penalised: Penalised::new(effects, control)?,
            lambda: Lambda(vec![]),
            cross: CrossProducts::default(),
            inverse: Moments::default(),
            border: None,
            solved: Array2::zeros((0, effects.size())),
            spread: vec![],
            control,
        })
    }

    pub fn set(&mut self, theta: &[f64]) -> Result<()> {
        self.lambda = self.effects.lambda(theta);
        self.penalised.set_structures(theta)
    }

    /// The effects `b`, and then the border's coefficients.
    pub fn scaled(&self, u: &[f64]) -> Vec<f64> {
        let mut b = u.to_vec();
        self.effects.scale(&self.lambda, &mut b);
        b
    }

    fn random_part(&self, lambda: &Lambda, u: &[f64]) -> ByRow {
        let mut b = u[..self.effects.size()].to_vec();
        self.effects.scale(lambda, &mut b);
        let mut out = vec![vec![0.0; self.effects.rows()]; self.slots().len()];
        self.effects.add_predictors(&b, &mut out);
        out
    }

    /// The latent vector at which the random terms make up for these border coefficients.
    pub fn following(&self, coefficients: &[f64]) -> Vec<f64> {
        let following = -aview1(coefficients).dot(&self.solved);
        following.into_iter().chain(coefficients.iter().copied()).collect()
    }

    /// How the predictors change with an entry of `θ`, or then with a log λ, if the standardised
    /// effects stay. A structure's parameter gives zeros.
    pub fn direction(&self, parameter: usize, u: &[f64]) -> ByRow {
        let count = self.effects.parameters();
        let unit: Vec<f64> = (0..count).map(|i| f64::from(i == parameter)).collect();
        let mut out = self.random_part(&self.effects.lambda(&unit), u);
        if let Some(border) = self.border.as_ref().filter(|_| parameter >= count) {
            let (penalties, j) = (border.integral.penalties, parameter - count);
            let total = penalties.sum(&border.lambdas).diagonal.mapv(|x| x.max(f64::MIN_POSITIVE));
            let shares = &penalties.diagonal.row(j) * (-0.5 * border.lambdas[j]) / total;
            out[0] = border.design.times((shares * aview1(&u[self.effects.size()..])).view());
        }
        out
    }

    /// The gradient of `F` in `θ`, and then in each log λ. `scores` is [`Expansion::scores`].
    pub fn gradient(&self, mode: &Latent, at: &Expansion, scores: &[Vec<f64>]) -> Result<Vec<f64>> {
        let (effects, size) = (self.effects, self.effects.size());
        let form = effects.quadratic_form(&self.cross, &self.inverse);
        let mut of_lambda = (-form.dot(&aview1(&self.lambda.0))).to_vec();
        effects.add_bilinear(&mut of_lambda, 1.0, &effects.gather(scores), &mode.u);
        effects.add_bilinear(&mut of_lambda, 1.0, &effects.gather(&mode.scores), &at.adjoint);
        // A change of the prior precision meets the mode on one side, and this on the other.
        let mut partner = mode.u.clone();
        add_scaled(&mut partner, 2.0, &at.adjoint);
        let mut products = vec![(1.0, &partner[..], &mode.u[..])];
        for (sign, column) in &self.spread {
            self.control.check()?;
            let sums = effects.gather(&weighted(&mode.weights, &self.times(column)));
            effects.add_bilinear(&mut of_lambda, -sign, &sums, column);
            products.push((*sign, column, column));
        }
        let mut gradient = effects.entries(&of_lambda);
        gradient.extend(self.penalised.structure_slopes(&products)?.iter().map(|x| -x / 2.0));
        if let Some(border) = &self.border {
            let (integral, lambdas) = (border.integral, &border.lambdas);
            let each = integral.penalties.each(lambdas);
            let directions: Vec<_> = each.iter().map(|it| (Some(it), None)).collect();
            let volume = integral.volume(border.integrated(), lambdas, &directions)?.1;
            let squares = &aview1(&partner[size..]) * &aview1(&mode.u[size..]);
            let slopes = each.iter().zip(volume);
            gradient.extend(slopes.map(|(it, volume)| -it.diagonal.dot(&squares) / 2.0 - volume));
        }
        Ok(gradient)
    }
}

impl Solver for SparseSolver<'_> {
    fn slots(&self) -> &[usize] {
        self.effects.slots()
    }

    fn times(&self, u: &[f64]) -> ByRow {
        let mut out = self.random_part(&self.lambda, u);
        if let Some(border) = &self.border {
            add_scaled(&mut out[0], 1.0, &border.times(&u[self.effects.size()..])[0]);
        }
        out
    }

    fn gather(&self, x: &[Vec<f64>]) -> Vec<f64> {
        let mut sums = self.effects.gather(x);
        self.effects.scale_transposed(&self.lambda, &mut sums);
        sums.extend(self.border.iter().flat_map(|border| border.gather(x)));
        sums
    }

    fn penalise(&self, u: &[f64]) -> (f64, Vec<f64>) {
        let (u, coefficients) = u.split_at(self.effects.size());
        let mut pull = vec![0.0; u.len()];
        self.penalised.penalise::<1>(u.as_chunks().0, pull.as_chunks_mut().0);
        let (own, rest) =
            self.border.as_ref().map(|it| it.penalise(coefficients)).unwrap_or_default();
        (dot(u, &pull) + own, pull.into_iter().chain(rest).collect())
    }

    fn factor(&mut self, weights: &[Vec<f64>]) -> Result<bool> {
        let (effects, control) = (self.effects, self.control);
        self.cross = effects.cross_products(Some(weights));
        let positive = self.penalised.factorize(&self.cross, &self.lambda, control)?;
        let Some(border) = self.border.as_mut().filter(|_| positive) else { return Ok(positive) };
        let width = border.integral.penalties.width();
        let mut between = memory::zeros((width, effects.size()));
        self.solved = memory::zeros((width, effects.size()));
        let mut column = vec![vec![0.0; effects.rows()]; effects.slots().len()];
        for (j, unit) in Array2::eye(width).rows().into_iter().enumerate() {
            control.check()?;
            column[0] = border.design.times(unit);
            let mut sums = effects.gather(&weighted(weights, &column));
            effects.scale_transposed(&self.lambda, &mut sums);
            between.row_mut(j).assign(&aview1(&sums));
            self.penalised.solve(&mut sums);
            self.solved.row_mut(j).assign(&aview1(&sums));
        }
        let [mut left, mixed, blocks] = border.design.cross(&weights[0], control)?.into_parts();
        add_product(left.view_mut(), -1.0, between.view(), self.solved.t());
        border.factor_cross(Cross::new(left, mixed, blocks))
    }

    fn solve(&self, x: &[f64]) -> Vec<f64> {
        let (random, rest) = x.split_at(self.effects.size());
        let mut own = random.to_vec();
        self.penalised.solve(&mut own);
        let Some(border) = &self.border else { return own };
        let left = &aview1(rest) - &self.solved.dot(&aview1(random));
        let mut whole = self.following(&border.solve(&left.to_vec()));
        add_scaled(&mut whole, 1.0, &own);
        whole
    }

    fn integrate(&mut self) -> Result<(f64, ByRow)> {
        let effects = self.effects;
        self.penalised.invert(&mut self.inverse, self.control)?;
        let mut variances =
            effects.row_variances(&effects.scale_moments(&self.lambda, &self.inverse));
        let Some(border) = &mut self.border else { return Ok((self.penalised.log_det, variances)) };
        let log_det = self.penalised.log_det + border.log_det()?;
        let (posterior, width) = (border.integrated(), self.solved.nrows());
        let columns = posterior.spread(&(0..width + posterior.lost.ncols()));
        let following = -matmul(columns.t(), self.solved.view());
        let signed = |(k, own): (usize, ndarray::ArrayView1<'_, f64>)| {
            let whole = own.iter().chain(columns.column(k)).copied().collect();
            (if k < width { 1.0 } else { -1.0 }, whole)
        };
        self.spread = following.rows().into_iter().enumerate().map(signed).collect();
        for (sign, column) in &self.spread {
            self.control.check()?;
            let moved = self.times(column);
            for (a, b) in (0..moved.len()).flat_map(|a| (0..=a).map(move |b| (a, b))) {
                let rows = variances[pair_of(a, b)].iter_mut().zip(&moved[a]).zip(&moved[b]);
                rows.for_each(|((sum, a), b)| *sum += sign * a * b);
            }
        }
        Ok((log_det, variances))
    }
}
