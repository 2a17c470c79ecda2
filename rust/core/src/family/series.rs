//! Sums over the whole numbers of terms with one peak.

/// Terms this far below the largest, in logs, are lost to rounding.
const NEGLIGIBLE: f64 = 38.0;
const MAX_TERMS: f64 = 200_000.0;

/// The terms that matter, as an evenly spaced grid.
#[derive(Debug, Clone, Copy)]
pub(super) struct Grid {
    first: f64,
    count: usize,
    /// How many terms each point stands for.
    pub stride: f64,
    /// The largest log term.
    pub top: f64,
}

impl Grid {
    /// For terms from `least` up, whose peak is near `peak` and has standard deviation `spread`.
    ///
    /// A wide peak is sampled at intervals: the trapezium rule's error on it is far below rounding.
    /// There is no grid if a term is not finite, or too many matter.
    pub fn find(least: f64, peak: f64, spread: f64, ln_term: impl Fn(f64) -> f64) -> Option<Self> {
        let peak = peak.round().max(least);
        let clear_of_the_edge = peak - least > 12.0 * spread;
        let stride = if clear_of_the_edge { (spread / 2.0).floor().max(1.0) } else { 1.0 };
        let mut top = ln_term(peak);
        let mut ends = [peak; 2];
        for (end, step) in ends.iter_mut().zip([-stride, stride]) {
            while *end + step >= least {
                let term = ln_term(*end + step);
                if !term.is_finite() || (*end - peak) / step > MAX_TERMS || *end + step == *end {
                    return None;
                }
                *end += step;
                top = top.max(term);
                if term < top - NEGLIGIBLE {
                    break;
                }
            }
        }
        let count = ((ends[1] - ends[0]) / stride) as usize + 1;
        top.is_finite().then_some(Self { first: ends[0], count, stride, top })
    }

    pub fn points(self) -> impl Iterator<Item = f64> + Clone {
        (0..self.count).map(move |k| self.first + k as f64 * self.stride)
    }

    /// Every whole number that the grid spans.
    pub fn whole_numbers(self) -> impl Iterator<Item = f64> + Clone {
        Self { count: (self.count - 1) * self.stride as usize + 1, stride: 1.0, ..self }.points()
    }
}
