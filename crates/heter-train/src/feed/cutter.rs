//! Cutting windows into batches.

use super::batch::{Dedup, StepBatch};
use super::position::Position;
use super::stage::{Outlet, Stage};
use super::window::Window;
use crate::error::Result;
use crate::skipped::Skipped;

/// Of every `ranks` examples in a batch of `batch`, the one at `rank`.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub(crate) batch: usize,
    pub(crate) rank: usize,
    pub(crate) ranks: usize,
    /// Whether the features that have one key share a row.
    pub(crate) joins_rows: bool,
    /// Whether the last examples of an epoch count less and less.
    pub(crate) tapers: bool,
}

/// A share of one batch, and how far the feed has come after it.
#[derive(Default)]
pub(super) struct Cut {
    pub(super) batch: StepBatch,
    /// The examples in all shares.
    pub(super) examples: usize,
    pub(super) position: Position,
    pub(super) skipped: Skipped,
}

pub(super) struct Cutter {
    windows: Stage<Window>,
    window: Window,
    share: Share,
    position: Position,
    dedup: Dedup,
}

impl Cutter {
    pub(super) fn new(windows: Stage<Window>, share: Share, position: Position) -> Self {
        Self { windows, window: Window::default(), share, position, dedup: Dedup::default() }
    }

    /// Sends every batch up to the end of `epochs`, or until nobody listens.
    pub(super) fn produce(mut self, epochs: u64, out: &Outlet<Cut>) -> Result {
        while self.position.epoch < epochs {
            let mut cut = out.spare();
            self.fill(&mut cut)?;
            if !out.send(cut) {
                break;
            }
        }
        Ok(())
    }

    fn fill(&mut self, cut: &mut Cut) -> Result {
        let Share { batch: size, rank, ranks, joins_rows, tapers } = self.share;
        let batch = &mut cut.batch;
        batch.clear();
        let mut taken = 0;
        while taken < size {
            match self.window.order.pop() {
                Some(example) => {
                    if taken == rank + batch.len() * ranks {
                        self.window.prefetch();
                        let mut example = self.window.examples.get(example);
                        if tapers && self.window.last {
                            example.weight *= self.window.taper();
                        }
                        batch.push(example);
                    }
                    taken += 1;
                }
                None if self.window.last => break,
                None => {
                    // The reader takes this one once it has handed over its own, so two are enough.
                    self.windows.give_back(std::mem::take(&mut self.window));
                    self.window = self.windows.receive()?;
                }
            }
        }
        if joins_rows {
            batch.join_rows(&mut self.dedup)?;
        }
        self.position.seen = self.window.seen;
        self.position.examples += taken as u64;
        if self.window.order.is_empty() && std::mem::take(&mut self.window.last) {
            (self.position.epoch, self.position.examples) = (self.position.epoch + 1, 0);
        }
        (cut.examples, cut.position) = (taken, self.position);
        cut.skipped.clone_from(&self.window.skipped);
        Ok(())
    }
}
