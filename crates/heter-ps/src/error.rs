//! What can go wrong in a parameter server.

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No table has this name.
    #[error("there is no table '{name}' (there are: {})", known.join(", "))]
    #[non_exhaustive]
    UnknownTable {
        /// The name that was asked for.
        name: String,
        /// The names of the tables.
        known: Vec<String>,
    },
    /// A table refused the call. Unless it reports an [overflow](TableError::is_overflow), it is as
    /// it was before.
    #[error("table '{table}': {cause}")]
    #[non_exhaustive]
    Table {
        /// The table's name.
        table: String,
        /// Its reason.
        cause: TableError,
    },
    /// An optimizer could not be made.
    #[error(transparent)]
    Optimizer(#[from] heter_optim::Error),
    /// A GPU is missing or could not be set up.
    #[error(transparent)]
    Device(#[from] heter_device::Error),
    /// A checkpoint or another file could not be written or read.
    #[error(transparent)]
    Checkpoint(#[from] heter_checkpoint::Error),
    /// Another rank or handle failed, did not answer, or made another call.
    #[error(transparent)]
    Comm(#[from] heter_comm::Error),
    /// A save in the background has failed. The folder's last checkpoint is still whole.
    #[error("an earlier save failed in the background: {reason}")]
    #[non_exhaustive]
    EarlierSave {
        /// Its error.
        reason: String,
    },
    /// What was saved does not fit the table that is to load it.
    #[error("cannot load table '{table}': {reason}")]
    #[non_exhaustive]
    Mismatch {
        /// The table's name.
        table: String,
        /// How the two differ.
        reason: String,
    },
    /// An option is out of range, or does not go with the others.
    #[error("option '{option}': {reason}")]
    #[non_exhaustive]
    Option {
        /// The option's name.
        option: &'static str,
        /// What is wrong with it.
        reason: String,
    },
    /// The id is not that of one of the server's devices.
    #[error("device {id} is not in use (the devices are {devices:?})")]
    #[non_exhaustive]
    UnknownDevice {
        /// The id that was asked for.
        id: usize,
        /// The ids of the devices.
        devices: Vec<usize>,
    },
    /// The keys of a pass could not be collected.
    #[error("cannot collect the keys of the pass: {reason}")]
    #[non_exhaustive]
    Pass {
        /// What stood in the way.
        reason: String,
    },
}

/// Why one table refused a call.
pub type TableError = heter_store::Error;

impl Error {
    pub(crate) fn option(option: &'static str, reason: impl ToString) -> Self {
        Self::Option { option, reason: reason.to_string() }
    }

    pub(crate) fn mismatch(table: &str, reason: impl ToString) -> Self {
        Self::Mismatch { table: table.to_owned(), reason: reason.to_string() }
    }

    pub(crate) fn table(table: &str, cause: impl Into<TableError>) -> Self {
        Self::Table { table: table.to_owned(), cause: cause.into() }
    }
}

impl From<heter_step::Error> for Error {
    fn from(error: heter_step::Error) -> Self {
        match error {
            heter_step::Error::UnknownTable { name, known } => Self::UnknownTable { name, known },
            heter_step::Error::Table { table, cause } => Self::Table { table, cause },
            heter_step::Error::Comm(cause) => Self::Comm(cause),
            heter_step::Error::Option { option, reason } => Self::Option { option, reason },
        }
    }
}

pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;
