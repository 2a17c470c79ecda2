//! The one place that decides whether there is memory for an allocation.
//!
//! [`zeros`] and [`require`] ask before allocating, and end the computation cleanly if the answer is
//! no. [`Guarded`] sees every other allocation. It too ends the computation instead of the process,
//! but cannot give back what the computation held.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ndarray::{Array, Dimension, IntoDimension};

use super::team::{halt_for_lack_of, unwind_for_lack_of};

/// Smaller blocks are neither counted nor asked for beforehand.
const LARGE: usize = 1 << 22;

static LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);
/// Bytes in the large blocks that [`Guarded`] has handed out.
static HELD: AtomicUsize = AtomicUsize::new(0);

/// Say how much memory the process can fill. Linux and macOS grant more, and kill the process once
/// it uses that.
pub fn set_limit(bytes: usize) {
    LIMIT.store(bytes, Relaxed);
}

fn within_limit(bytes: usize) -> bool {
    bytes <= LIMIT.load(Relaxed).saturating_sub(HELD.load(Relaxed))
}

/// Whether this many more bytes are within the limit, and the system would grant them.
pub fn available(bytes: usize) -> bool {
    if bytes < LARGE {
        return true;
    }
    let Ok(layout) = Layout::from_size_align(bytes, 8) else { return false };
    // SAFETY: the size is not zero, and the block is freed with its own layout, untouched.
    within_limit(bytes)
        && unsafe {
            let block = black_box(System.alloc(layout));
            if !block.is_null() {
                System.dealloc(block, layout);
            }
            !block.is_null()
        }
}

/// End the computation with [`crate::Error::OutOfMemory`] unless an array of doubles with these lengths
/// fits. Like [`super::unwind_if_cancelled`], it acts only on a team's threads.
#[inline]
pub fn require(lengths: &[usize]) {
    let bytes = lengths.iter().fold(size_of::<f64>(), |bytes, &n| bytes.saturating_mul(n));
    if bytes >= LARGE && !available(bytes) {
        unwind_for_lack_of(bytes);
    }
}

/// An array of zeros, after [`require`].
pub fn zeros<Shape: IntoDimension>(shape: Shape) -> Array<f64, Shape::Dim> {
    let shape = shape.into_dimension();
    require(shape.as_array_view().as_slice().expect("lengths are contiguous"));
    Array::zeros(shape)
}

/// The system's allocator, except that a team's thread halts where Rust would abort the process.
pub struct Guarded;

impl Guarded {
    /// Replace a block of `old` bytes, which may be none, by one of `new` bytes.
    #[inline(always)]
    fn grant(old: usize, new: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
        if new >= LARGE && !within_limit(new.saturating_sub(old)) {
            halt_for_lack_of(new);
        }
        let block = allocate();
        if block.is_null() {
            halt_for_lack_of(new);
        } else {
            Self::count(old, new);
        }
        block
    }

    #[inline(always)]
    fn count(old: usize, new: usize) {
        if new >= LARGE {
            HELD.fetch_add(new, Relaxed);
        }
        if old >= LARGE {
            HELD.fetch_sub(old, Relaxed);
        }
    }
}

// SAFETY: every block is `System`'s, under the caller's own contract, and nothing here unwinds.
unsafe impl GlobalAlloc for Guarded {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        Self::grant(0, layout.size(), || unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        Self::grant(0, layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        Self::grant(layout.size(), size, || unsafe { System.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        Self::count(layout.size(), 0);
        unsafe { System.dealloc(block, layout) }
    }
}
