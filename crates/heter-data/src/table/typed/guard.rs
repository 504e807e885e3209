//! Errors from the decoders, which trust parts of a file and panic where they lie.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use crate::Error;

thread_local! {
    static DECODING: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic of this thread would become an error, so that a program's hook need not print it.
pub fn is_decoding() -> bool {
    DECODING.get()
}

/// Why a decoder cannot go on.
pub(super) enum Fault {
    Damaged(String),
    /// The file is sound, and holds what is not read.
    Refused(String),
}

impl<E: std::error::Error> From<E> for Fault {
    fn from(cause: E) -> Self {
        Self::Damaged(cause.to_string())
    }
}

/// Runs a step of a decoder, and turns its error or its panic into an error that names `file`.
pub(super) fn guarded<T>(file: &Path, step: impl FnOnce() -> Result<T, Fault>) -> Result<T, Error> {
    DECODING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(step));
    DECODING.set(false);
    let cause = match outcome {
        Ok(Ok(done)) => return Ok(done),
        Ok(Err(Fault::Refused(problem))) => return Err(Error::unreadable(file, problem)),
        Ok(Err(Fault::Damaged(cause))) => cause,
        Err(_) => "its parts contradict each other".into(),
    };
    Err(Error::unreadable(file, format!("the file is truncated or damaged ({cause})")))
}
