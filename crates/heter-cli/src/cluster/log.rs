//! A rank's log, the lock on it, and the capture of what MPI and the runtime print.
//!
//! The program's own notes, which quote users' text, go straight to the log. Only libraries still
//! write to standard error, which a child process copies to the log and to the rank's *system file*.
//! `doctor` reads that file and not the log.
//!
//! The child adds a last line when the rank is gone. A launcher that cleans up kills a rank's whole
//! process group, the child included. So that line, after a rank that recorded no end, tells the
//! rank that died first from those that were killed for it.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::status::{Status, file_of};

pub(super) const LAST_LINE: &str = "== the process is gone\n";

/// So many bytes of a file's end are read.
const TAIL_BYTES: u64 = 256 << 10;
/// How long the child may take to end. Its volume may hang.
const CHILD_WAIT: Duration = Duration::from_secs(1);

static CHILD: Mutex<Option<Child>> = Mutex::new(None);

/// Opens the log of `rank` for appending, and creates it if need be.
pub(super) fn open(logs: &Path, rank: usize) -> io::Result<File> {
    std::fs::create_dir_all(logs)?;
    File::options().append(true).create(true).open(file_of(logs, rank, "log"))
}

/// Whether a process holds the lock on the log of `rank`, where the file system can tell.
pub(super) fn is_locked(logs: &Path, rank: usize) -> Option<bool> {
    match File::open(file_of(logs, rank, "log")).ok()?.try_lock_shared() {
        Ok(()) => Some(false),
        Err(TryLockError::WouldBlock) => Some(true),
        Err(TryLockError::Error(_)) => None,
    }
}

/// Sends all that this process says to `log` as well, which stays open and so keeps its lock.
pub(super) fn start(logs: &Path, mut log: File, status: &Status) -> io::Result<()> {
    let Status { rank, ranks, host, pid, .. } = status;
    let line = format!("== start of rank {rank} of {ranks} on {host}, process {pid}\n");
    let written = log.write_all(line.as_bytes());
    #[cfg(unix)]
    {
        let terminal = std::os::fd::AsFd::as_fd(&io::stderr()).try_clone_to_owned()?;
        crate::output::send_notes_to([terminal.into(), log]);
        // Without a shell there is no system file, and the status still tells most.
        _ = capture_standard_error(logs, *rank);
    }
    written
}

/// Ends the capture, in a rank that is about to exit.
///
/// MPICH's launcher ends a job when a rank's link closes before the rank is reaped. A child that
/// outlived the rank would hold the link open, and leave the other ranks waiting.
pub(super) extern "C" fn finish() {
    let Some(mut child) = CHILD.lock().take() else { return };
    #[cfg(unix)]
    let _ = File::options().write(true).open("/dev/null").and_then(redirect_standard_error);
    let start = Instant::now();
    while matches!(child.try_wait(), Ok(None)) && start.elapsed() < CHILD_WAIT {
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// What libraries have printed in the latest attempt of `rank`, and then [`LAST_LINE`] if it is due.
pub(super) fn system_output(logs: &Path, rank: usize) -> String {
    tail(&file_of(logs, rank, "system")).unwrap_or_else(|_| {
        // Release 0.1 has only the log, in which no other line can be told from users' text.
        let log = tail(&file_of(logs, rank, "log")).unwrap_or_default();
        if log.ends_with(LAST_LINE) { LAST_LINE.into() } else { String::new() }
    })
}

fn tail(path: &Path) -> io::Result<String> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Gives `rank` an empty system file. It is a new one, since the child of an earlier attempt may
/// still have the old one open.
pub(super) fn reset_system_output(logs: &Path, rank: usize) {
    let path = file_of(logs, rank, "system");
    _ = std::fs::remove_file(&path);
    _ = File::create(path);
}

#[cfg(unix)]
#[allow(unsafe_code)]
fn capture_standard_error(logs: &Path, rank: usize) -> io::Result<()> {
    // The child inherits the rank's links to the launcher, which so hears of a death only after the
    // last line is written. `cat` carries on if `tee` cannot.
    let script = r#"trap '' INT TERM HUP XFSZ; tee -a -- "$0" "$1" >&2; cat >&2
        printf %s "$2" 2>&-; printf %s "$2" 2>&- >>"$1""#;
    let [system, log] = ["system", "log"].map(|extension| file_of(logs, rank, extension));
    let (reader, writer) = io::pipe()?;
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", script]).args([&system, &log]).arg(LAST_LINE);
    *CHILD.lock() =
        Some(shell.stdin(reader).stdout(File::options().append(true).open(system)?).spawn()?);
    // MPI calls `exit` itself when its start fails.
    // SAFETY: `finish` is part of the program, and uses nothing that an exit tears down.
    unsafe { libc::atexit(finish) };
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
