//! Shards in host memory as one engine. Each holds one range of the owner hash.
//!
//! Sums are formed before they are routed, so the results have the same bits at any number of
//! shards. A lone shard needs no route.

mod ctr;
mod packed;
mod shard;
mod usage;
mod vectors;

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use heter_table::Records;
use heter_table::internal::{KeyBatch, Overflows, Probes, Workers, check_room};
use parking_lot::Mutex;

use self::shard::HostShard;
use crate::RowLayout;
use crate::batches::{Read, Update};
use crate::clock::Clock;
use crate::engine::{Backend, Effect, Engine, Weights};
use crate::error::{Error, Result};
use crate::ranking::{Ranking, Victim, keep_lowest};
use crate::route::{Route, pick, pick_records, positions_by_owner};
use crate::rows::{Extra, Listed, Memory, Place, Rows, Unknown, locate};

/// Shards in host memory, served by a pool of threads.
#[derive(Clone)]
pub struct Host {
    /// The number of shards, at least one.
    pub shards: usize,
    /// Their threads.
    pub workers: Workers,
}

impl Backend for Host {
    fn engine(&self, layout: &RowLayout, ranks: usize) -> Result<Engine> {
        self.rows(layout, ranks).map(Engine::Host)
    }
}

impl Host {
    pub(crate) fn rows(&self, layout: &RowLayout, ranks: usize) -> Result<HostEngine> {
        let shards = (0..self.shards).map(|_| HostShard::new(layout, self.workers.threads()));
        Ok(HostEngine {
            shards: shards.collect::<Result<_>>()?,
            ranks,
            width: layout.width(),
            workers: self.workers.clone(),
            route: Route::within(ranks),
            routed_keys: 0,
            spare_routes: Mutex::default(),
            overflows: Overflows::default(),
        })
    }
}

/// The engine of [`Host`].
pub struct HostEngine {
    shards: Vec<HostShard>,
    /// The shards split the range of one of this many ranks.
    ranks: usize,
    width: usize,
    workers: Workers,
    /// The route of the current step, and its keys. A push keeps its sums there until the update.
    route: Route,
    routed_keys: usize,
    /// Routes for lookups, which run side by side.
    spare_routes: Mutex<Vec<Route>>,
    pub(crate) overflows: Overflows,
}

impl HostEngine {
    /// Finds the rows and the duplicates of a later step's `keys`, if it has one shard.
    pub(crate) fn prepare(&self, keys: &[u64]) -> Result {
        if let [shard] = &self.shards[..] { shard.prepare(keys) } else { Ok(()) }
    }

    pub(crate) fn find(&mut self, keys: &[u64]) -> Result {
        if let [shard] = &mut self.shards[..] {
            return shard.find(keys);
        }
        self.routed_keys = keys.len();
        let workers = self.workers_for(keys.len());
        self.route.plan(&workers, keys, self.shards.len())?;
        self.route.open(self.width)?;
        let tasks = self.shards.iter_mut().zip(self.route.parts());
        workers.try_each(tasks, |(shard, part)| shard.find(part.ids()))
    }

    pub(crate) fn check(&mut self, Update { batch, grads, .. }: Update) -> Result {
        if let [shard] = &mut self.shards[..] {
            return shard.check(batch, grads);
        }
        self.routed_keys = batch.keys.len();
        let (workers, errors) = (self.workers_for(batch.keys.len()), Mutex::new(Vec::new()));
        self.route.plan_sums(&workers, batch, self.shards.len())?;
        self.route.reduce(&workers, grads, self.width)?;
        let tasks = self.shards.iter_mut().zip(self.route.shares(self.width));
        workers.each(tasks, |(shard, (part, sums))| {
            let failed = shard.check(KeyBatch::plain(part.ids()), sums).err();
            errors.lock().extend(failed);
        });
        let lowest = errors.into_inner().into_iter().min_by_key(|error| match error {
            Error::Table(heter_table::Error::Gradient { key, .. }) => Some(*key),
            _ => None,
        });
        lowest.map_or(Ok(()), Err)
    }

    /// The positions of the step's `keys` that have no row.
    pub(crate) fn unknown(&self, keys: &[u64]) -> Result<Vec<u32>> {
        match &self.shards[..] {
            [shard] => Ok(shard.step.missing().to_vec()),
            all if all.iter().all(|shard| shard.step.missing().is_empty()) => Ok(Vec::new()),
            _ => self.missing(keys),
        }
    }

    pub(crate) fn reserve_step(&mut self) -> Result {
        self.workers_for(self.routed_keys).try_each(self.shards.iter_mut(), HostShard::reserve_step)
    }

    pub(crate) fn create_step(&mut self, now: Clock) -> usize {
        let (workers, created) = (self.workers_for(self.routed_keys), AtomicUsize::new(0));
        let shards = self.shards.iter_mut().filter(|shard| !shard.step.missing().is_empty());
        workers
            .each(shards, |shard| _ = created.fetch_add(shard.create_step(now), Ordering::Relaxed));
        created.into_inner()
    }

    pub(crate) fn gather(&mut self, reads: &mut [Read], used: Option<Clock>) {
        if let [shard] = &mut self.shards[..] {
            return shard.gather(reads, used);
        }
        let workers = self.workers_for(self.routed_keys);
        let tasks = self.shards.iter_mut().zip(self.route.shares(self.width));
        workers.each(tasks, |(shard, (part, rows))| {
            shard.gather(&mut [(KeyBatch::plain(part.ids()), rows)], used);
        });
        self.route.expand(&workers, self.width, reads);
    }

    pub(crate) fn update(&mut self, update: Update, effect: Effect, now: Clock) {
        if let [shard] = &mut self.shards[..] {
            return shard.update(update, (effect, now), &self.overflows);
        }
        let workers = self.workers_for(self.routed_keys);
        let tasks = self.shards.iter_mut().zip(self.route.shares(self.width));
        workers.each(tasks, |(shard, (part, sums))| {
            let firsts = part.firsts().iter().take(part.ids().len());
            let slots = update.slots.map(|all| Vec::from_iter(firsts.map(|&at| all[at as usize])));
            let own = Update::new(KeyBatch::plain(part.ids()), sums);
            shard.update(Update { slots: slots.as_deref(), ..own }, (effect, now), &self.overflows);
        });
    }

    pub(crate) fn touch(&mut self, keys: &[u64], unknown: Unknown, now: Clock) -> Result {
        self.with_own_keys(keys, |shard, keys| shard.touch(keys, unknown, now))
    }

    pub(crate) fn set_ranks(&mut self, ranks: usize) {
        (self.ranks, self.route) = (ranks, Route::within(ranks));
        self.spare_routes.get_mut().clear();
    }

    pub(crate) fn expect(&mut self, rows: usize) -> Result {
        let each = rows.div_ceil(self.shards.len());
        Ok(self.shards.iter_mut().try_for_each(|shard| shard.index.expect(each))?)
    }

    pub(crate) fn set_hyperparameter(&mut self, which: Weights, name: &str, value: f32) -> Result {
        let mut all = self.shards.iter_mut().map(|shard| shard.weights(which));
        Ok(all.try_for_each(|weights| weights.state.set_hyperparameter(name, value))?)
    }

    pub(crate) fn set_offloaded(&mut self, offloaded: bool, dir: Option<&Path>) -> Result {
        let states = self.shards.iter_mut().flat_map(HostShard::all_weights).map(|w| &mut w.state);
        let set = |state: &mut heter_optim::State| match offloaded {
            true => state.offload(dir),
            false => state.reload(),
        };
        Ok(self.workers.try_each(states, set)?)
    }

    pub(crate) fn is_offloaded(&self) -> bool {
        self.shards.iter().any(HostShard::is_offloaded)
    }

    pub(crate) fn probes(&self) -> Probes {
        self.shards.iter().map(|shard| shard.index.probes()).sum()
    }

    /// The workers, if a batch of `keys` is worth waking them.
    fn workers_for(&self, keys: usize) -> Workers {
        self.workers.for_bytes(keys * (4 * self.width).max(128)).clone()
    }

    /// The positions of `keys` that each shard owns.
    fn positions(&self, keys: &[u64]) -> Result<Vec<Vec<usize>>> {
        check_room(3 * size_of_val(keys))?;
        Ok(positions_by_owner(keys, self.ranks, self.shards.len()))
    }

    /// Calls `call` on each shard with its own `keys`, duplicates included.
    fn with_own_keys(
        &mut self,
        keys: &[u64],
        call: impl Fn(&mut HostShard, &[u64]) -> Result + Sync,
    ) -> Result {
        if let [shard] = &mut self.shards[..] {
            return call(shard, keys);
        }
        let (workers, positions) = (self.workers_for(keys.len()), self.positions(keys)?);
        let tasks = self.shards.iter_mut().zip(positions);
        workers.try_each(tasks, |(shard, own)| call(shard, &pick(keys, &own)))
    }
}

impl HostEngine {
    /// Hands `visit` the tick and key of each row in one of the [`Rows::parts`].
    pub(crate) fn scan_ticks(&self, part: usize, visit: impl FnMut(Victim)) {
        if let Some((shard, part)) = locate(self.shards.iter().map(Rows::parts), part) {
            self.shards[shard].scan_ticks(part, visit);
        }
    }

    pub(crate) fn workers(&self) -> &Workers {
        &self.workers
    }
}

impl Rows for HostEngine {
    fn count(&self) -> usize {
        self.shards.iter().map(Rows::count).sum()
    }

    fn places(&self, keys: &[u64]) -> Result<Vec<Place>> {
        if let [shard] = &self.shards[..] {
            return shard.places(keys);
        }
        let mut all = vec![Place::NONE; keys.len()];
        for (number, (shard, own)) in self.shards.iter().zip(self.positions(keys)?).enumerate() {
            for (&at, row) in own.iter().zip(shard.index.find(&pick(keys, &own))?) {
                all[at] = Place::of(row, number, self.shards.len());
            }
        }
        Ok(all)
    }

    fn parts(&self) -> usize {
        self.shards.iter().map(Rows::parts).sum()
    }

    fn keys(&self, part: usize) -> Result<Vec<u64>> {
        let found = locate(self.shards.iter().map(Rows::parts), part);
        found.map_or(Ok(Vec::new()), |(shard, part)| self.shards[shard].keys(part))
    }

    fn listed(&self, part: usize) -> Result<Listed> {
        let mut all = Listed::default();
        if let Some((shard, part)) = locate(self.shards.iter().map(Rows::parts), part) {
            let place = |row| Place::of(row, shard, self.shards.len());
            self.shards[shard].index.scan(part, |keys, rows| all.extend(keys, rows, place));
        }
        Ok(all)
    }

    fn read(&self, records: &mut Records) -> Result {
        if let [shard] = &self.shards[..] {
            return shard.read(records);
        }
        for (shard, positions) in self.shards.iter().zip(self.positions(records.keys())?) {
            if positions.len() == records.len() {
                return shard.read(records);
            }
            let mut own = pick_records(records, &positions).into_owned();
            shard.read(&mut own)?;
            for ((field, to), (_, from)) in records.columns_mut().zip(own.columns()) {
                for (&at, from) in positions.iter().zip(from.chunks_exact(field.words())) {
                    to[at * from.len()..][..from.len()].copy_from_slice(from);
                }
            }
        }
        Ok(())
    }

    fn lookup(&self, batch: KeyBatch, out: &mut [f32]) -> Result {
        if let [shard] = &self.shards[..] {
            return shard.lookup(batch, out);
        }
        let workers = self.workers_for(batch.keys.len());
        let mut route = self.spare_routes.lock().pop().unwrap_or_else(|| Route::within(self.ranks));
        route.plan(&workers, batch.keys, self.shards.len())?;
        route.open(self.width)?;
        let tasks = self.shards.iter().zip(route.shares(self.width));
        workers.try_each(tasks, |(shard, (part, rows))| {
            shard.lookup(KeyBatch::plain(part.ids()), rows)
        })?;
        route.expand(&workers, self.width, &mut [(batch, out)]);
        self.spare_routes.lock().push(route);
        Ok(())
    }

    fn reserve(&mut self, keys: &[u64], extra: Extra) -> Result {
        self.with_own_keys(keys, |shard, keys| shard.reserve(keys, extra))
    }

    fn write(&mut self, records: &Records, now: Clock) -> Result {
        if let [shard] = &mut self.shards[..] {
            return shard.write(records, now);
        }
        let (workers, positions) =
            (self.workers_for(records.len()), self.positions(records.keys())?);
        let tasks = self.shards.iter_mut().zip(positions).filter(|(_, own)| !own.is_empty());
        workers.try_each(tasks, |(shard, own)| shard.write(&pick_records(records, &own), now))
    }

    fn erase(&mut self, keys: &[u64]) -> Result<Vec<u64>> {
        let erased = Mutex::new(Vec::new());
        self.with_own_keys(keys, |shard, keys| {
            shard.erase(keys).map(|own| erased.lock().extend(own))
        })?;
        Ok(erased.into_inner())
    }

    fn lowest(&self, ranking: Ranking, count: usize) -> Result<Vec<Victim>> {
        let all = Mutex::new(Vec::new());
        self.workers_for(self.count()).try_each(self.shards.iter(), |shard| {
            shard.lowest(ranking, count).map(|own| all.lock().extend(own))
        })?;
        let mut all = all.into_inner();
        keep_lowest(&mut all, count);
        Ok(all)
    }

    fn keys_beyond(&self, rows: usize) -> Vec<u64> {
        self.shards.iter().flat_map(|shard| shard.keys_beyond(rows / self.shards.len())).collect()
    }

    fn truncate(&mut self, rows: usize) {
        let end = rows / self.shards.len();
        self.shards.iter_mut().for_each(|shard| shard.truncate(end));
    }

    fn memory(&self) -> Memory {
        self.shards.iter().map(Rows::memory).sum()
    }
}
