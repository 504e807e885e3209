//! A job with a rank that fails ends, keeps its last checkpoint, and `doctor` names that rank.

use serde_json::Value;

use super::{Job, signal, wait_for};
use crate::scratch::{Scratch, clicks};

const TRAIN: &str = "train --job-dir job --dim 4 --batch 30 --resume";
/// With this deadline a job that goes on forever must end.
const ENDLESS: &str = "--epochs 1000000 --timeout 8";
const STEPS: u64 = 10;

/// A job folder of three parts, with the checkpoint and the logs of one epoch.
fn trained_once() -> Scratch {
    let scratch = Scratch::with_clicks(300);
    scratch.stdout("split clicks.csv --parts 3 --to job/data");
    scratch.json_of(3, TRAIN);
    scratch
}

/// Checks what `doctor` says, and that the checkpoint is whole and trains on.
#[track_caller]
fn assert_diagnosis(scratch: &Scratch, cause: &str, rank: Option<u64>) -> Value {
    let doctor = scratch.json("doctor job");
    assert_eq!(
        (doctor["cause"].as_str(), doctor["rank"].as_u64()),
        (Some(cause), rank),
        "{doctor}"
    );
    let text = scratch.stdout("doctor job");
    assert!(text.contains(doctor["remedy"].as_str().unwrap()), "{text}");
    scratch.stdout("verify job/output");
    let epochs = doctor["step"].as_u64().unwrap() / STEPS + 2;
    let epochs = epochs.max(doctor["checkpoint_step"].as_u64().unwrap() / STEPS + 2);
    scratch.stdout(&format!("{TRAIN} --epochs {epochs}"));
    doctor
}

/// Stops rank 1 while the files of a checkpoint are being written, and returns its process id.
fn stop_in_a_save(job: &mut Job) -> u64 {
    let (pid, output) = (job.pid_after(1, STEPS), job.scratch.path("job/output"));
    let is_being_written = |entry: std::fs::DirEntry| {
        let is_staged =
            entry.file_name().to_string_lossy().starts_with('.') && entry.path().is_dir();
        let files = std::fs::read_dir(entry.path()).map_or(0, Iterator::count);
        is_staged && files > 0 && !entry.path().join("manifest.json").exists()
    };
    wait_for("a save", || {
        assert!(signal("STOP", pid));
        // The others go on as far as they can without it.
        std::thread::sleep(std::time::Duration::from_millis(200));
        let is_saving = std::fs::read_dir(&output).unwrap().flatten().any(is_being_written);
        assert!(is_saving || signal("CONT", pid));
        is_saving.then_some(pid)
    })
}

#[test]
fn a_rank_that_exits_or_stops_before_start_up() {
    // The launcher may end the job at once, so the rank lets the others leave their records first.
    let fresh = "[ $(find job/output/logs -name '*.status' -newer stdout | wc -l) = 2 ]";
    for fault in ["exit 1", "kill -s STOP $$"] {
        let scratch = trained_once();
        let prelude = format!("until {fresh}; do sleep 0.05; done; {fault}");
        let job = scratch.launch(3, &prelude, &format!("{TRAIN} {ENDLESS}"));
        job.fails(if fault == "exit 1" { "" } else { "rank 1 did not join start-up within 8s" });
        assert_diagnosis(&scratch, "never_started", Some(1));
    }
}

#[test]
fn a_rank_that_is_killed_in_a_step() {
    for rank in [0, 2] {
        let scratch = trained_once();
        let mut job = scratch.launch(3, "", &format!("{TRAIN} {ENDLESS}"));
        let pid = job.pid_after(rank, STEPS);
        assert_eq!(scratch.json("doctor job")["cause"], "running");
        assert!(signal("KILL", pid));
        job.fails("");
        assert_diagnosis(&scratch, "killed", Some(rank as u64));
    }
}

#[test]
fn a_rank_that_is_stopped_in_a_step() {
    let scratch = trained_once();
    let mut job = scratch.launch(3, "", &format!("{TRAIN} {ENDLESS} --ranks-per-node 1"));
    assert!(signal("STOP", job.pid_after(2, STEPS)));
    job.fails("rank 2 did not join");
    let doctor = assert_diagnosis(&scratch, "silent", Some(2));
    assert!(doctor["echoes"][0].as_str().unwrap().contains("within 8s"), "{doctor}");
}

#[test]
fn a_rank_that_is_killed_or_stopped_in_a_save() {
    for cause in ["killed", "silent"] {
        let scratch = trained_once();
        let mut job = scratch.launch(3, "", &format!("{TRAIN} {ENDLESS} --save-every 1"));
        let pid = stop_in_a_save(&mut job);
        assert!(cause == "silent" || signal("KILL", pid));
        job.fails(if cause == "silent" { "the checkpoint within 8s" } else { "" });
        assert_diagnosis(&scratch, cause, Some(1));
    }
}

#[test]
fn a_rank_that_hangs_on_its_data() {
    let scratch = trained_once();
    let swap = "set -- train --job-dir job --dim 4 --batch 30 --resume --timeout 8 --test pipe";
    let job = scratch.launch(3, &format!("mkfifo pipe; {swap}"), &format!("{TRAIN} --timeout 8"));
    job.fails("rank 1 did not join opening the data within 8s");
    let doctor = assert_diagnosis(&scratch, "slow", Some(1));
    assert!(doctor["evidence"].as_str().unwrap().contains("opening the data"), "{doctor}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_rank_that_cannot_write_its_files() {
    let scratch = trained_once();
    let line = format!("{TRAIN} --epochs 1000000 --save-every 50");
    let mut job = scratch.launch(3, "trap '' XFSZ", &line);
    let pid = job.pid_after(1, STEPS);
    // As on a full disk, its status can still be overwritten, but no table fits.
    let limit = libc::rlimit { rlim_cur: 2048, rlim_max: 2048 };
    // SAFETY: the pointers are null or valid.
    let set = unsafe { libc::prlimit(pid as _, libc::RLIMIT_FSIZE, &limit, std::ptr::null_mut()) };
    assert_eq!(set, 0);
    job.fails("failed on rank 1");
    assert_diagnosis(&scratch, "disk_full", Some(1));
}

/// The diagnosis of a fresh job whose second part is `part`.
fn diagnose(part: String, prelude: &str, flags: &str, phrase: &str) -> Value {
    let scratch = Scratch::with_clicks(300);
    scratch.stdout("split clicks.csv --parts 3 --to job/data");
    scratch.write("job/data/1", part);
    scratch.launch(3, prelude, &format!("train --job-dir job {flags}")).fails(phrase);
    scratch.json("doctor job")
}

#[cfg(target_os = "linux")]
#[test]
fn a_rank_that_runs_out_of_memory() {
    let flags = "--dim 1024 --batch 180000";
    // Every id is new, so the rows of this rank's one batch alone take 737 MB.
    let lines = (0..60_000).map(|id| format!("{},{id},{id},sun,{id}\n", id % 2));
    let doctor = diagnose(clicks(0..0) + &lines.collect::<String>(), "ulimit -d 700000", flags, "");
    assert_eq!((&doctor["cause"], &doctor["rank"]), (&"no_memory".into(), &1.into()), "{doctor}");
}

#[test]
fn a_rank_with_a_bad_line() {
    let doctor = diagnose(clicks(0..70_000) + "1,2\n", "", "--batch 30000", "data/1:70002");
    assert_eq!((&doctor["cause"], &doctor["rank"]), (&"error".into(), &1.into()), "{doctor}");
    assert_eq!(doctor["echoes"].as_array().unwrap().len(), 2);
}

#[test]
fn a_job_that_diverges() {
    let doctor = diagnose(clicks(0..100), "", "--optimizer sgd --lr 1e30 --batch 9", "finite");
    assert_eq!(doctor["cause"], "non_finite", "{doctor}");
}
