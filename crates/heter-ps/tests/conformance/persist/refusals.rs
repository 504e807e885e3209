//! A load that cannot be whole names the cause and leaves the live tables alone.

use std::fs;
use std::path::{Path, PathBuf};

use heter_ps::checkpoint::Checkpoint;
use heter_ps::{AdamW, Records};

use super::*;

#[track_caller]
fn assert_refuses(ps: &HeterPs, dir: &Path, words: &str) {
    let before = state(ps);
    assert_fails(ps.load(dir), words);
    assert_eq!(state(ps), before);
}

fn name_of(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

#[test]
fn each_file_removed_cut_swapped_or_with_one_bit_flipped() {
    let place = resource(2);
    let (dir, ps) = (scratch(), trained(&place, &tracked(bounded()), 3));
    let mut writer = Writer::lock(&dir).unwrap().file_bytes(600);
    let mut files = Vec::<PathBuf>::new();
    for step in 3..5 {
        let saved = save_delta(&ps, &mut writer);
        let own = Checkpoint::open(&saved.path).unwrap();
        files.extend(own.files().map(|(file, _)| file));
        files.push(saved.path.join("manifest.json"));
        train(&ps, step..step + 1);
    }
    assert!(files.len() > 8);
    for (at, file) in files.iter().enumerate() {
        let whole = fs::read(file).unwrap();
        let flipped = |at: usize| {
            let mut bytes = whole.clone();
            bytes[at] ^= 4;
            bytes
        };
        let other = fs::read(&files[(at + 1) % files.len()]).unwrap();
        for bytes in [whole[..whole.len() / 2].into(), other, flipped(30), flipped(whole.len() - 1)]
        {
            fs::write(file, bytes).unwrap();
            assert_refuses(&ps, dir.path(), name_of(file));
        }
        fs::remove_file(file).unwrap();
        assert_refuses(&ps, dir.path(), name_of(file));
        fs::write(file, whole).unwrap();
    }
    ps.load(&dir).unwrap();
}

#[test]
fn tables_that_are_not_those_saved() {
    let (dir, host) = (scratch(), Resource::cpu(1));
    trained(&host, &[adam(), lion()], 3).save(&dir).unwrap();

    struct OtherLion;
    impl Rule for OtherLion {
        fn spec(&self) -> Spec {
            Spec::new("lion").per_row("m", 0.0)
        }

        fn update<R: RowView>(&self, _: &mut R) {}
    }
    let narrow = TableConfig::new("adam", 6).optimizer(Adam::new(0.01));
    for (tables, words) in [
        (vec![adam()], "table 'lion': it was saved, but this server has no such table"),
        (vec![adam(), lion(), ctr()], "no table is named 'ctr' (there are: adam, lion)"),
        (vec![narrow, lion()], "it was saved with dim 7, but has dim 6"),
        // The two have state of the same names and shapes.
        (vec![adam().optimizer(AdamW::new(0.01)), lion()], "adam, but has the optimizer adamw"),
        (vec![adam().ctr(Ctr::default()), lion()], "with plain rows, but has CTR rows"),
        (vec![adam(), lion().optimizer(OtherLion)], "saved with state.m F32[33], weights"),
        (vec![adam(), lion().limit(Limit::rows(40), Eviction::Lru)], "but its limit is 40"),
    ] {
        let ps = server(&host, &tables);
        step_on(&ps, &[1, 2]);
        assert_refuses(&ps, dir.path(), words);
    }
}

#[test]
fn a_users_rule_is_not_the_built_in_one_of_its_name() {
    // Format version 1 has only the name, and no such rule was built in then.
    let saved = |json| serde_json::from_str::<heter_optim::internal::SavedRule>(json).unwrap();
    assert!(saved(r#"{"name": "momentum", "hyperparameters": {}}"#).build().unwrap().is_none());
    assert!(saved(r#"{"name": "adam", "hyperparameters": {}}"#).build().unwrap().is_some());

    struct Mine;
    impl Rule for Mine {
        fn spec(&self) -> Spec {
            Spec::new("momentum").per_element("velocity", 0.0)
        }

        fn update<R: RowView>(&self, row: &mut R) {
            row.each(|w, g, [velocity]| (*w, *velocity) = (*w - *velocity, g));
        }
    }
    let (dir, host) = (scratch(), Resource::cpu(1));
    trained(&host, &[adam().optimizer(Mine)], 3).save(&dir).unwrap();
    let loaded = HeterPs::builder().load(&dir).unwrap();
    assert!(!loaded.config("adam").unwrap().get_optimizer().is_built_in());
    let built_in = server(&host, &[adam().optimizer(heter_ps::Momentum::default())]);
    assert_refuses(&built_in, dir.path(), "a user's optimizer momentum, but has the built-in");
}

#[test]
fn a_skipped_or_foreign_base() {
    let run = || {
        let (dir, ps) = (scratch(), server(&Resource::cpu(1), &tracked(vec![adam()])));
        let mut writer = Writer::lock(&dir).unwrap();
        let paths = [0, 1, 2].map(|step| {
            train(&ps, step..step + 1);
            save_delta(&ps, &mut writer).path
        });
        (dir, ps, paths)
    };
    let ((dir, ps, own), (_dir, _, foreign)) = (run(), run());
    fs::remove_dir_all(&own[1]).unwrap();
    assert_refuses(&ps, dir.path(), "checkpoint-00000002, which is missing");
    fs::rename(&foreign[1], &own[1]).unwrap();
    assert_refuses(&ps, dir.path(), "from another run");
    assert_refuses(&ps, &dir.path().join("elsewhere"), "no checkpoint here");
}

#[test]
fn a_snapshot_of_other_rows_or_with_a_key_twice() {
    let ps = trained(&Resource::cpu(2), &[adam(), lion()], 2);
    let before = state(&ps);
    assert_fails(ps.restore("adam", &before[1]), "its rows were saved with");
    let twice = Snapshot::new(Records::zeroed(before[0].rows.fields().clone(), &[5, 6, 5]));
    assert_fails(ps.restore("adam", &twice), "a key twice");
    assert_eq!(state(&ps), before);
}

#[test]
fn metadata_with_a_nan_or_an_infinity_at_any_depth_is_refused() {
    #[derive(serde::Serialize)]
    enum Best {
        Losses { by_day: Vec<(u128, Option<f32>)> },
    }
    let best = |loss| Best::Losses { by_day: vec![(1, None), (2, Some(loss))] };
    assert_fails(
        Save::new().metadata("loss", &f64::NAN),
        "'loss' cannot be stored as JSON: it holds NaN",
    );
    assert_fails(Save::new().metadata("best", &best(f32::NEG_INFINITY)), "it holds -inf");
    assert!(Save::new().metadata("best", &best(f32::MAX)).is_ok());
}
