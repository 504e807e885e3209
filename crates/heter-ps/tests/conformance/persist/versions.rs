//! `tests/fixtures/format-N` has a base, a delta and an export in each version of the format. Every
//! release must open all of them, so they are never written again.
//!
//! For a new version, `HETER_NEW_FIXTURE=1` makes this test write the one that is missing.

use std::fs;
use std::path::{Path, PathBuf};

use heter_ps::checkpoint::{Checkpoint, ExportOptions, FORMAT_VERSION, Tensor};
use heter_ps::{Dtype, Records, Sgd, field};

use super::*;

fn tables() -> Vec<TableConfig> {
    let users = TableConfig::new("users", 2).optimizer(Adam::new(0.25)).admit_after(3);
    let ads = TableConfig::new("ads", 2).ctr(Ctr::default()).optimizer(paddle::Adagrad::new(0.5));
    let users = users.limit(Limit::rows(100), Eviction::Lru).clip(4.0);
    tracked(vec![users, ads.scalar_optimizer(Sgd::new(0.125))])
}

/// Rows whose floats follow from the key and their field's name, and from no arithmetic of ours.
fn rows(ps: &HeterPs, table: &str, keys: &[u64]) -> Records {
    let fields = ps.read_rows(table, &[]).unwrap().fields().to_vec();
    let fields = fields.into_iter().filter(|field| !field.name.starts_with("usage."));
    let mut rows = Records::zeroed(Vec::from_iter(fields), keys);
    for (field, words) in rows.columns_mut() {
        let name: u64 = field.name.bytes().map(u64::from).sum();
        for (at, word) in words.iter_mut().enumerate() {
            let value =
                (keys[at / field.width] % 5 + name) as f32 + (at % field.width) as f32 / 2.0;
            *word = if field.dtype == Dtype::F32 { value.to_bits() } else { 1 };
        }
    }
    rows
}

fn bias() -> Tensor {
    Tensor::new(&[1, 2], &[0.5f32, -2.0]).unwrap()
}

/// What version 2 can hold beside that: a user's rule, 16-bit weights, and a row that was only read.
fn later_table() -> TableConfig {
    let table = TableConfig::new("later", 2).optimizer(Lion).dtype(heter_ps::Precision::Bf16);
    table.limit(Limit::rows(9), Eviction::Lru).track_changes(true)
}

fn write(dir: &Path) {
    let tables = [tables(), vec![later_table()]].concat();
    let (ps, mut writer) = (server(&Resource::cpu(1), &tables), Writer::lock(dir).unwrap());
    let save = Save::new().delta(true).tensor("bias", bias()).metadata("epoch", &3).unwrap();
    for keys in [&[0, 7, u64::MAX][..], &[8]] {
        for table in ["users", "ads"] {
            ps.erase(table, &[7]).unwrap();
            ps.write_rows(table, &rows(&ps, table, keys)).unwrap();
        }
        ps.assign("later", &keys[..1], &[0.5, -3.0]).unwrap();
        ps.pull_sparse("later", &[0], &mut [0.0; 2]).unwrap();
        ps.push_sparse("users", &[99], &[1.0; 2]).unwrap();
        ps.advance_days(2);
        ps.save_with(&mut writer, &save).unwrap();
    }
    Checkpoint::open(dir).unwrap().export(dir.join("export/model"), &ExportOptions::new()).unwrap();
}

fn check(dir: &Path, version: u64) {
    const KEYS: [u64; 3] = [0, 8, u64::MAX];
    assert!(Checkpoint::verify(dir).is_empty());
    let (checkpoint, export) =
        (Checkpoint::open(dir).unwrap(), Export::open(dir.join("export")).unwrap());
    assert_eq!(checkpoint.bases().count(), 1);
    assert_eq!(
        [checkpoint.metadata("epoch").unwrap(), export.metadata("epoch").unwrap()],
        [Some(3); 2]
    );
    assert_eq!(
        [&checkpoint.tensors().unwrap()["bias"], &export.tensor("bias").unwrap()],
        [&bias(); 2]
    );

    let ps = HeterPs::builder().resource(Resource::cpu(2)).load(dir).unwrap();
    for given in tables() {
        let (name, loaded) = (&given.name, ps.snapshot(&given.name).unwrap());
        assert_eq!(format!("{:?}", ps.config(name).unwrap()), format!("{given:?}"));
        assert_eq!((loaded.rows.keys(), loaded.seed), (&KEYS[..], 7));
        for (field, words) in rows(&ps, name, &KEYS).columns() {
            assert_eq!(loaded.rows.words(&field.name).unwrap(), words, "{}", field.name);
        }
        assert_eq!(loaded.rows.words(field::DAY).unwrap(), [0, 2, 0]);
    }
    let users = ps.snapshot("users").unwrap();
    assert_eq!(
        ([users.tick, users.step, users.day.into()], Vec::from_iter(users.rows.wide(field::TICK))),
        ([4, 2, 4], vec![1, 3, 1])
    );
    assert_eq!(
        (users.admission.keys(), users.admission.words("count").unwrap()),
        (&[99][..], &[2][..])
    );
    assert_is_export_of(&export, &ps);
    if version >= 2 {
        let (config, rows) = (ps.config("later").unwrap(), ps.snapshot("later").unwrap().rows);
        assert_eq!(format!("{config:?}"), format!("{:?}", later_table()));
        assert!(
            config.get_optimizer().program().ok() == later_table().get_optimizer().program().ok()
        );
        assert_eq!(rows.floats(field::WEIGHTS).unwrap(), [0.5, -3.0, 0.5, -3.0]);
        assert_eq!(Vec::from_iter(rows.wide(field::TICK)), [4, 3]);
    }
}

fn fixture(version: u64) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-{version}"))
}

#[test]
fn a_folder_of_the_first_release_is_saved_to_by_those_who_load_it_and_no_others() {
    let dir = scratch();
    for own in Checkpoint::list(fixture(1)).unwrap() {
        let copy = dir.path().join(own.file_name().unwrap());
        fs::create_dir(&copy).unwrap();
        for file in own.read_dir().unwrap().map(Result::unwrap) {
            fs::copy(file.path(), copy.join(file.file_name())).unwrap();
        }
    }
    assert_fails(server(&Resource::cpu(1), &tables()).save(&dir), "of another run");
    let ps = builder(&Resource::cpu(2), &[]).load(&dir).unwrap();
    (0..3).for_each(|_| _ = ps.push_sparse("users", &[99], &[1.0; 2]).unwrap());
    let save = Save::new().delta(true).tensor("bias", bias()).metadata("epoch", &4).unwrap();
    assert!(ps.save_with(&mut Writer::lock(&dir).unwrap(), &save).unwrap().is_delta);
    assert_eq!(state(&builder(&Resource::cpu(1), &[]).load(&dir).unwrap()), state(&ps));
}

#[test]
fn every_version_of_the_format_opens() {
    if std::env::var_os("HETER_NEW_FIXTURE").is_some() && !fixture(FORMAT_VERSION).exists() {
        write(&fixture(FORMAT_VERSION));
    }
    (1..=FORMAT_VERSION).for_each(|version| check(&fixture(version), version));
    let fresh = scratch();
    write(fresh.path());
    check(fresh.path(), FORMAT_VERSION);
}
