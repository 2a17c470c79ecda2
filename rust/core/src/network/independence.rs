//! Tests of partial correlation, over all the subsets of some nodes at once.

use std::ops::RangeInclusive;

use ndarray::{ArrayView2, ArrayView3};

use super::score::{Regression, SINGULAR};
use crate::Result;
use crate::family::special::incomplete_beta;
use crate::runtime::Control;

/// Where a pair has more candidate sets than 2¹⁶, only the smaller ones are tried.
const MAX_GIVEN: usize = 16;

/// Where a `p` that falls from 1 reaches `alpha`, between 0 and `high`.
fn critical_value(p: impl Fn(f64) -> f64, alpha: f64, mut high: f64) -> f64 {
    let mut low = 0.0;
    while high - low > 1e-10 * high {
        let middle = (low + high) / 2.0;
        *(if p(middle) > alpha { &mut low } else { &mut high }) = middle;
    }
    high
}

/// For each number of nodes given, the squared partial correlation at which P is `alpha`.
pub(super) fn critical_squares(rows: usize, alpha: f64) -> Vec<f64> {
    let critical = |given: usize| {
        let p = |r2: f64| incomplete_beta((rows - given - 2) as f64 / 2.0, 0.5, 1.0 - r2, r2);
        critical_value(p, alpha, 1.0)
    };
    (0..rows.saturating_sub(2).min(MAX_GIVEN + 1)).map(critical).collect()
}

/// The same for Wald's statistic.
pub(super) fn critical_wald(alpha: f64) -> Vec<f64> {
    vec![critical_value(|z2| libm::erfc((z2 / 2.0).sqrt()), alpha, 2000.0); MAX_GIVEN + 1]
}

/// The size up to which the subsets of `pool` nodes are tried.
fn deepest(pool: usize) -> usize {
    let (mut sets, mut total) = (1, 1);
    let affordable = |&size: &usize| {
        sets = sets * (pool + 1 - size) / size;
        total += sets;
        total <= 1 << MAX_GIVEN
    };
    (1..=pool).take_while(affordable).count()
}

/// The set that leaves two nodes least dependent.
#[derive(Debug, Clone)]
pub(super) struct Weakest {
    /// The test's statistic over its critical value.
    pub evidence: f64,
    pub given: Vec<usize>,
}

impl Weakest {
    pub fn separates(&self) -> bool {
        self.evidence < 1.0
    }
}

pub(super) struct Tests<'a> {
    pub scatter: ArrayView2<'a, f64>,
    /// As in [`super::Learner::with_errors`].
    pub errors: Option<ArrayView3<'a, f64>>,
    pub critical: &'a [f64],
    pub control: &'a Control,
}

/// A walk through subsets. Each step partials one node out of a packed lower triangle, and keeps
/// the rows before it, so that the average subset costs a few operations.
struct Walk<'a, 'b> {
    nodes: Vec<usize>,
    tests: &'a Tests<'b>,
    sizes: RangeInclusive<usize>,
    /// Stop at evidence below this.
    enough: f64,
    given: Vec<usize>,
    weakest: Weakest,
}

fn triangle(rows: usize) -> usize {
    rows * (rows + 1) / 2
}

fn partial_out(matrix: &[f64], node: usize, rows: usize, out: &mut [f64]) {
    let own = &matrix[triangle(node)..][..=node];
    for row in 0..rows {
        let (factor, start) = (own[row] / own[node], triangle(row));
        for column in 0..=row {
            out[start + column] = matrix[start + column] - factor * own[column];
        }
    }
}

impl Walk<'_, '_> {
    fn visit(&mut self, matrix: &[f64], rows: usize, spare: &mut [f64]) {
        let size = self.given.len();
        if matrix[0].min(matrix[2]) < SINGULAR {
            return;
        }
        if size >= *self.sizes.start() {
            let evidence = match self.tests.errors {
                Some(errors) => {
                    self.tests.wald(errors, [self.nodes[0], self.nodes[1]], &self.given)
                }
                None => matrix[1] * matrix[1] / (matrix[0] * matrix[2] * self.tests.critical[size]),
            };
            if evidence < self.weakest.evidence {
                self.weakest.evidence = evidence;
                self.weakest.given.clone_from(&self.given);
            }
        }
        if size < *self.sizes.end() {
            let first = 2 + self.sizes.start().saturating_sub(size + 1);
            (first..rows).for_each(|node| self.descend(matrix, node, spare));
        }
    }

    fn descend(&mut self, matrix: &[f64], node: usize, spare: &mut [f64]) {
        if self.weakest.evidence < self.enough || matrix[triangle(node) + node] < SINGULAR {
            return;
        }
        self.given.push(self.nodes[node]);
        let rows = if self.given.len() == *self.sizes.end() { 2 } else { node };
        let (next, spare) = spare.split_at_mut(triangle(rows));
        partial_out(matrix, node, rows, next);
        self.visit(next, rows, spare);
        self.given.pop();
    }
}

/// Which subsets of a pool to try.
#[derive(Debug, Clone, Copy)]
pub(super) enum Subsets {
    /// Any, until one separates.
    Any,
    /// Those with the pool's last node, until one separates.
    WithLast,
    /// All of this size.
    Sized(usize),
}

impl Tests<'_> {
    pub fn nodes(&self) -> usize {
        self.scatter.nrows()
    }

    /// The evidence is infinite if there is no subset to try.
    pub fn weakest(&self, pair: [usize; 2], pool: &[usize], subsets: Subsets) -> Result<Weakest> {
        self.control.check()?;
        let mut nodes = pair.to_vec();
        nodes.extend(pool.iter().filter(|node| !pair.contains(node)));
        let (rows, none) = (nodes.len(), Weakest { evidence: f64::INFINITY, given: Vec::new() });
        let most = deepest(rows - 2).min(self.critical.len() - 1);
        let (sizes, enough) = match subsets {
            Subsets::Any => (0..=most, 1.0),
            Subsets::WithLast => (1..=most, 1.0),
            Subsets::Sized(size) => (size..=size.min(most), 0.0),
        };
        if sizes.is_empty() {
            return Ok(none);
        }
        let scales: Vec<f64> = nodes.iter().map(|&a| self.scatter[[a, a]].sqrt().recip()).collect();
        let mut matrix = Vec::with_capacity(triangle(rows));
        for (row, &a) in nodes.iter().enumerate() {
            let entry =
                |column: usize| self.scatter[[a, nodes[column]]] * scales[row] * scales[column];
            matrix.extend((0..=row).map(entry));
        }
        let mut spare = vec![0.0; matrix.len() * sizes.end()];
        let mut walk = Walk { nodes, tests: self, sizes, enough, given: Vec::new(), weakest: none };
        match subsets {
            Subsets::WithLast => walk.descend(&matrix, rows - 1, &mut spare),
            _ => walk.visit(&matrix, rows, &mut spare),
        }
        Ok(walk.weakest)
    }

    /// The evidence from the partial covariance `αᵀ S β`, where `α` and `β` are the pair less their
    /// regressions on `given`. The errors of those regressions count only to second order.
    fn wald(&self, errors: ArrayView3<'_, f64>, pair: [usize; 2], given: &[usize]) -> f64 {
        let nodes: Vec<_> = given.iter().chain(&pair).copied().collect();
        let block: Vec<_> =
            nodes.iter().flat_map(|&a| nodes.iter().map(move |&b| self.scatter[[a, b]])).collect();
        let (parents, mut fit) = (Vec::from_iter(0..given.len()), Regression::default());
        let [alpha, beta] = [0, 1].map(|end| {
            fit.fit(&block, nodes.len(), given.len() + end, &parents);
            let others = given.iter().zip(&fit.slopes).map(|(&node, slope)| (node, -slope));
            others.chain([(pair[end], 1.0)]).collect::<Vec<_>>()
        });
        let squared_form = |matrix: ArrayView2<'_, f64>| {
            let row = |&(a, x): &(usize, f64)| {
                beta.iter().map(|&(b, y)| x * matrix[[a, b]] * y).sum::<f64>()
            };
            alpha.iter().map(row).sum::<f64>().powi(2)
        };
        let variance: f64 = errors.outer_iter().map(|error| squared_form(error.view())).sum();
        squared_form(self.scatter.view()) / variance / self.critical[given.len()]
    }

    /// The evidence of dependence with nothing given.
    pub fn marginal(&self, a: usize, b: usize) -> f64 {
        if let Some(errors) = self.errors {
            return self.wald(errors, [a.min(b), a.max(b)], &[]);
        }
        let shared = self.scatter[[a, b]];
        shared / self.scatter[[a, a]] * shared / self.scatter[[b, b]] / self.critical[0]
    }
}
