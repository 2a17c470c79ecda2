use ndarray::{Array1, Array2};
use numpy::{IntoPyArray, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use phenokit_core::scan::{self, Contrasts, LeastP, Projection, Tail};
use phenokit_core::{Result, resample};
use pyo3::prelude::*;
use rayon::prelude::*;

use crate::linalg::{Matrix, Vector};
use crate::resample::Schedule;
use crate::runtime::run;

type Singles<'py> = PyReadonlyArray2<'py, f32>;
type Doubles<'py> = PyReadonlyArray2<'py, f64>;
type Products<'py> = Bound<'py, PyArray2<f32>>;
type TailOptions = (usize, usize, Option<[f64; 3]>);

#[derive(FromPyObject)]
enum Counts<'py> {
    Bytes(PyReadonlyArray2<'py, i8>),
    Singles(Singles<'py>),
    Doubles(Doubles<'py>),
}

#[derive(FromPyObject)]
struct Matrices<'py> {
    fixed: Singles<'py>,
    leading: usize,
    spreads: PyReadonlyArray1<'py, f32>,
    rotation: Singles<'py>,
    residuals: Singles<'py>,
    weights: Singles<'py>,
    pairs: PyReadonlyArray2<'py, u32>,
    excess: PyReadonlyArray1<'py, f32>,
}

#[pyfunction]
fn project_markers<'py>(
    py: Python<'py>,
    matrices: Matrices<'py>,
    counts: Counts<'py>,
    ploidy: f64,
    keep: bool,
) -> PyResult<(Matrix<'py>, Products<'py>, Products<'py>, Products<'py>)> {
    let projection = Projection {
        fixed: matrices.fixed.as_array(),
        leading: matrices.leading,
        spreads: matrices.spreads.as_slice()?,
        rotation: matrices.rotation.as_array(),
        residuals: matrices.residuals.as_array(),
        weights: matrices.weights.as_array(),
        pairs: matrices.pairs.as_slice()?.as_chunks().0,
        excess: matrices.excess.as_slice()?,
        ploidy,
    };
    macro_rules! project {
        ($counts:ident) => {{
            let counts = $counts.as_array();
            run(py, |control| projection.of(counts, keep, control))?
        }};
    }
    let found = match counts {
        Counts::Bytes(counts) => project!(counts),
        Counts::Singles(counts) => project!(counts),
        Counts::Doubles(counts) => project!(counts),
    };
    let [scores, variances, markers] =
        [found.scores, found.variances, found.markers].map(|x| x.into_pyarray(py));
    Ok((found.summaries.into_pyarray(py), scores, variances, markers))
}

#[pyfunction]
fn marker_p_values<'py>(
    py: Python<'py>,
    statistics: PyReadonlyArray1<'py, f64>,
    powers: Doubles<'py>,
    tail: TailOptions,
) -> PyResult<Vector<'py>> {
    let (statistics, powers) = (statistics.as_array(), powers.as_array());
    let tail = Tail::new(tail.0, tail.1, tail.2);
    let p =
        |marker: usize| tail.p(statistics[marker], std::array::from_fn(|k| powers[[k, marker]]));
    let all = || (0..statistics.len()).into_par_iter().map(p).collect::<Vec<_>>();
    Ok(run(py, |_| Ok(all()))?.into_pyarray(py))
}

#[pyfunction]
fn least_marker_p<'py>(
    schedule: &Bound<'py, Schedule>,
    markers: Singles<'py>,
    residuals: Singles<'py>,
    precisions: Singles<'py>,
    powers: Doubles<'py>,
    tail: TailOptions,
    patterns: usize,
) -> PyResult<Matrix<'py>> {
    let least = LeastP {
        markers: markers.as_array(),
        residuals: residuals.as_array(),
        precisions: precisions.as_array(),
        powers: powers.as_array(),
        tail: Tail::new(tail.0, tail.1, tail.2),
        patterns,
    };
    let py = schedule.py();
    schedule
        .get()
        .run(py, |schedule, range, control| resample::run(schedule, range, &least, control))
}

#[pyfunction]
fn genetic_share(
    py: Python<'_>,
    squares: Vec<f64>,
    spectrum: Vec<f64>,
    greatest: f64,
) -> PyResult<(f64, f64)> {
    run(py, |_| Ok(scan::genetic_share(&squares, &spectrum, greatest)))
}

#[pyfunction]
fn smooth_squares<'py>(
    py: Python<'py>,
    squares: Doubles<'py>,
    weights: Doubles<'py>,
    spectrum: Vec<f64>,
) -> PyResult<Matrix<'py>> {
    let (squares, weights) = (squares.as_array(), weights.as_array());
    Ok(run(py, |_| Ok(scan::smooth_squares(squares, weights, &spectrum)))?.into_pyarray(py))
}

/// The independent combinations of the traits, one a row, and the genetic share of each.
#[pyfunction]
fn canonical_variances<'py>(
    py: Python<'py>,
    values: Doubles<'py>,
    spectrum: Vec<f64>,
    greatest_share: f64,
) -> PyResult<(Matrix<'py>, Vector<'py>)> {
    let values = values.as_array();
    let contrasts = Contrasts { values, spectrum: &spectrum, marker: None, greatest_share };
    let fit = run(py, |control| contrasts.fit(None, control))?;
    Ok((fit.transform.into_pyarray(py), fit.shares.into_pyarray(py)))
}

/// With each row of `markers` in the model: Wald's statistic, and then the effect on each trait.
#[pyfunction]
fn refit_markers<'py>(
    py: Python<'py>,
    values: Doubles<'py>,
    spectrum: Vec<f64>,
    greatest_share: f64,
    start: Doubles<'py>,
    markers: Doubles<'py>,
) -> PyResult<Matrix<'py>> {
    let (values, start, markers) = (values.as_array(), start.as_array(), markers.as_array());
    let found = run(py, |control| {
        let refit = |marker: usize| -> Result<Vec<f64>> {
            let own = markers.row(marker).to_vec();
            let marker = Some(own.as_slice());
            let contrasts = Contrasts { values, spectrum: &spectrum, marker, greatest_share };
            let fit = contrasts.fit(Some(start), control)?;
            let effects = Array1::from_iter(fit.effects.iter().map(|own| own[0]));
            let statistic = fit.effects.iter().map(|[x, precision]| x * x * precision).sum();
            let back = phenokit_core::linalg::inverse(fit.transform.view());
            Ok([statistic].into_iter().chain(back.dot(&effects)).collect())
        };
        let rows = (0..markers.nrows()).into_par_iter().map(refit).collect::<Result<Vec<_>>>()?;
        Ok(Array2::from_shape_fn((rows.len(), 1 + values.nrows()), |(i, j)| rows[i][j]))
    })?;
    Ok(found.into_pyarray(py))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(project_markers, module)?)?;
    module.add_function(wrap_pyfunction!(marker_p_values, module)?)?;
    module.add_function(wrap_pyfunction!(least_marker_p, module)?)?;
    module.add_function(wrap_pyfunction!(genetic_share, module)?)?;
    module.add_function(wrap_pyfunction!(smooth_squares, module)?)?;
    module.add_function(wrap_pyfunction!(canonical_variances, module)?)?;
    module.add_function(wrap_pyfunction!(refit_markers, module)?)
}
