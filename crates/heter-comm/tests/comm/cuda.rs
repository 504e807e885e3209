//! Collectives on device memory against those on the host.

use heter_comm::{DeviceGroup, Error, Group, Reduce, Topology, run_threads};
use heter_device::{Device, DeviceBuffer, Stream};

const OP: &str = "testing";

/// Magnitudes this far apart make a sum depend on its order.
fn values(group: &Group, len: usize) -> Vec<f32> {
    let value = |at: usize| [1e8, 0.3, -1e8, 7.1, -0.02][(group.rank().0 + at) % 5] + at as f32;
    (0..len).map(value).collect()
}

/// The upload is still queued, so a collective that does not follow the stream sends garbage.
fn queued(stream: &Stream, values: &[f32]) -> DeviceBuffer<f32> {
    let buffer = stream.device().alloc(values.len()).unwrap();
    stream.upload(&buffer, values).unwrap();
    buffer
}

pub(crate) fn check(world: &Group, device: &Device) {
    let stream = &device.stream().unwrap();
    for group in [world.clone(), world.inner(), world.inter()] {
        let mut on_device = DeviceGroup::new(group.clone(), device).unwrap();
        for len in [11, 0, 1, 9001] {
            check_sums(&mut on_device, stream, len);
            check_moves(&on_device, stream, len);
        }
    }
}

fn check_sums(on_device: &mut DeviceGroup, stream: &Stream, len: usize) {
    let group = on_device.group().clone();
    let (mine, counts) = (values(&group, len), group.even_counts(len));
    let (mut sum, mut share) = (mine.clone(), vec![0.0; counts[group.position()]]);
    group.all_reduce(OP, &mut sum, Reduce::Sum).unwrap();
    group.reduce_scatter(OP, &mine, &mut share, &counts, Reduce::Sum).unwrap();

    let (whole, part) = (queued(stream, &mine), stream.device().alloc(share.len()).unwrap());
    on_device.reduce_scatter(OP, stream, whole.as_slice(), part.as_slice(), &counts).unwrap();
    assert!(stream.to_vec(&part).unwrap() == share, "reduce-scatter of {len} in {group:?}");
    on_device.all_gather_into(OP, stream, part.as_slice(), whole.as_slice(), &counts).unwrap();
    assert!(stream.to_vec(&whole).unwrap() == sum, "all-gather of {len} in {group:?}");
    stream.upload(&whole, &mine).unwrap();
    on_device.all_reduce(OP, stream, whole.as_slice()).unwrap();
    assert!(stream.to_vec(&whole).unwrap() == sum, "all-reduce of {len} in {group:?}");
}

fn check_moves(on_device: &DeviceGroup, stream: &Stream, len: usize) {
    let group = on_device.group();
    let (mine, root) = (values(group, len), group.size() - 1);
    let whole = queued(stream, &mine);
    on_device.broadcast(OP, stream, root, whole.as_slice()).unwrap();
    assert!(stream.to_vec(&whole).unwrap() == group.broadcast(OP, root, &mine).unwrap());

    let counts: Vec<_> =
        (0..group.size()).map(|to| (group.position() + 2 * to) % 3 * len).collect();
    let mine = values(group, counts.iter().sum());
    let expected = group.all_to_all(OP, &mine, &counts).unwrap();
    let (sent, mut start) = (queued(stream, &mine), 0);
    let outgoing = counts.iter().map(|count| {
        start += count;
        sent.slice(start - count..start)
    });
    let received: Vec<_> =
        expected.iter().map(|part| stream.device().alloc(part.len()).unwrap()).collect();
    let incoming: Vec<_> = received.iter().map(DeviceBuffer::as_slice).collect();
    on_device.all_to_all(OP, stream, &outgoing.collect::<Vec<_>>(), &incoming).unwrap();
    let received = received.iter().map(|part| stream.to_vec(part).unwrap());
    assert!(received.eq(expected), "all-to-all at scale {len} in {group:?}");
}

/// The last rank's parts are longer than the others', which breaks the job.
pub(crate) fn check_lengths(world: &Group, device: &Device) {
    let (stream, size) = (device.stream().unwrap(), world.size());
    let len = 1 + usize::from(world.position() == size - 1);
    let [from, to] = [(); 2].map(|()| device.zeros::<u32>(len).unwrap());
    let (outgoing, incoming) = (vec![from.as_slice(); size], vec![to.as_slice(); size]);
    let on_device = DeviceGroup::new(world.clone(), device).unwrap();
    let error = on_device.all_to_all(OP, &stream, &outgoing, &incoming).unwrap_err();
    assert!(error.to_string().contains("bytes to send and receive"), "{error}");
    assert_eq!(world.barrier("afterwards"), Err(error));
}

fn on(nodes: usize, devices: usize, rank: impl Fn(Group, Device) + Sync) {
    run_threads(Topology::new(nodes, devices).unwrap(), |world| {
        rank(world, Device::open(0).unwrap())
    });
}

#[test]
fn threads_take_device_memory_through_the_host() {
    for (nodes, devices) in [(1, 1), (1, 3), (2, 2)] {
        on(nodes, devices, |world, device| check(&world, &device));
    }
}

#[test]
fn lengths_that_differ_are_an_error_on_every_rank() {
    on(1, 3, |world, device| check_lengths(&world, &device));
}

#[test]
fn a_rank_without_memory_fails_the_others_at_once() {
    on(1, 2, |world, device| {
        let (stream, values) = (device.stream().unwrap(), device.zeros(100).unwrap());
        let mut on_device = DeviceGroup::new(world.clone(), &device).unwrap();
        if world.position() == 1 {
            device.set_memory_limit(values.bytes());
        }
        let error = on_device.all_reduce(OP, &stream, values.as_slice()).unwrap_err();
        let Error::Failed { rank, cause, .. } = &error else { panic!("{error}") };
        assert!(rank.0 == 1 && cause.contains("out of memory"), "{error}");
    });
}

#[test]
fn two_gpus_cannot_serve_one_rank() {
    let (near, far) = (Device::open(0).unwrap(), Device::open(1).unwrap());
    let on_device = DeviceGroup::new(Group::alone(), &near).unwrap();
    let (stream, values) = (near.stream().unwrap(), far.zeros::<f32>(1).unwrap());
    let error = on_device.broadcast(OP, &stream, 0, values.as_slice()).unwrap_err();
    assert!(error.to_string().contains("a buffer is on cuda:1, not on cuda:0"), "{error}");
}
