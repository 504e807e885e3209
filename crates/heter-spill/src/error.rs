//! What can go wrong with a spill file.

use std::io;
use std::path::PathBuf;

/// Why a call failed. The file then holds the records that it held before.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file could not be created, grown, written or read.
    #[error("cannot {action} the spill file in {}: {source}", dir.display())]
    #[non_exhaustive]
    Io {
        /// What was being done.
        action: &'static str,
        /// The folder of the file.
        dir: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },
    /// The folder lies in memory, as one on tmpfs does.
    #[error("{} is itself in memory, so spilling there frees none: choose a spill_dir on a disk", dir.display())]
    #[non_exhaustive]
    InMemory {
        /// The folder.
        dir: PathBuf,
    },
    /// A record is not as it was written.
    #[error("the spill file in {} is damaged at byte {offset}: load the last checkpoint", dir.display())]
    #[non_exhaustive]
    Damaged {
        /// The folder of the file.
        dir: PathBuf,
        /// Where the record starts.
        offset: u64,
    },
    /// The file belongs to the process that this one was forked from, which goes on changing it.
    #[error("a forked process cannot use rows that its parent keeps on disk")]
    Forked,
    /// The index is out of memory or full, or the number of threads is out of range.
    #[error(transparent)]
    Index(#[from] heter_table::Error),
}

pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;
