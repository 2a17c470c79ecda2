use std::sync::Arc;

use ndarray::ArrayView1;
use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use phenokit_core::Result;
use phenokit_core::model::smoothing::{Local, walks};
use phenokit_core::model::solver::forest::{self, Packed};
use phenokit_core::runtime::{Control, memory};
use pyo3::prelude::*;

use crate::family::Values;
use crate::linalg::{Matrix, Vector};
use crate::model::Columns;
use crate::runtime::{owned, run};

type Table<'py> = PyReadonlyArray2<'py, f64>;
type Indices<'py> = PyReadonlyArray1<'py, i64>;
type Parts<T> = (T, T, T);
type Node<'py> = (f64, f64, f64, Vector<'py>);

fn cross((free, mixed, blocks): &Parts<Table<'_>>) -> PyResult<forest::Cross> {
    Ok(forest::Cross::new(owned(free)?, owned(mixed)?, owned(blocks)?))
}

fn parts(py: Python<'_>, cross: forest::Cross) -> Parts<Matrix<'_>> {
    cross.into_parts().map(|part| part.into_pyarray(py)).into()
}

/// `phenokit.model.likelihood.Penalties`.
#[derive(FromPyObject)]
pub struct Penalties<'py> {
    diagonal: Table<'py>,
    ridge: Table<'py>,
    branch: Table<'py>,
    parents: Indices<'py>,
    stiffness: Values<'py>,
    is_level: PyReadonlyArray1<'py, bool>,
    constraints: Table<'py>,
}

impl Penalties<'_> {
    pub fn to_core(&self) -> PyResult<forest::Penalties> {
        let forest = Arc::new(forest::Forest::new(
            self.parents.as_array().iter().map(|&up| usize::try_from(up).ok()).collect(),
            self.stiffness.as_array().to_vec(),
            self.is_level.as_array().to_vec(),
        ));
        let [diagonal, ridge, branch, constraints] =
            [&self.diagonal, &self.ridge, &self.branch, &self.constraints].map(owned);
        let (diagonal, ridge, branch, constraints) = (diagonal?, ridge?, branch?, constraints?);
        Ok(forest::Penalties { diagonal, ridge, branch, forest, constraints })
    }
}

/// Work on a design, whose coefficients from `free` on are a forest's.
fn packed<T: Send>(
    py: Python<'_>,
    (columns, free): &(Columns<'_>, usize),
    work: impl FnOnce(&Packed<'_>, &Control) -> Result<T> + Send,
) -> PyResult<T> {
    let (rows, design) = (columns.rows, columns.to_core()?);
    run(py, |control| work(&Packed::new(rows, &design, *free), control))
}

#[pyfunction]
fn design_cross<'py>(
    py: Python<'py>,
    design: (Columns<'py>, usize),
    weights: Values<'py>,
) -> PyResult<Parts<Matrix<'py>>> {
    let weights = weights.as_slice()?;
    Ok(parts(py, packed(py, &design, |design, control| design.cross(weights, control))?))
}

/// The predictor for each row of `coefficients`, without the offset.
#[pyfunction]
fn design_times<'py>(
    py: Python<'py>,
    design: (Columns<'py>, usize),
    coefficients: Table<'py>,
) -> PyResult<Matrix<'py>> {
    let coefficients = coefficients.as_array();
    let values = packed(py, &design, |design, control| {
        let mut out = memory::zeros((coefficients.nrows(), design.rows()));
        for (mut out, coefficients) in out.rows_mut().into_iter().zip(coefficients.rows()) {
            control.check()?;
            out.assign(&ArrayView1::from(&design.times(coefficients)));
        }
        Ok(out)
    });
    Ok(values?.into_pyarray(py))
}

#[pyfunction]
fn design_transposed<'py>(
    py: Python<'py>,
    design: (Columns<'py>, usize),
    values: Values<'py>,
) -> PyResult<Vector<'py>> {
    let values = values.as_slice()?;
    Ok(packed(py, &design, |design, _| Ok(design.transposed_times(values)))?.into_pyarray(py))
}

#[pyfunction]
fn design_forms<'py>(
    py: Python<'py>,
    design: (Columns<'py>, usize),
    middle: Parts<Table<'py>>,
) -> PyResult<Vector<'py>> {
    let middle = cross(&middle)?;
    Ok(packed(py, &design, |design, control| design.quadratic_forms(&middle, control))?
        .into_pyarray(py))
}

#[pyclass(frozen, module = "phenokit._core")]
struct AdditivePosterior {
    penalties: Arc<forest::Penalties>,
    cross: Arc<forest::Cross>,
    held: Vec<usize>,
    lambdas: Vec<f64>,
    posterior: forest::Posterior,
}

impl AdditivePosterior {
    fn of(
        py: Python<'_>,
        (penalties, cross, held): (Arc<forest::Penalties>, Arc<forest::Cross>, Vec<usize>),
        lambdas: Vec<f64>,
    ) -> PyResult<Self> {
        let posterior = run(py, |control| {
            forest::Posterior::new(&penalties, &lambdas, &cross, &held, control)
        })?;
        Ok(Self { penalties, cross, held, lambdas, posterior })
    }
}

#[pymethods]
impl AdditivePosterior {
    #[new]
    fn new(
        py: Python<'_>,
        strengths: Penalties<'_>,
        lambdas: Vec<f64>,
        products: Parts<Table<'_>>,
        held: Vec<usize>,
    ) -> PyResult<Self> {
        Self::of(py, (strengths.to_core()?.into(), cross(&products)?.into(), held), lambdas)
    }

    /// With other smoothing parameters.
    fn at(&self, py: Python<'_>, lambdas: Vec<f64>) -> PyResult<Self> {
        Self::of(py, (self.penalties.clone(), self.cross.clone(), self.held.clone()), lambdas)
    }

    /// The cross-products times `x`.
    fn weighted<'py>(&self, py: Python<'py>, x: Table<'py>) -> PyResult<Matrix<'py>> {
        let x = x.as_array();
        Ok(run(py, |_| Ok(self.cross.multiply(x)))?.into_pyarray(py))
    }

    fn solve<'py>(&self, py: Python<'py>, x: Table<'py>) -> PyResult<Matrix<'py>> {
        let x = x.as_array();
        Ok(run(py, |_| Ok(self.posterior.solve(x)))?.into_pyarray(py))
    }

    fn selected<'py>(&self, py: Python<'py>) -> PyResult<Parts<Matrix<'py>>> {
        Ok(parts(py, run(py, |control| self.posterior.selected(control))?))
    }

    /// Each penalty's trace with the prior's covariance and with the posterior's, and the pairs.
    fn traces<'py>(&self, py: Python<'py>) -> PyResult<(Vector<'py>, Vector<'py>, Matrix<'py>)> {
        let (prior, own) = run(py, |control| {
            let own = self.posterior.penalty_traces(&self.penalties, &self.lambdas, control)?;
            Ok((forest::Prior::new(&self.penalties, &self.lambdas, control)?.traces(control)?, own))
        })?;
        Ok((
            prior.singles.into_pyarray(py),
            own.singles.into_pyarray(py),
            own.pairs.into_pyarray(py),
        ))
    }

    fn penalty_sizes<'py>(&self, py: Python<'py>, coefficients: Values<'py>) -> Vector<'py> {
        self.penalties.sizes(&self.lambdas, coefficients.as_array()).into_pyarray(py)
    }

    /// For each λ in `steps`, its nodes: the change of log λ, the criterion, the volume and the
    /// change of the coefficients.
    fn walks<'py>(
        &self,
        py: Python<'py>,
        coefficients: Values<'py>,
        scale: f64,
        df: Option<f64>,
        steps: Vec<(usize, f64)>,
    ) -> PyResult<Vec<Vec<Node<'py>>>> {
        let local = Local { cross: self.cross.clone(), lambdas: self.lambdas.clone(), scale, df };
        let coefficients = coefficients.as_array();
        let found = run(py, |control| {
            walks(&self.penalties, &self.held, &local, coefficients, &steps, control)
        })?;
        let nodes = |walk: Vec<phenokit_core::model::smoothing::Node>| {
            let each = walk.into_iter();
            each.map(|it| (it.change, it.criterion, it.volume, it.shift.into_pyarray(py))).collect()
        };
        Ok(found.into_iter().map(nodes).collect())
    }

    fn draws<'py>(&self, py: Python<'py>, shifts: Table<'py>, seed: u64) -> PyResult<Matrix<'py>> {
        let shifts = shifts.as_array();
        let draws = run(py, |control| {
            self.posterior.draws(&self.penalties, &self.lambdas, shifts, seed, control)
        });
        Ok(draws?.into_pyarray(py))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<AdditivePosterior>()?;
    module.add_function(wrap_pyfunction!(design_cross, module)?)?;
    module.add_function(wrap_pyfunction!(design_times, module)?)?;
    module.add_function(wrap_pyfunction!(design_transposed, module)?)?;
    module.add_function(wrap_pyfunction!(design_forms, module)?)
}
