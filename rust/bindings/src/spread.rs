use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use phenokit_core::evolution::spread::{self, Block, Convergence, Histories, Metric};
use pyo3::prelude::*;

use crate::linalg::{Matrix, Vector};
use crate::resample::Schedule;
use crate::runtime::run;
use crate::tree::{BorrowedBranches, from_branches, positions};

/// A model's tree, its tips' scales, and its number of columns.
type Model<'py> = (BorrowedBranches<'py>, Vec<f64>, usize);
/// The models of some blocks of columns, and the tips' deviations from the root.
type Evolved<'py> = (Vec<Model<'py>>, PyReadonlyArray2<'py, f64>);

fn blocks(models: Vec<Model<'_>>) -> PyResult<Vec<Block>> {
    let block = |(branches, scales, columns)| {
        Ok(Block { tree: from_branches(&branches)?, scales, columns })
    };
    models.into_iter().map(block).collect()
}

#[pyfunction]
fn disparity_curves<'py>(
    evolved: Evolved<'py>,
    spans: [PyReadonlyArray1<'py, i64>; 2],
    draws: &Schedule,
) -> PyResult<Matrix<'py>> {
    let (py, blocks, values) = (evolved.1.py(), blocks(evolved.0)?, evolved.1.as_array());
    let spans: Vec<_> =
        positions(&spans[0]).into_iter().zip(positions(&spans[1])).map(|(a, b)| a..b).collect();
    draws.run(py, |schedule, range, control| {
        let histories = Histories::new(&blocks, values);
        spread::disparity_curves(&blocks[0].tree, &histories, &spans, schedule, range, control)
    })
}

#[pyfunction]
fn convergence<'py>(
    branches: BorrowedBranches<'py>,
    evolved: Evolved<'py>,
    pairs: Vec<[usize; 2]>,
    weights: Option<Vec<f64>>,
    all_distances: bool,
    draws: &Schedule,
) -> PyResult<Matrix<'py>> {
    let (tree, blocks) = (from_branches(&branches)?, blocks(evolved.0)?);
    let (py, values) = (evolved.1.py(), evolved.1.as_array());
    draws.run(py, |schedule, range, control| {
        let histories = Histories::new(&blocks, values);
        Convergence::new(&tree, &histories, &pairs, all_distances).run(
            weights.as_deref(),
            schedule,
            range,
            control,
        )
    })
}

/// Bootstrap samples, or with `sizes` subsamples.
#[pyfunction]
fn resampled_disparity<'py>(
    values: PyReadonlyArray2<'py, f64>,
    metric: &str,
    sizes: Option<Vec<usize>>,
    draws: &Schedule,
) -> PyResult<Matrix<'py>> {
    let (py, values) = (values.py(), values.as_array());
    let metric = match metric {
        "variance" => Metric::Variance,
        "range" => Metric::Range,
        _ => Metric::Pairs,
    };
    draws.run(py, |schedule, range, control| match sizes {
        Some(sizes) => spread::rarefied_disparity(values, metric, &sizes, schedule, range, control),
        None => spread::bootstrap_disparity(values, metric, schedule, range, control),
    })
}

#[pyfunction]
fn curve_p_values<'py>(curves: PyReadonlyArray2<'py, f64>) -> PyResult<Vector<'py>> {
    let (py, curves) = (curves.py(), curves.as_array());
    Ok(run(py, |control| phenokit_core::resample::curve_p_values(curves, control))?
        .into_pyarray(py))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(disparity_curves, module)?)?;
    module.add_function(wrap_pyfunction!(convergence, module)?)?;
    module.add_function(wrap_pyfunction!(resampled_disparity, module)?)?;
    module.add_function(wrap_pyfunction!(curve_p_values, module)?)
}
