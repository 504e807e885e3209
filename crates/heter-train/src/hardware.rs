//! Where tables live and how many threads work.

use std::num::NonZero;
use std::path::PathBuf;

use heter_comm::{Group, Nccl};
use heter_ps::device::Device;
use heter_ps::{Builder, HeterPs, Resource, TableConfig};
use heter_table::internal::Workers;

use crate::error::Result;

/// The threads and devices of a run or a predictor. They change no result.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Hardware {
    /// Threads that compute; two more read the data. The default is one for each core.
    pub threads: Option<usize>,
    /// Where the tables live. The default is one shard in host memory.
    pub resource: Option<Resource>,
    /// The most host memory that the tables take together. Rows beyond it lie on a disk.
    pub memory_bytes: Option<usize>,
    /// The folder for those rows. The default is the system's temporary folder.
    pub spill_dir: Option<PathBuf>,
    /// The most that the tables' rows take on the GPUs. The others lie in host memory.
    pub cache_bytes: Option<usize>,
}

impl Hardware {
    /// The threads that compute.
    pub fn thread_count(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get).min(1024);
        self.threads.unwrap_or_else(cores)
    }

    /// This rank's part of a node that it shares with the other members of `node`: of the memory, of
    /// the cores unless the threads are given, and of the GPUs if they can be dealt out evenly.
    #[must_use]
    pub fn share_of(&self, node: &Group) -> Self {
        let threads = self.threads.or(Some((self.thread_count() / node.size()).max(1)));
        let own = self.gpus().filter(|gpus| gpus.shards() % node.size() == 0).map(|gpus| {
            let each = gpus.shards() / node.size();
            Resource::cuda(gpus.ids().into_iter().skip(node.position() * each).take(each))
        });
        let [memory_bytes, cache_bytes] =
            [self.memory_bytes, self.cache_bytes].map(|all| Some(all? / node.size()));
        let resource = own.or_else(|| self.resource.clone());
        Self { threads, resource, memory_bytes, cache_bytes, spill_dir: self.spill_dir.clone() }
    }

    /// `table`, with its share of the budgets of so many `tables`. All have an index of one size.
    pub fn bound(&self, table: TableConfig, tables: usize) -> TableConfig {
        let table = self.memory_bytes.iter().fold(table, |own, all| own.memory_bytes(all / tables));
        let table = self.cache_bytes.iter().fold(table, |own, all| own.cache_bytes(all / tables));
        self.spill_dir.iter().fold(table, TableConfig::spill_dir)
    }

    pub(crate) fn has_budget(&self) -> bool {
        self.memory_bytes.or(self.cache_bytes).is_some()
    }

    /// The group for tables on the GPUs of `job`, of which this is one rank's [share](Self::share_of):
    /// over NCCL if each rank has a GPU of its own. Otherwise it is `job`, with the reason why rows
    /// then cross in host memory. For GPUs, it is a collective.
    pub fn connect(&self, job: &Group) -> (Group, Option<String>) {
        let Some(gpus) = self.gpus().filter(|_| job.size() > 1) else { return (job.clone(), None) };
        let connect = || {
            let device = match gpus.ids()[..] {
                [id] => Device::open(id).map_err(|error| error.to_string()),
                _ => Err(format!("it has the GPUs {gpus}, and NCCL takes one a rank")),
            };
            let device = job.agree("NCCL start-up", device)?;
            let node = job.inner().all_gather("NCCL start-up", &[device.ordinal() as u64])?;
            let shared = node.iter().filter(|id| **id == [device.ordinal() as u64]).count() > 1;
            job.agree(
                "NCCL start-up",
                if shared { Err(format!("it shares {device}")) } else { Ok(()) },
            )?;
            Nccl::connect(job, &device)
        };
        match connect() {
            Ok(group) => (group, None),
            Err(why) => {
                (job.clone(), Some(format!("rows cross between ranks in host memory: {why}")))
            }
        }
    }

    /// A parameter server in this place, still without tables.
    pub fn builder(&self) -> Builder {
        let resource = self.resource.clone().unwrap_or_else(|| Resource::cpu(1));
        HeterPs::builder().resource(resource).threads(self.thread_count())
    }

    pub(crate) fn workers(&self) -> Result<Workers> {
        Ok(Workers::new(self.thread_count())?)
    }

    pub(crate) fn gpus(&self) -> Option<&Resource> {
        self.resource.as_ref().filter(|resource| !resource.is_cpu())
    }
}
