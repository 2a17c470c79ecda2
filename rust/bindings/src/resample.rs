use std::ops::Range;

use ndarray::Array2;
use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use phenokit_core::resample::{self, Draw, Generator, Scheme, Transform};
use pyo3::prelude::*;

use crate::linalg::{Matrix, Vector};
use crate::runtime::{run, translate};

/// A schedule, and how many of its draws to take after the observed arrangement.
#[pyclass(frozen, module = "phenokit._core")]
pub struct Schedule {
    pub schedule: resample::Schedule,
    permutations: usize,
}

impl Schedule {
    pub fn range(&self) -> Range<usize> {
        0..self.permutations + 1
    }
}

#[pymethods]
impl Schedule {
    #[new]
    fn new(
        rows: PyReadonlyArray1<'_, i64>,
        block_sizes: Vec<usize>,
        permutations: usize,
        seed: u64,
        like_r: bool,
        bootstrap: bool,
    ) -> PyResult<Self> {
        let mut rows = rows.as_array().into_iter().map(|&row| row as u32);
        let blocks =
            block_sizes.into_iter().map(|size| rows.by_ref().take(size).collect()).collect();
        let generator = if like_r { Generator::R } else { Generator::Native };
        let scheme = if bootstrap { Scheme::Bootstrap } else { Scheme::Permute };
        let schedule = resample::Schedule::new(blocks, seed, generator, scheme);
        Ok(Self { schedule: schedule.map_err(translate)?, permutations })
    }

    fn draws<'py>(&self, py: Python<'py>) -> PyResult<Matrix<'py>> {
        let copy = |draw: &Draw, (): &mut (), out: &mut [f64]| {
            out.iter_mut().zip(&draw.rows).for_each(|(out, &row)| *out = row.into());
            Ok(())
        };
        let (schedule, width) = (&self.schedule, self.schedule.rows());
        let draws = run(py, |control| {
            resample::run_each(schedule, self.range(), width, || (), copy, control)
        });
        Ok(draws?.into_pyarray(py))
    }
}

#[pyfunction]
fn p_values<'py>(
    py: Python<'py>,
    values: PyReadonlyArray2<'py, f64>,
    adjusted: bool,
) -> Vector<'py> {
    let values = values.as_array();
    let p_values = if adjusted { resample::adjusted_p_values } else { resample::p_values };
    py.detach(|| p_values(values)).into_pyarray(py)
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
