//! Batches in a repeatable order, made ahead of their use.
//!
//! The data is cut into windows by its content alone, and each is permuted by (seed, epoch,
//! window). So a [`Position`] names one place in one sequence, whatever the threads and ranks.
//!
//! One thread parses the next window while another cuts this one into batches. They are two since
//! a pipe may hold up the first for good.

mod batch;
mod cutter;
mod route;
#[cfg(test)]
mod tests;
mod window;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, bounded};

pub(crate) use self::batch::{Batch, Dedup};
pub(crate) use self::cutter::Share;
use self::cutter::{Cut, Cutter};
pub(crate) use self::route::{Position, Route, Span};
use crate::input::Skipped;

/// About so many examples wait in finished batches, which hides the time that a thread takes to wake.
const QUEUED_EXAMPLES: usize = 1024;

/// The consumer's end.
pub(crate) struct Feed {
    batches: Line<Cut>,
    /// What came with the last batch.
    last: Cut,
    epochs: u64,
    stop: Arc<AtomicBool>,
}

impl Feed {
    /// Returns when the data is known to be that of `route.from`. Once `stop` is set, the feed ends.
    pub(crate) fn start(route: Route, share: Share, stop: Arc<AtomicBool>) -> Result<Self> {
        let (position, epochs) = (route.from, route.epochs);
        let start = route.catch_up()?;
        let windows = Line::start("reader", 0, move |out| route.produce(start, out))?;
        let queued = (QUEUED_EXAMPLES / share.batch).clamp(1, 64);
        let cutter = Cutter::new(windows, share, position);
        let batches = Line::start("cutter", queued, move |out| cutter.produce(epochs, out))?;
        Ok(Self { batches, last: Cut { position, ..Cut::default() }, epochs, stop })
    }

    /// Replaces `batch` with this rank's share of the next, which is shorter where an epoch ends.
    /// Returns the position after it, or `None` at the end or when stopped.
    ///
    /// A whole batch is empty only to mark the end of an epoch that the batch before did not.
    pub(crate) fn next(&mut self, batch: &mut Batch) -> Result<Option<Position>> {
        while self.last.position.epoch < self.epochs && !self.stop.load(Ordering::Relaxed) {
            let mut cut = match self.batches.full.recv_timeout(Duration::from_millis(50)) {
                Ok(cut) => cut?,
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => return Err(died()),
            };
            std::mem::swap(batch, &mut cut.batch);
            self.last.batch = std::mem::take(&mut cut.batch);
            self.batches.give_back(std::mem::replace(&mut self.last, cut));
            return Ok(Some(self.last.position));
        }
        batch.clear();
        Ok(None)
    }

    /// The examples in all shares of the last batch.
    pub(crate) fn taken(&self) -> usize {
        self.last.examples
    }

    /// The bad lines up to the end of the last batch's window.
    pub(crate) fn skipped(&self) -> &Skipped {
        &self.last.skipped
    }
}

/// Buffers that a thread fills, and gets back to fill again.
struct Line<T> {
    full: Receiver<Result<T>>,
    spent: Sender<T>,
}

/// The thread's end of a [`Line`].
struct Outlet<T> {
    full: Sender<Result<T>>,
    spent: Receiver<T>,
}

impl<T: Send + 'static> Line<T> {
    /// Starts a thread that may be `queued` buffers ahead, and the one that it fills.
    fn start(
        name: &str,
        queued: usize,
        produce: impl FnOnce(&Outlet<T>) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let ((send_full, full), (spent, take_spent)) = (bounded(queued), bounded(queued + 2));
        // Nothing joins the thread, since it may be blocked on a pipe. It ends at its next send.
        let run = move || {
            let out = Outlet { full: send_full, spent: take_spent };
            if let Err(error) = produce(&out) {
                let _ = out.full.send(Err(error));
            }
        };
        let thread = thread::Builder::new().name(name.into());
        thread.spawn(run).context("cannot start a thread to read the data")?;
        Ok(Self { full, spent })
    }

    fn receive(&self) -> Result<T> {
        self.full.recv().map_err(|_| died())?
    }

    fn give_back(&self, spent: T) {
        let _ = self.spent.try_send(spent);
    }
}

impl<T: Default> Outlet<T> {
    /// A buffer to fill.
    fn spare(&self) -> T {
        self.spent.try_recv().unwrap_or_default()
    }

    /// Says whether anybody still listens.
    fn send(&self, full: T) -> bool {
        self.full.send(Ok(full)).is_ok()
    }
}

fn died() -> anyhow::Error {
    anyhow!("a thread that reads the data died")
}
