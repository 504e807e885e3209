//! The options of a parameter server.

use std::num::NonZero;
use std::sync::Arc;

use heter_comm::Group;
use heter_comm::internal::agree;
use heter_step::Tables;
use heter_store::{Table, TableConfig, internal};
use heter_table::internal::Workers;

use crate::error::{Error, Result};
use crate::{HeterPs, Placement, Resource};

/// Puts a [`HeterPs`] together.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    pub(crate) resource: Resource,
    pub(crate) threads: Option<usize>,
    pub(crate) seed: u64,
    pub(crate) capacity: usize,
    pub(crate) by_passes: bool,
    pub(crate) group: Option<Group>,
    pub(crate) placement: Placement,
    pub(crate) tables: Vec<TableConfig>,
    adjust: Option<fn(TableConfig) -> TableConfig>,
}

impl Builder {
    /// The devices. The default is one shard in host memory.
    pub fn resource(self, resource: Resource) -> Self {
        Self { resource, ..self }
    }

    /// The threads that share a large call, the caller included. The default is one for each core.
    /// Results have the same bits at any number. Servers with the same number share their threads.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The seed that, with its table and key, decides a row's first value. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The rows to expect in each table. It is only a hint: tables grow.
    pub fn capacity(self, rows: usize) -> Self {
        Self { capacity: rows, ..self }
    }

    /// Whether the tables live in host memory, and the devices hold only the rows of the current
    /// [pass](HeterPs::begin_pass). Pulls and pushes outside a pass are then errors.
    pub fn by_passes(self, by_passes: bool) -> Self {
        Self { by_passes, ..self }
    }

    /// Makes the server one rank of a job, whose tables are spread over all ranks of `group`.
    /// [`HeterPs`] says which calls the ranks must then make together.
    ///
    /// ```
    /// use heter_ps::comm::{Topology, run_threads};
    /// use heter_ps::{Error, HeterPs, TableConfig};
    ///
    /// // Three ranks on threads. Under MPI the group comes from `Mpi::world`.
    /// let rows = run_threads(Topology::new(1, 3)?, |group| {
    ///     let ps = HeterPs::builder().group(group).table(TableConfig::new("ads", 1)).build()?;
    ///     ps.push_sparse("ads", &[7], &[1.0])?; // one update per key, on the sum over all ranks
    ///     ps.global_len("ads")
    /// });
    /// assert_eq!(rows.into_iter().collect::<Result<Vec<_>, Error>>()?, [1, 1, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn group(self, group: Group) -> Self {
        Self { group: Some(group), ..self }
    }

    /// How the rows are spread over the ranks. The default is [`Placement::Sharded`].
    pub fn placement(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }

    /// Adds a table.
    pub fn table(mut self, table: TableConfig) -> Self {
        self.tables.push(table);
        self
    }

    /// Passes every table's options through `adjust`, so that a test suite can run on other tiers.
    #[doc(hidden)]
    pub fn adjusting(self, adjust: fn(TableConfig) -> TableConfig) -> Self {
        Self { adjust: Some(adjust), ..self }
    }

    /// A server whose tables are empty.
    ///
    /// # Errors
    /// If an option is out of range, two tables have one name, a device is missing, or the ranks
    /// differ in their tables, seed or placement.
    pub fn build(mut self) -> Result<HeterPs> {
        let Some(group) = self.group.take() else { return self.build_alone() };
        self.capacity = self.capacity.div_ceil(self.placement.holders(&group).size());
        let mut server = agree(&group, "build", self.build_alone())?;
        server.tables.join(group, server.placement)?;
        Ok(server)
    }

    fn build_alone(self) -> Result<HeterPs> {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        let workers = Workers::new(self.threads.unwrap_or_else(cores));
        let workers = workers.map_err(|error| Error::option("threads", error))?;
        let device = self.resource.backend(&workers)?;
        let host = internal::Host { shards: 1, workers: workers.clone() };
        let home = if self.by_passes { Arc::new(host.clone()) } else { device.clone() };
        let placement = internal::Placement { home, device, host, passes_only: self.by_passes };

        let tables = self.tables.into_iter().map(|config| {
            let (name, config) =
                (config.name.clone(), self.adjust.map_or(config.clone(), |adjust| adjust(config)));
            let table = Table::place(config, self.seed, placement.clone())
                .and_then(|mut table| table.expect(self.capacity).map(|()| table));
            table.map_err(|cause| Error::table(&name, cause))
        });
        let tables = tables.collect::<Result<Vec<_>>>()?;
        Ok(HeterPs {
            prefetches: tables.iter().map(crate::prefetch::Prefetches::of).collect(),
            tables: Tables::new(tables, workers, !self.resource.is_cpu())?,
            resource: self.resource,
            saves: Default::default(),
            lineage: Default::default(),
            placement: self.placement,
        })
    }
}
