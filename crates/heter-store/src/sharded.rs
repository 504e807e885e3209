//! Several stores as one: each key goes to its owner.

use std::path::Path;

use heter_table::Records;
use heter_table::internal::{Batch, Probes, Spread, Workers, owner_within};
use parking_lot::Mutex;

use crate::Eviction;
use crate::error::{Error, Result};
use crate::route::Route;
use crate::store::{Clock, Memory, Store, Unknown, Update, Victim, Weights, keep_lowest};

/// Shards that each hold one range of the owner hash. Sums are formed before they are routed, so
/// the results have the same bits at any number of shards.
pub struct Sharded {
    shards: Vec<Box<dyn Store>>,
    /// The shards split the range of one of this many ranks.
    ranks: usize,
    width: usize,
    workers: Workers,
    /// The route of the last pull or push. After `prepare` it holds the sums, until `commit`.
    route: Route,
    spread: Spread,
    /// Routes for lookups, which run side by side.
    spare_routes: Mutex<Vec<Route>>,
}

impl Sharded {
    /// One store over `shards`, whose pulls are `width` floats wide. A lone shard is its own.
    pub fn join(shards: Vec<Box<dyn Store>>, width: usize, workers: Workers) -> Box<dyn Store> {
        match <[_; 1]>::try_from(shards) {
            Ok([shard]) => shard,
            Err(shards) => Box::new(Self::new(shards, width, workers)),
        }
    }

    /// Routes among `shards`, whose pulls are `width` floats wide.
    pub fn new(shards: Vec<Box<dyn Store>>, width: usize, workers: Workers) -> Self {
        let (route, spread, spare_routes) = Default::default();
        Self { shards, ranks: 1, width, workers, route, spread, spare_routes }
    }

    /// The shards, in the order of their ranges.
    pub fn shards_mut(&mut self) -> &mut [Box<dyn Store>] {
        &mut self.shards
    }

    /// The workers, if a batch of `keys` is worth waking them.
    fn workers_for(&self, keys: usize) -> Workers {
        self.workers.for_bytes(keys * (4 * self.width).max(128)).clone()
    }

    /// The positions of `keys` that each shard owns.
    fn positions(&self, keys: &[u64]) -> Vec<Vec<usize>> {
        positions_by_owner(keys, self.ranks, self.shards.len())
    }

    /// Calls `call` on each shard with its own `keys`, duplicates included.
    fn with_own_keys(
        &mut self,
        keys: &[u64],
        call: impl Fn(&mut dyn Store, &[u64]) -> Result + Sync,
    ) -> Result {
        let (workers, positions) = (self.workers_for(keys.len()), self.positions(keys));
        workers.try_each(self.shards.iter_mut().zip(positions), |(shard, own)| {
            call(&mut **shard, &pick(keys, &own))
        })
    }
}

/// The positions of `keys` that each of `owners` has, which split the range of one of `ranks`.
pub(crate) fn positions_by_owner(keys: &[u64], ranks: usize, owners: usize) -> Vec<Vec<usize>> {
    let mut positions = vec![Vec::new(); owners];
    (0..keys.len()).for_each(|at| positions[owner_within(keys[at], ranks, owners)].push(at));
    positions
}

pub(crate) fn pick(keys: &[u64], positions: &[usize]) -> Vec<u64> {
    positions.iter().map(|&at| keys[at]).collect()
}

/// The records at `positions`.
pub(crate) fn pick_records(records: &Records, positions: &[usize]) -> Records {
    let mut own = Records::new(records.fields().clone());
    own.extend_from(records, positions.iter().copied());
    own
}

impl Store for Sharded {
    fn rows(&self) -> usize {
        self.shards.iter().map(|shard| shard.rows()).sum()
    }

    fn set_ranks(&mut self, ranks: usize) {
        (self.ranks, self.route) = (ranks, Route::within(ranks));
        self.spare_routes.get_mut().clear();
    }

    fn expect(&mut self, rows: usize) -> Result {
        let each = rows.div_ceil(self.shards.len());
        self.shards.iter_mut().try_for_each(|shard| shard.expect(each))
    }

    fn missing(&self, keys: &[u64]) -> Result<Vec<u32>> {
        let mut all = Vec::new();
        for (shard, own) in self.shards.iter().zip(self.positions(keys)) {
            all.extend(shard.missing(&pick(keys, &own))?.iter().map(|&at| own[at as usize] as u32));
        }
        all.sort_unstable();
        Ok(all)
    }

    fn reserve(&mut self, keys: &[u64]) -> Result {
        self.with_own_keys(keys, |shard, keys| shard.reserve(keys))
    }

    fn touch(&mut self, keys: &[u64], unknown: Unknown, now: Clock) -> Result {
        if unknown == Unknown::Create {
            self.reserve(keys)?;
        }
        self.with_own_keys(keys, |shard, keys| shard.touch(keys, unknown, now))
    }

    fn pull(
        &mut self,
        keys: &[u64],
        pulls: &mut [(Batch, &mut [f32])],
        unknown: Unknown,
        now: Clock,
    ) -> Result {
        let workers = self.workers_for(keys.len());
        self.route.plan(&workers, keys, self.shards.len());
        if unknown == Unknown::Create {
            // No shard creates a row unless all have room.
            let tasks = self.shards.iter_mut().zip(self.route.parts());
            workers.try_each(tasks, |(shard, part)| shard.reserve(part.ids()))?;
        }
        let tasks = self.shards.iter_mut().zip(self.route.shares(self.width));
        workers.try_each(tasks, |(shard, (part, rows))| {
            shard.pull(part.ids(), &mut [(Batch::plain(part.ids()), rows)], unknown, now)
        })?;
        self.route.expand(&workers, self.width, pulls);
        Ok(())
    }

    fn lookup(&self, batch: Batch, out: &mut [f32]) -> Result {
        let workers = self.workers_for(batch.keys.len());
        let mut route = self.spare_routes.lock().pop().unwrap_or_else(|| Route::within(self.ranks));
        route.plan(&workers, batch.keys, self.shards.len());
        let tasks = self.shards.iter().zip(route.shares(self.width));
        workers.try_each(tasks, |(shard, (part, rows))| {
            shard.lookup(Batch::plain(part.ids()), rows)
        })?;
        route.expand(&workers, self.width, &mut [(batch, out)]);
        self.spare_routes.lock().push(route);
        Ok(())
    }

    fn prepare(&mut self, update: Update) -> Result {
        let workers = self.workers_for(update.batch.keys.len());
        self.route.plan(&workers, update.batch.keys, self.shards.len());
        self.spread.plan(update.batch);
        self.route.reduce(&workers, self.spread.gradients(update.grads, self.width), self.width);
        let errors = Mutex::new(Vec::new());
        let tasks = self.shards.iter_mut().zip(self.route.shares(self.width));
        workers.each(tasks, |(shard, (part, sums))| {
            if let Err(error) = shard.prepare(Update::new(Batch::plain(part.ids()), sums)) {
                errors.lock().push(error);
            }
        });
        let lowest = errors.into_inner().into_iter().min_by_key(|error| match error {
            Error::Table(heter_table::Error::Gradient { key, .. }) => Some(*key),
            _ => None,
        });
        lowest.map_or(Ok(()), Err)
    }

    fn commit(&mut self, update: Update, unknown: Unknown, now: Clock) -> Result {
        let workers = self.workers_for(update.batch.keys.len());
        let tasks = self.shards.iter_mut().zip(self.route.shares(self.width));
        workers.try_each(tasks, |(shard, (part, sums))| {
            let first = |key: usize| part.firsts()[key] as usize;
            let slots: Option<Vec<i32>> =
                update.slots.map(|all| (0..part.ids().len()).map(|key| all[first(key)]).collect());
            let own = Update::new(Batch::plain(part.ids()), sums);
            shard.commit(Update { slots: slots.as_deref(), ..own }, unknown, now)
        })
    }

    fn erase(&mut self, keys: &[u64]) -> Result<Vec<u64>> {
        let erased = Mutex::new(Vec::new());
        self.with_own_keys(keys, |shard, keys| {
            shard.erase(keys).map(|own| erased.lock().extend(own))
        })?;
        Ok(erased.into_inner())
    }

    fn lowest(&self, eviction: Eviction, count: usize, spared: u64) -> Result<Vec<Victim>> {
        let all = Mutex::new(Vec::new());
        self.workers_for(self.rows()).try_each(self.shards.iter(), |shard| {
            shard.lowest(eviction, count, spared).map(|own| all.lock().extend(own))
        })?;
        let mut all = all.into_inner();
        keep_lowest(&mut all, count);
        Ok(all)
    }

    fn parts(&self) -> usize {
        self.shards.iter().map(|shard| shard.parts()).sum()
    }

    fn keys(&self, mut part: usize) -> Result<Vec<u64>> {
        for shard in &self.shards {
            match part.checked_sub(shard.parts()) {
                Some(later) => part = later,
                None => return shard.keys(part),
            }
        }
        Ok(Vec::new())
    }

    fn read(&self, records: &mut Records) -> Result {
        for (shard, positions) in self.shards.iter().zip(self.positions(records.keys())) {
            if positions.len() == records.len() {
                return shard.read(records);
            }
            let mut own = pick_records(records, &positions);
            shard.read(&mut own)?;
            for ((field, to), (_, from)) in records.columns_mut().zip(own.columns()) {
                for (&at, from) in positions.iter().zip(from.chunks_exact(field.words())) {
                    to[at * from.len()..][..from.len()].copy_from_slice(from);
                }
            }
        }
        Ok(())
    }

    fn write(&mut self, records: &Records, now: Clock) -> Result {
        self.reserve(records.keys())?;
        let (workers, positions) =
            (self.workers_for(records.len()), self.positions(records.keys()));
        workers.try_each(self.shards.iter_mut().zip(positions), |(shard, own)| match own.len() {
            0 => Ok(()),
            all if all == records.len() => shard.write(records, now),
            _ => shard.write(&pick_records(records, &own), now),
        })
    }

    fn set_hyperparameter(&mut self, weights: Weights, name: &str, value: f32) -> Result {
        self.shards.iter_mut().try_for_each(|shard| shard.set_hyperparameter(weights, name, value))
    }

    fn offload(&mut self, dir: Option<&Path>) -> Result {
        self.workers.try_each(self.shards.iter_mut(), |shard| shard.offload(dir))
    }

    fn reload(&mut self) -> Result {
        self.workers.try_each(self.shards.iter_mut(), |shard| shard.reload())
    }

    fn is_offloaded(&self) -> bool {
        self.shards.iter().any(|shard| shard.is_offloaded())
    }

    fn memory(&self) -> Memory {
        self.shards.iter().map(|shard| shard.memory()).sum()
    }

    fn probes(&self) -> Result<Probes> {
        self.shards.iter().map(|shard| shard.probes()).sum()
    }
}
