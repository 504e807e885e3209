//! Keys for ids that are text.

use numpy::PyArray1;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use xxhash_rust::xxh3::xxh3_64;

/// XXH3 of each id's bytes, which for a `str` are its UTF-8. Stored models depend on it.
#[pyfunction]
pub(crate) fn hash_ids<'py>(ids: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyArray1<i64>>> {
    let hash = |id: PyResult<Bound<PyAny>>| {
        let id = id?;
        let hash = match (id.cast::<PyString>(), id.cast::<PyBytes>()) {
            (Ok(text), _) => xxh3_64(text.to_str()?.as_bytes()),
            (_, Ok(bytes)) => xxh3_64(bytes.as_bytes()),
            _ => return Err(PyTypeError::new_err(format!("an id is {id:?}, but must be text"))),
        };
        Ok(hash.cast_signed())
    };
    Ok(PyArray1::from_vec(ids.py(), ids.try_iter()?.map(hash).collect::<PyResult<_>>()?))
}
