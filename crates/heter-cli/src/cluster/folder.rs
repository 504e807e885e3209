//! The folder of a job, and how a rank makes sure that no other job is at work in it.
//!
//! A rank starts its records before it meets the others, since `doctor` needs them most if they
//! never meet. So each must find out alone whether the folder is free. It then locks its own log.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use heter_ps::checkpoint::{self, Writer};

use super::log;
use super::status::{Status, file_of};

/// Other ranks and `doctor` test a lock by taking it for a moment. One that stays taken for this
/// long belongs to a job.
const LOCK_WAIT: Duration = Duration::from_millis(500);

/// The folder of a job's checkpoints.
pub(crate) fn output_of(job: &Path) -> PathBuf {
    job.join("output")
}

/// The folder of the ranks' records, among the checkpoints in `out`.
pub(crate) fn logs_of(out: &Path) -> PathBuf {
    out.join("logs")
}

/// Whether a job has kept records among the checkpoints in `out`.
pub(crate) fn has_records(out: &Path) -> bool {
    Status::read_all(&logs_of(out)).is_ok_and(|all| !all.is_empty())
}

/// Where a run saves.
#[derive(Clone, Copy)]
pub(crate) struct Folder<'a> {
    pub(crate) out: &'a Path,
    /// Whether a run of one rank keeps records too.
    pub(crate) is_job: bool,
    /// Refuses the folder for what it holds.
    pub(crate) check: &'a dyn Fn() -> Result<()>,
}

/// The log of a rank, or why it cannot be opened.
pub(super) struct Claim {
    pub(super) log: io::Result<File>,
    pub(super) is_locked: bool,
}

impl Folder<'_> {
    /// Claims the records of `rank`, one of `ranks` that have yet to train. A refusal changes no file.
    pub(super) fn claim(&self, rank: usize, ranks: usize) -> Result<Claim> {
        (self.check)()?;
        let start = Instant::now();
        loop {
            if !self.is_taken(ranks) {
                let log = log::open(&logs_of(self.out), rank);
                match log.as_ref().map(File::try_lock) {
                    Ok(Err(TryLockError::WouldBlock)) => {}
                    locked => return Ok(Claim { is_locked: matches!(locked, Ok(Ok(()))), log }),
                }
            }
            if start.elapsed() > LOCK_WAIT {
                let out = self.out.display();
                bail!("{out}: another writer is using this folder; stop it or save elsewhere");
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Claims the records of `rank` in a job whose first rank has the folder. A rank of an earlier
    /// attempt may still hold the lock, until its deadline ends it.
    pub(super) fn take_over(&self, rank: usize) -> Claim {
        let log = log::open(&logs_of(self.out), rank);
        Claim { is_locked: log.as_ref().is_ok_and(|log| log.try_lock().is_ok()), log }
    }

    fn is_taken(&self, ranks: usize) -> bool {
        let logs = logs_of(self.out);
        // The first rank of the caller's own job cannot have met the others without the caller.
        let is_other = |first: Status| first.attempt.is_some() || first.ranks != ranks;
        let first = Status::read(&file_of(&logs, 0, "status"));
        (first.is_some_and(is_other) && log::is_locked(&logs, 0) == Some(true))
            || matches!(Writer::lock(self.out), Err(checkpoint::Error::Locked { .. }))
    }
}
