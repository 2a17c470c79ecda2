//! Sums of squares of every term, from one pass over the permuted residuals.
//!
//! A null model's residuals are `E + QD`. The variables are turned so that all terms' `D` are zero
//! outside a few leading columns, the head. In the rest, the tail, all terms share their residuals.
//! Tall data are all head, and are read where they lie.

use std::ops::Range;

use ndarray::parallel::prelude::*;
use ndarray::{Array2, Array3, ArrayView2, ArrayViewMut2, Axis, concatenate, s};

use super::cells::Cells;
use super::norms::Norm;
use super::panels::{PANEL, Panels, Rows};
use super::{Hypothesis, Model};
use crate::linalg::aligned::{Aligned, LINE, padded};
use crate::linalg::{
    Reflector, add_product, gram, matmul, orthonormalize, product_into, semidefinite_factor,
    sum_of_squares,
};
use crate::resample::{self, Draw, Schedule, Statistic};
use crate::runtime::Control;
use crate::{Error, Result};

/// A sum of squares below this share of the total is rounding error.
const ROUNDING: f64 = 1e-13;
/// The most values that separate heads may take, if they outgrow the data.
const MAX_SEPARATE: usize = 8_000_000;
/// From this many rows on no panel fits in a cache, so a packed copy would only cost memory.
const TALL: usize = 100_000;

/// How the permuted residuals turn into sums of squares.
struct Plan {
    cells: Cells,
    terms: Vec<Norm>,
    complete: Norm,
}

impl Plan {
    fn new(cells: Cells, model: &Model<'_>, hypotheses: &[Hypothesis]) -> Self {
        let norm = |full, reduced| Norm::new(full, reduced, &cells, model.groupings);
        let terms = hypotheses.iter().map(|test| norm(test.full.view(), test.reduced)).collect();
        let everything = Array2::eye(model.basis.nrows());
        let complete = Norm::new(everything.view(), 0, &cells, model.groupings);
        Self { cells, terms, complete }
    }

    fn cheapest(model: &Model<'_>, hypotheses: &[Hypothesis]) -> Self {
        let sparse = Cells::sparse(model.basis, model.groupings);
        let sparse = sparse.map(|cells| Self::new(cells, model, hypotheses));
        let dense = || Self::new(Cells::dense(model.basis), model, hypotheses);
        match sparse {
            Some(sparse) if sparse.cost() <= model.basis.len() => sparse,
            Some(sparse) => std::cmp::min_by_key(sparse, dense(), Self::cost),
            None => dense(),
        }
    }

    /// The work for one column of the tail, in multiplications.
    fn cost(&self) -> usize {
        let norms = self.terms.iter().chain([&self.complete]);
        self.cells.sums.cost() + norms.map(Norm::cost).sum::<usize>()
    }
}

/// The leading `width` columns of every term's residuals.
struct Head<'a> {
    width: usize,
    /// `E` itself, if it is not copied. The panels then hold only `Q`.
    in_place: Option<Rows<'a>>,
    /// Either each term's `E + QD` side by side or, where that costs more, `E` and `Q`.
    panels: Panels,
    /// In the second case, each term's `[I; D]`.
    recipes: Option<Vec<Array2<f64>>>,
}

impl Head<'_> {
    /// The column at which the panels start.
    fn offset(&self) -> usize {
        self.in_place.map_or(0, |rows| padded(rows.columns))
    }

    fn columns(&self) -> usize {
        self.offset() + self.panels.columns()
    }

    /// Each panel, after the position of its first column.
    fn iter(&self) -> impl Iterator<Item = (usize, Rows<'_>)> {
        let packed = self.panels.iter().map(|(first, panel)| (self.offset() + first, panel));
        self.in_place.into_iter().flat_map(Rows::overlapping_panels).chain(packed)
    }
}

struct SumsOfSquares<'a> {
    plan: Plan,
    head: Head<'a>,
    tail: Panels,
    /// Of each term's null residuals.
    totals: Vec<f64>,
}

/// The turned residuals, with a tail that has the same inner products in no more columns than rows.
fn narrowed(
    residuals: ArrayView2<'_, f64>,
    reflector: &Reflector,
    control: &Control,
) -> Result<Array2<f64>> {
    let (n, p) = residuals.dim();
    let axes = reflector.leading_axes();
    let head = matmul(residuals, axes.view());
    // A strip of the tail stays in cache from its making to its use.
    let strip = (2_000_000_000 / (n * n)).clamp(64, 256);
    let products_from = |&first: &usize| {
        let columns = first..p.min(first + strip);
        let mut tail = residuals.slice(s![.., columns.clone()]).to_owned();
        add_product(tail.view_mut(), -1.0, head.view(), axes.slice(s![columns, ..]).t());
        gram(tail.view())
    };
    let mut products = Array2::zeros((n, n));
    let firsts: Vec<usize> = (0..p).step_by(strip).collect();
    for wave in firsts.chunks((400_000 / (n * n)).max(1)) {
        control.check()?;
        let parts: Vec<_> = wave.par_iter().map(products_from).collect();
        parts.iter().for_each(|part| products += part);
    }
    let tail = control.abandonable(move || semidefinite_factor(products.view()))?;
    Ok(concatenate![Axis(1), head, tail])
}

/// The sum of squares of each term's null residuals, from its `[I; D]`.
fn totals(model: &Model<'_>, recipes: &[Array2<f64>]) -> Vec<f64> {
    let residual = sum_of_squares(model.residuals);
    let left_over = |recipe: &Array2<f64>| sum_of_squares(recipe.slice(s![recipe.ncols().., ..]));
    recipes.iter().map(|recipe| residual + left_over(recipe)).collect()
}

impl<'a> SumsOfSquares<'a> {
    fn new(model: &Model<'a>, hypotheses: &[Hypothesis], control: &Control) -> Result<Self> {
        let plan = Plan::cheapest(model, hypotheses);
        control.check()?;
        let (rank, (n, p)) = (model.basis.nrows(), model.residuals.dim());
        let beyond: Vec<_> =
            hypotheses.iter().map(|test| model.beyond(test.null_model())).collect();
        let beyond: Vec<_> = beyond.iter().map(|matrix| matrix.view()).collect();
        let cheap_recipes = beyond.len() * plan.cells.sums.outputs() * (p + rank) < plan.cost();
        match model.residuals.to_slice() {
            Some(values) if n >= TALL && p >= LINE.max(rank) && cheap_recipes => Self::in_place(
                plan,
                model,
                Rows { values, stride: p, columns: p },
                &beyond,
                control,
            ),
            _ => Self::packed(plan, model, &beyond, control),
        }
    }

    fn in_place(
        plan: Plan,
        model: &Model<'_>,
        residuals: Rows<'a>,
        beyond: &[ArrayView2<'_, f64>],
        control: &Control,
    ) -> Result<Self> {
        let (basis, width) = (model.basis.t(), residuals.columns);
        let identity = Array2::eye(padded(width)).slice_move(s![.., ..width]);
        let recipe =
            |&beyond| concatenate![Axis(0), identity, Model::left_over(beyond, model.effects)];
        let recipes: Vec<Array2<f64>> = beyond.iter().map(recipe).collect();
        let totals = totals(model, &recipes);
        let basis_rows = |rows| basis.slice(s![rows, ..]).to_owned();
        let panels = Panels::from_rows(basis.dim(), basis_rows, control)?;
        let head = Head { width, in_place: Some(residuals), panels, recipes: Some(recipes) };
        Ok(Self { plan, head, tail: Panels::default(), totals })
    }

    fn packed(
        plan: Plan,
        model: &Model<'_>,
        views: &[ArrayView2<'_, f64>],
        control: &Control,
    ) -> Result<Self> {
        let (rank, (n, p)) = (model.basis.nrows(), model.residuals.dim());
        let stacked = concatenate(Axis(0), views).expect("all are in the fit's coordinates");
        let tested = orthonormalize(stacked.view(), |_| 1e-13).vectors;
        let mut effects = matmul(tested.view(), model.effects);
        let width = effects.nrows().min(p);

        let mut turned = ndarray::CowArray::from(model.residuals);
        let mut reflector = (width < p).then(|| Reflector::new(effects.view()));
        reflector.iter().for_each(|reflector| reflector.apply(effects.view_mut()));
        // Decided for a typical run, so that no value depends on the number of permutations.
        let saving = 1000 * plan.cost() * (p - width).saturating_sub(n);
        if let Some(reflector) = reflector.take_if(|_| saving > n * n * (p + n) / 2) {
            turned = narrowed(model.residuals, &reflector, control)?.into();
        }
        let turn = |rows: Range<usize>| {
            let mut block = turned.slice(s![rows, ..]).to_owned();
            reflector.iter().for_each(|reflector| reflector.apply(block.view_mut()));
            block
        };
        let tail_rows = |rows| turn(rows).slice_move(s![.., width..]);
        let tail = Panels::from_rows((n, turned.ncols() - width), tail_rows, control)?;

        let effects = matmul(tested.t(), effects.slice(s![.., ..width]));
        let recipe = |beyond| {
            concatenate![Axis(0), Array2::eye(width), Model::left_over(beyond, effects.view())]
        };
        let recipes: Vec<Array2<f64>> = views.iter().map(|&beyond| recipe(beyond)).collect();
        let totals = totals(model, &recipes);
        let shared = |rows: Range<usize>| {
            let basis = model.basis.slice(s![.., rows.clone()]);
            concatenate![Axis(1), turn(rows).slice(s![.., ..width]), basis.t()]
        };

        let (sums, separate) = (&plan.cells.sums, recipes.len() * width);
        let shared_cost = sums.cost() * (width + rank) + separate * sums.outputs() * (width + rank);
        let too_large = separate > width + rank && n * separate > MAX_SEPARATE.max(n * p);
        let head = if too_large || shared_cost < sums.cost() * separate {
            let panels = Panels::from_rows((n, width + rank), shared, control)?;
            Head { width, in_place: None, panels, recipes: Some(recipes) }
        } else {
            let views: Vec<_> = recipes.iter().map(|matrix| matrix.view()).collect();
            let recipes = concatenate(Axis(1), &views).expect("the recipes have one shape");
            let separately = |rows| matmul(shared(rows).view(), recipes.view());
            let panels = Panels::from_rows((n, separate), separately, control)?;
            Head { width, in_place: None, panels, recipes: None }
        };
        Ok(Self { plan, head, tail, totals })
    }
}

struct Workspace {
    inputs: Vec<Vec<u32>>,
    heads: Vec<Aligned>,
    sums: Aligned,
    scratch: Aligned,
}

impl Statistic for SumsOfSquares<'_> {
    type Workspace = Workspace;

    fn width(&self) -> usize {
        2 * self.totals.len()
    }

    fn batch(&self) -> usize {
        let (head, tail) = (self.head.columns(), self.tail.columns());
        // Even a long panel is read from memory once a batch, so long batches pay on tall data.
        let by_time = 400_000_000 / (self.plan.cost() * padded(head + tail).max(50)).max(1);
        let by_cache = 40_000 / (self.plan.cells.sums.outputs() * head).max(1);
        by_time.min(by_cache).clamp(1, 16)
    }

    fn workspace(&self) -> Workspace {
        let sums = self.plan.cells.sums.outputs();
        let head = || Aligned::zeros(sums * padded(self.head.columns()));
        Workspace {
            inputs: vec![Vec::new(); self.batch()],
            heads: (0..self.batch()).map(|_| head()).collect(),
            sums: Aligned::zeros(sums * PANEL.max(padded(self.head.width))),
            scratch: Aligned::zeros(sums * PANEL),
        }
    }

    fn evaluate(
        &self,
        draws: &[Draw],
        workspace: &mut Workspace,
        mut out: ArrayViewMut2<'_, f64>,
    ) -> Result<()> {
        let Workspace { inputs, heads, sums, scratch } = workspace;
        let (Plan { cells, terms, complete }, head) = (&self.plan, &self.head);
        let inputs = &mut inputs[..draws.len()];
        for (draw, inputs) in draws.iter().zip(inputs.iter_mut()) {
            cells.sums.rearranged_inputs(&draw.rows, inputs);
        }
        // Until the end, each term's second value is what the complete model explains.
        for (_, panel) in self.tail.iter() {
            for (inputs, mut out) in inputs.iter().zip(out.outer_iter_mut()) {
                cells.sums.apply_rearranged(inputs, panel, sums, panel.stride);
                let sums = Rows { values: sums, ..panel };
                let explained = complete.of(sums, scratch);
                for (term, norm) in terms.iter().enumerate() {
                    out[2 * term] += norm.of(sums, scratch);
                    out[2 * term + 1] += explained;
                }
            }
        }
        let (count, columns) = (cells.sums.outputs(), head.columns());
        for (first, panel) in head.iter() {
            for (inputs, heads) in inputs.iter().zip(heads.iter_mut()) {
                cells.sums.apply_rearranged(inputs, panel, &mut heads[first..], padded(columns));
            }
        }
        for (heads, mut out) in heads.iter_mut().zip(out.outer_iter_mut()) {
            for (term, (norm, total)) in terms.iter().zip(&self.totals).enumerate() {
                let own = if let Some(recipes) = &head.recipes {
                    let (own, shared) =
                        (sums.matrix(count, head.width), heads.matrix(count, columns));
                    product_into(own, shared.view(), recipes[term].view());
                    Rows::padded(sums, head.width)
                } else {
                    Rows::padded(heads, columns).slice(term * head.width..(term + 1) * head.width)
                };
                let effect = out[2 * term] + norm.of(own, scratch);
                let residual = total - out[2 * term + 1] - complete.of(own, scratch);
                out[2 * term] = if effect > ROUNDING * total { effect } else { 0.0 };
                out[2 * term + 1] = residual.max(ROUNDING * total);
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
    model.check(schedule)?;
    if hypotheses.is_empty() || hypotheses.iter().any(|test| test.degrees_of_freedom() == 0) {
        return Err(Error::Input("an ANOVA needs terms with degrees of freedom".into()));
    }
    let statistic = SumsOfSquares::new(model, hypotheses, control)?;
    let values = resample::run(schedule, draws.clone(), &statistic, control)?;
    let shape = (draws.len(), hypotheses.len(), 2);
    let mut values = values.into_shape_with_order(shape).expect("two values a term");
    if draws.contains(&0) {
        // The observed values need no subtraction, and so stay exact for a near-perfect fit.
        let residual = sum_of_squares(model.residuals);
        for (term, test) in hypotheses.iter().enumerate() {
            if values[[0, term, 0]] > 0.0 {
                values[[0, term, 0]] = sum_of_squares(matmul(test.term(), model.effects).view());
            }
            values[[0, term, 1]] = residual;
        }
    }
    Ok(values)
}
