//! Wrong usage exits with 2 and a failure with 1, each naming its cause.

use crate::scratch::{Scratch, clicks};

#[test]
fn wrong_usage_names_the_flag() {
    let scratch = Scratch::with_clicks(50);
    for (flags, phrase) in [
        ("--epoch 2", "--epochs"),
        ("--model deep", "deepfm"),
        ("--optimizer adagard", "adagrad"),
        ("--dim 0", "--dim"),
        ("--dim 1025", "1024"),
        ("--batch 0", "--batch"),
        ("--epochs 0", "--epochs"),
        ("--threads 0", "--threads"),
        ("--shards 0", "--shards"),
        ("--pass-size 0", "--pass-size"),
        ("--lr -1", "--lr"),
        ("--lr nan", "--lr"),
        ("--l2 -1", "--l2"),
        ("--loss hinge", "squared"),
        ("--valid 1.5", "between 0 and 1"),
        ("--tune", "--valid"),
        ("--max-rows 0", "--max-rows"),
        ("--admit-after 0", "--admit-after"),
        ("--holdout 20", "between 0 and 1"),
        ("--holdout nan", "between 0 and 1"),
        ("--holdout 0.2 --test clicks.csv", "--test"),
        ("--device tpu", "--device"),
        ("--device cuda:0 --shards 2", "--shards"),
    ] {
        scratch.fails(&format!("train clicks.csv {flags}"), 2, &[phrase]);
    }
    scratch.fails("", 2, &["train"]);
    scratch.fails("train", 2, &["FILE"]);
    scratch.fails("bench --rows 0", 2, &["--rows"]);
}

#[test]
fn a_failure_names_its_cause() {
    let scratch = Scratch::with_clicks(600);
    scratch.write("empty.csv", "");
    scratch.write("torn.csv", clicks(0..5000) + "1,2\n");
    for (line, phrases) in [
        ("train missing.csv", &["missing.csv", "No such file"][..]),
        ("train clicks.csv --test missing.csv", &["missing.csv"]),
        ("train empty.csv", &["empty.csv", "no examples"]),
        ("train torn.csv", &["torn.csv:5002"]),
        ("train clicks.csv --holdout 0.0001", &["none to test on"]),
        ("train clicks.csv --holdout 0.9999", &["none to train on"]),
        ("train clicks.csv --optimizer sgd --lr 1e30 --epochs 3", &["step", "lower --lr"]),
        ("train clicks.csv --max-rows 20 --batch 99", &["--max-rows is too low for --batch"]),
        ("demo --write no/such/folder.csv", &["no/such/folder.csv"]),
    ] {
        scratch.fails(line, 1, phrases);
    }
}

#[test]
fn a_gpu_without_a_driver_says_so() {
    let scratch = Scratch::with_clicks(50);
    let mut train = scratch.command("train clicks.csv --device cuda:0");
    let output = train.env("HETER_CUDA", "/no/such/libcuda.so.1").output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1));
    assert!(stderr.contains("cannot load the CUDA driver (/no/such/libcuda.so.1"), "{stderr}");
}

#[cfg(unix)]
#[test]
fn no_name_can_control_the_terminal_or_add_a_line() {
    const ODD: &str = "a\x1b[2J\u{9b}\u{202e}\nforged";
    let scratch = Scratch::with_clicks(50);
    std::fs::create_dir(scratch.path("days")).unwrap();
    scratch.write(&format!("days/{ODD}"), "label,a\n1,2\n0,3\n1\n");
    let table = heter_ps::TableConfig::new(ODD, 1);
    heter_ps::HeterPs::builder().table(table).build().unwrap().save(scratch.path("named")).unwrap();
    for line in [
        "train days",
        "inspect named",
        "inspect named --json",
        "train clicks.csv --label @",
        "train clicks.csv --model @",
        "train clicks.csv --out @",
        "verify @",
        "export @ --to out/@",
        "split clicks.csv --parts 1 --to @/data",
        "train --job-dir @",
        "doctor @/output --json",
        "doctor @",
    ] {
        let words = line.split(' ').map(|word| word.replace('@', ODD));
        let output = scratch.command("").args(words).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            !text.contains(['\x1b', '\u{9b}', '\u{202e}']) && !text.contains("\nforged"),
            "{text}"
        );
        assert!(text.contains(r"a\u001b[2J\u009b\u202e\nforged"), "{line}: {text}");
    }
    assert_eq!(scratch.json("inspect named")["tables"][0]["name"], ODD);
}
