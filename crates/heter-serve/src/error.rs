//! What can go wrong in opening or asking a model.

use std::path::PathBuf;

/// A failure to open a model, or a bad request.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The checkpoint or export is missing, damaged or malformed, or does not fit in memory.
    #[error(transparent)]
    Export(#[from] heter_checkpoint::Error),
    /// Nothing was ever saved there.
    #[error("{}: no checkpoint or export here", path.display())]
    #[non_exhaustive]
    NothingSaved {
        /// Where one was looked for.
        path: PathBuf,
    },
    /// A table's files do not add up to the rows that the checkpoint says it has.
    #[error("{}: table '{table}' should have {expected} rows, but its files give {found}", path.display())]
    #[non_exhaustive]
    Miscounted {
        /// The checkpoint.
        path: PathBuf,
        /// The table.
        table: String,
        /// The number in the manifest.
        expected: u64,
        /// The number that the files give.
        found: usize,
    },
    /// A value of the metadata is not of the type that was asked for.
    #[error("{}: metadata '{name}': {reason}", path.display())]
    #[non_exhaustive]
    Metadata {
        /// The checkpoint or export.
        path: PathBuf,
        /// The value's name.
        name: String,
        /// What does not fit.
        reason: String,
    },
    /// The budget cannot hold even the index.
    #[error(
        "a budget of {given} bytes of memory is too small: the index of {keys} rows and the buffers need {needed}"
    )]
    #[non_exhaustive]
    Budget {
        /// [`Options::memory_bytes`](crate::Options::memory_bytes).
        given: usize,
        /// The rows of all tables.
        keys: usize,
        /// The least budget that would do.
        needed: usize,
    },
    /// The file of the rows beyond the budget could not be made, written or read.
    #[error(transparent)]
    Spill(#[from] heter_spill::Error),
    /// A table has two rows for one key.
    #[error("{}: table '{table}' has key {key} twice", path.display())]
    #[non_exhaustive]
    RepeatedKey {
        /// The export's prefix.
        path: PathBuf,
        /// The table.
        table: String,
        /// The key.
        key: u64,
    },
    /// The model has no table of that name.
    #[error("no table is named '{name}' (there are: {})", known.join(", "))]
    #[non_exhaustive]
    UnknownTable {
        /// The name that was asked for.
        name: String,
        /// The names that there are.
        known: Vec<String>,
    },
    /// A request does not fit the table, or the table does not fit in an index.
    #[error("table '{table}': {cause}")]
    #[non_exhaustive]
    Table {
        /// The table.
        table: String,
        /// What does not fit.
        cause: heter_table::Error,
    },
}

pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;
