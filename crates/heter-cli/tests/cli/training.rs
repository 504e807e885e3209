//! What `train`, `demo` and `bench` compute.

use std::io::Write;
use std::process::Stdio;

use serde_json::Value;

use crate::scratch::{Scratch, clicks, wait_for};

fn auc(result: &Value) -> f64 {
    result["auc"].as_f64().unwrap()
}

#[test]
fn vectors_learn_an_interaction_that_weights_cannot() {
    let scratch = Scratch::with_clicks(5000);
    let train = |model| {
        auc(&scratch
            .json(&format!("train clicks.csv --holdout 0.2 --lr 0.1 --epochs 2 --model {model}")))
    };
    assert!((0.65..0.75).contains(&train("lr")));
    assert!(train("fm") > 0.97 && train("deepfm") > 0.97);
}

#[test]
fn every_optimizer_learns_on_its_defaults() {
    let scratch = Scratch::with_clicks(3000);
    for name in heter_ps::Optimizer::BUILT_IN {
        let line = format!("train clicks.csv --holdout 0.2 --batch 32 --optimizer {name}");
        assert!(auc(&scratch.json(&line)) > 0.65, "{name}");
    }
}

#[test]
fn threads_shards_and_passes_change_no_bit() {
    let scratch = Scratch::with_clicks(2000);
    for model in ["lr", "fm", "deepfm"] {
        let train =
            format!("train clicks.csv --holdout 0.2 --epochs 2 --batch 300 --model {model}");
        let alone = scratch.json(&format!("{train} --threads 1"));
        for flags in [
            "--threads 3",
            "--shards 7 --device cpu",
            "--pass-size 1",
            "--pass-size 700 --shards 2",
        ] {
            assert_eq!(scratch.json(&format!("{train} {flags}")), alone, "{model} {flags}");
        }
    }
}

#[test]
fn each_setting_takes_effect() {
    let scratch = Scratch::with_clicks(600);
    let loss =
        |flags| scratch.json(&format!("train clicks.csv --holdout 0.2 {flags}"))["logloss"].clone();
    let plain = loss("");
    // Four fields have the rate 0.55 / √4, and 480 examples are too few for larger batches.
    let defaults =
        "--model fm --dim 16 --optimizer adagrad --lr 0.28 --epochs 1 --batch 1 --seed 0";
    assert_eq!(loss(defaults), plain);
    for flags in [
        "--model deepfm",
        "--dim 3",
        "--optimizer adam",
        "--lr 0.02",
        "--epochs 2",
        "--batch 99",
        "--seed 1",
        "--l2 0.1",
        "--admit-after 2",
        "--max-rows 50",
    ] {
        assert_ne!(loss(flags), plain, "{flags}");
    }
}

#[test]
fn a_holdout_is_the_last_share_and_testing_adds_no_key() {
    let scratch = Scratch::with_clicks(321);
    scratch.write("first.csv", clicks(0..257));
    scratch.write("last.csv", clicks(257..321));
    let held_out = scratch.json("train clicks.csv --holdout 0.2");
    assert_eq!([&held_out["train_examples"], &held_out["test_examples"]], [257, 64]);
    assert_eq!(scratch.json("train first.csv --test last.csv"), held_out);
    let untested = scratch.json("train first.csv");
    assert_eq!((&untested["keys"], &untested["auc"]), (&held_out["keys"], &Value::Null));
}

#[test]
fn standard_input_trains_like_a_file() {
    let scratch = Scratch::with_clicks(900);
    for flags in ["--test clicks.csv", "--holdout 0.3 --epochs 2"] {
        let mut command = scratch.command(&format!("train - {flags} --json"));
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(clicks(0..900).as_bytes()).unwrap();
        let piped: Value =
            serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
        assert_eq!(piped["logloss"], scratch.json(&format!("train clicks.csv {flags}"))["logloss"]);
        assert!(piped["examples_per_s"].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn a_test_set_of_one_class_is_said_so() {
    let scratch = Scratch::with_clicks(300);
    scratch.write("misses.csv", "click,user,item,weather,page\n0,1,2,sun,3\n0,2,2,rain,4\n");
    assert!(scratch.stdout("train clicks.csv --test misses.csv").contains("only one class"));
    let result = scratch.json("train clicks.csv --test misses.csv");
    assert!(result["auc"].is_null() && result["logloss"].is_f64());
}

#[test]
fn the_demo_shows_fm_beating_lr_and_writes_its_clicks() {
    let scratch = Scratch::with_clicks(0);
    let result = scratch.json("demo");
    assert!(
        auc(&result["lr"]) > 0.55 && auc(&result["fm"]) > auc(&result["lr"]) + 0.15,
        "{result}"
    );
    scratch.stdout("demo --write demo.csv");
    let again = scratch.json("train demo.csv --holdout 0.2 --model lr");
    assert_eq!(again["auc"], result["lr"]["auc"]);
}

#[test]
fn a_demo_removes_the_clicks_of_one_that_was_killed() {
    let scratch = Scratch::with_clicks(0);
    std::fs::create_dir(scratch.path("tmp")).unwrap();
    let kill_a_demo = |earlier: Option<&std::path::PathBuf>| {
        let mut demo = scratch.command("demo").env("TMPDIR", scratch.path("tmp")).spawn().unwrap();
        let (file, _) = wait_for("the clicks", || {
            let mut files = scratch.files("tmp").into_iter();
            files.find(|(path, bytes)| bytes.starts_with(b"click") && Some(path) != earlier)
        });
        demo.kill().and_then(|()| demo.wait()).unwrap();
        file
    };
    let first = kill_a_demo(None);
    assert!(first.exists() && kill_a_demo(Some(&first)).exists() && !first.exists());
}

#[test]
fn bench_reports_rates_and_memory() {
    let result = Scratch::with_clicks(0)
        .json("bench --rows 50000 --dim 1 --dist uniform --optimizer sgd --threads 1");
    for field in ["pull_keys_per_s", "step_keys_per_s", "bytes_per_row"] {
        assert!(result[field].as_f64().unwrap() > 4.0, "{result}");
    }
}

#[test]
fn extreme_and_empty_values_give_a_finite_loss() {
    let scratch = Scratch::with_clicks(0);
    scratch.write("cells.csv", "label,x,y\n1,1e38,a\n0,,b\n1,0.5,a\n0,-1e38,\n");
    scratch.write("weights.svm", "1 1:1e38 2:1\n0 1:2 3:1\n1 2:1 3:-1e38\n0\n");
    for (file, model) in [("cells.csv", "deepfm"), ("weights.svm", "lr"), ("weights.svm", "fm")] {
        let result = scratch.json(&format!("train {file} --test {file} --batch 3 --model {model}"));
        assert!(result["train_examples"] == 4 && result["logloss"].is_f64(), "{file}: {result}");
    }
}
