//! `inspect`, `verify`, `export` and `import`.

use std::fs;
use std::path::{Path, PathBuf};

use heter_ps::checkpoint::{Checkpoint, Export, Tensor, Writer};
use heter_ps::{HeterPs, Num, RowView, Rule, Save, Spec, TableConfig};
use serde_json::json;

use crate::scratch::Scratch;

/// A rule whose code the binary lacks.
struct Lion;

impl Rule for Lion {
    fn spec(&self) -> Spec {
        Spec::new("lion").hyperparameter("lr", 0.25, 0.0..).per_element("m", 0.0)
    }

    fn update<R: RowView>(&self, row: &mut R) {
        let [lr] = row.hyper();
        row.each(|w, g, [m]| (*w, *m) = (*w - lr * (g + *m).sign(), g));
    }
}

const KEYS: [u64; 4] = [0, 5, 9, u64::MAX];

/// A folder with a base and a delta in `run`, and links to the files that Paddle 2.6.2 wrote.
fn saved() -> (Scratch, HeterPs) {
    let scratch = Scratch::with_clicks(0);
    let paddle = "../heter-checkpoint/tests/fixtures/paddle";
    let paddle = Path::new(env!("CARGO_MANIFEST_DIR")).join(paddle);
    std::os::unix::fs::symlink(paddle, scratch.path("paddle")).unwrap();
    let table = TableConfig::new("users", 2).optimizer(Lion).track_changes(true);
    let ps = HeterPs::builder().table(table).build().unwrap();
    let save = Save::new().delta(true).tensor("bias", Tensor::new(&[1], &[0.5f32]).unwrap());
    let save = save.metadata("epoch", &3).unwrap();
    let mut writer = Writer::lock(scratch.path("run")).unwrap();
    for keys in [&[0, 5, 7, u64::MAX][..], &[9]] {
        ps.erase("users", &[7]).unwrap();
        ps.push_sparse("users", keys, &vec![1.0; 2 * keys.len()]).unwrap();
        ps.save_with(&mut writer, &save).unwrap();
    }
    (scratch, ps)
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| !name(path).starts_with('.')).collect()
}

fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

fn lookup(ps: &HeterPs) -> [f32; 8] {
    let mut rows = [0.0; 8];
    ps.lookup("users", &KEYS, &mut rows).unwrap();
    rows
}

#[test]
fn inspect_describes_a_table_whose_rule_it_does_not_know() {
    let (scratch, _) = saved();
    let report = scratch.json("inspect run");
    assert_eq!(report["bases"], json!(["run/checkpoint-00000001"]));
    assert_eq!(report["tensors"], json!([{"name": "bias", "dtype": "F32", "shape": [1]}]));
    assert_eq!(report["metadata"], json!({"epoch": 3}));
    let table = &report["tables"][0];
    assert_eq!(
        ["rows", "dim", "stored_rows", "removed_rows"].map(|name| &table[name]),
        [4, 2, 1, 1]
    );
    let text = scratch.stdout("inspect run");
    for line in [
        "on run/checkpoint-00000001, the newest of 2\ntable users: 4 rows of dim 2\n",
        "  optimizer: lion, lr 0.25\n  steps: 2\n  fields: weights F32[2], state.m F32[2]\n",
        "  in this delta: 1 rows changed, 1 removed\ntensor bias F32[1]\nmetadata epoch: 3\n",
    ] {
        assert!(text.contains(line), "{text}");
    }
    assert!(scratch.stdout("inspect run/checkpoint-00000001").contains("a full checkpoint"));
}

#[test]
fn an_export_in_either_format_is_inspected_and_imported_again() {
    let (scratch, ps) = saved();
    for (format, ranks, files) in [("safetensors", 1, 1), ("paddle", 12, 24)] {
        let line = format!("export run --to out-{format}/m --format {format} --ranks {ranks}");
        assert_eq!(scratch.json(&line)["files"], files);
        let report = scratch.json(&format!("inspect out-{format}"));
        assert_eq!((&report["format"], &report["ranks"]), (&json!(format), &json!(ranks)));
        assert_eq!(report["tables"], json!([{"name": "users", "rows": 4, "dim": 2}]));

        scratch.stdout(&format!("import out-{format}/m --to from-{format} --optimizer adam"));
        let dir = scratch.path(&format!("from-{format}"));
        assert_eq!(lookup(&HeterPs::builder().load(dir).unwrap()), lookup(&ps));
        let imported = scratch.json(&format!("inspect from-{format}"));
        assert_eq!(imported["tables"][0]["settings"]["optimizer"]["name"], "adam");
        assert!(["tensors", "metadata"].iter().all(|part| imported[part] == report[part]));
    }
}

#[test]
fn verify_names_whichever_file_has_a_flipped_bit() {
    let (scratch, _) = saved();
    scratch.stdout("export run --to out/m --format paddle --ranks 2");
    let checkpoints = entries(&scratch.path("run")).iter().flat_map(|own| entries(own)).collect();
    for (dir, files, count) in [("run", checkpoints, 7), ("out", entries(&scratch.path("out")), 5)]
    {
        assert_eq!(files.len(), count);
        for file in files {
            let whole = fs::read(&file).unwrap();
            for at in [0, whole.len() / 2, whole.len() - 1] {
                let mut bytes = whole.clone();
                bytes[at] ^= 1;
                fs::write(&file, bytes).unwrap();
                scratch.fails(&format!("verify {dir}"), 1, &[name(&file)]);
            }
            fs::write(&file, whole).unwrap();
        }
    }
    let whole = json!(["run/checkpoint-00000001", "run/checkpoint-00000002"]);
    assert_eq!(scratch.json("verify run")["whole"], whole);
    assert_eq!(scratch.stdout("verify out"), "out/m: ok\n");
}

#[test]
fn everything_that_paddle_saved_imports() {
    let (scratch, _) = saved();
    let mut tables = 0;
    for rule in entries(&scratch.path("paddle/sparse")) {
        for table in entries(&rule).iter().filter(|path| path.is_dir()) {
            let (rule, table) = (name(&rule), name(table));
            let flags = format!("--layout common --optimizer {rule} --dim 4");
            scratch.stdout(&format!("import paddle/sparse/{rule}/{table} --to {tables} {flags}"));
            tables += 1;
        }
    }
    assert_eq!(tables, 38);
    for (source, flags, [tables, rows, tensors]) in [
        ("table_text/common_untidy", "--layout common --optimizer adagrad --dim 4", [1, 5, 0]),
        ("table_text/dymf", "--layout dymf --optimizer paddle-adagrad --dim 4,2", [2, 3, 0]),
        ("auto_inference/mp2", "", [0, 0, 7]),
    ] {
        let report = scratch.json(&format!("import paddle/{source} --to {source} {flags}"));
        assert_eq!(
            ["tables", "rows", "tensors"].map(|name| &report[name]),
            [tables, rows, tensors]
        );
    }
    let merged = Export::open(scratch.path("paddle/auto_inference")).unwrap().dense_tensors();
    let imported = Checkpoint::open(scratch.path("auto_inference/mp2")).unwrap().tensors();
    assert_eq!(imported.unwrap(), merged.unwrap());

    let piece = scratch.path("paddle/auto_inference/mp2_dist0.pdparams");
    fs::copy(piece, scratch.path("alone.pdparams")).unwrap();
    assert_eq!(scratch.json("import alone.pdparams --to alone")["tensors"], 7);
}

#[test]
fn a_text_table_goes_out_as_it_came_in() {
    let (scratch, _) = saved();
    let lines = ["3 7 2 1 5 3 0.125 0.5 0.1 0.2 0.25\n", "4 9 0 0 1 0 -0.25 0.75\n"];
    scratch.write("part-0", lines.concat());
    scratch.stdout("import part-0 --to in --layout common --optimizer adagrad --dim 2 --table t");
    let export = |flags: &str, to: &str| {
        scratch.stdout(&format!("export in --to {to} --format paddle-text --shard-num 2 {flags}"));
        [1, 0].map(|shard| {
            fs::read_to_string(scratch.path(&format!("{to}/part-000-0000{shard}"))).unwrap()
        })
    };
    assert_eq!(export("--layout common --table t", "all/000"), lines);
    assert_eq!(export("--layout common --select base", "base/000"), [lines[0], ""]);
    assert_eq!(export("--layout dymf", "gpu/000")[0], "3 2 1 5 3 0.125 0.5 7 2 0.25 0.1 0.2\n");
}

#[test]
fn an_export_replaces_paddles_files_only_under_overwrite() {
    let (scratch, _) = saved();
    scratch.write("m_dist0.pdparams", "Paddle's");
    scratch.fails("export run --to m --format paddle", 1, &["m_dist0.pdparams", "overwrite"]);
    scratch.stdout("export run --to m --format paddle --overwrite");
    assert_eq!(scratch.stdout("verify m"), "./m: ok\n");
}

#[test]
fn a_split_removes_what_a_killed_one_left() {
    use std::io::Write;
    let scratch = Scratch::with_clicks(9);
    let all =
        |to: &str| Vec::from_iter(scratch.path(to).read_dir().into_iter().flatten().flatten());
    for (to, moved) in [("early", 0), ("late", 2)] {
        let mut split = scratch.command(&format!("split - --parts 3 --to {to}"));
        let mut split = split.stdin(std::process::Stdio::piped()).spawn().unwrap();
        split.stdin.as_ref().unwrap().write_all(b"click,user\n1,2\n").unwrap();
        let hidden = loop {
            assert!(split.try_wait().unwrap().is_none());
            match all(to).into_iter().find(|entry| entry.path().join("2").exists()) {
                Some(entry) => break entry.path(),
                None => std::thread::sleep(std::time::Duration::from_millis(5)),
            }
        };
        split.kill().and_then(|()| split.wait()).unwrap();
        // As if it had come so far as to move its last parts into place.
        for part in ["2", "1"].into_iter().take(moved) {
            fs::rename(hidden.join(part), scratch.path(to).join(part)).unwrap();
        }
        scratch.stdout(&format!("split clicks.csv --parts 2 --to {to}"));
        assert_eq!((all(to).len(), entries(&scratch.path(to)).len()), (2, 2));
    }
}

#[test]
fn mistakes_are_named() {
    let (scratch, _) = saved();
    let text = "import paddle/sparse/adam/step3 --to new";
    for (line, code, words) in [
        ("inspect absent", 1, "absent: no checkpoint or export"),
        ("verify clicks.csv", 1, "clicks.csv: no checkpoint or export"),
        ("verify paddle/auto_inference", 1, "no manifest of checksums"),
        ("export absent --to m", 1, "absent: no checkpoint here"),
        ("export run --to clicks.csv/m", 1, "clicks.csv: cannot create"),
        ("export run --to m --ranks 0", 2, "--ranks"),
        ("export run --to m --layout dymf", 2, "need --format paddle-text"),
        ("export run --to m --format paddle-text", 2, "needs --layout"),
        ("export run --to m --format paddle-text --layout dymf --ranks 2", 2, "--shard-num"),
        ("import absent --to new", 1, "cannot open absent"),
        ("import paddle/auto_inference --to run", 1, "run: a checkpoint is here already"),
        ("import paddle/auto_inference --to new --optimizer lion", 2, "lion"),
        (text, 2, "needs --layout, --optimizer and --dim"),
        (&format!("{text} --layout common --dim 4"), 2, "--optimizer"),
        (&format!("{text} --layout common --dim 4 --optimizer ftrl"), 2, "none of Paddle's"),
        (&format!("{text} --layout common --dim 4,2 --optimizer adam"), 2, "only --layout dymf"),
        (
            &format!("{text} --layout common --dim 4 --optimizer adagrad"),
            1,
            "00000.gz:1: 11 columns",
        ),
    ] {
        scratch.fails(line, code, &[words]);
    }
    assert!(!scratch.path("new").exists());
}
