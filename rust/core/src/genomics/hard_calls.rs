//! Products of complete calls of 0, 1 and 2, by counting bits.
//!
//! With `z = x − 1`, a product of two lines is the number of markers at which both are homozygous,
//! less twice the number at which they are opposite. Centring is a correction of rank two.

use ndarray::parallel::prelude::*;
use ndarray::{ArrayView2, ArrayViewMut2, Axis};

use crate::Result;
use crate::posterior::small::dot;
use crate::runtime::Control;
use crate::runtime::vectorised;

/// Lines that are compared with one line at once. With few, the compiler unrolls this loop and
/// vectorises the strided one over the markers instead.
const LANES: usize = 128;
/// Rows of the result that a thread takes at once.
const ROWS: usize = 32;

/// For 64 markers, which are homozygous, and which are so for the counted allele.
type Word = [u64; 2];

/// A line's calls at the `used` markers, unless one of its values is no call.
#[inline(always)]
fn pack(counts: &[f64], used: &[u64]) -> Option<Vec<Word>> {
    let word = |(counts, used): (&[f64], &u64)| {
        let [none, one, both] = [0.0, 1.0, 2.0].map(|call| {
            counts.iter().enumerate().fold(0u64, |bits, (k, &x)| bits | u64::from(x == call) << k)
        });
        (!(none | one | both) & used == 0).then_some([(none | both) & used, both])
    };
    counts.chunks(64).zip(used).map(word).collect()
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

/// Add the products of the `used` markers' centred counts to the lower triangle of `sums`. If they
/// are not all hard calls, nothing is done and the answer is false. Rows must be contiguous.
pub(super) fn add_products(
    mut sums: ArrayViewMut2<'_, f64>,
    counts: ArrayView2<'_, f64>,
    (means, used): (&[f64], &[bool]),
    control: &Control,
) -> Result<bool> {
    let as_bits = |own: &[bool]| own.iter().rev().fold(0, |bits, &x| bits << 1 | u64::from(x));
    let mask: Vec<u64> = used.chunks(64).map(as_bits).collect();
    let centres: Vec<f64> =
        means.iter().zip(used).map(|(mean, &used)| if used { mean - 1.0 } else { 0.0 }).collect();
    let constant = centres.iter().sum::<f64>() + dot(&centres, &centres) / 2.0;
    let line = |row: usize| {
        let counts = counts.row(row).to_slice()?;
        let words = vectorised(
            #[inline(always)]
            || pack(counts, &mask),
        )?;
        // A marker that is not used can have missing calls.
        let terms = counts.iter().zip(&centres).filter(|(_, centre)| **centre != 0.0);
        Some((words, terms.map(|(x, centre)| x * centre).sum::<f64>() - constant))
    };
    let Some(lines) = (0..counts.nrows()).into_par_iter().map(line).collect::<Option<Vec<_>>>()
    else {
        return Ok(false);
    };
    let shifts: Vec<f64> = lines.iter().map(|line| line.1).collect();
    let mut groups = vec![[[0; LANES]; 2]; lines.len().div_ceil(LANES) * mask.len()];
    for (row, (words, _)) in lines.iter().enumerate() {
        for (group, word) in groups[row / LANES * mask.len()..].iter_mut().zip(words) {
            [group[0][row % LANES], group[1][row % LANES]] = *word;
        }
    }
    let blocks = sums.axis_chunks_iter_mut(Axis(0), ROWS).into_par_iter().enumerate();
    blocks.with_max_len(1).try_for_each(|(block, mut sums)| {
        vectorised(
            #[inline(always)]
            || {
                let mut found = [0; LANES];
                for (row, out) in (block * ROWS..).zip(sums.outer_iter_mut()) {
                    let out = out.into_slice().expect("contiguous rows")[..=row].chunks_mut(LANES);
                    let others = groups.chunks_exact(mask.len()).zip(shifts.chunks(LANES));
                    for (out, (others, theirs)) in out.zip(others) {
                        products(&lines[row].0, others, &mut found);
                        for ((out, product), theirs) in out.iter_mut().zip(found).zip(theirs) {
                            *out += product as f64 - (shifts[row] + theirs);
                        }
                    }
                }
            },
        );
        control.check()
    })?;
    Ok(true)
}
