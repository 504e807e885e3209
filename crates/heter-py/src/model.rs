//! A model of `heter-ps train`, which predicts from raw column values.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use heter_train::data::Cells;
use heter_train::serve::{self, Follower, Options};
use heter_train::{Error, Scorer};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::exceptions::{PyFileNotFoundError, PyMemoryError, PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyList, PyString};

use crate::error::exception;
use crate::fork::work;

#[pyclass(frozen, module = "heter_ps._native")]
pub(crate) struct Model {
    follower: Mutex<Follower>,
    /// Locked only to copy or replace the pointer.
    scorer: Mutex<Arc<Scorer>>,
}

/// A column as the Python half hands it over.
#[derive(FromPyObject)]
enum Column<'py> {
    /// Each item is a `str` or a `float`.
    Items(Bound<'py, PyList>),
    Signed(PyReadonlyArray1<'py, i64>),
    Unsigned(PyReadonlyArray1<'py, u64>),
    Singles(PyReadonlyArray1<'py, f32>),
    Doubles(PyReadonlyArray1<'py, f64>),
}

impl Column<'_> {
    fn cells(&self) -> PyResult<Cells> {
        let mut cells = Cells::default();
        match self {
            Self::Items(items) => {
                for item in items {
                    match item.cast::<PyFloat>() {
                        Ok(number) => cells.push_f64(number.value()),
                        Err(_) => cells.push(item.cast::<PyString>()?.to_str()?),
                    }
                }
            }
            Self::Signed(all) => all.as_slice()?.iter().for_each(|x| cells.push(x)),
            Self::Unsigned(all) => all.as_slice()?.iter().for_each(|x| cells.push(x)),
            Self::Singles(all) => all.as_slice()?.iter().for_each(|&x| cells.push_f32(x)),
            Self::Doubles(all) => all.as_slice()?.iter().for_each(|&x| cells.push_f64(x)),
        }
        Ok(cells)
    }
}

fn locked<T>(value: &Mutex<T>) -> MutexGuard<'_, T> {
    value.lock().unwrap_or_else(PoisonError::into_inner)
}

/// As [`work`], for a call that fails as a model does.
fn run<T: Send>(py: Python<'_>, call: impl FnOnce() -> Result<T, Error> + Send) -> PyResult<T> {
    work(py, || Ok(call()))?.map_err(|error| {
        let message = error.to_string();
        match error {
            Error::Export(serve::Error::Export(cause)) => exception(cause),
            Error::Export(serve::Error::NothingSaved { .. }) => {
                PyFileNotFoundError::new_err(message)
            }
            Error::Export(serve::Error::Spill(_)) => PyOSError::new_err(message),
            Error::Export(serve::Error::Table {
                cause: heter_table::Error::OutOfMemory { .. },
                ..
            }) => PyMemoryError::new_err(message),
            _ => PyValueError::new_err(message),
        }
    })
}

impl Model {
    fn scorer(&self) -> Arc<Scorer> {
        locked(&self.scorer).clone()
    }
}

#[pymethods]
impl Model {
    #[new]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        memory_bytes: Option<usize>,
        spill_dir: Option<PathBuf>,
    ) -> PyResult<Self> {
        let options = memory_bytes.into_iter().fold(Options::new(), Options::memory_bytes);
        let options = spill_dir.into_iter().fold(options, Options::spill_dir);
        run(py, || {
            let follower = Follower::open_with(path, &options)?;
            let scorer = Arc::new(Scorer::new(follower.server().current())?);
            Ok(Self { follower: follower.into(), scorer: scorer.into() })
        })
    }

    fn columns(&self) -> Vec<String> {
        self.scorer().encoder().columns().to_vec()
    }

    fn version(&self) -> String {
        self.scorer().model().version().into()
    }

    /// Whether the column `name` holds lists, or `None` if the model does not use it.
    fn takes_lists(&self, name: &str) -> Option<bool> {
        let scorer = self.scorer();
        Some(scorer.encoder().takes_lists(scorer.encoder().slot_of(name)?))
    }

    fn refresh(&self, py: Python<'_>) -> PyResult<bool> {
        run(py, || {
            let mut follower = locked(&self.follower);
            // Even a poll that fails may have taken the good deltas before the bad one.
            let (polled, newest) = (follower.poll(), follower.server().current());
            let is_new = !Arc::ptr_eq(&newest, self.scorer().model());
            if is_new {
                let scorer = Arc::new(Scorer::new(newest)?);
                let _old = std::mem::replace(&mut *locked(&self.scorer), scorer);
            }
            Ok(polled.map(|_| is_new)?)
        })
    }

    fn predict<'py>(
        &self,
        py: Python<'py>,
        columns: Vec<(String, Column<'py>)>,
    ) -> PyResult<Bound<'py, PyArray1<f32>>> {
        let columns = columns.into_iter().map(|(name, column)| Ok((name, column.cells()?)));
        let columns = columns.collect::<PyResult<Vec<_>>>()?;
        Ok(PyArray1::from_vec(py, run(py, || self.scorer().predict(&columns))?))
    }
}
