//! The windows of a span in the order of the epochs, and the positions among them.

use std::ops::Range;

use anyhow::{Result, bail};
use heter_data::{Dataset, Reader};
use serde::{Deserialize, Serialize};

use super::Outlet;
use super::window::{Example, Window};
use crate::input::Skipped;
use crate::output::count;
use crate::random::Random;

/// Examples between looks at a window's size. Saved positions depend on where windows end.
const READ_EXAMPLES: u64 = 64;

/// Consecutive examples of a dataset.
#[derive(Clone)]
pub(crate) struct Span {
    pub(crate) data: Dataset,
    /// Their numbers, which may run past the end of the data.
    pub(crate) examples: Range<u64>,
}

impl Span {
    pub(crate) fn whole(data: Dataset) -> Self {
        Self { data, examples: 0..u64::MAX }
    }
}

/// How far a feed has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    /// Whole epochs done.
    pub(crate) epoch: u64,
    /// Examples done in this one.
    pub(crate) examples: u64,
    pub(crate) seen: Seen,
}

/// The part of the data that a position depends on: up to the end of its window in the first
/// epoch, and all of it from then on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Seen {
    pub(crate) examples: u64,
    /// Whether the data ends there.
    pub(crate) all: bool,
    digest: u64,
}

impl Seen {
    fn add(&mut self, example: Example) {
        if let Some(label) = example.label {
            let features = example.keys.iter().zip(example.values);
            let terms = features.map(|(key, value)| key ^ u64::from(value.to_bits()));
            let sum = terms.fold(label.to_bits().into(), u64::wrapping_add);
            self.digest = heter_table::owner_hash(self.digest ^ sum);
        }
        self.examples += 1;
    }
}

/// One reading of a span, window by window.
pub(super) struct Windows {
    reader: Reader,
    /// Room for the example that is being read.
    one: heter_data::Batch,
    left: u64,
    /// The windows read so far.
    count: u64,
    seen: Seen,
}

impl Windows {
    fn new(span: &Span) -> Result<Self> {
        let mut reader = span.data.reader();
        reader.skip(span.examples.start)?;
        let left = span.examples.end - span.examples.start;
        Ok(Self { reader, one: Default::default(), left, count: 0, seen: Seen::default() })
    }

    /// Reads as far as an earlier run had, and checks that the examples are the same.
    fn retrace(&mut self, window: &mut Window, earlier: Seen) -> Result<()> {
        while !self.seen.all && (earlier.all || self.seen.examples < earlier.examples) {
            self.read(window)?;
        }
        let [was, now] = [earlier, self.seen].map(|seen| count(seen.examples));
        let difference = match (earlier.all, self.seen.all) {
            _ if self.seen == earlier => return Ok(()),
            (true, _) if self.seen.examples != earlier.examples => {
                format!("it had {was} training examples, and now has {now}")
            }
            (false, true) if self.seen.examples < earlier.examples => {
                format!("it had at least {was} training examples, and now has {now}")
            }
            _ => format!("the first {was} examples are not the same"),
        };
        bail!(
            "cannot resume, since the data differs: {difference}; \
             give the same files in the same order, or train the model on new data with --init"
        )
    }

    fn read(&mut self, window: &mut Window) -> Result<()> {
        window.clear();
        while !window.last && !window.is_full() {
            let (wanted, mut read) = (self.left.min(READ_EXAMPLES), 0);
            while read < wanted && self.read_example(window)? {
                read += 1;
            }
            self.left -= read;
            window.last = read < READ_EXAMPLES;
        }
        window.skipped = Skipped::by(&self.reader);
        self.count += 1;
        self.seen.all = window.last;
        Ok(())
    }

    /// Moves the next example to `window`, if there is one.
    fn read_example(&mut self, window: &mut Window) -> Result<bool> {
        let one = &mut self.one;
        one.clear();
        if self.reader.read(one, 1)? == 0 {
            return Ok(false);
        }
        let example = Example {
            label: one.labels().first().copied(),
            bad_lines: self.reader.skipped_lines(),
            keys: one.keys(),
            slots: one.slots(),
            values: one.values(),
        };
        self.seen.add(example);
        window.push(example);
        Ok(true)
    }
}

/// What a feed goes through.
pub(crate) struct Route {
    pub(crate) span: Span,
    /// The seed of the shuffle, or `None` for the data's own order.
    pub(crate) shuffle: Option<u64>,
    pub(crate) from: Position,
    pub(crate) epochs: u64,
}

impl Route {
    /// Once through `span`, in its order.
    pub(crate) fn once(span: Span) -> Self {
        Self { span, shuffle: None, from: Position::default(), epochs: 1 }
    }

    /// Reads up to `self.from`, and checks the data against what that position has seen.
    ///
    /// In the first epoch this is the reading that the feed goes on with, so a pipe can resume.
    pub(super) fn catch_up(&self) -> Result<(Windows, Option<Window>)> {
        let (mut windows, mut window) = (Windows::new(&self.span)?, Window::default());
        windows.retrace(&mut window, self.from.seen)?;
        if (1..self.epochs).contains(&self.from.epoch) {
            return Ok((Windows::new(&self.span)?, None));
        }
        let window = (windows.count > 0).then_some(window);
        Ok((windows, window))
    }

    /// Sends every window from `self.from` on, or until nobody listens. `held` is the last that
    /// `windows` has read.
    pub(super) fn produce(
        &self,
        (mut windows, mut held): (Windows, Option<Window>),
        out: &Outlet<Window>,
    ) -> Result<()> {
        let Position { mut epoch, examples: mut done, mut seen } = self.from;
        let mut unsent = None;
        while epoch < self.epochs {
            let mut window = match held.take() {
                Some(window) => window,
                None => {
                    let mut window = unsent.take().unwrap_or_else(|| out.spare());
                    windows.read(&mut window)?;
                    window
                }
            };
            if epoch == 0 {
                seen = windows.seen;
            }
            let (len, last) = (window.len(), window.last);
            window.seen = seen;
            window.order.clear();
            window.order.extend((0..len as u32).rev());
            if let Some(seed) = self.shuffle {
                Random::new(&[seed, epoch, windows.count - 1]).shuffle(&mut window.order);
            }
            window.order.truncate(windows.seen.examples.saturating_sub(done) as usize);
            if !last && window.order.is_empty() {
                unsent = Some(window);
            } else if !out.send(window) {
                break;
            }
            if last {
                (epoch, done) = (epoch + 1, 0);
                if epoch < self.epochs {
                    windows = Windows::new(&self.span)?;
                }
            }
        }
        Ok(())
    }
}
