//! A server, whose tables Python reaches by name.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use heter_ps::checkpoint::Checkpoint;
use heter_ps::device::Device;
use heter_ps::{Absent, Builder, HeterPs, Load, Pushed, Pushes, Records, Resource};
use numpy::{PyArray1, PyArrayDyn, PyUntypedArray};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use crate::description::{Description, Storage};
use crate::device::{self, Checked, DeviceCall, Span};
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
    /// The GPU of its tables, unless they lie in host memory.
    gpu: Option<Device>,
}

/// Where a store's rows lie, and who works on them.
#[derive(FromPyObject)]
struct Placement {
    shards: usize,
    threads: Option<usize>,
    group: Option<Py<Group>>,
    gpu: Option<usize>,
}

impl Placement {
    fn builder(&self) -> Builder {
        let resource = self.gpu.map_or(Resource::cpu(self.shards), |gpu| Resource::cuda([gpu]));
        let builder = HeterPs::builder().resource(resource);
        let group = self.group.as_ref().map(|group| group.get().0.clone());
        let builder = group.into_iter().fold(builder, Builder::group);
        self.threads.into_iter().fold(builder, Builder::threads)
    }
}

impl From<HeterPs> for Store {
    fn from(ps: HeterPs) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        // The server has opened it already.
        let gpu = ps.resource().ids().pop().filter(|_| !ps.resource().is_cpu());
        let gpu = gpu.and_then(|ordinal| Device::open(ordinal).ok());
        Self { ps, serial: MADE.fetch_add(1, Ordering::Relaxed), gpu }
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
    fn load(
        py: Python<'_>,
        dir: PathBuf,
        placement: Placement,
        storage: Storage,
    ) -> PyResult<Self> {
        let (builder, (dtype, tiers)) = (placement.builder(), storage.parse()?);
        let load = dtype.into_iter().fold(Load::new().tiers(tiers), Load::dtype);
        work(py, || builder.load_with(&Checkpoint::open(dir)?, &load)).map(Self::from)
    }

    /// The tables of the export at `path`, if that is what it holds.
    #[staticmethod]
    fn load_export(
        py: Python<'_>,
        path: PathBuf,
        placement: Placement,
        storage: Storage,
    ) -> PyResult<Option<Self>> {
        let (builder, storage) = (placement.builder(), storage.parse()?);
        Ok(work(py, || crate::persist::load_export(builder, &path, storage))?.map(Self::from))
    }

    /// The store that takes this one's place at `placement`, with all its rows.
    fn moved(&self, py: Python<'_>, placement: Placement) -> PyResult<Self> {
        let builder = placement.builder();
        let moved = work(py, || builder.succeed(&self.ps))?;
        Ok(Self { serial: self.serial, ..moved.into() })
    }

    fn uses_nccl(&self) -> bool {
        self.ps.uses_nccl()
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
        work(py, || match read_as(absent) {
            None => self.ps.pull_many(&mut pulls),
            Some(absent) => self.ps.lookup_many_or(absent, &mut pulls),
        })
    }

    fn pull_on_device(&self, py: Python<'_>, call: DeviceCall, absent: &str) -> PyResult<()> {
        let call = call.check(self.gpu.as_ref())?;
        let read = || match read_as(absent) {
            None => self.ps.pull_many_on_devices(&call.pulls()),
            Some(absent) => self.ps.lookup_many_on_devices_or(absent, &call.pulls()),
        };
        work(py, || device::ordered([&call].into_iter(), read))
    }

    /// A copy of `bytes` on the tables' GPU, after the work in `stream`.
    fn download<'py>(
        &self,
        py: Python<'py>,
        bytes: Span,
        stream: usize,
    ) -> PyResult<Bound<'py, PyArray1<u8>>> {
        let gpu = device::needed(self.gpu.as_ref())?;
        Ok(PyArray1::from_vec(py, py.detach(|| device::download(gpu, bytes, stream))?))
    }

    fn contains(&self, py: Python<'_>, table: &str, key: u64) -> PyResult<bool> {
        Ok(!work(py, || self.ps.read_rows(table, &[key]))?.is_empty())
    }

    fn assign(&self, table: &str, keys: Keys, values: Bound<'_, PyArrayDyn<f32>>) -> PyResult<()> {
        let (py, keys, values) = (keys.py(), read(&keys)?, read(&values)?);
        let (keys, values) = (keys.as_slice()?, values.as_slice()?);
        work(py, || self.ps.assign(table, keys, values))
    }

    fn prefetch(&self, table: &str, keys: Keys) -> PyResult<()> {
        let (py, keys) = (keys.py(), read(&keys)?);
        let keys = keys.as_slice()?;
        work(py, || self.ps.prefetch(table, keys))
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
            ("device_bytes", memory.device_bytes as u64),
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

/// What an unknown key reads as in a lookup. A pull has none.
fn read_as(absent: &str) -> Option<Absent> {
    match absent {
        "create" => None,
        "first" => Some(Absent::AsPulled),
        "nan" => Some(Absent::Nan),
        _ => Some(Absent::Zeros),
    }
}

/// Applies the pushes of all these stores, or of none. Says whether they were applied. Each store
/// has requests on the host, or else a call on its GPU.
#[pyfunction]
pub(crate) fn push_together(
    py: Python<'_>,
    mut steps: Vec<(Bound<'_, Store>, Vec<Request<'_>>, Option<DeviceCall>)>,
) -> PyResult<bool> {
    steps.sort_by_key(|(store, ..)| store.get().serial);
    let borrowed = collect(steps, |(store, requests, call)| {
        let call = call.map(|call| call.check(store.get().gpu.as_ref())).transpose()?;
        Ok((store, collect(requests, Request::for_push)?, call))
    })?;
    let pushes = collect(&borrowed, |(store, requests, call)| {
        Ok((
            &store.get().ps,
            collect(requests, Borrowed::push)?,
            call.as_ref().map(Checked::pushes),
        ))
    })?;
    let steps = Vec::from_iter(pushes.iter().map(|(ps, on_host, on_device)| {
        (*ps, on_device.as_deref().map_or(Pushes::Host(on_host), Pushes::Device))
    }));
    let calls = Vec::from_iter(borrowed.iter().filter_map(|(.., call)| call.as_ref()));
    let push = || HeterPs::push_together_anywhere(&steps);
    work(py, || device::ordered(calls.iter().copied(), push))
        .map(|pushed| pushed == Pushed::Applied)
}

fn collect<A, B>(
    items: impl IntoIterator<Item = A>,
    convert: impl FnMut(A) -> PyResult<B>,
) -> PyResult<Vec<B>> {
    items.into_iter().map(convert).collect()
}
