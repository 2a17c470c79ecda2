//! Relationship matrices, from markers (VanRaden 2008) and from a pedigree.

use ndarray::parallel::prelude::*;
use ndarray::{Array2, ArrayViewMut2, Axis, s};

use super::hard_calls;
use crate::Result;
use crate::linalg::add_lower_gram;
use crate::runtime::Control;

/// Which markers count, and how.
#[derive(Debug, Clone, Copy)]
pub struct Markers {
    pub ploidy: f64,
    /// Whether each marker is scaled to unit variance, as in VanRaden's second form.
    pub standardise: bool,
    pub min_frequency: f64,
    pub max_missing: f64,
}

/// Add the products of a block of allele counts, one row a line, to the lower triangle of `sums`.
/// The block is overwritten. NaN is a missing call, and counts as the marker's mean.
///
/// Gives the number of markers that were used, and their share of the divisor.
///
/// # Errors
/// Cancellation.
pub fn add_markers(
    mut sums: ArrayViewMut2<'_, f64>,
    mut counts: ArrayViewMut2<'_, f64>,
    options: Markers,
    control: &Control,
) -> Result<(usize, f64)> {
    let (lines, width) = counts.dim();
    let (mut means, mut called) = (vec![0.0f64; width], vec![0.0f64; width]);
    for row in counts.outer_iter() {
        let row = row.to_slice().expect("contiguous rows");
        for ((sum, called), &x) in means.iter_mut().zip(&mut called).zip(row) {
            *sum += if x.is_nan() { 0.0 } else { x };
            *called += if x.is_nan() { 0.0 } else { 1.0 };
        }
    }
    let (mut scales, mut used, mut divisor) = (vec![0.0; width], 0, 0.0);
    for ((mean, called), scale) in means.iter_mut().zip(called).zip(&mut scales) {
        *mean /= called.max(1.0);
        let frequency = *mean / options.ploidy;
        let (minor, variance) = (frequency.min(1.0 - frequency), *mean * (1.0 - frequency));
        // The margin keeps a marker at the very limit, whichever allele is counted.
        let common = minor > 0.0 && minor + 1e-12 >= options.min_frequency;
        if common && 1.0 - called / lines as f64 <= options.max_missing + 1e-12 {
            *scale = if options.standardise { variance.sqrt().recip() } else { 1.0 };
            divisor += if options.standardise { 1.0 } else { variance };
            used += 1;
        }
    }
    let kept: Vec<bool> = scales.iter().map(|&scale| scale > 0.0).collect();
    if !options.standardise
        && hard_calls::add_products(sums.view_mut(), counts.view(), (&means, &kept), control)?
    {
        return Ok((used, divisor));
    }
    counts.axis_iter_mut(Axis(0)).into_par_iter().with_min_len(64).for_each(|row| {
        for ((x, mean), scale) in
            row.into_slice().expect("contiguous rows").iter_mut().zip(&means).zip(&scales)
        {
            *x = if x.is_nan() { 0.0 } else { (*x - mean) * scale };
        }
    });
    add_lower_gram(sums, counts.view(), control)?;
    Ok((used, divisor))
}

/// Divide the lower triangle, and copy it to the upper one.
pub fn mirror(mut sums: ArrayViewMut2<'_, f64>, divisor: f64) {
    const TILE: usize = 32;
    let n = sums.nrows();
    for (top, left) in (0..n).step_by(TILE).flat_map(|i| (0..=i).step_by(TILE).map(move |j| (i, j)))
    {
        for i in top..n.min(top + TILE) {
            for j in left..(i + 1).min(left + TILE) {
                sums[[i, j]] /= divisor;
                sums[[j, i]] = sums[[i, j]];
            }
        }
    }
}

/// The numerator relationship matrix, by the tabular method. `order` has parents first.
///
/// # Errors
/// Cancellation.
pub fn pedigree_relationship(
    parents: &[[Option<usize>; 2]],
    order: &[usize],
    control: &Control,
) -> Result<Array2<f64>> {
    let mut out = Array2::<f64>::zeros((parents.len(), parents.len()));
    for (place, &line) in order.iter().enumerate() {
        control.check()?;
        // The parents' rows are still zero for every line that comes later.
        for parent in parents[line].into_iter().flatten() {
            let (mut own, theirs) = out.multi_slice_mut((s![line, ..], s![parent, ..]));
            own.scaled_add(0.5, &theirs);
        }
        for &earlier in &order[..place] {
            if out[[line, earlier]] != 0.0 {
                out[[earlier, line]] = out[[line, earlier]];
            }
        }
        out[[line, line]] = match parents[line] {
            [Some(sire), Some(dam)] => 1.0 + out[[sire, dam]] / 2.0,
            _ => 1.0,
        };
    }
    Ok(out)
}
