use numpy::{
    IntoPyArray, PyArray1, PyArray3, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3,
};
use phenokit_core::covariation::{
    self, Coordinates, Covariance, Layout, Measure, Module, Parameters, Statistic,
};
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
fn between_eigenpairs<'py>(
    py: Python<'py>,
    data: PyReadonlyArray2<'py, f64>,
    widths: Vec<usize>,
    count: usize,
) -> PyResult<(Bound<'py, PyArray1<f64>>, Matrix<'py>)> {
    let data = data.as_array();
    let found = run(py, |control| covariation::between_eigenpairs(data, &widths, count, control))?;
    Ok((found.values.into_pyarray(py), found.vectors.into_pyarray(py)))
}

#[pyfunction]
fn neighbourhoods(
    py: Python<'_>,
    shape: PyReadonlyArray2<'_, f64>,
    count: usize,
) -> PyResult<(Vec<Vec<usize>>, f64)> {
    let shape = shape.as_array();
    run(py, |_| Ok(covariation::neighbourhoods(shape, count)))
}

type Blocks<'py> = Bound<'py, PyArray3<f64>>;
type Fit<'py> = (bool, bool, f64, Bound<'py, PyArray1<f64>>, Blocks<'py>, Blocks<'py>);

#[pyfunction]
fn fit_spatial<'py>(
    py: Python<'py>,
    data: PyReadonlyArray2<'py, f64>,
    counts: Vec<usize>,
    directions: PyReadonlyArray2<'py, f64>,
    removed: PyReadonlyArray2<'py, f64>,
    layout: (PyReadonlyArray2<'py, f64>, bool),
    kernels: PyReadonlyArray2<'py, f64>,
) -> PyResult<Fit<'py>> {
    let (directions, removed) = (directions.as_array(), removed.as_array());
    let coordinates = Coordinates { counts: &counts, directions, removed };
    let (data, kernels) = (data.as_array(), kernels.as_array());
    let layout = Layout::new(layout.0.as_array(), layout.1, kernels.ncols());
    let fit = run(py, |control| {
        covariation::fit_spatial(data, coordinates, (&layout, kernels), control)
    })?;
    let [field, noise] = [fit.field, fit.noise].map(|blocks| blocks.into_pyarray(py));
    Ok((fit.scaled, fit.converged, fit.spread, fit.decay.into_pyarray(py), field, noise))
}

#[pyclass(frozen, module = "phenokit._core")]
struct LandmarkCovariance(Covariance, Py<PyTuple>);

#[pymethods]
impl LandmarkCovariance {
    #[new]
    #[pyo3(signature = (*arguments))]
    fn new(py: Python<'_>, arguments: Bound<'_, PyTuple>) -> PyResult<Self> {
        type Rows<'py> = PyReadonlyArray2<'py, f64>;
        type Arguments<'py> = (
            (Rows<'py>, bool),
            PyReadonlyArray1<'py, f64>,
            [PyReadonlyArray3<'py, f64>; 3],
            [Rows<'py>; 2],
        );
        let ((shape, radial), decay, blocks, removal): Arguments<'_> = arguments.extract()?;
        let decay = decay.as_array().to_vec();
        let layout = Layout::new(shape.as_array(), radial, decay.len());
        let [field, noise, fixed] = blocks.each_ref().map(|array| array.as_array());
        let [movements, readings] = removal.each_ref().map(|array| array.as_array());
        let parameters = Parameters { layout, decay, field, noise, fixed, movements, readings };
        Ok(Self(run(py, |_| Covariance::new(parameters))?, arguments.unbind()))
    }

    fn __getnewargs__(&self) -> &Py<PyTuple> {
        &self.1
    }

    fn times<'py>(
        &self,
        py: Python<'py>,
        vectors: PyReadonlyArray2<'py, f64>,
    ) -> PyResult<Matrix<'py>> {
        let vectors = vectors.as_array();
        Ok(run(py, |_| Ok(self.0.times(vectors)))?.into_pyarray(py))
    }
}

#[pyclass(frozen, module = "phenokit._core")]
struct NullModel(covariation::NullModel, Py<PyTuple>);

#[pymethods]
impl NullModel {
    #[new]
    #[pyo3(signature = (*arguments))]
    fn new(py: Python<'_>, arguments: Bound<'_, PyTuple>) -> PyResult<Self> {
        type Arguments<'py> =
            (Bound<'py, LandmarkCovariance>, PyReadonlyArray2<'py, f64>, Option<Vec<usize>>, u64);
        let (covariance, data, widths, seed): Arguments<'_> = arguments.extract()?;
        let (covariance, data) = (&covariance.get().0, data.as_array());
        let model = run(py, |control| {
            covariation::NullModel::new(covariance, data, widths.as_deref(), seed, control)
        })?;
        Ok(Self(model, arguments.unbind()))
    }

    fn __getnewargs__(&self) -> &Py<PyTuple> {
        &self.1
    }

    /// `statistic` is "ratios", "correlations", or the modules and the width of a search.
    fn simulate<'py>(
        &self,
        py: Python<'py>,
        statistic: Bound<'py, PyAny>,
        modules: Vec<(PyReadonlyArray2<'py, f64>, bool)>,
        pattern: Option<PyReadonlyArray2<'py, f64>>,
        draws: &Schedule,
    ) -> PyResult<Matrix<'py>> {
        let statistic = match statistic.extract() {
            Ok((modules, width)) => Statistic::BestRatio { modules, width },
            Err(_) if statistic.eq("ratios")? => Statistic::Ratios,
            Err(_) => Statistic::Correlations,
        };
        let modules =
            modules.iter().map(|x| Module { axes: x.0.as_array(), scored: x.1 }).collect();
        let measure =
            Measure { statistic, modules, pattern: pattern.as_ref().map(|x| x.as_array()) };
        let data: PyReadonlyArray2<'py, f64> = self.1.bind(py).get_item(1)?.extract()?;
        let data = data.as_array();
        draws.run(py, |schedule, range, control| {
            covariation::simulate((data, &self.0), &measure, schedule, range, control)
        })
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<LandmarkCovariance>()?;
    module.add_class::<NullModel>()?;
    module.add_function(wrap_pyfunction!(between_eigenpairs, module)?)?;
    module.add_function(wrap_pyfunction!(neighbourhoods, module)?)?;
    module.add_function(wrap_pyfunction!(permuted_correlations, module)?)?;
    module.add_function(wrap_pyfunction!(typical_angle, module)?)?;
    module.add_function(wrap_pyfunction!(shuffled_ratios, module)?)?;
    module.add_function(wrap_pyfunction!(bootstrap_ratios, module)?)?;
    module.add_function(wrap_pyfunction!(contiguous_ratios, module)?)?;
    module.add_function(wrap_pyfunction!(partition_scores, module)?)?;
    module.add_function(wrap_pyfunction!(best_partition, module)?)?;
    module.add_function(wrap_pyfunction!(fit_spatial, module)?)
}
