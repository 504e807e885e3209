//! Several threads whose calls merge into one step. The first serves it while the others wait.

mod lending;

use std::sync::Arc;
use std::time::Duration;

use heter_comm::internal::agree;
use heter_comm::{Group, Topology};
use heter_store::Pushed;

use self::lending::{Lent, Requests};
use crate::error::Result;
use crate::ranks::Channel;
use crate::verdict::{Outcome, Verdict};
use crate::{DevicePull, DevicePush, Pull, Push, Tables};

/// One thread's part in the calls of the same names on [`Tables`].
///
/// All callers must make the same calls in the same order, with any keys or none. Errors call the
/// one with index `i` rank `i`. One that is dropped makes the others' next call fail.
pub struct Caller<'a> {
    tables: &'a Tables,
    group: Group,
    lent: Arc<[Lent]>,
}

impl Tables {
    /// Callers whose pulls form one batch, and whose pushes merge, in order, into one step.
    pub fn callers(&self, count: usize) -> Result<Vec<Caller<'_>>> {
        let groups = heter_comm::threads(Topology::new(1, count)?);
        let lent: Arc<[_]> = groups.iter().map(|_| Lent::default()).collect();
        let caller = |group| Caller { tables: self, group, lent: lent.clone() };
        Ok(groups.into_iter().map(caller).collect())
    }
}

impl Caller<'_> {
    /// The position among the callers.
    pub fn index(&self) -> usize {
        self.group.position()
    }

    /// Bounds each wait for the others. The default is [`Group::DEFAULT_TIMEOUT`].
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { group: self.group.with_timeout(timeout), ..self }
    }

    /// See [`Tables::pull`].
    pub fn pull(&mut self, pulls: &mut [Pull]) -> Result {
        self.read("pull_sparse", pulls, Tables::pull)
    }

    /// See [`Tables::lookup`].
    pub fn lookup(&mut self, pulls: &mut [Pull]) -> Result {
        self.read("lookup", pulls, Tables::lookup)
    }

    /// See [`Tables::push`].
    pub fn push(&mut self, pushes: &[Push]) -> Result<Pushed> {
        let checked = pushes.iter().try_for_each(|Push { table, update }| {
            self.tables.read(table, |table| update.check(table.width()))
        });
        let own = checked.map(|()| Requests { pushes: pushes.to_vec(), ..Requests::default() });
        self.call("push_sparse", own, |all| self.tables.push(&all.pushes))
    }

    /// See [`Tables::pull_on_devices`].
    pub fn pull_on_devices(&mut self, pulls: &[DevicePull]) -> Result {
        self.read_on_devices("pull on devices", pulls, Tables::pull_on_devices)
    }

    /// See [`Tables::lookup_on_devices`].
    pub fn lookup_on_devices(&mut self, pulls: &[DevicePull]) -> Result {
        self.read_on_devices("lookup on devices", pulls, Tables::lookup_on_devices)
    }

    /// See [`Tables::push_on_devices`].
    pub fn push_on_devices(&mut self, pushes: &[DevicePush]) -> Result<Pushed> {
        let own = Requests { device_pushes: pushes.to_vec(), ..Requests::default() };
        self.call("push on devices", Ok(own), |all| self.tables.push_on_devices(&all.device_pushes))
    }

    fn read(
        &self,
        operation: &'static str,
        pulls: &mut [Pull],
        read: fn(&Tables, &mut [Pull]) -> Result,
    ) -> Result {
        let pulls = pulls.iter_mut().map(|&mut Pull { table, batch, ref mut out }| {
            self.tables.read(table, |table| Ok(batch.check("out", out.len(), table.width())?))?;
            Ok(Pull { table, batch, out })
        });
        let own =
            pulls.collect::<Result<_>>().map(|pulls| Requests { pulls, ..Requests::default() });
        let serve = |mut all: Requests| read(self.tables, &mut all.pulls).map(|()| Pushed::Applied);
        self.call(operation, own, serve).map(drop)
    }

    fn read_on_devices(
        &self,
        operation: &'static str,
        pulls: &[DevicePull],
        read: fn(&Tables, &[DevicePull]) -> Result,
    ) -> Result {
        let own = Requests { device_pulls: pulls.to_vec(), ..Requests::default() };
        let serve = |all: Requests| read(self.tables, &all.device_pulls).map(|()| Pushed::Applied);
        self.call(operation, Ok(own), serve).map(drop)
    }

    /// Once every caller has lent its `own` requests, has the first `serve` them all.
    fn call(
        &self,
        operation: &'static str,
        own: Result<Requests>,
        serve: impl FnOnce(Requests) -> Result<Pushed>,
    ) -> Result<Pushed> {
        let own = match own {
            Ok(own) => own,
            Err(error) => return agree(&self.group, operation, Err(error)),
        };
        self.lent[self.index()].lend(own, || {
            agree(&self.group, operation, Result::<()>::Ok(()))?;
            let mut outcome = Outcome::new(operation, self.group.rank(), &self.tables.names);
            if self.index() == 0 {
                let gone =
                    || Err(self.group.abort(operation, "a caller has stopped waiting").into());
                let served = Lent::borrow_all(&self.lent, serve).unwrap_or_else(gone);
                if outcome.note(served) == Some(Pushed::Skipped) {
                    outcome.learn(Verdict::Skip);
                }
            }
            let mut channel = Channel::new(self.group.clone());
            channel.open(&outcome, 0);
            channel.round(&mut outcome, 0, |_, _| Some(()));
            outcome.result().map(|()| outcome.decision().into())
        })
    }
}

impl std::fmt::Debug for Caller<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} of {}", self.index(), self.group.size())
    }
}
