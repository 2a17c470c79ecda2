//! Correlation in time or space: `R = (1 − ν) K + ν I`, for a [`Kernel`] `K` and a nugget `ν`.
//!
//! It serves the residuals of a Gaussian model through a [`Factor`], and the levels of a term as a
//! [`Structure`]. Points are kept in the order in which they are conditioned on each other.

mod exact;
mod kernel;
mod neighbours;
mod series;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array2, ArrayView2};

use self::exact::Exact;
use self::kernel::Pairs;
use self::neighbours::Neighbours;
use self::series::Series;
use super::{Parameter, Precision, Structure};
use crate::linalg::dot;
use crate::runtime::Control;
use crate::{Error, Result};

pub use kernel::{Axis, Kernel, Smoothness};
pub use neighbours::Sets;

/// A nugget's parameter `t` gives `ν / (1 − ν) = SLIGHT (eᵗ − 1)`. That reaches zero, and is
/// otherwise a logarithm, which straightens the valley that leads to a long range.
const SLIGHT: f64 = 1e-3;
const SINGULAR: Error = Error::NoConvergence("factorisation of the correlations");

/// A product with the `W` for which `WᵀW = R⁻¹`. To colour is to multiply by `W⁻¹`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Product {
    Whiten,
    WhitenTransposed,
    Colour,
    ColourTransposed,
}

impl Product {
    /// In turn, these multiply by `R⁻¹`.
    pub const INVERSE: [Self; 2] = [Self::Whiten, Self::WhitenTransposed];
    /// And these by `R`.
    pub const FORWARD: [Self; 2] = [Self::ColourTransposed, Self::Colour];
}

/// `W` for a run of points. Matrices are row-major, with one row a point.
trait Root: Send + Sync {
    /// `log|R|`.
    fn log_det(&self) -> f64;
    /// Its derivative in each parameter, `tr(R⁻¹∂R)`.
    fn traces(&self) -> &[f64];
    fn apply(&self, product: Product, x: &mut [f64], width: usize);
    /// `out = ∂R x`.
    fn change(&self, parameter: usize, x: &[f64], width: usize, out: &mut [f64]);
    /// One triangle of `R⁻¹` or of its derivative, if this form has it.
    fn precision(&self, parameter: Option<usize>) -> Option<Vec<(u32, u32, f64)>>;
}

/// A kernel at its parameters.
#[derive(Clone, Copy)]
struct Process<'a> {
    kernel: &'a Kernel,
    dimensions: usize,
    parameters: &'a [f64],
    nugget: Option<f64>,
    jitter: f64,
}

impl Process<'_> {
    fn count(&self) -> usize {
        self.parameters.len() + usize::from(self.nugget.is_some())
    }

    /// The derivative of the nugget in its parameter.
    fn nugget_slope(&self) -> f64 {
        self.share() * (self.nugget.unwrap_or(0.0) + SLIGHT * self.share())
    }

    /// The share of the variance that is correlated.
    fn share(&self) -> f64 {
        1.0 - self.nugget.unwrap_or(0.0)
    }

    fn correlate(&self, pairs: &mut Pairs) {
        self.kernel.correlate(self.parameters, self.share(), pairs);
    }

    /// The derivatives of some pairs' correlations, as a factor times some values.
    fn slope<'p>(&self, parameter: usize, pairs: &'p Pairs) -> (f64, &'p [f64]) {
        pairs
            .slopes
            .get(parameter)
            .map_or((-self.nugget_slope() / self.share(), &pairs.values), |own| (1.0, own))
    }
}

/// How `R` is factorised.
#[derive(Debug, Clone)]
pub enum Method {
    /// For one autoregressive axis, with each block's times in order. It has no precision matrix.
    Series,
    Exact,
    Neighbours(Sets),
}

/// Blocks of points, which are independent of each other.
#[derive(Debug, Clone)]
pub struct Blocks {
    /// One row a point, block after block.
    pub points: Array2<f64>,
    /// The row of the data, or the level, that each point stands for.
    pub order: Vec<u32>,
    /// Where each block ends, and which set of the parameters it has.
    pub ends: Vec<usize>,
    pub sections: Vec<usize>,
    /// Added to each variance, so that a smooth kernel's matrix can be factorised.
    pub jitter: f64,
}

#[derive(Debug)]
enum Plan {
    /// With the gap before each point.
    Series(Vec<f64>),
    Exact,
    Neighbours(Sets),
}

/// Points that are factorised together.
#[derive(Debug)]
struct Piece {
    points: Range<usize>,
    section: usize,
    plan: Plan,
}

/// The parameters are, for each section in turn, the kernel's and then any nugget's.
#[derive(Debug)]
pub struct Correlation {
    kernel: Kernel,
    has_nugget: bool,
    parameters: Vec<Parameter>,
    blocks: Blocks,
    /// Whether the points are in the order of the rows.
    is_sorted: bool,
    pieces: Vec<Piece>,
}

impl Correlation {
    /// # Errors
    /// The parts do not fit each other.
    pub fn new(
        kernel: Kernel,
        has_nugget: bool,
        parameters: Vec<Parameter>,
        mut blocks: Blocks,
        method: &Method,
    ) -> Result<Self> {
        let mismatch = || Error::Input("the points of a correlation do not fit its form".into());
        blocks.points = blocks.points.as_standard_layout().into_owned();
        let Blocks { points, order, ends, sections, .. } = &blocks;
        let (each, mut seen) =
            (kernel.parameters() + usize::from(has_nugget), vec![false; order.len()]);
        let is_new =
            |&row: &u32| seen.get_mut(row as usize).is_some_and(|x| !std::mem::replace(x, true));
        let axes_fit = match &kernel {
            Kernel::Autoregressive(axes) => axes.len() == points.ncols(),
            Kernel::Matern(_) => !matches!(method, Method::Series),
        };
        let is_valid = (axes_fit && points.ncols() > 0 && points.nrows() == order.len())
            && (!matches!(method, Method::Series) || points.ncols() == 1)
            && (order.iter().all(is_new) && ends.len() == sections.len())
            && (ends.is_sorted_by(|a, b| a < b)
                && ends.last() == Some(&order.len())
                && ends[0] > 0)
            && sections.iter().all(|section| (section + 1) * each <= parameters.len());
        if !is_valid {
            return Err(mismatch());
        }
        let (mut pieces, mut block) = (Vec::<Piece>::new(), 0);
        for run in sections.chunk_by(|a, b| a == b && !matches!(method, Method::Exact)) {
            let (start, own) = (pieces.last().map_or(0, |it| it.points.end), &ends[block..]);
            let range = start..own[run.len() - 1];
            let plan = match method {
                Method::Series => {
                    let times = &points.as_slice().expect("it is row-major")[range.clone()];
                    Plan::Series(series::gaps(
                        times,
                        own[..run.len()].iter().map(|end| end - start),
                    ))
                }
                Method::Exact => Plan::Exact,
                Method::Neighbours(sets) => {
                    Plan::Neighbours(sets.within(range.clone()).ok_or_else(mismatch)?)
                }
            };
            pieces.push(Piece { points: range, section: run[0], plan });
            block += run.len();
        }
        let is_sorted = order.is_sorted();
        Ok(Self { kernel, has_nugget, parameters, blocks, is_sorted, pieces })
    }

    /// The rows of each block.
    pub fn blocks(&self) -> impl Iterator<Item = &[u32]> {
        let starts = [0].into_iter().chain(self.blocks.ends.iter().copied());
        starts.zip(&self.blocks.ends).map(|(start, &end)| &self.blocks.order[start..end])
    }

    fn each(&self) -> usize {
        self.kernel.parameters() + usize::from(self.has_nugget)
    }

    fn process<'a>(&'a self, parameters: &'a [f64], section: usize) -> Process<'a> {
        let own = &parameters[section * self.each()..][..self.each()];
        let (parameters, nugget) = own.split_at(self.kernel.parameters());
        let nugget = nugget.first().map(|t| SLIGHT * t.exp_m1()).map(|odds| odds / (1.0 + odds));
        let (dimensions, jitter) = (self.blocks.points.ncols(), self.blocks.jitter);
        Process { kernel: &self.kernel, dimensions, parameters, nugget, jitter }
    }

    fn coordinates(&self, points: Range<usize>) -> &[f64] {
        let width = self.blocks.points.ncols();
        &self.blocks.points.as_slice().expect("it is row-major")
            [points.start * width..points.end * width]
    }

    fn check(&self, parameters: &[f64]) -> Result<()> {
        match parameters.len() == self.parameters.len() {
            true => Ok(()),
            false => Err(Error::Input("the parameters do not match the correlation".into())),
        }
    }

    /// `None` if `R` is singular at these parameters.
    ///
    /// # Errors
    /// Cancellation, or another number of parameters.
    pub fn factor(
        &self,
        parameters: &[f64],
        with_slopes: bool,
        control: &Control,
    ) -> Result<Option<Factor<'_>>> {
        fn boxed<'a>(root: Option<impl Root + 'a>) -> Option<Box<dyn Root + 'a>> {
            Some(Box::new(root?))
        }
        self.check(parameters)?;
        let mut roots = Vec::new();
        for Piece { points, section, plan } in &self.pieces {
            control.check()?;
            let (process, points) =
                (self.process(parameters, *section), self.coordinates(points.clone()));
            let root = match plan {
                Plan::Series(gaps) => boxed(Series::new(process, gaps)),
                Plan::Exact => boxed(Exact::new(process, points, with_slopes, control)?),
                Plan::Neighbours(sets) => {
                    boxed(Neighbours::new(process, points, sets, with_slopes, control)?)
                }
            };
            let Some(root) = root else { return Ok(None) };
            roots.push(root);
        }
        Ok(Some(Factor { correlation: self, roots }))
    }

    /// Simple kriging of the process without its nugget, at `new` points, from the points `given`
    /// of one section. Gives the weights, one column a new point, and the variances that are left.
    ///
    /// # Errors
    /// Cancellation, or points that this correlation lacks.
    pub fn krige(
        &self,
        parameters: &[f64],
        (section, given): (usize, &[usize]),
        new: ArrayView2<'_, f64>,
        control: &Control,
    ) -> Result<(Array2<f64>, Vec<f64>)> {
        self.check(parameters)?;
        if new.ncols() != self.blocks.points.ncols()
            || (section + 1) * self.each() > parameters.len()
            || given.iter().any(|&point| point >= self.nodes())
        {
            return Err(Error::Input("the new points do not match the correlation".into()));
        }
        let (process, count) = (self.process(parameters, section), new.nrows());
        let mut variances = vec![process.share(); count];
        if given.is_empty() || count == 0 {
            return Ok((Array2::zeros((given.len(), count)), variances));
        }
        let near: Vec<f64> =
            given.iter().flat_map(|&i| self.coordinates(i..i + 1)).copied().collect();
        let (new, mut pairs) = (new.iter().copied().collect::<Vec<_>>(), Pairs::default());
        for point in near.chunks_exact(process.dimensions) {
            self.kernel.measure(point, &new, &mut pairs);
        }
        process.correlate(&mut pairs);
        let root = Exact::new(process, &near, false, control)?.ok_or(SINGULAR)?;
        root.apply(Product::Whiten, &mut pairs.values, count);
        for row in pairs.values.chunks_exact(count) {
            variances.iter_mut().zip(row).for_each(|(left, x)| *left = (*left - x * x).max(0.0));
        }
        root.apply(Product::WhitenTransposed, &mut pairs.values, count);
        let weights = Array2::from_shape_vec((given.len(), count), pairs.values);
        Ok((weights.expect("one row a given point"), variances))
    }

    fn entries(&self, parameters: &[f64], parameter: Option<usize>) -> Result<Precision> {
        let factor = self.factor(parameters, true, &Control::default())?.ok_or(SINGULAR)?;
        let mut entries = vec![];
        for (piece, root) in self.pieces.iter().zip(&factor.roots) {
            let own = parameter.filter(|k| k / self.each() == piece.section);
            let (node, matters) = (&self.blocks.order[piece.points.clone()], own == parameter);
            let found = root.precision(own.map(|k| k % self.each()));
            let found =
                found.ok_or_else(|| Error::Input("a filter has no precision matrix".into()))?;
            let placed = |(i, j, value): (u32, u32, f64)| {
                (node[i as usize], node[j as usize], if matters { value } else { 0.0 })
            };
            entries.extend(found.into_iter().map(placed));
        }
        let log_det = parameter.map_or_else(|| factor.log_det(), |k| factor.traces()[k]);
        Ok(Precision { entries, log_det: -log_det })
    }
}

impl Structure for Correlation {
    fn nodes(&self) -> usize {
        self.blocks.order.len()
    }

    fn parameters(&self) -> Vec<Parameter> {
        self.parameters.clone()
    }

    fn precision(&self, parameters: &[f64]) -> Result<Arc<Precision>> {
        self.entries(parameters, None).map(Arc::new)
    }

    fn derivative(&self, parameters: &[f64], k: usize) -> Result<Precision> {
        self.entries(parameters, Some(k))
    }

    fn is_ordered(&self) -> bool {
        matches!(self.pieces[..], [Piece { plan: Plan::Exact, .. }])
    }
}

/// A correlation at some parameters. Matrices have one row for each row of the data.
pub struct Factor<'a> {
    correlation: &'a Correlation,
    roots: Vec<Box<dyn Root + 'a>>,
}

impl Factor<'_> {
    /// `log|R|`.
    pub fn log_det(&self) -> f64 {
        self.roots.iter().map(|root| root.log_det()).sum()
    }

    /// Its derivative in each parameter, if the factor was made with slopes.
    pub fn traces(&self) -> Vec<f64> {
        let (own, mut traces) = (self.correlation, vec![0.0; self.correlation.parameters.len()]);
        for (piece, root) in own.pieces.iter().zip(&self.roots) {
            let sums = traces[piece.section * own.each()..].iter_mut();
            sums.zip(root.traces()).for_each(|(sum, trace)| *sum += trace);
        }
        traces
    }

    /// Runs `work` on each piece's rows of `x`, in the order of its points.
    fn by_piece(&self, x: &mut Array2<f64>, work: impl Fn(&Piece, &dyn Root, &mut [f64])) {
        let (own, width) = (self.correlation, x.ncols());
        if x.is_empty() {
            return;
        }
        if !x.is_standard_layout() {
            *x = x.as_standard_layout().into_owned();
        }
        let (x, mut moved) = (x.as_slice_mut().expect("it is row-major"), vec![]);
        for (piece, root) in own.pieces.iter().zip(&self.roots) {
            let Range { start, end } = piece.points;
            if own.is_sorted {
                work(piece, &**root, &mut x[start * width..end * width]);
                continue;
            }
            let rows = own.blocks.order[start..end].iter().map(|&row| row as usize * width);
            moved.clear();
            rows.clone().for_each(|row| moved.extend_from_slice(&x[row..row + width]));
            work(piece, &**root, &mut moved);
            let done = rows.zip(moved.chunks_exact(width));
            done.for_each(|(row, values)| x[row..row + width].copy_from_slice(values));
        }
    }

    /// Multiply `x` by each of `products` in turn.
    pub fn apply(&self, products: &[Product], x: &mut Array2<f64>) {
        let width = x.ncols();
        self.by_piece(x, |_, root, x| products.iter().for_each(|&it| root.apply(it, x, width)));
    }

    /// `∂R x` for a row-major `x`, if the factor was made with slopes.
    pub fn change(&self, parameter: usize, x: &Array2<f64>) -> Array2<f64> {
        let (each, width, mut out) = (self.correlation.each(), x.ncols(), x.clone());
        let flat = x.as_slice().expect("it is row-major");
        let rows = |piece: &Piece| &flat[piece.points.start * width..piece.points.end * width];
        self.by_piece(&mut out, |piece, root, out| match piece.section == parameter / each {
            true => {
                let own = if self.correlation.is_sorted {
                    Cow::from(rows(piece))
                } else {
                    out.to_vec().into()
                };
                root.change(parameter % each, &own, width, out);
            }
            false => out.fill(0.0),
        });
        out
    }

    /// `tr(aᵀ ∂R b)`, for row-major matrices.
    pub fn form(&self, parameter: usize, a: &Array2<f64>, b: &Array2<f64>) -> f64 {
        let changed = self.change(parameter, b);
        dot(a.as_slice().expect("it is row-major"), changed.as_slice().expect("it is row-major"))
    }
}
