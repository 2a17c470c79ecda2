use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods,
};
use phenokit_core::family::SLOTS;
use phenokit_core::model::{self, NullVector};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::family::{Family, Responses, Values, per_row};
use crate::forest::Penalties;
use crate::gaussian::RandomEffects;
use crate::runtime::run;

type Table<'py> = PyReadonlyArray2<'py, f64>;
/// Starts, and values stored row by row.
type Strip<'py> = (PyReadonlyArray1<'py, i64>, Table<'py>);
type Vector = Py<PyArray1<f64>>;
type Matrix = Py<PyArray2<f64>>;

fn by_row<'a>(table: &'a Table<'_>) -> PyResult<&'a [f64]> {
    match table.is_c_contiguous() {
        true => Ok(table.as_slice()?),
        false => Err(PyValueError::new_err("a design's tables must be stored row by row")),
    }
}

fn strip<'a>((starts, values): &'a Strip<'_>) -> PyResult<model::Strip<'a>> {
    Ok(model::Strip::new(starts.as_slice()?, by_row(values)?, values.shape()[1]))
}

type Block<'py> = (Vec<Strip<'py>>, usize, Option<Table<'py>>);

/// `phenokit.formula.columns.Columns`.
#[derive(FromPyObject)]
pub struct Columns<'py> {
    pub rows: usize,
    width: usize,
    dense: Vec<(usize, Values<'py>)>,
    blocks: Vec<(usize, Block<'py>)>,
    offset: Values<'py>,
}

impl Columns<'_> {
    pub fn to_core(&self) -> PyResult<model::Design<'_>> {
        let columns = self.dense.iter().map(|(number, column)| Ok((*number, column.as_slice()?)));
        let blocks = self.blocks.iter().map(|&(first, (ref strips, raw, ref transform))| {
            let strips = strips.iter().map(strip).collect::<PyResult<_>>()?;
            Ok(model::Block {
                first,
                strips,
                raw,
                transform: transform.as_ref().map(by_row).transpose()?,
            })
        });
        let (columns, blocks) =
            (columns.collect::<PyResult<_>>()?, blocks.collect::<PyResult<_>>()?);
        Ok(model::Design { width: self.width, columns, blocks, offset: per_row(&self.offset)? })
    }
}

/// `phenokit.model.likelihood.Likelihood`.
#[derive(FromPyObject)]
struct Likelihood<'py> {
    family: Family,
    rows: usize,
    responses: Responses<'py>,
    columns: [Columns<'py>; SLOTS],
    effects: Option<PyRef<'py, RandomEffects>>,
    penalties: Option<Penalties<'py>>,
    restricted: bool,
    scale_power: f64,
    nodes: usize,
    extended_quasi: bool,
}

/// The core's `Fit`. The fields from `hessian` on are those of its `Smoothness`.
#[pyclass(frozen, get_all, module = "phenokit._core")]
struct ModelFit {
    coefficients: Vector,
    loglik: f64,
    diagonal: Vector,
    root: Matrix,
    null: Vec<NullVector>,
    predictors: Vec<Vector>,
    iterations: usize,
    converged: bool,
    modes: Vector,
    sensitivity: Matrix,
    weights: Vector,
    edge: Vec<usize>,
    slopes: Vector,
    lambdas: Vector,
    hessian: Matrix,
    following: Matrix,
    bounded: Vec<bool>,
    cross: Vec<Matrix>,
}

#[pyfunction]
#[pyo3(signature = (likelihood, parameters, free, *, lambdas, restart, expected, covariance, unit))]
#[allow(clippy::too_many_arguments)]
fn fit_model(
    py: Python<'_>,
    likelihood: Likelihood<'_>,
    parameters: Values<'_>,
    free: PyReadonlyArray1<'_, bool>,
    lambdas: Vec<(f64, bool)>,
    restart: bool,
    expected: bool,
    covariance: bool,
    unit: f64,
) -> PyResult<ModelFit> {
    let designs = likelihood.columns.iter().map(Columns::to_core).collect::<PyResult<Vec<_>>>()?;
    let penalties = likelihood.penalties.as_ref().map(Penalties::to_core).transpose()?;
    let model = model::Model {
        family: likelihood.family.to_core()?,
        rows: likelihood.rows,
        responses: likelihood.responses.to_core()?,
        designs: designs.try_into().expect("one for each slot"),
        random: likelihood.effects.as_ref().map(|effects| &effects.0),
        penalties: penalties.as_ref(),
        restricted: likelihood.restricted,
        quasi: likelihood.extended_quasi,
        scale_power: likelihood.scale_power,
        nodes: likelihood.nodes,
    };
    let (parameters, free) = (parameters.as_array().to_vec(), free.as_array().to_vec());
    let start = model::Start { parameters, free, lambdas, restart, expected, covariance, unit };
    let fit = run(py, |control| model::fit(&model, &start, control))?;
    let vector = |values: Vec<f64>| values.into_pyarray(py).unbind();
    let matrix = |values: ndarray::Array2<f64>| values.into_pyarray(py).unbind();
    let smoothness = fit.smoothness.unwrap_or_default();
    Ok(ModelFit {
        coefficients: vector(fit.coefficients),
        loglik: fit.loglik,
        diagonal: fit.diagonal.into_pyarray(py).unbind(),
        root: matrix(fit.root),
        null: fit.null,
        predictors: fit.predictors.into_iter().map(vector).collect(),
        iterations: fit.iterations,
        converged: fit.converged,
        modes: vector(fit.modes),
        sensitivity: matrix(fit.sensitivity),
        weights: vector(fit.weights),
        edge: fit.edge,
        slopes: vector(fit.slopes),
        lambdas: vector(fit.lambdas),
        hessian: matrix(smoothness.hessian),
        following: matrix(smoothness.sensitivity),
        bounded: smoothness.bounded,
        cross: smoothness.cross.into_iter().flat_map(|it| it.into_parts()).map(matrix).collect(),
    })
}

#[pyfunction]
fn null_space(
    py: Python<'_>,
    columns: Columns<'_>,
    weight: Values<'_>,
    free: PyReadonlyArray1<'_, bool>,
) -> PyResult<Vec<NullVector>> {
    let (design, weight, free) = (columns.to_core()?, per_row(&weight)?, free.as_array().to_vec());
    run(py, |control| model::null_space(weight.0.len(), &design, weight, free, control))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<ModelFit>()?;
    module.add_function(wrap_pyfunction!(fit_model, module)?)?;
    module.add_function(wrap_pyfunction!(null_space, module)?)
}
