//! The bad lines that a reader has passed over.

use heter_data::Reader;
use serde::{Deserialize, Serialize};

/// Their number, and what was wrong with the first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Skipped {
    pub(crate) lines: u64,
    first: String,
}

impl Skipped {
    pub(crate) fn by(reader: &Reader) -> Self {
        let first = reader.first_skipped().map(ToString::to_string).unwrap_or_default();
        Self { lines: reader.skipped_lines(), first }
    }

    /// Counts one more.
    pub fn add(&mut self, bad_line: &heter_data::Error) {
        if self.lines == 0 {
            self.first = bad_line.to_string();
        }
        self.lines += 1;
    }

    /// Their number.
    pub fn lines(&self) -> u64 {
        self.lines
    }

    /// A line for the user, if there are any.
    pub fn note(&self) -> Option<String> {
        let Self { lines, first } = self;
        (*lines > 0).then(|| format!("bad lines skipped: {lines}; the first is {first}"))
    }
}
