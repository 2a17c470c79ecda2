use ndarray::Array2;
use numpy::{IntoPyArray, PyReadonlyArray2, PyReadwriteArray2};
use phenokit_core::genomics::{self, Markers};
use phenokit_core::structure;
use pyo3::prelude::*;

use crate::linalg::Matrix;
use crate::runtime::run;
use crate::structure::{Parents, known_parents};

#[pyfunction]
fn select_lines(
    py: Python<'_>,
    kinship: PyReadonlyArray2<'_, f64>,
    lines: Vec<usize>,
    mut out: PyReadwriteArray2<'_, f64>,
) -> PyResult<(f64, f64)> {
    let (kinship, out) = (kinship.as_array(), out.as_array_mut());
    run(py, |_| Ok(genomics::select_lines(kinship, &lines, out)))
}

#[derive(FromPyObject)]
enum Counts<'py> {
    Bytes(PyReadonlyArray2<'py, i8>),
    Singles(PyReadonlyArray2<'py, f32>),
    Doubles(PyReadonlyArray2<'py, f64>),
}

#[pyfunction]
fn add_markers(
    py: Python<'_>,
    mut sums: PyReadwriteArray2<'_, f64>,
    counts: Counts<'_>,
    mut work: PyReadwriteArray2<'_, f64>,
    options: (f64, bool, f64, f64),
) -> PyResult<(usize, f64, bool, bool)> {
    let (ploidy, standardise, min_frequency, max_missing) = options;
    let options = Markers { ploidy, standardise, min_frequency, max_missing };
    let (sums, work) = (sums.as_array_mut(), work.as_array_mut());
    let counts = match &counts {
        Counts::Bytes(counts) => genomics::Counts::Bytes(counts.as_array()),
        Counts::Singles(counts) => genomics::Counts::Singles(counts.as_array()),
        Counts::Doubles(counts) => genomics::Counts::Doubles(counts.as_array()),
    };
    let added = run(py, |control| genomics::add_markers(sums, counts, work, options, control))?;
    Ok((added.used, added.divisor, added.above_one, added.out_of_range))
}

#[pyfunction]
fn mirror_relationship(py: Python<'_>, mut sums: PyReadwriteArray2<'_, f64>, divisor: f64) {
    let sums = sums.as_array_mut();
    py.detach(|| genomics::mirror(sums, divisor));
}

/// Each line's inbreeding coefficient; or none, and the lines that are their own ancestors.
#[pyfunction]
fn inbreeding(py: Python<'_>, parents: Parents<'_>) -> PyResult<(Vec<f64>, Vec<usize>)> {
    let parents = known_parents(&parents);
    run(py, |control| match structure::parents_first(&parents) {
        Ok(order) => Ok((structure::inbreeding(&parents, &order, control)?, vec![])),
        Err(cycle) => Ok((vec![], cycle)),
    })
}

/// Of a pedigree that [`inbreeding`] has accepted.
#[pyfunction]
fn pedigree_relationship(
    py: Python<'_>,
    parents: Parents<'_>,
    mut out: PyReadwriteArray2<'_, f64>,
) -> PyResult<()> {
    let (parents, out) = (known_parents(&parents), out.as_array_mut());
    let order = structure::parents_first(&parents).unwrap_or_default();
    run(py, |control| genomics::pedigree_relationship(&parents, &order, out, control))
}

/// For each row of eigenvalues.
#[pyfunction]
fn direction_means<'py>(
    py: Python<'py>,
    eigenvalues: PyReadonlyArray2<'py, f64>,
) -> PyResult<Matrix<'py>> {
    let eigenvalues = eigenvalues.as_array();
    let means = run(py, |control| {
        let one = |row: ndarray::ArrayView1<'_, f64>| {
            control.check().map(|()| genomics::direction_means(&row.to_vec()))
        };
        eigenvalues.outer_iter().map(one).collect::<Result<Vec<_>, _>>()
    })?;
    Ok(Array2::from(means).into_pyarray(py))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(select_lines, module)?)?;
    module.add_function(wrap_pyfunction!(add_markers, module)?)?;
    module.add_function(wrap_pyfunction!(mirror_relationship, module)?)?;
    module.add_function(wrap_pyfunction!(direction_means, module)?)?;
    module.add_function(wrap_pyfunction!(inbreeding, module)?)?;
    module.add_function(wrap_pyfunction!(pedigree_relationship, module)?)
}
