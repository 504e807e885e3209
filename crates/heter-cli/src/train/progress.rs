//! A bar with the rate and the running loss on a terminal, and a line per epoch anywhere.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::feed::Position;
use crate::output::{count, note};

/// About how many of the latest examples the running loss covers.
const MEMORY: f64 = 20_000.0;

pub(super) struct Progress {
    bar: ProgressBar,
    epochs: u64,
    at: Position,
    started: Instant,
    drawn: Instant,
    examples: u64,
    this_epoch: Mean,
    running: Mean,
}

#[derive(Default)]
struct Mean {
    loss: f64,
    examples: f64,
}

impl Mean {
    fn add(&mut self, loss: f64, examples: f64, kept: f64) {
        *self = Self { loss: self.loss * kept + loss, examples: self.examples * kept + examples };
    }

    fn get(&self) -> f64 {
        self.loss / self.examples.max(1.0)
    }
}

impl Progress {
    /// `epoch_examples` is `None` if the data has not been counted.
    pub(super) fn new(at: Position, epochs: u64, epoch_examples: Option<u64>) -> Self {
        let (bar, now) = (ProgressBar::no_length(), Instant::now());
        let (this_epoch, running) = Default::default();
        let progress =
            Self { bar, epochs, at, started: now, drawn: now, examples: 0, this_epoch, running };
        progress.set_length(epoch_examples);
        progress
    }

    /// Counts a batch of `examples` with a summed `loss`, after which training is at `position`.
    pub(super) fn advance(&mut self, examples: usize, loss: f64, position: Position) {
        self.examples += examples as u64;
        self.this_epoch.add(loss, examples as f64, 1.0);
        self.running.add(loss, examples as f64, MEMORY / (MEMORY + examples as f64));
        let Position { epoch, seen, .. } = position;
        if std::mem::replace(&mut self.at, position).epoch < epoch {
            let (epochs, loss) = (self.epochs, std::mem::take(&mut self.this_epoch).get());
            self.note(format_args!("epoch {epoch}/{epochs}: training loss {loss:.4}"));
            self.set_length(Some(seen.examples));
        } else if self.drawn.elapsed() > Duration::from_millis(100) {
            self.drawn = Instant::now();
            let (rate, loss) = (count(self.examples_per_s() as u64), self.running.get());
            self.bar.set_prefix(format!("epoch {}/{}", epoch + 1, self.epochs));
            self.bar.set_message(format!("{rate} examples/s, loss {loss:.4}"));
            self.bar.set_position(epoch * seen.examples + position.examples);
        }
    }

    pub(super) fn note(&self, text: impl std::fmt::Display) {
        self.bar.suspend(|| note(text));
    }

    pub(super) fn examples_per_s(&self) -> f64 {
        self.examples as f64 / self.started.elapsed().as_secs_f64().max(1e-9)
    }

    fn set_length(&self, epoch_examples: Option<u64>) {
        let template = match epoch_examples {
            Some(examples) => {
                self.bar.set_length(examples.saturating_mul(self.epochs));
                "{prefix} {wide_bar} {msg}, {eta} left"
            }
            None => "{spinner} {prefix}: {human_pos} examples, {msg}",
        };
        self.bar.set_style(ProgressStyle::with_template(template).expect("a valid template"));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
