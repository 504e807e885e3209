//! A shard in host memory.

mod ctr;
mod packed;
mod usage;
mod vectors;
mod victims;

use std::path::Path;

use heter_table::Records;
use heter_table::internal::{Batch, Probes, Row, RowMap, Spread, Workers, gather_each, lookup};

use self::ctr::CtrRows;
use self::usage::Usage;
use self::vectors::{Vectors, with_clipped};
use crate::error::Result;
use crate::sharded::Sharded;
use crate::store::score_rank;
use crate::store::{Backend, Clock, Memory, Store, Unknown, Update, Victim, Weights};
use crate::{Eviction, Layout};

/// Shards in host memory, served by a pool of threads.
#[derive(Clone)]
pub struct Host {
    /// The number of shards, at least one.
    pub shards: usize,
    /// Their threads.
    pub workers: Workers,
}

impl Backend for Host {
    fn store(&self, layout: &Layout) -> Result<Box<dyn Store>> {
        let shard = |_| Ok(Box::new(Shard::new(layout, self.workers.clone())?) as Box<dyn Store>);
        let shards = (0..self.shards).map(shard).collect::<Result<_>>()?;
        Ok(Sharded::join(shards, layout.width(), self.workers.clone()))
    }
}

struct Shard {
    map: RowMap,
    workers: Workers,
    /// Under the map's row numbers: the vectors, or the scalars of CTR rows.
    weights: Vectors,
    ctr: Option<CtrRows>,
    usage: Option<Usage>,
    width: usize,
    clip: Option<f32>,
    spread: Spread,
}

impl Shard {
    fn new(layout: &Layout, workers: Workers) -> Result<Self> {
        let vectors = Vectors::of(layout)?;
        let (weights, ctr) = match &layout.ctr {
            Some((ctr, rule)) => (Vectors::scalars(rule)?, Some(CtrRows::new(*ctr, vectors))),
            None => (vectors, None),
        };
        Ok(Self {
            map: RowMap::new(workers.clone())?,
            workers,
            weights,
            ctr,
            usage: layout.usage.then(Usage::new),
            width: layout.width(),
            clip: layout.clip,
            spread: Spread::default(),
        })
    }

    /// Makes room for the unknown keys of the planned batch.
    fn reserve_planned(&mut self) -> Result {
        let rows = self.map.reserve()?;
        self.weights.reserve(rows)?;
        self.ctr.as_mut().map_or(Ok(()), |ctr| ctr.reserve(rows))?;
        self.usage.as_mut().map_or(Ok(()), |usage| usage.reserve(rows))
    }

    /// Makes room for this many `keys` to get the vectors of their CTR rows.
    fn reserve_vectors(&mut self, keys: usize) -> Result {
        self.ctr.as_mut().map_or(Ok(()), |ctr| ctr.reserve_vectors(keys))
    }

    /// Creates the unknown keys of the planned batch. What `given` is about to set is left out.
    fn create_planned(&mut self, now: Clock, given: Option<&Records>) -> Result {
        if self.map.missing().is_empty() {
            return Ok(());
        }
        self.reserve_planned()?;
        let (keys, rows) = self.map.create();
        // SAFETY: each new key was given a row of its own.
        unsafe { self.weights.create(&self.workers, keys, rows, given) };
        self.ctr.iter_mut().for_each(|ctr| ctr.create(rows));
        self.usage.iter_mut().for_each(|usage| usage.create(rows, now));
        Ok(())
    }

    fn meet_unknown(&mut self, unknown: Unknown, now: Clock) -> Result {
        match unknown {
            Unknown::Create => self.create_planned(now, None),
            Unknown::Skip => Ok(()),
        }
    }

    fn rows_of(&self, keys: &[u64]) -> Vec<Row> {
        let mut rows = Vec::new();
        self.map.find(keys, &mut rows);
        rows
    }

    fn all_weights(&mut self) -> impl Iterator<Item = &mut Vectors> {
        std::iter::once(&mut self.weights).chain(self.ctr.as_mut().map(|ctr| &mut ctr.vectors))
    }
}

impl Store for Shard {
    fn rows(&self) -> usize {
        self.map.len()
    }

    fn expect(&mut self, rows: usize) -> Result {
        Ok(self.map.expect(rows)?)
    }

    fn missing(&self, keys: &[u64]) -> Result<Vec<u32>> {
        if self.map.is_planned(keys) {
            return Ok(self.map.missing().to_vec());
        }
        let missing = self.rows_of(keys).into_iter().zip(0..).filter(|(row, _)| *row == Row::NONE);
        Ok(missing.map(|(_, at)| at).collect())
    }

    fn reserve(&mut self, keys: &[u64]) -> Result {
        self.map.plan(keys);
        self.reserve_planned()?;
        self.reserve_vectors(keys.len())
    }

    fn touch(&mut self, keys: &[u64], unknown: Unknown, now: Clock) -> Result {
        self.map.plan(keys);
        self.meet_unknown(unknown, now)?;
        self.usage.iter_mut().for_each(|usage| usage.touch(self.map.rows(), now));
        Ok(())
    }

    fn pull(
        &mut self,
        keys: &[u64],
        pulls: &mut [(Batch, &mut [f32])],
        unknown: Unknown,
        now: Clock,
    ) -> Result {
        self.touch(keys, unknown, now)?;
        let (workers, rows) = (&self.workers, self.map.rows());
        match &self.ctr {
            Some(ctr) => gather_each(workers, &ctr.source(&self.weights), rows, pulls),
            None => gather_each(workers, &self.weights.column, rows, pulls),
        }
        Ok(())
    }

    fn lookup(&self, batch: Batch, out: &mut [f32]) -> Result {
        match &self.ctr {
            Some(ctr) => lookup(&self.map, &ctr.source(&self.weights), batch, out),
            None => lookup(&self.map, &self.weights.column, batch, out),
        }
        Ok(())
    }

    fn prepare(&mut self, update: Update) -> Result {
        self.map.plan(update.batch.keys);
        self.spread.plan(update.batch);
        self.map.check(self.spread.gradients(update.grads, self.width))?;
        self.reserve_planned()?;
        self.reserve_vectors(update.batch.keys.len())
    }

    fn commit(&mut self, update: Update, unknown: Unknown, now: Clock) -> Result {
        self.map.plan_checked(update.batch.keys);
        self.meet_unknown(unknown, now)?;
        let gradients = self.spread.gradients(update.grads, self.width);
        let (workers, sums, clip) = (&self.workers, self.map.sums(gradients), self.clip);
        if let Some(ctr) = &mut self.ctr {
            ctr.update(workers, &mut self.weights, sums, update, clip);
        } else {
            let updater = self.weights.updater();
            sums.for_each(workers, &|block| {
                // SAFETY: a row is in one group, and a group in one block.
                let apply = |sums: &[&[f32]]| unsafe { updater.apply(block.ids, sums) };
                with_clipped(block.sums, clip, apply);
            });
        }
        if let Some(usage) = &mut self.usage {
            // SAFETY: a row is in one group.
            unsafe { usage.count_push(workers, sums.parts(), now) };
        }
        Ok(())
    }

    fn erase(&mut self, keys: &[u64]) -> Result<Vec<u64>> {
        let mut erased = Vec::new();
        self.map.erase(keys, |key, row| {
            self.ctr.iter_mut().for_each(|ctr| ctr.drop_vector(row));
            erased.push(key);
        });
        Ok(erased)
    }

    fn lowest(&self, eviction: Eviction, count: usize, spared: u64) -> Result<Vec<Victim>> {
        let Some(usage) = &self.usage else { return Ok(Vec::new()) };
        Ok(victims::lowest(&self.map, usage.capacity(), count, |row| {
            let used = usage.of(row);
            let value = match (eviction, &self.ctr) {
                (Eviction::Lfu, _) => u64::from(used.count),
                (Eviction::Score, Some(ctr)) => score_rank(ctr.score(row)),
                _ => used.tick,
            };
            (used.tick != spared).then_some(value)
        }))
    }

    fn parts(&self) -> usize {
        self.map.parts()
    }

    fn keys(&self, part: usize) -> Result<Vec<u64>> {
        let mut all = Vec::new();
        self.map.scan(part, |keys, _| all.extend_from_slice(keys));
        Ok(all)
    }

    fn read(&self, records: &mut Records) -> Result {
        let rows = self.rows_of(records.keys());
        self.weights.read(&rows, records)?;
        self.usage.iter().for_each(|usage| usage.read(&rows, records));
        self.ctr.as_ref().map_or(Ok(()), |ctr| ctr.read(&rows, records))
    }

    fn write(&mut self, records: &Records, now: Clock) -> Result {
        self.map.plan(records.keys());
        self.reserve_vectors(records.len())?;
        self.create_planned(now, Some(records))?;
        let (workers, rows) = (&self.workers, self.map.rows());
        self.usage.iter_mut().for_each(|usage| usage.write(rows, records));
        self.weights.write(workers, rows, records)?;
        self.ctr.as_mut().map_or(Ok(()), |ctr| ctr.write(workers, rows, records))
    }

    fn set_hyperparameter(&mut self, weights: Weights, name: &str, value: f32) -> Result {
        let weights = match (weights, &mut self.ctr) {
            (Weights::Vector, Some(ctr)) => &mut ctr.vectors,
            _ => &mut self.weights,
        };
        Ok(weights.state.set_hyperparameter(name, value)?)
    }

    fn offload(&mut self, dir: Option<&Path>) -> Result {
        Ok(self.all_weights().try_for_each(|weights| weights.state.offload(dir))?)
    }

    fn reload(&mut self) -> Result {
        Ok(self.all_weights().try_for_each(|weights| weights.state.reload())?)
    }

    fn is_offloaded(&self) -> bool {
        self.weights.state.is_offloaded()
            || self.ctr.as_ref().is_some_and(|ctr| ctr.vectors.state.is_offloaded())
    }

    fn memory(&self) -> Memory {
        let index_bytes = self.map.bytes();
        let host_bytes = index_bytes + self.usage.as_ref().map_or(0, Usage::bytes);
        let own = Memory { host_bytes, index_bytes, ..Memory::default() };
        [own, self.weights.memory()].into_iter().chain(self.ctr.iter().map(CtrRows::memory)).sum()
    }

    fn probes(&self) -> Result<Probes> {
        Ok(self.map.probes())
    }
}
