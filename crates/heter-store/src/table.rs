//! One table: its rows, wherever they lie, under one clock and one life cycle.

/// Enters the `tracing` span of one phase of a table's work.
macro_rules! span {
    ($phase:literal, $table:expr) => {
        tracing::debug_span!($phase, table = $table).entered()
    };
}

mod assign;
mod maintenance;
mod moving;
mod offload;
mod pass;
mod pull;
mod push;
mod room;
mod rows;
mod saving;
mod staging;
mod summary;
mod tiers;

use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashSet;
use heter_table::internal::{Overflow, Workers};

pub use self::assign::{AssignCall, Assigned};
pub use self::pass::PassCall;
pub use self::pull::{Absent, PullCall, lookup_on_gpus};
pub use self::push::{PushCall, Pushed};
use self::room::Bound;
pub use self::room::TrimCall;
pub use self::saving::Saving;
pub use self::summary::Summary;
use crate::admission::Admission;
use crate::changes::Changes;
use crate::clock::Clock;
use crate::engine::{Backend, Weights};
use crate::error::Result;
use crate::host::Host;
use crate::layout::field;
use crate::oldest::Oldest;
use crate::rows::{Memory, Rows};
use crate::stack::Stack;
use crate::tiered::Tiered;
use crate::{Counters, RowLayout, TableConfig};

/// Where a table's rows lie.
#[derive(Clone)]
pub struct Placement {
    /// Where all of them are kept.
    pub home: Arc<dyn Backend>,
    /// Where those of a pass are trained.
    pub device: Arc<dyn Backend>,
    /// The threads, and where rows lie that have no room on GPUs.
    pub host: Host,
    /// Whether training outside a pass is an error.
    pub passes_only: bool,
}

/// Embedding rows joined to their optimizer.
///
/// A call that fails leaves the table as it was, but for an [overflow](crate::Error::is_overflow).
pub struct Table {
    config: TableConfig,
    seed: u64,
    layout: RowLayout,
    placement: Placement,
    /// The table holds the keys of one of this many ranks.
    ranks: usize,
    /// During a pass, its rows are on top.
    rows: Tiered,
    /// The keys of the pass that were not admitted.
    rowless: HashSet<u64>,
    /// The most rows that home is known to have held, and still has the memory for.
    most_rows: usize,
    /// The folder of the last offload.
    offload_dir: Option<PathBuf>,
    bound: Option<Bound>,
    oldest: Oldest,
    admission: Admission,
    clock: Clock,
    counters: Counters,
    changes: Changes,
    /// An overflow that an earlier engine had yet to report.
    unreported: Option<Overflow>,
}

impl Table {
    /// An empty table in host memory, served by the calling thread.
    ///
    /// # Errors
    /// If an option is out of range.
    pub fn new(config: TableConfig, seed: u64) -> Result<Self> {
        let host = Host { shards: 1, workers: Workers::default() };
        let home = Arc::new(host.clone());
        Self::place(
            config,
            seed,
            Placement { device: home.clone(), home, host, passes_only: false },
        )
    }

    /// An empty table at `placement`.
    #[doc(hidden)]
    pub fn place(config: TableConfig, seed: u64, placement: Placement) -> Result<Self> {
        let layout = RowLayout::new(&config, seed)?;
        Ok(Self {
            bound: Bound::new(&config.options, &layout)?,
            rows: Tiered { home: Stack::new(&layout, &config.tiers, &placement, 1)?, top: None },
            ranks: 1,
            rowless: HashSet::default(),
            most_rows: 0,
            offload_dir: None,
            oldest: Oldest::default(),
            admission: Admission::default(),
            clock: Clock::default(),
            counters: Counters::default(),
            changes: Changes::default(),
            unreported: None,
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
        self.rows.home.count()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What the table has done so far.
    pub fn counters(&self) -> Counters {
        let (mut counters, created) = (self.counters, self.rows.home.engine.created_uncounted());
        counters.inserts += created;
        counters.hits = counters.hits.saturating_sub(created);
        counters
    }

    /// Where its bytes lie.
    pub fn memory(&self) -> Memory {
        let host_bytes = self.other_bytes();
        [self.rows.memory(), Memory { host_bytes, ..Memory::default() }].into_iter().sum()
    }

    /// The keys evicted or shrunk away since the last call, in that order, if the table was built
    /// with [`report_evicted`](TableConfig::report_evicted).
    pub fn take_evicted(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.changes.evicted)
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
        for engine in self.rows.engines_mut() {
            engine.set_hyperparameter(sets, name, value)?;
            if shared {
                engine.set_hyperparameter(Weights::Scalar, name, value)?;
            }
        }
        self.layout = RowLayout::new(&config, self.seed)?;
        self.config = config;
        Ok(())
    }
}

/// What the other heter-ps crates need.
#[doc(hidden)]
impl Table {
    /// The shape of the rows.
    pub fn layout(&self) -> &RowLayout {
        &self.layout
    }

    /// An empty table with the same options, place and ranks, and the given seed.
    pub fn empty_twin(&self, seed: u64) -> Result<Self> {
        let mut twin = Self::place(self.config.clone(), seed, self.placement.clone())?;
        twin.set_ranks(self.ranks);
        twin.rows.home.is_crowded = self.rows.home.memory().file_bytes > 0;
        Ok(twin)
    }

    /// The GPUs on which its rows are trained.
    pub fn gpus(&self) -> Vec<heter_device::Device> {
        self.placement.device.gpus()
    }

    /// The seed of the rows' first values.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Makes an empty table the part of a whole that one of this many `ranks` holds.
    pub fn set_ranks(&mut self, ranks: usize) {
        self.ranks = ranks;
        self.rows.home.engine.set_ranks(ranks);
    }

    /// The most rows that the whole table may hold.
    pub fn row_limit(&self) -> Option<usize> {
        self.bound.map(|bound| bound.rows)
    }

    /// Whether the table has a limit, and removes rows to keep it.
    pub fn evicts(&self) -> bool {
        self.bound.is_some_and(|bound| bound.eviction != crate::Eviction::Refuse)
    }

    /// A hint that about `rows` rows will be held.
    pub fn expect(&mut self, rows: usize) -> Result {
        self.rows.home.expect(self.bound.map_or(rows, |bound| rows.min(bound.rows)))
    }

    /// The table's time.
    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// Sets the time, as a load does.
    pub fn set_clock(&mut self, clock: Clock) {
        (self.clock, self.oldest) = (clock, Oldest::default());
    }
}

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Table").field("config", &self.config).field("len", &self.len()).finish()
    }
}
