use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use phenokit_core::discriminant::variational::{Discrete, Fit, Model, Priors, Sample};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::linalg::{Matrix, Vector};
use crate::runtime::run;

fn model(given: &Bound<'_, PyAny>) -> PyResult<Model> {
    let family = |name: &String| match name.as_str() {
        "poisson" => Ok(Discrete::Poisson),
        "negative_binomial" => Ok(Discrete::NegativeBinomial),
        "zero_inflated_poisson" => Ok(Discrete::ZeroInflated),
        "bernoulli" => Ok(Discrete::Bernoulli),
        _ => Err(PyValueError::new_err(format!("{name} is not a discrete family"))),
    };
    let names: Vec<String> = given.getattr("discrete")?.extract()?;
    Ok(Model {
        gaussians: given.getattr("gaussians")?.extract()?,
        discrete: names.iter().map(family).collect::<PyResult<_>>()?,
        classes: given.getattr("classes")?.extract()?,
        latent: given.getattr("latent")?.extract()?,
        row_effect: given.getattr("row_effect")?.extract()?,
        tight: given.getattr("tight")?.extract()?,
        quadrature: given.getattr("quadrature")?.extract()?,
    })
}

fn priors(given: &Bound<'_, PyAny>) -> PyResult<Priors> {
    let vector = |name: &str| -> PyResult<Vec<f64>> {
        Ok(given.getattr(name)?.extract::<PyReadonlyArray1<'_, f64>>()?.as_array().to_vec())
    };
    Ok(Priors {
        centers: vector("centers")?,
        spreads: vector("spreads")?,
        mean_precision: given.getattr("mean_precision")?.extract()?,
        loading_precision: given.getattr("loading_precision")?.extract()?,
        dispersions: vector("dispersions")?,
        dispersion_rows: given.getattr("dispersion_rows")?.extract()?,
    })
}

#[derive(FromPyObject)]
struct Problem<'py> {
    #[pyo3(from_py_with = model)]
    model: Model,
    #[pyo3(from_py_with = priors)]
    priors: Priors,
    values: PyReadonlyArray2<'py, f64>,
    classes: Vec<usize>,
    weights: Vec<f64>,
}

impl Problem<'_> {
    fn fit(&self) -> Fit<'_> {
        let values = self.values.as_array();
        let sample = Sample { values, classes: &self.classes, weights: &self.weights };
        Fit { model: &self.model, priors: &self.priors, sample }
    }
}

#[pyfunction]
fn variational_fit<'py>(
    py: Python<'py>,
    problem: Problem<'py>,
    start: PyReadonlyArray1<'py, f64>,
    tolerance: f64,
    max_cycles: usize,
) -> PyResult<(Vector<'py>, Vec<f64>, bool)> {
    let (fit, start) = (problem.fit(), start.as_slice()?);
    let found = run(py, |control| fit.maximise(start, tolerance, max_cycles, control))?;
    Ok((found.x.into_pyarray(py), found.trace, found.converged))
}

#[pyfunction]
fn variational_rows<'py>(
    py: Python<'py>,
    #[pyo3(from_py_with = model)] model: Model,
    at: PyReadonlyArray1<'py, f64>,
    values: PyReadonlyArray2<'py, f64>,
    classes: Vec<usize>,
) -> PyResult<(Vector<'py>, Matrix<'py>)> {
    let at = at.as_slice()?;
    let sample = Sample { values: values.as_array(), classes: &classes, weights: &[] };
    let found = run(py, |control| model.posterior(at, sample, control))?;
    Ok((found.bounds.into_pyarray(py), found.means.into_pyarray(py)))
}

#[pyfunction]
fn variational_covariances<'py>(
    py: Python<'py>,
    problem: Problem<'py>,
    at: PyReadonlyArray1<'py, f64>,
    free: Vec<usize>,
) -> PyResult<(Vector<'py>, Vector<'py>)> {
    let (fit, at) = (problem.fit(), at.as_slice()?);
    let found = run(py, |control| fit.covariances(at, &free, control))?;
    Ok((found.variances.into_pyarray(py), found.with_first.into_pyarray(py)))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(variational_fit, module)?)?;
    module.add_function(wrap_pyfunction!(variational_rows, module)?)?;
    module.add_function(wrap_pyfunction!(variational_covariances, module)?)
}
