//! Series with first-order autoregression and a nugget, whitened by a scalar Kalman filter.

use super::kernel::Pairs;
use super::{Process, Product, Root};

/// The gap before the first point of a series, across which nothing is correlated.
const BREAK: f64 = 1e200;

pub(super) struct Series {
    /// The correlation of each point's process with the one before, and its derivative.
    lags: Pairs,
    /// The derivative of `R` in each parameter, as multiples of `K − I` and of `∂K`.
    mixtures: [[f64; 2]; 2],
    /// One over each innovation's SD, and the share of it that the filter takes up.
    scales: Vec<f64>,
    gains: Vec<f64>,
    log_det: f64,
    traces: Vec<f64>,
}

/// The gap before each time. `ends` has the end of each series.
pub(super) fn gaps(times: &[f64], ends: impl Iterator<Item = usize>) -> Vec<f64> {
    let mut gaps = vec![BREAK];
    gaps.extend(times.windows(2).map(|pair| pair[1] - pair[0]));
    ends.filter(|&end| end < times.len()).for_each(|end| gaps[end] = BREAK);
    gaps
}

impl Series {
    pub fn new(process: Process<'_>, gaps: &[f64]) -> Option<Self> {
        let mut lags = Pairs { values: vec![], slopes: vec![gaps.to_vec()] };
        process.kernel.correlate(process.parameters, 1.0, &mut lags);
        let nugget = process.nugget.unwrap_or(0.0);
        let (mut scales, mut gains) = (vec![0.0; gaps.len()], vec![0.0; gaps.len()]);
        let (mut log_det, mut product, mut traces) = (0.0, 1.0f64, [0.0; 2]);
        // How far the filter has lowered the process's variance, and the derivatives of that.
        let (mut known, mut slopes) = (0.0, [0.0; 2]);
        let steps = lags.values.iter().zip(&lags.slopes[0]);
        for ((scale, gain), (lag, slope)) in scales.iter_mut().zip(&mut gains).zip(steps) {
            let variance = 1.0 - lag * lag * known;
            if variance.is_nan() || variance <= 1e-14 {
                return None;
            }
            let changes = [-lag * (lag * slopes[0] + 2.0 * slope * known), -lag * lag * slopes[1]];
            let inverse = variance.recip();
            let ratio = nugget * inverse;
            (*scale, *gain) = (inverse.sqrt(), 1.0 - ratio);
            known = 1.0 - nugget * (2.0 - ratio);
            slopes = [-ratio * ratio * changes[0], -2.0 * *gain - ratio * ratio * changes[1]];
            traces = [traces[0] + changes[0] * inverse, traces[1] + changes[1] * inverse];
            product *= variance;
            if product < 1e-200 {
                log_det += std::mem::replace(&mut product, 1.0).ln();
            }
        }
        traces[1] *= process.nugget_slope();
        let mixtures = [[0.0, process.share()], [-process.nugget_slope(), 0.0]];
        let (log_det, traces) = (log_det + product.ln(), traces[..process.count()].to_vec());
        Some(Self { lags, mixtures, scales, gains, log_det, traces })
    }
}

/// Runs `$body` on a state of zeros, which stays in registers if it is narrow.
macro_rules! with_state {
    ($width:expr, |$state:ident| $body:expr) => {
        with_state!($width, $state, $body, [1, 2, 3, 4])
    };
    ($width:expr, $state:ident, $body:expr, [$($narrow:literal),*]) => {
        match $width {
            $($narrow => {
                let $state = &mut [[0.0f64; 2]; $narrow][..];
                $body
            })*
            wide => {
                let $state = &mut vec![[0.0f64; 2]; wide][..];
                $body
            }
        }
    };
}

impl Root for Series {
    fn log_det(&self) -> f64 {
        self.log_det
    }

    fn traces(&self) -> &[f64] {
        &self.traces
    }

    fn apply(&self, product: Product, x: &mut [f64], width: usize) {
        let steps = self.lags.values.iter().zip(&self.scales).zip(&self.gains);
        with_state!(width, |state| {
            let rows = x.chunks_exact_mut(state.len()).zip(steps);
            macro_rules! sweep {
                ($rows:expr, |$x:ident, $mean:ident, $lag:ident, $scale:ident, $gain:ident| $step:expr) => {
                    for (row, (($lag, $scale), $gain)) in $rows {
                        row.iter_mut().zip(&mut *state).for_each(|($x, [$mean, _])| $step);
                    }
                };
            }
            match product {
                Product::Whiten => sweep!(rows, |x, mean, lag, scale, gain| {
                    let innovation = *x - lag * *mean;
                    (*x, *mean) = (innovation * scale, (1.0 - gain) * lag * *mean + gain * *x);
                }),
                Product::WhitenTransposed => sweep!(rows.rev(), |x, later, lag, scale, gain| {
                    let own = scale * *x;
                    (*x, *later) = (own + gain * *later, (1.0 - gain) * lag * *later - lag * own);
                }),
                Product::Colour => sweep!(rows, |x, mean, lag, scale, gain| {
                    let innovation = *x / scale;
                    (*x, *mean) = (lag * *mean + innovation, lag * *mean + gain * innovation);
                }),
                Product::ColourTransposed => sweep!(rows.rev(), |x, later, lag, scale, gain| {
                    (*x, *later) = ((*x + gain * *later) / scale, lag * (*later + *x));
                }),
            }
        });
    }

    /// The sum over the earlier points obeys a recursion, and so does that over the later ones.
    fn change(&self, parameter: usize, x: &[f64], width: usize, out: &mut [f64]) {
        let [of_sum, of_slope] = self.mixtures[parameter];
        let steps = self.lags.values.iter().zip(&self.lags.slopes[0]);
        with_state!(width, |state| {
            let (width, sums) = (state.len(), state);
            let rows = out.chunks_exact_mut(width).zip(x.chunks_exact(width));
            for ((out, x), (lag, slope)) in rows.zip(steps.clone()) {
                for ((out, x), [sum, change]) in out.iter_mut().zip(x).zip(&mut *sums) {
                    *change = lag * *change + slope * *sum;
                    *out = of_sum * lag * *sum + of_slope * *change;
                    *sum = lag * *sum + x;
                }
            }
            sums.fill([0.0; 2]);
            let rows = out.chunks_exact_mut(width).zip(x.chunks_exact(width));
            for ((out, x), (lag, slope)) in rows.zip(steps).rev() {
                for ((out, x), [sum, change]) in out.iter_mut().zip(x).zip(&mut *sums) {
                    *out += of_sum * *sum + of_slope * *change;
                    (*sum, *change) = (lag * (*sum + x), lag * *change + slope * (*sum + x));
                }
            }
        });
    }

    fn precision(&self, _: Option<usize>) -> Option<Vec<(u32, u32, f64)>> {
        None
    }
}
