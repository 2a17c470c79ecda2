//! Penalised coefficients: dense ones, and those of one factor, which are eliminated first.
//!
//! The caller rotates each smooth so that its penalties are diagonal. The exception is one factor
//! whose levels have a few coefficients each, penalised along a tree or not linked at all. Those
//! are eliminated from the tips to the root, in time linear in the number of levels.
//!
//! Coefficients are the free ones, and then those of each node of that forest in turn.

mod cross;
mod elimination;
mod nodes;
mod packed;
mod penalties;
mod posterior;
mod prior;
mod small;
mod traces;

use std::f64::consts::TAU;

use ndarray::{Array1, Array2, aview1, s};

use self::penalties::Penalty;
use self::traces::Direction;
use super::{ByRow, Solver};
use crate::runtime::Control;
use crate::{Error, Result};

pub use cross::Cross;
pub use nodes::Forest;
pub use packed::Packed;
pub use penalties::Penalties;
pub use posterior::Posterior;
pub use prior::Prior;
pub use traces::Traces;

/// Which coefficients the marginal likelihood integrates over.
#[derive(Clone, Copy)]
pub(crate) struct Integral<'a> {
    pub penalties: &'a Penalties,
    pub aliased: &'a [usize],
    /// REML also integrates over the unpenalised coefficients.
    pub restricted: bool,
    pub control: &'a Control,
}

impl Integral<'_> {
    pub fn posterior(&self, lambdas: &[f64], cross: &Cross) -> Result<Posterior> {
        Posterior::new(self.penalties, lambdas, cross, self.aliased, self.control)
    }

    /// The posterior of the integrated coefficients, unless they are all.
    pub fn narrowed(&self, lambdas: &[f64], cross: &Cross) -> Result<Option<Posterior>> {
        let held = (!self.restricted).then(|| self.penalties.unpenalised());
        held.map(|held| Posterior::new(self.penalties, lambdas, cross, &held, self.control))
            .transpose()
    }

    pub fn flat_dimensions(&self) -> f64 {
        let flat = self.penalties.unpenalised().len() - self.aliased.len();
        if self.restricted { flat as f64 } else { 0.0 }
    }

    /// Half of `ln |H| − ln |S|`, with its derivatives along `directions`, the penalties' first.
    /// Each direction's second derivative in log λ is taken to be itself, as a penalty's is.
    pub fn volume(
        &self,
        posterior: &Posterior,
        lambdas: &[f64],
        directions: &[Direction<'_>],
    ) -> Result<(f64, Array1<f64>, Array2<f64>)> {
        let (m, penalties, control) = (lambdas.len(), self.penalties, self.control);
        let prior = || {
            let prior = Prior::new(penalties, lambdas, control)?;
            Result::Ok((prior.log_determinant, prior.traces(control)?))
        };
        let (prior, own) =
            penalties.join(prior, || posterior.traces(penalties, directions, control));
        let ((prior_volume, prior), own) = (prior?, own?);
        let (mut gradient, mut hessian) = (own.singles, -own.pairs);
        gradient.slice_mut(s![..m]).scaled_add(-1.0, &prior.singles);
        hessian.slice_mut(s![..m, ..m]).scaled_add(1.0, &prior.pairs);
        (0..m).for_each(|j| hessian[[j, j]] += gradient[j]);
        Ok(((posterior.log_determinant - prior_volume) / 2.0, gradient / 2.0, hessian / 2.0))
    }
}

#[derive(Clone)]
pub(crate) struct ForestSolver<'a> {
    pub design: &'a Packed<'a>,
    pub integral: Integral<'a>,
    pub lambdas: Vec<f64>,
    penalty: Penalty,
    /// The cross-products that were factorised last, and their posterior.
    pub factored: Option<(Cross, Posterior)>,
    narrowed: Option<Posterior>,
}

impl<'a> ForestSolver<'a> {
    pub fn new(design: &'a Packed<'a>, integral: Integral<'a>, lambdas: Vec<f64>) -> Self {
        let penalty = integral.penalties.sum(&lambdas);
        Self { design, integral, lambdas, penalty, factored: None, narrowed: None }
    }

    pub fn posterior(&self) -> &Posterior {
        &self.factored.as_ref().expect("it has been factorised").1
    }

    /// The posterior of the coefficients that are integrated out, after [`Self::log_det`].
    pub fn integrated(&self) -> &Posterior {
        self.narrowed.as_ref().unwrap_or_else(|| self.posterior())
    }

    /// [`Solver::factor`], from the cross-products.
    pub fn factor_cross(&mut self, cross: Cross) -> Result<bool> {
        self.factored = match self.integral.posterior(&self.lambdas, &cross) {
            Err(Error::NotPositiveDefinite { .. }) => None,
            posterior => Some((cross, posterior?)),
        };
        Ok(self.factored.is_some())
    }

    /// `log|A| − log|Q|`, where a coefficient without a penalty has a flat prior of density one.
    pub fn log_det(&mut self) -> Result<f64> {
        let (integral, (cross, _)) = (self.integral, self.factored.as_ref().expect("as above"));
        self.narrowed = integral.narrowed(&self.lambdas, cross)?;
        let prior = Prior::new(integral.penalties, &self.lambdas, integral.control)?;
        let flat = integral.flat_dimensions() * TAU.ln();
        Ok(self.integrated().log_determinant - prior.log_determinant - flat)
    }

    /// Near the mode a gradient is almost all along the constraints, and would cancel in a step.
    fn projected(&self, mut x: Array1<f64>) -> Vec<f64> {
        for constraint in self.integral.penalties.constraints.rows() {
            let along = constraint.dot(&x) / constraint.dot(&constraint);
            x.scaled_add(-along, &constraint);
        }
        x.to_vec()
    }
}

impl Solver for ForestSolver<'_> {
    fn times(&self, u: &[f64]) -> ByRow {
        vec![self.design.times(aview1(u))]
    }

    fn gather(&self, x: &[Vec<f64>]) -> Vec<f64> {
        self.projected(self.design.transposed_times(&x[0]))
    }

    fn penalise(&self, u: &[f64]) -> (f64, Vec<f64>) {
        let (forest, u) = (&self.integral.penalties.forest, aview1(u));
        (self.penalty.value(forest, u), self.projected(self.penalty.times(forest, u)))
    }

    fn factor(&mut self, weights: &[Vec<f64>]) -> Result<bool> {
        self.factor_cross(self.design.cross(&weights[0], self.integral.control)?)
    }

    fn solve(&self, x: &[f64]) -> Vec<f64> {
        self.posterior().times(aview1(x)).to_vec()
    }

    fn integrate(&mut self) -> Result<(f64, ByRow)> {
        let (log_det, control) = (self.log_det()?, self.integral.control);
        let selected = self.integrated().selected(control)?;
        Ok((log_det, vec![self.design.quadratic_forms(&selected, control)?]))
    }
}
