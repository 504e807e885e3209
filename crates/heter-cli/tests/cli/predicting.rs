//! `predict`, on checkpoints and on exports.

use std::process::Stdio;

use heter_ps::checkpoint::{Checkpoint, ExportOptions, Format};
use heter_ps::{HeterPs, TableConfig};

use crate::scratch::{Scratch, clicks};

#[test]
fn predictions_have_the_log_loss_that_training_reports() {
    let (scratch, test) = (Scratch::with_clicks(1500), clicks(1500..4000));
    scratch.write("test.csv", &test);
    let unlabelled = test.lines().map(|line| format!("{}\n", line.split_once(',').unwrap().1));
    scratch.write("unlabelled.csv", String::from_iter(unlabelled));
    let result = scratch.json("train clicks.csv --test test.csv --model deepfm --out model");
    let printed = scratch.stdout("predict model test.csv");
    assert_eq!(printed.lines().count(), 2500);
    let loss = printed.lines().zip(test.lines().skip(1)).map(|(text, line)| {
        let chance: f64 = text.parse().unwrap();
        -(if line.starts_with('1') { chance } else { 1.0 - chance }).ln() / 2500.0
    });
    assert!((loss.sum::<f64>() - result["logloss"].as_f64().unwrap()).abs() < 1e-6);
    assert!(scratch.stdout("predict model unlabelled.csv --threads 3") == printed);
}

#[test]
fn an_export_predicts_like_its_checkpoint() {
    let scratch = Scratch::with_clicks(600);
    scratch.write("new.csv", clicks(500..800));
    for model in ["lr", "fm", "deepfm"] {
        scratch.stdout(&format!("train clicks.csv --model {model} --out {model}"));
        let expected = scratch.stdout(&format!("predict {model} new.csv"));
        let checkpoint = Checkpoint::open(scratch.path(model)).unwrap();
        for (format, ranks) in [(Format::Safetensors, 1), (Format::Paddle, 3)] {
            let (folder, options) = (format!("{model}-{ranks}"), ExportOptions::new());
            let prefix = format!("{folder}/served");
            checkpoint.export(scratch.path(&prefix), &options.format(format).ranks(ranks)).unwrap();
            for path in [folder, format!("{prefix} --shards 3")] {
                assert!(scratch.stdout(&format!("predict {path} new.csv")) == expected, "{path}");
            }
        }
    }
    scratch.fails("predict fm-1 new.csv --device cuda:0", 2, &["export"]);
    scratch.fails("train new.csv --init fm-1", 1, &["no optimizer state"]);
}

#[test]
fn a_skipped_line_keeps_its_place_as_nan() {
    let scratch = Scratch::with_clicks(70_000);
    scratch.stdout("train clicks.csv --model lr --epochs 1 --batch 9000 --out model");
    let (log, printed) = (clicks(0..70_000), scratch.stdout("predict model clicks.csv"));
    let (mut lines, mut expected) = (Vec::from_iter(log.lines()), Vec::from_iter(printed.lines()));
    // At both ends, in a run, and where a batch and a window end.
    for at in [70_000, 70_000, 65_536, 1024, 500, 500, 0] {
        lines.insert(1 + at, "1,2");
        expected.insert(at, "NaN");
    }
    scratch.write("torn.csv", lines.join("\n"));
    let predict = "predict model torn.csv --skip-bad-lines";
    assert!(scratch.stdout(predict).lines().eq(expected));
    assert!(scratch.notes(predict).contains("bad lines skipped: 7; the first is torn.csv:2"));
}

#[test]
fn what_cannot_predict_says_why() {
    let scratch = Scratch::with_clicks(300);
    scratch.stdout("train clicks.csv --out model");
    let bare = HeterPs::builder().table(TableConfig::new("linear", 1)).build().unwrap();
    bare.save(scratch.path("bare")).unwrap();
    scratch.write("narrow.csv", "user,item,page\n1,2,3\n");
    for (line, phrases) in [
        ("predict nowhere clicks.csv", &["nowhere", "no checkpoint or export"][..]),
        ("predict clicks.csv model", &["clicks.csv", "no checkpoint or export"]),
        ("predict bare clicks.csv", &["bare", "no model"]),
        ("train clicks.csv --out bare --resume", &["bare", "no model"]),
        ("predict model missing.csv", &["missing.csv"]),
        ("predict model narrow.csv", &["narrow.csv", "weather"]),
    ] {
        scratch.fails(line, 1, phrases);
    }

    let (file, _) = Checkpoint::open(scratch.path("model")).unwrap().files().next().unwrap();
    let mut bytes = std::fs::read(&file).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(&file, bytes).unwrap();
    let name = file.file_name().unwrap().to_str().unwrap();
    for line in ["predict model clicks.csv", "train clicks.csv --out model --resume"] {
        scratch.fails(line, 1, &[name, "damaged"]);
    }
}

#[test]
fn a_reader_that_leaves_early_is_no_failure() {
    let scratch = Scratch::with_clicks(20_000);
    scratch.stdout("train clicks.csv --model lr --epochs 1 --out model");
    let mut command = scratch.command("predict model clicks.csv");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
