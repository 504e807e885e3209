//! The flags that say where tables live and how many threads work. They change no result.

use anyhow::Result;
use heter_ps::Resource;
use heter_train::Hardware;

use crate::usage::{up_to, usage};

#[derive(clap::Args)]
#[command(next_help_heading = "Hardware")]
pub(crate) struct HardwareFlags {
    /// Threads that compute; two more read the data [default: one per core]
    #[arg(long, value_name = "N", value_parser = up_to(1024))]
    threads: Option<usize>,
    /// Shards of each table in host memory [default: 1]
    #[arg(long, value_name = "N", value_parser = up_to(1024))]
    shards: Option<usize>,
    /// Where the tables live: cpu, or cuda:0,1,... for a shard on each GPU [default: cpu]
    #[arg(long)]
    device: Option<Resource>,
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
        Ok(hardware)
    }
}
