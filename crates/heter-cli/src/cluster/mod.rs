//! This process as one rank of a job: its start, its record, and its end.

mod cause;
mod diagnosis;
mod folder;
mod journal;
mod log;
mod status;
mod watchdog;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use heter_comm::{Group, Launch, Rank, Reduce, Topology};
use heter_ps::Placement;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::diagnosis::{Diagnosis, Saved};
pub(crate) use self::folder::{Folder, has_records, logs_of, output_of};
use self::journal::Journal;
use self::status::End;
use crate::commands::{up_to, usage};
use crate::output;

/// How long a failing rank stays, since its exit makes the launcher kill those that have yet to
/// record what they saw.
const LINGER: Duration = Duration::from_millis(700);

#[derive(clap::Args, Clone)]
#[command(next_help_heading = Self::HEADING)]
pub(crate) struct ClusterFlags {
    /// Keep a copy of the tables on each node, instead of sharding them over all ranks
    #[arg(long)]
    replicate: bool,
    /// Count so many consecutive ranks as one node [default: by host name]
    #[arg(long, value_name = "N", value_parser = up_to(1 << 16))]
    ranks_per_node: Option<usize>,
    /// The longest wait for another rank
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "300")]
    #[arg(allow_negative_numbers = true)]
    timeout: Duration,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=1e7).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected seconds, from 0.1 to 10000000")
}

/// This process's view of the job. A process that no launcher started is a job of one rank.
#[derive(Clone)]
pub(crate) struct Ranks {
    pub(crate) group: Group,
    pub(crate) placement: Placement,
    journal: Option<Arc<Journal>>,
    /// Whether all ranks know that the job fails, and so can still end it together.
    fails_in_step: Arc<AtomicBool>,
}

impl Ranks {
    pub(crate) fn alone() -> Self {
        let (placement, journal, fails_in_step) = Default::default();
        Self { group: Group::alone(), placement, journal, fails_in_step }
    }

    pub(crate) fn rank(&self) -> usize {
        self.group.position()
    }

    pub(crate) fn size(&self) -> usize {
        self.group.size()
    }

    /// Whether this is the rank that speaks for the job.
    pub(crate) fn leads(&self) -> bool {
        self.rank() == 0
    }

    /// Records what this rank does between its waits, for whoever asks why it is late.
    pub(crate) fn record(&self, step: u64, activity: &'static str) {
        self.journal.iter().for_each(|journal| journal.advance(step, activity));
    }

    /// This rank's value, if every rank has one. Otherwise the job ends with the first failure.
    pub(crate) fn agree<T>(&self, operation: &str, outcome: Result<T>) -> Result<T> {
        let shown = outcome.as_ref().map(drop).map_err(|error| format!("{error:#}"));
        let Err(first) = self.group.agree(operation, shown) else { return outcome };
        // A group that is broken refuses the barrier too.
        self.fails_in_step.store(self.group.barrier(operation).is_ok(), Ordering::Relaxed);
        match outcome {
            Err(own) if first.rank() == Some(self.group.rank()) => Err(own),
            _ => Err(first.into()),
        }
    }

    /// Replaces `numbers` with their sums over all ranks.
    pub(crate) fn sum(&self, operation: &str, numbers: &mut [f64]) -> Result<()> {
        for group in [self.group.inner(), self.group.inter()] {
            group.all_reduce(operation, numbers, Reduce::Sum)?;
        }
        Ok(())
    }

    /// Every rank's `value`.
    pub(crate) fn gather<T: Serialize + DeserializeOwned>(
        &self,
        what: &str,
        value: &T,
    ) -> Result<Vec<T>> {
        let all = self.group.all_gather(what, &serde_json::to_vec(value)?)?;
        Ok(all.iter().map(|own| serde_json::from_slice(own)).collect::<Result<_, _>>()?)
    }
}

impl ClusterFlags {
    pub(crate) const HEADING: &str = "Ranks (under mpirun)";

    /// Runs `work` as this process's rank, with its records in `folder`.
    pub(crate) fn run(
        &self,
        folder: Option<Folder>,
        work: impl FnOnce(&Ranks) -> Result<()>,
    ) -> Result<()> {
        let launch = Launch::detect().filter(|launch| launch.size > 1);
        let placement = if self.replicate { Placement::Replicated } else { Placement::Sharded };
        let mut ranks = Ranks { placement, ..Ranks::alone() };
        // The records of an earlier job in this folder must not pass for those of this run.
        if launch.is_none() && !folder.is_some_and(|own| own.is_job || has_records(own.out)) {
            return work(&ranks);
        }
        let (rank, size) = launch.map_or((Rank(0), 1), |launch| (launch.rank, launch.size));
        let devices = self.ranks_per_node.filter(|_| size > 1);
        if let Some(devices) = devices.filter(|&devices| size % devices != 0) {
            return Err(usage(format_args!("{size} ranks do not fill nodes of {devices}")));
        }
        output::set_quiet(rank != Rank(0));
        let journal = Journal::new(rank, size, watchdog::period(self.timeout));
        let claim = || match folder.filter(|_| journal.logs().is_none()) {
            Some(own) => {
                own.claim(rank.0, size).map(|claim| journal.keep_in(logs_of(own.out), claim))
            }
            None => Ok(()),
        };
        // Of several ranks, the first decides for all once they have met.
        claim().or_else(|refusal| if size == 1 { Err(refusal) } else { Ok(()) })?;
        watchdog::start(journal.clone(), self.timeout)?;
        ranks.journal = Some(journal.clone());

        let mut session = None;
        let outcome = (|| {
            if size > 1 {
                ranks.group = session.insert(Session::start(self.timeout)?).world();
            }
            if let Some(devices) = devices {
                let topology = Topology::new(size / devices, devices)?;
                ranks.group = ranks.group.clone().with_topology(topology)?;
            }
            journal.join(&ranks.group)?;
            let claimed = if ranks.leads() { claim() } else { Ok(()) };
            ranks.agree("locking the folder", claimed).inspect_err(|_| {
                if ranks.fails_in_step.load(Ordering::Relaxed) {
                    journal.withdraw();
                }
            })?;
            if let Some(own) = folder.filter(|_| journal.logs().is_none()) {
                journal.keep_in(logs_of(own.out), own.take_over(rank.0));
            }
            work(&ranks)
        })();
        let end = End::of(&outcome, rank);
        let in_step = outcome.is_ok() || ranks.fails_in_step.load(Ordering::Relaxed);
        journal.end(end.clone());
        let Err(error) = outcome else { return journal.shut_down(session) };
        if size == 1 {
            return Err(error);
        }
        if in_step {
            journal.shut_down(session)?;
            // One rank tells of the failure, and the launcher hands on its exit code.
            return if end.is_echo() { Ok(()) } else { Err(error) };
        }
        output::alert(format_args!("error: {rank}: {error:#}"));
        ranks.group.abort(journal.activity(), format_args!("{error:#}"));
        watchdog::leave_after(LINGER)
    }
}

#[cfg(feature = "mpi")]
type Session = heter_comm::Mpi;

/// What a build without MPI has in its place.
#[cfg(not(feature = "mpi"))]
enum Session {}

#[cfg(not(feature = "mpi"))]
impl Session {
    fn start(_: Duration) -> Result<Self> {
        anyhow::bail!(
            "a launcher started several ranks, but this build has no MPI, so each would train \
             alone; build with --features mpi"
        )
    }

    fn world(&self) -> Group {
        match *self {}
    }

    fn finish(self) -> Result<(), heter_comm::Error> {
        match self {}
    }
}

/// The error of a job that a signal has stopped, after its save.
#[derive(Debug)]
pub(crate) struct Stopped(pub(crate) String);

impl std::fmt::Display for Stopped {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "stopped by a signal; {}", self.0)
    }
}

impl std::error::Error for Stopped {}
