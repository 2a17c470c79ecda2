use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use phenokit_core::evolution;
use pyo3::prelude::*;

use crate::linalg::Matrix;
use crate::resample::Schedule;
use crate::runtime::run;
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
    let null =
        run(py, |control| null(&covariance.0, values, &draws.schedule, draws.range(), control));
    Ok(null?.into_pyarray(py))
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
    let sums = run(py, |control| {
        evolution::permuted_rates(
            squares,
            weights,
            &labels,
            &draws.schedule,
            draws.range(),
            control,
        )
    });
    Ok(sums?.into_pyarray(py))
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
    let sums = run(py, |control| {
        let (schedule, range) = (&draws.schedule, draws.range());
        evolution::simulated_group_rates(&sizes, leverages, eigenvalues, schedule, range, control)
    });
    Ok(sums?.into_pyarray(py))
}

#[pyfunction]
fn simulated_module_rates<'py>(
    factor: PyReadonlyArray2<'py, f64>,
    labels: PyReadonlyArray1<'py, i64>,
    freedom: usize,
    draws: &Schedule,
) -> PyResult<Matrix<'py>> {
    let (py, factor, labels) = (factor.py(), factor.as_array(), positions(&labels));
    let sums = run(py, |control| {
        let (schedule, range) = (&draws.schedule, draws.range());
        evolution::simulated_module_rates(factor, &labels, freedom, schedule, range, control)
    });
    Ok(sums?.into_pyarray(py))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(signal_null, module)?)?;
    module.add_function(wrap_pyfunction!(permuted_rates, module)?)?;
    module.add_function(wrap_pyfunction!(simulated_group_rates, module)?)?;
    module.add_function(wrap_pyfunction!(simulated_module_rates, module)?)
}
