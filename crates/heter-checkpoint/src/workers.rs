//! Files in parallel.

use rayon::prelude::*;
use rayon::{ThreadBuilder, ThreadPoolBuilder};

/// Enough workers to keep a fast disk busy.
pub(crate) fn default_threads() -> usize {
    std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 16)
}

/// Maps `items`, which start in order, on up to `threads` threads. None starts after a failure.
///
/// Each call has a pool of its own. Its threads wait for the disk, so they must not be the tables',
/// and a pool that lived on would have no threads in a forked child.
pub(crate) fn map<T: Sync, U: Send, E: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> Result<U, E> + Sync,
) -> Result<Vec<U>, E> {
    let in_parallel = || {
        let done = items.iter().enumerate().par_bridge().map(|(at, item)| Ok((at, work(item)?)));
        let mut done: Vec<_> = done.collect::<Result<_, E>>()?;
        done.sort_unstable_by_key(|&(at, _)| at);
        Ok(done.into_iter().map(|(_, outcome)| outcome).collect())
    };
    let threads = threads.min(items.len());
    let pool = ThreadPoolBuilder::new().num_threads(threads);
    // If the system refuses the threads, the caller does the work.
    match (threads > 1)
        .then(|| pool.build_scoped(ThreadBuilder::run, |pool| pool.install(in_parallel)))
    {
        Some(Ok(done)) => done,
        _ => items.iter().map(&work).collect(),
    }
}
