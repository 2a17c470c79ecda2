use ndarray::{Array2, ArrayView2, Axis, s};

use crate::linalg::stoppable_eigen;
use crate::runtime::Control;
use crate::{Error, Result};

/// An eigenvalue below this share of the largest is rounding error.
const ROUNDING: f64 = 1e-12;

/// `-½ J a J`, where `J` centres.
fn doubly_centred(a: Array2<f64>) -> Array2<f64> {
    let means = a.sum_axis(Axis(0)) / a.nrows() as f64;
    let grand = means.sum() / a.nrows() as f64;
    (a - &means - means.insert_axis(Axis(1)) + grand) * -0.5
}

/// Principal coordinates, and Cailliez's additive correction, which non-Euclidean distances get.
///
/// # Errors
/// Cancellation, or values that are not finite.
pub fn principal_coordinates(
    distances: ArrayView2<'_, f64>,
    control: &Control,
) -> Result<(Array2<f64>, f64)> {
    let n = distances.nrows();
    let linear = doubly_centred(distances.to_owned());
    let mut constant = 0.0;
    for _ in 0..100 {
        let square = |(i, j)| if i == j { 0.0 } else { (distances[[i, j]] + constant).powi(2) };
        let products = doubly_centred(Array2::from_shape_fn((n, n), square));
        let eigen = stoppable_eigen(products.view(), control)?;
        let (least, rounding) = (eigen.values[n - 1], ROUNDING * eigen.values[0]);
        if least >= -rounding {
            let rank = eigen.values.iter().take_while(|&&value| value > rounding).count();
            let lengths = eigen.values.slice(s![..rank]).sqrt();
            return Ok((&eigen.vectors.slice(s![.., ..rank]) * &lengths, constant));
        }
        // Along the worst axis, adding t more gives least + slope t + t²/2. Stepping to the root of
        // that never overshoots, and converges quadratically.
        let worst = eigen.vectors.column(n - 1);
        let slope = 2.0 * worst.dot(&linear.dot(&worst)) + constant;
        let root = (slope * slope - 2.0 * least).sqrt();
        constant += if slope > 0.0 { -2.0 * least / (slope + root) } else { root - slope };
    }
    Err(Error::NoConvergence("search for Euclidean distances"))
}
