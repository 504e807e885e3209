//! A server as one rank of a job: where the rows lie, and the way there.

mod deliver;
mod hop;
mod inbox;
mod pull;
mod push;
mod settings;

use std::sync::Arc;

use heter_comm::internal::agree;
use heter_comm::{Group, Reduce};
use heter_store::internal::Peers;
use parking_lot::Mutex;

use self::hop::Hop;
use crate::HeterPs;
use crate::error::{Error, Result, TableError};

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
    pub(crate) fn holders(self, job: &Group) -> Group {
        match self {
            Self::Sharded => job.clone(),
            Self::Replicated => job.inner(),
        }
    }
}

pub(crate) struct Ranks {
    job: Group,
    holders: Group,
    /// The way from a caller to the ranks that hold its keys. A collective call holds this lock
    /// from start to end, and takes it before any table's.
    hops: Mutex<Vec<Hop>>,
}

impl Ranks {
    fn new(job: Group, placement: Placement, tables: usize) -> Self {
        let (nodes, devices) = (job.topology().nodes(), job.topology().devices());
        let hops = match placement {
            _ if nodes == 1 => vec![Hop::split(job.clone(), 1, tables)],
            Placement::Sharded if devices == 1 => vec![Hop::split(job.clone(), 1, tables)],
            // A key first goes to the rank of this node that has its owner's place on its own node.
            Placement::Sharded => {
                vec![Hop::split(job.inner(), nodes, tables), Hop::split(job.inter(), 1, tables)]
            }
            Placement::Replicated => {
                vec![Hop::split(job.inner(), 1, tables), Hop::copy(job.inter(), tables)]
            }
        };
        Self { holders: placement.holders(&job), job, hops: Mutex::new(hops) }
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

/// The ranks that share a table's limit.
struct Holders(Group);

impl Peers for Holders {
    fn parts(&self) -> usize {
        self.0.size()
    }

    fn all_gather(&self, own: &[u64]) -> Result<Vec<u64>, TableError> {
        self.confer(Ok(own)).map_err(|error| TableError::Peers(Box::new(error)))
    }

    fn close(&self, failure: Option<&TableError>) {
        // The round that follows tells every rank of a failure, and of a group that broke here.
        _ = self.confer(failure.map_or(Ok(&[]), Err));
    }
}

impl Holders {
    /// Every rank's words, or the first rank's error.
    fn confer(&self, own: Result<&[u64], &TableError>) -> Result<Vec<u64>, heter_comm::Error> {
        const OPERATION: &str = "eviction";
        // A rank that has failed sends nothing, and any other a word before its own.
        let words = own.map(|own| [&[0], own].concat()).unwrap_or_default();
        let all = self.0.all_gather(OPERATION, &words)?;
        if all.iter().any(Vec::is_empty) {
            self.0.agree(OPERATION, own)?;
        }
        Ok(all.iter().flat_map(|words| words.iter().skip(1)).copied().collect())
    }
}

impl HeterPs {
    /// The ranks that share the tables. A server that was given none is a job of one.
    pub fn group(&self) -> Group {
        self.ranks.as_ref().map_or_else(Group::alone, |ranks| ranks.job.clone())
    }

    /// The number of rows on all ranks, with each row counted once.
    pub fn global_len(&self, table: &str) -> Result<usize> {
        let own = self.agree("global_len", self.len(table))?;
        self.ranks.as_ref().map_or(Ok(own), |ranks| ranks.total("global_len", own))
    }

    /// Joins a job under Paddle's name for it: `inner` is this node's ranks, `inter` has this rank's
    /// place on every node, and there are `nodes` nodes. The groups may be of any backend. It equals
    /// [`Builder::group`](crate::Builder::group), and follows the builder's placement.
    ///
    /// # Errors
    /// If the three do not describe one job, a table has been used, the server has a group already,
    /// or the ranks differ in their tables, seed or placement.
    pub fn set_nccl_comm_and_size(&mut self, inner: &Group, inter: &Group, nodes: usize) -> Result {
        let job = inner.world();
        let is_used = |table: &heter_store::Table| !table.is_empty() || table.clock().tick > 0;
        let checked = if inner.ranks() != job.inner().ranks() {
            Err(Error::option("inner", format!("{inner:?} is not the ranks of one node")))
        } else if inter.ranks() != job.inter().ranks() {
            Err(Error::option("inter", format!("{inter:?} does not join this rank to each node")))
        } else if nodes != inter.size() {
            Err(Error::option("nodes", format!("it is {nodes}, in a job of {}", job.topology())))
        } else if self.ranks.is_some() || self.tables.iter().any(|table| is_used(&table.read())) {
            Err(Error::option("group", "it can be set only once, before any table is used"))
        } else {
            Ok(())
        };
        agree(&job, "set_nccl_comm_and_size", checked)?;
        self.join(job)
    }

    /// Makes a server with empty tables one rank of `job`.
    pub(crate) fn join(&mut self, job: Group) -> Result {
        if job.size() == 1 {
            return Ok(());
        }
        if job.size() != job.topology().ranks() {
            return Err(Error::option("group", format!("{job:?} is only a part of its job")));
        }
        job.check_same("the server", &settings::of_server(self, &job))?;
        let ranks = Ranks::new(job, self.placement, self.tables.len());
        let holders = Arc::new(Holders(ranks.holders.clone()));
        self.tables.iter_mut().for_each(|table| table.get_mut().set_peers(holders.clone()));
        self.ranks = Some(ranks);
        Ok(())
    }

    /// This rank's value, if every rank has one.
    pub(crate) fn agree<T>(&self, operation: &str, outcome: Result<T>) -> Result<T> {
        match &self.ranks {
            Some(ranks) => agree(&ranks.job, operation, outcome),
            None => outcome,
        }
    }
}
