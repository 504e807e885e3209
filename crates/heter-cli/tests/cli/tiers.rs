//! `train --memory`, `--dtype` and `--delta`.

use std::fmt::Write;

use heter_ps::checkpoint::Checkpoint;
use heter_table::owner_hash;

use crate::scratch::Scratch;

/// On a disk, where the temporary folder may lie in memory.
const SPILL: &str = concat!("--spill-dir ", env!("CARGO_TARGET_TMPDIR"));

/// Clicks whose rows take 5 MB at dim 64.
fn wide() -> Scratch {
    let (scratch, mut text) = (Scratch::with_clicks(1), String::from("click,user,item\n"));
    for example in 0..12_000 {
        let (user, item) = (owner_hash(example) % 20_000, example % 7);
        writeln!(text, "{},u{user},i{item}", u8::from(item < 3)).unwrap();
    }
    scratch.write("clicks.csv", text);
    scratch
}

#[test]
fn a_budget_and_deltas_change_no_prediction() {
    let scratch = wide();
    for dtype in ["float32", "bfloat16"] {
        let train = format!("train clicks.csv --dim 64 --epochs 2 --dtype {dtype}");
        let whole = scratch.json(&format!("{train} --out whole-{dtype}"));
        let flags = format!("--memory 2M {SPILL} --save-every 200 --delta --out {dtype}");
        assert_eq!(scratch.json(&format!("{train} {flags}")), whole);
        let expected = scratch.stdout(&format!("predict whole-{dtype} clicks.csv"));
        for flags in [String::new(), format!("--memory 2M {SPILL}")] {
            assert!(scratch.stdout(&format!("predict {dtype} clicks.csv {flags}")) == expected);
        }
    }
    scratch.stdout("export float32 --to export/m");
    let (expected, predict) =
        (scratch.stdout("predict float32 clicks.csv"), "predict export clicks.csv");
    assert!(scratch.stdout(&format!("{predict} --memory 6M {SPILL}")) == expected);
    scratch.fails(&format!("{predict} --memory 100K {SPILL}"), 1, &["budget"]);
    let [wide, narrow] = ["float32", "bfloat16"].map(|dir| format!("predict {dir} clicks.csv"));
    assert!(scratch.stdout(&wide) != scratch.stdout(&narrow));
}

#[test]
fn later_saves_are_deltas() {
    let scratch = Scratch::with_clicks(500);
    let waiting = [("whole", ""), ("model", "--save-every 4 --delta")].map(|(dir, flags)| {
        scratch.stdout(&format!("train clicks.csv --batch 50 --admit-after 3 {flags} --out {dir}"));
        scratch.json(&format!("inspect {dir}"))["tables"][0]["waiting_keys"].as_u64().unwrap()
    });
    assert!(waiting[0] > 0 && waiting[0] == waiting[1], "{waiting:?}");
    assert_eq!(Checkpoint::open(scratch.path("model")).unwrap().bases().count(), 2);
}

#[test]
fn a_budget_or_a_type_that_cannot_work_is_named() {
    let scratch = wide();
    scratch.fails(
        &format!("train clicks.csv --dim 64 --memory 100K {SPILL}"),
        1,
        &["the index takes"],
    );
    scratch.fails("train clicks.csv --memory 1G --spill-dir nowhere", 1, &["nowhere"]);
    scratch.fails("train clicks.csv --memory lots", 2, &["--memory", "lots"]);
    scratch.fails("train clicks.csv --spill-dir .", 2, &["--memory"]);
    scratch.fails("train clicks.csv --dtype int8", 2, &["int8", "bfloat16"]);
}
