//! The threads that share the work of a call.

mod gate;
mod pool;

use parking_lot::Mutex;

use crate::Error;

/// More threads than this are a mistake rather than a machine.
const MAX_THREADS: usize = 1024;

/// Bytes that a task should move to be worth handing to another thread.
const TASK_BYTES: usize = 256 << 10;

/// The calling thread, and some helpers from the pool of the process. The default has none.
#[derive(Clone, Debug, Default)]
pub struct Workers {
    helpers: usize,
}

impl Workers {
    /// `threads` in all, the caller included.
    pub fn new(threads: usize) -> Result<Self, Error> {
        if !(1..=MAX_THREADS).contains(&threads) {
            let reason = format!("the number must be from 1 to {MAX_THREADS}");
            return Err(Error::Threads { threads, reason });
        }
        Ok(Self { helpers: threads - 1 })
    }

    /// The number of threads, the caller included.
    pub fn threads(&self) -> usize {
        1 + self.helpers
    }

    /// These workers if moving `bytes` is worth waking them, and else the caller alone.
    pub fn for_bytes(&self, bytes: usize) -> &Workers {
        static ALONE: Workers = Workers { helpers: 0 };
        if bytes >= 4 * TASK_BYTES { self } else { &ALONE }
    }

    /// Runs every task.
    ///
    /// Each thread starts on the same share of the tasks in every call, and so finds in its own
    /// cache what it used in the last. It then takes what others have left, from their far end.
    pub fn each<T: Send>(&self, tasks: impl Iterator<Item = T>, run: impl Fn(T) + Sync) {
        let several = tasks.size_hint().1.is_none_or(|most| most > 1);
        let is_shared = several && self.helpers > 0;
        let Some(helpers) = &is_shared.then(|| pool::with_at_least(self.helpers)).flatten() else {
            return tasks.for_each(run);
        };
        let tasks: Vec<_> = tasks.map(|task| Mutex::new(Some(task))).collect();
        let (len, threads) = (tasks.len(), self.threads());
        let work = || {
            let thread = helpers.current_thread_index().map_or(0, |helper| (helper + 1) % threads);
            let [start, end] = [thread, thread + 1].map(|share| (share * len).div_ceil(threads));
            let order = (start..end).chain((0..start).rev()).chain((end..len).rev());
            // Whoever holds a task's lock is about to run it, or has found it gone.
            order.filter_map(|at| tasks[at].try_lock()?.take()).for_each(&run);
        };
        gate::together(helpers, len.min(threads).saturating_sub(1), &work);
    }

    /// Runs every task, and returns the error of the first that failed, in their order.
    pub fn try_each<T: Send, E: Send>(
        &self,
        tasks: impl Iterator<Item = T>,
        run: impl Fn(T) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let first = Mutex::new(None);
        self.each(tasks.enumerate(), |(at, task)| {
            if let Err(error) = run(task) {
                let mut first = first.lock();
                if first.as_ref().is_none_or(|(earliest, _)| at < *earliest) {
                    *first = Some((at, error));
                }
            }
        });
        first.into_inner().map_or(Ok(()), |(_, error)| Err(error))
    }
}

/// How many rows of `width` floats make one task.
pub fn task_rows(width: usize) -> usize {
    (TASK_BYTES / (4 * width).max(128)).max(128)
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn a_nested_call_does_not_wait_for_a_busy_helper() {
        let (workers, both, done) =
            (Workers::new(2).unwrap(), Barrier::new(2), AtomicUsize::new(0));
        let caller = std::thread::current().id();
        workers.each(0..2, |_| {
            both.wait();
            if std::thread::current().id() == caller {
                workers.each(0..8, |_| _ = done.fetch_add(1, Ordering::Relaxed));
            }
            // The helper is held here until the nested call has returned.
            both.wait();
        });
        assert_eq!(done.into_inner(), 8);
    }

    #[test]
    fn a_panic_on_either_thread_reaches_the_caller_once_the_other_has_finished() {
        let (workers, caller) = (Workers::new(2).unwrap(), std::thread::current().id());
        for on_caller in [true, false] {
            let (both, done) = (Barrier::new(2), AtomicUsize::new(0));
            let task = |_| {
                both.wait();
                assert!((std::thread::current().id() == caller) != on_caller, "planted");
                std::thread::sleep(std::time::Duration::from_millis(20));
                done.fetch_add(1, Ordering::Relaxed);
            };
            assert!(catch_unwind(AssertUnwindSafe(|| workers.each(0..2, task))).is_err());
            assert_eq!(done.into_inner(), 1);
        }
    }
}
