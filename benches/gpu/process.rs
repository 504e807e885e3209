//! Runs child processes under one deadline.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use serde::Serialize;

const SANITIZER: &str = "compute-sanitizer";
/// How much of a failed process's output the report keeps.
const TAIL_LINES: usize = 40;

/// A tool of compute-sanitizer.
#[derive(Clone, Copy, Debug, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Tool {
    Memcheck,
    Racecheck,
    Initcheck,
    Synccheck,
}

pub(crate) struct Launcher {
    deadline: Instant,
    pub(crate) sanitizer: Option<Tool>,
}

impl Launcher {
    pub(crate) fn new(deadline: Instant, sanitizer: Option<Tool>) -> Result<Self> {
        if sanitizer.is_some() {
            let found = Command::new(SANITIZER).arg("--version").output();
            found
                .with_context(|| format!("--sanitize needs {SANITIZER} on PATH or in CUDA_HOME"))?;
        }
        Ok(Self { deadline, sanitizer })
    }

    /// A command for a `program` that uses the GPU.
    pub(crate) fn on_gpu(&self, program: &Path) -> Command {
        let Some(tool) = self.sanitizer else { return Command::new(program) };
        let mut command = Command::new(SANITIZER);
        command.args(["--tool", &format!("{tool:?}").to_lowercase(), "--error-exitcode", "86"]);
        // Some tests provoke errors of the driver, and some never call it. Neither is a finding.
        command.args(["--report-api-errors", "no", "--require-cuda-init", "no"]);
        command.args([OsStr::new("--print-limit"), "3".as_ref(), program.as_ref()]);
        command
    }

    /// The standard output of `command`, if it succeeds by the deadline and within `limit`.
    pub(crate) fn run(&self, command: &mut Command, limit: Duration) -> Result<String> {
        let start = Instant::now();
        ensure!(start < self.deadline, "the time was up before its turn; raise --seconds");
        // A sanitizer slows kernels down by orders of magnitude.
        let limit = if self.sanitizer.is_some() { self.deadline - start } else { limit };
        let (out, err) = (tempfile::tempfile()?, tempfile::tempfile()?);
        command.stdin(Stdio::null()).stdout(out.try_clone()?).stderr(err.try_clone()?);
        let spawned = command.spawn();
        let mut child =
            spawned.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let problem = loop {
            match child.try_wait()? {
                Some(status) if status.success() => return read(out),
                Some(status) => break status.to_string(),
                None if Instant::now() < self.deadline.min(start + limit) => {}
                None => {
                    child.kill()?;
                    child.wait()?;
                    break format!("stopped after {:.0?}", start.elapsed());
                }
            }
            std::thread::sleep(Duration::from_millis(10));
        };
        let output = read(out)? + &read(err)?;
        let lines: Vec<_> = output.lines().filter(|line| !line.is_empty()).collect();
        bail!("{problem}\n{}", lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
    }
}

fn read(mut file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The JSON object that a program printed, among the lines of a sanitizer.
pub(crate) fn json_in(output: &str) -> Result<serde_json::Value> {
    let lines = output.lines().filter(|line| !line.starts_with("========="));
    serde_json::from_str(&lines.collect::<String>())
        .with_context(|| format!("no JSON in {output:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_and_a_hang_are_errors_with_their_output() {
        let launcher = Launcher::new(Instant::now() + Duration::from_secs(600), None).unwrap();
        let run = |script: &str, seconds| {
            let outcome =
                launcher.run(Command::new("sh").args(["-c", script]), Duration::from_secs(seconds));
            outcome.map_err(|error| error.to_string())
        };
        assert_eq!(run("echo out; echo err >&2", 600), Ok("out\n".into()));
        assert_eq!(
            run("echo out; echo err >&2; exit 3", 600),
            Err("exit status: 3\nout\nerr".into())
        );
        assert!(run("exec sleep 600", 0).unwrap_err().starts_with("stopped after"));
    }

    #[test]
    fn nothing_starts_after_the_deadline() {
        let launcher = Launcher::new(Instant::now(), None).unwrap();
        let error = launcher.run(&mut Command::new("true"), Duration::from_secs(1)).unwrap_err();
        assert!(error.to_string().contains("--seconds"), "{error}");
    }
}
