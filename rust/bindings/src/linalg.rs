//! Products and factorisations of a matrix, or of each matrix in the last two axes of a stack.

use ndarray::{ArrayD, ArrayView2, ArrayViewD, arr0};
use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyArrayDyn, PyReadonlyArray2, PyReadonlyArrayDyn,
    PyReadwriteArray2,
};
use phenokit_core::linalg::{self, SERIAL_EIGEN, SERIAL_WORK};
use phenokit_core::runtime::{Control, memory};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::runtime::{run, run_unless};

pub type Vector<'py> = Bound<'py, PyArray1<f64>>;
pub type Matrix<'py> = Bound<'py, PyArray2<f64>>;
type Given<'py> = PyReadonlyArrayDyn<'py, f64>;
type Found<'py> = Bound<'py, PyArrayDyn<f64>>;

/// The matrices in the last two axes of an array.
struct Stack<'a> {
    array: ArrayViewD<'a, f64>,
    rows: usize,
    columns: usize,
}

impl<'a> Stack<'a> {
    fn new(given: &'a Given<'_>) -> PyResult<Self> {
        let array = given.as_array();
        let &[.., rows, columns] = array.shape() else { return Err(misshapen()) };
        Ok(Self { array, rows, columns })
    }

    fn square(given: &'a Given<'_>) -> PyResult<Self> {
        Some(Self::new(given)?).filter(|a| a.rows == a.columns).ok_or_else(misshapen)
    }

    fn leading(&self) -> &[usize] {
        &self.array.shape()[..self.array.ndim() - 2]
    }

    /// The matrix at a position, which wraps around as broadcasting does.
    fn matrix(&self, mut position: usize) -> ArrayView2<'a, f64> {
        let mut view = self.array.clone();
        for (axis, &length) in self.leading().iter().enumerate().rev() {
            view.index_axis_inplace(ndarray::Axis(axis), position % length);
            position /= length;
        }
        view.into_dimensionality().expect("two axes are left")
    }

    /// The leading axes of a result, if `right` can follow these matrices in a product.
    fn before<'b>(&'b self, right: &'b Stack<'_>) -> PyResult<&'b [usize]> {
        let (a, b) = (self.leading(), right.leading());
        let (longer, shorter) = if a.len() < b.len() { (b, a) } else { (a, b) };
        (self.columns == right.rows && longer.ends_with(shorter))
            .then_some(longer)
            .ok_or_else(misshapen)
    }
}

fn misshapen() -> PyErr {
    PyValueError::new_err("the shapes of the matrices do not suit the operation")
}

/// The results of `compute` at each position of a stack, which have these `shapes`. The product of
/// `work` is about the number of multiplications for one position.
fn stacked<'py, const N: usize>(
    py: Python<'py>,
    leading: &[usize],
    work: [usize; 3],
    shapes: [&[usize]; N],
    compute: impl Fn(usize, &Control) -> phenokit_core::Result<[ArrayD<f64>; N]> + Send,
) -> PyResult<[Found<'py>; N]> {
    let work = work.iter().chain(leading).fold(1, |all: usize, &n| all.saturating_mul(n.max(1)));
    let found = run_unless(work <= SERIAL_WORK, py, move |control| {
        if leading.is_empty() {
            return compute(0, control);
        }
        let mut all = shapes.map(|shape| memory::zeros([leading, shape].concat()));
        for position in 0..leading.iter().product() {
            control.check()?;
            for (all, one) in all.iter_mut().zip(compute(position, control)?) {
                let out = &mut all.as_slice_mut().expect("row-major")[position * one.len()..];
                out.iter_mut().zip(&one).for_each(|(out, &x)| *out = x);
            }
        }
        Ok(all)
    })?;
    Ok(found.map(|array| array.into_pyarray(py)))
}

#[pyfunction]
fn matmul<'py>(py: Python<'py>, a: Given<'py>, b: Given<'py>) -> PyResult<Found<'py>> {
    let (a, b) = (Stack::new(&a)?, Stack::new(&b)?);
    let [product] =
        stacked(py, a.before(&b)?, [a.rows, b.rows, b.columns], [&[a.rows, b.columns]], |i, _| {
            Ok([linalg::matmul(a.matrix(i), b.matrix(i)).into_dyn()])
        })?;
    Ok(product)
}

#[pyfunction]
fn solve<'py>(py: Python<'py>, a: Given<'py>, b: Given<'py>) -> PyResult<Found<'py>> {
    let (a, b) = (Stack::square(&a)?, Stack::new(&b)?);
    let work = [a.rows, a.rows, a.rows + b.columns];
    let [solved] = stacked(py, a.before(&b)?, work, [&[a.rows, b.columns]], |i, _| {
        Ok([linalg::solve(a.matrix(i), b.matrix(i)).into_dyn()])
    })?;
    Ok(solved)
}

fn eigen_work(n: usize) -> [usize; 3] {
    [n, n, if n <= SERIAL_EIGEN { n } else { usize::MAX }]
}

#[pyfunction]
fn symmetric_eigen<'py>(py: Python<'py>, a: Given<'py>) -> PyResult<Bound<'py, PyTuple>> {
    let a = Stack::square(&a)?;
    let n = a.rows;
    let found = stacked(py, a.leading(), eigen_work(n), [&[n], &[n, n]], |i, control| {
        let eigen = linalg::stoppable_eigen(a.matrix(i), control)?;
        Ok([eigen.values.into_dyn(), eigen.vectors.into_dyn()])
    })?;
    PyTuple::new(py, found)
}

#[pyfunction]
fn symmetric_eigenvalues<'py>(py: Python<'py>, a: Given<'py>) -> PyResult<Found<'py>> {
    let a = Stack::square(&a)?;
    let [values] = stacked(py, a.leading(), eigen_work(a.rows), [&[a.rows]], |i, _| {
        Ok([linalg::symmetric_eigenvalues(a.matrix(i))?.into_dyn()])
    })?;
    Ok(values)
}

#[pyfunction]
fn cholesky<'py>(py: Python<'py>, a: Given<'py>) -> PyResult<Found<'py>> {
    let a = Stack::square(&a)?;
    let [lower] = stacked(py, a.leading(), [a.rows; 3], [&[a.rows; 2]], |i, _| {
        Ok([linalg::cholesky(a.matrix(i))?.into_dyn()])
    })?;
    Ok(lower)
}

#[pyfunction]
fn log_determinant<'py>(py: Python<'py>, a: Given<'py>) -> PyResult<Bound<'py, PyTuple>> {
    let a = Stack::square(&a)?;
    let found = stacked(py, a.leading(), [a.rows; 3], [&[], &[]], |i, _| {
        let (sign, log) = linalg::log_determinant(a.matrix(i));
        Ok([sign, log].map(|x| arr0(x).into_dyn()))
    })?;
    PyTuple::new(py, found)
}

#[pyfunction]
fn qr<'py>(py: Python<'py>, a: Given<'py>, complete: bool) -> PyResult<Bound<'py, PyTuple>> {
    let a = Stack::new(&a)?;
    let (m, n, side) = (a.rows, a.columns, a.rows.min(a.columns));
    let width = if complete { m } else { side };
    let found = stacked(py, a.leading(), [m, n, width], [&[m, width], &[side, n]], |i, _| {
        let (q, r) = linalg::qr(a.matrix(i), complete);
        Ok([q.into_dyn(), r.into_dyn()])
    })?;
    PyTuple::new(py, found)
}

#[pyfunction]
fn svd<'py>(py: Python<'py>, a: Given<'py>) -> PyResult<Bound<'py, PyTuple>> {
    let a = Stack::new(&a)?;
    let (m, n, side) = (a.rows, a.columns, a.rows.min(a.columns));
    let found =
        stacked(py, a.leading(), [m, n, side], [&[m, side], &[side], &[n, side]], |i, _| {
            let svd = linalg::svd(a.matrix(i))?;
            Ok([svd.left.into_dyn(), svd.values.into_dyn(), svd.right.into_dyn()])
        })?;
    PyTuple::new(py, found)
}

#[pyfunction]
fn pivot_columns(py: Python<'_>, a: PyReadonlyArray2<'_, f64>) -> PyResult<Vec<usize>> {
    let a = a.as_array();
    run(py, |_| Ok(linalg::pivot_columns(a)))
}

#[pyfunction]
fn pivot_diagonal<'py>(py: Python<'py>, a: PyReadonlyArray2<'py, f64>) -> PyResult<Vector<'py>> {
    let a = a.as_array();
    Ok(run(py, |_| Ok(linalg::pivot_diagonal(a)))?.into_pyarray(py))
}

#[pyfunction]
fn copy_finite(
    py: Python<'_>,
    values: PyReadonlyArray2<'_, f64>,
    mut out: PyReadwriteArray2<'_, f64>,
) -> PyResult<bool> {
    let (values, out) = (values.as_slice()?, out.as_slice_mut()?);
    run(py, |_| Ok(linalg::copy_finite(values, out)))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(cholesky, module)?)?;
    module.add_function(wrap_pyfunction!(solve, module)?)?;
    module.add_function(wrap_pyfunction!(qr, module)?)?;
    module.add_function(wrap_pyfunction!(pivot_columns, module)?)?;
    module.add_function(wrap_pyfunction!(pivot_diagonal, module)?)?;
    module.add_function(wrap_pyfunction!(log_determinant, module)?)?;
    module.add_function(wrap_pyfunction!(symmetric_eigenvalues, module)?)?;
    module.add_function(wrap_pyfunction!(svd, module)?)?;
    module.add_function(wrap_pyfunction!(copy_finite, module)?)?;
    module.add_function(wrap_pyfunction!(matmul, module)?)?;
    module.add_function(wrap_pyfunction!(symmetric_eigen, module)?)
}
