//! The flags that say where tables live and how many threads work. They change no result.

use std::num::NonZero;

use anyhow::Result;
use heter_comm::Group;
use heter_ps::{Builder, HeterPs, Resource};
use heter_table::internal::Workers;

use crate::commands::{up_to, usage};

const MAX_THREADS: usize = 1024;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Hardware")]
pub(crate) struct Placement {
    /// Threads that compute; two more read the data [default: one per core]
    #[arg(long, value_name = "N", value_parser = up_to(MAX_THREADS))]
    threads: Option<usize>,
    /// Shards of each table in host memory [default: 1]
    #[arg(long, value_name = "N", value_parser = up_to(1024))]
    shards: Option<usize>,
    /// Where the tables live: cpu, or cuda:0,1,... for a shard on each GPU [default: cpu]
    #[arg(long)]
    device: Option<Resource>,
}

impl Placement {
    pub(crate) fn threads(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        self.threads.unwrap_or_else(cores).min(MAX_THREADS)
    }

    /// This rank's part of a node that it shares with the other members of `node`: of the cores
    /// unless `--threads` is given, and of the GPUs if they can be dealt out evenly.
    pub(crate) fn share_of(&self, node: &Group) -> Self {
        let threads = self.threads.or(Some((self.threads() / node.size()).max(1)));
        let mut device = self.device.clone();
        if let Some(gpus) = self.gpus().filter(|gpus| gpus.shards() % node.size() == 0) {
            let each = gpus.shards() / node.size();
            device = Some(Resource::cuda(
                gpus.ids().into_iter().skip(node.position() * each).take(each),
            ));
        }
        Self { threads, device, ..self.clone() }
    }

    pub(crate) fn workers(&self) -> Result<Workers> {
        Ok(Workers::new(self.threads())?)
    }

    pub(crate) fn gpus(&self) -> Option<&Resource> {
        self.device.as_ref().filter(|device| !device.is_cpu())
    }

    /// A parameter server in this place, still without tables.
    pub(crate) fn builder(&self) -> Result<Builder> {
        let device = self.gpus().cloned();
        if device.is_some() && self.shards.is_some() {
            return Err(usage("--shards goes with --device cpu; each GPU holds one shard"));
        }
        let resource = device.unwrap_or_else(|| Resource::cpu(self.shards.unwrap_or(1)));
        Ok(HeterPs::builder().resource(resource).threads(self.threads()))
    }
}
