//! Maximum likelihood for a confirmatory model, by Newton steps on exact derivatives.
//!
//! A change in any entry changes `Σ` by a multiple of `uvᵀ + vuᵀ`, where `u` and `v` are columns of
//! `B = [I, Λ, ΛΦ]`. So every derivative is a few cells of `G = BᵀΣ⁻¹B` and `H = BᵀΣ⁻¹SΣ⁻¹B`.

use ndarray::{Array1, Array2, Axis, concatenate, s};

use super::model::{Entry, Matrices, Model, Part};
use super::sample::{Moments, Normal, Sample};
use crate::linalg::small::{self, add_scaled};
use crate::linalg::{cholesky, matmul, product_into};
use crate::optimize::{Minimum, Objective, Search, minimize};
use crate::runtime::Control;
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Information {
    Expected,
    Observed,
}

/// A free entry, as the direction `scale (uvᵀ + vuᵀ)` in `Σ`, or `scale u` in the mean.
struct Direction {
    entry: Entry,
    parameter: usize,
    u: usize,
    v: usize,
    scale: f64,
}

/// The directions that change the covariance, and those that change the mean.
struct Directions {
    covariance: Vec<Direction>,
    mean: Vec<Direction>,
    parameters: usize,
}

/// `G`, `H` and `BᵀΣ⁻¹(y − ν)` for `count` rows that have the same traits; the last two are sums.
struct Projected {
    count: f64,
    g: Array2<f64>,
    h: Array2<f64>,
    sum: Array1<f64>,
}

/// The model at one point, with the missing cells replaced by their expected moments.
struct Point {
    matrices: Matrices,
    normal: Normal,
    /// `Σ⁻¹B`.
    weighted: Array2<f64>,
    whole: Projected,
}

impl Projected {
    fn new(g: Array2<f64>, weighted: &Array2<f64>, moments: &Moments) -> Self {
        let h = matmul(weighted.t(), matmul(moments.scatter.view(), weighted.view()).view());
        Self { count: moments.count, g, h, sum: moments.sum.dot(weighted) }
    }

    /// The slope of the deviance in `Σ`, between columns of `B`.
    fn slope(&self, u: usize, v: usize) -> f64 {
        self.count * self.g[[u, v]] - self.h[[u, v]]
    }
}

impl Point {
    fn new(matrices: Matrices, normal: Normal, moments: &Moments) -> Self {
        let (precision, structure) = (normal.precision.view(), matrices.structure());
        let extra = concatenate![Axis(1), matrices.loadings, structure];
        let (p, size) = (extra.nrows(), extra.nrows() + extra.ncols());
        let mut g = Array2::zeros((size, size));
        let (mut top, bottom) = g.view_mut().split_at(Axis(0), p);
        top.slice_mut(s![.., ..p]).assign(&precision);
        product_into(top.slice_mut(s![.., p..]), precision, extra.view());
        product_into(bottom, extra.t(), top.view());
        let weighted = top.to_owned();
        let whole = Projected::new(g, &weighted, moments);
        Self { matrices, normal, weighted, whole }
    }
}

impl Directions {
    fn new(model: &Model) -> Self {
        let (p, q) = (model.traits, model.factors);
        let direction = |&entry: &Entry| {
            let Entry { part, row, column, parameter, value } = entry;
            let halved = if row == column { value / 2.0 } else { value };
            let (u, v, scale) = match part {
                Part::Loading => (row, p + q + column, value),
                Part::Residual => (row, column, halved),
                Part::Factor => (p + row, p + column, halved),
                Part::Intercept => (row, row, value),
            };
            Some(Direction { entry, parameter: parameter?, u, v, scale })
        };
        let free = model.entries.iter().filter_map(direction);
        let (mean, covariance) = free.partition(|it| it.entry.part == Part::Intercept);
        Self { covariance, mean, parameters: model.parameters }
    }

    fn gradient(&self, at: &Projected, gradient: &mut [f64]) {
        gradient.fill(0.0);
        for it in &self.covariance {
            gradient[it.parameter] += 2.0 * it.scale * at.slope(it.u, it.v);
        }
        self.mean.iter().for_each(|it| gradient[it.parameter] -= 2.0 * it.scale * at.sum[it.u]);
    }

    /// Add the terms of the deviance's Hessian that have first derivatives of `Σ` and the mean.
    /// `half` gets each pair once, and is to be added to its transpose.
    fn add_products(&self, at: &Projected, kind: Information, half: &mut Array2<f64>) {
        let observed = kind == Information::Observed;
        let mixed = if observed { &at.h * 2.0 - &at.g * at.count } else { &at.g * at.count };
        let size = at.g.nrows();
        let (g, m) = (at.g.as_slice().expect("row-major"), mixed.as_slice().expect("row-major"));
        for (i, a) in self.covariance.iter().enumerate() {
            let (gu, gv) = (&g[a.u * size..][..size], &g[a.v * size..][..size]);
            let (mu, mv) = (&m[a.u * size..][..size], &m[a.v * size..][..size]);
            let row = half.row_mut(a.parameter).into_slice().expect("row-major");
            let term = |b: &Direction| {
                let straight = gu[b.u] * mv[b.v] + gv[b.v] * mu[b.u];
                a.scale * b.scale * (straight + gu[b.v] * mv[b.u] + gv[b.u] * mu[b.v])
            };
            self.covariance[..i].iter().for_each(|b| row[b.parameter] += term(b));
            row[a.parameter] += term(a) / 2.0;
            for b in self.mean.iter().filter(|_| observed) {
                let pull = gu[b.u] * at.sum[a.v] + gv[b.u] * at.sum[a.u];
                row[b.parameter] += 2.0 * a.scale * b.scale * pull;
            }
        }
        for a in &self.mean {
            let row = half.row_mut(a.parameter).into_slice().expect("row-major");
            let (gu, scale) = (&g[a.u * size..][..size], at.count * a.scale);
            self.mean.iter().for_each(|b| row[b.parameter] += scale * b.scale * gu[b.u]);
        }
    }

    /// The same for the terms that have second derivatives of `Σ`.
    fn add_bends(&self, point: &Point, half: &mut Array2<f64>) {
        for a in self.covariance.iter().filter(|it| it.entry.part == Part::Loading) {
            let (j, k) = (a.entry.row, a.entry.column);
            let slope = |column: usize| point.whole.slope(j, column);
            let out = half.row_mut(a.parameter).into_slice().expect("row-major");
            for b in &self.covariance {
                let Entry { part, row, column, .. } = b.entry;
                let bend = match part {
                    Part::Loading => slope(row) * point.matrices.factor[[k, column]],
                    Part::Factor => {
                        2.0 * (f64::from(row == k) * slope(b.v)
                            + f64::from(column == k) * slope(b.u))
                    }
                    _ => continue,
                };
                out[b.parameter] += a.scale * b.scale * bend;
            }
        }
    }

    /// The Hessian of the deviance, or its expectation. Without `sample`, that of completed data.
    fn hessian(
        &self,
        point: &Point,
        kind: Information,
        sample: Option<&Sample>,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let mut half = Array2::zeros((self.parameters, self.parameters));
        match sample.filter(|sample| !sample.patterns.is_empty()) {
            None => self.add_products(&point.whole, kind, &mut half),
            Some(sample) => {
                let moments = sample.complete.about(&point.normal.mean);
                let complete = Projected::new(point.whole.g.clone(), &point.weighted, &moments);
                self.add_products(&complete, kind, &mut half);
                sample.complete_rows(&point.normal, control, |pattern, lower, rows| {
                    let g = without(&point.whole.g, &pattern.missing, lower);
                    let z =
                        matmul(rows.select(Axis(0), &pattern.rows).view(), point.weighted.view());
                    let (h, sum) = (matmul(z.t(), z.view()), z.sum_axis(Axis(0)));
                    let count = pattern.rows.len() as f64;
                    self.add_products(&Projected { count, g, h, sum }, kind, &mut half);
                })?;
            }
        }
        if kind == Information::Observed {
            self.add_bends(point, &mut half);
        }
        let (size, cells) = (self.parameters, half.as_slice_mut().expect("row-major"));
        for (a, b) in (0..size).flat_map(|a| (0..=a).map(move |b| (a * size + b, b * size + a))) {
            cells[a] += cells[b];
            cells[b] = cells[a];
        }
        Ok(half)
    }
}

/// `G` for rows that lack the `missing` traits, whose block of `Σ⁻¹` has the factor `lower`.
fn without(g: &Array2<f64>, missing: &[usize], lower: &[f64]) -> Array2<f64> {
    let mut lost = Array2::zeros((g.nrows(), missing.len()));
    for (mut lost, g) in lost.outer_iter_mut().zip(g.outer_iter()) {
        let lost = lost.as_slice_mut().expect("row-major");
        lost.iter_mut().zip(missing).for_each(|(lost, &j)| *lost = g[j]);
        small::solve_lower(lower, lost);
    }
    let mut rest = matmul(lost.view(), lost.t());
    rest.mapv_inplace(|x| -x);
    add_scaled(rest.as_slice_mut().expect("row-major"), 1.0, g.as_slice().expect("row-major"));
    rest
}

/// Completed data overstate the curvature, which costs less than summing over patterns unless the
/// search drags on past this many steps.
const STEPS_ON_COMPLETED_DATA: usize = 15;
/// While no parameter has moved this far, the Hessian is not worth computing again.
const SAME_HESSIAN: f64 = 1e-3;
/// Within this of where it was positive definite, it is not worth testing.
const SAME_BASIN: f64 = 0.03;

struct Deviance<'a> {
    model: &'a Model,
    sample: &'a Sample,
    control: &'a Control,
    directions: Directions,
    point: Option<Point>,
    x: Vec<f64>,
    /// The last Hessian that was taken for positive definite, and where.
    kept: Option<(Vec<f64>, Array2<f64>)>,
    steps: usize,
}

impl<'a> Deviance<'a> {
    fn new(model: &'a Model, sample: &'a Sample, x: &[f64], control: &'a Control) -> Result<Self> {
        if model.traits != sample.traits() || x.len() != model.parameters {
            return Err(Error::Input(
                "the model, its parameters and the data differ in size".into(),
            ));
        }
        let directions = Directions::new(model);
        Ok(Self {
            model,
            sample,
            control,
            directions,
            point: None,
            x: x.to_vec(),
            kept: None,
            steps: 0,
        })
    }
}

impl Objective for Deviance<'_> {
    fn evaluate(&mut self, x: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let matrices = self.model.at(x);
        let (mean, covariance) = (matrices.intercepts.clone(), matrices.covariance());
        let found = self.sample.evaluate(mean, covariance.view(), self.control)?;
        let Some((deviance, moments, normal)) = found else { return Ok(f64::INFINITY) };
        let point = self.point.insert(Point::new(matrices, normal, &moments));
        self.directions.gradient(&point.whole, gradient);
        self.x.copy_from_slice(x);
        Ok(deviance)
    }

    fn curvature(&mut self) -> Option<Array2<f64>> {
        self.steps += 1;
        let point = self.point.as_ref()?;
        let hessian =
            |kind, sample| self.directions.hessian(point, kind, sample, self.control).ok();
        if self.steps > STEPS_ON_COMPLETED_DATA {
            return hessian(Information::Observed, Some(self.sample));
        }
        let moved = self.kept.as_ref().map_or(f64::INFINITY, |(x, _)| {
            x.iter().zip(&self.x).fold(0.0, |most, (a, b)| (a - b).abs().max(most))
        });
        if moved < SAME_HESSIAN {
            return self.kept.as_ref().map(|kept| kept.1.clone());
        }
        let observed = hessian(Information::Observed, None)?;
        // Scoring is safer far from the optimum, but only Newton's matrix shows a saddle.
        if moved > SAME_BASIN && cholesky(observed.t()).is_err() {
            return hessian(Information::Expected, None);
        }
        Some(self.kept.insert((self.x.clone(), observed)).1.clone())
    }
}

/// The least deviance near `start`, with each parameter at or above its `floor`.
///
/// # Errors
/// Sizes that disagree, a start whose covariance is not positive definite, or cancellation.
pub fn fit(
    model: &Model,
    sample: &Sample,
    start: &[f64],
    floors: &[f64],
    control: &Control,
) -> Result<Minimum> {
    let bounds: Vec<(f64, f64)> = floors.iter().map(|&floor| (floor, f64::INFINITY)).collect();
    let search = Search { bounds: &bounds, tolerance: 1e-12, max_iterations: 200 };
    minimize(&mut Deviance::new(model, sample, start, control)?, start, &search, control)
}

/// The information on the parameters: half the Hessian of the deviance.
///
/// # Errors
/// As [`fit`].
pub fn information(
    model: &Model,
    sample: &Sample,
    at: &[f64],
    kind: Information,
    control: &Control,
) -> Result<Array2<f64>> {
    let mut deviance = Deviance::new(model, sample, at, control)?;
    deviance.evaluate(at, &mut vec![0.0; at.len()])?;
    let point = deviance.point.ok_or(Error::NotPositiveDefinite { row: 0 })?;
    Ok(deviance.directions.hessian(&point, kind, Some(sample), control)? / 2.0)
}
