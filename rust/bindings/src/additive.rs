use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use phenokit_core::additive;
use pyo3::prelude::*;

use crate::family::Values;
use crate::linalg::{Matrix, Vector};
use crate::resample::Schedule;
use crate::runtime::run;

type Table<'py> = PyReadonlyArray2<'py, f64>;
type Indices<'py> = PyReadonlyArray1<'py, i64>;

#[pyfunction]
fn b_splines<'py>(
    py: Python<'py>,
    x: Values<'py>,
    knots: Vec<f64>,
    degree: usize,
) -> PyResult<(Bound<'py, PyArray1<i64>>, Vector<'py>)> {
    let x = x.as_slice()?;
    let (starts, values) = run(py, |_| Ok(additive::b_splines(x, &knots, degree)))?;
    Ok((starts.into_pyarray(py), values.into_pyarray(py)))
}

#[pyfunction]
fn radial_eigen<'py>(
    py: Python<'py>,
    knots: Table<'py>,
    power: usize,
    count: usize,
) -> PyResult<(Vector<'py>, Matrix<'py>)> {
    let radial = additive::Radial { knots: knots.as_array(), power };
    let eigen = run(py, |control| radial.leading(count, control))?;
    Ok((eigen.values.into_pyarray(py), eigen.vectors.into_pyarray(py)))
}

#[pyfunction]
fn radial_sums<'py>(
    py: Python<'py>,
    knots: Table<'py>,
    power: usize,
    points: Table<'py>,
    weights: Table<'py>,
) -> PyResult<Matrix<'py>> {
    let (radial, points, weights) = (
        additive::Radial { knots: knots.as_array(), power },
        points.as_array(),
        weights.as_array(),
    );
    Ok(run(py, |control| radial.sums(points, weights, control))?.into_pyarray(py))
}

#[pyfunction]
fn weighted_tail(x: f64, weights: Vec<f64>, count: f64, df: f64) -> f64 {
    additive::weighted_tail(x, &weights, count, df)
}

#[pyfunction]
fn gower_distances<'py>(
    py: Python<'py>,
    traits: Table<'py>,
    ranges: Vec<f64>,
) -> PyResult<Vector<'py>> {
    let traits = traits.as_array();
    Ok(run(py, |control| additive::gower_distances(traits, &ranges, control))?.into_pyarray(py))
}

#[pyfunction]
fn neighbour_differences<'py>(
    py: Python<'py>,
    residuals: Values<'py>,
    pairs: Vec<Indices<'py>>,
    draws: &Schedule,
) -> PyResult<Matrix<'py>> {
    let residuals = residuals.as_slice()?;
    let pairs = pairs.iter().map(|pairs| pairs.as_slice()).collect::<Result<Vec<_>, _>>()?;
    let values = run(py, |control| {
        additive::neighbour_differences(residuals, &pairs, &draws.schedule, draws.range(), control)
    });
    Ok(values?.into_pyarray(py))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(weighted_tail, module)?)?;
    module.add_function(wrap_pyfunction!(gower_distances, module)?)?;
    module.add_function(wrap_pyfunction!(b_splines, module)?)?;
    module.add_function(wrap_pyfunction!(radial_eigen, module)?)?;
    module.add_function(wrap_pyfunction!(radial_sums, module)?)?;
    module.add_function(wrap_pyfunction!(neighbour_differences, module)?)
}
