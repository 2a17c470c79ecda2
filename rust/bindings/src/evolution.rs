use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use phenokit_core::evolution;
use pyo3::prelude::*;

use crate::linalg::Matrix;
use crate::resample::Schedule;
use crate::tree::{TreeCovariance, positions};

#[pyfunction]
fn signal_null<'py>(
    covariance: &TreeCovariance,
    values: PyReadonlyArray2<'py, f64>,
    matrices: bool,
    draws: &Schedule,
) -> PyResult<Matrix<'py>> {
    let (py, values) = (values.py(), values.as_array());
    let null = if matrices { evolution::signal_matrices } else { evolution::signal_ratios };
    draws.run(py, |schedule, range, control| null(&covariance.0, values, schedule, range, control))
}

#[pyfunction]
fn permuted_rates<'py>(
    squares: PyReadonlyArray1<'py, f64>,
    weights: PyReadonlyArray1<'py, f64>,
    labels: PyReadonlyArray1<'py, i64>,
    draws: &Schedule,
) -> PyResult<Matrix<'py>> {
    let (py, labels) = (labels.py(), positions(&labels));
    let (squares, weights) = (squares.as_array(), weights.as_array());
    draws.run(py, |schedule, range, control| {
        evolution::permuted_rates(squares, weights, &labels, schedule, range, control)
    })
}

#[pyfunction]
fn simulated_group_rates<'py>(
    sizes: PyReadonlyArray1<'py, i64>,
    leverages: PyReadonlyArray1<'py, f64>,
    eigenvalues: PyReadonlyArray1<'py, f64>,
    draws: &Schedule,
) -> PyResult<Matrix<'py>> {
    let (py, sizes) = (sizes.py(), positions(&sizes));
    let (leverages, eigenvalues) = (leverages.as_array(), eigenvalues.as_array());
    draws.run(py, |schedule, range, control| {
        evolution::simulated_group_rates(&sizes, leverages, eigenvalues, schedule, range, control)
    })
}

#[pyfunction]
fn simulated_module_rates<'py>(
    factor: PyReadonlyArray2<'py, f64>,
    labels: PyReadonlyArray1<'py, i64>,
    freedom: usize,
    draws: &Schedule,
) -> PyResult<Matrix<'py>> {
    let (py, factor, labels) = (factor.py(), factor.as_array(), positions(&labels));
    draws.run(py, |schedule, range, control| {
        evolution::simulated_module_rates(factor, &labels, freedom, schedule, range, control)
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(signal_null, module)?)?;
    module.add_function(wrap_pyfunction!(permuted_rates, module)?)?;
    module.add_function(wrap_pyfunction!(simulated_group_rates, module)?)?;
    module.add_function(wrap_pyfunction!(simulated_module_rates, module)?)
}
