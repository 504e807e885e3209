//! A server, whose tables Python reaches by name.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use heter_ps::{Absent, Builder, HeterPs, Pushed, Records, Resource};
use numpy::{PyArray1, PyArrayDyn, PyUntypedArray};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use crate::description::Description;
use crate::fork::work;
use crate::ranks::Group;
use crate::request::{Borrowed, Request, read};
use crate::snapshot::{self, Arrays, Share};

type Keys<'py> = Bound<'py, PyArrayDyn<u64>>;

#[pyclass(frozen, module = "heter_ps._native")]
pub(crate) struct Store {
    pub(crate) ps: HeterPs,
    /// A call on several stores locks them in this order, which is the same on all ranks.
    serial: u64,
}

/// Where a store's rows lie, and who works on them.
#[derive(FromPyObject)]
struct Placement {
    shards: usize,
    threads: Option<usize>,
    ranks: Option<Ranks>,
}

#[derive(FromPyObject)]
struct Ranks {
    group: Py<Group>,
}

impl Placement {
    fn builder(&self) -> Builder {
        let builder = HeterPs::builder().resource(Resource::cpu(self.shards));
        let group = self.ranks.as_ref().map(|ranks| ranks.group.get().0.clone());
        let builder = group.into_iter().fold(builder, Builder::group);
        self.threads.into_iter().fold(builder, Builder::threads)
    }
}

impl From<HeterPs> for Store {
    fn from(ps: HeterPs) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self { ps, serial: MADE.fetch_add(1, Ordering::Relaxed) }
    }
}

#[pymethods]
impl Store {
    #[new]
    fn new(
        py: Python<'_>,
        tables: Vec<Description>,
        seed: u64,
        capacity: usize,
        placement: Placement,
    ) -> PyResult<Self> {
        let mut builder = placement.builder().seed(seed).capacity(capacity);
        for table in tables {
            builder = builder.table(table.config()?);
        }
        work(py, || builder.build()).map(Self::from)
    }

    #[staticmethod]
    fn load(py: Python<'_>, dir: PathBuf, placement: Placement) -> PyResult<Self> {
        let builder = placement.builder();
        work(py, || builder.load(dir)).map(Self::from)
    }

    /// The tables of the export at `path`, if that is what it holds.
    #[staticmethod]
    fn load_export(py: Python<'_>, path: PathBuf, placement: Placement) -> PyResult<Option<Self>> {
        let builder = placement.builder();
        Ok(work(py, || crate::persist::load_export(builder, &path))?.map(Self::from))
    }

    fn names(&self) -> &[String] {
        self.ps.table_names()
    }

    fn describe(&self, py: Python<'_>, table: &str) -> PyResult<Description> {
        Description::of(work(py, || self.ps.config(table))?)
    }

    fn width(&self, py: Python<'_>, table: &str) -> PyResult<usize> {
        work(py, || self.ps.width(table))
    }

    fn rows(&self, py: Python<'_>, table: &str) -> PyResult<usize> {
        work(py, || self.ps.len(table))
    }

    /// `absent` says what becomes of an unknown key: `Absent` in `_store.py` lists the words.
    fn pull(&self, py: Python<'_>, requests: Vec<Request<'_>>, absent: &str) -> PyResult<()> {
        let mut borrowed = collect(requests, Request::for_pull)?;
        let mut pulls = collect(&mut borrowed, Borrowed::pull)?;
        work(py, || match absent {
            "create" => self.ps.pull_many(&mut pulls),
            "first" => self.ps.lookup_many_or(Absent::AsPulled, &mut pulls),
            "nan" => self.ps.lookup_many_or(Absent::Nan, &mut pulls),
            _ => self.ps.lookup_many(&mut pulls),
        })
    }

    fn contains(&self, py: Python<'_>, table: &str, key: u64) -> PyResult<bool> {
        Ok(!work(py, || self.ps.read_rows(table, &[key]))?.is_empty())
    }

    fn assign(&self, table: &str, keys: Keys, values: Bound<'_, PyArrayDyn<f32>>) -> PyResult<()> {
        let (py, keys, values) = (keys.py(), read(&keys)?, read(&values)?);
        let (keys, values) = (keys.as_slice()?, values.as_slice()?);
        work(py, || self.ps.assign(table, keys, values))
    }

    fn erase(&self, table: &str, keys: Keys) -> PyResult<usize> {
        let (py, keys) = (keys.py(), read(&keys)?);
        let keys = keys.as_slice()?;
        work(py, || self.ps.erase(table, keys))
    }

    fn keys<'py>(&self, py: Python<'py>, table: &str) -> PyResult<Bound<'py, PyArray1<u64>>> {
        Ok(PyArray1::from_vec(py, work(py, || self.ps.keys(table))?))
    }

    fn take_evicted<'py>(
        &self,
        py: Python<'py>,
        table: &str,
    ) -> PyResult<Bound<'py, PyArray1<u64>>> {
        Ok(PyArray1::from_vec(py, work(py, || self.ps.take_evicted(table))?))
    }

    fn shrink(&self, py: Python<'_>, table: &str) -> PyResult<usize> {
        work(py, || self.ps.shrink(table))
    }

    fn advance_days(&self, py: Python<'_>, days: u32) -> PyResult<()> {
        work(py, || {
            self.ps.advance_days(days);
            Ok(())
        })
    }

    fn set_hyperparameters(
        &self,
        py: Python<'_>,
        table: &str,
        values: BTreeMap<String, f32>,
    ) -> PyResult<()> {
        let set = |(name, &value): (&String, &f32)| self.ps.set_hyperparameter(table, name, value);
        work(py, || values.iter().try_for_each(set))
    }

    fn set_frozen(&self, py: Python<'_>, table: &str, frozen: bool) -> PyResult<()> {
        work(py, || self.ps.set_frozen(table, frozen))
    }

    fn offload(&self, py: Python<'_>, dir: Option<PathBuf>) -> PyResult<()> {
        work(py, || self.ps.offload(dir.as_deref()))
    }

    fn reload(&self, py: Python<'_>) -> PyResult<()> {
        work(py, || self.ps.reload())
    }

    fn is_offloaded(&self, py: Python<'_>, table: &str) -> PyResult<bool> {
        work(py, || self.ps.is_offloaded(table))
    }

    fn counters<'py>(&self, py: Python<'py>, table: &str) -> PyResult<Bound<'py, PyDict>> {
        let (counters, memory) =
            work(py, || Ok((self.ps.counters(table)?, self.ps.memory(table)?)))?;
        let counts = [
            ("pulled_keys", counters.pulled_keys),
            ("hits", counters.hits),
            ("pushed_keys", counters.pushed_keys),
            ("pushes", counters.pushes),
            ("skipped_pushes", counters.skipped_pushes),
            ("overflows", counters.overflows),
            ("inserts", counters.inserts),
            ("evictions", counters.evictions),
            ("host_bytes", memory.host_bytes as u64),
            ("file_bytes", memory.file_bytes as u64),
        ];
        let all = counts.into_py_dict(py)?;
        all.set_item("pull_seconds", counters.pull_time.as_secs_f64())?;
        all.set_item("push_seconds", (counters.check_time + counters.update_time).as_secs_f64())?;
        Ok(all)
    }

    fn restore(&self, py: Python<'_>, dir: PathBuf) -> PyResult<()> {
        work(py, || self.ps.load(dir))
    }

    fn state<'py>(&self, py: Python<'py>, table: &str) -> PyResult<Bound<'py, PyDict>> {
        snapshot::to_arrays(py, &work(py, || self.ps.snapshot(table))?, self.share())
    }

    fn load_state(
        &self,
        py: Python<'_>,
        table: &str,
        arrays: BTreeMap<String, Bound<'_, PyUntypedArray>>,
    ) -> PyResult<()> {
        let snapshot = Arrays(arrays).snapshot(&self.no_rows(py, table)?, self.share());
        let verdict = snapshot.as_ref().map(drop).map_err(PyErr::to_string);
        let agreed = work(py, || Ok(self.ps.group().agree("load_state_dict", verdict)?));
        let snapshot = snapshot.and_then(|snapshot| agreed.map(|()| snapshot))?;
        work(py, || self.ps.restore(table, &snapshot))
    }
}

impl Store {
    fn share(&self) -> Share {
        let group = self.ps.group();
        [group.position() as u64, group.size() as u64]
    }

    /// Records with the fields of the table's rows.
    fn no_rows(&self, py: Python<'_>, table: &str) -> PyResult<Records> {
        work(py, || self.ps.read_rows(table, &[]))
    }
}

/// Applies the pushes of all these stores, or of none. Says whether they were applied.
#[pyfunction]
pub(crate) fn push_together(
    py: Python<'_>,
    mut steps: Vec<(Bound<'_, Store>, Vec<Request<'_>>)>,
) -> PyResult<bool> {
    steps.sort_by_key(|(store, _)| store.get().serial);
    let borrowed =
        collect(steps, |(store, requests)| Ok((store, collect(requests, Request::for_push)?)))?;
    let steps = collect(&borrowed, |(store, requests)| {
        Ok((&store.get().ps, collect(requests, Borrowed::push)?))
    })?;
    let steps: Vec<_> = steps.iter().map(|(ps, pushes)| (*ps, &pushes[..])).collect();
    work(py, || HeterPs::push_together(&steps)).map(|pushed| pushed == Pushed::Applied)
}

fn collect<A, B>(
    items: impl IntoIterator<Item = A>,
    convert: impl FnMut(A) -> PyResult<B>,
) -> PyResult<Vec<B>> {
    items.into_iter().map(convert).collect()
}
