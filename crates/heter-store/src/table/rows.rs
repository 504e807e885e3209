//! Rows that the user sets, reads or removes outright.

use heter_table::internal::{check_size, check_values};
use heter_table::{Dtype, Records};

use super::Table;
use super::overlap::InFlight;
use super::room::Entry;
use super::staging::Stage;
use crate::error::Result;
use crate::layout::field;
use crate::store::Unknown;

impl Table {
    /// Sets what a pull gives for each key, creating its row whatever the admission count. Of a
    /// repeated key the last value stays. The optimizer's state is kept.
    ///
    /// A CTR row gets its vector if the values hold one that is not all zeros.
    ///
    /// # Errors
    /// If `values` does not fit the keys or is not finite, the new rows do not fit the table, or a
    /// pass is open.
    pub fn assign(&mut self, keys: &[u64], values: &[f32]) -> Result {
        self.assign_staged(keys, values, usize::MAX, 1)
    }

    /// Removes the rows of `keys`, and returns how many there were. Their memory is reused.
    ///
    /// # Errors
    /// If a pass is open.
    pub fn erase(&mut self, keys: &[u64]) -> Result<usize> {
        self.between_passes("erase")?;
        check_size(keys.len())?;
        self.admission.forget(keys);
        Ok(self.remove(keys)?.len())
    }

    /// Every key, in rising order.
    ///
    /// # Errors
    /// If a device fails.
    pub fn keys(&self) -> Result<Vec<u64>> {
        let mut keys = Vec::with_capacity(self.len());
        (0..self.parts()).try_for_each(|part| self.keys_of(part).map(|own| keys.extend(own)))?;
        keys.sort_unstable();
        Ok(keys)
    }

    /// The whole rows of those of `keys` that have one, with their state, in the order given.
    ///
    /// # Errors
    /// If a device or an offload file fails.
    pub fn read_rows(&self, keys: &[u64]) -> Result<Records> {
        let known = self.known(keys)?;
        let mut records = Records::zeroed(self.layout.fields.clone(), &known);
        self.fill(&mut records)?;
        Ok(records)
    }

    /// Sets whichever fields `records` has, creating rows whatever the admission count. A CTR row's
    /// vector and its state come with [`field::HAS_VECTOR`].
    ///
    /// # Errors
    /// If a field is not one of the table's, a value is not finite, the new rows do not fit the
    /// table, or a pass is open.
    pub fn write_rows(&mut self, records: &Records) -> Result {
        self.check_rows(records)?;
        self.begin_write(records.keys())?;
        self.write_chunk(records)
    }

    /// Checks the argument of [`Self::write_rows`].
    #[doc(hidden)]
    pub fn check_rows(&self, records: &Records) -> Result {
        self.between_passes("write_rows")?;
        check_size(records.len())?;
        self.layout.check_fields(records)?;
        for (field, words) in records.columns().filter(|(field, _)| field.dtype == Dtype::F32) {
            check_values(records.keys(), bytemuck::cast_slice(words), field.width)?;
        }
        Ok(())
    }

    /// As [`Self::assign`], `chunk_rows` at a time through this many staging `buffers`.
    #[doc(hidden)]
    pub fn assign_staged(
        &mut self,
        keys: &[u64],
        values: &[f32],
        chunk_rows: usize,
        buffers: usize,
    ) -> Result {
        let _span = span!("assign", self.name());
        self.between_passes("assign")?;
        check_size(keys.len())?;
        check_values(keys, values, self.width())?;
        self.begin_write(keys)?;
        let (table, layout) = (self.name().to_owned(), self.layout.clone());
        let stage = Stage { table: &table, layout: &layout, chunk_rows, buffers };
        if keys.len() <= chunk_rows || !self.lives_on_gpus() {
            return stage.run(keys, values, |records| self.write_chunk(records));
        }
        let mut in_flight = InFlight::default();
        stage
            .run(keys, values, |records| self.write_overlapped(&mut in_flight, records, buffers))?;
        self.drain(&mut in_flight, 0)
    }

    /// Those of `keys` that have a row.
    pub(super) fn known(&self, keys: &[u64]) -> Result<Vec<u64>> {
        check_size(keys.len())?;
        let mut missing = self.home.missing(keys)?.into_iter().peekable();
        let known = keys.iter().zip(0..).filter(|(_, at)| missing.next_if_eq(at).is_none());
        Ok(known.map(|(&key, _)| key).collect())
    }

    /// Begins one use of the rows of `keys`, and makes room for them under the limit.
    fn begin_write(&mut self, keys: &[u64]) -> Result {
        let now = self.next_tick();
        if self.bound.is_some() {
            let room = self.plan_room(keys, Entry::Free)?;
            self.make_room(keys, &room, now)?;
        }
        self.clock = now;
        Ok(())
    }

    /// Writes some of the rows of the use that has begun.
    fn write_chunk(&mut self, records: &Records) -> Result {
        self.store_chunk(records.keys(), |table| table.home.write(records, table.clock))
    }

    /// Counts and touches the rows of `keys`, which `write` stores.
    pub(super) fn store_chunk(
        &mut self,
        keys: &[u64],
        write: impl FnOnce(&mut Self) -> Result,
    ) -> Result {
        let rows_before = self.len();
        write(self)?;
        self.counters.inserts += (self.len() - rows_before) as u64;
        self.admission.forget(keys);
        if self.layout.usage {
            self.home.touch(keys, Unknown::Skip, self.clock)?;
        }
        Ok(())
    }
}

/// The table's whole state, for saving and loading. Nothing here counts as a use of a row.
#[doc(hidden)]
impl Table {
    /// The number of parts for [`Self::keys_of`].
    pub fn parts(&self) -> usize {
        self.home.parts()
    }

    /// The keys of one part, in the order that reads fastest. Each part lies in one shard.
    pub fn keys_of(&self, part: usize) -> Result<Vec<u64>> {
        self.home.keys(part)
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
        self.stores().try_for_each(|store| store.read(records))
    }

    /// Stores rows as they were saved. Nothing is evicted for them.
    pub fn restore(&mut self, records: &Records) -> Result {
        self.between_passes("load")?;
        self.layout.check_fields(records)?;
        self.home.write(records, self.clock)
    }

    /// Removes rows as a delta says.
    pub fn restore_removal(&mut self, keys: &[u64]) -> Result {
        self.home.erase(keys).map(drop)
    }

    /// The counts of the keys that wait for admission, by rising key.
    pub fn admission_counts(&self) -> Records {
        self.admission.read()
    }

    /// Adds counts as they were saved.
    pub fn restore_admission_counts(&mut self, records: &Records) -> Result {
        self.admission.write(records)
    }

    /// The keys removed since [`Self::mark_saved`], some maybe back again. `None` if a delta on
    /// that save would miss a change.
    pub fn removed_since_save(&self) -> Option<&[u64]> {
        self.removed.as_deref()
    }

    /// Notes that the table, at its current tick, is what was last saved or loaded.
    pub fn mark_saved(&mut self) {
        self.removed = self.config.options.track_changes.then(Vec::new);
    }
}
