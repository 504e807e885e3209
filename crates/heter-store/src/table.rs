//! One table: its rows, wherever they lie, under one clock and one life cycle.

/// Enters the `tracing` span of one phase of a table's work.
macro_rules! span {
    ($phase:literal, $table:expr) => {
        tracing::debug_span!($phase, table = $table).entered()
    };
}

mod assign;
mod device;
mod maintenance;
mod overlap;
mod pass;
mod room;
mod rows;
mod saving;
mod staging;
mod step;
mod summary;

use std::path::Path;
use std::sync::Arc;

use heter_table::internal::Workers;

pub use self::assign::Assignment;
pub use self::device::{Failure, Step, lookup_on_gpus, pull_on_gpus, push_on_gpus};
pub use self::pass::StagedPass;
use self::pass::Tier;
use self::room::Bound;
pub use self::step::{CheckedPush, Pushed};
pub use self::summary::Summary;
use crate::admission::Admission;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::layout::field;
use crate::peers::{Alone, Peers};
use crate::store::{Backend, Clock, Memory, Store, Weights};
use crate::{Counters, Layout, TableConfig};

/// Where a table's rows lie.
#[derive(Clone)]
pub struct Placement {
    /// Where all of them are kept.
    pub home: Arc<dyn Backend>,
    /// Where those of a pass are trained.
    pub device: Arc<dyn Backend>,
    /// Whether training outside a pass is an error.
    pub passes_only: bool,
}

/// Embedding rows joined to their optimizer.
///
/// A call that fails leaves the table as it was.
pub struct Table {
    config: TableConfig,
    seed: u64,
    layout: Layout,
    placement: Placement,
    home: Box<dyn Store>,
    tier: Option<Tier>,
    peers: Arc<dyn Peers>,
    bound: Option<Bound>,
    admission: Admission,
    clock: Clock,
    counters: Counters,
    /// The keys that were evicted since the user last asked.
    evicted: Vec<u64>,
    /// The keys removed since the last save, or `None` if no delta can tell what has changed.
    removed: Option<Vec<u64>>,
}

impl Table {
    /// An empty table in host memory, served by the calling thread.
    ///
    /// # Errors
    /// If an option is out of range.
    pub fn new(config: TableConfig, seed: u64) -> Result<Self> {
        let host = Arc::new(Host { shards: 1, workers: Workers::default() });
        Self::place(
            config,
            seed,
            Placement { home: host.clone(), device: host, passes_only: false },
        )
    }

    /// An empty table at `placement`.
    #[doc(hidden)]
    pub fn place(config: TableConfig, seed: u64, placement: Placement) -> Result<Self> {
        let layout = Layout::new(&config, seed)?;
        Ok(Self {
            bound: Bound::new(&config.options, &layout)?,
            home: placement.home.store(&layout)?,
            tier: None,
            peers: Arc::new(Alone),
            admission: Admission::default(),
            clock: Clock::default(),
            counters: Counters::default(),
            evicted: Vec::new(),
            removed: None,
            config,
            seed,
            layout,
            placement,
        })
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.config.name
    }

    /// The options as they are now, with the current hyperparameters.
    pub fn config(&self) -> &TableConfig {
        &self.config
    }

    /// Floats that a pull gives and a push takes for each key: the dim, plus 3 for CTR rows.
    pub fn width(&self) -> usize {
        self.layout.width()
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.home.rows()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What the table has done so far.
    pub fn counters(&self) -> Counters {
        self.with_uncounted_rows(self.counters)
    }

    /// Where its bytes lie.
    pub fn memory(&self) -> Memory {
        let logs = self.evicted.capacity() + self.removed.as_ref().map_or(0, Vec::capacity);
        let host_bytes = self.admission.bytes() + logs * size_of::<u64>();
        let own = Memory { host_bytes, ..Memory::default() };
        self.stores().map(|store| store.memory()).chain([own]).sum()
    }

    /// The keys evicted or shrunk away since the last call, in that order, if the table was built
    /// with [`report_evicted`](TableConfig::report_evicted).
    pub fn take_evicted(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.evicted)
    }

    /// While a table is frozen, pulls create no rows and pushes change none.
    pub fn set_frozen(&mut self, frozen: bool) {
        self.config.options.frozen = frozen;
    }

    /// Changes a hyperparameter from the next push on. A CTR table whose scalar has an optimizer
    /// of its own reaches that one as `scalar.<name>`.
    ///
    /// # Errors
    /// If the rule has no such hyperparameter, or the value is out of its range.
    pub fn set_hyperparameter(&mut self, name: &str, value: f32) -> Result {
        let mut config = self.config.clone();
        let (name, sets) = match (&mut config.scalar_optimizer, name.strip_prefix(field::SCALAR)) {
            (Some(scalar), Some(name)) => {
                (name, scalar.set(name, value).map(|()| Weights::Scalar)?)
            }
            _ => (name, config.optimizer.set(name, value).map(|()| Weights::Vector)?),
        };
        let shared = self.layout.ctr.is_some() && config.scalar_optimizer.is_none();
        for store in self.stores_mut() {
            store.set_hyperparameter(sets, name, value)?;
            if shared {
                store.set_hyperparameter(Weights::Scalar, name, value)?;
            }
        }
        self.layout = Layout::new(&config, self.seed)?;
        self.config = config;
        Ok(())
    }

    /// Moves the optimizer's state out of the way: from host memory to a file in `dir` or in the
    /// system's temporary folder, and from a GPU to pinned host memory. Pulls go on working.
    ///
    /// # Errors
    /// If the file cannot be written. No state is lost.
    pub fn offload(&mut self, dir: Option<&Path>) -> Result {
        let _span = span!("offload", self.name());
        self.stores_mut().try_for_each(|store| store.offload(dir))
    }

    /// Brings offloaded state back.
    ///
    /// # Errors
    /// If the file cannot be read, or memory runs out. No state is lost.
    pub fn reload(&mut self) -> Result {
        let _span = span!("reload", self.name());
        self.stores_mut().try_for_each(|store| store.reload())
    }

    /// Whether the next push would find the optimizer's state offloaded.
    pub fn is_offloaded(&self) -> bool {
        self.tier.as_ref().map_or(&self.home, |tier| &tier.store).is_offloaded()
    }

    fn stores(&self) -> impl Iterator<Item = &dyn Store> {
        std::iter::once(&*self.home).chain(self.tier.as_ref().map(|tier| &*tier.store))
    }

    fn stores_mut(&mut self) -> impl Iterator<Item = &mut Box<dyn Store>> {
        std::iter::once(&mut self.home).chain(self.tier.as_mut().map(|tier| &mut tier.store))
    }

    /// Refuses `call` during a pass.
    #[doc(hidden)]
    pub fn between_passes(&self, call: &'static str) -> Result {
        if self.in_pass() { Err(Error::PassOpen { call }) } else { Ok(()) }
    }

    /// The clock of the next call that uses rows.
    fn next_tick(&self) -> Clock {
        Clock { tick: self.clock.tick.saturating_add(1), ..self.clock }
    }
}

/// What the other heter-ps crates need.
#[doc(hidden)]
impl Table {
    /// The shape of the rows.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// An empty table with the same options, place and peers, and the given seed.
    pub fn empty_twin(&self, seed: u64) -> Result<Self> {
        let mut twin = Self::place(self.config.clone(), seed, self.placement.clone())?;
        twin.set_peers(self.peers.clone());
        Ok(twin)
    }

    /// The seed of the rows' first values.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Makes an empty table one part of a whole. Under a limit, creating rows becomes collective.
    pub fn set_peers(&mut self, peers: Arc<dyn Peers>) {
        self.home.set_ranks(peers.parts());
        self.peers = peers;
    }

    /// Runs a `call` that all parts make. Wherever it fails on one, the others end theirs too, and do
    /// not wait for that part to confer on the limit.
    pub fn with_peers<T>(&mut self, call: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let result = call(self);
        if self.bound.is_some() && !matches!(result, Err(Error::Peers(_))) {
            self.peers.close(result.as_ref().err());
        }
        result
    }

    /// The most rows that the whole table may hold.
    pub fn row_limit(&self) -> Option<usize> {
        self.bound.map(|bound| bound.rows)
    }

    /// A hint that about `rows` rows will be held.
    pub fn expect(&mut self, rows: usize) -> Result {
        self.home.expect(self.bound.map_or(rows, |bound| rows.min(bound.rows)))
    }

    /// The store that pulls and pushes go to: the device tier during a pass.
    pub fn training_store(&mut self) -> &mut dyn Store {
        &mut **self.tier.as_mut().map_or(&mut self.home, |tier| &mut tier.store)
    }

    /// The table's time.
    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// Sets the time, as a load does.
    pub fn set_clock(&mut self, clock: Clock) {
        self.clock = clock;
    }
}

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Table").field("config", &self.config).field("len", &self.len()).finish()
    }
}
