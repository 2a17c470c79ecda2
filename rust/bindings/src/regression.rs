use numpy::{IntoPyArray, PyReadonlyArray1};
use phenokit_core::family::SLOTS;
use phenokit_core::regression::{self, Coded};
use pyo3::prelude::*;

use crate::family::{Family, Responses, Values, per_row};
use crate::linalg::{Matrix, Vector};
use crate::mixed::RandomEffects;
use crate::runtime::run;

/// `phenokit.formula.columns.Columns`.
#[derive(FromPyObject)]
pub struct Columns<'py> {
    dense: Vec<(usize, Values<'py>)>,
    coded: Vec<(usize, usize, PyReadonlyArray1<'py, i64>, Values<'py>)>,
    offset: Values<'py>,
    width: usize,
}

impl Columns<'_> {
    /// With its coefficients numbered from `start`.
    pub fn to_core(&self, start: usize) -> PyResult<regression::Design<'_>> {
        let dense =
            self.dense.iter().map(|(number, column)| Ok((start + number, column.as_slice()?)));
        let coded = self.coded.iter().map(|(first, width, codes, values)| {
            let (codes, values) = (codes.as_slice()?, per_row(values)?);
            Ok(Coded { first: start + first, width: *width, codes, values })
        });
        let (dense, coded) = (dense.collect::<PyResult<_>>()?, coded.collect::<PyResult<_>>()?);
        Ok(regression::Design { dense, coded, offset: per_row(&self.offset)? })
    }
}

/// `phenokit.model.likelihood.Likelihood`.
#[derive(FromPyObject)]
struct Likelihood<'py> {
    family: Family,
    rows: usize,
    responses: Responses<'py>,
    columns: [Columns<'py>; SLOTS],
}

impl Likelihood<'_> {
    fn to_core(&self) -> PyResult<regression::Model<'_>> {
        let (mut designs, mut start) = (vec![], 0);
        for columns in &self.columns {
            designs.push(columns.to_core(start)?);
            start += columns.width;
        }
        let (family, responses) = (self.family.to_core()?, self.responses.to_core()?);
        let designs = designs.try_into().expect("one for each slot");
        Ok(regression::Model { family, rows: self.rows, responses, designs })
    }
}

type NullVectors = Vec<Vec<(usize, f64)>>;

#[derive(IntoPyObject)]
struct Fit<'py> {
    coefficients: Vector<'py>,
    loglik: f64,
    diagonal: Vector<'py>,
    root: Matrix<'py>,
    null: NullVectors,
    predictors: Vec<Vector<'py>>,
    iterations: usize,
    converged: bool,
}

impl<'py> Fit<'py> {
    fn new(py: Python<'py>, fit: regression::Fit) -> Self {
        Self {
            coefficients: fit.coefficients.into_pyarray(py),
            loglik: fit.loglik,
            diagonal: fit.diagonal.into_pyarray(py),
            root: fit.root.into_pyarray(py),
            null: fit.null,
            predictors: fit.predictors.into_iter().map(|values| values.into_pyarray(py)).collect(),
            iterations: fit.iterations,
            converged: fit.converged,
        }
    }
}

#[pyfunction]
fn fit_regression<'py>(
    py: Python<'py>,
    likelihood: Likelihood<'py>,
    coefficients: Values<'py>,
    free: PyReadonlyArray1<'py, bool>,
    restart: bool,
    expected: bool,
) -> PyResult<Fit<'py>> {
    let model = likelihood.to_core()?;
    let (coefficients, free) = (coefficients.as_array().to_vec(), free.as_array().to_vec());
    let settings = regression::Settings { coefficients, free, restart, expected };
    Ok(Fit::new(py, run(py, |control| regression::fit(&model, settings, control))?))
}

#[pyfunction]
fn fit_mixed_regression<'py>(
    py: Python<'py>,
    likelihood: Likelihood<'py>,
    effects: &RandomEffects,
    parameters: Values<'py>,
    free: PyReadonlyArray1<'py, bool>,
    unit: f64,
    covariance: bool,
) -> PyResult<(Fit<'py>, Vector<'py>, Matrix<'py>, Vector<'py>)> {
    let model = likelihood.to_core()?;
    let (parameters, free) = (parameters.as_array().to_vec(), free.as_array().to_vec());
    let settings = regression::MixedSettings { parameters, free, unit, covariance };
    let mixed = run(py, |control| regression::fit_mixed(&model, &effects.0, &settings, control))?;
    let (modes, weights) = (mixed.effects.into_pyarray(py), mixed.weights.into_pyarray(py));
    Ok((Fit::new(py, mixed.fit), modes, mixed.sensitivity.into_pyarray(py), weights))
}

#[pyfunction]
fn null_space<'py>(
    py: Python<'py>,
    columns: Columns<'py>,
    weight: Values<'py>,
    free: PyReadonlyArray1<'py, bool>,
) -> PyResult<NullVectors> {
    let (design, weight, free) = (columns.to_core(0)?, per_row(&weight)?, free.as_array().to_vec());
    run(py, |control| regression::null_space(weight.0.len(), &design, weight, free, control))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(fit_regression, module)?)?;
    module.add_function(wrap_pyfunction!(fit_mixed_regression, module)?)?;
    module.add_function(wrap_pyfunction!(null_space, module)?)
}
