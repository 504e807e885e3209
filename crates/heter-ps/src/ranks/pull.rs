//! A pull or lookup across ranks: keys go out hop by hop, and rows come back the same way.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::iter::repeat;

use heter_comm::Group;
use heter_store::Table;
use heter_store::internal::Clock;
use heter_table::internal::{Batch, Workers, check_size};

use super::Ranks;
use super::hop::{Cargo, Hop, Request};
use super::settings::{conclude, fingerprint};
use crate::error::{Error, Result, TableError};
use crate::server::on_all;
use crate::verdict::Outcome;
use crate::{HeterPs, Pull};

/// The pulls of one call, by table number.
type Pulls<'a> = BTreeMap<usize, Vec<Request<'a>>>;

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
        let workers = if in_turn { &Workers::default() } else { trip.workers };
        let pulled = trip.come_back(|requests| {
            workers.try_each(tables.iter_mut().zip(requests), |(table, mut requests)| {
                on_all(table, |table| table.pull_together(&mut requests))
            })
        });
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
        let workers = trip.workers;
        trip.come_back(|requests| {
            let tasks = tables.iter().zip(requests).flat_map(|(table, all)| repeat(table).zip(all));
            workers.try_each(tasks, |(table, (batch, out))| {
                let found = table.lookup(batch.keys, None, out);
                found.map_err(|cause| Error::table(table.name(), cause))
            })
        })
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
            hop.send_keys(&mut self.outcome, fingerprint, &self.cargo)?;
        }
        conclude(self.group, &mut self.outcome, tables)
    }

    /// Has the owner `answer` each table's requests, and brings the rows to the callers.
    fn come_back(mut self, answer: impl FnOnce(Vec<Vec<Request>>) -> Result) -> Result {
        let (workers, cargo, outcome) = (self.workers, &self.cargo, &mut self.outcome);
        let mut hops = self.hops.iter_mut().rev();
        let mut ahead = hops.next().expect("the first hop is never left out");
        ahead.open(outcome, 0);
        if outcome.note(answer(ahead.requests(cargo))).is_none() {
            ahead.open(outcome, 0);
        }
        ahead.reply(outcome, cargo)?;
        for hop in hops {
            hop.open(outcome, 0);
            if outcome.is_well() {
                ahead.expand(workers, cargo, hop.requests(cargo));
            }
            hop.reply(outcome, cargo)?;
            ahead = hop;
        }
        outcome.result()?;
        ahead.expand(workers, cargo, self.pulls.into_values());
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
