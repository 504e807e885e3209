//! Pushes of host slices.

use heter_store::internal::{Batches, PushCall, Transaction, run};
use heter_store::{Pushed, Table};
use heter_table::internal::Workers;
use parking_lot::RwLockWriteGuard;

use crate::error::{Error, Result};
use crate::merge::Joined;
use crate::ranks::{Hop, RankLink, send_updates};
use crate::tables::NetworkGuard;
use crate::{Push, Tables};

impl Tables {
    /// Applies all of `pushes`, or none. Each distinct key of a table gets one update, on the sum
    /// of its gradients from all pushes and ranks.
    ///
    /// # Errors
    /// If a table is unknown, gradients do not fit their keys, a sum is not finite or above 1e15,
    /// or the new rows do not fit a table. After an [overflow](heter_store::Error::is_overflow)
    /// the other rows are updated.
    pub fn push(&self, pushes: &[Push]) -> Result<Pushed> {
        push_together(&[(self, pushes)])
    }
}

/// As [`Tables::push`], as one step of several sets of tables. All threads and ranks name the sets
/// in one order.
///
/// # Errors
/// Also if a set is named twice.
pub fn push_together(steps: &[(&Tables, &[Push])]) -> Result<Pushed> {
    if (1..steps.len()).any(|at| steps[..at].iter().any(|one| std::ptr::eq(one.0, steps[at].0))) {
        return Err(Error::option("pushes", "one step names a server twice"));
    }
    let mut networks: Vec<_> = steps.iter().map(|(tables, _)| tables.lock_network()).collect();
    let sent = steps.iter().zip(&mut networks);
    let mut sent: Vec<_> =
        sent.map(|(&(all, own), network)| Sent::new(all, own, network)).collect();
    sent.sort_by_key(|sent| !sent.hops.is_empty());
    let decision = run(&mut sent.iter_mut().map(Sent::transaction).collect::<Vec<_>>());
    let close = |sent: &mut Sent| sent.link.close(decision, sent.tables.iter().map(|one| &**one));
    sent.iter_mut().map(close).fold(Ok(()), Result::and).map(|()| decision.into())
}

/// The pushes to one set of tables, once their gradients have reached the owners.
struct Sent<'a> {
    hops: &'a [Hop],
    link: RankLink<'a>,
    workers: &'a Workers,
    tables: Vec<RwLockWriteGuard<'a, Table>>,
    /// Each table's number, and what this rank's callers push to it.
    own: Vec<(usize, Joined<'a>)>,
}

impl<'a> Sent<'a> {
    fn new(all: &'a Tables, pushes: &'a [Push], network: &'a mut NetworkGuard) -> Self {
        let (hops, mut link) = all.connect("push_sparse", network);
        let workers = all.workers_for(pushes.iter().map(|push| push.update.batch));
        let updates = all.by_table(pushes.iter().map(|push| (push.table, push.update)));
        let updates = link.outcome.note(updates).unwrap_or_default();
        let tables = all.lock(&updates);
        let own = updates.iter().zip(&tables);
        let own = own.map(|((&number, own), table)| Ok((number, Joined::new(table, own)?)));
        let own: Vec<_> = link.outcome.note(own.collect()).unwrap_or_default();
        send_updates(hops, workers, &mut link.outcome, &tables, &own);
        Self { hops, link, workers: all.among_tables(workers), tables, own }
    }

    fn transaction(&mut self) -> Transaction<'_, PushCall<'_, '_>> {
        let tables = self.tables.iter_mut().zip(&self.own).filter(|_| self.link.outcome.is_well());
        let calls = tables.map(|(table, (number, own))| {
            let arrived = self.hops.last().map(|last| last.inbox(*number).update());
            PushCall::new(table, Batches::Host(arrived.unwrap_or_else(|| own.update())))
        });
        Transaction { calls: calls.collect(), workers: self.workers, link: &mut self.link }
    }
}
