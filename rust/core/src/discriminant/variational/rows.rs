//! The best q of every row, at fixed parameters.

use ndarray::parallel::prelude::*;
use ndarray::{Array1, Array2, Axis, Zip, s};

use super::batch::{Batch, Site};
use super::cell::Cell;
use super::squares::{Squares, flat, packed, row_major, unpack};
use super::{Model, Parameters, Sample};
use crate::Result;
use crate::discriminant::lanes::{LANES, Lanes};
use crate::family::special::LN_SQRT_2PI;
use crate::linalg::{gram, matmul};
use crate::runtime::Control;

#[derive(Debug, Clone)]
pub struct Posterior {
    /// Each row's lower bound on its log density; not finite where the parameters are absurd.
    pub bounds: Array1<f64>,
    pub means: Array2<f64>,
    /// Packed triangles, one to a row; or a single one that all rows share.
    pub(super) covariances: Array2<f64>,
    /// Of the Gaussian columns from their class means, with zero in a missing cell.
    pub(super) residuals: Array2<f64>,
}

/// One row for each batch of rows, and one column for each discrete column.
#[derive(Clone)]
pub(super) struct Sites(Array2<Site>);

impl Sites {
    pub fn unknown(model: &Model, rows: usize) -> Self {
        let shape = (rows.div_ceil(LANES), model.discrete.len());
        Self(Array2::from_elem(shape, [Lanes::all(f64::NAN); 2]))
    }
}

/// What all rows share.
pub(super) struct Shared<'a> {
    pub model: &'a Model,
    pub parameters: &'a Parameters,
    pub cells: Vec<Cell>,
    /// The discrete columns' loadings, one dimension after another.
    pub loadings: Vec<f64>,
    /// The Gaussian columns' loadings over their standard deviations, one row a column.
    pub whitened: Array2<f64>,
    pub precision: Array2<f64>,
    pub tolerance: f64,
}

impl<'a> Shared<'a> {
    fn new(model: &'a Model, parameters: &'a Parameters, tolerance: f64) -> Self {
        let (gaussian, discrete) = parameters.loadings().split_at(Axis(0), model.gaussians);
        let mut whitened = row_major(gaussian);
        for (j, mut row) in whitened.outer_iter_mut().enumerate() {
            row *= (0.5 * parameters.dispersion(j)).exp();
        }
        let precision = gram(whitened.t()) + Array2::<f64>::eye(model.dimensions());
        let cell = |j: usize| model.cell(j, parameters.dispersion(j));
        let cells = (model.gaussians..model.columns()).map(cell).collect();
        let loadings = discrete.t().iter().copied().collect();
        Self { model, parameters, cells, loadings, whitened, precision, tolerance }
    }

    /// The discrete columns' loadings on one dimension.
    #[inline(always)]
    pub fn along(&self, dimension: usize) -> &[f64] {
        &self.loadings[dimension * self.cells.len()..][..self.cells.len()]
    }

    /// The Gaussian cells' residuals, and each row's `c` and `b`.
    fn gaussian_part(&self, sample: Sample<'_>) -> (Array2<f64>, Array1<f64>, Array2<f64>) {
        let gaussians = self.model.gaussians;
        let means = row_major(self.parameters.means().slice(s![..gaussians, ..]).t());
        let halves = Array1::from_shape_fn(gaussians, |j| 0.5 * self.parameters.dispersion(j));
        let roots = halves.mapv(f64::exp);
        let mut residuals = row_major(sample.values.slice(s![.., ..gaussians]));
        let constants =
            Zip::from(residuals.rows_mut()).and(sample.classes).map_collect(|row, &k| {
                Zip::from(row).and(means.row(k)).and(&halves).and(&roots).fold(
                    0.0,
                    |sum, x, mean, half, root| {
                        let seen = !x.is_nan();
                        *x = if seen { *x - mean } else { 0.0 };
                        sum + if seen {
                            half - LN_SQRT_2PI - 0.5 * (*x * root).powi(2)
                        } else {
                            0.0
                        }
                    },
                )
            });
        let linear =
            matmul(residuals.view(), (&self.whitened * &roots.insert_axis(Axis(1))).view());
        (residuals, constants, linear)
    }
}

/// Solve every row until a step gains less than `tolerance`. Without `sites` to start from and to
/// update, the covariances are not kept. The bounds lack the discrete cells' constants.
pub(super) fn posterior(
    model: &Model,
    parameters: &Parameters,
    sample: Sample<'_>,
    sites: Option<&mut Sites>,
    tolerance: f64,
    control: &Control,
) -> Result<Posterior> {
    let (n, size) = (sample.values.nrows(), model.dimensions());
    let shared = Shared::new(model, parameters, tolerance);
    let (residuals, mut bounds, mut means) = shared.gaussian_part(sample);
    if model.discrete.is_empty() && !sample.values.iter().any(|x| x.is_nan()) {
        let (mut lower, mut inverse) = (Squares::zeros(size), Squares::zeros(size));
        lower.fill(shared.precision.as_slice().expect("the matrix is row-major"));
        let (ln_det, mut covariances) = (lower.factor().0[0], Array2::zeros((1, packed(size))));
        lower.invert(&mut inverse);
        inverse.pack(0, flat(&mut covariances));
        let linear = means;
        let means = matmul(linear.view(), unpack(covariances.row(0), size).view());
        bounds += &(((linear * &means).sum_axis(Axis(1)) - ln_det) * 0.5);
        return Ok(Posterior { bounds, means, covariances, residuals });
    }
    let mut covariances = Array2::zeros((n, if sites.is_some() { packed(size) } else { 0 }));
    let mut fresh = None;
    let sites = sites.unwrap_or_else(|| fresh.insert(Sites::unknown(model, n)));
    let batches = (bounds.axis_chunks_iter_mut(Axis(0), LANES).into_par_iter())
        .zip(means.axis_chunks_iter_mut(Axis(0), LANES))
        .zip(covariances.axis_chunks_iter_mut(Axis(0), LANES))
        .zip(sites.0.outer_iter_mut());
    batches.enumerate().with_min_len(2).try_for_each_init(
        || Batch::new(&shared),
        |batch, (number, (((mut bounds, mut means), mut kept), sites))| {
            batch.load(sample, number * LANES, means.view());
            batch.solve(sites.into_slice().expect("the row is contiguous"), control);
            bounds.iter_mut().zip(batch.state.value.0).for_each(|(bound, value)| *bound += value);
            means.indexed_iter_mut().for_each(|((lane, k), x)| *x = batch.state.mean[k].0[lane]);
            if kept.ncols() > 0 {
                let inverse = batch.covariances();
                for (lane, out) in kept.outer_iter_mut().enumerate() {
                    inverse.pack(lane, out.into_slice().expect("the row is contiguous"));
                }
            }
            control.check()
        },
    )?;
    Ok(Posterior { bounds, means, covariances, residuals })
}
