//! Saves that go on while steps do.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use heter_ps::checkpoint::internal::Change;
use heter_ps::comm::{Topology, run_threads};
use parking_lot::RwLock;

use super::*;
use crate::backend::{SPILL_DIR, size};

/// A writer whose files of rows wait for `gate`, and then fail if it says so.
fn gated(writer: Writer, gate: &Arc<RwLock<bool>>) -> Writer {
    let gate = gate.clone();
    writer.intercept(Arc::new(move |change, path| {
        let is_rows = change == Change::Create && path.to_string_lossy().contains("-rows-");
        if is_rows && *gate.read() { Err(std::io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }))
}

fn loaded(dir: &TempDir) -> Vec<Snapshot> {
    state(&builder(&Resource::cpu(2), &[]).load(dir).unwrap())
}

#[test]
fn the_checkpoint_is_the_table_at_the_call_whatever_follows() {
    let (dir, ps) = (scratch(), trained(&resource(2), &tracked(every_kind()), 3));
    let (gate, in_step) = (Arc::default(), server(&resource(1), &every_kind()));
    let mut writer = gated(Writer::lock(&dir).unwrap(), &gate);
    train(&in_step, 0..3);
    for steps in [3..7, 7..8, 8..13] {
        let (at_the_call, closed) = (state(&ps), gate.write());
        let pending = ps.save_in_background(&mut writer, Save::new().delta(true)).unwrap();
        for ps in [&ps, &in_step] {
            train(ps, steps.clone());
            ps.erase("adam", &batch(steps.start - 1)).unwrap();
            ps.assign("adam", &[1], &[0.5; 7]).unwrap();
            let mut pass = ps.prepare_pass();
            pass.add("lru", &batch(0)).unwrap();
            ps.begin_pass(pass).and_then(|()| ps.end_pass()).unwrap();
        }
        assert!(!pending.is_done());
        assert_fails(in_step.save_with(&mut writer, &Save::new()), "another writer");
        drop(closed);
        pending.wait().unwrap();
        assert!(loaded(&dir) == at_the_call && state(&ps) == state(&in_step));
    }
}

#[test]
fn deltas_in_the_background_miss_nothing_that_changes_meanwhile() {
    let (dir, ps) = (scratch(), trained(&resource(2), &tracked(bounded()), 3));
    let (gate, mut is_first) = (Arc::default(), true);
    let mut writer = gated(Writer::lock(&dir).unwrap(), &gate);
    for step in 3..9 {
        let (at_the_call, closed) = (state(&ps), gate.write());
        let pending = ps.save_in_background(&mut writer, Save::new().delta(true)).unwrap();
        train(&ps, step..step + 1);
        drop(closed);
        assert_eq!(pending.wait().unwrap().is_delta, !std::mem::take(&mut is_first));
        assert!(loaded(&dir) == at_the_call, "step {step}");
    }
}

#[test]
fn steps_wait_at_the_bound_while_rows_move_between_tiers() {
    let table = TableConfig::new("adam", 64).optimizer(Adam::new(0.01)).spill_dir(SPILL_DIR);
    let table = table.memory_bytes(size(1 << 20, 200 << 10));
    let ps = HeterPs::builder().resource(resource(1)).table(table).build().unwrap();
    let (dir, gate, keys) = (scratch(), Arc::default(), Vec::from_iter(0..size(8000, 1500) as u64));
    let mut writer = gated(Writer::lock(&dir).unwrap().threads(1), &gate);
    keys.chunks(100).for_each(|keys| step_on(&ps, keys));
    let (at_the_call, closed, has_ended) = (state(&ps), gate.write(), AtomicBool::new(false));
    let pending = ps.save_in_background(&mut writer, Save::new()).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            keys.rchunks(100).for_each(|keys| step_on(&ps, keys));
            has_ended.store(true, SeqCst);
        });
        // However long this lasts, the steps cannot end: the copies of all rows are above the bound.
        std::thread::sleep(std::time::Duration::from_millis(300));
        assert!(!has_ended.load(SeqCst));
        drop(closed);
    });
    pending.wait().unwrap();
    assert!(loaded(&dir) == at_the_call && state(&ps) != at_the_call);
}

#[test]
fn a_failure_surfaces_once_at_the_wait_or_at_the_next_save() {
    let (dir, ps) = (scratch(), trained(&resource(1), &tracked(vec![adam()]), 2));
    let gate = Arc::default();
    let mut writer = gated(Writer::lock(&dir).unwrap(), &gate);
    save_delta(&ps, &mut writer);
    for (step, waits) in [(2, true), (3, false)] {
        let before = state(&ps);
        train(&ps, step..step + 1);
        *gate.write() = true;
        let pending = ps.save_in_background(&mut writer, Save::new().delta(true)).unwrap();
        match waits {
            true => assert_fails(pending.wait(), "cannot create"),
            false => {
                assert_fails(ps.save_with(&mut writer, &Save::new()), "an earlier save failed")
            }
        }
        assert!(loaded(&dir) == before);
        *gate.write() = false;
        assert!(save_delta(&ps, &mut writer).is_delta && loaded(&dir) == state(&ps));
        assert_fails(pending.wait(), "cannot create");
    }
}

#[test]
fn a_load_or_a_drop_waits_for_the_save() {
    let (dir, other) = (scratch(), scratch());
    let ps = trained(&resource(1), &tracked(vec![adam()]), 1);
    ps.save(&other).unwrap();
    train(&ps, 1..3);
    let (mut writer, at_the_call) = (Writer::lock(&dir).unwrap(), state(&ps));
    drop(ps.save_in_background(&mut writer, Save::new()).unwrap());
    ps.load(&other).unwrap();
    assert!(loaded(&dir) == at_the_call);
    drop(ps.save_in_background(&mut writer, Save::new().delta(true)).unwrap());
    drop(ps);
    assert!(loaded(&dir) == loaded(&other));
}

#[test]
fn ranks_commit_without_another_call_and_all_hear_of_a_failure() {
    let (dir, alone) = (scratch(), trained(&Resource::cpu(1), &bounded(), 3));
    run_threads(Topology::new(1, 3).unwrap(), |group| {
        let (gate, rank) = (Arc::default(), group.position());
        let mut writer = gated(Writer::lock_among(&dir, &group).unwrap(), &gate);
        let ps = builder(&resource(1), &bounded()).seed(7).group(group).build().unwrap();
        train(&ps, 0..3);
        let closed = gate.write();
        let pending = ps.save_in_background(&mut writer, Save::new()).unwrap();
        train(&ps, 3..6);
        drop(closed);
        while heter_ps::checkpoint::Checkpoint::find(&dir).unwrap().is_none() {
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        assert!(pending.wait().unwrap().bytes > 0);
        *gate.write() = rank == 1;
        assert_fails(
            ps.save_in_background(&mut writer, Save::new()).unwrap().wait(),
            "cannot create",
        );
    });
    assert!(loaded(&dir) == state(&alone));
}

#[test]
fn a_load_takes_the_save_that_was_under_way() {
    let (dir, gate, ps) = (scratch(), Arc::default(), trained(&resource(1), &[adam()], 1));
    let mut writer = gated(Writer::lock(&dir).unwrap(), &gate);
    ps.save_with(&mut writer, &Save::new()).unwrap();
    train(&ps, 1..2);
    let (at_the_call, closed) = (state(&ps), gate.write());
    drop(ps.save_in_background(&mut writer, Save::new()).unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| ps.load(&dir).unwrap());
        std::thread::sleep(std::time::Duration::from_millis(50));
        drop(closed);
    });
    assert!(state(&ps) == at_the_call);
}
