//! Pulls and lookups of host slices, and those of any kind that cross over NCCL.

use std::collections::BTreeMap;
use std::iter::repeat;

use heter_store::Absent;
use heter_store::internal::{Batches, Input, PullCall, Read, Transaction, lookup_on_gpus, run};
use heter_table::internal::Workers;

use crate::error::{Error, Result};
use crate::ranks::{Fetch, Hop, Inputs, Purpose, Way};
use crate::{Pull, Tables};

/// The reads of one call, by table number.
type Reads<'a> = BTreeMap<usize, Vec<Read<'a>>>;

impl Tables {
    /// Writes the rows of `pulls`, creating those that are unknown: in all tables or in none.
    ///
    /// # Errors
    /// If a table is unknown, an output does not fit its keys, or the new rows do not fit a table.
    pub fn pull(&self, pulls: &mut [Pull]) -> Result {
        self.pull_reads(self.reads(pulls))
    }

    /// A pull, of which all ranks learn if this one has no `reads` to give.
    pub(crate) fn pull_reads(&self, reads: Result<Reads>) -> Result {
        if self.uses_nccl() {
            return self.read_over_nccl(None, reads.map(inputs));
        }
        let mut network = self.lock_network();
        let (way, mut link) = self.connect("pull_sparse", &mut network);
        let hops = hops(way);
        let reads = link.outcome.note(reads).unwrap_or_default();
        let workers = self.workers_for(reads.values().flatten().map(|(batch, _)| *batch));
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
        self.lookup_reads(absent, self.reads(pulls))
    }

    /// As [`Self::pull_reads`], for a lookup.
    pub(crate) fn lookup_reads(&self, absent: Absent, reads: Result<Reads>) -> Result {
        if self.uses_nccl() {
            return self.read_over_nccl(Some(absent), reads.map(inputs));
        }
        let mut network = self.lock_network();
        let (way, mut link) = self.connect("lookup", &mut network);
        let hops = hops(way);
        // Nothing changes, so the replicas need not hear of it.
        let needed = hops.iter().take_while(|hop| !hop.reaches_replicas()).count();
        let outcome = &mut link.outcome;
        let reads = outcome.note(reads).unwrap_or_default();
        let workers = self.workers_for(reads.values().flatten().map(|(batch, _)| *batch));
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

    /// A lookup in which an unknown key reads as `absent`, or without that a pull.
    pub(crate) fn read_over_nccl(&self, absent: Option<Absent>, inputs: Result<Inputs>) -> Result {
        let mut network = self.lock_network();
        let operation = if absent.is_some() { "lookup" } else { "pull_sparse" };
        let (Some(Way::Relays(relays)), mut link) = self.connect(operation, &mut network) else {
            unreachable!("tables that use NCCL have relays");
        };
        let mut inputs = link.outcome.note(inputs).unwrap_or_default();
        let Some(absent) = absent else {
            let mut tables = self.lock(&inputs);
            relays.send(&mut link.outcome, Purpose::Pull, &tables, &inputs);
            let arrived = relays.arrived(&link.outcome);
            let calls = tables.iter_mut().zip(&arrived);
            let calls = calls.map(|(table, own)| PullCall::new(table, Batches::Device(own)));
            let (calls, workers) = (calls.collect(), &Workers::default());
            run(&mut [Transaction { calls, workers, link: &mut link }]);
            relays.reply(&mut link.outcome, &mut inputs);
            return link.outcome.conclude(self.job(), tables.iter().map(|table| &**table));
        };
        let outcome = &mut link.outcome;
        let tables: Vec<_> = inputs.keys().map(|&number| self.tables[number].read()).collect();
        relays.send(outcome, Purpose::Lookup, &tables, &inputs);
        let arrived = relays.arrived(outcome);
        let lookups = tables.iter().zip(&arrived).map(|(table, own)| (&**table, &own[..]));
        let found = lookup_on_gpus(absent, &lookups.collect::<Vec<_>>());
        outcome.note(found.map_err(|(at, cause)| Error::table(tables[at].name(), cause)));
        relays.reply(outcome, &mut inputs);
        let holders = self.ranks.as_ref().map(|ranks| &ranks.holders);
        outcome.conclude(holders, tables.iter().map(|table| &**table))
    }

    pub(crate) fn reads<'a>(&self, pulls: &'a mut [Pull]) -> Result<Reads<'a>> {
        self.by_table(pulls.iter_mut().map(|pull| (pull.table, (pull.batch, &mut *pull.out))))
    }
}

fn inputs(reads: Reads<'_>) -> Inputs<'_> {
    reads.into_iter().map(|(number, own)| (number, Input::Reads(own))).collect()
}

/// Alone there are none.
fn hops(way: Option<&mut Way>) -> &mut [Hop] {
    if let Some(Way::Hops(hops)) = way { hops } else { &mut [] }
}
