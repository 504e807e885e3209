//! What can go wrong in a table that trains.

/// Why a call failed. After any but an [overflow](Self::is_overflow), the table is as it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The batch is malformed, a gradient is refused, or memory ran out.
    #[error(transparent)]
    Table(#[from] heter_table::Error),
    /// The optimizer or its offloaded state failed.
    #[error(transparent)]
    Optimizer(#[from] heter_optim::Error),
    /// The file of the rows beyond the table's budget failed.
    #[error(transparent)]
    Spill(#[from] heter_spill::Error),
    /// A budget is too small for the index and one batch.
    #[error("{option} is {bytes}, but the index takes {index_bytes} bytes and one batch {batch_bytes} (raise it{})", if index_bytes < bytes { ", or use a smaller batch" } else { "" })]
    #[non_exhaustive]
    Budget {
        /// The option that sets it.
        option: &'static str,
        /// Its value.
        bytes: usize,
        /// What the index takes, with admission counts and the log of changes.
        index_bytes: usize,
        /// What the rows of the batch take, with the buffers.
        batch_bytes: usize,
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
    /// The table is at its limit, and its policy is to refuse.
    #[error(
        "{new} new keys do not fit: {rows} of {limit} rows are in use (raise the limit, or choose an eviction policy)"
    )]
    #[non_exhaustive]
    Full {
        /// The keys that needed rows.
        new: usize,
        /// The rows in the table.
        rows: usize,
        /// The limit, in rows.
        limit: usize,
    },
    /// One batch or pass needs more rows than the limit, and may not evict its own.
    #[error("one batch or pass needs {keys} rows, above the limit of {limit} (use a smaller one)")]
    #[non_exhaustive]
    BatchAboveLimit {
        /// Its distinct keys.
        keys: usize,
        /// The limit, in rows.
        limit: usize,
    },
    /// A push found the optimizer's state offloaded.
    #[error("the optimizer's state is offloaded: call reload first, or set reload_on_push")]
    Offloaded,
    /// The call has to wait until the pass has ended.
    #[error("{call} is not possible during a pass: call end_pass first")]
    #[non_exhaustive]
    PassOpen {
        /// The call.
        call: &'static str,
    },
    /// The call needs a pass.
    #[error("{call} needs a pass: call begin_pass first")]
    #[non_exhaustive]
    NoPass {
        /// The call.
        call: &'static str,
    },
    /// A key was pulled or pushed during a pass that was not prepared with it.
    #[error("key {key} is not one of this pass's keys")]
    #[non_exhaustive]
    OutsidePass {
        /// The first such key.
        key: u64,
    },
    /// The call is for tables of CTR rows.
    #[error("{call} needs a table of CTR rows")]
    #[non_exhaustive]
    NotCtr {
        /// The call.
        call: &'static str,
    },
    /// Records do not have the fields of the table's rows.
    #[error("field '{field}' {reason}")]
    #[non_exhaustive]
    Field {
        /// The field's name.
        field: String,
        /// What is wrong with it.
        reason: String,
    },
}

impl Error {
    /// Whether a push was refused for its summed gradients.
    pub fn is_bad_gradient(&self) -> bool {
        matches!(self, Self::Table(heter_table::Error::Gradient { .. }))
    }

    /// Whether a push was applied but for some rows, which it would have left with NaN or an
    /// infinity.
    pub fn is_overflow(&self) -> bool {
        matches!(self, Self::Table(heter_table::Error::Overflow { .. }))
    }

    /// Whether the host or a GPU had no memory for the call.
    pub fn is_out_of_memory(&self) -> bool {
        use heter_device::Error::{OutOfMemory, OutOfPinnedMemory};
        use heter_table::Error as Cause;
        let (Self::Table(cause)
        | Self::Optimizer(heter_optim::Error::Storage(cause))
        | Self::Spill(heter_spill::Error::Index(cause))) = self
        else {
            return false;
        };
        let on_gpu = matches!(cause, Cause::Device(OutOfMemory { .. } | OutOfPinnedMemory { .. }));
        on_gpu || matches!(cause, Cause::OutOfMemory { .. })
    }

    pub(crate) fn option(option: &'static str, reason: impl Into<String>) -> Self {
        Self::Option { option, reason: reason.into() }
    }
}

pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;
