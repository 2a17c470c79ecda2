use numpy::{IntoPyArray, PyReadonlyArray2};
use phenokit_core::{linalg, whiten};
use pyo3::prelude::*;

use crate::linalg::Matrix;
use crate::runtime::run;

#[pyfunction]
fn covariance_root<'py>(
    py: Python<'py>,
    covariance: PyReadonlyArray2<'py, f64>,
    symmetric: bool,
) -> PyResult<Matrix<'py>> {
    let covariance = covariance.as_array();
    let root = if symmetric { whiten::symmetric_root } else { whiten::cholesky_root };
    Ok(run(py, |control| root(covariance, control))?.into_pyarray(py))
}

#[pyfunction]
fn solve_lower<'py>(
    py: Python<'py>,
    lower: PyReadonlyArray2<'py, f64>,
    b: PyReadonlyArray2<'py, f64>,
) -> PyResult<Matrix<'py>> {
    let (lower, b) = (lower.as_array(), b.as_array());
    Ok(run(py, |_| Ok(linalg::solve_lower(lower, b)))?.into_pyarray(py))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(covariance_root, module)?)?;
    module.add_function(wrap_pyfunction!(solve_lower, module)?)
}
