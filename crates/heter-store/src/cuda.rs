//! Shards on GPUs. The host decides what policy decides, and moves bytes; kernels do all the rest.

mod call;
mod columns;
mod ctr;
mod engine;
mod evict;
mod exchange;
mod intake;
mod overflow;
mod overlap;
mod plan;
mod records;
mod relay;
mod route;
mod shard;
mod shards;
mod staging;
mod usage;
mod vectors;

use std::sync::Arc;

use heter_device::Device;
use heter_table::internal::cuda::{Gpu, MAX_OWNERS, Place};

pub use self::call::GpuCall;
pub(crate) use self::call::GpuCalls;
pub use self::engine::GpuEngine;
pub use self::relay::{Direction, Input, Piece, Relay, Share};
pub(crate) use self::shard::Kind;
use self::shards::GpuShards;
use crate::RowLayout;
use crate::engine::{Backend, Engine};
use crate::error::{Error, Result};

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
    fn engine(&self, layout: &RowLayout, ranks: usize) -> Result<Engine> {
        let shards = GpuShards::new(&self.gpus, layout, self.state, ranks)?;
        GpuEngine::new(shards, layout).map(Engine::Gpu)
    }

    fn gpus(&self) -> Vec<Device> {
        self.gpus.iter().map(|gpu| gpu.device().clone()).collect()
    }
}

impl From<heter_device::Error> for Error {
    fn from(error: heter_device::Error) -> Self {
        Self::Table(error.into())
    }
}
