use numpy::{IntoPyArray, PyArray3, PyReadonlyArray2, PyReadonlyArray3};
use phenokit_core::shape::{self, GpaOptions, Spline, Superimposition};
use pyo3::prelude::*;

use crate::linalg::{Matrix, Vector};
use crate::runtime::run;

type Coords<'py> = Bound<'py, PyArray3<f64>>;
type Fit<'py> = (Coords<'py>, Vector<'py>, Matrix<'py>, usize, bool, Vec<usize>);

fn export(py: Python<'_>, fit: Superimposition) -> Fit<'_> {
    let Superimposition { coords, sizes, reference, iterations, converged, mirrored } = fit;
    let (coords, sizes) = (coords.into_pyarray(py), sizes.into_pyarray(py));
    (coords, sizes, reference.into_pyarray(py), iterations, converged, mirrored)
}

#[pyfunction]
fn gpa<'py>(
    py: Python<'py>,
    coords: PyReadonlyArray3<'py, f64>,
    principal_axes: bool,
    project: bool,
    follow_first: bool,
    max_iterations: usize,
) -> PyResult<Fit<'py>> {
    let coords = coords.as_array();
    let options = GpaOptions { principal_axes, project, follow_first, max_iterations };
    Ok(export(py, run(py, |control| shape::gpa(coords, options, control))?))
}

#[pyfunction]
fn align_to<'py>(
    py: Python<'py>,
    coords: PyReadonlyArray3<'py, f64>,
    reference: PyReadonlyArray2<'py, f64>,
    project: bool,
) -> PyResult<Fit<'py>> {
    let (coords, reference) = (coords.as_array(), reference.as_array());
    Ok(export(py, run(py, |control| shape::align_to(coords, reference, project, control))?))
}

#[pyfunction]
fn warp<'py>(
    py: Python<'py>,
    points: PyReadonlyArray2<'py, f64>,
    reference: PyReadonlyArray2<'py, f64>,
    target: PyReadonlyArray2<'py, f64>,
) -> PyResult<Matrix<'py>> {
    let (points, reference, target) = (points.as_array(), reference.as_array(), target.as_array());
    Ok(run(py, |control| Spline::fit(reference, target)?.apply(points, control))?.into_pyarray(py))
}

#[pyfunction]
fn bending_energy_matrix<'py>(
    py: Python<'py>,
    reference: PyReadonlyArray2<'py, f64>,
) -> PyResult<Matrix<'py>> {
    let reference = reference.as_array();
    Ok(run(py, |_| shape::bending_energy_matrix(reference))?.into_pyarray(py))
}

#[pyfunction]
fn resample_polylines<'py>(
    py: Python<'py>,
    points: PyReadonlyArray2<'py, f64>,
    curves: Vec<(usize, usize, usize, bool)>,
) -> PyResult<Matrix<'py>> {
    let points = points.as_array();
    let curves: Vec<_> = curves
        .into_iter()
        .map(|(start, length, count, closed)| shape::Polyline { start, length, count, closed })
        .collect();
    Ok(run(py, |control| shape::resample_polylines(points, &curves, control))?.into_pyarray(py))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(resample_polylines, module)?)?;
    module.add_function(wrap_pyfunction!(gpa, module)?)?;
    module.add_function(wrap_pyfunction!(align_to, module)?)?;
    module.add_function(wrap_pyfunction!(warp, module)?)?;
    module.add_function(wrap_pyfunction!(bending_energy_matrix, module)?)
}
