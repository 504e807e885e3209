//! A table's whole state as named arrays: what `state_dict` and `pickle` keep.

use std::collections::{BTreeMap, BTreeSet};

use heter_ps::internal::is_state;
use heter_ps::{Dtype, Field, Records, Snapshot, field};
use heter_table::internal::check_values;
use heter_table::owner_of;
use numpy::{PyArray1, PyArrayDyn, PyReadonlyArrayDyn, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::request::read;

const KEYS: &str = "keys";
/// The table's tick, step and day, then its seed.
const CLOCK: &str = "clock";
/// What decides the order of eviction. Format version 1 lacks it.
const EVICTION: &str = "eviction";
/// The [`Share`] of the process that gave the arrays.
const SHARE: &str = "share";
/// What comes before the names of the admission counts' arrays.
const ADMISSION: &str = "admission.";

/// Whose rows a process holds: its rank, and the number of ranks.
pub(crate) type Share = [u64; 2];

/// Integers come as signed ones of the same bits, which every version of torch can hold.
pub(crate) fn to_arrays<'py>(
    py: Python<'py>,
    snapshot: &Snapshot,
    share: Share,
) -> PyResult<Bound<'py, PyDict>> {
    let arrays = PyDict::new(py);
    let signed = |values: &[u64]| PyArray1::<i64>::from_slice(py, bytemuck::cast_slice(values));
    let [tick, step, day] = [snapshot.tick, snapshot.step, snapshot.day.into()];
    arrays.set_item(CLOCK, signed(&[tick, step, day, snapshot.seed]))?;
    arrays.set_item(EVICTION, signed(&snapshot.eviction))?;
    arrays.set_item(SHARE, signed(&share))?;
    for (prefix, records) in [("", &snapshot.rows), (ADMISSION, &snapshot.admission)] {
        arrays.set_item(format!("{prefix}{KEYS}"), signed(records.keys()))?;
        for (field, words) in records.columns() {
            let flat = PyArray1::from_slice(py, words).call_method1("view", (dtype_of(field),))?;
            let array = flat.call_method1("reshape", (records.len(), field.width))?;
            arrays.set_item(format!("{prefix}{}", field.name), array)?;
        }
    }
    Ok(arrays)
}

/// Contiguous arrays by name.
pub(crate) struct Arrays<'py>(pub(crate) BTreeMap<String, Bound<'py, PyUntypedArray>>);

impl<'py> Arrays<'py> {
    /// The inverse of [`to_arrays`], for a table whose rows are like `rows`. Of a whole table,
    /// a rank takes its own share. The state of another rule is left out.
    pub(crate) fn snapshot(&self, rows: &Records, share: Share) -> PyResult<Snapshot> {
        let is_row_array = |name: &&str| {
            ![KEYS, CLOCK, EVICTION, SHARE].contains(name) && !name.starts_with(ADMISSION)
        };
        let given = self.0.keys().map(String::as_str).filter(is_row_array);
        let given = BTreeSet::from_iter(given.filter(|name| is_state(name)));
        let own = rows.fields().iter().filter(|field| is_state(&field.name));
        // Adagrad's rules share a name for states of different widths.
        let fits = |field: &Field| {
            self.0.get(&field.name).is_some_and(|array| array.shape().last() == Some(&field.width))
        };
        let fitting = own.clone().filter(|field| fits(field)).count();
        // A part of this rule's own state is damage, which the missing array reports.
        let fresh_state = fitting < given.len() || given.is_empty() && own.count() > 0;
        let is_read = |field: &&Field| match is_state(&field.name) {
            true => !fresh_state,
            false => field.name == field::WEIGHTS || self.0.contains_key(&field.name),
        };
        let read = Records::new(Vec::from_iter(rows.fields().iter().filter(is_read).cloned()));
        let mut snapshot = Snapshot::new(self.records("", &read)?);
        snapshot.fresh_state = fresh_state;
        // Format version 1 has only the first two fields of the admission counts.
        let mut fields = snapshot.admission.fields().to_vec();
        if !fields[2..]
            .iter()
            .any(|field| self.0.contains_key(&format!("{ADMISSION}{}", field.name)))
        {
            fields.truncate(2);
        }
        snapshot.admission = self.records(ADMISSION, &Records::new(fields))?;
        if self.0.contains_key(EVICTION) {
            let saved = self.bits::<u64>(EVICTION, "int64", &[snapshot.eviction.len()])?;
            snapshot.eviction.copy_from_slice(saved.as_slice()?);
        }
        let clock = self.bits::<u64>(CLOCK, "int64", &[4])?;
        let clock = clock.as_slice()?;
        (snapshot.tick, snapshot.step) = (clock[0], clock[1]);
        snapshot.day = u32::try_from(clock[2])
            .map_err(|_| PyValueError::new_err(format!("day {} is out of range", clock[2])))?;
        snapshot.seed = clock[3];
        let saved = self.bits::<u64>(SHARE, "int64", &[2])?;
        match saved.as_slice()? {
            saved if saved == share => {}
            [0, 1] => {
                snapshot.rows = owned(&snapshot.rows, share);
                snapshot.admission = owned(&snapshot.admission, share);
            }
            saved => {
                return Err(PyValueError::new_err(format!(
                    "these are only the rows of rank {} of {}, and this is rank {} of {} \
                     (a table's save and restore work on any number of ranks)",
                    saved[0], saved[1], share[0], share[1]
                )));
            }
        }
        Ok(snapshot)
    }

    fn records(&self, prefix: &str, like: &Records) -> PyResult<Records> {
        let name = format!("{prefix}{KEYS}");
        let rows = self.get(&name)?.len();
        let keys = self.bits::<u64>(&name, "int64", &[rows])?;
        let mut records = Records::zeroed(like.fields().clone(), keys.as_slice()?);
        for (field, words) in records.columns_mut() {
            let name = format!("{prefix}{}", field.name);
            let given = self.bits::<u32>(&name, dtype_of(field), &[rows, field.width])?;
            words.copy_from_slice(given.as_slice()?);
            if field.name == field::WEIGHTS {
                check_values(keys.as_slice()?, bytemuck::cast_slice(words), field.width)
                    .map_err(|cause| PyValueError::new_err(format!("'{name}': {cause}")))?;
            }
        }
        Ok(records)
    }

    fn get(&self, name: &str) -> PyResult<&Bound<'py, PyUntypedArray>> {
        self.0.get(name).ok_or_else(|| PyValueError::new_err(format!("'{name}' is missing")))
    }

    /// The array called `name`, which must be of `dtype` and `shape`, seen as flat `T`s.
    fn bits<T: numpy::Element>(
        &self,
        name: &str,
        dtype: &str,
        shape: &[usize],
    ) -> PyResult<PyReadonlyArrayDyn<'py, T>> {
        let array = self.get(name)?;
        let found = (array.dtype().to_string(), array.shape());
        if (found.0.as_str(), found.1) != (dtype, shape) {
            let reason =
                format!("'{name}' is {} {:?}, expected {dtype} {shape:?}", found.0, found.1);
            return Err(PyValueError::new_err(reason));
        }
        let bits =
            array.call_method0("ravel")?.call_method1("view", (T::get_dtype(array.py()),))?;
        read(bits.cast::<PyArrayDyn<T>>()?)
    }
}

fn owned(all: &Records, [rank, ranks]: Share) -> Records {
    let is_own = |at: &usize| owner_of(all.keys()[*at], ranks as usize) == rank as usize;
    let mut own = Records::new(all.fields().clone());
    own.extend_from(all, (0..all.len()).filter(is_own));
    own
}

fn dtype_of(field: &Field) -> &'static str {
    match field.dtype {
        Dtype::F32 => "float32",
        Dtype::U64 => "int64",
        _ => "int32",
    }
}
