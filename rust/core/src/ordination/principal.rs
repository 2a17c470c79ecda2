use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, s};

use crate::Result;
use crate::linalg::{gram, matmul, symmetric_eigen};
use crate::runtime::Control;

/// A component whose length is below this share of the first one's is rounding error.
const NEGLIGIBLE: f64 = 1e-8;
/// Cross-products blur the eigenvalues below this share of the largest.
const BLURRED: f64 = 1e-6;

/// `data = scores axesᵀ`, with orthonormal axes and orthogonal scores, the longest first.
#[derive(Debug, Clone)]
pub struct Components {
    pub scores: Array2<f64>,
    /// One axis a column.
    pub axes: Array2<f64>,
    /// The sum of squares of each column of scores.
    pub squares: Array1<f64>,
}

/// The column means, and the deviations from them. A constant column becomes exactly zero.
pub fn center(data: ArrayView2<'_, f64>) -> (Array1<f64>, Array2<f64>) {
    let Some(first) = data.outer_iter().next() else {
        return (Array1::zeros(data.ncols()), data.to_owned());
    };
    let mut deviations = &data - &first;
    let shift = deviations.sum_axis(Axis(0)) / data.nrows() as f64;
    deviations -= &shift;
    (shift + first, deviations)
}

/// The sign of the largest entry. Near ties go to the first, so rounding cannot flip an axis.
pub fn leading_sign(axis: ArrayView1<'_, f64>) -> f64 {
    let largest = axis.fold(0.0, |largest: f64, x| largest.max(x.abs()));
    axis.iter().find(|x| x.abs() >= largest * (1.0 - 1e-6)).map_or(1.0, |x| x.signum())
}

/// The principal axes of `data` about the origin, each with its largest entry positive.
///
/// It works on the smaller of the two cross-product matrices, and leaves out null components.
///
/// # Errors
/// The eigendecomposition fails, or the work is cancelled.
pub fn principal_axes(data: ArrayView2<'_, f64>, control: &Control) -> Result<Components> {
    let wide = data.ncols() > data.nrows();
    let mut found = tall_axes(if wide { data.t() } else { data }, control)?;
    if wide {
        let lengths = found.squares.mapv(f64::sqrt);
        std::mem::swap(&mut found.scores, &mut found.axes);
        found.scores *= &lengths;
        found.axes /= &lengths;
    }
    let signs: Array1<f64> = found.axes.columns().into_iter().map(leading_sign).collect();
    found.axes *= &signs;
    found.scores *= &signs;
    Ok(found)
}

fn tall_axes(data: ArrayView2<'_, f64>, control: &Control) -> Result<Components> {
    let products = gram(data.t());
    control.check()?;
    let eigen = symmetric_eigen(products.view())?;
    control.check()?;
    let (mut squares, mut axes) = (eigen.values, eigen.vectors);
    let largest = squares.first().copied().unwrap_or(0.0);
    let sharp = squares.iter().take_while(|&&x| x > BLURRED * largest).count();
    if sharp < squares.len() {
        // Away from the large components, the small ones come out as accurately as from an SVD.
        let tail = axes.slice(s![.., sharp..]);
        let refined = symmetric_eigen(gram(matmul(data, tail).t()).view())?;
        let turned = matmul(tail, refined.vectors.view());
        axes.slice_mut(s![.., sharp..]).assign(&turned);
        squares.slice_mut(s![sharp..]).assign(&refined.values);
    }
    control.check()?;
    let rank = squares.iter().take_while(|&&x| x > NEGLIGIBLE.powi(2) * largest).count();
    let axes = axes.slice(s![.., ..rank]).to_owned();
    let squares = squares.slice(s![..rank]).to_owned();
    Ok(Components { scores: matmul(data, axes.view()), axes, squares })
}
