//! A push across ranks: sums go to the owners, who change no row until all have checked theirs.

use heter_store::internal::{CheckedPush, Update};
use heter_store::{Pushed, Table};
use heter_table::internal::Workers;

use super::Ranks;
use super::hop::{Cargo, Hop};
use super::settings::{conclude, fingerprint};
use crate::error::{Error, Result};
use crate::merge::{Joined, mixed_slots};
use crate::server::{on, on_all};
use crate::verdict::{Outcome, Verdict};
use crate::{HeterPs, Push};

impl Ranks {
    pub(crate) fn push(
        &self,
        server: &HeterPs,
        pushes: &[Push],
        proceed: &mut dyn FnMut() -> bool,
    ) -> Result<Pushed> {
        let hops = &mut self.hops.lock()[..];
        let outcome = &mut Outcome::new("push_sparse", self.job.rank(), &server.names);
        let workers = server.workers_for(pushes.iter().map(|push| push.update.batch));
        let pushes = server.by_table(pushes.iter().map(|push| (push.table, push.update)));
        let pushes = outcome.note(pushes).unwrap_or_default();
        let mut guards: Vec<_> = pushes.keys().map(|&at| server.tables[at].write()).collect();
        let mut tables: Vec<&mut Table> = guards.iter_mut().map(|table| &mut **table).collect();
        let numbers: Vec<usize> = pushes.keys().copied().collect();

        let own = tables.iter().zip(pushes.values()).map(|(table, own)| checked(table, own));
        let own: Vec<Joined> = outcome.note(own.collect()).unwrap_or_default();
        send(hops, workers, outcome, &numbers, &tables, &own)?;
        let checked = check(workers, outcome, &mut tables, arrived(hops, &numbers));
        confer(hops, outcome)?;
        conclude(&self.job, outcome, tables.iter().map(|table| &**table))?;
        let Some(mut checked) = checked.filter(|_| outcome.is_well()) else {
            tables.iter_mut().for_each(|table| _ = table.count_skipped());
            return Ok(Pushed::Skipped);
        };

        // Tables with a limit confer with their peers, so every rank takes them in one order.
        let in_turn = tables.iter().any(|table| table.config().options.limit.is_some());
        let may_fail = in_turn || outcome.verdict == Verdict::Reloading;
        let mut planned = Ok(());
        for (table, (update, checked)) in
            tables.iter_mut().zip(arrived(hops, &numbers).zip(&mut checked))
        {
            planned = planned.and(on_all(table, |table| table.plan_push(update, checked)));
        }
        if may_fail {
            outcome.note(std::mem::replace(&mut planned, Ok(())));
            confer(hops, outcome)?;
            outcome.result()?;
        }
        if planned.is_ok() && !proceed() {
            return Ok(Pushed::Skipped);
        }

        let workers = if in_turn { &Workers::default() } else { workers };
        let steps = tables.into_iter().zip(arrived(hops, &numbers)).zip(checked);
        let committed = planned.and_then(|()| {
            workers.try_each(steps, |((table, update), checked)| {
                on(table, |table| table.commit_push(update, checked))
            })
        });
        // The other ranks have taken the step, so the job cannot go on without this one's.
        committed.map(|()| Pushed::Applied).inspect_err(|e| _ = self.job.abort("push_sparse", e))
    }
}

fn checked<'a>(table: &Table, updates: &[Update<'a>]) -> Result<Joined<'a>> {
    let joined = Joined::new(table, updates)?;
    let checked = joined.update().check(table.width());
    checked.map(|()| joined).map_err(|cause| Error::table(table.name(), cause))
}

/// Brings the sums to their owners, merging them at each hop.
fn send(
    hops: &mut [Hop],
    workers: &Workers,
    outcome: &mut Outcome,
    numbers: &[usize],
    tables: &[&mut Table],
    own: &[Joined],
) -> Result {
    let numbered = numbers.iter().copied().zip(tables.iter().map(|table| &**table));
    let cargo: Vec<_> = numbered.clone().map(|(number, table)| Cargo::of(number, table)).collect();
    let fingerprint = fingerprint(numbered.clone());
    for at in 0..hops.len() {
        let (behind, ahead) = hops.split_at_mut(at);
        let hop = &mut ahead[0];
        let updates = numbers.iter().zip(own).map(|(&number, own)| match behind.last() {
            Some(last) => last.lanes[number].inbox.update(),
            None => own.update(),
        });
        hop.send_updates(workers, outcome, fingerprint, &cargo, updates)?;
        for (number, table) in numbered.clone() {
            if outcome.is_well() && hop.lanes[number].inbox.has_mixed_slots() {
                outcome.note::<()>(Err(mixed_slots(table.name())));
            }
        }
    }
    Ok(())
}

/// The update of each table that the last hop has brought.
fn arrived<'a>(hops: &'a [Hop], numbers: &'a [usize]) -> impl Iterator<Item = Update<'a>> + Send {
    let lanes = hops.last().map_or(&[][..], |last| &last.lanes);
    numbers.iter().map(|&number| lanes[number].inbox.update())
}

/// Checks each table's update, if they have all arrived.
fn check<'a>(
    workers: &Workers,
    outcome: &mut Outcome,
    tables: &mut [&mut Table],
    updates: impl Iterator<Item = Update<'a>> + Send,
) -> Option<Vec<CheckedPush>> {
    if !outcome.is_well() {
        return None;
    }
    let mut results: Vec<_> = tables.iter().map(|_| None).collect();
    workers.each(tables.iter_mut().zip(updates).zip(&mut results), |((table, update), result)| {
        *result = Some(table.check_push(update));
    });
    let mut passed = Vec::new();
    for (table, result) in tables.iter().zip(results.into_iter().flatten()) {
        match result {
            Err(error) if table.skips(&error) => outcome.learn(Verdict::Skip),
            result => {
                passed.extend(outcome.note(result.map_err(|e| Error::table(table.name(), e))))
            }
        }
        if table.is_offloaded() {
            outcome.learn(Verdict::Reloading);
        }
    }
    outcome.is_well().then_some(passed)
}

/// Gives every rank the least of all verdicts.
fn confer(hops: &mut [Hop], outcome: &mut Outcome) -> Result {
    hops.iter_mut().try_for_each(|hop| hop.confer(outcome))
}
