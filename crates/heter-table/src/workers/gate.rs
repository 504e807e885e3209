//! Lends a caller's work to helpers. Unlike a scope, it never waits for a helper that has not
//! started: that one may be asleep, or busy with the very call that this one is nested in.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Thread};

use parking_lot::Mutex;
use rayon::ThreadPool;

/// The low bit of a gate's state. The bits above count the helpers inside.
const CLOSED: usize = 1;
const HELPER: usize = 2;

/// Polls before the caller sleeps. They last about as long as one task, and as waking up.
const SPINS: usize = 4096;

type Work<'a> = dyn Fn() + Sync + 'a;

struct Gate {
    /// Valid until the gate is closed and empty.
    work: *const Work<'static>,
    state: AtomicUsize,
    caller: Thread,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

// SAFETY: the pointer stands for a shared reference to a `Sync` closure.
unsafe impl Send for Gate {}
// SAFETY: as above.
unsafe impl Sync for Gate {}

/// Runs `work` on this thread, and on up to `helpers` of `pool` that get to it before it returns.
pub(super) fn together(pool: &ThreadPool, helpers: usize, work: &Work<'_>) {
    let gate = Arc::new(Gate {
        // SAFETY: only the lifetime changes, and `Closing` keeps every use within the real one.
        work: unsafe { std::mem::transmute::<*const Work<'_>, *const Work<'static>>(work) },
        state: AtomicUsize::new(0),
        caller: thread::current(),
        panic: Mutex::new(None),
    });
    let closing = Closing(&gate);
    for _ in 0..helpers {
        let gate = Arc::clone(&gate);
        pool.spawn(move || gate.help());
    }
    work();
    drop(closing);
    if let Some(panic) = gate.panic.lock().take() {
        resume_unwind(panic);
    }
}

impl Gate {
    fn help(&self) {
        let enter = |state| (state & CLOSED == 0).then_some(state + HELPER);
        if self.state.fetch_update(Ordering::Acquire, Ordering::Relaxed, enter).is_err() {
            return;
        }
        // SAFETY: the gate was open, so the caller now waits for this helper to leave.
        let work = unsafe { &*self.work };
        if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
            *self.panic.lock() = Some(panic);
        }
        if self.state.fetch_sub(HELPER, Ordering::Release) == CLOSED + HELPER {
            self.caller.unpark();
        }
    }
}

/// Closes the gate and waits until it is empty, also if the caller's own work panics.
struct Closing<'a>(&'a Gate);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.0.state.fetch_or(CLOSED, Ordering::AcqRel);
        let mut spins = 0..SPINS;
        while self.0.state.load(Ordering::Acquire) != CLOSED {
            match spins.next() {
                Some(_) => std::hint::spin_loop(),
                None => thread::park(),
            }
        }
    }
}
