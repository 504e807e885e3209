//! Calls on device buffers give what the same calls on host slices give.

use heter_ps::{Adam, Bags, Ctr, DevicePull, DevicePush, Eviction, Limit, Pooling, Pushed};
use heter_ps::{Resource, TableConfig};

use super::{Twins, assert_same_rows, server, stream, upload};
use crate::data::{Draw, T, assert_refused, begin_pass, lookup, pull, push, tally};

fn adam(dim: usize) -> TableConfig {
    TableConfig::new(T, dim).optimizer(Adam::new(0.1))
}

fn ctr(dim: usize) -> TableConfig {
    let mut ctr = Ctr::default();
    ctr.vector_threshold = 0.5;
    adam(dim).ctr(ctr)
}

/// Steps of every shape, among them an empty one and one that is refused.
fn train(twins: &Twins, draw: &mut Draw, all: &[u64], has_slots: bool) {
    for (step, len) in [40, 0, 25, 40, 33].into_iter().enumerate() {
        let (keys, weights) = (draw.keys(len, all), draw.floats(len));
        let offsets = [0, 0, len / 5, len / 2, len];
        let bags = match step {
            2 => Some(Bags::new(&offsets, Pooling::Mean)),
            4 => Some(Bags::new(&offsets, Pooling::Sum).weights(&weights)),
            _ => None,
        };
        twins.pull(&keys, bags, false);
        twins.pull(&keys, bags, true);
        let keys = if step == 3 { draw.keys(len, all) } else { keys };
        let mut grads = draw.floats(bags.map_or(len, |bags| bags.len()) * twins.width);
        let slots: Vec<i32> = (0..len as i32).collect();
        let slots = has_slots.then_some(&slots[..]);
        assert_eq!(twins.push(&keys, bags, &grads, slots), Some(Pushed::Applied));
        if step == 0 {
            grads[7] = f32::INFINITY;
            twins.push(&draw.keys(len, all), bags, &grads, slots);
        }
    }
    twins.assert_same();
}

fn check_every_kind_of_table(gpus: &[usize]) {
    let limited = adam(4).limit(Limit::rows(45), Eviction::Lru);
    let tables =
        [adam(8), adam(5).clip(0.5).skip_bad_pushes(true), limited, adam(4).admit_after(2)];
    let tables = tables.map(|table| (table, false)).into_iter().chain([(ctr(4), true)]);
    for (seed, (table, has_slots)) in tables.enumerate() {
        let (twins, mut draw) = (Twins::new(gpus, table, false), Draw(seed as u64));
        let all = draw.population(120);
        train(&twins, &mut draw, &all, has_slots);
    }
}

#[test]
fn every_kind_of_table_follows_the_host() {
    check_every_kind_of_table(&[0]);
}

#[test]
fn every_kind_of_table_follows_the_host_on_two_gpus() {
    check_every_kind_of_table(&[0, 1]);
}

/// On the stand-in the first and the last device are no peers, so their copies are staged.
#[test]
fn the_two_gpus_furthest_apart_follow_the_host() {
    let last = heter_ps::device::Device::count().unwrap() - 1;
    let (twins, mut draw) = (Twins::new(&[last, 0], ctr(4), false), Draw(1));
    let all = draw.population(120);
    train(&twins, &mut draw, &all, true);
}

#[test]
fn a_frozen_or_offloaded_table_follows_the_host() {
    let (twins, mut draw) = (Twins::new(&[0], adam(4), false), Draw(2));
    let all = draw.population(200);
    twins.both(|ps| _ = pull(ps, &all[..50]));
    twins.both(|ps| ps.set_frozen(T, true).unwrap());
    train(&twins, &mut draw, &all, false);
    twins.both(|ps| ps.set_frozen(T, false).unwrap());
    twins.both(|ps| ps.offload(None).unwrap());
    train(&twins, &mut draw, &all, false);
}

#[test]
fn passes_follow_the_host_and_refuse_other_keys() {
    for by_passes in [false, true] {
        let (twins, mut draw) = (Twins::new(&[0], adam(4), by_passes), Draw(3));
        let all = draw.population(90);
        twins.pull(&all[..3], None, true);
        twins.push(&all[..1], None, &[1.0; 4], None);
        for pass in [&all[..60], &all[30..]] {
            twins.both(|ps| begin_pass(ps, pass));
            train(&twins, &mut draw, pass, false);
            twins.pull(&all, None, false);
            twins.pull(&all, None, true);
            assert_eq!(twins.push(&all, None, &draw.floats(4 * all.len()), None), None);
            twins.both(|ps| ps.end_pass().unwrap());
        }
        twins.pull(&all, None, false);
        twins.assert_same();
    }
}

/// Each of `callers` pulls and pushes a batch of its own, and all make one step.
fn check_callers(gpus: &[usize], callers: [usize; 2]) {
    let (ps, streams) = (server(Resource::cuda(gpus.to_vec()), tally(1)), callers.map(stream));
    let batches = [[0, 1, 1, 3, 3], [0, 1, 2, 2, 3]];
    let keys = [0, 1].map(|at| upload(&streams[at], &batches[at]));
    let step = |grads: [[f32; 5]; 2]| {
        let grads = [0, 1].map(|at| upload(&streams[at], &grads[at]));
        ps.push_many_on_devices(
            &[0, 1].map(|i| DevicePush::new(&streams[i], T, &keys[i], &grads[i])),
        )
    };
    step([[1.0; 5]; 2]).unwrap();
    // The limit holds for the total of all callers, and not for the share of one.
    step([[4e15, 0.0, 0.0, 0.0, 0.0], [-4e15, 0.0, 0.0, 0.0, 0.0]]).unwrap();
    assert_refused(step([[1.0, 1.0, 1.0, 6e14, 1.0], [1.0, 1.0, 1.0, 1.0, 6e14]]), &["key 3"]);

    let outs = [0, 1].map(|at| upload(&streams[at], &[f32::NAN; 5]));
    let pulls = [0, 1].map(|at| DevicePull::new(&streams[at], T, &keys[at], &outs[at]));
    ps.pull_many_on_devices(&pulls).unwrap();
    assert_eq!(streams[0].to_vec(&outs[0]).unwrap(), [-2.0, -3.0, -3.0, -3.0, -3.0]);
    assert_eq!(streams[1].to_vec(&outs[1]).unwrap(), [-2.0, -3.0, -2.0, -2.0, -3.0]);
    assert_eq!(ps.counters(T).unwrap().pushes, 2);
}

#[test]
fn two_streams_make_one_step() {
    check_callers(&[0], [0, 0]);
}

#[test]
fn callers_on_two_gpus_make_one_step() {
    check_callers(&[0, 1], [1, 0]);
}

#[test]
fn a_bad_gradient_in_one_table_stops_all() {
    let other = TableConfig::new("other", 1);
    let ps = super::builder(Resource::cuda([0]), tally(1)).table(other).build().unwrap();
    let stream = stream(0);
    let (keys, good) = (upload(&stream, &[5, 6]), upload(&stream, &[1.0, 1.0]));
    let bad = upload(&stream, &[1.0, f32::NAN]);
    let pushes = [(T, &good), ("other", &bad)].map(|(t, g)| DevicePush::new(&stream, t, &keys, g));
    assert_refused(ps.push_many_on_devices(&pushes), &["'other'", "key 6", "NaN"]);
    assert_eq!((ps.len(T).unwrap(), ps.len("other").unwrap()), (0, 0));
}

#[test]
fn a_full_table_stops_the_pulls_of_others_too() {
    let full = TableConfig::new("full", 1).limit(Limit::rows(1), Eviction::Refuse);
    let limited = tally(1).limit(Limit::rows(2), Eviction::Lru);
    let ps = super::builder(Resource::cuda([0]), limited).table(full).build().unwrap();
    let stream = stream(0);
    let (keys, outs) = (upload(&stream, &[5, 6]), upload(&stream, &[f32::NAN; 4]));
    let pulls = [(T, outs.slice(..2)), ("full", outs.slice(2..))];
    let pulls = pulls.map(|(table, out)| DevicePull::new(&stream, table, &keys, out));
    assert_refused(ps.pull_many_on_devices(&pulls), &["'full'", "do not fit"]);
    assert!(stream.to_vec(&outs).unwrap().iter().all(|value| value.is_nan()));
    assert_eq!(ps.len(T).unwrap(), 0);
    pull(&ps, &[7, 8]);
    assert_eq!(ps.keys(T).unwrap(), [7, 8]);
    assert_eq!((ps.counters(T).unwrap().pulled_keys, ps.len("full").unwrap()), (2, 0));
}

/// No call waits for the one before, and the caller reuses its buffers at once.
#[test]
fn calls_keep_the_order_of_their_stream() {
    let (ps, stream) = (server(Resource::cuda([0]), adam(4)), stream(0));
    let (expected, mut draw) = (server(Resource::cpu(1), adam(4)), Draw(4));
    let (all, keys) = (draw.population(50), upload(&stream, &[0; 20]));
    let rows = upload(&stream, &[0.0; 80]);
    for _ in 0..4 {
        let batch = draw.keys(20, &all);
        stream.upload(&keys, &batch).unwrap();
        ps.on(&stream).pull_sparse(T, &keys, &rows).unwrap();
        ps.on(&stream).push_sparse(T, &keys, &rows).unwrap();
        stream.fill(&rows, f32::NAN).unwrap();
        push(&expected, &batch, &pull(&expected, &batch));
    }
    ps.on(&stream).lookup(T, &keys, &rows).unwrap();
    assert_eq!(stream.to_vec(&rows).unwrap(), lookup(&expected, &stream.to_vec(&keys).unwrap()));
    assert_same_rows(&ps, &expected);
}

#[test]
fn buffers_need_no_more_alignment_than_their_type() {
    let (ps, stream) = (server(Resource::cuda([0]), tally(4)), stream(0));
    let (keys, values) = (upload(&stream, &[9, 7, 7]), upload(&stream, &[1.0; 9]));
    ps.on(&stream).push_sparse(T, keys.slice(1..), values.slice(1..)).unwrap();
    ps.on(&stream).pull_sparse(T, keys.slice(2..), values.slice(3..7)).unwrap();
    assert_eq!(stream.to_vec(&values).unwrap(), [1., 1., 1., -2., -2., -2., -2., 1., 1.]);
}

#[test]
fn buffers_that_do_not_fit_are_refused() {
    let (ps, stream) = (server(Resource::cuda([0]), tally(2)), stream(0));
    let (keys, values) = (upload(&stream, &[1, 2]), upload(&stream, &[1.0; 4]));
    let (on, slots) = (ps.on(&stream), upload(&stream, &[0, 0]));
    assert_refused(on.pull_sparse(T, &keys, values.slice(1..)), &["out has 3 values"]);
    assert_refused(on.lookup(T, &keys, values.slice(1..)), &["out has 3 values"]);
    assert_refused(on.push_sparse(T, &keys, values.slice(1..)), &["grads has 3 values"]);
    assert_refused(on.pull_sparse("nope", &keys, &values), &["no table 'nope'"]);
    let push = DevicePush::new(&stream, T, &keys, &values);
    let beyond = push.bags(Bags::new(&[0, 9, 2], Pooling::Sum));
    assert_refused(ps.push_many_on_devices(&[beyond]), &["offsets fall"]);
    assert_refused(ps.push_many_on_devices(&[push.slots(&slots)]), &["CTR rows"]);
    assert_eq!(ps.len(T).unwrap(), 0);

    let host = server(Resource::cpu(1), tally(2));
    assert_refused(host.on(&stream).pull_sparse(T, &keys, &values), &["on GPUs"]);
    assert_refused(host.on(&stream).lookup(T, &keys, &values), &["on GPUs"]);
    assert_refused(host.on(&stream).push_sparse(T, &keys, &values), &["on GPUs"]);
}

#[test]
fn buffers_on_the_other_of_two_gpus_are_refused() {
    let (ps, [near, far]) = (server(Resource::cuda([0]), tally(1)), [0, 1].map(stream));
    let (keys, out) = (upload(&far, &[1]), upload(&far, &[0.0]));
    assert_refused(ps.on(&near).pull_sparse(T, &keys, &out), &["keys is on cuda:1"]);
    assert_refused(ps.on(&far).pull_sparse(T, &keys, &out), &["no shard", "cuda:1"]);
}

#[test]
fn a_device_that_is_not_there_is_named() {
    let built = super::builder(Resource::cuda([0, 99]), tally(1)).build();
    assert_refused(built, &["no device cuda:99"]);
}
