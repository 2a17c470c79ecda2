//! The derivatives of a log determinant, which are traces of its inverse.

use std::ops::Range;

use ndarray::{Array1, Array2, Axis, s};
use rayon::prelude::*;

use super::elimination::Form;
use super::penalties::Penalty;
use super::{Cross, Penalties, Posterior};
use crate::Result;
use crate::linalg::dot;
use crate::linalg::{add_product, gram, matmul};
use crate::runtime::Control;

/// `tr(P A)` for some matrices, and `tr(P A P B)` for each pair.
#[derive(Debug, Clone)]
pub struct Traces {
    pub singles: Array1<f64>,
    pub pairs: Array2<f64>,
}

impl Traces {
    pub(crate) fn zeros(count: usize) -> Self {
        Self { singles: Array1::zeros(count), pairs: Array2::zeros((count, count)) }
    }

    pub(crate) fn plus(self, other: &Self) -> Self {
        Self { singles: self.singles + &other.singles, pairs: self.pairs + &other.pairs }
    }
}

/// A change of the penalty, of the cross-products, or of both.
pub(crate) type Direction<'a> = (Option<&'a Penalty>, Option<&'a Cross>);

/// The direction's penalty, if it is nothing but a diagonal on the free coefficients.
fn diagonal<'a>(&(penalty, cross): &Direction<'a>) -> Option<&'a Array1<f64>> {
    penalty.filter(|it| cross.is_none() && !it.reaches_forest()).map(|it| &it.diagonal)
}

fn inner(a: &Array2<f64>, b: &Array2<f64>) -> f64 {
    dot(a.as_slice().expect("row by row"), b.as_slice().expect("row by row"))
}

impl Posterior {
    /// For diagonal matrices alone, the squares of `P` serve every pair.
    fn diagonal_traces(&self, diagonals: &[&Array1<f64>]) -> Traces {
        let shape = (diagonals.len(), self.free());
        let diagonals = Array2::from_shape_fn(shape, |(j, i)| diagonals[j][i]);
        let inverse = self.constrained(gram(self.root.t()));
        let singles = diagonals.dot(&inverse.diag());
        let half = matmul(diagonals.view(), inverse.mapv_into(|x| x * x).view());
        Traces { singles, pairs: matmul(half.view(), diagonals.t()) }
    }

    /// What a band of the columns of `V` adds to the traces, in the lower triangle of the pairs.
    ///
    /// For each direction `D`, `VᵀDV` is symmetric, so only its rows up to the band's end are formed.
    fn band_traces(
        &self,
        penalties: &Penalties,
        directions: &[Direction<'_>],
        columns: &Range<usize>,
        control: &Control,
    ) -> Result<Traces> {
        let (free, spread) = (self.free(), self.spread(columns));
        let own = columns.end.min(free);
        let lost = self.lost.slice(s![.., ..columns.end - own]);
        let mut found = Traces::zeros(directions.len());
        let (mut squares, mut solves) = (vec![], vec![]);
        for (a, direction) in directions.iter().enumerate() {
            control.check()?;
            let mut square = Array2::zeros((columns.end, columns.len()));
            let (mut upper, lower) = square.view_mut().split_at(Axis(0), own);
            if let Some(diagonal) = diagonal(direction) {
                let used = || (0..own).filter(|&i| diagonal[i] != 0.0);
                let (first, end) =
                    (used().next().unwrap_or(0), used().next_back().map_or(0, |i| i + 1));
                let rows = s![first..end, ..];
                let moved = &spread.slice(rows) * &diagonal.view().insert_axis(Axis(1)).slice(rows);
                let root = self.root.slice(s![first..own, first..end]);
                add_product(upper.slice_mut(s![first.., ..]), 1.0, root, moved.view());
                add_product(lower, 1.0, lost.slice(rows).t(), moved.view());
            } else {
                let parts = [
                    direction.0.map(|penalty| penalty.multiply(&penalties.forest, spread.view())),
                    direction.1.map(|cross| cross.multiply(spread.view())),
                ];
                let moved = parts.into_iter().flatten().reduce(|a, b| a + b).expect("some change");
                let (top, mut solved) = self.gathered(&moved);
                add_product(
                    upper,
                    1.0,
                    self.root.slice(s![..own, ..own]),
                    top.slice(s![..own, ..]),
                );
                add_product(lower, 1.0, lost.t(), moved.view());
                self.sign(columns, &mut solved);
                solves.push((a, solved));
                let bottom = &moved.as_slice().expect("row by row")[top.len()..];
                for (b, solved) in &solves {
                    found.pairs[[a, *b]] =
                        2.0 * dot(bottom, solved.as_slice().expect("row by row"));
                }
            }
            let mut signed = square.clone();
            self.sign(columns, &mut signed);
            found.singles[a] = signed.slice(s![columns.start.., ..]).diag().sum();
            signed.slice_mut(s![own.., ..]).mapv_inplace(|x| -x);
            signed.slice_mut(s![..columns.start, ..]).mapv_inplace(|x| 2.0 * x);
            squares.push(square);
            (0..=a).for_each(|b| found.pairs[[a, b]] += inner(&signed, &squares[b]));
        }
        Ok(found)
    }

    pub(crate) fn traces(
        &self,
        penalties: &Penalties,
        directions: &[Direction<'_>],
        control: &Control,
    ) -> Result<Traces> {
        if let Some(diagonals) = directions.iter().map(diagonal).collect::<Option<Vec<_>>>() {
            return Ok(self.diagonal_traces(&diagonals));
        }
        let m = directions.len();
        let reaching: Vec<usize> = (0..m).filter(|&a| diagonal(&directions[a]).is_none()).collect();
        let form = |&a: &usize| (directions[a].0, directions[a].1.map(Cross::squares));
        let forms: Vec<Form<'_>> = reaching.iter().map(form).collect();
        let band = |columns| self.band_traces(penalties, directions, &columns, control);
        let (bands, own) = penalties.join(
            || self.bands().into_par_iter().map(band).collect::<Result<Vec<_>>>(),
            || self.forest.traces(&forms, control),
        );
        let (Traces { mut singles, mut pairs }, own) =
            (bands?.iter().fold(Traces::zeros(m), Traces::plus), own?);
        for (i, &a) in reaching.iter().enumerate() {
            singles[a] += own.singles[i];
            reaching.iter().enumerate().for_each(|(j, &b)| pairs[[a, b]] += own.pairs[[i, j]]);
        }
        let pairs = Array2::from_shape_fn((m, m), |(a, b)| pairs[[a.max(b), a.min(b)]]);
        Ok(Traces { singles, pairs })
    }

    /// The traces with each penalty.
    ///
    /// # Errors
    /// Cancellation.
    pub fn penalty_traces(
        &self,
        penalties: &Penalties,
        lambdas: &[f64],
        control: &Control,
    ) -> Result<Traces> {
        let each = penalties.each(lambdas);
        let directions: Vec<Direction<'_>> = each.iter().map(|it| (Some(it), None)).collect();
        self.traces(penalties, &directions, control)
    }
}
