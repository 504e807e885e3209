//! What has changed since the last save, so that a delta needs no scan of the table.

use std::sync::Arc;

use heter_table::internal::{Plan, Workers};
use heter_table::{Column, Index, Records};

use crate::error::Result;

/// A log this much longer than the table is worse than a full save.
const SPARE_KEYS: usize = 1 << 20;

/// What a call does to a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Change {
    /// It sets the tick, and nothing else.
    Used = 1,
    Written = 2,
}

#[derive(Default)]
pub(crate) struct Changes {
    /// The keys that were evicted since the user last asked.
    pub(crate) evicted: Vec<u64>,
    /// `None` if no delta can tell what has changed.
    pub(crate) log: Option<Box<Log>>,
    /// What the last delta took out of the log, until that is known to be committed.
    pub(crate) unconfirmed: Option<Arc<Delta>>,
}

/// What a delta holds.
pub struct Delta {
    /// The keys of the rows to save.
    pub written: Vec<u64>,
    /// The ticks of the rows that were only read.
    pub used: Records,
    /// The keys whose rows were removed, of which some may be back.
    pub removed: Vec<u64>,
    /// The admission counts that have changed, with zero for each that is gone, if they are known.
    pub counted: Option<Records>,
}

pub(crate) struct Log {
    /// Some may have come back since.
    pub(crate) removed: Vec<u64>,
    /// The keys whose rows have changed, each with the bits of its changes.
    index: Index,
    changes: Column<u8>,
    plan: Plan,
    most_bytes: usize,
}

impl Log {
    /// An empty log, which is given up once it takes `most_bytes`.
    pub(crate) fn new(workers: &Workers, most_bytes: usize) -> Result<Box<Self>> {
        let (index, changes) = (Index::new(workers.threads())?, Column::new(1));
        Ok(Box::new(Self {
            removed: Vec::new(),
            index,
            changes,
            plan: Plan::default(),
            most_bytes,
        }))
    }

    fn note(&mut self, keys: &[u64], change: Change) -> Result {
        self.plan.find(&self.index, keys)?;
        self.changes.reserve(self.plan.reserve(&mut self.index)?)?;
        self.plan.create(&mut self.index);
        self.plan.rows().iter().for_each(|&row| self.changes.get_mut(row)[0] |= change as u8);
        Ok(())
    }

    /// The keys whose greatest change is `change`.
    pub(crate) fn keys(&self, change: Change) -> Vec<u64> {
        let (mut all, is_written) = (Vec::new(), |bits: u8| bits >= Change::Written as u8);
        for part in 0..self.index.parts() {
            self.index.scan(part, |keys, rows| {
                self.changes.visit(rows, |at, bits| {
                    all.extend(
                        (is_written(bits[0]) == (change == Change::Written)).then_some(keys[at]),
                    );
                });
            });
        }
        all
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.removed[..]) + self.index.bytes() + self.changes.bytes()
    }

    fn is_too_long(&self, rows: usize) -> bool {
        self.removed.len().max(self.index.len()) > SPARE_KEYS + rows
            || self.bytes() > self.most_bytes
    }
}

impl Changes {
    /// Logs a change to the rows of `keys`, in a table of so many `rows`.
    pub(crate) fn note(&mut self, keys: &[u64], change: Change, rows: impl Fn() -> usize) {
        self.log.take_if(|log| {
            !keys.is_empty() && (log.note(keys, change).is_err() || log.is_too_long(rows()))
        });
    }

    /// Logs the removal of `keys`, which left this many `rows`.
    pub(crate) fn remove(&mut self, keys: &[u64], rows: usize) {
        self.log
            .take_if(|log| log.is_too_long(rows) || log.removed.try_reserve(keys.len()).is_err());
        self.log.iter_mut().for_each(|log| log.removed.extend(keys));
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of::<u64>() * self.evicted.capacity() + self.log.as_ref().map_or(0, |log| log.bytes())
    }
}
