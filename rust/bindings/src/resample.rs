use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array, Array2, Dimension};
use numpy::{IntoPyArray, PyArray, PyReadonlyArray1, PyReadonlyArray2};
use phenokit_core::resample::{self, Draw, Generator, Scheme, Transform};
use phenokit_core::runtime::Control;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::linalg::{Matrix, Vector};
use crate::runtime::{run, translate};

/// A schedule, and which of its draws to take.
#[pyclass(frozen, module = "phenokit._core")]
pub struct Schedule {
    pub schedule: Arc<resample::Schedule>,
    range: Range<usize>,
    arguments: Py<PyTuple>,
}

impl Schedule {
    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// The values that `compute` gives for these draws.
    pub fn run<'py, D: Dimension>(
        &self,
        py: Python<'py>,
        compute: impl Send
        + FnOnce(
            &resample::Schedule,
            Range<usize>,
            &Control,
        ) -> phenokit_core::Result<Array<f64, D>>,
    ) -> PyResult<Bound<'py, PyArray<f64, D>>> {
        Ok(run(py, |control| compute(&self.schedule, self.range(), control))?.into_pyarray(py))
    }
}

#[pymethods]
impl Schedule {
    #[new]
    #[pyo3(signature = (*arguments))]
    fn new(arguments: Bound<'_, PyTuple>) -> PyResult<Self> {
        let (rows, block_sizes, permutations, seed, like_r, scheme) =
            arguments
                .extract::<(PyReadonlyArray1<'_, i64>, Vec<usize>, usize, u64, bool, String)>()?;
        let mut rows = rows.as_array().into_iter().map(|&row| row as u32);
        let blocks =
            block_sizes.into_iter().map(|size| rows.by_ref().take(size).collect()).collect();
        let generator = if like_r { Generator::R } else { Generator::Native };
        let scheme = match scheme.as_str() {
            "permute" => Scheme::Permute,
            "bootstrap" => Scheme::Bootstrap,
            "flip rows" => Scheme::FlipRows,
            "flip blocks" => Scheme::FlipBlocks,
            _ => return Err(PyValueError::new_err(format!("there is no scheme {scheme:?}"))),
        };
        let schedule = resample::Schedule::new(blocks, seed, generator, scheme);
        let schedule = Arc::new(schedule.map_err(translate)?);
        Ok(Self { schedule, range: 0..permutations + 1, arguments: arguments.unbind() })
    }

    fn __getnewargs__(&self) -> &Py<PyTuple> {
        &self.arguments
    }

    #[getter]
    fn count(&self) -> usize {
        self.range.len()
    }

    /// The number of the first draw.
    #[getter]
    fn start(&self) -> usize {
        self.range.start
    }

    /// Only the draws numbered from `start` up to `stop`. Such a part cannot be unpickled.
    fn part(&self, py: Python<'_>, start: usize, stop: usize) -> Self {
        let (schedule, arguments) = (Arc::clone(&self.schedule), PyTuple::empty(py).unbind());
        Self { schedule, range: start..stop, arguments }
    }

    /// Each draw's rows or, if signs are flipped, its signs.
    fn draws<'py>(&self, py: Python<'py>) -> PyResult<Matrix<'py>> {
        let copy = |draw: &Draw, (): &mut (), out: &mut [f64]| {
            out.iter_mut().zip(&draw.rows).for_each(|(out, &row)| *out = row.into());
            let sign = |&flipped: &bool| if flipped { -1.0 } else { 1.0 };
            out.iter_mut().zip(&draw.flipped).for_each(|(out, flipped)| *out = sign(flipped));
            Ok(())
        };
        self.run(py, |schedule, range, control| {
            resample::run_each(schedule, range, schedule.rows(), || (), copy, control)
        })
    }
}

#[pyfunction]
fn p_values<'py>(
    py: Python<'py>,
    values: PyReadonlyArray2<'py, f64>,
    adjusted: bool,
) -> PyResult<Vector<'py>> {
    let values = values.as_array();
    let p_values = if adjusted { resample::adjusted_p_values } else { resample::p_values };
    Ok(run(py, |_| Ok(p_values(values)))?.into_pyarray(py))
}

#[pyfunction]
fn effect_sizes<'py>(
    py: Python<'py>,
    values: PyReadonlyArray2<'py, f64>,
    log: bool,
) -> PyResult<Matrix<'py>> {
    let values = values.as_array();
    let transform = if log { Transform::Log } else { Transform::BoxCox };
    let effects = run(py, |control| resample::effect_sizes(values, transform, control))?;
    let rows: Vec<_> = effects.iter().map(|e| [e.z, e.deviation, e.spread, e.lambda]).collect();
    Ok(Array2::from(rows).into_pyarray(py))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Schedule>()?;
    module.add_function(wrap_pyfunction!(p_values, module)?)?;
    module.add_function(wrap_pyfunction!(effect_sizes, module)?)
}
