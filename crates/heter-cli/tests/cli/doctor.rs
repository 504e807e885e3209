//! What `doctor` says of a job in one process.

use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::scratch::{Scratch, clicks, signal, wait_for};

const TRAIN: &str = "train --job-dir job --model lr --threads 1";

/// A job that goes on until it is dropped.
struct Endless(Child);

impl Drop for Endless {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Scratch {
    fn with_part(text: &str) -> Self {
        let scratch = Self::with_clicks(0);
        std::fs::create_dir_all(scratch.path("job/data")).unwrap();
        scratch.write("job/data/0", text);
        scratch
    }

    /// Returns as soon as the job has a status.
    fn start(&self, flags: &str) -> Endless {
        let mut command = self.command(&format!("{TRAIN} --epochs 100000000 {flags}"));
        let job = Endless(command.stderr(Stdio::null()).spawn().unwrap());
        wait_for("a status", || self.status(0).filter(|status| status["pid"] == job.0.id()));
        job
    }

    fn await_save(&self) {
        wait_for("a save", || (self.saved_steps("job/output") > 0).then_some(()));
    }

    fn cause(&self) -> String {
        self.json("doctor job")["cause"].as_str().unwrap().into()
    }
}

#[test]
fn a_job_is_running_from_its_first_record_and_not_after_its_death() {
    let scratch = Scratch::with_part(&clicks(0..500));
    for _ in 0..5 {
        let job = scratch.start("--resume");
        assert_eq!(scratch.cause(), "running");
        drop(job);
        // Which of the two depends on whether the last line of its log has been written.
        assert!(["killed", "ended"].contains(&&*scratch.cause()));
    }
}

#[test]
fn a_frozen_job_is_silent() {
    let scratch = Scratch::with_part(&clicks(0..500));
    let job = scratch.start("--timeout 2");
    assert!(signal("STOP", job.0.id()));
    assert_eq!(wait_for("silence", || Some(scratch.cause()).filter(|c| c != "running")), "silent");
}

#[test]
fn users_text_is_never_taken_for_a_cause() {
    for text in ["out of memory", "Connection reset", "stopped by a signal", "loss is not finite"] {
        let scratch = Scratch::with_part(&(clicks(0..5000) + text + ",1,2,sun,3\n"));
        scratch.fails(TRAIN, 1, &[text]);
        assert_eq!(scratch.cause(), "error", "{text}");
    }
    let scratch = Scratch::with_part(&clicks(0..500).replace("page", "No space left on device"));
    let job = scratch.start("--save-every 1");
    scratch.await_save();
    assert_eq!(scratch.cause(), "running");
    drop(job);
    assert_eq!(
        wait_for("its last line", || Some(scratch.cause()).filter(|c| c != "ended")),
        "killed"
    );
}

#[test]
fn a_job_that_is_refused_the_folder_changes_no_record() {
    let scratch = Scratch::with_part(&clicks(0..500));
    let mut first = scratch.start("--save-every 1");
    scratch.await_save();
    assert!(signal("STOP", first.0.id()));
    std::thread::sleep(std::time::Duration::from_millis(300));
    let before = scratch.files("job/output/logs");
    scratch.fails(&format!("{TRAIN} --resume"), 1, &["another writer"]);
    scratch.fails("train job/data/0 --out job/output --resume", 1, &["another writer"]);
    assert!(scratch.files("job/output/logs") == before);

    assert!(signal("TERM", first.0.id()) && signal("CONT", first.0.id()));
    first.0.wait().unwrap();
    scratch.fails(TRAIN, 1, &["already holds a checkpoint"]);
    assert_eq!(scratch.cause(), "signal");

    let _writer = heter_ps::checkpoint::Writer::lock(scratch.path("other/output")).unwrap();
    let before = scratch.files("other/output");
    scratch.fails("train --job-dir other", 1, &["another writer"]);
    assert!(scratch.files("other/output") == before);
}

#[test]
fn a_limit_on_the_size_of_files_counts_as_a_full_disk() {
    let scratch = Scratch::with_part(&clicks(0..5000));
    let (mut shell, script) = (Command::new("sh"), "ulimit -f 16; exec \"$0\" train --job-dir job");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_heter-ps")]).current_dir(scratch.path(""));
    assert_eq!(shell.output().unwrap().status.code(), Some(1));
    assert_eq!(scratch.cause(), "disk_full");
}

#[test]
fn a_folder_of_data_called_logs_gets_no_records() {
    let scratch = Scratch::with_clicks(0);
    std::fs::create_dir_all(scratch.path("model/logs")).unwrap();
    scratch.write("model/logs/monday.csv", clicks(0..100));
    scratch.stdout("train model/logs --out model");
    assert_eq!(scratch.files("model/logs").len(), 1);
}

#[test]
fn the_records_of_the_first_release_are_understood() {
    let failed = |message: &str| json!({"failed": {"message": message}});
    let full = "cannot save step 9: a: cannot write: No space left on device (os error 28)";
    for (end, last_line, cause) in [
        (json!("finished"), "", "finished"),
        (failed("stopped by a signal; step 7 is saved in job/output"), "", "signal"),
        (failed("step 3: the loss is not finite: training diverged; lower --lr"), "", "non_finite"),
        (failed(full), "", "disk_full"),
        (failed("job/data/0:7: column 1: 'out of memory' is no label"), "", "error"),
        (json!(null), "== the process is gone\n", "killed"),
        (json!(null), "", "ended"),
    ] {
        let scratch = Scratch::with_part("");
        std::fs::create_dir_all(scratch.path("job/output/logs")).unwrap();
        let status = json!({
            "rank": 0, "ranks": 1, "host": "a", "pid": 7, "started": 1e9, "written": 1.1e9,
            "period": 2.0, "pause": null, "attempt": 1e9, "step": 7, "activity": "training",
            "operation": "", "rounds": 0, "waiting": false, "memory": null, "end": end,
        });
        scratch.write("job/output/logs/rank-0.status", status.to_string());
        let log = "== start of rank 0 of 1 on a, process 7\ncategory (id): Out of memory\n";
        scratch.write("job/output/logs/rank-0.log", log.to_owned() + last_line);
        assert_eq!(scratch.cause(), cause);
    }
}
