//! Training on a device tier that holds one pass at a time.

use heter_ps::{Eviction, HeterPs, Limit, Pass, TableConfig, field};

use crate::backend::{builder, server, size};
use crate::data::{Draw, T, assert_refused, begin_pass, lookup, pull, push_ones, range, tally};
use crate::model::{Batch, Setup, quick_ctr};

const PASS_KEYS: usize = size(1000, 30);

/// The batches of each pass. A pass has at most [`PASS_KEYS`] keys, and shares half with the next.
fn passes(setup: &Setup) -> Vec<Vec<Batch>> {
    let draw = &mut Draw(8);
    let all = draw.population(11 * PASS_KEYS);
    let batches = |own: &[u64]| {
        let some = draw.keys(PASS_KEYS, own);
        vec![Batch::plain(draw, setup, own.to_vec()), Batch::pooled(draw, setup, some)]
    };
    all.windows(PASS_KEYS).step_by(PASS_KEYS / 2).map(batches).collect()
}

fn prepare(ps: &HeterPs, batches: &[Batch]) -> Pass {
    let mut pass = ps.prepare_pass();
    batches.iter().for_each(|batch| pass.add(T, &batch.keys).unwrap());
    pass
}

/// Trains, and returns all that was pulled.
fn train(ps: &HeterPs, batches: &[Batch]) -> Vec<f32> {
    let step = |batch: &Batch| {
        let mut out = vec![0.0; batch.grads.len()];
        ps.pull_many(&mut [batch.pull(&mut out)]).unwrap();
        ps.push_many(&[batch.push()]).unwrap();
        out
    };
    batches.iter().flat_map(step).collect()
}

#[test]
fn a_tier_a_tenth_of_the_table_gives_the_bits_of_training_without_passes() {
    for (ctr, home_offloaded) in [(None, false), (None, true), (Some(quick_ctr()), true)] {
        let setup = Setup { ctr, ..Setup::default() };
        let direct = setup.server();
        let tiered = Setup { by_passes: true, shards: 3, ..setup.clone() }.server();
        if home_offloaded {
            tiered.offload(None).unwrap();
        }
        for batches in passes(&setup) {
            tiered.begin_pass(prepare(&tiered, &batches)).unwrap();
            assert_eq!(tiered.show_one_table(T).unwrap().pass_rows, PASS_KEYS);
            assert!(train(&tiered, &batches) == train(&direct, &batches));
            tiered.end_pass().unwrap();
        }
        assert_eq!(tiered.is_offloaded(T).unwrap(), home_offloaded);
        assert_eq!(tiered.memory(T).unwrap().device_bytes, 0);
        let [direct, tiered] = [direct, tiered].map(|ps| ps.snapshot(T).unwrap().rows);
        assert!(tiered.len() >= 10 * PASS_KEYS && tiered.keys() == direct.keys());
        // Beginning a pass takes a tick of its own.
        for (field, words) in direct.columns().filter(|(field, _)| field.name != field::TICK) {
            assert!(tiered.words(&field.name) == Some(words), "{}", field.name);
        }
    }
}

#[test]
fn under_a_limit_preparing_ahead_equals_not_preparing() {
    for (eviction, admit_after) in [(Eviction::Lru, None), (Eviction::Lfu, Some(2))] {
        let limit = Some((PASS_KEYS * 3 / 2, eviction));
        let setup = Setup { by_passes: true, limit, admit_after, ..Setup::default() };
        let passes = &passes(&setup)[..size(21, 8)];
        let run = |ahead: usize| {
            let (ps, mut pulled) = (setup.server(), Vec::new());
            let mut next = passes.iter().map(|batches| prepare(&ps, batches));
            let mut ready: Vec<Pass> = Vec::new();
            for batches in passes {
                ps.begin_pass(if ready.is_empty() {
                    next.next().unwrap()
                } else {
                    ready.remove(0)
                })
                .unwrap();
                ready.extend(next.by_ref().take(ahead - ready.len()));
                pulled.extend(train(&ps, batches));
                ps.end_pass().unwrap();
            }
            (ps.take_evicted(T).unwrap(), ps.snapshot(T).unwrap(), pulled)
        };
        let plain = run(0);
        assert!(plain.0.len() > PASS_KEYS, "{eviction:?}");
        assert!(run(1) == plain && run(3) == plain, "{eviction:?}");
    }
}

#[test]
fn only_begin_pass_creates_rows() {
    let ps = server(2, tally(1));
    let (mut kept, mut dropped) = (ps.prepare_pass(), ps.prepare_pass());
    std::thread::scope(|scope| scope.spawn(|| kept.add(T, &[1, 2, 1])).join().unwrap()).unwrap();
    dropped.add(T, &[7]).unwrap();
    drop(dropped);
    assert_eq!(ps.len(T).unwrap(), 0);
    ps.begin_pass(kept).unwrap();
    assert_eq!(ps.keys(T).unwrap(), [1, 2]);
}

#[test]
fn a_pass_may_have_more_keys_than_wait_in_its_channel() {
    let (ps, keys) = (server(1, tally(1)), range(0..size(100_000, 200)));
    let mut pass = ps.prepare_pass();
    keys.chunks(keys.len() / 200).for_each(|keys| pass.add(T, keys).unwrap());
    pass.add(T, &keys).unwrap();
    ps.begin_pass(pass).unwrap();
    assert_eq!(ps.keys(T).unwrap(), keys);
}

#[test]
fn reads_during_a_pass_see_the_newest_of_both_tiers() {
    let ps = server(2, tally(1));
    push_ones(&ps, &[1, 2]);
    begin_pass(&ps, &[2, 3]);
    push_ones(&ps, &[2, 3, 3, 3]);
    assert_eq!(lookup(&ps, &[1, 2, 3, 4]), [-1.0, -2.0, -3.0, 0.0]);
    let during = ps.read_rows(T, &[4, 3, 2, 1]).unwrap();
    ps.end_pass().unwrap();
    assert_eq!(ps.read_rows(T, &[3, 2, 1]).unwrap(), during);
}

#[test]
fn a_call_out_of_turn_says_what_to_do() {
    let ps = builder(2).by_passes(true).table(tally(1)).build().unwrap();
    ps.assign(T, &[1, 9], &[5.0, 6.0]).unwrap();
    assert_refused(ps.pull_sparse(T, &[1], &mut [0.0]), &["pull", "call begin_pass"]);
    assert_refused(ps.push_sparse(T, &[1], &[1.0]), &["push", "call begin_pass"]);
    assert_refused(ps.end_pass(), &["call begin_pass"]);
    let foreign = server(1, TableConfig::new("other", 1)).prepare_pass();
    assert_refused(ps.begin_pass(foreign), &["other tables"]);

    begin_pass(&ps, &[1, 2]);
    let (before, words) = (ps.snapshot(T).unwrap(), ["call end_pass"]);
    assert_refused(ps.pull_sparse(T, &[1, 9], &mut [0.0; 2]), &["key 9", "pass"]);
    assert_refused(ps.push_sparse(T, &[1, 3], &[1.0; 2]), &["key 3", "pass"]);
    assert_refused(ps.begin_pass(ps.prepare_pass()), &words);
    assert_refused(ps.assign(T, &[1], &[0.0]), &words);
    assert_refused(ps.write_rows(T, &before.rows), &words);
    assert_refused(ps.erase(T, &[1]), &words);
    assert_refused(ps.shrink(T), &words);
    assert_eq!(ps.snapshot(T).unwrap(), before);
    assert_eq!(pull(&ps, &[1, 2]), [5.0, 0.0]);
}

#[test]
fn a_pass_that_does_not_fit_one_table_begins_in_none() {
    let small = TableConfig::new("small", 1).limit(Limit::rows(2), Eviction::Lru);
    let ps = builder(2).by_passes(true).table(tally(1)).table(small).build().unwrap();
    let mut pass = ps.prepare_pass();
    for table in [T, "small"] {
        pass.add(table, &[1, 2, 3]).unwrap();
    }
    assert_refused(ps.begin_pass(pass), &["'small'", "needs 3 rows"]);
    assert_eq!(ps.len(T).unwrap(), 0);
    begin_pass(&ps, &[1]);
    ps.end_pass().unwrap();
}

#[test]
fn a_pass_admits_by_all_its_occurrences_as_it_begins() {
    let ps = server(2, tally(1).admit_after(3));
    begin_pass(&ps, &[1, 1, 1, 2, 2]);
    (0..5).for_each(|_| push_ones(&ps, &[1, 2]));
    ps.end_pass().unwrap();
    assert_eq!(lookup(&ps, &[1, 2]), [-5.0, 0.0]);
    begin_pass(&ps, &[2]);
    assert_eq!(ps.keys(T).unwrap(), [1, 2]);
}
