//! Rows that the user sets outright.

use heter_table::internal::{check_size, check_values};
use heter_table::{Dtype, Precision, Records};

use super::Table;
use super::room::{Entry, Room};
use super::staging::Stager;
use crate::changes::Change;
use crate::ctr::CTR_HEAD;
use crate::error::Result;
use crate::link::{Link, Stop};
use crate::rows::{Extra, Rows, Unknown};
use crate::transaction::{Call, run_alone};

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
        let rows = Assigned::Values { keys, values, chunk_rows: usize::MAX, buffers: 1 };
        run_alone(AssignCall::new(self, rows)).map(drop)
    }

    /// Sets whichever fields `records` has, creating rows whatever the admission count. A CTR row's
    /// vector and its state come with [`HAS_VECTOR`](crate::field::HAS_VECTOR).
    ///
    /// # Errors
    /// If a field is not one of the table's, a value is not finite, the new rows do not fit the
    /// table, or a pass is open.
    pub fn write_rows(&mut self, records: &Records) -> Result {
        run_alone(AssignCall::new(self, Assigned::Records(records))).map(drop)
    }
}

/// The rows of an assignment.
#[derive(Clone, Copy)]
pub enum Assigned<'a> {
    /// Any of their fields.
    Records(&'a Records),
    /// What a pull is to give.
    Values {
        /// The keys.
        keys: &'a [u64],
        /// A row for each.
        values: &'a [f32],
        /// How many are stored at a time, at least one.
        chunk_rows: usize,
        /// How many chunks are under way at once, at least one.
        buffers: usize,
    },
}

impl<'a> Assigned<'a> {
    /// The name of the call.
    pub fn call(self) -> &'static str {
        match self {
            Self::Records(_) => "write_rows",
            Self::Values { .. } => "assign",
        }
    }

    /// Checks that `table` can take the rows, if it has the room.
    pub fn check(self, table: &Table) -> Result {
        table.between_passes(self.call())?;
        check_size(self.keys().len())?;
        let records = match self {
            Self::Values { keys, values, .. } => {
                check_values(keys, values, table.width())?;
                let (dim, rows) = (table.layout.dim, values.chunks_exact(table.width()));
                let mut rows =
                    keys.iter().zip(rows).filter(|_| table.layout.precision != Precision::F32);
                return Ok(rows.try_for_each(|(&key, row)| {
                    table.layout.precision.check(&[key], &row[row.len() - dim..], dim)
                })?);
            }
            Self::Records(records) => records,
        };
        table.layout.check_fields(records)?;
        for (field, words) in records.columns().filter(|(field, _)| field.dtype == Dtype::F32) {
            check_values(records.keys(), bytemuck::cast_slice(words), field.width)?;
        }
        table.layout.check_range(records)
    }

    fn keys(self) -> &'a [u64] {
        match self {
            Self::Records(records) => records.keys(),
            Self::Values { keys, .. } => keys,
        }
    }
}

/// An assignment to one table.
pub struct AssignCall<'t, 'a> {
    table: &'t mut Table,
    rows: Assigned<'a>,
    room: Room,
}

impl<'t, 'a> AssignCall<'t, 'a> {
    /// A call that has not begun.
    pub fn new(table: &'t mut Table, rows: Assigned<'a>) -> Self {
        Self { table, rows, room: Room::default() }
    }
}

impl Call for AssignCall<'_, '_> {
    fn table(&self) -> &Table {
        self.table
    }

    fn validate(&mut self) -> Result {
        self.rows.check(self.table)
    }

    fn plan(&mut self, link: &mut dyn Link) -> Result<(), Stop> {
        let (table, keys) = (&mut *self.table, self.rows.keys());
        if table.bound.is_some() {
            self.room =
                table.plan_room(keys, &table.rows.home.missing(keys)?, Entry::Free, link)?;
        }
        let mut extra = Extra::default();
        match self.rows {
            Assigned::Records(records) => extra = Extra::of(records),
            Assigned::Values { values, chunk_rows, buffers, .. } => {
                table.layout.check_room_for(
                    keys.len().min(chunk_rows.saturating_mul(buffers.saturating_add(1))),
                )?;
                let rows =
                    values.chunks_exact(table.width()).filter(|_| table.layout.ctr.is_some());
                extra.vectors =
                    rows.filter(|row| row[CTR_HEAD..].iter().any(|&w| w != 0.0)).count();
            }
        }
        Ok(table.rows.home.reserve(keys, extra)?)
    }

    fn commit(&mut self) -> Result {
        let (table, keys) = (&mut *self.table, self.rows.keys());
        let (_span, now) = (span!("assign", table.name()), table.clock.next_tick());
        table.clock = now;
        table.evict_for(&self.room)?;
        table.before(Change::Written, keys);
        let (home, stager) =
            (&mut table.rows.home, Stager { table: &table.config.name, layout: &table.layout });
        let rows_before = home.count();
        match self.rows {
            Assigned::Records(records) => home.write(records, now),
            Assigned::Values { values, chunk_rows, .. } if keys.len() <= chunk_rows => {
                home.write(&stager.whole(keys, values), now)
            }
            Assigned::Values { values, chunk_rows, buffers, .. } => {
                let chunks = |store: &mut dyn FnMut(&Records) -> Result| {
                    stager.run(keys, values, chunk_rows, buffers, store)
                };
                match home.is_tiered() {
                    true => chunks(&mut |chunk| home.write(chunk, now)),
                    false => home.engine.write_chunks(&chunks, buffers, now),
                }
            }
        }?;
        table.counters.inserts += (home.count() - rows_before) as u64;
        table.admission.forget(keys);
        if table.layout.usage { home.touch(keys, Unknown::Skip, now) } else { Ok(()) }
    }
}
