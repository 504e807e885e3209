//! One variant for each way in which saving or loading can go wrong.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

/// A failure to write or read a checkpoint, an export or one of Paddle's files.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused.
    #[error("{}: cannot {action}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What was being done, as a verb.
        action: &'static str,
        /// The system's error.
        cause: io::Error,
    },
    /// Nothing was ever committed there.
    #[error("{}: no checkpoint here", path.display())]
    #[non_exhaustive]
    NoCheckpoint {
        /// Where one was looked for.
        path: PathBuf,
    },
    /// No export has that prefix.
    #[error("{}: no export here (expected files named PREFIX_dist0.safetensors or PREFIX_dist0.pdparams)", path.display())]
    #[non_exhaustive]
    NoExport {
        /// Where one was looked for.
        path: PathBuf,
    },
    /// Another writer holds the folder.
    #[error("{}: another writer is using this folder; stop it or save elsewhere", path.display())]
    #[non_exhaustive]
    Locked {
        /// The folder.
        path: PathBuf,
    },
    /// A save would destroy what it did not write, and `overwrite` is not set.
    #[error("{}: it holds {holds}; choose another place, or set overwrite to replace it", path.display())]
    #[non_exhaustive]
    Occupied {
        /// The checkpoint, export or file that is in the way.
        path: PathBuf,
        /// What it holds.
        holds: String,
    },
    /// The system has no memory for a buffer whose size follows the data.
    #[error("out of memory: a save or load needs {bytes} more bytes")]
    #[non_exhaustive]
    OutOfMemory {
        /// The size that was refused.
        bytes: usize,
    },
    /// A file is not the one that was written: cut short, changed, or put in another's place.
    #[error("{}: damaged: {reason}", path.display())]
    #[non_exhaustive]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A file breaks the rules of its format.
    #[error("{}: {reason}", path.display())]
    #[non_exhaustive]
    Malformed {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A line of a text table breaks the rules of its layout.
    #[error("{}:{line}: {reason}", path.display())]
    #[non_exhaustive]
    Line {
        /// The file.
        path: PathBuf,
        /// The line, counted from 1.
        line: u64,
        /// What is wrong with it.
        reason: String,
    },
    /// A later release wrote the file.
    #[error("{}: format version {found} is newer than version {supported}, the last that this release reads; upgrade heter-ps", path.display())]
    #[non_exhaustive]
    NewerVersion {
        /// The manifest.
        path: PathBuf,
        /// Its version.
        found: u64,
        /// The newest version that this release reads.
        supported: u64,
    },
    /// A delta's base is gone.
    #[error("{}: this delta builds on {}, which is missing", path.display(), base.display())]
    #[non_exhaustive]
    MissingBase {
        /// The delta's folder.
        path: PathBuf,
        /// Where its base should be.
        base: PathBuf,
    },
    /// A delta's base has been replaced by a checkpoint of another run.
    #[error("{}: this delta builds on checkpoint {expected}, but {} is {found}, from another run", path.display(), base.display())]
    #[non_exhaustive]
    ForeignBase {
        /// The delta's folder.
        path: PathBuf,
        /// Where its base should be.
        base: PathBuf,
        /// The id that the delta names.
        expected: String,
        /// The id of the checkpoint that is there.
        found: String,
    },
    /// There is no table or tensor of that name.
    #[error("{}: no {kind} is named '{name}' (there are: {})", path.display(), known.join(", "))]
    #[non_exhaustive]
    Unknown {
        /// The checkpoint or export.
        path: PathBuf,
        /// `table` or `tensor`.
        kind: &'static str,
        /// The name that was asked for.
        name: String,
        /// The names that there are.
        known: Vec<String>,
    },
    /// The arguments contradict each other.
    #[error("{0}")]
    Invalid(String),
    /// Another rank failed its part of a collective save, or did not answer.
    #[error(transparent)]
    Comm(#[from] heter_comm::Error),
    /// The caller's table or model could not hand over its values.
    #[error(transparent)]
    Source(Box<dyn std::error::Error + Send + Sync>),
}

/// An [`Error::Invalid`] with a formatted reason.
macro_rules! invalid {
    ($($reason:tt)*) => { $crate::Error::Invalid(format!($($reason)*)) };
}

/// An [`Error::Damaged`] of a path, with a formatted reason.
macro_rules! damaged {
    ($path:expr, $($reason:tt)*) => { $crate::Error::Damaged { path: $path.into(), reason: format!($($reason)*) } };
}

/// An [`Error::Malformed`] of a path, with a formatted reason.
macro_rules! malformed {
    ($path:expr, $($reason:tt)*) => { $crate::Error::Malformed { path: $path.into(), reason: format!($($reason)*) } };
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), action, cause }
    }

    pub(crate) fn unknown(
        path: &Path,
        kind: &'static str,
        name: &str,
        known: impl Iterator<Item = impl Into<String>>,
    ) -> Self {
        let known = known.map(Into::into).collect();
        Self::Unknown { path: path.into(), kind, name: name.into(), known }
    }
}

/// Makes room for `additional` more elements, where growing `buffer` would abort for want of it.
pub fn reserve<T>(buffer: &mut Vec<T>, additional: usize) -> Result<()> {
    let bytes = additional.saturating_mul(size_of::<T>());
    buffer.try_reserve(additional).map_err(|_| Error::OutOfMemory { bytes })
}

/// As [`reserve`], for a set of keys.
pub(crate) fn reserve_keys(keys: &mut HashSet<u64>, additional: usize) -> Result<()> {
    let bytes = (keys.len() + additional) * size_of::<u64>();
    keys.try_reserve(additional).map_err(|_| Error::OutOfMemory { bytes })
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
