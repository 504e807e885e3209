//! What can go wrong in opening or asking a model.

use std::path::PathBuf;

/// A failure to open an export, or a bad request.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The export is missing, damaged or malformed, or does not fit in memory.
    #[error(transparent)]
    Export(#[from] heter_checkpoint::Error),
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
