//! What a set of rows can do, wherever it lies. Policy stays above, in the table.

use std::any::Any;
use std::path::Path;

use heter_table::Records;
use heter_table::internal::{Batch, Probes, check_length};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::{Eviction, Layout};

/// A table's time. It moves with calls alone, so a run repeats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clock {
    /// The calls that used rows: pulls, pushes, assignments and passes.
    pub tick: u64,
    /// The pushes that were applied.
    pub step: u64,
    /// The days that the user has let pass.
    pub day: u32,
}

/// What a call does about a key that has no row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unknown {
    /// Gives it a row of first values, whose usage is the current clock and a count of zero.
    Create,
    /// Reads it as zeros, and drops its gradient.
    Skip,
}

/// The gradients of one push.
#[derive(Clone, Copy, Debug)]
pub struct Update<'a> {
    /// The keys.
    pub batch: Batch<'a>,
    /// One row for each row of the batch.
    pub grads: &'a [f32],
    /// For CTR rows, the slot of each key. Of duplicates the first counts.
    pub slots: Option<&'a [i32]>,
    /// For admission, how many occurrences each key stands for, if they were summed beforehand.
    pub counts: Option<&'a [u32]>,
}

impl<'a> Update<'a> {
    /// The gradients of `batch`, and nothing more.
    pub fn new(batch: Batch<'a>, grads: &'a [f32]) -> Self {
        Self { batch, grads, slots: None, counts: None }
    }

    /// Checks that every slice fits the keys, for rows of `width`.
    pub fn check(&self, width: usize) -> Result {
        self.batch.check("grads", self.grads.len(), width)?;
        let keys = self.batch.keys.len();
        self.slots.map_or(Ok(()), |all| check_length("slots", all.len(), keys, 1))?;
        Ok(self.counts.map_or(Ok(()), |all| check_length("counts", all.len(), keys, 1))?)
    }
}

/// The two sets of weights in a CTR row. Other rows have a vector alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weights {
    /// The vector.
    Vector,
    /// The scalar.
    Scalar,
}

/// Where a table's bytes lie.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// In host memory, pinned or not.
    pub host_bytes: usize,
    /// In GPU memory.
    pub device_bytes: usize,
    /// In files.
    pub file_bytes: usize,
    /// The part of all these that is the index.
    pub index_bytes: usize,
}

impl std::iter::Sum for Memory {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| Self {
            host_bytes: a.host_bytes + b.host_bytes,
            device_bytes: a.device_bytes + b.device_bytes,
            file_bytes: a.file_bytes + b.file_bytes,
            index_bytes: a.index_bytes + b.index_bytes,
        })
    }
}

/// A row's place in the order of eviction: its policy's value, then its key.
///
/// The value is the tick, the count, or the score through [`score_rank`].
pub type Victim = (u64, u64);

/// A number that sorts as `score` does.
pub fn score_rank(score: f32) -> u64 {
    let bits = score.to_bits();
    u64::from(if score.is_sign_negative() { !bits } else { bits | 1 << 31 })
}

/// Keeps the lowest `count` of `victims`, in no order.
pub fn keep_lowest(victims: &mut Vec<Victim>, count: usize) {
    if victims.len() > count {
        victims.select_nth_unstable(count);
        victims.truncate(count);
    }
}

/// Rows of one [`Layout`]: a shard in host memory, a shard on a GPU, or several shards.
///
/// Arguments have been checked by the table. Every call but `commit` works while the optimizer's
/// state is offloaded.
pub trait Store: Any + Send + Sync {
    /// The number of rows.
    fn rows(&self) -> usize;

    /// Tells an empty store that it will hold the keys of one of `ranks` ranks, so that its shards
    /// split that rank's range of the owner hash.
    fn set_ranks(&mut self, _ranks: usize) {}

    /// A hint that about `rows` rows will be held.
    fn expect(&mut self, rows: usize) -> Result;

    /// The positions of `keys` that have no row, in rising order.
    fn missing(&self, keys: &[u64]) -> Result<Vec<u32>>;

    /// Makes room, so that creating any of `keys` cannot then fail.
    fn reserve(&mut self, keys: &[u64]) -> Result;

    /// Sets the tick of the rows of `keys`.
    fn touch(&mut self, keys: &[u64], unknown: Unknown, now: Clock) -> Result;

    /// Touches `keys`, which are those of `pulls` one after another, and writes each pull's rows.
    fn pull(
        &mut self,
        keys: &[u64],
        pulls: &mut [(Batch, &mut [f32])],
        unknown: Unknown,
        now: Clock,
    ) -> Result;

    /// Writes the rows of `batch` to `out`, and changes nothing. Unknown keys read as zeros.
    fn lookup(&self, batch: Batch, out: &mut [f32]) -> Result;

    /// Checks the summed gradient of every key, known or not, and reserves all that `commit` may
    /// need. No row changes. Of several bad keys, the error names the lowest.
    fn prepare(&mut self, update: Update) -> Result;

    /// Applies the update that was prepared last, once for each distinct key: clips the sum, steps
    /// the row, sets its tick, step and day, and counts the push. Rows may have come and gone since.
    fn commit(&mut self, update: Update, unknown: Unknown, now: Clock) -> Result;

    /// Removes rows, and returns the keys that had one.
    fn erase(&mut self, keys: &[u64]) -> Result<Vec<u64>>;

    /// The lowest `count` rows under `eviction`, in no order, of those whose tick is not `spared`.
    fn lowest(&self, eviction: Eviction, count: usize, spared: u64) -> Result<Vec<Victim>>;

    /// The number of parts for [`Self::keys`]. Erasing and overwriting move no key to another part.
    fn parts(&self) -> usize;

    /// The keys of one part, which are few enough to hold at once.
    fn keys(&self, part: usize) -> Result<Vec<u64>>;

    /// Fills whichever fields `records` has, for its keys. Those of an unknown key stay as they are.
    fn read(&self, records: &mut Records) -> Result;

    /// Creates the unknown keys of `records`, then sets whichever fields it has, and no others.
    /// Of a repeated key the last stays. A CTR row's vector comes or goes with `ctr.has_vector`.
    fn write(&mut self, records: &Records, now: Clock) -> Result;

    /// Changes a hyperparameter to a valid value.
    fn set_hyperparameter(&mut self, weights: Weights, name: &str, value: f32) -> Result;

    /// Moves the optimizer's state a tier down: to a file in `dir`, or from a GPU to pinned memory.
    fn offload(&mut self, dir: Option<&Path>) -> Result;

    /// Brings the optimizer's state back, if it is offloaded.
    fn reload(&mut self) -> Result;

    /// Whether `commit` needs a `reload` first.
    fn is_offloaded(&self) -> bool;

    /// Where the bytes lie.
    fn memory(&self) -> Memory;

    /// Measures the index, which may take as long as finding every key.
    fn probes(&self) -> Result<Probes>;
}

/// A place for rows: some shards in host memory, or some GPUs.
pub trait Backend: Send + Sync {
    /// An empty store there.
    fn store(&self, layout: &Layout) -> Result<Box<dyn Store>>;
}
