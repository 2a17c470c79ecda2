//! Sums of squares of every term, from one pass over the permuted residuals.
//!
//! A null model's residuals are `E + QD`. The variables are turned so that all terms' `D` are zero
//! outside a few leading columns, the head. In the rest, the tail, all terms share their residuals.
//! Tall data are all head, and are read where they lie.

use std::ops::Range;

use ndarray::{Array2, Array3, ArrayView2, ArrayViewMut2, Axis, concatenate, s};

use super::narrow::narrowed;
use super::operator::Inputs;
use super::panels::{PANEL, Panels, Rows};
use super::plan::Plan;
use super::sweep::{Sweep, destinations};
use super::{Hypothesis, Model};
use crate::linalg::aligned::{Aligned, LINE, padded};
use crate::linalg::{Reflector, matmul, orthonormalize, product_into, sum_of_squares};
use crate::resample::{self, Draw, Schedule, Scheme, Statistic};
use crate::runtime::Control;
use crate::{Error, Result};

/// A sum of squares below this share of the total is rounding error.
pub(super) const ROUNDING: f64 = 1e-13;
/// The most values that separate heads may take, if they outgrow the data.
const MAX_SEPARATE: usize = 8_000_000;
/// Tiles pay if at least this many draws read each, and the rows fill a panel.
const FEWEST_SHARING: usize = 4;

/// The leading `width` columns of every term's residuals.
struct Head<'a> {
    width: usize,
    /// Either each term's `E + QD` side by side or, where that costs more, `E` and the tested
    /// part of `Q`.
    panels: Panels<'a>,
    /// In the second case, each term's `[I; D]`.
    recipes: Option<Vec<Array2<f64>>>,
}

struct SumsOfSquares<'a> {
    plan: Plan,
    head: Head<'a>,
    tail: Panels<'a>,
    /// Of each term's null residuals.
    totals: Vec<f64>,
    flips: bool,
    /// What reads the rows, if they are many or the tail is triangular.
    sweep: Option<Sweep>,
}

/// The sum of squares of each term's null residuals, from its `[I; D]`.
fn totals(residual: f64, recipes: &[Array2<f64>]) -> Vec<f64> {
    let left_over = |recipe: &Array2<f64>| sum_of_squares(recipe.slice(s![recipe.ncols().., ..]));
    recipes.iter().map(|recipe| residual + left_over(recipe)).collect()
}

impl<'a> SumsOfSquares<'a> {
    /// `rss` is the complete model's residual sum of squares, and `beyond` what it has beyond each
    /// term's null model.
    fn new(
        plan: Plan,
        model: &Model<'a>,
        rss: f64,
        beyond: &[Array2<f64>],
        control: &Control,
    ) -> Result<Self> {
        control.check()?;
        let (rank, p) = (model.basis.nrows(), model.residuals.ncols());
        let beyond: Vec<_> = beyond.iter().map(|matrix| matrix.view()).collect();
        let cheap_recipes = beyond.len() * plan.cells.sums.outputs() * (p + rank) < plan.cost;
        match Rows::if_tall(model.residuals) {
            Some(rows) if p >= rank && cheap_recipes => {
                Self::in_place(plan, model, rss, rows, &beyond, control)
            }
            _ => Self::packed(plan, model, rss, &beyond, control),
        }
    }

    fn in_place(
        plan: Plan,
        model: &Model<'_>,
        rss: f64,
        residuals: Rows<'a>,
        beyond: &[ArrayView2<'_, f64>],
        control: &Control,
    ) -> Result<Self> {
        let width = residuals.columns;
        let identity = Array2::eye(padded(width)).slice_move(s![.., ..width]);
        let recipe =
            |&beyond| concatenate![Axis(0), identity, Model::left_over(beyond, model.effects)];
        let recipes: Vec<Array2<f64>> = beyond.iter().map(recipe).collect();
        let totals = totals(rss, &recipes);
        let panels = Panels::of(model.basis.t(), control)?.after(residuals);
        let head = Head { width, panels, recipes: Some(recipes) };
        Ok(Self { plan, head, tail: Panels::default(), totals, flips: false, sweep: None })
    }

    fn packed(
        plan: Plan,
        model: &Model<'_>,
        rss: f64,
        views: &[ArrayView2<'_, f64>],
        control: &Control,
    ) -> Result<Self> {
        let (n, p) = model.residuals.dim();
        let stacked = concatenate(Axis(0), views).expect("all are in the fit's coordinates");
        let tested = orthonormalize(stacked.view(), |_| 1e-13).vectors;
        let mut effects = matmul(tested.view(), model.effects);
        let (rank, width) = (tested.nrows(), tested.nrows().min(p));

        let mut turned = ndarray::CowArray::from(model.residuals);
        let mut reflector = (width < p).then(|| Reflector::new(effects.view()));
        reflector.iter().for_each(|reflector| reflector.apply(effects.view_mut()));
        // Decided for a typical run, so that no value depends on the number of permutations.
        let narrow = (p - width).min(n);
        let in_zeros = plan.cells.sums.cost() * narrow * narrow / (2 * n);
        let saving = 1000 * (plan.cost * (p - width - narrow) + in_zeros);
        let (mut order, mut sweep) = ((0..n).collect::<Vec<usize>>(), None);
        if let Some(reflector) = reflector.take_if(|_| saving > n * n * (p + n) / 2) {
            turned = narrowed(model.residuals, &reflector, control)?.into();
            // The narrow tail is triangular once its longest rows come first.
            let length = |row: usize| turned.row(row).iter().rposition(|&x| x != 0.0);
            order.sort_by_cached_key(|&row| std::cmp::Reverse(length(row)));
            sweep = Some(Sweep::new(&plan.cells.sums, order.iter().map(|&i| i as u32).collect()));
        }
        let turn = |rows: Range<usize>| {
            let mut block = turned.select(Axis(0), &order[rows]);
            reflector.iter().for_each(|reflector| reflector.apply(block.view_mut()));
            block
        };
        let tail_rows = |rows| turn(rows).slice_move(s![.., width..]);
        let tail = Panels::from_rows((n, turned.ncols() - width), tail_rows, control)?;
        let tail = if sweep.is_some() { tail.trimmed() } else { tail };

        let recipe = |&beyond| {
            let (beyond, effects) = (matmul(beyond, tested.t()), effects.slice(s![.., ..width]));
            concatenate![Axis(0), Array2::eye(width), Model::left_over(beyond.view(), effects)]
        };
        let recipes: Vec<Array2<f64>> = views.iter().map(recipe).collect();
        let totals = totals(rss, &recipes);
        let shared = |rows: Range<usize>| {
            let basis = model.basis.t().select(Axis(0), &order[rows.clone()]);
            concatenate![
                Axis(1),
                turn(rows).slice(s![.., ..width]),
                matmul(basis.view(), tested.t())
            ]
        };

        let (sums, separate) = (&plan.cells.sums, recipes.len() * width);
        let shared_cost = sums.cost() * (width + rank) + separate * sums.outputs() * (width + rank);
        let too_large = separate > width + rank && n * separate > MAX_SEPARATE.max(n * p);
        let head = if too_large || shared_cost < sums.cost() * separate {
            let panels = Panels::from_rows((n, width + rank), shared, control)?;
            Head { width, panels, recipes: Some(recipes) }
        } else {
            let views: Vec<_> = recipes.iter().map(|matrix| matrix.view()).collect();
            let recipes = concatenate(Axis(1), &views).expect("the recipes have one shape");
            let separately = |rows| matmul(shared(rows).view(), recipes.view());
            let panels = Panels::from_rows((n, separate), separately, control)?;
            Head { width, panels, recipes: None }
        };
        Ok(Self { plan, head, tail, totals, flips: false, sweep })
    }

    fn drawn_by(mut self, schedule: &Schedule) -> Self {
        self.flips = schedule.flips();
        let is_wide = self.head.panels.columns() + self.tail.columns() >= PANEL;
        if !self.flips && self.sweep.is_none() && is_wide && self.batch() >= FEWEST_SHARING {
            self.sweep = Sweep::if_long(&self.plan.cells.sums, schedule.rows());
        }
        self
    }

    fn cell_sums(
        &self,
        inputs: &[Inputs],
        rows: Rows<'_>,
        outs: &mut [Aligned],
        at: (usize, usize),
    ) {
        match &self.sweep {
            Some(sweep) => sweep.apply_each(inputs, rows, outs, at),
            None => self.plan.cells.sums.apply_each(inputs, rows, outs, at),
        }
    }
}

struct Workspace {
    inputs: Vec<Inputs>,
    places: Vec<u32>,
    heads: Vec<Aligned>,
    /// One for each draw that shares the reading of a panel.
    tails: Vec<Aligned>,
    sums: Aligned,
    scratch: Aligned,
    /// For each draw, a line of partial sums for each term and for the complete model.
    lines: Aligned,
}

impl Statistic for SumsOfSquares<'_> {
    type Workspace = Workspace;

    fn width(&self) -> usize {
        2 * self.totals.len()
    }

    fn batch(&self) -> usize {
        let (head, tail) = (self.head.panels.columns(), self.tail.columns());
        // Even a long panel is read from memory once a batch, so long batches pay on tall data.
        let by_time = 400_000_000 / (self.plan.cost * padded(head + tail).max(50)).max(1);
        let by_cache = 40_000 / (self.plan.cells.sums.outputs() * head).max(1);
        by_time.min(by_cache).clamp(1, 16)
    }

    fn workspace(&self) -> Workspace {
        let sums = self.plan.cells.sums.outputs();
        let head = || Aligned::zeros(sums * padded(self.head.panels.columns()));
        let shares = self.sweep.as_ref().map_or(self.flips, Sweep::has_several_tiles);
        let together = if shares { self.batch() } else { 1 };
        Workspace {
            inputs: vec![Inputs::default(); self.batch()],
            places: Vec::new(),
            heads: (0..self.batch()).map(|_| head()).collect(),
            tails: (0..together).map(|_| Aligned::zeros(sums * PANEL)).collect(),
            sums: Aligned::zeros(sums * padded(self.head.width)),
            scratch: Aligned::zeros(self.plan.scratch_rows() * PANEL),
            lines: Aligned::zeros(self.batch() * (self.totals.len() + 1) * LINE),
        }
    }

    fn evaluate(
        &self,
        draws: &[Draw],
        workspace: &mut Workspace,
        mut out: ArrayViewMut2<'_, f64>,
    ) -> Result<()> {
        let Workspace { inputs, places, heads, tails, sums, scratch, lines } = workspace;
        let (plan, cells, head) = (&self.plan, &self.plan.cells, &self.head);
        let inputs = &mut inputs[..draws.len()];
        for (draw, inputs) in draws.iter().zip(inputs.iter_mut()) {
            match &self.sweep {
                Some(sweep) if sweep.deals() => sweep.dealt_inputs(draw, inputs),
                Some(sweep) => {
                    destinations(draw, places);
                    sweep.rearranged_inputs(draw, places, inputs);
                }
                None => cells.sums.rearranged_inputs(draw, inputs),
            }
        }
        lines.fill(0.0);
        let (lines, each) = (lines.as_chunks_mut().0, self.totals.len() + 1);
        for (_, panel) in self.tail.iter() {
            let batches = inputs.chunks(tails.len()).zip(lines.chunks_mut(each * tails.len()));
            for (inputs, lines) in batches {
                self.cell_sums(inputs, panel, tails, (0, panel.stride));
                for (sums, lines) in tails.iter().zip(lines.chunks_mut(each)).take(inputs.len()) {
                    plan.shared.add(Rows { values: sums, ..panel }, scratch, lines);
                }
            }
        }
        let (count, columns) = (cells.sums.outputs(), head.panels.columns());
        for (first, panel) in head.panels.iter() {
            self.cell_sums(inputs, panel, heads, (first, padded(columns)));
        }
        for ((heads, lines), mut out) in
            heads.iter_mut().zip(lines.chunks(each)).zip(out.outer_iter_mut())
        {
            for (term, (norms, total)) in plan.own.iter().zip(&self.totals).enumerate() {
                let own = if let Some(recipes) = &head.recipes {
                    let (own, shared) =
                        (sums.matrix(count, head.width), heads.matrix(count, columns));
                    product_into(own, shared.view(), recipes[term].view());
                    Rows::padded(sums, head.width)
                } else {
                    Rows::padded(heads, columns).slice(term * head.width..(term + 1) * head.width)
                };
                let mut squares = [[0.0; LINE]; 2];
                [squares[0][0], squares[1][0]] = plan.shared_squares(lines, term);
                norms.add(own, scratch, &mut squares);
                let [effect, explained] = squares.map(|line| line.iter().sum::<f64>());
                out[2 * term] = if effect > ROUNDING * total { effect } else { 0.0 };
                out[2 * term + 1] = (total - explained).max(ROUNDING * total);
            }
        }
        Ok(())
    }
}

/// For each draw and hypothesis, the term's sum of squares and the complete model's residual one,
/// both from the null model's fitted values plus its permuted residuals.
///
/// # Errors
/// A schedule for another number of rows, a term without degrees of freedom, or cancellation.
pub fn anova(
    model: &Model<'_>,
    hypotheses: &[Hypothesis],
    schedule: &Schedule,
    draws: Range<usize>,
    control: &Control,
) -> Result<Array3<f64>> {
    if let Some((model, hypotheses)) = without_mean(model, hypotheses, schedule) {
        return anova(&model, &hypotheses, schedule, draws, control);
    }
    let beyond = |test: &Hypothesis| model.beyond(test.null_model());
    squares(model, hypotheses, beyond, schedule, draws, control)
}

/// A design of covariates without its constant vector, if every null model has it. Their residuals
/// then sum to zero in any order.
fn without_mean<'a>(
    model: &Model<'a>,
    hypotheses: &[Hypothesis],
    schedule: &Schedule,
) -> Option<(Model<'a>, Vec<Hypothesis>)> {
    let first = model.basis.outer_iter().next()?;
    let has_mean =
        |test: &Hypothesis| test.null > 0 && test.full.row(0).iter().skip(1).all(|&x| x == 0.0);
    let is_idle = schedule.scheme() == Scheme::Permute
        && model.groupings.is_empty()
        && first.iter().all(|&x| x == first[0])
        && hypotheses.iter().all(has_mean);
    let rest = |test: &Hypothesis| Hypothesis {
        full: test.full.slice(s![1.., 1..]).to_owned(),
        reduced: test.reduced - 1,
        null: test.null - 1,
    };
    let [basis, effects] = [model.basis, model.effects].map(|x| x.slice_move(s![1.., ..]));
    is_idle.then(|| (Model { basis, effects, ..*model }, hypotheses.iter().map(rest).collect()))
}

/// [`anova`], for null models that lack what `beyond` gives.
pub(super) fn squares(
    model: &Model<'_>,
    hypotheses: &[Hypothesis],
    beyond: impl Fn(&Hypothesis) -> Array2<f64>,
    schedule: &Schedule,
    draws: Range<usize>,
    control: &Control,
) -> Result<Array3<f64>> {
    model.check(schedule)?;
    if schedule.scheme() == Scheme::Bootstrap {
        return Err(Error::Input("an ANOVA permutes or flips the rows".into()));
    }
    if hypotheses.is_empty() || hypotheses.iter().any(|test| test.degrees_of_freedom() == 0) {
        return Err(Error::Input("an ANOVA needs terms with degrees of freedom".into()));
    }
    let (plan, rss) =
        rayon::join(|| Plan::new(model, hypotheses), || sum_of_squares(model.residuals));
    let beyond: Vec<_> = hypotheses.iter().map(beyond).collect();
    let statistic = SumsOfSquares::new(plan, model, rss, &beyond, control)?;
    let statistic = statistic.drawn_by(schedule);
    let values = resample::run(schedule, draws.clone(), &statistic, control)?;
    let shape = (draws.len(), hypotheses.len(), 2);
    let mut values = values.into_shape_with_order(shape).expect("two values a term");
    if draws.contains(&0) {
        // The observed values need no subtraction, and so stay exact for a near-perfect fit.
        for (term, test) in hypotheses.iter().enumerate() {
            if values[[0, term, 0]] > 0.0 {
                values[[0, term, 0]] = sum_of_squares(matmul(test.term(), model.effects).view());
            }
            values[[0, term, 1]] = rss;
        }
    }
    Ok(values)
}
