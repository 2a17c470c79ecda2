//! The correlation of two points, as a function of how far apart they are.

use crate::family::elementary::exp;
use crate::runtime::vectorised;

/// A correlation below e to this power is zero, since products of such would be subnormal.
const VANISHING: f64 = -70.0;

/// Matérn's ν.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Smoothness {
    Half,
    ThreeHalves,
    FiveHalves,
    Infinite,
}

/// How the correlation `ρ^gap` along one axis depends on its parameter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Axis {
    /// Gaps are whole numbers, and the parameter is `atanh ρ`.
    Whole,
    /// The parameter is the log of the range `ℓ`, with `ρ = e^(−1/ℓ)`.
    Continuous,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Kernel {
    /// Of `√(2ν) d/ℓ`, for the Euclidean distance `d`. The parameter is `log ℓ`.
    Matern(Smoothness),
    /// A product of first-order autoregressions, one along each axis.
    Autoregressive(Vec<Axis>),
}

/// The correlations of some pairs of points, and their derivatives in each parameter. Until
/// [`Kernel::correlate`], `slopes` holds the gaps instead.
#[derive(Debug, Clone, Default)]
pub(super) struct Pairs {
    pub values: Vec<f64>,
    pub slopes: Vec<Vec<f64>>,
}

impl Pairs {
    pub fn clear(&mut self) {
        self.slopes.iter_mut().for_each(Vec::clear);
    }
}

#[inline(always)]
fn decay(exponent: f64) -> f64 {
    if exponent < VANISHING { 0.0 } else { exp(exponent) }
}

impl Kernel {
    pub fn parameters(&self) -> usize {
        match self {
            Self::Matern(_) => 1,
            Self::Autoregressive(axes) => axes.len(),
        }
    }

    /// Add the pairs of `point` with each of `others`, whose coordinates follow one another.
    #[inline(always)]
    pub(super) fn measure(&self, point: &[f64], others: &[f64], pairs: &mut Pairs) {
        if pairs.slopes.is_empty() {
            pairs.slopes.resize(self.parameters(), vec![]);
        }
        match (self, point) {
            (Self::Matern(_), &[x, y]) => {
                let square = |&[a, b]: &[f64; 2]| (x - a).powi(2) + (y - b).powi(2);
                pairs.slopes[0].extend(others.as_chunks().0.iter().map(square));
            }
            (Self::Matern(_), _) => {
                let square = |other: &[f64]| {
                    point.iter().zip(other).map(|(a, b)| (a - b).powi(2)).sum::<f64>()
                };
                pairs.slopes[0].extend(others.chunks_exact(point.len()).map(square));
            }
            (Self::Autoregressive(_), _) => {
                for (axis, (gaps, own)) in pairs.slopes.iter_mut().zip(point).enumerate() {
                    gaps.extend(others.chunks_exact(point.len()).map(|x| (own - x[axis]).abs()));
                }
            }
        }
    }

    /// Turn the gaps into correlations times `share`, and their derivatives.
    pub(super) fn correlate(&self, parameters: &[f64], share: f64, pairs: &mut Pairs) {
        let Pairs { values, slopes } = pairs;
        values.clear();
        values.resize(slopes[0].len(), share);
        match self {
            &Self::Matern(smoothness) => matern(smoothness, parameters[0], values, &mut slopes[0]),
            Self::Autoregressive(axes) => autoregressive(axes, parameters, values, slopes),
        }
    }
}

fn matern(smoothness: Smoothness, log_range: f64, values: &mut [f64], squares: &mut [f64]) {
    macro_rules! each {
        ($twice:expr, |$a:ident| $exponent:expr, $factor:expr, $slope:expr) => {{
            let scale = $twice * (-2.0 * log_range).exp();
            vectorised(
                #[inline(always)]
                || {
                    for (value, square) in values.iter_mut().zip(squares) {
                        let $a = (scale * *square).sqrt();
                        let common = *value * decay($exponent);
                        (*value, *square) = (common * $factor, common * $slope);
                    }
                },
            )
        }};
    }
    match smoothness {
        Smoothness::Half => each!(1.0, |a| -a, 1.0, a),
        Smoothness::ThreeHalves => each!(3.0, |a| -a, 1.0 + a, a * a),
        Smoothness::FiveHalves => {
            each!(5.0, |a| -a, 1.0 + a + a * a / 3.0, a * a * (1.0 + a) / 3.0);
        }
        Smoothness::Infinite => each!(1.0, |a| -0.5 * a * a, 1.0, a * a),
    }
}

fn autoregressive(axes: &[Axis], parameters: &[f64], values: &mut [f64], gaps: &mut [Vec<f64>]) {
    // For each axis: log |ρ|, its derivative, and whether ρ is negative.
    let rate = |(axis, &parameter): (&Axis, &f64)| match axis {
        Axis::Whole => {
            let rho = parameter.tanh().abs().max(1e-12).copysign(parameter);
            (rho.abs().ln(), (1.0 - rho * rho) / rho, rho < 0.0)
        }
        Axis::Continuous => (-(-parameter).exp(), (-parameter).exp(), false),
    };
    let rates: Vec<_> = axes.iter().zip(parameters).map(rate).collect();
    vectorised(
        #[inline(always)]
        || {
            for (gaps, &(rate, _, alternates)) in gaps.iter().zip(&rates) {
                for (value, gap) in values.iter_mut().zip(gaps) {
                    let is_odd = alternates & ((gap * 0.5).floor() * 2.0 != *gap);
                    *value *= decay(rate * gap) * if is_odd { -1.0 } else { 1.0 };
                }
            }
            for (gaps, &(_, slope, _)) in gaps.iter_mut().zip(&rates) {
                gaps.iter_mut().zip(&*values).for_each(|(gap, value)| *gap = value * *gap * slope);
            }
        },
    );
}
