//! Products of calls of 0, 1 and 2, by counting bits.
//!
//! With `z = x − 1`, a product of two lines is the number of markers at which both are homozygous,
//! less twice the number at which they are opposite. Centring is a correction of rank two. A missing
//! call first counts as a heterozygote, and is then moved to its marker's mean.

use ndarray::parallel::prelude::*;
use ndarray::{ArrayView2, ArrayViewMut2, Axis};

use super::relationship::Count;
use crate::Result;
use crate::linalg::aligned::Aligned;
use crate::linalg::dot;
use crate::runtime::{Control, vectorised};

/// Lines that are compared with one line at once. With few, the compiler unrolls this loop and
/// vectorises the strided one over the markers instead.
const LANES: usize = 128;
/// Rows of the result that a thread takes at once.
const ROWS: usize = 32;

/// For 64 markers, which are homozygous, and which are so for the counted allele.
type Word = [u64; 2];

struct Line {
    words: Vec<Word>,
    missing: Vec<u32>,
    /// What centring takes from each of the line's products.
    shift: f64,
}

impl Line {
    /// `centres` are the means of `z`, and zero outside the `used` markers.
    #[inline(always)]
    fn new(counts: &[impl Count], used: &[u64], centres: &[f64]) -> Self {
        let (mut words, mut missing, mut shift) = (Vec::with_capacity(used.len()), Vec::new(), 0.0);
        let mut z = [0.0; 64];
        for ((counts, &used), own) in counts.chunks(64).zip(used).zip(centres.chunks(64)) {
            let [mut homozygous, mut counted, mut lacking] = [0u64; 3];
            for (k, (z, &x)) in z.iter_mut().zip(counts).enumerate() {
                let x: f64 = x.into();
                *z = if x.is_nan() { 0.0 } else { x - 1.0 };
                homozygous |= u64::from(*z != 0.0) << k;
                counted |= u64::from(*z > 0.0) << k;
                lacking |= u64::from(x.is_nan()) << k;
            }
            shift += dot(&z, own);
            lacking &= used;
            while lacking != 0 {
                let k = lacking.trailing_zeros();
                missing.push(64 * words.len() as u32 + k);
                shift += own[k as usize].powi(2);
                lacking &= lacking - 1;
            }
            words.push([homozygous & used, counted]);
        }
        Self { words, missing, shift }
    }
}

#[inline(always)]
fn products(own: &[Word], others: &[[[u64; LANES]; 2]], sums: &mut [i64; LANES]) {
    *sums = [0; LANES];
    for ([homozygous, counted], others) in own.iter().zip(others) {
        for lane in 0..LANES {
            let shared = homozygous & others[0][lane];
            let opposite = shared & (counted ^ others[1][lane]);
            sums[lane] += i64::from(shared.count_ones()) - 2 * i64::from(opposite.count_ones());
        }
    }
}

/// Add the products of the `used` markers' centred counts to `sums`, as
/// [`add_markers`](super::add_markers) does. Each count must be 0, 1, 2 or NaN.
pub(super) fn add_products(
    mut sums: ArrayViewMut2<'_, f64>,
    counts: ArrayView2<'_, impl Count>,
    (means, used): (&[f64], &[bool]),
    control: &Control,
) -> Result<()> {
    let as_bits = |own: &[bool]| own.iter().rev().fold(0, |bits, &x| bits << 1 | u64::from(x));
    let mask: Vec<u64> = used.chunks(64).map(as_bits).collect();
    let centres: Vec<f64> =
        means.iter().zip(used).map(|(mean, &used)| if used { mean - 1.0 } else { 0.0 }).collect();
    let line = |row: usize| {
        let counts = counts.row(row).to_slice().expect("contiguous rows");
        vectorised(
            #[inline(always)]
            || Line::new(counts, &mask, &centres),
        )
    };
    let lines: Vec<Line> = (0..counts.nrows()).into_par_iter().map(line).collect();
    add_as_called(sums.view_mut(), &lines, dot(&centres, &centres), control)?;
    if lines.iter().all(|line| line.missing.is_empty()) {
        return Ok(());
    }
    move_missing_calls(sums, counts, &lines, &centres, control)
}

/// The lower triangle, as if each missing call were a heterozygote. `constant` is added to each.
fn add_as_called(
    mut sums: ArrayViewMut2<'_, f64>,
    lines: &[Line],
    constant: f64,
    control: &Control,
) -> Result<()> {
    let words = lines[0].words.len();
    let shifts: Vec<f64> = lines.iter().map(|line| line.shift - constant / 2.0).collect();
    let mut groups = vec![[[0; LANES]; 2]; lines.len().div_ceil(LANES) * words];
    for (row, line) in lines.iter().enumerate() {
        for (group, word) in groups[row / LANES * words..].iter_mut().zip(&line.words) {
            [group[0][row % LANES], group[1][row % LANES]] = *word;
        }
    }
    let blocks = sums.axis_chunks_iter_mut(Axis(0), ROWS).into_par_iter().enumerate();
    blocks.with_max_len(1).try_for_each(|(block, mut sums)| {
        vectorised(
            #[inline(always)]
            || {
                let mut found = [0; LANES];
                let others = groups.chunks_exact(words).zip(shifts.chunks(LANES));
                // One group of lines stays in the cache for all the block's rows.
                for (start, (others, theirs)) in (0..).step_by(LANES).zip(others) {
                    for (row, out) in (block * ROWS..).zip(sums.outer_iter_mut()) {
                        let out = &mut out.into_slice().expect("contiguous rows")[..=row];
                        if start > row {
                            continue;
                        }
                        products(&lines[row].words, others, &mut found);
                        for ((out, product), theirs) in
                            out[start..].iter_mut().zip(&found).zip(theirs)
                        {
                            *out += *product as f64 - (shifts[row] + theirs);
                        }
                    }
                }
            },
        );
        control.check()
    })
}

/// Moving a call by `c` adds `c z` to its product with each line, and `c²` if both calls move. A
/// line's missing calls go to its column, so that each cell of a pair gets half of that `c²`.
fn move_missing_calls(
    mut sums: ArrayViewMut2<'_, f64>,
    counts: ArrayView2<'_, impl Count>,
    lines: &[Line],
    centres: &[f64],
    control: &Control,
) -> Result<()> {
    let blocks = sums.axis_chunks_iter_mut(Axis(0), ROWS).into_par_iter().enumerate();
    let storage = || Aligned::zeros(centres.len() * ROWS);
    blocks.try_for_each_init(storage, |storage, (block, mut sums)| {
        let gains = storage.as_chunks_mut::<ROWS>().0;
        for lane in 0..sums.nrows() {
            let row = counts.row(block * ROWS + lane).to_slice().expect("contiguous rows");
            for ((gains, &x), c) in gains.iter_mut().zip(row).zip(centres) {
                gains[lane] = c * (x.into() - 1.0);
            }
            for &marker in &lines[block * ROWS + lane].missing {
                gains[marker as usize][lane] = centres[marker as usize].powi(2) / 2.0;
            }
        }
        vectorised(
            #[inline(always)]
            || {
                for (column, line) in lines.iter().enumerate() {
                    if line.missing.is_empty() {
                        continue;
                    }
                    let mut totals = [0.0; ROWS];
                    for &marker in &line.missing {
                        let gains = &gains[marker as usize];
                        for lane in 0..ROWS {
                            totals[lane] += gains[lane];
                        }
                    }
                    // A copy, so that the sums above can stay in registers.
                    let mut totals = std::hint::black_box(totals);
                    if column / ROWS == block {
                        totals[column % ROWS] *= 2.0;
                    }
                    sums.column_mut(column).iter_mut().zip(&totals).for_each(|(x, t)| *x += t);
                }
            },
        );
        control.check()
    })
}
