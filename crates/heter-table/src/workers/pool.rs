//! The one pool of helper threads in a process. It starts on first use, and grows to the most that
//! any caller asks for.

use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use rayon::{ThreadPool, ThreadPoolBuilder};

/// The pool of one process. A forked child inherits it without its threads, and maybe locked, so
/// the child leaves it alone and makes its own.
struct Slot {
    process: u32,
    pool: Mutex<Option<Arc<ThreadPool>>>,
}

static SLOT: AtomicPtr<Slot> = AtomicPtr::new(std::ptr::null_mut());

/// A pool of `helpers` or more. If the system starts no more threads, it is whatever there was.
pub(super) fn with_at_least(helpers: usize) -> Option<Arc<ThreadPool>> {
    let mut pool = slot().pool.lock().unwrap_or_else(PoisonError::into_inner);
    if pool.as_ref().is_none_or(|pool| pool.current_num_threads() < helpers) {
        let builder = ThreadPoolBuilder::new().num_threads(helpers);
        // The threads of a smaller pool end once the calls that use it have.
        let larger = builder.thread_name(|number| format!("heter-ps-{number}")).build();
        *pool = larger.ok().map(Arc::new).or(pool.take());
    }
    pool.clone()
}

fn slot() -> &'static Slot {
    let process = std::process::id();
    // The exchange fails only if another thread has just stored this process's slot.
    loop {
        let current = SLOT.load(Ordering::Acquire);
        // SAFETY: every slot that is stored has been leaked.
        match unsafe { current.as_ref() } {
            Some(slot) if slot.process == process => return slot,
            _ => {
                let own = Box::into_raw(Box::new(Slot { process, pool: Mutex::new(None) }));
                _ = SLOT.compare_exchange(current, own, Ordering::Release, Ordering::Relaxed);
            }
        }
    }
}
