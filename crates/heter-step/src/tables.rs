//! Named tables, each behind its own lock, and their place in a job.

use std::collections::BTreeMap;
use std::sync::Arc;

use heter_comm::internal::agree;
use heter_comm::{Group, Rank};
use heter_store::internal::{Call, Transaction, run};
use heter_store::{Pushed, Table};
use heter_table::internal::{KeyBatch, Workers};
use parking_lot::{MutexGuard, RwLock, RwLockWriteGuard};

use crate::error::{Error, Result};
use crate::names::Names;
use crate::ranks::{Network, Placement, RankLink, Ranks, Way};
use crate::verdict::Outcome;

/// The tables that take their steps together. Threads may share them.
///
/// Once they have [joined](Self::join) a job, every rank makes the same calls in the same order and
/// on the same tables, with any keys or none, and an error on one rank is an error on all. Only
/// the calls that hand out a table concern this rank alone.
#[derive(Debug)]
pub struct Tables {
    pub(crate) names: Names,
    /// A call that holds several locks takes them in this order, and after the network's.
    pub(crate) tables: Vec<Arc<RwLock<Table>>>,
    workers: Workers,
    on_gpus: bool,
    /// The rest of the job, if it has more than one rank.
    pub(crate) ranks: Option<Ranks>,
}

/// The network of a job, which one call has from its start to its end.
pub(crate) type NetworkGuard<'a> = Option<MutexGuard<'a, Network>>;

impl Tables {
    /// Tables that `workers` serve side by side, unless they lie `on_gpus`, where one thread
    /// launches the work of all.
    ///
    /// # Errors
    /// If two have one name.
    pub fn new(tables: Vec<Table>, workers: Workers, on_gpus: bool) -> Result<Self> {
        let names = Names::new(tables.iter().map(Table::name))?;
        let tables = tables.into_iter().map(|table| Arc::new(RwLock::new(table))).collect();
        Ok(Self { names, tables, workers, on_gpus, ranks: None })
    }

    /// Makes empty tables this rank's part of those of `job`.
    ///
    /// # Errors
    /// If the ranks differ in their tables, seed or placement.
    pub fn join(&mut self, job: Group, placement: Placement) -> Result {
        if job.size() > 1 {
            let mut held = Vec::from_iter(self.tables.iter().map(|table| table.write()));
            let mut tables = Vec::from_iter(held.iter_mut().map(|table| &mut **table));
            self.ranks = Some(Ranks::new(job, placement, &mut tables)?);
        }
        Ok(())
    }

    /// The job, if it has more than one rank.
    pub fn job(&self) -> Option<&Group> {
        self.ranks.as_ref().map(|ranks| &ranks.job)
    }

    /// Whether the keys, rows and gradients of a step cross between the ranks' GPUs over NCCL.
    pub fn uses_nccl(&self) -> bool {
        self.ranks.as_ref().is_some_and(|ranks| ranks.uses_nccl)
    }

    /// The names of the tables.
    pub fn names(&self) -> &Names {
        &self.names
    }

    /// The threads that share a large call.
    pub fn workers(&self) -> &Workers {
        &self.workers
    }

    /// Runs `call` on a table that others may read meanwhile.
    pub fn read<T>(
        &self,
        name: &str,
        call: impl FnOnce(&Table) -> Result<T, heter_store::Error>,
    ) -> Result<T> {
        call(&self.tables[self.names.number(name)?].read()).map_err(|e| Error::table(name, e))
    }

    /// Runs `call` on a table that it has alone.
    pub fn write<T>(
        &self,
        name: &str,
        call: impl FnOnce(&mut Table) -> Result<T, heter_store::Error>,
    ) -> Result<T> {
        call(&mut self.tables[self.names.number(name)?].write()).map_err(|e| Error::table(name, e))
    }

    /// The tables by number. Whoever holds several locks takes them in this order.
    pub fn locks(&self) -> &[Arc<RwLock<Table>>] {
        &self.tables
    }

    /// Every table, for the caller alone.
    pub fn write_all(&self) -> Vec<RwLockWriteGuard<'_, Table>> {
        self.tables.iter().map(|table| table.write()).collect()
    }

    /// This rank's value, if every rank has one.
    pub fn agree<T, E>(&self, operation: &str, own: Result<T, E>) -> Result<T, E>
    where
        E: From<heter_comm::Error> + std::fmt::Display,
    {
        match self.job() {
            Some(job) => agree(job, operation, own),
            None => own,
        }
    }

    /// Sorts a call's parts by the numbers of their tables.
    pub(crate) fn by_table<'a, T>(
        &self,
        parts: impl Iterator<Item = (&'a str, T)>,
    ) -> Result<BTreeMap<usize, Vec<T>>> {
        let mut groups = BTreeMap::<usize, Vec<T>>::new();
        for (table, part) in parts {
            groups.entry(self.names.number(table)?).or_default().push(part);
        }
        Ok(groups)
    }

    pub(crate) fn lock<T>(&self, groups: &BTreeMap<usize, T>) -> Vec<RwLockWriteGuard<'_, Table>> {
        groups.keys().map(|&number| self.tables[number].write()).collect()
    }

    /// The threads that are worth waking for `batches`.
    pub(crate) fn workers_for<'a>(&self, batches: impl Iterator<Item = KeyBatch<'a>>) -> &Workers {
        self.workers.for_bytes(batches.map(|batch| 128 * batch.keys.len()).sum())
    }

    /// Those of `workers` that may share the tables of a transaction.
    pub(crate) fn among_tables<'a>(&self, workers: &'a Workers) -> &'a Workers {
        if self.on_gpus { workers.for_bytes(0) } else { workers }
    }

    pub(crate) fn lock_network(&self) -> NetworkGuard<'_> {
        self.ranks.as_ref().map(|ranks| ranks.network.lock())
    }

    /// The way of a call's rows, of which there is none alone, and the link that decides it.
    pub(crate) fn connect<'a>(
        &'a self,
        operation: &'static str,
        network: &'a mut NetworkGuard,
    ) -> (Option<&'a mut Way>, RankLink<'a>) {
        let outcome = Outcome::new(operation, self.job().map_or(Rank(0), Group::rank), &self.names);
        let (way, channels) = network.as_deref_mut().map(Network::split).unwrap_or_default();
        (way, RankLink::new(outcome, self.ranks.as_ref(), channels))
    }

    /// Runs `calls`, whose rows are this rank's own, in turn.
    pub(crate) fn transact<C: Call>(
        &self,
        operation: &'static str,
        mut network: NetworkGuard,
        calls: Vec<C>,
    ) -> Result<Pushed> {
        let (_, mut link) = self.connect(operation, &mut network);
        let mut all = [Transaction { calls, workers: &Workers::default(), link: &mut link }];
        let decision = run(&mut all);
        let [Transaction { calls, .. }] = all;
        link.close(decision, calls.iter().map(C::table)).map(|()| decision.into())
    }
}
