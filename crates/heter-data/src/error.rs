//! What can be wrong with an input.

use std::io;
use std::path::{Path, PathBuf};

/// Why data could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be opened, read or decompressed.
    #[error("{}: {cause}", file.display())]
    #[non_exhaustive]
    Io {
        /// The input.
        file: PathBuf,
        /// What the system or the decompressor reported.
        cause: io::Error,
    },
    /// One line is malformed. [`Options::skip_bad_lines`](crate::Options::skip_bad_lines) passes
    /// over these.
    #[error("{}:{line}: {problem}", file.display())]
    #[non_exhaustive]
    BadLine {
        /// The input.
        file: PathBuf,
        /// The line, or the row of a Parquet or Arrow file, from 1.
        line: u64,
        /// The column, the fault and its remedy.
        problem: String,
    },
    /// A line shows that the file as a whole needs an option to be read rightly.
    #[error("{}:{line}: {problem}", file.display())]
    #[non_exhaustive]
    Ambiguous {
        /// The input.
        file: PathBuf,
        /// The line, or the row of a Parquet or Arrow file, from 1.
        line: u64,
        /// The column, the doubt and the option that settles it.
        problem: String,
    },
    /// The file is in no format that is read.
    #[error("{}: {problem}", file.display())]
    #[non_exhaustive]
    Unreadable {
        /// The input.
        file: PathBuf,
        /// What it seems to be instead.
        problem: String,
    },
    /// The file's columns do not fit the options or the schema.
    #[error("{}: {problem}", file.display())]
    #[non_exhaustive]
    Columns {
        /// The input.
        file: PathBuf,
        /// Which column, and what to do.
        problem: String,
    },
    /// The inputs hold no example.
    #[error("{}: no examples: {reason}", file.display())]
    #[non_exhaustive]
    Empty {
        /// The first input.
        file: PathBuf,
        /// What was found instead.
        reason: String,
    },
    /// An input has lines, and none of them is an example. Skipping bad lines never hides this.
    #[error("{}: every line is bad, as in {first}", file.display())]
    #[non_exhaustive]
    NoGoodLine {
        /// The input.
        file: PathBuf,
        /// What is wrong with its first line.
        first: String,
    },
    /// A row that was given to a [`RowEncoder`](crate::RowEncoder) does not suit the schema.
    #[error("{problem}")]
    #[non_exhaustive]
    Value {
        /// The column and the fault.
        problem: String,
    },
    /// An option or a saved schema has a value that no file could satisfy.
    #[error("{problem}")]
    #[non_exhaustive]
    Option {
        /// Which value, and what to do.
        problem: String,
    },
}

impl Error {
    pub(crate) fn io(file: &Path, cause: io::Error) -> Self {
        Self::Io { file: file.into(), cause }
    }

    /// Whether it only tells that a [`Pipe`](crate::pipe::Pipe) has paused.
    pub(crate) fn is_pause(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::WouldBlock)
    }

    pub(crate) fn bad_line(file: &Path, line: u64, problem: impl Into<String>) -> Self {
        Self::BadLine { file: file.into(), line, problem: problem.into() }
    }

    pub(crate) fn ambiguous(file: &Path, line: u64, problem: impl Into<String>) -> Self {
        Self::Ambiguous { file: file.into(), line, problem: problem.into() }
    }

    pub(crate) fn unreadable(file: &Path, problem: impl Into<String>) -> Self {
        Self::Unreadable { file: file.into(), problem: problem.into() }
    }

    pub(crate) fn columns(file: &Path, problem: impl Into<String>) -> Self {
        Self::Columns { file: file.into(), problem: problem.into() }
    }

    pub(crate) fn option(problem: impl Into<String>) -> Self {
        Self::Option { problem: problem.into() }
    }

    pub(crate) fn no_good_line(file: &Path, first: &Error) -> Self {
        Self::NoGoodLine { file: file.into(), first: first.to_string() }
    }

    pub(crate) fn empty(file: &Path, reason: impl Into<String>) -> Self {
        Self::Empty { file: file.into(), reason: reason.into() }
    }
}

/// A value as a message shows it: quoted, short, and with no control characters.
pub(crate) fn quote(value: &[u8]) -> String {
    const SHOWN: usize = 40;
    let text = String::from_utf8_lossy(&value[..value.len().min(4 * SHOWN + 4)]);
    let shown: String = text.chars().take(SHOWN).collect();
    let rest = if shown.len() < text.len() { "…" } else { "" };
    format!("'{}{rest}'", shown.replace(char::is_control, "\u{fffd}"))
}

pub(crate) fn too_many_values() -> String {
    format!("more than {} values in one example, which is the limit", crate::MAX_VALUES)
}
