//! This process as one rank of a job: its start, its record, and its end.

mod cause;
mod diagnosis;
mod folder;
mod journal;
mod log;
mod session;
mod status;
mod watchdog;

use std::time::Duration;

use anyhow::Result;
use heter_comm::{Group, Launch, Rank, Topology};
use heter_ps::Placement;
use heter_train::Ranks;

pub(crate) use self::diagnosis::{Diagnosis, Saved};
pub(crate) use self::folder::{Folder, has_records, logs_of, output_of};
use self::journal::Journal;
use self::session::Session;
use self::status::End;
use crate::output;
use crate::usage::{up_to, usage};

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

impl ClusterFlags {
    pub(crate) const HEADING: &str = "Ranks (under mpirun)";

    /// Runs `work` as this process's rank, with its records in `folder`. A process that no launcher
    /// started is a job of one rank. `work` gets a function to record its step and activity with.
    pub(crate) fn run(
        &self,
        folder: Option<Folder>,
        work: impl FnOnce(&Ranks, &dyn Fn(u64, &'static str)) -> Result<()>,
    ) -> Result<()> {
        let launch = Launch::detect().filter(|launch| launch.size > 1);
        let placement = if self.replicate { Placement::Replicated } else { Placement::Sharded };
        let mut ranks = Ranks::new(Group::alone(), placement);
        // The records of an earlier job in this folder must not pass for those of this run.
        if launch.is_none() && !folder.is_some_and(|own| own.is_job || has_records(own.out)) {
            return work(&ranks, &|_, _| {});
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

        let mut session = None;
        let outcome = (|| {
            if size > 1 {
                ranks =
                    Ranks::new(session.insert(Session::start(self.timeout)?).world(), placement);
            }
            if let Some(devices) = devices {
                let topology = Topology::new(size / devices, devices)?;
                ranks = Ranks::new(ranks.group().clone().with_topology(topology)?, placement);
            }
            journal.join(ranks.group())?;
            let claimed = if ranks.rank() == 0 { claim() } else { Ok(()) };
            ranks.agree("locking the folder", claimed).inspect_err(|_| {
                if ranks.fails_in_step() {
                    journal.withdraw();
                }
            })?;
            if let Some(own) = folder.filter(|_| journal.logs().is_none()) {
                journal.keep_in(logs_of(own.out), own.take_over(rank.0));
            }
            work(&ranks, &|step, activity| journal.advance(step, activity))
        })();
        let end = End::of(&outcome, rank);
        let in_step = outcome.is_ok() || ranks.fails_in_step();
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
        ranks.group().abort(journal.activity(), format_args!("{error:#}"));
        watchdog::leave_after(watchdog::LINGER)
    }
}
