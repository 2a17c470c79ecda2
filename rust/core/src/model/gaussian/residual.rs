//! Residuals that are correlated or unequal: their covariance is `D R D`, where `R` is a
//! correlation and `log D` is linear in some columns.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array2, Axis, aview1};

use crate::linalg::dot;
use crate::linalg::small::add_scaled;
use crate::model::solver::sparse::penalised::{CrossProducts, Moments};
use crate::model::term::{Pair, RandomEffects};
use crate::runtime::{Control, memory};
use crate::structure::correlation::{Correlation, Factor, Product};
use crate::structure::{Parameter, Structure};
use crate::{Error, Result};

/// The most that two rows' log SDs may differ. Beyond it, rounding hides the larger residuals.
const WIDEST_SPREAD: f64 = 12.0;
/// The most effects that the rows of one series or field may have among them.
const MAX_LINKED: usize = 5000;
/// The most numbers in one panel of columns.
const PANEL: usize = 1 << 22;

/// Its parameters follow all others in `θ`: the correlation's, and then the spread's.
#[derive(Debug, Clone)]
pub struct Residual {
    pub correlation: Option<Arc<Correlation>>,
    /// One row for each coefficient of `log D`, with a scale near one.
    pub spread: Array2<f64>,
}

impl Residual {
    pub(crate) fn parameters(&self) -> Vec<Parameter> {
        let unbounded = Parameter { starts: vec![0.0], bounds: (f64::NEG_INFINITY, f64::INFINITY) };
        let own = self.correlation.iter().flat_map(|it| it.parameters());
        own.chain(std::iter::repeat_n(unbounded, self.spread.nrows())).collect()
    }

    pub(crate) fn is_valid(&self, rows: usize) -> bool {
        self.spread.ncols() == rows && self.correlation.as_ref().is_none_or(|it| it.nodes() == rows)
    }
}

/// The effects that correlated rows link in `ZᵀR⁻¹Z`: all those of one block.
///
/// Each block numbers its effects from zero, so that one product with `R⁻¹` serves all blocks.
#[derive(Debug, Clone, Default)]
pub(crate) struct Links {
    /// For each row, its block; and then for each term, its first effect's number there.
    rows: Vec<u32>,
    /// For each block, its count of effects and where its square starts among `places`.
    blocks: Vec<(usize, usize)>,
    /// The pair and the place in it of each entry or else of its mirror image, and which.
    places: Vec<(u32, u32, bool)>,
}

impl Links {
    /// Adds the pairs that the rows alone do not make.
    pub fn new(effects: &mut RandomEffects, correlation: &Correlation) -> Result<Self> {
        let (terms, mut links) = (effects.terms(), Self::default());
        if terms.is_empty() {
            return Ok(links);
        }
        links.rows = vec![0; effects.rows() * (terms.len() + 1)];
        let mut found: HashMap<[u32; 2], (usize, usize)> = HashMap::new();
        for (p, pair) in effects.pairs.iter().enumerate().filter(|(_, pair)| !pair.is_diagonal) {
            found.extend(pair.corners.iter().enumerate().map(|(at, &corner)| (corner, (p, at))));
        }
        let blank =
            |pair: &Pair| Pair { corners: vec![], of_row: vec![], is_diagonal: false, ..*pair };
        let mut added: Vec<Pair> = effects.pairs.iter().map(blank).collect();
        let (count, mut numbers) = (added.len(), vec![(usize::MAX, 0); effects.size()]);
        let mut pair_of = Array2::zeros((terms.len(), terms.len()));
        added.iter().enumerate().for_each(|(p, pair)| pair_of[[pair.row, pair.column]] = p);
        for (block, rows) in correlation.blocks().enumerate() {
            // Each level's term, its first effect, and that effect's number in the block.
            let (mut levels, mut size) = (vec![], 0);
            for &row in rows {
                let own = &mut links.rows[row as usize * (terms.len() + 1)..];
                own[0] = block as u32;
                for (g, term) in terms.iter().enumerate() {
                    let first =
                        effects.range(g).start + term.codes[row as usize] as usize * term.width();
                    if numbers[first].0 != block {
                        numbers[first] = (block, size);
                        levels.push((g, first, size));
                        size += term.width();
                    }
                    own[g + 1] = numbers[first].1 as u32;
                }
            }
            if size > MAX_LINKED {
                return Err(Error::Input(format!(
                    "the rows of one series or field have {size} random effects among them; the \
                     limit is {MAX_LINKED}. Divide it with within=, or drop the finest grouping"
                )));
            }
            let start = links.places.len();
            memory::require(&[2, start + size * size]);
            links.blocks.push((size, start));
            links.places.resize(start + size * size, (0, 0, false));
            let both = levels.iter().flat_map(|a| levels.iter().map(move |b| (a, b)));
            for (&(g, i, down), &(h, j, across)) in both.filter(|(a, b)| a.1 >= b.1) {
                let (own, corner) = (pair_of[[g, h]], [i as u32, j as u32]);
                let (m, k) = added[own].size;
                let (p, at) = match i == j {
                    true => (own, (i - effects.range(g).start) / m),
                    false => *found.entry(corner).or_insert_with(|| {
                        added[own].corners.push(corner);
                        (count + own, added[own].corners.len() - 1)
                    }),
                };
                for (a, b) in (0..m).flat_map(|a| (0..k).map(move |b| (a, b))) {
                    let (p, at) = (p as u32, ((at * m + a) * k + b) as u32);
                    if i != j {
                        links.places[start + (across + b) * size + down + a] = (p, at, false);
                    }
                    links.places[start + (down + a) * size + across + b] = (p, at, true);
                }
            }
        }
        effects.pairs.extend(added);
        Ok(links)
    }

    /// The blocks' numbers of effects, a few at a time.
    fn panels(&self, rows: usize) -> impl Iterator<Item = Range<usize>> {
        let (most, step) =
            (self.blocks.iter().map(|it| it.0).max().unwrap_or(0), (PANEL / rows).max(4));
        (0..most).step_by(step).map(move |first| first..most.min(first + step))
    }

    /// Calls `visit(row, number, value, entries)` for each entry of `Z`, where `entries` is the part
    /// of its effect's row in its block's square that lies in the `panel`.
    #[inline(always)]
    fn each(
        &self,
        effects: &RandomEffects,
        panel: &Range<usize>,
        mut visit: impl FnMut(usize, usize, f64, Range<usize>),
    ) {
        for (g, term) in effects.terms().iter().enumerate() {
            let own = self.rows.chunks_exact(effects.terms().len() + 1);
            for (row, (own, values)) in own.zip(term.values.chunks_exact(term.width())).enumerate()
            {
                let (size, start) = self.blocks[own[0] as usize];
                for (number, &value) in (own[g + 1] as usize..).zip(values) {
                    let first = start + number * size;
                    visit(
                        row,
                        number,
                        value,
                        first + panel.start.min(size)..first + panel.end.min(size),
                    );
                }
            }
        }
    }

    /// Some columns of `Z`, by their numbers in each block.
    fn columns(&self, effects: &RandomEffects, panel: &Range<usize>) -> Array2<f64> {
        let mut columns = memory::zeros((effects.rows(), panel.len()));
        let flat = columns.as_slice_mut().expect("it is new");
        self.each(effects, panel, |row, number, value, _| {
            if panel.contains(&number) {
                flat[row * panel.len() + number - panel.start] = value;
            }
        });
        columns
    }
}

/// The residuals' covariance `C` at some parameters. Matrices are row-major.
pub(crate) struct Covariance<'a> {
    effects: &'a RandomEffects,
    spread: &'a Array2<f64>,
    pub factor: Option<Factor<'a>>,
    /// `D⁻¹`, unless it is the identity.
    scales: Option<Vec<f64>>,
    pub log_det: f64,
}

/// Sums for the derivatives of `tr(NᵀC⁻¹M)`, over panels of columns of `N` and `M`.
pub(crate) struct Slopes {
    correlation: Vec<f64>,
    /// Each row's share of the trace.
    pub rows: Vec<f64>,
}

impl<'a> Covariance<'a> {
    /// `None` if it is singular. `weights` are further precisions of the rows.
    pub fn at(
        effects: &'a RandomEffects,
        theta: &[f64],
        weights: Option<&[f64]>,
        with_slopes: bool,
        control: &Control,
    ) -> Result<Option<Self>> {
        let Residual { correlation, spread } = effects.residual.as_ref().expect("it was checked");
        let own = &theta[effects.structure_range(effects.terms().len())];
        let (parameters, coefficients) = own.split_at(own.len() - spread.nrows());
        let (mut scales, mut log_det) =
            (weights.map(|it| it.iter().map(|x| x.sqrt()).collect::<Vec<_>>()), 0.0);
        if !coefficients.is_empty() {
            let logs = aview1(coefficients).dot(spread);
            let (low, high) = logs.fold((f64::MAX, f64::MIN), |(a, b), &x| (x.min(a), x.max(b)));
            if high - low > WIDEST_SPREAD {
                return Ok(None);
            }
            log_det = 2.0 * logs.sum();
            let scales = scales.get_or_insert_with(|| vec![1.0; logs.len()]);
            scales.iter_mut().zip(logs).for_each(|(scale, log)| *scale *= (-log).exp());
        }
        let factor = correlation.as_ref().map(|it| it.factor(parameters, with_slopes, control));
        let factor = match factor.transpose()? {
            Some(None) => return Ok(None),
            factor => factor.flatten(),
        };
        log_det += factor.as_ref().map_or(0.0, Factor::log_det);
        Ok(Some(Self { effects, spread, factor, scales, log_det }))
    }

    /// `x = Dᵖx`, for a power of ±1.
    fn scale(&self, x: &mut Array2<f64>, power: i32) {
        let (width, flat) = (x.ncols().max(1), x.as_slice_mut().expect("it is row-major"));
        for (row, &scale) in flat.chunks_exact_mut(width).zip(self.scales.iter().flatten()) {
            let by = if power < 0 { scale } else { scale.recip() };
            row.iter_mut().for_each(|x| *x *= by);
        }
    }

    /// `R⁻¹D⁻¹x`.
    fn inner(&self, mut x: Array2<f64>) -> Array2<f64> {
        self.scale(&mut x, -1);
        self.factor.iter().for_each(|factor| factor.apply(&Product::INVERSE, &mut x));
        x
    }

    /// `C⁻¹x`.
    pub fn solve(&self, x: Array2<f64>) -> Array2<f64> {
        let mut x = self.inner(x);
        self.scale(&mut x, -1);
        x
    }

    fn weights(&self) -> Option<[Vec<f64>; 1]> {
        Some([self.scales.as_ref()?.iter().map(|x| x * x).collect()])
    }

    /// `ZᵀC⁻¹Z`.
    pub fn cross_products(&self, control: &Control) -> Result<CrossProducts> {
        let (effects, links) = (self.effects, &self.effects.links);
        if self.factor.is_none() {
            return Ok(effects.cross_products(self.weights().as_ref().map(|it| &it[..])));
        }
        let mut squares = vec![0.0; links.places.len()];
        for panel in links.panels(effects.rows()) {
            control.check()?;
            let solved = self.solve(links.columns(effects, &panel));
            let solved = solved.as_slice().expect("it is row-major");
            links.each(effects, &panel, |row, _, value, entries| {
                add_scaled(&mut squares[entries], value, &solved[row * panel.len()..]);
            });
        }
        let zeros = |pair: &Pair| vec![0.0; pair.corners.len() * pair.size.0 * pair.size.1];
        let mut cross: Vec<Vec<f64>> = effects.pairs.iter().map(zeros).collect();
        for (&(pair, at, _), value) in links.places.iter().zip(squares).filter(|(it, _)| it.2) {
            cross[pair as usize][at as usize] += value;
        }
        Ok(CrossProducts(cross))
    }

    fn count(&self) -> usize {
        self.effects.structure_range(self.effects.terms().len()).len() - self.spread.nrows()
    }

    /// Those of `tr(M ZᵀC⁻¹Z)`. Unless they are `whole`, only the rows' shares are found.
    pub fn of_effects(&self, moments: &Moments, whole: bool, control: &Control) -> Result<Slopes> {
        let (effects, links) = (self.effects, &self.effects.links);
        let correlation = vec![0.0; if whole { self.count() } else { 0 }];
        if self.factor.is_none() {
            let mut rows = effects.row_variances(moments).swap_remove(0);
            rows.iter_mut()
                .zip(self.scales.iter().flatten())
                .for_each(|(x, scale)| *x *= scale * scale);
            return Ok(Slopes { correlation, rows });
        }
        let mut slopes = Slopes { correlation, rows: vec![0.0; effects.rows()] };
        let entry = |&(pair, at, _): &(u32, u32, bool)| moments.0[pair as usize][at as usize];
        let squares: Vec<f64> = links.places.iter().map(entry).collect();
        for panel in links.panels(effects.rows()) {
            control.check()?;
            let mut mixed = memory::zeros((effects.rows(), panel.len()));
            let flat = mixed.as_slice_mut().expect("it is new");
            links.each(effects, &panel, |row, _, value, entries| {
                add_scaled(&mut flat[row * panel.len()..], value, &squares[entries]);
            });
            self.add(&mut slopes, mixed, Some(links.columns(effects, &panel)), whole);
        }
        Ok(slopes)
    }

    /// Adds the columns `N` and `M`, which is `N` by default. Over all panels `NMᵀ` is symmetric.
    pub fn add(
        &self,
        slopes: &mut Slopes,
        mut n: Array2<f64>,
        m: Option<Array2<f64>>,
        whole: bool,
    ) {
        let is_square = m.is_none();
        let right = self.inner(m.unwrap_or_else(|| n.clone()));
        if let Some(factor) = self.factor.as_ref().filter(|_| whole) {
            let left = (!is_square).then(|| self.inner(n.clone()));
            for (k, slope) in slopes.correlation.iter_mut().enumerate() {
                *slope -= factor.form(k, left.as_ref().unwrap_or(&right), &right);
            }
        }
        if !whole || self.spread.nrows() > 0 {
            self.scale(&mut n, -1);
            let width = n.ncols();
            let [n, right] = [&n, &right].map(|x| x.as_slice().expect("it is row-major"));
            let pairs = n.chunks_exact(width).zip(right.chunks_exact(width));
            slopes.rows.iter_mut().zip(pairs).for_each(|(sum, (a, b))| *sum += dot(a, b));
        }
    }

    /// The derivatives of that trace plus `log|C|`.
    pub fn gradient(&self, mut slopes: Slopes) -> Vec<f64> {
        let traces = self.factor.as_ref().map(Factor::traces).unwrap_or_default();
        add_scaled(&mut slopes.correlation, 1.0, &traces);
        slopes.rows.iter_mut().for_each(|share| *share = 2.0 - 2.0 * *share);
        slopes.correlation.extend(self.spread.dot(&aview1(&slopes.rows)));
        slopes.correlation
    }

    /// `∂C C⁻¹e` for each parameter, one a column. `e` is one column.
    pub fn directions(&self, e: &Array2<f64>) -> Array2<f64> {
        let (inner, count) = (self.inner(e.clone()), self.count());
        let mut out = Array2::zeros((e.nrows(), count + self.spread.nrows()));
        let mut spread = (&self.spread.t() * &inner).as_standard_layout().into_owned();
        if let Some(factor) = &self.factor {
            (0..count).for_each(|k| out.column_mut(k).assign(&factor.change(k, &inner).column(0)));
            factor.apply(&Product::FORWARD, &mut spread);
        }
        out.view_mut().split_at(Axis(1), count).1.assign(&spread);
        self.scale(&mut out, 1);
        out.view_mut().split_at(Axis(1), count).1.scaled_add(1.0, &(&self.spread.t() * e));
        out
    }
}
