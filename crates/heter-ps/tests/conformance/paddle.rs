//! The example `paddle_replay`, on what Paddle itself answered and saved.

#[path = "../../examples/paddle_replay/replay/mod.rs"]
mod replay;

use std::path::{Path, PathBuf};

use self::replay::replay;

fn fixture(rule: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/paddle").join(rule)
}

#[test]
fn each_of_the_five_rules_agrees_with_paddle() {
    for (rule, counts) in [
        ("adagrad", (22, 14, 63)),
        ("naive", (21, 1, 6)),
        ("std_adagrad", (21, 1, 6)),
        ("adam", (21, 1, 6)),
        ("shared_adam", (21, 1, 6)),
    ] {
        let compared = replay(&fixture(rule)).unwrap();
        assert_eq!((compared.pulled_rows, compared.saves, compared.saved_rows), counts, "{rule}");
    }
}

#[test]
fn a_changed_trace_is_a_difference() {
    let (source, dir) = (fixture("adam"), tempfile::tempdir().unwrap());
    std::os::unix::fs::symlink(source.join("step6"), dir.path().join("step6")).unwrap();
    let trace = std::fs::read_to_string(source.join("trace.json")).unwrap();
    for (from, to, words) in [
        ("[4.0, 2.0, 0.0029267", "[4.0, 2.0, 0.0029367", "event 4: a step: key 1, pulled row"),
        ("0.08367583", "0.18367583", "is not a new vector"),
        ("-2304.0", "-2314.0", "key 1, vector's state"),
        ("\"slot\": 7", "\"slot\": 8", "slot and unseen days"),
        ("\"mode\": 0", "\"mode\": 2", "saved by Paddle alone"),
        ("\"0\"]", "\"5\"]", "key 5 is saved here"),
        ("_threshold\": 2", "_threshold\": 3", "key 1, pulled row"),
        ("sparse_shard_num", "sparse_shards", "sparse_shards is unknown"),
        ("\"show\": [1, 1, 1, 1]", "\"show\": [1]", "4 keys have lists of [1, 4"),
    ] {
        std::fs::write(dir.path().join("trace.json"), trace.replacen(from, to, 1)).unwrap();
        let error = format!("{:#}", replay(dir.path()).expect_err(from));
        assert!(error.contains(words), "{error}");
    }
}
