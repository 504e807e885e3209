//! Which keys get rows, and which rows make way for them.

use std::time::{Duration, Instant};

use foldhash::HashSet;
use heter_table::internal::{Part, check_room};

use super::Table;
use crate::changes::Change;
use crate::config::{Options, Size};
use crate::error::{Error, Result};
use crate::link::{Link, Stop};
use crate::ranking::{IN_USE, Ranking, Victim, keep_lowest};
use crate::rows::{Extra, Rows, Unknown};
use crate::transaction::Call;
use crate::{Eviction, Limit, RowLayout};

/// The share of the limit that is evicted at once, by default. LRU finds its victims ahead, and needs fewer.
const EVICTED_SHARE: usize = 32;
const EVICTED_BY_LRU: usize = 1024;

/// The keys that a table without a limit counts for admission, by default, unless it has more rows.
const WAITING_KEYS: usize = 10_000_000;

/// The most counts that are dropped before they must be, so that no push stalls for them.
const FORGOTTEN_AHEAD: usize = 1 << 13;

/// The memory that planning takes for each unknown key and each victim.
const PLAN_BYTES: usize = 64;

/// A limit, in rows.
#[derive(Clone, Copy)]
pub(super) struct Bound {
    pub(super) rows: usize,
    pub(super) eviction: Eviction,
    at_once: usize,
}

impl Bound {
    pub(super) fn new(options: &Options, layout: &RowLayout) -> Result<Option<Self>> {
        let Some((Limit(limit), eviction)) = options.limit else { return Ok(None) };
        let rows = match limit {
            Size::Rows(rows) => rows,
            Size::Bytes(bytes) => bytes / layout.stored_bytes(),
        };
        if rows == 0 {
            let reason =
                format!("{limit:?} leaves no room for a row of {} bytes", layout.stored_bytes());
            return Err(Error::option("limit", reason));
        }
        let most = if eviction == Eviction::Lru { EVICTED_BY_LRU } else { usize::MAX };
        let at_once = options.evict_at_once.unwrap_or(most.min(rows / EVICTED_SHARE));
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
    /// The unknown keys that get rows, and their number in all parts of the table.
    pub(super) admitted: Vec<u64>,
    all_admitted: usize,
    /// The others.
    pub(super) waiting: Vec<u64>,
    /// Those of them whose counts are kept, and the count of each.
    counted: Vec<u64>,
    counts: Vec<u32>,
    /// The rows to evict, and the admission counts to drop.
    victims: Vec<u64>,
    forgotten: Vec<u64>,
    /// The time that the plan took, and the part of it that went to finding the victims.
    pub(super) took: Duration,
    search_took: Duration,
}

/// Planning.
impl Table {
    /// Whether a new key needs a decision before it gets a row.
    pub(crate) fn is_selective(&self) -> bool {
        self.bound.is_some() || self.config.options.admit_after.is_some()
    }

    /// Decides which of `keys` at the `unknown` positions get rows and which rows make way, and
    /// reserves what that takes.
    pub(super) fn plan_room(
        &mut self,
        keys: &[u64],
        unknown: &[u32],
        entry: Entry,
        link: &mut dyn Link,
    ) -> Result<Room, Stop> {
        let (started, mut room) = (Instant::now(), Room::default());
        check_room(unknown.len() * PLAN_BYTES)?;
        let distinct = Part::of(&Vec::from_iter(unknown.iter().map(|&at| keys[at as usize])))?;
        // The keys that will wait after the call, if it counts any.
        let mut waiting = 0;
        if let (Some(needed), Entry::Counted(counts)) = (self.config.options.admit_after, entry) {
            waiting = self.admission.len();
            let seen = distinct.totals(|at| counts.map_or(1, |all| all[unknown[at] as usize]));
            let before = self.admission.counts(distinct.ids())?;
            for ((&key, seen), before) in distinct.ids().iter().zip(seen).zip(before) {
                let total = before.saturating_add(seen);
                waiting = waiting + usize::from(total < needed) - usize::from(before > 0);
                if total >= needed {
                    room.admitted.push(key);
                } else {
                    room.waiting.push(key);
                    room.counts.push(total);
                }
            }
        } else {
            room.admitted = distinct.ids().to_vec();
        }

        if self.is_selective() {
            let known = keys.len() - unknown.len();
            let [rows, new, waiting] = link.sum([self.len(), room.admitted.len(), waiting])?;
            room.all_admitted = new;
            if let Some(bound) = self.bound.filter(|bound| new > 0 && rows + new > bound.rows) {
                bound.check_fit(rows, new, (keys, known, distinct.ids().len()), link)?;
                let searched = Instant::now();
                room.victims = self.plan_eviction(bound, rows + new, (keys, known), link)?;
                room.search_took = searched.elapsed();
            }
            room.forgotten = self.plan_forgetting(waiting, rows + new, &room, link)?;
        }
        if !room.admitted.is_empty() {
            // Running out of memory after the eviction would lose rows for nothing.
            self.rows.home.reserve(&room.admitted, Extra::default())?;
        }
        // A batch with more new keys than may wait must not grow the counts for them all.
        let dropped: HashSet<_> = room.forgotten.iter().copied().collect();
        let counts = room.waiting.iter().copied().zip(std::mem::take(&mut room.counts));
        (room.counted, room.counts) = counts.filter(|(key, _)| !dropped.contains(key)).unzip();
        if !room.counted.is_empty() {
            self.admission.reserve(&room.counted)?;
        }
        room.took = started.elapsed();
        Ok(room)
    }

    /// The victims in this part of a table that would have `rows`, above its `bound`. The rows of
    /// the batch's `keys`, of which at most `known` have one, are spared.
    fn plan_eviction(
        &mut self,
        bound: Bound,
        rows: usize,
        (keys, known): (&[u64], usize),
        link: &mut dyn Link,
    ) -> Result<Vec<u64>, Stop> {
        let (needed, ranking) =
            (rows - bound.rows, Ranking { eviction: bound.eviction, now: self.clock });
        let wanted = needed.max(bound.at_once);
        check_room(wanted.min(self.len()).saturating_add(keys.len()) * PLAN_BYTES)?;
        let own = lowest_outside(keys, known, wanted, |count| match bound.eviction {
            Eviction::Lru => self.oldest.lowest((&self.rows.home, &self.layout), ranking, count),
            _ => self.rows.home.lowest(ranking, count),
        })?;
        let mut all = link.lowest(&own, wanted)?;
        // Evicting more than is needed saves searches, but is not worth a row that is in use.
        if all.iter().filter(|(value, _)| *value < IN_USE).count() >= needed {
            all.retain(|(value, _)| *value < IN_USE);
        }
        Ok(keys_among(&own, &all))
    }

    /// The admission counts to drop here, if the whole table would have `waiting` beside its `rows`.
    fn plan_forgetting(
        &mut self,
        waiting: usize,
        rows: usize,
        room: &Room,
        link: &mut dyn Link,
    ) -> Result<Vec<u64>, Stop> {
        let (most, at_once) = match (self.config.options.max_waiting, self.bound) {
            (None, Some(bound)) => (bound.rows, bound.at_once),
            (most, _) => {
                let most = most.unwrap_or(rows.max(WAITING_KEYS));
                (most, FORGOTTEN_AHEAD.min(most / EVICTED_SHARE))
            }
        };
        if waiting <= most {
            return Ok(Vec::new());
        }
        let (excess, own) =
            ((waiting - most).max(at_once), [&room.admitted[..], &room.waiting].concat());
        check_room((excess + own.len()) * PLAN_BYTES)?;
        let mut oldest = lowest_outside(&own, own.len(), excess, |n| self.admission.oldest(n))?;
        if oldest.len() < excess {
            oldest.extend(room.waiting.iter().map(|&key| (u64::MAX, key)));
            keep_lowest(&mut oldest, excess);
        }
        Ok(keys_among(&oldest, &link.lowest(&oldest, excess)?))
    }
}

impl Bound {
    /// Checks that eviction can make room for `new` rows beside `rows`. Of the batch's `keys` in this
    /// part, `known` positions have a row and `unknown` distinct keys have none.
    fn check_fit(
        self,
        rows: usize,
        new: usize,
        (keys, known, unknown): (&[u64], usize, usize),
        link: &mut dyn Link,
    ) -> Result<(), Stop> {
        let limit = self.rows;
        if self.eviction == Eviction::Refuse {
            return Err(Error::Full { new, rows, limit }.into());
        }
        if link.sum([known])?[0] + new > limit {
            let [known] = link.sum([Part::of(keys)?.ids().len() - unknown])?;
            if known + new > limit {
                return Err(Error::BatchAboveLimit { keys: known + new, limit }.into());
            }
        }
        Ok(())
    }
}

/// The `count` lowest victims that are not among `keys`, of which `lowest` knows at most `known`.
fn lowest_outside(
    keys: &[u64],
    known: usize,
    count: usize,
    mut lowest: impl FnMut(usize) -> Result<Vec<Victim>>,
) -> Result<Vec<Victim>> {
    let spared: HashSet<u64> = keys.iter().copied().collect();
    // Few of a batch's rows are among the lowest, as a rule.
    let mut extra = known.min(count / 4 + 64);
    loop {
        let mut victims = lowest(count.saturating_add(extra))?;
        let is_all = victims.len() < count.saturating_add(extra);
        victims.retain(|(_, key)| !spared.contains(key));
        if victims.len() >= count || is_all || extra == known {
            keep_lowest(&mut victims, count);
            return Ok(victims);
        }
        extra = known;
    }
}

/// The keys of those of `own` that are among `chosen`, the lowest of all parts.
fn keys_among(own: &[Victim], chosen: &[Victim]) -> Vec<u64> {
    let last = chosen.iter().max();
    own.iter().filter(|&victim| Some(victim) <= last).map(|&(_, key)| key).collect()
}

/// Committing, at the table's time.
impl Table {
    /// Carries out what was planned: evicts, creates and counts.
    pub(super) fn make_room(&mut self, room: &Room) -> Result {
        self.evict_for(room)?;
        if !room.admitted.is_empty() {
            self.before(Change::Written, &room.admitted);
            self.rows.home.touch(&room.admitted, Unknown::Create, self.clock)?;
            self.counters.inserts += room.admitted.len() as u64;
        }
        if !room.counted.is_empty() {
            self.admission.set(&room.counted, &room.counts, self.clock)?;
        }
        self.admission.forget(&room.admitted);
        self.admission.forget(&room.forgotten);
        Ok(())
    }

    /// Evicts what was planned, and lets the counts of pushes age by the rows that come.
    pub(super) fn evict_for(&mut self, room: &Room) -> Result {
        if !room.victims.is_empty() {
            let (_span, started) = (span!("evict", self.name()), Instant::now());
            self.evict(&room.victims)?;
            self.counters.evict_time += room.search_took + started.elapsed();
        }
        if let Some(bound) = self.bound.filter(|bound| bound.eviction == Eviction::Lfu) {
            self.clock.aging.advance(room.all_admitted, bound.rows, self.clock.step);
        }
        Ok(())
    }

    /// Creates the unknown keys of the current step, and returns how many it counted.
    pub(super) fn create_step(&mut self) -> Result<usize> {
        let created = self.rows.engine_mut().create_step(self.clock)?;
        self.counters.inserts += created as u64;
        Ok(created)
    }

    /// Removes rows that the life cycle has chosen, and returns their number.
    pub(super) fn evict(&mut self, keys: &[u64]) -> Result<usize> {
        let mut gone = self.remove(keys)?;
        self.counters.evictions += gone.len() as u64;
        if self.config.options.report_evicted {
            gone.sort_unstable();
            self.changes.evicted.extend(&gone);
        }
        Ok(gone.len())
    }

    /// Removes rows, and logs their keys for the next delta.
    pub(super) fn remove(&mut self, keys: &[u64]) -> Result<Vec<u64>> {
        self.most_rows = self.most_rows.max(self.len());
        let gone = self.rows.home.erase(keys)?;
        self.changes.remove(&gone, self.len());
        Ok(gone)
    }
}

/// Evicts from a table that was loaded with more rows than its limit.
pub struct TrimCall<'t> {
    table: &'t mut Table,
    victims: Vec<u64>,
}

impl<'t> TrimCall<'t> {
    /// A call that has not begun.
    pub fn new(table: &'t mut Table) -> Self {
        Self { table, victims: Vec::new() }
    }
}

impl Call for TrimCall<'_> {
    fn table(&self) -> &Table {
        self.table
    }

    fn validate(&mut self) -> Result {
        self.table.between_passes("load")
    }

    fn plan(&mut self, link: &mut dyn Link) -> Result<(), Stop> {
        let Some(bound) = self.table.bound else { return Ok(()) };
        let [rows] = link.sum([self.table.len()])?;
        if rows > bound.rows {
            if bound.eviction == Eviction::Refuse {
                return Err(Error::Full { new: rows, rows: 0, limit: bound.rows }.into());
            }
            let exact = Bound { at_once: 0, ..bound };
            self.victims = self.table.plan_eviction(exact, rows, (&[], 0), link)?;
        }
        Ok(())
    }

    fn commit(&mut self) -> Result {
        self.table.evict(&self.victims)?;
        self.table.compact();
        Ok(())
    }
}
