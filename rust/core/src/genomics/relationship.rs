//! Relationship matrices from markers (VanRaden 2008).

use ndarray::parallel::prelude::*;
use ndarray::{ArrayView2, ArrayViewMut1, ArrayViewMut2, Axis};

use super::hard_calls;
use crate::Result;
use crate::linalg::add_lower_gram;
use crate::linalg::small::add_scaled;
use crate::runtime::{Control, vectorised};

/// Above this share of missing calls, correcting for each costs more than a product of doubles.
const MOST_MISSING: f64 = 0.125;

/// A type in which allele counts come.
pub(super) trait Count: Copy + Into<f64> + Sync {}

impl<T: Copy + Into<f64> + Sync> Count for T {}

/// A block of allele counts. Code that is generic over their type would be compiled in the caller's
/// crate, whose optimisation may leave its loops scalar.
#[derive(Debug, Clone, Copy)]
pub enum Counts<'a> {
    Bytes(ArrayView2<'a, i8>),
    Singles(ArrayView2<'a, f32>),
    Doubles(ArrayView2<'a, f64>),
}

/// Which markers count, and how.
#[derive(Debug, Clone, Copy)]
pub struct Markers {
    pub ploidy: f64,
    /// Whether each marker is scaled to unit variance, as in VanRaden's second form.
    pub standardise: bool,
    pub min_frequency: f64,
    pub max_missing: f64,
}

/// What a block of markers held.
#[derive(Debug, Clone, Copy, Default)]
pub struct Added {
    /// The number of markers that were used, and their share of the divisor.
    pub used: usize,
    pub divisor: f64,
    /// Whether any count is above 1, and whether any is outside 0 to the ploidy.
    pub above_one: bool,
    pub out_of_range: bool,
}

/// Each marker's sum and number of calls, and what kinds of values there are.
struct Tally {
    sums: Vec<f64>,
    called: Vec<f64>,
    above_one: bool,
    out_of_range: bool,
    dosages: bool,
}

impl Tally {
    #[inline(always)]
    fn of(counts: ArrayView2<'_, impl Count>, ploidy: f64) -> Self {
        let (mut sums, mut called) = (vec![0.0; counts.ncols()], vec![0.0; counts.ncols()]);
        let mut kinds = 0u64;
        for row in counts.outer_iter() {
            let row = row.to_slice().expect("contiguous rows");
            for ((sum, called), &x) in sums.iter_mut().zip(&mut called).zip(row) {
                let x: f64 = x.into();
                *called += if x.is_nan() { 0.0 } else { 1.0 };
                let x = if x.is_nan() { 0.0 } else { x };
                *sum += x;
                kinds |= u64::from(x > 1.0)
                    | u64::from((x < 0.0) | (x > ploidy)) << 1
                    | u64::from((x != 0.0) & (x != 1.0) & (x != 2.0)) << 2;
            }
        }
        let [above_one, out_of_range, dosages] = [1, 2, 4].map(|bit| kinds & bit != 0);
        Self { sums, called, above_one, out_of_range, dosages }
    }

    fn join(mut self, other: Self) -> Self {
        add_scaled(&mut self.sums, 1.0, &other.sums);
        add_scaled(&mut self.called, 1.0, &other.called);
        self.above_one |= other.above_one;
        self.out_of_range |= other.out_of_range;
        self.dosages |= other.dosages;
        self
    }
}

/// Add the products of a block of allele counts, with one contiguous row a line, to `sums`. A pair
/// of lines has its sum spread over its two cells, which [`mirror`] joins. NaN is a missing call,
/// and counts as the marker's mean. `work` has the shape of `counts`.
///
/// # Errors
/// Cancellation.
pub fn add_markers(
    sums: ArrayViewMut2<'_, f64>,
    counts: Counts<'_>,
    work: ArrayViewMut2<'_, f64>,
    options: Markers,
    control: &Control,
) -> Result<Added> {
    match counts {
        Counts::Bytes(counts) => add_block(sums, counts, work, options, control),
        Counts::Singles(counts) => add_block(sums, counts, work, options, control),
        Counts::Doubles(counts) => add_block(sums, counts, work, options, control),
    }
}

fn add_block(
    sums: ArrayViewMut2<'_, f64>,
    counts: ArrayView2<'_, impl Count>,
    mut work: ArrayViewMut2<'_, f64>,
    options: Markers,
    control: &Control,
) -> Result<Added> {
    let (lines, width) = (counts.nrows() as f64, counts.ncols());
    let tally = |rows| {
        vectorised(
            #[inline(always)]
            || Tally::of(rows, options.ploidy),
        )
    };
    let tallies: Vec<_> =
        counts.axis_chunks_iter(Axis(0), 256).into_par_iter().map(tally).collect();
    let Some(tally) = tallies.into_iter().reduce(Tally::join) else { return Ok(Added::default()) };
    let Tally { sums: mut means, called, above_one, out_of_range, dosages } = tally;
    let mut added = Added { above_one, out_of_range, ..Added::default() };
    let (mut scales, mut missing) = (vec![0.0; width], 0.0);
    for ((mean, called), scale) in means.iter_mut().zip(called).zip(&mut scales) {
        *mean /= called.max(1.0);
        let frequency = *mean / options.ploidy;
        let (minor, variance) = (frequency.min(1.0 - frequency), *mean * (1.0 - frequency));
        // The margin keeps a marker at the very limit, whichever allele is counted.
        let common = minor > 0.0 && minor + 1e-12 >= options.min_frequency;
        if common && 1.0 - called / lines <= options.max_missing + 1e-12 {
            *scale = if options.standardise { variance.sqrt().recip() } else { 1.0 };
            added.divisor += if options.standardise { 1.0 } else { variance };
            added.used += 1;
            missing += lines - called;
        }
    }
    if !(options.standardise || dosages) && missing <= MOST_MISSING * counts.len() as f64 {
        let kept: Vec<bool> = scales.iter().map(|&scale| scale > 0.0).collect();
        hard_calls::add_products(sums, counts, (&means, &kept), control)?;
        return Ok(added);
    }
    let rows = work.outer_iter_mut().into_par_iter().zip(counts.outer_iter());
    rows.with_min_len(64).for_each(|(out, row)| {
        let cells = out.into_slice().zip(row.to_slice()).expect("contiguous rows");
        vectorised(
            #[inline(always)]
            || {
                let markers = means.iter().zip(&scales);
                for ((out, &x), (mean, scale)) in cells.0.iter_mut().zip(cells.1).zip(markers) {
                    let x: f64 = x.into();
                    *out = if x.is_nan() { 0.0 } else { (x - mean) * scale };
                }
            },
        );
    });
    add_lower_gram(sums, work.view(), control)?;
    Ok(added)
}

/// Give each cell below the diagonal, and its mirror image, one value made from both.
fn join_triangles(matrix: &mut ArrayViewMut2<'_, f64>, mut join: impl FnMut(f64, f64) -> f64) {
    const TILE: usize = 32;
    let n = matrix.nrows();
    for (top, left) in (0..n).step_by(TILE).flat_map(|i| (0..=i).step_by(TILE).map(move |j| (i, j)))
    {
        for i in top..n.min(top + TILE) {
            for j in left..i.min(left + TILE) {
                let joined = join(matrix[[i, j]], matrix[[j, i]]);
                (matrix[[i, j]], matrix[[j, i]]) = (joined, joined);
            }
        }
    }
}

/// Turn the sums of [`add_markers`] into relationships.
pub fn mirror(mut sums: ArrayViewMut2<'_, f64>, divisor: f64) {
    join_triangles(&mut sums, |lower, upper| (lower + upper) / divisor);
    sums.diag_mut().mapv_inplace(|sum| sum / divisor);
}

/// Fill `out` with the rows and columns `lines` of `kinship`, made symmetric. Gives the greatest
/// difference between mirror images, and the greatest size of an entry: infinite if any is NaN.
pub fn select_lines(
    kinship: ArrayView2<'_, f64>,
    lines: &[usize],
    mut out: ArrayViewMut2<'_, f64>,
) -> (f64, f64) {
    let copy = |(mut out, &line): (ArrayViewMut1<'_, f64>, &usize)| {
        let row = kinship.row(line);
        out.iter_mut().zip(lines).fold(0, |largest: u64, (out, &other)| {
            *out = row[other];
            // The bits of sizes sort as the sizes do, with NaN last.
            largest.max(out.abs().to_bits())
        })
    };
    let largest = out.outer_iter_mut().into_par_iter().zip(lines).map(copy).max().unwrap_or(0);
    let mut asymmetry = 0;
    join_triangles(&mut out, |lower, upper| {
        asymmetry = asymmetry.max((lower - upper).abs().to_bits());
        (lower + upper) / 2.0
    });
    (f64::from_bits(asymmetry), f64::from_bits(largest).min(f64::INFINITY))
}
