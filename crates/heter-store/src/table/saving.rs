//! The table's whole state, for saving and loading. Nothing here counts as a use of a row.

use heter_table::Records;

use super::Table;
use crate::error::Result;
use crate::layout::field;

#[doc(hidden)]
impl Table {
    /// The number of parts for [`Self::keys_of`].
    pub fn parts(&self) -> usize {
        self.rows.home.parts()
    }

    /// The keys of one part, in the order that reads fastest. Each part lies in one shard.
    pub fn keys_of(&self, part: usize) -> Result<Vec<u64>> {
        self.rows.home.keys(part)
    }

    /// Those keys of one part whose rows were used after `tick`. The table must track changes.
    pub fn keys_used_after(&self, part: usize, tick: u64) -> Result<Vec<u64>> {
        let mut records = self.layout.records(&[field::TICK], &self.keys_of(part)?);
        self.fill(&mut records)?;
        let used = records.keys().iter().zip(records.wide(field::TICK));
        Ok(used.filter(|&(_, used)| used > tick).map(|(&key, _)| key).collect())
    }

    /// Fills whichever fields `records` has with the newest values, also during a pass.
    pub fn fill(&self, records: &mut Records) -> Result {
        self.rows.read(records)
    }

    /// Stores rows as they were saved. Nothing is evicted for them.
    pub fn restore(&mut self, records: &Records) -> Result {
        self.between_passes("load")?;
        self.layout.check_fields(records)?;
        self.rows.home.write(records, self.clock)
    }

    /// The counts of the keys that wait for admission, by rising key.
    pub fn admission_counts(&self) -> Result<Records> {
        self.admission.read()
    }

    /// Adds counts as they were saved.
    pub fn restore_admission_counts(&mut self, records: &Records) -> Result {
        self.admission.write(records, self.clock)
    }

    /// The keys removed since [`Self::mark_saved`], some maybe back again. `None` if a delta on
    /// that save would miss a change.
    pub fn removed_since_save(&self) -> Option<&[u64]> {
        self.changes.removed.as_deref()
    }

    /// Notes that the table, at its current tick, is what was last saved or loaded.
    pub fn mark_saved(&mut self) {
        self.changes.removed = self.config.options.track_changes.then(Vec::new);
    }
}
