//! `predict`, on checkpoints and on exports.

use std::io::Write;
use std::process::Stdio;

use heter_ps::checkpoint::{Checkpoint, ExportOptions, Format};
use heter_ps::{HeterPs, TableConfig};

use crate::scratch::{Scratch, clicks, wait_for};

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

#[test]
fn a_line_can_start_with_its_id_and_give_its_keys() {
    let scratch = Scratch::with_clicks(0);
    scratch.write("log.csv", "label,id\n1,31\n0,32\n");
    scratch.write("asked.csv", "order,id\nfirst,31\n\"a\tb\",32\n");
    scratch.stdout("train log.csv --out model");
    let plain = scratch.stdout("predict model asked.csv");
    let expected =
        ["first", r"a\tb"].into_iter().zip(plain.lines()).map(|(id, p)| format!("{id}\t{p}"));
    assert!(scratch.stdout("predict model asked.csv --id order").lines().eq(expected));
    // The key that docs/data.md works out.
    let keys = scratch.stdout("predict model asked.csv --id order --keys");
    assert!(keys.starts_with("first\t17799518619582956214\n"), "{keys}");
    scratch.fails("predict model asked.csv --id ticket", 1, &["ticket"]);
}

#[test]
fn a_pipe_gets_each_answer_before_it_sends_the_next_line() {
    let scratch = Scratch::with_clicks(300);
    scratch.stdout("train clicks.csv --model deepfm --batch 50 --out model");
    let (log, expected) = (clicks(0..20), scratch.stdout("predict model clicks.csv"));
    let mut command = scratch.command("predict model - --skip-bad-lines");
    let answers = std::fs::File::create(scratch.path("answers")).unwrap();
    let mut child = command.stdin(Stdio::piped()).stdout(answers).spawn().unwrap();
    let (mut pipe, mut due) = (child.stdin.take().unwrap(), String::new());
    writeln!(pipe, "{}", log.lines().next().unwrap()).unwrap();
    for (line, answer) in
        log.lines().skip(1).zip(expected.lines()).flat_map(|good| [good, ("1,2", "NaN")])
    {
        writeln!(pipe, "{line}").unwrap();
        due += &format!("{answer}\n");
        let read = || std::fs::read_to_string(scratch.path("answers")).unwrap();
        let is_due = |text: &String| text.matches('\n').count() >= due.lines().count();
        assert_eq!(wait_for("an answer", || Some(read()).filter(is_due)), due);
    }
    drop(pipe);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_column_of_strange_values_is_reported() {
    let scratch = Scratch::with_clicks(600);
    scratch.stdout("train clicks.csv --out model");
    scratch.write("loud.csv", clicks(600..700).replace("sun", "SUN").replace("rain", "RAIN"));
    for command in ["predict", "eval"] {
        let notes = scratch.notes(&format!("{command} model loud.csv"));
        assert!(notes.contains("values of weather (it knows 0 of 100), so"), "{notes}");
        assert_eq!(scratch.notes(&format!("{command} model clicks.csv")), "");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn wide_rows_are_scored_a_few_at_a_time() {
    let scratch = Scratch::with_clicks(0);
    let row = |label: u8| format!("{label}{}\n", ",7".repeat(3000));
    scratch.write("wide.csv", [row(0), row(1)].concat());
    scratch.write("long.csv", row(0).repeat(600));
    scratch.stdout("train wide.csv --dim 64 --out model");
    // The vectors of all rows at once would take 460 MB.
    let script = "ulimit -d 200000; exec \"$0\" predict model long.csv --threads 1";
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_heter-ps")]).current_dir(scratch.path("."));
    let output = shell.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(output.stdout.iter().filter(|&&byte| byte == b'\n').count(), 600);
}
