//! Felsenstein's contrasts of rearranged data, for statistics that need only their cross-products.
//!
//! The tree is compiled once into a list of merges. A clade's mean lives in a slot only until it is
//! merged, so a pass touches the data and little else.

use ndarray::{Array2, ArrayView2, s};
use pulp::{Arch, Simd, WithSimd};

use super::Covariance;
use super::sweep::Place;
use crate::{Error, Result};

/// Doubles in the widest vector, and in a cache line.
const LINE: usize = 8;
/// Beyond this many values the data outgrow the cache, and rows are fetched some steps ahead.
const CACHED: usize = 1 << 19;
const STEPS_AHEAD: usize = 12;

#[inline(always)]
fn prefetch(values: &[f64]) {
    #[cfg(target_arch = "x86_64")]
    for line in values.chunks(LINE) {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: every x86-64 processor has SSE, and a prefetch reads nothing.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(line.as_ptr().cast()) };
    }
    let _ = values;
}

#[derive(Debug, Clone, Copy)]
enum Step {
    /// Start a mean with the tip in this row.
    Start { slot: usize, row: usize },
    /// Take a tip, or the mean in another slot, into a mean.
    Merge { slot: usize, other: Place, share: f64, scale: f64 },
}

/// Data on a tree, ready to be contrasted in any arrangement.
#[derive(Debug, Clone)]
pub struct Contrasts {
    steps: Vec<Step>,
    slots: usize,
    root_slot: usize,
    rows: usize,
    columns: usize,
    /// Rows padded with zeros to whole cache lines, from `start` on.
    padded: Vec<f64>,
    start: usize,
}

impl Contrasts {
    /// # Errors
    /// The covariance is singular or has scales, or the number of rows is wrong.
    pub fn new(covariance: &Covariance, values: ArrayView2<'_, f64>) -> Result<Self> {
        covariance.check_inverse(values)?;
        if covariance.scales.iter().any(|&scale| scale != 1.0) || values.ncols() == 0 {
            return Err(Error::Input("contrasts need variables, on a tree without scales".into()));
        }
        let (mut steps, mut slots, mut free) = (Vec::new(), 0, Vec::new());
        // The mean of the children seen so far, and its variance.
        let mut means: Vec<Option<(Place, f64)>> = vec![None; covariance.tree.nodes()];
        for (node, parent) in covariance.tree.branches().rev() {
            let place = means[node].map_or(covariance.route.steps[node].0, |(place, _)| place);
            let mut other = (place, covariance.clades[node].variance);
            let Some(mut first) = means[parent].replace(other) else { continue };
            if matches!(first.0, Place::Tip(_)) {
                std::mem::swap(&mut first, &mut other);
            }
            let slot = match first.0 {
                Place::Ancestor(slot) => slot,
                Place::Tip(row) => {
                    let slot = free.pop().unwrap_or(slots);
                    slots = slots.max(slot + 1);
                    steps.push(Step::Start { slot, row });
                    slot
                }
            };
            if let Place::Ancestor(spent) = other.0 {
                free.push(spent);
            }
            let total = first.1 + other.1;
            let (share, scale) = (first.1 / total, total.sqrt().recip());
            steps.push(Step::Merge { slot, other: other.0, share, scale });
            means[parent] = Some((Place::Ancestor(slot), share * other.1));
        }
        let Some((Place::Ancestor(root_slot), _)) = means[0] else {
            return Err(Error::Input("contrasts need at least 2 tips".into()));
        };
        let (rows, columns) = values.dim();
        let width = columns.next_multiple_of(LINE);
        let mut padded = vec![0.0; rows * width + LINE];
        let start = padded.as_ptr().align_offset(LINE * size_of::<f64>()).min(LINE);
        for (line, row) in padded[start..].chunks_mut(width).zip(values.rows()) {
            line.iter_mut().zip(row).for_each(|(to, from)| *to = *from);
        }
        Ok(Self { steps, slots, root_slot, rows, columns, padded, start })
    }

    fn width(&self) -> usize {
        self.columns.next_multiple_of(LINE)
    }

    /// With row `rows[i]` of the data in the place of row `i`: the GLS mean, and the sum of all
    /// squared contrasts, which is `tr(RᵀC⁻¹R)` for the residuals `R` from that mean.
    pub fn squares(&self, rows: &[u32]) -> (Vec<f64>, f64) {
        Arch::new().dispatch(Pass::<false> { contrasts: self, rows, kept: &mut [] })
    }

    /// Room for [`Contrasts::fill`].
    pub fn workspace(&self) -> Array2<f64> {
        Array2::zeros((self.rows - 1, self.width()))
    }

    /// As [`Contrasts::squares`], but with the standardised contrasts themselves, one a row.
    pub fn fill<'a>(
        &self,
        rows: &[u32],
        workspace: &'a mut Array2<f64>,
    ) -> (Vec<f64>, ArrayView2<'a, f64>) {
        let kept = workspace.as_slice_mut().unwrap_or_default();
        let (mean, _) = Arch::new().dispatch(Pass::<true> { contrasts: self, rows, kept });
        (mean, workspace.slice(s![.., ..self.columns]))
    }
}

struct Pass<'a, const KEEP: bool> {
    contrasts: &'a Contrasts,
    rows: &'a [u32],
    kept: &'a mut [f64],
}

impl<const KEEP: bool> WithSimd for Pass<'_, KEEP> {
    type Output = (Vec<f64>, f64);

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        let Self { contrasts, rows, kept } = self;
        let (data, kept) = (&contrasts.padded[contrasts.start..], S::as_mut_simd_f64s(kept).0);
        let (plain, data) = (data, S::as_simd_f64s(data).0);
        let ahead = if plain.len() > CACHED { STEPS_AHEAD } else { contrasts.steps.len() };
        let width = contrasts.width() * size_of::<f64>() / size_of::<S::f64s>();
        let span = |i: usize| i * width..(i + 1) * width;
        let zero = simd.splat_f64s(0.0);
        let (mut slots, mut total, mut done) = (vec![zero; contrasts.slots * width], zero, 0);
        for (number, step) in contrasts.steps.iter().enumerate() {
            if let Some(Step::Start { row, .. } | Step::Merge { other: Place::Tip(row), .. }) =
                contrasts.steps.get(number + ahead)
            {
                prefetch(&plain[rows[*row] as usize * contrasts.width()..][..contrasts.width()]);
            }
            match *step {
                Step::Start { slot, row } => {
                    slots[span(slot)].copy_from_slice(&data[span(rows[row] as usize)]);
                }
                Step::Merge { slot, other, share, scale } => {
                    let (before, rest) = slots.split_at_mut(slot * width);
                    let (mean, after) = rest.split_at_mut(width);
                    let other = match other {
                        Place::Tip(row) => &data[span(rows[row] as usize)],
                        Place::Ancestor(i) if i < slot => &before[span(i)],
                        Place::Ancestor(i) => &after[span(i - slot - 1)],
                    };
                    let (share, scale) = (simd.splat_f64s(share), simd.splat_f64s(scale));
                    let mut squares = zero;
                    for (mean, &other) in mean.iter_mut().zip(other) {
                        let difference = simd.sub_f64s(other, *mean);
                        *mean = simd.mul_add_e_f64s(share, difference, *mean);
                        squares = simd.mul_add_e_f64s(difference, difference, squares);
                        if KEEP {
                            kept[done] = simd.mul_f64s(scale, difference);
                            done += 1;
                        }
                    }
                    total = simd.mul_add_e_f64s(simd.mul_f64s(scale, scale), squares, total);
                }
            }
        }
        let mut mean = vec![0.0; contrasts.width()];
        S::as_mut_simd_f64s(&mut mean).0.copy_from_slice(&slots[span(contrasts.root_slot)]);
        mean.truncate(contrasts.columns);
        (mean, simd.reduce_sum_f64s(total))
    }
}
