use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use phenokit_core::additive::{self, DiagonalMargin, Kernel, Margin, RadialBasis, Splines};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::family::Values;
use crate::linalg::{Matrix, Vector};
use crate::resample::Schedule;
use crate::runtime::run;

type Table<'py> = PyReadonlyArray2<'py, f64>;
type Indices<'py> = PyReadonlyArray1<'py, i64>;

/// The transform, the penalty, the size of its null space, and whether monomials span that.
type MarginIn<'py> = (Option<Table<'py>>, Table<'py>, usize, bool);
type MarginOut<'py> = (Option<Matrix<'py>>, Matrix<'py>, usize);
type DiagonalOut<'py> = (Matrix<'py>, Vector<'py>, usize);
/// The centre, unit, knots, kernel, weights, exponents and the monomials' sizes.
type RadialParts<V, M> = (V, f64, M, (String, f64), M, Vec<Vec<usize>>, V);

fn margin((transform, penalty, null, monomials): MarginIn<'_>) -> Margin {
    let transform = transform.map(|x| x.as_array().to_owned());
    Margin { transform, penalty: penalty.as_array().to_owned(), null, monomials }
}

fn margin_out(py: Python<'_>, margin: Margin) -> MarginOut<'_> {
    (margin.transform.map(|x| x.into_pyarray(py)), margin.penalty.into_pyarray(py), margin.null)
}

fn diagonal_out(py: Python<'_>, margin: DiagonalMargin) -> DiagonalOut<'_> {
    (margin.transform.into_pyarray(py), margin.strengths.into_pyarray(py), margin.null)
}

fn kernel(name: &str, power: f64) -> PyResult<Kernel> {
    match name {
        "thin plate" => Ok(Kernel::ThinPlate(power as usize)),
        "spherical" => Ok(Kernel::Spherical),
        "power exponential" => Ok(Kernel::PowerExponential(power)),
        "matern" => Ok(Kernel::Matern(power as usize)),
        _ => Err(PyValueError::new_err(format!("there is no kernel called {name}"))),
    }
}

type RadialOut<'py> = (RadialParts<Vector<'py>, Matrix<'py>>, MarginOut<'py>);

fn radial_out(py: Python<'_>, (basis, margin): (RadialBasis, Margin)) -> RadialOut<'_> {
    let (name, power) = match basis.kernel {
        Kernel::ThinPlate(power) => ("thin plate", power as f64),
        Kernel::Spherical => ("spherical", 0.0),
        Kernel::PowerExponential(power) => ("power exponential", power),
        Kernel::Matern(order) => ("matern", order as f64),
    };
    let parts = (
        basis.centre.into_pyarray(py),
        basis.unit,
        basis.knots.into_pyarray(py),
        (name.to_owned(), power),
        basis.weights.into_pyarray(py),
        basis.exponents,
        basis.sizes.into_pyarray(py),
    );
    (parts, margin_out(py, margin))
}

#[pyfunction]
fn b_splines<'py>(
    py: Python<'py>,
    x: Values<'py>,
    knots: Vec<f64>,
    degree: usize,
    cyclic: bool,
) -> PyResult<(Bound<'py, PyArray1<i64>>, Vector<'py>)> {
    let x = x.as_slice()?;
    let (starts, values) = run(py, |_| Ok(Splines { knots, degree, cyclic }.strip(x)))?;
    Ok((starts.into_pyarray(py), values.into_pyarray(py)))
}

#[pyfunction]
fn quantile_knots(distinct: Values<'_>, count: usize) -> PyResult<Vec<f64>> {
    Ok(additive::quantile_knots(distinct.as_slice()?, count))
}

#[pyfunction]
fn even_knots(ends: (f64, f64), count: usize, degree: usize, cyclic: bool) -> Vec<f64> {
    additive::even_knots(ends, count, degree, cyclic)
}

#[pyfunction]
fn cubic_spline(
    py: Python<'_>,
    knots: Vec<f64>,
    cyclic: bool,
) -> PyResult<(Vec<f64>, MarginOut<'_>)> {
    let (basis, margin) = run(py, |_| Ok(Splines::cubic(&knots, cyclic)))?;
    Ok((basis.knots, margin_out(py, margin)))
}

#[pyfunction]
fn p_spline(
    py: Python<'_>,
    knots: Vec<f64>,
    degree: usize,
    order: usize,
    cyclic: bool,
) -> PyResult<(Vec<f64>, MarginOut<'_>)> {
    let (basis, margin) = run(py, |_| Ok(Splines::p_spline(&knots, degree, order, cyclic)))?;
    Ok((basis.knots, margin_out(py, margin)))
}

#[pyfunction]
fn thin_plate<'py>(
    py: Python<'py>,
    points: Table<'py>,
    knots: Table<'py>,
    count: usize,
    order: usize,
    shrink: bool,
) -> PyResult<RadialOut<'py>> {
    let (points, knots) = (points.as_array(), knots.as_array());
    let made = run(py, |control| match shrink {
        true => RadialBasis::shrinkage(points, knots, count, order, control),
        false => RadialBasis::thin_plate(points, knots, count, order, control),
    });
    Ok(radial_out(py, made?))
}

#[pyfunction]
fn gaussian_process<'py>(
    py: Python<'py>,
    points: Table<'py>,
    knots: Table<'py>,
    count: usize,
    correlation: (String, f64),
    range: Option<f64>,
    trend: bool,
) -> PyResult<RadialOut<'py>> {
    let (points, knots) = (points.as_array(), knots.as_array());
    let kernel = kernel(&correlation.0, correlation.1)?;
    let made = run(py, |control| {
        RadialBasis::gaussian_process(points, knots, count, kernel, range, trend, control)
    });
    Ok(radial_out(py, made?))
}

#[pyfunction]
fn radial_columns<'py>(
    py: Python<'py>,
    basis: RadialParts<Values<'py>, Table<'py>>,
    points: Table<'py>,
) -> PyResult<Matrix<'py>> {
    let (centre, unit, knots, (name, power), weights, exponents, sizes) = basis;
    let basis = RadialBasis {
        centre: centre.as_array().to_owned(),
        unit,
        knots: knots.as_array().to_owned(),
        kernel: kernel(&name, power)?,
        weights: weights.as_array().to_owned(),
        exponents,
        sizes: sizes.as_array().to_owned(),
    };
    let points = points.as_array();
    Ok(run(py, |control| basis.columns(points, control))?.into_pyarray(py))
}

#[pyfunction]
fn margin_diagonalised<'py>(py: Python<'py>, given: MarginIn<'py>) -> PyResult<DiagonalOut<'py>> {
    let given = margin(given);
    Ok(diagonal_out(py, run(py, |control| given.diagonalised(control))?))
}

#[pyfunction]
fn margin_centred<'py>(
    py: Python<'py>,
    given: MarginIn<'py>,
    sums: Values<'py>,
) -> PyResult<MarginOut<'py>> {
    let (given, sums) = (margin(given), sums.as_array());
    Ok(margin_out(py, run(py, |control| given.centred(sums, control))?))
}

#[pyfunction]
fn margin_by_values<'py>(
    py: Python<'py>,
    given: MarginIn<'py>,
    values: Table<'py>,
) -> PyResult<MarginOut<'py>> {
    let (given, values) = (margin(given), values.as_array());
    Ok(margin_out(py, run(py, |_| given.by_values(values))?))
}

#[pyfunction]
fn margin_whitened<'py>(
    py: Python<'py>,
    given: MarginIn<'py>,
    values: Table<'py>,
    orthogonal: bool,
) -> PyResult<DiagonalOut<'py>> {
    let (given, values) = (margin(given), values.as_array());
    let whitened = run(py, |control| match orthogonal {
        true => given.orthogonal(values, control),
        false => given.whitened(values, control),
    });
    Ok(diagonal_out(py, whitened?))
}

#[pyfunction]
fn margin_reduced<'py>(
    py: Python<'py>,
    given: MarginIn<'py>,
    counts: Values<'py>,
    rank: usize,
) -> PyResult<DiagonalOut<'py>> {
    let (given, counts) = (margin(given), counts.as_array());
    Ok(diagonal_out(py, run(py, |control| given.reduced(counts, rank, control))?))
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
    module.add_function(wrap_pyfunction!(quantile_knots, module)?)?;
    module.add_function(wrap_pyfunction!(even_knots, module)?)?;
    module.add_function(wrap_pyfunction!(cubic_spline, module)?)?;
    module.add_function(wrap_pyfunction!(p_spline, module)?)?;
    module.add_function(wrap_pyfunction!(thin_plate, module)?)?;
    module.add_function(wrap_pyfunction!(gaussian_process, module)?)?;
    module.add_function(wrap_pyfunction!(radial_columns, module)?)?;
    module.add_function(wrap_pyfunction!(margin_diagonalised, module)?)?;
    module.add_function(wrap_pyfunction!(margin_centred, module)?)?;
    module.add_function(wrap_pyfunction!(margin_by_values, module)?)?;
    module.add_function(wrap_pyfunction!(margin_whitened, module)?)?;
    module.add_function(wrap_pyfunction!(margin_reduced, module)?)?;
    module.add_function(wrap_pyfunction!(neighbour_differences, module)?)
}
