//! Which keys get rows, and which rows make way for them.

use std::time::Instant;

use heter_table::internal::Part;

use super::Table;
use crate::config::{Options, Size};
use crate::error::{Error, Result};
use crate::store::{Clock, Unknown};
use crate::{Eviction, Layout, Limit};

/// The share of the limit that is evicted at once, by default.
const EVICTED_SHARE: usize = 32;

/// A limit, in rows.
#[derive(Clone, Copy)]
pub(super) struct Bound {
    pub(super) rows: usize,
    eviction: Eviction,
    at_once: usize,
}

impl Bound {
    pub(super) fn new(options: &Options, layout: &Layout) -> Result<Option<Self>> {
        let Some((Limit(limit), eviction)) = options.limit else { return Ok(None) };
        let rows = match limit {
            Size::Rows(rows) => rows,
            Size::Bytes(bytes) => bytes / layout.row_bytes(),
        };
        if rows == 0 {
            let reason =
                format!("{limit:?} leaves no room for a row of {} bytes", layout.row_bytes());
            return Err(Error::option("limit", reason));
        }
        let at_once = options.evict_at_once.unwrap_or(rows / EVICTED_SHARE);
        Ok(Some(Self { rows, eviction, at_once }))
    }
}

/// Which of a call's unknown keys get rows.
#[derive(Clone, Copy)]
pub(super) enum Entry<'a> {
    /// All.
    Free,
    /// Those whose occurrences reach the admission count. Each position is one, or as many as given.
    Counted(Option<&'a [u32]>),
}

/// What the life cycle has decided about the keys of one call. Nothing has changed yet.
#[derive(Default)]
pub(super) struct Room {
    /// The unknown keys that get rows.
    pub(super) admitted: Vec<u64>,
    /// The others, each with its count.
    pub(super) waiting: Vec<(u64, u32)>,
    /// Whether the call counts occurrences, so that the counts may have to be trimmed.
    counted: bool,
    /// The rows to evict from the whole table.
    victims: usize,
}

impl Table {
    /// Whether a new key needs a decision before it gets a row.
    pub(super) fn is_selective(&self) -> bool {
        self.bound.is_some() || self.config.options.admit_after.is_some()
    }

    /// Decides which of `keys` get rows, and refuses if they cannot fit.
    pub(super) fn plan_room(&self, keys: &[u64], entry: Entry) -> Result<Room> {
        let missing = self.home.missing(keys)?;
        let mut unknown = Part::default();
        unknown.build(&missing.iter().map(|&at| keys[at as usize]).collect::<Vec<_>>(), |_| true);
        let mut room = Room::default();
        if let (Some(needed), Entry::Counted(counts)) = (self.config.options.admit_after, entry) {
            room.counted = true;
            let seen = unknown.totals(|at| counts.map_or(1, |all| all[missing[at] as usize]));
            for (&key, seen) in unknown.ids().iter().zip(seen) {
                match self.admission.count(key).saturating_add(seen) {
                    total if total >= needed => room.admitted.push(key),
                    total => room.waiting.push((key, total)),
                }
            }
        } else {
            room.admitted = unknown.ids().to_vec();
        }

        let Some(Bound { rows: limit, eviction, at_once }) = self.bound else { return Ok(room) };
        let own = [self.len(), room.admitted.len(), keys.len() - missing.len()];
        let [rows, new, known_positions] = self.peers.sum(own)?;
        if new == 0 || rows + new <= limit {
            return Ok(room);
        }
        if eviction == Eviction::Refuse {
            return Err(Error::Full { new, rows, limit });
        }
        if known_positions + new > limit {
            let mut all = Part::default();
            all.build(keys, |_| true);
            let [known] = self.peers.sum([all.ids().len() - unknown.ids().len()])?;
            if known + new > limit {
                return Err(Error::BatchAboveLimit { keys: known + new, limit });
            }
        }
        room.victims = (rows + new - limit).max(at_once);
        Ok(room)
    }

    /// Carries out what was planned for `keys`: evicts, creates and counts.
    pub(super) fn make_room(&mut self, keys: &[u64], room: &Room, now: Clock) -> Result {
        if let Some(bound) = self.bound.filter(|_| room.victims > 0) {
            let (_span, started) = (span!("evict", self.name()), Instant::now());
            // Running out of memory after the eviction would lose rows for nothing.
            self.home.reserve(&room.admitted)?;
            self.home.touch(keys, Unknown::Skip, now)?;
            let own = self.home.lowest(bound.eviction, room.victims, now.tick)?;
            let victims = self.peers.lowest(&own, room.victims)?;
            self.evict(&victims)?;
            self.counters.evict_time += started.elapsed();
        }
        if !room.admitted.is_empty() {
            self.home.touch(&room.admitted, Unknown::Create, now)?;
            self.admission.forget(&room.admitted);
            self.counters.inserts += room.admitted.len() as u64;
        }
        room.waiting.iter().for_each(|&(key, count)| self.admission.set(key, count, now.tick));
        if let Some(bound) = self.bound.filter(|_| room.counted) {
            let [waiting] = self.peers.sum([self.admission.len()])?;
            if waiting > bound.rows {
                let excess = (waiting - bound.rows).max(bound.at_once);
                let oldest = self.peers.lowest(&self.admission.oldest(excess), excess)?;
                self.admission.forget(&oldest);
            }
        }
        Ok(())
    }

    /// Removes rows that the life cycle has chosen.
    pub(super) fn evict(&mut self, keys: &[u64]) -> Result<Vec<u64>> {
        let mut gone = self.remove(keys)?;
        self.counters.evictions += gone.len() as u64;
        if self.config.options.report_evicted {
            gone.sort_unstable();
            self.evicted.extend(&gone);
        }
        Ok(gone)
    }

    /// Removes rows, and logs their keys for the next delta.
    pub(super) fn remove(&mut self, keys: &[u64]) -> Result<Vec<u64>> {
        /// A log this much longer than the table is worse than a full save.
        const SPARE_KEYS: usize = 1 << 20;
        let gone = self.home.erase(keys)?;
        let longest = SPARE_KEYS + self.len();
        self.removed.take_if(|log| log.len() + gone.len() > longest);
        self.removed.iter_mut().for_each(|log| log.extend(&gone));
        Ok(gone)
    }
}
