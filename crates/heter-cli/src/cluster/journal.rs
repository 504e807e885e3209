//! What a rank knows of itself, shared by the thread that trains and the watchdog.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use heter_comm::{Group, Rank};
use parking_lot::Mutex;

use super::folder::Claim;
use super::log;
use super::session::Session;
use super::status::{self, End, Memory, Status};
use crate::output::alert;

pub(super) const START_UP: &str = "start-up";
const SHUT_DOWN: &str = "shut-down";

pub(super) struct Journal {
    /// The folder of its files, while it has a claim on them.
    logs: Mutex<Option<PathBuf>>,
    /// Held while the file is written.
    status: Mutex<Status>,
    /// Apart from the status, so that a step never waits for a disk.
    doing: Mutex<Doing>,
    group: OnceLock<Group>,
}

#[derive(Clone, Copy)]
struct Doing {
    step: u64,
    activity: &'static str,
    /// Since when it has been in a call to MPI that has no deadline of its own.
    unbounded_since: Option<Instant>,
}

impl Journal {
    /// A record in memory alone.
    pub(super) fn new(rank: Rank, ranks: usize, period: Duration) -> Arc<Self> {
        let (host, pid, started) = (status::host(), std::process::id(), status::now());
        let (rank, period, written) = (rank.0, period.as_secs_f64(), started);
        let status =
            Status { rank, ranks, host, pid, started, written, period, ..Status::default() };
        let doing = Doing { step: 0, activity: START_UP, unbounded_since: Some(Instant::now()) };
        let (logs, status, doing) = (Mutex::default(), status.into(), doing.into());
        Arc::new(Self { logs, status, doing, group: OnceLock::new() })
    }

    /// Keeps the record in the folder `logs` from now on. Training does not depend on it, so files
    /// that cannot be written only get a warning.
    pub(super) fn keep_in(&self, logs: PathBuf, claim: Claim) {
        log::reset_system_output(&logs, self.status().rank);
        *self.logs.lock() = Some(logs.clone());
        self.write(|status| status.locks_log = claim.is_locked);
        let status = self.status();
        if let Err(error) = claim.log.and_then(|log| log::start(&logs, log, &status)) {
            let (rank, logs) = (status.rank, logs.display());
            alert(format_args!("warning: rank {rank} cannot write its log in {logs}: {error}"));
        }
    }

    /// Takes the status back, in a job that another has beaten to the folder by a moment.
    pub(super) fn withdraw(&self) {
        let status = self.status.lock();
        if let Some(logs) = self.logs.lock().take() {
            _ = std::fs::remove_file(status::file_of(&logs, status.rank, "status"));
        }
    }

    pub(super) fn logs(&self) -> Option<PathBuf> {
        self.logs.lock().clone()
    }

    pub(super) fn status(&self) -> Status {
        self.status.lock().clone()
    }

    /// Notes that the ranks have met; a collective.
    pub(super) fn join(&self, group: &Group) -> Result<()> {
        let group = self.group.get_or_init(|| group.clone());
        let attempt = group.broadcast(START_UP, 0, &[self.status().started])?;
        self.advance(0, "opening the data");
        self.write(|status| status.attempt = attempt.first().copied());
        Ok(())
    }

    pub(super) fn advance(&self, step: u64, activity: &'static str) {
        *self.doing.lock() = Doing { step, activity, unbounded_since: None };
    }

    pub(super) fn activity(&self) -> &'static str {
        self.doing.lock().activity
    }

    /// The operation in which this rank waits for others, and for how long it has.
    pub(super) fn wait(&self) -> Option<(String, Duration)> {
        let Doing { activity, unbounded_since, .. } = *self.doing.lock();
        let in_round = self
            .group
            .get()
            .map(Group::progress)
            .and_then(|progress| Some((progress.operation, progress.waiting_since?.elapsed())));
        in_round.or(unbounded_since.map(|since| (activity.to_owned(), since.elapsed())))
    }

    pub(super) fn end(&self, end: End) {
        self.write(|status| status.end = Some(end));
    }

    /// Leaves MPI with all other ranks.
    pub(super) fn shut_down(&self, session: Option<Session>) -> Result<()> {
        let Some(session) = session else { return Ok(()) };
        let step = self.doing.lock().step;
        let unbounded_since = Some(Instant::now());
        *self.doing.lock() = Doing { step, activity: SHUT_DOWN, unbounded_since };
        let finished = session.finish().map_err(Into::into);
        self.advance(step, SHUT_DOWN);
        if finished.is_err() {
            self.end(End::of(&finished, Rank(self.status().rank)));
        }
        finished
    }

    /// Brings the status up to date, makes `change` to it, and writes it.
    pub(super) fn write(&self, change: impl FnOnce(&mut Status)) {
        let (mut status, Doing { step, activity, .. }) = (self.status.lock(), *self.doing.lock());
        (status.step, status.activity, status.waiting) =
            (step, activity.into(), self.wait().is_some());
        if let Some(progress) = self.group.get().map(Group::progress) {
            (status.operation, status.rounds) = (progress.operation, progress.rounds);
        }
        status.renew(status::now());
        status.memory = Memory::measure();
        change(&mut status);
        // Training does not depend on the record, and the next write may succeed.
        _ = self.logs().map(|logs| status.write(&logs));
    }
}
