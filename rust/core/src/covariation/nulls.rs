//! Null distributions from a model of the covariance among landmarks.

use std::ops::Range;

use ndarray::parallel::prelude::*;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};
use rand_chacha::rand_core::Rng;
use rand_distr::{Distribution, StandardNormal};

use super::block::Block;
use super::covariance::{Covariance, LANES, Removal, Root, strip_of};
use super::partitions::best_partition;
use super::pls::Pair;
use super::ratio::{ModuleSquares, ratios};
use super::real::{Real, lower_gram, multiply, rows, rows_mut};
use super::solver::Solver;
use super::{columns, pairs, spans};
use crate::Result;
use crate::linalg::cholesky;
use crate::resample::{Draw, Schedule, run_each, stream};
use crate::runtime::{Control, vectorised};

/// Pairs of sets of innovations hold about this many values of data, within these limits.
const PAIRED_VALUES: usize = 200_000;
const PAIRS: (usize, usize) = (1, 4);

/// Independent pieces of each strip of specimens, whose signs a draw flips.
enum Pieces {
    /// The innovations of the root, so that each landmark keeps about its observed covariance.
    /// Each strip has several sets of them, which the draws take in turn.
    Landmarks(Vec<Vec<Array2<f32>>>),
    /// For each module, what it adds to the prediction of all coordinates from the modules before
    /// it, without their rows. Each module then keeps its observed covariance, given those.
    Modules(Vec<Vec<Array2<f32>>>),
}

/// Data that a covariance could have produced.
///
/// The model splits the data into pieces, which are independent if it holds. A draw flips their
/// signs, at random for each specimen, and adds them up again. So each specimen keeps its magnitude.
pub struct NullModel {
    pieces: Pieces,
    root: Root<f32>,
    removal: Option<Removal<f32>>,
}

/// Innovations that give the data, drawn from their conditional distribution by Matheron's rule.
///
/// The data cannot tell all of a landmark's field from its noise, nor what superimposition removed.
/// So that chance in that matters little, there are several antithetic pairs of sets.
fn innovations(
    covariance: &Covariance,
    data: ArrayView2<'_, f64>,
    seed: u64,
    control: &Control,
) -> Result<Vec<Vec<Array2<f32>>>> {
    let (solver, removal) = (Solver::new(covariance, data.ncols())?, covariance.fixed_removal());
    let conditional_mean = |strip| -> Result<Array2<f64>> {
        let mut mean = covariance.root.blank_innovations();
        covariance.pull_back(removal, &mut solver.solve(strip, control)?, &mut mean);
        Ok(mean)
    };
    let parts = data.axis_chunks_iter(Axis(0), LANES).into_par_iter();
    control.expect(2 * parts.len());
    let of_part = |part| {
        let strip = strip_of(covariance.in_fixed_directions(part).view());
        conditional_mean(strip).inspect(|_| control.advance(1))
    };
    let known: Vec<_> = parts.map(of_part).collect::<Result<_>>()?;
    // What is drawn has each specimen's magnitude: its Mahalanobis length after superimposition.
    // Under the covariance from before, the length would mostly measure the superimposition itself.
    let lengths: Vec<_> = known.iter().map(squared_lengths).collect();
    let mean = lengths.iter().flatten().sum::<f64>() / data.nrows() as f64;
    // The least error in the landmarks' responses seems to reveal what superimposition removed. So
    // the modes that move a shape rigidly are drawn afresh, which leaves the distribution as it is.
    let rigid = covariance.rigid_modes()?;
    let redraw = |innovations: &mut Array2<f64>, amounts: Array2<f64>| {
        let shape = (innovations.len() / LANES, LANES);
        let all = innovations.view_mut().into_shape_with_order(shape);
        let mut modes = all.expect("strips are contiguous").slice_move(s![..rigid.ncols(), ..]);
        let change = amounts - rigid.dot(&modes);
        modes += &rigid.t().dot(&change);
    };
    let of_strip = |(number, mut known): (usize, Array2<f64>)| {
        let (mut rng, mut sets) = (stream(seed, number), Vec::new());
        let sizes = lengths[number].map(|x| (x / mean).sqrt());
        let mut normal = |(_, column): (usize, usize)| {
            let normal: f64 = StandardNormal.sample(&mut rng);
            normal * sizes[column % LANES]
        };
        redraw(&mut known, Array2::zeros((rigid.nrows(), LANES)));
        for _ in 0..(PAIRED_VALUES / data.len()).clamp(PAIRS.0, PAIRS.1) {
            let mut unknown = Array2::from_shape_fn(known.dim(), &mut normal);
            let mut seen = Array2::zeros((data.ncols(), LANES));
            covariance.root.apply(&mut unknown.clone(), &mut seen);
            removal.apply(&mut seen);
            unknown -= &conditional_mean(seen)?;
            redraw(&mut unknown, Array2::from_shape_fn((rigid.nrows(), LANES), &mut normal));
            sets.extend([&known + &unknown, &known - &unknown].map(|x| x.mapv(f32::of)));
        }
        control.advance(1);
        Ok(sets)
    };
    known.into_par_iter().enumerate().map(of_strip).collect()
}

/// The sum of the squares of each specimen's innovations.
fn squared_lengths(innovations: &Array2<f64>) -> [f64; LANES] {
    let add =
        |sums: [f64; LANES], row: &[f64; LANES]| std::array::from_fn(|i| sums[i] + row[i] * row[i]);
    rows(innovations).iter().fold([0.0; LANES], add)
}

/// The differences between the conditional means of the data, given more and more modules.
fn increments(
    covariance: &Covariance,
    data: ArrayView2<'_, f64>,
    spans: &[Range<usize>],
    control: &Control,
) -> Result<Vec<Vec<Array2<f32>>>> {
    let mut strips = vec![Vec::new(); data.nrows().div_ceil(LANES)];
    control.expect(strips.len() * spans.len());
    for span in spans {
        let solver =
            (span.end < data.ncols()).then(|| Solver::new(covariance, span.end)).transpose()?;
        let parts = data.axis_chunks_iter(Axis(0), LANES).into_par_iter();
        parts.zip(&mut strips).try_for_each(|(part, earlier): (_, &mut Vec<Array2<f32>>)| {
            let mut known = strip_of(covariance.in_fixed_directions(part).view());
            if let Some(solver) = &solver {
                let mut mean = solver.solve(known.clone(), control)?;
                let mut scratch = covariance.root.blank_innovations();
                covariance.multiply(covariance.fixed_removal(), &mut mean, &mut scratch);
                known.slice_mut(s![span.end.., ..]).assign(&mean.slice(s![span.end.., ..]));
            }
            let mut new = known.slice(s![span.start.., ..]).mapv(f32::of);
            for piece in earlier.iter() {
                new -= &piece.slice(s![piece.nrows() - new.nrows().., ..]);
            }
            earlier.push(new);
            control.advance(1);
            Ok(())
        })?;
    }
    Ok(strips)
}

/// One sign for each specimen of a strip, from the lowest bits.
#[inline(always)]
fn signs(bits: u32) -> [f32; LANES] {
    let mut signs = [0.0; LANES];
    for (i, sign) in signs.iter_mut().enumerate() {
        *sign = f32::from_bits(1f32.to_bits() | (bits >> i) << 31);
    }
    signs
}

#[inline(always)]
fn add_signed(mut sum: [f32; LANES], signs: &[f32; LANES], row: &[f32; LANES]) -> [f32; LANES] {
    for ((sum, sign), x) in sum.iter_mut().zip(signs).zip(row) {
        *sum += sign * x;
    }
    sum
}

struct Workspace {
    innovations: Array2<f32>,
    strip: Array2<f32>,
    /// One row a coordinate, with the strips side by side.
    drawn: Array2<f32>,
}

impl NullModel {
    /// The rows of `data` are independent with mean zero, and lie in the range of `covariance`.
    /// Draws flip single landmarks, or else whole modules that have these `widths` in columns.
    ///
    /// # Errors
    /// The covariance cannot be solved for, or the work is cancelled.
    pub fn new(
        covariance: &Covariance,
        data: ArrayView2<'_, f64>,
        widths: Option<&[usize]>,
        seed: u64,
        control: &Control,
    ) -> Result<Self> {
        let pieces = match widths {
            None => Pieces::Landmarks(innovations(covariance, data, seed, control)?),
            Some(widths) => Pieces::Modules(increments(covariance, data, &spans(widths), control)?),
        };
        let (root, removal) = covariance.rounded();
        let superimposed = widths.is_some() && covariance.is_all_fixed();
        Ok(Self { pieces, root, removal: (!superimposed).then_some(removal) })
    }

    fn draw(&self, draw: &Draw, Workspace { innovations, strip, drawn }: &mut Workspace) {
        let (mut rng, count) = (draw.rng(), drawn.ncols() / LANES);
        let dimensions = innovations.ncols() / LANES;
        for number in 0..count {
            match &self.pieces {
                Pieces::Landmarks(strips) => {
                    let sets = &strips[number];
                    let given = rows(&sets[draw.number % sets.len()]).chunks_exact(dimensions);
                    let flipped = rows_mut(innovations).chunks_exact_mut(dimensions);
                    vectorised(
                        #[inline(always)]
                        || {
                            for (out, given) in flipped.zip(given) {
                                let signs = signs(rng.next_u32());
                                for (out, x) in out.iter_mut().zip(given) {
                                    *out = add_signed([0.0; LANES], &signs, x);
                                }
                            }
                        },
                    );
                    self.root.apply(innovations, strip);
                }
                Pieces::Modules(strips) => vectorised(
                    #[inline(always)]
                    || {
                        strip.fill(0.0);
                        for piece in &strips[number] {
                            let (signs, first) =
                                (signs(rng.next_u32()), strip.nrows() - piece.nrows());
                            for (out, x) in rows_mut(strip)[first..].iter_mut().zip(rows(piece)) {
                                *out = add_signed(*out, &signs, x);
                            }
                        }
                    },
                ),
            }
            if let Some(removal) = &self.removal {
                removal.apply(strip);
            }
            let all = rows_mut::<f32, LANES>(drawn).chunks_exact_mut(count).zip(rows(strip));
            all.for_each(|(row, values)| row[number] = *values);
        }
    }
}

/// What to compute from each draw.
#[derive(Debug, Clone)]
pub enum Statistic {
    /// The covariance ratio of each pair of modules.
    Ratios,
    /// The partial least squares correlation of each pair of modules.
    Correlations,
    /// The least mean ratio that a search finds for this many modules, of units this wide.
    BestRatio { modules: usize, width: usize },
}

/// How a module's columns are measured.
#[derive(Debug, Clone)]
pub struct Module<'a> {
    /// Orthonormal rows, with one entry for each of the module's columns. There may be none.
    pub axes: ArrayView2<'a, f64>,
    /// Whether the scores on the axes replace the columns. Otherwise the axes are projected out.
    pub scored: bool,
}

pub struct Measure<'a> {
    pub statistic: Statistic,
    /// These stand side by side.
    pub modules: Vec<Module<'a>>,
    /// Scaled to the trace of each draw's cross-products, as measured, and taken from them.
    pub pattern: Option<ArrayView2<'a, f64>>,
}

/// A block whose rows have the same inner products, in no more columns than there are rows.
fn narrowed<T: Real>(block: ArrayView2<'_, T>) -> Result<Block<T>> {
    let n = block.nrows();
    if block.ncols() <= n {
        return Ok(Block::new(block));
    }
    let mut products = Array2::zeros((n, n));
    lower_gram(products.view_mut(), block);
    let mut products: Array2<f64> = products.mapv(Into::into);
    // Rounding could otherwise leave a singular matrix without a factor.
    let ridge = 4.0 * T::epsilon().into() * products.diag().sum() + f64::MIN_POSITIVE;
    products.diag_mut().mapv_inplace(|x| x + ridge);
    Ok(Block::lower(cholesky(products.view())?.mapv(T::of).view()))
}

impl Measure<'_> {
    /// Project or score each module of `data` in place, and give where each then lies.
    fn prepare<T: Real>(&self, mut data: ArrayViewMut2<'_, T>) -> Vec<Range<usize>> {
        let given = spans(&self.modules.iter().map(|x| x.axes.ncols()).collect::<Vec<_>>());
        let width = |x: &Module<'_>| if x.scored { x.axes.nrows() } else { x.axes.ncols() };
        let measured = spans(&self.modules.iter().map(width).collect::<Vec<_>>());
        for ((module, from), to) in self.modules.iter().zip(given).zip(&measured) {
            let (axes, mut own) = (module.axes.mapv(T::of), data.slice_mut(s![.., from.clone()]));
            let mut scores = Array2::zeros((axes.nrows(), own.nrows())).reversed_axes();
            multiply(scores.view_mut(), None, own.view(), axes.t());
            if !module.scored {
                multiply(own.view_mut(), Some(-1.0), scores.view(), axes.view());
                if from == *to {
                    continue;
                }
                scores = own.to_owned();
            }
            data.slice_mut(s![.., to.clone()]).assign(&scores);
        }
        measured
    }

    fn of<T: Real>(
        &self,
        mut data: ArrayViewMut2<'_, T>,
        (squares, cross): (&mut ModuleSquares<T>, &mut Block<T>),
        out: &mut [f64],
        control: &Control,
    ) -> Result<()> {
        let spans = self.prepare(data.view_mut());
        let data = data.slice(s![.., ..spans[spans.len() - 1].end]);
        let total = || data.fold(0.0, |sum, &x| sum + (x * x).into());
        let expected = self.pattern.map(|pattern| (total() / pattern.diag().sum(), pattern));
        match self.statistic {
            Statistic::Ratios => ratios(squares.of(data, &spans, expected).view(), out),
            Statistic::Correlations => {
                let block = |span| match expected {
                    Some(_) => Ok(Block::new(columns(data, span))),
                    None => narrowed(columns(data, span)),
                };
                let blocks = spans.iter().map(block).collect::<Result<Vec<_>>>()?;
                let rows: Vec<u32> = (0..data.nrows() as u32).collect();
                for (out, (a, b)) in out.iter_mut().zip(pairs(spans.len())) {
                    control.check()?;
                    let between = s![spans[a].clone(), spans[b].clone()];
                    let expected = expected.map(|(scale, all)| (scale, all.slice_move(between)));
                    let pair = Pair { x: &blocks[a], rows: &rows, y: &blocks[b] };
                    *out = pair.correlation(expected, cross);
                }
            }
            Statistic::BestRatio { modules, width } => {
                out[0] = best_partition(data.mapv(Into::into).view(), width, modules, control)?.1
            }
        }
        Ok(())
    }
}

/// The measure of the `observed` data, and of draws from their model.
///
/// # Errors
/// Cancellation.
pub fn simulate(
    (observed, model): (ArrayView2<'_, f64>, &NullModel),
    measure: &Measure<'_>,
    schedule: &Schedule,
    range: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let (n, p) = observed.dim();
    let width = match measure.statistic {
        Statistic::BestRatio { .. } => 1,
        _ => pairs(measure.modules.len()).count(),
    };
    let workspace = || {
        let (strip, drawn) =
            (Array2::zeros((p, LANES)), Array2::zeros((p, n.next_multiple_of(LANES))));
        let own = Workspace { innovations: model.root.blank_innovations(), strip, drawn };
        (own, ModuleSquares::new(), Block::zeros(0, 0))
    };
    type All = (Workspace, ModuleSquares<f32>, Block<f32>);
    let evaluate = |draw: &Draw, (own, squares, cross): &mut All, out: &mut [f64]| {
        if draw.number == 0 {
            let scratch = (&mut ModuleSquares::new(), &mut Block::zeros(0, 0));
            return measure.of(observed.to_owned().view_mut(), scratch, out, control);
        }
        model.draw(draw, own);
        measure.of(own.drawn.slice_mut(s![.., ..n]).reversed_axes(), (squares, cross), out, control)
    };
    run_each(schedule, range, width, workspace, evaluate, control)
}
