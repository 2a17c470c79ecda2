//! Factor scores from each row's observed traits.

use ndarray::parallel::prelude::*;
use ndarray::{Array2, ArrayView2, Axis};

use super::model::Model;
use super::sample::{Normal, Sample};
use crate::Result;
use crate::linalg::dot;
use crate::linalg::matmul;
use crate::linalg::small;
use crate::runtime::Control;

/// `AᵀΣ⁻¹(y − ν)` over each row's observed traits. `visit` gets rows that have the same traits,
/// with their `AᵀΣ⁻¹A`; the first call, whose rows are `None`, stands for the complete rows.
fn project(
    sample: &Sample,
    normal: &Normal,
    a: ArrayView2<'_, f64>,
    control: &Control,
    mut visit: impl FnMut(Option<(&[usize], &[usize])>, &Array2<f64>),
) -> Result<Array2<f64>> {
    let weights = matmul(normal.precision.view(), a);
    let whole = matmul(a.t(), weights.view());
    visit(None, &whole);
    let (mut lost, mut left) = (Vec::new(), whole.clone());
    let completed = sample.complete_rows(normal, control, |pattern, lower, _| {
        let size = pattern.missing.len();
        lost.clear();
        for column in weights.columns() {
            lost.extend(pattern.missing.iter().map(|&j| column[j]));
        }
        lost.chunks_exact_mut(size).for_each(|column| small::solve_lower(lower, column));
        for ((k, l), left) in left.indexed_iter_mut() {
            *left = whole[[k, l]] - dot(&lost[k * size..][..size], &lost[l * size..]);
        }
        visit(Some((&pattern.rows, &pattern.missing)), &left);
    })?;
    Ok(matmul(sample.among_all(normal, &completed).view(), weights.view()))
}

/// Bartlett's unbiased scores; NaN where a row's traits do not determine them.
///
/// # Errors
/// Cancellation.
pub fn bartlett_scores(
    sample: &Sample,
    normal: &Normal,
    loadings: ArrayView2<'_, f64>,
    control: &Control,
) -> Result<Array2<f64>> {
    let (mut solvers, mut solver_of) = (Vec::new(), vec![0; sample.values.nrows()]);
    let mut scores = project(sample, normal, loadings, control, |pattern, information| {
        let (rows, missing) = pattern.unwrap_or_default();
        let is_seen = |&k: &usize| {
            let mut column = loadings.column(k).into_iter().enumerate();
            column.any(|(j, &loading)| loading != 0.0 && missing.binary_search(&j).is_err())
        };
        let seen: Vec<usize> = (0..loadings.ncols()).filter(is_seen).collect();
        let block = information.select(Axis(0), &seen).select(Axis(1), &seen);
        let mut lower: Vec<f64> = block.iter().copied().collect();
        let is_firm = small::cholesky(&mut lower, seen.len()).is_ok()
            && (0..seen.len()).all(|k| lower[k * seen.len() + k].powi(2) > 1e-9 * block[[k, k]]);
        rows.iter().for_each(|&i| solver_of[sample.incomplete[i]] = solvers.len());
        solvers.push((if is_firm { seen } else { Vec::new() }, lower));
    })?;
    let mut solved = Vec::new();
    for (mut row, solver) in scores.outer_iter_mut().zip(solver_of) {
        let (seen, lower) = &solvers[solver];
        solved.clear();
        solved.extend(seen.iter().map(|&k| row[k]));
        small::solve_lower(lower, &mut solved);
        small::solve_transposed(lower, &mut solved);
        row.fill(f64::NAN);
        seen.iter().zip(&solved).for_each(|(&k, &score)| row[k] = score);
    }
    Ok(scores)
}

/// The mean and standard deviation of each score, over `draws` of the model's entries.
///
/// Given the parameters, both are known exactly, so no scores are drawn. One draw gives the
/// regression scores and their errors.
///
/// # Errors
/// A draw whose covariance is not positive definite, or cancellation.
pub fn posterior_scores(
    model: &Model,
    sample: &Sample,
    draws: ArrayView2<'_, f64>,
    control: &Control,
) -> Result<(Array2<f64>, Array2<f64>)> {
    const BLOCKS: usize = 16;
    let zeros = || Array2::<f64>::zeros((sample.values.nrows(), model.factors));
    let sum_block = |draws: ArrayView2<'_, f64>| {
        let (mut sum, mut squares, mut variances) = (zeros(), zeros(), zeros());
        for draw in draws.outer_iter() {
            control.check()?;
            let at = model.filled(draw.iter().copied());
            let normal = Normal::new(at.intercepts.clone(), at.covariance().view())?;
            let means = project(sample, &normal, at.structure().view(), control, |rows, known| {
                let left = &at.factor.diag() - &known.diag();
                let Some((rows, _)) = rows else { return variances.assign(&left) };
                rows.iter().for_each(|&i| variances.row_mut(sample.incomplete[i]).assign(&left));
            })?;
            sum += &means;
            squares += &variances;
            squares.zip_mut_with(&means, |total, mean| *total += mean * mean);
        }
        Ok((sum, squares))
    };
    let blocks = draws.axis_chunks_iter(Axis(0), draws.nrows().div_ceil(BLOCKS).max(1));
    let sums: Vec<Result<_>> = blocks.into_par_iter().map(sum_block).collect();
    let (mut mean, mut spread) = (zeros(), zeros());
    for block in sums {
        let (sum, squares) = block?;
        mean.scaled_add(1.0 / draws.nrows() as f64, &sum);
        spread.scaled_add(1.0 / draws.nrows() as f64, &squares);
    }
    spread.zip_mut_with(&mean, |spread, mean| *spread = (*spread - mean * mean).max(0.0).sqrt());
    Ok((mean, spread))
}
