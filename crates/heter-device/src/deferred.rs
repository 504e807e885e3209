//! Frees that wait, for a thread that must not.
//!
//! The driver may hold a free until every kernel on the GPU has ended. That never happens if one of
//! them is NCCL's, and its peer waits for this thread.

use std::cell::RefCell;

use crate::driver::{Context, Object};

thread_local! {
    static DEFERRED: RefCell<Option<Vec<(&'static Context, Object)>>> = const { RefCell::new(None) };
}

/// Runs `work`, and only then frees the device and pinned memory that this thread drops in it.
pub fn deferring_frees<R>(work: impl FnOnce() -> R) -> R {
    struct End(Option<Vec<(&'static Context, Object)>>);

    impl Drop for End {
        fn drop(&mut self) {
            for (context, memory) in DEFERRED.replace(self.0.take()).into_iter().flatten() {
                // SAFETY: its owner has given it up.
                unsafe { free(context, memory) };
            }
        }
    }

    let _end = End(DEFERRED.replace(Some(Vec::new())));
    work()
}

/// # Safety
/// Neither queued nor later work uses `memory`.
pub(crate) unsafe fn free(context: &'static Context, memory: Object) {
    let defer = |all: &RefCell<Option<Vec<_>>>| {
        all.borrow_mut().as_mut().map(|all| all.push((context, memory)))
    };
    if !matches!(DEFERRED.try_with(defer), Ok(Some(()))) {
        // SAFETY: the caller gives it up.
        unsafe { context.destroy(memory) };
    }
}
