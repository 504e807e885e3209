//! What every table promises, whatever its options.

use heter_ps::{Adagrad, Adam, Eviction, Init, Limit, Push, Pushed, TableConfig};

use crate::backend::{builder, server, size};
use crate::data::{
    Draw, SENTINELS, T, assert_refused, bits, lookup, pull, push, push_ones, range, tally,
};
use crate::model::{Batch, Setup};

#[test]
fn every_u64_is_a_key_through_training_growth_and_resharding() {
    let ps = server(2, tally(1));
    push(&ps, &SENTINELS, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let others = range(1..size(200_000, 2000));
    pull(&ps, &others);
    let (dir, resharded) = (tempfile::tempdir().unwrap(), server(3, tally(1)));
    ps.save(dir.path()).unwrap();
    resharded.load(dir.path()).unwrap();
    for ps in [ps, resharded] {
        assert_eq!(lookup(&ps, &SENTINELS), [-1.0, -2.0, -3.0, -4.0, -5.0, -6.0]);
        assert_eq!(ps.erase(T, &others).unwrap(), others.len());
        assert_eq!(ps.keys(T).unwrap(), SENTINELS);
    }
}

#[test]
fn a_table_grows_past_its_capacity_and_no_two_keys_share_a_row() {
    let ps = builder(3).capacity(10).table(tally(1)).build().unwrap();
    let keys = Draw(1).population(size(300_000, 3000));
    let marks: Vec<f32> = (1..=keys.len()).map(|mark| -(mark as f32)).collect();
    let step = keys.len() / 7;
    keys.chunks(step).zip(marks.chunks(step)).for_each(|(keys, marks)| push(&ps, keys, marks));
    assert_eq!(ps.len(T).unwrap(), keys.len());
    assert!(lookup(&ps, &keys).iter().zip(marks).all(|(row, mark)| *row == -mark));
}

#[test]
fn a_first_value_depends_on_no_order_and_no_shard() {
    let (one, three) = (server(1, TableConfig::new(T, 1)), server(3, TableConfig::new(T, 1)));
    let first = pull(&one, &[1, 2, 3, 3]);
    assert!(first[0] != first[1] && first[2] == first[3], "{first:?}");
    assert_eq!(pull(&one, &[1, 2, 3, 3]), first);
    assert!(pull(&three, &[3, 3, 2, 1]).iter().rev().eq(&first));
}

#[test]
fn a_first_value_depends_on_the_seed_and_the_table() {
    let first = |seed, name| {
        let ps = builder(1).seed(seed).table(TableConfig::new(name, 2)).build().unwrap();
        let mut row = [0.0; 2];
        ps.pull_sparse(name, &[42], &mut row).unwrap();
        row
    };
    // Saved models rely on these bits for the keys that they have not met yet.
    assert_eq!(bits(&first(0, "users")), [998_749_952, 3_147_523_660]);
    assert_ne!(first(1, "users"), first(0, "users"));
    assert_ne!(first(0, "items"), first(0, "users"));
}

#[test]
fn a_push_creates_the_rows_that_a_pull_would_have() {
    let [pulled, pushed] = [1, 2].map(|shards| server(shards, TableConfig::new(T, 9)));
    pull(&pulled, &SENTINELS);
    for ps in [&pulled, &pushed] {
        push_ones(ps, &SENTINELS);
    }
    assert_eq!(pulled.read_rows(T, &SENTINELS).unwrap(), pushed.read_rows(T, &SENTINELS).unwrap());
}

#[test]
fn pushes_in_one_step_make_one_update_on_their_sum() {
    let halves = [[0, 1, 1, 3, 3], [0, 1, 2, 2, 3]];
    let pushes = [0, 1].map(|half| Push::new(T, &halves[half], &[1.0; 5]));
    let sgd = server(2, tally(1));
    sgd.push_many(&pushes).unwrap();
    assert_eq!(lookup(&sgd, &[0, 1, 2, 3]), [-2.0, -3.0, -2.0, -3.0]);

    let adagrad = server(2, tally(1).optimizer(Adagrad::new(1.0)));
    adagrad.push_many(&pushes).unwrap();
    let rows = adagrad.read_rows(T, &[0, 1, 2, 3]).unwrap();
    assert_eq!(rows.floats("weights").unwrap(), [-1.0; 4]);
    assert_eq!(rows.floats("state.sum").unwrap(), [4.0, 9.0, 4.0, 9.0]);
}

#[test]
fn a_key_that_fills_the_batch_gets_every_gradient() {
    let (ps, count) = (server(2, tally(3)), size(100_000, 3000));
    push_ones(&ps, &vec![7; count]);
    assert_eq!(lookup(&ps, &[7]), [-(count as f32); 3]);
}

#[test]
fn plain_calls_from_several_threads_are_whole_and_separate_steps() {
    let (ps, keys, rounds) = (server(3, tally(4)), range(0..100), size(200, 3));
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..rounds).for_each(|_| push_ones(&ps, &keys)));
        }
        for _ in 0..rounds {
            let rows = lookup(&ps, &keys);
            assert!(rows.iter().all(|&value| value == rows[0]), "a step is torn: {rows:?}");
        }
    });
    assert_eq!(lookup(&ps, &[99]), [-3.0 * rounds as f32; 4]);
    assert_eq!(ps.counters(T).unwrap().pushes, 3 * rounds as u64);
}

#[test]
fn hot_keys_and_eviction_give_the_same_bits_at_any_threads_and_shards() {
    let batch = size(20_000, 300);
    let run = |(threads, shards)| {
        let limit = Some((batch, Eviction::Lru));
        let setup = Setup { threads, shards, dim: 8, limit, ..Setup::default() };
        let (ps, draw) = (setup.server(), &mut Draw(3));
        let all = draw.population(5 * batch);
        for _ in 0..5 {
            let keys = draw.keys(batch, &all);
            pull(&ps, &keys);
            ps.push_many(&[Batch::plain(draw, &setup, keys).push()]).unwrap();
        }
        (ps.snapshot(T).unwrap(), ps.take_evicted(T).unwrap())
    };
    let first = run((1, 1));
    assert!(first.1.len() > batch);
    for layout in [(2, 1), (4, 1), (3, 2), (4, 7)] {
        assert!(run(layout) == first, "{layout:?} threads and shards");
    }
}

#[test]
fn a_refused_push_changes_nothing() {
    let table = TableConfig::new(T, 2).optimizer(Adam::new(0.1)).admit_after(2);
    let ps = server(3, table.limit(Limit::rows(3), Eviction::Lru));
    push_ones(&ps, &[1, 1, 2, 2, 3, 3, 4]);
    let before = (ps.snapshot(T).unwrap(), ps.counters(T).unwrap());
    // Known, waiting and new keys. Only the two gradients of key 9 are at fault.
    let keys = [1, 4, 5, 9, 9];
    let faults = [
        [f32::NAN, 0.0],
        [0.0, f32::INFINITY],
        [f32::INFINITY, f32::NEG_INFINITY],
        [f32::MAX, f32::MAX],
        [-6e14, -6e14],
    ];
    for [first, second] in faults {
        let grads = [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.0, first, 0.0, second];
        assert_refused(ps.push_sparse(T, &keys, &grads), &["table 't'", "key 9"]);
        assert_eq!((ps.snapshot(T).unwrap(), ps.counters(T).unwrap()), before);
    }
}

#[test]
fn the_sum_decides_and_not_its_terms() {
    let ps = server(2, tally(1));
    push(&ps, &[1, 1, 1, 2], &[1e30, -1e30, 1.0, 1e15]);
    assert_eq!(lookup(&ps, &[1, 2]), [-1.0, -1e15]);
}

#[test]
fn the_error_names_the_lowest_bad_key_at_any_shard_count() {
    let keys: Vec<u64> = (100..200).rev().collect();
    for shards in 1..=4 {
        let refused = server(shards, tally(1)).push_sparse(T, &keys, &[f32::NAN; 100]);
        assert_refused(refused, &["key 100 "]);
    }
}

#[test]
fn a_step_over_many_tables_changes_all_or_none() {
    let table = |name| TableConfig::new(name, 1).init(Init::Zeros);
    let tables = [
        table("plain"),
        table("skips").skip_bad_pushes(true),
        table("small").limit(Limit::rows(1), Eviction::Refuse),
    ];
    let ps = tables.into_iter().fold(builder(2), |all, table| all.table(table)).build().unwrap();
    let good = |name| Push::new(name, &[1], &[1.0]);
    let bad = |name| Push::new(name, &[1], &[f32::NAN]);
    let sizes = || ["plain", "skips", "small"].map(|name| ps.len(name).unwrap());

    assert_refused(ps.push_many(&[good("plain"), bad("small")]), &["'small'", "NaN"]);
    assert_refused(ps.push_many(&[bad("skips"), bad("small")]), &["'small'", "NaN"]);
    let too_many = Push::new("small", &[1, 2], &[1.0, 1.0]);
    assert_refused(ps.push_many(&[good("plain"), too_many]), &["'small'", "do not fit"]);
    assert_refused(ps.push_many(&[good("plain"), good("other")]), &["no table 'other'"]);
    assert_eq!(ps.push_many(&[good("plain"), bad("skips")]).unwrap(), Pushed::Skipped);
    assert_eq!(sizes(), [0, 0, 0]);

    ps.push_many(&["small", "plain", "skips"].map(good)).unwrap();
    assert_eq!(sizes(), [1, 1, 1]);
}

#[cfg(not(feature = "cuda"))]
#[test]
fn servers_that_threads_share_take_a_step_together_or_not_at_all() {
    use heter_ps::{HeterPs, Push};

    let build = |_| crate::backend::untiered(1).threads(3).table(tally(1)).build().unwrap();
    let (servers, keys): ([_; 5], _) = (std::array::from_fn(build), range(0..2000));
    let step = |bad: &[usize]| {
        let mut grads = [0; 5].map(|_| vec![1.0; keys.len()]);
        bad.iter().for_each(|&at| grads[at][at] = f32::NAN);
        let pushes = grads.each_ref().map(|own| [Push::new(T, &keys, own)]);
        HeterPs::push_together(&Vec::from_iter(
            servers.iter().zip(&pushes).map(|(a, b)| (a, &b[..])),
        ))
    };
    assert_refused(step(&[4, 2]), &["key 2"]);
    assert!(servers.iter().all(|ps| ps.len(T).unwrap() == 0));
    step(&[]).unwrap();
    let first = lookup(&servers[0], &keys);
    assert!(first.iter().all(|&x| x != 0.0) && servers.iter().all(|ps| lookup(ps, &keys) == first));
}
