//! The calls outside a step that ranks make together: rows that are set or removed, and passes.

use std::borrow::Cow;

use heter_store::field;
use heter_store::internal::{AssignCall, Assigned, PassCall, TrimCall};
use heter_table::internal::Part;
use heter_table::{Dtype, Field, Records};

use crate::Tables;
use crate::error::{Error, Result};

/// How many rows are moved to their devices at a time, when many are assigned.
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

/// The distinct keys of one table in a pass.
#[derive(Clone, Debug, Default)]
pub struct PassKeys {
    /// The keys.
    pub keys: Vec<u64>,
    /// How often each occurs.
    pub counts: Vec<u32>,
}

impl PassKeys {
    const COUNT: &str = "count";

    fn records(&self) -> Records {
        let mut records = Records::zeroed([Field::new(Self::COUNT, Dtype::U32, 1)], &self.keys);
        records.words_mut(Self::COUNT).unwrap_or_default().copy_from_slice(&self.counts);
        records
    }

    /// Joins the [`records`](Self::records) of several ranks.
    fn sum(records: &Records) -> Result<Self, heter_table::Error> {
        let (part, counts) = (Part::of(records.keys())?, records.words(Self::COUNT));
        let counts = counts.unwrap_or_default();
        Ok(Self { keys: part.ids().to_vec(), counts: part.totals(|at| counts[at]) })
    }
}

impl Tables {
    /// As [`heter_store::Table::assign`], a chunk at a time.
    pub fn assign(&self, table: &str, keys: &[u64], values: &[f32], staging: Staging) -> Result {
        let Staging { chunk_size: chunk_rows, stream_num: buffers } = staging;
        let mut options = [("chunk_size", chunk_rows), ("stream_num", buffers)].into_iter();
        let checked = options.try_for_each(|(option, value)| match value {
            0 => Err(Error::option(option, "it must be at least 1")),
            _ => Ok(()),
        });
        self.store(table, checked, Assigned::Values { keys, values, chunk_rows, buffers })
    }

    /// As [`heter_store::Table::write_rows`].
    pub fn write_rows(&self, table: &str, records: &Records) -> Result {
        self.store(table, Ok(()), Assigned::Records(records))
    }

    /// Those of all ranks' `keys` whose rows this rank holds.
    pub fn own_keys(&self, operation: &str, table: &str, keys: &[u64]) -> Result<Vec<u64>> {
        let Some(ranks) = &self.ranks else { return Ok(keys.to_vec()) };
        let _network = self.lock_network();
        Ok(ranks.deliver(operation, table, Ok(Records::zeroed([], keys)))?.keys().to_vec())
    }

    /// Removes the rows of `keys`, and returns how many there were on all ranks.
    pub fn erase(&self, table: &str, keys: &[u64]) -> Result<usize> {
        let erase = |keys: &[u64]| self.write(table, |table| table.erase(keys));
        let Some(ranks) = &self.ranks else { return erase(keys) };
        let _network = self.lock_network();
        let own = ranks.deliver("erase", table, Ok(Records::zeroed([], keys)))?;
        ranks.total("erase", self.agree("erase", erase(own.keys()))?)
    }

    /// The number of rows on all ranks, with each row counted once.
    pub fn global_len(&self, table: &str) -> Result<usize> {
        let own = self.agree("global_len", self.read(table, |table| Ok(table.len())))?;
        self.ranks.as_ref().map_or(Ok(own), |ranks| ranks.total("global_len", own))
    }

    /// Brings the rows of each table's `keys` to the device tier.
    ///
    /// # Errors
    /// If a pass is open, or the rows do not fit a table's limit or the devices.
    pub fn begin_pass(&self, mut keys: Vec<PassKeys>) -> Result {
        const OPERATION: &str = "begin_pass";
        let network = self.lock_network();
        keys.resize_with(self.tables.len(), PassKeys::default);
        if let Some(ranks) = &self.ranks {
            for (table, keys) in self.names.in_order().iter().zip(&mut keys) {
                let own = PassKeys::sum(&ranks.deliver(OPERATION, table, Ok(keys.records()))?);
                *keys = self.agree(OPERATION, own.map_err(|cause| Error::table(table, cause)))?;
            }
        }
        let mut tables = self.write_all();
        let calls = tables.iter_mut().zip(&keys);
        let calls = calls.map(|(table, own)| PassCall::new(table, &own.keys, &own.counts));
        self.transact(OPERATION, network, calls.collect()).map(drop)
    }

    /// Evicts rows until no table is over its limit.
    pub fn trim(&self) -> Result {
        let (network, mut tables) = (self.lock_network(), self.write_all());
        let calls = tables.iter_mut().map(|table| TrimCall::new(table)).collect();
        self.transact("evict", network, calls).map(drop)
    }

    /// Stores `rows` at their holders, if every rank has `checked` its arguments.
    fn store(&self, name: &str, checked: Result, rows: Assigned) -> Result {
        let network = self.lock_network();
        let arrived = match &self.ranks {
            Some(ranks) => {
                let width = |()| self.read(name, |table| rows.check(table).map(|()| table.width()));
                let own = checked.and_then(width).map(|width| as_records(rows, width));
                Some(ranks.deliver(rows.call(), name, own)?)
            }
            None => checked.map(|()| None)?,
        };
        let rows = match (rows, &arrived) {
            (rows, None) => rows,
            (Assigned::Records(_), Some(own)) => Assigned::Records(own),
            (Assigned::Values { chunk_rows, buffers, .. }, Some(own)) => {
                let values = own.floats(field::WEIGHTS).unwrap_or_default();
                Assigned::Values { keys: own.keys(), values, chunk_rows, buffers }
            }
        };
        let mut table = self.tables[self.names.number(name)?].write();
        self.transact(rows.call(), network, vec![AssignCall::new(&mut table, rows)]).map(drop)
    }
}

/// Checked rows, in the form in which they travel to other ranks.
fn as_records(rows: Assigned<'_>, width: usize) -> Cow<'_, Records> {
    match rows {
        Assigned::Records(records) => Cow::Borrowed(records),
        Assigned::Values { keys, values, .. } => {
            let mut rows = Records::zeroed([Field::new(field::WEIGHTS, Dtype::F32, width)], keys);
            rows.floats_mut(field::WEIGHTS).unwrap_or_default().copy_from_slice(values);
            Cow::Owned(rows)
        }
    }
}
