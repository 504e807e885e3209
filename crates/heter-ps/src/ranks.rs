//! A server as one rank of a job.

use heter_comm::Group;
use heter_comm::internal::agree;

use crate::HeterPs;
use crate::error::{Error, Result};

impl HeterPs {
    /// The ranks that share the tables. A server that was given none is a job of one.
    pub fn group(&self) -> Group {
        self.tables.job().cloned().unwrap_or_else(Group::alone)
    }

    /// Whether the keys, rows and gradients of a step cross between the ranks' GPUs over NCCL. They
    /// do if the group is [connected](heter_comm::Nccl::connect) on the server's one GPU.
    pub fn uses_nccl(&self) -> bool {
        self.tables.uses_nccl()
    }

    /// The number of rows on all ranks, with each row counted once.
    pub fn global_len(&self, table: &str) -> Result<usize> {
        Ok(self.tables.global_len(table)?)
    }

    /// Joins a job under Paddle's name for it: `inner` is this node's ranks, `inter` has this rank's
    /// place on every node, and there are `nodes` nodes. The groups may be of any backend, and
    /// [with NCCL](Self::uses_nccl) or without. It equals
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
        } else if self.tables.job().is_some()
            || self.tables.locks().iter().any(|table| is_used(&table.read()))
        {
            Err(Error::option("group", "it can be set only once, before any table is used"))
        } else {
            Ok(())
        };
        agree(&job, "set_nccl_comm_and_size", checked)?;
        Ok(self.tables.join(job, self.placement)?)
    }
}
