//! Wald limits on the scale that stabilises the variance.
//!
//! The standard error of a variance grows with it, and that of a correlation falls towards ±1, so
//! symmetric limits are too short on one side. Here a limit is the end of a path from the estimate,
//! `dθ/ds = I⁻¹∇ψ / se(θ)`, along which the quantity `ψ` moves by its standard error at each point.
//! For a sample variance that gives limits on the logarithm, and for a sample correlation Fisher's.
//!
//! `I` is the expected information of complete records of the one or two traits in `ψ`. It only bends
//! the limits: the path starts at the pace of the standard error that the caller gives.

use ndarray::ArrayView3;

use super::{Decomposition, Records};
use crate::linalg::dot;
use crate::linalg::small::{cholesky, solve_lower, solve_transposed};
use crate::model::Term;

const STEPS: usize = 4;
/// Contrasts of similar eigenvalues are pooled into so many groups.
const GROUPS: usize = 8;
/// So many of a level's records tell how alike they all are.
const SAMPLED: usize = 40;
/// A variance is taken as at least this share of its trait's.
const FLOOR: f64 = 1e-4;

/// For each covariance matrix: the first trait's variance, the covariance, and the second's.
type Entries = Vec<[f64; 3]>;

/// A number of contrasts, and the weight of each matrix in their covariance.
pub type Group = (f64, Vec<f64>);

/// `N[a, b] / √(D[a, a] D[b, b])`, where `N` and `D` are weighted sums of the covariance matrices.
#[derive(Debug, Clone)]
pub struct Ratio {
    pub traits: [usize; 2],
    pub numerator: Vec<f64>,
    /// Empty for a variance or a covariance, which has none.
    pub denominator: Vec<f64>,
}

struct Path<'a> {
    groups: &'a [Group],
    quantity: &'a Ratio,
    floors: [f64; 2],
}

fn weighted(weights: &[f64], entries: &Entries) -> [f64; 3] {
    [0, 1, 2].map(|k| weights.iter().zip(entries).map(|(weight, own)| weight * own[k]).sum())
}

impl Path<'_> {
    /// The entries of each matrix that count.
    fn width(&self) -> usize {
        if self.quantity.traits[0] == self.quantity.traits[1] { 1 } else { 3 }
    }

    /// With its gradient.
    fn value(&self, entries: &Entries) -> (f64, Entries) {
        let Ratio { numerator, denominator, .. } = self.quantity;
        let (shared, last) = (self.width() / 2, self.width() - 1);
        let below = if denominator.is_empty() { [1.0; 3] } else { weighted(denominator, entries) };
        let scale = (below[0] * below[last]).sqrt();
        let value = weighted(numerator, entries)[shared] / scale;
        let mut gradient = vec![[0.0; 3]; entries.len()];
        gradient.iter_mut().zip(numerator).for_each(|(own, weight)| own[shared] = weight / scale);
        for (own, weight) in gradient.iter_mut().zip(denominator) {
            for k in [0, last] {
                own[k] -= value * weight / (2.0 * below[k]);
            }
        }
        (value, gradient)
    }

    /// `I⁻¹∇ψ / se`, and `se`.
    fn direction(&self, entries: &Entries) -> Option<(Entries, f64)> {
        let (width, size) = (self.width(), self.width() * entries.len());
        let mut information = vec![0.0; size * size];
        for (count, weights) in self.groups {
            let [a, b, c] = weighted(weights, entries);
            let (a, c) = (a + self.floors[0], c + self.floors[1]);
            let b = if width == 1 { 0.0 } else { b };
            let [p, q, r] = [c, -b, a].map(|x| x / (a * c - b * b));
            let block = [
                [p * p / 2.0, p * q, q * q / 2.0],
                [p * q, p * r + q * q, q * r],
                [q * q / 2.0, q * r, r * r / 2.0],
            ];
            for (i, j) in super::lower_entries(entries.len()) {
                let weight = count * weights[i] * weights[j];
                for (k, row) in block.iter().enumerate().take(width) {
                    let out = &mut information[(i * width + k) * size + j * width..][..width];
                    out.iter_mut().zip(row).for_each(|(out, x)| *out += weight * x);
                }
            }
        }
        let (lower, gradient) = (&mut information[..], self.value(entries).1);
        cholesky(lower, size).ok()?;
        let mut step: Vec<_> = (0..size).map(|i| gradient[i / width][i % width]).collect();
        solve_lower(lower, &mut step);
        let se = dot(&step, &step).sqrt();
        solve_transposed(lower, &mut step);
        let mut direction = vec![[0.0; 3]; entries.len()];
        (0..size).for_each(|i| direction[i / width][i % width] = step[i] / se);
        Some((direction, se))
    }

    /// A step, after which the matrices are made semidefinite.
    fn moved(&self, from: &Entries, length: f64, direction: &Entries) -> Entries {
        let least = if self.width() == 1 { [0.0; 2] } else { self.floors };
        (0..from.len())
            .map(|part| {
                let [a, b, c] = [0, 1, 2].map(|k| from[part][k] + length * direction[part][k]);
                let (a, c) = (a.max(least[0]), c.max(least[1]));
                [a, b.min((a * c).sqrt()).max(-(a * c).sqrt()), c]
            })
            .collect()
    }

    fn end(&self, mut entries: Entries, margin: f64) -> Option<f64> {
        let length = margin / self.direction(&entries)?.1 / STEPS as f64;
        for _ in 0..STEPS {
            let middle = self.moved(&entries, length / 2.0, &self.direction(&entries)?.0);
            entries = self.moved(&entries, length, &self.direction(&middle)?.0);
        }
        Some(self.value(&entries).0).filter(|value| (value + length).is_finite())
    }
}

/// The mean over a term's levels of the variance that each matrix gives to the level's scaled mean.
fn level_variances(records: &Records<'_>, term: usize) -> Vec<f64> {
    let Records { kinship, lines, terms, permanent, .. } = *records;
    let covariances = |i: usize, j: usize| {
        let shared = move |own: &Term| {
            f64::from(own.codes[i] == own.codes[j]) * own.values[i] * own.values[j]
        };
        [kinship[[lines[i], lines[j]]], f64::from(i == j)]
            .into_iter()
            .chain(permanent.then(|| f64::from(lines[i] == lines[j])))
            .chain(terms.iter().map(shared))
    };
    let (Term { codes, values, levels, .. }, mut sums) =
        (&terms[term], vec![0.0; covariances(0, 0).count()]);
    let mut members = vec![Vec::new(); *levels];
    codes.iter().enumerate().for_each(|(i, &code)| members[code as usize].push(i));
    for all in members.iter().filter(|all| !all.is_empty()) {
        let some: Vec<_> = all.iter().step_by(all.len().div_ceil(SAMPLED)).collect();
        let squares =
            some.iter().map(|&&i| values[i] * values[i]).sum::<f64>().max(f64::MIN_POSITIVE);
        let pairs = (all.len() - 1) as f64 / (some.len() - 1).max(1) as f64;
        for (&i, &j) in some.iter().flat_map(|i| some.iter().map(move |j| (*i, *j))) {
            let weight = values[i] * values[j] / squares * if i == j { 1.0 } else { pairs };
            sums.iter_mut().zip(covariances(i, j)).for_each(|(sum, x)| *sum += weight * x);
        }
    }
    sums.into_iter().map(|sum| (sum / *levels as f64).max(0.0)).collect()
}

/// The strata of a balanced design that resembles the records. `values` are the eigenvalues of the
/// relationships of so many `lines`, divided by `unit`.
pub(super) fn contrast_groups(
    values: &[f64],
    unit: f64,
    lines: usize,
    balanced: Option<usize>,
    records: &Records<'_>,
) -> Vec<Group> {
    let place = |d: f64| (d.max(0.0) + 0.03).ln();
    let ends = |(low, high): (f64, f64), &d: &f64| (low.min(place(d)), high.max(place(d)));
    let (low, high) = values.iter().fold((f64::INFINITY, f64::NEG_INFINITY), ends);
    let mut sums = [(0.0, 0.0); GROUPS];
    for &d in values {
        let group = ((place(d) - low) / (high - low) * GROUPS as f64) as usize;
        let own = &mut sums[group.min(GROUPS - 1)];
        *own = (own.0 + 1.0, own.1 + d.max(0.0) * unit);
    }
    let count = records.lines.len();
    // A matrix reaches only the strata that have no more levels than it has.
    let mut levels = vec![lines, count];
    levels
        .extend(balanced.map(|_| lines).into_iter().chain(records.terms.iter().map(|x| x.levels)));
    let reaching = |least: usize, weights: Vec<f64>| -> Vec<f64> {
        weights.iter().zip(&levels).map(|(x, &own)| x * f64::from(own >= least)).collect()
    };
    let among = |genetic: f64| {
        let further = records.terms.iter().map(|term| count as f64 / term.levels as f64);
        let others = balanced.map(|k| k as f64).into_iter().chain(further);
        reaching(lines, [genetic, 1.0].into_iter().chain(others).collect())
    };
    let mut groups = Vec::from(sums.map(|(count, sum)| (count, among(sum / count))));
    groups.push(((count - lines) as f64, (0..levels.len()).map(|k| f64::from(k == 1)).collect()));
    for (k, term) in records.terms.iter().enumerate() {
        let coarser = if term.levels > lines { lines } else { 1 };
        groups.push((
            (term.levels - coarser) as f64,
            reaching(term.levels, level_variances(records, k)),
        ));
    }
    groups.retain(|group| group.0 > 0.0);
    groups
}

/// The lower and upper limit of each quantity, given its margins: minus and plus a critical value
/// times its standard error. A limit is NaN where the information is singular. `unit` is the
/// kinship's mean diagonal.
pub fn stabilised_limits(
    (groups, unit): (&[Group], f64),
    covariances: ArrayView3<'_, f64>,
    quantities: impl IntoIterator<Item = (Ratio, [f64; 2])>,
) -> Vec<[f64; 2]> {
    let mut units = vec![1.0; covariances.dim().0];
    units[0] = unit;
    let limits = |(quantity, margins): (Ratio, [f64; 2])| {
        let [a, b] = quantity.traits;
        let entries: Entries =
            covariances.outer_iter().map(|own| [own[[a, a]], own[[a, b]], own[[b, b]]]).collect();
        let totals = weighted(&units, &entries);
        let floors = [FLOOR * totals[0], FLOOR * totals[2]];
        let path = Path { groups, quantity: &quantity, floors };
        margins.map(|margin| path.end(entries.clone(), margin).unwrap_or(f64::NAN))
    };
    quantities.into_iter().map(limits).collect()
}

impl Decomposition {
    /// What [`stabilised_limits`] needs to know of the design.
    pub fn strata(&self) -> (&[Group], f64) {
        (&self.groups, self.unit)
    }
}
