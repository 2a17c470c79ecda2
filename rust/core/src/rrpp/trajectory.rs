//! Size, direction and shape of paths through morphospace.

use ndarray::{Array1, Array2, ArrayView2, ArrayViewMut2, Axis};

use super::refit::{angle, distance, normalize};
use crate::Result;
use crate::linalg::small::pairs;
use crate::linalg::{gram, matmul, symmetric_eigen};
use crate::shape::fit_rotation;

/// The points on their own principal axes, and their scores on the first.
fn on_own_axes(path: ArrayView2<'_, f64>) -> Result<(Array2<f64>, Array1<f64>)> {
    let eigen = symmetric_eigen(gram(path).view())?;
    let first = eigen.vectors.column(0).to_owned();
    let rounding = 1e-14 * eigen.values[0];
    let lengths = eigen.values.mapv(|square| if square > rounding { square.sqrt() } else { 0.0 });
    Ok((eigen.vectors * lengths, first))
}

/// See [`super::Measure::Trajectories`]. `values` is used up.
pub(super) fn compare_trajectories(
    values: &mut [f64],
    groups: usize,
    points: usize,
    out: &mut [f64],
) -> Result<()> {
    let variables = values.len() / (groups * points);
    let (compared, sizes) = out.split_at_mut(out.len() - groups);
    let mut mean = Array2::<f64>::zeros((points, variables));
    let (mut directions, mut paths) = (Vec::new(), Vec::new());
    // With a dimension to spare, a reflection is a rotation, and the paths' own axes will do.
    let roomy = variables >= points;
    for (path, size) in values.chunks_mut(points * variables).zip(sizes.iter_mut()) {
        let steps = path.chunks(variables).zip(path.chunks(variables).skip(1));
        *size = steps.map(|(from, to)| distance(from, to)).sum();
        let mut path = ArrayViewMut2::from_shape((points, variables), path).expect("a whole path");
        path -= &(path.sum_axis(Axis(0)) / points as f64);
        normalize(path.as_slice_mut().expect("rows are contiguous"));
        let (own, scores) = on_own_axes(path.view())?;
        let mut direction = (scores.dot(&path) * -scores[0].signum()).to_vec();
        normalize(&mut direction);
        directions.push(direction);
        mean += &path;
        paths.push(if roomy { own } else { path.to_owned() });
    }
    let mut shapes = vec![Vec::new(); groups];
    if points > 2 {
        let target = if roomy { on_own_axes(mean.view())?.0 } else { mean };
        for (shape, path) in shapes.iter_mut().zip(&paths) {
            let rotation = fit_rotation(path.view(), target.view(), roomy)?;
            *shape = matmul(path.view(), rotation.view()).into_raw_vec_and_offset().0;
        }
    }
    let count = compared.len() / 3;
    for (pair, (a, b)) in pairs(groups).enumerate() {
        compared[pair] = (sizes[a] - sizes[b]).abs();
        compared[count + pair] = angle(&directions[a], &directions[b]);
        compared[2 * count + pair] = distance(&shapes[a], &shapes[b]);
    }
    Ok(())
}
