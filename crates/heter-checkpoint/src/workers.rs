//! Files in parallel.
//!
//! The workers are plain threads and not a pool's, since they spend much of their time blocked
//! on the disk and call back into tables that have pools of their own.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

/// Enough workers to keep a fast disk busy.
pub(crate) fn default_threads() -> usize {
    thread::available_parallelism().map_or(2, usize::from).clamp(2, 16)
}

/// Maps `items` in order on up to `threads` threads. After a failure no further item is started.
pub(crate) fn map<T: Sync, U: Send, E: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> Result<U, E> + Sync,
) -> Result<Vec<U>, E> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let mut done = Vec::new();
        loop {
            let at = next.fetch_add(1, Relaxed);
            let Some(item) = items.get(at) else { return done };
            let outcome = work(item);
            if outcome.is_err() {
                next.store(items.len(), Relaxed);
            }
            done.push((at, outcome));
        }
    };
    let mut done = thread::scope(|scope| {
        // A thread that the system refuses leaves its share to the others.
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, worker).ok();
        let helpers: Vec<_> = (1..threads.min(items.len())).filter_map(spawn).collect();
        let mut done = worker();
        for helper in helpers {
            done.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        done
    });
    done.sort_by_key(|&(at, _)| at);
    done.into_iter().map(|(_, outcome)| outcome).collect()
}
