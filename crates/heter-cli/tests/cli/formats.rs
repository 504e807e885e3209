//! Click logs in every format, from the command line to the model and its predictions.

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::Stdio;

use heter_table::owner_hash;

use crate::scratch::{Scratch, clicks};

const TRAIN: &str = "--holdout 0.2 --model lr --lr 0.2 --batch 32 --epochs 3";

fn auc(scratch: &Scratch, line: &str) -> f64 {
    scratch.json(line)["auc"].as_f64().unwrap()
}

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/../heter-data/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

/// Writes an example's label, and then the rest of its line, from a click, a user and an item.
type Spelling = fn(u64, u64, u64) -> [String; 2];

const FORMATS: [(&str, Spelling); 7] = [
    ("criteo", |click, user, item| {
        let (counts, empty) = (format!("{item}\t").repeat(13), "\t".repeat(25));
        [format!("{click}\t"), format!("{counts}{:08x}{empty}", 0xab00_0000 + user)]
    }),
    ("csv", |click, user, item| [format!("{click},"), format!("{user},i{item}")]),
    ("libsvm", |click, user, item| {
        [format!("{:+} ", 2 * click as i64 - 1), format!("{user}:1 {}:0.5", 100 + item)]
    }),
    ("libffm", |click, user, item| [format!("{click} "), format!("1:{item}:0.5 0:{user}:1")]),
    ("slot", |click, user, item| {
        [format!("click:{click} "), format!("dense:0.{item}5 1:{user} 2:{item} 2:77")]
    }),
    ("feasign", |click, user, item| {
        [format!("{click}:1 "), format!("{}:2 {item}:3 77:3", u64::MAX - user)]
    }),
    ("multislot", |click, user, item| {
        [format!("1 {click} "), format!("1 {user} 2 {item} 77 1 0.{item}5")]
    }),
];

/// Odd users click, whatever the item.
fn log(spell: Spelling, labelled: bool) -> String {
    let line = |example: u64| {
        let (user, item) = (owner_hash(2 * example) % 20, owner_hash(2 * example + 1) % 10);
        spell(user % 2, user, item)[usize::from(!labelled)..].concat() + "\n"
    };
    (0..500).map(line).collect()
}

/// Even users give four stars or more.
fn ratings() -> String {
    (0..500).fold(String::new(), |mut text, example: u64| {
        let [user, movie, stars] = [0, 1, 2].map(|column| owner_hash(3 * example + column) % 30);
        let rating = (8 + stars % 3 - 3 * (user % 2)) as f64 / 2.0;
        writeln!(text, "{user},{movie},{rating},{}", 1_260_759_144 + example).unwrap();
        text
    })
}

#[test]
fn every_format_is_detected_and_learnt_from() {
    let scratch = Scratch::with_clicks(0);
    for (format, spell) in FORMATS {
        scratch.write("log", log(spell, true));
        let said = scratch.notes("train log");
        assert!(said.starts_with(&format!("format: {format}\nlabel: ")), "{said}");
        let detected = auc(&scratch, &format!("train log {TRAIN}"));
        assert!(detected > 0.95, "{format}: {detected}");
        assert_eq!(auc(&scratch, &format!("train log {TRAIN} --format {format}")), detected);
    }
}

#[test]
fn every_format_is_predicted_with_or_without_its_label() {
    let scratch = Scratch::with_clicks(0);
    for (format, spell) in FORMATS {
        scratch.write("log", log(spell, true));
        scratch.write("bare", log(spell, false).replace('\n', "\r\n\r\n"));
        scratch.write("one", log(spell, false).lines().next().unwrap());
        scratch.stdout(&format!("train log {TRAIN} --out {format}"));
        let printed = scratch.stdout(&format!("predict {format} log"));
        let clicks = printed.lines().map(|line| line.parse::<f32>().unwrap() > 0.5);
        assert!(clicks.eq((0..500).map(|at: u64| owner_hash(2 * at) % 2 == 1)), "{format}");
        assert!(scratch.stdout(&format!("predict {format} bare")) == printed, "{format}");
        let first = printed.split_inclusive('\n').next().unwrap();
        assert_eq!(scratch.stdout(&format!("predict {format} one")), first, "{format}");
    }
}

#[test]
fn a_model_remembers_its_data_flags() {
    let scratch = Scratch::with_clicks(0);
    scratch.write("rated.csv", format!("userId,movieId,rating,timestamp\n{}", ratings()));
    let swap = |line: &str| {
        let cells: Vec<_> = line.split(',').collect();
        format!("{};{}\n", cells[1], cells[0])
    };
    let asked = String::from_iter(ratings().lines().map(swap));
    scratch.write("asked.csv", format!("Movie ID;User ID\n{asked}"));
    let flags = "--label rating --positive-at 4 --ignore timestamp --numeric movieId";
    scratch.stdout(&format!("train rated.csv {flags} --out model"));
    assert!(scratch.stdout("predict model asked.csv") == scratch.stdout("predict model rated.csv"));

    let unbroken = scratch.json(&format!("train rated.csv {flags} --test rated.csv --epochs 2"));
    let resumed = "train rated.csv --test rated.csv --epochs 2 --out model --resume";
    assert_eq!(scratch.json(resumed), unbroken);

    let more = "train rated.csv --init model --holdout 0.2";
    assert_eq!(scratch.json(more), scratch.json(&format!("{more} {flags}")));
    scratch.fails(&format!("{more} --positive-at 3"), 1, &["--positive-at 3 contradicts"]);
}

#[test]
fn the_same_rows_give_the_same_model_in_any_container() {
    let scratch = Scratch::with_clicks(0);
    let csv = String::from_utf8(fixture("clicks.csv")).unwrap();
    scratch.write("rows.csv", &csv);
    let expected = scratch.json(&format!("train rows.csv {TRAIN}"));
    assert!(expected["auc"].as_f64().unwrap() > 0.7);

    scratch.write("rows.tsv", csv.replace(',', "\t"));
    let lines: Vec<_> = csv.split_inclusive('\n').collect();
    std::fs::create_dir(scratch.path("parts")).unwrap();
    scratch.write("parts/9", lines[..300].concat());
    scratch.write("parts/10", [&lines[..1], &lines[300..]].concat().concat());
    for files in ["rows.tsv", "rows.tsv --format tsv", "parts", "parts/9 parts/10"] {
        assert_eq!(scratch.json(&format!("train {files} {TRAIN}")), expected, "{files}");
    }
    for name in ["clicks.csv.gz", "clicks.csv.zst", "clicks-snappy.parquet", "clicks-zstd.parquet"]
    {
        scratch.write("packed", fixture(name));
        assert_eq!(scratch.json(&format!("train packed {TRAIN}")), expected, "{name}");

        let mut command = scratch.command(&format!("train - {TRAIN} --json"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(&fixture(name)).unwrap();
        let piped: serde_json::Value =
            serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
        assert_eq!(piped["logloss"], expected["logloss"], "{name} from standard input");
    }
}

#[test]
fn ratings_train_by_names_or_by_numbers() {
    let scratch = Scratch::with_clicks(0);
    scratch.write("named.csv", format!("userId,movieId,rating,timestamp\n{}", ratings()));
    scratch.write("bare.csv", ratings());
    for file in ["named.csv --label rating --ignore timestamp", "bare.csv --label 3 --ignore 4"] {
        let result = scratch.json(&format!("train {file} --positive-at 4 {TRAIN}"));
        assert!(result["auc"].as_f64().unwrap() > 0.95 && result["keys"] == 60, "{result}");
    }
    assert_eq!(
        scratch
            .notes("train named.csv --label rating --positive-at 4")
            .split("epoch")
            .next()
            .unwrap(),
        "format: csv\nlabel: rating, positive from 4\ncategory (id): userId, movieId, timestamp\n\
         warning: column timestamp is unique in each of the first 500 rows, so it may only fill \
         the table; leave it out with --ignore timestamp\n"
    );
    scratch.fails("train named.csv", 1, &["named.csv:", "column 1 (userId)", "--label"]);
    scratch.fails("train named.csv --label rating", 1, &["column 3 (rating)", "--positive-at"]);
}

#[test]
fn each_data_flag_takes_effect() {
    let scratch = Scratch::with_clicks(0);
    scratch.write("log", "label,age,zip,cost\n1,1000,1.01,a\n0,1001,1.02,b\n");
    scratch.write("doubt", "label\tcost\n1\t1,250\n0\t1250\n");
    let keys = |line: &str| scratch.json(&format!("train {line}"))["keys"].clone();
    assert_eq!(keys("log --ignore cost"), 3);
    assert_eq!(keys("log --ignore cost,AGE"), 1);
    assert_eq!(keys("log --ignore cost --ignore 2"), 1);
    assert_eq!(keys("log --ignore cost --numeric age"), 2);
    assert_eq!(keys("log --ignore cost --categorical zip"), 4);
    scratch.fails("train doubt", 1, &["doubt:2: column 2 (cost): '1,250'", "--decimal comma"]);
    assert_eq!([keys("doubt --decimal point"), keys("doubt --decimal comma")], [1, 2]);
}

#[test]
fn a_bad_line_stops_the_run_or_is_counted_once() {
    let scratch = Scratch::with_clicks(400);
    let mut lines: Vec<_> = clicks(0..400).lines().map(String::from).collect();
    lines.insert(390, "7,1,2,sun,3".into());
    lines.insert(9, "1,2".into());
    scratch.write("torn.csv", lines.join("\n"));
    scratch.fails("train torn.csv", 1, &["torn.csv:10: 2 columns, expected 5", "--skip-bad-lines"]);
    for (flags, skipped) in [("--holdout 0.2", 2), ("--epochs 2", 2), ("--test torn.csv", 4)] {
        let line = format!("train torn.csv --skip-bad-lines {flags}");
        let mut clean = scratch.json(&line.replace("torn", "clicks"));
        clean["skipped_lines"] = skipped.into();
        assert_eq!(scratch.json(&line), clean, "{flags}");
        assert!(scratch.notes(&line).contains("bad lines skipped: 2; the first is torn.csv:10"));
    }
}

#[test]
fn a_wrong_data_flag_is_named() {
    let scratch = Scratch::with_clicks(50);
    for (flags, code, phrase) in [
        ("clicks.csv --format cvs", 2, "multislot"),
        ("clicks.csv --positive-at nan", 2, "--positive-at"),
        ("clicks.csv --decimal dot", 2, "point or comma"),
        ("- -", 2, "only once"),
        ("clicks.csv --label clik", 1, "the columns are click, user, item, weather, page"),
        ("clicks.csv --format libsvm", 1, "clicks.csv:1: token 1"),
    ] {
        scratch.fails(&format!("train {flags}"), code, &[phrase]);
    }
    let mut twice = scratch.command("train - --test -");
    twice.stdin(std::fs::File::open(scratch.path("clicks.csv")).unwrap());
    assert_eq!(twice.output().unwrap().status.code(), Some(2));
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_ten_times_as_long_takes_no_more_memory() {
    let scratch = Scratch::with_clicks(0);
    let peak_kib = |thousands: usize| {
        let rows: String = (0..1000).map(|row| format!("{},{row}\n", row % 2)).collect();
        scratch.write("long.csv", rows.repeat(thousands));
        let mut command = scratch.command("train long.csv --holdout 0.2 --model lr --epochs 1");
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let (status, mut peak) = (format!("/proc/{}/status", child.id()), 0);
        // The kernel keeps the high-water mark, and drops it when the process ends.
        while let Some((_, rest)) = std::fs::read_to_string(&status).unwrap().split_once("VmHWM:") {
            peak = rest.split_whitespace().next().unwrap().parse::<u64>().unwrap();
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        assert!(child.wait().unwrap().success());
        peak
    };
    // The slack is three bytes for each added example.
    let (short, long) = (peak_kib(200), peak_kib(2000));
    assert!(short > 4096 && long < short + 5300, "{short} KiB, then {long} KiB");
}
