//! What can go wrong in a table.

use crate::{MAX_DIM, MAX_GRADIENT};

/// Why a call failed. After any but [`Overflow`](Self::Overflow), the table is as it was before.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The width of the rows is out of range.
    #[error("dim is {dim}, but must be from 1 to {MAX_DIM}")]
    Dim {
        /// The width that was asked for.
        dim: usize,
    },
    /// The initial values are not a distribution.
    #[error("cannot draw initial values from {init:?}: {reason}")]
    Init {
        /// The distribution that was asked for.
        init: crate::Init,
        /// What is wrong with it.
        reason: &'static str,
    },
    /// A slice does not fit the batch.
    #[error("{what} has {actual} values, expected {expected} ({rows} rows of {width})", expected = rows.saturating_mul(*width))]
    Length {
        /// The argument.
        what: &'static str,
        /// Its length.
        actual: usize,
        /// The rows that it should hold.
        rows: usize,
        /// The values in each of them.
        width: usize,
    },
    /// The offsets or weights of a batch of bags are malformed.
    #[error("bad bags: {0}")]
    Bags(String),
    /// One call was given more keys or bags than positions can count.
    #[error("a batch of {len} is too large: one call takes at most {} keys or bags", u32::MAX - 1)]
    BatchTooLarge {
        /// The keys or bags in the batch.
        len: usize,
    },
    /// One call on a GPU was given too many keys or bags.
    #[error("a batch of {len} is too large: one call on a GPU takes at most 2^30 keys or bags")]
    GpuBatchTooLarge {
        /// The keys or bags in the batch.
        len: usize,
    },
    /// A GPU is missing, out of memory or has failed.
    #[error(transparent)]
    Device(#[from] heter_device::Error),
    /// The summed gradient of a key is NaN, infinite or too large to square.
    #[error(
        "the gradient of key {key} sums to {value:e}, but must be finite and at most {MAX_GRADIENT:e} in size"
    )]
    Gradient {
        /// The lowest such key.
        key: u64,
        /// The first such element of its sum.
        value: f32,
    },
    /// Valid gradients would have left NaN or an infinity in some rows. Those keep their weights and
    /// state; the push has updated all others.
    #[error(
        "the update of key {key} overflows, so its row keeps its old values (the rest of the push is applied; lower the rate or the weight decay)"
    )]
    Overflow {
        /// The lowest such key.
        key: u64,
    },
    /// A value to be stored is NaN or infinite.
    #[error("a value for key {key} is {value}, but must be finite")]
    Value {
        /// The first such key.
        key: u64,
        /// The first such element of its row.
        value: f32,
    },
    /// A value to be stored is too large for a 16-bit type.
    #[error("a value for key {key} is {value}, but {dtype} ends at {}", dtype.largest())]
    Range {
        /// The first such key.
        key: u64,
        /// The first such element of its row.
        value: f32,
        /// The type of the table's weights.
        dtype: crate::Precision,
    },
    /// No [`Precision`](crate::Precision) has this name.
    #[error("there is no dtype {name:?} (choose from float32, bfloat16, float16)")]
    UnknownDtype {
        /// The name that was asked for.
        name: String,
    },
    /// The system would not give more memory.
    #[error("out of host memory: cannot map {bytes} more bytes")]
    OutOfMemory {
        /// The size of the request that failed.
        bytes: usize,
    },
    /// A shard has used up its row numbers.
    #[error("one shard holds at most {} rows: use more shards", u32::MAX - 1)]
    TooManyRows,
    /// The number of threads is out of range.
    #[error("cannot start {threads} threads: {reason}")]
    Threads {
        /// The number that was asked for.
        threads: usize,
        /// What stood in the way.
        reason: String,
    },
}

/// Checks the width of a table's rows.
pub fn check_dim(dim: usize) -> Result<(), Error> {
    if (1..=MAX_DIM).contains(&dim) { Ok(()) } else { Err(Error::Dim { dim }) }
}

/// Checks that a slice of `actual` values holds `rows` rows of `width`.
pub fn check_length(
    what: &'static str,
    actual: usize,
    rows: usize,
    width: usize,
) -> Result<(), Error> {
    if rows.checked_mul(width) == Some(actual) {
        Ok(())
    } else {
        Err(Error::Length { what, actual, rows, width })
    }
}

/// Checks that `values` holds one row of `width` finite numbers for each of `keys`.
pub fn check_values(keys: &[u64], values: &[f32], width: usize) -> Result<(), Error> {
    check_length("values", values.len(), keys.len(), width)?;
    match values.iter().position(|value| !value.is_finite()) {
        Some(at) => Err(Error::Value { key: keys[at / width], value: values[at] }),
        None => Ok(()),
    }
}
