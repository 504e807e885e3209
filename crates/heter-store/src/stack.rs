//! The tiers of a table: an engine on GPUs or in host memory, over host memory, a disk or both.
//!
//! Each row lies in one tier, whole, so where it lies changes no result. Only the engine changes
//! rows: a call first has them brought up, for which colder ones move down.

mod budget;
mod moves;
mod replacement;
mod unsaved;

use std::collections::VecDeque;

use heter_spill::Request;
use heter_table::Records;
use heter_table::internal::KeyBatch;

use self::budget::Budget;
use self::replacement::Replacement;
pub use self::unsaved::Backlog;
use self::unsaved::Unsaved;
use crate::RowLayout;
use crate::clock::Clock;
use crate::config::Tiers;
use crate::disk::DiskRows;
use crate::engine::Engine;
use crate::error::Result;
use crate::host::HostEngine;
use crate::ranking::{Ranking, Victim, keep_lowest};
use crate::route::{pick, pick_records};
use crate::rows::{Extra, Listed, Memory, Place, Rows, Unknown, locate};
use crate::table::Placement;
use crate::tiered::look_up_in;

pub(crate) struct Stack {
    /// Tier 0. Without other tiers it has all rows.
    pub(crate) engine: Engine,
    lower: Vec<Box<dyn Rows>>,
    /// For each tier but the last, what it may hold and which rows leave it.
    caches: Vec<(Budget, Replacement)>,
    layout: RowLayout,
    /// The table's host memory beside its rows, which counts against the budget.
    pub(crate) other_bytes: usize,
    /// Whether restored rows go straight to the last tier, while the table that they replace lives.
    pub(crate) is_crowded: bool,
    /// The latest batches, whose rows are spared. Each has its keys if the engine has a row for all.
    ready: VecDeque<Option<Vec<u64>>>,
    /// The rows on their way between two tiers.
    moving: Records,
    unsaved: Option<Unsaved>,
}

impl Stack {
    pub(crate) fn new(
        layout: &RowLayout,
        tiers: &Tiers,
        placement: &Placement,
        ranks: usize,
    ) -> Result<Self> {
        let (engine, mut lower) =
            (placement.home.engine(layout, ranks)?, Vec::<Box<dyn Rows>>::new());
        let mut budgets = Vec::new();
        let on_gpus =
            tiers.cache_bytes.or(tiers.memory_bytes).filter(|_| engine.on_gpus().is_some());
        if let Some(bytes) = on_gpus {
            budgets.push(Budget::of_gpus(bytes, layout, tiers));
            lower.push(Box::new(placement.host.rows(layout, ranks)?));
        }
        if let Some(bytes) = tiers.memory_bytes {
            let dir = tiers.spill_dir.clone().unwrap_or_else(std::env::temp_dir);
            budgets.push(Budget::of_host(bytes, layout, tiers));
            lower.push(Box::new(DiskRows::new(layout, &dir, &placement.host.workers)?));
        }
        Ok(Self {
            engine,
            lower,
            caches: budgets.into_iter().map(|budget| (budget, Replacement::default())).collect(),
            layout: layout.clone(),
            other_bytes: 0,
            is_crowded: false,
            ready: VecDeque::new(),
            moving: Records::new(layout.fields.clone()),
            unsaved: None,
        })
    }

    /// Whether some rows may lie below the engine.
    pub(crate) fn is_tiered(&self) -> bool {
        !self.lower.is_empty()
    }

    /// The engine, if it lies in host memory and has all rows.
    pub(crate) fn in_host_memory(&self) -> Option<&HostEngine> {
        match &self.engine {
            Engine::Host(host) if !self.is_tiered() => Some(host),
            _ => None,
        }
    }

    fn tier(&self, number: usize) -> &dyn Rows {
        number.checked_sub(1).map_or(&*self.engine, |below| &*self.lower[below])
    }

    fn tier_mut(&mut self, number: usize) -> &mut dyn Rows {
        match number.checked_sub(1) {
            Some(below) => &mut *self.lower[below],
            None => &mut *self.engine,
        }
    }

    fn tiers(&self) -> impl Iterator<Item = &dyn Rows> + Clone {
        (0..=self.lower.len()).map(|number| self.tier(number))
    }

    /// A hint that about `rows` rows will be held.
    pub(crate) fn expect(&mut self, rows: usize) -> Result {
        if self.is_tiered() { Ok(()) } else { self.engine.expect(rows) }
    }

    /// Sets the tick of the rows of `keys`.
    pub(crate) fn touch(&mut self, keys: &[u64], unknown: Unknown, now: Clock) -> Result {
        self.preserve(keys);
        self.in_engine(keys, |engine, own| engine.touch(&keys[own], unknown, now))
    }

    /// Makes room on the disk, so that no [`Self::overwrite`] fails for want of it.
    pub(crate) fn reserve_overwrites(&mut self) -> Result {
        let rows = self.chunk_rows();
        let Some(disk) = self.lower.last_mut().filter(|own| own.memory().file_bytes > 0) else {
            return Ok(());
        };
        disk.reserve(&Vec::from_iter(0..rows.min(disk.count()) as u64), Extra::default())
    }

    /// As [`Rows::write`], for distinct keys that all have rows. None changes its tier.
    pub(crate) fn overwrite(&mut self, records: &Records, now: Clock) -> Result {
        if !self.is_tiered() {
            return self.write(records, now);
        }
        self.preserve(records.keys());
        for tier in 0..=self.lower.len() {
            let places = self.tier(tier).places(records.keys())?;
            let own = Vec::from_iter((0..records.len()).filter(|&at| places[at] != Place::NONE));
            for own in own.chunks(self.chunk_rows()) {
                let changed = pick_records(records, own);
                let mut rows = Records::zeroed(self.layout.fields.clone(), changed.keys());
                self.tier(tier).read(&mut rows)?;
                for (field, words) in changed.columns() {
                    rows.words_mut(&field.name).unwrap_or_default().copy_from_slice(words);
                }
                self.tier_mut(tier).write(&rows, now)?;
            }
        }
        Ok(())
    }

    /// As [`Rows::write`], for rows as they were saved. Those that are new pass no full tier.
    pub(crate) fn restore(&mut self, records: &Records, now: Clock) -> Result {
        self.check_index(records.len())?;
        let is_whole = self.is_tiered() && records.fields().len() == self.layout.fields.len();
        if !is_whole || self.missing(records.keys())?.len() < records.len() {
            return self.write(records, now);
        }
        let has_room = |tier| self.tier(tier).count() + records.len() <= self.capacity(tier, 0);
        let last = self.lower.len();
        let tier = (0..last).find(|&tier| !self.is_crowded && has_room(tier)).unwrap_or(last);
        self.tier_mut(tier).write(records, now)?;
        self.fit_to_index()
    }
}

impl Rows for Stack {
    fn count(&self) -> usize {
        self.tiers().map(Rows::count).sum()
    }

    fn places(&self, keys: &[u64]) -> Result<Vec<Place>> {
        let (mut all, tiers) = (vec![Place::NONE; keys.len()], self.lower.len() + 1);
        for (number, tier) in self.tiers().enumerate() {
            let found =
                all.iter_mut().zip(tier.places(keys)?).filter(|(_, own)| *own != Place::NONE);
            found.for_each(|(place, own)| *place = Place(own.0 * tiers + number));
        }
        Ok(all)
    }

    fn missing(&self, keys: &[u64]) -> Result<Vec<u32>> {
        self.lower.iter().try_fold(self.engine.missing(keys)?, |open, tier| {
            let own = Vec::from_iter(open.iter().map(|&at| keys[at as usize]));
            Ok(tier.missing(&own)?.into_iter().map(|at| open[at as usize]).collect())
        })
    }

    fn parts(&self) -> usize {
        self.tiers().map(Rows::parts).sum()
    }

    fn keys(&self, part: usize) -> Result<Vec<u64>> {
        let found = locate(self.tiers().map(Rows::parts), part);
        found.map_or(Ok(Vec::new()), |(tier, part)| self.tier(tier).keys(part))
    }

    fn index_parts(&self) -> usize {
        self.tiers().map(Rows::index_parts).sum()
    }

    fn listed(&self, part: usize) -> Result<Listed> {
        let found = locate(self.tiers().map(Rows::index_parts), part);
        let Some((tier, part)) = found else { return Ok(Listed::default()) };
        let mut all = self.tier(tier).listed(part)?;
        all.places.iter_mut().for_each(|place| place.0 = place.0 * (self.lower.len() + 1) + tier);
        Ok(all)
    }

    fn read(&self, records: &mut Records) -> Result {
        self.tiers().try_for_each(|tier| tier.read(records))
    }

    fn lookup(&self, batch: KeyBatch, out: &mut [f32]) -> Result {
        match self.is_tiered() {
            true => look_up_in(&Vec::from_iter(self.tiers()), batch, self.layout.width(), out),
            false => self.engine.lookup(batch, out),
        }
    }

    fn reserve(&mut self, keys: &[u64], extra: Extra) -> Result {
        if !self.is_tiered() {
            return self.engine.reserve(keys, extra);
        }
        let new =
            pick(keys, &Vec::from_iter(self.missing(keys)?.into_iter().map(|at| at as usize)));
        if !new.is_empty() {
            self.check_index(new.len())?;
        }
        if keys.len() <= self.chunk_rows() || self.has_ready(keys)? {
            return self.in_engine(keys, |engine, own| engine.reserve(&keys[own], extra));
        }
        // The rows will pass through the engine, and as many as are new may end in the last tier.
        let spare = self.capacity(0, 0).saturating_sub(self.engine.count());
        self.tier_mut(self.lower.len()).reserve(&new[spare.min(new.len())..], Extra::default())
    }

    fn write(&mut self, records: &Records, now: Clock) -> Result {
        self.preserve(records.keys());
        self.in_engine(records.keys(), |engine, own| {
            if own.len() == records.len() {
                return engine.write(records, now);
            }
            let mut chunk = Records::new(records.fields().clone());
            chunk.extend_from(records, own);
            engine.write(&chunk, now)
        })
    }

    fn erase(&mut self, keys: &[u64]) -> Result<Vec<u64>> {
        self.preserve(keys);
        self.ready.clear();
        self.lower.iter_mut().try_fold(self.engine.erase(keys)?, |mut erased, tier| {
            tier.erase(keys).map(|own| erased.extend(own)).map(|()| erased)
        })
    }

    fn lowest(&self, ranking: Ranking, count: usize) -> Result<Vec<Victim>> {
        let mut all = Vec::new();
        self.tiers().try_for_each(|tier| tier.lowest(ranking, count).map(|own| all.extend(own)))?;
        keep_lowest(&mut all, count);
        Ok(all)
    }

    fn request(&self, keys: &[u64]) -> Option<Request> {
        self.lower.last()?.request(keys)
    }

    fn memory(&self) -> Memory {
        let host_bytes = self.caches.iter().map(|(_, order)| order.bytes()).sum();
        self.tiers().map(Rows::memory).chain([Memory { host_bytes, ..Memory::default() }]).sum()
    }
}
