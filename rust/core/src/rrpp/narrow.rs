//! Wide residuals in no more columns than they have rows.

use ndarray::parallel::prelude::*;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, concatenate, s};

use crate::Result;
use crate::linalg::{Reflector, add_product, gram, lower_gram_into, matmul, semidefinite_factor};
use crate::runtime::Control;

/// Up to this many rows, threads share the strips of a cross-product rather than each strip.
const FEW_ROWS: usize = 450;

/// Add the inner products of the rows to the lower triangle of `products`.
fn add_row_products(
    mut products: ArrayViewMut2<'_, f64>,
    values: ArrayView2<'_, f64>,
    control: &Control,
) -> Result<()> {
    let (n, p) = values.dim();
    let widest = (2_000_000_000 / (n * n)).clamp(64, 768);
    let strip = p.div_ceil(p.div_ceil(widest).next_multiple_of(2));
    let of_strip = |columns: &ArrayView2<'_, f64>| {
        if n > FEW_ROWS {
            return gram(columns.view());
        }
        let mut products = Array2::zeros((n, n));
        lower_gram_into(products.view_mut(), columns.view());
        products
    };
    let strips: Vec<_> = values.axis_chunks_iter(Axis(1), strip).collect();
    for wave in strips.chunks((2 * FEW_ROWS * FEW_ROWS / (n * n)).max(1)) {
        control.check()?;
        let parts: Vec<_> = wave.par_iter().map(of_strip).collect();
        parts.iter().for_each(|part| products += part);
    }
    Ok(())
}

/// The turned residuals: the head, and a narrower tail with the same inner products.
pub(super) fn narrowed(
    residuals: ArrayView2<'_, f64>,
    reflector: &Reflector,
    control: &Control,
) -> Result<Array2<f64>> {
    let n = residuals.nrows();
    let mut bordered = Array2::zeros((n + 1, n + 1));
    let mut products = bordered.slice_mut(s![1.., 1..]);
    let (head, summed) = rayon::join(
        || matmul(residuals, reflector.leading_axes().view()),
        || add_row_products(products.view_mut(), residuals, control),
    );
    summed?;
    let largest = products.diag().fold(0.0, |largest: f64, &x| largest.max(x));
    add_product(products.view_mut(), -1.0, head.view(), head.t());
    products.diag_mut().mapv_inplace(|square| square.max(0.0));
    // The tail may be mere rounding. The factor judges that by its largest entry, so the corner
    // gives it the size of the data.
    bordered[[0, 0]] = 2.0 * largest;
    control.check()?;
    let factor = semidefinite_factor(bordered.t())?;
    Ok(concatenate![Axis(1), head, factor.slice(s![1.., factor.ncols().min(1)..])])
}
