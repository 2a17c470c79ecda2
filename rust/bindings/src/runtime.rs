//! Runs core work on a team of threads, while the calling thread watches for Ctrl-C.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ndarray::Array2;
use numpy::PyReadonlyArray2;
use phenokit_core::runtime::{Control, Team, memory};
use phenokit_core::{Error, Result};
use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyRuntimeError};
use pyo3::import_exception;
use pyo3::prelude::*;

import_exception!(phenokit.errors, InputError);
import_exception!(phenokit.errors, SpecimenError);
import_exception!(phenokit.errors, NotPositiveDefiniteError);

const FAILED: &str = "phenokit failed internally; please report this input";

#[global_allocator]
static ALLOCATOR: memory::Guarded = memory::Guarded;

pub fn translate(error: Error) -> PyErr {
    match error {
        Error::Specimen { specimen, problem } => SpecimenError::new_err((specimen, problem)),
        Error::NotPositiveDefinite { row } => NotPositiveDefiniteError::new_err(row),
        Error::Cancelled => PyKeyboardInterrupt::new_err(()),
        Error::OutOfMemory { .. } => PyMemoryError::new_err(error.to_string()),
        Error::Input(_) | Error::NoConvergence(_) => InputError::new_err(error.to_string()),
    }
}

/// Do `work` without the GIL, with the threads and the progress bar of the current options.
///
/// Only here does a failed allocation become a `MemoryError`, so large copies belong in `work`,
/// or go through [`owned`].
pub fn run<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(&Control) -> Result<T> + Send,
) -> PyResult<T> {
    let mut found = None;
    run_boxed(py, Box::new(|control| work(control).map(|value| found = Some(value))))?;
    found.ok_or_else(|| PyRuntimeError::new_err(FAILED))
}

type Work<'a> = Box<dyn FnOnce(&Control) -> Result<()> + Send + 'a>;

/// Not generic, or its channels would be compiled again for each of some 200 callers.
fn run_boxed(py: Python<'_>, work: Work<'_>) -> PyResult<()> {
    let job = py.import("phenokit.runtime")?.call_method0("Job")?;
    // Taken and given back with the GIL held, so that no `fork` can catch the teams' lock closed.
    let mut team = Team::take(job.getattr("threads")?.extract()?).map_err(translate)?;
    let (job, mut watched) = (job.unbind(), Ok(()));
    let watch = |control: &Control| {
        watched = Python::attach(|py| {
            py.check_signals()?;
            job.call_method1(py, "update", control.progress()).map(drop)
        })
        .inspect_err(|_| control.cancel());
    };
    let outcome = py.detach(|| team.run(work, watch));
    team.give_back();
    job.call_method0(py, "close")?;
    watched?;
    match outcome {
        Ok(result) => result.map_err(translate),
        Err(_) => Err(PyRuntimeError::new_err(FAILED)),
    }
}

/// [`run`], or if the work is `short`, the same on this thread at no cost. Short work must neither
/// use rayon nor allocate more than a few megabytes.
pub fn run_unless<T: Send>(
    short: bool,
    py: Python<'_>,
    work: impl FnOnce(&Control) -> Result<T> + Send,
) -> PyResult<T> {
    if !short {
        return run(py, work);
    }
    let outcome = catch_unwind(AssertUnwindSafe(|| work(&Control::default())));
    outcome.map_err(|_| PyRuntimeError::new_err(FAILED))?.map_err(translate)
}

/// A row-major copy that is made outside [`run`].
pub fn owned(matrix: &PyReadonlyArray2<'_, f64>) -> PyResult<Array2<f64>> {
    let matrix = matrix.as_array();
    let bytes = matrix.len().saturating_mul(size_of::<f64>());
    match memory::available(bytes) {
        true => Ok(matrix.as_standard_layout().into_owned()),
        false => Err(translate(Error::OutOfMemory { bytes })),
    }
}

#[pyfunction]
fn memory_available(bytes: usize) -> bool {
    memory::available(bytes)
}

#[pyfunction]
fn set_memory_limit(bytes: usize) {
    memory::set_limit(bytes);
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(memory_available, module)?)?;
    module.add_function(wrap_pyfunction!(set_memory_limit, module)?)
}
