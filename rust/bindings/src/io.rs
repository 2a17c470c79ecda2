use numpy::{IntoPyArray, PyArray1, PyReadonlyArray2};
use phenokit_core::io::{self, Labels};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::linalg::Vector;
use crate::runtime::run;

#[pyfunction]
fn parse_tps<'py>(py: Python<'py>, text: &str) -> PyResult<Bound<'py, PyDict>> {
    let tps = run(py, |control| io::parse_tps(text, control))?;
    let parts = PyDict::new(py);
    parts.set_item("values", tps.values.into_pyarray(py))?;
    parts.set_item("dims", tps.dims)?;
    parts.set_item("layouts", tps.layouts)?;
    parts.set_item("layout_of", PyArray1::from_vec(py, tps.layout_of))?;
    parts.set_item("scales", tps.scales.into_pyarray(py))?;
    parts.set_item("fields", tps.fields)?;
    parts.set_item("closed", tps.has_outlines && !tps.has_curves)?;
    parts.set_item("repeats", tps.repeats)?;
    Ok(parts)
}

#[pyfunction]
#[pyo3(signature = (text, first_line, label_before=None, label_after=None))]
fn parse_stream<'py, 'a>(
    py: Python<'py>,
    text: &'a str,
    first_line: usize,
    label_before: Option<usize>,
    label_after: Option<usize>,
) -> PyResult<(Vector<'py>, Vec<&'a str>)> {
    let labels = label_before.map(Labels::Before).or(label_after.map(Labels::After));
    let labels = labels.unwrap_or(Labels::None);
    let stream = run(py, |control| io::parse_stream(text, first_line, labels, control))?;
    Ok((stream.values.into_pyarray(py), stream.labels))
}

/// Called once for each of a table's columns, so it spares the journey to the pool.
#[pyfunction]
fn parse_column<'py>(py: Python<'py>, cells: &str) -> Option<(Vector<'py>, bool)> {
    io::parse_column(cells).map(|column| (column.values.into_pyarray(py), column.whole))
}

#[pyfunction]
fn format_rows(
    py: Python<'_>,
    values: PyReadonlyArray2<'_, f64>,
    separator: &str,
    missing: &str,
) -> PyResult<Vec<String>> {
    let values = values.as_array();
    run(py, |control| io::format_rows(values, separator, missing, control))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(format_rows, module)?)?;
    module.add_function(wrap_pyfunction!(parse_tps, module)?)?;
    module.add_function(wrap_pyfunction!(parse_stream, module)?)?;
    module.add_function(wrap_pyfunction!(parse_column, module)?)
}
