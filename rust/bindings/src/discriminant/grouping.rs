use numpy::{IntoPyArray, PyArray2, PyReadonlyArray2};
use phenokit_core::discriminant::grouping::{self, Candidates, Noise, Search};
use pyo3::prelude::*;

use crate::linalg::{Matrix, Vector};
use crate::runtime::run;

type Table<'py> = PyReadonlyArray2<'py, f64>;
type Verdicts<'py> =
    (Bound<'py, PyArray2<u16>>, Vector<'py>, Vector<'py>, Matrix<'py>, Matrix<'py>, Vector<'py>);

#[pyfunction]
fn class_moments<'py>(
    py: Python<'py>,
    data: Table<'py>,
    classes: Vec<usize>,
) -> PyResult<(Vector<'py>, Vector<'py>, Matrix<'py>, Matrix<'py>)> {
    let data = data.as_array();
    let found = run(py, |control| grouping::moments(data, &classes, control))?;
    Ok((
        found.center.into_pyarray(py),
        found.scale.into_pyarray(py),
        found.means.into_pyarray(py),
        found.squares.into_pyarray(py),
    ))
}

#[pyfunction]
fn class_distances<'py>(
    py: Python<'py>,
    data: Table<'py>,
    centers: Table<'py>,
    roots: Table<'py>,
) -> PyResult<Matrix<'py>> {
    let (data, centers, roots) = (data.as_array(), centers.as_slice()?, roots.as_slice()?);
    Ok(run(py, |control| grouping::distances(data, centers, roots, control))?.into_pyarray(py))
}

#[pyfunction]
fn variance_ratios(
    py: Python<'_>,
    squares: Table<'_>,
    counts: Vec<f64>,
) -> PyResult<(Vec<f64>, Vec<f64>, usize)> {
    let squares = squares.as_slice()?;
    let found = run(py, |control| grouping::variance_ratios(squares, &counts, control))?;
    Ok((found.ratios, found.share_variances, found.features))
}

#[pyclass(frozen)]
struct PartitionSearch {
    candidates: Candidates,
    counts: Vec<f64>,
    penalty: f64,
    equal_variance: bool,
    noise: Option<Noise>,
}

impl PartitionSearch {
    fn search(&self) -> Search<'_> {
        let Self { candidates, counts, penalty, equal_variance, noise } = self;
        let noise = noise.as_ref();
        Search { candidates, counts, penalty: *penalty, equal_variance: *equal_variance, noise }
    }
}

#[pymethods]
impl PartitionSearch {
    #[new]
    fn new(
        listed: Option<PyReadonlyArray2<'_, u16>>,
        ordinal: bool,
        counts: Vec<f64>,
        penalty: f64,
        equal_variance: bool,
        noise: Option<[Vec<f64>; 3]>,
    ) -> Self {
        let candidates = match listed {
            Some(partitions) => Candidates::listed(partitions.as_array()),
            None if ordinal => Candidates::ordinal(counts.len()),
            None => Candidates::exhaustive(counts.len()),
        };
        let noise = noise.map(|[ratios, shared, own]| Noise { ratios, shared, own });
        Self { candidates, counts, penalty, equal_variance, noise }
    }

    fn verdicts<'py>(
        &self,
        py: Python<'py>,
        means: Table<'py>,
        squares: Table<'py>,
    ) -> PyResult<Verdicts<'py>> {
        let (means, squares) = (means.as_slice()?, squares.as_slice()?);
        let found = run(py, |control| self.search().verdicts(means, squares, control))?;
        Ok((
            found.groups.into_pyarray(py),
            found.weights.into_pyarray(py),
            found.null_weights.into_pyarray(py),
            found.centers.into_pyarray(py),
            found.roots.into_pyarray(py),
            found.constants.into_pyarray(py),
        ))
    }

    fn weights<'py>(
        &self,
        py: Python<'py>,
        means: Table<'py>,
        squares: Table<'py>,
    ) -> PyResult<Matrix<'py>> {
        let (means, squares) = (means.as_array(), squares.as_array());
        Ok(run(py, |_| Ok(self.search().weights(means, squares)))?.into_pyarray(py))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(class_moments, module)?)?;
    module.add_function(wrap_pyfunction!(class_distances, module)?)?;
    module.add_function(wrap_pyfunction!(variance_ratios, module)?)?;
    module.add_class::<PartitionSearch>()
}
