use ndarray::Array2;
use numpy::{IntoPyArray, PyArray2, PyReadonlyArray2, PyReadonlyArray3};
use phenokit_core::network::{
    self, Algorithm, Criterion, Graph, Knowledge, Learner, Replicates, Scorer,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::linalg::{Matrix, Vector};
use crate::runtime::run;

type Marks<'py> = Bound<'py, PyArray2<bool>>;

fn graph(marks: &PyReadonlyArray2<'_, bool>) -> Graph {
    let marks = marks.as_array();
    Graph::from_fn(marks.nrows(), |from, to| marks[[from, to]])
}

fn marks<'py>(py: Python<'py>, graph: &Graph) -> Marks<'py> {
    let shape = (graph.nodes(), graph.nodes());
    Array2::from_shape_fn(shape, |(from, to)| graph.has(from, to)).into_pyarray(py)
}

/// Read from `phenokit.network.settings.Criterion`.
#[derive(FromPyObject)]
struct Scoring {
    penalty: f64,
    prior: Option<(f64, f64)>,
}

impl Scoring {
    fn criterion(&self) -> Criterion {
        match self.prior {
            Some((mean_weight, df)) => Criterion::Bge { mean_weight, df },
            None => Criterion::Penalised { penalty: self.penalty },
        }
    }
}

/// Read from `phenokit.network.settings.Search`.
#[derive(FromPyObject)]
struct Search<'py> {
    algorithm: String,
    criterion: Scoring,
    allowed: PyReadonlyArray2<'py, bool>,
    required: PyReadonlyArray2<'py, bool>,
    max_parents: usize,
    restarts: usize,
    alpha: f64,
    seed: u64,
    errors: Option<PyReadonlyArray3<'py, f64>>,
}

impl Search<'_> {
    fn learner(&self, rows: usize) -> PyResult<Learner> {
        let algorithm = match self.algorithm.as_str() {
            "hc" => Algorithm::HillClimbing,
            "tabu" => Algorithm::Tabu,
            "mmhc" => Algorithm::Mmhc,
            "rsmax2" => Algorithm::Rsmax2,
            "pc_stable" => Algorithm::PcStable,
            "exact" => Algorithm::Exact,
            other => return Err(PyValueError::new_err(format!("unknown algorithm {other}"))),
        };
        let (allowed, required) = (graph(&self.allowed), graph(&self.required));
        let knowledge = Knowledge { allowed, required, max_parents: self.max_parents };
        let criterion = self.criterion.criterion();
        let learner =
            Learner::new(algorithm, criterion, knowledge, self.restarts, self.alpha, rows);
        Ok(match &self.errors {
            Some(errors) => learner.with_errors(errors.as_array().to_owned()),
            None => learner,
        })
    }
}

#[pyfunction]
fn network_moments<'py>(
    py: Python<'py>,
    data: PyReadonlyArray2<'py, f64>,
    columns: Vec<usize>,
) -> PyResult<(Vector<'py>, Matrix<'py>)> {
    let data = data.as_array();
    let (means, scatter) = run(py, |control| network::moments(data, &columns, control))?;
    Ok((means.into_pyarray(py), scatter.into_pyarray(py)))
}

#[pyfunction]
fn network_regressions<'py>(
    py: Python<'py>,
    scatter: PyReadonlyArray2<'py, f64>,
    rows: usize,
    dag: PyReadonlyArray2<'py, bool>,
) -> PyResult<(Matrix<'py>, Matrix<'py>, Vector<'py>)> {
    let (scatter, dag) = (scatter.as_array(), graph(&dag));
    let fits = run(py, |_| Ok(network::regressions(scatter, rows, &dag)))?;
    Ok((
        fits.slopes.into_pyarray(py),
        fits.errors.into_pyarray(py),
        fits.variances.into_pyarray(py),
    ))
}

#[pyfunction]
fn network_effect_errors<'py>(
    py: Python<'py>,
    scatter: PyReadonlyArray2<'py, f64>,
    rows: usize,
    dag: PyReadonlyArray2<'py, bool>,
    targets: Vec<(usize, f64)>,
) -> PyResult<Vector<'py>> {
    let (scatter, dag) = (scatter.as_array(), graph(&dag));
    Ok(run(py, |_| Ok(network::effect_errors(scatter, rows, &dag, &targets)))?.into_pyarray(py))
}

#[pyfunction]
fn network_learn<'py>(
    py: Python<'py>,
    scatter: PyReadonlyArray2<'py, f64>,
    rows: usize,
    search: Search<'py>,
) -> PyResult<(Marks<'py>, Marks<'py>)> {
    let (scatter, learner, seed) = (scatter.as_array(), search.learner(rows)?, search.seed);
    let order: Vec<usize> = (0..scatter.nrows()).rev().collect();
    let learnt = run(py, |control| learner.learn(scatter, &order, seed, control))?;
    Ok((marks(py, &learnt.dag), marks(py, &learnt.pattern)))
}

#[derive(FromPyObject)]
enum Source<'py> {
    Rows(PyReadonlyArray2<'py, f64>),
    Matrices(PyReadonlyArray3<'py, f64>),
}

#[pyfunction]
fn network_bootstrap<'py>(
    py: Python<'py>,
    source: Source<'py>,
    rows: usize,
    search: Search<'py>,
    start: usize,
    stop: usize,
) -> PyResult<Matrix<'py>> {
    let source = match &source {
        Source::Rows(data) => Replicates::Rows(data.as_array()),
        Source::Matrices(all) => Replicates::Matrices(all.as_array()),
    };
    let (learner, seed) = (search.learner(rows)?, search.seed);
    let codes =
        run(py, |control| network::bootstrap(source, &learner, seed, start..stop, control))?;
    Ok(codes.into_pyarray(py))
}

#[pyfunction]
fn network_scores<'py>(
    py: Python<'py>,
    scatter: PyReadonlyArray2<'py, f64>,
    rows: usize,
    criterion: Scoring,
    dag: PyReadonlyArray2<'py, bool>,
) -> PyResult<Vector<'py>> {
    let (scatter, criterion, dag) = (scatter.as_array(), criterion.criterion(), graph(&dag));
    let scores = run(py, |_| Ok(Scorer::new(scatter, rows, criterion).node_scores(&dag.parents())));
    Ok(scores?.into_pyarray(py))
}

#[pyfunction]
fn network_class<'py>(
    py: Python<'py>,
    dag: PyReadonlyArray2<'py, bool>,
    allowed: PyReadonlyArray2<'py, bool>,
) -> Marks<'py> {
    marks(py, &graph(&dag).equivalence_class(&graph(&allowed)))
}

#[pyfunction]
fn network_effects<'py>(
    py: Python<'py>,
    scatter: PyReadonlyArray2<'py, f64>,
    pattern: PyReadonlyArray2<'py, bool>,
    equivalent: bool,
    targets: Vec<(usize, f64)>,
) -> PyResult<(Vector<'py>, Vector<'py>, bool)> {
    let (scatter, pattern) = (scatter.as_array(), graph(&pattern));
    let range =
        run(py, |control| network::effect_range(scatter, &pattern, equivalent, &targets, control))?;
    Ok((range.lowest.into_pyarray(py), range.highest.into_pyarray(py), range.complete))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("NETWORK_PAIRS_PER_VALUE", network::PAIRS_PER_VALUE)?;
    module.add_function(wrap_pyfunction!(network_moments, module)?)?;
    module.add_function(wrap_pyfunction!(network_regressions, module)?)?;
    module.add_function(wrap_pyfunction!(network_effect_errors, module)?)?;
    module.add_function(wrap_pyfunction!(network_learn, module)?)?;
    module.add_function(wrap_pyfunction!(network_bootstrap, module)?)?;
    module.add_function(wrap_pyfunction!(network_scores, module)?)?;
    module.add_function(wrap_pyfunction!(network_class, module)?)?;
    module.add_function(wrap_pyfunction!(network_effects, module)?)
}
