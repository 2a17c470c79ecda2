//! A covariance that depends only on distance between landmarks and on each landmark's own scatter.
//!
//! With `R = Σ aₘ Gₘ` over given kernels and a symmetric matrix `Tⱼ` for each landmark, the block of
//! landmarks `j` and `l` is `a₀ Tⱼ² δⱼₗ` plus either `Rⱼₗ I` or `Rⱼₗ Tⱼ Tₗ`. In the first form
//! landmarks differ in their own noise; in the second, in how much all variation moves them. No
//! form allows both, since that could pass a module off as a distant correlation.

use std::ops::Range;

use ndarray::{Array1, Array2, Array3, ArrayView1, ArrayView2, Axis, s};
use rayon::prelude::*;

use super::composite::{ColumnSlopes, FLOOR, Group, Terms, memberships};
use super::decay::Layout;
use super::neighbours::{Point, inner, points};
use super::shrinkage::Shrinkage;
use super::spans;
use crate::linalg::small::{add_scaled, cholesky, inverse_from_factor, log_determinant};
use crate::linalg::{add_product, matmul, orthonormalize, positive_inverse};
use crate::optimize::descent::{self, Objective, descend};
use crate::runtime::Control;
use crate::{Error, Result};

/// The landmarks' scatters are drawn to their mean as if by this many further specimens.
const PRIOR_SPECIMENS: f64 = 0.3;
/// The weight of a logarithmic barrier. Without it, a weight that has been near zero cannot return.
const BARRIER: f64 = 0.002;
/// The fit stops when ten steps gain less log-likelihood than this for each group of landmarks.
/// Many groups share the weights, and their thousands of other parameters need less polish.
const TOLERANCE: f64 = 0.005;
const COMPOSITE_TOLERANCE: f64 = 0.25;
const MAX_STEPS: usize = 1000;
/// Both forms take this many steps. The one that is then behind goes on only while it gains, in ten
/// steps, this share of the deviance that it lacks beyond a margin.
const HEAT: usize = 8;
const PACE: f64 = 0.2;
const MARGIN: f64 = 30.0;
/// The curvature is renewed after these steps, from at most so many groups.
const RENEWALS: [usize; 7] = [2, 5, 14, 24, 40, 80, 160];
const SAMPLED_GROUPS: usize = 4;

/// What each column of the data measures.
#[derive(Debug, Clone, Copy)]
pub struct Coordinates<'a> {
    /// How many columns each landmark has: fewer than its dimensions if it slid.
    pub counts: &'a [usize],
    /// One row a column: its direction in space. Those of one landmark are orthonormal.
    pub directions: ArrayView2<'a, f64>,
    /// One row for each movement of all landmarks that superimposition has removed.
    pub removed: ArrayView2<'a, f64>,
}

/// Landmark `j` deviates by `spread (fieldⱼ f + noiseⱼ e)`: see [`super::Covariance`].
#[derive(Debug, Clone)]
pub struct SpatialFit {
    pub scaled: bool,
    pub converged: bool,
    pub spread: f64,
    /// The table of `R`.
    pub decay: Vec<f64>,
    pub field: Array3<f64>,
    pub noise: Array3<f64>,
}

/// Fit both forms by restricted maximum likelihood, and give the likelier.
///
/// The rows of `data` are independent with mean zero. Each row of `kernels` is a table in `layout`.
///
/// # Errors
/// The data do not vary, or the work is cancelled.
pub fn fit_spatial(
    data: ArrayView2<'_, f64>,
    coordinates: Coordinates<'_>,
    (layout, kernels): (&Layout, ArrayView2<'_, f64>),
    control: &Control,
) -> Result<SpatialFit> {
    let removed = orthonormalize(coordinates.removed, |_| 1e-8).vectors;
    let (mut superimposed, along) = (data.to_owned(), matmul(data, removed.t()));
    add_product(superimposed.view_mut(), -1.0, along.view(), removed.view());
    let squares = superimposed.fold_axis(Axis(0), 0.0, |sum, x| sum + x * x);
    if squares.sum() <= 1e-20 * data.fold(0.0, |sum, x| sum + x * x) {
        return Err(Error::Input("the specimens do not differ in shape".into()));
    }
    let (mean_square, specimens) = (squares.sum() / data.ncols() as f64, data.nrows() as f64);
    let blocks = spans(coordinates.counts);
    let (members, covers) = memberships(&layout.points, data.ncols());
    let shrinkage = match members.len() {
        1 => Shrinkage::default(),
        _ => Shrinkage::estimated(superimposed.view(), &blocks),
    };
    drop(superimposed);
    let scaled_data = (data, mean_square.sqrt().recip());
    let group = |own: &Vec<usize>| Group::new(own, (layout, &blocks), scaled_data, removed.view());
    let sizes = std::iter::once(1 + kernels.nrows()).chain(blocks.iter().map(|x| x.len().pow(2)));
    let entries = &spans(&sizes.collect::<Vec<_>>())[1..];
    let alike = |(patch, count): (&Vec<usize>, usize)| {
        let own = patch.iter().filter(|&&j| coordinates.counts[j] == count);
        own.map(|&j| (j, entries[j].clone())).collect()
    };
    let compact = members[..members.len() / 2].iter();
    let model = Model {
        patches: compact
            .flat_map(|patch| (1..=3).map(move |count| (patch, count)))
            .map(alike)
            .collect(),
        groups: members.par_iter().map(group).collect::<Result<_>>()?,
        covers,
        specimens,
        shrinkage,
        directions: points(coordinates.directions),
        kernels: kernels.as_standard_layout().into_owned(),
        blocks,
    };

    let mut start = vec![(0.5 / kernels.nrows() as f64).sqrt(); model.weights()];
    start[0] = 0.5f64.sqrt();
    for block in &model.blocks {
        let (size, own) = (block.len(), squares.slice(s![block.clone()]).sum() / mean_square);
        let spread = (1e-4 + own / size as f64).sqrt();
        start.extend((0..size * size).map(|i| if i % (size + 1) == 0 { spread } else { 0.0 }));
    }
    let each = if members.len() == 1 { TOLERANCE } else { COMPOSITE_TOLERANCE };
    let tolerance = 2.0 * each * model.groups.len() as f64 / covers / specimens;
    let heat = |scaled| Search::start(&model, scaled, start.clone(), tolerance, control);
    let (additive, scaled) = rayon::join(|| heat(false), || heat(true));
    let mut forms = [additive?, scaled?];
    forms.sort_by(|a, b| a.1.value.total_cmp(&b.1.value));
    let mut best: Option<(f64, SpatialFit)> = None;
    for (mut search, mut here, mut values) in forms {
        search.rival = best.as_ref().map_or(f64::INFINITY, |best| best.0);
        let converged = descend(&mut search, &mut here, &mut values, MAX_STEPS, control)?;
        // A nearly saturated model can creep along a ridge, to no effect.
        let creeps = |earlier: &f64| (earlier - here.value) * specimens < 2.0 * COMPOSITE_TOLERANCE;
        let converged = converged || values.iter().nth_back(10).is_some_and(creeps);
        // Both forms have the same parameters. Any bias towards the first makes integration liberal.
        if here.value < search.rival {
            let terms = model.terms(search.scaled, &here.state.parameters);
            let (field, noise) = model.blocks_in_space(&terms, coordinates.directions.ncols());
            let (scaled, spread) = (search.scaled, (mean_square / specimens).sqrt());
            let decay = terms.decay;
            best =
                Some((here.value, SpatialFit { scaled, converged, spread, decay, field, noise }));
        }
    }
    best.map(|best| best.1).ok_or(Error::NoConvergence("fit"))
}

/// Its parameters are the square roots of `a₀` and of the weights, and then each `Tⱼ` row by row.
struct Model {
    groups: Vec<Group>,
    /// How many groups each landmark is in.
    covers: f64,
    /// Landmarks that share a compact group and a number of columns, each with its parameters.
    patches: Vec<Vec<(usize, Range<usize>)>>,
    specimens: f64,
    shrinkage: Shrinkage,
    blocks: Vec<Range<usize>>,
    directions: Vec<Point>,
    kernels: Array2<f64>,
}

struct State {
    parameters: Vec<f64>,
    /// The gradient by `a₀` and the weights themselves.
    by_weight: Array1<f64>,
    /// Roughly, the second derivative by each entry of each `Tⱼ`.
    curvatures: Curvatures,
}

#[derive(Clone, Default)]
struct Curvatures {
    of_entries: Vec<f64>,
    /// For each `Tⱼ`, its size, and its share of the curvature when its whole patch grows in
    /// proportion. Under a smooth field, the scaled form resists that far less.
    in_patch: Vec<(f64, f64)>,
}

impl Model {
    fn weights(&self) -> usize {
        1 + self.kernels.nrows()
    }

    fn terms(&self, scaled: bool, parameters: &[f64]) -> Terms {
        let (weights, mut entries) = parameters.split_at(self.weights());
        let (mut responses, mut roots) = (self.directions.clone(), Vec::new());
        for block in &self.blocks {
            for column in block.clone() {
                let row = entries.split_off(..block.len()).expect("each column has its row");
                roots.push(std::array::from_fn(|b| row.get(b).copied().unwrap_or(0.0)));
                if scaled {
                    let terms = || row.iter().zip(&self.directions[block.clone()]);
                    responses[column] = [0, 1, 2].map(|k| terms().map(|(x, to)| x * to[k]).sum());
                }
            }
        }
        let mut decay = Array1::zeros(self.kernels.ncols());
        for (root, kernel) in weights[1..].iter().zip(self.kernels.outer_iter()) {
            decay.scaled_add(root * root, &kernel);
        }
        Terms { decay: decay.to_vec(), responses, roots, noise: weights[0].powi(2) }
    }

    /// Each landmark's response to the field, and a root of the covariance of its noise.
    fn blocks_in_space(&self, terms: &Terms, dimensions: usize) -> (Array3<f64>, Array3<f64>) {
        let shape = (self.blocks.len(), dimensions, dimensions);
        let field = |(j, a, b): (usize, usize, usize)| {
            self.blocks[j].clone().map(|c| self.directions[c][a] * terms.responses[c][b]).sum()
        };
        let noise = |(j, a, b): (usize, usize, usize)| {
            let block = &self.blocks[j];
            let entry = |c: usize, k: usize| {
                let floor = if c == k { FLOOR.sqrt() } else { 0.0 };
                let root = terms.noise.sqrt() * terms.roots[c][k - block.start] + floor;
                self.directions[c][a] * root * self.directions[k][b]
            };
            block.clone().flat_map(|c| block.clone().map(move |k| entry(c, k))).sum()
        };
        (Array3::from_shape_fn(shape, field), Array3::from_shape_fn(shape, noise))
    }

    /// The sums over the groups of the deviance, and of its derivatives by the table and the columns.
    fn slopes(&self, terms: &Terms) -> Option<(f64, Array1<f64>, Vec<ColumnSlopes>)> {
        let each: Vec<_> =
            self.groups.par_iter().map(|x| x.slopes(terms)).collect::<Option<_>>()?;
        let (share, mut deviance) = (self.covers.recip(), 0.0);
        let unseen = ColumnSlopes { least_inflation: f64::INFINITY, ..ColumnSlopes::default() };
        let mut by_table = vec![0.0; terms.decay.len()];
        let mut columns = vec![unseen; self.directions.len()];
        for (group, slopes) in self.groups.iter().zip(each) {
            deviance += share * slopes.deviance;
            for (stencil, slope) in group.stencils.iter().zip(slopes.pairs) {
                stencil.add(share * slope, &mut by_table);
            }
            for (&column, own) in group.columns.iter().zip(slopes.columns) {
                let sums = &mut columns[column];
                for k in 0..3 {
                    sums.own[k] += share * own.own[k];
                    sums.response[k] += share * own.response[k];
                }
                sums.precision += share * own.precision;
                sums.inflation += share * own.inflation;
                sums.least_inflation = sums.least_inflation.min(own.inflation);
            }
        }
        Some((deviance, by_table.into(), columns))
    }

    /// The penalised deviance for each specimen, and its gradient; `None` outside the model.
    fn evaluate(&self, scaled: bool, parameters: Vec<f64>) -> Option<descent::Point<State>> {
        let terms = self.terms(scaled, &parameters);
        let [prior, conjugate] =
            [PRIOR_SPECIMENS, self.shrinkage.specimens].map(|x| x / self.specimens);
        // The penalty is the log of the arithmetic over the geometric mean of the own variances.
        let mean = terms.roots.iter().map(|x| inner(x, x)).sum::<f64>() / terms.roots.len() as f64;
        let mut penalty = terms.roots.len() as f64 * mean.ln();
        let (mut inverses, mut entries) = (Vec::new(), &parameters[self.weights()..]);
        for size in self.blocks.iter().map(Range::len) {
            let (mut lower, mut inverse) = ([0.0; 9], [0.0; 9]);
            lower[..size * size].copy_from_slice(entries.split_off(..size * size)?);
            cholesky(&mut lower, size).ok()?;
            inverse_from_factor(&lower, size, &mut inverse);
            penalty -= 2.0 * log_determinant(&lower, size);
            inverses.push(inverse);
        }
        // The inverse Wishart prior's is the log of their geometric over their harmonic mean.
        let columns = terms.roots.len() as f64;
        let precision = inverses.iter().flatten().map(|x| x * x).sum::<f64>() / columns;
        let conjugate_penalty = columns * (mean * precision).ln() - penalty;
        let (deviance, by_table, slopes) = self.slopes(&terms)?;
        let mut by_weight = Array1::zeros(self.weights());
        by_weight.slice_mut(s![1..]).assign(&self.kernels.dot(&by_table));
        // The scaled form's mean variance is `total` times `mean`.
        let restraint = f64::from(scaled) * self.shrinkage.total_variance / self.specimens;
        let own = |table: &[f64]| self.groups[0].stencils[0].read(table);
        let total = terms.noise + own(&terms.decay);
        by_weight[0] += restraint / total;
        for (slope, kernel) in by_weight.iter_mut().skip(1).zip(self.kernels.outer_iter()) {
            *slope += restraint * own(kernel.to_slice()?) / total;
        }
        let by_mean = prior + restraint / columns;
        let (mut gradient, mut curvatures) = (vec![0.0; self.weights()], Curvatures::default());
        for (block, inverse) in self.blocks.iter().zip(inverses) {
            let (size, roots) = (block.len(), &terms.roots[block.clone()]);
            let (slopes, directions) = (&slopes[block.clone()], &self.directions[block.clone()]);
            let mut half = [[0.0; 3]; 3];
            for (a, b) in (0..size).flat_map(|a| (0..size).map(move |b| (a, b))) {
                let by_noise = inner(&slopes[a].own, &roots[b]);
                by_weight[0] += by_noise * roots[a][b];
                let entry = |i: usize, j: usize| inverse[i * size + j];
                let path =
                    |k: usize| entry(a, k / size) * entry(k / size, k % size) * entry(k % size, b);
                let cubed: f64 = (0..size * size).map(path).sum();
                half[a][b] = terms.noise * by_noise
                    + conjugate * (entry(a, b) - cubed / precision)
                    + by_mean * roots[a][b] / mean
                    - prior * entry(a, b)
                    + if scaled { inner(&slopes[a].response, &directions[b]) } else { 0.0 };
            }
            let square = roots.iter().map(|x| inner(x, x)).sum::<f64>() / size as f64;
            let of_column = |x: &ColumnSlopes| match scaled {
                true => 2.0 + 2.0 * x.inflation + 4.0 * conjugate,
                false => {
                    4.0 * (x.precision * terms.noise * square).powi(2) + 4.0 * (prior + conjugate)
                }
            };
            let curvature = slopes.iter().map(of_column).sum::<f64>() / size as f64 / square;
            gradient.extend(
                (0..size * size).map(|i| half[i / size][i % size] + half[i % size][i / size]),
            );
            curvatures.of_entries.extend(std::iter::repeat_n(curvature, size * size));
            let least = slopes.iter().map(|x| x.least_inflation).sum::<f64>() / size as f64;
            curvatures.in_patch.push((square.sqrt(), 3.0 + least + 4.0 * conjugate));
        }
        let (barrier, mut value) = (BARRIER / self.specimens, deviance + prior * penalty);
        value += conjugate * conjugate_penalty + restraint * (total * mean).ln();
        for ((out, root), slope) in gradient.iter_mut().zip(&parameters).zip(&by_weight) {
            value -= barrier * (root * root).ln();
            *out = 2.0 * (root * slope - barrier / root);
        }
        let state = State { parameters, by_weight, curvatures };
        value.is_finite().then_some(descent::Point { state, value, gradient })
    }

    /// The inverse of the curvature along the roots of the weights, from Fisher's information.
    fn inverse_curvature(&self, scaled: bool, at: &State) -> Option<Array2<f64>> {
        let (terms, count) = (self.terms(scaled, &at.parameters), self.groups.len());
        let sampled = SAMPLED_GROUPS.min(count);
        let group = |k: usize| &self.groups[(2 * k + 1) * count / (2 * sampled)];
        let information = |k| group(k).information(&terms, self.kernels.view());
        let each: Vec<_> = (0..sampled).into_par_iter().map(information).collect::<Option<_>>()?;
        let roots = ArrayView1::from(&at.parameters[..self.weights()]);
        let mut curvature =
            each.into_iter().reduce(|a, b| a + b)? * roots * roots.insert_axis(Axis(1));
        curvature *= 4.0 * count as f64 / sampled as f64 / self.covers;
        // The true term has the gradient's sign, and is what curves a weight that goes to zero.
        for ((x, slope), root) in curvature.diag_mut().into_iter().zip(&at.by_weight).zip(roots) {
            *x = 1.001 * *x + 2.0 * slope.abs() + 2.0 * BARRIER / self.specimens / (root * root);
        }
        positive_inverse(curvature.view()).ok()
    }
}

/// The descent of one form.
struct Search<'a> {
    model: &'a Model,
    control: &'a Control,
    scaled: bool,
    tolerance: f64,
    /// The other form's value, once that has converged.
    rival: f64,
    inverse_curvature: Array2<f64>,
    curvatures: Curvatures,
}

impl<'a> Search<'a> {
    /// The search, its point and the values so far, after the first steps.
    fn start(
        model: &'a Model,
        scaled: bool,
        start: Vec<f64>,
        tolerance: f64,
        control: &'a Control,
    ) -> Result<(Self, descent::Point<State>, Vec<f64>)> {
        const FAILED: Error = Error::NoConvergence("fit");
        let mut here = model.evaluate(scaled, start).ok_or(FAILED)?;
        let inverse_curvature = model.inverse_curvature(scaled, &here.state).ok_or(FAILED)?;
        let (curvatures, mut values) = (here.state.curvatures.clone(), vec![here.value]);
        let rival = f64::INFINITY;
        let mut search =
            Self { model, control, scaled, tolerance, rival, inverse_curvature, curvatures };
        descend(&mut search, &mut here, &mut values, HEAT, control)?;
        search.renew(RENEWALS[0] + 1, &here.state)?;
        Ok((search, here, values))
    }
}

impl Objective for Search<'_> {
    type State = State;
    const MEMORY: usize = 20;

    fn moved(&mut self, from: &State, step: &[f64]) -> Result<Option<descent::Point<State>>> {
        let parameters = from.parameters.iter().zip(step).map(|(x, step)| x + step).collect();
        // The number of steps is not known, so the announced end recedes.
        let (done, total) = self.control.progress();
        self.control.expect(if done + 10 > total { 50 } else { 0 });
        self.control.advance(1);
        Ok(self.model.evaluate(self.scaled, parameters))
    }

    fn negligible(&self, value: f64) -> f64 {
        self.tolerance.max(PACE * (value - self.rival - MARGIN / self.model.specimens))
    }

    fn precondition(&self, gradient: &[f64]) -> Vec<f64> {
        let (by_weight, by_entry) = gradient.split_at(self.model.weights());
        let mut solved = self.inverse_curvature.dot(&ArrayView1::from(by_weight)).to_vec();
        solved.extend(by_entry.iter().zip(&self.curvatures.of_entries).map(|(x, c)| x / c));
        for patch in self.model.patches.iter().filter(|_| self.scaled) {
            let (mut sums, mut total) = ([0.0; 9], 0.0);
            for (j, entries) in patch {
                let (size, curvature) = self.curvatures.in_patch[*j];
                add_scaled(&mut sums, size, &gradient[entries.clone()]);
                total += curvature;
            }
            for (j, entries) in patch {
                add_scaled(
                    &mut solved[entries.clone()],
                    self.curvatures.in_patch[*j].0 / total,
                    &sums,
                );
            }
        }
        solved
    }

    fn renew(&mut self, values: usize, at: &State) -> Result<bool> {
        let due = RENEWALS.contains(&(values - 1));
        let Some(inverse) = due.then(|| self.model.inverse_curvature(self.scaled, at)).flatten()
        else {
            return Ok(false);
        };
        (self.inverse_curvature, self.curvatures) = (inverse, at.curvatures.clone());
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Array, array};

    use super::*;

    #[test]
    fn the_gradient_is_that_of_the_deviance() -> Result<()> {
        let wave = |i: usize| (1.0 + (i * i) as f64).sin();
        let vectors = Array::from_shape_fn((5, 5), |(i, j)| wave(5 * i + j));
        let (removed, data) = vectors.view().split_at(Axis(0), 1);
        let layout = Layout::new(Array2::zeros((3, 2)).view(), false, 12);
        let blocks = spans(&[2, 1, 2]);
        let group = |own: &[usize]| Group::new(own, (&layout, &blocks), (data, 1.0), removed);
        let model = Model {
            groups: vec![group(&[0, 1, 2])?, group(&[2, 0])?],
            covers: 2.0,
            patches: Vec::new(),
            specimens: 4.0,
            shrinkage: Shrinkage { specimens: 2.0, total_variance: 1.5 },
            directions: points(array![[1., 0.], [0., 1.], [0.6, 0.8], [1., 0.], [0., 1.]].view()),
            kernels: array![[0.0, 1.0, 0.5, 0.2, 0.5, 1.0, 0.4, 0.2, 0.4, 1.0, 0.0, 0.0]],
            blocks,
        };
        for scaled in [false, true] {
            let point = |at: Array1<f64>| model.evaluate(scaled, at.to_vec()).unwrap();
            let at = array![0.6, -0.7, 1.2, 0.1, 0.1, 0.9, 2.3, 0.5, -0.2, -0.2, 0.6];
            let along = array![1.0, 0.6, -0.4, 0.9, 0.9, 0.2, -0.7, 0.5, 0.3, 0.3, -0.8];
            let change = point(&at + 1e-6 * &along).value - point(&at - 1e-6 * &along).value;
            assert!((change / 2e-6 - Array1::from(point(at).gradient).dot(&along)).abs() < 1e-6);
        }
        Ok(())
    }
}
