//! The options of a table.

use std::path::PathBuf;

use heter_optim::{Adagrad, Optimizer};
use heter_table::{Init, Precision};
use serde::{Deserialize, Serialize};

use crate::Ctr;

/// The most that a table holds, over all its shards and ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Limit(pub(crate) Size);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Size {
    Rows(usize),
    Bytes(usize),
}

impl Limit {
    /// A number of rows.
    pub fn rows(rows: usize) -> Self {
        Self(Size::Rows(rows))
    }

    /// As many whole rows as fit in `bytes`, each with its key, state and usage.
    pub fn bytes(bytes: usize) -> Self {
        Self(Size::Bytes(bytes))
    }
}

/// Which rows make way at the limit. Under every policy, rows that were pulled since the last push
/// go last. Of equals, the lowest key goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Eviction {
    /// Those whose last pull, push or assignment is longest ago.
    Lru,
    /// Those that the fewest pushes have updated. The counts age: they are halved each time that
    /// four times the limit in new rows have come.
    Lfu,
    /// Those with the lowest [score](Ctr::score). For CTR rows only.
    Score,
    /// None: the call that would pass the limit fails.
    Refuse,
}

/// How long a row may go without a push before `shrink` removes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Expiry {
    /// This many of the table's pushes.
    Steps(u64),
    /// This many days, which pass only by `advance_days`.
    Days(u32),
}

/// A table's name, shape, optimizer and life cycle.
///
/// A method that has an option's name sets it, so one that reads it begins with `get_` or `is_`.
#[derive(Clone, Debug)]
#[must_use]
pub struct TableConfig {
    // The fields are for sibling crates, as `internal` is, and may change in any release.
    /// The name.
    #[doc(hidden)]
    pub name: String,
    /// Floats in a row's vector.
    #[doc(hidden)]
    pub dim: usize,
    /// The rule of the vector.
    #[doc(hidden)]
    pub optimizer: Optimizer,
    /// The rule of a CTR row's scalar weight, if it is not that of the vector.
    #[doc(hidden)]
    pub scalar_optimizer: Option<Optimizer>,
    /// The rest.
    #[doc(hidden)]
    pub options: Options,
    /// Where the rows lie.
    #[doc(hidden)]
    pub tiers: Tiers,
}

/// The options that change no result, and that a checkpoint leaves to the machine that loads it.
/// [`TableConfig`] explains each.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Tiers {
    pub memory_bytes: Option<usize>,
    pub spill_dir: Option<PathBuf>,
    pub cache_bytes: Option<usize>,
    /// For tests: each tier but the last holds only the rows of the current call, however many.
    #[serde(skip)]
    pub is_tightest: bool,
}

/// The options that are plain data, as a checkpoint keeps them. [`TableConfig`] explains each.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Options {
    pub init: Init,
    pub dtype: Precision,
    pub ctr: Option<Ctr>,
    pub limit: Option<(Limit, Eviction)>,
    pub evict_at_once: Option<usize>,
    pub admit_after: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_waiting: Option<usize>,
    pub expiry: Option<Expiry>,
    pub clip: Option<f32>,
    pub skip_bad_pushes: bool,
    pub refuse_push_if_offloaded: bool,
    pub report_evicted: bool,
    pub track_changes: bool,
    pub frozen: bool,
}

impl TableConfig {
    /// A table of `dim` floats a row, from 1 to 1,024, that grows without a limit.
    pub fn new(name: impl Into<String>, dim: usize) -> Self {
        let (optimizer, options) = (Adagrad::new(0.05).into(), Options::default());
        Self {
            name: name.into(),
            dim,
            optimizer,
            scalar_optimizer: None,
            options,
            tiers: Tiers::default(),
        }
    }

    /// The rule that a push applies. The default is Adagrad with a rate of 0.05.
    pub fn optimizer(self, optimizer: impl Into<Optimizer>) -> Self {
        Self { optimizer: optimizer.into(), ..self }
    }

    /// The distribution of new rows. The default is [`Init::Normal`] with a deviation of 0.01.
    pub fn init(mut self, init: Init) -> Self {
        self.options.init = init;
        self
    }

    /// The type of the weights. In 16 bits, each update is rounded up or down at random, so that
    /// small steps add up. A CTR row's scalar weight is always `f32`.
    pub fn dtype(mut self, dtype: Precision) -> Self {
        self.options.dtype = dtype;
        self
    }

    /// The most host memory that the table takes in this process, with its index and buffers. Rows
    /// beyond it lie in a scratch file in the [`spill_dir`](Self::spill_dir). It changes no result.
    pub fn memory_bytes(mut self, bytes: usize) -> Self {
        self.tiers.memory_bytes = Some(bytes);
        self
    }

    /// A folder on a fast local disk, for the rows beyond [`memory_bytes`](Self::memory_bytes). The
    /// default is the system's temporary folder.
    pub fn spill_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.tiers.spill_dir = Some(dir.into());
        self
    }

    /// On GPUs, the most that rows and their index take on all of them together. The other rows lie
    /// in host memory. The default is [`memory_bytes`](Self::memory_bytes), and without that no bound.
    /// It changes no result.
    pub fn cache_bytes(mut self, bytes: usize) -> Self {
        self.tiers.cache_bytes = Some(bytes);
        self
    }

    /// Makes the rows [CTR rows](Ctr), which expire after 30 days unless told otherwise.
    pub fn ctr(mut self, ctr: Ctr) -> Self {
        self.options.ctr = Some(ctr);
        self.options.expiry.get_or_insert(Expiry::Days(30));
        self
    }

    /// A rule of its own for the scalar weight of CTR rows.
    pub fn scalar_optimizer(self, optimizer: impl Into<Optimizer>) -> Self {
        Self { scalar_optimizer: Some(optimizer.into()), ..self }
    }

    /// Bounds the table. Rows of the current batch or pass are never evicted.
    pub fn limit(mut self, limit: Limit, eviction: Eviction) -> Self {
        self.options.limit = Some((limit, eviction));
        self
    }

    /// The fewest rows to evict at a time, since finding them may read the whole table. The default
    /// is a 32nd of the limit, and under LRU at most 1,024.
    pub fn evict_at_once(mut self, rows: usize) -> Self {
        self.options.evict_at_once = Some(rows);
        self
    }

    /// Gives a key its row only in the push that brings its occurrences to `count`. Until then it
    /// reads as zeros, so the gradients of that push and the earlier ones are dropped. A pass counts
    /// all its keys as it begins.
    pub fn admit_after(mut self, count: u32) -> Self {
        self.options.admit_after = Some(count);
        self
    }

    /// The most keys that are counted for admission. Beyond it, those seen longest ago start over.
    /// The default is the table's limit, and without one its rows or ten million, whichever is more.
    pub fn max_waiting(mut self, keys: usize) -> Self {
        self.options.max_waiting = Some(keys);
        self
    }

    /// Lets `shrink` remove the rows and admission counts that have gone longer than this without a
    /// push.
    pub fn expire_after(mut self, expiry: Expiry) -> Self {
        self.options.expiry = Some(expiry);
        self
    }

    /// Scales each row's summed gradient down to this Euclidean norm, if it is longer.
    pub fn clip(mut self, norm: f32) -> Self {
        self.options.clip = Some(norm);
        self
    }

    /// Whether a push with a NaN, infinite or huge sum is skipped and counted, and not an error.
    pub fn skip_bad_pushes(mut self, skip: bool) -> Self {
        self.options.skip_bad_pushes = skip;
        self
    }

    /// Whether a push reloads offloaded optimizer state, as by default, or is an error.
    pub fn reload_on_push(mut self, reload: bool) -> Self {
        self.options.refuse_push_if_offloaded = !reload;
        self
    }

    /// Whether the keys that are evicted or shrunk away are kept for `take_evicted`.
    pub fn report_evicted(mut self, report: bool) -> Self {
        self.options.report_evicted = report;
        self
    }

    /// Whether changes are tracked, as a delta checkpoint needs. It costs 23 bytes for each row
    /// that has changed since the last save.
    pub fn track_changes(mut self, track: bool) -> Self {
        self.options.track_changes = track;
        self
    }

    /// Whether the table starts frozen: pulls create no rows, and pushes change none.
    pub fn frozen(mut self, frozen: bool) -> Self {
        self.options.frozen = frozen;
        self
    }
}

impl TableConfig {
    /// The table's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Floats in a row's vector.
    pub fn dim(&self) -> usize {
        self.dim
    }

    /// The rule that a push applies, with its hyperparameters.
    pub fn get_optimizer(&self) -> &Optimizer {
        &self.optimizer
    }

    /// The rule of a CTR row's scalar weight, if it has one of its own.
    pub fn get_scalar_optimizer(&self) -> Option<&Optimizer> {
        self.scalar_optimizer.as_ref()
    }

    /// The settings of the rows, if they are CTR rows.
    pub fn get_ctr(&self) -> Option<Ctr> {
        self.options.ctr
    }

    /// The type of the weights.
    pub fn get_dtype(&self) -> Precision {
        self.options.dtype
    }

    /// Whether pulls create no rows, and pushes change none.
    pub fn is_frozen(&self) -> bool {
        self.options.frozen
    }
}
