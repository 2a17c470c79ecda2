//! The whole correlation matrix of some points, and its Cholesky factor.

use faer::Par;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use ndarray::{Array2, ArrayView2, ArrayViewMut2};

use super::kernel::Pairs;
use super::{Process, Product, Root};
use crate::Result;
use crate::linalg::in_place::{factorize_dense, invert_dense, stoppably};
use crate::linalg::{as_faer, as_faer_mut, dot, matmul};
use crate::runtime::{Control, memory};

pub(super) struct Exact {
    /// `Lᵀ`, with zeros below its diagonal.
    upper: Array2<f64>,
    /// The upper triangle of the inverse, and the matrix's derivatives; only if they were asked for.
    inverse: Vec<f64>,
    slopes: Vec<Array2<f64>>,
    traces: Vec<f64>,
}

impl Exact {
    /// `None` unless the matrix is positive definite.
    pub fn new(
        process: Process<'_>,
        points: &[f64],
        with_slopes: bool,
        control: &Control,
    ) -> Result<Option<Self>> {
        let (width, count) = (process.dimensions, if with_slopes { process.count() } else { 0 });
        let size = points.len() / width;
        memory::require(&[count + 3, size, size]);
        let (mut upper, mut slopes) = (Vec::with_capacity(size * size), vec![vec![]; count]);
        slopes.iter_mut().for_each(|slope| slope.reserve_exact(size * size));
        let mut pairs = Pairs::default();
        for (i, point) in points.chunks_exact(width).enumerate() {
            pairs.clear();
            let first = if with_slopes { 0 } else { i };
            process.kernel.measure(point, &points[first * width..], &mut pairs);
            process.correlate(&mut pairs);
            upper.resize(i * size + i, 0.0);
            upper.push(1.0 + process.jitter);
            upper.extend_from_slice(&pairs.values[i + 1 - first..]);
            for (k, slope) in slopes.iter_mut().enumerate() {
                let (factor, values) = process.slope(k, &pairs);
                slope.extend(values.iter().map(|value| factor * value));
                slope[i * size + i] = 0.0;
            }
        }
        if !stoppably(&mut upper, size, factorize_dense, control)? {
            return Ok(None);
        }
        (1..size).for_each(|i| upper[i * size..][..i].fill(0.0));
        let mut inverse = if with_slopes { upper.clone() } else { vec![] };
        if with_slopes {
            stoppably(&mut inverse, size, invert_dense, control)?;
        }
        let trace = |slope: &Vec<f64>| {
            let rows = (0..size).map(|i| i * size + i..(i + 1) * size);
            2.0 * rows.map(|row| dot(&inverse[row.clone()], &slope[row])).sum::<f64>()
        };
        let traces = slopes.iter().map(trace).collect();
        let square = |values| Array2::from_shape_vec((size, size), values).expect("a square");
        let slopes = slopes.into_iter().map(square).collect();
        Ok(Some(Self { upper: square(upper), inverse, slopes, traces }))
    }

    fn columns<'a>(&self, x: &'a [f64]) -> ArrayView2<'a, f64> {
        let size = self.upper.nrows();
        ArrayView2::from_shape((size, x.len() / size), x).expect("one row a point")
    }
}

impl Root for Exact {
    fn log_det(&self) -> f64 {
        2.0 * self.upper.diag().iter().map(|pivot| pivot.ln()).sum::<f64>()
    }

    fn traces(&self) -> &[f64] {
        &self.traces
    }

    fn apply(&self, product: Product, x: &mut [f64], width: usize) {
        let upper = self.upper.view();
        let mut x = ArrayViewMut2::from_shape((upper.nrows(), width), x).expect("one row a point");
        match product {
            Product::Whiten => {
                solve_lower_triangular_in_place(as_faer(upper.t()), as_faer_mut(x), Par::Seq);
            }
            Product::WhitenTransposed => {
                solve_upper_triangular_in_place(as_faer(upper), as_faer_mut(x), Par::Seq);
            }
            Product::Colour => matmul(upper.t(), x.view()).assign_to(&mut x),
            Product::ColourTransposed => matmul(upper, x.view()).assign_to(&mut x),
        }
    }

    fn change(&self, parameter: usize, x: &[f64], _: usize, out: &mut [f64]) {
        let product = matmul(self.slopes[parameter].view(), self.columns(x));
        out.copy_from_slice(product.as_slice().expect("it is new"));
    }

    fn precision(&self, parameter: Option<usize>) -> Option<Vec<(u32, u32, f64)>> {
        let size = self.upper.nrows();
        let entry = |(i, j): (usize, usize)| self.inverse[i.min(j) * size + i.max(j)];
        let mut whole = Array2::from_shape_fn((size, size), entry);
        if let Some(k) = parameter {
            whole = -matmul(matmul(whole.view(), self.slopes[k].view()).view(), whole.view());
        }
        let lower = (0..size).flat_map(|j| (j..size).map(move |i| (i, j)));
        Some(
            lower
                .map(|(i, j)| (i as u32, j as u32, (whole[[j, i]] + whole[[i, j]]) / 2.0))
                .collect(),
        )
    }
}
