//! The devices that hold the rows.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use heter_device::Device;
use heter_store::internal::{Backend, Gpus, Host};
use heter_table::internal::Workers;

use crate::error::{Error, Result, TableError};

/// More shards than this in one process are a mistake.
const MAX_SHARDS: usize = 4096;

/// The devices of one process. Every table has one shard on each.
///
/// It parses from `cpu` or `cuda:0,1`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    devices: Devices,
    state_on_host: bool,
    memory_limit: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Devices {
    Cpu { shards: usize },
    Cuda { ids: Vec<usize> },
}

impl Resource {
    /// Host memory, as `shards` devices with the ids 0, 1 and so on.
    ///
    /// Threads share the work of any number of shards, and one shard is the fastest.
    pub fn cpu(shards: usize) -> Self {
        Self::of(Devices::Cpu { shards })
    }

    /// The NVIDIA GPUs with these ids. Their driver is loaded when a server is built.
    pub fn cuda(ids: impl IntoIterator<Item = usize>) -> Self {
        Self::of(Devices::Cuda { ids: ids.into_iter().collect() })
    }

    /// Whether optimizer state stays in pinned host memory, from which a push fetches just the
    /// rows that it updates. That frees the GPUs for weights. Host shards have it there anyway.
    #[must_use]
    pub fn state_on_host(self, on_host: bool) -> Self {
        Self { state_on_host: on_host, ..self }
    }

    /// The most bytes that the tables take on each GPU, buffers included. A call that needs more
    /// fails as if the GPU were full.
    #[must_use]
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    fn of(devices: Devices) -> Self {
        Self { devices, state_on_host: false, memory_limit: None }
    }

    /// Whether the devices are shards in host memory.
    pub fn is_cpu(&self) -> bool {
        matches!(self.devices, Devices::Cpu { .. })
    }

    /// The number of devices.
    pub fn shards(&self) -> usize {
        match &self.devices {
            Devices::Cpu { shards } => *shards,
            Devices::Cuda { ids } => ids.len(),
        }
    }

    /// The ids of the devices, in their order.
    pub fn ids(&self) -> Vec<usize> {
        match &self.devices {
            Devices::Cpu { shards } => (0..*shards).collect(),
            Devices::Cuda { ids } => ids.clone(),
        }
    }

    pub(crate) fn backend(&self, workers: &Workers) -> Result<Arc<dyn Backend>> {
        if !(1..=MAX_SHARDS).contains(&self.shards()) {
            let reason = format!("{} shards, but there must be 1 to {MAX_SHARDS}", self.shards());
            return Err(Error::option("resource", reason));
        }
        let ids = self.ids();
        if let Some(at) = (0..ids.len()).find(|&at| ids[..at].contains(&ids[at])) {
            return Err(Error::option("resource", format!("device {} is named twice", ids[at])));
        }
        match &self.devices {
            Devices::Cpu { .. } if self.memory_limit.is_some() => Err(Error::option(
                "memory_limit",
                "it is for GPUs: give each table a limit instead",
            )),
            &Devices::Cpu { shards } => Ok(Arc::new(Host { shards, workers: workers.clone() })),
            Devices::Cuda { ids } => {
                let devices =
                    ids.iter().map(|&id| Device::open(id)).collect::<Result<Vec<_>, _>>()?;
                let limit = self.memory_limit.unwrap_or(usize::MAX);
                devices.iter().for_each(|device| device.set_memory_limit(limit));
                match Gpus::new(&devices, self.state_on_host) {
                    Ok(gpus) => Ok(Arc::new(gpus)),
                    Err(TableError::Table(heter_table::Error::Device(cause))) => Err(cause.into()),
                    Err(TableError::Option { option, reason, .. }) => {
                        Err(Error::Option { option, reason })
                    }
                    Err(other) => Err(Error::option("resource", other)),
                }
            }
        }
    }
}

impl Default for Resource {
    fn default() -> Self {
        Self::cpu(1)
    }
}

impl FromStr for Resource {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let ids = |list: &str| list.split(',').map(|id| id.trim().parse().ok()).collect();
        let resource = match text.trim() {
            "cpu" => Some(Self::cpu(1)),
            "cuda" => Some(Self::cuda([0])),
            text => text.strip_prefix("cuda:").and_then::<Vec<_>, _>(ids).map(Self::cuda),
        };
        let reason = || format!("'{text}' is neither 'cpu' nor a list such as 'cuda:0,1'");
        resource.ok_or_else(|| Error::option("resource", reason()))
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.devices {
            Devices::Cpu { .. } => f.write_str("cpu"),
            Devices::Cuda { ids } => {
                let ids: Vec<String> = ids.iter().map(usize::to_string).collect();
                write!(f, "cuda:{}", ids.join(","))
            }
        }
    }
}
