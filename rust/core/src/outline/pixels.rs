//! The staircase that a grid of pixels leaves in an outline.

/// Fewer vertices than this are a polygon in their own right.
const LEAST_VERTICES: usize = 24;

/// A closed path under binomial weights over nine vertices, which removes steps of one pixel.
pub(super) fn smoothed(path: &[[f64; 2]]) -> Vec<[f64; 2]> {
    const WEIGHTS: [f64; 9] = [1.0, 8.0, 28.0, 56.0, 70.0, 56.0, 28.0, 8.0, 1.0];
    let n = path.len();
    if n < LEAST_VERTICES {
        return path.to_vec();
    }
    let wrapped = [&path[n - 4..], path, &path[..4]].concat();
    let mean = |near: &[[f64; 2]], axis: usize| {
        near.iter().zip(WEIGHTS).map(|(at, weight)| weight * at[axis]).sum::<f64>() / 256.0
    };
    wrapped.windows(9).map(|near| [mean(near, 0), mean(near, 1)]).collect()
}

/// Whether a closed path goes from pixel to pixel: along rows, columns and diagonals, in steps of
/// about one length. Such a path is up to 8% too long, depending on its direction.
pub(super) fn is_staircase(path: &[[f64; 2]]) -> bool {
    let (mut least, mut most) = (f64::INFINITY, 0.0_f64);
    let on_grid = path.windows(2).all(|ends| {
        let [x, y] = [0, 1].map(|axis| (ends[1][axis] - ends[0][axis]).abs());
        let step = x.max(y);
        if step > 0.0 {
            (least, most) = (least.min(step), most.max(step));
        }
        x.min(y).min((x - y).abs()) <= 1e-3 * step
    });
    on_grid && most < 2.01 * least
}
