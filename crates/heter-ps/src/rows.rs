//! Rows that are set, read and removed outright, and their life cycle.

use heter_store::{Selection, Table};
use heter_table::Records;

use crate::error::Result;
use crate::{HeterPs, Staging};

impl HeterPs {
    /// Sets what a pull gives for each key, creating its row whatever the admission count. Of a
    /// repeated key the last value stays. The optimizer's state is kept.
    ///
    /// A CTR row gets its vector if the values hold one that is not all zeros, and else loses it.
    ///
    /// # Errors
    /// If `values` does not fit the keys or is not finite, the new rows do not fit the table or the
    /// GPUs, or a pass is open. Nothing has then changed.
    pub fn assign(&self, table: &str, keys: &[u64], values: &[f32]) -> Result {
        self.build_ps(table, keys, values, Staging::default().chunk_size(usize::MAX).stream_num(1))
    }

    /// As [`Self::assign`], for many rows: they go to their owners a chunk at a time.
    ///
    /// # Errors
    /// As [`Self::assign`].
    pub fn build_ps(&self, table: &str, keys: &[u64], values: &[f32], staging: Staging) -> Result {
        Ok(self.tables.assign(table, keys, values, staging)?)
    }

    /// Removes the rows of `keys`, and returns how many there were. Their memory is reused.
    pub fn erase(&self, table: &str, keys: &[u64]) -> Result<usize> {
        Ok(self.tables.erase(table, keys)?)
    }

    /// Every key of the table, in rising order.
    pub fn keys(&self, table: &str) -> Result<Vec<u64>> {
        self.read(table, Table::keys)
    }

    /// The whole rows of those of `keys` that have one, with all their [fields](crate::field).
    pub fn read_rows(&self, table: &str, keys: &[u64]) -> Result<Records> {
        self.read(table, |table| table.read_rows(keys))
    }

    /// Sets whichever [fields](crate::field) `records` has. In all else it is as [`Self::assign`].
    pub fn write_rows(&self, table: &str, records: &Records) -> Result {
        Ok(self.tables.write_rows(table, records)?)
    }

    /// Lets days pass in every table. Nothing else does.
    pub fn advance_days(&self, days: u32) {
        self.tables.write_all().iter_mut().for_each(|table| table.advance_days(days));
    }

    /// Removes [expired](crate::Expiry) rows. Of [CTR rows](crate::Ctr), it first decays shows and
    /// clicks, and also removes those whose score is then too low. Returns the number removed.
    pub fn shrink(&self, table: &str) -> Result<usize> {
        self.write(table, Table::shrink)
    }

    /// The keys evicted or shrunk away since the last call, if the table was built with
    /// [`report_evicted`](crate::TableConfig::report_evicted).
    pub fn take_evicted(&self, table: &str) -> Result<Vec<u64>> {
        self.write(table, |table| Ok(table.take_evicted()))
    }

    /// The keys of the CTR rows that are worth serving, in rising order. Once they are saved,
    /// [`Self::reset_delta_scores`] starts the next delta.
    pub fn select(&self, table: &str, selection: Selection) -> Result<Vec<u64>> {
        self.read(table, |table| table.select(selection))
    }

    /// Sets the delta score of the CTR rows of `keys` to zero.
    pub fn reset_delta_scores(&self, table: &str, keys: &[u64]) -> Result {
        self.write(table, |table| table.reset_delta_scores(keys))
    }
}
