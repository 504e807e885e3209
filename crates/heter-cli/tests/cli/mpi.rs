//! Jobs of several processes under a real launcher.

mod failures;
mod training;

use std::fs::File;
use std::process::Child;

use serde_json::Value;

use crate::scratch::{Scratch, signal, wait_for};

/// A launcher with its ranks.
struct Job<'a> {
    scratch: &'a Scratch,
    launcher: Child,
}

/// How a job ended.
struct Ended {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Scratch {
    /// Starts `ranks` of `heter-ps` with the words of `line`. On rank 1, a shell first runs `prelude`.
    fn launch(&self, ranks: usize, prelude: &str, line: &str) -> Job<'_> {
        let is_second = r#"[ "${PMI_RANK:-$OMPI_COMM_WORLD_RANK}" = 1 ]"#;
        let script = format!("if {is_second}; then :; {prelude}\nfi; exec \"$0\" \"$@\"");
        let mut command = heter_comm::internal::launcher(ranks);
        command.args(["sh", "-c", &script, env!("CARGO_BIN_EXE_heter-ps")]);
        command.args(line.split_whitespace()).current_dir(self.path(""));
        let [stdout, stderr] =
            ["stdout", "stderr"].map(|name| File::create(self.path(name)).unwrap());
        let launcher = command.stdout(stdout).stderr(stderr).spawn();
        Job {
            scratch: self,
            launcher: launcher.expect("no MPI launcher: run `cargo xtask test mpi`"),
        }
    }

    /// The one result of a job that must succeed.
    #[track_caller]
    fn json_of(&self, ranks: usize, line: &str) -> Value {
        let Ended { code, stdout, stderr } =
            self.launch(ranks, "", &format!("{line} --json")).end();
        assert_eq!(code, Some(0), "{line}\n{stderr}");
        serde_json::from_str(&stdout).unwrap()
    }
}

impl Job<'_> {
    /// The process id of `rank`, once it has trained beyond `step`.
    #[track_caller]
    fn pid_after(&mut self, rank: usize, step: u64) -> u64 {
        wait_for("a step", || {
            let stderr = || std::fs::read_to_string(self.scratch.path("stderr")).unwrap();
            assert!(self.launcher.try_wait().unwrap().is_none(), "{}", stderr());
            let status = self.scratch.status(rank)?;
            (status["step"].as_u64()? > step && status["end"].is_null())
                .then(|| status["pid"].as_u64())?
        })
    }

    #[track_caller]
    fn end(mut self) -> Ended {
        let code = wait_for("the end of the job", || self.launcher.try_wait().unwrap()).code();
        let read = |name| std::fs::read_to_string(self.scratch.path(name)).unwrap();
        Ended { code, stdout: read("stdout"), stderr: read("stderr") }
    }

    /// Checks that the job fails, and that some rank says `phrase`.
    #[track_caller]
    fn fails(self, phrase: &str) -> Ended {
        let ended = self.end();
        assert!(ended.code != Some(0) && ended.stderr.contains(phrase), "{}", ended.stderr);
        ended
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        // The ranks follow their launcher.
        _ = self.launcher.kill();
        _ = self.launcher.wait();
    }
}
