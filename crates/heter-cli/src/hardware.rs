//! The flags that say where tables live and how many threads work. They change no result.

use std::path::PathBuf;

use anyhow::Result;
use heter_ps::Resource;
use heter_train::Hardware;

use crate::usage::{bytes, up_to, usage};

#[derive(clap::Args)]
#[command(next_help_heading = "Hardware")]
pub(crate) struct HardwareFlags {
    /// Threads that compute, beside any that read data [default: one per core]
    #[arg(long, value_name = "N", value_parser = up_to(1024))]
    threads: Option<usize>,
    /// Shards of each table in host memory [default: 1]
    #[arg(long, value_name = "N", value_parser = up_to(1024))]
    shards: Option<usize>,
    /// Where the tables live: cpu, or cuda:0,1,... for a shard on each GPU [default: cpu]
    #[arg(long)]
    device: Option<Resource>,
    /// The most memory that a node's tables take, such as 8G; the other rows lie on a disk
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    memory: Option<usize>,
    /// A folder on a fast disk for those rows [default: the system's temporary folder]
    #[arg(long, value_name = "DIR", requires = "memory")]
    spill_dir: Option<PathBuf>,
    /// The most that rows take on a node's GPUs; the others lie in host memory [default: --memory]
    #[arg(long, value_name = "BYTES", value_parser = bytes, requires = "device")]
    gpu_memory: Option<usize>,
}

impl HardwareFlags {
    pub(crate) fn hardware(&self) -> Result<Hardware> {
        let gpus = self.device.clone().filter(|device| !device.is_cpu());
        if gpus.is_some() && self.shards.is_some() {
            return Err(usage("--shards goes with --device cpu; each GPU holds one shard"));
        }
        let mut hardware = Hardware::default();
        (hardware.threads, hardware.resource) =
            (self.threads, gpus.or(self.shards.map(Resource::cpu)));
        (hardware.memory_bytes, hardware.cache_bytes) = (self.memory, self.gpu_memory);
        hardware.spill_dir.clone_from(&self.spill_dir);
        Ok(hardware)
    }
}
