//! What a rank knows of itself, shared by the thread that trains and the watchdog.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use heter_comm::{Group, Rank};
use parking_lot::Mutex;

use super::status::{self, End, Memory, Status};
use super::{Session, scribe};

pub(super) const START_UP: &str = "start-up";
const SHUT_DOWN: &str = "shut-down";

pub(super) struct Journal {
    logs: Option<PathBuf>,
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
    /// Starts the record, which is kept in the folder `logs` if there is one.
    pub(super) fn open(logs: Option<PathBuf>, rank: Rank, ranks: usize) -> Result<Arc<Self>> {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let (host, pid, started) = (host.trim().into(), std::process::id(), status::now());
        let status = Status { rank: rank.0, ranks, host, pid, started, ..Status::default() };
        let doing = Doing { step: 0, activity: START_UP, unbounded_since: Some(Instant::now()) };
        if let Some(logs) = &logs {
            std::fs::create_dir_all(logs)
                .and_then(|()| scribe::start(&status::file_of(logs, rank.0, "log"), &status))
                .with_context(|| format!("cannot write the log of {rank} in {}", logs.display()))?;
        }
        let (status, doing) = (status.into(), doing.into());
        Ok(Arc::new(Self { logs, status, doing, group: OnceLock::new() }))
    }

    pub(super) fn logs(&self) -> Option<&Path> {
        self.logs.as_deref()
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
        _ = self.logs.as_deref().map(|logs| status.write(logs));
    }
}
