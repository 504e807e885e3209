//! A follower beside a writer of deltas, checkpoints and exports.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use heter_checkpoint::{Checkpoint, ExportOptions};
use heter_serve::{Follower, Model, Options};
use heter_table::owner_hash;

use crate::run::{DIM, Run, check, scratch};

fn is_folded(follower: &Follower) -> bool {
    follower.server().current().tables()[0].is_folded()
}

/// Rows come, go and come back at random, under readers that keep old versions for a while.
pub(crate) fn churn(folder: &Path, keys: u64, options: &Options) -> Follower {
    let (mut run, mut draws) = (Run::new(folder), (0..).map(owner_hash));
    run.put((0..keys / 2).chain([u64::MAX])).save(false);
    let (mut follower, mut kept) = (Follower::open_with(folder, options).unwrap(), Vec::new());
    for round in 0..90 {
        for _ in 0..=round % 3 {
            let mut some = |count| Vec::from_iter((&mut draws).take(count).map(|x| x % keys));
            run.remove(some(150)).put(some(200)).remove(some(20)).save(round % 40 != 39);
        }
        assert!(follower.poll().unwrap());
        kept.push((follower.server().current(), run.rows.clone()));
        if round % 7 < 3 {
            kept.drain(..kept.len() - 1);
        }
        assert!(!follower.poll().unwrap());
        assert!(is_folded(&follower) || kept.len() > 1, "round {round}");
        for (model, rows) in &kept {
            check(model, rows, (0..keys).step_by(1 + keys as usize / 3001).chain([u64::MAX]));
        }
    }
    check(&follower.server().current(), &run.rows, 0..keys);
    check(&Model::open_with(folder, options).unwrap(), &run.rows, 0..keys);
    follower
}

#[test]
fn every_version_keeps_its_rows_through_deltas_and_folds() {
    let folder = scratch();
    churn(folder.path(), 3000, &Options::new());
}

#[test]
fn an_overlay_is_folded_as_soon_as_no_older_version_is_held() {
    let folder = scratch();
    let mut run = Run::new(&folder);
    run.put(0..10).save(false);
    let mut follower = Follower::open(&folder).unwrap();
    let first = follower.server().current();
    run.put([3]).save(true);
    assert_eq!([follower.poll().unwrap(), follower.poll().unwrap()], [true, false]);
    assert!(!is_folded(&follower));
    assert_eq!((first.version(), follower.server().current().version()), ("1", "2"));
    drop(first);
    follower.poll().unwrap();
    assert!(is_folded(&follower));
}

#[test]
fn no_lookup_mixes_versions_while_overlays_are_folded() {
    let (folder, keys, is_over) = (scratch(), Vec::from_iter(0..3000), AtomicBool::new(false));
    let mut run = Run::new(&folder);
    run.put(keys.clone()).save(false);
    let mut follower = Follower::open(&folder).unwrap();
    let server = follower.server().clone();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut out = vec![0.0; keys.len() * DIM];
            while !is_over.load(SeqCst) {
                let model = server.current();
                model.tables()[0].lookup(&keys, &mut out).unwrap();
                let stamp = model.version().parse::<f32>().unwrap() - 1.0;
                assert!(out.iter().step_by(DIM).all(|&own| own == stamp));
            }
        });
        let followed = (0..60).try_for_each(|_| {
            run.put(keys.clone()).save(true);
            follower.poll().map(drop)
        });
        is_over.store(true, SeqCst);
        followed.unwrap();
    });
    assert_eq!(server.current().version(), "61");
}

fn file_of(checkpoint: &Path, part: &str) -> PathBuf {
    let mut files = fs::read_dir(checkpoint).unwrap().map(|entry| entry.unwrap().path());
    files.find(|path| path.file_name().unwrap().to_str().unwrap().contains(part)).unwrap()
}

#[test]
fn a_damaged_delta_is_named_and_the_last_good_version_serves_until_a_full_save() {
    for part in ["-rows-", "-removed-", "dense-", "manifest"] {
        let folder = scratch();
        let mut run = Run::new(&folder);
        run.put(0..100).save(false);
        let mut follower = Follower::open(&folder).unwrap();
        run.put(50..120).save(true);
        let good = run.rows.clone();
        let file = file_of(&run.put(0..200).remove(7..9).save(true), part);
        let mut bytes = fs::read(&file).unwrap();
        let at = bytes.len() - 3;
        bytes[at] ^= 1;
        fs::write(&file, bytes).unwrap();

        let error = follower.poll().unwrap_err().to_string();
        assert!(error.starts_with(&format!("{}: damaged", file.display())), "{error}");
        check(&follower.server().current(), &good, 0..200);
        run.save(false);
        assert!(follower.poll().unwrap());
        check(&follower.server().current(), &run.rows, 0..200);
    }
}

#[test]
fn a_foreign_delta_or_a_lost_folder_is_reported_and_changes_nothing() {
    let (ours, theirs) = (scratch(), scratch());
    let (mut run, mut other) = (Run::new(&ours), Run::new(&theirs));
    run.put(0..10).save(false);
    other.put(0..10).save(false);
    let mut follower = Follower::open(&ours).unwrap();
    let delta = other.put(5..20).save(true);
    fs::rename(&delta, ours.path().join(delta.file_name().unwrap())).unwrap();
    assert!(follower.poll().unwrap_err().to_string().ends_with("from another run"));
    check(&follower.server().current(), &run.rows, 0..20);
    fs::remove_dir_all(&ours).unwrap();
    assert!(follower.poll().unwrap_err().to_string().ends_with("no checkpoint or export here"));
    check(&follower.server().current(), &run.rows, 0..20);
}

#[test]
fn an_export_is_followed_as_it_is_replaced() {
    let (folder, out) = (scratch(), scratch());
    let mut run = Run::new(&folder);
    let export = |saved: PathBuf, ranks| {
        let options = ExportOptions::new().ranks(ranks);
        Checkpoint::open(saved).unwrap().export(out.path().join("m"), &options).unwrap()
    };
    export(run.put(0..10).save(false), 1);
    let mut follower = Follower::open(&out).unwrap();
    assert!(!follower.poll().unwrap());
    export(run.put(5..20).remove([0]).save(true), 3);
    assert!(follower.poll().unwrap());
    let good = run.rows.clone();
    fs::write(&export(run.put([30]).save(true), 1).files[0], "").unwrap();
    assert!(follower.poll().unwrap_err().to_string().contains("m_dist0.safetensors: damaged"));
    check(&follower.server().current(), &good, 0..40);
}

#[test]
fn a_model_that_the_caller_refuses_is_a_fault_until_a_better_one_comes() {
    let folder = scratch();
    let mut run = Run::new(&folder);
    run.put([1]).save(false);
    let (mut follower, first) = (Follower::open(&folder).unwrap(), run.rows.clone());
    let odd = |model: &std::sync::Arc<heter_serve::Model>| match model.tables()[0].len() % 2 {
        1 => Ok(()),
        _ => Err(Box::<dyn std::error::Error>::from("even")),
    };
    run.put([2]).save(true);
    assert_eq!(follower.poll_if(odd).unwrap_err().to_string(), "even");
    assert!(follower.is_failing());
    check(&follower.server().current(), &first, 0..4);
    run.put([3]).save(true);
    assert!(follower.poll_if(odd).unwrap() && !follower.is_failing());
    check(&follower.server().current(), &run.rows, 0..4);
}
