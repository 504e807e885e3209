//! Keeps the rank's status fresh, and bounds the waits that MPI cannot: its start and its end, and
//! a call that never returns.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use super::cause::Cause;
use super::diagnosis::{laggard, latest_attempt};
use super::journal::{Journal, START_UP};
use super::status::{End, Status};
use crate::output::alert;

/// How long a failing rank stays, since its exit makes the launcher kill those that have yet to
/// record what they saw.
pub(super) const LINGER: Duration = Duration::from_millis(700);
/// How long after its deadline a round has to fail by itself, which gives the better error.
const GRACE: Duration = Duration::from_secs(3);
const LOOK: Duration = Duration::from_millis(100);
/// The longest time between two writes of the status.
const PERIOD: Duration = Duration::from_secs(2);

/// The time between two writes of the status.
pub(super) fn period(timeout: Duration) -> Duration {
    (timeout / 20).clamp(LOOK, PERIOD)
}

pub(super) fn start(journal: Arc<Journal>, timeout: Duration) -> Result<()> {
    let (writer, period) = (journal.clone(), period(timeout));
    spawn("status", move || {
        loop {
            thread::sleep(period);
            writer.write(|_| {});
        }
    })?;
    // This thread touches no file until it fires, so a volume that hangs cannot hold it up.
    spawn("watchdog", move || {
        loop {
            thread::sleep(LOOK);
            let Some((operation, waited)) = journal.wait() else { continue };
            if waited > if operation == START_UP { timeout } else { timeout + GRACE } {
                fire(&journal, &operation, timeout);
            }
        }
    })
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = thread::Builder::new().name(name.into()).spawn(work);
    thread.map(drop).context("cannot start the watchdog")
}

fn fire(journal: &Journal, operation: &str, timeout: Duration) -> ! {
    _ = spawn("last resort", || leave_after(GRACE));
    let own = journal.status();
    let all = journal.logs().and_then(|logs| Status::read_all(&logs).ok()).map(latest_attempt);
    let (late, remedy) = match &all {
        Some(all) => (laggard(all, own.ranks), "check that the ranks can reach each other"),
        None => (None, "with --job-dir or --out the ranks keep the records that name it"),
    };
    let message = match late {
        Some(rank) => format!("rank {rank} did not join {operation} within {timeout:?}"),
        None => format!("a rank did not join {operation} within {timeout:?}; {remedy}"),
    };
    alert(format_args!("error: rank {}: {message}", own.rank));
    journal.end(match late {
        Some(rank) => End::GaveUp { rank, message },
        None => End::Failed { cause: Some(Cause::Unreachable), message },
    });
    leave_after(LINGER)
}

/// Ends the process without the exit handlers, which may call into the MPI that is stuck. The
/// launcher then ends the other ranks.
pub(super) fn leave_after(delay: Duration) -> ! {
    thread::sleep(delay);
    super::log::finish();
    signal_hook::low_level::exit(1)
}
