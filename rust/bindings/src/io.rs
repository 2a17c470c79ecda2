use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use phenokit_core::io::{self, Labels};
use phenokit_core::runtime::Control;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyDict, PyString};

use crate::linalg::{Matrix, Vector};
use crate::runtime::{run, translate};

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
    parts.set_item("closed", Vec::from_iter(tps.closed))?;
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

type Rows<'py> = PyReadonlyArray1<'py, i64>;
type Flat<'py, T> = Bound<'py, PyArray1<T>>;
type Notable<'py> = Vec<(Bound<'py, PyString>, usize, u32)>;
type TextColumn<'py> = (Flat<'py, u8>, Flat<'py, i64>, Flat<'py, u32>, usize, Notable<'py>);

#[pymethods]
impl Cells {
    /// A short text is cut several times to find its separator, so it spares the journey to the pool.
    #[new]
    fn new(py: Python<'_>, text: PyBackedBytes, separator: char) -> PyResult<Self> {
        let short = text.len() <= io::PIECE_BYTES;
        let split = |control: &Control| io::Cells::split(text, separator, control).map(Self);
        if short { split(&Control::default()).map_err(translate) } else { run(py, split) }
    }

    fn outline<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray2<u32>> {
        self.0.outline().into_pyarray(py)
    }

    fn asides(&self, header: usize) -> (Vec<usize>, Vec<usize>) {
        self.0.asides(header)
    }

    fn spanning(&self) -> Vec<usize> {
        self.0.spanning()
    }

    fn filled(&self, rows: Vec<usize>) -> Vec<usize> {
        self.0.records(rows.into_iter()).map(io::Record::filled).collect()
    }

    fn source<'py>(&self, py: Python<'py>, row: usize) -> PyResult<Bound<'py, PyString>> {
        PyString::from_bytes(py, self.0.records(row..=row).next().unwrap_or_default().source())
    }

    fn stored<'py>(&self, rows: Rows<'py>, column: usize) -> PyResult<Vector<'py>> {
        let numbers = self.0.chosen(rows.as_slice()?).map(|x| x.stored(column).unwrap_or(f64::NAN));
        Ok(PyArray1::from_iter(rows.py(), numbers))
    }

    #[pyo3(signature = (row, limit=usize::MAX))]
    fn row<'py>(
        &self,
        py: Python<'py>,
        row: usize,
        limit: usize,
    ) -> PyResult<Vec<Bound<'py, PyString>>> {
        let cells = self.0.records(row..=row).flat_map(io::Record::cells).take(limit);
        cells.map(|cell| PyString::from_bytes(py, &cell)).collect()
    }

    fn column<'py>(&self, rows: Rows<'py>, column: usize) -> PyResult<Vec<Bound<'py, PyString>>> {
        let records = self.0.chosen(rows.as_slice()?);
        records.map(|record| PyString::from_bytes(rows.py(), &record.get(column))).collect()
    }

    fn numbers<'py>(
        &self,
        rows: Rows<'py>,
        columns: Vec<usize>,
        missing: Vec<String>,
    ) -> PyResult<(Matrix<'py>, Vec<io::Seen>)> {
        let (py, rows) = (rows.py(), rows.as_slice()?);
        let (values, seen) = run(py, |control| self.0.numbers(rows, &columns, &missing, control))?;
        Ok((values.into_pyarray(py), seen))
    }

    fn texts<'py>(
        &self,
        rows: Rows<'py>,
        columns: Vec<usize>,
        watched: Vec<String>,
    ) -> PyResult<Vec<TextColumn<'py>>> {
        let (py, rows) = (rows.py(), rows.as_slice()?);
        let export = |io::TextColumn { texts, firsts, distinct, notable }| {
            let named = |(row, count)| Ok((PyString::from_bytes(py, texts.get(row))?, row, count));
            let notable = notable.into_iter().map(named).collect::<PyResult<_>>()?;
            let (bytes, offsets) = (texts.bytes.into_pyarray(py), texts.offsets.into_pyarray(py));
            Ok((bytes, offsets, firsts.into_pyarray(py), distinct, notable))
        };
        let found = run(py, |control| self.0.texts(rows, &columns, &watched, control))?;
        found.into_iter().map(export).collect()
    }
}

#[pyclass]
struct Workbook(io::Workbook);

/// [`run`], for which a panic of the library on a damaged workbook is the file's fault.
fn reading<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(&Control) -> phenokit_core::Result<T> + Send,
) -> PyResult<T> {
    run(py, |control| match catch_unwind(AssertUnwindSafe(|| work(control))) {
        Ok(result) => result,
        Err(panic) if panic.is::<String>() || panic.is::<&str>() => {
            Err(phenokit_core::Error::Input("the workbook is damaged; save it again".into()))
        }
        // Cancelling and a lack of memory unwind too.
        Err(other) => resume_unwind(other),
    })
}

#[pymethods]
impl Workbook {
    #[classattr]
    const UNCALCULATED: &'static str = io::UNCALCULATED;

    #[new]
    fn new(py: Python<'_>, content: &[u8]) -> PyResult<Self> {
        reading(py, |_| io::Workbook::open(content).map(Self))
    }

    fn sheets(&self) -> Vec<(String, bool)> {
        self.0.sheets()
    }

    fn preview(&mut self, py: Python<'_>, name: &str, rows: usize) -> PyResult<Cells> {
        reading(py, |control| self.0.preview(name, rows, control).map(Cells))
    }

    fn cells(
        &mut self,
        py: Python<'_>,
        name: &str,
        merged: Vec<(io::Position, io::Position)>,
    ) -> PyResult<Cells> {
        reading(py, |control| self.0.cells(name, &merged, control).map(Cells))
    }
}

#[pyfunction]
fn format_blocks(
    py: Python<'_>,
    values: PyReadonlyArray2<'_, f64>,
    lengths: Vec<usize>,
    missing: &str,
) -> PyResult<Vec<String>> {
    let values = values.as_array();
    run(py, |control| io::format_blocks(values, &lengths, missing, control))
}

#[derive(FromPyObject)]
enum Columns<'py> {
    Numbers(PyReadonlyArray2<'py, f64>),
    Integers(PyReadonlyArray2<'py, i64>),
    /// Text as Arrow keeps it: where each cell starts and the last ends, and the bytes.
    Arrow(Rows<'py>, PyReadonlyArray1<'py, u8>),
    /// The cells, and a letter for the kind of each unless all are text.
    Text(Vec<PyBackedStr>, PyBackedStr),
}

fn borrowed(cells: &[PyBackedStr]) -> Vec<&str> {
    cells.iter().map(|cell| &**cell).collect()
}

impl Columns<'_> {
    fn to_core(&self) -> PyResult<io::Columns<'_>> {
        let kind = |letter| match letter {
            b't' => io::Kind::Text,
            b'n' => io::Kind::Number,
            b'b' => io::Kind::Boolean,
            _ => io::Kind::Other,
        };
        Ok(match self {
            Self::Numbers(values) => io::Columns::Numbers(values.as_array()),
            Self::Integers(values) => io::Columns::Integers(values.as_array()),
            Self::Arrow(offsets, bytes) => {
                let text = str::from_utf8(bytes.as_slice()?).unwrap_or_default();
                let cell = |ends: &[i64]| text.get(ends[0] as usize..ends[1] as usize);
                let cells: Option<_> = offsets.as_slice()?.windows(2).map(cell).collect();
                let damaged = || PyValueError::new_err("a column's text is not in UTF-8");
                io::Columns::Text(cells.ok_or_else(damaged)?, vec![])
            }
            Self::Text(cells, kinds) => {
                io::Columns::Text(borrowed(cells), kinds.bytes().map(kind).collect())
            }
        })
    }
}

/// Delimited text, or without a `separator` an XLSX workbook.
#[pyfunction]
fn format_table<'py>(
    py: Python<'py>,
    header: Vec<PyBackedStr>,
    columns: Vec<Columns<'py>>,
    separator: Option<char>,
) -> PyResult<Vec<Flat<'py, u8>>> {
    let header = borrowed(&header);
    let columns: Vec<_> = columns.iter().map(Columns::to_core).collect::<PyResult<_>>()?;
    let parts = run(py, |control| match separator {
        Some(separator) => io::format_table(&header, &columns, separator, control),
        None => io::format_workbook(&header, &columns, control),
    })?;
    Ok(parts.into_iter().map(|part| part.into_pyarray(py)).collect())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(format_blocks, module)?)?;
    module.add_function(wrap_pyfunction!(format_table, module)?)?;
    module.add_function(wrap_pyfunction!(parse_tps, module)?)?;
    module.add_function(wrap_pyfunction!(parse_stream, module)?)?;
    module.add_class::<Cells>()?;
    module.add_class::<Workbook>()?;
    module.add_function(wrap_pyfunction!(parse_fields, module)?)
}
