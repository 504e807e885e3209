//! Pulls, lookups and pushes, on one table or many.

use std::collections::BTreeMap;

use heter_store::internal::{CheckedPush, Update};
use heter_store::{Pushed, Table};
use heter_table::internal::{Batch, Workers};

use crate::error::{Error, Result};
use crate::merge::Joined;
use crate::server::on;
use crate::{HeterPs, Pull, Push, gpu};

impl HeterPs {
    /// Writes the row of each key to `out`, creating those that are unknown.
    ///
    /// # Errors
    /// If the table is unknown, `out` does not fit the keys, or the new rows do not fit the table.
    pub fn pull_sparse(&self, table: &str, keys: &[u64], out: &mut [f32]) -> Result {
        self.pull_many(&mut [Pull::new(table, keys, out)])
    }

    /// As [`Self::pull_sparse`], but changes nothing: an unknown key reads as zeros.
    ///
    /// # Errors
    /// If the table is unknown, or `out` does not fit the keys.
    pub fn lookup(&self, table: &str, keys: &[u64], out: &mut [f32]) -> Result {
        self.lookup_many(&mut [Pull::new(table, keys, out)])
    }

    /// Updates each distinct key once, on the sum of its gradients, creating unknown keys first.
    ///
    /// # Errors
    /// If the table is unknown, `grads` does not fit the keys, a sum is not finite or above 1e15,
    /// or the new rows do not fit the table. Nothing has then changed.
    pub fn push_sparse(&self, table: &str, keys: &[u64], grads: &[f32]) -> Result<Pushed> {
        self.push_many(&[Push::new(table, keys, grads)])
    }

    /// Several pulls, plain or pooled, side by side.
    ///
    /// # Errors
    /// As [`Self::pull_sparse`]. If one table is full, others may have created their rows.
    pub fn pull_many(&self, pulls: &mut [Pull]) -> Result {
        if let Some(ranks) = &self.ranks {
            return ranks.pull(self, pulls);
        }
        if let [Pull { table, batch, out }] = pulls {
            return self.write(table, |table| table.pull(batch.keys, batch.bags, out));
        }
        let workers = self.workers_for(pulls.iter().map(|pull| pull.batch));
        let pulls = pulls.iter_mut().map(|pull| (pull.table, (pull.batch, &mut *pull.out)));
        let mut groups = self.by_table(pulls)?;
        let mut tables: Vec<_> = groups.keys().map(|&number| self.tables[number].write()).collect();
        for (table, pulls) in tables.iter().zip(groups.values()) {
            let check =
                |(batch, out): &(Batch, &mut [f32])| batch.check("out", out.len(), table.width());
            pulls.iter().try_for_each(check).map_err(|cause| Error::table(table.name(), cause))?;
        }
        let tables: Vec<&mut Table> = tables.iter_mut().map(|table| &mut **table).collect();
        let steps = tables.into_iter().zip(groups.values_mut());
        if !self.resource.is_cpu() {
            return gpu::pull_from_host(steps);
        }
        workers.try_each(steps, |(table, pulls)| on(table, |table| table.pull_together(pulls)))
    }

    /// Several lookups, plain or pooled, side by side, all between the same two steps.
    ///
    /// # Errors
    /// As [`Self::lookup`].
    pub fn lookup_many(&self, pulls: &mut [Pull]) -> Result {
        if let Some(ranks) = &self.ranks {
            return ranks.lookup(self, pulls);
        }
        if let [Pull { table, batch, out }] = pulls {
            return self.read(table, |table| table.lookup(batch.keys, batch.bags, out));
        }
        let workers = self.workers_for(pulls.iter().map(|pull| pull.batch));
        let groups = self.by_table(pulls.iter_mut().map(|pull| (pull.table, pull)))?;
        let tables: Vec<_> = groups.keys().map(|&number| self.tables[number].read()).collect();
        let mut tasks = Vec::new();
        for (table, pulls) in tables.iter().zip(groups.into_values()) {
            tasks.extend(pulls.into_iter().map(|pull| (&**table, pull)));
        }
        workers.try_each(tasks.into_iter(), |(table, pull)| {
            let found = table.lookup(pull.batch.keys, pull.batch.bags, pull.out);
            found.map_err(|cause| Error::table(pull.table, cause))
        })
    }

    /// Several pushes as one step: all are applied, or none. If a table is named more than once,
    /// each of its keys still gets one update, on the sum of all its gradients.
    ///
    /// # Errors
    /// As [`Self::push_sparse`].
    pub fn push_many(&self, pushes: &[Push]) -> Result<Pushed> {
        if let ([Push { table, update }], None) = (pushes, &self.ranks) {
            return self.write(table, |table| table.push_update(*update));
        }
        self.push_many_if(pushes, &mut || true)
    }

    /// As [`Self::push_many`], but asks `proceed` once every check has passed, and is skipped if
    /// it says no. Nested calls make one step of several servers' pushes. All ranks must
    /// answer alike.
    #[doc(hidden)]
    pub fn push_many_if(
        &self,
        pushes: &[Push],
        proceed: &mut dyn FnMut() -> bool,
    ) -> Result<Pushed> {
        if let Some(ranks) = &self.ranks {
            return ranks.push(self, pushes, proceed);
        }
        let workers = self.workers_for(pushes.iter().map(|push| push.update.batch));
        let groups = self.by_table(pushes.iter().map(|push| (push.table, push.update)))?;
        let mut tables: Vec<_> = groups.keys().map(|&number| self.tables[number].write()).collect();
        let joined = tables.iter().zip(groups.values()).map(|(table, own)| Joined::new(table, own));
        let joined: Vec<Joined> = joined.collect::<Result<_>>()?;
        let updates = joined.iter().map(Joined::update);
        let steps = tables.iter_mut().map(|table| &mut **table).zip(updates);
        if !self.resource.is_cpu() {
            return gpu::push_from_host(steps, proceed);
        }
        push_together(workers, steps.collect(), proceed)
    }

    /// Sorts a call's parts by the numbers of their tables, which is the order of locking.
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

    pub(crate) fn workers_for<'a>(&self, batches: impl Iterator<Item = Batch<'a>>) -> &Workers {
        self.workers.for_bytes(batches.map(|batch| 128 * batch.keys.len()).sum())
    }
}

/// Checks every table's update, and only then applies any.
fn push_together(
    workers: &Workers,
    mut steps: Vec<(&mut Table, Update)>,
    proceed: &mut dyn FnMut() -> bool,
) -> Result<Pushed> {
    let mut checked: Vec<Option<CheckedPush>> = steps.iter().map(|_| None).collect();
    workers.try_each(steps.iter_mut().zip(&mut checked), |((table, update), checked)| {
        on(table, |table| match table.check_push(*update) {
            Err(error) if table.skips(&error) => Ok(()),
            other => other.map(|passed| *checked = Some(passed)),
        })
    })?;
    let Some(mut checked) = checked.into_iter().collect::<Option<Vec<_>>>() else {
        steps.iter_mut().for_each(|(table, _)| _ = table.count_skipped());
        return Ok(Pushed::Skipped);
    };
    for ((table, update), checked) in steps.iter_mut().zip(&mut checked) {
        on(table, |table| table.plan_push(*update, checked))?;
    }
    if !proceed() {
        return Ok(Pushed::Skipped);
    }
    workers.try_each(steps.into_iter().zip(checked), |((table, update), checked)| {
        on(table, |table| table.commit_push(update, checked))
    })?;
    Ok(Pushed::Applied)
}
