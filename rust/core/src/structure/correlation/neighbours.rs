//! Each point given a few earlier ones (Vecchia 1988), which makes the whitening `W` sparse.
//!
//! It is exact where those screen the point from all other earlier ones, as on a complete grid.

use std::ops::Range;

use rayon::prelude::*;

use super::kernel::Pairs;
use super::{Process, Product, Root};
use crate::Result;
use crate::linalg::dot;
use crate::linalg::small::{add_scaled, cholesky, solve_lower, solve_transposed};
use crate::runtime::{Control, vectorised};

const POINTS_AT_ONCE: usize = 256;

/// For each point, the earlier points that it is conditioned on, and last itself.
#[derive(Debug, Clone, Default)]
pub struct Sets {
    /// Where each set starts among `members`, and where the last one ends.
    pub starts: Vec<usize>,
    pub members: Vec<u32>,
}

impl Sets {
    fn range(&self, point: usize) -> Range<usize> {
        self.starts[point]..self.starts[point + 1]
    }

    /// Those of some points, numbered from the first, if they hold no others.
    pub(super) fn within(&self, points: Range<usize>) -> Option<Self> {
        let starts = self.starts.get(points.start..=points.end).filter(|it| it.is_sorted())?;
        let members = self.members.get(starts[0]..starts[points.len()])?;
        let own = Self {
            starts: starts.iter().map(|start| start - starts[0]).collect(),
            members: members.iter().map(|i| i.wrapping_sub(points.start as u32)).collect(),
        };
        let is_valid = |i: usize| {
            let last = own.members[own.range(i)].split_last();
            last.is_some_and(|(&last, rest)| last as usize == i && rest.iter().all(|&j| j < last))
        };
        (0..points.len()).all(is_valid).then_some(own)
    }
}

pub(super) struct Neighbours<'a> {
    sets: &'a Sets,
    /// The entries of `W`, laid out like the sets' members, and then those of its derivatives.
    weights: Vec<Vec<f64>>,
    traces: Vec<f64>,
}

/// Entries as in [`Neighbours::weights`], for some of the points.
#[inline(always)]
fn condition(
    process: Process<'_>,
    (points, sets): (&[f64], &Sets),
    some: Range<usize>,
    count: usize,
) -> Option<Vec<Vec<f64>>> {
    let (width, mut pairs, mut out) =
        (process.dimensions, Pairs::default(), vec![vec![]; count + 1]);
    let (mut near, mut lower, mut moved) = (vec![], vec![], vec![]);
    for point in some {
        let set = &sets.members[sets.range(point)];
        let size = set.len();
        near.clear();
        set.iter().for_each(|&j| near.extend_from_slice(&points[j as usize * width..][..width]));
        pairs.clear();
        for (i, own) in near.chunks_exact(width).enumerate() {
            process.kernel.measure(own, &near[..i * width], &mut pairs);
        }
        process.correlate(&mut pairs);
        let before = |i: usize| i * i.saturating_sub(1) / 2..i * (i + 1) / 2;
        lower.resize(size * size, 0.0);
        for (i, row) in lower.chunks_exact_mut(size).enumerate() {
            row[..i].copy_from_slice(&pairs.values[before(i)]);
            row[i] = 1.0 + process.jitter;
        }
        cholesky(&mut lower, size).ok()?;
        let (weights, slopes) = out.split_first_mut()?;
        let start = weights.len();
        weights.resize(start + size - 1, 0.0);
        weights.push(1.0);
        solve_transposed(&lower, &mut weights[start..]);
        let own = &weights[start..];
        // With `a` this row of `W`, and `R` the set's matrix: ∂a = a (aᵀ∂R a)/2 − R⁻¹∂R a.
        for (k, slope) in slopes.iter_mut().enumerate() {
            let (factor, changes) = process.slope(k, &pairs);
            moved.clear();
            for i in 0..size {
                add_scaled(&mut moved, own[i], &changes[before(i)]);
                moved.push(dot(&changes[before(i)], own));
            }
            solve_lower(&lower, &mut moved);
            moved[size - 1] /= 2.0;
            solve_transposed(&lower, &mut moved);
            slope.extend(moved.iter().map(|value| -factor * value));
        }
    }
    Some(out)
}

impl<'a> Neighbours<'a> {
    /// `None` unless each set's matrix is positive definite.
    pub fn new(
        process: Process<'_>,
        points: &[f64],
        sets: &'a Sets,
        with_slopes: bool,
        control: &Control,
    ) -> Result<Option<Self>> {
        let (size, count) = (sets.starts.len() - 1, if with_slopes { process.count() } else { 0 });
        let part = |number: usize| {
            control.check()?;
            let some = number * POINTS_AT_ONCE..size.min((number + 1) * POINTS_AT_ONCE);
            Ok(vectorised(
                #[inline(always)]
                || condition(process, (points, sets), some, count),
            ))
        };
        let parts = (0..size.div_ceil(POINTS_AT_ONCE)).into_par_iter().map(part);
        let Some(parts) = parts.collect::<Result<Option<Vec<_>>>>()? else { return Ok(None) };
        let joined = |k: usize| parts.iter().map(|part| &part[k][..]).collect::<Vec<_>>().concat();
        let weights: Vec<Vec<f64>> = (0..=count).map(joined).collect();
        let trace = |slopes: &Vec<f64>| {
            sets.starts[1..].iter().map(|end| -2.0 * slopes[end - 1] / weights[0][end - 1]).sum()
        };
        Ok(Some(Self { sets, traces: weights[1..].iter().map(trace).collect(), weights }))
    }

    /// [`Root::apply`], with `weights` in the place of `W`.
    fn sweep(&self, weights: &[f64], product: Product, x: &mut [f64], width: usize) {
        let size = x.len() / width;
        let descends = matches!(product, Product::Whiten | Product::ColourTransposed);
        for i in (0..size).map(|i| if descends { size - 1 - i } else { i }) {
            let (range, (earlier, rest)) = (self.sets.range(i), x.split_at_mut(i * width));
            let (own, diagonal) = (&mut rest[..width], weights[range.end - 1]);
            let rows = self.sets.members[range.start..range.end - 1].iter();
            let set = rows.map(|&j| j as usize * width).zip(&weights[range]);
            let scale = |own: &mut [f64], by: f64| own.iter_mut().for_each(|x| *x *= by);
            match product {
                Product::Whiten => {
                    scale(own, diagonal);
                    set.for_each(|(j, &weight)| add_scaled(own, weight, &earlier[j..]));
                }
                Product::Colour => {
                    set.for_each(|(j, &weight)| add_scaled(own, -weight, &earlier[j..]));
                    scale(own, diagonal.recip());
                }
                Product::WhitenTransposed => {
                    set.for_each(|(j, &weight)| add_scaled(&mut earlier[j..], weight, own));
                    scale(own, diagonal);
                }
                Product::ColourTransposed => {
                    scale(own, diagonal.recip());
                    set.for_each(|(j, &weight)| add_scaled(&mut earlier[j..], -weight, own));
                }
            }
        }
    }
}

impl Root for Neighbours<'_> {
    fn log_det(&self) -> f64 {
        self.sets.starts[1..].iter().map(|end| -2.0 * self.weights[0][end - 1].ln()).sum()
    }

    fn traces(&self) -> &[f64] {
        &self.traces
    }

    fn apply(&self, product: Product, x: &mut [f64], width: usize) {
        self.sweep(&self.weights[0], product, x, width);
    }

    /// For `R = W⁻¹W⁻ᵀ`, the derivative is `−W⁻¹(∂W W⁻¹ + W⁻ᵀ∂Wᵀ)W⁻ᵀ`.
    fn change(&self, parameter: usize, x: &[f64], width: usize, out: &mut [f64]) {
        let slopes = &self.weights[parameter + 1];
        out.iter_mut().zip(x).for_each(|(out, x)| *out = -x);
        self.apply(Product::ColourTransposed, out, width);
        let mut other = out.to_vec();
        self.apply(Product::Colour, out, width);
        self.sweep(slopes, Product::Whiten, out, width);
        self.sweep(slopes, Product::WhitenTransposed, &mut other, width);
        self.apply(Product::ColourTransposed, &mut other, width);
        add_scaled(out, 1.0, &other);
        self.apply(Product::Colour, out, width);
    }

    fn precision(&self, parameter: Option<usize>) -> Option<Vec<(u32, u32, f64)>> {
        let (members, weights, mut entries) = (&self.sets.members, &self.weights[0], vec![]);
        let slopes = parameter.map(|k| &self.weights[k + 1]);
        for set in (1..self.sets.starts.len()).map(|end| self.sets.range(end - 1)) {
            for (a, b) in set.clone().flat_map(|a| (set.start..=a).map(move |b| (a, b))) {
                let value = match slopes {
                    Some(slopes) => slopes[a] * weights[b] + weights[a] * slopes[b],
                    None => weights[a] * weights[b],
                };
                entries.push((members[a], members[b], value));
            }
        }
        Some(entries)
    }
}
