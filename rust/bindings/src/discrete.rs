use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use phenokit_core::evolution::discrete::{Chain, RateModel};
use phenokit_core::runtime::Control;
use pyo3::prelude::*;

use crate::linalg::{Matrix, Vector};
use crate::runtime::run;
use crate::tree::{BorrowedBranches, Nodes, from_branches, nodes};

/// A tree, its tips' likelihoods, and the root's prior unless that is FitzJohn's.
type Character<'py> = (BorrowedBranches<'py>, PyReadonlyArray2<'py, f64>, Option<Vec<f64>>);

fn with_chain<T: Send>(
    (branches, tips, prior): Character<'_>,
    work: impl FnOnce(Chain<'_>, &Control) -> phenokit_core::Result<T> + Send,
) -> PyResult<T> {
    let (py, tree, tips) = (tips.py(), from_branches(&branches)?, tips.as_array());
    run(py, |control| work(Chain::new(&tree, tips, prior), control))
}

fn parameters(pattern: &PyReadonlyArray1<'_, i64>) -> Vec<Option<usize>> {
    pattern.as_array().iter().map(|&x| usize::try_from(x).ok()).collect()
}

#[pyfunction]
fn discrete_rates(
    character: Character<'_>,
    pattern: PyReadonlyArray1<'_, i64>,
) -> PyResult<(Vec<f64>, bool)> {
    let pattern = parameters(&pattern);
    with_chain(character, |chain, control| RateModel::new(chain, &pattern, control)?.fit(control))
}

#[pyfunction]
fn discrete_limits<'py>(
    character: Character<'py>,
    pattern: PyReadonlyArray1<'py, i64>,
    rates: Vec<f64>,
    drop: f64,
) -> PyResult<Matrix<'py>> {
    let (py, pattern) = (pattern.py(), parameters(&pattern));
    let limits = with_chain(character, |chain, control| {
        RateModel::new(chain, &pattern, control)?.limits(&rates, drop, control)
    })?;
    Ok(limits.into_pyarray(py))
}

#[pyfunction]
fn discrete_summary<'py>(
    py: Python<'py>,
    character: Character<'py>,
    rates: Vec<f64>,
) -> PyResult<(f64, Matrix<'py>, Matrix<'py>)> {
    let found = with_chain(character, |mut chain, _| chain.summary(&rates))?;
    Ok((found.log_likelihood, found.marginal.into_pyarray(py), found.slopes.into_pyarray(py)))
}

type Map<'py> = (usize, Nodes<'py>, Nodes<'py>, Vector<'py>);

#[pyfunction]
fn discrete_maps<'py>(
    py: Python<'py>,
    character: Character<'py>,
    rates: Vec<f64>,
    count: usize,
    seed: u64,
) -> PyResult<Vec<Map<'py>>> {
    let maps =
        with_chain(character, |mut chain, control| chain.maps(&rates, count, seed, control))?;
    Ok(maps
        .into_iter()
        .map(|x| (x.root, nodes(py, &x.nodes), nodes(py, &x.states), x.lengths.into_pyarray(py)))
        .collect())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(discrete_rates, module)?)?;
    module.add_function(wrap_pyfunction!(discrete_limits, module)?)?;
    module.add_function(wrap_pyfunction!(discrete_summary, module)?)?;
    module.add_function(wrap_pyfunction!(discrete_maps, module)?)
}
