//! Ranks of whole curves, by extreme rank length (Myllymäki et al. 2017).

use ndarray::{Array1, ArrayView2};

use crate::Result;
use crate::runtime::Control;

/// For each row, the share of rows that are at least as extreme. A row's ranks from the nearer end
/// of each column are sorted, and rows are compared by their least, then their next, and so on.
///
/// # Errors
/// Cancellation.
pub fn curve_p_values(curves: ArrayView2<'_, f64>, control: &Control) -> Result<Array1<f64>> {
    let (count, width) = curves.dim();
    let (mut ranks, mut sorted) = (vec![0u32; count * width], Vec::new());
    for (j, column) in curves.columns().into_iter().enumerate() {
        control.check()?;
        sorted.clear();
        sorted.extend(column.iter().copied().zip(0usize..));
        sorted.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let mut below = 0;
        for ties in sorted.chunk_by(|a, b| b.0 - a.0 <= 1e-10 * b.0.abs()) {
            let rank = (below + ties.len()).min(count - below) as u32;
            ties.iter().for_each(|&(_, i)| ranks[i * width + j] = rank);
            below += ties.len();
        }
    }
    for row in ranks.chunks_mut(width) {
        control.check()?;
        row.sort_unstable();
    }
    let mut order: Vec<(&[u32], usize)> = ranks.chunks(width).zip(0..).collect();
    order.sort_unstable();
    let (mut shares, mut reached) = (Array1::zeros(count), 0);
    for ties in order.chunk_by(|a, b| a.0 == b.0) {
        reached += ties.len();
        ties.iter().for_each(|&(_, i)| shares[i] = reached as f64 / count as f64);
    }
    Ok(shares)
}
