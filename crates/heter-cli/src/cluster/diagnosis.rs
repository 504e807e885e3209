//! From the records of all ranks, the first cause of a job's end, apart from its echoes.

mod cause;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use self::cause::Cause;
use super::scribe::{FIRST_LINE, LAST_LINE};
use super::status::{self, End, Status};

/// The end of a log that is read.
const LOG_BYTES: u64 = 256 << 10;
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
    log: String,
}

/// A cause, the rank at fault and the evidence.
type Finding = (Cause, Option<usize>, String);

impl Diagnosis {
    /// Reads the ranks' files in the folder `logs`.
    pub(crate) fn read(logs: &Path) -> Result<Self> {
        let all = Status::read_all(logs).ok().filter(|all| !all.is_empty()).with_context(|| {
            format!("{}: no rank has left a record; train with --job-dir", logs.display())
        })?;
        let record = |status: Status| {
            let log = tail(&status::file_of(logs, status.rank, "log")).unwrap_or_default();
            let log = log.rsplit(FIRST_LINE).next().unwrap_or_default().to_owned();
            Record { status, log }
        };
        Ok(Self::of(&Vec::from_iter(latest_attempt(all).into_iter().map(record)), status::now()))
    }

    fn of(records: &[Record], now: f64) -> Self {
        let (cause, rank, evidence) = own_failure(records)
            .or_else(|| death(records))
            .or_else(|| accused(records))
            .unwrap_or_else(|| without_witness(records, now));
        let (at_fault, others): (Vec<_>, Vec<_>) =
            records.iter().partition(|record| Some(record.status.rank) == rank);
        let echo =
            |record: &Record| Some(format!("rank {}: {}", record.status.rank, record.echo()?));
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

fn tail(path: &Path) -> std::io::Result<String> {
    let (mut file, mut bytes) = (std::fs::File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_BYTES)))?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

impl Record {
    /// The last line of the log that `is_wanted`.
    fn line(&self, is_wanted: impl Fn(&str) -> bool) -> Option<&str> {
        self.log.lines().rev().map(str::trim).find(|line| is_wanted(line))
    }

    /// The error that this rank ended on, unless it only passes on another rank's.
    fn failure(&self) -> Option<&str> {
        match &self.status.end {
            Some(End::Failed { message }) => Some(&**message).filter(|own| !cause::is_echo(own)),
            Some(_) => None,
            None => self.line(|line| Cause::of_crash(line).is_some()),
        }
    }

    fn echo(&self) -> Option<&str> {
        match &self.status.end {
            Some(End::Finished) => None,
            Some(
                End::Failed { message } | End::Told { message, .. } | End::GaveUp { message, .. },
            ) => Some(message),
            None => self.line(cause::is_echo).or(Some("ended by the launcher")),
        }
    }

    fn has_died(&self) -> bool {
        self.status.end.is_none() && self.line(|line| line == LAST_LINE).is_some()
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

/// The earliest error that a rank found by itself.
fn own_failure(records: &[Record]) -> Option<Finding> {
    let failures = records.iter().filter_map(|record| Some((&record.status, record.failure()?)));
    let (status, message) = failures.min_by(|a, b| a.0.written.total_cmp(&b.0.written))?;
    let cause = Cause::of(message);
    Some((cause, cause.has_culprit().then_some(status.rank), message.into()))
}

/// A rank that died without a word, while the launcher still left it alone.
fn death(records: &[Record]) -> Option<Finding> {
    let mut dead =
        records.iter().filter(|own| own.has_died() && own.line(cause::is_echo).is_none());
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
        return Some((Cause::of(message), Some(rank), message.clone()));
    }
    let Some(record) = records.iter().find(|record| record.status.rank == rank) else {
        return Some(never_started(rank));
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
    let statuses: Vec<Status> = records.iter().map(|record| record.status.clone()).collect();
    let ranks = statuses.first().map_or(0, |status| status.ranks);
    let unfinished = || records.iter().filter(|record| record.status.end != Some(End::Finished));
    if unfinished().count() == 0 && records.len() == ranks {
        return (Cause::Finished, None, format!("all {ranks} ranks have finished"));
    }
    let is_alive =
        |own: &Record| own.status.end.is_none() && !own.has_died() && !own.status.is_quiet(now);
    let running = unfinished().any(is_alive);
    let missing = (0..ranks).find(|&rank| statuses.iter().all(|status| status.rank != rank));
    if let Some(rank) = missing {
        return never_started(rank);
    }
    // A rank that has neither seen its link reset nor written as long as the others went first.
    let latest = statuses.iter().map(|status| status.written).fold(0.0, f64::max);
    let mut unaware =
        unfinished().filter(|own| own.status.end.is_none() && own.line(cause::is_echo).is_none());
    let lone = unaware.next().filter(|_| !running && unaware.next().is_none() && records.len() > 1);
    match unfinished().find(|own| own.status.is_quiet(latest)).or(lone) {
        Some(record) if running => (Cause::Silent, Some(record.status.rank), record.place()),
        Some(record) => killed(record),
        None if running => {
            (Cause::Running, None, format!("all {ranks} ranks keep their records fresh"))
        }
        None => (Cause::Ended, None, "all ranks ended at once, and none saw an error".into()),
    }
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
    missing.or(late.map(|status| status.rank))
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.cause.describe())?;
        self.rank.iter().try_for_each(|rank| write!(f, ": rank {rank}"))?;
        self.host.iter().try_for_each(|host| write!(f, " on {host}"))?;
        writeln!(f, "\nevidence    {}", self.evidence)?;
        for (at, echo) in self.echoes.iter().take(SHOWN_ECHOES).enumerate() {
            writeln!(f, "{:12}{echo}", if at == 0 { "echoes" } else { "" })?;
        }
        if let Some(more @ 1..) = self.echoes.len().checked_sub(SHOWN_ECHOES) {
            writeln!(f, "{:12}and {more} more", "")?;
        }
        writeln!(f, "last step   {}", self.step)?;
        let Saved { checkpoint, checkpoint_step, checkpoint_error } = &self.saved;
        match checkpoint.as_ref().zip(*checkpoint_step) {
            Some((path, step)) => writeln!(f, "checkpoint  {path}, of step {step}")?,
            None => writeln!(f, "checkpoint  {}", checkpoint_error.as_deref().unwrap_or("none"))?,
        }
        if self.remedy.is_empty() { Ok(()) } else { writeln!(f, "remedy      {}", self.remedy) }
    }
}
