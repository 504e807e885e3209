//! Formats in which an example is a line of space-separated tokens.

mod bind;
mod detect;
mod infer;
mod syntax;
mod vw;

pub(crate) use bind::bind;
pub(crate) use detect::detect;
pub(crate) use infer::infer;

use crate::lines::{Line, Lines};
use crate::{Error, Format};

/// A text whose format is known and whose first lines have been looked at.
pub(crate) struct TokenFile {
    pub(crate) format: Format,
    pub(crate) lines: Lines,
    sample: Vec<Line>,
}

impl TokenFile {
    /// Returns `None` if the text has only comments.
    pub(crate) fn new(format: Format, lines: Lines, mut sample: Vec<Line>) -> Option<Self> {
        sample.retain(|line| syntax::tokens(&line.text).next().is_some());
        (!sample.is_empty()).then_some(Self { format, lines, sample })
    }

    /// The lines and the bytes in the sample.
    pub(crate) fn sample_size(&self) -> (usize, usize) {
        (self.sample.len(), self.sample.iter().map(|line| line.text.len()).sum())
    }

    /// The next line that holds an example, with its ending.
    pub(crate) fn next_text(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let mut line = Line::default();
        while self.lines.next(&mut line)? {
            line.check(&self.lines.file)?;
            if syntax::tokens(&line.text).next().is_some() {
                line.text.push(b'\n');
                return Ok(Some(line.text));
            }
        }
        Ok(None)
    }
}
