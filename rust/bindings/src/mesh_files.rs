use ndarray::Array2;
use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray2};
use phenokit_core::io::{self, Layout, Property, Scalar};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::linalg::{Matrix, Vector};
use crate::runtime::run;

type Indices<'py> = Bound<'py, PyArray1<i64>>;

#[pyfunction]
fn merge_vertices<'py>(
    py: Python<'py>,
    corners: PyReadonlyArray2<'py, f64>,
) -> PyResult<(Matrix<'py>, Indices<'py>)> {
    let corners = corners.as_array();
    let (vertices, positions) = run(py, |_| Ok(io::merge_vertices(corners)))?;
    Ok((vertices.into_pyarray(py), positions.into_pyarray(py)))
}

#[pyfunction]
fn parse_obj<'py>(
    py: Python<'py>,
    content: &[u8],
) -> PyResult<(Matrix<'py>, Bound<'py, PyArray2<i64>>)> {
    let obj = run(py, |control| io::parse_obj(content, control))?;
    let (vertices, faces) = (Array2::from(obj.vertices), Array2::from(obj.faces));
    Ok((vertices.into_pyarray(py), faces.into_pyarray(py)))
}

#[pyfunction]
fn parse_stl<'py>(py: Python<'py>, content: &[u8]) -> PyResult<Matrix<'py>> {
    Ok(Array2::from(run(py, |control| io::parse_stl(content, control))?).into_pyarray(py))
}

#[pyfunction]
fn parse_records<'py>(
    py: Python<'py>,
    content: &[u8],
    start: usize,
    count: usize,
    properties: Vec<(Option<Scalar>, Scalar, bool)>,
    layout: &str,
) -> PyResult<(Vector<'py>, Indices<'py>, usize)> {
    let layout = match layout {
        "lines" => Layout::Lines,
        "words" => Layout::Words,
        "little" => Layout::LittleEndian,
        "big" => Layout::BigEndian,
        _ => return Err(PyValueError::new_err(format!("unknown layout {layout}"))),
    };
    let properties: Vec<_> = properties
        .into_iter()
        .map(|(length, scalar, kept)| Property { length, scalar, kept })
        .collect();
    let found =
        run(py, |control| io::parse_records(content, start, count, &properties, layout, control))?;
    Ok((found.values.into_pyarray(py), found.lengths.into_pyarray(py), found.end))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(parse_obj, module)?)?;
    module.add_function(wrap_pyfunction!(merge_vertices, module)?)?;
    module.add_function(wrap_pyfunction!(parse_stl, module)?)?;
    module.add_function(wrap_pyfunction!(parse_records, module)?)
}
