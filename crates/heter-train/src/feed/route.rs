//! The windows of a span in the order of the epochs.

use super::position::Position;
use super::reading::{Reading, Span};
use super::stage::Outlet;
use super::window::Window;
use crate::error::Result;
use crate::random::Random;

/// What a feed goes through.
pub(crate) struct Route {
    pub(crate) span: Span,
    /// The seed of the shuffle, or `None` for the data's own order.
    pub(crate) shuffle: Option<u64>,
    pub(crate) from: Position,
    pub(crate) epochs: u64,
}

impl Route {
    /// Reads up to `self.from`, and checks the data against what that position has seen.
    ///
    /// In the first epoch this is the reading that the feed goes on with, so a pipe can resume.
    pub(crate) fn catch_up(&self) -> Result<Reading> {
        let mut reading = Reading::new(&self.span)?;
        reading.retrace(self.from.seen)?;
        if (1..self.epochs).contains(&self.from.epoch) {
            Reading::new(&self.span)
        } else {
            Ok(reading)
        }
    }

    /// Sends every window from `self.from` on, or until nobody listens.
    pub(super) fn produce(&self, mut reading: Reading, out: &Outlet<Window>) -> Result {
        let Position { mut epoch, examples: mut done, mut seen } = self.from;
        let mut unsent = None;
        while epoch < self.epochs {
            let mut window = match reading.held.take() {
                Some(window) => window,
                None => {
                    let mut window = unsent.take().unwrap_or_else(|| out.spare());
                    reading.read(&mut window)?;
                    window
                }
            };
            if epoch == 0 {
                seen = reading.seen();
            }
            let (len, last) = (window.examples.len(), window.last);
            // Data that fits one window is read once.
            reading.held = (last && reading.windows == 1).then(|| window.clone());
            window.seen = seen;
            window.order.clear();
            window.order.extend((0..len as u32).rev());
            if let Some(seed) = self.shuffle {
                Random::new(&[seed, epoch, reading.windows - 1]).shuffle(&mut window.order);
            }
            window.order.truncate(reading.seen().examples.saturating_sub(done) as usize);
            if !last && window.order.is_empty() {
                unsent = Some(window);
            } else if !out.send(window) {
                break;
            }
            if last {
                (epoch, done) = (epoch + 1, 0);
                if epoch < self.epochs && reading.held.is_none() {
                    reading = Reading::new(&self.span)?;
                }
            }
        }
        Ok(())
    }
}
