//! The Python exception for each error.

use heter_ps::{Error, TableError, checkpoint};
use pyo3::PyErr;
use pyo3::exceptions::{
    PyFileExistsError, PyFileNotFoundError, PyMemoryError, PyOSError, PyRuntimeError, PyValueError,
};

pyo3::create_exception!(
    heter_ps,
    TableFullError,
    PyRuntimeError,
    "New rows do not fit under the table's limit. The table is as it was before the call."
);

type Raise = fn(String) -> PyErr;

/// The exception for `error`, with its whole message. Bad arguments and files are `ValueError`s.
pub(crate) fn exception(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let raise: Raise = match &error {
        Error::Table { cause, .. } => match cause {
            TableError::Full { .. } | TableError::BatchAboveLimit { .. } => TableFullError::new_err,
            cause if cause.is_out_of_memory() => PyMemoryError::new_err,
            TableError::Budget { .. } => PyMemoryError::new_err,
            TableError::Spill(heter_spill::Error::Io { source, .. }) => {
                return os_error(source, &error);
            }
            TableError::Spill(_) => PyOSError::new_err,
            TableError::Offloaded | TableError::Table(heter_table::Error::Device(_)) => {
                PyRuntimeError::new_err
            }
            TableError::Optimizer(heter_optim::Error::Offload { source, .. }) => {
                return os_error(source, &error);
            }
            _ => PyValueError::new_err,
        },
        Error::Checkpoint(cause) => match cause {
            checkpoint::Error::Io { cause, .. } => return os_error(cause, &error),
            checkpoint::Error::NoCheckpoint { .. } | checkpoint::Error::MissingBase { .. } => {
                PyFileNotFoundError::new_err
            }
            checkpoint::Error::Occupied { .. } => PyFileExistsError::new_err,
            checkpoint::Error::OutOfMemory { .. } => PyMemoryError::new_err,
            checkpoint::Error::Locked { .. } => PyOSError::new_err,
            checkpoint::Error::Comm(_) => PyRuntimeError::new_err,
            _ => PyValueError::new_err,
        },
        Error::Device(heter_ps::device::Error::OutOfMemory { .. }) => PyMemoryError::new_err,
        Error::EarlierSave { .. } => PyOSError::new_err,
        Error::Comm(_) | Error::Device(_) => PyRuntimeError::new_err,
        _ => PyValueError::new_err,
    };
    raise(error.to_string())
}

/// Python picks the subclass, such as `PermissionError`, by the number.
fn os_error(cause: &std::io::Error, error: &Error) -> PyErr {
    match cause.raw_os_error() {
        Some(number) => PyOSError::new_err((number, error.to_string())),
        None => PyOSError::new_err(error.to_string()),
    }
}

pub(crate) fn not_json(error: serde_json::Error) -> PyErr {
    PyValueError::new_err(error.to_string())
}
