//! Tables that Paddle 2.6.2 saved come in, and go out again as they were.

use std::fs;
use std::path::{Path, PathBuf};

use heter_ps::checkpoint::paddle::{Layout, Rule, TextFormat, TextRow};
use heter_ps::{Optimizer, Selection, TextExport, field};

use super::*;

fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../heter-checkpoint/tests/fixtures/paddle")
        .join(path)
}

fn folders_in(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir())
}

fn table(name: &str, dim: usize, rule: Rule) -> TableConfig {
    let optimizer = Optimizer::by_name(rule.name()).unwrap();
    TableConfig::new(name, dim).ctr(Ctr::default()).optimizer(optimizer)
}

fn rows(path: &Path, layout: Layout, rule: Rule) -> Vec<TextRow> {
    let mut rows = Vec::new();
    let take = |row: &TextRow| {
        rows.push(row.clone());
        Ok(())
    };
    TextFormat::new(layout, rule, 4).unwrap().read(path, take).unwrap();
    rows.sort_by_key(|row| row.key);
    rows
}

#[test]
fn every_saved_table_survives_an_import_a_checkpoint_and_an_export() {
    let (host, mut tables) = (Resource::cpu(2), 0);
    for folder in folders_in(&fixture("sparse")) {
        let rule = folder.file_name().unwrap().to_str().unwrap().parse().unwrap();
        for path in folders_in(&folder) {
            let (dir, imported) = (scratch(), server(&host, &[table("t", 4, rule)]));
            imported.import_paddle(&["t"], &path, Layout::Common).unwrap();
            imported.save(&dir).unwrap();
            let loaded = builder(&host, &[]).load(&dir).unwrap();
            for layout in [Layout::Common, Layout::Dymf] {
                let out = dir.path().join(format!("{layout:?}/000"));
                loaded.export_paddle(&["t"], &out, &TextExport::new(layout).shards(3)).unwrap();
                assert_eq!(rows(&out, layout, rule), rows(&path, Layout::Common, rule), "{path:?}");
            }
            tables += 1;
        }
    }
    assert_eq!(tables, 38);
}

#[test]
fn adams_columns_become_the_fields_of_their_names() {
    let (dir, ps) = (scratch(), server(&Resource::cpu(1), &[table("t", 2, Rule::Adam)]));
    let line = "9 7 3 0.5 20 10 1 2 3 4 5 6 7 8 9 10 11 12 13";
    fs::write(dir.path().join("part-0"), line).unwrap();
    ps.import_paddle(&["t"], &dir, Layout::Common).unwrap();
    let mut pulled = [0.0; 5];
    ps.lookup("t", &[9], &mut pulled).unwrap();
    assert_eq!(pulled, [20.0, 10.0, 1.0, 6.0, 7.0]);
    let row = ps.read_rows("t", &[9]).unwrap();
    let fields = ["scalar.state.m", "scalar.state.v", "state.m", "state.v", field::DELTA_SCORE];
    let expected: [&[f32]; 5] = [&[2.0], &[3.0], &[8.0, 9.0], &[10.0, 11.0], &[0.5]];
    assert_eq!(fields.map(|name| row.floats(name).unwrap()), expected);
    // It has been unseen for 3 days, and may be for 30.
    let shrunk = [27, 1].map(|days| {
        ps.advance_days(days);
        ps.shrink("t").unwrap()
    });
    assert_eq!(shrunk, [0, 1]);
}

#[test]
fn mixed_widths_go_to_a_table_each() {
    let (dir, path) = (scratch(), fixture("table_text/dymf"));
    let place = resource(2);
    let ps = server(&place, &[table("4", 4, Rule::Adagrad), table("2", 2, Rule::Adagrad)]);
    assert_fails(ps.import_paddle(&["4"], &path, Layout::Dymf), ".gz:1: no table has dim 2");
    assert_eq!(ps.len("4").unwrap(), 0);
    ps.import_paddle(&["4", "2"], &path, Layout::Dymf).unwrap();
    assert_eq!(["4", "2"].map(|name| ps.len(name).unwrap()), [2, 1]);
    let out = dir.path().join("000");
    ps.export_paddle(&["4", "2"], &out, &TextExport::new(Layout::Dymf).shards(3)).unwrap();
    let [out, path] = [&out, &path].map(|path| rows(path, Layout::Dymf, Rule::Adagrad));
    assert_eq!(out, path);

    let key = ps.keys("4").unwrap()[0];
    ps.pull_sparse("2", &[key], &mut [0.0; 5]).unwrap();
    let out = dir.path().join("001");
    let exported = ps.export_paddle(&["4", "2"], &out, &TextExport::new(Layout::Dymf).shards(3));
    assert_fails(exported, &format!("{key} is in '2' and in another"));
    assert!(!out.exists());
}

#[test]
fn a_selection_writes_the_keys_that_paddles_base_save_wrote() {
    let (dir, ps) = (scratch(), server(&Resource::cpu(1), &[table("t", 4, Rule::Adagrad)]));
    ps.import_paddle(&["t"], fixture("sparse/adagrad/after_base"), Layout::Common).unwrap();
    let (out, base) = (dir.path().join("000"), TextExport::new(Layout::Common).shards(3));
    ps.export_paddle(&["t"], &out, &base.selection(Selection::Base)).unwrap();
    let [own, paddles] = [out, fixture("sparse/adagrad/base")].map(|path| {
        Vec::from_iter(rows(&path, Layout::Common, Rule::Adagrad).iter().map(|row| row.key))
    });
    assert!(own == paddles && own.len() < ps.len("t").unwrap(), "{own:?}");
}

#[test]
fn a_refused_import_leaves_the_table() {
    let bounded = table("t", 4, Rule::Adagrad).limit(Limit::rows(5), Eviction::Lru);
    let (dir, ps) = (scratch(), server(&Resource::cpu(1), &[bounded, adam()]));
    ps.import_paddle(&["t"], fixture("table_text/common_untidy"), Layout::Common).unwrap();
    let before = state(&ps);
    let line = |key: u64| format!("{key} 7 0 1 1 1 0.5 0\n");
    for (table, text, words) in [
        ("t", [1, 2, 1].map(line).concat(), "part-0:3: key 1 has had a row already"),
        ("t", line(1) + "2 7 0", "part-0:2: 3 columns"),
        ("t", [1, 2, 3, 4, 5, 6].map(line).concat(), "6 rows, but its limit is 5"),
        ("adam", line(1), "a text table needs CTR rows"),
    ] {
        fs::write(dir.path().join("part-0"), text).unwrap();
        assert_fails(ps.import_paddle(&[table], &dir, Layout::Common), words);
        assert_eq!(state(&ps), before);
    }
}
