use numpy::{IntoPyArray, PyReadonlyArray3};
use phenokit_core::posterior::{self, SUMMARY_COLUMNS, Sampling};
use pyo3::prelude::*;

use crate::linalg::Matrix;
use crate::runtime::run;

/// A range of chains, as `phenokit.posterior.Sampling` hands it to a sampler.
#[derive(FromPyObject)]
pub struct Chains(u64, usize, usize, usize, usize, usize);

impl From<Chains> for Sampling {
    fn from(Chains(seed, start, stop, warmup, draws, thin): Chains) -> Self {
        Self { seed, chains: start..stop, warmup, draws, thin }
    }
}

#[pyfunction]
fn summarise_draws<'py>(
    py: Python<'py>,
    draws: PyReadonlyArray3<'py, f64>,
    confidence: f64,
) -> PyResult<(Matrix<'py>, [&'static str; 8])> {
    let draws = draws.as_array();
    let table = run(py, |control| posterior::summarise(draws, confidence, control))?;
    Ok((table.into_pyarray(py), SUMMARY_COLUMNS))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(summarise_draws, module)?)
}
