//! A smooth that is ready to fit: centred columns, and a penalty that is diagonal in them.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis};
use rand_distr::{Distribution, StandardNormal};

use super::radial::sorted_rows;
use super::{DiagonalMargin, Kernel, Margin, RadialBasis, Splines, even_knots, quantile_knots};
use crate::linalg::matmul;
use crate::resample::stream;
use crate::runtime::Control;
use crate::{Error, Result};

const MAX_KNOTS: usize = 2000;

#[derive(Debug, Clone)]
enum Basis {
    Splines(Splines),
    Radial(Box<RadialBasis>),
}

impl Basis {
    fn columns(&self, points: ArrayView2<'_, f64>) -> Result<Array2<f64>> {
        let dimensions = match self {
            Self::Splines(_) => 1,
            Self::Radial(basis) => basis.centre.len(),
        };
        check_points(points, dimensions)?;
        match self {
            Self::Splines(basis) => Ok(basis.columns(&points.column(0).to_vec())),
            Self::Radial(basis) => basis.columns(points, &Control::default()),
        }
    }
}

/// A function `columns(x) β` that sums to zero over the points it was made from, with the penalty
/// `Σ penaltyᵢ βᵢ²`. The sum to zero takes one of the `k` basis functions.
///
/// Each constructor fails if a point is not finite, or if `k` is too small for the basis or exceeds
/// the number of distinct points.
///
/// ```
/// let x: Vec<f64> = (0..50).map(f64::from).collect();
/// let smooth = phenokit_core::additive::Smooth::cubic(&x, 10)?;
/// assert_eq!(smooth.columns(&[0.5, 60.0])?.dim(), (2, 9));
/// assert_eq!(smooth.penalty()[8], 0.0); // A straight line costs nothing.
/// # Ok::<(), phenokit_core::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Smooth {
    basis: Basis,
    margin: DiagonalMargin,
}

#[allow(clippy::missing_errors_doc)]
impl Smooth {
    fn new(basis: Basis, margin: &Margin, points: ArrayView2<'_, f64>) -> Result<Self> {
        let (sums, control) = (basis.columns(points)?.sum_axis(Axis(0)), Control::default());
        let sums = margin.transform.as_ref().map_or(sums.clone(), |transform| sums.dot(transform));
        Ok(Self { basis, margin: margin.centred(sums.view(), &control)?.diagonalised(&control)? })
    }

    /// A natural cubic spline with knots at quantiles of the distinct `x`. The penalty is `∫ f″²`.
    pub fn cubic(x: &[f64], k: usize) -> Result<Self> {
        let knots = quantile_knots(&distinct(column(x), k, 3)?.concat(), k);
        let (basis, margin) = Splines::cubic(&knots, false);
        Self::new(Basis::Splines(basis), &margin, column(x))
    }

    /// A cubic spline whose two `ends` meet, and which has `k − 2` columns.
    pub fn cyclic(x: &[f64], k: usize, ends: (f64, f64)) -> Result<Self> {
        if x.iter().any(|x| !(ends.0..=ends.1).contains(x)) {
            return Err(Error::Input("x runs beyond the ends of the cycle; widen them".into()));
        }
        let all = [x, &[ends.0, ends.1]].concat();
        let knots = quantile_knots(&distinct(column(&all), k, 4)?.concat(), k);
        let (basis, margin) = Splines::cubic(&knots, true);
        Self::new(Basis::Splines(basis), &margin, column(x))
    }

    /// Cubic B-splines on even knots, with a penalty on second differences.
    pub fn p_spline(x: &[f64], k: usize) -> Result<Self> {
        let values = distinct(column(x), k, 4)?.concat();
        let knots = even_knots((values[0], values[values.len() - 1]), k, 3, false);
        let (basis, margin) = Splines::p_spline(&knots, 3, 2, false);
        Self::new(Basis::Splines(basis), &margin, column(x))
    }

    /// A thin-plate regression spline of points in any dimension, one a row.
    pub fn thin_plate(points: ArrayView2<'_, f64>, k: usize) -> Result<Self> {
        let (d, order) = (points.ncols(), points.ncols().div_ceil(2) + 1);
        let monomials = (1..order).fold(1, |count, i| count * (d + i) / i);
        let knots = knots(points, k, monomials + 1)?;
        let (basis, margin) =
            RadialBasis::thin_plate(points, knots.view(), k, order, &Control::default())?;
        Self::new(Basis::Radial(basis.into()), &margin, points)
    }

    /// A linear trend and a Matérn process of smoothness 1.5, whose range is the points' diameter.
    pub fn gaussian_process(points: ArrayView2<'_, f64>, k: usize) -> Result<Self> {
        let (knots, control) = (knots(points, k, points.ncols() + 2)?, Control::default());
        let kernel = Kernel::Matern(1);
        let (basis, margin) =
            RadialBasis::gaussian_process(points, knots.view(), k, kernel, None, true, &control)?;
        Self::new(Basis::Radial(basis.into()), &margin, points)
    }

    /// The columns of a smooth of one variable, at any finite `x`.
    pub fn columns(&self, x: &[f64]) -> Result<Array2<f64>> {
        self.columns_at(column(x))
    }

    /// The columns at any finite points, one a row.
    pub fn columns_at(&self, points: ArrayView2<'_, f64>) -> Result<Array2<f64>> {
        Ok(matmul(self.basis.columns(points)?.view(), self.margin.transform.view()))
    }

    /// The penalty's diagonal. It falls, and ends with a zero for each unpenalised column.
    pub fn penalty(&self) -> &Array1<f64> {
        &self.margin.strengths
    }
}

fn column(x: &[f64]) -> ArrayView2<'_, f64> {
    ArrayView1::from(x).insert_axis(Axis(1))
}

fn check_points(points: ArrayView2<'_, f64>, dimensions: usize) -> Result<()> {
    if points.ncols() != dimensions {
        let got = points.ncols();
        return Err(Error::Input(format!("the smooth has {dimensions} variables; got {got}")));
    }
    match points.indexed_iter().find(|(_, x)| !x.is_finite()) {
        Some(((specimen, _), _)) => {
            Err(Error::Specimen { specimen, problem: "a smooth's variable is not finite".into() })
        }
        None => Ok(()),
    }
}

/// The distinct points in order, if they allow `k` functions of a basis that needs `least`.
fn distinct(points: ArrayView2<'_, f64>, k: usize, least: usize) -> Result<Vec<Vec<f64>>> {
    check_points(points, points.ncols().max(1))?;
    let mut rows = sorted_rows(points);
    rows.dedup();
    if !(least..=rows.len().min(MAX_KNOTS)).contains(&k) {
        return Err(Error::Input(format!(
            "k must be at least {least}, and at most {MAX_KNOTS} and the {} distinct points; got {k}",
            rows.len()
        )));
    }
    Ok(rows)
}

/// The distinct points, or a fixed sample of them.
fn knots(points: ArrayView2<'_, f64>, k: usize, least: usize) -> Result<Array2<f64>> {
    let rows = distinct(points, k, least)?;
    let keys: Vec<f64> = StandardNormal.sample_iter(stream(0, 0)).take(rows.len()).collect();
    let mut kept: Vec<usize> = (0..rows.len()).collect();
    kept.sort_by(|&a, &b| keys[a].total_cmp(&keys[b]));
    kept.truncate(MAX_KNOTS);
    kept.sort_unstable();
    Ok(Array2::from_shape_fn((kept.len(), points.ncols()), |(i, j)| rows[kept[i]][j]))
}

#[cfg(test)]
mod tests {
    use ndarray::s;

    use super::super::kernels::Radial;
    use super::*;

    fn uneven() -> Vec<f64> {
        (0..=40).map(|i| 3.0 * (f64::from(i) / 40.0).powi(2)).collect()
    }

    /// `∫ f″ g″` over `[0, 3]` for each pair of columns, by finite differences.
    fn curvature(smooth: &Smooth) -> Array2<f64> {
        let (n, step) = (6000, 3.0 / 6000.0);
        let x: Vec<f64> = (-1..=n).map(|i| (f64::from(i) + 0.5) * step).collect();
        let f = smooth.columns(&x).unwrap();
        let second = &f.slice(s![2.., ..]) - &f.slice(s![1..f.nrows() - 1, ..]) * 2.0
            + f.slice(s![..-2, ..]);
        second.t().dot(&second) / step.powi(3)
    }

    fn assert_penalty(integrals: &Array2<f64>, penalty: &Array1<f64>) {
        for ((i, j), integral) in integrals.indexed_iter() {
            let expected = if i == j { penalty[i] } else { 0.0 };
            let size = (penalty[i] * penalty[j]).sqrt() + 1e-4 * penalty[0];
            assert!((integral - expected).abs() < 1e-3 * size, "{i}, {j}: {integral}, {expected}");
        }
    }

    #[test]
    fn cubic_penalties_are_the_integrated_squared_second_derivative() {
        for smooth in [Smooth::cubic(&uneven(), 6), Smooth::cyclic(&uneven(), 6, (0.0, 3.0))] {
            let smooth = smooth.unwrap();
            assert_penalty(&curvature(&smooth), smooth.penalty());
        }
    }

    #[test]
    fn a_thin_plate_penalty_is_proportional_to_that_integral() {
        let smooth = Smooth::thin_plate(column(&uneven()), 7).unwrap();
        let integrals = curvature(&smooth);
        assert_penalty(&integrals, &(smooth.penalty() * (integrals[[0, 0]] / smooth.penalty()[0])));
    }

    #[test]
    fn columns_sum_to_zero_and_only_the_trend_is_free() {
        let x = uneven();
        let plane = Array2::from_shape_fn((41, 2), |(i, j)| x[i * (1 + 6 * j) % 41]);
        for (smooth, points, free) in [
            (Smooth::cubic(&x, 8), column(&x), 1),
            (Smooth::p_spline(&x, 8), column(&x), 1),
            (Smooth::cyclic(&x, 8, (0.0, 4.0)), column(&x), 0),
            (Smooth::gaussian_process(column(&x), 8), column(&x), 1),
            (Smooth::thin_plate(plane.view(), 12), plane.view(), 2),
        ] {
            let smooth = smooth.unwrap();
            let sums = smooth.columns_at(points).unwrap().sum_axis(Axis(0));
            assert!(sums.iter().all(|sum| sum.abs() < 1e-9));
            assert_eq!(smooth.penalty().iter().filter(|x| **x == 0.0).count(), free);
        }
    }

    #[test]
    fn running_sums_on_a_line_equal_the_sums_in_a_plane() {
        let (x, at, control) = (uneven(), [-1.0, 0.0, 0.75, 1.3, 3.0, 5.0], Control::default());
        let lifted = |x: &[f64]| Array2::from_shape_fn((x.len(), 2), |(i, j)| x[i] * j as f64);
        let weights = Array2::from_shape_fn((41, 2), |(i, j)| ((i * i + j) as f64).sin());
        for kernel in (0..4).map(Kernel::Matern).chain([Kernel::ThinPlate(3)]) {
            let quick =
                Radial { knots: column(&x), kernel }.sums(column(&at), weights.view(), &control);
            let slow = Radial { knots: lifted(&x).view(), kernel }.sums(
                lifted(&at).view(),
                weights.view(),
                &control,
            );
            assert!((quick.unwrap() - slow.unwrap()).iter().all(|error| error.abs() < 1e-10));
        }
    }

    #[test]
    fn bad_input_is_refused() {
        assert!(Smooth::cubic(&[1.0, 2.0, 2.0, 3.0], 4).is_err());
        assert!(Smooth::cubic(&[1.0, 2.0, f64::NAN, 3.0], 3).is_err());
        assert!(Smooth::cubic(&uneven(), 5).unwrap().columns_at(Array2::eye(2).view()).is_err());
    }
}
