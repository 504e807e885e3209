//! Rows that the user sets outright. An assignment is planned, which changes no row, and then committed.

use std::borrow::Cow;

use heter_table::internal::{check_size, check_values};
use heter_table::{Dtype, Records};
use tracing::span::EnteredSpan;

use super::Table;
use super::overlap::InFlight;
use super::room::{Entry, Room};
use super::staging::Stage;
use crate::cuda::{GpuStore, Staged};
use crate::error::Result;
use crate::store::Unknown;

/// An assignment that has passed its checks, and has changed nothing yet.
pub struct Assignment<'a> {
    rows: Rows<'a>,
    /// What the limit has decided, if there is one.
    room: Option<Room>,
    _span: EnteredSpan,
}

enum Rows<'a> {
    /// One chunk, for which all room is made. It may lie on the GPUs already.
    Whole { records: Cow<'a, Records>, staged: Option<Vec<Staged>> },
    /// Several, each of which needs buffers when its turn comes.
    Chunks { keys: &'a [u64], values: &'a [f32], chunk_rows: usize, buffers: usize },
}

impl Table {
    /// Sets what a pull gives for each key, creating its row whatever the admission count. Of a
    /// repeated key the last value stays. The optimizer's state is kept.
    ///
    /// A CTR row gets its vector if the values hold one that is not all zeros, and else loses it.
    ///
    /// # Errors
    /// If `values` does not fit the keys or is not finite, the new rows do not fit the table, or a
    /// pass is open.
    pub fn assign(&mut self, keys: &[u64], values: &[f32]) -> Result {
        let assignment = self.plan_assign(keys, values, usize::MAX, 1)?;
        self.commit_assign(assignment)
    }

    /// Sets whichever fields `records` has, creating rows whatever the admission count. A CTR row's
    /// vector and its state come with [`HAS_VECTOR`](crate::field::HAS_VECTOR).
    ///
    /// # Errors
    /// If a field is not one of the table's, a value is not finite, the new rows do not fit the
    /// table, or a pass is open.
    pub fn write_rows(&mut self, records: &Records) -> Result {
        let assignment = self.plan_write_rows(records)?;
        self.commit_assign(assignment)
    }
}

/// The phases of an assignment, for calls that span processes.
#[doc(hidden)]
impl Table {
    /// Checks the argument of [`Self::write_rows`]. It involves no peers.
    pub fn check_rows(&self, records: &Records) -> Result {
        self.between_passes("write_rows")?;
        check_size(records.len())?;
        self.layout.check_fields(records)?;
        for (field, words) in records.columns().filter(|(field, _)| field.dtype == Dtype::F32) {
            check_values(records.keys(), bytemuck::cast_slice(words), field.width)?;
        }
        Ok(())
    }

    /// Plans a [`Self::write_rows`].
    pub fn plan_write_rows<'a>(&mut self, records: &'a Records) -> Result<Assignment<'a>> {
        let _span = span!("assign", self.name());
        self.check_rows(records)?;
        let room = self.room_under_limit(records.keys())?;
        Ok(Assignment { rows: self.reserve_whole(Cow::Borrowed(records))?, room, _span })
    }

    /// Plans an [`Self::assign`] of `chunk_rows` at a time, through this many staging `buffers`.
    pub fn plan_assign<'a>(
        &mut self,
        keys: &'a [u64],
        values: &'a [f32],
        chunk_rows: usize,
        buffers: usize,
    ) -> Result<Assignment<'a>> {
        let _span = span!("assign", self.name());
        self.between_passes("assign")?;
        check_size(keys.len())?;
        check_values(keys, values, self.width())?;
        let room = self.room_under_limit(keys)?;
        let rows = if keys.len() <= chunk_rows {
            let stage = Stage { table: self.name(), layout: &self.layout };
            self.reserve_whole(Cow::Owned(stage.whole(keys, values)))?
        } else {
            room.iter().try_for_each(|room| self.home.reserve(&room.admitted))?;
            Rows::Chunks { keys, values, chunk_rows, buffers }
        };
        Ok(Assignment { rows, room, _span })
    }

    /// Evicts for the assignment that was planned last, and stores its rows.
    pub fn commit_assign(&mut self, assignment: Assignment) -> Result {
        let keys = match &assignment.rows {
            Rows::Whole { records, .. } => records.keys(),
            Rows::Chunks { keys, .. } => keys,
        };
        let now = self.next_tick();
        assignment.room.iter().try_for_each(|room| self.make_room(keys, room, now))?;
        self.clock = now;
        match assignment.rows {
            Rows::Whole { staged: Some(ref staging), .. } => self.write_staged(keys, staging),
            Rows::Whole { ref records, staged: None } => self.write_chunk(records),
            Rows::Chunks { keys, values, chunk_rows, buffers } => {
                self.write_chunks(keys, values, chunk_rows, buffers)
            }
        }
    }
}

impl Table {
    fn room_under_limit(&self, keys: &[u64]) -> Result<Option<Room>> {
        self.bound.map(|_| self.plan_room(keys, Entry::Free)).transpose()
    }

    fn reserve_whole<'a>(&mut self, records: Cow<'a, Records>) -> Result<Rows<'a>> {
        let staged = match GpuStore::of_mut(&mut *self.home) {
            Some(store) => store.reserve_write(&records)?,
            None => self.home.reserve(records.keys()).map(|()| None)?,
        };
        Ok(Rows::Whole { records, staged })
    }

    fn write_chunks(
        &mut self,
        keys: &[u64],
        values: &[f32],
        chunk_rows: usize,
        buffers: usize,
    ) -> Result {
        let (table, layout) = (self.name().to_owned(), self.layout.clone());
        let stage = Stage { table: &table, layout: &layout };
        if GpuStore::of(&*self.home).is_none() {
            return stage.run(keys, values, chunk_rows, buffers, |chunk| self.write_chunk(chunk));
        }
        let mut in_flight = InFlight::default();
        stage.run(keys, values, chunk_rows, buffers, |chunk| {
            self.write_overlapped(&mut in_flight, chunk, buffers)
        })?;
        self.drain(&mut in_flight, 0)
    }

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
