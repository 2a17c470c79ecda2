use numpy::{
    IntoPyArray, PyArray1, PyArray3, PyReadonlyArray2, PyReadonlyArray3, PyUntypedArrayMethods,
};
use phenokit_core::outline::{self, Normalization, Silhouette};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::linalg::{Matrix, Vector};
use crate::runtime::{run, run_unless};

/// Images up to this size are done on the calling thread.
const FEW_PIXELS: usize = 1 << 20;

type Coefficients<'py> = Bound<'py, PyArray3<f64>>;

/// `as_slice` alone would also pass Fortran's order.
fn by_rows<'a, T: numpy::Element>(array: &'a PyReadonlyArray2<'_, T>) -> PyResult<&'a [T]> {
    array.as_array().to_slice().ok_or_else(|| PyValueError::new_err("the rows must be contiguous"))
}

#[pyfunction]
fn tone_counts<'py>(
    py: Python<'py>,
    image: PyReadonlyArray2<'py, u8>,
) -> PyResult<Bound<'py, PyArray1<i64>>> {
    let pixels = by_rows(&image)?;
    let counts = run_unless(pixels.len() <= FEW_PIXELS, py, |_| Ok(outline::tone_counts(pixels)))?;
    Ok(PyArray1::from_iter(py, counts.map(|count| count as i64)))
}

/// All objects' points, and a row for each: its number of points, area, holes and border.
#[pyfunction]
fn trace_objects<'py>(
    py: Python<'py>,
    image: PyReadonlyArray2<'py, u8>,
    level: f64,
    dark: bool,
    diagonals: bool,
    smooth: bool,
) -> PyResult<(Vector<'py>, Bound<'py, PyArray1<i64>>)> {
    let pixels = by_rows(&image)?;
    let silhouette = Silhouette { pixels, width: image.shape()[1], level, dark, diagonals };
    let (points, rows) = run_unless(pixels.len() <= FEW_PIXELS, py, |control| {
        let objects = silhouette.trace(smooth, control)?;
        let rows = objects.iter().flat_map(|x| [x.points.len(), x.area, x.holes, x.border]);
        let points: Vec<_> = objects.iter().map(|x| x.points.as_flattened()).collect();
        Ok((points.concat(), rows.map(|x| x as i64).collect::<Vec<_>>()))
    })?;
    Ok((points.into_pyarray(py), rows.into_pyarray(py)))
}

/// `spans` has each outline's first row among `points`, and its number of rows.
#[pyfunction]
fn fourier_series<'py>(
    py: Python<'py>,
    points: PyReadonlyArray2<'py, f64>,
    spans: PyReadonlyArray2<'py, i64>,
    harmonics: usize,
    true_lengths: bool,
) -> PyResult<(Coefficients<'py>, Matrix<'py>, Vector<'py>, Vec<usize>)> {
    let points = by_rows(&points)?.as_chunks::<2>().0;
    let spans = by_rows(&spans)?.as_chunks::<2>().0.iter();
    let outlines = spans.map(|&[start, count]| points.get(start as usize..)?.get(..count as usize));
    let outlines: Vec<_> = outlines
        .collect::<Option<_>>()
        .ok_or_else(|| PyValueError::new_err("an outline lies outside the points"))?;
    let series =
        run(py, |control| outline::elliptic_fourier(&outlines, harmonics, true_lengths, control))?;
    Ok((
        series.coefficients.into_pyarray(py),
        series.centres.into_pyarray(py),
        series.powers.into_pyarray(py),
        series.open,
    ))
}

type Normalized<'py> = (Coefficients<'py>, Vector<'py>, Matrix<'py>, Vec<usize>, Vec<usize>);

#[pyfunction]
fn normalize_series<'py>(
    py: Python<'py>,
    coefficients: PyReadonlyArray3<'py, f64>,
    method: &str,
    reference: Option<PyReadonlyArray2<'py, f64>>,
) -> PyResult<Normalized<'py>> {
    let method = match method {
        "ellipse" => Normalization::Ellipse,
        "mean" => Normalization::Mean,
        _ => Normalization::Automatic,
    };
    let (given, reference) = (coefficients.as_array(), reference.as_ref().map(|x| x.as_array()));
    let found = run(py, |control| outline::normalize(given, method, reference, control))?;
    Ok((
        found.coefficients.into_pyarray(py),
        found.sizes.into_pyarray(py),
        found.reference.into_pyarray(py),
        found.round,
        found.mirrored,
    ))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("LEADING_HARMONICS", outline::LEADING)?;
    module.add_function(wrap_pyfunction!(tone_counts, module)?)?;
    module.add_function(wrap_pyfunction!(trace_objects, module)?)?;
    module.add_function(wrap_pyfunction!(fourier_series, module)?)?;
    module.add_function(wrap_pyfunction!(normalize_series, module)?)
}
