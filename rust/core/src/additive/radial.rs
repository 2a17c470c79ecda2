//! Thin-plate regression splines (Wood 2003) and low-rank Gaussian processes (Kammann and Wand 2003).

use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use super::kernels::{Kernel, Radial};
use super::margin::{Margin, root_mean_squares};
use crate::linalg::{Eigen, inverse, matmul, qr, svd};
use crate::runtime::{Control, memory};
use crate::{Error, Result};

/// Weighted sums of a kernel about the knots, and then monomials, of `(point − centre) / unit`.
///
/// The constructors take the fitted `points` and distinct `knots`, one a row, with the knots in
/// rising order on a line. `count` is the number of functions: at most that of the knots, and more
/// than that of the monomials.
#[derive(Debug, Clone)]
pub struct RadialBasis {
    pub centre: Array1<f64>,
    pub unit: f64,
    /// After centring and scaling.
    pub knots: Array2<f64>,
    pub kernel: Kernel,
    /// One row a knot, and one column a function.
    pub weights: Array2<f64>,
    /// For each monomial, the power of each coordinate.
    pub exponents: Vec<Vec<usize>>,
    /// What each monomial is divided by.
    pub sizes: Array1<f64>,
}

impl RadialBasis {
    /// With the monomials at a mean square of one, and as yet no weights.
    fn new(
        points: ArrayView2<'_, f64>,
        knots: ArrayView2<'_, f64>,
        unit: f64,
        kernel: Kernel,
        exponents: Vec<Vec<usize>>,
    ) -> Result<Self> {
        let centre = points.sum_axis(Axis(0)) / points.nrows() as f64;
        let sizes = root_mean_squares(&monomials(&((&points - &centre) / unit), &exponents));
        let (knots, weights) = ((&knots - &centre) / unit, Array2::zeros((0, 0)));
        let singular = svd((monomials(&knots, &exponents) / &sizes).view())?.values;
        if singular[singular.len() - 1] <= 1e-9 * singular[0] {
            let problem = "the variables are constant or collinear; smooth fewer of them";
            return Err(Error::Input(problem.into()));
        }
        Ok(Self { centre, unit, knots, kernel, weights, exponents, sizes })
    }

    fn radial(&self) -> Radial<'_> {
        Radial { knots: self.knots.view(), kernel: self.kernel }
    }

    /// The functions at each point.
    ///
    /// # Errors
    /// Cancellation.
    pub fn columns(&self, points: ArrayView2<'_, f64>, control: &Control) -> Result<Array2<f64>> {
        let (points, rank) = ((&points - &self.centre) / self.unit, self.weights.ncols());
        let mut out = memory::zeros((points.nrows(), rank + self.sizes.len()));
        let sums = self.radial().sums(points.view(), self.weights.view(), control)?;
        out.slice_mut(s![.., ..rank]).assign(&sums);
        out.slice_mut(s![.., rank..]).assign(&(monomials(&points, &self.exponents) / &self.sizes));
        Ok(out)
    }

    fn penalised(self, weights: Array2<f64>, wiggliness: &Array2<f64>) -> (Self, Margin) {
        let (rank, null) = (weights.ncols(), self.exponents.len());
        let mut penalty = Array2::zeros((rank + null, rank + null));
        penalty.slice_mut(s![..rank, ..rank]).assign(wiggliness);
        (Self { weights, ..self }, Margin { transform: None, penalty, null, monomials: true })
    }

    /// The leading eigenpairs `(U, Λ)` among the knots, in rising order, and an orthonormal basis
    /// `Z` of the combinations of `U` that are orthogonal to the monomials.
    fn truncated(
        points: ArrayView2<'_, f64>,
        knots: ArrayView2<'_, f64>,
        count: usize,
        order: usize,
        exponents: Vec<Vec<usize>>,
        control: &Control,
    ) -> Result<(Self, Eigen, Array2<f64>)> {
        let power = 2 * order - points.ncols();
        // A change of units would alter the logarithmic kernels, but only rescales the others.
        let unit = if power % 2 == 1 { extent(knots) } else { 1.0 };
        let basis = Self::new(points, knots, unit, Kernel::ThinPlate(power), exponents)?;
        let eigen = basis.radial().leading(count, control)?;
        // With this sign the kernel is positive definite beside the monomials.
        let values = eigen.values * if power / 2 % 2 == 1 { 1.0 } else { -1.0 };
        let mut rising: Vec<usize> = (0..count).collect();
        rising.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
        let vectors = eigen.vectors.select(Axis(1), &rising);
        let flat = monomials(&basis.knots, &basis.exponents) / &basis.sizes;
        let axes = qr(matmul(vectors.t(), flat.view()).view(), true).0;
        let free = axes.slice(s![.., flat.ncols()..]).to_owned();
        Ok((basis, Eigen { values: values.select(Axis(0), &rising), vectors }, free))
    }

    /// The thin-plate regression spline that penalises derivatives of some `order`, which exceeds
    /// half the dimension. The penalty is scaled to a trace of one.
    ///
    /// # Errors
    /// Cancellation, or knots that are constant or collinear.
    pub fn thin_plate(
        points: ArrayView2<'_, f64>,
        knots: ArrayView2<'_, f64>,
        count: usize,
        order: usize,
        control: &Control,
    ) -> Result<(Self, Margin)> {
        let exponents = exponents(points.ncols(), order);
        let (basis, eigen, free) =
            Self::truncated(points, knots, count, order, exponents, control)?;
        // Of the bases of that space, this one is orthonormal over the knots.
        let triangle = qr((&free.t() * &eigen.values).t(), false).1;
        let free = matmul(free.view(), inverse(triangle.view()).view());
        Ok(basis.restricted(&eigen, &(free * (knots.nrows() as f64).sqrt())))
    }

    fn restricted(self, eigen: &Eigen, free: &Array2<f64>) -> (Self, Margin) {
        let penalty = matmul((&free.t() * &eigen.values).view(), free.view());
        self.penalised(
            matmul(eigen.vectors.view(), free.view()),
            &(&penalty / penalty.diag().sum()),
        )
    }

    /// [`Self::thin_plate`] with a weak penalty on the monomials too, so that it can shrink to zero.
    ///
    /// That penalty depends on the basis. This is Wood's: `UZ` from Householder reflections, with
    /// every column scaled to a mean square of one over the points.
    ///
    /// # Errors
    /// As [`Self::thin_plate`].
    pub fn shrinkage(
        points: ArrayView2<'_, f64>,
        knots: ArrayView2<'_, f64>,
        count: usize,
        order: usize,
        control: &Control,
    ) -> Result<(Self, Margin)> {
        let mut exponents = exponents(points.ncols(), order);
        exponents.iter_mut().for_each(|powers| powers.reverse());
        let (mut basis, eigen, free) =
            Self::truncated(points, knots, count, order, exponents, control)?;
        basis.weights = matmul(eigen.vectors.view(), free.view());
        let scaled = (&points - &basis.centre) / basis.unit;
        let sizes = root_mean_squares(&match same_rows(points, knots) {
            true => matmul((&eigen.vectors * &eigen.values).view(), free.view()),
            false => basis.radial().sums(scaled.view(), basis.weights.view(), control)?,
        });
        let (basis, margin) = basis.restricted(&eigen, &(free / sizes));
        Ok((basis, margin.shrunk(control)?))
    }

    /// A Gaussian process on the leading eigenvectors of its correlation among the knots, beside an
    /// unpenalised constant or linear `trend`. The default `range` is the knots' largest distance.
    ///
    /// # Errors
    /// As [`Self::thin_plate`].
    pub fn gaussian_process(
        points: ArrayView2<'_, f64>,
        knots: ArrayView2<'_, f64>,
        count: usize,
        kernel: Kernel,
        range: Option<f64>,
        trend: bool,
        control: &Control,
    ) -> Result<(Self, Margin)> {
        let exponents = exponents(points.ncols(), 1 + usize::from(trend));
        let unit = range.unwrap_or_else(|| diameter(knots));
        let mut basis = Self::new(points, knots, unit, kernel, exponents)?;
        // The trend stays in the variables' own units, as a penalty on the null space would see it.
        basis.sizes.slice_mut(s![1..]).fill(1.0 / unit);
        let eigen = basis.radial().leading(count - basis.exponents.len(), control)?;
        let least = 1e-14 * eigen.values[0];
        Ok(basis.penalised(eigen.vectors, &Array2::from_diag(&eigen.values.mapv(|x| x.max(least)))))
    }
}

/// Whether the points are the knots in some order, where the kernel's eigenvectors give its sums.
fn same_rows(points: ArrayView2<'_, f64>, knots: ArrayView2<'_, f64>) -> bool {
    points.dim() == knots.dim() && sorted_rows(points) == sorted_rows(knots)
}

pub(super) fn sorted_rows(points: ArrayView2<'_, f64>) -> Vec<Vec<f64>> {
    let mut rows: Vec<Vec<f64>> = points.rows().into_iter().map(|row| row.to_vec()).collect();
    rows.sort_by(|a, b| a.partial_cmp(b).expect("finite points"));
    rows
}

/// Those of the monomials of degree below `order`, with the last coordinate varying fastest.
fn exponents(dimensions: usize, order: usize) -> Vec<Vec<usize>> {
    (0..dimensions).fold(vec![vec![]], |heads: Vec<Vec<usize>>, _| {
        let longer = heads.iter().flat_map(|head| {
            (0..order - head.iter().sum::<usize>()).map(move |power| [&head[..], &[power]].concat())
        });
        longer.collect()
    })
}

fn monomials(points: &Array2<f64>, exponents: &[Vec<usize>]) -> Array2<f64> {
    let mut out = Array2::ones((exponents.len(), points.nrows()));
    for (mut column, powers) in out.rows_mut().into_iter().zip(exponents) {
        for (x, &power) in points.columns().into_iter().zip(powers) {
            (0..power).for_each(|_| column *= &x);
        }
    }
    out.reversed_axes()
}

/// The longest side of the box round the points.
fn extent(points: ArrayView2<'_, f64>) -> f64 {
    let low = points.fold_axis(Axis(0), f64::INFINITY, |a, b| a.min(*b));
    (&points - &low).fold(0.0, |a: f64, b| a.max(*b))
}

/// The largest distance between two points.
fn diameter(points: ArrayView2<'_, f64>) -> f64 {
    let (side, n) = (extent(points), points.nrows());
    if points.ncols() == 1 {
        return side;
    }
    // Two points are no further apart than the sum of their distances from the centre.
    let centred = &points - &(points.sum_axis(Axis(0)) / n as f64);
    let radii = centred.map_axis(Axis(1), |x| x.dot(&x).sqrt());
    (0..n).fold(side, |best, i| {
        let far = (0..i).filter(|&j| radii[i] + radii[j] > best);
        let squares = far.map(|j| {
            points.row(i).iter().zip(points.row(j)).map(|(a, b)| (a - b) * (a - b)).sum::<f64>()
        });
        best.max(squares.fold(0.0, f64::max).sqrt())
    })
}
