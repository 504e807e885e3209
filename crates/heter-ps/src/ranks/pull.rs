//! A pull or lookup across ranks: keys go out hop by hop, and rows come back the same way.

use std::borrow::Cow;
use std::collections::BTreeMap;

use heter_comm::Group;
use heter_store::Table;
use heter_store::internal::Clock;
use heter_table::internal::{Batch, Workers, check_size};

use super::Ranks;
use super::hop::{Cargo, Hop, Inbox};
use super::settings::{conclude, fingerprint};
use crate::error::{Error, Result, TableError};
use crate::server::on;
use crate::verdict::Outcome;
use crate::{HeterPs, Pull};

/// The pulls of one call, by table number.
type Pulls<'a> = BTreeMap<usize, Vec<(Batch<'a>, &'a mut [f32])>>;

/// One call on its way.
struct Trip<'a, 'p> {
    /// The ranks that take part.
    group: &'a Group,
    hops: &'a mut [Hop],
    workers: &'a Workers,
    outcome: Outcome<'a>,
    pulls: Pulls<'p>,
    cargo: Vec<Cargo>,
}

impl Ranks {
    pub(crate) fn pull(&self, server: &HeterPs, pulls: &mut [Pull]) -> Result {
        let mut hops = self.hops.lock();
        let mut trip = Trip::new("pull_sparse", server, &self.job, &mut hops, pulls);
        let mut guards: Vec<_> = trip.pulls.keys().map(|&at| server.tables[at].write()).collect();
        let mut tables: Vec<&mut Table> = guards.iter_mut().map(|table| &mut **table).collect();
        trip.go(tables.iter().map(|table| &**table))?;
        let ticks: Vec<u64> = tables.iter().map(|table| table.clock().tick).collect();
        // Tables with a limit confer with their peers, so every rank takes them in one order.
        let in_turn = tables.iter().any(|table| table.config().options.limit.is_some());
        trip.answer(in_turn, tables.iter_mut(), |table, Inbox { keys, values, .. }| {
            on(table, |table| table.pull(keys, None, values))
        });
        let pulled = trip.come_back();
        if pulled.is_err() {
            // Some owners may have answered, and the parts of a table keep one time.
            for (table, tick) in tables.into_iter().zip(ticks) {
                table.set_clock(Clock { tick: tick.saturating_add(1), ..table.clock() });
            }
        }
        pulled
    }

    pub(crate) fn lookup(&self, server: &HeterPs, pulls: &mut [Pull]) -> Result {
        let mut hops = self.hops.lock();
        // A lookup changes nothing, so the replicas need not hear of it.
        let needed = hops.iter().take_while(|hop| !hop.copies()).count();
        let mut trip = Trip::new("lookup", server, &self.holders, &mut hops[..needed], pulls);
        let guards: Vec<_> = trip.pulls.keys().map(|&at| server.tables[at].read()).collect();
        let tables: Vec<&Table> = guards.iter().map(|table| &**table).collect();
        trip.go(tables.iter().copied())?;
        trip.answer(false, tables.iter(), |table, Inbox { keys, values, .. }| {
            table.lookup(keys, None, values).map_err(|cause| Error::table(table.name(), cause))
        });
        trip.come_back()
    }
}

impl<'a, 'p> Trip<'a, 'p> {
    fn new(
        operation: &'static str,
        server: &'a HeterPs,
        group: &'a Group,
        hops: &'a mut [Hop],
        pulls: &'p mut [Pull],
    ) -> Self {
        let mut outcome = Outcome::new(operation, group.rank(), &server.names);
        let workers = server.workers_for(pulls.iter().map(|pull| pull.batch));
        let pulls = pulls.iter_mut().map(|pull| (pull.table, (pull.batch, &mut *pull.out)));
        let pulls = outcome.note(server.by_table(pulls)).unwrap_or_default();
        Self { group, hops, workers, outcome, pulls, cargo: Vec::new() }
    }

    /// Brings the keys to their owners, or fails on all ranks with nothing changed.
    fn go<'t>(&mut self, tables: impl Iterator<Item = &'t Table> + Clone) -> Result {
        let numbered = self.pulls.keys().copied().zip(tables.clone());
        self.cargo = numbered.clone().map(|(number, table)| Cargo::of(number, table)).collect();
        let fingerprint = fingerprint(numbered);
        let keys = tables.clone().zip(self.pulls.values()).map(|(table, pulls)| {
            checked_keys(pulls, table.width()).map_err(|cause| Error::table(table.name(), cause))
        });
        let keys: Vec<_> = self.outcome.note(keys.collect()).unwrap_or_default();
        for at in 0..self.hops.len() {
            let (behind, ahead) = self.hops.split_at_mut(at);
            let hop = &mut ahead[0];
            hop.open(&self.outcome, fingerprint);
            for (&cargo, own) in self.cargo.iter().zip(&keys).filter(|_| self.outcome.is_well()) {
                let keys =
                    behind.last().map_or(&**own, |last| &last.lanes[cargo.number].inbox.keys);
                hop.put_keys(self.workers, cargo, keys);
            }
            hop.send(&mut self.outcome, fingerprint, &self.cargo, false)?;
        }
        conclude(self.group, &mut self.outcome, tables)
    }

    /// Has each of `tables` `fill` the values of the keys that have arrived.
    fn answer<T: Send>(
        &mut self,
        in_turn: bool,
        tables: impl Iterator<Item = T> + Send,
        fill: impl Fn(T, &mut Inbox) -> Result + Sync,
    ) {
        let lanes = self.hops.last_mut().into_iter().flat_map(|hop| hop.lanes.iter_mut().zip(0..));
        let lanes = lanes.filter(|(_, number)| self.pulls.contains_key(number));
        let workers = if in_turn { &Workers::default() } else { self.workers };
        let tasks = tables.zip(&self.cargo).zip(lanes);
        self.outcome.note(workers.try_each(tasks, |((table, cargo), (lane, _))| {
            lane.inbox.values.resize(lane.inbox.keys.len() * cargo.width, 0.0);
            fill(table, &mut lane.inbox)
        }));
    }

    fn come_back(mut self) -> Result {
        let workers = self.workers;
        for at in (0..self.hops.len()).rev() {
            let (behind, ahead) = self.hops.split_at_mut(at + 1);
            let hop = &mut behind[at];
            hop.open(&self.outcome, 0);
            for &cargo in self.cargo.iter().filter(|_| self.outcome.is_well()) {
                let mut route = ahead.first_mut().map(|next| &mut next.lanes[cargo.number].route);
                hop.put_rows(cargo, |inbox, asked, rows| match &mut route {
                    Some(route) => {
                        let batch = Batch::plain(&inbox.keys[asked.clone()]);
                        route.expand_from(workers, asked.start, batch, cargo.width, rows);
                    }
                    None => {
                        rows.copy_from_slice(
                            &inbox.values[asked.start * cargo.width..][..rows.len()],
                        );
                    }
                });
            }
            hop.reply(&mut self.outcome, &self.cargo)?;
        }
        self.outcome.result()?;
        for (cargo, pulls) in self.cargo.iter().zip(self.pulls.into_values()) {
            let (route, mut start) = (&mut self.hops[0].lanes[cargo.number].route, 0);
            for (batch, out) in pulls {
                route.expand_from(workers, start, batch, cargo.width, out);
                start += batch.keys.len();
            }
        }
        Ok(())
    }
}

/// The keys of one table's pulls, as one batch.
fn checked_keys<'a>(
    pulls: &[(Batch<'a>, &mut [f32])],
    width: usize,
) -> Result<Cow<'a, [u64]>, TableError> {
    pulls.iter().try_for_each(|(batch, out)| batch.check("out", out.len(), width))?;
    check_size(pulls.iter().map(|(batch, _)| batch.keys.len()).sum())?;
    Ok(match pulls {
        [(batch, _)] => batch.keys.into(),
        _ => pulls.iter().flat_map(|(batch, _)| batch.keys).copied().collect(),
    })
}
