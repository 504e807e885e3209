//! Shards on GPUs. The host decides what policy decides, and moves bytes; kernels do all the rest.

mod columns;
mod ctr;
mod evict;
mod exchange;
mod input;
mod loan;
mod plan;
mod records;
mod shard;
mod staging;
mod store;
mod team;
mod usage;
mod vectors;

use std::sync::Arc;

use heter_device::Device;
use heter_table::internal::cuda::{Gpu, MAX_OWNERS, Place};

pub use self::input::{DeviceBatch, Input};
pub use self::loan::{Lent, Loan};
pub(crate) use self::shard::Kind;
pub(crate) use self::staging::Staged;
pub(crate) use self::store::GpuStore;
pub(crate) use self::team::{Phase, Team};
use crate::Layout;
use crate::error::{Error, Result};
use crate::store::{Backend, Store};

/// Some GPUs, each with the one stream on which the shards of all tables run.
pub struct Gpus {
    gpus: Vec<Arc<Gpu>>,
    state: Place,
}

impl Gpus {
    /// Loads the kernels on `devices`. Optimizer state lies there, or in pinned host memory.
    pub fn new(devices: &[Device], state_on_host: bool) -> Result<Self> {
        if !(1..=MAX_OWNERS).contains(&devices.len()) {
            return Err(Error::option("resource", format!("there must be 1 to {MAX_OWNERS} GPUs")));
        }
        let gpus = devices.iter().map(Gpu::new).collect::<Result<_, _>>()?;
        Ok(Self { gpus, state: if state_on_host { Place::Pinned } else { Place::Device } })
    }
}

impl Backend for Gpus {
    fn store(&self, layout: &Layout) -> Result<Box<dyn Store>> {
        Ok(Box::new(GpuStore::new(Team::new(&self.gpus, layout, self.state)?)?))
    }
}

impl From<heter_device::Error> for Error {
    fn from(error: heter_device::Error) -> Self {
        Self::Table(error.into())
    }
}
