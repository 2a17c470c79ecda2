use ndarray::{Array2, Axis};
use numpy::{IntoPyArray, PyReadonlyArray2};
use phenokit_core::evolution::shifts::{self, Optima, RateSearch};
use phenokit_core::tree::Pruning;
use pyo3::prelude::*;

use crate::linalg::{Matrix, Vector};
use crate::runtime::run;
use crate::tree::{BorrowedBranches, Nodes, from_branches, nodes};

/// A tree, its tips' values, and each node's noise.
type Tips<'py> = (BorrowedBranches<'py>, PyReadonlyArray2<'py, f64>, Vec<f64>);

/// The standardised contrasts, their variances, and how their logs change with the noise.
#[pyfunction]
fn tree_contrasts<'py>(tips: Tips<'py>) -> PyResult<(Matrix<'py>, Vector<'py>, Vector<'py>)> {
    let (branches, values, noise) = tips;
    let (py, tree, values) = (values.py(), from_branches(&branches)?, values.as_array());
    let (contrasts, variances, by_noise): (_, Vec<f64>, Vec<f64>) = run(py, |_| {
        let pruning = Pruning::new(&tree, tree.lengths().to_vec());
        let mut rows = Array2::zeros((tree.nodes(), values.ncols()));
        pruning.rise(
            &mut tree.at_tips(values),
            rows.as_slice_mut().unwrap_or_default(),
            values.ncols(),
        );
        let (kept, by_noise): (Vec<usize>, _) =
            (pruning.contrasted().collect(), pruning.sensitivities(&noise));
        let chosen = |all: &[f64]| kept.iter().map(|&node| all[node]).collect();
        Ok((rows.select(Axis(0), &kept), chosen(&pruning.variances), chosen(&by_noise)))
    })?;
    Ok((contrasts.into_pyarray(py), variances.into_pyarray(py), by_noise.into_pyarray(py)))
}

type Rates<'py> = (Vec<(usize, f64)>, Nodes<'py>, Vector<'py>, Matrix<'py>, Matrix<'py>, f64, f64);

#[pyfunction]
fn branch_rates<'py>(
    tips: Tips<'py>,
    search: (f64, usize, usize, f64, usize, u64),
) -> PyResult<Rates<'py>> {
    let (branches, values, noise) = tips;
    let (py, tree, values) = (values.py(), from_branches(&branches)?, values.as_array());
    let (dimensions, min_tips, max_shifts, confidence, permutations, seed) = search;
    let search = RateSearch { dimensions, min_tips, max_shifts, confidence, permutations, seed };
    let x = run(py, |control| shifts::branch_rates(&tree, values, &noise, search, control))?;
    let (rates, covariance) =
        (x.log_rates.into_pyarray(py), x.log_rate_covariance.into_pyarray(py));
    Ok((
        x.shifts,
        nodes(py, &x.regime_of_node),
        rates,
        covariance,
        x.branches.into_pyarray(py),
        x.error,
        x.spread,
    ))
}

#[pyfunction]
fn optimum_shifts(
    tips: Tips<'_>,
    penalties: Vec<f64>,
    min_tips: usize,
) -> PyResult<(Vec<usize>, [f64; 2])> {
    let (branches, values, noise) = tips;
    let (py, tree, values) = (values.py(), from_branches(&branches)?, values.as_array());
    run(py, |control| {
        shifts::optimum_shifts(
            &Optima::new(&tree, values.view(), &noise, true),
            &penalties,
            min_tips,
            control,
        )
    })
}

type Fit<'py> = ([f64; 2], [f64; 3], f64, f64, Matrix<'py>, Matrix<'py>, Vector<'py>);

#[pyfunction]
fn fit_optima<'py>(
    tips: Tips<'py>,
    covarying: bool,
    shifts: Vec<usize>,
    start: [f64; 2],
    rise: f64,
) -> PyResult<Fit<'py>> {
    let (branches, values, noise) = tips;
    let (py, tree, values) = (values.py(), from_branches(&branches)?, values.as_array());
    let x = run(py, |control| {
        Optima::new(&tree, values.view(), &noise, covarying).fit(&shifts, start, rise, control)
    })?;
    let (coefficients, unscaled) = (x.coefficients.into_pyarray(py), x.unscaled.into_pyarray(py));
    Ok((x.x, x.alpha, x.error, x.deviance, coefficients, unscaled, x.squares.into_pyarray(py)))
}

#[pyfunction]
fn canonical_scores<'py>(tips: Tips<'py>) -> PyResult<Matrix<'py>> {
    let (py, tree, values) = (tips.1.py(), from_branches(&tips.0)?, tips.1.as_array());
    Ok(run(py, |_| shifts::canonical_scores(&tree, values))?.into_pyarray(py))
}

/// What one more shift gains, summed over variables that each have their own α and error.
#[pyfunction]
fn shift_gain(tips: Tips<'_>, shifts: Vec<usize>, node: usize, start: [f64; 2]) -> PyResult<f64> {
    let (branches, values, noise) = tips;
    let (py, tree, values) = (values.py(), from_branches(&branches)?, values.as_array());
    run(py, |control| {
        let columns = values.axis_chunks_iter(ndarray::Axis(1), 1);
        columns
            .map(|y| Optima::new(&tree, y, &noise, true).gain(&shifts, node, start, control))
            .sum()
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(tree_contrasts, module)?)?;
    module.add_function(wrap_pyfunction!(branch_rates, module)?)?;
    module.add_function(wrap_pyfunction!(optimum_shifts, module)?)?;
    module.add_function(wrap_pyfunction!(canonical_scores, module)?)?;
    module.add_function(wrap_pyfunction!(shift_gain, module)?)?;
    module.add_function(wrap_pyfunction!(fit_optima, module)?)
}
