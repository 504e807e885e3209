//! The shards on GPUs as one engine. Outside a step, keys from the host go to their owners as lists.

use heter_table::internal::{KeyBatch, Probes};
use heter_table::{Records, Row};
use parking_lot::{Mutex, MutexGuard};

use super::shard::{GpuShard, Kind};
use super::shards::GpuShards;
use super::staging::Staged;
use crate::RowLayout;
use crate::batches::Update;
use crate::clock::Clock;
use crate::engine::Weights;
use crate::error::Result;
use crate::ranking::{Ranking, Victim, keep_lowest};
use crate::route::{pick, positions_by_owner};
use crate::rows::{Extra, Memory, Place, Rows, Unknown};

/// The row numbers in one part of a shard.
const PART_ROWS: usize = 1 << 16;

/// The most rows that a hint lays the index out for. A wrong hint should be cheap.
const MAX_HINT_ROWS: usize = 1 << 24;

/// The engine of [`Gpus`](super::Gpus).
pub struct GpuEngine {
    /// Lookups use the buffers too, so they take turns.
    pub(super) shards: Mutex<GpuShards>,
    /// A small buffer for each shard, through which rows are written when the GPUs are full.
    pub(super) spare: Vec<Staged>,
    pub(crate) offloaded: bool,
}

impl GpuEngine {
    pub(super) fn new(mut shards: GpuShards, layout: &RowLayout) -> Result<Self> {
        let spare = |shard: &mut GpuShard| Staged::spare(&mut shard.queue, &layout.fields);
        let spare = shards.shards.iter_mut().map(spare).collect::<Result<_>>()?;
        Ok(Self { shards: Mutex::new(shards), spare, offloaded: false })
    }

    pub(crate) fn shards(&self) -> MutexGuard<'_, GpuShards> {
        self.shards.lock()
    }

    pub(crate) fn touch(&mut self, keys: &[u64], unknown: Unknown, now: Clock) -> Result {
        self.shards().with_own_keys(keys, |shard, keys, _| shard.touch_keys(keys, unknown, now))
    }

    pub(crate) fn expect(&mut self, rows: usize) {
        let shards = &mut self.shards.get_mut().shards;
        let each = rows.div_ceil(shards.len()).min(MAX_HINT_ROWS);
        // An index that has no room for a hint stays as it is, and grows with its rows.
        shards.iter_mut().for_each(|shard| _ = shard.columns.index.expect(&mut shard.queue, each));
    }

    pub(crate) fn set_hyperparameter(&mut self, which: Weights, name: &str, value: f32) -> Result {
        self.shards().shards.iter_mut().try_for_each(|GpuShard { columns, .. }| {
            let weights = match (which, &mut columns.ctr) {
                (Weights::Vector, Some(ctr)) => &mut ctr.vectors,
                _ => &mut columns.weights,
            };
            Ok(weights.state.set_hyperparameter(name, value)?)
        })
    }

    pub(crate) fn set_offloaded(&mut self, offloaded: bool) -> Result {
        for GpuShard { queue, columns, .. } in &mut self.shards.get_mut().shards {
            columns.all_weights().try_for_each(|weights| match offloaded {
                true => weights.state.offload(queue),
                false => weights.state.reload(queue),
            })?;
        }
        self.offloaded = offloaded;
        Ok(())
    }

    pub(crate) fn probes(&self) -> Result<Probes> {
        let shards = &mut self.shards().shards;
        shards.iter_mut().map(|shard| Ok(shard.columns.index.probes(&mut shard.queue)?)).sum()
    }
}

impl GpuShards {
    /// The positions of `keys` that each shard owns.
    pub(super) fn positions(&self, keys: &[u64]) -> Vec<Vec<usize>> {
        positions_by_owner(keys, self.ranks, self.shards.len())
    }

    /// Calls `call` on each shard with its own `keys`, and their positions.
    fn with_own_keys(
        &mut self,
        keys: &[u64],
        mut call: impl FnMut(&mut GpuShard, &[u64], &[usize]) -> Result,
    ) -> Result {
        self.positions(keys)
            .iter()
            .zip(&mut self.shards)
            .try_for_each(|(own, shard)| call(shard, &pick(keys, own), own))
    }

    /// The shards, once the host knows which row numbers they have handed out.
    fn settled(&mut self) -> impl Iterator<Item = &mut GpuShard> {
        for GpuShard { queue, columns, .. } in &mut self.shards {
            // A device that has failed fails every later call, so none goes by the stale count.
            _ = columns.index.numbers.settle(queue);
        }
        self.shards.iter_mut()
    }
}

impl Rows for GpuEngine {
    fn count(&self) -> usize {
        self.shards().settled().map(|shard| shard.columns.index.numbers.used()).sum()
    }

    fn places(&self, keys: &[u64]) -> Result<Vec<Place>> {
        let (mut all, mut shards) = (vec![Place::NONE; keys.len()], self.shards());
        let (count, mut numbers) = (shards.shards.len(), 0..);
        shards.with_own_keys(keys, |shard, keys, positions| {
            let number = numbers.next().unwrap_or(0);
            for (&at, row) in positions.iter().zip(shard.rows_of(keys)?) {
                all[at] = Place::of(Row(row), number, count);
            }
            Ok(())
        })?;
        Ok(all)
    }

    fn missing(&self, keys: &[u64]) -> Result<Vec<u32>> {
        let mut all = Vec::new();
        self.shards().with_own_keys(keys, |shard, keys, positions| {
            all.extend(shard.missing(keys)?.iter().map(|&at| positions[at as usize] as u32));
            Ok(())
        })?;
        all.sort_unstable();
        Ok(all)
    }

    fn parts(&self) -> usize {
        self.shards()
            .settled()
            .map(|shard| shard.columns.index.numbers.end().div_ceil(PART_ROWS))
            .sum()
    }

    fn keys(&self, mut part: usize) -> Result<Vec<u64>> {
        for shard in self.shards().settled() {
            let end = shard.columns.index.numbers.end();
            let Some(later) = part.checked_sub(end.div_ceil(PART_ROWS)) else {
                return shard.keys_of(part * PART_ROWS..end.min((part + 1) * PART_ROWS));
            };
            part = later;
        }
        Ok(Vec::new())
    }

    fn read(&self, records: &mut Records) -> Result {
        let mut shards = self.shards();
        let mut owners = shards.positions(records.keys()).into_iter().zip(&mut shards.shards);
        owners.try_for_each(|(positions, shard)| shard.read(records, &positions))
    }

    fn lookup(&self, batch: KeyBatch, out: &mut [f32]) -> Result {
        let mut shards = self.shards();
        shards.begin(Kind::Lookup, &[Update::new(batch, &[])], &[])?;
        GpuShards::PLAN
            .iter()
            .chain(&GpuShards::DELIVER)
            .try_for_each(|phase| phase(&mut shards))?;
        shards.download(0, out)
    }

    fn reserve(&mut self, keys: &[u64], extra: Extra) -> Result {
        self.shards().with_own_keys(keys, |shard, keys, _| shard.reserve_keys(keys, extra.vectors))
    }

    fn write(&mut self, records: &Records, now: Clock) -> Result {
        self.write_records(records, now)
    }

    fn erase(&mut self, keys: &[u64]) -> Result<Vec<u64>> {
        let mut erased = Vec::new();
        self.shards().with_own_keys(keys, |shard, keys, _| shard.erase(keys, &mut erased))?;
        Ok(erased)
    }

    fn lowest(&self, ranking: Ranking, count: usize) -> Result<Vec<Victim>> {
        let mut all = Vec::new();
        for GpuShard { queue, columns, lists, .. } in &mut self.shards().shards {
            all.extend(columns.lowest(queue, &mut lists.words, ranking, count)?);
        }
        keep_lowest(&mut all, count);
        Ok(all)
    }

    fn memory(&self) -> Memory {
        let mut memory = self.shards().memory();
        memory.device_bytes += self.spare.iter().map(Staged::bytes).sum::<usize>();
        memory
    }
}
