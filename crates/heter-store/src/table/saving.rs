//! The table's whole state, for saving and loading. Nothing here counts as a use of a row.

use std::sync::Arc;

use heter_table::Records;
use heter_table::internal::owner_within;
use parking_lot::Mutex;

use super::Table;
use super::rows::without_positions;
use crate::changes::{Change, Delta, Log};
use crate::error::Result;
use crate::layout::field;
use crate::rows::Rows;
use crate::stack::Backlog;

/// The equal ranges of a rank's owner hashes in which a save counts its rows.
const BINS: usize = 32;

/// The share of a budget that a log of changes may take, and that a save's backlog may.
const BUDGET_SHARE: usize = 8;

/// A table as of the start of its save, but for the values of its rows.
pub struct Saving {
    /// How many rows are to be saved in each range of the owner hash.
    pub rows: [u64; BINS],
    /// For a delta, what has changed.
    pub delta: Option<Arc<Delta>>,
    /// The counts of all keys that wait for admission, unless the delta has those that changed.
    pub admission: Option<Records>,
}

#[doc(hidden)]
impl Table {
    /// The number of parts for [`Self::keys_of`].
    pub fn parts(&self) -> usize {
        self.rows.home.parts()
    }

    /// The keys of one part, in the order that reads fastest.
    pub fn keys_of(&self, part: usize) -> Result<Vec<u64>> {
        self.rows.home.keys(part)
    }

    /// Fills whichever fields `records` has with the newest values, also during a pass.
    pub fn fill(&self, records: &mut Records) -> Result {
        self.rows.read(records)
    }

    /// Stores rows as they were saved. Nothing is evicted for them.
    pub fn restore(&mut self, records: &Records) -> Result {
        self.between_passes("load")?;
        self.layout.check_fields(records)?;
        self.layout.check_range(records)?;
        self.oldest = Default::default();
        self.rows.home.restore(records, self.clock)
    }

    /// The counts of the keys that wait for admission, by rising key.
    pub fn admission_counts(&self) -> Result<Records> {
        self.admission.read(true)
    }

    /// Adds counts as they were saved.
    pub fn restore_admission_counts(&mut self, records: &Records) -> Result {
        self.admission.write(records, self.clock)
    }

    /// Whether a delta on the last save or load would miss no change.
    pub fn knows_changes(&self) -> bool {
        self.changes.log.is_some()
    }

    /// Whether a delta could hold just the admission counts that have changed.
    pub fn knows_changed_counts(&self) -> bool {
        self.admission.knows_changes()
    }

    /// Has the next delta hold all admission counts, as it must if another rank's does.
    pub fn forget_changed_counts(&mut self) {
        self.admission.track_changes(false);
    }

    /// Notes that the table is now what was last saved or loaded.
    pub fn mark_saved(&mut self) {
        let tracks = self.config.options.track_changes;
        let log = || Log::new(&self.placement.host.workers, self.spare_bytes()).ok();
        self.changes.log = tracks.then(log).flatten();
        self.admission.track_changes(tracks);
    }

    /// The most memory that work on saves may take beside the rows.
    pub fn spare_bytes(&self) -> usize {
        self.config.tiers.memory_bytes.map_or(usize::MAX, |bytes| bytes / BUDGET_SHARE)
    }

    /// Starts to save the table as it is now, as the one with this `number` in the save of `backlog`.
    /// Its rows then come from that and from [`Self::take_unsaved`], each once.
    ///
    /// The save is a `delta` only if the table [knows its changes](Self::knows_changes).
    pub fn begin_save(
        &mut self,
        backlog: &Arc<Backlog>,
        number: usize,
        delta: bool,
    ) -> Result<Saving> {
        self.rows.write_back(&self.layout, self.clock)?;
        let log = self.changes.log.take().filter(|_| delta);
        let delta = log.map(|log| self.delta(*log).map(Arc::new)).transpose()?;
        let needs_all = delta.as_ref().is_none_or(|delta| delta.counted.is_none());
        let admission = needs_all.then(|| self.admission.read(false)).transpose()?;

        let (rows, ranks) = (Mutex::new([0; BINS]), self.ranks);
        let (only, workers) =
            (delta.as_ref().map(|own| &own.written[..]), &self.placement.host.workers);
        self.rows.home.mark_unsaved((backlog, number), only, workers, |keys| {
            let mut own = [0; BINS];
            keys.iter().for_each(|&key| own[owner_within(key, ranks, BINS)] += 1);
            rows.lock().iter_mut().zip(own).for_each(|(all, own)| *all += own);
        })?;
        self.mark_saved();
        self.changes.unconfirmed.clone_from(&delta);
        Ok(Saving { rows: rows.into_inner(), delta, admission })
    }

    /// Notes whether the last save `is_committed`. If not, the next delta holds its changes too.
    pub fn confirm_save(&mut self, is_committed: bool) {
        let Some(delta) = self.changes.unconfirmed.take().filter(|_| !is_committed) else { return };
        let rows = self.len();
        self.changes.note(&delta.written, Change::Written, || rows);
        self.changes.note(delta.used.keys(), Change::Used, || rows);
        self.changes.remove(&delta.removed, rows);
        match &delta.counted {
            Some(counts) => self.admission.log(counts.keys()),
            None => self.admission.track_changes(false),
        }
    }

    fn delta(&mut self, mut log: Log) -> Result<Delta> {
        let [written, used] =
            [Change::Written, Change::Used].map(|change| self.known(&log.keys(change)));
        let mut used = self.layout.records(&[field::TICK], &used?);
        self.fill(&mut used)?;
        log.removed.sort_unstable();
        log.removed.dedup();
        Ok(Delta {
            written: written?,
            used,
            removed: log.removed,
            counted: self.admission.read_changed().transpose()?,
        })
    }

    /// The rows that the current save has yet to be handed.
    pub fn unsaved_rows(&self) -> usize {
        self.rows.home.unsaved_rows()
    }

    /// How many keys to give [`Self::take_unsaved`] at a time.
    pub fn piece_rows(&self) -> usize {
        self.rows.home.piece_rows()
    }

    /// Replaces `rows`, which have all fields, with those of `keys` that the save has yet to be handed.
    pub fn take_unsaved(&self, keys: &[u64], rows: &mut Records) -> Result {
        self.rows.home.take_unsaved(keys, rows)
    }

    /// Keeps no more rows for the save.
    pub fn end_save(&mut self) {
        self.rows.home.forget_unsaved();
    }
}

impl Table {
    /// Comes before a call makes `change` to the rows of `keys`.
    pub(super) fn before(&mut self, change: Change, keys: &[u64]) {
        if change == Change::Written || self.layout.usage {
            self.rows.home.preserve(keys);
            self.changes.note(keys, change, || self.rows.home.count());
        }
    }

    /// As [`Self::before`], for a step whose `keys` at the `unknown` positions have no row. It
    /// `creates` them all, or leaves that to the room that it has planned.
    pub(super) fn before_step(
        &mut self,
        change: Change,
        keys: &[u64],
        unknown: &[u32],
        creates: bool,
    ) {
        if unknown.is_empty() || !self.knows_changes() {
            return self.before(change, keys);
        }
        self.before(change, &without_positions(keys, unknown));
        let created = unknown.iter().filter(|_| creates).map(|&at| keys[at as usize]);
        self.before(Change::Written, &Vec::from_iter(created));
    }
}
