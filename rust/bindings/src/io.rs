use ndarray::Array2;
use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray2};
use phenokit_core::io::{self, Labels};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::linalg::{Matrix, Vector};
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

/// Called for each line of the small formats, so it spares the journey to the pool.
#[pyfunction]
fn parse_fields(fields: Vec<String>) -> Option<Vec<f64>> {
    io::parse_fields(&fields)
}

#[pyclass(frozen)]
struct Cells(io::Cells);

#[pymethods]
impl Cells {
    #[new]
    fn new(py: Python<'_>, text: &str, separator: char) -> PyResult<Self> {
        run(py, |control| io::Cells::split(text, separator, control)).map(Self)
    }

    /// Each row's line, length, extent and number of filled cells.
    fn outline<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray2<i64>> {
        let rows = &self.0.rows;
        let fact = |(i, j): (usize, usize)| {
            [rows[j].line, rows[j].length, rows[j].extent, rows[j].filled][i] as i64
        };
        Array2::from_shape_fn((4, rows.len()), fact).into_pyarray(py)
    }

    fn row(&self, row: usize) -> Vec<&str> {
        let length = self.0.rows.get(row).map_or(0, |row| row.length);
        (0..length).map(|column| self.0.get(row, column)).collect()
    }

    fn column(&self, rows: Vec<usize>, column: usize) -> Vec<&str> {
        rows.into_iter().map(|row| self.0.get(row, column)).collect()
    }

    /// The values, and for each column 0 if it holds integers, 1 if numbers and 2 if text.
    fn numbers<'py>(
        &self,
        py: Python<'py>,
        rows: Vec<usize>,
        columns: Vec<usize>,
        decimal_comma: bool,
    ) -> PyResult<(Matrix<'py>, Vec<usize>)> {
        let (values, kinds) =
            run(py, |control| self.0.numbers(&rows, &columns, decimal_comma, control))?;
        Ok((values.into_pyarray(py), kinds.into_iter().map(|kind| kind as usize).collect()))
    }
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
    module.add_class::<Cells>()?;
    module.add_function(wrap_pyfunction!(parse_fields, module)?)
}
