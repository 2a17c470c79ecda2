use std::sync::Arc;

use numpy::{IntoPyArray, PyReadonlyArray2};
use phenokit_core::linalg;
use phenokit_core::structure::correlation::Correlation;
use phenokit_core::structure::{self, Dense, Evolution, Pedigree, Phylogeny, whiten};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::correlation::Points;
use crate::linalg::Matrix;
use crate::runtime::{owned, run, translate};
use crate::tree::{BorrowedBranches, evolution_model, from_branches};

/// A row of two for each line, with -1 where a parent is unknown.
pub type Parents<'py> = PyReadonlyArray2<'py, i64>;

pub fn known_parents(parents: &Parents<'_>) -> Vec<[Option<usize>; 2]> {
    parents.as_array().outer_iter().map(|row| [0, 1].map(|k| row[k].try_into().ok())).collect()
}

/// A covariance among levels: from a matrix; from points in time or space; from a pedigree's parents, inbreeding and scale; or
/// from a tree's branches, observed tips, model of
/// evolution and that model's parameter.
#[pyclass(frozen, module = "phenokit._core")]
pub struct Structure {
    pub core: Arc<dyn structure::Structure>,
    phylogeny: Option<Arc<Phylogeny>>,
    pedigree: Option<Arc<Pedigree>>,
    pub correlation: Option<Arc<Correlation>>,
    arguments: Py<PyTuple>,
}

#[derive(FromPyObject)]
enum Source<'py> {
    Matrix((PyReadonlyArray2<'py, f64>,)),
    Points((Points<'py>,)),
    Pedigree(Parents<'py>, Vec<f64>, f64),
    Tree(BorrowedBranches<'py>, Vec<usize>, Option<String>, Option<f64>),
}

#[pymethods]
impl Structure {
    #[new]
    #[pyo3(signature = (*arguments))]
    fn new(arguments: Bound<'_, PyTuple>) -> PyResult<Self> {
        let (mut phylogeny, mut pedigree, mut correlation) = (None, None, None);
        let core: Arc<dyn structure::Structure> = match arguments.extract()? {
            Source::Matrix((matrix,)) => Arc::new(Dense::new(owned(&matrix)?)),
            Source::Points((points,)) => {
                Arc::<Correlation>::clone(correlation.insert(Arc::new(points.to_core()?)))
            }
            Source::Pedigree(parents, inbreeding, scale) => {
                let made = Pedigree::new(known_parents(&parents), &inbreeding, scale);
                Arc::<Pedigree>::clone(pedigree.insert(Arc::new(made.map_err(translate)?)))
            }
            Source::Tree(branches, observed, model, value) => {
                let evolution = match (model.as_deref().map(evolution_model), value) {
                    (None, _) => Evolution::Brownian,
                    (Some(model), None) => Evolution::Estimated(model),
                    (Some(model), Some(value)) => Evolution::Fixed(model, value),
                };
                let tree = Phylogeny::new(from_branches(&branches)?, evolution, observed);
                Arc::<Phylogeny>::clone(phylogeny.insert(Arc::new(tree.map_err(translate)?)))
            }
        };
        Ok(Self { core, phylogeny, pedigree, correlation, arguments: arguments.unbind() })
    }

    fn __getnewargs__(&self) -> &Py<PyTuple> {
        &self.arguments
    }

    #[getter]
    fn nodes(&self) -> usize {
        self.core.nodes()
    }

    /// Where the search for each parameter starts.
    #[getter]
    fn start(&self) -> Vec<f64> {
        self.core.parameters().iter().map(|parameter| parameter.starts[0]).collect()
    }

    /// For a pedigree: a root of the covariance, or its transpose, times `x`.
    fn root_times<'py>(
        &self,
        py: Python<'py>,
        x: PyReadonlyArray2<'py, f64>,
        transposed: bool,
    ) -> PyResult<Option<Matrix<'py>>> {
        let (x, pedigree) = (x.as_array(), self.pedigree.as_deref());
        let pedigree = pedigree.filter(|_| x.nrows() == self.nodes());
        let product = run(py, |_| Ok(pedigree.map(|it| it.root_times(x, transposed))))?;
        Ok(product.map(|it| it.into_pyarray(py)))
    }

    /// The entries of one triangle of the inverse, at the first start: row, column and value.
    fn precision(&self) -> PyResult<Vec<(u32, u32, f64)>> {
        Ok(self.core.precision(&self.start()).map_err(translate)?.entries.clone())
    }

    /// For a tree: its model's parameter, if it has one, and the observed tips' mean variance.
    fn evolution(&self, parameters: Vec<f64>) -> Option<(Option<f64>, f64)> {
        let tree = self.phylogeny.as_ref().filter(|_| parameters.len() == self.start().len())?;
        Some((tree.value(&parameters).map(|(_, value)| value), tree.scale(&parameters)))
    }
}

#[pyfunction]
fn covariance_root<'py>(
    py: Python<'py>,
    covariance: PyReadonlyArray2<'py, f64>,
    symmetric: bool,
) -> PyResult<Matrix<'py>> {
    let covariance = covariance.as_array();
    let root = if symmetric { whiten::symmetric_root } else { whiten::cholesky_root };
    Ok(run(py, |control| root(covariance, control))?.into_pyarray(py))
}

#[pyfunction]
fn solve_lower<'py>(
    py: Python<'py>,
    lower: PyReadonlyArray2<'py, f64>,
    b: PyReadonlyArray2<'py, f64>,
) -> PyResult<Matrix<'py>> {
    let (lower, b) = (lower.as_array(), b.as_array());
    Ok(run(py, |_| Ok(linalg::solve_lower(lower, b)))?.into_pyarray(py))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Structure>()?;
    module.add_function(wrap_pyfunction!(covariance_root, module)?)?;
    module.add_function(wrap_pyfunction!(solve_lower, module)?)
}
