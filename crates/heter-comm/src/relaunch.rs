//! Runs a test as the ranks of an MPI job.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::Launch;

/// The launcher with its options, separated by line breaks. `cargo xtask test mpi` sets it.
const LAUNCHER: &str = "HETER_MPIEXEC";

/// The folder in which each rank that has passed leaves a file.
const PASSED: &str = "HETER_RANKS_PASSED";

/// The launcher's command for `ranks` processes on this machine; add the program.
pub fn launcher(ranks: usize) -> Command {
    let words = std::env::var(LAUNCHER).unwrap_or_else(|_| "mpiexec".to_owned());
    let mut words = words.lines();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).args(["-n", &ranks.to_string()]).stdin(std::process::Stdio::null());
    command
}

/// In a test: starts that test again as a job of each of `sizes`, whose ranks run `rank`.
///
/// # Panics
/// Unless `rank` returns on every rank.
pub fn test_as_ranks(sizes: &[usize], rank: impl FnOnce()) {
    if let Some((launch, dir)) = Launch::detect().zip(std::env::var_os(PASSED)) {
        rank();
        let dir = Path::new(&dir);
        std::fs::write(dir.join(launch.rank.0.to_string()), "").expect("the folder is writable");
        // A job that a test has broken cannot meet again, and ends with its first process.
        let deadline = Instant::now() + Duration::from_secs(120);
        while passed(dir) < launch.size && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(20));
        }
        return;
    }
    let thread = std::thread::current();
    let test = thread.name().expect("the harness names a thread after its test");
    let program = std::env::current_exe().expect("the test program has a path");
    for &size in sizes {
        let dir = std::env::temp_dir().join(format!("heter-{}-{test}-{size}", std::process::id()));
        std::fs::create_dir(&dir).expect("the temporary folder is writable");
        let mut job = launcher(size);
        job.arg(&program).args([test, "--exact", "--nocapture"]).env(PASSED, &dir);
        let (output, passed) = (job.output(), passed(&dir));
        std::fs::remove_dir_all(&dir).expect("the temporary folder is writable");
        let output = output.expect("no MPI launcher: run `cargo xtask test mpi`");
        let log = [output.stdout, output.stderr].concat();
        assert_eq!(passed, size, "of {size} ranks:\n{}", String::from_utf8_lossy(&log));
    }
}

fn passed(dir: &Path) -> usize {
    std::fs::read_dir(dir).map_or(0, Iterator::count)
}
