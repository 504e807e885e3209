//! What can go wrong in a step.

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No table has this name.
    #[error("there is no table '{name}' (there are: {})", known.join(", "))]
    UnknownTable {
        /// The name that was asked for.
        name: String,
        /// The names of the tables.
        known: Vec<String>,
    },
    /// A table refused the call.
    #[error("table '{table}': {cause}")]
    Table {
        /// The table's name.
        table: String,
        /// Its reason.
        cause: heter_store::Error,
    },
    /// Another rank or caller failed, did not answer, or made another call.
    #[error(transparent)]
    Comm(#[from] heter_comm::Error),
    /// An argument is out of range, or does not go with the others.
    #[error("option '{option}': {reason}")]
    Option {
        /// The argument's name.
        option: &'static str,
        /// What is wrong with it.
        reason: String,
    },
}

impl Error {
    pub(crate) fn option(option: &'static str, reason: impl ToString) -> Self {
        Self::Option { option, reason: reason.to_string() }
    }

    pub(crate) fn table(table: &str, cause: impl Into<heter_store::Error>) -> Self {
        Self::Table { table: table.to_owned(), cause: cause.into() }
    }
}

pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;
