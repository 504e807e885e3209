//! One variant for each way in which saving or loading can go wrong.

use std::io;
use std::path::{Path, PathBuf};

/// A failure to write or read a checkpoint, an export or one of Paddle's files.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    /// The operating system refused.
    #[error("{}: cannot {action}: {cause}", path.display())]
    Io { path: PathBuf, action: &'static str, cause: io::Error },
    /// Nothing was ever committed there.
    #[error("{}: no checkpoint here", path.display())]
    NoCheckpoint { path: PathBuf },
    /// No export has that prefix.
    #[error("{}: no export here (expected files named PREFIX_dist0.safetensors or PREFIX_dist0.pdparams)", path.display())]
    NoExport { path: PathBuf },
    /// Another writer holds the folder.
    #[error("{}: another writer is using this folder; stop it or save elsewhere", path.display())]
    Locked { path: PathBuf },
    /// A file is not the one that was written: cut short, changed, or put in another's place.
    #[error("{}: damaged: {reason}", path.display())]
    Damaged { path: PathBuf, reason: String },
    /// A file breaks the rules of its format.
    #[error("{}: {reason}", path.display())]
    Malformed { path: PathBuf, reason: String },
    /// A line of a text table breaks the rules of its layout.
    #[error("{}:{line}: {reason}", path.display())]
    Line { path: PathBuf, line: u64, reason: String },
    /// A later release wrote the file.
    #[error("{}: format version {found} is newer than version {supported}, the last that this release reads; upgrade heter-ps", path.display())]
    NewerVersion { path: PathBuf, found: u64, supported: u64 },
    /// A delta's base is gone.
    #[error("{}: this delta builds on {}, which is missing", path.display(), base.display())]
    MissingBase { path: PathBuf, base: PathBuf },
    /// A delta's base has been replaced by a checkpoint of another run.
    #[error("{}: this delta builds on checkpoint {expected}, but {} is {found}, from another run", path.display(), base.display())]
    ForeignBase { path: PathBuf, base: PathBuf, expected: String, found: String },
    /// There is no table or tensor of that name.
    #[error("{}: no {kind} is named '{name}' (there are: {})", path.display(), known.join(", "))]
    Unknown { path: PathBuf, kind: &'static str, name: String, known: Vec<String> },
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

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), action, cause }
    }

    pub(crate) fn damaged(path: &Path, reason: impl ToString) -> Self {
        Self::Damaged { path: path.into(), reason: reason.to_string() }
    }

    pub(crate) fn malformed(path: &Path, reason: impl ToString) -> Self {
        Self::Malformed { path: path.into(), reason: reason.to_string() }
    }
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
