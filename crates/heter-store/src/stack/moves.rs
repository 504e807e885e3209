//! Bringing the rows of a call up to the engine, and moving others down for them.
//!
//! A row is written to its new tier before it is erased from its old one, so a failure loses none.

use std::ops::Range;

use heter_table::Records;
use heter_table::internal::Part;

use super::Stack;
use crate::clock::Clock;
use crate::engine::Engine;
use crate::error::Result;
use crate::rows::{Place, absent};

/// A full tier frees at least this share of its rows, so that small batches write whole blocks.
const FREED_SHARE: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Step,
    Prefetch,
    /// A part of a call whose room has been checked, and which must not fail halfway.
    Chunk,
}

impl Stack {
    /// Brings the rows of `keys` to the engine, with room for those that have none.
    pub(crate) fn bring_up(&mut self, keys: &[u64]) -> Result {
        self.fetch(keys, Purpose::Step)
    }

    /// As [`Self::bring_up`], as far as that leaves the last batch in the engine.
    pub(crate) fn prefetch(&mut self, keys: &[u64]) -> Result {
        self.fetch(keys, Purpose::Prefetch)
    }

    fn fetch(&mut self, keys: &[u64], purpose: Purpose) -> Result {
        if !self.is_tiered() || self.ready.iter().flatten().any(|batch| batch == keys) {
            return Ok(());
        }
        // No row of so many batches, of which `keys` is the latest, leaves for them.
        let spared = if purpose == Purpose::Prefetch { 2 } else { 1 };
        self.ready.drain(..(self.ready.len() + 1).saturating_sub(spared as usize));
        let places = self.engine.places(keys)?;
        let here = self.caches[0].1.begin_batch(&places);
        self.ready.push_back(None);
        let wanted = distinct(keys, &absent(&places))?;
        if purpose != Purpose::Chunk {
            self.check_capacity(here + wanted.len(), keys.len())?;
        }
        let recent = self.caches[0].0.batch;
        self.caches[0].0.batch = keys.len().max(recent - recent / 16);
        self.caches[0].0.rows = self.capacity(0, self.caches[0].0.batch).max(here + wanted.len());
        if spared == 1 && self.shrink(0)? {
            return self.fetch(keys, purpose);
        }
        if !self.make_room(0, wanted.len(), spared)? {
            return Ok(());
        }
        let mut found = 0;
        for tier in 1..=self.lower.len() {
            let own = wanted.iter().zip(self.tier(tier).places(&wanted)?);
            let mut own = Vec::from_iter(
                own.filter(|(_, at)| *at != Place::NONE).map(|(&key, at)| (at.0, key)),
            );
            // Neighbours on a disk are read together.
            own.sort_unstable_by_key(|&(place, _)| place);
            let own = Vec::from_iter(own.into_iter().map(|(_, key)| key));
            own.chunks(self.chunk_rows()).try_for_each(|keys| self.transfer(keys, tier, 0))?;
            self.caches[0].1.arrive(&self.engine.places(&own)?);
            found += own.len();
        }
        if let Some(own) = self.ready.back_mut().filter(|_| found == wanted.len()) {
            *own = Some(keys.to_vec());
        }
        Ok(())
    }

    /// Whether the engine can take `keys` as it is: none lies below, and the unknown have room.
    pub(super) fn has_ready(&self, keys: &[u64]) -> Result<bool> {
        let wanted = distinct(keys, &self.engine.missing(keys)?)?;
        let has_room =
            wanted.is_empty() || self.engine.count() + wanted.len() <= self.caches[0].0.rows;
        let mut lower = self.lower.iter();
        lower
            .try_fold(has_room, |all, tier| Ok(all && tier.missing(&wanted)?.len() == wanted.len()))
    }

    /// Calls `change` on spans of `keys`, each once the engine has its rows. Between the check and the
    /// commit of a step, whose keys these then are, no row moves.
    pub(super) fn in_engine(
        &mut self,
        keys: &[u64],
        mut change: impl FnMut(&mut Engine, Range<usize>) -> Result,
    ) -> Result {
        if !self.is_tiered() || self.has_ready(keys)? {
            return change(&mut self.engine, 0..keys.len());
        }
        let step = self.chunk_rows();
        (0..keys.len()).step_by(step).try_for_each(|first| {
            let own = first..keys.len().min(first + step);
            self.fetch(&keys[own.clone()], Purpose::Chunk)
                .and_then(|()| change(&mut self.engine, own))
        })
    }

    /// Moves rows down until `tier` has room for `coming` more, and says whether it then has.
    fn make_room(&mut self, tier: usize, coming: usize, spared: u32) -> Result<bool> {
        let (count, most) = (self.tier(tier).count(), self.caches[tier].0.rows);
        let excess = (count + coming).saturating_sub(most);
        if excess > 0 {
            let mut order = std::mem::take(&mut self.caches[tier].1);
            let victims = order.victims(self.tier(tier), excess.max(most / FREED_SHARE), spared);
            self.caches[tier].1 = order;
            self.move_down(tier, &victims?)?;
        }
        let (count, budget) = (self.tier(tier).count() + coming, &mut self.caches[tier].0);
        budget.most_rows = budget.most_rows.max(count.min(most));
        Ok(count <= most)
    }

    fn move_down(&mut self, tier: usize, keys: &[u64]) -> Result {
        for keys in keys.chunks(self.chunk_rows()) {
            if let Some(next) = Some(tier + 1).filter(|&next| next < self.caches.len()) {
                self.caches[next].0.rows =
                    self.capacity(next, self.caches[0].0.batch).max(keys.len());
                self.caches[next].1.begin_batch(&[]);
                self.shrink(next)?;
                self.make_room(next, keys.len(), 1)?;
            }
            self.transfer(keys, tier, tier + 1)?;
        }
        Ok(())
    }

    /// Gives back the memory of rows that `tier` no longer has room for, as the index grows. Says
    /// whether it has.
    fn shrink(&mut self, tier: usize) -> Result<bool> {
        let budget = &self.caches[tier].0;
        let (rows, is_due) =
            (budget.rows, budget.most_rows.saturating_sub(budget.rows) > budget.slack_rows());
        if is_due {
            self.truncate_tier(tier, rows)?;
        }
        Ok(is_due)
    }

    /// Has each tier give back what the index has taken of its room, after a write that passed it by.
    pub(super) fn fit_to_index(&mut self) -> Result {
        (0..self.caches.len()).try_for_each(|tier| {
            let (count, rows) = (self.tier(tier).count(), self.capacity(tier, 0));
            let budget = &mut self.caches[tier].0;
            (budget.most_rows, budget.rows) = (budget.most_rows.max(count), rows);
            self.shrink(tier).map(drop)
        })
    }

    fn truncate_tier(&mut self, tier: usize, rows: usize) -> Result {
        self.ready.clear();
        self.move_down(tier, &self.tier(tier).keys_beyond(rows))?;
        self.tier_mut(tier).truncate(rows);
        self.caches[tier].0.most_rows = rows;
        Ok(())
    }

    /// Moves the rows in host memory to the disk, if there is one, and gives their memory back.
    pub(crate) fn vacate(&mut self) -> Result {
        let has_disk = self.lower.last().is_some_and(|tier| tier.memory().file_bytes > 0);
        if has_disk { self.truncate_tier(self.caches.len() - 1, 0) } else { Ok(()) }
    }

    fn transfer(&mut self, keys: &[u64], from: usize, to: usize) -> Result {
        self.preserve(keys);
        let mut records = std::mem::replace(&mut self.moving, Records::new([]));
        records.resize(keys.len());
        records.keys_mut().copy_from_slice(keys);
        let read = self.tier(from).read(&mut records);
        // Whole rows carry their own times.
        let written = read.and_then(|()| self.tier_mut(to).write(&records, Clock::default()));
        self.moving = records;
        self.tier_mut(if written.is_ok() { from } else { to }).erase(keys)?;
        written
    }
}

/// The distinct keys at `positions`.
fn distinct(keys: &[u64], positions: &[u32]) -> Result<Vec<u64>> {
    Ok(Part::of(&Vec::from_iter(positions.iter().map(|&at| keys[at as usize])))?.ids().to_vec())
}
