//! The tables as one rank's part of a job: where the rows lie, and the way there.

mod channel;
mod deliver;
mod hop;
mod inbox;
mod link;
mod pull;
mod push;
mod relays;
mod settings;

use heter_comm::internal::agree;
use heter_comm::{Group, Reduce};
use heter_store::Table;
use heter_table::internal::cuda::MAX_OWNERS;
use parking_lot::Mutex;

pub(crate) use self::channel::Channel;
pub(crate) use self::hop::Hop;
pub(crate) use self::link::RankLink;
pub(crate) use self::pull::Fetch;
pub(crate) use self::push::send_updates;
pub(crate) use self::relays::{Inputs, Purpose, Relays};
pub(crate) use self::settings::describe;
use crate::error::{Error, Result};

/// How the rows of every table are spread over the ranks of a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// Each row lies on one rank, so the tables may be as large as the memory of all.
    #[default]
    Sharded,
    /// As in Paddle, each node holds every row, sharded over its ranks. Rows never cross between
    /// nodes: only gradients do, and the keys of a pull, which keep the replicas identical.
    Replicated,
}

impl Placement {
    /// The ranks, this one among them, that together hold each row once.
    #[doc(hidden)]
    pub fn holders(self, job: &Group) -> Group {
        match self {
            Self::Sharded => job.clone(),
            Self::Replicated => job.inner(),
        }
    }
}

pub(crate) struct Ranks {
    pub(crate) job: Group,
    pub(crate) holders: Group,
    /// Whether the network has relays.
    pub(crate) uses_nccl: bool,
    pub(crate) network: Mutex<Network>,
}

/// The way from a caller to the ranks that hold its keys.
pub(crate) struct Network {
    way: Way,
    /// The same way for decisions, which are taken while rows lie in the hops' messages.
    channels: Vec<Channel>,
}

/// What carries keys and rows.
pub(crate) enum Way {
    /// Messages in host memory.
    Hops(Vec<Hop>),
    /// NCCL, if each rank's tables lie on the one GPU that it has connected.
    Relays(Box<Relays>),
}

impl Network {
    pub(crate) fn split(&mut self) -> (Option<&mut Way>, &mut [Channel]) {
        (Some(&mut self.way), &mut self.channels)
    }
}

impl Ranks {
    pub(crate) fn new(job: Group, placement: Placement, tables: &mut [&mut Table]) -> Result<Self> {
        let topology = job.topology();
        if job.size() != topology.ranks() {
            return Err(Error::option("group", format!("{job:?} is only a part of its job")));
        }
        let settings = describe(tables.iter().map(|table| &**table));
        let gpus = tables.first().map(|table| table.gpus()).unwrap_or_default();
        let gpu = match (&gpus[..], job.nccl_device()) {
            ([own], Some(connected)) if own.ordinal() == connected.ordinal() => Some(own),
            _ => None,
        };
        let gpu = gpu.filter(|_| topology.nodes().max(topology.devices()) <= MAX_OWNERS);
        let uses_nccl = gpu.is_some();
        job.check_same(
            "the server",
            &format!("{topology}\nplacement = {placement:?}\n{settings}\nover NCCL = {uses_nccl}"),
        )?;
        // Each channel, and the ranges of the owner hash that its members split among them.
        let (nodes, shards) = (topology.nodes(), Channel::new);
        let way = match placement {
            _ if nodes == 1 => vec![(shards(job.clone()), 1)],
            Placement::Sharded if topology.devices() == 1 => vec![(shards(job.clone()), 1)],
            // A key first goes to the rank of this node that has its owner's place on its own node.
            Placement::Sharded => vec![(shards(job.inner()), nodes), (shards(job.inter()), 1)],
            Placement::Replicated => {
                vec![(shards(job.inner()), 1), (Channel::to_replicas(job.inter()), 1)]
            }
        };
        let channels = way.iter().map(|(channel, _)| channel.clone()).collect();
        let way = if let Some(gpu) = gpu {
            let relays = Relays::new(gpu, &way, tables.len());
            let relays = relays.map_err(|cause| Error::table(tables[0].name(), cause));
            Way::Relays(agree(&job, "build", relays)?.into())
        } else {
            let hop = |(channel, ranges)| Hop::new(channel, ranges, tables.len());
            Way::Hops(way.into_iter().map(hop).collect())
        };
        let network = Network { way, channels }.into();
        let holders = placement.holders(&job);
        tables.iter_mut().for_each(|table| table.set_ranks(holders.size()));
        Ok(Self { job, holders, uses_nccl, network })
    }

    /// The sum of the holders' counts.
    pub(crate) fn total(&self, operation: &str, own: usize) -> Result<usize> {
        let mut total = [own as u64];
        self.holders.all_reduce(operation, &mut total, Reduce::Sum)?;
        Ok(total[0] as usize)
    }
}

impl std::fmt::Debug for Ranks {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.job.fmt(f)
    }
}
