//! Threads, progress, cancellation and memory.

pub mod memory;
mod team;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

pub use team::{Team, abandonable, unwind_if_cancelled};

use crate::{Error, Result};

/// Lets another thread watch a long computation, and stop it.
#[derive(Debug, Default)]
pub struct Control {
    cancelled: AtomicBool,
    done: AtomicUsize,
    total: AtomicUsize,
}

impl Control {
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    /// Long loops call this at least every tenth of a second.
    ///
    /// # Errors
    /// [`Error::Cancelled`] once [`Control::cancel`] has been called.
    pub fn check(&self) -> Result<()> {
        if self.cancelled.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Announce `steps` more steps of work.
    pub fn expect(&self, steps: usize) {
        self.total.fetch_add(steps, Relaxed);
    }

    pub fn advance(&self, steps: usize) {
        self.done.fetch_add(steps, Relaxed);
    }

    /// Steps done, and steps announced.
    pub fn progress(&self) -> (usize, usize) {
        (self.done.load(Relaxed), self.total.load(Relaxed))
    }

    fn reset_progress(&self) {
        self.done.store(0, Relaxed);
        self.total.store(0, Relaxed);
    }
}

/// Run `work`, which must be `#[inline(always)]`, compiled for this processor's widest vectors.
///
/// The bound matters. A closure handed straight to pulp is called through a shim, which the
/// compiler need not inline, and then the closure keeps the baseline instruction set.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(work)
}
