//! Errors from the Parquet decoder, which trusts parts of a file and panics where they lie.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use parquet::errors::{ParquetError, Result as ParquetResult};

use crate::Error;

thread_local! {
    static DECODING: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic of this thread would become an error, so that a program's hook need not print it.
pub fn is_decoding() -> bool {
    DECODING.get()
}

/// Runs a step of the decoder, and turns its error or its panic into an error that names `file`.
pub(super) fn guarded<T>(file: &Path, step: impl FnOnce() -> ParquetResult<T>) -> Result<T, Error> {
    DECODING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(step));
    DECODING.set(false);
    let cause = match outcome {
        Ok(Ok(done)) => return Ok(done),
        Ok(Err(cause)) => cause.to_string(),
        Err(_) => "its parts contradict each other".into(),
    };
    let problem = if cause.contains("Disabled feature") {
        format!("its compression is not read ({cause}); save it with snappy, gzip, zstd or lz4")
    } else {
        format!("the Parquet file is truncated or damaged ({cause})")
    };
    Err(Error::unreadable(file, problem))
}

pub(super) fn damaged(problem: &str) -> ParquetError {
    ParquetError::General(problem.into())
}
