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
        // Steps go on beside the save, so the others may miss the rank in either.
        job.fails(if cause == "silent" { "rank 1 did not join" } else { "" });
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
    let mut job = scratch.launch(3, "", &line);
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

#[test]
fn a_job_is_running_while_it_waits_for_a_rank_to_start() {
    let scratch = trained_once();
    let earlier = [0, 2].map(|rank| scratch.status(rank).unwrap()["pid"].clone());
    let job = scratch.launch(3, "until [ -e go ]; do sleep 0.05; done", TRAIN);
    for (rank, earlier) in [0, 2].into_iter().zip(earlier) {
        wait_for("a record", || scratch.status(rank).filter(|own| own["pid"] != earlier));
    }
    let doctor = scratch.json("doctor job");
    scratch.write("go", "");
    assert_eq!(doctor["cause"], "running", "{doctor}");
    assert_eq!(doctor["evidence"], "2 of 3 ranks have started, and wait for rank 1");
    assert_eq!(job.end().code, Some(0));
}

#[test]
fn a_second_job_of_more_ranks_leaves_the_records_of_the_first_alone() {
    let scratch = trained_once();
    scratch.json_of(2, TRAIN);
    let mut first = scratch.launch(2, "", &format!("{TRAIN} --epochs 1000000"));
    let pids = [0, 1].map(|rank| first.pid_after(rank, STEPS));
    assert!(pids.iter().all(|&pid| signal("STOP", pid)));
    std::thread::sleep(std::time::Duration::from_millis(300));
    let before = scratch.files("job/output/logs");
    let ended = scratch.launch(4, "", TRAIN).fails("another writer");
    let after = scratch.files("job/output/logs");
    assert!(pids.iter().all(|&pid| signal("CONT", pid)));
    assert!(after == before && ended.stderr.matches("error:").count() == 1, "{}", ended.stderr);
    wait_for("a fresh record", || (scratch.json("doctor job")["cause"] == "running").then_some(()));
}

#[test]
fn a_rank_that_cannot_write_its_log_trains_on() {
    let scratch = trained_once();
    for name in ["log", "status"] {
        let path = scratch.path(&format!("job/output/logs/rank-1.{name}"));
        std::fs::remove_file(&path).and_then(|()| std::fs::create_dir(&path)).unwrap();
    }
    let ended = scratch.launch(3, "", &format!("{TRAIN} --epochs 2")).end();
    assert!(ended.stderr.contains("warning: rank 1 cannot write its log"), "{}", ended.stderr);
    assert_eq!((ended.code, &scratch.json("doctor job")["cause"]), (Some(0), &"finished".into()));
}

#[test]
fn a_rank_that_can_write_nothing_does_not_keep_the_others_waiting() {
    // MPI's start fails for want of a file in shared memory, or else the save does.
    let scratch = trained_once();
    let ended =
        scratch.launch(3, "ulimit -f 0", &format!("{TRAIN} --epochs 2 --timeout 60")).fails("");
    assert!(!ended.stderr.contains("did not join"), "{}", ended.stderr);
}

#[test]
fn a_task_of_srun_without_a_pmi_plugin_refuses_to_train_alone() {
    let scratch = Scratch::with_clicks(30);
    let mut task = scratch.command("train clicks.csv");
    let output =
        task.envs([("SLURM_PROCID", "1"), ("SLURM_STEP_NUM_TASKS", "3")]).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0), "{stderr}");
    assert!(
        stderr.contains("started 3 processes, but MPI sees 1") && stderr.contains("--mpi=pmix")
    );
}
