//! The ranks of a job save and load together, and all meet the same end.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use heter_ps::checkpoint::Checkpoint;
use heter_ps::comm::{Group, Topology, run_threads};
use heter_ps::{Load, Placement};

use super::*;

/// Nodes, the ranks of each, and the placement.
type Shape = (usize, usize, Placement);

const THREE: Shape = (1, 3, Placement::Sharded);

/// Runs `rank` on each rank, with a builder that has no tables yet.
fn on_job<R: Send>(shape: Shape, rank: impl Fn(Builder, &Group) -> R + Sync) -> Vec<R> {
    let (nodes, devices, placement) = shape;
    run_threads(Topology::new(nodes, devices).unwrap(), |group| {
        let group = group.with_timeout(Duration::from_secs(300));
        rank(builder(&resource(2), &[]).group(group.clone()).placement(placement), &group)
    })
}

fn trained_rank(builder: Builder, tables: &[TableConfig], steps: u64) -> HeterPs {
    let ps = tables.iter().cloned().fold(builder, Builder::table).seed(7).build().unwrap();
    train(&ps, 0..steps);
    ps
}

fn saved_state(dir: &TempDir) -> Vec<Snapshot> {
    state(&builder(&Resource::cpu(1), &[]).load(dir).unwrap())
}

fn alone(tables: &[TableConfig], steps: u64) -> Vec<Snapshot> {
    state(&trained(&Resource::cpu(1), tables, steps))
}

#[test]
fn a_job_of_any_shape_resumes_on_any_other() {
    use Placement::{Replicated, Sharded};
    let shapes = [
        (1, 2, Sharded),
        (2, 2, Replicated),
        (1, 1, Sharded),
        THREE,
        (2, 2, Sharded),
        (7, 1, Sharded),
    ];
    let (shapes, tables) = (&shapes[..size(6, 2)], every_kind());
    let [halfway, whole] = [5, 7].map(|steps| alone(&tables, steps));
    for &from in shapes {
        let first = scratch();
        on_job(from, |builder, _| trained_rank(builder, &tables, 5).save(&first).unwrap());
        assert_eq!(saved_state(&first), halfway, "{from:?}");
        for &to in shapes {
            let second = scratch();
            on_job(to, |builder, _| {
                let ps = builder.load(&first).unwrap();
                train(&ps, 5..7);
                ps.save(&second).unwrap();
            });
            assert_eq!(saved_state(&second), whole, "{from:?} to {to:?}");
        }
    }
}

#[test]
fn a_chain_of_deltas_goes_on_through_jobs_of_other_sizes() {
    let (dir, tables) = (scratch(), tracked(bounded()));
    trained(&Resource::cpu(1), &tables, 1).save(&dir).unwrap();
    for (shape, steps) in [(THREE, 1..5), ((2, 2, Placement::Replicated), 5..8)] {
        on_job(shape, |builder, group| {
            let ps = builder.load(&dir).unwrap();
            let mut writer = Writer::lock_among(&dir, group).unwrap();
            for step in steps.clone() {
                train(&ps, step..step + 1);
                assert!(save_delta(&ps, &mut writer).is_delta);
            }
        });
        assert_eq!(saved_state(&dir), alone(&tables, steps.end));
    }
}

#[test]
fn a_folder_of_another_job_is_refused_on_every_rank() {
    let dir = scratch();
    on_job(THREE, |builder, _| trained_rank(builder, &[adam()], 1).save(&dir).unwrap());
    on_job(THREE, |builder, group| {
        let ps = trained_rank(builder, &[adam()], 2);
        assert_fails(ps.save(&dir), "of another run");
        assert_eq!(saved_state(&dir), alone(&[adam()], 1));
        let mut writer = Writer::lock_among(&dir, group).unwrap().overwrite(true);
        ps.save_with(&mut writer, &Save::new()).unwrap();
    });
    assert_eq!(saved_state(&dir), alone(&[adam()], 2));
}

#[test]
fn fewer_keys_than_ranks() {
    let dir = scratch();
    on_job(THREE, |builder, _| {
        let ps = trained_rank(builder, &[adam()], 0);
        ps.assign("adam", &[u64::MAX], &[1.0; 7]).unwrap();
        ps.save(&dir).unwrap();
    });
    on_job((2, 2, Placement::Sharded), |builder, _| {
        let (ps, mut row) = (builder.load(&dir).unwrap(), [0.0; 7]);
        ps.lookup("adam", &[u64::MAX], &mut row).unwrap();
        assert_eq!((ps.global_len("adam").unwrap(), row), (1, [1.0; 7]));
    });
}

#[test]
fn what_one_rank_cannot_load_none_does() {
    let (dir, other, absent) = (scratch(), scratch(), scratch());
    let saved = on_job(THREE, |builder, _| trained_rank(builder, &[adam()], 3).save(&dir).unwrap());
    trained(&Resource::cpu(1), &[adam()], 3).save(&other).unwrap();
    // The files of rank 1 are those that rank 1 opens, and no other does.
    let file = saved[0].path.join("0-adam-rows-0001-00.safetensors");
    fs::write(&file, &fs::read(&file).unwrap()[1..]).unwrap();
    on_job(THREE, |builder, group| {
        let (ps, is_odd) = (trained_rank(builder.clone(), &[adam()], 1), group.position() == 1);
        let before = state(&ps);
        for (odd, usual, words) in [
            (&dir, &dir, "0-adam-rows-0001-00.safetensors: damaged"),
            (&absent, &other, "no checkpoint here"),
            (&dir, &other, "the checkpoint to load"),
        ] {
            let dir = if is_odd { odd } else { usual };
            for outcome in [ps.load(dir), builder.clone().load(dir).map(drop)] {
                let message = outcome.unwrap_err().to_string();
                assert!(
                    message.contains(words) && (is_odd || message.contains("rank 1")),
                    "{message}"
                );
            }
            assert_eq!(state(&ps), before);
        }
        let whole = &alone(&[adam()], 3)[0];
        assert_fails(ps.restore("adam", whole), "belongs to another rank");
        ps.restore("adam", &before[0]).unwrap();
        ps.load_with(&Checkpoint::open(&other).unwrap(), &Load::new()).unwrap();
        assert_eq!(ps.global_len("adam").unwrap(), whole.rows.len());
    });
}

#[test]
fn a_rank_that_cannot_write_fails_the_save_on_all_and_the_next_one_works() {
    let (dir, tables) = (scratch(), tracked(vec![adam()]));
    on_job(THREE, |builder, group| {
        let ps = trained_rank(builder, &tables, 1);
        ps.save(&dir).unwrap();
        train(&ps, 1..2);
        let failures = AtomicUsize::new(usize::from(group.position() != 2));
        let mut writer = Writer::lock_among(&dir, group).unwrap().intercept(Arc::new(
            move |_, _| match failures.fetch_add(1, SeqCst) {
                0 => Err(std::io::Error::other("the disk is full")),
                _ => Ok(()),
            },
        ));
        let outcome = ps.save_with(&mut writer, &Save::new().delta(true));
        assert_fails(outcome, if group.position() == 2 { "the disk is full" } else { "rank 2" });
        assert_eq!(saved_state(&dir), alone(&tables, 1));
        assert!(save_delta(&ps, &mut writer).is_delta);
    });
    assert_eq!(saved_state(&dir), alone(&tables, 2));
}

#[test]
fn a_rank_that_dies_in_the_middle_of_a_save_is_named_and_the_last_checkpoint_stays() {
    for victim in [0, 2] {
        let dir = scratch();
        on_job(THREE, |builder, group| {
            let ps = trained_rank(builder, &[adam()], 1);
            ps.save(&dir).unwrap();
            train(&ps, 1..2);
            let mut writer = Writer::lock_among(&dir, group).unwrap();
            if group.position() != victim {
                let outcome = ps.save_with(&mut writer, &Save::new());
                let message = outcome.unwrap_err().to_string();
                let is_named = message.contains(&format!("rank {victim}"));
                assert!(is_named && message.contains("the checkpoint"), "{message}");
                return;
            }
            let mut writer = writer.threads(1).intercept(Arc::new(|change, _| match change {
                heter_ps::checkpoint::internal::Change::Write(_) => {
                    std::panic::resume_unwind(Box::new(()))
                }
                _ => Ok(()),
            }));
            let save = std::panic::AssertUnwindSafe(|| ps.save_with(&mut writer, &Save::new()));
            assert!(std::panic::catch_unwind(save).is_err());
        });
        assert_eq!(saved_state(&dir), alone(&[adam()], 1));
    }
}

#[test]
fn a_delta_holds_all_counts_if_one_rank_has_lost_track_of_its_own() {
    let (dir, tables) = (scratch(), tracked(vec![TableConfig::new("t", 1).admit_after(1000)]));
    let keys = Vec::from_iter((0..).filter(|&key| heter_table::owner_of(key, 2) == 0).take(2000));
    let keys = [&keys[..], &Vec::from_iter(10_000..10_010)].concat();
    let count = |ps: &HeterPs, keys: &[u64]| {
        (0..40).for_each(|_| _ = ps.push_sparse("t", keys, &vec![1.0; keys.len()]).unwrap());
    };
    run_threads(Topology::new(1, 2).unwrap(), |group| {
        let ps = trained_rank(builder(&Resource::cpu(1), &[]).group(group.clone()), &tables, 0);
        ps.save(&dir).unwrap();
        count(&ps, if group.position() == 0 { &keys } else { &[] });
        assert!(save_delta(&ps, &mut Writer::lock_among(&dir, &group).unwrap()).is_delta);
    });
    let whole = trained(&Resource::cpu(1), &tables, 0);
    count(&whole, &keys);
    assert_eq!(saved_state(&dir), state(&whole));
}
