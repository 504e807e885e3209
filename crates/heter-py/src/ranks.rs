//! A job's ranks over a transport that is written in Python: `torch.distributed`.

use std::cell::Cell;
use std::time::Duration;

use heter_comm::{Call, Collective, Error, Message, Nccl, Rank};
use heter_ps::device::Device;
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

use crate::error::exception;
use crate::fork::work;

thread_local! {
    /// What has interrupted this thread's last exchange, such as a `KeyboardInterrupt`.
    pub(crate) static INTERRUPT: Cell<Option<PyErr>> = const { Cell::new(None) };
}

#[pyclass(frozen, module = "heter_ps._native")]
pub(crate) struct Group(pub(crate) heter_comm::Group);

#[pymethods]
impl Group {
    /// `exchange` takes each peer's rank with the bytes for it, and gives the bytes from each.
    #[new]
    fn new(rank: usize, size: usize, exchange: Py<PyAny>, timeout: Duration) -> PyResult<Self> {
        let transport = Transport { rank: Rank(rank), size, exchange, process: std::process::id() };
        Ok(Self(heter_comm::Group::new(transport).map_err(exception)?.with_timeout(timeout)))
    }

    /// The same ranks with NCCL for the memory of `cuda:ordinal`. All call it together.
    fn connect(&self, py: Python<'_>, ordinal: usize) -> PyResult<Self> {
        work(py, || {
            let device = self.0.agree("NCCL start-up", Device::open(ordinal))?;
            Ok(Self(Nccl::connect(&self.0, &device)?))
        })
    }

    /// The same ranks with the NCCL of `connected`.
    fn share(&self, connected: &Self) -> Self {
        Self(Nccl::share(&connected.0, &self.0))
    }
}

struct Transport {
    rank: Rank,
    size: usize,
    exchange: Py<PyAny>,
    /// A forked child shares this one's sockets, and must not write to them.
    process: u32,
}

impl Collective for Transport {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn all_to_all(
        &mut self,
        call: &Call<'_>,
        outgoing: &mut [Message],
        incoming: &mut [Message],
    ) -> Result<(), Error> {
        if self.process != std::process::id() {
            return Err(
                call.failed("a forked process cannot use tables that are sharded over ranks")
            );
        }
        Python::attach(|py| {
            let bytes = |at: usize| PyArray1::from_slice(py, outgoing[at].as_bytes());
            let sent: Vec<_> = call.peers().map(|(at, rank)| (rank.0, bytes(at))).collect();
            let received = self.exchange.bind(py).call1((sent, call.timeout()));
            received.and_then(|received| deliver(call, &received, incoming)).map_err(|error| {
                let failure = call.failed(error.value(py));
                if !error.is_instance_of::<PyException>(py) {
                    INTERRUPT.set(Some(error));
                }
                failure
            })
        })
    }
}

fn deliver(call: &Call<'_>, received: &Bound<'_, PyAny>, incoming: &mut [Message]) -> PyResult<()> {
    for ((at, _), bytes) in call.peers().zip(received.extract::<Vec<PyReadonlyArray1<u8>>>()?) {
        let bytes = bytes.as_slice()?;
        incoming[at].resize(bytes.len()).copy_from_slice(bytes);
    }
    Ok(())
}
