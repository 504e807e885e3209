//! Batches in a repeatable order, made ahead of their use.
//!
//! The data is cut into windows by its content alone, and each is permuted by (seed, epoch,
//! window). So a [`Position`] names one place in one sequence, whatever the threads and ranks.
//!
//! One thread parses the next window while another cuts this one into batches. They are two since
//! a pipe may hold up the first for good.

mod batch;
mod cutter;
mod position;
mod reading;
mod route;
mod stage;
#[cfg(test)]
mod tests;
mod window;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub(crate) use self::batch::{Dedup, StepBatch};
pub(crate) use self::cutter::Share;
use self::cutter::{Cut, Cutter};
pub(crate) use self::position::Position;
pub(crate) use self::reading::{Reading, Span};
pub(crate) use self::route::Route;
pub(crate) use self::stage::{Outlet, Stage};
use crate::error::Result;
use crate::skipped::Skipped;

/// About so many examples wait in finished batches, which hides the time that a thread takes to wake.
const QUEUED_EXAMPLES: usize = 1024;

/// The consumer's end.
pub(crate) struct Feed {
    batches: Stage<Cut>,
    /// What came with the last batch.
    last: Cut,
    /// The next batch, if it has been looked at.
    coming: Option<Result<Cut>>,
    epochs: u64,
    stop: Arc<AtomicBool>,
}

impl Feed {
    /// Goes on from `start`, which has come as far as `route.from`. Once `stop` is set, the feed ends.
    pub(crate) fn start(
        route: Route,
        start: Reading,
        share: Share,
        stop: Arc<AtomicBool>,
    ) -> Result<Self> {
        let (position, epochs) = (route.from, route.epochs);
        let windows = Stage::start("reader", 0, move |out| route.produce(start, out))?;
        let queued = (QUEUED_EXAMPLES / share.batch).clamp(1, 64);
        let cutter = Cutter::new(windows, share, position);
        let batches = Stage::start("cutter", queued, move |out| cutter.produce(epochs, out))?;
        Ok(Self { batches, last: Cut { position, ..Cut::default() }, coming: None, epochs, stop })
    }

    /// Replaces `batch` with this rank's share of the next, which is shorter where an epoch ends.
    /// Returns the position after it, or `None` at the end or when stopped.
    ///
    /// A whole batch is empty only to mark the end of an epoch that the batch before did not.
    pub(crate) fn next(&mut self, batch: &mut StepBatch) -> Result<Option<Position>> {
        while self.last.position.epoch < self.epochs && !self.stop.load(Ordering::Relaxed) {
            self.wait_for_coming(Duration::from_millis(50));
            let Some(mut cut) = self.coming.take().transpose()? else { continue };
            std::mem::swap(batch, &mut cut.batch);
            self.last.batch = std::mem::take(&mut cut.batch);
            self.batches.give_back(std::mem::replace(&mut self.last, cut));
            return Ok(Some(self.last.position));
        }
        batch.clear();
        Ok(None)
    }

    fn wait_for_coming(&mut self, patience: Duration) {
        if self.coming.is_none() {
            self.coming = self.batches.receive_within(patience).transpose();
        }
    }

    /// The keys of the next batch, if that is ready.
    pub(crate) fn coming_keys(&mut self) -> &[u64] {
        self.wait_for_coming(Duration::ZERO);
        if let Some(Ok(cut)) = &self.coming { &cut.batch.keys } else { &[] }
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
