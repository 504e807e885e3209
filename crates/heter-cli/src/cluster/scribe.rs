//! A rank's log: a copy of its standard error, with what MPI and the allocator print there.
//!
//! A small child process makes the copy, and adds a last line when the rank is gone. A launcher that
//! cleans up kills a rank's whole process group, the child included. So that line, after a rank that
//! recorded no end, tells the one that died first from those that were killed for it.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::Path;

use super::status::Status;

/// What the first line of each attempt starts with.
pub(super) const FIRST_LINE: &str = "== start of rank ";
pub(super) const LAST_LINE: &str = "== the process is gone";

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

#[cfg(unix)]
#[allow(unsafe_code)]
fn copy_standard_error(log: &Path) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    // The child inherits the rank's links to the launcher, which so hears of a death only after the
    // last line is written. `cat` carries on if `tee` cannot.
    let script = r#"trap '' INT TERM HUP; tee -a -- "$0" >&2; cat >&2; echo "$1" >>"$0""#;
    let (reader, writer) = io::pipe()?;
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", script]).arg(log).arg(LAST_LINE).stdin(reader).spawn()?;
    // SAFETY: both descriptors are open, and standard error stays a valid one to write to.
    match unsafe { libc::dup2(writer.as_raw_fd(), libc::STDERR_FILENO) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
