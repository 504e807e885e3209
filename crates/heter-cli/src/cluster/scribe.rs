//! A rank's log: a copy of its standard error, with what MPI and the allocator print there.
//!
//! A small child process makes the copy, and adds a last line when the rank is gone. A launcher that
//! cleans up kills a rank's whole process group, the child included. So that line, after a rank that
//! recorded no end, tells the one that died first from those that were killed for it.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::status::Status;

/// What the first line of each attempt starts with.
pub(super) const FIRST_LINE: &str = "== start of rank ";
pub(super) const LAST_LINE: &str = "== the process is gone";

/// How long the child may take to end. Its volume may hang.
const PATIENCE: Duration = Duration::from_secs(1);

static CHILD: Mutex<Option<Child>> = Mutex::new(None);

/// Appends all that this process writes to standard error to `log` as well.
pub(super) fn start(log: &Path, status: &Status) -> io::Result<()> {
    let Status { rank, ranks, host, pid, .. } = status;
    let line = format!("{FIRST_LINE}{rank} of {ranks} on {host}, process {pid}\n");
    OpenOptions::new().append(true).create(true).open(log)?.write_all(line.as_bytes())?;
    // Without a shell the log stays short, and the status still tells most.
    #[cfg(unix)]
    let _ = copy_standard_error(log);
    Ok(())
}

/// Ends the copy, in a rank that is about to fail.
///
/// MPICH's launcher ends a job when a rank's link closes before the rank is reaped. A child that
/// outlived the rank would hold the link open, and leave a job with a stopped rank hanging.
pub(super) fn finish() {
    let Some(mut child) = CHILD.lock().take() else { return };
    #[cfg(unix)]
    let _ = OpenOptions::new().write(true).open("/dev/null").and_then(redirect_standard_error);
    let start = Instant::now();
    while matches!(child.try_wait(), Ok(None)) && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(2));
    }
}

#[cfg(unix)]
fn copy_standard_error(log: &Path) -> io::Result<()> {
    // The child inherits the rank's links to the launcher, which so hears of a death only after the
    // last line is written. `cat` carries on if `tee` cannot.
    let script = r#"trap '' INT TERM HUP; tee -a -- "$0" >&2; cat >&2; echo "$1" >>"$0""#;
    let (reader, writer) = io::pipe()?;
    let mut shell = std::process::Command::new("sh");
    *CHILD.lock() = Some(shell.args(["-c", script]).arg(log).arg(LAST_LINE).stdin(reader).spawn()?);
    redirect_standard_error(writer)
}

#[cfg(unix)]
#[allow(unsafe_code)]
fn redirect_standard_error(to: impl std::os::fd::AsRawFd) -> io::Result<()> {
    // SAFETY: both descriptors are open, and standard error stays a valid one to write to.
    match unsafe { libc::dup2(to.as_raw_fd(), libc::STDERR_FILENO) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
