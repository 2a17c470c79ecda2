use numpy::{IntoPyArray, PyReadonlyArray2, PyReadonlyArray3};
use phenokit_core::covariation::{self, Coordinates, Measure};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::linalg::Matrix;
use crate::resample::Schedule;
use crate::runtime::run;

#[pyfunction]
fn permuted_correlations<'py>(
    py: Python<'py>,
    blocks: Vec<PyReadonlyArray2<'py, f64>>,
    prepare: bool,
    draws: &Schedule,
) -> PyResult<Matrix<'py>> {
    let blocks: Vec<_> = blocks.iter().map(|block| block.as_array()).collect();
    draws.run(py, |schedule, range, control| {
        covariation::permuted_correlations(&blocks, prepare, schedule, range, control)
    })
}

#[pyfunction]
fn typical_angle(
    py: Python<'_>,
    deviations: PyReadonlyArray3<'_, f64>,
    labels: Vec<usize>,
) -> PyResult<f64> {
    let deviations = deviations.as_array();
    run(py, |_| Ok(covariation::typical_angle(deviations, &labels)))
}

#[pyfunction]
fn shuffled_ratios<'py>(
    py: Python<'py>,
    data: PyReadonlyArray2<'py, f64>,
    labels: Vec<usize>,
    draws: &Schedule,
) -> PyResult<Matrix<'py>> {
    let data = data.as_array();
    draws.run(py, |schedule, range, control| {
        covariation::shuffled_ratios(data, &labels, schedule, range, control)
    })
}

#[pyfunction]
fn bootstrap_ratios<'py>(
    py: Python<'py>,
    data: PyReadonlyArray2<'py, f64>,
    labels: Vec<usize>,
    draws: &Schedule,
) -> PyResult<Matrix<'py>> {
    let data = data.as_array();
    draws.run(py, |schedule, range, control| {
        covariation::bootstrap_ratios(data, &labels, schedule, range, control)
    })
}

#[pyfunction]
fn contiguous_ratios<'py>(
    py: Python<'py>,
    data: PyReadonlyArray2<'py, f64>,
    labels: Vec<usize>,
    shape: PyReadonlyArray2<'py, f64>,
    draws: &Schedule,
) -> PyResult<Matrix<'py>> {
    let (data, shape) = (data.as_array(), shape.as_array());
    draws.run(py, |schedule, range, control| {
        covariation::contiguous_ratios(data, &labels, shape, schedule, range, control)
    })
}

#[pyfunction]
fn partition_scores<'py>(
    py: Python<'py>,
    data: PyReadonlyArray2<'py, f64>,
    labels: Vec<usize>,
    leading: usize,
    keep_sizes: bool,
    draws: &Schedule,
) -> PyResult<Matrix<'py>> {
    let data = data.as_array();
    draws.run(py, |schedule, range, control| {
        covariation::partition_scores(data, &labels, leading, keep_sizes, schedule, range, control)
    })
}

#[pyfunction]
fn best_partition(
    py: Python<'_>,
    data: PyReadonlyArray2<'_, f64>,
    width: usize,
    count: usize,
) -> PyResult<(Vec<usize>, f64)> {
    let data = data.as_array();
    run(py, |control| covariation::best_partition(data, width, count, control))
}

#[pyfunction]
fn fit_spatial<'py>(
    py: Python<'py>,
    data: PyReadonlyArray2<'py, f64>,
    counts: Vec<usize>,
    directions: PyReadonlyArray2<'py, f64>,
    removed: PyReadonlyArray2<'py, f64>,
    kernels: PyReadonlyArray3<'py, f64>,
) -> PyResult<[(Matrix<'py>, f64, bool); 2]> {
    let (directions, removed) = (directions.as_array(), removed.as_array());
    let coordinates = Coordinates { counts: &counts, directions, removed };
    let (data, kernels) = (data.as_array(), kernels.as_array());
    let fits = run(py, |control| covariation::fit_spatial(data, coordinates, kernels, control))?;
    Ok(fits.map(|fit| (fit.covariance.into_pyarray(py), fit.deviance, fit.converged)))
}

#[pyclass(frozen, module = "phenokit._core")]
struct NullModel(covariation::NullModel, Py<PyTuple>);

impl NullModel {
    fn simulate<'py>(
        &self,
        py: Python<'py>,
        measure: Measure,
        pattern: Option<PyReadonlyArray2<'py, f64>>,
        draws: &Schedule,
    ) -> PyResult<Matrix<'py>> {
        let pattern = pattern.as_ref().map(|p| p.as_array());
        draws.run(py, |schedule, range, control| {
            covariation::simulate(&self.0, &measure, pattern, schedule, range, control)
        })
    }
}

#[pymethods]
impl NullModel {
    #[new]
    #[pyo3(signature = (*arguments))]
    fn new(py: Python<'_>, arguments: Bound<'_, PyTuple>) -> PyResult<Self> {
        let (data, covariance, groups, discarded): (PyReadonlyArray2<'_, f64>, _, Vec<usize>, _) =
            arguments.extract()?;
        let [data, covariance, discarded] =
            [&data, &covariance, &discarded].map(|array| array.as_array());
        let model = run(py, |_| covariation::NullModel::new(data, covariance, &groups, discarded))?;
        Ok(Self(model, arguments.unbind()))
    }

    fn __getnewargs__(&self) -> &Py<PyTuple> {
        &self.1
    }

    fn ratios<'py>(
        &self,
        py: Python<'py>,
        widths: Vec<usize>,
        pattern: Option<PyReadonlyArray2<'py, f64>>,
        draws: &Schedule,
    ) -> PyResult<Matrix<'py>> {
        self.simulate(py, Measure::Ratios(widths), pattern, draws)
    }

    fn correlations<'py>(
        &self,
        py: Python<'py>,
        widths: Vec<usize>,
        pattern: Option<PyReadonlyArray2<'py, f64>>,
        draws: &Schedule,
    ) -> PyResult<Matrix<'py>> {
        self.simulate(py, Measure::Correlations(widths), pattern, draws)
    }

    fn best_ratios<'py>(
        &self,
        py: Python<'py>,
        width: usize,
        modules: usize,
        draws: &Schedule,
    ) -> PyResult<Matrix<'py>> {
        self.simulate(py, Measure::BestRatio { modules, width }, None, draws)
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<NullModel>()?;
    module.add_function(wrap_pyfunction!(permuted_correlations, module)?)?;
    module.add_function(wrap_pyfunction!(typical_angle, module)?)?;
    module.add_function(wrap_pyfunction!(shuffled_ratios, module)?)?;
    module.add_function(wrap_pyfunction!(bootstrap_ratios, module)?)?;
    module.add_function(wrap_pyfunction!(contiguous_ratios, module)?)?;
    module.add_function(wrap_pyfunction!(partition_scores, module)?)?;
    module.add_function(wrap_pyfunction!(best_partition, module)?)?;
    module.add_function(wrap_pyfunction!(fit_spatial, module)?)
}
