use numpy::{IntoPyArray, PyArray3, PyReadonlyArray1, PyReadonlyArray2};
use phenokit_core::rrpp::studentised::{self, Projection, Summary};
use pyo3::prelude::*;

use crate::linalg::{Matrix, Vector};
use crate::resample::Schedule;
use crate::rrpp::{Hypothesis, Measure, Solution};
use crate::runtime::run;

/// `phenokit.rrpp.studentised.Pairs`.
#[derive(FromPyObject)]
struct Pairs<'py> {
    coordinates: PyReadonlyArray2<'py, f64>,
    tested: PyReadonlyArray2<'py, f64>,
    members: PyReadonlyArray2<'py, i64>,
    pattern: PyReadonlyArray2<'py, f64>,
    observed: PyReadonlyArray2<'py, f64>,
}

#[derive(FromPyObject)]
enum Contrasts<'py> {
    Pairs(Pairs<'py>),
    Terms(Vec<Hypothesis<'py>>),
}

impl Contrasts<'_> {
    /// What builds them, since that work belongs on the core's threads.
    fn builder(&self) -> Box<dyn FnOnce() -> studentised::Contrasts + Send + '_> {
        match self {
            Self::Terms(terms) => {
                let terms: Vec<_> = terms.iter().map(Hypothesis::to_core).collect();
                Box::new(move || studentised::Contrasts::of_terms(&terms))
            }
            Self::Pairs(pairs) => {
                let (rows, pattern) = (pairs.tested.as_array(), pairs.pattern.as_array());
                let members = pairs.members.as_array().mapv(|member| member as usize);
                let coordinates = pairs.coordinates.as_array();
                let lengths = coordinates.map_axis(ndarray::Axis(1), |row| row.dot(&row).sqrt());
                Box::new(move || {
                    studentised::Contrasts::of_groups(rows, lengths.view(), members.view(), pattern)
                })
            }
        }
    }
}

#[pyfunction]
#[pyo3(signature = (vectors, signs, levels, squares, floor, roots=None))]
fn row_variances<'py>(
    py: Python<'py>,
    vectors: PyReadonlyArray2<'py, f64>,
    signs: PyReadonlyArray1<'py, f64>,
    levels: Option<PyReadonlyArray1<'py, u32>>,
    squares: PyReadonlyArray1<'py, f64>,
    floor: f64,
    roots: Option<PyReadonlyArray1<'py, f64>>,
) -> PyResult<Vector<'py>> {
    let (levels, squares) = (levels.as_ref().map(|levels| levels.as_array()), squares.as_array());
    let (vectors, signs) = (vectors.as_array(), signs.as_array());
    let roots = roots.as_ref().map(|roots| roots.as_array());
    let projection = Projection { vectors, signs, levels, roots };
    let variances =
        run(py, |control| studentised::row_variances(projection, squares, floor, control));
    Ok(variances?.into_pyarray(py))
}

#[pyfunction]
fn effective_sizes<'py>(
    py: Python<'py>,
    solution: Solution<'py>,
    contrasts: Contrasts<'py>,
    units: Option<PyReadonlyArray1<'py, u32>>,
) -> PyResult<Vector<'py>> {
    let (basis, contrasts) = (solution.model().basis, contrasts.builder());
    let units = units.as_ref().map(|units| units.as_array());
    Ok(run(py, |_| Ok(contrasts().effective_sizes(basis, units)))?.into_pyarray(py))
}

#[pyfunction]
fn studentised_anova<'py>(
    py: Python<'py>,
    solution: Solution<'py>,
    hypotheses: Vec<Hypothesis<'py>>,
    variances: PyReadonlyArray1<'py, f64>,
    schedule: &Schedule,
) -> PyResult<Bound<'py, PyArray3<f64>>> {
    let (model, variances) = (solution.model(), variances.as_array());
    let tests: Vec<_> = hypotheses.iter().map(Hypothesis::to_core).collect();
    schedule.run(py, |schedule, draws, control| {
        studentised::anova(&model, &tests, variances, schedule, draws, control)
    })
}

#[pyfunction]
fn studentised_scales<'py>(
    py: Python<'py>,
    solution: Solution<'py>,
    contrasts: Contrasts<'py>,
    variances: PyReadonlyArray1<'py, f64>,
    schedule: &Schedule,
) -> PyResult<Matrix<'py>> {
    let (model, variances, build) = (solution.model(), variances.as_array(), contrasts.builder());
    schedule.run(py, |schedule, draws, control| {
        studentised::scales_alone(&model, &build(), variances, schedule, draws, control)
    })
}

/// `measure` is "squares" or, for pairs, one of their vectors.
#[pyfunction]
fn studentised_test<'py>(
    py: Python<'py>,
    solution: Solution<'py>,
    contrasts: Contrasts<'py>,
    variances: PyReadonlyArray1<'py, f64>,
    measure: Measure,
    schedule: &Schedule,
) -> PyResult<Bound<'py, PyArray3<f64>>> {
    let squares = matches!(&measure, Measure::Named(name) if name == "squares");
    let summary = match &contrasts {
        Contrasts::Pairs(pairs) if !squares => Summary::Vectors {
            coordinates: pairs.coordinates.as_array(),
            observed: pairs.observed.as_array(),
            measure: measure.to_core()?,
        },
        _ => Summary::Squares,
    };
    let (model, variances, build) = (solution.model(), variances.as_array(), contrasts.builder());
    schedule.run(py, |schedule, draws, control| {
        studentised::test(&model, &build(), variances, summary, schedule, draws, control)
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(row_variances, module)?)?;
    module.add_function(wrap_pyfunction!(effective_sizes, module)?)?;
    module.add_function(wrap_pyfunction!(studentised_scales, module)?)?;
    module.add_function(wrap_pyfunction!(studentised_anova, module)?)?;
    module.add_function(wrap_pyfunction!(studentised_test, module)?)
}
