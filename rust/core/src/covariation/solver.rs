//! Solving for a null model's covariance, by block conjugate gradients (O'Leary 1980).
//!
//! The preconditioner is a Vecchia factor. It misses superimposition and some wide decay, which
//! are few directions: the specimens of a strip share their searches, and soon find them.

use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use super::covariance::{Covariance, LANES};
use super::real::{multiply, rows, rows_mut};
use super::vecchia::Vecchia;
use crate::linalg::symmetric_eigen;
use crate::runtime::{Control, vectorised};
use crate::{Error, Result};

const NEIGHBOURS: usize = 10;
/// The residual at which to stop, relative to the data, as the preconditioner measures both.
const TOLERANCE: f64 = 2e-3;
const MAX_STEPS: usize = 5000;

/// For the covariance of the first so many coordinates, in their fixed directions.
pub(super) struct Solver<'a> {
    covariance: &'a Covariance,
    approximation: Vecchia<f64>,
    coordinates: usize,
}

fn product(a: ArrayView2<'_, f64>, b: ArrayView2<'_, f64>) -> Array2<f64> {
    let mut out = Array2::zeros((a.nrows(), b.ncols()));
    multiply(out.view_mut(), None, a, b);
    out
}

/// A generalised inverse of the curvatures among search directions, which may be dependent.
fn inverse_curvature(curvatures: &Array2<f64>) -> Result<Array2<f64>> {
    let scales = curvatures.diag().mapv(|x| if x > 0.0 { x.sqrt().recip() } else { 0.0 });
    let column = scales.view().insert_axis(Axis(1));
    let eigen = symmetric_eigen((curvatures * &scales * column).view())?;
    let weights = eigen.values.mapv(|x| if x > 1e-10 { x.sqrt().recip() } else { 0.0 });
    let root = eigen.vectors * weights * column;
    Ok(product(root.view(), root.t()))
}

impl<'a> Solver<'a> {
    pub fn new(covariance: &'a Covariance, coordinates: usize) -> Result<Self> {
        let landmarks = coordinates / covariance.root.dimensions;
        let approximation = covariance.approximation(landmarks, NEIGHBOURS)?;
        Ok(Self { covariance, approximation, coordinates })
    }

    /// Write the preconditioned strip to `out`, and give each column's squared Mahalanobis length,
    /// roughly.
    fn precondition(&self, strip: &Array2<f64>, out: &mut Array2<f64>) -> Array1<f64> {
        out.assign(strip);
        let (solved, beyond) = rows_mut::<f64, LANES>(out).split_at_mut(self.coordinates);
        beyond.fill([0.0; LANES]);
        let (given, mut lengths) = (rows::<f64, LANES>(strip), [0.0; LANES]);
        vectorised(
            #[inline(always)]
            || {
                self.approximation.solve(solved);
                for (given, solved) in given.iter().zip(&*solved) {
                    for ((sum, a), b) in lengths.iter_mut().zip(given).zip(solved) {
                        *sum += a * b;
                    }
                }
            },
        );
        lengths.into_iter().collect()
    }

    /// A solution for each column, with zeros beyond the solver's coordinates. The columns must
    /// lie in the range of the covariance, which superimposition makes singular.
    pub fn solve(&self, mut residual: Array2<f64>, control: &Control) -> Result<Array2<f64>> {
        let [mut solution, mut search, mut next, mut image] =
            [(); 4].map(|()| Array2::zeros(residual.dim()));
        let (mut scratch, own) =
            (self.covariance.root.blank_innovations(), s![..self.coordinates, ..]);
        let inner = |a: &Array2<f64>, b: &Array2<f64>| product(a.slice(own).t(), b.slice(own));
        let add = |out: &mut Array2<f64>, scale, a: &Array2<f64>, b: &Array2<f64>| {
            multiply(out.slice_mut(own), Some(scale), a.slice(own), b.view());
        };
        let (mut goal, mut inverse) = (None, Array2::zeros((LANES, LANES)));
        for _ in 0..MAX_STEPS {
            control.check()?;
            let lengths = self.precondition(&residual, &mut next);
            let goal = goal.get_or_insert_with(|| &lengths * TOLERANCE.powi(2));
            if lengths.iter().zip(&*goal).all(|(length, goal)| length <= goal) {
                return Ok(solution);
            }
            let overlap = product(inverse.view(), inner(&image, &next).view());
            add(&mut next, -1.0, &search, &overlap);
            std::mem::swap(&mut search, &mut next);
            image.assign(&search);
            self.covariance.multiply(self.covariance.fixed_removal(), &mut image, &mut scratch);
            inverse = inverse_curvature(&inner(&search, &image))?;
            let steps = product(inverse.view(), inner(&search, &residual).view());
            add(&mut solution, 1.0, &search, &steps);
            add(&mut residual, -1.0, &image, &steps);
        }
        Err(Error::NoConvergence("null model"))
    }
}
