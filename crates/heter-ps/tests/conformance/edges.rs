//! Empty and malformed calls.

use heter_ps::{Bags, Dtype, Eviction, Field, Pooling, Pull, Push, Records, Staging, field};

use crate::backend::server;
use crate::data::{Draw, T, assert_refused, lookup, push_ones, range, tally};
use crate::model::{Batch, Pair, Setup, quick_ctr};

/// Plain rows, and rows that use every feature.
fn setups() -> [Setup; 2] {
    let (ctr, limit) = (Some(quick_ctr()), Some((50, Eviction::Score)));
    [Setup::default(), Setup { ctr, limit, admit_after: Some(1), shards: 7, ..Setup::default() }]
}

#[test]
fn every_call_takes_no_keys_all_misses_and_all_hits() {
    for setup in setups() {
        let (mut pair, draw) = (Pair::new(&setup), &mut Draw(0));
        for keys in [vec![], range(0..3), vec![]] {
            for make in [Batch::plain, Batch::pooled] {
                let batch = make(draw, &setup, keys.clone());
                pair.erase(&keys);
                pair.lookup(&batch);
                pair.step(batch.clone());
                pair.lookup(&batch);
                pair.begin_pass(&keys);
                pair.step(batch);
                pair.end_pass();
            }
            pair.assign(&keys, &draw.floats(keys.len() * setup.width()));
            pair.ps.offload(None).unwrap();
            pair.shrink();
            pair.ps.reload().unwrap();
            pair.check();
        }
        assert_eq!(pair.refusals, []);
    }
}

#[test]
fn an_empty_table_answers_everything() {
    for setup in setups() {
        let (ps, dir) = (setup.server(), tempfile::tempdir().unwrap());
        ps.pull_many(&mut []).unwrap();
        ps.lookup_many(&mut []).unwrap();
        ps.push_many(&[]).unwrap();
        ps.build_ps(T, &[], &[], Staging::default()).unwrap();
        ps.write_rows(T, &ps.read_rows(T, &[1, 2]).unwrap()).unwrap();
        ps.save(dir.path()).unwrap();
        ps.load(dir.path()).unwrap();
        let summary = ps.show_one_table(T).unwrap();
        assert_eq!((summary.rows, summary.load, summary.mean_probe), (0, 0.0, 0.0));
        assert!(ps.keys(T).unwrap().is_empty());
    }
}

#[test]
fn a_lookup_changes_nothing() {
    for setup in setups() {
        let ps = setup.server();
        push_ones(&ps, &[1, 2]);
        let before = (ps.snapshot(T).unwrap(), ps.counters(T).unwrap());
        let rows = lookup(&ps, &[1, 3, u64::MAX]);
        assert!(rows[0] != 0.0 && rows[setup.width()..].iter().all(|&value| value == 0.0));
        assert_eq!((ps.snapshot(T).unwrap(), ps.counters(T).unwrap()), before);
    }
}

#[test]
fn a_malformed_call_names_its_fault_and_changes_nothing() {
    let ps = server(2, tally(2));
    push_ones(&ps, &[1]);
    let before = (ps.snapshot(T).unwrap(), ps.counters(T).unwrap());
    let (keys, out) = ([1, 2], &mut [0.0; 4]);

    assert_refused(ps.pull_sparse("T", &keys, out), &["no table 'T'", "there are: t"]);
    assert_refused(
        ps.pull_sparse(T, &keys, &mut out[..3]),
        &["table 't'", "out has 3", "expected 4"],
    );
    assert_refused(ps.lookup(T, &keys[..1], out), &["out has 4", "expected 2"]);
    assert_refused(ps.push_sparse(T, &keys, &[1.0; 5]), &["grads has 5", "expected 4"]);
    assert_refused(ps.push_sparse(T, &[], &[1.0]), &["grads has 1", "expected 0"]);
    assert_refused(ps.assign(T, &keys, &[1.0; 2]), &["values has 2", "expected 4"]);
    assert_refused(ps.assign(T, &keys, &[1.0, 1.0, 1.0, f32::NAN]), &["key 2", "NaN"]);
    assert_refused(ps.prepare_pass().add("u", &keys), &["no table 'u'"]);
    assert_refused(ps.push_many(&[Push::new(T, &keys, out).slots(&[1, 1])]), &["CTR rows"]);
    assert_refused(ps.select(T, heter_ps::Selection::Base), &["select", "CTR rows"]);
    assert_refused(ps.reset_delta_scores(T, &keys), &["CTR rows"]);

    // The first of each pair is sound, and must not happen either.
    let short = &mut [0.0; 1];
    let pulls = &mut [Pull::new(T, &keys, out), Pull::new(T, &keys, short)];
    assert_refused(ps.pull_many(pulls), &["out has 1"]);
    let pushes = [Push::new(T, &keys, &[1.0; 4]), Push::new(T, &keys, &[1.0; 3])];
    assert_refused(ps.push_many(&pushes), &["grads has 3"]);

    let sum = |offsets| Bags::new(offsets, Pooling::Sum);
    for (bags, words) in [
        (sum(&[]), "no offsets"),
        (sum(&[1, 1, 2]), "from 1 to 2"),
        (sum(&[0, 1, usize::MAX]), "expected 0 to 2"),
        (sum(&[0, 3, 2]), "fall from 3 to 2"),
        (sum(&[0, 2]), "expected 2"),
        (sum(&[0, 1, 2]).weights(&[1.0]), "weights has 1"),
        (sum(&[0, 1, 2]).weights(&[1.0, f32::INFINITY]), "weight 1 is inf"),
    ] {
        assert_refused(ps.pull_many(&mut [Pull::new(T, &keys, out).bags(bags)]), &[words]);
        assert_refused(ps.lookup_many(&mut [Pull::new(T, &keys, out).bags(bags)]), &[words]);
        let push = Push::new(T, &keys, &[1.0; 4]).bags(bags);
        assert_refused(ps.push_many(&[push]), &[words]);
        assert_refused(ps.push_many(&[push, push]), &[words]);
    }
    assert_eq!((ps.snapshot(T).unwrap(), ps.counters(T).unwrap()), before);
}

#[test]
fn records_that_do_not_fit_are_refused() {
    let [plain, ctr] = setups().map(|setup| setup.server());
    let records = |name, dtype, width| Records::zeroed([Field::new(name, dtype, width)], &[1]);
    let mut infinite = records(field::WEIGHTS, Dtype::F32, 5);
    infinite.floats_mut(field::WEIGHTS).unwrap()[4] = f32::INFINITY;
    for (ps, records, words) in [
        (&plain, records("weight", Dtype::F32, 5), ["'weight'", "not part"]),
        (&plain, records(field::WEIGHTS, Dtype::F32, 0), ["'weights'", "expected (5, F32)"]),
        (&plain, records(field::WEIGHTS, Dtype::U32, 5), ["'weights'", "U32"]),
        (&plain, records("state.m", Dtype::F32, 5), ["'state.v'", "missing"]),
        (&plain, infinite, ["key 1", "inf"]),
        (&ctr, records(field::WEIGHTS, Dtype::F32, 5), ["'weights'", "'ctr.has_vector'"]),
    ] {
        assert_refused(ps.write_rows(T, &records), &words);
        assert_eq!(ps.len(T).unwrap(), 0);
    }
}
