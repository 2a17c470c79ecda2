use ndarray::parallel::prelude::*;
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis};

use super::principal_axes;
use crate::linalg::{cholesky, matmul, positive_inverse, symmetric_eigen};
use crate::runtime::Control;
use crate::tree::Covariance;
use crate::{Error, Result};

/// How differences between groups are measured.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Metric {
    /// As the data are: between-group principal components.
    Euclidean,
    /// Relative to the pooled covariance within groups: canonical variates.
    Mahalanobis,
}

/// The axes along which group means differ, and how they fare on specimens left out.
#[derive(Debug, Clone)]
pub struct GroupAxes {
    /// The data times these columns are the scores.
    pub axes: Array2<f64>,
    /// The between-group sum of squares along each axis.
    pub squares: Array1<f64>,
    /// Each specimen's scores on axes found without it.
    pub held_out_scores: Array2<f64>,
    /// Each specimen's squared distance to each group's mean, all estimated without it.
    pub held_out_distances: Array2<f64>,
}

/// The groups' means by generalised least squares, where `P` gives weighted residuals.
struct Related {
    means: Array2<f64>,
    /// `L`, where `L Lᵀ` is the precision of the means.
    root: Array2<f64>,
    whitened: Array2<f64>,
    /// `PY`, the diagonal of `P`, and how far each row of `PY` moves each mean when it is left out.
    pulls: Array2<f64>,
    precisions: Array1<f64>,
    moves: Array2<f64>,
}

impl Related {
    fn new(
        data: ArrayView2<'_, f64>,
        groups: &[usize],
        count: usize,
        covariance: &Covariance,
    ) -> Result<Self> {
        let design =
            Array2::from_shape_fn((groups.len(), count), |(i, g)| f64::from(groups[i] == g));
        let (solved, diagonal) = covariance.solve(design.view())?;
        let precision = matmul(design.t(), solved.view());
        let weights = matmul(solved.view(), positive_inverse(precision.view())?.view());
        let means = matmul(weights.t(), data);
        let residuals = &data - &means.select(Axis(0), groups);
        let precisions = diagonal - (&weights * &solved).sum_axis(Axis(1));
        Ok(Self {
            root: cholesky(precision.view())?,
            whitened: covariance.whiten(residuals.view())?,
            pulls: covariance.solve(residuals.view())?.0,
            moves: weights / precisions.view().insert_axis(Axis(1)),
            precisions,
            means,
        })
    }
}

/// Ordinate the means of groups, weighted by their sizes or, on a tree, by their precision.
///
/// `data` are centred, on a tree at its root, and `groups` count from 0.
///
/// # Errors
/// A group has fewer than two members, the means coincide, or a Mahalanobis metric is singular.
pub fn group_axes(
    data: ArrayView2<'_, f64>,
    groups: &[usize],
    metric: Metric,
    covariance: Option<&Covariance>,
    control: &Control,
) -> Result<GroupAxes> {
    let mut sizes = Array1::<f64>::zeros(groups.iter().max().map_or(0, |last| last + 1));
    let mut means = Array2::zeros((sizes.len(), data.ncols()));
    for (row, &group) in data.outer_iter().zip(groups) {
        sizes[group] += 1.0;
        means.row_mut(group).scaled_add(1.0, &row);
    }
    if groups.len() != data.nrows() || sizes.iter().any(|&size| size < 2.0) {
        return Err(Error::Input("each specimen needs a group, and each group two".into()));
    }
    means /= &sizes.view().insert_axis(Axis(1));
    let related = covariance.map(|x| Related::new(data, groups, sizes.len(), x)).transpose()?;
    let mut residuals = match &related {
        Some(related) => {
            means.assign(&related.means);
            related.whitened.clone()
        }
        None => &data - &means.select(Axis(0), groups),
    };
    let freedom = (groups.len() - sizes.len()) as f64;
    let mut whitening = None;
    if metric == Metric::Mahalanobis {
        let within = principal_axes(residuals.view(), control)?;
        if within.squares.len() < data.ncols() {
            return Err(Error::Input(
                "some combination of the variables differs between groups but does not vary \
                 within them; drop it, lower components=, or use between_group_pca"
                    .into(),
            ));
        }
        let deviations = within.squares.mapv(|squares| (squares / freedom).sqrt());
        let map = within.axes / &deviations;
        (residuals, means) = (within.scores / &deviations, matmul(means.view(), map.view()));
        whitening = Some(map);
    }
    let roots = sizes.mapv(f64::sqrt).insert_axis(Axis(1));
    let weighted =
        related.as_ref().map_or_else(|| &means * &roots, |x| matmul(x.root.t(), means.view()));
    let between = principal_axes(weighted.view(), control)?;
    let scatter = residuals.fold(0.0, |sum, x| sum + x * x);
    if between.squares.sum() <= 1e-24 * scatter {
        return Err(Error::Input("the groups have the same mean, so no axis parts them".into()));
    }
    let lengths = between.squares.mapv(f64::sqrt);
    let units = &between.scores / &lengths;
    let mapped = |rows: ArrayView2<'_, f64>| {
        whitening.as_ref().map_or(rows.to_owned(), |map| matmul(rows, map.view()))
    };
    let on_tree = related.as_ref().map(|x| (x, mapped(x.pulls.view()), mapped(data)));
    let fit = Fit {
        contrasts: related
            .as_ref()
            .map_or_else(|| &units * &roots, |x| matmul(x.root.view(), units.view())),
        directions: &between.axes * &lengths,
        squares: between.squares.view(),
        means,
        sizes,
        freedom: whitening.as_ref().map(|_| freedom),
    };
    let mut held_out_scores = Array2::zeros((groups.len(), lengths.len()));
    let mut held_out_distances = Array2::zeros((groups.len(), fit.sizes.len()));
    control.expect(groups.len());
    let rows = held_out_scores.axis_iter_mut(Axis(0)).into_par_iter();
    rows.zip(held_out_distances.axis_iter_mut(Axis(0))).enumerate().try_for_each(
        |(i, (mut scores, mut distances))| {
            control.check()?;
            control.advance(1);
            let fold = match &on_tree {
                Some((related, pulls, specimens)) => {
                    let (moves, weight) =
                        (related.moves.row(i).to_owned(), related.precisions[i].recip());
                    Fold::new(&fit, specimens.row(i).to_owned(), pulls.row(i), weight, moves, 1.0)
                }
                None => Fold::independent(&fit, residuals.row(i), groups[i]),
            };
            distances.assign(&fold.distances());
            fold.scores().map(|held_out| scores.assign(&held_out))
        },
    )?;
    let axes = whitening.map_or(between.axes.clone(), |map| map.dot(&between.axes));
    Ok(GroupAxes { axes, squares: between.squares, held_out_scores, held_out_distances })
}

/// The fit to all specimens, in coordinates where the metric is Euclidean.
struct Fit<'a> {
    means: Array2<f64>,
    sizes: Array1<f64>,
    /// One column an axis: the combination of means that points along it.
    contrasts: Array2<f64>,
    /// `meansᵀ contrasts`, whose columns are orthogonal with squared lengths `squares`.
    directions: Array2<f64>,
    squares: ArrayView1<'a, f64>,
    /// The degrees of freedom of the metric, if it was estimated.
    freedom: Option<f64>,
}

/// The fit without one specimen. The means and the metric each change by rank one, so
/// nothing is refitted: the metric becomes `shrink (I + stretch residual residualᵀ)`.
struct Fold<'a> {
    fit: &'a Fit<'a>,
    residual: ArrayView1<'a, f64>,
    specimen: Array1<f64>,
    /// Each mean loses this multiple of the residual.
    moves: Array1<f64>,
    /// How much further the specimen is from the centre of the others.
    further: f64,
    stretch: f64,
    shrink: f64,
}

impl<'a> Fold<'a> {
    fn independent(fit: &'a Fit<'a>, residual: ArrayView1<'a, f64>, group: usize) -> Self {
        let (size, n, mut moves) =
            (fit.sizes[group], fit.sizes.sum(), Array1::zeros(fit.sizes.len()));
        moves[group] = (size - 1.0).recip();
        Self::new(
            fit,
            &residual + &fit.means.row(group),
            residual,
            size / (size - 1.0),
            moves,
            n / (n - 1.0),
        )
    }

    fn new(
        fit: &'a Fit<'a>,
        specimen: Array1<f64>,
        residual: ArrayView1<'a, f64>,
        weight: f64,
        moves: Array1<f64>,
        further: f64,
    ) -> Self {
        let (stretch, shrink) = fit.freedom.map_or((0.0, 1.0), |freedom| {
            // Nothing remains when this specimen alone varies in some direction.
            let remaining = (freedom - weight * residual.dot(&residual)).max(1e-8 * freedom);
            (weight / remaining, (freedom - 1.0) / freedom)
        });
        Self { fit, residual, specimen, moves, further, stretch, shrink }
    }

    fn distances(&self) -> Array1<f64> {
        let distance = |(mean, &moved): (ArrayView1<'_, f64>, &f64)| {
            let mut gap = &self.specimen - &mean;
            if moved != 0.0 {
                gap.scaled_add(moved, &self.residual);
            }
            self.shrink * (gap.dot(&gap) + self.stretch * gap.dot(&self.residual).powi(2))
        };
        self.fit.means.outer_iter().zip(&self.moves).map(distance).collect()
    }

    /// The fold's axes are the orthonormal set nearest to the same contrasts of its own means,
    /// which keeps their order and signs comparable from fold to fold.
    fn scores(&self) -> Result<Array1<f64>> {
        let Self { fit, residual, specimen, stretch, .. } = self;
        let moved = self.moves.dot(&fit.contrasts);
        let (before, length) = (residual.dot(&fit.directions), residual.dot(residual));
        let after = &before - &(&moved * length);
        let products = Array2::from_shape_fn((moved.len(), moved.len()), |(a, b)| {
            let unchanged = if a == b { fit.squares[a] } else { 0.0 };
            unchanged - before[a] * moved[b] - moved[a] * after[b] + stretch * after[a] * after[b]
        });
        let along =
            specimen.dot(&fit.directions) + (after * *stretch - moved) * residual.dot(specimen);
        let eigen = symmetric_eigen(products.view())?;
        let floor = 1e-14 * eigen.values[0].max(fit.squares[0]);
        let inverse_roots = eigen.values.mapv(|x| if x > floor { x.sqrt().recip() } else { 0.0 });
        let recentred = self.shrink.sqrt() * self.further;
        Ok(eigen.vectors.dot(&(along.dot(&eigen.vectors) * inverse_roots)) * recentred)
    }
}
