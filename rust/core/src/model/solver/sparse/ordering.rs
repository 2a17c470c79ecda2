//! An order of elimination that keeps a factor sparse: approximate minimum degree.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::SymbolicSparseColMatRef;
use faer::sparse::linalg::amd;

use crate::{Error, Result};

/// The rank of each unknown. `below[j]` lists the rows under the diagonal in column `j`.
pub fn minimum_degree(mut below: Vec<Vec<u32>>) -> Result<Vec<u32>> {
    let (size, mut starts, mut rows) = (below.len(), vec![0], Vec::new());
    for column in &mut below {
        column.sort_unstable();
        column.dedup();
        rows.extend(column.iter().map(|&row| row as usize));
        starts.push(rows.len());
    }
    let pattern = SymbolicSparseColMatRef::new_checked(size, size, &starts, None, &rows);
    let (mut order, mut ranks) = (vec![0; size], vec![0; size]);
    let mut scratch = MemBuffer::new(amd::order_scratch::<usize>(size, rows.len()));
    amd::order(&mut order, &mut ranks, pattern, Default::default(), MemStack::new(&mut scratch))
        .map_err(|_| Error::Input("the random effects are too many to order".into()))?;
    Ok(ranks.into_iter().map(|rank| rank as u32).collect())
}
