//! The shards on GPUs as one store. Keys from the host go to their owners as lists.

use std::any::Any;
use std::path::Path;

use heter_table::Records;
use heter_table::internal::{Batch, Probes};
use parking_lot::{Mutex, MutexGuard};

use super::shard::{Kind, Shard};
use super::staging::Staged;
use super::team::Team;
use crate::Eviction;
use crate::error::Result;
use crate::layout::field;
use crate::sharded::{pick, pick_records, positions_by_owner};
use crate::store::{Clock, Memory, Store, Unknown, Update, Victim, Weights, keep_lowest};

/// The row numbers in one part of a shard.
const PART_ROWS: usize = 1 << 16;

/// The most rows that a hint lays the index out for. A wrong hint should be cheap.
const MAX_HINT_ROWS: usize = 1 << 24;

pub(crate) struct GpuStore {
    /// Lookups use the buffers too, so they take turns.
    team: Mutex<Team>,
    /// A small buffer for each shard, through which rows are overwritten when the GPUs are full.
    spare: Vec<Staged>,
    offloaded: bool,
    /// Whether a commit is left for the caller to launch, along with those of other tables.
    pub(crate) defers: bool,
}

impl GpuStore {
    pub(super) fn new(mut team: Team) -> Result<Self> {
        let spare = team.shards.iter_mut().map(|shard| Staged::spare(&mut shard.queue));
        let spare = spare.collect::<Result<_>>()?;
        Ok(Self { team: Mutex::new(team), spare, offloaded: false, defers: false })
    }

    /// `store`, if it lies on GPUs.
    pub(crate) fn of(store: &dyn Store) -> Option<&Self> {
        (store as &dyn Any).downcast_ref()
    }

    /// As [`Self::of`].
    pub(crate) fn of_mut(store: &mut dyn Store) -> Option<&mut Self> {
        (store as &mut dyn Any).downcast_mut()
    }

    pub(crate) fn team(&self) -> MutexGuard<'_, Team> {
        self.team.lock()
    }

    /// Copies `records` to their owners and makes all the room that writing them takes. If it gives
    /// no copies the GPUs are full, but [`Store::write`] needs no room for these records.
    pub(crate) fn reserve_write(&mut self, records: &Records) -> Result<Option<Vec<Staged>>> {
        let team = self.team.get_mut();
        let staged = team.staging(false).and_then(|mut staging| {
            team.stage(&mut staging, records)?;
            team.plan_staged(&staging).map(|()| staging)
        });
        match staged {
            Err(error) if error.is_out_of_memory() && self.fits_spare(records)? => Ok(None),
            staged => staged.map(Some),
        }
    }

    /// Whether `records` can go through the spare buffers. Those that create neither rows nor
    /// vectors need no other room, so they cannot fail halfway.
    fn fits_spare(&self, records: &Records) -> Result<bool> {
        Ok(Staged::spare_records(records.fields()) > 0
            && records.words(field::HAS_VECTOR).is_none()
            && self.missing(records.keys())?.is_empty())
    }
}

impl Team {
    /// A buffer for each shard, which is filled beside the kernels if `overlapped`.
    pub(crate) fn staging(&self, overlapped: bool) -> Result<Vec<Staged>> {
        let new = if overlapped { Staged::overlapped } else { Staged::new };
        self.shards.iter().map(|shard| new(&shard.queue)).collect()
    }

    /// Starts to copy `records` to their owners.
    pub(crate) fn stage(&mut self, staging: &mut [Staged], records: &Records) -> Result {
        let positions = self.positions(records.keys());
        for ((shard, staged), own) in self.shards.iter_mut().zip(staging).zip(positions) {
            let picked = (own.len() < records.len()).then(|| pick_records(records, &own));
            staged.fill(&mut shard.queue, picked.as_ref().unwrap_or(records))?;
        }
        Ok(())
    }

    /// Writes the records that were staged. No shard does unless all have room.
    pub(crate) fn write_staged(&mut self, staging: &[Staged], now: Clock) -> Result {
        self.plan_staged(staging)?;
        self.write_planned(staging, now)
    }

    fn plan_staged(&mut self, staging: &[Staged]) -> Result {
        self.owners(staging).try_for_each(|(shard, staged)| shard.plan_write(staged))
    }

    /// Follows [`Self::plan_staged`], with no other call between.
    fn write_planned(&mut self, staging: &[Staged], now: Clock) -> Result {
        self.owners(staging).try_for_each(|(shard, staged)| shard.write(staged, now))
    }

    /// The shards for which anything is staged.
    fn owners<'a>(
        &mut self,
        staging: &'a [Staged],
    ) -> impl Iterator<Item = (&mut Shard, &'a Staged)> {
        self.shards.iter_mut().zip(staging).filter(|(_, staged)| staged.len() > 0)
    }

    /// The positions of `keys` that each shard owns.
    fn positions(&self, keys: &[u64]) -> Vec<Vec<usize>> {
        positions_by_owner(keys, self.ranks, self.shards.len())
    }

    /// Calls `call` on each shard with its own `keys`, and their positions.
    fn with_own_keys(
        &mut self,
        keys: &[u64],
        mut call: impl FnMut(&mut Shard, &[u64], &[usize]) -> Result,
    ) -> Result {
        self.positions(keys)
            .iter()
            .zip(&mut self.shards)
            .try_for_each(|(own, shard)| call(shard, &pick(keys, own), own))
    }

    /// The shards, once the host knows which row numbers they have handed out.
    fn settled(&mut self) -> impl Iterator<Item = &mut Shard> {
        for Shard { queue, columns, .. } in &mut self.shards {
            // A device that has failed fails every later call, so none goes by the stale count.
            _ = columns.index.numbers.settle(queue);
        }
        self.shards.iter_mut()
    }

    fn plan_from_host(&mut self, kind: Kind, update: Update) -> Result {
        self.begin(kind);
        self.add_from_host(update)?;
        self.run(&Self::PLAN)
    }
}

impl Store for GpuStore {
    fn rows(&self) -> usize {
        self.team().settled().map(|shard| shard.columns.index.numbers.used()).sum()
    }

    fn set_ranks(&mut self, ranks: usize) {
        self.team().ranks = ranks;
    }

    fn expect(&mut self, rows: usize) -> Result {
        let shards = &mut self.team.get_mut().shards;
        let each = rows.div_ceil(shards.len()).min(MAX_HINT_ROWS);
        // An index that has no room for a hint stays as it is, and grows with its rows.
        shards.iter_mut().for_each(|shard| _ = shard.columns.index.expect(&mut shard.queue, each));
        Ok(())
    }

    fn missing(&self, keys: &[u64]) -> Result<Vec<u32>> {
        let mut all = Vec::new();
        self.team().with_own_keys(keys, |shard, keys, positions| {
            all.extend(shard.missing(keys)?.iter().map(|&at| positions[at as usize] as u32));
            Ok(())
        })?;
        all.sort_unstable();
        Ok(all)
    }

    fn reserve(&mut self, keys: &[u64]) -> Result {
        self.team().with_own_keys(keys, |shard, keys, _| shard.reserve_keys(keys))
    }

    fn touch(&mut self, keys: &[u64], unknown: Unknown, now: Clock) -> Result {
        if unknown == Unknown::Create {
            self.reserve(keys)?;
        }
        self.team().with_own_keys(keys, |shard, keys, _| shard.touch_keys(keys, unknown, now))
    }

    fn pull(
        &mut self,
        _: &[u64],
        pulls: &mut [(Batch, &mut [f32])],
        unknown: Unknown,
        now: Clock,
    ) -> Result {
        let team = self.team.get_mut();
        pulls.iter_mut().try_for_each(|(batch, out)| {
            team.plan_from_host(Kind::Pull, Update::new(*batch, &[]))?;
            if unknown == Unknown::Create {
                team.create(now, false)?;
            }
            team.touch(now);
            team.run(&Team::DELIVER)?;
            team.download(0, out)
        })
    }

    fn lookup(&self, batch: Batch, out: &mut [f32]) -> Result {
        let mut team = self.team();
        team.plan_from_host(Kind::Lookup, Update::new(batch, &[]))?;
        team.run(&Team::DELIVER)?;
        team.download(0, out)
    }

    fn prepare(&mut self, update: Update) -> Result {
        let team = self.team.get_mut();
        team.plan_from_host(Kind::Push, update)?;
        team.check()
    }

    fn commit(&mut self, _: Update, unknown: Unknown, now: Clock) -> Result {
        let team = self.team.get_mut();
        team.commit(unknown, now)?;
        if self.defers { Ok(()) } else { team.flush() }
    }

    fn erase(&mut self, keys: &[u64]) -> Result<Vec<u64>> {
        let (team, mut erased) = (self.team.get_mut(), Vec::new());
        team.with_own_keys(keys, |shard, keys, _| shard.erase(keys, &mut erased))?;
        Ok(erased)
    }

    fn lowest(&self, eviction: Eviction, count: usize, spared: u64) -> Result<Vec<Victim>> {
        let mut all = Vec::new();
        for Shard { queue, columns, side, .. } in &mut self.team().shards {
            all.extend(columns.lowest(queue, &mut side.words, eviction, count, spared)?);
        }
        keep_lowest(&mut all, count);
        Ok(all)
    }

    fn parts(&self) -> usize {
        self.team()
            .settled()
            .map(|shard| shard.columns.index.numbers.end().div_ceil(PART_ROWS))
            .sum()
    }

    fn keys(&self, mut part: usize) -> Result<Vec<u64>> {
        for shard in self.team().settled() {
            let end = shard.columns.index.numbers.end();
            let Some(later) = part.checked_sub(end.div_ceil(PART_ROWS)) else {
                return shard.keys_of(part * PART_ROWS..end.min((part + 1) * PART_ROWS));
            };
            part = later;
        }
        Ok(Vec::new())
    }

    fn read(&self, records: &mut Records) -> Result {
        let mut team = self.team();
        let mut owners = team.positions(records.keys()).into_iter().zip(&mut team.shards);
        owners.try_for_each(|(positions, shard)| shard.read(records, &positions))
    }

    fn write(&mut self, records: &Records, now: Clock) -> Result {
        if let Some(staging) = self.reserve_write(records)? {
            return self.team.get_mut().write_planned(&staging, now);
        }
        // `shrink` is what frees the rows of a full GPU, and it overwrites counts.
        let (team, chunk) = (self.team.get_mut(), Staged::spare_records(records.fields()));
        (0..records.len()).step_by(chunk).try_for_each(|first| {
            let mut some = Records::new(records.fields().clone());
            some.extend_from(records, first..records.len().min(first + chunk));
            team.stage(&mut self.spare, &some)?;
            team.write_staged(&self.spare, now)
        })
    }

    fn set_hyperparameter(&mut self, weights: Weights, name: &str, value: f32) -> Result {
        self.team().shards.iter_mut().try_for_each(|Shard { columns, .. }| {
            let weights = match (weights, &mut columns.ctr) {
                (Weights::Vector, Some(ctr)) => &mut ctr.vectors,
                _ => &mut columns.weights,
            };
            Ok(weights.state.set_hyperparameter(name, value)?)
        })
    }

    fn offload(&mut self, _: Option<&Path>) -> Result {
        for Shard { queue, columns, .. } in &mut self.team.get_mut().shards {
            columns.all_weights().try_for_each(|weights| weights.state.offload(queue))?;
        }
        self.offloaded = true;
        Ok(())
    }

    fn reload(&mut self) -> Result {
        for Shard { queue, columns, .. } in &mut self.team.get_mut().shards {
            columns.all_weights().try_for_each(|weights| weights.state.reload(queue))?;
        }
        self.offloaded = false;
        Ok(())
    }

    fn is_offloaded(&self) -> bool {
        self.offloaded
    }

    fn memory(&self) -> Memory {
        let mut memory = self.team().memory();
        memory.device_bytes += self.spare.iter().map(Staged::bytes).sum::<usize>();
        memory
    }

    fn probes(&self) -> Result<Probes> {
        let shards = &mut self.team().shards;
        shards.iter_mut().map(|shard| Ok(shard.columns.index.probes(&mut shard.queue)?)).sum()
    }
}
