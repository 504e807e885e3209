//! What can go wrong in opening or asking a model.

use std::path::PathBuf;

/// A failure to open an export, or a bad request.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    /// The export is missing, damaged or malformed.
    #[error(transparent)]
    Export(#[from] heter_checkpoint::Error),
    /// The operating system would not map a file.
    #[error("{}: cannot map: {cause}", path.display())]
    Map { path: PathBuf, cause: std::io::Error },
    /// A table has two rows for one key.
    #[error("{}: table '{table}' has key {key} twice", path.display())]
    RepeatedKey { path: PathBuf, table: String, key: u64 },
    /// The model has no table of that name.
    #[error("no table is named '{name}' (there are: {})", known.join(", "))]
    UnknownTable { name: String, known: Vec<String> },
    /// A request does not fit the table, or the table does not fit in an index.
    #[error("table '{table}': {cause}")]
    Table { table: String, cause: heter_table::Error },
}
