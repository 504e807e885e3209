//! One pass over the examples.

use std::fmt;

use crate::dataset::Shared;
use crate::input::Input;
use crate::source::{Examples, OpenInput};
use crate::{Batch, Dataset, Error};

/// Reads the examples of a [`Dataset`] in order, holding one input open at a time.
pub struct Reader {
    data: Dataset,
    opened_inputs: usize,
    current: Option<Box<dyn Examples>>,
    outcome: Outcome,
    skipped_lines: u64,
    first_skipped: Option<Error>,
    skipped_id: String,
}

/// What one input has given so far. Bad lines are skipped only beside good ones.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) found_example: bool,
    refusal: Option<Error>,
}

impl Outcome {
    pub(crate) fn skip(&mut self, bad_line: &Error) {
        if let (None, Error::BadLine { file, .. }) = (&self.refusal, bad_line) {
            self.refusal = Some(Error::no_good_line(file, bad_line));
        }
    }

    /// Ends one input, and starts the next.
    pub(crate) fn finish(&mut self) -> Result<(), Error> {
        let Self { found_example, refusal } = std::mem::take(self);
        refusal.filter(|_| !found_example).map_or(Ok(()), Err)
    }
}

impl Reader {
    pub(crate) fn new(data: Dataset) -> Self {
        let outcome = Outcome::default();
        Self {
            data,
            opened_inputs: 0,
            current: None,
            outcome,
            skipped_lines: 0,
            first_skipped: None,
            skipped_id: String::new(),
        }
    }

    /// Appends up to `examples` to `batch`, and returns how many: fewer only at the end.
    ///
    /// # Errors
    /// If an input cannot be read, does not fit the schema, or has a bad line that is not to be
    /// skipped, or only bad lines. `batch` then holds the examples before the fault.
    pub fn read(&mut self, batch: &mut Batch, examples: usize) -> Result<usize, Error> {
        Ok(self.fill(batch, examples, true)?.unwrap_or(0))
    }

    /// Appends up to `examples` to `batch`, and returns how many, or `None` at the end. It returns
    /// right after a bad line that it skips, and once it has an example, where a pipe pauses.
    ///
    /// Pauses are noticed in text that is opened with a schema, for a single pass and without labels.
    ///
    /// # Errors
    /// As [`read`](Self::read).
    pub fn read_ready(
        &mut self,
        batch: &mut Batch,
        examples: usize,
    ) -> Result<Option<usize>, Error> {
        self.fill(batch, examples, false)
    }

    fn fill(
        &mut self,
        batch: &mut Batch,
        examples: usize,
        waits: bool,
    ) -> Result<Option<usize>, Error> {
        let mut read = 0;
        while read < examples {
            let has_news = read > 0;
            let Some(current) = &mut self.current else {
                let next = self.data.0.inputs.get(self.opened_inputs);
                let may_wait = !waits && has_news && next.is_some_and(Input::is_stream);
                if may_wait || !self.open_next()? {
                    return Ok(has_news.then_some(read));
                }
                continue;
            };
            match current.next(batch) {
                Ok(true) => {
                    read += 1;
                    self.outcome.found_example = true;
                }
                Ok(false) => {
                    self.current = None;
                    self.outcome.finish()?;
                }
                Err(error) if error.is_pause() && has_news && !waits => break,
                Err(error) if error.is_pause() => {}
                Err(error) => {
                    batch.abandon_example();
                    if !(self.data.0.options.skip_bad_lines
                        && matches!(error, Error::BadLine { .. }))
                    {
                        return Err(error);
                    }
                    self.outcome.skip(&error);
                    self.skipped_lines += 1;
                    self.first_skipped.get_or_insert(error);
                    if !waits {
                        self.skipped_id = String::from_utf8_lossy(current.bad_id()).into();
                        break;
                    }
                }
            }
        }
        Ok(Some(read))
    }

    /// Passes over up to `examples`, and returns how many: fewer only at the end.
    ///
    /// # Errors
    /// As [`read`](Self::read): the lines are checked, so positions agree with it.
    pub fn skip(&mut self, examples: u64) -> Result<u64, Error> {
        const STEP: u64 = 64;
        let (mut batch, mut skipped) = (Batch::default(), 0);
        while let read @ 1.. = self.read(&mut batch, (examples - skipped).min(STEP) as usize)? {
            skipped += read as u64;
            batch.clear();
        }
        Ok(skipped)
    }

    /// How many bad lines have been passed over so far.
    pub fn skipped_lines(&self) -> u64 {
        self.skipped_lines
    }

    /// What was wrong with the first of them.
    pub fn first_skipped(&self) -> Option<&Error> {
        self.first_skipped.as_ref()
    }

    /// The [id](Batch::id) of the bad line after which [`read_ready`](Self::read_ready) last
    /// returned. Empty if the line is too damaged to show one.
    pub fn skipped_id(&self) -> &str {
        &self.skipped_id
    }

    fn open_next(&mut self) -> Result<bool, Error> {
        let Shared { inputs, schema, options, opened, .. } = &*self.data.0;
        if let Some((index, examples)) = opened.lock().take() {
            (self.opened_inputs, self.current) = (index, Some(examples));
        }
        let Some(input) = inputs.get(self.opened_inputs) else { return Ok(false) };
        if options.single_pass {
            input.stop_spooling();
        }
        if self.current.is_none() {
            let source = OpenInput::open(input, options, Some(schema))?;
            self.current = source.map(|source| source.bind(schema, options)).transpose()?;
        }
        self.opened_inputs += 1;
        Ok(true)
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader")
            .field("opened_inputs", &self.opened_inputs)
            .field("skipped_lines", &self.skipped_lines)
            .finish_non_exhaustive()
    }
}
