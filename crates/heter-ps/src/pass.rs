//! Passes: a thread collects the keys of the next one while this one trains.

use std::thread::JoinHandle;

use crossbeam::channel::{Receiver, Sender, bounded};
use heter_store::Table;
use heter_table::internal::{Part, RowMap, Workers};
use heter_table::{Dtype, Field, Records};

use crate::HeterPs;
use crate::error::{Error, Result};
use crate::names::Names;
use crate::server::{on, on_all};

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

/// The distinct keys of one table in a pass, and how often each occurs.
#[derive(Clone, Default)]
pub(crate) struct PassKeys {
    pub(crate) keys: Vec<u64>,
    pub(crate) counts: Vec<u32>,
}

impl PassKeys {
    const COUNT: &str = "count";

    fn records(&self) -> Records {
        let mut records = Records::zeroed([Field::new(Self::COUNT, Dtype::U32, 1)], &self.keys);
        records.words_mut(Self::COUNT).unwrap_or_default().copy_from_slice(&self.counts);
        records
    }

    /// Joins the [`records`](Self::records) of several ranks.
    fn sum(records: &Records) -> Result<Self> {
        let (mut part, counts) = (Part::default(), records.words(Self::COUNT).unwrap_or_default());
        part.build(records.keys(), |_| true);
        Ok(Self { keys: part.ids().to_vec(), counts: part.totals(|at| counts[at]) })
    }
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
    pub(crate) fn finish(self, names: &Names) -> Result<Vec<PassKeys>> {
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
    let maps = (0..tables).map(|_| RowMap::new(Workers::default()));
    let (mut maps, mut all) =
        (maps.collect::<Result<Vec<_>, _>>()?, vec![PassKeys::default(); tables]);
    for (table, batch) in messages {
        let (map, PassKeys { keys, counts }) = (&mut maps[table], &mut all[table]);
        map.plan(&batch);
        counts.resize(map.reserve()?, 0);
        // Nothing is erased, so a key's row number is its place in `keys`.
        keys.extend(map.create().0);
        for row in map.rows() {
            counts[row.index()] = counts[row.index()].saturating_add(1);
        }
    }
    Ok(all)
}

impl HeterPs {
    /// Starts to collect the keys of a pass in the background. An earlier pass may still be open.
    pub fn prepare_pass(&self) -> Pass {
        let ((sender, messages), tables) = (bounded(WAITING_MESSAGES), self.tables.len());
        let thread = std::thread::Builder::new().name("heter-ps-pass".into());
        let collector = thread.spawn(move || collect(tables, messages));
        Pass { names: self.names.clone(), sender, collector }
    }

    /// Brings the rows of `pass` to the device tier, where pulls and pushes then find them. Until
    /// [`Self::end_pass`], no row is created or evicted, and any other key is an error.
    ///
    /// # Errors
    /// If a pass is open, or the rows do not fit a table's limit or the devices. Nothing has then
    /// changed.
    pub fn begin_pass(&self, pass: Pass) -> Result {
        let mut all = self.agree("begin_pass", pass.finish(&self.names))?;
        if let Some(ranks) = &self.ranks {
            for (table, keys) in self.table_names().iter().zip(&mut all) {
                *keys = ranks.deliver("begin_pass", table, Ok(keys.records()), PassKeys::sum)?;
            }
        }
        let mut tables = self.write_all();
        let mut staged = Vec::new();
        for (table, PassKeys { keys, counts }) in tables.iter_mut().zip(&all) {
            staged.push(self.agree("begin_pass", on_all(table, |t| t.stage_pass(keys, counts)))?);
        }
        let mut passes = tables.iter_mut().zip(&all).zip(staged);
        passes.try_for_each(|((table, own), staged)| {
            self.agree("begin_pass", on_all(table, |table| table.begin_pass(&own.keys, staged)))
        })
    }

    /// Writes the rows of the pass back, and frees the device tier.
    ///
    /// # Errors
    /// If no pass is open, or a device or an offload file fails. The call may then be repeated.
    pub fn end_pass(&self) -> Result {
        let mut tables = self.write_all();
        let any_open = tables.iter().any(|table| table.in_pass());
        let mut open = tables.iter_mut().filter(|table| table.in_pass() || !any_open);
        open.try_for_each(|table| on(table, Table::end_pass))
    }
}
