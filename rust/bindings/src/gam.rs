use std::sync::Arc;

use ndarray::ArrayView1;
use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use phenokit_core::family::SLOTS;
use phenokit_core::regression::gam;
use phenokit_core::runtime::memory;
use pyo3::prelude::*;

use crate::family::{Family, Responses, Values, per_row};
use crate::linalg::{Matrix, Vector};
use crate::runtime::{owned, run};

type Table<'py> = PyReadonlyArray2<'py, f64>;
type Indices<'py> = PyReadonlyArray1<'py, i64>;
/// Starts, and values stored row by row.
type Strip<'py> = (Indices<'py>, Table<'py>);
type Parts<T> = (T, T, T);

fn strip<'a>((starts, values): &'a Strip<'_>) -> PyResult<gam::Strip<'a>> {
    if !values.is_c_contiguous() {
        return Err(pyo3::exceptions::PyValueError::new_err("a strip must be stored row by row"));
    }
    Ok(gam::Strip::new(starts.as_slice()?, values.as_slice()?, values.shape()[1]))
}

fn cross((free, mixed, blocks): &Parts<Table<'_>>) -> PyResult<gam::Cross> {
    Ok(gam::Cross::new(owned(free)?, owned(mixed)?, owned(blocks)?))
}

fn parts(py: Python<'_>, cross: gam::Cross) -> Parts<Matrix<'_>> {
    cross.into_parts().map(|part| part.into_pyarray(py)).into()
}

/// `phenokit.additive.matrix.Matrix`.
#[derive(FromPyObject)]
struct Design<'py> {
    dense: Strip<'py>,
    blocks: Vec<(Vec<Strip<'py>>, usize, Option<Table<'py>>)>,
    grouped: Strip<'py>,
    in_forest: usize,
}

impl Design<'_> {
    fn to_core(&self) -> PyResult<gam::Design<'_>> {
        let blocks = self.blocks.iter().map(|(strips, raw, transform)| {
            let strips = strips.iter().map(strip).collect::<PyResult<_>>()?;
            Ok(gam::Block {
                strips,
                raw: *raw,
                transform: transform.as_ref().map(|it| it.as_array()),
            })
        });
        let (rows, blocks) = (self.dense.1.shape()[0], blocks.collect::<PyResult<_>>()?);
        Ok(gam::Design::new(
            rows,
            strip(&self.dense)?,
            blocks,
            strip(&self.grouped)?,
            self.in_forest,
        ))
    }
}

/// `phenokit.additive.layout.Strengths`.
#[derive(FromPyObject)]
struct Penalties<'py> {
    diagonal: Table<'py>,
    ridge: Table<'py>,
    branch: Table<'py>,
    parents: Indices<'py>,
    stiffness: Values<'py>,
    is_level: PyReadonlyArray1<'py, bool>,
    constraints: Table<'py>,
}

impl Penalties<'_> {
    fn to_core(&self) -> PyResult<gam::Penalties> {
        let forest = Arc::new(gam::Forest::new(
            self.parents.as_array().iter().map(|&up| usize::try_from(up).ok()).collect(),
            self.stiffness.as_array().to_vec(),
            self.is_level.as_array().to_vec(),
        ));
        let [diagonal, ridge, branch, constraints] =
            [&self.diagonal, &self.ridge, &self.branch, &self.constraints].map(owned);
        let (diagonal, ridge, branch, constraints) = (diagonal?, ridge?, branch?, constraints?);
        Ok(gam::Penalties { diagonal, ridge, branch, forest, constraints })
    }
}

/// `phenokit.additive.estimation.Problem`.
#[derive(FromPyObject)]
struct Problem<'py> {
    matrix: Design<'py>,
    strengths: Penalties<'py>,
    offset: Values<'py>,
    family: Family,
    responses: Responses<'py>,
    quasi: bool,
    constants: [f64; SLOTS],
    parameters: Vec<(usize, (f64, f64))>,
    scale_power: f64,
    lambdas: Vec<f64>,
    precedence: Vec<usize>,
    restricted: bool,
}

#[derive(IntoPyObject)]
struct Fit<'py> {
    coefficients: Vector<'py>,
    lambdas: Vector<'py>,
    constants: [f64; SLOTS],
    predictor: Vector<'py>,
    criterion: f64,
    hessian: Matrix<'py>,
    sensitivity: Matrix<'py>,
    bounded: Vec<bool>,
    null: Vec<Vec<(usize, f64)>>,
    cross: Option<Parts<Matrix<'py>>>,
    weights: Vector<'py>,
    iterations: usize,
    converged: bool,
}

#[pyfunction]
fn fit_additive<'py>(py: Python<'py>, problem: Problem<'py>) -> PyResult<Fit<'py>> {
    let parameters =
        problem.parameters.iter().map(|&(slot, bounds)| gam::Parameter { slot, bounds });
    let model = gam::Model {
        design: problem.matrix.to_core()?,
        penalties: &problem.strengths.to_core()?,
        offset: per_row(&problem.offset)?,
        family: problem.family.to_core()?,
        responses: problem.responses.to_core()?,
        quasi: problem.quasi,
        constants: problem.constants,
        parameters: parameters.collect(),
        scale_power: problem.scale_power,
        lambdas: problem.lambdas.clone(),
        precedence: problem.precedence.clone(),
        restricted: problem.restricted,
    };
    let fit = run(py, |control| gam::fit(&model, control))?;
    Ok(Fit {
        coefficients: fit.coefficients.into_pyarray(py),
        lambdas: fit.lambdas.into_pyarray(py),
        constants: fit.constants,
        predictor: fit.predictor.into_pyarray(py),
        criterion: fit.criterion,
        hessian: fit.hessian.into_pyarray(py),
        sensitivity: fit.sensitivity.into_pyarray(py),
        bounded: fit.bounded,
        null: fit.null,
        cross: fit.cross.map(|cross| parts(py, cross)),
        weights: fit.weights.into_pyarray(py),
        iterations: fit.iterations,
        converged: fit.converged,
    })
}

#[pyfunction]
fn additive_cross<'py>(
    py: Python<'py>,
    matrix: Design<'py>,
    weights: Values<'py>,
) -> PyResult<Parts<Matrix<'py>>> {
    let (design, weights) = (matrix.to_core()?, weights.as_slice()?);
    Ok(parts(py, run(py, |control| design.cross(weights, control))?))
}

/// The predictor for each row of `coefficients`.
#[pyfunction]
fn additive_times<'py>(
    py: Python<'py>,
    matrix: Design<'py>,
    coefficients: Table<'py>,
) -> PyResult<Matrix<'py>> {
    let (design, coefficients) = (matrix.to_core()?, coefficients.as_array());
    let values = run(py, |control| {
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
fn additive_transposed<'py>(
    py: Python<'py>,
    matrix: Design<'py>,
    values: Values<'py>,
) -> PyResult<Vector<'py>> {
    let (design, values) = (matrix.to_core()?, values.as_slice()?);
    Ok(run(py, |_| Ok(design.transposed_times(values)))?.into_pyarray(py))
}

#[pyfunction]
fn additive_forms<'py>(
    py: Python<'py>,
    matrix: Design<'py>,
    middle: Parts<Table<'py>>,
) -> PyResult<Vector<'py>> {
    let (design, middle) = (matrix.to_core()?, cross(&middle)?);
    Ok(run(py, |control| design.quadratic_forms(&middle, control))?.into_pyarray(py))
}

#[pyclass(frozen, module = "phenokit._core")]
struct AdditivePosterior {
    penalties: Arc<gam::Penalties>,
    cross: Arc<gam::Cross>,
    held: Vec<usize>,
    lambdas: Vec<f64>,
    posterior: gam::Posterior,
}

impl AdditivePosterior {
    fn of(
        py: Python<'_>,
        (penalties, cross, held): (Arc<gam::Penalties>, Arc<gam::Cross>, Vec<usize>),
        lambdas: Vec<f64>,
    ) -> PyResult<Self> {
        let posterior =
            run(py, |control| gam::Posterior::new(&penalties, &lambdas, &cross, &held, control))?;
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
            Ok((gam::Prior::new(&self.penalties, &self.lambdas, control)?.traces(control)?, own))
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
    module.add_function(wrap_pyfunction!(fit_additive, module)?)?;
    module.add_function(wrap_pyfunction!(additive_cross, module)?)?;
    module.add_function(wrap_pyfunction!(additive_times, module)?)?;
    module.add_function(wrap_pyfunction!(additive_transposed, module)?)?;
    module.add_function(wrap_pyfunction!(additive_forms, module)?)
}
