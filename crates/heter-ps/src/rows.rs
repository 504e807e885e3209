//! Rows that are set, read and removed outright, and their life cycle.

use heter_store::internal::Assignment;
use heter_store::{Selection, Table, field};
use heter_table::internal::check_values;
use heter_table::{Dtype, Field, Records};

use crate::HeterPs;
use crate::error::{Error, Result, TableError};
use crate::server::on_all;

/// How [`HeterPs::build_ps`] moves its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Staging {
    chunk_size: usize,
    stream_num: usize,
}

impl Default for Staging {
    fn default() -> Self {
        Self { chunk_size: 65_536, stream_num: 2 }
    }
}

impl Staging {
    /// The rows in one staging buffer. The default is 65,536.
    pub fn chunk_size(self, rows: usize) -> Self {
        Self { chunk_size: rows, ..self }
    }

    /// The chunks under way at once, each in a buffer of its own. With more than one, a thread
    /// fills the next while the last goes to its devices. The default is 2.
    pub fn stream_num(self, streams: usize) -> Self {
        Self { stream_num: streams, ..self }
    }
}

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
        self.build_ps(table, keys, values, Staging { chunk_size: usize::MAX, stream_num: 1 })
    }

    /// As [`Self::assign`], for many rows: they go to their owners a chunk at a time.
    ///
    /// # Errors
    /// As [`Self::assign`]. Only if memory runs out for one of several chunks are the earlier ones
    /// stored. A table with a limit has then also evicted for all the new rows, and created them.
    pub fn build_ps(&self, table: &str, keys: &[u64], values: &[f32], staging: Staging) -> Result {
        let Staging { chunk_size, stream_num } = staging;
        let mut options = [("chunk_size", chunk_size), ("stream_num", stream_num)].into_iter();
        let checked = options.try_for_each(|(option, value)| match value {
            0 => Err(Error::option(option, "it must be at least 1")),
            _ => Ok(()),
        });
        let store = |keys: &[u64], values: &[f32]| {
            let plan = |table: &mut Table| table.plan_assign(keys, values, chunk_size, stream_num);
            self.assign_own("assign", table, plan)
        };
        match &self.ranks {
            Some(ranks) => {
                let rows = checked.and_then(|()| self.read(table, |t| as_records(t, keys, values)));
                ranks.deliver("assign", table, rows, |rows| {
                    store(rows.keys(), rows.floats(field::WEIGHTS).unwrap_or_default())
                })
            }
            None => checked.and_then(|()| store(keys, values)),
        }
    }

    /// Removes the rows of `keys`, and returns how many there were. Their memory is reused.
    pub fn erase(&self, table: &str, keys: &[u64]) -> Result<usize> {
        let erase = |keys: &[u64]| self.write(table, |table| table.erase(keys));
        let Some(ranks) = &self.ranks else { return erase(keys) };
        let keys = Ok(Records::zeroed([], keys));
        ranks.total("erase", ranks.deliver("erase", table, keys, |own| erase(own.keys()))?)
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
        let write = |records: &Records| {
            self.assign_own("write_rows", table, |table| table.plan_write_rows(records))
        };
        let Some(ranks) = &self.ranks else { return write(records) };
        let checked = self.read(table, |table| table.check_rows(records));
        ranks.deliver("write_rows", table, checked.map(|()| records), write)
    }

    /// Lets days pass in every table. Nothing else does.
    pub fn advance_days(&self, days: u32) {
        self.write_all().iter_mut().for_each(|table| table.advance_days(days));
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

    /// Stores the rows that this rank holds of an assignment, once every rank has room for its own.
    fn assign_own<'a>(
        &self,
        operation: &str,
        table: &str,
        plan: impl FnOnce(&mut Table) -> Result<Assignment<'a>, TableError>,
    ) -> Result {
        let mut table = self.tables[self.names.number(table)?].write();
        let assignment = self.agree(operation, on_all(&mut table, plan))?;
        on_all(&mut table, |table| table.commit_assign(assignment))
    }
}

/// The checked arguments of an assignment, in the form in which they travel to other ranks.
fn as_records(table: &Table, keys: &[u64], values: &[f32]) -> Result<Records, TableError> {
    check_values(keys, values, table.width())?;
    let mut rows = Records::zeroed([Field::new(field::WEIGHTS, Dtype::F32, table.width())], keys);
    rows.floats_mut(field::WEIGHTS).unwrap_or_default().copy_from_slice(values);
    Ok(rows)
}
