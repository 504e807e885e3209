//! `--valid`, `--tune`, `--weight`, `--loss` and `eval`.

use std::fmt::Write;

use heter_table::owner_hash;

use crate::scratch::{Scratch, clicks};

#[test]
fn the_flags_that_tuning_prints_repeat_its_model() {
    let scratch = Scratch::with_clicks(600);
    scratch.write("valid.csv", clicks(600..800));
    for (name, valid, all) in [("share", "0.2", ""), ("file", "valid.csv", "valid.csv")] {
        let tune = format!("train clicks.csv --dim 2 --epochs 2 --batch 40 --valid {valid} --tune");
        let printed = scratch.stdout(&format!("{tune} --out tuned-{name}"));
        let flags = printed.lines().find_map(|line| line.strip_prefix("settings")).unwrap();
        scratch.stdout(&format!("train clicks.csv {all} --dim 2 {flags} --out plain-{name}"));
        let predict = |model| scratch.stdout(&format!("predict {model}-{name} clicks.csv"));
        assert!(predict("tuned") == predict("plain"), "{flags}");
    }
    let again = "train clicks.csv --out tuned-share --resume";
    scratch.fails(&format!("{again} --valid 0.2"), 1, &["--tune was given, and is now left out"]);
    scratch.fails(&format!("{again} --valid 0.3 --tune"), 1, &["the first 480", "the first 420"]);
}

#[test]
fn validation_reports_each_epoch_beside_a_constant() {
    let scratch = Scratch::with_clicks(500);
    let train = "train clicks.csv --holdout 0.2 --valid 0.25 --epochs 2 --batch 20";
    let notes = scratch.notes(train);
    let epochs = Vec::from_iter(notes.lines().filter(|line| line.starts_with("epoch")));
    assert!(epochs[1].starts_with("epoch 2/2: training loss 0."), "{notes}");
    assert!(epochs.iter().all(|line| line.contains("), validation loss 0.")), "{notes}");
    let result = scratch.json(train);
    assert_eq!([&result["train_examples"], &result["test_examples"]], [300, 100]);
    scratch.fails("train clicks.csv --valid 0.0001", 1, &["none to validate on"]);
}

#[test]
fn files_that_are_held_out_are_not_trained_on() {
    let scratch = Scratch::with_clicks(0);
    std::fs::create_dir(scratch.path("days")).unwrap();
    (0..4)
        .for_each(|day| scratch.write(&format!("days/{day}"), clicks(100 * day..100 * day + 100)));
    let result = scratch.json("train days --valid days/2 --test ./days/../days/3 --epochs 1");
    assert_eq!([&result["train_examples"], &result["test_examples"]], [200, 100]);
}

#[test]
fn a_quarter_of_the_negatives_at_weight_four_stays_calibrated() {
    let scratch = Scratch::with_clicks(0);
    let (mut sampled, mut all) = ("click,user,w\n".to_owned(), "click,user\n".to_owned());
    for at in 0..30_000 {
        let [user, luck, kept] = [0, 1, 2].map(|column| owner_hash(3 * at + column) % 100);
        let click = u8::from(luck < 2 + user % 10);
        writeln!(all, "{click},u{user}").unwrap();
        if click == 1 || kept < 25 {
            writeln!(sampled, "{click},u{user},{}", 4 - 3 * click).unwrap();
        }
    }
    scratch.write("sampled.csv", sampled);
    scratch.write("all.csv", all);
    let calibration = |line: &str| scratch.json(line)["calibration"].as_f64().unwrap();
    let train = "train sampled.csv --test all.csv --dim 2";
    assert!((calibration(&format!("{train} --weight w --out model")) - 1.0).abs() < 0.1);
    assert!((calibration("eval model sampled.csv") - 1.0).abs() < 0.1);
    assert!(calibration(&format!("{train} --ignore w")) > 2.5);
}

#[test]
fn eval_gives_what_the_predictions_do() {
    let scratch = Scratch::with_clicks(0);
    scratch.write("log.csv", format!("click,item\n{}", "1,good\n0,bad\n".repeat(50)));
    // Ann's clicks are ranked right, Bob's wrong, and Cy has none.
    let rows = "1,good,ann\n1,bad,bob\n0,bad,ann\n0,bad,cy\n0,good,bob\n0,bad,ann\n";
    scratch.write("test.csv", format!("click,item,user\n{rows}"));
    let trained = scratch.json("train log.csv --test test.csv --out model");
    let printed = scratch.stdout("predict model test.csv");
    let chances = Vec::from_iter(printed.lines().map(|line| line.parse::<f64>().unwrap()));
    let mean = |term: fn(f64, f64) -> f64| {
        chances.iter().zip([1., 1., 0., 0., 0., 0.]).map(|(&p, y)| term(p, y)).sum::<f64>() / 6.0
    };
    let result = scratch.json("eval model test.csv --group user");
    for (field, expected) in [
        ("examples", 6.0),
        ("auc", 5.0 / 8.0),
        ("group_auc", 3.0 / 5.0),
        ("logloss", mean(|p, y| -(1.0 - y - p).abs().ln())),
        ("baseline_logloss", 3f64.ln() - 2.0 / 3.0 * 2f64.ln()),
        ("rmse", mean(|p, y| (p - y).powi(2)).sqrt()),
        ("calibration", 3.0 * mean(|p, _| p)),
    ] {
        assert!((result[field].as_f64().unwrap() - expected).abs() < 1e-5, "{field}: {result}");
        assert!(trained[field].is_null() || trained[field] == result[field], "{field}");
    }
    assert!(scratch.stdout("eval model test.csv").contains("(a constant: 0.6365)"));
    scratch.write("bare.csv", "item\ngood\n");
    scratch.fails("eval model bare.csv", 1, &["bare.csv", "click"]);
    scratch.fails("eval model test.csv --group town", 1, &["town"]);
}

#[test]
fn ratings_are_predicted_as_ratings() {
    let scratch = Scratch::with_clicks(0);
    scratch.write("stars.csv", format!("user,stars\n{}", "ann,4.5\nbob,1\n".repeat(200)));
    let result =
        scratch.json("train stars.csv --label stars --loss squared --holdout 0.2 --out model");
    assert!(result["rmse"].as_f64().unwrap() < 0.01 && result["logloss"].is_null(), "{result}");
    assert_eq!(result["baseline_rmse"], 1.75);
    assert!(scratch.json("train stars.csv --init model --holdout 0.2")["rmse"].is_f64());
    let printed = scratch.stdout("predict model stars.csv");
    assert!((printed.lines().next().unwrap().parse::<f32>().unwrap() - 4.5).abs() < 0.01);
    assert!(scratch.stdout("eval model stars.csv").contains("RMSE"));
    scratch.fails("train stars.csv --init model --loss log", 1, &["--loss was squared"]);
}
