//! The data's cross-products, and from them each node's regression on its parents.

use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use super::Graph;
use super::graph::topological_order;
use super::score::Regression;
use crate::Result;
use crate::linalg::add_lower_gram;
use crate::linalg::small::add_scaled;
use crate::runtime::Control;

/// The means and the centred cross-products of these `columns` of `data`, whose rows are
/// contiguous. A value that is not finite makes its column's mean so.
///
/// # Errors
/// Cancellation.
pub fn moments(
    data: ArrayView2<'_, f64>,
    columns: &[usize],
    control: &Control,
) -> Result<(Array1<f64>, Array2<f64>)> {
    const BLOCK: usize = 256;
    let rows = |data: ArrayView2<'_, f64>, visit: &mut dyn FnMut(usize, &[f64])| {
        let each = data.outer_iter().enumerate();
        each.for_each(|(i, row)| visit(i, row.to_slice().expect("contiguous rows")));
    };
    // Sums of differences from the first row keep their accuracy far from the origin.
    let (first, mut sums) = (data.row(0).to_vec(), vec![0.0; data.ncols()]);
    rows(data, &mut |_, row| {
        sums.iter_mut().zip(row).zip(&first).for_each(|((sum, x), first)| *sum += x - first);
    });
    let means: Vec<f64> =
        columns.iter().map(|&j| first[j] + sums[j] / data.nrows() as f64).collect();
    let mut scatter = Array2::zeros((columns.len(), columns.len()));
    let mut centred = Array2::zeros((BLOCK.min(data.nrows()), columns.len()));
    for block in data.axis_chunks_iter(Axis(0), BLOCK) {
        rows(block, &mut |i, row| {
            let out = centred.row_mut(i).into_slice().expect("row-major");
            out.iter_mut().zip(columns).zip(&means).for_each(|((out, &j), m)| *out = row[j] - m);
        });
        add_lower_gram(scatter.view_mut(), centred.slice(s![..block.nrows(), ..]).t(), control)?;
    }
    let whole = Array2::from_shape_fn(scatter.dim(), |(i, j)| scatter[[i.max(j), i.min(j)]]);
    Ok((means.into(), whole))
}

/// Row `j` of `slopes` and `errors` belongs to node `j`.
pub struct Regressions {
    pub slopes: Array2<f64>,
    pub errors: Array2<f64>,
    /// Of the residuals.
    pub variances: Array1<f64>,
}

/// Each node of `dag` must have at most `rows − 2` parents.
pub fn regressions(scatter: ArrayView2<'_, f64>, rows: usize, dag: &Graph) -> Regressions {
    let (nodes, matrix) = (dag.nodes(), Vec::from_iter(scatter.iter().copied()));
    let (slopes, errors) = (Array2::zeros((nodes, nodes)), Array2::zeros((nodes, nodes)));
    let mut out = Regressions { slopes, errors, variances: Array1::zeros(nodes) };
    let mut fit = Regression::default();
    for (node, parents) in dag.parents().iter().enumerate() {
        fit.fit(&matrix, nodes, node, parents);
        out.variances[node] = fit.left[node] / (rows - 1 - parents.len()) as f64;
        for ((&parent, &slope), precision) in parents.iter().zip(&fit.slopes).zip(&fit.precisions) {
            out.slopes[[node, parent]] = slope;
            out.errors[[node, parent]] = (out.variances[node] * precision).sqrt();
        }
    }
    out
}

/// The delta method's standard errors for the effects of moving each of `targets` by so much.
/// `dag` is as for [`regressions`].
pub fn effect_errors(
    scatter: ArrayView2<'_, f64>,
    rows: usize,
    dag: &Graph,
    targets: &[(usize, f64)],
) -> Vec<f64> {
    let (nodes, matrix) = (dag.nodes(), Vec::from_iter(scatter.iter().copied()));
    let (parents, mut order, mut fit) = (dag.parents(), Vec::new(), Regression::default());
    topological_order(&parents, &mut order);
    // For each node, the part of its error that comes from each node's own slopes.
    let (mut changes, mut sources) = (vec![0.0; nodes], vec![vec![0.0; nodes]; nodes]);
    for node in order {
        if let Some(&(_, change)) = targets.iter().find(|target| target.0 == node) {
            changes[node] = change;
            continue;
        }
        let (own, mut parts) = (&parents[node], vec![0.0; nodes]);
        fit.fit(&matrix, nodes, node, own);
        let moved: Vec<f64> = own.iter().map(|&parent| changes[parent]).collect();
        for ((&parent, &slope), moved) in own.iter().zip(&fit.slopes).zip(&moved) {
            changes[node] += slope * moved;
            add_scaled(&mut parts, slope, &sources[parent]);
        }
        let variance = fit.left[node] / (rows - 1 - own.len()) as f64;
        parts[node] = (variance * fit.leverage(&moved)).sqrt();
        sources[node] = parts;
    }
    sources.iter().map(|parts| parts.iter().map(|x| x * x).sum::<f64>().sqrt()).collect()
}
