//! The work between days: decay, expiry, and choosing the rows to serve.

use heter_table::Records;

use super::Table;
use crate::changes::Change;
use crate::error::{Error, Result};
use crate::layout::field;
use crate::rows::Rows;
use crate::stack::Stack;
use crate::tiered::copy_all;
use crate::{Ctr, Expiry, Selection};

/// Rows are not moved to give back less than this.
const COMPACTION_BYTES: usize = 4 << 20;

impl Table {
    /// Lets days pass, for [`Expiry::Days`] and [`Ctr::keep_days`].
    pub fn advance_days(&mut self, days: u32) {
        self.clock.day = self.clock.day.saturating_add(days);
    }

    /// Removes expired rows and admission counts. Of CTR rows, it first decays shows and clicks, and also removes those
    /// whose score is then below [`Ctr::delete_threshold`]. Returns the number removed.
    ///
    /// # Errors
    /// If a pass is open.
    pub fn shrink(&mut self) -> Result<usize> {
        let _span = span!("shrink", self.name());
        self.between_passes("shrink")?;
        let (ctr, expiry) = (self.config.options.ctr, self.config.options.expiry);
        let expired =
            |expiry| self.admission.without(|seen| self.is_expired(expiry, seen.step, seen.day));
        let (admission, mut victims) = (expiry.map(expired).transpose()?.flatten(), Vec::new());
        if ctr.is_some() {
            self.rows.home.reserve_overwrites()?;
        }
        // Decay moves a row on a disk, so the parts are those of the index, which stay as they are.
        let (home, decays) = (&self.rows.home, ctr.is_some());
        let parts = if decays { home.index_parts() } else { home.parts() };
        for part in (0..parts).filter(|_| decays || expiry.is_some()) {
            let keys = if decays { self.rows.home.listed(part)?.keys } else { self.keys_of(part)? };
            let names = [field::SHOW, field::CLICK, field::STEP, field::DAY];
            let mut records = self.layout.records(&names, &keys);
            self.rows.home.read(&mut records)?;
            let mut doomed =
                expiry.map_or(vec![false; records.len()], |e| self.expired(e, &records));
            if let Some(ctr) = ctr {
                for name in [field::SHOW, field::CLICK] {
                    records.floats_mut(name).into_iter().flatten().for_each(|n| *n *= ctr.decay);
                }
                // Every row changes, so the next save is a full one.
                self.changes.log = None;
                self.overwrite(&records)?;
                for (doomed, score) in doomed.iter_mut().zip(scores(ctr, &records)) {
                    *doomed |= score < ctr.delete_threshold;
                }
            }
            victims
                .extend(records.keys().iter().zip(doomed).filter_map(|(&key, d)| d.then_some(key)));
        }
        let evicted = self.evict(&victims)?;
        admission.into_iter().for_each(|rest| self.admission = rest);
        self.compact();
        Ok(evicted)
    }

    /// Gives memory back once most rows are gone, by copying the rest to a new home. Without the room
    /// for both, the old one stays.
    pub(super) fn compact(&mut self) {
        let (rows, most) = (self.len(), self.most_rows);
        let is_small = most.saturating_sub(rows) * self.layout.row_bytes() < COMPACTION_BYTES;
        if rows > most / 2 || is_small || self.unsaved_rows() > 0 {
            return;
        }
        let empty = Stack::new(&self.layout, &self.config.tiers, &self.placement, self.ranks);
        let moved = empty.and_then(|mut home| {
            let is_offloaded = self.rows.home.engine.is_offloaded();
            home.engine.set_offloaded(is_offloaded, self.offload_dir.as_deref())?;
            home.expect(rows)?;
            self.vacate()?;
            copy_all(&self.layout, &self.rows.home, |rows| home.restore(rows, self.clock))?;
            self.unreported = self.take_overflow(true)?;
            Ok(home)
        });
        if let Ok(home) = moved {
            (self.counters, self.most_rows) = (self.counters(), rows);
            (self.rows.home, self.oldest) = (home, Default::default());
        }
    }

    /// The keys of the CTR rows that are worth serving, in rising order. Once they are saved,
    /// [`Self::reset_delta_scores`] starts the next delta.
    ///
    /// # Errors
    /// If the table has no CTR rows.
    pub fn select(&self, selection: Selection) -> Result<Vec<u64>> {
        let ctr = self.config.options.ctr.ok_or(Error::NotCtr { call: "select" })?;
        let mut selected = Vec::new();
        for part in 0..self.parts() {
            let names = [field::SHOW, field::CLICK, field::DELTA_SCORE, field::STEP, field::DAY];
            let mut records = self.layout.records(&names, &self.keys_of(part)?);
            self.fill(&mut records)?;
            let stale = self.expired(Expiry::Days(ctr.keep_days), &records);
            let gains = records.floats(field::DELTA_SCORE).unwrap_or_default();
            for (at, score) in scores(ctr, &records).enumerate() {
                let gained = selection == Selection::Base || gains[at] >= ctr.delta_threshold;
                if score >= ctr.base_threshold && gained && !stale[at] {
                    selected.push(records.keys()[at]);
                }
            }
        }
        selected.sort_unstable();
        Ok(selected)
    }

    /// Sets the delta score of those of `keys` that have a row to zero.
    ///
    /// # Errors
    /// If the table has no CTR rows, or a pass is open.
    pub fn reset_delta_scores(&mut self, keys: &[u64]) -> Result {
        self.config.options.ctr.ok_or(Error::NotCtr { call: "reset_delta_scores" })?;
        self.between_passes("reset_delta_scores")?;
        let known = self.known(keys)?;
        self.overwrite(&self.layout.records(&[field::DELTA_SCORE], &known))
    }

    /// Changes some fields of rows without using them.
    fn overwrite(&mut self, records: &Records) -> Result {
        self.before(Change::Written, records.keys());
        self.rows.home.overwrite(records, self.clock)
    }

    /// Whether a last push at `step` and on `day` is too long ago.
    fn is_expired(&self, expiry: Expiry, step: u64, day: u32) -> bool {
        match expiry {
            Expiry::Steps(most) => self.clock.step.saturating_sub(step) > most,
            Expiry::Days(most) => self.clock.day.saturating_sub(day) > most,
        }
    }

    fn expired(&self, expiry: Expiry, records: &Records) -> Vec<bool> {
        let pushes = records.wide(field::STEP).zip(records.words(field::DAY).unwrap_or_default());
        pushes.map(|(step, &day)| self.is_expired(expiry, step, day)).collect()
    }
}

fn scores(ctr: Ctr, records: &Records) -> impl Iterator<Item = f32> {
    let [shows, clicks] =
        [field::SHOW, field::CLICK].map(|n| records.floats(n).unwrap_or_default());
    shows.iter().zip(clicks).map(move |(&show, &click)| ctr.score(show, click))
}
