//! Cutting windows into batches.

use anyhow::Result;

use super::window::Window;
use super::{Batch, Dedup, Line, Outlet, Position};
use crate::input::Skipped;

/// Of every `ranks` examples in a batch of `batch`, the one at `rank`.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub(crate) batch: usize,
    pub(crate) rank: usize,
    pub(crate) ranks: usize,
}

impl Share {
    /// All of each batch.
    pub(crate) fn whole(batch: usize) -> Self {
        Self { batch, rank: 0, ranks: 1 }
    }
}

/// A share of one batch, and how far the feed has come after it.
#[derive(Default)]
pub(super) struct Cut {
    pub(super) batch: Batch,
    /// The examples in all shares.
    pub(super) examples: usize,
    pub(super) position: Position,
    pub(super) skipped: Skipped,
}

pub(super) struct Cutter {
    windows: Line<Window>,
    window: Window,
    share: Share,
    position: Position,
    dedup: Dedup,
}

impl Cutter {
    pub(super) fn new(windows: Line<Window>, share: Share, position: Position) -> Self {
        Self { windows, window: Window::default(), share, position, dedup: Dedup::default() }
    }

    /// Sends every batch up to the end of `epochs`, or until nobody listens.
    pub(super) fn produce(mut self, epochs: u64, out: &Outlet<Cut>) -> Result<()> {
        while self.position.epoch < epochs {
            let mut cut = out.spare();
            self.fill(&mut cut)?;
            if !out.send(cut) {
                break;
            }
        }
        Ok(())
    }

    fn fill(&mut self, cut: &mut Cut) -> Result<()> {
        let (Share { batch: size, rank, ranks }, batch) = (self.share, &mut cut.batch);
        batch.clear();
        let mut taken = 0;
        while taken < size {
            match self.window.order.pop() {
                Some(example) => {
                    if taken == rank + batch.len() * ranks {
                        self.window.prefetch();
                        batch.push(self.window.example(example));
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
        batch.join_rows(&mut self.dedup)?;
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
