//! Distances between landmarks.

use ndarray::parallel::prelude::*;
use ndarray::{Array2, ArrayView3};

use super::gpa::BLOCK;
use crate::geometry::point::{distance, points};
use crate::runtime::Control;
use crate::{Error, Result};

/// One row a specimen, and one column a pair.
///
/// # Errors
/// A landmark is out of range.
pub fn landmark_distances(
    coords: ArrayView3<'_, f64>,
    pairs: &[[i64; 2]],
    control: &Control,
) -> Result<Array2<f64>> {
    let (n, p, _) = coords.dim();
    if let Some(j) = pairs.as_flattened().iter().find(|&j| !(0..p as i64).contains(j)) {
        return Err(Error::Input(format!("landmark {j} is out of range")));
    }
    let mut distances = Array2::zeros((n, pairs.len()));
    let specimens = distances.outer_iter_mut().into_par_iter().zip(coords.outer_iter());
    specimens.with_min_len(BLOCK / pairs.len().max(1) + 1).try_for_each(|(row, shape)| {
        let points = points(shape);
        for (out, &[a, b]) in row.into_slice().unwrap_or_default().iter_mut().zip(pairs) {
            *out = distance(points[a as usize], points[b as usize]);
        }
        control.check()
    })?;
    Ok(distances)
}
