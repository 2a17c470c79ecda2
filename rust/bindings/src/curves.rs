use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray2, PyReadonlyArray3};
use phenokit_core::Error;
use phenokit_core::shape::{self, Anchored, Mirrors, Path, Sliders};
use pyo3::prelude::*;

use crate::linalg::Matrix;
use crate::runtime::{run, translate};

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

/// One curve of each specimen: its first row, its length, and its two landmarks' rows.
#[pyfunction]
fn anchor_polylines<'py>(
    py: Python<'py>,
    points: PyReadonlyArray2<'py, f64>,
    curves: Vec<[usize; 4]>,
) -> PyResult<Vec<Bound<'py, PyArray1<usize>>>> {
    let points = points.as_array();
    let found: Vec<_> = run(py, |control| {
        let each = curves.iter().enumerate().map(|(specimen, &[start, length, from, to])| {
            control.check()?;
            shape::anchor_polyline(points, Anchored { start, length, anchors: [from, to] })
                .ok_or(Error::Specimen { specimen, problem: "a landmark is off the curve".into() })
        });
        each.collect()
    })?;
    Ok(found.into_iter().map(|rows| rows.into_pyarray(py)).collect())
}

#[pyfunction]
fn slider_curves(rows: Vec<[i64; 3]>, landmarks: usize) -> PyResult<Vec<(Vec<usize>, bool)>> {
    Ok(Sliders::new(&rows, &[], landmarks, 3).map_err(translate)?.curves())
}

type Matched<'py> =
    (Bound<'py, PyArray2<i64>>, Bound<'py, PyArray2<bool>>, Matrix<'py>, Matrix<'py>, bool);

#[pyfunction]
fn match_curves<'py>(
    py: Python<'py>,
    coords: PyReadonlyArray3<'py, f64>,
    paths: Vec<(Vec<usize>, bool)>,
    reference: Option<(PyReadonlyArray2<'py, f64>, bool)>,
    mirrored: &str,
) -> PyResult<Matched<'py>> {
    let paths: Vec<_> =
        paths.into_iter().map(|(landmarks, cyclic)| Path { landmarks, cyclic }).collect();
    let mirrors = match mirrored {
        "flip" => Mirrors::Expected,
        "keep" => Mirrors::None,
        _ => Mirrors::Clear,
    };
    let (coords, reference) =
        (coords.as_array(), reference.as_ref().map(|x| (x.0.as_array(), x.1)));
    let found =
        run(py, |control| shape::match_curves(coords, &paths, reference, mirrors, control))?;
    Ok((
        found.order.into_pyarray(py),
        found.backwards.into_pyarray(py),
        found.gains.into_pyarray(py),
        found.misfits.into_pyarray(py),
        found.arbitrary,
    ))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(resample_polylines, module)?)?;
    module.add_function(wrap_pyfunction!(anchor_polylines, module)?)?;
    module.add_function(wrap_pyfunction!(slider_curves, module)?)?;
    module.add_function(wrap_pyfunction!(match_curves, module)?)
}
