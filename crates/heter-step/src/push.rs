//! Pushes, of host slices or device buffers, to one set of tables or several.

use heter_store::internal::{Batches, DeviceBatch, Input, PushCall, Transaction, run_among};
use heter_store::{Pushed, Table};
use heter_table::internal::Workers;
use parking_lot::RwLockWriteGuard;

use crate::devices::HostCopy;
use crate::error::{Error, Result};
use crate::merge::Joined;
use crate::ranks::{Hop, Inputs, Purpose, RankLink, Way, send_updates};
use crate::tables::NetworkGuard;
use crate::{DevicePush, Push, Tables};

/// What one step pushes to one set of tables.
#[derive(Clone, Copy, Debug)]
pub enum Pushes<'a> {
    /// Host slices.
    Host(&'a [Push<'a>]),
    /// Device buffers.
    Device(&'a [DevicePush<'a>]),
}

impl Tables {
    /// Applies all of `pushes`, or none. Each distinct key of a table gets one update, on the sum
    /// of its gradients from all pushes and ranks.
    ///
    /// # Errors
    /// If a table is unknown, gradients do not fit their keys, a sum is not finite or above 1e15,
    /// or the new rows do not fit a table. After an [overflow](heter_store::Error::is_overflow)
    /// the other rows are updated.
    pub fn push(&self, pushes: &[Push]) -> Result<Pushed> {
        push_together_anywhere(&[(self, Pushes::Host(pushes))])
    }
}

/// As [`Tables::push`], as one step of several sets of tables. All threads and ranks name the sets
/// in one order.
///
/// # Errors
/// Also if a set is named twice.
pub fn push_together(steps: &[(&Tables, &[Push])]) -> Result<Pushed> {
    let steps = steps.iter().map(|&(tables, own)| (tables, Pushes::Host(own)));
    push_together_anywhere(&steps.collect::<Vec<_>>())
}

/// As [`push_together`], where some sets may get device buffers.
///
/// # Errors
/// As that.
pub fn push_together_anywhere(steps: &[(&Tables, Pushes)]) -> Result<Pushed> {
    if (1..steps.len()).any(|at| steps[..at].iter().any(|one| std::ptr::eq(one.0, steps[at].0))) {
        return Err(Error::option("pushes", "one step names a server twice"));
    }
    let mut networks: Vec<_> = steps.iter().map(|(tables, _)| tables.lock_network()).collect();
    let mut copies: Vec<_> = steps.iter().map(|_| Vec::new()).collect();
    let sent = steps.iter().zip(&mut networks).zip(&mut copies);
    let mut sent: Vec<_> =
        sent.map(|((&(all, own), network), copies)| Sent::new(all, own, network, copies)).collect();
    sent.sort_by_key(|sent| sent.is_shared);
    let workers = among_sets(steps);
    let decision =
        run_among(&workers, &mut sent.iter_mut().map(Sent::transaction).collect::<Vec<_>>());
    let close = |sent: &mut Sent| sent.link.close(decision, sent.tables.iter().map(|one| &**one));
    sent.iter_mut().map(close).fold(Ok(()), Result::and).map(|()| decision.into())
}

/// The threads that share the sets of a step: those of the set that has the fewest.
fn among_sets(steps: &[(&Tables, Pushes)]) -> Workers {
    let keys = steps.iter().map(|(_, pushes)| match pushes {
        Pushes::Host(own) => own.iter().map(|push| push.update.batch.keys.len()).sum(),
        Pushes::Device(_) => 0,
    });
    // The rows of many small batches are seldom in a cache, so a key costs more than in a large one.
    let bytes = 256 * keys.sum::<usize>();
    let each =
        steps.iter().map(|(tables, _)| tables.among_tables(tables.workers().for_bytes(bytes)));
    each.min_by_key(|workers| workers.threads()).cloned().unwrap_or_default()
}

/// The pushes to one set of tables, once their gradients have reached the owners.
struct Sent<'a> {
    link: RankLink<'a>,
    workers: &'a Workers,
    tables: Vec<RwLockWriteGuard<'a, Table>>,
    arrived: Arrived<'a>,
    /// Whether the tables have other ranks.
    is_shared: bool,
    /// Whether the caller has given host slices, and so hears of an overflow at once.
    waits: bool,
}

/// What each table gets.
enum Arrived<'a> {
    /// What the last hop has brought. Without hops it is what this rank's callers push, which goes
    /// with the table's number.
    Host(&'a [Hop], Vec<(usize, Joined<'a>)>),
    Device(Vec<Vec<DeviceBatch<'a>>>),
}

impl<'a> Sent<'a> {
    /// Between ranks without NCCL, device buffers travel as `copies`.
    fn new(
        all: &'a Tables,
        pushes: Pushes<'a>,
        network: &'a mut NetworkGuard,
        copies: &'a mut Vec<HostCopy>,
    ) -> Self {
        let (way, mut link) = all.connect("push_sparse", network);
        let (is_shared, waits) = (way.is_some(), matches!(pushes, Pushes::Host(_)));
        let outcome = &mut link.outcome;
        let (on_host, on_device): (Vec<_>, &[_]) = match (pushes, &way) {
            (Pushes::Host(own), _) => (own.iter().map(|p| (p.table, p.update)).collect(), &[]),
            (Pushes::Device(own), Some(Way::Hops(_))) => {
                let batches = own.iter().map(|push| (push.table, push.batch));
                *copies = outcome.note(HostCopy::of_all(batches, true)).unwrap_or_default();
                let copies = own.iter().zip(copies.iter());
                (copies.map(|(push, copy)| (push.table, copy.update())).collect(), &[])
            }
            (Pushes::Device(own), _) => (Vec::new(), own),
        };
        let workers = all.workers_for(on_host.iter().map(|(_, update)| update.batch));
        let updates = outcome.note(all.by_table(on_host.into_iter())).unwrap_or_default();
        let batches = all.by_table(on_device.iter().map(|push| (push.table, push.batch)));
        let batches = outcome.note(batches).unwrap_or_default();
        let tables = if batches.is_empty() { all.lock(&updates) } else { all.lock(&batches) };
        let own = updates.iter().zip(&tables);
        let own = own.map(|((&number, own), table)| Ok((number, Joined::new(table, own)?)));
        let own: Vec<_> = outcome.note(own.collect()).unwrap_or_default();
        let arrived = match way {
            None if batches.is_empty() => Arrived::Host(&[], own),
            None => Arrived::Device(batches.into_values().collect()),
            Some(Way::Hops(hops)) => {
                send_updates(hops, workers, outcome, &tables, &own);
                Arrived::Host(hops, own)
            }
            Some(Way::Relays(relays)) => {
                let on_host =
                    own.iter().map(|(number, own)| (*number, Input::Update(own.update())));
                let on_device =
                    batches.into_iter().map(|(number, own)| (number, Input::Device(own)));
                let inputs: Inputs = on_host.chain(on_device).collect();
                relays.send(outcome, Purpose::Push, &tables, &inputs);
                relays.release(outcome, &inputs);
                Arrived::Device(relays.arrived(outcome).into_iter().map(Vec::from).collect())
            }
        };
        Self { link, workers: all.among_tables(workers), tables, arrived, is_shared, waits }
    }

    fn transaction(&mut self) -> Transaction<'_, PushCall<'_, '_>> {
        let tables = self.tables.iter_mut().filter(|_| self.link.outcome.is_well());
        let calls = match &self.arrived {
            Arrived::Host(hops, own) => {
                Vec::from_iter(tables.zip(own).map(|(table, (number, own))| {
                    let arrived = hops.last().map(|last| last.inbox(*number).update());
                    PushCall::new(table, Batches::Host(arrived.unwrap_or_else(|| own.update())))
                }))
            }
            Arrived::Device(batches) => Vec::from_iter(tables.zip(batches).map(|(table, own)| {
                PushCall::new(table, Batches::Device(own)).waiting(self.waits)
            })),
        };
        Transaction { calls, workers: self.workers, link: &mut self.link }
    }
}
