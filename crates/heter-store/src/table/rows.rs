//! Rows that the user sets, reads or removes outright.

use heter_table::internal::{check_size, check_values};
use heter_table::{Dtype, Records};

use super::Table;
use super::room::Entry;
use crate::ctr::CTR_HEAD;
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
        self.assign_in_chunks(keys, values, usize::MAX)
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

    /// Sets whichever fields `records` has, creating rows whatever the admission count.
    ///
    /// # Errors
    /// If a field is not one of the table's, a value is not finite, the new rows do not fit the
    /// table, or a pass is open.
    pub fn write_rows(&mut self, records: &Records) -> Result {
        self.between_passes("write_rows")?;
        check_size(records.len())?;
        self.layout.check_fields(records)?;
        for (field, words) in records.columns().filter(|(field, _)| field.dtype == Dtype::F32) {
            check_values(records.keys(), bytemuck::cast_slice(words), field.width)?;
        }
        self.write_all(records.keys(), std::iter::once(records))
    }

    /// As [`Self::assign`], through a staging buffer of `chunk_rows`.
    #[doc(hidden)]
    pub fn assign_in_chunks(&mut self, keys: &[u64], values: &[f32], chunk_rows: usize) -> Result {
        self.between_passes("assign")?;
        check_size(keys.len())?;
        check_values(keys, values, self.width())?;
        let (layout, chunk_values) = (self.layout.clone(), chunk_rows.saturating_mul(self.width()));
        let chunks = keys.chunks(chunk_rows).zip(values.chunks(chunk_values));
        self.write_all(keys, chunks.map(|(keys, values)| as_records(&layout, keys, values)))
    }

    /// Those of `keys` that have a row.
    pub(super) fn known(&self, keys: &[u64]) -> Result<Vec<u64>> {
        check_size(keys.len())?;
        let mut missing = self.home.missing(keys)?.into_iter().peekable();
        let known = keys.iter().zip(0..).filter(|(_, at)| missing.next_if_eq(at).is_none());
        Ok(known.map(|(&key, _)| key).collect())
    }

    /// Writes `chunks`, which together hold `keys`, as one use of their rows.
    fn write_all(
        &mut self,
        keys: &[u64],
        chunks: impl Iterator<Item = impl std::borrow::Borrow<Records>>,
    ) -> Result {
        let now = self.next_tick();
        if self.bound.is_some() {
            let room = self.plan_room(keys, Entry::Free)?;
            self.make_room(keys, &room, now)?;
        }
        self.clock = now;
        for records in chunks {
            let (records, rows_before) = (records.borrow(), self.len());
            self.home.write(records, now)?;
            self.counters.inserts += (self.len() - rows_before) as u64;
            self.admission.forget(records.keys());
            if self.layout.usage {
                self.home.touch(records.keys(), Unknown::Skip, now)?;
            }
        }
        Ok(())
    }
}

/// The fields that rows in the form of a pull stand for.
fn as_records(layout: &crate::Layout, keys: &[u64], values: &[f32]) -> Records {
    let head = [field::SHOW, field::CLICK, field::SCALAR_WEIGHTS];
    let names = [&head[..], &[field::WEIGHTS, field::HAS_VECTOR]].concat();
    let mut records = layout.records(&names, keys);
    let (rows, start) = (values.chunks_exact(layout.width()), layout.width() - layout.dim);
    for (field, words) in records.columns_mut() {
        let rows = words.chunks_exact_mut(field.width).zip(rows.clone());
        if field.name == field::HAS_VECTOR {
            rows.for_each(|(to, row)| to[0] = row[CTR_HEAD..].iter().any(|&w| w != 0.0).into());
        } else {
            let start = head.iter().position(|name| *name == field.name).unwrap_or(start);
            let words = |row| bytemuck::cast_slice::<f32, u32>(row);
            rows.for_each(|(to, row)| to.copy_from_slice(&words(row)[start..][..field.width]));
        }
    }
    records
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
