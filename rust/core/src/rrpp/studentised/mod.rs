//! Tests that let every row have its own dispersion.
//!
//! Each null hypothesis says only that the effects along its own basis `W` are zero, so its
//! residuals are `R = E + WWᵀY`. A draw `Π` flips the signs of their rows, or permutes them. It gives
//! the effects `WᵀΠR` and their expected sum of squares, the scale. Effects are then brought to the
//! observed scale, so that every statistic keeps its own units.

mod contrasts;
mod local;
mod quadratic;
mod scale;
mod variances;

use std::ops::Range;

use contrasts::Contrast;
pub use contrasts::Contrasts;
use local::Local;
use ndarray::{Array2, Array3, ArrayView1, ArrayView2, Axis, concatenate, s};
use rayon::prelude::*;
use scale::{Dispersion, Scale};
pub(super) use variances::FITTED_EXACTLY;
pub use variances::{Projection, row_variances};

use super::anova::{ROUNDING, squares};
use super::panels::{Panels, Rows};
use super::refit::{PermutedProduct, Workspace};
use super::{Hypothesis, Measure, Model};
use crate::linalg::aligned::{Aligned, padded};
use crate::linalg::{dot, matmul, solve, sum_of_squares};
use crate::resample::{Draw, Schedule, Scheme, run_each};
use crate::runtime::{Control, vectorised};
use crate::{Error, Result};

/// From this effective size on, flips may share their mean scale, which errs on the safe side.
const LARGE: f64 = 60.0;
/// They do so where that adds less than this share to the null's variance,
const NEGLIGIBLE: f64 = 0.02;
/// and in designs of a higher rank than this, where the scale would cost more than the test.
const HIGH_RANK: usize = 64;

/// What is kept of a contrast's effects in each draw.
#[derive(Debug, Clone, Copy)]
pub enum Summary<'a> {
    /// Their sum of squares, and its scale. Both are linear in the rows' inner products.
    Squares,
    /// A measure of the two groups' vectors, one for each member of the contrast.
    Vectors {
        /// Each group's vector in the fit's coordinates.
        coordinates: ArrayView2<'a, f64>,
        observed: ArrayView2<'a, f64>,
        measure: Measure,
    },
}

/// A contrast's vectors are `fixed + loadings × effects`. The loadings are their regression on the
/// effects, so that the noisier group takes the larger part of a difference, as it did in the data.
struct Vectors {
    fixed: Array2<f64>,
    loadings: Array2<f64>,
}

impl Vectors {
    fn new(
        contrast: &Contrast,
        scale: &Scale,
        coordinates: ArrayView2<'_, f64>,
        observed: ArrayView2<'_, f64>,
    ) -> Self {
        let own = matmul(scale.covariance.view(), contrast.term.t());
        let shared =
            matmul(scale.covariance.view(), coordinates.select(Axis(0), &contrast.members).t());
        let loadings = solve(own.view(), shared.view()).reversed_axes();
        let moving = matmul(loadings.view(), scale.effects.view());
        Self { fixed: observed.select(Axis(0), &contrast.members) - moving, loadings }
    }
}

#[inline(always)]
fn add_multiple(sum: &mut [f64], factor: f64, values: &[f64]) {
    sum.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}

/// The residuals and then `count` more `columns`, and where those start.
fn right_side<'a>(
    residuals: ArrayView2<'a, f64>,
    count: usize,
    columns: impl Fn(Range<usize>) -> Array2<f64> + Sync,
    control: &Control,
) -> Result<(Panels<'a>, usize)> {
    let (n, variables) = residuals.dim();
    if let Some(rows) = Rows::if_tall(residuals) {
        return Ok((
            Panels::from_rows((n, count), columns, control)?.after(rows),
            padded(variables),
        ));
    }
    let both = |rows: Range<usize>| {
        concatenate![Axis(1), residuals.slice(s![rows.clone(), ..]), columns(rows)]
    };
    Ok((Panels::from_rows((n, variables + count), both, control)?, variables))
}

/// The effects and the scale of every contrast, from one product in each draw.
struct Refits<'a> {
    contrasts: &'a Contrasts,
    scales: &'a [Scale],
    product: PermutedProduct<'a>,
    /// What completes the product, if that is of the cells' own columns.
    local: Option<Local>,
    /// How many of the product's columns are residuals, and where those of the scale start.
    variables: usize,
    start: usize,
}

struct Scratch {
    product: Workspace,
    local: Option<[Aligned; 2]>,
    /// A contrast's rows of the product.
    rows: Vec<f64>,
    own: Vec<f64>,
    vectors: Vec<f64>,
}

impl<'a> Refits<'a> {
    fn new(
        model: &Model<'_>,
        (contrasts, scales): (&'a Contrasts, &'a [Scale]),
        dispersion: &Dispersion,
        residuals: ArrayView2<'a, f64>,
        schedule: &Schedule,
        control: &Control,
    ) -> Result<Self> {
        let (variables, rows) = (residuals.ncols(), contrasts.rows.view());
        if schedule.flips()
            && let Some((local, product)) =
                Local::if_cheaper(model, rows, dispersion, residuals, control)?
        {
            let (start, local) = (local.start(), Some(local));
            return Ok(Self { contrasts, scales, product, local, variables, start });
        }
        let columns = |rows| dispersion.columns(model, rows);
        let (right, start) = right_side(residuals, 2 * model.basis.nrows(), columns, control)?;
        let left = matmul(rows, model.basis);
        let product = PermutedProduct::new(left.view(), right, model.groupings);
        Ok(Self { contrasts, scales, product, local: None, variables, start })
    }

    /// Run the draws. `keep` is given each contrast's number, effects and scale, some scratch
    /// memory, and `width` places to fill. A void contrast gets NaN.
    fn run(
        &self,
        width: usize,
        keep: impl Fn(usize, ArrayView2<'_, f64>, f64, &mut Vec<f64>, &mut [f64]) -> Result<()> + Sync,
        (schedule, draws): (&Schedule, Range<usize>),
        control: &Control,
    ) -> Result<Array3<f64>> {
        let (count, variables) = (self.scales.len(), self.variables);
        let evaluate = |draw: &Draw, scratch: &mut Scratch, out: &mut [f64]| {
            let Scratch { product, local, rows, own, vectors } = scratch;
            let mut product = self.product.of(draw, product);
            if let Some((local, workspace)) = self.local.as_ref().zip(local.as_mut()) {
                product = vectorised(
                    #[inline(always)]
                    || local.expanded(product.view(), workspace),
                );
            }
            let columns = product.ncols();
            for (number, out) in out.chunks_mut(width).enumerate() {
                let df = self.contrasts.each[number].term.nrows();
                if df == 0 {
                    out.fill(f64::NAN);
                    continue;
                }
                rows.clear();
                rows.resize(df * columns, 0.0);
                own.resize(df * df, 0.0);
                let scale = vectorised(
                    #[inline(always)]
                    || self.refit(number, draw, product.view(), rows, own),
                );
                let effects = ArrayView2::from_shape((df, columns), rows).expect("whole rows");
                keep(number, effects.slice_move(s![.., ..variables]), scale, vectors, out)?;
            }
            Ok(())
        };
        let scratch = || {
            let (rows, own, vectors) = Default::default();
            let local = self.local.as_ref().map(Local::workspace);
            Scratch { product: self.product.workspace(), local, rows, own, vectors }
        };
        let values = run_each(schedule, draws.clone(), count * width, scratch, evaluate, control)?;
        Ok(values.into_shape_with_order((draws.len(), count, width)).expect("the width is shared"))
    }

    /// A contrast's scale. The leading columns of `rows`, which start as zeros, become its effects.
    #[inline(always)]
    fn refit(
        &self,
        number: usize,
        draw: &Draw,
        product: ArrayView2<'_, f64>,
        rows: &mut [f64],
        own: &mut [f64],
    ) -> f64 {
        let (contrast, scale) = (&self.contrasts.each[number], &self.scales[number]);
        let (df, columns) = (contrast.term.nrows(), product.ncols());
        for (row, weights) in rows.chunks_mut(columns).zip(contrast.weights.outer_iter()) {
            for (&member, &weight) in contrast.members.iter().zip(weights).filter(|x| *x.1 != 0.0) {
                add_multiple(row, weight, product.row(member).to_slice().expect("contiguous"));
            }
        }
        let whole = ArrayView2::from_shape((df, columns), &*rows).expect("whole rows");
        let value = scale.of(draw, contrast, whole.split_at(Axis(1), self.start).1, own);
        if self.variables > 0 {
            let observed = scale.effects.as_slice().expect("rows are contiguous");
            for (row, own) in rows.chunks_mut(columns).zip(own.chunks(df)) {
                let parts = own.iter().zip(observed.chunks(self.variables));
                parts.for_each(|(&factor, effect)| add_multiple(row, factor, effect));
            }
        }
        value
    }
}

fn scales(
    model: &Model<'_>,
    contrasts: &Contrasts,
    variances: ArrayView1<'_, f64>,
    schedule: &Schedule,
    control: &Control,
) -> Result<(Dispersion, Vec<Scale>)> {
    model.check(schedule)?;
    if variances.len() != schedule.rows() || contrasts.rows.ncols() != model.basis.nrows() {
        return Err(Error::Input("the variances or the contrasts are not this fit's".into()));
    }
    if contrasts.rows.is_empty() {
        return Err(Error::Input("a test needs a contrast with degrees of freedom".into()));
    }
    let dispersion = Dispersion::new(model, variances);
    let scale = |contrast| {
        control.check().map(|()| Scale::new(model, &dispersion, contrast, !schedule.flips()))
    };
    let scales = contrasts.each.par_iter().map(scale).collect::<Result<_>>()?;
    Ok((dispersion, scales))
}

/// A summary of each contrast (axis 1) in each draw (axis 0), for rows with these `variances`.
///
/// # Errors
/// Inputs that belong to another fit, or cancellation.
pub fn test(
    model: &Model<'_>,
    contrasts: &Contrasts,
    variances: ArrayView1<'_, f64>,
    summary: Summary<'_>,
    schedule: &Schedule,
    draws: Range<usize>,
    control: &Control,
) -> Result<Array3<f64>> {
    let (dispersion, scales) = scales(model, contrasts, variances, schedule, control)?;
    let refits = Refits::new(
        model,
        (contrasts, &scales),
        &dispersion,
        model.residuals.view(),
        schedule,
        control,
    )?;
    // What brings a draw's squares to the observed scale.
    let ratio =
        |number: usize, scale: f64| scales[number].observed() / scale.max(f64::MIN_POSITIVE);
    let draws = (schedule, draws);
    match summary {
        Summary::Squares => {
            let keep = |_, effects: ArrayView2<'_, f64>, scale, _: &mut _, out: &mut [f64]| {
                let rows = effects.outer_iter().map(|row| row.to_slice().expect("contiguous"));
                (out[0], out[1]) = (rows.map(|row| dot(row, row)).sum(), scale);
                Ok(())
            };
            refits.run(2, keep, draws, control)
        }
        Summary::Vectors { coordinates, observed, measure } => {
            let pairs = contrasts.each.iter().zip(&scales);
            let vectors: Vec<_> =
                pairs.map(|(x, scale)| Vectors::new(x, scale, coordinates, observed)).collect();
            let keep = |number: usize,
                        effects: ArrayView2<'_, f64>,
                        scale,
                        values: &mut Vec<f64>,
                        out: &mut [f64]| {
                let Vectors { fixed, loadings } = &vectors[number];
                values.clear();
                values.extend(fixed);
                let factor = ratio(number, scale).sqrt();
                for (vector, loadings) in values.chunks_mut(fixed.ncols()).zip(loadings.rows()) {
                    for (loading, effect) in loadings.iter().zip(effects.outer_iter()) {
                        add_multiple(
                            vector,
                            factor * loading,
                            effect.to_slice().expect("contiguous"),
                        );
                    }
                }
                measure.take(values, fixed.ncols(), out)
            };
            let members = contrasts.each.first().map_or(0, |contrast| contrast.members.len());
            refits.run(measure.width((members, observed.ncols())), keep, draws, control)
        }
    }
}

/// [`Summary::Squares`] of the hypotheses' terms, by quicker routes than that of [`test()`].
///
/// # Errors
/// As [`test()`], and a term without degrees of freedom.
pub fn anova(
    model: &Model<'_>,
    hypotheses: &[Hypothesis],
    variances: ArrayView1<'_, f64>,
    schedule: &Schedule,
    draws: Range<usize>,
    control: &Control,
) -> Result<Array3<f64>> {
    if hypotheses.is_empty() || hypotheses.iter().any(|test| test.degrees_of_freedom() == 0) {
        return Err(Error::Input("an ANOVA needs terms with degrees of freedom".into()));
    }
    let contrasts = Contrasts::of_terms(hypotheses);
    let (dispersion, scales) = scales(model, &contrasts, variances, schedule, control)?;
    if !schedule.flips() || !quadratic::is_quicker(model, hypotheses.len()) {
        return by_products(model, hypotheses, (&dispersion, scales), schedule, draws, control);
    }
    by_forms(model, (&contrasts, &scales), &dispersion, (schedule, draws), control)
}

/// The scale of each contrast (column) in each draw (row), without the cost of its effects.
///
/// # Errors
/// As [`test()`].
pub fn scales_alone(
    model: &Model<'_>,
    contrasts: &Contrasts,
    variances: ArrayView1<'_, f64>,
    schedule: &Schedule,
    draws: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let (dispersion, scales) = scales(model, contrasts, variances, schedule, control)?;
    let (tests, draws) = ((contrasts, &scales[..]), (schedule, draws));
    if schedule.flips() && quadratic::is_quicker_for_scales(model, contrasts) {
        let forms = by_forms(model, tests, &dispersion, draws, control)?;
        return Ok(forms.index_axis(Axis(2), 1).to_owned());
    }
    exact_scales(model, tests, &dispersion, draws, control)
}

fn exact_scales(
    model: &Model<'_>,
    tests: (&Contrasts, &[Scale]),
    dispersion: &Dispersion,
    draws: (&Schedule, Range<usize>),
    control: &Control,
) -> Result<Array2<f64>> {
    let refits = Refits::new(
        model,
        tests,
        dispersion,
        model.residuals.slice(s![.., ..0]),
        draws.0,
        control,
    )?;
    let keep = |_, _: ArrayView2<'_, f64>, scale, _: &mut _, out: &mut [f64]| {
        out[0] = scale;
        Ok(())
    };
    Ok(refits.run(1, keep, draws, control)?.remove_axis(Axis(2)))
}

/// [`anova`] of flips, as quadratic forms in their signs.
fn by_forms(
    model: &Model<'_>,
    tests @ (_, scales): (&Contrasts, &[Scale]),
    dispersion: &Dispersion,
    (schedule, draws): (&Schedule, Range<usize>),
    control: &Control,
) -> Result<Array3<f64>> {
    let mut values = Array3::zeros((draws.len(), scales.len(), 2));
    if draws.end > 1 {
        let draws = (schedule, draws.clone());
        let forms = quadratic::squares_and_traces(model, tests, dispersion, draws, control)?;
        values = forms.into_shape_with_order(values.dim()).expect("two values a term");
    }
    let rss = sum_of_squares(model.residuals);
    for (mut values, scale) in values.axis_iter_mut(Axis(1)).zip(scales) {
        let observed = sum_of_squares(scale.effects.view());
        let rounded = |ss: f64| if ss > ROUNDING * (rss + observed) { ss } else { 0.0 };
        for (mut pair, draw) in values.outer_iter_mut().zip(draws.clone()) {
            (pair[0], pair[1]) = match draw {
                0 => (rounded(observed), scale.observed()),
                _ => (rounded(pair[0]), scale.of_flip(pair[1])),
            };
        }
    }
    Ok(values)
}

/// [`anova`], with the sums of squares from the classical test's kernel.
fn by_products(
    model: &Model<'_>,
    hypotheses: &[Hypothesis],
    (dispersion, scales): (&Dispersion, Vec<Scale>),
    schedule: &Schedule,
    draws: Range<usize>,
    control: &Control,
) -> Result<Array3<f64>> {
    let own_term = |test: &Hypothesis| test.term().to_owned();
    let mut values = squares(model, hypotheses, own_term, schedule, draws.clone(), control)?;
    let (rank, variables) = model.effects.dim();
    let too_dear = rank > HIGH_RANK && schedule.scheme() == Scheme::FlipRows;
    let shares_scale = |scale: &Scale| {
        let negligible = scale.squared_leverage * (variables as f64) < NEGLIGIBLE;
        schedule.flips() && scale.effective_size >= LARGE && (too_dear || negligible)
    };

    let (shared, exact): (Vec<_>, Vec<_>) =
        scales.into_iter().enumerate().partition(|(_, scale)| shares_scale(scale));
    for (number, scale) in shared {
        let of_draw = |draw| if draw == 0 { scale.observed() } else { scale.mean_of_flips() };
        let column = values.slice_mut(s![.., number, 1]).into_iter();
        column.zip(draws.clone()).for_each(|(value, draw)| *value = of_draw(draw));
    }
    if !exact.is_empty() {
        let (numbers, scales): (Vec<_>, Vec<_>) = exact.into_iter().unzip();
        let chosen: Vec<_> = numbers.iter().map(|&number| hypotheses[number].clone()).collect();
        let contrasts = Contrasts::of_terms(&chosen);
        let found =
            exact_scales(model, (&contrasts, &scales), dispersion, (schedule, draws), control)?;
        for (&number, scales) in numbers.iter().zip(found.axis_iter(Axis(1))) {
            values.slice_mut(s![.., number, 1]).assign(&scales);
        }
    }
    Ok(values)
}
