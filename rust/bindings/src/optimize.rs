//! The core's searches, for Python functions. They stay on the calling thread.

use ndarray::Array2;
use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use phenokit_core::optimize::{self, Objective, Search, descent};
use phenokit_core::runtime::Control;
use phenokit_core::{Error, Result};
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

/// An object with the methods of [`Objective`], and the first exception that they raise.
struct Methods<'py>(Bound<'py, PyAny>, Option<PyErr>);

impl Objective for Methods<'_> {
    fn evaluate(&mut self, x: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let mut call = || {
            let found = self.0.call_method1("evaluate", (PyArray1::from_slice(self.0.py(), x),))?;
            let (value, slopes): (f64, PyReadonlyArray1<'_, f64>) = found.extract()?;
            gradient.iter_mut().zip(slopes.as_array()).for_each(|(out, slope)| *out = *slope);
            PyResult::Ok(value)
        };
        let value = if self.1.is_some() { return Err(Error::Cancelled) } else { call() };
        value.map_err(|error| {
            self.1 = Some(error);
            Error::Cancelled
        })
    }

    fn curvature(&mut self) -> Option<Array2<f64>> {
        let call = || {
            let found = self.0.call_method0("curvature")?;
            PyResult::Ok(found.extract::<PyReadonlyArray2<'_, f64>>()?.as_array().to_owned())
        };
        call().map_err(|error| self.1 = Some(error)).ok()
    }
}

/// Where the search ends, and whether it has converged.
#[pyfunction]
fn minimize(
    objective: Bound<'_, PyAny>,
    start: Vec<f64>,
    bounds: Vec<(f64, f64)>,
    tolerance: f64,
    max_iterations: usize,
) -> PyResult<(Vec<f64>, bool)> {
    let (mut methods, control) = (Methods(objective, None), Control::default());
    let search = Search { bounds: &bounds, tolerance, max_iterations };
    let found = optimize::minimize(&mut methods, &start, &search, &control);
    methods.1.map_or_else(|| found.map(|it| (it.x, it.converged)).map_err(translate), Err)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(minimize, module)?)?;
    module.add_function(wrap_pyfunction!(approach_minimum, module)?)
}
