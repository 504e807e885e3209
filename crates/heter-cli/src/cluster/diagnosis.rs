//! From the records of all ranks, the first cause of a job's end, apart from its echoes.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use super::cause::{self, Cause};
use super::log::{self, LAST_LINE};
use super::status::{self, End, Status};
use crate::output::Lines;

/// The echoes that the text lists.
const SHOWN_ECHOES: usize = 8;

#[derive(Debug, Serialize)]
pub(crate) struct Diagnosis {
    cause: Cause,
    /// The rank at fault, if one is.
    rank: Option<usize>,
    host: Option<String>,
    /// The furthest step that a rank has recorded.
    step: u64,
    evidence: String,
    remedy: &'static str,
    /// What the other ranks saw of it.
    echoes: Vec<String>,
    #[serde(flatten)]
    pub(crate) saved: Saved,
}

/// What a new attempt would resume from, or why that cannot be read.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Saved {
    pub(crate) checkpoint: Option<String>,
    pub(crate) checkpoint_step: Option<u64>,
    pub(crate) checkpoint_error: Option<String>,
}

/// What one rank left of the latest attempt.
#[derive(Default)]
struct Record {
    status: Status,
    /// What MPI and the runtime have printed.
    system_output: String,
    /// Whether its process exists, if it ran on this machine.
    exists: Option<bool>,
}

/// A cause, the rank at fault and the evidence.
type Finding = (Cause, Option<usize>, String);

impl Diagnosis {
    /// Reads the ranks' files in the folder `logs`.
    pub(crate) fn read(logs: &Path) -> Result<Self> {
        let all = Status::read_all(logs).ok().filter(|all| !all.is_empty()).with_context(|| {
            format!("{}: no rank has left a record; train with --job-dir", logs.display())
        })?;
        let host = status::host();
        let record = |status: Status| {
            // Some shared file systems keep their locks for each host.
            let is_near = status.locks_log && status.host == host;
            let exists = is_near.then(|| log::is_locked(logs, status.rank)).flatten();
            Record { system_output: log::system_output(logs, status.rank), exists, status }
        };
        Ok(Self::of(latest_attempt(all).into_iter().map(record).collect(), status::now()))
    }

    fn of(mut records: Vec<Record>, now: f64) -> Self {
        // While an attempt starts, a rank that was over before it began has yet to be replaced.
        let starting =
            records.iter().filter(|own| own.status.attempt.is_none() && own.is_alive(now));
        if let Some(start) = starting.map(|own| own.status.started).reduce(f64::min) {
            records.retain(|own| own.is_alive(now) || own.status.written >= start);
        }
        let records = &records[..];
        let (cause, rank, evidence) = own_failure(records, now)
            .or_else(|| death(records))
            .or_else(|| accused(records))
            .or_else(|| mpi_failure(records, now))
            .unwrap_or_else(|| without_witness(records, now));
        let (at_fault, others): (Vec<_>, Vec<_>) =
            records.iter().partition(|record| Some(record.status.rank) == rank);
        let echo =
            |record: &Record| Some(format!("rank {}: {}", record.status.rank, record.echo(now)?));
        Self {
            host: at_fault.first().map(|record| record.status.host.clone()),
            step: records.iter().map(|record| record.status.step).max().unwrap_or(0),
            echoes: others.into_iter().filter(|_| rank.is_some()).filter_map(echo).collect(),
            remedy: cause.remedy(),
            saved: Saved::default(),
            cause,
            rank,
            evidence,
        }
    }
}

impl Record {
    fn is_alive(&self, now: f64) -> bool {
        let is_gone = self.exists == Some(false) || self.has_died();
        self.status.end.is_none() && !is_gone && !self.status.is_quiet(now)
    }

    /// Whether it is gone without an end, and not at the launcher's hand.
    fn has_died(&self) -> bool {
        self.status.end.is_none() && self.system_output.ends_with(LAST_LINE)
    }

    /// Its system output, if that can tell why it is gone. A rank that goes on only had warnings.
    fn last_words(&self, now: f64) -> Option<&str> {
        (self.status.end.is_none() && !self.is_alive(now)).then_some(&self.system_output)
    }

    /// The error that this rank ended on, unless it only passes on another rank's.
    fn failure(&self, now: f64) -> Option<(Cause, &str)> {
        match &self.status.end {
            Some(End::Failed { cause, message }) => {
                Some((cause.unwrap_or_else(|| Cause::of_first_release(message)), message))
            }
            _ => cause::crash(self.last_words(now)?),
        }
    }

    fn has_heard_echo(&self) -> bool {
        cause::echo(&self.system_output).is_some()
    }

    fn echo(&self, now: f64) -> Option<&str> {
        match &self.status.end {
            Some(End::Finished) => None,
            Some(
                End::Failed { message, .. }
                | End::Told { message, .. }
                | End::GaveUp { message, .. },
            ) => Some(message),
            None => cause::echo(self.last_words(now)?).or(Some("ended by the launcher")),
        }
    }

    fn place(&self) -> String {
        let Status { step, activity, operation, waiting, .. } = &self.status;
        let wait = if *waiting && !operation.is_empty() {
            format!(", in {operation}")
        } else {
            String::new()
        };
        format!("its last record is at step {step}, {activity}{wait}")
    }
}

/// The earliest of the `failures` that ranks have found.
fn earliest<'a>(failures: impl Iterator<Item = (&'a Status, (Cause, &'a str))>) -> Option<Finding> {
    let (status, (cause, message)) = failures.min_by(|a, b| a.0.written.total_cmp(&b.0.written))?;
    Some((cause, cause.has_culprit().then_some(status.rank), message.into()))
}

/// An error that a rank found by itself.
fn own_failure(records: &[Record], now: f64) -> Option<Finding> {
    earliest(records.iter().filter_map(|own| Some((&own.status, own.failure(now)?))))
}

/// An error on which MPI ended a rank.
fn mpi_failure(records: &[Record], now: f64) -> Option<Finding> {
    let unaware = records.iter().filter(|own| !own.has_heard_echo());
    earliest(
        unaware.filter_map(|own| Some((&own.status, cause::mpi_failure(own.last_words(now)?)?))),
    )
}

/// A rank that died without a word, while the launcher still left it alone.
fn death(records: &[Record]) -> Option<Finding> {
    let is_mute =
        |own: &Record| !own.has_heard_echo() && cause::mpi_failure(&own.system_output).is_none();
    let mut dead = records.iter().filter(|own| own.has_died() && is_mute(own));
    let record = dead.next().filter(|_| dead.next().is_none())?;
    // A rank that was already silent when the others gave up has died of the clean-up.
    if accused(records).is_some() {
        return None;
    }
    Some(killed(record))
}

fn killed(record: &Record) -> Finding {
    let (rank, place) = (Some(record.status.rank), record.place());
    match record.status.memory.filter(|memory| memory.is_short()) {
        Some(status::Memory { resident_bytes, free_bytes }) => {
            let (held, free) = (resident_bytes >> 20, free_bytes >> 20);
            (
                Cause::NoMemory,
                rank,
                format!("it died holding {held} MiB, with {free} MiB free; {place}"),
            )
        }
        None => (Cause::Killed, rank, format!("it died without an error; {place}")),
    }
}

/// The rank that most others name.
fn accused(records: &[Record]) -> Option<Finding> {
    let mut votes = BTreeMap::<usize, Vec<&End>>::new();
    for end in records.iter().filter_map(|record| record.status.end.as_ref()) {
        if let End::Told { rank, .. } | End::GaveUp { rank, .. } = end {
            votes.entry(*rank).or_default().push(end);
        }
    }
    let (rank, ends) = votes.into_iter().rev().max_by_key(|(_, ends)| ends.len())?;
    if let End::Told { message, .. } = ends[0] {
        return Some((Cause::Error, Some(rank), message.clone()));
    }
    let Some(record) = records.iter().find(|record| record.status.rank == rank) else {
        let unknown = (Cause::Silent, Some(rank), "it did not answer, and keeps no record".into());
        return Some(if have_met(records) { unknown } else { never_started(rank) });
    };
    let latest = records.iter().map(|record| record.status.written).fold(0.0, f64::max);
    let (cause, state) = match record.status.silent_since(latest) {
        Some(since) => {
            (Cause::Silent, format!("it went silent {:.0} s before the end", latest - since))
        }
        None => (Cause::Slow, "it was alive, but did not come".into()),
    };
    Some((cause, Some(rank), format!("{state}; {}", record.place())))
}

/// No rank has recorded a failure.
fn without_witness(records: &[Record], now: f64) -> Finding {
    let ranks = records.first().map_or(0, |own| own.status.ranks);
    let unfinished = || records.iter().filter(|record| record.status.end != Some(End::Finished));
    // No rank finishes unless all have trained to the end, those without a record too.
    if unfinished().count() == 0 {
        return (Cause::Finished, None, format!("all {ranks} ranks have finished"));
    }
    let (running, have_met) = (records.iter().any(|own| own.is_alive(now)), have_met(records));
    let missing = (0..ranks).find(|&rank| records.iter().all(|own| own.status.rank != rank));
    match missing.filter(|_| !have_met) {
        Some(rank) if running => {
            let started = format!("{} of {ranks} ranks have started", records.len());
            return (Cause::Running, None, format!("{started}, and wait for rank {rank}"));
        }
        Some(rank) => return never_started(rank),
        None => {}
    }
    let latest = records.iter().map(|own| own.status.written).fold(0.0, f64::max);
    let frozen = unfinished().find(|own| own.exists == Some(true) && own.status.is_quiet(now));
    // A rank that has neither seen its link reset nor written as long as the others went first.
    let quiet = unfinished().find(|own| own.status.is_quiet(latest));
    let mut unaware = unfinished().filter(|own| own.status.end.is_none() && !own.has_heard_echo());
    let lone = unaware.next().filter(|_| !running && unaware.next().is_none() && records.len() > 1);
    match quiet.or(frozen).or(lone) {
        Some(own) if own.exists.unwrap_or(running) => {
            (Cause::Silent, Some(own.status.rank), own.place())
        }
        Some(record) => killed(record),
        None if running => {
            let fresh = unfinished().filter(|own| own.is_alive(now)).count();
            (Cause::Running, None, format!("{fresh} of {ranks} ranks keep their records fresh"))
        }
        None if have_met || ranks == 1 => {
            (Cause::Ended, None, "all ranks ended at once, and none saw an error".into())
        }
        None => {
            let evidence = "all ranks ended while MPI started; the launcher's output may say why";
            (Cause::Unreachable, None, evidence.into())
        }
    }
}

fn have_met(records: &[Record]) -> bool {
    records.iter().any(|own| own.status.attempt.is_some())
}

fn never_started(rank: usize) -> Finding {
    (Cause::NeverStarted, Some(rank), "it has left no record of this attempt".into())
}

/// Those of `all` that belong to the attempt that started last. Others are left from earlier ones.
pub(super) fn latest_attempt(mut all: Vec<Status>) -> Vec<Status> {
    let Some(last) = all.iter().max_by(|a, b| a.started.total_cmp(&b.started)).cloned() else {
        return all;
    };
    all.retain(|own| match (own.attempt, last.attempt) {
        _ if own.ranks != last.ranks => false,
        (Some(own), Some(last)) => own == last,
        (Some(_), None) => own.written >= last.started,
        // The ranks had not met, so only time can tell.
        (None, _) => {
            !own.is_quiet(last.attempt.map_or(last.started, |first| first.min(last.started)))
        }
    });
    all
}

/// The rank that holds up a job of `ranks`: one that has not started, has gone quiet, or is alone in
/// not waiting.
pub(super) fn laggard(all: &[Status], ranks: usize) -> Option<usize> {
    let latest = all.iter().map(|status| status.written).fold(0.0, f64::max);
    let going = || all.iter().filter(|status| !status.end.as_ref().is_some_and(End::is_echo));
    let quiet = going().filter(|status| status.is_quiet(latest));
    let busy = going().filter(|status| !status.waiting).min_by_key(|status| status.rounds);
    let late = quiet.min_by(|a, b| a.written.total_cmp(&b.written)).or(busy);
    let missing = (0..ranks).find(|&rank| all.iter().all(|status| status.rank != rank));
    let late = late.map(|status| status.rank);
    // Once the ranks have met, one without a record may only be unable to write it.
    if all.iter().any(|status| status.attempt.is_some()) {
        late.or(missing)
    } else {
        missing.or(late)
    }
}

impl Lines for Diagnosis {
    fn to_lines(&self) -> Vec<String> {
        let mut title = self.cause.describe().to_owned();
        title.extend(self.rank.map(|rank| format!(": rank {rank}")));
        title.extend(self.host.as_ref().map(|host| format!(" on {host}")));
        let mut lines = vec![title, format!("evidence    {}", self.evidence)];
        for (at, echo) in self.echoes.iter().take(SHOWN_ECHOES).enumerate() {
            lines.push(format!("{:12}{echo}", if at == 0 { "echoes" } else { "" }));
        }
        if let Some(more @ 1..) = self.echoes.len().checked_sub(SHOWN_ECHOES) {
            lines.push(format!("{:12}and {more} more", ""));
        }
        lines.push(format!("last step   {}", self.step));
        let Saved { checkpoint, checkpoint_step, checkpoint_error } = &self.saved;
        lines.push(match checkpoint.as_ref().zip(*checkpoint_step) {
            Some((path, step)) => format!("checkpoint  {path}, of step {step}"),
            None => format!("checkpoint  {}", checkpoint_error.as_deref().unwrap_or("none")),
        });
        lines.extend((!self.remedy.is_empty()).then(|| format!("remedy      {}", self.remedy)));
        lines
    }
}
