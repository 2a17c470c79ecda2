//! The Cholesky factor and the inverse of a matrix, in place of its lower triangle by column.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt;
use faer::{MatMut, MatRef, Par};

use crate::Result;
use crate::runtime::{Control, abandonable};

/// A larger matrix takes long enough to need watching for cancellation.
const QUICK: usize = 1000;

pub(crate) fn stoppably(
    matrix: &mut [f64],
    size: usize,
    step: fn(&mut [f64], usize) -> bool,
    control: &Control,
) -> Result<bool> {
    if size <= QUICK {
        return Ok(size == 0 || step(matrix, size));
    }
    let mut owned = matrix.to_vec();
    let (done, owned) = abandonable(move || (step(&mut owned, size), owned));
    control.check()?;
    matrix.copy_from_slice(&owned);
    Ok(done)
}

pub(crate) fn factorize_dense(matrix: &mut [f64], size: usize) -> bool {
    let scratch = llt::factor::cholesky_in_place_scratch::<f64>(size, Par::Seq, Default::default());
    llt::factor::cholesky_in_place(
        MatMut::from_column_major_slice_mut(matrix, size, size),
        Default::default(),
        Par::Seq,
        MemStack::new(&mut MemBuffer::new(scratch)),
        Default::default(),
    )
    .is_ok()
}

pub(crate) fn invert_dense(matrix: &mut [f64], size: usize) -> bool {
    let factor = matrix.to_vec();
    llt::inverse::inverse(
        MatMut::from_column_major_slice_mut(matrix, size, size),
        MatRef::from_column_major_slice(&factor, size, size),
        Par::Seq,
        MemStack::new(&mut MemBuffer::new(llt::inverse::inverse_scratch::<f64>(size, Par::Seq))),
    );
    true
}
