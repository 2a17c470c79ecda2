//! The forms that a covariance of coordinates, or its inverse, can take.

use std::array::from_fn;

use ndarray::{Array1, Array2, Array3, ArrayView2, Axis, Zip, s};

use crate::geometry::point::{IDENTITY, inverse_transpose};
use crate::linalg::{matmul, positive_inverse};
use crate::{Error, Result};

/// For `p` landmarks in `k` dimensions.
#[derive(Debug, Clone, PartialEq)]
pub enum Covariance {
    /// One for each landmark, the same in all directions.
    Variances(Array1<f64>),
    /// `p × k × k`: independent landmarks.
    Directions(Array3<f64>),
    /// The Kronecker product of one among landmarks and one among dimensions.
    Separable(Array2<f64>, Array2<f64>),
    /// `pk × pk`, in the order x0, y0, x1, y1, ...
    Full(Array2<f64>),
}

/// Rows that are stored axis by axis, with each axis as a row of its own.
pub(super) fn by_axis(rows: &Array2<f64>, p: usize) -> Array2<f64> {
    reshaped(rows.view(), p)
}

fn reshaped(rows: ArrayView2<'_, f64>, width: usize) -> Array2<f64> {
    let values = Array1::from_iter(rows.iter().copied());
    values.into_shape_with_order((rows.len() / width, width)).unwrap_or_default()
}

/// Each landmark of each row times a matrix among dimensions.
pub(super) fn mix_axes(
    rows: &Array2<f64>,
    k: usize,
    entry: impl Fn(usize, usize, usize) -> f64,
) -> Array2<f64> {
    let p = rows.ncols() / k;
    let mut mixed = Array2::zeros(rows.dim());
    for (b, a) in ndarray::indices((k, k)) {
        let weights = Array1::from_shape_fn(p, |j| entry(j, b, a));
        if weights.iter().any(|&weight| weight != 0.0) {
            let (to, from) = (s![.., a * p..(a + 1) * p], s![.., b * p..(b + 1) * p]);
            let each = Zip::from(mixed.slice_mut(to)).and(rows.slice(from));
            each.and_broadcast(&weights).for_each(|sum, x, weight| *sum += x * weight);
        }
    }
    mixed
}

/// The columns of `groups` interleaved runs: with `k`, from axis by axis to landmark by landmark.
pub(super) fn interleaved(rows: &Array2<f64>, groups: usize) -> Array2<f64> {
    let run = rows.ncols() / groups;
    Array2::from_shape_fn(rows.dim(), |(i, j)| rows[[i, j % groups * run + j / groups]])
}

impl Covariance {
    pub(super) fn check(&self, p: usize, k: usize) -> Result<()> {
        let fits = match self {
            Self::Variances(variances) => variances.len() == p,
            Self::Directions(blocks) => blocks.dim() == (p, k, k),
            Self::Separable(among, within) => among.dim() == (p, p) && within.dim() == (k, k),
            Self::Full(matrix) => matrix.dim() == (p * k, p * k),
        };
        let problem = || format!("the covariance does not suit {p} landmarks in {k} dimensions");
        fits.then_some(()).ok_or_else(|| Error::Input(problem()))
    }

    /// Whether turning all landmarks leaves it as it is.
    pub(super) fn is_isotropic(&self) -> bool {
        match self {
            Self::Variances(_) => true,
            Self::Separable(_, within) => *within == Array2::eye(within.nrows()) * within[[0, 0]],
            _ => false,
        }
    }

    /// The covariance of axes `a` and `b` of landmark `j`.
    pub(super) fn within(&self, j: usize, a: usize, b: usize, k: usize) -> f64 {
        match self {
            Self::Variances(variances) => variances[j] * IDENTITY[a][b],
            Self::Directions(blocks) => blocks[[j, a, b]],
            Self::Separable(among, within) => among[[j, j]] * within[[a, b]],
            Self::Full(matrix) => matrix[[j * k + a, j * k + b]],
        }
    }

    pub(super) fn inverse(&self) -> Result<Self> {
        Ok(match self {
            Self::Variances(variances) => Self::Variances(variances.recip()),
            Self::Directions(blocks) => {
                let mut inverses = blocks.clone();
                for mut block in inverses.axis_iter_mut(Axis(0)) {
                    let padded = |a, b| block.get((a, b)).copied().unwrap_or(IDENTITY[a][b]);
                    let inverse = inverse_transpose(&from_fn(|a| from_fn(|b| padded(a, b))));
                    block.indexed_iter_mut().for_each(|((a, b), x)| *x = inverse[a][b]);
                }
                Self::Directions(inverses)
            }
            Self::Separable(among, within) => {
                Self::Separable(positive_inverse(among.view())?, positive_inverse(within.view())?)
            }
            Self::Full(matrix) => Self::Full(positive_inverse(matrix.view())?),
        })
    }

    /// `rows` times this matrix.
    pub(super) fn apply(&self, rows: &Array2<f64>, k: usize) -> Array2<f64> {
        let p = rows.ncols() / k;
        match self {
            Self::Separable(among, within) => {
                let mixed = mix_axes(rows, k, |_, a, b| within[[a, b]]);
                reshaped(matmul(by_axis(&mixed, p).view(), among.view()).view(), p * k)
            }
            Self::Full(matrix) => {
                interleaved(&matmul(interleaved(rows, k).view(), matrix.view()), p)
            }
            _ => mix_axes(rows, k, |j, a, b| self.within(j, a, b, k)),
        }
    }
}
