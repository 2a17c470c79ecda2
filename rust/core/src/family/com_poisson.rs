//! The Conway-Maxwell-Poisson distribution, P(y) ∝ λʸ / y!^ν, with λ chosen to give a set mean.

use super::real::Real;
use super::series::Grid;
use super::special::ln_factorial;

pub(super) struct ComPoisson<T> {
    ln_rate: T,
    nu: T,
    ln_total: T,
    pub variance: f64,
    pub grid: Grid,
}

/// The sum of the terms over the largest, and the first two moments about `centre`.
fn moments<T: Real>(grid: Grid, ln_rate: T, nu: T, centre: f64) -> (T, T, T) {
    let mut sums = [T::constant(0.0); 3];
    for y in grid.points() {
        let (term, gap) = ((ln_rate * y - nu * ln_factorial(y) + -grid.top).exp(), y - centre);
        sums = [sums[0] + term, sums[1] + term * gap, sums[2] + term * (gap * gap)];
    }
    let share = sums[0].recip();
    let shift = sums[1] * share;
    (sums[0], shift, sums[2] * share - shift * shift)
}

/// ln λ, by Newton's method within a bracket, and the grid there.
fn solve_rate(mean: f64, nu: f64) -> Option<(f64, Grid)> {
    // The geometric distribution's rate, at ν = 0, is a lower bound.
    let (mut low, mut high) = (mean.ln() - mean.ln_1p(), f64::INFINITY);
    let mode = mean + (nu - 1.0) / (2.0 * nu);
    let mut ln_rate =
        if mode > 1.0 && mean > 1.0 { nu * mode.ln() } else { low + nu.min(1.0) * mean.ln_1p() };
    for _ in 0..100 {
        let peak = (ln_rate / nu).exp();
        let grid =
            Grid::find(0.0, peak, (peak / nu).sqrt(), |y| y * ln_rate - nu * ln_factorial(y))?;
        let (_, shift, variance) = moments(grid, ln_rate, nu, mean);
        let step = -(shift / mean).ln_1p() * (mean + shift) / variance;
        if step.abs() * variance.sqrt().max(1.0) < 1e-8 {
            return Some((ln_rate + step, grid));
        }
        *(if shift < 0.0 { &mut low } else { &mut high }) = ln_rate;
        let next = ln_rate + step.min(nu.max(-ln_rate));
        ln_rate =
            if low < next && next < high { next } else { (low + high.min(low + 2.0 * nu)) / 2.0 };
    }
    None
}

impl<T: Real> ComPoisson<T> {
    pub fn new(mean: T, nu: T) -> Option<Self> {
        let centre = mean.value();
        let (solved, grid) = solve_rate(centre, nu.value())?;
        let mut ln_rate = T::constant(solved);
        // Each of Newton's steps doubles the number of derivatives that are right.
        for _ in 0..(T::ORDER + 1).next_power_of_two().ilog2() {
            let (_, shift, variance) = moments(grid, ln_rate, nu, centre);
            ln_rate = ln_rate - (shift - mean + centre) * variance.recip();
        }
        let (total, _, variance) = moments(grid, ln_rate, nu, centre);
        let ln_total = total.ln() + (grid.top + grid.stride.ln());
        Some(Self { ln_rate, nu, ln_total, variance: variance.value(), grid })
    }

    pub fn log_density(&self, y: f64) -> T {
        self.ln_rate * y - self.nu * ln_factorial(y) - self.ln_total
    }
}
