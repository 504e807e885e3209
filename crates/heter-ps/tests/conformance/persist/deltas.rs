//! A base and its deltas load as a full save does.

use heter_ps::checkpoint::{Checkpoint, Section};

use super::*;

type Call<'a> = &'a dyn Fn(&HeterPs);

#[track_caller]
fn assert_loads_as(dir: &TempDir, ps: &HeterPs) {
    assert_eq!(state(&builder(&Resource::cpu(3), &[]).load(dir).unwrap()), state(ps));
}

#[test]
fn rows_that_are_updated_evicted_and_back_again_replay() {
    let place = resource(2);
    let (dir, ps) = (scratch(), server(&place, &tracked([bounded(), vec![adam()]].concat())));
    let mut writer = Writer::lock(&dir).unwrap();
    for step in [0, 1, 2, 3, 14, 15, 16, 1, 2, 3] {
        train(&ps, step..step + 1);
        assert_eq!(save_delta(&ps, &mut writer).is_delta, step != 0);
        assert_loads_as(&dir, &ps);
    }
    assert!(["lru", "lfu"].iter().all(|name| ps.counters(name).unwrap().evictions > 0));
    assert_eq!(Checkpoint::open(&dir).unwrap().bases().count(), 9);
}

#[test]
fn a_delta_holds_exactly_what_each_kind_of_call_changed() {
    let in_pass = |ps: &HeterPs| {
        let mut pass = ps.prepare_pass();
        pass.add("adam", &[3, 500]).unwrap();
        ps.begin_pass(pass).unwrap();
        step_on(ps, &[3]);
        ps.end_pass().unwrap();
    };
    let back_again = |ps: &HeterPs| {
        ps.erase("adam", &[4]).unwrap();
        step_on(ps, &[4]);
    };
    let copy = |ps: &HeterPs| ps.write_rows("adam", &ps.read_rows("adam", &[5]).unwrap()).unwrap();
    let calls: [(Call, [u64; 2]); 9] = [
        (&|ps| ps.lookup("adam", &[1, 999], &mut [0.0; 14]).unwrap(), [0, 0]),
        (&|ps| ps.pull_sparse("adam", &[1, 999], &mut [0.0; 14]).unwrap(), [1, 0]),
        (&|ps| _ = ps.push_sparse("adam", &[2, 2], &[1.0; 14]).unwrap(), [1, 0]),
        (&|ps| _ = ps.push_sparse("adam", &[2], &[f32::NAN; 7]).unwrap_err(), [0, 0]),
        (&|ps| ps.assign("adam", &[7], &[1.0; 7]).unwrap(), [1, 0]),
        (&|ps| _ = ps.erase("adam", &[8, 999, 12_345]).unwrap(), [0, 2]),
        (&back_again, [1, 1]),
        (&copy, [1, 0]),
        (&in_pass, [2, 0]),
    ];
    let place = resource(2);
    let (dir, ps) = (scratch(), server(&place, &tracked(vec![adam()])));
    let mut writer = Writer::lock(&dir).unwrap();
    step_on(&ps, &Vec::from_iter(0..100));
    save_delta(&ps, &mut writer);
    for (number, (call, expected)) in calls.iter().enumerate() {
        call(&ps);
        let checkpoint = Checkpoint::open(save_delta(&ps, &mut writer).path).unwrap();
        let table = checkpoint.table("adam").unwrap();
        let stored = [Section::Rows, Section::Removed].map(|section| table.stored(section));
        assert_eq!(stored, *expected, "call {number}");
        assert_loads_as(&dir, &ps);
    }
}

#[test]
fn a_row_that_was_read_costs_its_tick_and_only_changed_counts_are_saved() {
    let table =
        adam().limit(Limit::rows(500), Eviction::Lru).admit_after(2).expire_after(Expiry::Days(1));
    let (dir, ps) = (scratch(), server(&resource(2), &tracked(vec![table])));
    let mut writer = Writer::lock(&dir).unwrap();
    step_on(&ps, &Vec::from_iter((0..200).chain(0..100)));
    save_delta(&ps, &mut writer);
    let expire = |ps: &HeterPs| {
        ps.advance_days(2);
        ps.shrink("adam").unwrap();
    };
    let calls: [(Call, [u64; 3]); 5] = [
        (&|ps| ps.pull_sparse("adam", &[1, 2, 150], &mut [0.0; 21]).unwrap(), [0, 2, 0]),
        (&|ps| step_on(ps, &[2, 150, 900]), [2, 0, 2]),
        (&|ps| ps.pull_sparse("adam", &[1, 150], &mut [0.0; 14]).unwrap(), [0, 2, 0]),
        (&|ps| _ = ps.erase("adam", &[1, 151]).unwrap(), [0, 0, 1]),
        (&expire, [0, 0, 99]),
    ];
    for (number, (call, expected)) in calls.iter().enumerate() {
        call(&ps);
        let checkpoint = Checkpoint::open(save_delta(&ps, &mut writer).path).unwrap();
        let table = checkpoint.table("adam").unwrap();
        let stored = [Section::Rows, Section::Used, Section::Counted].map(|own| table.stored(own));
        assert_eq!((stored, table.stored(Section::Admission)), (*expected, 0), "call {number}");
        assert_loads_as(&dir, &ps);
    }
}

#[test]
fn a_restarted_server_goes_on_with_deltas() {
    let (dir, tables) = (scratch(), tracked(bounded()));
    trained(&Resource::cpu(1), &tables, 3).save(&dir).unwrap();
    for (shards, step) in [(2, 3), (7, 4), (1, 5)] {
        let ps = builder(&Resource::cpu(shards), &[]).load(&dir).unwrap();
        train(&ps, step..step + 1);
        assert!(save_delta(&ps, &mut Writer::lock(&dir).unwrap()).is_delta);
    }
    assert_loads_as(&dir, &trained(&Resource::cpu(1), &tables, 6));
}

#[test]
fn a_save_is_full_whenever_a_delta_would_miss_something() {
    let elsewhere = scratch();
    let calls: [Call; 3] = [
        &|ps| _ = ps.shrink("ctr").unwrap(),
        &|ps| ps.restore("ctr", &ps.snapshot("ctr").unwrap()).unwrap(),
        &|ps| _ = ps.save(&elsewhere).unwrap(),
    ];
    let (dir, ps) = (scratch(), server(&Resource::cpu(1), &tracked(vec![ctr()])));
    let mut writer = Writer::lock(&dir).unwrap();
    save_delta(&ps, &mut writer);
    for call in calls {
        step_on(&ps, &batch(0));
        ps.reset_delta_scores("ctr", &batch(1)).unwrap();
        assert!(save_delta(&ps, &mut writer).is_delta);
        assert_loads_as(&dir, &ps);
        step_on(&ps, &batch(1));
        call(&ps);
        assert!(!save_delta(&ps, &mut writer).is_delta);
        assert_loads_as(&dir, &ps);
    }
}

#[test]
fn a_delta_needs_tracking_which_may_start_at_a_load() {
    let (dir, host) = (scratch(), Resource::cpu(1));
    let untracked = trained(&host, &[adam()], 2);
    untracked.save(&dir).unwrap();
    let mut writer = Writer::lock(&dir).unwrap();
    assert_fails(untracked.save_with(&mut writer, &Save::new().delta(true)), "track_changes");
    let ps = builder(&host, &tracked(vec![adam()])).load(&dir).unwrap();
    train(&ps, 2..3);
    assert!(save_delta(&ps, &mut writer).is_delta);
    assert_loads_as(&dir, &ps);
}

#[test]
fn the_changes_of_a_failed_delta_are_in_the_next() {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    for nth in 0.. {
        let (dir, ps) = (scratch(), trained(&Resource::cpu(1), &tracked(bounded()), 3));
        ps.save(&dir).unwrap();
        let (old, changes) = (state(&ps), Arc::new(AtomicUsize::new(0)));
        train(&ps, 3..5);
        let count = changes.clone();
        let mut writer = Writer::lock(&dir).unwrap().intercept(Arc::new(move |_, _| {
            if count.fetch_add(1, SeqCst) == nth {
                return Err(std::io::ErrorKind::StorageFull.into());
            }
            Ok(())
        }));
        let outcome = ps.save_with(&mut writer, &Save::new().delta(true));
        if changes.load(SeqCst) <= nth {
            assert!(nth > 20 && outcome.is_ok());
            break;
        }
        let loaded = state(&builder(&Resource::cpu(1), &[]).load(&dir).unwrap());
        assert!(loaded == state(&ps) || loaded == old && outcome.is_err(), "change {nth}");
        train(&ps, 5..6);
        assert!(save_delta(&ps, &mut writer).is_delta);
        assert_loads_as(&dir, &ps);
    }
}
