//! Torch's offsets as those of a table.

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

/// A copy of the `starts` of bags, which ends with the number of `keys` if it `has_last` or not.
/// `None` unless they rise from 0 to that number.
#[pyfunction]
pub(crate) fn rising_offsets<'py>(
    starts: PyReadonlyArray1<'py, i64>,
    keys: i64,
    has_last: bool,
) -> Option<Bound<'py, PyArray1<i64>>> {
    let mut offsets = Vec::with_capacity(starts.as_array().len() + 1);
    match starts.as_slice() {
        Ok(all) => offsets.extend_from_slice(all),
        Err(_) => offsets.extend(starts.as_array()),
    }
    offsets.extend((!has_last).then_some(keys));
    let rises = offsets.first() == Some(&0) && offsets.last() == Some(&keys) && offsets.is_sorted();
    rises.then(|| PyArray1::from_vec(starts.py(), offsets))
}
