//! Pulls and lookups of host slices.

use std::collections::BTreeMap;
use std::iter::repeat;

use heter_store::Absent;
use heter_store::internal::{Batches, PullCall, Read, Transaction, run};

use crate::error::{Error, Result};
use crate::ranks::Fetch;
use crate::{Pull, Tables};

impl Tables {
    /// Writes the rows of `pulls`, creating those that are unknown: in all tables or in none.
    ///
    /// # Errors
    /// If a table is unknown, an output does not fit its keys, or the new rows do not fit a table.
    pub fn pull(&self, pulls: &mut [Pull]) -> Result {
        let mut network = self.lock_network();
        let (hops, mut link) = self.connect("pull_sparse", &mut network);
        let workers = self.workers_for(pulls.iter().map(|pull| pull.batch));
        let reads = link.outcome.note(self.reads(pulls)).unwrap_or_default();
        let mut tables = self.lock(&reads);
        let mut fetch = Fetch::send(hops, workers, &mut link.outcome, &tables, reads);
        let calls = tables.iter_mut().zip(fetch.requests(&mut link.outcome));
        let calls = calls.map(|(table, own)| PullCall::new(table, Batches::Host(own))).collect();
        run(&mut [Transaction { calls, workers: self.among_tables(workers), link: &mut link }]);
        fetch.reply(&mut link.outcome);
        link.outcome.conclude(self.job(), tables.iter().map(|table| &**table))
    }

    /// As [`Self::pull`], but changes nothing: an unknown key reads as zeros.
    ///
    /// # Errors
    /// If a table is unknown, or an output does not fit its keys.
    pub fn lookup(&self, pulls: &mut [Pull]) -> Result {
        self.lookup_or(Absent::Zeros, pulls)
    }

    /// As [`Self::lookup`], with a choice of what an unknown key reads as. All ranks make the same.
    ///
    /// # Errors
    /// As that.
    pub fn lookup_or(&self, absent: Absent, pulls: &mut [Pull]) -> Result {
        let mut network = self.lock_network();
        let (hops, mut link) = self.connect("lookup", &mut network);
        // Nothing changes, so the replicas need not hear of it.
        let needed = hops.iter().take_while(|hop| !hop.reaches_replicas()).count();
        let workers = self.workers_for(pulls.iter().map(|pull| pull.batch));
        let outcome = &mut link.outcome;
        let reads = outcome.note(self.reads(pulls)).unwrap_or_default();
        let tables: Vec<_> = reads.keys().map(|&number| self.tables[number].read()).collect();
        let mut fetch = Fetch::send(&mut hops[..needed], workers, outcome, &tables, reads);
        let tasks = tables.iter().map(|table| &**table).zip(fetch.requests(outcome));
        let tasks: Vec<_> = tasks.flat_map(|(table, own)| repeat(table).zip(own)).collect();
        outcome.note(workers.try_each(tasks.into_iter(), |(table, (batch, out))| {
            let found = table.lookup_or(absent, batch.keys, batch.bags, out);
            found.map_err(|e| Error::table(table.name(), e))
        }));
        fetch.reply(outcome);
        let holders = self.ranks.as_ref().map(|ranks| &ranks.holders);
        outcome.conclude(holders, tables.iter().map(|table| &**table))
    }

    fn reads<'a>(&self, pulls: &'a mut [Pull]) -> Result<BTreeMap<usize, Vec<Read<'a>>>> {
        self.by_table(pulls.iter_mut().map(|pull| (pull.table, (pull.batch, &mut *pull.out))))
    }
}
