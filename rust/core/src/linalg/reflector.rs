use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_right_in_place_scratch as scratch,
    apply_block_householder_sequence_on_the_right_in_place_with_conj as apply,
};
use faer::linalg::solvers::Qr;
use faer::{Conj, Par};
use ndarray::{Array2, ArrayView2, ArrayViewMut2};

use super::{as_faer, as_faer_mut, from_faer};

/// An orthogonal change of variables that brings some directions into the leading columns.
pub struct Reflector(Qr<f64>);

impl Reflector {
    /// Afterwards the `r` rows of `directions` are zero beyond their first `r` columns.
    pub fn new(directions: ArrayView2<'_, f64>) -> Self {
        Self(as_faer(directions.t()).qr())
    }

    /// The directions of the new leading variables, one a column.
    pub fn leading_axes(&self) -> Array2<f64> {
        from_faer(self.0.compute_thin_Q().as_ref())
    }

    /// Change the variables of every row, on this thread.
    pub fn apply(&self, rows: ArrayViewMut2<'_, f64>) {
        let (basis, factor) = (self.0.Q_basis(), self.0.Q_coeff());
        let mut memory =
            MemBuffer::new(scratch::<f64>(basis.nrows(), factor.nrows(), rows.nrows()));
        apply(basis, factor, Conj::No, as_faer_mut(rows), Par::Seq, MemStack::new(&mut memory));
    }
}
