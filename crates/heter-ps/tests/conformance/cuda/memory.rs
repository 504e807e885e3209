//! Where the bytes of a table on GPUs lie, and what happens when there is no room for more.

use heter_ps::comm::{Topology, run_threads};
use heter_ps::{Adam, Ctr, Error, Eviction, HeterPs, Limit, Placement, Resource, TableConfig};

use super::{assert_same_rows, builder, server, stream, upload};
use crate::data::{Draw, T, assert_refused, begin_pass, pull, push, range};

/// The rows in a page, which is the least that a column takes.
const PAGE: usize = 1024;

fn adam(dim: usize) -> TableConfig {
    TableConfig::new(T, dim).optimizer(Adam::new(0.1))
}

fn train(servers: [&HeterPs; 2], draw: &mut Draw, keys: &[u64]) {
    let grads = draw.floats(keys.len() * servers[0].width(T).unwrap());
    assert_eq!(pull(servers[0], keys), pull(servers[1], keys));
    servers.into_iter().for_each(|ps| push(ps, keys, &grads));
}

#[track_caller]
fn assert_out_of_memory<V: std::fmt::Debug>(result: Result<V, Error>) {
    let error = result.unwrap_err();
    assert!(matches!(&error, Error::Table { cause, .. } if cause.is_out_of_memory()), "{error}");
}

#[test]
fn offloading_frees_the_state_for_others() {
    let (ps, keys) = (server(Resource::cuda([0]), adam(64)), range(0..20));
    let (expected, mut draw) = (server(Resource::cpu(1), adam(64)), Draw(1));
    train([&ps, &expected], &mut draw, &keys);
    let (before, state) = (ps.memory(T).unwrap(), PAGE * (2 * 64 + 2) * 4);
    ps.offload(None).unwrap();
    let after = ps.memory(T).unwrap();
    assert_eq!((before.host_bytes, after.host_bytes, after.file_bytes), (0, state, 0));
    assert_eq!(after.device_bytes, before.device_bytes - state);
    train([&ps, &expected], &mut draw, &range(10..30));
    assert_eq!(ps.memory(T).unwrap().host_bytes, 0);
    assert_same_rows(&ps, &expected);
}

#[test]
fn state_on_the_host_trains_alike_in_a_gpu_too_small_for_it() {
    let small = Resource::cuda([0]).memory_limit(PAGE * 64 * 4 * 2);
    let (keys, mut out) = (range(0..20), vec![0.0; 20 * 64]);
    assert_out_of_memory(server(small.clone(), adam(64)).pull_sparse(T, &keys, &mut out));

    let ps = server(small.state_on_host(true), adam(64));
    let (expected, mut draw) = (server(Resource::cpu(1), adam(64)), Draw(2));
    for keys in [keys, range(10..30)] {
        train([&ps, &expected], &mut draw, &keys);
        ps.offload(None).unwrap();
    }
    ps.reload().unwrap();
    assert_eq!(ps.memory(T).unwrap().host_bytes, PAGE * (2 * 64 + 2) * 4);
    assert_same_rows(&ps, &expected);
}

/// Tries one call under ever larger limits, so that its allocations fail one after another.
fn check_every_failure(
    gpus: &[usize],
    table: TableConfig,
    call: impl Fn(&HeterPs) -> Result<(), Error>,
) {
    let start = |resource: Resource| {
        let ps = builder(resource, table.clone()).build()?;
        let mut rows = vec![0.0; 4 * ps.width(T)?];
        ps.pull_sparse(T, &range(0..4), &mut rows)?;
        ps.push_sparse(T, &range(0..4), &rows).map(|_| ps)
    };
    let (before, after) = (start(Resource::cpu(1)).unwrap(), start(Resource::cpu(1)).unwrap());
    call(&after).unwrap();
    let resource = Resource::cuda(gpus.to_vec());
    let roomy = start(resource.clone()).unwrap();
    let least = roomy.memory(T).unwrap().device_bytes / gpus.len();
    call(&roomy).unwrap();
    let most = roomy.memory(T).unwrap().device_bytes / gpus.len();

    let mut failures = 0;
    for limit in (least..).step_by((most - least) / 8) {
        let Ok(ps) = start(resource.clone().memory_limit(limit)) else { continue };
        match call(&ps) {
            Ok(()) => {
                assert!(failures >= 4, "the limits were too generous to test anything");
                return assert_same_rows(&ps, &after);
            }
            failed => assert_out_of_memory(failed),
        }
        failures += 1;
        assert_eq!((ps.len(T).unwrap(), ps.counters(T).unwrap().evictions), (4, 0));
        assert_same_rows(&ps, &before);
        let [now, then] = [&ps, &before].map(|ps| ps.snapshot(T).unwrap());
        assert_eq!((now.tick, now.step, now.day), (then.tick, then.step, then.day));
    }
}

fn many_new_keys(gpus: usize) -> Vec<u64> {
    range(2..gpus * (PAGE + 60))
}

#[test]
fn a_pull_without_room_changes_nothing() {
    let keys = many_new_keys(1);
    let pull = |ps: &HeterPs| ps.pull_sparse(T, &keys, &mut vec![0.0; keys.len() * 2]);
    check_every_failure(&[0], adam(2), pull);
    check_every_failure(&[0], adam(2).limit(Limit::rows(keys.len()), Eviction::Lru), pull);
}

#[test]
fn a_push_without_room_changes_nothing() {
    let keys = many_new_keys(1);
    let push = |ps: &HeterPs| ps.push_sparse(T, &keys, &vec![20.0; keys.len() * 4]).map(drop);
    check_every_failure(&[0], adam(1).ctr(Ctr::default()), push);
}

#[test]
fn an_assignment_without_room_changes_nothing() {
    let keys = many_new_keys(1);
    let assign = |ps: &HeterPs| ps.assign(T, &keys, &vec![1.0; keys.len() * ps.width(T)?]);
    // The first limit makes two rows go, and the second none.
    let limited = |rows| adam(1).limit(Limit::rows(rows), Eviction::Lru);
    for table in [adam(1), limited(keys.len()), limited(2 * keys.len()).ctr(Ctr::default())] {
        check_every_failure(&[0], table, assign);
    }
}

#[test]
fn a_pull_without_room_on_one_rank_evicts_on_none_and_the_job_goes_on() {
    let keys = range(0..4 * PAGE + 8);
    run_threads(Topology::new(2, 1).unwrap(), |group| {
        let bytes = [usize::MAX, PAGE * 16 * 4 * 6][group.position()];
        let table = adam(16).limit(Limit::rows(4 * PAGE), Eviction::Lru);
        let ps = builder(Resource::cuda([0]).memory_limit(bytes), table);
        let ps = ps.group(group.clone()).build().unwrap();
        push(&ps, &keys[..8], &[1.0; 8 * 16]);
        let refused = ps.pull_sparse(T, &keys[8..], &mut vec![0.0; 4 * PAGE * 16]);
        assert_refused(refused, &["out of memory"]);
        assert_eq!((ps.global_len(T).unwrap(), ps.counters(T).unwrap().evictions), (8, 0));
        push(&ps, &keys[..8], &[1.0; 8 * 16]);
    });
}

#[test]
fn an_assignment_without_room_on_one_rank_changes_no_rank() {
    let keys = range(0..4 * PAGE);
    for placement in [Placement::Sharded, Placement::Replicated] {
        run_threads(Topology::new(2, 1).unwrap(), |group| {
            // The second rank has room for one page of rows, and not for two.
            let bytes = [usize::MAX, PAGE * 16 * 4 * 6][group.position()];
            let ps = builder(Resource::cuda([0]).memory_limit(bytes), adam(16));
            let ps = ps.group(group.clone()).placement(placement).build().unwrap();
            push(&ps, &keys[..8], &[1.0; 8 * 16]);
            let before = ps.snapshot(T).unwrap();
            let refused = ps.assign(T, &keys, &vec![1.0; keys.len() * 16]);
            assert_refused(refused, &["out of memory"]);
            assert!(ps.snapshot(T).unwrap() == before);
            push(&ps, &keys[..8], &[1.0; 8 * 16]);
        });
    }
}

#[test]
fn a_push_without_room_on_one_of_two_gpus_changes_neither() {
    let keys = many_new_keys(2);
    let push = |ps: &HeterPs| ps.push_sparse(T, &keys, &vec![1.0; keys.len()]).map(drop);
    check_every_failure(&[0, 1], adam(1), push);
}

#[test]
fn a_full_gpu_goes_on_training_the_rows_that_it_has() {
    // There is room for one page of rows, and not for two.
    let full = Resource::cuda([0]).memory_limit(PAGE * 16 * 4 * 6);
    let (ps, expected) = (server(full, adam(16)), server(Resource::cpu(1), adam(16)));
    let (stream, mut draw) = (stream(0), Draw(3));
    range(0..PAGE - 8).chunks(256).for_each(|keys| _ = (pull(&ps, keys), pull(&expected, keys)));
    let out = upload(&stream, &[0.0; 20 * 16]);
    let pull_from =
        |first| ps.on(&stream).pull_sparse(T, &upload(&stream, &range(first..first + 20)), &out);

    pull_from(PAGE - 20).unwrap();
    assert_eq!(stream.to_vec(&out).unwrap(), pull(&expected, &range(PAGE - 20..PAGE)));
    assert_out_of_memory(pull_from(PAGE - 19));
    assert_eq!(ps.counters(T).unwrap().inserts, PAGE as u64);
    train([&ps, &expected], &mut draw, &range(0..30));
    for ps in [&ps, &expected] {
        assert_eq!(ps.erase(T, &[0]).unwrap(), 1);
    }
    train([&ps, &expected], &mut draw, &range(PAGE..PAGE + 1));
    assert_same_rows(&ps, &expected);
}

#[test]
fn the_rows_on_a_gpu_without_a_free_byte_can_be_saved_shrunk_and_erased() {
    let filled = |resource| {
        let ps = builder(resource, adam(5).ctr(Ctr::default())).capacity(PAGE).build().unwrap();
        let mut draw = Draw(4);
        range(0..PAGE).chunks(64).for_each(|keys| push(&ps, keys, &draw.floats(64 * 8)));
        ps
    };
    let bytes = filled(Resource::cuda([0])).memory(T).unwrap().device_bytes;
    let ps = filled(Resource::cuda([0]).memory_limit(bytes));
    let expected = filled(Resource::cpu(1));
    assert_out_of_memory(ps.push_sparse(T, &[u64::MAX], &[1.0; 8]));
    let dir = tempfile::tempdir().unwrap();
    ps.save(dir.path()).unwrap();
    assert_same_rows(&HeterPs::builder().load(dir.path()).unwrap(), &expected);
    for ps in [&ps, &expected] {
        assert!((1..PAGE).contains(&ps.shrink(T).unwrap()));
        ps.erase(T, &range(0..PAGE / 2)).unwrap();
        push(ps, &[u64::MAX], &[1.0; 8]);
    }
    assert_same_rows(&ps, &expected);
}

#[test]
fn a_table_at_its_limit_evicts_without_a_free_byte() {
    let trained = |resource, keys| {
        // Room for new rows is made before any is evicted, and this limit leaves the index enough.
        let table = adam(1).limit(Limit::rows(14 * 64 - 1), Eviction::Lfu).evict_at_once(500);
        let ps = builder(resource, table).capacity(PAGE).build().unwrap();
        range(0..keys).chunks(64).for_each(|keys| push(&ps, keys, &[1.0; 64]));
        ps
    };
    let bytes = trained(Resource::cuda([0]), 13 * 64).memory(T).unwrap().device_bytes;
    let ps = trained(Resource::cuda([0]).memory_limit(bytes), 16 * 64);
    assert_eq!(ps.counters(T).unwrap().evictions, 500);
    assert_same_rows(&ps, &trained(Resource::cpu(1), 16 * 64));
}

#[test]
fn a_pass_that_does_not_fit_is_refused_and_a_smaller_one_trains() {
    let small = Resource::cuda([0]).memory_limit(PAGE * 16 * 4 * 5);
    let ps = builder(small, adam(16)).by_passes(true).build().unwrap();
    let mut pass = ps.prepare_pass();
    pass.add(T, &range(0..PAGE + 1)).unwrap();
    assert_out_of_memory(ps.begin_pass(pass));
    assert_eq!(ps.len(T).unwrap(), 0);
    begin_pass(&ps, &range(0..10));
    push(&ps, &[3], &[1.0; 16]);
    ps.end_pass().unwrap();
    assert_eq!((ps.len(T).unwrap(), ps.memory(T).unwrap().device_bytes), (10, 0));
}

#[test]
fn host_shards_refuse_a_limit_meant_for_gpus() {
    let built = builder(Resource::cpu(1).memory_limit(1 << 20), adam(1)).build();
    assert_refused(built, &["memory_limit"]);
}
