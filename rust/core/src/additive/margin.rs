//! Changes of a smooth's coefficients: to centre it, to diagonalise its penalty, or to cut its rank.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, s};

use crate::Result;
use crate::linalg::{
    Eigen, gram, inverse, matmul, qr, solve, stoppable_eigen, sum_of_squares, svd,
};
use crate::runtime::Control;

/// The coefficients `β` of a smooth, or of one margin of a tensor product, with a penalty `βᵀSβ`.
#[derive(Debug, Clone)]
pub struct Margin {
    /// Turns `β` into the weights of the basis functions. `None` is the identity.
    pub transform: Option<Array2<f64>>,
    pub penalty: Array2<f64>,
    /// The dimension of the penalty's null space.
    pub null: usize,
    /// Whether the last basis functions are monomials, and otherwise the functions sum to one.
    pub monomials: bool,
}

/// A [`Margin`] whose penalty is `Σ strengthᵢ βᵢ²`. The `null` unpenalised coefficients come last.
#[derive(Debug, Clone)]
pub struct DiagonalMargin {
    pub transform: Array2<f64>,
    pub strengths: Array1<f64>,
    pub null: usize,
}

impl Margin {
    /// On basis functions that sum to one.
    pub fn new(transform: Option<Array2<f64>>, penalty: Array2<f64>, null: usize) -> Self {
        Self { transform, penalty, null, monomials: false }
    }

    fn rank(&self) -> usize {
        self.penalty.nrows() - self.null
    }

    fn weights(&self, change: Array2<f64>) -> Array2<f64> {
        match &self.transform {
            Some(transform) => matmul(transform.view(), change.view()),
            None => change,
        }
    }

    /// With new coefficients, which `change` turns into the old.
    fn changed(&self, change: Array2<f64>) -> Self {
        let penalty = matmul(change.t(), matmul(self.penalty.view(), change.view()).view());
        Self { transform: Some(self.weights(change)), penalty, ..*self }
    }

    fn diagonal(&self, change: Array2<f64>, strengths: Array1<f64>) -> DiagonalMargin {
        DiagonalMargin { transform: self.weights(change), strengths, null: self.null }
    }

    /// The penalty's eigenpairs, with exact zeros for its null space and for nothing else.
    fn eigen(&self, control: &Control) -> Result<Eigen> {
        let Eigen { mut values, mut vectors } = stoppable_eigen(self.penalty.view(), control)?;
        let (rank, least) = (self.rank(), 1e-16 * values[0]);
        values.mapv_inplace(|value| value.max(least));
        values.slice_mut(s![rank..]).fill(0.0);
        if self.null > 1 {
            // Rounding chose the null space's axes. These start with the constant instead.
            let flat = vectors.slice(s![.., rank..]).to_owned();
            let (q, r) = qr(self.weights(flat.clone()).view(), false);
            let simplest = match self.monomials {
                true => q.slice(s![q.nrows() - self.null.., ..]).t().to_owned(),
                false => q.sum_axis(Axis(0)).insert_axis(Axis(1)),
            };
            let rotation = qr(solve(r.view(), simplest.view()).view(), true).0;
            vectors.slice_mut(s![.., rank..]).assign(&matmul(flat.view(), rotation.view()));
        }
        Ok(Eigen { values, vectors })
    }

    /// After the rotation that makes the penalty diagonal.
    ///
    /// # Errors
    /// Cancellation, or values that are not finite; and so for the other methods.
    pub fn diagonalised(&self, control: &Control) -> Result<DiagonalMargin> {
        let eigen = self.eigen(control)?;
        Ok(self.diagonal(eigen.vectors, eigen.values))
    }

    /// Restricted to functions that sum to zero over some rows, given the `sums` of its columns.
    ///
    /// # Errors
    /// As [`Self::diagonalised`].
    pub fn centred(&self, sums: ArrayView1<'_, f64>, control: &Control) -> Result<Self> {
        let mut null = self.null;
        if null > 0 {
            let along = sums.dot(&self.eigen(control)?.vectors.slice(s![.., self.rank()..]));
            null -= usize::from(along.dot(&along) > 1e-16 * sums.dot(&sums));
        }
        let axes = qr(sums.insert_axis(Axis(1)), true).0;
        Ok(Self { null, ..self.changed(axes.slice(s![.., 1..]).to_owned()) })
    }

    /// With the function's values at some points as its coefficients, if that is stable. `values`
    /// has its columns at as many points as there are coefficients.
    ///
    /// # Errors
    /// As [`Self::diagonalised`].
    pub fn by_values(self, values: ArrayView2<'_, f64>) -> Result<Self> {
        let singular = svd(values)?.values;
        let stable = singular[0] < 2e10 * singular[singular.len() - 1];
        Ok(if stable { self.changed(inverse(values)) } else { self })
    }

    /// The change to a unit penalty, beside unpenalised columns that have a mean square of one.
    fn whitening(
        &self,
        values: ArrayView2<'_, f64>,
        orthogonal: bool,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let (eigen, rank) = (self.eigen(control)?, self.rank());
        let roots = eigen.values.mapv(|value| if value > 0.0 { value.sqrt() } else { 1.0 });
        let mut change = eigen.vectors / roots;
        if self.null > 0 {
            let mut axes = change.slice_mut(s![.., rank..]);
            let flat = matmul(values, axes.view());
            if orthogonal {
                let triangle = qr(flat.view(), false).1 / (flat.nrows() as f64).sqrt();
                let unit = matmul(axes.view(), inverse(triangle.view()).view());
                axes.assign(&unit);
            } else {
                axes /= &root_mean_squares(&flat);
            }
        }
        Ok(change)
    }

    fn unit_penalty(&self, change: Array2<f64>) -> DiagonalMargin {
        self.diagonal(
            change,
            (0..self.penalty.nrows()).map(|i| f64::from(i < self.rank())).collect(),
        )
    }

    /// A margin of `t2` (Wood, Scheipl and Faraway 2013): with a unit penalty on columns of mean
    /// square one overall. `values` has its columns on the fitted rows.
    ///
    /// # Errors
    /// As [`Self::diagonalised`].
    pub fn whitened(
        &self,
        values: ArrayView2<'_, f64>,
        control: &Control,
    ) -> Result<DiagonalMargin> {
        // Monomials are a basis of the null space already; elsewhere the rows must choose one.
        let mut change = self.whitening(values, !self.monomials, control)?;
        let mut axes = change.slice_mut(s![.., ..self.rank()]);
        let wiggly = matmul(values, axes.view());
        axes /= (sum_of_squares(wiggly.view()) / wiggly.len() as f64).sqrt();
        Ok(self.unit_penalty(change))
    }

    /// The curve of a factor smooth: with a unit penalty on columns that are orthogonal over the
    /// rows of `values`, to each other and to the null space, which starts with the constant.
    ///
    /// # Errors
    /// As [`Self::diagonalised`].
    pub fn orthogonal(
        &self,
        values: ArrayView2<'_, f64>,
        control: &Control,
    ) -> Result<DiagonalMargin> {
        let (mut change, rows) = (self.whitening(values, true, control)?, values.nrows() as f64);
        let (mut axes, flat) = change.view_mut().split_at(Axis(1), self.rank());
        if self.null > 0 {
            let along = matmul(matmul(values, flat.view()).t(), matmul(values, axes.view()).view());
            axes -= &(matmul(flat.view(), along.view()) / rows);
        }
        let eigen =
            stoppable_eigen((gram(matmul(values, axes.view()).t()) / rows).view(), control)?;
        let rotated = matmul(axes.view(), eigen.vectors.view()) / eigen.values[0].sqrt();
        axes.assign(&rotated);
        Ok(self.unit_penalty(change))
    }

    /// A Markov random field cut to its `rank` smoothest patterns: the solutions of `S v = d N v`
    /// of least `d`, where `N` has the levels' `counts` of rows, and at least one for each.
    ///
    /// # Errors
    /// As [`Self::diagonalised`].
    pub fn reduced(
        mut self,
        counts: ArrayView1<'_, f64>,
        rank: usize,
        control: &Control,
    ) -> Result<DiagonalMargin> {
        let roots = counts.mapv(|count| count.max(1.0).sqrt());
        let column = roots.view().insert_axis(Axis(1));
        self.penalty /= &roots;
        self.penalty /= &column;
        let (eigen, first) = (stoppable_eigen(self.penalty.view(), control)?, roots.len() - rank);
        let mut strengths = eigen.values.slice(s![first..]).to_owned();
        strengths.slice_mut(s![rank - self.null..]).fill(0.0);
        let axes = &eigen.vectors.slice(s![.., first..]) / &column * roots.dot(&roots).sqrt();
        Ok(self.diagonal(axes, strengths))
    }

    /// With a penalty on the null space too, a tenth of the least elsewhere (Marra and Wood 2011).
    pub(super) fn shrunk(self, control: &Control) -> Result<Self> {
        let (Eigen { mut values, vectors }, rank) = (self.eigen(control)?, self.rank());
        let least = 0.1 * values[rank - 1];
        values.slice_mut(s![rank..]).fill(least);
        Ok(Self { penalty: matmul((&vectors * &values).view(), vectors.t()), null: 0, ..self })
    }
}

/// Of each column, and 1 for a column of zeros.
pub(super) fn root_mean_squares(columns: &Array2<f64>) -> Array1<f64> {
    let sizes = columns.columns().into_iter().map(|x| (x.dot(&x) / x.len() as f64).sqrt());
    sizes.map(|size| if size > 0.0 { size } else { 1.0 }).collect()
}
