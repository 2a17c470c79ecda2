use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray2, PyReadwriteArray2};
use phenokit_core::linalg;
use pyo3::prelude::*;

use crate::runtime::run;

pub type Vector<'py> = Bound<'py, PyArray1<f64>>;
pub type Matrix<'py> = Bound<'py, PyArray2<f64>>;

#[pyfunction]
fn matmul<'py>(
    py: Python<'py>,
    a: PyReadonlyArray2<'py, f64>,
    b: PyReadonlyArray2<'py, f64>,
) -> PyResult<Matrix<'py>> {
    let (a, b) = (a.as_array(), b.as_array());
    Ok(run(py, |_| Ok(linalg::matmul(a, b)))?.into_pyarray(py))
}

#[pyfunction]
fn symmetric_eigen<'py>(
    py: Python<'py>,
    a: PyReadonlyArray2<'py, f64>,
) -> PyResult<(Vector<'py>, Matrix<'py>)> {
    let a = a.as_array();
    let eigen = run(py, |control| linalg::stoppable_eigen(a, control))?;
    Ok((eigen.values.into_pyarray(py), eigen.vectors.into_pyarray(py)))
}

#[pyfunction]
fn cholesky<'py>(py: Python<'py>, a: PyReadonlyArray2<'py, f64>) -> PyResult<Matrix<'py>> {
    let a = a.as_array();
    Ok(run(py, |_| linalg::cholesky(a))?.into_pyarray(py))
}

#[pyfunction]
fn solve<'py>(
    py: Python<'py>,
    a: PyReadonlyArray2<'py, f64>,
    b: PyReadonlyArray2<'py, f64>,
) -> PyResult<Matrix<'py>> {
    let (a, b) = (a.as_array(), b.as_array());
    Ok(run(py, |_| Ok(linalg::solve(a, b)))?.into_pyarray(py))
}

#[pyfunction]
fn qr<'py>(
    py: Python<'py>,
    a: PyReadonlyArray2<'py, f64>,
    complete: bool,
) -> PyResult<(Matrix<'py>, Matrix<'py>)> {
    let a = a.as_array();
    let (q, r) = run(py, |_| Ok(linalg::qr(a, complete)))?;
    Ok((q.into_pyarray(py), r.into_pyarray(py)))
}

#[pyfunction]
fn pivot_columns(py: Python<'_>, a: PyReadonlyArray2<'_, f64>) -> PyResult<Vec<usize>> {
    let a = a.as_array();
    run(py, |_| Ok(linalg::pivot_columns(a)))
}

#[pyfunction]
fn svd<'py>(
    py: Python<'py>,
    a: PyReadonlyArray2<'py, f64>,
) -> PyResult<(Matrix<'py>, Vector<'py>, Matrix<'py>)> {
    let a = a.as_array();
    let svd = run(py, |_| linalg::svd(a))?;
    Ok((svd.left.into_pyarray(py), svd.values.into_pyarray(py), svd.right.into_pyarray(py)))
}

#[pyfunction]
fn copy_finite(
    py: Python<'_>,
    values: PyReadonlyArray2<'_, f64>,
    mut out: PyReadwriteArray2<'_, f64>,
) -> PyResult<bool> {
    let (values, out) = (values.as_slice()?, out.as_slice_mut()?);
    run(py, |_| Ok(linalg::copy_finite(values, out)))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(cholesky, module)?)?;
    module.add_function(wrap_pyfunction!(solve, module)?)?;
    module.add_function(wrap_pyfunction!(qr, module)?)?;
    module.add_function(wrap_pyfunction!(pivot_columns, module)?)?;
    module.add_function(wrap_pyfunction!(svd, module)?)?;
    module.add_function(wrap_pyfunction!(copy_finite, module)?)?;
    module.add_function(wrap_pyfunction!(matmul, module)?)?;
    module.add_function(wrap_pyfunction!(symmetric_eigen, module)?)
}
