//! Passes: a thread collects the keys of the next one while this one trains.

use std::thread::JoinHandle;

use crossbeam::channel::{Receiver, Sender, bounded};
use heter_step::{Names, PassKeys};
use heter_store::Table;
use heter_table::{Index, Row};

use crate::HeterPs;
use crate::error::{Error, Result};
use crate::server::on;

/// The most keys in one message to the collector, and the messages that may wait for it.
const MESSAGE_KEYS: usize = 1 << 16;
const WAITING_MESSAGES: usize = 64;

/// The keys of a pass that has not begun. It touches no table, so preparing it changes nothing.
#[derive(Debug)]
#[must_use]
pub struct Pass {
    names: Names,
    sender: Sender<(usize, Vec<u64>)>,
    collector: std::io::Result<JoinHandle<Result<Vec<PassKeys>, heter_table::Error>>>,
}

impl Pass {
    /// Adds keys that the pass will pull or push, duplicates and all. It waits only if the
    /// collector is far behind.
    ///
    /// # Errors
    /// If the table is unknown.
    pub fn add(&mut self, table: &str, keys: &[u64]) -> Result {
        let table = self.names.number(table)?;
        // If the collector has failed, `begin_pass` says why.
        _ = keys.chunks(MESSAGE_KEYS).try_for_each(|keys| self.sender.send((table, keys.to_vec())));
        Ok(())
    }

    /// Waits for the collector, and returns the keys of each table.
    fn finish(self, names: &Names) -> Result<Vec<PassKeys>> {
        let failed = |reason: &dyn ToString| Error::Pass { reason: reason.to_string() };
        if self.names != *names {
            return Err(failed(&"it was prepared for other tables"));
        }
        drop(self.sender);
        let collected = self.collector.map_err(|error| failed(&error))?.join();
        collected.map_err(|_| failed(&"its thread panicked"))?.map_err(|error| failed(&error))
    }
}

fn collect(
    tables: usize,
    messages: Receiver<(usize, Vec<u64>)>,
) -> Result<Vec<PassKeys>, heter_table::Error> {
    let mut indexes = (0..tables).map(|_| Index::new(1)).collect::<Result<Vec<_>, _>>()?;
    let (mut all, mut rows) = (vec![PassKeys::default(); tables], Vec::new());
    for (table, batch) in messages {
        let (index, PassKeys { keys, counts }) = (&mut indexes[table], &mut all[table]);
        rows.resize(batch.len(), Row::NONE);
        index.insert(&batch, &mut rows)?;
        keys.resize(index.len(), 0);
        counts.resize(index.len(), 0);
        // Nothing is erased, so the rows are numbered without gaps.
        for (&key, row) in batch.iter().zip(&rows) {
            keys[row.index()] = key;
            counts[row.index()] = counts[row.index()].saturating_add(1);
        }
    }
    Ok(all)
}

impl HeterPs {
    /// Starts to collect the keys of a pass in the background. An earlier pass may still be open.
    pub fn prepare_pass(&self) -> Pass {
        let ((sender, messages), tables) = (bounded(WAITING_MESSAGES), self.table_names().len());
        let thread = std::thread::Builder::new().name("heter-ps-pass".into());
        let collector = thread.spawn(move || collect(tables, messages));
        Pass { names: self.tables.names().clone(), sender, collector }
    }

    /// Brings the rows of `pass` to the device tier, where pulls and pushes then find them. Until
    /// [`Self::end_pass`], no row is created or evicted, and any other key is an error.
    ///
    /// # Errors
    /// If a pass is open, or the rows do not fit a table's limit or the devices. Nothing has then
    /// changed.
    pub fn begin_pass(&self, pass: Pass) -> Result {
        let keys = self.tables.agree("begin_pass", pass.finish(self.tables.names()))?;
        Ok(self.tables.begin_pass(keys)?)
    }

    /// Writes the rows of the pass back, and frees the device tier.
    ///
    /// # Errors
    /// If no pass is open, or a device or an offload file fails. The pass then goes on,
    /// and the call may be repeated. It has ended if the last push reports an overflow only now.
    pub fn end_pass(&self) -> Result {
        let mut tables = self.tables.write_all();
        tables.iter_mut().try_for_each(|table| on(table, Table::write_pass_back))?;
        tables.iter_mut().map(|table| on(table, Table::end_pass)).fold(Ok(()), Result::and)
    }
}
