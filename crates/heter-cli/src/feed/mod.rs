//! Batches in a repeatable order, parsed on a thread of their own.
//!
//! The data is cut into windows by its content alone, and each is permuted by (seed, epoch,
//! window). So a [`Position`] names one place in one sequence, whatever the threads and ranks.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, bounded};
use heter_data::{Batch, Dataset, Reader};
use heter_table::internal::prefetch;
use serde::{Deserialize, Serialize};

use crate::input::Skipped;
use crate::output::count;
use crate::random::Random;

/// A window closes at this many examples, or at this many features (64 MB) if that comes first.
const WINDOW_EXAMPLES: usize = 1 << 16;
const WINDOW_FEATURES: usize = 1 << 22;
/// Examples between looks at a window's size.
const READ_EXAMPLES: usize = 64;

/// Consecutive examples of a dataset.
#[derive(Clone)]
pub(crate) struct Span {
    pub(crate) data: Dataset,
    /// Their numbers, which may run past the end of the data.
    pub(crate) examples: Range<u64>,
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
    fn add(&mut self, window: &Window) {
        let batch = &window.examples;
        for (bounds, label) in batch.offsets().windows(2).zip(batch.labels()) {
            let range = bounds[0]..bounds[1];
            let features = batch.keys()[range.clone()].iter().zip(&batch.values()[range]);
            let terms = features.map(|(key, value)| key ^ u64::from(value.to_bits()));
            let example = terms.fold(label.to_bits().into(), u64::wrapping_add);
            self.digest = heter_table::owner_hash(self.digest ^ example);
        }
        self.examples += batch.len() as u64;
        self.all = window.last;
    }
}

#[derive(Default)]
struct Window {
    examples: Batch,
    /// The examples still to be handed out, the next one last.
    order: Vec<u32>,
    /// Whether the epoch ends with it.
    last: bool,
    seen: Seen,
    skipped: Skipped,
}

impl Window {
    /// Starts to load an example that is soon to be handed out, and the bounds of a later one. A
    /// window is far larger than the cache, and a shuffle reads all over it.
    fn prefetch(&self) {
        let ahead = |turns| self.order.iter().nth_back(turns).map(|&example| example as usize);
        let (Some(soon), Some(later)) = (ahead(4), ahead(8)) else { return };
        let (examples, offsets) = (&self.examples, self.examples.offsets());
        prefetch(&offsets[later..later + 2]);
        let features = offsets[soon]..offsets[soon + 1];
        prefetch(&examples.keys()[features.clone()]);
        prefetch(&examples.slots()[features.clone()]);
        prefetch(&examples.values()[features]);
    }
}

/// One reading of a span, window by window.
struct Windows {
    reader: Reader,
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
        Ok(Self { reader, left, count: 0, seen: Seen::default() })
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
            "cannot resume, since the data differs: {difference}\n\
             give the same files in the same order, or train the model on new data with --init"
        )
    }

    fn read(&mut self, window: &mut Window) -> Result<()> {
        let examples = &mut window.examples;
        examples.clear();
        window.last = false;
        while !window.last
            && examples.len() < WINDOW_EXAMPLES
            && examples.keys().len() < WINDOW_FEATURES
        {
            let read = self.reader.read(examples, self.left.min(READ_EXAMPLES as u64) as usize)?;
            self.left -= read as u64;
            window.last = read < READ_EXAMPLES;
        }
        window.skipped = Skipped::by(&self.reader);
        self.count += 1;
        self.seen.add(window);
        Ok(())
    }
}

impl Span {
    pub(crate) fn whole(data: Dataset) -> Self {
        Self { data, examples: 0..u64::MAX }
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
    fn catch_up(&self) -> Result<(Windows, Option<Window>)> {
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
    fn produce(
        &self,
        (mut windows, mut held): (Windows, Option<Window>),
        full: &Sender<Result<Window>>,
        spent: &Receiver<Window>,
    ) -> Result<()> {
        let Position { mut epoch, examples: mut done, mut seen } = self.from;
        let mut unsent = None;
        while epoch < self.epochs {
            let mut window = match held.take() {
                Some(window) => window,
                None => {
                    let mut window =
                        unsent.take().or_else(|| spent.try_recv().ok()).unwrap_or_default();
                    windows.read(&mut window)?;
                    window
                }
            };
            if epoch == 0 {
                seen = windows.seen;
            }
            let (len, last) = (window.examples.len(), window.last);
            window.seen = seen;
            window.order.clear();
            window.order.extend((0..len as u32).rev());
            if let Some(seed) = self.shuffle {
                Random::new(&[seed, epoch, windows.count - 1]).shuffle(&mut window.order);
            }
            window.order.truncate(windows.seen.examples.saturating_sub(done) as usize);
            if !last && window.order.is_empty() {
                unsent = Some(window);
            } else if full.send(Ok(window)).is_err() {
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

/// The consumer's end. It holds one window while the thread fills the next.
pub(crate) struct Feed {
    full: Receiver<Result<Window>>,
    spent: Sender<Window>,
    window: Window,
    position: Position,
    epochs: u64,
    stop: Arc<AtomicBool>,
    /// Of every `ranks` examples in a batch, the one at `rank` is handed out.
    rank: usize,
    ranks: usize,
    taken: usize,
}

impl Feed {
    /// Returns when the data is known to be that of `route.from`. Once `stop` is set, the feed no
    /// longer waits for input.
    pub(crate) fn start(route: Route, stop: Arc<AtomicBool>) -> Result<Self> {
        let ((send_full, full), (spent, take_spent)) = (bounded(0), bounded(2));
        let (position, epochs) = (route.from, route.epochs);
        let start = route.catch_up()?;
        // Nothing joins the thread, since it may be blocked on a pipe. It ends at its next send.
        let produce = move || {
            if let Err(error) = route.produce(start, &send_full, &take_spent) {
                let _ = send_full.send(Err(error));
            }
        };
        let thread = thread::Builder::new().name("reader".into());
        thread.spawn(produce).context("cannot start the thread that reads the data")?;
        let window = Window::default();
        Ok(Self { full, spent, window, position, epochs, stop, rank: 0, ranks: 1, taken: 0 })
    }

    /// Hands out only the slice of each batch that is `rank`'s among `ranks`.
    pub(crate) fn slice(self, rank: usize, ranks: usize) -> Self {
        Self { rank, ranks, ..self }
    }

    /// The examples in all slices of the last batch.
    pub(crate) fn taken(&self) -> usize {
        self.taken
    }

    /// Replaces `batch` with the next `size` examples, or fewer where an epoch ends. Returns the
    /// position after them, or `None` at the end or when stopped.
    ///
    /// A batch is empty only to mark the end of an epoch that the batch before did not.
    pub(crate) fn next(&mut self, batch: &mut Batch, size: usize) -> Result<Option<Position>> {
        batch.clear();
        if self.position.epoch >= self.epochs {
            return Ok(None);
        }
        self.taken = 0;
        while self.taken < size {
            match self.window.order.pop() {
                Some(example) => {
                    if self.taken == self.rank + batch.len() * self.ranks {
                        self.window.prefetch();
                        batch.push_from(&self.window.examples, example as usize);
                    }
                    self.taken += 1;
                }
                None if self.window.last => break,
                None if self.receive()? => {}
                None => return Ok(None),
            }
        }
        self.position.seen = self.window.seen;
        self.position.examples += self.taken as u64;
        if self.window.order.is_empty() && std::mem::take(&mut self.window.last) {
            (self.position.epoch, self.position.examples) = (self.position.epoch + 1, 0);
        }
        Ok(Some(self.position))
    }

    /// The bad lines up to the end of the current window.
    pub(crate) fn skipped(&self) -> &Skipped {
        &self.window.skipped
    }

    fn receive(&mut self) -> Result<bool> {
        // The thread takes this one as soon as it has handed over its own, so two are enough.
        let _ = self.spent.try_send(std::mem::take(&mut self.window));
        while !self.stop.load(Ordering::Relaxed) {
            match self.full.recv_timeout(Duration::from_millis(50)) {
                Ok(window) => {
                    self.window = window?;
                    return Ok(true);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => bail!("the thread that reads the data died"),
            }
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use heter_data::Options;

    use super::*;

    /// `examples` examples with one key each, all different.
    fn span(examples: usize) -> (Span, tempfile::NamedTempFile) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let lines: String = (0..examples).map(|at| format!("{},{at}\n", at % 2)).collect();
        std::fs::write(&file, format!("label,id\n{lines}")).unwrap();
        (Span::whole(Dataset::open([&file], &Options::new()).unwrap()), file)
    }

    fn batches(route: Route, size: usize) -> Vec<(Vec<u64>, Position)> {
        let (mut feed, mut batch) = (Feed::start(route, Arc::default()).unwrap(), Batch::default());
        let next = || feed.next(&mut batch, size).unwrap().map(|at| (batch.keys().to_vec(), at));
        std::iter::from_fn(next).collect()
    }

    fn keys(route: Route, size: usize) -> Vec<u64> {
        batches(route, size).into_iter().flat_map(|(keys, _)| keys).collect()
    }

    fn shuffled(span: &Span, seed: u64, from: Position) -> Route {
        Route { span: span.clone(), shuffle: Some(seed), from, epochs: 2 }
    }

    #[test]
    fn each_epoch_is_another_permutation_whatever_the_batch_size() {
        for examples in [257, WINDOW_EXAMPLES, WINDOW_EXAMPLES + 1] {
            let (span, _file) = span(examples);
            let mut plain = keys(Route::once(span.clone()), 1000);
            let both = keys(shuffled(&span, 1, Position::default()), 256);
            assert_eq!((plain.len(), both.len()), (examples, 2 * examples));
            assert!(both == keys(shuffled(&span, 1, Position::default()), 77));
            assert!(both != keys(shuffled(&span, 2, Position::default()), 256));
            let (first, second) = both.split_at(examples);
            assert!(first != second && first != plain);
            plain.sort_unstable();
            for mut epoch in [first.to_vec(), second.to_vec()] {
                epoch.sort_unstable();
                assert!(epoch == plain);
            }
        }
    }

    #[test]
    fn a_feed_continues_from_any_position() {
        for (examples, size) in [(WINDOW_EXAMPLES, 1 << 15), (WINDOW_EXAMPLES + 9000, 24_000)] {
            let (span, _file) = span(examples);
            let all = batches(shuffled(&span, 1, Position::default()), size);
            for (at, (_, position)) in all.iter().enumerate() {
                assert!(batches(shuffled(&span, 1, *position), size) == all[at + 1..], "{at}");
            }
        }
    }

    #[test]
    fn a_span_gives_its_own_examples_in_order() {
        let (whole, _file) = span(300);
        let part = Span { examples: 100..228, ..whole.clone() };
        assert_eq!(keys(Route::once(part), 50), keys(Route::once(whole), 50)[100..228]);
    }
}
