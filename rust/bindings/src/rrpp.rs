use numpy::{IntoPyArray, PyArray3, PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray2};
use phenokit_core::rrpp;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::linalg::Matrix;
use crate::resample::Schedule;
use crate::runtime::run;

/// The arrays of `phenokit.rrpp.solution.Solution`.
#[derive(FromPyObject)]
pub struct Solution<'py> {
    basis: PyReadonlyArray2<'py, f64>,
    effects: PyReadonlyArray2<'py, f64>,
    residuals: PyReadonlyArray2<'py, f64>,
    groupings: PyReadonlyArray2<'py, u32>,
}

impl Solution<'_> {
    pub fn model(&self) -> rrpp::Model<'_> {
        rrpp::Model {
            basis: self.basis.as_array(),
            effects: self.effects.as_array(),
            residuals: self.residuals.as_array(),
            groupings: self.groupings.as_array(),
        }
    }
}

/// `phenokit.rrpp.hypotheses.Hypothesis`.
#[derive(FromPyObject)]
pub struct Hypothesis<'py> {
    full: PyReadonlyArray2<'py, f64>,
    reduced: usize,
    null: usize,
}

impl Hypothesis<'_> {
    pub fn to_core(&self) -> rrpp::Hypothesis {
        let full = self.full.as_array().to_owned();
        rrpp::Hypothesis { full, reduced: self.reduced, null: self.null }
    }
}

#[pyfunction]
fn least_squares<'py>(
    py: Python<'py>,
    design: PyReadonlyArray2<'py, f64>,
    mut response: PyReadwriteArray2<'py, f64>,
) -> PyResult<(Matrix<'py>, Vec<usize>, Matrix<'py>, Matrix<'py>)> {
    let (design, response) = (design.as_array(), response.as_array_mut());
    let fit = run(py, |_| rrpp::least_squares(design, response))?;
    let basis = fit.basis.vectors.into_pyarray(py);
    Ok((basis, fit.basis.kept, fit.columns.into_pyarray(py), fit.effects.into_pyarray(py)))
}

#[pyfunction]
fn span<'py>(
    py: Python<'py>,
    vectors: PyReadonlyArray2<'py, f64>,
) -> PyResult<(Matrix<'py>, Vec<usize>)> {
    let vectors = vectors.as_array();
    let basis = run(py, |_| Ok(rrpp::span(vectors)))?;
    Ok((basis.vectors.into_pyarray(py), basis.kept))
}

#[pyfunction]
fn principal_coordinates<'py>(
    py: Python<'py>,
    distances: PyReadonlyArray2<'py, f64>,
) -> PyResult<(Matrix<'py>, f64)> {
    let distances = distances.as_array();
    let (points, constant) = run(py, |control| rrpp::principal_coordinates(distances, control))?;
    Ok((points.into_pyarray(py), constant))
}

#[pyfunction]
fn anova<'py>(
    py: Python<'py>,
    solution: Solution<'py>,
    hypotheses: Vec<Hypothesis<'py>>,
    schedule: &Schedule,
) -> PyResult<Bound<'py, PyArray3<f64>>> {
    let model = solution.model();
    let tests: Vec<_> = hypotheses.iter().map(Hypothesis::to_core).collect();
    schedule
        .run(py, |schedule, draws, control| rrpp::anova(&model, &tests, schedule, draws, control))
}

#[pyfunction]
fn manova<'py>(
    py: Python<'py>,
    solution: Solution<'py>,
    hypothesis: Hypothesis<'py>,
    schedule: &Schedule,
) -> PyResult<Matrix<'py>> {
    let (model, test) = (solution.model(), hypothesis.to_core());
    schedule.run(py, |schedule, draws, control| {
        rrpp::manova(&model, &test, false, schedule, draws, control)
    })
}

#[pyfunction]
fn penalised_manova<'py>(
    term: PyReadonlyArray2<'py, f64>,
    factors: PyReadonlyArray2<'py, f64>,
    added: usize,
    diagonal: PyReadonlyArray1<'py, f64>,
    stretch: f64,
    groupings: PyReadonlyArray2<'py, u32>,
    schedule: &Schedule,
) -> PyResult<Matrix<'py>> {
    let (py, term) = (term.py(), term.as_array());
    let (factors, diagonal) = (factors.as_array(), diagonal.as_array());
    let groupings = groupings.as_array();
    let precision = rrpp::RowPrecision { factors, added, diagonal, stretch };
    schedule.run(py, |schedule, draws, control| {
        rrpp::penalised_manova(term, precision, groupings, schedule, draws, control)
    })
}

/// Not an argument of `manova`, whose arguments are the key of its draws in a checkpoint.
#[pyfunction]
fn studentised_manova<'py>(
    py: Python<'py>,
    solution: Solution<'py>,
    hypothesis: Hypothesis<'py>,
    schedule: &Schedule,
) -> PyResult<Matrix<'py>> {
    let (model, test) = (solution.model(), hypothesis.to_core());
    schedule.run(py, |schedule, draws, control| {
        rrpp::manova(&model, &test, true, schedule, draws, control)
    })
}

#[pyfunction]
#[pyo3(signature = (values, groupings, vectors, hints, schedule, roots=None))]
fn explained<'py>(
    py: Python<'py>,
    values: PyReadonlyArray2<'py, f64>,
    groupings: PyReadonlyArray2<'py, u32>,
    vectors: PyReadonlyArray2<'py, f64>,
    hints: PyReadonlyArray2<'py, u32>,
    schedule: &Schedule,
    roots: Option<PyReadonlyArray1<'py, f64>>,
) -> PyResult<Matrix<'py>> {
    let (values, vectors) = (values.as_array(), vectors.as_array());
    let (roots, hints) = (roots.as_ref().map(|roots| roots.as_array()), hints.as_array());
    let groupings = (groupings.as_array(), roots);
    schedule.run(py, |schedule, draws, control| {
        rrpp::explained(values, groupings, vectors, hints, schedule, draws, control)
    })
}

#[pyfunction]
#[pyo3(signature = (white, levels, vectors, weights, schedule, roots=None))]
fn explained_roots<'py>(
    white: PyReadonlyArray2<'py, f64>,
    levels: PyReadonlyArray1<'py, u32>,
    vectors: PyReadonlyArray2<'py, f64>,
    weights: PyReadonlyArray2<'py, f64>,
    schedule: &Schedule,
    roots: Option<PyReadonlyArray1<'py, f64>>,
) -> PyResult<Matrix<'py>> {
    let (py, white) = (white.py(), white.as_array());
    let levels = (levels.as_array(), roots.as_ref().map(|roots| roots.as_array()));
    let (vectors, weights) = (vectors.as_array(), weights.as_array());
    schedule.run(py, |schedule, draws, control| {
        rrpp::explained_roots(white, levels, vectors, weights, schedule, draws, control)
    })
}

#[pyfunction]
fn quadratic_forms<'py>(
    solution: Solution<'py>,
    products: PyReadonlyArray2<'py, f64>,
    coordinates: PyReadonlyArray2<'py, f64>,
    schedule: &Schedule,
) -> PyResult<Matrix<'py>> {
    let (py, model) = (products.py(), solution.model());
    let (products, coordinates) = (products.as_array(), coordinates.as_array());
    schedule.run(py, |schedule, draws, control| {
        rrpp::quadratic_forms(&model, products, coordinates, schedule, draws, control)
    })
}

/// A measure's name, or the numbers of paths and of points on each.
#[derive(FromPyObject)]
pub enum Measure {
    Named(String),
    Paths(usize, usize),
}

impl Measure {
    pub fn to_core(&self) -> PyResult<rrpp::Measure> {
        let name = match self {
            &Self::Paths(groups, points) => {
                return Ok(rrpp::Measure::Trajectories { groups, points });
            }
            Self::Named(name) => name.as_str(),
        };
        match name {
            "values" => Ok(rrpp::Measure::Values),
            "lengths" => Ok(rrpp::Measure::Lengths),
            "distance" => Ok(rrpp::Measure::Distances),
            "angle" => Ok(rrpp::Measure::Angles),
            "length" => Ok(rrpp::Measure::LengthDifferences),
            _ => Err(PyValueError::new_err(format!("there is no measure {name:?}"))),
        }
    }
}

#[pyfunction]
#[pyo3(signature = (solution, null, combinations, measure, schedule, of_residuals=None))]
fn refit<'py>(
    py: Python<'py>,
    solution: Solution<'py>,
    null: PyReadonlyArray2<'py, f64>,
    combinations: PyReadonlyArray2<'py, f64>,
    measure: Measure,
    schedule: &Schedule,
    of_residuals: Option<PyReadonlyArray2<'py, f64>>,
) -> PyResult<Matrix<'py>> {
    let (model, null) = (solution.model(), null.as_array());
    let of_residuals = of_residuals.as_ref().unwrap_or(&combinations).as_array();
    let vectors = rrpp::Vectors { of_fitted: combinations.as_array(), of_residuals };
    let measure = measure.to_core()?;
    schedule.run(py, |schedule, draws, control| {
        rrpp::refit(&model, null, vectors, measure, schedule, draws, control)
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(manova, module)?)?;
    module.add_function(wrap_pyfunction!(penalised_manova, module)?)?;
    module.add_function(wrap_pyfunction!(studentised_manova, module)?)?;
    module.add_function(wrap_pyfunction!(explained, module)?)?;
    module.add_function(wrap_pyfunction!(explained_roots, module)?)?;
    module.add_function(wrap_pyfunction!(quadratic_forms, module)?)?;
    module.add_function(wrap_pyfunction!(refit, module)?)?;
    module.add_function(wrap_pyfunction!(least_squares, module)?)?;
    module.add_function(wrap_pyfunction!(span, module)?)?;
    module.add_function(wrap_pyfunction!(principal_coordinates, module)?)?;
    module.add_function(wrap_pyfunction!(anova, module)?)
}
