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

use super::Decomposition;
use crate::linalg::dot;
use crate::linalg::small::{cholesky, solve_lower, solve_transposed};

const STEPS: usize = 4;
/// Contrasts of similar eigenvalues are pooled into so many groups.
const GROUPS: usize = 8;
/// A variance is taken as at least this share of its trait's.
const FLOOR: f64 = 1e-4;

/// For each of `Σu`, `Σe` and `Σp`: the first trait's variance, the covariance, and the second's.
type Entries = [[f64; 3]; 3];

/// `N[a, b] / √(D[a, a] D[b, b])`, where `N` and `D` are weighted sums of `Σu`, `Σe` and `Σp`.
#[derive(Debug, Clone, Copy)]
pub struct Quantity {
    pub traits: [usize; 2],
    pub numerator: [f64; 3],
    /// All zero for a variance or a covariance, which has none.
    pub denominator: [f64; 3],
}

struct Path<'a> {
    /// The number of contrasts in each group, and the weight of each matrix in their covariance.
    groups: &'a [(f64, [f64; 3])],
    parts: usize,
    quantity: Quantity,
    floors: [f64; 2],
}

fn weighted(weights: [f64; 3], entries: &Entries) -> [f64; 3] {
    [0, 1, 2].map(|k| weights.iter().zip(entries).map(|(weight, own)| weight * own[k]).sum())
}

impl Path<'_> {
    /// The entries of each matrix that count.
    fn width(&self) -> usize {
        if self.quantity.traits[0] == self.quantity.traits[1] { 1 } else { 3 }
    }

    /// With its gradient.
    fn value(&self, entries: &Entries) -> (f64, Entries) {
        let Quantity { numerator, denominator, .. } = self.quantity;
        let (shared, last) = (self.width() / 2, self.width() - 1);
        let below = if denominator == [0.0; 3] { [1.0; 3] } else { weighted(denominator, entries) };
        let scale = (below[0] * below[last]).sqrt();
        let value = weighted(numerator, entries)[shared] / scale;
        let mut gradient = [[0.0; 3]; 3];
        for (part, own) in gradient.iter_mut().enumerate() {
            own[shared] = numerator[part] / scale;
            for k in [0, last] {
                own[k] -= value * denominator[part] / (2.0 * below[k]);
            }
        }
        (value, gradient)
    }

    /// `I⁻¹∇ψ / se`, and `se`.
    fn direction(&self, entries: &Entries) -> Option<(Entries, f64)> {
        let (width, size) = (self.width(), self.width() * self.parts);
        let mut information = [0.0; 81];
        for &(count, weights) in self.groups {
            let [a, b, c] = weighted(weights, entries);
            let (a, c) = (a + self.floors[0], c + self.floors[1]);
            let b = if width == 1 { 0.0 } else { b };
            let [p, q, r] = [c, -b, a].map(|x| x / (a * c - b * b));
            let block = [
                [p * p / 2.0, p * q, q * q / 2.0],
                [p * q, p * r + q * q, q * r],
                [q * q / 2.0, q * r, r * r / 2.0],
            ];
            for (i, j) in super::lower_entries(self.parts) {
                let weight = count * weights[i] * weights[j];
                for (k, row) in block.iter().enumerate().take(width) {
                    let out = &mut information[(i * width + k) * size + j * width..][..width];
                    out.iter_mut().zip(row).for_each(|(out, x)| *out += weight * x);
                }
            }
        }
        let (lower, gradient) = (&mut information[..size * size], self.value(entries).1);
        cholesky(lower, size).ok()?;
        let mut step: [f64; 9] =
            std::array::from_fn(|i| if i < size { gradient[i / width][i % width] } else { 0.0 });
        solve_lower(lower, &mut step[..size]);
        let se = dot(&step, &step).sqrt();
        solve_transposed(lower, &mut step[..size]);
        let mut direction = [[0.0; 3]; 3];
        (0..size).for_each(|i| direction[i / width][i % width] = step[i] / se);
        Some((direction, se))
    }

    /// A step, after which the matrices are made semidefinite.
    fn moved(&self, from: &Entries, length: f64, direction: &Entries) -> Entries {
        let least = if self.width() == 1 { [0.0; 2] } else { self.floors };
        std::array::from_fn(|part| {
            let [a, b, c] = [0, 1, 2].map(|k| from[part][k] + length * direction[part][k]);
            let (a, c) = (a.max(least[0]), c.max(least[1]));
            [a, b.min((a * c).sqrt()).max(-(a * c).sqrt()), c]
        })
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

impl Decomposition {
    fn contrast_groups(&self) -> Vec<(f64, [f64; 3])> {
        let place = |d: f64| (d.max(0.0) + 0.03).ln();
        let (high, low) = (place(self.values[0]), place(self.values[self.values.len() - 1]));
        let mut sums = [(0.0, 0.0); GROUPS];
        for &d in &self.values {
            let group = ((place(d) - low) / (high - low) * GROUPS as f64) as usize;
            let own = &mut sums[group.min(GROUPS - 1)];
            *own = (own.0 + 1.0, own.1 + d.max(0.0) * self.unit);
        }
        let permanent = self.balanced.unwrap_or(0) as f64;
        let among = sums.map(|(count, sum)| (count, [sum / count, 1.0, permanent]));
        let within = self.members.iter().map(|own| own.len() - 1).sum::<usize>() as f64;
        among.into_iter().chain([(within, [0.0, 1.0, 0.0])]).filter(|own| own.0 > 0.0).collect()
    }

    /// The lower and upper limit of each quantity, given its margin: a critical value times its
    /// standard error. A limit is NaN where the information is singular.
    pub fn limits(
        &self,
        covariances: ArrayView3<'_, f64>,
        quantities: impl IntoIterator<Item = (Quantity, f64)>,
    ) -> Vec<[f64; 2]> {
        let (groups, parts) = (self.contrast_groups(), covariances.dim().0);
        let limits = |(quantity, margin): (Quantity, f64)| {
            let [a, b] = quantity.traits;
            let mut entries = [[0.0; 3]; 3];
            for (own, matrix) in entries.iter_mut().zip(covariances.outer_iter()) {
                *own = [matrix[[a, a]], matrix[[a, b]], matrix[[b, b]]];
            }
            let totals = weighted([self.unit, 1.0, 1.0], &entries);
            let floors = [FLOOR * totals[0], FLOOR * totals[2]];
            let path = Path { groups: &groups, parts, quantity, floors };
            [-margin, margin].map(|margin| path.end(entries, margin).unwrap_or(f64::NAN))
        };
        quantities.into_iter().map(limits).collect()
    }
}
