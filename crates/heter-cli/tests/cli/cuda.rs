//! `--device cuda`, on whichever driver is installed.

use crate::scratch::Scratch;

#[track_caller]
fn check_equals_the_cpu(flags: &str, device: &str) {
    let scratch = Scratch::with_clicks(500);
    let train = format!("train clicks.csv --holdout 0.2 {flags}");
    assert_eq!(scratch.json(&format!("{train} --device {device}")), scratch.json(&train));
}

#[test]
fn every_model_trains_as_on_the_cpu() {
    for flags in ["--model lr", "--model fm --pass-size 200", "--model deepfm --optimizer adam"] {
        check_equals_the_cpu(flags, "cuda:0");
    }
}

#[test]
fn two_gpus_train_as_the_cpu_does() {
    check_equals_the_cpu("--model fm", "cuda:0,1");
}

#[test]
fn a_model_from_a_gpu_predicts_alike_on_the_cpu() {
    let scratch = Scratch::with_clicks(300);
    scratch.json("train clicks.csv --model fm --device cuda:0 --out model");
    let predict = "predict model clicks.csv";
    assert_eq!(scratch.stdout(&format!("{predict} --device cuda:0")), scratch.stdout(predict));
}

#[test]
fn a_device_that_is_not_there_is_named() {
    Scratch::with_clicks(50).fails("train clicks.csv --device cuda:99", 1, &["no device cuda:99"]);
}
