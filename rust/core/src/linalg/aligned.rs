//! Storage for vector kernels.

use std::ops::{Deref, DerefMut};

use ndarray::{ArrayViewMut2, s};

use crate::runtime::memory;

/// Doubles in a cache line, and in the widest vector register.
pub(crate) const LINE: usize = 8;

pub(crate) fn padded(columns: usize) -> usize {
    columns.next_multiple_of(LINE)
}

/// Zeros that start on a cache line.
pub(crate) struct Aligned {
    storage: Vec<f64>,
    start: usize,
}

impl Aligned {
    /// At least `length` values, and a spare line that vector loads may run into.
    pub fn zeros(length: usize) -> Self {
        memory::require(&[length]);
        let storage = vec![0.0; length + 2 * LINE];
        let start = storage.as_ptr().align_offset(LINE * size_of::<f64>()).min(LINE);
        Self { storage, start }
    }

    /// The leading values as a matrix whose rows are padded to whole lines.
    pub fn matrix(&mut self, rows: usize, columns: usize) -> ArrayViewMut2<'_, f64> {
        let shape = (rows, padded(columns));
        let whole = ArrayViewMut2::from_shape(shape, &mut self[..shape.0 * shape.1]);
        whole.expect("the slice has the shape's length").slice_move(s![.., ..columns])
    }
}

impl Deref for Aligned {
    type Target = [f64];

    fn deref(&self) -> &[f64] {
        &self.storage[self.start..]
    }
}

impl DerefMut for Aligned {
    fn deref_mut(&mut self) -> &mut [f64] {
        &mut self.storage[self.start..]
    }
}
