//! The order of every call that changes rows: check, plan, commit.
//!
//! All that can fail comes before the tables and processes of a call agree, and changes no row. So
//! a call takes effect everywhere or nowhere.

use heter_table::internal::Workers;
use parking_lot::Mutex;

use crate::Table;
use crate::cuda::{GpuCall, GpuCalls};
use crate::error::{Error, Result};
use crate::link::{Alone, Decision, Link, Stop};

/// One table's share of a call.
pub trait Call: Send {
    /// The table.
    fn table(&self) -> &Table;

    /// Checks the arguments, without looking at any row.
    fn validate(&mut self) -> Result;

    /// Brings the rows of the call to where they are worked on.
    fn ready(&mut self) -> Result {
        Ok(())
    }

    /// The batches that GPUs work on, with those of the other tables.
    fn on_gpus(&self) -> Option<GpuCall<'_>> {
        None
    }

    /// Does what takes no other process: finds the rows, and checks the gradients.
    fn check(&mut self) -> Result {
        Ok(())
    }

    /// Decides with the other processes which rows come and go, and makes room for the commit.
    fn plan(&mut self, link: &mut dyn Link) -> Result<(), Stop>;

    /// Changes the rows. Only a device or a disk can make it fail.
    fn commit(&mut self) -> Result;

    /// Follows once the GPUs have been given all the work of the commit.
    fn finish(&mut self) -> Result {
        Ok(())
    }

    /// Takes the place of the commit.
    fn cancel(&mut self, _: Decision) {}
}

/// Calls on tables that share a link.
pub struct Transaction<'a, C> {
    /// One for each table, in the same order in every process.
    pub calls: Vec<C>,
    /// The threads that share the tables.
    pub workers: &'a Workers,
    /// The way to the other processes, which also learns of every error.
    pub link: &'a mut dyn Link,
}

/// Commits all of `transactions` or none. A link hears only of the failures before it, so those
/// that reach other processes come last.
pub fn run<C: Call>(transactions: &mut [Transaction<C>]) -> Decision {
    run_among(&Workers::default(), transactions)
}

/// As [`run`]. `workers` share the first transactions, as far as those reach no other process.
pub fn run_among<C: Call>(workers: &Workers, transactions: &mut [Transaction<C>]) -> Decision {
    let alone = transactions.iter().take_while(|transaction| transaction.link.is_alone()).count();
    let mut checked = vec![Decision::Commit; if alone > 1 { alone } else { 0 }];
    workers.each(checked.iter_mut().zip(&mut *transactions), |(to, own)| *to = own.check());
    let mut decision = Decision::Commit;
    for (at, transaction) in transactions.iter_mut().enumerate() {
        if decision == Decision::Commit {
            decision = checked.get(at).copied().unwrap_or_else(|| transaction.check());
        }
        if decision == Decision::Commit {
            decision = transaction.plan();
        }
        decision = transaction.link.agree(decision);
    }
    let end = |transaction: &mut Transaction<C>| match decision {
        Decision::Commit => transaction.commit(),
        _ => transaction.cancel(decision),
    };
    let (local, shared) = transactions.split_at_mut(alone);
    workers.each(local.iter_mut(), end);
    shared.iter_mut().for_each(end);
    decision
}

/// Runs a call on one table that is all in this process.
pub(crate) fn run_alone(call: impl Call) -> Result<Decision> {
    let (mut link, workers) = (Alone::default(), &Workers::default());
    let decision = run(&mut [Transaction { calls: vec![call], workers, link: &mut link }]);
    link.0.map_or(Ok(decision), Err)
}

/// An error, and the position of the call that it concerns.
pub(crate) type Failure = (usize, Error);

impl<C: Call> Transaction<'_, C> {
    fn check(&mut self) -> Decision {
        let mut failures = each(&Workers::default(), &mut self.calls, C::validate);
        if failures.is_empty() {
            let tiered = self.calls.iter().filter(|call| call.table().is_tiered()).count();
            let workers = if tiered > 1 { self.workers } else { &Workers::default() };
            failures = each(workers, &mut self.calls, C::ready);
        }
        if failures.is_empty() {
            failures.extend(self.on_gpus().submit().err());
        }
        if failures.is_empty() {
            failures = each(self.workers, &mut self.calls, C::check);
        }
        let skipped = failures.extract_if(.., |(at, error)| self.calls[*at].table().skips(error));
        let own = if skipped.count() > 0 { Decision::Skip } else { Decision::Commit };
        self.report(failures).min(own)
    }

    fn plan(&mut self) -> Decision {
        let selective = self.calls.iter().filter(|call| call.table().is_selective());
        if self.link.is_alone() && selective.count() > 1 {
            let plan = |call: &mut C| match call.plan(&mut Alone::default()) {
                Err(Stop::Failed(error)) => Err(error),
                _ => Ok(()),
            };
            let failures = each(self.workers, &mut self.calls, plan);
            return self.report(failures);
        }
        // The gathers of a plan meet those of the other processes, so the tables take turns.
        for (at, call) in self.calls.iter_mut().enumerate() {
            match call.plan(self.link) {
                Ok(()) => {}
                Err(Stop::Failed(error)) => return self.report([(at, error)]),
                Err(Stop::Elsewhere) => return Decision::Abort,
            }
        }
        Decision::Commit
    }

    fn commit(&mut self) {
        let mut failures = each(self.workers, &mut self.calls, C::commit);
        let mut on_gpus = self.on_gpus();
        failures.extend(failures.is_empty().then(|| on_gpus.deliver().err()).flatten());
        failures.extend(on_gpus.release().err());
        drop(on_gpus);
        if failures.is_empty() {
            failures = each(&Workers::default(), &mut self.calls, C::finish);
        }
        self.report(failures);
    }

    fn cancel(&mut self, decision: Decision) {
        let failure = self.on_gpus().release().err();
        self.report(failure.filter(|_| decision == Decision::Skip));
        self.calls.iter_mut().for_each(|call| call.cancel(decision));
    }

    fn on_gpus(&self) -> GpuCalls<'_> {
        self.calls.iter().map(C::on_gpus).collect()
    }

    fn report(&mut self, failures: impl IntoIterator<Item = Failure>) -> Decision {
        failures.into_iter().fold(Decision::Commit, |_, (at, error)| {
            self.link.fail(self.calls[at].table().name(), error);
            Decision::Abort
        })
    }
}

/// Runs one phase on every call, and returns the failures in their order.
fn each<C: Call>(
    workers: &Workers,
    calls: &mut [C],
    phase: impl Fn(&mut C) -> Result + Sync,
) -> Vec<Failure> {
    let failures = Mutex::new(Vec::new());
    workers.each(calls.iter_mut().enumerate(), |(at, call)| {
        if let Err(error) = phase(call) {
            failures.lock().push((at, error));
        }
    });
    let mut failures = failures.into_inner();
    failures.sort_by_key(|&(at, _)| at);
    failures
}
