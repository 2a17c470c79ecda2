use ndarray::ArrayViewMut2;
use numpy::{IntoPyArray, PyArray1, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2};
use phenokit_core::tree::{self, Covariance, Model, Segment, Tree};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyTuple;

use crate::linalg::{Matrix, Vector};
use crate::runtime::{run, translate};

pub type Nodes<'py> = Bound<'py, PyArray1<i64>>;
type Branches<'py> = (Nodes<'py>, Vector<'py>);
pub type BorrowedBranches<'py> = (PyReadonlyArray1<'py, i64>, PyReadonlyArray1<'py, f64>);
/// The node, the state and the length of each segment of a map.
type Segments<'py> = (Nodes<'py>, Vec<String>, Vector<'py>);
type BorrowedSegments<'py> = (PyReadonlyArray1<'py, i64>, Vec<String>, PyReadonlyArray1<'py, f64>);
/// A tree's branches and labels, whether its text had the final semicolon, its rooting mark and
/// its map.
type Parsed<'py> = (Branches<'py>, Vec<String>, bool, Option<bool>, Segments<'py>);

pub fn positions(values: &PyReadonlyArray1<'_, i64>) -> Vec<usize> {
    values.as_array().iter().map(|&value| value as usize).collect()
}

pub fn nodes<'py>(py: Python<'py>, values: &[usize]) -> Nodes<'py> {
    PyArray1::from_iter(py, values.iter().map(|&value| value as i64))
}

pub fn from_branches((parents, lengths): &BorrowedBranches<'_>) -> PyResult<Tree> {
    Tree::new(positions(parents), lengths.as_array().to_vec()).map_err(translate)
}

fn to_branches<'py>(py: Python<'py>, tree: &Tree) -> Branches<'py> {
    (nodes(py, tree.parents()), PyArray1::from_slice(py, tree.lengths()))
}

/// Every tree's name, and the tree if it has that position or name, or if neither is given.
#[pyfunction]
fn read_trees<'py>(
    py: Python<'py>,
    text: &str,
    position: Option<usize>,
    name: Option<&str>,
) -> PyResult<Vec<(String, Option<Parsed<'py>>)>> {
    let wanted =
        |at, called: &str| position.is_none_or(|p| p == at) && name.is_none_or(|n| n == called);
    let entries = run(py, |control| tree::read(text, &wanted, control))?;
    let parsed = |read: tree::Labelled| {
        let owners = PyArray1::from_iter(py, read.segments.iter().map(|x| x.node as i64));
        let lengths = PyArray1::from_iter(py, read.segments.iter().map(|x| x.length));
        let map = (owners, read.segments.into_iter().map(|x| x.state).collect(), lengths);
        (to_branches(py, &read.tree), read.labels, read.terminated, read.rooted, map)
    };
    Ok(entries.into_iter().map(|entry| (entry.name, entry.tree.map(parsed))).collect())
}

#[pyfunction]
#[pyo3(signature = (branches, labels, map=None))]
fn write_newick(
    branches: BorrowedBranches<'_>,
    labels: Vec<PyBackedStr>,
    map: Option<BorrowedSegments<'_>>,
) -> PyResult<String> {
    let segments = map.map_or_else(Vec::new, |(owners, states, lengths)| {
        let parts = positions(&owners).into_iter().zip(states).zip(lengths.as_array());
        parts.map(|((node, state), &length)| Segment { node, state, length }).collect()
    });
    tree::write_newick(&from_branches(&branches)?, &labels, &segments).map_err(translate)
}

#[pyfunction]
fn tree_depths<'py>(py: Python<'py>, branches: BorrowedBranches<'py>) -> PyResult<Vector<'py>> {
    Ok(from_branches(&branches)?.depths().into_pyarray(py))
}

#[pyfunction]
fn tree_layout<'py>(py: Python<'py>, branches: BorrowedBranches<'py>) -> PyResult<Vector<'py>> {
    Ok(from_branches(&branches)?.layout().into_pyarray(py))
}

#[pyfunction]
fn tree_anchors<'py>(py: Python<'py>, branches: BorrowedBranches<'py>) -> PyResult<Nodes<'py>> {
    Ok(nodes(py, &from_branches(&branches)?.anchors()))
}

#[pyfunction]
fn tree_preorder<'py>(py: Python<'py>, branches: BorrowedBranches<'py>) -> PyResult<Nodes<'py>> {
    Ok(nodes(py, &from_branches(&branches)?.preorder()))
}

#[pyfunction]
fn clade_sizes<'py>(py: Python<'py>, branches: BorrowedBranches<'py>) -> PyResult<Nodes<'py>> {
    Ok(nodes(py, &from_branches(&branches)?.clade_sizes()))
}

#[pyfunction]
fn prune_tree<'py>(
    py: Python<'py>,
    branches: BorrowedBranches<'py>,
    tips: PyReadonlyArray1<'py, i64>,
) -> PyResult<(Branches<'py>, Nodes<'py>)> {
    let (tree, kept) = from_branches(&branches)?.prune(&positions(&tips)).map_err(translate)?;
    Ok((to_branches(py, &tree), nodes(py, &kept)))
}

/// The tree rooted on an outgroup's branch, if it has one, or else at the midpoint; and for each
/// node, the former one with the same clade or −1.
#[pyfunction]
fn root_tree<'py>(
    py: Python<'py>,
    branches: BorrowedBranches<'py>,
    outgroup: Option<PyReadonlyArray1<'py, i64>>,
) -> PyResult<Option<(Branches<'py>, Nodes<'py>)>> {
    let tree = from_branches(&branches)?;
    let place = match outgroup {
        Some(tips) => tree.outgroup_branch(&positions(&tips)),
        None => Some(tree.midpoint()),
    };
    let Some(place) = place else { return Ok(None) };
    let (rooted, same) = tree.rooted_at(place).map_err(translate)?;
    let same = same.iter().map(|node| node.map_or(-1, |node| node as i64));
    Ok(Some((to_branches(py, &rooted), PyArray1::from_iter(py, same))))
}

#[pyfunction]
fn simulate_tree<'py>(
    py: Python<'py>,
    tips: usize,
    shape: &str,
    seed: u64,
) -> PyResult<Branches<'py>> {
    let tree = run(py, |_| match shape {
        "balanced" => tree::balanced(tips),
        "ladder" => tree::ladder(tips),
        _ => tree::pure_birth(tips, seed),
    })?;
    Ok(to_branches(py, &tree))
}

#[pyfunction]
fn simulate_brownian<'py>(
    py: Python<'py>,
    branches: BorrowedBranches<'py>,
    traits: usize,
    seed: u64,
) -> PyResult<Matrix<'py>> {
    let tree = from_branches(&branches)?;
    Ok(run(py, |control| tree::brownian(&tree, traits, seed, control))?.into_pyarray(py))
}

pub fn evolution_model(name: &str) -> Model {
    match name {
        "ou" => Model::OrnsteinUhlenbeck,
        "eb" => Model::EarlyBurst,
        "kappa" => Model::Kappa,
        "delta" => Model::Delta,
        _ => Model::Lambda,
    }
}

#[pyfunction]
fn transform_tree<'py>(
    py: Python<'py>,
    branches: BorrowedBranches<'py>,
    name: &str,
    value: f64,
) -> PyResult<(Vector<'py>, Vector<'py>)> {
    let (tree, scales) = evolution_model(name).apply(&from_branches(&branches)?, value);
    Ok((PyArray1::from_slice(py, tree.lengths()), scales.into_pyarray(py)))
}

#[pyclass(frozen, module = "phenokit._core")]
pub struct TreeCovariance(pub Covariance, Py<PyTuple>);

impl TreeCovariance {
    fn square<'py>(
        &self,
        py: Python<'py>,
        fill: fn(&Covariance, ArrayViewMut2<'_, f64>) -> phenokit_core::Result<()>,
    ) -> PyResult<Matrix<'py>> {
        // NumPy asks for huge pages, which are filled several times faster.
        let matrix = py.import("numpy")?.call_method1("zeros", ([self.0.rows(); 2],))?;
        let matrix: Matrix<'py> = matrix.cast_into()?;
        let mut borrowed = matrix.readwrite();
        let out = borrowed.as_array_mut();
        run(py, |_| fill(&self.0, out))?;
        Ok(matrix)
    }
}

#[pymethods]
impl TreeCovariance {
    #[new]
    #[pyo3(signature = (*arguments))]
    fn new(arguments: Bound<'_, PyTuple>) -> PyResult<Self> {
        let (branches, tips, scales): (BorrowedBranches<'_>, _, PyReadonlyArray1<'_, f64>) =
            arguments.extract()?;
        let (tree, scales) = (from_branches(&branches)?, scales.as_array().to_owned());
        let covariance = Covariance::new(tree, positions(&tips), scales).map_err(translate)?;
        Ok(Self(covariance, arguments.unbind()))
    }

    fn __getnewargs__(&self) -> &Py<PyTuple> {
        &self.1
    }

    fn log_determinant(&self) -> f64 {
        self.0.log_determinant()
    }

    fn matrix<'py>(&self, py: Python<'py>) -> PyResult<Matrix<'py>> {
        self.square(py, Covariance::matrix)
    }

    fn precision<'py>(&self, py: Python<'py>) -> PyResult<Matrix<'py>> {
        self.square(py, Covariance::precision)
    }

    fn multiply<'py>(&self, values: PyReadonlyArray2<'py, f64>) -> PyResult<Matrix<'py>> {
        let (py, values) = (values.py(), values.as_array());
        Ok(run(py, |_| self.0.multiply(values))?.into_pyarray(py))
    }

    fn whiten<'py>(&self, values: PyReadonlyArray2<'py, f64>) -> PyResult<Matrix<'py>> {
        let (py, values) = (values.py(), values.as_array());
        Ok(run(py, |_| self.0.whiten(values))?.into_pyarray(py))
    }

    fn whiten_symmetric<'py>(&self, values: PyReadonlyArray2<'py, f64>) -> PyResult<Matrix<'py>> {
        let (py, values) = (values.py(), values.as_array());
        Ok(run(py, |control| self.0.whiten_symmetric(values, control))?.into_pyarray(py))
    }

    fn ancestors<'py>(
        &self,
        values: PyReadonlyArray2<'py, f64>,
    ) -> PyResult<(Matrix<'py>, Vector<'py>)> {
        let (py, values) = (values.py(), values.as_array());
        let (states, errors) = run(py, |_| self.0.ancestors(values))?;
        Ok((states.into_pyarray(py), errors.into_pyarray(py)))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<TreeCovariance>()?;
    module.add_function(wrap_pyfunction!(read_trees, module)?)?;
    module.add_function(wrap_pyfunction!(write_newick, module)?)?;
    module.add_function(wrap_pyfunction!(tree_depths, module)?)?;
    module.add_function(wrap_pyfunction!(tree_layout, module)?)?;
    module.add_function(wrap_pyfunction!(tree_anchors, module)?)?;
    module.add_function(wrap_pyfunction!(tree_preorder, module)?)?;
    module.add_function(wrap_pyfunction!(clade_sizes, module)?)?;
    module.add_function(wrap_pyfunction!(prune_tree, module)?)?;
    module.add_function(wrap_pyfunction!(root_tree, module)?)?;
    module.add_function(wrap_pyfunction!(transform_tree, module)?)?;
    module.add_function(wrap_pyfunction!(simulate_tree, module)?)?;
    module.add_function(wrap_pyfunction!(simulate_brownian, module)?)
}
