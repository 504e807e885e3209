//! Keeps `fork` from copying a table that another thread is changing, or has locked.
//!
//! A fork waits until no call, save or prefetch is at work, and calls wait until it is over. They poll, since a child
//! could never release a lock that has waiters in its parent.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pyo3::prelude::*;

use crate::error::exception;

static CALLS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// A call that forks wait for.
struct AtWork;

impl AtWork {
    fn start() -> Self {
        loop {
            CALLS.fetch_add(1, SeqCst);
            let at_work = Self;
            if FORKS.load(SeqCst) == 0 {
                return at_work;
            }
            drop(at_work);
            wait_while(|| FORKS.load(SeqCst) > 0);
        }
    }
}

impl Drop for AtWork {
    fn drop(&mut self) {
        CALLS.fetch_sub(1, SeqCst);
    }
}

fn wait_while(is_busy: impl Fn() -> bool) {
    while is_busy() {
        std::thread::sleep(Duration::from_micros(100));
    }
}

/// Runs `call` with the interpreter released, and between forks.
///
/// Whatever may wait for a table goes through here: the table's holder may need the interpreter to
/// reach other ranks.
pub(crate) fn work<T: Send>(
    py: Python<'_>,
    call: impl FnOnce() -> Result<T, heter_ps::Error> + Send,
) -> PyResult<T> {
    let result = py.detach(|| {
        let (_at_work, _locale) = (AtWork::start(), crate::locale::Kept::now());
        call()
    });
    result.map_err(|error| crate::ranks::INTERRUPT.take().unwrap_or_else(|| exception(error)))
}

#[pyfunction]
pub(crate) fn before_fork(py: Python<'_>) {
    FORKS.fetch_add(1, SeqCst);
    py.detach(|| wait_while(|| CALLS.load(SeqCst) > 0 || heter_ps::internal::is_at_work()));
}

#[pyfunction]
pub(crate) fn after_fork_in_parent() {
    // The package may have been imported between the two halves of a fork.
    let _ = FORKS.fetch_update(SeqCst, SeqCst, |forks| forks.checked_sub(1));
}

#[pyfunction]
pub(crate) fn after_fork_in_child() {
    // Whoever else was counted is a thread that the child does not have.
    CALLS.store(0, SeqCst);
    FORKS.store(0, SeqCst);
}
