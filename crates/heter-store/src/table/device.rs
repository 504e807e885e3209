//! Calls that span tables on GPUs. They run phase by phase, so the tables share each launch and wait.
//!
//! Rows and gradients in device buffers stay there. Keys come to the host only if some have no row
//! and a policy must decide about them.

use std::borrow::{Borrow, Cow};
use std::time::Instant;

use heter_device::Stream;
use heter_table::internal::{Batch, check_size};
use parking_lot::MutexGuard;

use super::Table;
use super::step::{CheckedPush, Pulling, Pushed};
use crate::Counters;
use crate::cuda::{DeviceBatch, GpuStore, Input, Kind, Phase, Team};
use crate::error::{Error, Result};
use crate::store::{Clock, Store, Unknown, Update};

/// An error, and the position in the call of the table that it concerns.
pub type Failure = (usize, Error);

/// A table, and its batches in one call.
pub type Step<'a, T> = (T, Vec<Input<'a>>);

/// Pulls the batches of each table as one. [`Table::download_pulled`] then has those of the host.
pub fn pull_on_gpus(steps: &mut [Step<&mut Table>]) -> Result<(), Failure> {
    let pulled = pull(steps);
    finish(steps).and(pulled)
}

fn pull(steps: &mut [Step<&mut Table>]) -> Result<(), Failure> {
    let started = Instant::now();
    plan(&mut teams(steps, "pull")?, steps, Kind::Pull)?;
    // A table that refuses drops out. Others may have created rows by then, so they go on.
    let pulls: Vec<_> =
        steps.iter_mut().map(|(table, inputs)| table.admit_pulled(inputs)).collect();
    let mut teams = teams(steps, "pull")?;
    teams.iter_mut().zip(&pulls).for_each(|(team, pull)| _ = team.take_if(|_| pull.is_err()));
    run(&mut teams, &Team::DELIVER)?;
    drop(teams);
    for ((table, inputs), pull) in steps.iter_mut().zip(&pulls) {
        let (Ok(pull), (keys, bytes)) = (pull, table.sizes(inputs)) else { continue };
        table.counters.pulled_bytes += bytes;
        table.end_pull(*pull, keys, started);
    }
    each(pulls.into_iter(), |pull| pull.map(drop))
}

/// Looks the batches of each table up, which lie in device buffers.
pub fn lookup_on_gpus(steps: &[Step<&Table>]) -> Result<(), Failure> {
    let found = lookup(steps);
    let answered = finish(steps).and(found)?;
    // Rows outside a pass lie at home, maybe in host memory, and take the way of host slices.
    each(steps.iter().zip(answered), |((table, inputs), answered)| {
        let mut left = inputs.iter().filter(|_| !answered);
        left.try_for_each(|input| table.lookup_through_host(input))
    })
}

/// Answers for the tables that have all their rows in one place on GPUs, and says which those are.
fn lookup(steps: &[Step<&Table>]) -> Result<Vec<bool>, Failure> {
    let mut teams = Vec::new();
    each(steps.iter(), |(table, _)| {
        let at_home = table.placement.passes_only && !table.in_pass();
        teams.push((!at_home).then(|| table.team("lookup")).transpose()?);
        Ok(())
    })?;
    plan(&mut teams, steps, Kind::Lookup)?;
    each(teams.iter_mut().zip(steps), |(team, (table, _))| {
        if let Some(own) = team.as_mut().filter(|_| table.in_pass())
            && own.any_missing()?
        {
            *team = None;
        }
        Ok(())
    })?;
    run(&mut teams, &Team::DELIVER)?;
    Ok(teams.iter().map(Option::is_some).collect())
}

/// Pushes the batches of all tables as one step: all are applied, or none. Once every check has
/// passed, `proceed` may still skip it.
pub fn push_on_gpus(
    steps: &mut [Step<&mut Table>],
    proceed: &mut dyn FnMut() -> bool,
) -> Result<Pushed, Failure> {
    let pushed = push(steps, proceed);
    finish(steps).and(pushed)
}

fn push(
    steps: &mut [Step<&mut Table>],
    proceed: &mut dyn FnMut() -> bool,
) -> Result<Pushed, Failure> {
    let started = Instant::now();
    each(steps.iter_mut(), |(table, inputs)| {
        inputs.iter().try_for_each(|input| input.check(Kind::Push, table.width()))?;
        let slots = inputs.iter().any(Input::has_slots);
        if slots && inputs.iter().any(|input| !input.has_slots() && input.keys() > 0) {
            return Err(Error::option("slots", "one step has pushes with and without them"));
        }
        if !table.accepts_push(slots)? {
            inputs.clear();
        }
        Ok(())
    })?;
    plan(&mut teams(steps, "push")?, steps, Kind::Push)?;

    let (mut all_keys, mut skipped) = (Vec::new(), false);
    each(steps.iter(), |(table, inputs)| {
        match table.check_on_gpus(inputs) {
            Err(error) if table.skips(&error) => skipped = true,
            keys => all_keys.push(keys?),
        }
        Ok(())
    })?;
    if skipped {
        steps.iter_mut().for_each(|(table, _)| _ = table.count_skipped());
        return Ok(Pushed::Skipped);
    }
    // The store has the sums, so the phases that follow need the keys alone, if even those.
    let updates = all_keys.iter().zip(&*steps).map(|(keys, (_, inputs))| match inputs[..] {
        [Input::Host(update)] if !keys.is_empty() => Update { grads: &[], ..update },
        _ => Update::new(Batch::plain(keys), &[]),
    });
    let mut checked: Vec<_> = updates.map(|update| (update, CheckedPush::since(started))).collect();
    each(steps.iter_mut().zip(&mut checked), |((table, _), (update, checked))| {
        table.plan_push(*update, checked)
    })?;
    if !proceed() {
        return Ok(Pushed::Skipped);
    }
    each(steps.iter_mut().zip(checked), |((table, inputs), (update, checked))| {
        table.defer_commits(true);
        let committed = table.commit_push(update, checked);
        table.defer_commits(false);
        committed?;
        let (keys, bytes) = table.sizes(inputs);
        table.counters.pushed_keys += (keys - update.batch.keys.len()) as u64;
        table.counters.pushed_bytes += bytes;
        Ok(())
    })?;
    Ok(Pushed::Applied)
}

fn each<T>(
    tables: impl Iterator<Item = T>,
    mut call: impl FnMut(T) -> Result,
) -> Result<(), Failure> {
    tables.enumerate().try_for_each(|(at, table)| call(table).map_err(|error| (at, error)))
}

/// The shards of each table that has a batch.
type Teams<'a> = Vec<Option<MutexGuard<'a, Team>>>;

fn teams<'a>(steps: &'a [Step<&mut Table>], call: &'static str) -> Result<Teams<'a>, Failure> {
    let mut teams = Vec::new();
    each(steps.iter(), |(table, inputs)| {
        teams.push((!inputs.is_empty()).then(|| table.team(call)).transpose()?);
        Ok(())
    })?;
    Ok(teams)
}

fn run(teams: &mut Teams, phases: &[Phase]) -> Result<(), Failure> {
    let mut all =
        |phase: &Phase| each(teams.iter_mut(), |team| team.as_deref_mut().map_or(Ok(()), phase));
    phases.iter().try_for_each(&mut all)
}

/// Hands each table its batches, once the callers' streams have filled them, and finds their rows.
fn plan<T>(teams: &mut Teams, steps: &[Step<T>], kind: Kind) -> Result<(), Failure> {
    let mut followed = Vec::new();
    each(teams.iter_mut().zip(steps), |(team, (_, inputs))| {
        let Some(team) = team else { return Ok(()) };
        check_size(inputs.iter().map(Input::keys).sum())?;
        inputs.iter().try_for_each(|input| input.check(kind, team.width()))?;
        team.begin(kind);
        inputs.iter().try_for_each(|input| match input {
            Input::Host(update) => team.add_from_host(*update),
            Input::Device(batch) => team.add_from_device(batch),
        })?;
        new_streams(inputs, &mut followed).try_for_each(|stream| team.follow(stream))
    })?;
    run(teams, &Team::PLAN)
}

/// Launches all that is recorded, and holds the callers' streams until it is done. After a failure
/// too, since the callers may then free their buffers.
fn finish(steps: &[Step<impl Borrow<Table>>]) -> Result<(), Failure> {
    let stores = steps.iter().map(|(table, inputs)| (table.borrow().gpus(), inputs));
    each(stores.clone(), |(store, _)| store.map_or(Ok(()), |store| store.team().flush()))?;
    let mut led = Vec::new();
    each(stores, |(store, inputs)| {
        let Some(mut team) = store.map(GpuStore::team) else { return Ok(()) };
        new_streams(inputs, &mut led).try_for_each(|stream| team.lead(stream))
    })
}

/// The callers' streams that are not among those `seen`. All tables run on one stream of a device,
/// so ordering one of them against a caller orders all.
fn new_streams<'a>(
    inputs: &[Input<'a>],
    seen: &mut Vec<&'a Stream>,
) -> impl Iterator<Item = &'a Stream> {
    inputs.iter().filter_map(|input| {
        let Input::Device(DeviceBatch { stream, .. }) = *input else { return None };
        let is_new = !seen.iter().any(|other| std::ptr::eq(*other, stream));
        seen.extend(is_new.then_some(stream));
        is_new.then_some(stream)
    })
}

impl Table {
    /// Waits for the rows of the last [`pull_on_gpus`] for its batch of this `number`, which came
    /// from the host.
    #[doc(hidden)]
    pub fn download_pulled(&mut self, number: usize, out: &mut [f32]) -> Result {
        self.team("pull")?.download(number, out)
    }

    pub(super) fn trains_on_gpus(&self) -> bool {
        self.gpus().is_some()
    }

    /// A pull of checked host slices. All room is made before any row changes.
    pub(super) fn pull_from_gpus(&mut self, pulls: &mut [(Batch, &mut [f32])]) -> Result {
        let inputs = pulls.iter().map(|(batch, _)| Input::Host(Update::new(*batch, &[]))).collect();
        pull_on_gpus(&mut [(&mut *self, inputs)]).map_err(|(_, error)| error)?;
        pulls.iter_mut().enumerate().try_for_each(|(at, (_, out))| self.download_pulled(at, out))
    }

    /// Asks policy about a planned pull, and records creating and touching its rows.
    fn admit_pulled(&mut self, inputs: &[Input]) -> Result<Pulling> {
        let _span = span!("pull", self.name());
        let keys = self.keys_for_policy(inputs, !self.pulls_freely(), "pull")?;
        let pull = self.begin_pull(&keys)?;
        if pull.unknown == Unknown::Create {
            self.create_pulled(inputs, pull.now)?;
        }
        if !self.config.options.frozen {
            self.team("pull")?.touch(pull.now);
        }
        Ok(pull)
    }

    /// Records creating the new rows of a planned pull. Only a caller who waits has them counted.
    fn create_pulled(&mut self, inputs: &[Input], now: Clock) -> Result {
        if inputs.iter().any(|input| matches!(input, Input::Device(_))) {
            return self.team("pull")?.create(now, true);
        }
        let rows_before = self.len();
        self.team("pull")?.create(now, false)?;
        self.counters.inserts += (self.len() - rows_before) as u64;
        Ok(())
    }

    /// `counters` with the rows that pulls created without waiting to count them.
    pub(super) fn with_uncounted_rows(&self, mut counters: Counters) -> Counters {
        // A device that has failed fails every later call, which is the place to say so.
        let rows =
            GpuStore::of(&*self.home).and_then(|store| store.team().created_uncounted().ok());
        counters.inserts += rows.unwrap_or(0);
        counters.hits = counters.hits.saturating_sub(rows.unwrap_or(0));
        counters
    }

    fn gpus(&self) -> Option<&GpuStore> {
        GpuStore::of(self.tier.as_ref().map_or::<&dyn Store, _>(&*self.home, |tier| &*tier.store))
    }

    /// The shards that pulls and pushes go to.
    fn team(&self, call: &'static str) -> Result<MutexGuard<'_, Team>> {
        if self.placement.passes_only && !self.in_pass() {
            return Err(Error::NoPass { call });
        }
        self.gpus().map(GpuStore::team).ok_or_else(on_the_host)
    }

    fn defer_commits(&mut self, defers: bool) {
        GpuStore::of_mut(self.training_store()).into_iter().for_each(|store| store.defers = defers);
    }

    /// The keys of `inputs`, and the bytes of their rows.
    fn sizes(&self, inputs: &[Input]) -> (usize, u64) {
        let rows: usize = inputs.iter().map(Input::rows).sum();
        (inputs.iter().map(Input::keys).sum(), (rows * self.width() * size_of::<f32>()) as u64)
    }

    /// The keys of the planned `inputs`, if a policy is `asked` about new keys and there are any.
    fn keys_for_policy<'a>(
        &self,
        inputs: &[Input<'a>],
        asked: bool,
        call: &'static str,
    ) -> Result<Cow<'a, [u64]>> {
        // Other ranks may have new keys, and the limit then counts this rank's known ones too.
        if !asked || (self.peers.parts() == 1 && !self.team(call)?.any_missing()?) {
            return Ok(Cow::default());
        }
        let mut all = Cow::<[u64]>::default();
        for input in inputs {
            let keys = match input {
                Input::Host(update) => Cow::Borrowed(update.batch.keys),
                Input::Device(batch) => Cow::Owned(batch.stream.to_vec(batch.keys)?),
            };
            if all.is_empty() { all = keys } else { all.to_mut().extend_from_slice(&keys) }
        }
        Ok(all)
    }

    /// Waits for the check of a planned push, and gives the keys that its later phases need.
    fn check_on_gpus<'a>(&self, inputs: &[Input<'a>]) -> Result<Cow<'a, [u64]>> {
        let _span = span!("check", self.name());
        if inputs.is_empty() {
            return Ok(Cow::default());
        }
        self.team("push")?.check()?;
        let keys = self.keys_for_policy(inputs, self.is_selective() || self.in_pass(), "push")?;
        if self.in_pass() {
            self.unknown_to_training("push", &keys)?;
        }
        Ok(keys)
    }

    fn lookup_through_host(&self, input: &Input) -> Result {
        input.check(Kind::Lookup, self.width())?;
        let Input::Device(DeviceBatch { stream, keys, bags, values, .. }) = *input else {
            return Ok(());
        };
        let mut rows = vec![0.0; values.len()];
        self.lookup(&stream.to_vec(keys)?, bags, &mut rows)?;
        Ok(stream.upload(values, &rows)?)
    }
}

pub(super) fn on_the_host() -> Error {
    Error::option("resource", "device buffers need tables that lie on GPUs")
}
