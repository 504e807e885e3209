//! One table's share of a call, borrowed from NumPy arrays.

use heter_ps::{Bags, Pooling, Pull, Push};
use numpy::{PyArrayDyn, PyArrayMethods, PyReadonlyArrayDyn, PyReadwriteArrayDyn};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// The twin of `Request` in `_store.py`.
#[derive(FromPyObject)]
pub(crate) struct Request<'py> {
    table: String,
    keys: Bound<'py, PyArrayDyn<u64>>,
    rows: Bound<'py, PyArrayDyn<f32>>,
    offsets: Option<Bound<'py, PyArrayDyn<usize>>>,
    mean: bool,
    weights: Option<Bound<'py, PyArrayDyn<f32>>>,
}

/// A request whose arrays no other call may write to. `Rows` holds the results or the gradients.
pub(crate) struct Borrowed<'py, Rows> {
    batch: BorrowedBatch<'py>,
    rows: Rows,
}

struct BorrowedBatch<'py> {
    table: String,
    keys: PyReadonlyArrayDyn<'py, u64>,
    offsets: Option<PyReadonlyArrayDyn<'py, usize>>,
    pooling: Pooling,
    weights: Option<PyReadonlyArrayDyn<'py, f32>>,
}

impl<'py> Request<'py> {
    pub(crate) fn for_pull(self) -> PyResult<Borrowed<'py, PyReadwriteArrayDyn<'py, f32>>> {
        Ok(Borrowed { rows: self.rows.try_readwrite().map_err(in_use)?, batch: self.batch()? })
    }

    pub(crate) fn for_push(self) -> PyResult<Borrowed<'py, PyReadonlyArrayDyn<'py, f32>>> {
        Ok(Borrowed { rows: read(&self.rows)?, batch: self.batch()? })
    }

    fn batch(self) -> PyResult<BorrowedBatch<'py>> {
        Ok(BorrowedBatch {
            table: self.table,
            keys: read(&self.keys)?,
            offsets: self.offsets.as_ref().map(read).transpose()?,
            pooling: if self.mean { Pooling::Mean } else { Pooling::Sum },
            weights: self.weights.as_ref().map(read).transpose()?,
        })
    }
}

impl BorrowedBatch<'_> {
    fn bags(&self) -> PyResult<Option<Bags<'_>>> {
        let Some(offsets) = &self.offsets else { return Ok(None) };
        let bags = Bags::new(offsets.as_slice()?, self.pooling);
        let Some(weights) = &self.weights else { return Ok(Some(bags)) };
        Ok(Some(bags.weights(weights.as_slice()?)))
    }
}

impl Borrowed<'_, PyReadwriteArrayDyn<'_, f32>> {
    pub(crate) fn pull(&mut self) -> PyResult<Pull<'_>> {
        let Self { batch, rows } = self;
        let pull = Pull::new(&batch.table, batch.keys.as_slice()?, rows.as_slice_mut()?);
        Ok(batch.bags()?.into_iter().fold(pull, Pull::bags))
    }
}

impl Borrowed<'_, PyReadonlyArrayDyn<'_, f32>> {
    pub(crate) fn push(&self) -> PyResult<Push<'_>> {
        let Self { batch, rows } = self;
        let push = Push::new(&batch.table, batch.keys.as_slice()?, rows.as_slice()?);
        Ok(batch.bags()?.into_iter().fold(push, Push::bags))
    }
}

/// Borrows `array` for reading.
pub(crate) fn read<'py, T: numpy::Element>(
    array: &Bound<'py, PyArrayDyn<T>>,
) -> PyResult<PyReadonlyArrayDyn<'py, T>> {
    array.try_readonly().map_err(in_use)
}

fn in_use(_: numpy::BorrowError) -> PyErr {
    PyValueError::new_err("an array is the out of one call while another thread's call uses it")
}
