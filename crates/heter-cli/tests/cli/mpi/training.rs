//! Any number of ranks trains the model that one process does.

use serde_json::Value;

use super::signal;
use crate::scratch::{Scratch, clicks};

#[track_caller]
fn assert_agree(job: &Value, alone: &Value) {
    for count in ["keys", "train_examples", "test_examples", "skipped_lines"] {
        assert_eq!(job[count], alone[count], "{job} and {alone}");
    }
    for measure in ["logloss", "auc"] {
        let [job, alone] = [job, alone].map(|result| result[measure].as_f64().unwrap());
        assert!((job - alone).abs() < 1e-3, "{measure}: {job} and {alone}");
    }
}

#[track_caller]
fn assert_predict_alike(scratch: &Scratch, models: [&str; 2]) {
    let [a, b] = models.map(|model| {
        let text = scratch.stdout(&format!("predict {model} clicks.csv"));
        text.lines().map(|line| line.parse().unwrap()).collect::<Vec<f64>>()
    });
    let spread = a.iter().fold(0.0, |most: f64, p| most.max((p - a[0]).abs()));
    assert!(a.len() == b.len() && spread > 0.05, "the model has learnt nothing");
    assert!(a.iter().zip(&b).all(|(a, b)| (a - b).abs() < 1e-3));
}

#[test]
fn every_strategy_agrees_with_one_process_and_holds_the_bytes_that_it_promises() {
    let scratch = Scratch::with_clicks(1500);
    let train =
        "train clicks.csv --holdout 0.2 --model deepfm --optimizer adam --lr 0.003 --batch 100";
    let alone = scratch.json(train);
    assert!(alone["logloss"].as_f64().unwrap() < 0.69);
    for (ranks, node) in [(1, 1), (2, 2), (3, 3), (4, 2)] {
        // In units of the parameters' bytes: as many gradients, and twice as much state for Adam.
        let (n, mut unit) = (ranks as f64, None);
        for (strategy, units) in [
            ("no-shard", 4.0),
            ("optimizer", 2.0 + 2.0 / n),
            ("grad-op", 1.0 + 3.0 / n),
            ("full", 4.0 / n),
            ("hybrid", 4.0 / node as f64),
        ] {
            let line = format!("{train} --sharding {strategy} --ranks-per-node {node}");
            let result = scratch.json_of(ranks, &line);
            assert_agree(&result, &alone);
            if ranks > 1 {
                let bytes = result["dense_bytes_per_rank"].as_f64().unwrap();
                let expected = *unit.get_or_insert(bytes / units) * units;
                assert!((bytes / expected - 1.0).abs() < 0.05, "{line}: {bytes}, not {expected}");
                assert_eq!(result["inter_bytes_per_step"] == 0, ranks == node);
            }
        }
    }
}

#[test]
fn replicas_passes_and_batches_smaller_than_the_job_change_nothing() {
    let scratch = Scratch::with_clicks(301);
    scratch.write("test.csv", clicks(1000..1100) + "1,2\n");
    let train = "train clicks.csv --test test.csv --skip-bad-lines --lr 0.1 --batch 3";
    let alone = scratch.json(train);
    for flags in ["--replicate --ranks-per-node 2", "--pass-size 50 --shards 2"] {
        assert_agree(&scratch.json_of(4, &format!("{train} {flags}")), &alone);
    }
}

#[test]
fn a_checkpoint_of_three_ranks_resumes_on_two_and_predicts_in_one_process() {
    for data in ["clicks.csv --out job/output", "--job-dir job"] {
        let scratch = Scratch::with_clicks(1000);
        scratch.stdout("split clicks.csv --parts 3 --to job/data");
        let train =
            format!("train {data} --holdout 0.2 --model deepfm --dim 4 --lr 0.02 --batch 30");
        // The signal reaches one rank. All then save after the same step, wherever in the data.
        let endless = format!("{train} --epochs 1000000 --sharding full --timeout 20");
        let mut job = scratch.launch(3, "", &endless);
        assert!(signal("TERM", job.pid_after(1, 0)));
        let ended = job.fails("stopped by a signal");
        assert_eq!((ended.code, ended.stderr.matches("error:").count()), (Some(1), 1));
        let doctor = scratch.json("doctor job");
        assert_eq!((&doctor["cause"], &doctor["rank"]), (&"signal".into(), &Value::Null));
        let steps = doctor["step"].as_u64().unwrap();
        assert_eq!(doctor["checkpoint_step"], steps);

        let train = format!("{train} --epochs {}", steps / 27 + 2);
        std::fs::rename(scratch.path("job/output"), scratch.path("stopped")).unwrap();
        let resume = |ranks: usize, flags: &str| {
            let copy = std::process::Command::new("cp")
                .args(["-r", "stopped", "job/output"])
                .current_dir(scratch.path(""))
                .status();
            assert!(copy.unwrap().success());
            let result = scratch.json_of(ranks, &format!("{train} --resume {flags}"));
            assert_eq!(scratch.json("doctor job")["cause"], "finished");
            std::fs::rename(scratch.path("job/output"), scratch.path(&format!("on{ranks}")))
                .unwrap();
            result
        };
        assert_agree(&resume(2, "--sharding optimizer"), &resume(1, ""));
        assert_predict_alike(&scratch, ["on2", "on1"]);
    }
}

#[test]
fn a_job_that_changes_its_ranks_between_epochs_ends_like_one_process() {
    let scratch = Scratch::with_clicks(1000);
    scratch.stdout("split clicks.csv --parts 5 --to job/data");
    let train = "train --job-dir job --test clicks.csv --model deepfm --dim 4 --lr 0.02 --batch 32";
    let alone = scratch.json(&format!("{train} --epochs 2"));
    std::fs::rename(scratch.path("job/output"), scratch.path("alone")).unwrap();
    scratch.json_of(3, &format!("{train} --epochs 1 --sharding grad-op"));
    assert_agree(&scratch.json_of(2, &format!("{train} --epochs 2 --resume")), &alone);
    assert_predict_alike(&scratch, ["job/output", "alone"]);
}

#[test]
fn a_job_tunes_weighs_and_bounds_as_one_process_does() {
    let scratch = Scratch::with_clicks(900);
    scratch.write("valid.csv", clicks(900..1100));
    scratch.stdout("split clicks.csv --parts 3 --to job/data");
    for flags in [
        "--valid 0.2 --tune --epochs 2",
        "--valid valid.csv --weight page --max-rows 200 --admit-after 2 --epochs 4",
    ] {
        let train = format!("train --job-dir job --holdout 0.2 --dim 4 --batch 90 {flags}");
        let alone = scratch.json(&train);
        std::fs::remove_dir_all(scratch.path("job/output")).unwrap();
        let job = scratch.json_of(2, &train);
        assert_agree(&job, &alone);
        assert_eq!(job["flags"], alone["flags"]);
        std::fs::remove_dir_all(scratch.path("job/output")).unwrap();
    }
}

#[test]
fn ranks_with_ten_seven_and_no_batches_count_each_example_once() {
    let scratch = Scratch::with_clicks(1);
    std::fs::create_dir_all(scratch.path("job/data")).unwrap();
    let lines = |ids: std::ops::Range<u32>| {
        ids.fold("click,id\n".to_owned(), |text, id| text + &format!("{},{id}\n", id % 2))
    };
    for (part, ids) in [0..100, 100..170, 0..0].into_iter().enumerate() {
        scratch.write(&format!("job/data/{part}"), lines(ids));
    }
    scratch.write("all.csv", lines(0..170));
    let train = "train --job-dir job --test all.csv --model lr --optimizer sgd --lr 1 --epochs 1 --batch 30";
    let result = scratch.json_of(3, train);
    assert_eq!((&result["train_examples"], &result["keys"]), (&170.into(), &170.into()));
    assert_eq!((&result["auc"], &scratch.json("doctor job")["step"]), (&1.0.into(), &10.into()));
    std::fs::remove_dir_all(scratch.path("job/output")).unwrap();
    assert_agree(&result, &scratch.json(train));
}

#[test]
fn what_all_ranks_refuse_is_said_once() {
    let scratch = Scratch::with_clicks(100);
    scratch.write("other.csv", clicks(1..101));
    for (prelude, line, code, phrase) in [
        ("", "train nowhere.csv", 1, "nowhere.csv"),
        ("", "train -", 2, "standard input reaches only one rank"),
        (r#"set -- "$@" --lr 0.5"#, "train clicks.csv", 1, "rank 1 has `lr: Some(0.5)`"),
        ("set -- train nowhere.csv", "train clicks.csv", 1, "nowhere.csv"),
    ] {
        let ended = scratch.launch(3, prelude, line).fails(phrase);
        assert_eq!((ended.code, ended.stderr.matches("error:").count()), (Some(code), 1), "{line}");
    }
    let job = scratch.launch(3, "set -- train other.csv", "train clicks.csv");
    job.fails("the ranks disagree on the data: rank 1");
}

#[test]
fn bench_counts_the_bytes_that_a_step_sends() {
    let bench = "bench --rows 1000 --dim 2 --dist uniform --ranks-per-node 1";
    let result = Scratch::with_clicks(1).json_of(2, bench);
    // Each rank meets every key. For half of them it sends the key twice, a row and a gradient.
    let sent = result["inter_bytes_per_step"].as_u64().unwrap();
    // Each of the six rounds adds a header.
    let headers = sent - 500 * 32;
    assert!(
        (6 * 100..6 * 110).contains(&headers) && result["inner_bytes_per_step"] == 0,
        "{result}"
    );
}

/// `cargo xtask test mpi` names the stand-in as the driver and as NCCL. It has four GPUs.
#[test]
fn ranks_with_a_gpu_each_train_over_nccl_and_others_say_why_not() {
    let scratch = Scratch::with_clicks(300);
    let train = "train clicks.csv --holdout 0.2 --model fm --batch 120 --json";
    let alone = scratch.json(train.trim_end_matches(" --json"));
    for (devices, prelude, detour) in [
        ("cuda:0,1", "", None),
        ("cuda", "", Some("it shares cuda:0")),
        ("cuda:0,1", "export HETER_NCCL=/no/such", Some("on rank 1: cannot load NCCL")),
    ] {
        let prelude = format!("export HETER_SIM_TRACE=1; {prelude}");
        let ended = scratch.launch(2, &prelude, &format!("{train} --device {devices}")).end();
        assert_eq!(ended.code, Some(0), "{}", ended.stderr);
        assert_agree(&serde_json::from_str(&ended.stdout).unwrap(), &alone);
        assert_eq!(ended.stderr.contains("transfer by NCCL"), detour.is_none());
        assert!(ended.stderr.contains(detour.unwrap_or_default()), "{}", ended.stderr);
    }
}
