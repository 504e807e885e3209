//! `train --out`, `--resume` and `--init`: a run that stops and goes on equals one that does not.

use std::io::Write;
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::Duration;

use heter_ps::checkpoint::Checkpoint;
use heter_table::owner_hash;
use serde_json::Value;

use crate::scratch::{self, Scratch, clicks, wait_for};

impl Scratch {
    fn spawn(&self, line: &str) -> Child {
        let mut command = self.command(line);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().unwrap()
    }

    /// The steps of the newest checkpoint in `dir`, or 0.
    pub(crate) fn saved_steps(&self, dir: &str) -> u64 {
        let Some(checkpoint) = Checkpoint::find(self.path(dir)).unwrap() else { return 0 };
        checkpoint.metadata::<Value>("training").unwrap().unwrap()["steps"].as_u64().unwrap()
    }

    /// Waits until `child` has saved `steps` steps in `dir`, or has ended.
    fn await_steps(&self, child: &mut Child, dir: &str, steps: u64) {
        let is_over = |child: &mut Child| child.try_wait().unwrap().is_some();
        wait_for("a save", || (self.saved_steps(dir) >= steps || is_over(child)).then_some(()));
    }

    fn predictions(&self, dir: &str) -> String {
        self.stdout(&format!("predict {dir} clicks.csv"))
    }
}

#[test]
fn a_run_that_is_killed_at_random_moments_ends_like_an_unbroken_one() {
    const STEPS: u64 = 3 * 25;
    let scratch = Scratch::with_clicks(1000);
    for (model, optimizer) in [("lr", "ftrl"), ("fm", "adam"), ("deepfm", "rowwise-adagrad")] {
        let train = format!(
            "train clicks.csv --holdout 0.2 --epochs 3 --batch 33 --dim 5 \
             --model {model} --optimizer {optimizer}"
        );
        let unbroken = scratch.json(&format!("{train} --out whole-{model}"));
        let mut interrupted = 0;
        // Each life has other hardware, and saves so often that most kills fall into a save.
        for life in 0..200 {
            let [shards, threads, steps, micros] = [0, 1, 2, 3].map(|n| owner_hash(4 * life + n));
            let passes = ["", "--pass-size 100", "--delta"][life as usize % 3];
            let before = scratch.saved_steps(model);
            let mut child = scratch.spawn(&format!(
                "{train} --out {model} --resume --save-every 1 --shards {} --threads {} {passes}",
                1 + shards % 7,
                1 + threads % 3
            ));
            scratch.await_steps(&mut child, model, before + steps % 8);
            sleep(Duration::from_micros(micros % 10_000));
            child.kill().unwrap();
            let output = child.wait_with_output().unwrap();
            assert!(!String::from_utf8_lossy(&output.stderr).contains("error"), "{output:?}");
            match scratch.saved_steps(model) {
                STEPS => break,
                after => interrupted += u64::from(after > before),
            }
        }
        assert!(interrupted > 0, "{model} was never killed on its way");
        assert_eq!(scratch.json(&format!("{train} --out {model} --resume")), unbroken);
        let expected = scratch.predictions(&format!("whole-{model}"));
        for shards in [1, 2, 3, 7] {
            let found = scratch.predictions(&format!("{model} --shards {shards}"));
            assert!(found == expected, "{model} on {shards} shards");
        }
    }
}

#[cfg(unix)]
#[test]
fn a_signal_saves_the_step_that_it_interrupts() {
    let scratch = Scratch::with_clicks(500);
    for (name, flags) in [("INT", ""), ("TERM", "--pass-size 130")] {
        let train = format!("train clicks.csv --batch 50 --dim 2 {flags}");
        let mut child =
            scratch.spawn(&format!("{train} --epochs 1000000 --out {name} --save-every 97"));
        scratch.await_steps(&mut child, name, 1);
        assert!(scratch::signal(name, child.id()));
        let output = child.wait_with_output().unwrap();
        let (stderr, steps) = (String::from_utf8_lossy(&output.stderr), scratch.saved_steps(name));
        assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0), "{stderr}");
        assert!(stderr.contains(&format!("signal; step {steps} is saved")), "{stderr}");

        let train = format!("{train} --epochs {}", steps / 10 + 2);
        scratch.stdout(&format!("{train} --out {name} --resume"));
        scratch.stdout(&format!("{train} --out whole-{name}"));
        assert!(scratch.predictions(name) == scratch.predictions(&format!("whole-{name}")));
    }
}

#[cfg(unix)]
#[test]
fn a_run_that_waits_for_a_pipe_holds_its_folder_and_heeds_a_signal() {
    let (scratch, all) = (Scratch::with_clicks(50), clicks(0..90_000));
    let train = "train - --model lr --epochs 1 --batch 10000";
    let mut child = scratch.spawn(&format!("{train} --out piped --save-every 5"));
    let mut pipe = child.stdin.take().unwrap();
    // One whole window of the shuffle, and a part of the next.
    pipe.write_all(clicks(0..80_000).as_bytes()).unwrap();
    scratch.await_steps(&mut child, "piped", 5);
    scratch.fails("train clicks.csv --out piped --resume", 1, &["another writer"]);
    assert!(scratch::signal("TERM", child.id()));
    assert_eq!(child.wait_with_output().unwrap().status.code(), Some(1));
    drop(pipe);

    for flags in ["--out piped --resume", "--out whole"] {
        let mut child = scratch.spawn(&format!("{train} {flags}"));
        child.stdin.take().unwrap().write_all(all.as_bytes()).unwrap();
        assert!(child.wait_with_output().unwrap().status.success());
    }
    assert!(scratch.predictions("piped") == scratch.predictions("whole"));
}

#[test]
fn a_finished_run_resumes_to_its_result_or_into_more_epochs() {
    let scratch = Scratch::with_clicks(700);
    let train = "train clicks.csv --holdout 0.2";
    let first = scratch.json(&format!("{train} --dim 3 --out model --resume"));
    let saved = Checkpoint::list(scratch.path("model")).unwrap();
    assert_eq!(scratch.json(&format!("{train} --out model --resume")), first);
    assert_eq!(Checkpoint::list(scratch.path("model")).unwrap(), saved);
    let longer = scratch.json(&format!("{train} --out model --resume --epochs 3"));
    assert_eq!(longer, scratch.json(&format!("{train} --dim 3 --epochs 3")));
}

#[test]
fn resuming_with_other_settings_or_data_says_which_differ() {
    let scratch = Scratch::with_clicks(600);
    scratch.stdout("train clicks.csv --epochs 2 --lr 0.01 --batch 256 --out model");
    let before = scratch.predictions("model");
    scratch.write("longer.csv", clicks(0..601));
    scratch.write("shorter.csv", clicks(0..599));
    scratch.write("other.csv", clicks(1..601));
    scratch.write("renamed.csv", clicks(0..600).replace("weather", "sky"));
    for (line, phrases) in [
        ("clicks.csv --dim 8 --seed 3", &["--dim was 16, and is now 8", "--seed was 0"][..]),
        ("clicks.csv --model lr --optimizer sgd", &["--model was fm", "--optimizer was adagrad"]),
        ("clicks.csv --lr 0.5 --batch 7", &["--lr was 0.01, and is now 0.5", "--batch was 256"]),
        ("clicks.csv --l2 1 --max-rows 9", &["--l2 was 0, and is now 1", "--max-rows was not set"]),
        ("clicks.csv --epochs 1", &["epoch 2 has begun"]),
        ("clicks.csv --holdout 0.5", &["--holdout", "the first 300"]),
        ("clicks.csv --ignore page", &["column page"]),
        ("longer.csv", &["data differs", "600", "601"]),
        ("shorter.csv --epochs 3", &["data differs", "600", "599"]),
        ("other.csv --epochs 3", &["data differs", "not the same", "--init"]),
        ("renamed.csv", &["no column 'weather'", "the columns are click, user, item, sky, page"]),
    ] {
        scratch.fails(&format!("train {line} --out model --resume"), 1, phrases);
    }
    scratch.fails("train clicks.csv --out model", 1, &["already holds", "--resume"]);
    scratch.fails("train clicks.csv --init model --out model", 1, &["already holds"]);
    let inner = "train clicks.csv --out model/checkpoint-00000001 --resume";
    scratch.fails(inner, 1, &["the folder that holds it"]);
    assert!(scratch.predictions("model") == before);

    // The examples count, and not the name of their file.
    scratch.write("moved.csv", clicks(0..600));
    scratch.stdout("train moved.csv --out model --resume --epochs 3");
}

#[test]
fn init_continues_a_model_and_its_optimizer_on_new_data() {
    // With one example a day there is no shuffle, so two days equal two epochs.
    let scratch = Scratch::with_clicks(300);
    scratch.write("day.csv", "click,user,item,weather,page\n1,1,3,sun,5\n");
    scratch.write("swapped.csv", "page,item,user,weather,click\n5,3,1,sun,1\n");
    scratch.stdout("train clicks.csv --model deepfm --optimizer adam --dim 4 --out base");
    scratch.stdout("train day.csv --init base --out monday");
    for _ in 0..2 {
        scratch.stdout("train swapped.csv --init monday --out tuesday --resume --shards 3");
    }
    scratch.stdout("train day.csv --init base --out both --epochs 2");
    scratch.stdout("train day.csv --init monday --out faster --lr 0.1");
    scratch.stdout("train day.csv --init monday --out still --lr 0");
    let [base, monday, tuesday, both, faster, still] =
        ["base", "monday", "tuesday", "both", "faster", "still"]
            .map(|dir| scratch.predictions(dir));
    assert!(tuesday == both && still == monday);
    assert!(base != monday && monday != tuesday && faster != tuesday);

    scratch.write("narrow.csv", "click,user,item,page\n1,1,3,5\n");
    scratch.fails("train narrow.csv --init base", 1, &["weather"]);
    scratch.fails("train day.csv --init base --dim 5", 1, &["--dim was 4, and is now 5"]);
    scratch.fails("train day.csv --init nowhere", 1, &["nowhere", "no checkpoint"]);
}

#[test]
fn keep_leaves_the_newest_checkpoints() {
    let scratch = Scratch::with_clicks(1000);
    scratch.stdout("train clicks.csv --batch 100 --out model --save-every 3 --keep 3");
    let kept = Checkpoint::list(scratch.path("model")).unwrap();
    let steps: Vec<_> = kept.iter().map(|dir| scratch.saved_steps(dir.to_str().unwrap())).collect();
    assert_eq!(steps, [6, 9, 10]);
    // The one that it resumes from is pruned like any other.
    scratch.stdout("train clicks.csv --out model --resume --epochs 2");
    assert_eq!(Checkpoint::list(scratch.path("model")).unwrap().len(), 1);
}

#[test]
fn a_run_that_fails_leaves_its_last_checkpoint() {
    let scratch = Scratch::with_clicks(70_000);
    let train = "--model lr --epochs 1 --batch 20000 --save-every 1";
    scratch.write("torn.csv", clicks(0..69_000) + "1,2\n");
    scratch.fails(&format!("train torn.csv {train} --out model"), 1, &["torn.csv:69002"]);
    assert_eq!(scratch.saved_steps("model"), 3);
    scratch.write("other.csv", clicks(1..70_000));
    scratch.fails("train other.csv --out model --resume", 1, &["first 65536 examples"]);
    // Mended past what the run has seen, the data goes on.
    let mended = scratch.json("train clicks.csv --test clicks.csv --out model --resume");
    assert_eq!(
        mended,
        scratch.json(&format!("train clicks.csv --test clicks.csv {train} --out b"))
    );
    scratch.fails("train clicks.csv --out clicks.csv/model", 1, &["clicks.csv"]);
}

#[cfg(unix)]
#[test]
fn a_save_that_cannot_be_written_ends_the_run_and_spares_the_last() {
    let scratch = Scratch::with_clicks(600);
    scratch.stdout("train clicks.csv --batch 256 --out model");
    let (before, longer) =
        (scratch.predictions("model"), "train clicks.csv --batch 256 --epochs 2");
    // A limit on the size of files stands in for a full disk.
    let script = format!("trap '' XFSZ; ulimit -f 8; exec \"$0\" {longer} --out model --resume");
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_heter-ps")]).current_dir(scratch.path("."));
    let output = shell.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot save step 6"), "{output:?}");
    assert!(scratch.predictions("model") == before);
    scratch.stdout(&format!("{longer} --out model --resume"));
    scratch.stdout(&format!("{longer} --out whole"));
    assert!(scratch.predictions("model") == scratch.predictions("whole"));
}
