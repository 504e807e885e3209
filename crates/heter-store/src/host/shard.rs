//! A shard in host memory.

use heter_table::internal::Weights::{Full, Half};
use heter_table::internal::{KeyBatch, Overflows, Peak, Plan, gather_each, lookup};
use heter_table::{Index, Records, Row};
use parking_lot::Mutex;

use super::ctr::CtrRows;
use super::usage::Usage;
use super::vectors::{Vectors, with_clipped};
use crate::batches::{Read, Update};
use crate::clock::Clock;
use crate::engine::{Effect, Weights};
use crate::error::Result;
use crate::ranking::{Ranking, Victim};
use crate::rows::{Extra, Memory, Place, Rows, Unknown};
use crate::{RowLayout, victims};

pub(super) struct HostShard {
    pub(super) index: Index,
    columns: Columns,
    width: usize,
    clip: Option<f32>,
    /// The batch of the current pull or push.
    pub(super) step: Plan,
    /// The keys of any other call, which may come between a step's check and its commit.
    list: Plan,
    /// The batch that a prefetch has announced.
    coming: Mutex<Plan>,
    peak: Peak,
}

/// What the index's row numbers stand for.
struct Columns {
    /// The vectors, or the scalars of CTR rows.
    weights: Vectors,
    ctr: Option<CtrRows>,
    usage: Option<Usage>,
}

impl Columns {
    /// Makes room for the unknown keys of `plan`.
    fn reserve(&mut self, index: &mut Index, plan: &mut Plan) -> Result {
        let rows = plan.reserve(index)?;
        self.weights.reserve(rows)?;
        self.ctr.as_mut().map_or(Ok(()), |ctr| ctr.reserve(rows))?;
        self.usage.as_mut().map_or(Ok(()), |usage| usage.reserve(rows))
    }

    /// Makes room for this many CTR rows to gain a vector.
    fn reserve_vectors(&mut self, rows: usize) -> Result {
        self.ctr.as_mut().map_or(Ok(()), |ctr| ctr.reserve_vectors(rows))
    }

    /// Creates the reserved keys of `plan`, and returns their number. What `given` is about to set
    /// is left out.
    fn create(
        &mut self,
        index: &mut Index,
        plan: &mut Plan,
        now: Clock,
        given: Option<&Records>,
    ) -> usize {
        let (keys, rows) = plan.create(index);
        if !rows.is_empty() {
            // SAFETY: each new key was given a row of its own.
            unsafe { self.weights.create(index.workers(), keys, rows, given) };
            self.ctr.iter_mut().for_each(|ctr| ctr.create(rows));
            self.usage.iter_mut().for_each(|usage| usage.create(rows, now));
        }
        rows.len()
    }
}

impl HostShard {
    pub(super) fn new(layout: &RowLayout, threads: usize) -> Result<Self> {
        let vectors = Vectors::of(layout)?;
        let (weights, ctr) = match &layout.ctr {
            Some((ctr, rule)) => (Vectors::scalars(rule)?, Some(CtrRows::new(*ctr, vectors))),
            None => (vectors, None),
        };
        let columns = Columns { weights, ctr, usage: layout.usage.then(Usage::new) };
        let (index, (step, list, coming, peak)) = (Index::new(threads)?, Default::default());
        Ok(Self {
            index,
            columns,
            width: layout.width(),
            clip: layout.clip,
            step,
            list,
            coming,
            peak,
        })
    }

    /// Frees the buffers of a long list once the calls have long been shorter.
    fn note_size(&mut self, keys: usize) {
        if self.peak.has_passed(keys) {
            (self.list, self.coming) = Default::default();
        }
    }

    /// Does what a step on `keys` can do without the table for itself.
    pub(super) fn prepare(&self, keys: &[u64]) -> Result {
        Ok(self.coming.lock().prepare(&self.index, keys, self.width)?)
    }

    pub(super) fn find(&mut self, keys: &[u64]) -> Result {
        self.note_size(keys.len());
        if self.coming.get_mut().starts_as(keys) {
            std::mem::swap(&mut self.step, self.coming.get_mut());
        }
        Ok(self.step.find(&self.index, keys)?)
    }

    pub(super) fn check(&mut self, batch: KeyBatch, grads: &[f32]) -> Result {
        self.note_size(batch.keys.len());
        self.step.check(&self.index, batch, grads, self.width)?;
        self.columns.reserve_vectors(batch.keys.len())
    }

    pub(super) fn reserve_step(&mut self) -> Result {
        self.columns.reserve(&mut self.index, &mut self.step)
    }

    pub(super) fn create_step(&mut self, now: Clock) -> usize {
        self.columns.create(&mut self.index, &mut self.step, now, None)
    }

    pub(super) fn gather(&mut self, reads: &mut [Read], used: Option<Clock>) {
        self.step.refresh(&self.index);
        let (workers, rows) = (self.index.workers(), self.step.rows());
        let Columns { weights, ctr, usage } = &mut self.columns;
        usage.iter_mut().zip(used).for_each(|(usage, now)| usage.touch(rows, now));
        match (ctr, &weights.column) {
            (Some(ctr), _) => gather_each(workers, &ctr.source(weights), rows, reads),
            (None, Full(column)) => gather_each(workers, column, rows, reads),
            (None, Half(halves)) => gather_each(workers, halves, rows, reads),
        }
    }

    pub(super) fn update(
        &mut self,
        Update { grads, slots, .. }: Update,
        (effect, now): (Effect, Clock),
        overflows: &Overflows,
    ) {
        let (workers, clip) = (self.index.workers(), self.clip);
        let sums = self.step.sums(&self.index, grads, self.width);
        let Columns { weights, ctr, usage } = &mut self.columns;
        if let Some(ctr) = ctr {
            ctr.update(workers, weights, (sums, slots), (effect, clip, now), overflows);
        } else if effect.trains() {
            let updater = weights.updater(now);
            sums.for_each(workers, &|block| {
                let key = |at: usize| sums.key(block.firsts[at]);
                // SAFETY: a row is in one group, and a group in one block.
                let apply =
                    |sums: &[&[f32]]| unsafe { updater.apply(block.ids, sums, &key, overflows) };
                with_clipped(block.sums, clip, apply);
            });
        }
        if let Some(usage) = usage.as_mut().filter(|_| effect.counts()) {
            usage.count_push(workers, sums, now);
        }
    }

    pub(super) fn touch(&mut self, keys: &[u64], unknown: Unknown, now: Clock) -> Result {
        self.find_list(keys)?;
        if unknown == Unknown::Create {
            self.columns.reserve(&mut self.index, &mut self.list)?;
            self.columns.create(&mut self.index, &mut self.list, now, None);
        }
        self.columns.usage.iter_mut().for_each(|usage| usage.touch(self.list.rows(), now));
        Ok(())
    }

    pub(super) fn weights(&mut self, which: Weights) -> &mut Vectors {
        match (which, &mut self.columns.ctr) {
            (Weights::Vector, Some(ctr)) => &mut ctr.vectors,
            _ => &mut self.columns.weights,
        }
    }

    pub(super) fn all_weights(&mut self) -> impl Iterator<Item = &mut Vectors> {
        let Columns { weights, ctr, .. } = &mut self.columns;
        std::iter::once(weights).chain(ctr.as_mut().map(|ctr| &mut ctr.vectors))
    }

    pub(super) fn is_offloaded(&self) -> bool {
        let Columns { weights, ctr, .. } = &self.columns;
        weights.state.is_offloaded() || ctr.as_ref().is_some_and(|c| c.vectors.state.is_offloaded())
    }

    /// The keys that keep the memory of the rows from number `end` on in use.
    pub(super) fn keys_beyond(&self, end: usize) -> Vec<u64> {
        let (mut all, ctr) = (Vec::new(), self.columns.ctr.as_ref());
        let is_beyond =
            |row: Row| row.index() >= end || ctr.is_some_and(|ctr| ctr.has_vector_beyond(row, end));
        for part in 0..self.index.parts() {
            self.index.scan(part, |keys, rows| {
                all.extend(
                    keys.iter().zip(rows).filter_map(|(&key, &row)| is_beyond(row).then_some(key)),
                );
            });
        }
        all
    }

    /// Gives back the memory of the rows from number `end` on, once their keys are erased.
    pub(super) fn truncate(&mut self, end: usize) {
        let Columns { weights, ctr, usage } = &mut self.columns;
        self.index.truncate(end);
        weights.truncate(end);
        ctr.iter_mut().for_each(|ctr| ctr.truncate(end));
        usage.iter_mut().for_each(|usage| usage.truncate(end));
    }

    pub(super) fn scan_ticks(&self, part: usize, mut visit: impl FnMut(Victim)) {
        if let Some(usage) = &self.columns.usage {
            self.index
                .scan(part, |keys, rows| usage.ticks(rows, |at, tick| visit((tick, keys[at]))));
        }
    }

    fn find_list(&mut self, keys: &[u64]) -> Result {
        self.note_size(keys.len());
        Ok(self.list.find(&self.index, keys)?)
    }
}

impl Rows for HostShard {
    fn count(&self) -> usize {
        self.index.len()
    }

    fn places(&self, keys: &[u64]) -> Result<Vec<Place>> {
        Ok(self.index.find(keys)?.into_iter().map(|row| Place::of(row, 0, 1)).collect())
    }

    fn parts(&self) -> usize {
        self.index.parts()
    }

    fn keys(&self, part: usize) -> Result<Vec<u64>> {
        let mut all = Vec::new();
        self.index.scan(part, |keys, _| all.extend_from_slice(keys));
        Ok(all)
    }

    fn read(&self, records: &mut Records) -> Result {
        let (rows, Columns { weights, ctr, usage }) =
            (self.index.find(records.keys())?, &self.columns);
        weights.read(&rows, records)?;
        usage.iter().for_each(|usage| usage.read(&rows, records));
        ctr.as_ref().map_or(Ok(()), |ctr| ctr.read(&rows, records))
    }

    fn lookup(&self, batch: KeyBatch, out: &mut [f32]) -> Result {
        let Columns { weights, ctr, .. } = &self.columns;
        Ok(match (ctr, &weights.column) {
            (Some(ctr), _) => lookup(&self.index, &ctr.source(weights), batch, out),
            (None, Full(column)) => lookup(&self.index, column, batch, out),
            (None, Half(halves)) => lookup(&self.index, halves, batch, out),
        }?)
    }

    fn reserve(&mut self, keys: &[u64], extra: Extra) -> Result {
        self.find_list(keys)?;
        self.columns.reserve(&mut self.index, &mut self.list)?;
        self.columns.reserve_vectors(extra.vectors.min(keys.len()))?;
        let mut written = self.all_weights().filter(|_| extra.state);
        Ok(written.try_for_each(|weights| weights.state.reserve_writes())?)
    }

    fn write(&mut self, records: &Records, now: Clock) -> Result {
        self.reserve(records.keys(), Extra::of(records))?;
        self.columns.create(&mut self.index, &mut self.list, now, Some(records));
        let (workers, rows) = (self.index.workers(), self.list.rows());
        let Columns { weights, ctr, usage } = &mut self.columns;
        usage.iter_mut().for_each(|usage| usage.write(rows, records));
        weights.write(workers, rows, records)?;
        ctr.as_mut().map_or(Ok(()), |ctr| ctr.write(workers, rows, records))
    }

    fn erase(&mut self, keys: &[u64]) -> Result<Vec<u64>> {
        let mut erased = Vec::new();
        self.index.erase(keys, |key, row| {
            self.columns.ctr.iter_mut().for_each(|ctr| ctr.drop_vector(row));
            erased.push(key);
        });
        Ok(erased)
    }

    fn lowest(&self, ranking: Ranking, count: usize) -> Result<Vec<Victim>> {
        let Columns { ctr, usage: Some(usage), .. } = &self.columns else { return Ok(Vec::new()) };
        Ok(victims::lowest(&self.index, count, |row| {
            let (used, score) = (usage.of(row), || ctr.as_ref().map_or(0.0, |ctr| ctr.score(row)));
            ranking.value(used.tick, used.step, used.count, score)
        }))
    }

    fn memory(&self) -> Memory {
        let (index_bytes, Columns { weights, ctr, usage }) = (self.index.bytes(), &self.columns);
        let host_bytes = index_bytes + usage.as_ref().map_or(0, Usage::bytes);
        let own = Memory { host_bytes, index_bytes, ..Memory::default() };
        [own, weights.memory()].into_iter().chain(ctr.iter().map(CtrRows::memory)).sum()
    }
}
