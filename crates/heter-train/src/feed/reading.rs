//! One reading of some examples, window by window.

use std::ops::Range;
use std::sync::Arc;

use heter_data::{Dataset, Reader};

use super::position::Seen;
use super::window::{Example, Examples, Window};
use crate::error::{Error, Result};
use crate::profile::Sample;
use crate::skipped::Skipped;

/// Examples between looks at a window's size. Saved positions depend on where windows end.
const READ_EXAMPLES: u64 = 64;

/// Consecutive examples of one dataset after those of another. Their numbers may run past its end.
#[derive(Clone, Default)]
pub(crate) struct Span(pub(crate) Vec<(Dataset, Range<u64>)>);

impl Span {
    pub(crate) fn of(data: Dataset, examples: Range<u64>) -> Self {
        Self(vec![(data, examples)])
    }
}

pub(crate) struct Reading {
    /// Each with the number of examples that it has yet to give.
    readers: Vec<(Reader, u64)>,
    /// Room for the example that is being read.
    one: heter_data::Batch,
    /// The windows read so far.
    pub(super) windows: u64,
    seen: Seen,
    /// The last of them, if it has yet to be handed out.
    pub(super) held: Option<Window>,
}

impl Reading {
    pub(super) fn new(span: &Span) -> Result<Self> {
        let open = |(data, examples): &(Dataset, Range<u64>)| {
            let mut reader = data.reader();
            reader.skip(examples.start)?;
            Ok((reader, examples.end - examples.start))
        };
        let readers = span.0.iter().map(open).collect::<Result<_>>()?;
        Ok(Self { readers, one: Default::default(), windows: 0, seen: Seen::default(), held: None })
    }

    /// Reads the first window of `span`, and holds it for a feed, since a pipe gives it only once.
    pub(crate) fn sample(span: &Span) -> Result<(Self, Sample)> {
        let (mut reading, mut window) = (Self::new(span)?, Window::default());
        reading.read(&mut window)?;
        let sample = window.sample();
        Ok((Self { held: Some(window), ..reading }, sample))
    }

    pub(crate) fn seen(&self) -> Seen {
        self.seen
    }

    /// Reads as far as an earlier run had, and checks that the examples are the same.
    pub(super) fn retrace(&mut self, earlier: Seen) -> Result {
        while !self.seen.all && (earlier.all || self.seen.examples < earlier.examples) {
            let mut window = self.held.take().unwrap_or_default();
            self.read(&mut window)?;
            self.held = Some(window);
        }
        let (was, now) = (earlier.examples, self.seen.examples);
        let difference = match (earlier.all, self.seen.all) {
            _ if self.seen == earlier => return Ok(()),
            (true, _) if now != was => format!("it had {was} training examples, and now has {now}"),
            (false, true) if now < was => {
                format!("it had at least {was} training examples, and now has {now}")
            }
            _ => format!("the first {was} examples are not the same"),
        };
        Err(Error::Refused(format!(
            "cannot resume, since the data differs: {difference}; \
             give the same files in the same order, or train the model on new data with --init"
        )))
    }

    pub(super) fn read(&mut self, window: &mut Window) -> Result {
        let examples = Arc::make_mut(&mut window.examples);
        examples.clear();
        window.last = false;
        while !window.last && !examples.is_full() {
            let mut read = 0;
            while read < READ_EXAMPLES && self.read_example(examples)? {
                read += 1;
            }
            window.last = read < READ_EXAMPLES;
        }
        window.skipped = Skipped::by(&self.readers[0].0);
        self.windows += 1;
        self.seen.all = window.last;
        Ok(())
    }

    /// Moves the next example to `window`, if there is one.
    fn read_example(&mut self, window: &mut Examples) -> Result<bool> {
        let one = &mut self.one;
        one.clear();
        for (reader, left) in self.readers.iter_mut().filter(|(_, left)| *left > 0) {
            if reader.read(one, 1)? == 0 {
                *left = 0;
                continue;
            }
            *left -= 1;
            let (Some(&label), Some(&weight)) = (one.labels().first(), one.weights().first())
            else {
                return Err(Error::Setting("the data was opened without its labels".into()));
            };
            let (keys, slots, values) = (one.keys(), one.slots(), one.values());
            self.seen.add(keys, values, label, weight);
            window.push(Example { label, weight, keys, slots, values });
            return Ok(true);
        }
        Ok(false)
    }
}
