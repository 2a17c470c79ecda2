//! The penalty alone, over its range and within the constraints.

use ndarray::{Array1, ArrayView1, Axis, s};

use super::{Cross, Penalties, Posterior, Traces};
use crate::Result;
use crate::linalg::{add_product, gram};
use crate::runtime::Control;

pub struct Prior<'a> {
    penalties: &'a Penalties,
    lambdas: &'a [f64],
    /// The penalty on each free coefficient, or one where there is none.
    total: Array1<f64>,
    /// For each constraint on free coefficients, their shares of its variance.
    constrained: Vec<Array1<f64>>,
    forest: Option<(Penalties, Posterior)>,
    pub(crate) log_determinant: f64,
}

impl<'a> Prior<'a> {
    /// # Errors
    /// Cancellation, or a λ that has overflowed.
    pub fn new(penalties: &'a Penalties, lambdas: &'a [f64], control: &Control) -> Result<Self> {
        let (free, k) = (penalties.free(), penalties.channels());
        let total = penalties.sum(lambdas).diagonal.mapv(|x| if x > 0.0 { x } else { 1.0 });
        let mut log_determinant = total.iter().map(|x| x.ln()).sum::<f64>();
        let (mut constrained, mut in_forest, mut forest) = (vec![], vec![], None);
        for (number, constraint) in penalties.constraints.rows().into_iter().enumerate() {
            let parts = constraint.slice(s![..free]).mapv(|x| x * x) / &total;
            match parts.sum() {
                0.0 => in_forest.push(number),
                sum => {
                    log_determinant += sum.ln();
                    constrained.push(parts / sum);
                }
            }
        }
        if k > 0 {
            let alone = Penalties {
                diagonal: penalties.diagonal.slice(s![.., ..0]).to_owned(),
                constraints: penalties
                    .constraints
                    .slice(s![.., free..])
                    .select(Axis(0), &in_forest),
                ..penalties.clone()
            };
            let nothing = Cross::zeros(0, alone.width(), k);
            let inverse = Posterior::new(&alone, lambdas, &nothing, &[], control)?;
            log_determinant += inverse.log_determinant;
            forest = Some((alone, inverse));
        }
        Ok(Self { penalties, lambdas, total, constrained, forest, log_determinant })
    }

    /// The traces of its pseudo-inverse with each penalty.
    ///
    /// # Errors
    /// Cancellation.
    pub fn traces(&self, control: &Control) -> Result<Traces> {
        let lambdas = ArrayView1::from(self.lambdas).insert_axis(Axis(1));
        let shares = &self.penalties.diagonal * &lambdas / &self.total;
        let mut traces = Traces { singles: shares.sum_axis(Axis(1)), pairs: gram(shares.view()) };
        for parts in &self.constrained {
            let weighted = &shares * parts;
            let mean = weighted.sum_axis(Axis(1));
            traces.singles -= &mean;
            add_product(traces.pairs.view_mut(), -2.0, weighted.view(), shares.t());
            traces.pairs += &gram(mean.view().insert_axis(Axis(1)));
        }
        let Some((alone, inverse)) = &self.forest else { return Ok(traces) };
        Ok(traces.plus(&inverse.penalty_traces(alone, self.lambdas, control)?))
    }
}
