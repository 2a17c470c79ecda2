use numpy::{IntoPyArray, PyReadonlyArray2};
use phenokit_core::ordination::{self, Metric};
use pyo3::prelude::*;

use crate::linalg::{Matrix, Vector};
use crate::runtime::run;
use crate::tree::TreeCovariance;

#[pyfunction]
fn center<'py>(
    py: Python<'py>,
    data: PyReadonlyArray2<'py, f64>,
) -> PyResult<(Vector<'py>, Matrix<'py>)> {
    let data = data.as_array();
    let (mean, deviations) = run(py, |_| Ok(ordination::center(data)))?;
    Ok((mean.into_pyarray(py), deviations.into_pyarray(py)))
}

#[pyfunction]
#[pyo3(signature = (data, count=usize::MAX))]
fn principal_axes<'py>(
    py: Python<'py>,
    data: PyReadonlyArray2<'py, f64>,
    count: usize,
) -> PyResult<(Matrix<'py>, Matrix<'py>, Vector<'py>)> {
    let data = data.as_array();
    let found = run(py, |control| ordination::leading_axes(data, count, control))?;
    Ok((found.scores.into_pyarray(py), found.axes.into_pyarray(py), found.squares.into_pyarray(py)))
}

#[pyfunction]
fn leading_signs<'py>(py: Python<'py>, axes: PyReadonlyArray2<'py, f64>) -> PyResult<Vector<'py>> {
    let axes = axes.as_array();
    Ok(run(py, |_| Ok(ordination::leading_signs(axes)))?.into_pyarray(py))
}

#[pyfunction]
fn group_axes<'py>(
    py: Python<'py>,
    data: PyReadonlyArray2<'py, f64>,
    groups: Vec<usize>,
    mahalanobis: bool,
    covariance: Option<&TreeCovariance>,
) -> PyResult<(Matrix<'py>, Vector<'py>, Matrix<'py>, Matrix<'py>)> {
    let data = data.as_array();
    let metric = if mahalanobis { Metric::Mahalanobis } else { Metric::Euclidean };
    let covariance = covariance.map(|x| &x.0);
    let found =
        run(py, |control| ordination::group_axes(data, &groups, metric, covariance, control))?;
    Ok((
        found.axes.into_pyarray(py),
        found.squares.into_pyarray(py),
        found.held_out_scores.into_pyarray(py),
        found.held_out_distances.into_pyarray(py),
    ))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(center, module)?)?;
    module.add_function(wrap_pyfunction!(principal_axes, module)?)?;
    module.add_function(wrap_pyfunction!(leading_signs, module)?)?;
    module.add_function(wrap_pyfunction!(group_axes, module)?)
}
