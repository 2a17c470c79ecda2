//! The core's L-BFGS, for a Python function. It stays on the calling thread.

use numpy::PyArray1;
use phenokit_core::Error;
use phenokit_core::optimize::descent;
use phenokit_core::runtime::Control;
use pyo3::prelude::*;

use crate::runtime::translate;

#[pyfunction]
fn approach_minimum(function: Bound<'_, PyAny>, size: usize, tolerance: f64) -> PyResult<Vec<f64>> {
    let mut raised = None;
    let call = |x: &[f64]| {
        let value = function.call1((PyArray1::from_slice(function.py(), x),));
        value.and_then(|value| value.extract()).map_err(|error| {
            raised = Some(error);
            Error::Cancelled
        })
    };
    let found = descent::minimize_by_differences(call, size, tolerance, &Control::default());
    raised.map_or_else(|| Ok(found.map_err(translate)?.position.to_vec()), Err)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(approach_minimum, module)?)
}
