//! A temporary folder in which to run the binary.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use heter_table::owner_hash;
use serde_json::Value;
use tempfile::TempDir;

pub(crate) struct Scratch(TempDir);

impl Scratch {
    /// A folder with `clicks.csv`, of `examples` examples.
    pub(crate) fn with_clicks(examples: u64) -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        scratch.write("clicks.csv", clicks(0..examples));
        scratch
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    /// `heter-ps` with the words of `line` as its arguments.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_heter-ps"));
        command.args(line.split_whitespace()).current_dir(self.0.path());
        command
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub(crate) fn stdout(&self, line: &str) -> String {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        assert!(status.success(), "{line}: {status}\n{}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    /// The standard error of a command that must succeed.
    #[track_caller]
    pub(crate) fn notes(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        let notes = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{line}: {notes}");
        notes
    }

    /// The result of a command under `--json`, without the one field that depends on the clock.
    #[track_caller]
    pub(crate) fn json(&self, line: &str) -> Value {
        let mut result: Value =
            serde_json::from_str(&self.stdout(&format!("{line} --json"))).unwrap();
        result.as_object_mut().unwrap().remove("examples_per_s");
        result
    }

    /// The status of a rank of the job in the folder `job`, once it has one.
    pub(crate) fn status(&self, rank: usize) -> Option<Value> {
        let path = self.path(&format!("job/output/logs/rank-{rank}.status"));
        serde_json::from_slice(&std::fs::read(path).ok()?).ok()
    }

    /// The name and content of each file in `folder`.
    pub(crate) fn files(&self, folder: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        let paths = std::fs::read_dir(self.path(folder)).unwrap().map(|file| file.unwrap().path());
        paths.map(|path| (path.clone(), std::fs::read(path).unwrap_or_default())).collect()
    }

    /// Checks that a command exits with `code`, prints no result, and says all of `phrases`.
    #[track_caller]
    pub(crate) fn fails(&self, line: &str, code: i32, phrases: &[&str]) {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        let stderr = String::from_utf8_lossy(&stderr);
        assert_eq!((status.code(), stdout.len()), (Some(code), 0), "{line}: {stderr}");
        assert!(phrases.iter().all(|phrase| stderr.contains(phrase)), "{line}: {stderr}");
    }
}

/// Polls until something is `found`. The bound is for a busy machine, and no measure of speed.
#[track_caller]
pub(crate) fn wait_for<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(300), "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[cfg(unix)]
pub(crate) fn signal(name: &str, pid: impl Into<u64>) -> bool {
    let script = format!("kill -s {name} {}", pid.into());
    Command::new("sh").args(["-c", &script]).status().unwrap().success()
}

/// CSV in which a click needs a user and an item of the same parity, so that only vectors can
/// predict it, and a sunny day, which a weight can. The page is noise with many rare values.
pub(crate) fn clicks(examples: std::ops::Range<u64>) -> String {
    let mut text = String::from("click,user,item,weather,page\n");
    for example in examples {
        let [user, item, sky, page] = [0, 1, 2, 3].map(|column| owner_hash(4 * example + column));
        let (user, item, sunny, page) = (user % 20, item % 10, sky % 4 != 0, page % 500);
        let click = u8::from(user % 2 == item % 2 && sunny);
        writeln!(text, "{click},{user},{item},{},{page}", if sunny { "sun" } else { "rain" })
            .unwrap();
    }
    text
}
