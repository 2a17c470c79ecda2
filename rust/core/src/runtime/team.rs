//! The threads of one computation, and the thread that watches them.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::Control;
use crate::{Error, Result};

const POLL: Duration = Duration::from_millis(50);
const MAX_IDLE_TEAMS: usize = 4;
/// Bytes set aside so that running out of memory can still be reported.
const RESERVE: usize = 8 << 20;
/// How long threads get to halt. Only a lock that a halted thread holds could keep them longer.
const HALTING: Duration = Duration::from_secs(60);

/// What a team's threads share with the thread that watches them.
#[derive(Default)]
struct Shared {
    control: Control,
    /// The size of an allocation that failed, or 0.
    refused: AtomicUsize,
    /// Threads of the pool that will never run again.
    halted: AtomicUsize,
}

#[derive(Clone, Copy)]
struct Member {
    shared: &'static Shared,
    /// False for the thread of an abandonable step, which owns all that it reads.
    in_pool: bool,
}

thread_local! {
    static MEMBER: Cell<Option<Member>> = const { Cell::new(None) };
}

/// A thread pool that runs one computation at a time, so that any kernel can tell from its thread
/// whether its computation was cancelled.
pub struct Team {
    pool: ThreadPool,
    shared: &'static Shared,
    threads: usize,
    process: u32,
    reserve: Vec<u8>,
}

static IDLE: Mutex<Vec<Team>> = Mutex::new(Vec::new());

impl Team {
    /// An idle team of `threads` threads, or a new one; 0 means one for each core.
    ///
    /// Threads do not survive `fork`, so rayon's global pool hangs in a child. Teams are rebuilt.
    ///
    /// # Errors
    /// The system refused to start the threads.
    pub fn take(threads: usize) -> Result<Self> {
        let process = std::process::id();
        let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
        // Dropping an inherited pool would wait on locks that the parent's threads may have held.
        idle.extract_if(.., |team| team.process != process).for_each(std::mem::forget);
        if let Some(position) = idle.iter().rposition(|team| team.threads == threads) {
            return Ok(idle.remove(position));
        }
        let mut reserve = Vec::new();
        reserve.try_reserve_exact(RESERVE).map_err(|_| Error::OutOfMemory { bytes: RESERVE })?;
        let shared: &'static Shared = Box::leak(Box::default());
        let pool = ThreadPoolBuilder::new()
            .num_threads(threads)
            .thread_name(|index| format!("phenokit-{index}"))
            .start_handler(move |_| MEMBER.set(Some(Member { shared, in_pool: true })))
            .build()
            .map_err(|error| Error::Input(format!("cannot start {threads} threads: {error}")))?;
        Ok(Self { pool, shared, threads, process, reserve })
    }

    /// Keep the team for another computation, unless its last one was cut short.
    pub fn give_back(self) {
        if self.shared.control.check().is_ok() {
            let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
            idle.push(self);
            if idle.len() > MAX_IDLE_TEAMS {
                idle.remove(0);
            }
        }
    }

    /// Do `work` on the team's threads. Meanwhile this thread calls `watch` twenty times a second,
    /// until that cancels the work. The outer error is a panic's.
    pub fn run<T: Send>(
        &mut self,
        work: impl FnOnce(&Control) -> Result<T> + Send,
        mut watch: impl FnMut(&Control),
    ) -> thread::Result<Result<T>> {
        let shared = self.shared;
        let control = &shared.control;
        control.reset_progress();
        let (sender, receiver) = channel();
        let job: Box<dyn FnOnce() + Send + '_> =
            Box::new(move || drop(sender.send(catch_unwind(AssertUnwindSafe(|| work(control))))));
        // SAFETY: what the job borrows outlives its use. This function does not return or unwind
        // until the job has sent its outcome, or every thread of the pool has halted for good.
        // A rayon scope cannot serve, because it would wait for halted threads.
        let job: Box<dyn FnOnce() + Send + 'static> = unsafe { std::mem::transmute(job) };
        self.pool.spawn(job);
        let outcome = loop {
            if let Ok(outcome) = receiver.recv_timeout(POLL) {
                break outcome;
            }
            if shared.halted.load(SeqCst) > 0 {
                break self.halt_all(&receiver);
            }
            if control.check().is_ok() && catch_unwind(AssertUnwindSafe(|| watch(control))).is_err()
            {
                control.cancel();
            }
        };
        match shared.refused.load(SeqCst) {
            0 => outcome.or_else(|panic| panic.downcast::<Error>().map(|error| Err(*error))),
            bytes => Ok(Err(Error::OutOfMemory { bytes })),
        }
    }

    /// A rayon thread takes up a broadcast as soon as it is idle or waits for another, so each
    /// halts once it has finished or unwound the work that it can do alone.
    fn halt_all<T>(
        &mut self,
        receiver: &Receiver<thread::Result<Result<T>>>,
    ) -> thread::Result<Result<T>> {
        self.reserve = Vec::new();
        let (shared, started) = (self.shared, Instant::now());
        self.pool.spawn_broadcast(move |_| Member { shared, in_pool: true }.halt());
        while shared.halted.load(SeqCst) < self.pool.current_num_threads() {
            if started.elapsed() > HALTING {
                eprintln!("phenokit ran out of memory, and could not stop its threads");
                std::process::abort();
            }
            thread::sleep(POLL / 10);
        }
        receiver.try_recv().unwrap_or(Ok(Err(Error::Cancelled)))
    }
}

impl Member {
    fn halt(self) -> ! {
        self.shared.halted.fetch_add(usize::from(self.in_pool), SeqCst);
        loop {
            thread::sleep(Duration::from_secs(3600));
        }
    }
}

/// On a team's thread, have [`Team::run`] report a lack of memory.
fn report_lack_of(bytes: usize) -> Option<Member> {
    let member = MEMBER.get()?;
    member.shared.refused.store(bytes, SeqCst);
    member.shared.control.cancel();
    Some(member)
}

/// On a team's thread, end the computation and free what it holds.
pub(super) fn unwind_for_lack_of(bytes: usize) {
    report_lack_of(bytes);
    unwind_if_cancelled();
}

/// On a team's thread, end the computation and never return: an allocator may not unwind, and Rust
/// aborts the process if it returns nothing.
pub(super) fn halt_for_lack_of(bytes: usize) {
    if let Some(member) = report_lack_of(bytes) {
        member.halt();
    }
}

/// [`Control::check`] for kernels that have no `Control` and return no `Result`. It unwinds to
/// [`Team::run`], and does nothing on other threads than a team's.
#[inline]
pub fn unwind_if_cancelled() {
    if MEMBER.get().is_some_and(|member| member.shared.control.check().is_err()) {
        resume_unwind(Box::new(Error::Cancelled));
    }
}

/// Run a long step that cannot check for itself, such as a factorisation, on its own thread.
/// Cancelling abandons it: the thread runs on, and its result is dropped. The step must not use
/// rayon, as its thread belongs to no pool.
pub fn abandonable<T: Send + 'static>(step: impl FnOnce() -> T + Send + 'static) -> T {
    let Some(Member { shared, in_pool: true }) = MEMBER.get() else { return step() };
    let (sender, receiver) = channel();
    let spawned = thread::Builder::new().spawn(move || {
        MEMBER.set(Some(Member { shared, in_pool: false }));
        drop(sender.send(catch_unwind(AssertUnwindSafe(step))));
    });
    if let Err(error) = spawned {
        resume_unwind(Box::new(Error::Input(format!("cannot start a thread: {error}"))));
    }
    loop {
        match receiver.recv_timeout(POLL) {
            Ok(outcome) => return outcome.unwrap_or_else(|panic| resume_unwind(panic)),
            Err(_) => unwind_if_cancelled(),
        }
    }
}
